"""One file takes every size of an axis that was left open."""

import math

import numpy as np
import onnx
import pytest
from exchange_tools import any_size, assert_same, exported, floats, results, runners
from hypothesis import given, settings
from hypothesis import strategies as st
from layer_tools import Function

import sporo as ms
from sporo import Tensor, nn, ops
from sporo._io.exchange.dynamic import LADDERS
from sporo._io.exchange.sizes import Formula, Inexpressible, Size, formula_for

FORMATS = pytest.mark.parametrize("file_format", ["ONNX", "MINDIR"])
TABLE, GRU = Tensor(floats(16, 4)), nn.GRU(4, 3, batch_first=True)


class Decoder(nn.Cell):
    def __init__(self):
        super().__init__()
        self.layer = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)

    def construct(self, x):
        length = x.shape[1]
        future = ops.triu(ops.ones((length, length)), 1) > 0
        return self.layer(x + TABLE[:length], future, x[..., 0] > 1)[:, -1]


def lengths(x):
    return x.shape[1]


SEQUENCES = {
    "dense": nn.Dense(4, 3),
    "transformer with a longest input": Decoder(),
    "lstm": nn.LSTM(4, 3, 2, batch_first=True, bidirectional=True),
    "gru": GRU,
    "strided convolution": nn.SequentialCell(Function(lambda x: x.swapaxes(1, 2)), nn.Conv1d(4, 2, 3, 2), nn.Flatten()),
    "means": lambda x: (x.mean(), x.mean(1), x.var((0, 1))),
    "powers of a size": lambda x: (x / math.sqrt(lengths(x)), x * (0.5 / lengths(x)), x + x.size),
    "slices": lambda x: (
        x[:, 1:],
        x[:, :-1],
        x[:, ::2],
        x[:, ::-1],
        x[:, 1:-2:3],
        x[:, ::-2],
        x[:, : lengths(x) // 2],
        x[:, -50:],
        x[-1],
    ),
    "joins": lambda x: (ops.cat([x, x[:, :1]], 1).reshape(-1), ops.pad(x, (0, 0, 1, 2)), ops.tile(x, (2, 1, 1))),
    "ranges": lambda x: (
        ops.arange(1, 2 * lengths(x), 2),
        ops.arange(lengths(x))[::-1],
        ops.linspace(0, 1, lengths(x) + 1),
    ),
    "numpy masks": lambda x: (Tensor(np.tril(np.ones((lengths(x),) * 2, np.float32))), Tensor(np.full((len(x), 2), 3))),
    "shapes": lambda x: (Tensor(x.shape), lengths(x) * len(x) - 1),
    "gathers": lambda x: (x.max(1), x[ops.arange(len(x)), x[..., 0].argmax(1)], ops.sort(x, 1)[0]),
    "a write": lambda x: ops.assign(x.copy()[:, -1], 1.0),
    "resizing": lambda x: [
        ops.interpolate(x.swapaxes(1, 2), scale_factor=scale, mode=mode)
        for scale in (2.0, 3.0)
        for mode in ("nearest", "linear")
    ],
    "padding": lambda x: [ops.pad(x.swapaxes(1, 2), (1, 1), mode) for mode in ("reflect", "replicate", "circular")],
    "lengths": lambda x: GRU(x, None, (x[..., 0] > 0).sum(1)),
}


@FORMATS
@pytest.mark.parametrize("name", SEQUENCES)
def test_any_batch_and_length(name, file_format, tmp_path):
    net = SEQUENCES[name]
    for run in runners(net, [any_size(None, None, 4)], tmp_path, file_format):
        for shape in [(1, 2), (3, 7), (2, 16)] + [(2, 61)] * ("longest" not in name):
            x = floats(*shape, 4)
            assert_same(run([x]), results(net, [x]))


@FORMATS
def test_any_image_size(file_format, tmp_path):
    layers = [nn.Conv2d(2, 3, 3, 2), nn.BatchNorm2d(3), nn.MaxPool2d(3, 2, "pad", 1, ceil_mode=True)]
    net = nn.SequentialCell(*layers, nn.AvgPool2d(3, 2, "same"), nn.Conv2dTranspose(3, 2, 3, 2), nn.Flatten())
    for run in runners(net, [any_size(None, 2, None, None)], tmp_path, file_format):
        for shape in [(1, 2, 32, 32), (2, 2, 17, 45), (3, 2, 30, 23)]:
            assert_same(run([floats(*shape)]), results(net, [floats(*shape)]))


@FORMATS
def test_axes_that_must_be_equal_are_found_and_the_others_stay_free(file_format, tmp_path):
    net = nn.MultiheadAttention(4, 2, batch_first=True)
    examples = [*[any_size(None, None, 4)] * 3, any_size(None, None, dtype=ms.bool_)]
    arrays = [floats(2, 3, 4), floats(2, 6, 4), 2 * floats(2, 6, 4), np.arange(6) > [[2], [4]]]
    for run in runners(net, examples, tmp_path, file_format):
        assert_same(run(arrays), results(net, arrays))
    if file_format == "ONNX":
        inputs = onnx.load(tmp_path / "net.onnx").graph.input
        assert {each.name: [size.dim_param for size in each.type.tensor_type.shape.dim[:2]] for each in inputs} == {
            "query": ["query_dim0", "query_dim1"],
            **{name: ["query_dim0", "key_dim1"] for name in ("key", "value", "key_padding_mask")},
        }


@FORMATS
def test_set_inputs_leaves_a_size_open(file_format, tmp_path):
    net = nn.Dense(4, 3)
    net.set_inputs(any_size(None, 4))
    for run in runners(net, [floats(2, 4)], tmp_path, file_format):
        assert_same(run([floats(5, 4)]), results(net, [floats(5, 4)]))


@pytest.mark.parametrize("first", ["ONNX", "MINDIR"])
@FORMATS
def test_a_loaded_model_is_exported_again_with_its_open_sizes(first, file_format, tmp_path):
    net = Decoder()
    loaded = nn.GraphCell(ms.load(exported(net, [any_size(None, None, 4)], tmp_path / "first", first)))
    for run in runners(loaded, [], tmp_path, file_format):
        assert_same(run([floats(3, 5, 4)]), results(net, [floats(3, 5, 4)]))
    assert set(ms.load(tmp_path / f"net.{file_format.lower()}").weights) == set(net.parameters_dict())


@FORMATS
@pytest.mark.parametrize(
    ("net", "message"),
    [
        (lambda x: sum(row for row in x), r"different steps(?s:.*)test_dynamic_sizes.py:\d+: .*for row in x"),
        (lambda x: x.exp() if len(x) > 100 else x.sin(), "different steps"),
        (
            lambda x: x * Tensor(np.sin(np.arange(len(x), dtype=np.float32)))[:, None],
            r"computes a constant(?s:.*)np\.sin",
        ),
        (lambda x: x + TABLE, r"none of the sizes(?s:.*)do not broadcast"),
    ],
)
def test_what_cannot_follow_a_size_is_refused(net, message, file_format, tmp_path):
    with pytest.raises(ValueError, match=message):
        exported(net, [any_size(None, 4)], tmp_path, file_format)
    assert not list(tmp_path.iterdir())


def evaluated(term, sizes):
    if not isinstance(term, Formula):
        return sizes.get(term, term)
    return int(getattr(np, {"sub": "subtract", "mul": "multiply"}.get(term.operation, term.operation))(
        evaluated(term.left, sizes), evaluated(term.right, sizes)
    ))  # fmt: skip


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.integers(1, 5), st.integers(0, 3), st.integers(-3, 9), st.integers(1, 9), st.integers(0, 2), st.data())
def test_a_formula_holds_at_sizes_that_were_not_traced(scale, other, offset, divisor, power, data):
    def rule(n, m):
        return (scale * n * math.prod([m] * power) + other * m + offset) // divisor

    n, m = Size(LADDERS[0]), Size(LADDERS[0][1:] + LADDERS[0][:1])
    try:
        term = formula_for(rule(n, m), [n, m])
    except Inexpressible:
        assert divisor > 1 or other > 1
        return
    sizes = {n: data.draw(st.integers(3, 500)), m: data.draw(st.integers(1, 500))}
    assert evaluated(term, sizes) == rule(*sizes.values())


@FORMATS
@pytest.mark.parametrize(
    "net",
    [
        lambda x: x[:, -512:].mean(1),
        lambda x: x[1:, :1024] * ops.arange(min(x.shape[1], 1024)),
        lambda x: x[:300, -4096:] + 1,
    ],
)
def test_an_input_is_cut_to_a_limit_beyond_the_usual_sizes(net, file_format, tmp_path):
    for run in runners(net, [any_size(None, None)], tmp_path, file_format):
        for shape in [(2, 5), (3, 600), (2, 5000), (400, 3)]:
            assert_same(run([floats(*shape)]), results(net, [floats(*shape)]))


def test_python_that_treats_long_inputs_differently_gets_a_warning(tmp_path):
    with pytest.warns(UserWarning, match="other steps for a size of 4128"):
        exported(lambda x: (x if len(x) <= 512 else x[-512:]).sum(), [any_size(None)], tmp_path, "ONNX")


def test_a_constant_whose_axes_depend_on_a_size_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"(?s)a constant cannot be exported.*test_dynamic_sizes.py"):
        exported(lambda x: x * Tensor(np.ones((1,) * (len(x) % 2), np.float32)), [any_size(None)], tmp_path, "ONNX")
