"""Quantized networks. Core tests the rounding and the kernels; these test which weights change, and their files."""

import copy
import json
import pickle
import warnings
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from exchange_tools import any_size, assert_same, exported, floats, results, runners
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import sporo as ms
from sporo import Tensor, amp, mint, nn, ops
from sporo._core.extension import packed_form
from sporo._core.primitives.quantized import Dequantize
from sporo._io.exchange.converting import convert

IDS = np.array([[1, 89, 0], [33, 33, 64]])
FIXTURES = Path(__file__).parents[1] / "fixtures/checkpoints"
FORMATS = pytest.mark.parametrize("format", ["ckpt", "safetensors"])
every_width = pytest.mark.parametrize("width", ["int8", "int4"])
IN_FOUR_BITS = {"table.weight": 8, "places.embedding_table": 8, "mlp.0.weight": 4, "mlp.1.weight": 4}


class Net(nn.Cell):
    """No size is a whole number of blocks."""

    def __init__(self, dtype=ms.float32, scale=0.1):
        super().__init__()

        def weight(*shape):
            return Tensor(np.random.RandomState(shape).randn(*shape) * scale, dtype)

        self.table = mint.nn.Embedding(90, 60, padding_idx=0, _weight=weight(90, 60))
        self.places = nn.Embedding(3, 60, embedding_table=weight(3, 60))
        first = nn.Dense(60, 120, weight(120, 60), weight(120), activation="tanh")
        self.mlp = nn.SequentialCell(first, mint.nn.Linear(120, 60, False, weight(60, 120)))
        self.head = nn.Dense(60, 90, has_bias=False)
        self.head.weight = self.table.weight

    def construct(self, ids):
        return self.head(self.mlp(self.table(ids) + self.places(ops.arange(ids.shape[1]))))


def bits_of(net):
    return {each.name: form.packing.bits for each in net.get_parameters() if (form := packed_form(each))}


def arrays_of(net):
    return {each.name: each.float().asnumpy() for each in net.get_parameters()}


def by_numpy(weights):
    x = weights["table.weight"][IDS] + weights["places.embedding_table"]
    hidden = np.tanh(x @ weights["mlp.0.weight"].T + weights["mlp.0.bias"])
    return hidden @ weights["mlp.1.weight"].T @ weights["table.weight"].T


def error(got, want):
    return np.linalg.norm(np.asarray(got, np.float32) - want) / np.linalg.norm(want)


@pytest.fixture
def never_unpacks(monkeypatch):
    return lambda: monkeypatch.delattr(Dequantize, "infer")


@pytest.mark.parametrize(("width", "most"), [("int8", 0.025), ("int4", 0.16)])
@pytest.mark.parametrize("dtype", [ms.float32, ms.bfloat16], ids=str)
def test_a_quantized_network_is_near_the_float_one_and_reads_its_weights_packed(
    width, most, dtype, mode, never_unpacks
):
    net = Net(dtype)
    before = arrays_of(net)
    net(Tensor(IDS))
    assert nn.quantize(net, width) is net and net.head.weight is net.table.weight
    assert bits_of(net) == (IN_FOUR_BITS if width == "int4" else dict.fromkeys(IN_FOUR_BITS, 8))
    assert [each.name for each in net.trainable_params()] == ["mlp.0.bias"]
    after = arrays_of(net)
    never_unpacks()
    net.init_parameters_data()
    for each in (net, copy.deepcopy(net), pickle.loads(pickle.dumps(net))):
        got = each(Tensor(IDS))
        assert got.dtype is dtype and error(got, by_numpy(before)) < most and error(got, by_numpy(after)) < 0.02


def test_a_filter_chooses_layers_and_a_second_call_takes_the_rest():
    net = nn.quantize(Net(), "int8", "mlp.1")
    assert bits_of(net) == {"mlp.1.weight": 8}
    assert bits_of(nn.quantize(net, "int4", lambda path: path != "places")).keys() == IN_FOUR_BITS.keys() - {
        "places.embedding_table"
    }
    assert bits_of(nn.quantize(net, "int4")) == IN_FOUR_BITS | {"mlp.1.weight": 8}
    with pytest.raises(ValueError, match="no Dense, Linear or Embedding layer in floats"):
        nn.quantize(net, "int4")


@pytest.mark.parametrize(
    ("change", "arguments", "message"),
    [
        (lambda net: None, ["int2"], "quantize: dtype"),
        (lambda net: None, ["int8", "tail"], "named 'tail'"),
        (lambda net: None, ["int8", lambda path: path != "head"], "'table' and 'head' share one weight"),
        (lambda net: net.mlp[1].weight[3].fill_(np.nan), [], "mlp.1.weight holds an infinity or a NaN"),
        (lambda net: net.mlp[1].to(ms.float64), [], "mlp.1.weight is Float64"),
        (lambda net: setattr(net.table, "max_norm", 1.0), [], "table.weight is rewritten in each call"),
    ],
)
def test_a_bad_call_is_refused_and_changes_nothing(change, arguments, message):
    change(net := Net())
    with pytest.raises(ValueError, match=message):
        nn.quantize(net, *arguments)
    assert bits_of(net) == {}


def test_gradients_reach_the_inputs_and_the_weights_refuse_training(mode):
    layer = nn.quantize(Net(), "int4").mlp[1]
    slope = ms.grad(lambda x: layer(x).sum())(Tensor(floats(2, 120)))
    assert_same([slope.asnumpy()[1]], [layer.weight.asnumpy().sum(0)])
    layer.weight.requires_grad = True
    with pytest.raises(TypeError, match="mlp.1.weight is quantized to 4 bits.*add_lora"):
        nn.TrainOneStepCell(layer, nn.Adam(layer.trainable_params()))(Tensor(floats(2, 120)))


@pytest.mark.parametrize("optimizer", [nn.Adam, mint.optim.AdamW])
@pytest.mark.parametrize("earlier_steps", [0, 3])
def test_an_optimizer_from_before_the_quantizing_refuses_to_step(optimizer, earlier_steps, mode):
    net, x = nn.SequentialCell(nn.Dense(64, 2)), Tensor(floats(2, 64))
    step = nn.TrainOneStepCell(net, optimizer(net.trainable_params()))
    for _ in range(earlier_steps):
        step(x)
    bias = nn.quantize(net)[0].bias.tolist()
    with pytest.raises(TypeError, match="0.weight is quantized, so it cannot be trained.*after nn.quantize"):
        step(x)
    assert net[0].bias.tolist() == bias


def test_mixed_precision_and_to_keep_the_weights_packed(mode, never_unpacks):
    net = nn.quantize(Net(), "int8")
    want, halved = by_numpy(arrays_of(net)), copy.deepcopy(net).to(ms.bfloat16)
    never_unpacks()
    for each in (halved, copy.deepcopy(net).to_float(ms.float16), amp.auto_mixed_precision(net, "O2", ms.bfloat16)):
        assert error(each(Tensor(IDS)), want) < 0.02


@every_width
def test_adapters_train_over_quantized_weights_and_merge_into_floats(width, mode):
    net = nn.add_lora(nn.quantize(Net(), width), 4, ["mlp.0", "head"])
    before, data = arrays_of(net), [(Tensor(IDS), Tensor(floats(2, 3, 90) / 5))] * 30
    first = error(net(data[0][0]), data[0][1].asnumpy())
    callbacks = [ms.train.EarlyStopping("loss", restore_best_weights=True), ms.train.BackupAndRestore("backup")]
    ms.Model(net, nn.MSELoss(), nn.Adam(net.trainable_params(), 0.02)).train(1, data, callbacks)
    want = net(data[0][0]).asnumpy()
    assert error(want, data[0][1].asnumpy()) < first * 0.7
    change = (net.mlp[0].lora_b @ net.mlp[0].lora_a).asnumpy()
    assert list(bits_of(nn.merge_lora(net))) == ["table.weight", "places.embedding_table", "mlp.1.weight"]
    assert_same([net.mlp[0].weight.asnumpy()], [before["mlp.0.weight"] + change])
    assert error(net(data[0][0]), want) < 0.02


@FORMATS
@pytest.mark.parametrize("start", [lambda net: net, nn.quantize], ids=["floats", "int8"])
def test_a_network_that_loads_a_quantized_file_is_the_saved_one(format, start, mode, never_unpacks):
    net, other = nn.quantize(Net(), "int4"), start(Net(scale=1))
    other(Tensor(IDS))
    never_unpacks()
    ms.save_checkpoint(net, f"net.{format}", append_dict={"epoch": 3})
    loaded = ms.load_checkpoint(f"net.{format}", other)
    assert loaded.keys() == {*net.parameters_dict(), "epoch"} and bits_of(other) == IN_FOUR_BITS
    assert_same(results(other, [IDS]), results(net, [IDS]), 0)
    assert Path(f"net.{format}").stat().st_size < sum(each.nbytes for each in net.get_parameters()) / 3
    assert list(ms.load_checkpoint(f"net.{format}", choice_func="mlp.1.weight".__eq__)) == ["mlp.1.weight"]


def test_a_quantized_network_quantizes_the_floats_that_it_loads():
    ms.save_checkpoint(Net(), "floats.ckpt")
    want = results(nn.quantize(Net(), "int4"), [IDS])
    for load in (
        lambda net: ms.load_checkpoint("floats.ckpt", net),
        lambda net: net.load_state_dict(Net().state_dict()),
    ):
        load(net := nn.quantize(Net(scale=1), "int4"))
        assert bits_of(net) == IN_FOUR_BITS
        assert_same(results(net, [IDS]), want, 0)
    with pytest.raises(RuntimeError, match="in floats in the checkpoint, but in int8 in the network"):
        ms.load_checkpoint("floats.ckpt", net, strict_load=True)
    with pytest.raises(RuntimeError, match="mlp.1.weight holds an infinity.*Nothing was loaded"):
        ms.load_param_into_net(net, Net(scale=1).parameters_dict() | {"mlp.1.weight": ops.full((60, 120), np.inf)})
    assert_same(results(net, [IDS]), want, 0)


def test_state_dicts_and_other_dtypes():
    net = nn.quantize(Net(), "int4")
    for dtype, bits in ((ms.bfloat16, IN_FOUR_BITS), (ms.float64, {})):
        other = Net(dtype, scale=1)
        other.load_state_dict(net.state_dict())
        assert bits_of(other) == bits and {each.dtype for each in other.get_parameters()} == {dtype}
        assert error(other(Tensor(IDS)), by_numpy(arrays_of(net))) < 0.02


def as_the_docs_say(words, scales, bits, outputs, inputs):
    starts = np.array([0, 8, 16, 24, 4, 12, 20, 28][: 32 // bits])
    fields = (words.swapaxes(1, 2)[..., None] >> starts & 2**bits - 1).reshape(len(words) * 32, -1)
    factors = scales.astype(np.float32).swapaxes(1, 2).reshape(len(words) * 32, -1).repeat(32, 1)
    return ((fields - 2 ** (bits - 1)) * factors)[:outputs, :inputs]


@FORMATS
def test_files_of_version_2_load_and_are_as_the_docs_say(format):
    assert ml_dtypes.bfloat16  # without which safetensors could not read the scales
    with safe_open(FIXTURES / "quantized.safetensors", "numpy") as file:
        metadata, weights = file.metadata(), {"mlp.0.bias": file.get_tensor("mlp.0.bias")}
        for name, bits in IN_FOUR_BITS.items():
            facts = json.loads(metadata[f"sporo.text.{name}:packing"])
            parts = [file.get_tensor(f"{name}:{part}") for part in ("words", "scales")]
            weights[name] = as_the_docs_say(*parts, bits, facts["outputs"], facts["inputs"])
    ms.load_checkpoint(FIXTURES / f"quantized.{format}", net := Net(scale=1))
    assert metadata["sporo.format_version"] == "2" and bits_of(net) == IN_FOUR_BITS
    for name, array in arrays_of(net).items():
        np.testing.assert_array_equal(array, weights[name])
        assert error(array, arrays_of(Net())[name]) < 0.1


def test_converting_keeps_a_weights_parts_together_and_floats_stay_version_1():
    convert(FIXTURES / "quantized.safetensors", Path("net.ckpt"))
    ms.ckpt_to_safetensors("net.ckpt", name_map={"mlp.0.weight": "renamed"})
    assert packed_form(ms.load_checkpoint("net.safetensors")["renamed"]).packing == (4, 120, 60)
    ms.save_checkpoint({"a:words": Tensor([1])}, "plain.safetensors")
    with safe_open("plain.safetensors", "numpy") as file:
        assert "sporo.format_version" not in file.metadata()
    assert list(ms.load_checkpoint("plain.safetensors")) == ["a:words"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"bits": 4', '"bits": 8', "'mlp.0.weight' are missing or do not fit"),
        ('"outputs": 120', '"outputs": 1e400', "'mlp.0.weight' are missing or do not fit"),
        ("float32", "int8", "do not fit"),
        ("{", "[", "do not fit"),
        ("2", "3", "version is 3"),
    ],
)
def test_a_damaged_or_later_file_is_refused(old, new, message):
    with safe_open(FIXTURES / "quantized.safetensors", "numpy") as file:
        metadata = {key: text.replace(old, new) for key, text in file.metadata().items() if "crc" not in key}
    save_file(load_file(FIXTURES / "quantized.safetensors"), "bad.safetensors", metadata)
    with pytest.raises(ValueError, match=f"bad.safetensors.*{message}"):
        ms.load_checkpoint("bad.safetensors")


@every_width
@pytest.mark.parametrize("file_format", ["ONNX", "MINDIR"])
def test_an_exported_file_holds_the_integers_and_runs(width, file_format, tmp_path):
    net = nn.quantize(Net(), width)
    for run in runners(net, [any_size(None, 3, dtype=ms.int64)], tmp_path, file_format):
        assert_same(run([IDS]), [by_numpy(arrays_of(net))])
    stored = ms.load_checkpoint(tmp_path / f"net.{file_format.lower()}")
    assert stored.keys() == {"mlp.0.bias", *[f"{name}.{part}" for name in IN_FOUR_BITS for part in ("words", "scales")]}
    assert (tmp_path / f"net.{file_format.lower()}").stat().st_size < sum(each.nbytes for each in net.get_parameters())


@pytest.mark.parametrize("file_format", ["ONNX", "MINDIR"])
def test_an_imported_model_is_quantized_like_its_source(file_format, tmp_path, mode, never_unpacks):
    net = nn.GraphCell(ms.load(exported(Net(), [any_size(None, 3, dtype=ms.int64)], tmp_path, file_format)))
    want = nn.quantize(Net(), "int4")(Tensor(IDS)).asnumpy()
    never_unpacks()
    assert bits_of(nn.quantize(net, "int4")) == IN_FOUR_BITS
    assert error(net(Tensor(IDS)), want) < 0.01


def test_an_imported_weight_with_its_inputs_first_saves_and_takes_adapters(never_unpacks):
    node = onnx.helper.make_node("MatMul", ["x", "w"], ["y"])
    ports = [[onnx.helper.make_tensor_value_info(name, 1, [2, size])] for name, size in (("x", 70), ("y", 5))]
    graph = onnx.helper.make_graph([node], "net", *ports, [onnx.numpy_helper.from_array(floats(70, 5), "w")])
    onnx.save(onnx.helper.make_model(graph), "net.onnx")
    net, twin = (nn.GraphCell(ms.load("net.onnx")) for _ in range(2))
    never_unpacks()
    ms.save_checkpoint(nn.quantize(net), "net.ckpt")
    with warnings.catch_warnings(action="error"):
        ms.load_checkpoint("net.ckpt", twin)
    assert packed_form(twin.parameters_dict()["w"]).packing == (8, 5, 70)
    assert error(nn.add_lora(twin)(Tensor(floats(2, 70))), floats(2, 70) @ floats(70, 5)) < 0.02
