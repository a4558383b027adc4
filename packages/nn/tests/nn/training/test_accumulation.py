"""One update from the parts of a batch, or from several batches."""

import dataclasses
import random
from collections import UserDict, defaultdict, namedtuple
from types import MappingProxyType, SimpleNamespace

import numpy as np
import pytest
from training_tools import X, Y, close, linear, normal, program_of

import sporo as ms
from sporo import Parameter, Tensor, nn, ops


class Calling(nn.Cell):
    def __init__(self, function, weight=None):
        super().__init__()
        self.function, self.weight = function, weight

    def construct(self, *args, **kwargs):
        return self.function(*args, **kwargs)


def test_the_results_and_gradients_of_the_parts_are_added_up(mode):
    net = linear()
    parts = nn.GradAccumulationCell(nn.WithLossCell(net, nn.MSELoss()), 3)
    close(nn.TrainOneStepCell(parts, nn.SGD(net.trainable_params(), 0.1))(Tensor(X), Tensor(Y)), 3 * (Y**2).mean())
    close(net.weight, 0.6 * Y.T @ X / len(X))


def test_it_holds_fewer_activations():
    def arena(count):
        net = nn.SequentialCell([cell for _ in range(6) for cell in (nn.Dense(8, 8), nn.Tanh())])
        with_loss = nn.WithLossCell(net, nn.MSELoss())
        cell = nn.GradAccumulationCell(with_loss, count) if count else with_loss
        return program_of(nn.TrainOneStepCell(cell, nn.SGD(net.trainable_params())), *normal(2, 512, 8)).arena_size

    assert arena(8) < 0.6 * arena(None)


@dataclasses.dataclass(frozen=True)
class Record:
    x: object
    note: str = "kept"


Pair = namedtuple("Pair", "x factor")
# How to wrap a batch, and how to get it back.
CONTAINERS = [
    (lambda x: {"x": x, "name": "kept"}, lambda batch: batch["x"]),
    (lambda x: [None, x], lambda batch: batch[1]),
    (lambda x: (x, Tensor(2.0)), lambda batch: batch[0]),
    (lambda x: Pair(x, 2), lambda batch: batch.x),
    (lambda x: defaultdict(list, x=x), lambda batch: batch["x"]),
    (lambda x: UserDict(x=x), lambda batch: batch["x"]),
    (lambda x: MappingProxyType({"x": x}), lambda batch: batch["x"]),
    (lambda x: SimpleNamespace(x=x), lambda batch: batch.x),
    (Record, lambda batch: batch.x),
]


@pytest.mark.parametrize("seed", range(len(CONTAINERS)))
@pytest.mark.parametrize("kind", [nn.GradAccumulationCell, nn.MicroBatchInterleaved])
@pytest.mark.parametrize("convert", [Tensor, np.asarray])
def test_a_batch_is_counted_once_however_it_is_nested(kind, convert, seed, mode):
    def total(batch):
        for _, unwrap in reversed(nesting):
            batch = unwrap(batch)
        return Tensor(batch).sum(), len(batch)

    nesting = [CONTAINERS[seed], *random.Random(seed).choices(CONTAINERS, k=seed % 3)]
    cell = kind(Calling(total), 4)
    for data in (X, X + 1):
        batch = convert(data)
        for wrap, _ in nesting:
            batch = wrap(batch)
        close([each.item() for each in (*cell(batch), *cell(batch=batch))], [data.sum(), len(data)] * 2)


class Holder:
    def __init__(self):
        self.x = Tensor(X)


@pytest.mark.parametrize(
    ("batch", "words"),
    [({"x": Tensor(X[:4])}, "no 3 equal parts"), ([1.0, 2.0, 3.0], "no tensor or array"), (Holder(), "split a Holder")],
)
def test_a_batch_that_cannot_be_split_is_refused(batch, words):
    with pytest.raises((ValueError, TypeError), match=words):
        nn.GradAccumulationCell(nn.Identity(), 3)(batch)


@pytest.mark.parametrize(("dtype", "first"), [(ms.bfloat16, 256.0), (ms.float16, 2048.0)])
@pytest.mark.parametrize("order", [1, -1])
def test_half_losses_and_gradients_are_added_up_in_float32(dtype, first, order, mode):
    weight = Parameter(ops.ones(1, dtype))
    cell = nn.GradAccumulationCell(Calling(lambda x: (x * weight).sum(), weight), 9)
    x = Tensor([first, *[1.0] * 8][::order], dtype)
    step = nn.TrainOneStepCell(cell, nn.SGD([weight], 0.0), return_grad=True)
    for loss, grad in (ms.value_and_grad(cell, None, weight)(x), step(x), step(x)):
        grad = grad["weight"] if isinstance(grad, dict) else grad
        assert (loss.item(), grad.item(), grad.dtype) == (first + 8, first + 8, dtype)


def test_a_half_weight_has_its_second_derivative_through_the_parts():
    weight = Parameter(Tensor([3.0], ms.float16))
    cell = nn.GradAccumulationCell(Calling(lambda x: (x * weight * weight).sum()), 2)
    assert ms.grad(ms.grad(cell, None, weight), None, weight)(Tensor([1.0, 4.0], ms.float16)).item() == 10


@pytest.mark.parametrize(("dtype", "count", "size"), [(ms.bfloat16, 300, 1.0), (ms.float16, 64, 2.0**-20)])
def test_the_mean_of_equal_half_gradients_is_that_gradient(dtype, count, size, mode):
    weight = Parameter(ops.zeros(1, dtype), "weight")
    accumulate = ms.boost.GradientAccumulation(count, nn.SGD([weight], 1 / size))
    for _ in range(count):
        accumulate(None, (Tensor([size], dtype),))
    assert weight.item() == -1


@pytest.mark.parametrize("wrapper", ["cell", "recompute", "jit"])
def test_half_gradients_are_added_up_in_float32_whatever_holds_the_cell(wrapper, mode):
    weight = Parameter(ops.ones(1, ms.bfloat16))
    cell = nn.SequentialCell(nn.GradAccumulationCell(Calling(lambda x: (x * weight).sum(), weight), 9))
    if wrapper == "recompute":
        cell.recompute()
    gradient = ms.grad(ms.jit(lambda x: cell(x)) if wrapper == "jit" else cell, None, weight)
    assert [gradient(Tensor([*[1.0] * 8, 256.0], ms.bfloat16)).item() for _ in range(3)] == [264] * 3


def test_half_gradients_are_right_on_a_tape_that_drops_data(mode):
    weight, x = Parameter(ops.ones(1, ms.float16)), ops.full((4, 2**20), 2.0**-10, dtype=ms.float16)
    cell = nn.GradAccumulationCell(Calling(lambda x: (x * weight * weight).float().sum(), weight), 4)
    assert ms.grad(lambda x: cell(x * weight), None, weight)(x).item() == 3 * 2**12
