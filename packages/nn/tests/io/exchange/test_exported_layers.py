"""Every row of the layer and loss tables goes through both formats."""

import numpy as np
import pytest
from exchange_tools import assert_same, exported, floats, operators_in, results, runners
from layer_cases import LAYERS
from layer_tools import Function, label

import sporo as ms
from packages.nn.tests.nn.losses.test_losses import LOSSES
from sporo import Tensor, nn
from sporo._core.base import tree


def flattened(case, training=False):
    """The layer as a cell of its arrays, and those."""
    layer, _, drawn = case.start()
    leaves, structure = tree.flatten(case.arguments(drawn))

    def call(*tensors):
        given = iter(tensors)
        return layer(*tree.unflatten(structure, (next(given) if isinstance(x, np.ndarray) else x for x in leaves)))

    net = Function(call)
    net.layer = layer
    return net.set_train(training), [leaf for leaf in leaves if isinstance(leaf, np.ndarray)]


@pytest.mark.parametrize("file_format", ["ONNX", "MINDIR"])
@pytest.mark.parametrize("case", [case for case in LAYERS + LOSSES if case.expect], ids=label)
def test_layer_in_eval_mode(case, file_format, tmp_path):
    net, arrays = flattened(case)
    if file_format == "ONNX" and getattr(case.layer, "max_norm", None) and hasattr(case.layer, "weight"):
        with pytest.raises(ValueError, match="a call changes layer.weight"):
            exported(net, arrays, tmp_path, file_format)
        return
    if file_format == "ONNX" and isinstance(case.layer, nn.MatInverse | nn.MatDet):
        with pytest.raises(ValueError, match="no such operator"):
            exported(net, arrays, tmp_path, file_format)
        return
    ways = runners(net, [np.zeros_like(each) for each in arrays], tmp_path, file_format)
    want = results(net, arrays)
    for run in ways:
        assert_same(run(arrays), want)


@pytest.mark.parametrize("case", LAYERS[::3], ids=label)
def test_mindir_repeats_training_mode_with_its_gradients_state_and_random_draws(case, tmp_path):
    layer, _, drawn = case.start()
    net = Function(case.with_gradients(layer.set_train()))
    net.layer = layer
    loaded = nn.GraphCell(ms.load(exported(net, drawn, tmp_path, "MINDIR")))
    for _ in range(2):
        assert_same(results(loaded, drawn), results(net, drawn))
    for name, parameter in loaded.parameters_dict().items():
        if name != "random_state":
            assert_same([parameter.asnumpy()], [net.parameters_dict()[name].asnumpy()])


IMAGE, SEQUENCE = (2, 4, 6, 6), (5, 2, 4)


@pytest.mark.parametrize(
    ("layer", "shape", "operators"),
    [
        (nn.Dense(4, 3), (2, 4), "Gemm"),
        (nn.Conv2d(4, 2, 3, has_bias=True), IMAGE, "Conv"),
        (nn.Conv2dTranspose(4, 2, 3, 2), IMAGE, "ConvTranspose"),
        (nn.BatchNorm2d(4), IMAGE, "BatchNormalization"),
        (nn.LayerNorm([6]), IMAGE, "LayerNormalization"),
        (nn.GroupNorm(2, 4), IMAGE, "GroupNormalization"),
        (nn.MaxPool2d(2, 2), IMAGE, "MaxPool"),
        (nn.AvgPool2d(2, 2), IMAGE, "AveragePool"),
        (nn.AvgPool2d(3, 2, "same"), IMAGE, "AveragePool"),
        (nn.AdaptiveAvgPool2d(1), IMAGE, "GlobalAveragePool"),
        (nn.ZeroPad2d(1), IMAGE, "Pad"),
        (nn.GELU(), IMAGE, "Gelu"),
        (nn.ELU(), IMAGE, "Elu"),
        (nn.HSigmoid(), IMAGE, "HardSigmoid"),
        (nn.LeakyReLU(), IMAGE, "LeakyRelu"),
        (nn.Mish(), IMAGE, "Softplus Tanh Mul"),
        (nn.Softmax(), IMAGE, "Softmax"),
        (nn.Dropout(p=0.5).set_train(), IMAGE, "Identity"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_layer_is_its_standard_operator(layer, shape, operators, tmp_path):
    assert operators_in(exported(layer, [floats(*shape)], tmp_path, "ONNX")) == operators.split()


@pytest.mark.parametrize(
    ("layer", "operator"),
    [
        (nn.LSTM(4, 3), "LSTM"),
        (nn.GRU(4, 3), "GRU"),
        (nn.RNN(4, 3), "RNN"),
        (nn.TransformerEncoderLayer(4, 2, 8), "Attention"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_sequence_layer_has_its_standard_operator(layer, operator, tmp_path):
    assert operators_in(exported(layer, [floats(*SEQUENCE)], tmp_path, "ONNX")).count(operator) == 1


def test_an_older_opset_spells_out_what_it_lacks(tmp_path):
    net = nn.SequentialCell(nn.TransformerEncoderLayer(4, 2, 8, activation="gelu"), nn.GroupNorm(1, 2), nn.GELU())
    x = floats(*SEQUENCE)
    for run in runners(net, [Tensor(x)], tmp_path, "ONNX", opset_version=18):
        assert_same(run([x]), results(net, [x]))
    assert not {"Attention", "Gelu", "GroupNormalization"} & set(operators_in(tmp_path / "net.onnx"))
