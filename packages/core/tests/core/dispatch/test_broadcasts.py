"""A large sum's gradient waits as a broadcast. Whatever takes it next must get the same numbers."""

import numpy as np
import pytest
import scipy.special

import sporo as ms
from sporo import Tensor, ops
from sporo._core.dispatch import broadcasts

X = np.random.default_rng(0).uniform(-2, 2, (150, 301)).astype(np.float32)
SLOPES = {
    "nothing": (lambda x: x, np.ones_like),
    "no step": (lambda x: x + 1, np.ones_like),
    "one step": (lambda x: x * x, lambda x: 2 * x),
    "several steps": (ops.tanh, lambda x: 1 - np.tanh(x) ** 2),
    "composed": (ops.softplus, scipy.special.expit),
    "views": (lambda x: x.T.T[::-1][::-1], np.ones_like),
    "transposed": (lambda x: ops.exp(x.T.contiguous()).T, np.exp),
}


@pytest.mark.parametrize("dtype", [ms.float32, ms.float16])
@pytest.mark.parametrize("axis", [None, 0, 1])
@pytest.mark.parametrize("name", SLOPES)
def test_each_kind_of_rule_reads_a_waiting_gradient(name, axis, dtype):
    assert X.size >= broadcasts.WORTH_WAITING
    function, slope = SLOPES[name]
    x = Tensor(X, dtype)
    seed = np.linspace(1, 2, X.sum(axis).size).reshape(X.sum(axis).shape).astype(x.asnumpy().dtype)
    expected = slope(x.asnumpy().astype(np.float64)) * (seed if axis is None else np.expand_dims(seed, axis))
    pull = ms.grad(lambda x: function(x).sum(axis), sens_param=True)
    first, *rest = [pull(x, Tensor(seed)).asnumpy() for _ in range(5)]  # the later calls are compiled
    np.testing.assert_allclose(first, expected, atol=1e-5 if dtype is ms.float32 else 2e-2)
    for each in rest:
        np.testing.assert_array_equal(each, first)


def test_a_broadcast_operand_gets_the_sum_of_a_waiting_gradient():
    for _ in range(4):
        of_sum, of_product = ms.grad(lambda a, b: (Tensor(X) * b + a).sum(), (0, 1))(ops.ones(301), ops.ones(301))
        np.testing.assert_array_equal(of_sum.asnumpy(), np.full(301, 150))
        np.testing.assert_allclose(of_product.asnumpy(), X.sum(0, np.float64), atol=1e-4)


def test_a_hook_sees_the_whole_gradient():
    seen = []

    def loss(x):
        doubled = x * 2
        doubled.register_hook(lambda grad: seen.append(grad.asnumpy()) or grad * 3)
        return doubled.sum()

    np.testing.assert_array_equal(ms.grad(loss)(Tensor(X)).asnumpy(), np.full(X.shape, 6))
    np.testing.assert_array_equal(seen[0], np.ones(X.shape))


def test_second_derivative_through_a_large_sum():
    curvature = ms.grad(lambda x: ms.grad(lambda x: (x * x).sum() ** 2)(x).sum())(Tensor(X))
    x = X.astype(np.float64)
    np.testing.assert_allclose(curvature.asnumpy(), 4 * (x * x).sum() + 8 * x * x.sum(), rtol=1e-4)


@pytest.mark.parametrize("axis", [0, 1])
def test_the_waiting_gradients_of_parts_are_joined(axis):
    def loss(x):
        first, _, third, last = ops.split(x, [150, 3, 140, 8], axis)
        return first.sum() * 2 + (third.sum(0) * ops.arange(third.shape[1])).sum() + (last * last).sum()

    x = np.resize(X, (301, 301))
    first, second, third, last = np.split(x, [150, 153, 293], axis)
    expected = np.concatenate([first * 0 + 2, second * 0, third * 0 + np.arange(third.shape[1]), 2 * last], axis)
    np.testing.assert_array_equal(ms.grad(loss)(Tensor(x)), expected)


def test_the_gradient_of_an_unused_argument_is_a_tensor_of_its_own():
    slopes = ms.grad(lambda x, y, z: x.sum(), (0, 1, 2))(*[Tensor(X, ms.float16).T for _ in range(3)])
    slopes[1][0] = 3
    assert [each.float().sum().item() for each in slopes] == [X.size, 3 * 150, 0]
    assert {(each.shape, each.dtype) for each in slopes} == {((301, 150), ms.float16)}
