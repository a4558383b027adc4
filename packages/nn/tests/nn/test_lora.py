"""Low-rank adapters. What they should compute is NumPy's `weight + lora_b @ lora_a`."""

import copy
import pickle
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from exchange_tools import any_size, assert_same, exported, floats, results, runners
from onnx import helper, numpy_helper

import sporo as ms
from sporo import Tensor, mint, nn, ops

IDS = np.array([[1, 4, 0], [2, 2, 3]])
FIXTURES = Path(__file__).parents[1] / "fixtures/mindspore"


class Net(nn.Cell):
    def __init__(self, dtype=ms.float32):
        super().__init__()
        self.table = mint.nn.Embedding(5, 4, _weight=Tensor(floats(5, 4), dtype))
        first = nn.Dense(4, 6, Tensor(floats(6, 4), dtype), Tensor(floats(6), dtype), activation="tanh")
        self.mlp = nn.SequentialCell(first, mint.nn.Linear(6, 4, False, Tensor(floats(4, 6), dtype)))
        self.head = nn.Dense(4, 5, has_bias=False)
        self.head.weight = self.table.weight

    def construct(self, ids):
        return self.head(self.mlp(self.table(ids)))


def tuned(net):
    """As if it had been trained. Gives what each adapter adds to its weight."""
    values = {each.name: each.set_data(floats(*each.shape) / 2).asnumpy().copy() for each in net.trainable_params()}
    return {name[:-7]: values[name] @ values[name[:-1] + "a"] for name in values if name.endswith("lora_b")}


def expected(changes):
    hidden = np.tanh(floats(5, 4)[IDS] @ (floats(6, 4) + changes.get("mlp.0", 0)).T + floats(6))
    return [hidden @ (floats(4, 6) + changes.get("mlp.1", 0)).T @ (floats(5, 4) + changes.get("head", 0)).T]


def test_adapters_change_nothing_at_first_then_add_their_product_and_merge(mode):
    net = Net()
    names = list(net.parameters_dict())
    assert_same(results(net, [IDS]), expected({}))
    assert nn.add_lora(net, 2) is net
    assert_same(results(net, [IDS]), expected({}))
    assert [each.name for each in net.untrainable_params()] == names
    changes = tuned(net)
    assert list(changes) == ["mlp.0", "mlp.1", "head"]
    for each in (net, copy.deepcopy(net), pickle.loads(pickle.dumps(net))):
        assert_same(results(each, [IDS]), expected(changes))
        assert_same(results(nn.merge_lora(each), [IDS]), expected(changes))
        assert list(each.parameters_dict()) == [*names, "head.weight"]  # which is no longer the table


@pytest.mark.parametrize("dtype", [ms.float32, ms.bfloat16])
def test_training_moves_only_the_adapters(dtype, mode):
    net = nn.add_lora(Net(dtype), 2, "mlp")
    before = [each.asnumpy().copy() for each in net.untrainable_params()]
    optimizer = nn.Adam(net.trainable_params(), 0.05)
    ids, labels = Tensor(IDS.ravel()), Tensor(4 - IDS.ravel())
    step = nn.TrainOneStepCell(nn.WithLossCell(net, nn.CrossEntropyLoss()), optimizer)
    losses = [step(ids, labels).item() for _ in range(30)]
    assert losses[-1] < losses[0] / 3
    assert {each.dtype for each in optimizer.parameters} == {ms.float32} and net(ids).dtype is dtype
    assert_same([each.asnumpy() for each in net.untrainable_params()], before, 0)


def test_gradients_are_the_weights_own_through_the_other_factor():
    plain, net = Net(), nn.add_lora(Net(), 2, "mlp.0")
    layer = net.mlp[0]
    plain.mlp[0].weight = Tensor(floats(6, 4) + tuned(net)["mlp.0"])
    whole = ms.grad(lambda: plain(Tensor(IDS)).sum(), None, plain.mlp[0].weight)().asnumpy()
    found = ms.grad(lambda: net(Tensor(IDS)).sum(), None, net.trainable_params())()
    assert_same(
        [each.asnumpy() for each in found], [layer.lora_b.asnumpy().T @ whole, whole @ layer.lora_a.asnumpy().T]
    )


@pytest.mark.parametrize("format", ["ckpt", "safetensors"])
def test_adapters_save_and_load_alone(format):
    net, name = nn.add_lora(Net(), 2), f"adapters.{format}"
    changes = tuned(net)
    ms.save_checkpoint(net.trainable_params(), name)
    twin = nn.add_lora(Net(), 2)
    with warnings.catch_warnings(action="error"):
        assert len(ms.load_checkpoint(name, twin)) == 6
    assert_same(results(twin, [IDS]), expected(changes))
    for other in (Net(), nn.add_lora(Net(), 2, "mlp")):
        with pytest.raises(RuntimeError, match="adapters that the network lacks, .*head.lora_a.*add_lora"):
            ms.load_checkpoint(name, other)
    with pytest.raises(RuntimeError, match=r"lora_a has shape \(2, 4\) in the checkpoint, but \(3, 4\)"):
        ms.load_checkpoint(name, nn.add_lora(Net(), 3))


def test_a_load_that_leaves_adapters_out_says_so():
    net = nn.add_lora(Net(), 2, "mlp")
    ms.save_checkpoint(net, "whole.ckpt")
    with pytest.warns(UserWarning, match="Only the base weights are loaded"):
        ms.load_checkpoint("whole.ckpt", Net())
    with pytest.warns(UserWarning, match=r"not loaded: head.lora_a, head.lora_b\.$"):
        ms.load_checkpoint("whole.ckpt", nn.add_lora(Net(), 2), choice_func=lambda name: "lora" in name)


@pytest.mark.parametrize(
    ("targets", "layers"),
    [("head", ["head"]), (["mlp.1", "head"], ["mlp.1", "head"]), (lambda path: path.endswith("0"), ["mlp.0"])],
)
def test_targets_choose_layers(targets, layers):
    assert list(tuned(nn.add_lora(Net(), 1, targets))) == layers


def test_a_second_call_keeps_the_first_ones_adapters_in_training():
    assert list(tuned(nn.add_lora(nn.add_lora(Net(), 1, "head"), 3, "mlp.0"))) == ["mlp.0", "head"]


class OwnWay(nn.Dense):
    def construct(self, x):
        return ops.dense(x, self.weight)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda net: nn.add_lora(net, 0), "add_lora: rank"),
        (lambda net: nn.add_lora(net, 2, ["mlp", "ml"]), "add_lora: .*layer named 'ml'. It has mlp.0, mlp.1, head"),
        (lambda net: nn.add_lora(net, 2, "table"), "no plain Dense or Linear layer named 'table'"),
        (lambda net: nn.add_lora(net, 2, lambda path: False), "layer that targets accepts"),
        (lambda net: nn.add_lora(net, 2, [nn.Dense]), "targets must be a name"),
        (lambda net: nn.add_lora(OwnWay(2, 2)), "no plain Dense or Linear layer"),
        (lambda net: nn.add_lora(nn.add_lora(Net(), 2, "head")), "'head' has an adapter already"),
        (nn.merge_lora, "merge_lora: the network has no adapter"),
    ],
)
def test_a_bad_call_is_refused_and_changes_nothing(call, message):
    net = Net()
    with pytest.raises((ValueError, TypeError), match=message):
        call(net)
    assert [each.requires_grad for each in net.get_parameters()] == [True] * 4


@pytest.mark.parametrize("file_format", ["ONNX", "MINDIR"])
def test_an_adapted_network_exports(file_format, tmp_path):
    net = nn.add_lora(Net(), 2)
    changes = tuned(net)
    for run in runners(net, [Tensor(IDS)], tmp_path, file_format):
        assert_same(run([IDS]), expected(changes))


@pytest.mark.parametrize("file_format", ["ONNX", "MINDIR"])
@pytest.mark.parametrize("example", [Tensor(IDS), any_size(None, None, dtype=ms.int64)], ids=["fixed", "open"])
def test_an_imported_model_takes_adapters_except_on_a_tied_weight(file_format, example, tmp_path, mode):
    net = nn.GraphCell(ms.load(exported(Net(), [example], tmp_path, file_format)))
    net(Tensor(IDS))
    changes = tuned(nn.add_lora(net, 2))
    assert list(changes) == ["mlp.0", "mlp.1"]
    for each in (copy.deepcopy(net), pickle.loads(pickle.dumps(net)), net):
        assert_same(results(each, [IDS]), expected(changes))
        assert_same(results(nn.merge_lora(each), [IDS]), expected(changes))


def test_a_transposed_weight_of_pytorchs_exporter_goes_by_its_nodes_name():
    node = helper.make_node("MatMul", ["x", "onnx::MatMul_7"], ["y"], "/block/query/MatMul")
    ports = [[helper.make_tensor_value_info(name, 1, [2, size])] for name, size in (("x", 3), ("y", 5))]
    graph = helper.make_graph([node], "net", *ports, [numpy_helper.from_array(floats(3, 5), "onnx::MatMul_7")])
    onnx.save(helper.make_model(graph), "net.onnx")
    net = nn.add_lora(nn.GraphCell(ms.load("net.onnx")), 2, "query")
    (change,) = tuned(net).values()
    want = [floats(2, 3) @ (floats(3, 5) + change.T)]
    assert_same(results(net, [floats(2, 3)]), want)
    assert_same(results(nn.merge_lora(net), [floats(2, 3)]), want)


def test_a_model_that_mindspore_wrote_takes_adapters():
    net, plain = (nn.GraphCell(ms.load(FIXTURES / "mlp.mindir")) for _ in range(2))
    x = floats(*net._function.inputs[0].shape)
    changes = tuned(nn.add_lora(net, 2))
    assert len(changes) == sum(each.ndim == 2 for each in plain.get_parameters())
    for layer, change in changes.items():
        weight = plain.parameters_dict()[f"{layer}.weight"]
        weight.set_data(weight.asnumpy() + change)
    assert_same(results(net, [x]), results(plain, [x]))
