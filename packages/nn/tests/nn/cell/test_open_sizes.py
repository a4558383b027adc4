"""Networks in graph mode on batches whose sizes vary."""

import numpy as np
import pytest
from layer_tools import assert_close

import sporo as ms
from sporo import Tensor, nn, ops
from sporo._core.base import tree

pytestmark = pytest.mark.filterwarnings("error")
SIZES = [(2, 5), (3, 8), (4, 1), (1, 22), (7, 6)]


def floats(*shape):
    return Tensor(np.random.default_rng(shape).standard_normal(shape), ms.float32)


def convolutions():
    first = [
        nn.Conv2d(4, 8, 3),
        nn.BatchNorm2d(8),
        nn.ReLU(),
        nn.MaxPool2d(3, 2, "same"),
        nn.Conv2dTranspose(8, 8, 4, 2),
    ]
    return nn.SequentialCell(*first, nn.GroupNorm(2, 8), nn.AdaptiveAvgPool2d(3), nn.Flatten(), nn.Dense(72, 2))


NETWORKS = {
    "recurrent": (
        lambda: nn.LSTM(8, 8, 2, batch_first=True, bidirectional=True),
        lambda batch, length: (floats(batch, length, 8), None, ops.arange(batch) % length + 1),
    ),
    "transformer": (
        lambda: nn.Transformer(8, 2, 1, 1, 16, 0.0),
        lambda batch, length: (floats(length, batch, 8), floats(2 * length + 1, batch, 8)),
    ),
    "convolutions": (convolutions, lambda batch, length: (floats(batch, 4, length + 8, 2 * length + 1),)),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_a_training_step_is_traced_once_more_for_all_sizes(name):
    build, inputs = NETWORKS[name]
    net = build().set_train()
    plain = ms.value_and_grad(lambda *x: tree.leaves(net(*x))[0].sin().sum(), None, net.trainable_params())
    compiled = ms.jit(plain)
    for sizes in SIZES:
        for got, want in zip(*[tree.leaves(each(*inputs(*sizes))) for each in (compiled, plain)], strict=True):
            assert_close(got, want, 1e-3)
    assert compiled.cache.trace_count == 2


def test_set_inputs_on_an_inner_cell_opens_the_first_trace_of_a_model():
    found = []
    for mode in (ms.PYNATIVE_MODE, ms.GRAPH_MODE):
        ms.set_context(mode=mode)
        ms.set_seed(0)
        net = nn.Dense(3, 3)
        net.set_inputs(Tensor(shape=[None, ms.Symbol(max=30), 3], dtype=ms.float32))
        model = ms.Model(nn.WithLossCell(net, lambda y, x: (y * y).mean()), optimizer=nn.SGD(net.trainable_params()))
        model.train(1, [(floats(*sizes, 3), Tensor(0)) for sizes in SIZES])
        found.append(net.weight)
        with pytest.raises(ValueError, match=r"has size 31, but set_inputs declared Symbol\(max=30\)"):
            net(floats(2, 31, 3))
    assert_close(*found)
    assert model.train_network._compiled.cache.trace_count == 1
