import numpy as np
import pytest
import scipy.special
from kernel_tools import on_each_instruction_set

from sporo import _native
from sporo._core.primitives import gated

GATES = {
    "gelu": scipy.special.ndtr,
    "gelu_tanh": lambda x: 1 / (1 + np.exp(-np.sqrt(8 / np.pi) * (x + 0.044715 * x**3))),
    "silu": lambda x: 1 / (1 + np.exp(-x)),
}


def computed(name, *arrays):
    count, dtype, positions = max(map(len, arrays)), arrays[0].dtype.name, range(len(arrays))
    inputs = [(at, dtype, [int(x.size > 1)]) for at, x in enumerate(arrays)]
    code = [*[("load", dtype, [at]) for at in positions], (name, dtype, list(positions))]
    loop = [count], inputs, code, [(len(arrays), dtype, len(arrays))]
    return on_each_instruction_set(lambda: _native.elementwise(len(arrays), [loop]), arrays, (count, dtype))


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 4e-7), (np.float64, 2e-15)])
@pytest.mark.parametrize("name", GATES)
def test_values_and_slopes(name, dtype, tolerance):
    rng = np.random.default_rng(0)
    x = np.concatenate([rng.uniform(-12, 12, 5000), rng.standard_normal(2001), np.geomspace(1e-20, 1, 50)]).astype(
        dtype
    )
    wide = x.astype(float)
    expected, slopes = wide * GATES[name](wide), ((wide + 1e-30j) * GATES[name](wide + 1e-30j)).imag * 1e30
    # Far out on the left, rounding the exponent costs digits, as rounding x itself does.
    allowed = tolerance * (1 + np.abs(np.log(GATES[name](wide)))) * np.abs(expected) + 1e-28
    for actual in computed(name, x):
        assert (np.abs(actual - expected) <= allowed).all()
    for grad in (np.array([2], dtype), rng.uniform(-2, 2, len(x)).astype(dtype)):
        for actual in computed(f"{name}_grad", grad, x):
            np.testing.assert_allclose(actual, grad * slopes, rtol=0, atol=10 * tolerance)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", [*GATES, "hardswish"])
def test_limits(name, dtype):
    x = np.array([-np.inf, -3e38, -1e4, 0, 1e4, 3e38, np.inf, np.nan], dtype)
    with np.errstate(over="ignore"):
        reference = getattr(gated, name).reference(np, x)
    for actual in (*computed(name, x), reference):
        np.testing.assert_array_equal(actual, np.maximum(x, 0))
    for actual in computed(f"{name}_grad", np.ones_like(x), x):
        np.testing.assert_allclose(actual, [0, 0, 0, 0.5, 1, 1, 1, np.nan], rtol=3e-7)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_piecewise_operations(dtype):
    x = (np.arange(-40, 41) / 8).astype(dtype)
    other, factor = np.where(np.arange(81) % 5, np.cos(x), np.nan).astype(dtype), np.array([0.3], dtype)
    for name, arrays, expected in [
        ("hardswish", [x], x * np.clip(x + 3, 0, 6) / 6),
        ("hardswish_grad", [other, x], other * np.select([x <= -3, x >= 3], [0, 1], x / 3 + 0.5)),
        ("leak", [other, x, factor], np.where(x > 0, other, other * factor)),
        ("masked_mul", [x // 1 % 2, other, factor], np.where(x // 1 % 2, other * factor, 0)),
    ]:
        for actual in computed(name, *arrays):
            np.testing.assert_allclose(actual, expected, rtol=0, atol=8 * np.finfo(dtype).eps)
