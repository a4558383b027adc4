"""Branches, names, options, large files, and what export refuses."""

import dataclasses
import importlib
import math
import pkgutil
import warnings

import numpy as np
import onnx
import pytest
from exchange_tools import any_size, assert_same, exported, floats, onnxruntime_of, operators_in, results, runners

import sporo as ms
from sporo import Parameter, Tensor, nn, ops
from sporo._core import primitives
from sporo._core.dispatch.primitive import Primitive
from sporo._io.exchange.tracing import MAX_DEPTH
from sporo._io.mindir import stored, writer, writing
from sporo._io.onnx import files

FORMATS = pytest.mark.parametrize("file_format", ["ONNX", "MINDIR"])


class Tree(nn.Cell):
    def __init__(self):
        super().__init__()
        self.left, self.right = nn.Dense(3, 3), nn.Dense(3, 3)

    def construct(self, x, flag):
        y = x.tanh()
        if y.sum() > 0:
            y = self.left(y) if x[0, 0] > 0 and x[0, 1] > 0 else y
        elif flag:
            return x, self.right.bias
        return y.reshape(len(x) * 3, 1) * 2, ops.ones(len(x))


@FORMATS
def test_every_branch_is_in_the_file(file_format, tmp_path):
    net = Tree()
    path = exported(net, [any_size(None, 3), Tensor([0])], tmp_path, file_format)
    loaded = nn.GraphCell(ms.load(path))
    for row, flag in [([1, 1, 1], 0), ([1, -1, 9], 0), ([-1, 9, 9], 0), ([-1, -1, 1], 5), ([-1, -1, 1], 0)]:
        arrays = [np.float32([row] * 4), np.int64([flag])]
        assert_same(results(loaded, arrays), results(net, arrays))
        if file_format == "ONNX":
            assert_same(onnxruntime_of(path)(arrays), results(net, arrays))


def test_mindir_keeps_the_structure_of_the_result(tmp_path):
    loaded = nn.GraphCell(ms.load(exported(lambda x: {"a": (x, [x + 1]), "b": None}, [Tensor(1)], tmp_path, "MINDIR")))
    assert loaded(Tensor(5)) == {"a": (5, [6]), "b": None}


def test_names_follow_the_network(tmp_path):
    class Net(nn.Cell):
        def __init__(self):
            super().__init__()
            self.features, self.head = nn.SequentialCell(nn.Conv2d(1, 2, 3), nn.ReLU()), nn.Dense(2, 3)

        def construct(self, images):
            return {"logits": self.head(self.features(images).mean((2, 3)))}

    graph = onnx.load(exported(Net(), [floats(1, 1, 4, 4)], tmp_path, "ONNX")).graph
    names = [node.name for node in graph.node if node.op_type != "Constant"]
    assert names == ["features/0/Conv", "features/1/Relu", "ReduceMean", "head/Gemm"]
    assert [each.name for each in graph.initializer] == ["features.0.weight", "head.weight", "head.bias"]
    assert (graph.input[0].name, graph.output[0].name) == ("images", "logits")
    graph = onnx.load(
        exported(Net(), [floats(1, 1, 4, 4)], tmp_path, "ONNX", input_names=["a"], output_names=["b"])
    ).graph
    assert (graph.input[0].name, graph.output[0].name) == ("a", "b")


@FORMATS
def test_export_leaves_the_network_as_it_was(file_format, tmp_path):
    class Caching(nn.Cell):
        mask = None

        def construct(self, x):
            self.mask = ops.ones(4) if self.mask is None else self.mask
            return x * self.mask

    net = nn.SequentialCell(nn.BatchNorm1d(4), nn.Dropout(p=0.5), Caching()).set_train()
    net[1].set_train(False)
    state = ms.get_rng_state().tolist()
    exported(net, [floats(3, 4)], tmp_path, file_format)
    assert [cell.training for cell in net] == [True, False, True]
    assert (net[0].moving_mean.tolist(), ms.get_rng_state().tolist()) == ([0] * 4, state)
    assert net(Tensor(floats(3, 4))).asnumpy().std() == pytest.approx(1, abs=1e-3)


def test_mindir_holds_a_whole_training_step(tmp_path):
    net = nn.SequentialCell(nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.MaxPool2d(2, 2), nn.Flatten(), nn.Dense(8, 3))
    step = nn.TrainOneStepCell(nn.WithLossCell(net, nn.CrossEntropyLoss()), nn.Adam(net.trainable_params(), 0.1))
    batch = [floats(4, 1, 4, 4), np.int32([0, 1, 2, 0])]
    with pytest.warns(UserWarning, match=r"needs Sporo\..*MindSpore cannot.*training mode"):
        ms.export(step.set_train(), *batch, file_name=tmp_path / "step", file_format="MINDIR")
    loaded = nn.GraphCell(ms.load(tmp_path / "step.mindir"))
    for _ in range(3):
        assert_same(results(loaded, batch), results(step, batch), 1e-4)


def test_a_plain_tensor_that_is_written_is_state(tmp_path):
    total = Tensor([0.0])
    loaded = nn.GraphCell(
        ms.load(exported(lambda x: ops.assign_add(total, x) * 2, [Tensor([0.0])], tmp_path, "MINDIR"))
    )
    assert [loaded(Tensor([1.0])).item() for _ in range(3)] == [2, 4, 6]
    assert total.item() == 0


def test_ordinary_layers_need_only_mindspores_operators(tmp_path):
    image = [nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU6(), nn.MaxPool2d(3, 2, "pad", 1), nn.AvgPool2d(2, 2)]
    text = [nn.Embedding(9, 4), nn.TransformerEncoderLayer(4, 2, 8, activation="gelu"), nn.LogSoftmax()]
    with warnings.catch_warnings(action="error"):
        for layers, example in ((image, any_size(None, 1, 8, 8)), (text, any_size(None, None, dtype=ms.int32))):
            ms.export(nn.SequentialCell(layers), example, file_name=tmp_path / "net", file_format="MINDIR")


def test_an_imported_embedding_still_refuses_a_negative_id(tmp_path):
    loaded = nn.GraphCell(ms.load(exported(nn.Embedding(5, 2), [Tensor([0])], tmp_path, "MINDIR")))
    with pytest.raises(IndexError, match=r"Gather node.*net\.mindir.*-1"):
        loaded(Tensor([-1]))


@FORMATS
@pytest.mark.parametrize("dtype", [ms.float16, ms.float64], ids=str)
def test_other_precisions(dtype, file_format, tmp_path):
    net = nn.SequentialCell(nn.Dense(4, 4, dtype=dtype), nn.LayerNorm([4], dtype=dtype), nn.Tanh(), nn.Softmax())
    x = Tensor(floats(3, 4), dtype).asnumpy()
    for run in runners(net, [x], tmp_path, file_format):
        assert_same(run([x]), results(net, [x]), 2e-3 if dtype is ms.float16 else 1e-7)


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64, np.uint8, np.uint32])
def test_shifts_keep_every_bit(dtype, tmp_path):
    limits = np.iinfo(dtype)
    x, places = (
        np.array([[limits.min], [limits.max], [limits.min + 5]], dtype),
        np.array([0, 1, limits.bits - 1], dtype),
    )
    for run in runners(lambda x, places: (x << places, x >> places), [x, places], tmp_path, "ONNX"):
        assert [each.tolist() for each in run([x, places])] == [(x << places).tolist(), (x >> places).tolist()]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_small_and_special_numbers_keep_their_digits(dtype, tmp_path):
    x = np.array([1e-20, -3e-8, 2e-4, 0.4, -1, 50, np.inf], dtype)
    with np.errstate(all="ignore"):
        want = [np.log1p(x), np.expm1(x)]
    got = onnxruntime_of(exported(lambda x: (x.log1p(), x.expm1()), [x], tmp_path, "ONNX"))([x])
    np.testing.assert_allclose(got, want, rtol=8 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64])
def test_integers_of_every_width_at_their_limits(dtype, tmp_path):
    def net(x, y):
        chosen = ops.where(x > y, x, y), ops.maximum(x, y), ops.minimum(x, 5), ops.relu(y), y.clamp(0, 4)
        return x // y, x % y, -y, abs(y), y**2, y @ y, x.max(), x.argmin(), y.sum(), y.cumsum(0), x.sort()[0], *chosen

    limits = np.iinfo(dtype)
    arrays = [np.array([limits.max, limits.min, 100, 7, 9], dtype), np.array([-3, 5, -12, 2, -3]).astype(dtype)]
    if not limits.min:
        arrays[1] //= limits.max // 255 or 1
        arrays[1] += 1
    for run in runners(net, arrays, tmp_path, "ONNX"):
        for ours, theirs in zip(run(arrays), results(net, arrays), strict=True):
            np.testing.assert_array_equal(ours, theirs, strict=True)


def test_erf_of_float64_runs_in_onnxruntime(tmp_path):
    x = np.r_[np.linspace(-7, 7, 141), 1e-200, np.inf, -np.inf, np.nan]
    for run in runners(ops.erf, [x], tmp_path, "ONNX"):
        np.testing.assert_allclose(run([x])[0], list(map(math.erf, x)), rtol=1e-14)


def test_bfloat16_takes_the_opset_that_has_it(tmp_path):
    net = nn.Conv2d(1, 2, 3).to_float(ms.bfloat16)
    onnx.checker.check_model(exported(net, [floats(1, 1, 3, 3)], tmp_path, "ONNX"), full_check=True)
    with pytest.raises(ValueError, match="bfloat16 needs an opset_version of 22"):
        exported(net, [floats(1, 1, 3, 3)], tmp_path, "ONNX", opset_version=18)


def test_the_longest_chain_of_conditions_can_be_read(tmp_path):
    def until_large(x):
        for _ in range(MAX_DEPTH):
            if x > 2**20:
                break
            x = x * 2
        return x

    run = onnxruntime_of(exported(until_large, [Tensor([0])], tmp_path, "ONNX"))
    assert [run([np.int64([start])])[0].item() for start in (3, -1)] == [3 * 2**19, -(2**MAX_DEPTH)]


def test_onnx_draws_its_own_random_numbers(tmp_path):
    (drawn,) = onnxruntime_of(exported(lambda x: ops.rand_like(x), [any_size(None)], tmp_path, "ONNX"))([floats(4000)])
    assert (drawn.mean(), drawn.var()) == pytest.approx((1 / 2, 1 / 12), abs=0.02)


def test_large_onnx_weights_go_into_a_file_beside_it(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "LARGEST_FILE", 1000)
    net, x = nn.SequentialCell(nn.Dense(40, 30), nn.Dense(30, 20)), floats(2, 40)
    for run in runners(net, [x], tmp_path, "ONNX"):
        assert_same(run([x]), results(net, [x]))
    assert sorted(each.name for each in tmp_path.iterdir()) == ["net.onnx", "net.onnx.data"]
    assert (tmp_path / "net.onnx").stat().st_size < 1000


def test_large_mindir_weights_go_into_a_folder(tmp_path, monkeypatch):
    x = floats(2, 40)
    exported(nn.Dense(40, 2), [x], tmp_path, "MINDIR")
    monkeypatch.setattr(writing, "LARGEST_FILE", 1000)
    net = nn.Dense(40, 30)
    assert_same(runners(net, [x], tmp_path, "MINDIR")[0]([x]), results(net, [x]))
    assert sorted(each.name for each in tmp_path.rglob("*")) == ["data_0", "net_graph.mindir", "net_variables"]


@pytest.mark.slow
def test_onnx_above_2_gb(tmp_path):
    net, ids = nn.Embedding(2**19 + 9, 1024, embedding_table="ones"), np.int64([0, 2**19 + 8])
    net.embedding_table[-1] = 7.0
    assert onnxruntime_of(exported(net, [ids], tmp_path, "ONNX"))([ids])[0].mean(1).tolist() == [1, 7]


class Counting(nn.Cell):
    def __init__(self):
        super().__init__()
        self.calls = Parameter(Tensor(0.0), requires_grad=False)

    def construct(self, x):
        return x * ops.assign_add(self.calls, 1)


def doubling(x):
    while x.sum() < 100:
        x = x * 2
    return x


def many_conditions(x):
    for row in range(7):
        x = x + 1 if x[0, 0] > row else x
    return x


LINE = r".*\n.*test_export\.py:\d+.*"


@pytest.mark.parametrize(
    ("net", "file_format", "message"),
    [
        (lambda x: x * x.sum().item(), "MINDIR", rf"reads the value{LINE}\.item\(\)"),
        (lambda x: x[x > 0], "ONNX", rf"depends on data{LINE}x\[x > 0\]"),
        (lambda x: ops.norm(x, "nuc"), "ONNX", rf"SingularValues cannot be exported to ONNX{LINE}nuc"),
        (lambda x: x.astype(ms.complex64).exp(), "ONNX", rf"complex{LINE}complex64"),
        (doubling, "MINDIR", rf"`while`{LINE}while x"),
        (many_conditions, "ONNX", "more than 64 paths"),
        (lambda x: x if x.sum() > 0 else (x, x), "MINDIR", "same number and nesting"),
        (lambda x: x if x.sum() > 0 else x.int(), "ONNX", "one dtype"),
        (lambda x: "text", "MINDIR", "returns a str"),
        (Counting(), "ONNX", "a call changes calls"),
        (
            lambda x: ops.Custom(np.square, lambda shape: shape, lambda dtype: dtype, "pyfunc")(x),
            "MINDIR",
            rf"cannot be exported to MindIR: it runs code{LINE}pyfunc",
        ),
    ],
)
def test_a_refusal_names_the_line_and_keeps_the_old_file(net, file_format, message, tmp_path):
    old = tmp_path / f"net.{file_format.lower()}"
    old.write_bytes(b"old")
    with pytest.raises(ValueError, match=message):
        exported(net, [floats(2, 2)], tmp_path, file_format)
    assert (list(tmp_path.iterdir()), old.read_bytes()) == ([old], b"old")


@FORMATS
@pytest.mark.parametrize("is_large", [False, True])
def test_a_full_disk_leaves_nothing(file_format, is_large, tmp_path, monkeypatch):
    def fail(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", fail)
    for module in (files, writing) * is_large:
        monkeypatch.setattr(module, "LARGEST_FILE", 0)
    with pytest.raises(OSError, match="No space left.*net"):
        exported(nn.Dense(40, 30), [floats(2, 40)], tmp_path, file_format)
    assert not list(tmp_path.iterdir())


def test_printing_is_left_out_with_a_warning(tmp_path):
    with pytest.warns(UserWarning, match="Print runs Python"):
        path = exported(lambda x: [ops.Print()(x), x.exp()][1], [floats(2)], tmp_path, "ONNX")
    assert operators_in(path) == ["Exp"]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"file_format": "AIR"}, ValueError, "'MINDIR' or 'ONNX'"),
        ({"enc_key": b"0" * 16}, ValueError, "enc_key is not supported"),
        ({"opset_version": 11}, ValueError, "from 18 to 23"),
        ({"input_names": ["a", "b"]}, ValueError, "1 different names"),
        ({"input_names": ["weight"]}, ValueError, "weight"),
        ({"output_names": ["bias"]}, ValueError, "bias"),
        ({"file_name": 3}, TypeError, "file_name"),
        ({"file_format": "MINDIR", "output_names": ["y"]}, ValueError, "output_names is not supported"),
    ],
)
def test_bad_arguments(options, error, message, tmp_path):
    with pytest.raises(error, match=message):
        ms.export(nn.Dense(2, 2), floats(1, 2), **{"file_name": tmp_path / "net", "file_format": "ONNX"} | options)
    assert not list(tmp_path.iterdir())


def test_mindir_has_a_way_to_store_every_primitive():
    for module in pkgutil.iter_modules(primitives.__path__):
        importlib.import_module(f"{primitives.__name__}.{module.name}")
    kinds = [Primitive]
    for kind in kinds:
        kinds += kind.__subclasses__()
    lacking = {
        kind.__name__
        for kind in kinds
        if kind.__module__.startswith(primitives.__name__)
        and not (kind in writer.RULES or kind.stored_as or hasattr(kind, "decompose"))
    }
    not_in_traces = {
        "Identity",
        "StopGradient",
        "Move",
        "Moving",
        "_Ranged",
        "_OfPoints",
        "Fused",
        "Finished",
        "Followed",
        "SummingMatMul",
        "Product",
        "OnParts",
        "ActivatedNormalizeGrad",
        "Scan",
    }
    assert lacking - not_in_traces == {
        "UsersStep",
        "PythonStep",
        "ForeignStep",
        "CudaStep",
    }  # these run the user's code


def test_the_names_and_fields_that_files_hold_never_change():
    version_1 = """
        ArgSort:axis:descending Cholesky Cofactors Conv:window:groups ConvInputGrad:window:groups:size
        ConvWeightGrad:window:groups CrossEntropy:ignore_index Determinant Eigen Fourier:is_inverse LogDeterminant
        MaxPool:window Orthogonalize PseudoInverse Put:axis:add RandomUniform:shape Recurrence:cell:reverse
        Require:message SearchSorted SingularValues SingularVectors Solve SumPool:window SumPoolGrad:window:size
        UpdateSlice:ranges
    """
    assert {":".join(kind.stored_as) for kind in stored.stored_kinds()} >= set(version_1.split())
    for kind in stored.stored_kinds():
        # A file's products are exact, so it need not hold the permission to be coarse.
        fields = [field.name for field in dataclasses.fields(kind) if field.name != "is_coarse"]
        assert tuple(fields) == kind.stored_as[1:]
