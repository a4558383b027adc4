"""Branches and loops in files: written as the format's own, and compiled when they are read."""

import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from exchange_tools import (
    any_size,
    assert_same,
    compiled_graph_cell,
    exported,
    floats,
    onnxruntime_of,
    operators_in,
    results,
    runners,
)
from onnx import parser

import sporo as ms
from sporo import Parameter, Tensor, amp, nn, ops

FIXTURES = Path(__file__).parents[2] / "fixtures/mindspore"
FORMATS = pytest.mark.parametrize("file_format", ["ONNX", "MINDIR"])
fori, scan, loop = ops.ForiLoop(), ops.Scan(), ops.WhileLoop()


class Loops(nn.Cell):
    def __init__(self, name):
        super().__init__()
        self.name, self.dense = name, nn.Dense(3, 3)

    def construct(self, x):
        return getattr(self, self.name)(x)

    def recurrent(self, x):
        last, outputs = scan(lambda h, row: (self.dense(h).tanh() + row, h * row), x[0], x)
        return last, ops.stack(outputs)

    def indexed(self, x):
        def body(i, out):
            out[i] = self.dense(x[i] * i + out[i - 1]).sin() * 0.5**i
            return out

        return fori(0, len(x), body, ops.zeros_like(x))

    def until_large(self, x):
        return loop(lambda c: c[1].abs().sum() < 90, lambda c: (c[0] + 1, c[1] * 2 + self.dense(x)), (Tensor(0), x))

    def nested(self, x):
        def body(i, h):
            return loop(lambda g: g.sum() < 40 * i, lambda g: g + self.dense(x[i]).square() + 1, h) - 3

        return fori(0, 3, body, x)

    def gradient(self, x):
        return ms.grad(lambda y: self.recurrent(y)[1].sum())(x)

    def after_a_branch(self, x):
        return self.until_large(x) if x[0, 0] > 0 else self.until_large(-x * 3)


BATCHES = [[floats(5, 3) * scale] for scale in (1, -1, 100)]


@FORMATS
@pytest.mark.parametrize("name", ["recurrent", "indexed", "until_large", "nested", "gradient", "after_a_branch"])
def test_a_loop_goes_through_a_file_and_compiles(name, file_format, tmp_path):
    net = Loops(name)
    for run in runners(net, BATCHES[0], tmp_path, file_format):
        for arrays in BATCHES:
            assert_same(run(arrays), results(net, arrays), 1e-4)


@pytest.mark.parametrize("name", ["recurrent", "indexed", "gradient"])
def test_an_onnx_file_does_not_grow_with_the_count(name, tmp_path):
    short, long = (operators_in(exported(Loops(name), [floats(n, 3)], tmp_path, "ONNX")) for n in (400, 800))
    assert short == long and "Loop" in long


@FORMATS
def test_a_loop_with_open_sizes(file_format, tmp_path):
    def function(x):
        return loop(lambda h: h.sum() < 20, lambda h: h + 1 / len(x) + x.abs().mean(0), x)

    for run in runners(function, [any_size(None, 3)], tmp_path, file_format):
        for arrays in ([floats(n, 3)] for n in (1, 2, 9)):
            assert_same(run(arrays), results(function, arrays), 1e-4)


def test_an_open_size_may_be_the_count_in_onnx(tmp_path):
    def function(x):
        return fori(0, len(x), lambda i, h: (h + x[i] * i).sin(), ops.ones(3))

    for run in runners(function, [any_size(None, 3)], tmp_path, "ONNX"):
        for arrays in ([floats(n, 3)] for n in (0, 1, 2, 9)):
            assert_same(run(arrays), results(function, arrays), 1e-4)


def test_a_loop_in_mindir_writes_weights(tmp_path):
    class Counting(nn.Cell):
        def __init__(self):
            super().__init__()
            self.turns = Parameter(Tensor(0))

        def construct(self, x):
            return loop(lambda h: h < 20, lambda h: h + ops.assign_add(self.turns, 1), x)

    net = Counting()
    run = compiled_graph_cell(exported(net, [Tensor(1)], tmp_path, "MINDIR"))
    for start in (1, 30, 2, 2):
        assert_same(run([np.array(start)]), results(net, [np.array(start)]))
    with pytest.raises(ValueError, match="changes turns"):
        exported(net, [Tensor(1)], tmp_path, "ONNX")


@FORMATS
def test_what_a_format_cannot_hold_is_refused_with_its_line(file_format, tmp_path):
    def slope(x):
        return ms.grad(lambda y: loop(lambda h: h.sum() < 9, lambda h: h * 2, y).sum())(x)

    def growing(x):
        return loop(lambda h: h.sum() < 9, lambda h: ops.cat([h, h[:1]]), x)

    with pytest.raises(ValueError, match=r"(?s)gradient of a loop on a condition.*test_control_flow.*ms\.grad"):
        exported(slope, [floats(2)], tmp_path, file_format)
    with pytest.raises(ValueError, match=r"(?s)`while`.*test_control_flow.*ops\.cat"):
        exported(growing, [floats(2)], tmp_path, file_format)


def test_a_refusal_names_the_line_inside_the_body(tmp_path):
    def inverted(i, h):
        return ops.inverse(h)

    with pytest.raises(ValueError, match=r"(?s)no such operator.*return ops\.inverse"):
        exported(lambda x: fori(0, 3, inverted, x), [floats(2, 2)], tmp_path, "ONNX")


@pytest.mark.parametrize("name", ["branch", "loop", "if_in_loop"])
def test_mindspores_branches_and_loops_compile_and_go_on_to_onnx(name, tmp_path):
    path = FIXTURES / f"{name}.mindir"
    stored, net = np.load(f"{path}.npz"), nn.GraphCell(ms.load(path))
    inputs, outputs = ([stored[key] for key in stored if key.startswith(kind)] for kind in ("input", "output"))
    for run in (compiled_graph_cell(path), onnxruntime_of(exported(net, [], tmp_path, "ONNX"))):
        assert_same(run(inputs), outputs)
        for other in ([(each * scale).astype(each.dtype) for each in inputs] for scale in (3, 50)):
            assert_same(run(other), results(net, other), 1e-4)


HEAD = """<ir_version: 8, opset_import: ["": 17]>
    main (float[3] x, int64 n) => (float[3] y%s) <float[3] w = {0.5, -1.5, 2.0}> {
        zero = Constant <value = float {0}> ()
        yes = Constant <value = bool {1}> ()
        four = Constant <value = int64 {4}> ()
"""
BODY = """<body = turn (int64 i, bool go, float[3] h) => (bool more, float[3] next%s) {
    scaled = Mul (h, w)
    count = Cast <to = 1> (i)
    moved = Add (scaled, count)
    next = Sin (moved)
    total = ReduceSum <keepdims = 0> (next)
    more = %s
}>"""
MODELS = {
    "if": """
        total = ReduceSum <keepdims = 0> (x)
        c = Greater (total, zero)
        y = If (c) <then_branch = t () => (float[3] a) { a = Mul (x, w) },
                    else_branch = e () => (float[3] b) { g = Gather (w, n)  b = Mul (x, g) }>""",
    "count": 'y = Loop (four, "", x) ' + BODY % ("", "Identity (go)"),
    "count as an input": "y = Loop (n, yes, x) " + BODY % ("", "Identity (yes)"),
    "condition": 'y = Loop ("", yes, x) ' + BODY % ("", "Greater (total, count)"),
    "both": "y = Loop (n, yes, x) " + BODY % ("", "Less (zero, total)"),
    "rows": "y, rows = Loop (four, yes, x) " + BODY % (", float[3] scaled", "Identity (yes)"),
}


def written(text, folder, outputs=""):
    onnx.save(parser.parse_model(HEAD % outputs + text + "}"), folder / "model.onnx")
    return folder / "model.onnx"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", MODELS)
def test_onnx_branches_and_loops_compile_and_train(name, tmp_path):
    path = written(MODELS[name], tmp_path, ", float[4, 3] rows" * (name == "rows"))
    net, reference = nn.GraphCell(ms.load(path)), onnxruntime_of(path)
    step = ms.value_and_grad(
        lambda x, n: sum(each.square().sum() for each in leaves(net(x, n))), 0, net.trainable_params()
    )
    compiled, run = ms.jit(step), compiled_graph_cell(path)
    for x, n in [(1, 7), (-1, 2), (2, 0), (-3, 1)]:  # the first n is no index, but its branch is not taken
        arrays = [np.float32([1, -0.5, 0.25]) * x, np.array(n)]
        assert_same(run(arrays), reference(arrays))
        assert_same(results(compiled, arrays), results(step, arrays))
    assert compiled.cache.trace_count == 1


def leaves(result):
    return result if isinstance(result, tuple) else (result,)


def test_a_loop_whose_rows_depend_on_the_data(tmp_path):
    text = "y, rows = Loop (n, yes, x) " + BODY % (", float[3] scaled", "Identity (yes)")
    path = written(text, tmp_path, ", float[N, 3] rows")
    run = compiled_graph_cell(path)
    for arrays in ([floats(3), np.array(count)] for count in (3, 1, 5, 3)):
        assert_same(run(arrays), onnxruntime_of(path)(arrays))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["recurrent", "until_large"])
def test_a_loop_under_mixed_precision(name):
    net = Loops(name)
    amp.auto_mixed_precision(net, "O2")
    step = ms.value_and_grad(lambda x: net(x)[1].astype(ms.float32).sum(), 0, net.trainable_params())
    assert_same(results(ms.jit(net), BATCHES[0]), results(net, BATCHES[0]), 2e-3)
    assert_same(results(ms.jit(step), BATCHES[0]), results(step, BATCHES[0]), 1e-2)
    assert re.search("host (For|While)", ms.jit(net).explain(Tensor(*BATCHES[0])))
