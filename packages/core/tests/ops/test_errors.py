"""Bad input raises at once, and the message names the user's call and the shapes."""

import inspect
import re

import numpy as np
import pytest

import sporo as ms
from sporo import Tensor, ops

X, V = ops.ones((2, 3)), ops.ones(5)
BAD = [
    (lambda: X + V, ValueError, "add:", "(2, 3)", "(5,)"),
    (lambda: ops.lerp(X, V, 0.5), ValueError, "lerp:", "(2, 3)", "(5,)"),
    (lambda: ops.MatMul()(X, X), ValueError, "MatMul:", "(2, 3)"),
    (lambda: ops.dense(X, V), ValueError, "dense:", "(2, 3)", "(5,)"),
    (lambda: X @ X.T.half(), TypeError, "matmul:", "Float32", "Float16"),
    (lambda: ops.cat([X, X.int()]), TypeError, "cat:", "Int32"),
    (lambda: ops.stack([X, V]), ValueError, "stack:", "(2, 3)", "(5,)"),
    (lambda: X.reshape(4, -1), ValueError, "reshape:", "(2, 3)", "(4, -1)"),
    (lambda: X.sum(2), ValueError, "sum:", "axis 2"),
    (lambda: X.mean(axes=1), TypeError, "mean:", "axes"),
    (lambda: ops.softmax(X, 1.5), TypeError, "softmax:", "float"),
    (lambda: X.transpose((0, 0)), ValueError, "transpose:", "(2, 3)"),
    (lambda: X[2], IndexError, "index 2", "(2, 3)"),
    (lambda: X[0, 0, 0], IndexError, "3 indices", "(2, 3)"),
    (lambda: X[0.5], TypeError, "float"),
    (lambda: X[V], TypeError, "Float32"),
    (lambda: X[:, Tensor([8])], IndexError, "index 8"),
    (lambda: X[V > 0], IndexError, "(5,)", "(2, 3)"),
    (lambda: (X * 1).__setitem__(0, V), ValueError, "(5,)", "(3,)"),
    (lambda: ops.mse_loss(X, V), ValueError, "mse_loss:", "(2, 3)", "(5,)"),
    (lambda: ops.cross_entropy(X, Tensor([0, 3])), IndexError, "3"),
    (lambda: ops.nll_loss(X, Tensor([0, -1])), IndexError, "-1"),
    (lambda: ops.cross_entropy(X, Tensor([0.0, 1.0])), TypeError, "cross_entropy:", "Float32"),
    (lambda: ops.conv2d(ops.ones((1, 2, 3, 3)), ops.ones((1, 4, 1, 1))), ValueError, "conv2d:", "(1, 2, 3, 3)"),
    (lambda: ops.max_pool2d(ops.ones((1, 1, 3, 3)), 4), ValueError, "max_pool2d:", "(1, 1, 3, 3)"),
    (lambda: ops.einsum("ij,j", X, V), ValueError, "einsum:", "3", "5"),
    (lambda: ops.where(X, 1, 2), TypeError, "where:", "Bool"),
    (lambda: ops.add(X, None), TypeError, "add:", "NoneType"),
    (lambda: ops.add(X, "1"), TypeError, "add:", "text"),
    (lambda: X.astype("float31"), TypeError, "astype:", "float31"),
    (lambda: Tensor(1, ms.uint32) + Tensor(1, ms.int32), TypeError, "UInt32", "Int32"),
    (lambda: Tensor([1]) // 0, ZeroDivisionError, "zero"),
    (lambda: Tensor([1]) + 2**70, (OverflowError, TypeError), "add:"),
    (lambda: Tensor([[1], [2, 3]]), ValueError, "Tensor:", "differ in length"),
    (lambda: Tensor([1]).add_(0.5), TypeError, "add_:", "Int64"),
    (lambda: bool(X), ValueError, "(2, 3)"),
    (lambda: ops.zeros((2, -1)), ValueError, "zeros:", "-1"),
    (lambda: ops.zeros((2**40, 2**40)), MemoryError, "zeros:", str(2**82)),
    (lambda: ops.zeros((2**24, 2**24)), MemoryError, str(2**50)),
    (lambda: ops.arange(2**50), MemoryError, str(2**53)),
    (lambda: ops.eye(2**24), MemoryError, "bytes"),
    (lambda: ms.grad(ops.neg, 1)(X), ValueError, "grad_position 1"),
]


@pytest.mark.parametrize("row", BAD, ids=lambda row: re.sub(r".*lambda: ", "", inspect.getsource(row[0]))[:40])
@pytest.mark.filterwarnings("ignore:.*runs eagerly")
def test_error(row, wrap):
    call, kind, *words = row
    with pytest.raises(kind) as caught:
        wrap(call)()
    assert [word for word in words if word not in str(caught.value)] == [], caught.value


def test_a_trace_raises_at_the_users_line():
    def function(x):
        return x @ x

    with pytest.raises(ValueError, match="matmul") as caught:
        ms.jit(function)(X)
    assert function.__code__.co_firstlineno in [entry.lineno for entry in caught.traceback if entry.name == "function"]


def test_sizes_beyond_32_bits_pass_through_shape_arithmetic():
    huge = ops.zeros((0, 2**33, 3))
    assert (huge.T + 1)[1:, 2**32 :].reshape(2**33, 0).sum(0).shape == (0,)
    total = ms.jit(lambda x: ops.broadcast_to(x, (2**20, 2**20)).reshape(-1)[2**39 :].size)
    assert total(Tensor(1.0)) == 2**39


ODD = {
    "0-d": lambda: Tensor(0.5),
    "empty": lambda: ops.zeros((0,)),
    "no rows": lambda: ops.zeros((0, 3)),
    "no images": lambda: ops.zeros((0, 2, 3, 3)),
    "no pixels": lambda: ops.zeros((2, 2, 0, 3)),
    "ints": lambda: Tensor([[1, 0], [0, 1]], ms.int8),
    "bools": lambda: Tensor([True, False]),
    "complex": lambda: Tensor([[1j]]),
    "uint64": lambda: Tensor(np.uint64([1, 0])),
}
FUNCTIONS = [name for name in ops.__all__ if inspect.isfunction(getattr(ops, name))]
NOT_ON_TENSORS = {"partial", "recompute", "prim_attr_register", "get_grad"}
RANDOM = "rand|poisson|bernoulli|dropout|multinomial|gumbel|shuffle|choice_with_mask"


@pytest.mark.parametrize("name", sorted(set(FUNCTIONS) - NOT_ON_TENSORS))
@pytest.mark.filterwarnings("ignore")
def test_odd_tensors_work_or_get_our_own_error(name):
    """Each required argument gets the odd tensor, or 1 where it is no tensor."""
    function = getattr(ops, name)
    required = [each for each in inspect.signature(function).parameters.values() if each.default is each.empty]
    is_tensor = [re.match(r"Tensor|Operand|Variable", str(each.annotation)) for each in required if each.kind < 2]
    if not any(is_tensor):
        return
    for make in ODD.values():
        outcomes = []
        for run in (function, ms.jit(function)):
            try:
                outcomes.append(repr(run(*[make() if wanted else 1 for wanted in is_tensor])))
            except (ValueError, TypeError, IndexError, ZeroDivisionError) as error:
                assert re.match(r"\w+: ", str(error)), f"{make()!r}: {error!r}"
                outcomes.append(type(error))
        assert outcomes[0] == outcomes[1] or re.match(RANDOM, name)


def test_context_refuses_an_unknown_key_and_names_the_closest():
    with pytest.raises(ValueError, match="closest is 'thread_num'"):
        ms.set_context(mode=ms.GRAPH_MODE, threads_num=2)
    assert ms.get_context("mode") == ms.PYNATIVE_MODE


def test_a_missing_name_names_an_equivalent():
    with pytest.raises(AttributeError, match=r"sporo does not provide Tensor\.backward.*value_and_grad"):
        X.backward()
