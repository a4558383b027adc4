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
        (lambda net: net.children(), r"net\.cells\(\)"),
        (lambda net: ms.device, "set_device"),
        (lambda net: nn.functional, "mint.nn.functional"),
        (lambda net: nn.utils.clip_grad_norm_, "clip_by_global_norm"),
        (lambda net: nn.ConvTranspose2d, "may differ from PyTorch's"),
        (lambda net: ms.flatten, "may differ from PyTorch's"),
        (lambda net: mint.nn.LSTM, r"is sporo\.nn\.LSTM.* Outside mint, the arguments and their defaults"),
    ],
)
def test_the_error_shows_the_line_to_write(habit, line):
    with pytest.raises(AttributeError, match=line):
        habit(nn.Dense(1, 1))


def test_size_is_a_plain_number_and_a_call_of_it_says_so():
    x = mint.zeros(2, 3)
    assert type(x.size) is int and x.size.bit_length() == 3
    for call in (lambda x: x.size(0), lambda x: x.size(), ms.jit(lambda x: x.reshape(x.size(0), -1))):
        with pytest.raises(TypeError, match=r"x\.shape\[0\]"):
            call(x)


X = Tensor([1.0, 2.0])
MAKERS = [
    (mint.zeros, 1, 2), (mint.ones, (2,)), (mint.full, (2,), 3), (mint.arange, 3), (mint.eye, 2), (mint.randperm, 1),
    (mint.linspace, 0, 1, 3), (mint.zeros_like, X), (mint.ones_like, X), (mint.full_like, X, 3), (X.new_zeros, 2),
    (X.new_ones, 2), (X.new_full, (2,), 3),
]  # fmt: skip


@pytest.mark.parametrize("row", MAKERS, ids=lambda row: row[0].__name__)
def test_what_makes_a_tensor_takes_a_device(row):
    make, *args = row
    assert make(*args, device="cpu").tolist() == make(*args, device=X.device).tolist() == make(*args).tolist()
    with pytest.raises(ValueError, match="'mps' is not available"):
        make(*args, device="mps")


@pytest.mark.parametrize("make", [mint.nn.Linear, ms.ops.randn, ms.ops.arange, ms.ops.eye])
def test_a_layer_or_an_op_says_how_to_choose_a_device(make):
    with pytest.raises(TypeError, match="set_device"):
        make(1, 1, device="cpu")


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
