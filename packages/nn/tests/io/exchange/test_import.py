"""Files from MindSpore and from earlier releases, and what a loaded model can do."""

import copy
import itertools
import pickle
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from exchange_tools import any_size, assert_same, compiled_graph_cell, exported, floats, onnxruntime_of, results
from onnx import helper, numpy_helper, parser

import sporo as ms
from sporo import Tensor, nn
from sporo._io.exchange.converting import convert
from sporo._io.mindir import stored

FIXTURES = Path(__file__).parents[2] / "fixtures"
FORMATS = pytest.mark.parametrize("file_format", ["ONNX", "MINDIR"])


def saved_with(path):
    arrays = np.load(f"{path}.npz")
    return [[arrays[name] for name in arrays if name.startswith(kind)] for kind in ("input", "output")]


@pytest.mark.parametrize(
    "path", sorted([*FIXTURES.glob("*/*.mindir"), *FIXTURES.glob("*/*.onnx")]), ids=lambda p: p.name
)
def test_a_stored_file_gives_its_stored_outputs(path):
    inputs, outputs = saved_with(path)
    assert_same(results(nn.GraphCell(ms.load(path)), inputs), outputs)


@pytest.mark.parametrize("name", ["cnn", "encoder", "layers", "lstm", "operators", "shapes"])
def test_mindspores_file_compiles_and_goes_on_to_onnx(name, tmp_path):
    path = FIXTURES / f"mindspore/{name}.mindir"
    inputs, outputs = saved_with(path)
    assert_same(compiled_graph_cell(path)(inputs), outputs)
    assert_same(onnxruntime_of(exported(nn.GraphCell(ms.load(path)), [], tmp_path, "ONNX"))(inputs), outputs)


def test_running_statistics_are_not_trained():
    net = nn.GraphCell(ms.load(FIXTURES / "mindspore/cnn.mindir"))
    assert [each.name for each in net.untrainable_params()] == ["bn.moving_mean", "bn.moving_variance"]
    saved = ms.load_checkpoint(FIXTURES / "mindspore/cnn.ckpt")
    for name, weight in ms.load_checkpoint(FIXTURES / "mindspore/cnn.mindir", specify_prefix="fc").items():
        assert weight.tolist() == saved[name].tolist() == net.parameters_dict()[name].tolist()


def test_the_names_of_format_version_1_stay():
    names = (FIXTURES / "exported/operators_of_version_1.txt").read_text().split()
    assert {stored.PREFIX + name for name in names} <= set(stored.OPERATORS)


def classifier():
    layers = [nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(3, 2, "pad", 1), nn.Flatten()]
    return nn.SequentialCell(*layers, nn.Dense(36, 3))


@FORMATS
def test_a_loaded_model_compiles_to_the_kernels_of_the_original(file_format, tmp_path):
    net, x = classifier(), Tensor(floats(5, 1, 6, 6))
    loaded = nn.GraphCell(ms.load(exported(net, [any_size(None, 1, 6, 6)], tmp_path, file_format)))

    def kernels(cell):
        nodes = cell._compiled.prepare(cell, x).program.graph.nodes
        return [node.primitive.name.removesuffix(" + bias") for node in nodes if not node.primitive.is_alias]

    assert kernels(loaded) == kernels(net)


@FORMATS
@pytest.mark.parametrize("mode", [ms.GRAPH_MODE, ms.PYNATIVE_MODE])
def test_a_loaded_model_trains_like_the_original_and_is_saved_and_exported(mode, file_format, tmp_path):
    net, x, y = classifier(), floats(8, 1, 6, 6), Tensor(np.arange(8) % 3)
    net[0].weight.requires_grad = False
    graph = ms.load(exported(net, [any_size(None, 1, 6, 6)], tmp_path, file_format))
    loaded, untrained = nn.GraphCell(graph), nn.GraphCell(graph)
    before = ms.get_context("mode")
    ms.set_context(mode=mode)
    try:
        with warnings.catch_warnings(action="error"):
            for cell in (net, loaded):
                step = nn.TrainOneStepCell(
                    nn.WithLossCell(cell, nn.CrossEntropyLoss()), nn.SGD(cell.trainable_params(), 0.1)
                )
                losses = [step(Tensor(x), y).item() for _ in range(4)]
    finally:
        ms.set_context(mode=before)
    assert losses[-1] < losses[0]
    want = results(net, [x])
    assert not np.allclose(results(untrained, [x])[0], want[0])
    ms.save_checkpoint(loaded, tmp_path / "tuned.ckpt")
    again, fresh = nn.GraphCell(ms.load(exported(loaded, [], tmp_path, file_format))), classifier()
    for cell in (untrained, fresh):
        ms.load_checkpoint(tmp_path / "tuned.ckpt", cell)
    for cell in (loaded, untrained, fresh, again, copy.deepcopy(loaded), pickle.loads(pickle.dumps(loaded))):
        assert_same(results(cell, [x]), want)


def test_a_loaded_model_is_a_part_like_any_other(tmp_path):
    graph = ms.load(exported(nn.Dense(2, 2), [any_size(None, 2)], tmp_path, "MINDIR"))
    body = nn.GraphCell(graph, {"weight": Tensor(np.eye(2), ms.float32), "bias": ms.Parameter([1.0, 2.0])})
    net = nn.SequentialCell(body, nn.ReLU())
    assert list(net.parameters_dict()) == ["0.weight", "0.bias"]
    assert net(Tensor([[1.0, -5.0]])).tolist() == [[2, 0]]
    with pytest.raises(ValueError, match="'wieght'"):
        nn.GraphCell(graph, {"wieght": Tensor(1.0)})


@FORMATS
@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (
            [floats(3, 4)],
            ValueError,
            r"'x' of .*net\..* must be Float32 of shape \(2, 4\), but is Float32 of shape \(3, 4\)",
        ),
        ([np.ones((2, 4), int)], TypeError, "but is Int64"),
        ([floats(2, 4)] * 2, TypeError, r"takes 1 inputs \(x\), but got 2"),
    ],
)
def test_inputs_are_checked(arguments, error, message, file_format, tmp_path):
    with pytest.raises(error, match=message):
        results(nn.GraphCell(ms.load(exported(nn.Dense(4, 3), [floats(2, 4)], tmp_path, file_format))), arguments)


def onnx_file(folder, text, opset=18, **initializers):
    model = parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}, "own": 1]> {text}')
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in initializers.items())
    onnx.save(model, folder / "net.onnx")
    return folder / "net.onnx"


@pytest.mark.parametrize(
    ("opset", "nodes"),
    [
        (11, "y = Softmax <axis = 1> (x)"),
        (
            11,
            "a = Unsqueeze <axes=[0, -1]> (x) b = Squeeze <axes=[0]> (a) y = ReduceSum <axes=[3], keepdims=0> (b)",
        ),
        (11, "a, y = Split <axis = 2, split = [1, 3]> (x)"),
        (12, "y = ReduceMean <axes = [1]> (x)"),
        (13, "y = Softmax <axis = 1> (x)"),
        (10, "y = Pad <pads = [0, 1, 0, 0, 0, 2], value = 3.0> (x)"),
        (9, "a = Clip <min = -0.5> (x) y = Slice <starts = [1], ends = [3], axes = [2]> (a)"),
        (18, 'y = own.Twice (x) } <domain: "own", opset_import: ["": 18]> Twice (a) => (b) { b = Add (a, a)'),
    ],
)
def test_older_opsets_and_functions_match_onnxruntime(opset, nodes, tmp_path):
    path = onnx_file(tmp_path, f"net (float[2, 3, 4] x) => (float[?, ?, ?] y) {{ {nodes} }}", opset)
    assert_same(compiled_graph_cell(path)([floats(2, 3, 4)]), onnxruntime_of(path)([floats(2, 3, 4)]))


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize("scale", [0.7, 0.9, 1.2, 1.3, 1 / 3])
def test_a_scale_that_float32_rounds_resizes_as_in_onnxruntime(scale, mode, tmp_path):
    settings = f'mode = "{mode}", coordinate_transformation_mode = "asymmetric", nearest_mode = "floor"'
    text = f'net (float[1, 1, 10, 12] x) => (float[?, ?, ?, ?] y) {{ y = Resize <{settings}> (x, "", scales) }}'
    path, x = onnx_file(tmp_path, text, scales=np.float32([1, 1, scale, scale])), floats(1, 1, 10, 12)
    assert_same(compiled_graph_cell(path)([x]), onnxruntime_of(path)([x]))


def test_an_exporters_constants_are_not_weights_and_its_shared_weights_come_apart(tmp_path):
    text = """net (float[n, 1, 2] x) => (float[n, ?] y) {
        twin = Identity (gain) a = Mul (x, gain) b = Add (a, twin) c = Div (b, half) d = Resize (c, , scales)
        size = Shape <end = 1> (d) flat = Concat <axis = 0> (size, rest) y = Reshape (d, flat)
    }"""
    arrays = {
        "gain": np.float32([1, 2]),
        "half": np.array(0.5, "f"),
        "scales": np.float32([1, 1, 2]),
        "rest": np.int64([-1]),
    }
    path = onnx_file(tmp_path, text, **arrays)
    assert [each.name for each in nn.GraphCell(ms.load(path)).get_parameters()] == ["gain", "twin"]
    assert_same(compiled_graph_cell(path)([floats(3, 1, 2)]), onnxruntime_of(path)([floats(3, 1, 2)]))


def test_all_unsupported_operators_are_listed_at_once(tmp_path):
    text = """net (float[2] x, bool c) => (float[2] y) {
        a = own.Magic (x) b = LSTM <clip = 1.0> (a, a, a) d = Det (b)
        y = If (c) <then_branch = t () => (float[2] r) { r = DFT (d) },
                    else_branch = e () => (float[2] s) { s = Det (d) }>
    }"""
    with pytest.raises(ValueError, match=r"net\.onnx.*lacks: DFT, Det, LSTM with clip, own\.Magic\.$"):
        ms.load(onnx_file(tmp_path, text))
    data = (FIXTURES / "mindspore/cnn.mindir").read_bytes().replace(b"ReLU", b"Odd1").replace(b"MaxPool", b"OddPool")
    (tmp_path / "net.mindir").write_bytes(data)
    with pytest.raises(ValueError, match=r"net\.mindir.*lacks: Odd1, OddPool\.$"):
        ms.load(tmp_path / "net.mindir")


def test_typed_fields_are_read_like_raw_bytes(tmp_path):
    model = onnx.load(onnx_file(tmp_path, "net (float16[2] x) => (float16[2] y) { y = Add (x, w) }"))
    model.graph.initializer.append(helper.make_tensor("w", onnx.TensorProto.FLOAT16, [2], [1.5, -2]))
    onnx.save(model, tmp_path / "net.onnx")
    assert ms.load(tmp_path / "net.onnx").weights["w"].tolist() == [1.5, -2]


def run_convert(*arguments):
    return subprocess.run(
        [sys.executable, "-m", "sporo", "convert", *arguments], capture_output=True, text=True, check=False
    )


def test_convert_between_model_formats_and_between_checkpoint_formats(tmp_path):
    net, x = classifier(), floats(3, 1, 6, 6)
    names = ["net.onnx", "a.mindir", "new/b.onnx", "c.ckpt", "d.safetensors", "e.ckpt"]
    exported(net, [any_size(None, 1, 6, 6)], tmp_path, "ONNX")
    done = run_convert(tmp_path / names[0], tmp_path / names[1])
    assert (done.returncode, done.stderr) == (0, "")
    for source, target in itertools.pairwise(names[1:]):
        convert(tmp_path / source, tmp_path / target)
    assert_same(onnxruntime_of(tmp_path / "new/b.onnx")([x]), results(net, [x]))
    weights = {name: value.tolist() for name, value in ms.load_checkpoint(tmp_path / "e.ckpt").items()}
    assert weights == {name: value.tolist() for name, value in net.parameters_dict().items()}


@pytest.mark.parametrize(
    ("source", "target", "message"),
    [
        ("mindspore/cnn.ckpt", "out.onnx", "holds weights but no graph"),
        ("mindspore/cnn.mindir", "out.pt", "must end in .onnx, .mindir, .ckpt or .safetensors"),
        ("absent.onnx", "out.mindir", "there is no file"),
    ],
)
def test_convert_says_what_is_wrong(source, target, message, tmp_path):
    done = run_convert(FIXTURES / source, tmp_path / target)
    assert (done.returncode, list(tmp_path.iterdir())) == (1, [])
    assert message in done.stderr
    assert "Traceback" not in done.stderr


def test_mindir_needs_no_onnx(tmp_path):
    program = """if True:
        import sys
        sys.modules["onnx"] = sys.modules["google"] = None
        import sporo as ms
        ms.export(ms.nn.ReLU(), ms.Tensor([0.0]), file_name="net", file_format="MINDIR")
        print(ms.nn.GraphCell(ms.load("net.mindir"))(ms.Tensor([-1.0])).item())
        ms.export(ms.nn.ReLU(), ms.Tensor([0.0]), file_name="net", file_format="ONNX")
    """
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.stdout == "0.0\n"
    assert done.stderr.endswith("pip install onnx\n")


@pytest.mark.parametrize("file_format", ["ONNX", "MINDIR"])
def test_an_input_is_narrowed_only_if_its_values_fit(file_format, tmp_path):
    net = nn.GraphCell(ms.load(exported(lambda x: x + 1, [Tensor([0], ms.int32)], tmp_path, file_format)))
    assert net(Tensor([-5])).tolist() == [-4]
    with pytest.raises(ValueError, match="values that Int32 cannot hold"):
        net(Tensor([2**32]))


def test_an_exported_embedding_refuses_a_negative_id_in_onnx(tmp_path):
    path = exported(nn.Embedding(5, 2), [Tensor([0])], tmp_path, "ONNX")
    with pytest.raises(Exception, match="out of data bounds"):
        onnxruntime_of(path)([np.array([-1])])
    with pytest.raises(IndexError):
        nn.GraphCell(ms.load(path))(Tensor([-1]))


SPELLED_OUT = """
<ir_version: 8, opset_import: ["": 17]>
block (float[1, 4, 40, 8] x, float[40, 40] mask) => (float[1, 4, 40, 8] y)
<float two = {2}, float one = {1}, float eps = {0.01}, float[8] gain = {1, 2, 1, 2, 1, 2, 1, 0.5},
 int64[1] zero = {0}, int64[1] first = {1}, int64[1] second = {2}, int64 last = {3},
 int64[5] wide = {1, 2, 2, 40, 8}, int64[4] merged = {1, 4, 40, 8}>
{
    squares = Pow(x, two)
    mean = ReduceMean<axes = [-1]>(squares)
    shifted = Add(mean, eps)
    root = Sqrt(shifted)
    inverse = Div(one, root)
    normal = Mul(x, inverse)
    query = Mul(gain, normal)
    shared = Slice(query, zero, second, first)
    apart = Unsqueeze(shared, second)
    repeated = Expand(apart, wide)
    value = Reshape(repeated, merged)
    key = Transpose<perm = [0, 1, 3, 2]>(value)
    products = MatMul(query, key)
    shape = Shape(query)
    count = Gather(shape, last)
    width = Cast<to = 1>(count)
    scale = Sqrt(width)
    scores = Div(products, scale)
    masked = Add(scores, mask)
    weights = Softmax<axis = -1>(masked)
    mixed = MatMul(weights, value)
    gate = Sigmoid(mixed)
    activated = Mul(mixed, gate)
    y = Mul(activated, x)
}
"""


def test_a_block_that_a_file_spells_out_gets_its_kernels_in_both_passes(tmp_path):
    onnx.save(parser.parse_model(SPELLED_OUT), tmp_path / "block.onnx")
    net = nn.GraphCell(ms.load(tmp_path / "block.onnx"))
    arrays = [
        np.random.default_rng(0).standard_normal((1, 4, 40, 8), np.float32),
        np.triu(np.full((40, 40), -1e9, "f"), 1),
    ]
    inputs, forward = list(map(Tensor, arrays)), ms.jit(lambda *inputs: net(*inputs))
    np.testing.assert_allclose(forward(*inputs), onnxruntime_of(tmp_path / "block.onnx")(arrays)[0], 1e-4, 1e-5)
    slope = ms.grad(lambda *inputs: net(*inputs).sin().sum())
    step = ms.jit(slope)
    np.testing.assert_allclose(step(*inputs), slope(*inputs), 1e-3, 1e-3)
    assert all(name in step.explain(*inputs) for name in ("RMSNormGrad", "AttentionGrad", "silu_grad"))
    assert not any(name in forward.explain(*inputs) for name in ("Softmax", "sigmoid", "reduce_sum"))
