"""One file takes every size of an axis that was left open."""

import math

import numpy as np
import onnx
import pytest
from exchange_tools import any_size, assert_same, exported, floats, onnxruntime_of, operators_in, results, runners
from hypothesis import given, settings
from hypothesis import strategies as st
from layer_tools import Function

import sporo as ms
from sporo import Tensor, nn, ops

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
    "masks": lambda x: (ops.tril(ops.ones((lengths(x),) * 2)), ops.full((len(x), 2), lengths(x))),
    "a multiple": lambda x: ops.pad(x, (0, 0, 0, -lengths(x) % 8)).reshape(len(x), -1, 8, 4).sum(2),
    "rounding": lambda x: (x[:, : math.ceil(lengths(x) / 3)], x[:, math.floor(lengths(x) * 0.75) :]),
    "halves": lambda x: [ops.cat(x.chunk(2, 1)[::-1], 1), *ops.tensor_split(x, 3, 1), x.flip([0, 1])],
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


def repeated_until_long(x):
    while len(x) < 8:
        x = ops.cat([x, x])
    return x[:8]


def shown(x):
    print(x.shape)
    return x + 1


RULES = {
    "one": lambda x: x * 2 if len(x) == 1 else x,
    "none": lambda x: x.sum() if len(x) else ops.ones(()),
    "long": lambda x: x.exp() if len(x) > 5000 else x.sin(),
    "odd": lambda x: x[1:] if len(x) % 2 else x,
    "two rules": lambda x: (x + 1 if len(x) < 4 else x) * (2 if len(x) in (3, 40) else 3),
    "a size and a value": lambda x: -x if len(x) > 2 and x[2] > 0 else x,
    "roll": lambda x: ops.roll(x, 5, 0),
    "slices that are too long": lambda x: (x[:700], x[-41:], x[3:-3], x[len(x) - 2 :], x[5::-1]),
    "differences": lambda x: x[1:] - x[:-1],
    "a mean": lambda x: x.mean(),
    "a clipped position": lambda x: x + ops.arange(len(x)).clamp(max=300),
    "isinstance": lambda x: x * 2 if isinstance(len(x), int) else x,
    "print": shown,
}


@FORMATS
@pytest.mark.parametrize("name", RULES)
def test_a_rule_holds_wherever_it_starts(name, file_format, tmp_path):
    path = exported(RULES[name], [any_size(None)], tmp_path, file_format)
    loaded = nn.GraphCell(ms.load(path))
    for size in (0, 1, 2, 3, 5, 6, 40, 701, 5001):
        x, want = floats(size), results(RULES[name], [floats(size)])
        assert_same(results(loaded, [x]), want)
        if file_format == "ONNX":
            assert_same(onnxruntime_of(path)([x]), want)


def asserting(x):
    assert len(x) % 4 == 0
    return x + 1


@FORMATS
@pytest.mark.parametrize(
    ("net", "good", "bad", "words"),
    [
        (asserting, (0, 4, 1000), (1, 6), "needs 4 . .x_dim0 div 4. - x_dim0 == 0"),
        (lambda x: x + TABLE[: len(x), 0], (0, 1, 16), (17, 300), "needs"),
        (lambda x: x[6], (7, 8), (0, 6), "needs x_dim0 >= 7"),
        (repeated_until_long, (1, 3, 8, 20), (0,), "needs"),
    ],
)
def test_a_size_that_the_network_refuses_fails_a_check_in_the_file(net, good, bad, words, file_format, tmp_path):
    (tmp_path / "again").mkdir()
    loaded = nn.GraphCell(ms.load(exported(net, [any_size(None)], tmp_path / "again", file_format)))
    for run in runners(net, [any_size(None)], tmp_path, file_format):
        for size in bad:
            with pytest.raises(Exception, match=words):
                run([floats(size)])
        for size in good:
            assert_same(run([floats(size)]), results(net, [floats(size)]))
    for run in runners(loaded, [], tmp_path, file_format):  # converting a file keeps its checks
        assert_same(run([floats(good[-1])]), results(net, [floats(good[-1])]))
        with pytest.raises(Exception, match="needs"):
            run([floats(bad[-1])])


@pytest.mark.parametrize("file_format", ["ONNX", "MINDIR"])
def test_a_loaded_model_is_traced_once_for_all_its_sizes(file_format, tmp_path):
    net = nn.TransformerEncoderLayer(8, 2, 16, 0.0, batch_first=True)
    cell = nn.GraphCell(ms.load(exported(net, [any_size(None, None, 8)], tmp_path, file_format)))
    for batch, length in [(2, 5), (1, 40), (7, 1), (3, 3)]:
        x = floats(batch, length, 8)
        assert_same(results(cell.compile_and_run, [x]), results(net, [x]))
    assert cell._compiled.cache.trace_count == 1


def test_an_open_batch_takes_one_trace_and_adds_no_operator(tmp_path):
    calls = []
    layers = nn.SequentialCell(nn.Conv2d(2, 3, 3), nn.BatchNorm2d(3), nn.MaxPool2d(2, 2), nn.Flatten(), nn.Dense(12, 2))
    net = Function(lambda x: calls.append(1) or layers(x))
    net.layers = layers
    found = operators_in(exported(net, [any_size(None, 2, 4, 4)], tmp_path, "ONNX"))
    assert (found, len(calls)) == (["Conv", "BatchNormalization", "MaxPool", "Reshape", "Gemm"], 1)


@FORMATS
@pytest.mark.parametrize(
    ("net", "message"),
    [
        (lambda x: sum(row for row in x), r"plain number(?s:.*)test_dynamic_sizes.py:\d+: .*for row in x"),
        (lambda x: x * Tensor(np.minimum(np.arange(len(x)), 300))[:, None], r"plain number(?s:.*)np\.arange"),
        (lambda x: x[: int(len(x) / 2)], r"plain number(?s:.*)int\(len"),
        (lambda x: x * {1: 2}.get(len(x), 3), "plain number"),
        (lambda x: x * len(str(len(x))), "plain number"),
        (lambda x: x * Tensor(x.shape).asnumpy().sum(), "plain number"),
        (lambda x: x.split(2), "over 200 times|more than 64 paths"),
        (lambda x: (x, x) if len(x) > 3 else x, r"same number and nesting(?s:.*)len\(x\) > 3"),
        (lambda x: x.T @ TABLE[:3].T @ TABLE[:2], r"takes no size(?s:.*)ValueError"),
    ],
)
def test_what_cannot_follow_a_size_is_refused(net, message, file_format, tmp_path):
    with pytest.raises(ValueError, match=message):
        exported(net, [any_size(None, 4)], tmp_path, file_format)
    assert not list(tmp_path.iterdir())


def test_a_number_of_axes_that_depends_on_a_size_is_refused_for_onnx(tmp_path):
    with pytest.raises(ValueError, match=r"number of axes(?s:.*)x\.squeeze\(\)"):
        exported(lambda x: x.squeeze(), [any_size(None, 4)], tmp_path, "ONNX")


STEPS = [
    lambda x, k: x[k:],
    lambda x, k: x[: -k or None],
    lambda x, k: x[:: k + 1],
    lambda x, k: x[::-1],
    lambda x, k: x[: len(x) // (k + 1)],
    lambda x, k: ops.roll(x, k, 0),
    lambda x, k: ops.cat([x, x[:k] * 2]),
    lambda x, k: ops.pad(x, (k, -len(x) % (k + 1))),
    lambda x, k: x + ops.arange(len(x)) * k,
    lambda x, k: x * (len(x) + k + 1) ** -0.5,
    lambda x, k: x.cumsum(0) if len(x) > k else -x,
    lambda x, k: ops.tril(x[:, None] * x, k).sum(1).tanh(),
]


@FORMATS
@settings(derandomize=True, deadline=None, max_examples=25)
@given(program=st.lists(st.tuples(st.sampled_from(STEPS), st.integers(0, 4)), min_size=1, max_size=4))
def test_a_random_program_is_right_at_every_size(program, file_format, tmp_path_factory):
    def net(x):
        for step, k in program:
            x = step(x, k)
        return x

    for run in runners(net, [any_size(None)], tmp_path_factory.mktemp("net"), file_format)[-1:]:
        for size in (0, 1, 2, 3, 4, 7, 33):
            assert_same(run([floats(size)]), results(net, [floats(size)]), 1e-4)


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
