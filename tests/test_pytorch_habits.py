"""What people type who come from PyTorch either works, or says what to write."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import sporo as ms
from sporo import Tensor, mint, nn


@pytest.mark.parametrize(
    ("habit", "line"),
    [
        (lambda net: mint.optim.AdamW(net.trainable_params()).step(), r"optimizer\(grads\)"),
        (lambda net: nn.SGD(net.trainable_params()).zero_grad(), "new gradients"),
        (lambda net: net.train(), r"set_train\(\)"),
        (lambda net: net.eval(), r"set_train\(False\)"),
        (lambda net: net.parameters(), "trainable_params"),
        (lambda net: net.cuda(), "set_device"),
        (lambda net: net.weight.grad, "value_and_grad"),
        (lambda net: net.weight.cpu(), "asnumpy"),
        (lambda net: nn.init, "set_data"),
        (lambda net: mint.nn.LeakyReLU, r"nn\.LeakyReLU\. Outside mint, the arguments and their defaults"),
        (lambda net: mint.nn.MaxPool1d, "may differ from PyTorch's"),
    ],
)
def test_the_error_shows_the_line_to_write(habit, line):
    with pytest.raises(AttributeError, match=line):
        habit(nn.Dense(1, 1))


def test_a_property_of_such_a_name_keeps_its_own_error():
    class Counter(nn.Cell):
        @property
        def step(self):
            return self.count

    with pytest.raises(AttributeError, match="'count'"):
        _ = Counter().step


@pytest.mark.parametrize("wrap", [lambda function: function, ms.jit], ids=["pynative", "jit"])
def test_unfold(wrap):
    x = np.arange(48.0).reshape(1, 2, 6, 4)
    expected = sliding_window_view(x, 3, 2)[:, :, ::2]
    assert wrap(lambda x: x.unfold(-2, size=3, step=2))(Tensor(x)).tolist() == expected.tolist()
    assert wrap(lambda x: x.unfold(1, 3, 2))(Tensor(x[0])).tolist() == expected[0].tolist()
    assert wrap(lambda x: x.unfold(2, 1, 0))(Tensor(x)).shape == (1, 8, 15)
    assert wrap(ms.grad(lambda x: x.unfold(0, 3, 2).sum()))(Tensor(x[0, 0, :, 0])).tolist() == [1, 1, 2, 1, 1, 0]
