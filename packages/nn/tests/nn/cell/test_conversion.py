"""Converting a Cell's weights in place."""

import numpy as np
import pytest

import sporo as ms
from sporo import Parameter, Tensor, nn

X = np.random.default_rng(0).normal(size=(4, 3)).astype(np.float32)


def test_to_converts_floating_weights_in_place(mode):
    net = nn.Dense(3, 2)
    net.count = Parameter(Tensor([1]))
    weight, before = net.weight, net(Tensor(X))
    assert net.to("CPU").to(ms.float64) is net
    assert (net.weight is weight, weight.dtype, net.count.dtype) == (True, ms.float64, ms.int64)
    np.testing.assert_allclose(net(Tensor(X, ms.float64)), before, atol=1e-6)
    assert not net.to_empty().weight.any() and not nn.Dense(3, 2).to_empty(device="CPU").bias.any()
    with pytest.raises(TypeError, match="cannot become Int32"):
        net.to(ms.int32)
