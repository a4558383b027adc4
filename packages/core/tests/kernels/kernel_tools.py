"""Running kernels on NumPy arrays."""

from contextlib import contextmanager

import ml_dtypes
import numpy as np
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

from sporo import _native

PLAIN = False, None, False, None  # an epilogue with no steps
FLOATS = {"float32": np.float32, "float16": np.float16, "bfloat16": ml_dtypes.bfloat16}
seeds = st.integers(0, 2**32 - 1)


def quick(examples):
    return settings(
        max_examples=examples, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
    )


def borrow(array):
    """A Buffer over exactly the array's bytes, so that the sanitizers see any access outside them."""
    return _native.Buffer.borrow(array.reshape(-1).view(np.uint8))


def view(buffer, dtype, shape=-1):
    return np.frombuffer(buffer, dtype).reshape(shape)


@contextmanager
def threads(count):
    before = _native.thread_count()
    _native.set_thread_count(count)
    try:
        yield
    finally:
        _native.set_thread_count(before)


@contextmanager
def instruction_set(name):
    before = _native.instruction_set()
    _native.use_instruction_set(name)
    try:
        yield
    finally:
        _native.use_instruction_set(before)


def run(kernel, inputs, *outputs):
    """The outputs, each given as (shape, dtype). 1, 2 and 5 threads must agree on every bit."""
    operands = [borrow(np.array(x, order="C")) if isinstance(x, np.ndarray) else x for x in inputs]
    results = []
    for count in (1, 2, 5):
        arrays = [np.empty(shape, dtype) for shape, dtype in outputs]
        for array in arrays:
            array.reshape(-1).view(np.uint8)[:] = 0xF0 + count  # an item that is not written will differ
        with threads(count):
            kernel.into(*operands, *map(borrow, arrays))
        results.append(arrays)
    for arrays in results[1:]:
        assert [x.tobytes() for x in arrays] == [x.tobytes() for x in results[0]], "the thread count changed a result"
    return results[0][0] if len(outputs) == 1 else results[0]


def on_each_instruction_set(plan, inputs, *outputs):
    """What `run` gives for the kernel that `plan()` returns, on each instruction set of this machine."""
    results = []
    for name in _native.instruction_sets():
        with instruction_set(name):
            kernel = plan()
        results.append(run(kernel, inputs, *outputs))
    return results


def coarse_products(a, b, is_coarse=True):
    """On each instruction set, of matrices in any order of memory."""
    (m, k), n, dtype = a.shape, b.shape[1], a.dtype.name
    strides = [[stride // x.itemsize for stride in x.strides] for x in (a, b)]
    return on_each_instruction_set(
        lambda: _native.matmul((), m, k, n, *strides, PLAIN, dtype, is_coarse),
        [a.ravel("K"), b.ravel("K")],
        ((m, n), a.dtype),
    )


def row_errors(actual, exact):
    return np.linalg.norm(actual.astype(float) - exact, axis=1)


def normal(rng, *shape):
    return rng.standard_normal(shape, np.float32)


def random_epilogue(rng, sums, finishes):
    """Its steps, their operands, and what they make of the sums."""
    bias, norm, residual = finishes & (rng.random(3) < 0.6)
    activation, channels, operands = rng.choice([None, "relu", "relu6"]) if finishes else None, sums.shape[-1], []
    if bias:
        operands.append(normal(rng, channels))
        sums = sums + operands[-1]
    if norm:
        mean, variance, weight, shift = rng.uniform([[-1], [1], [-1], [-1]], 1.5, (4, channels)).astype(np.float32)
        operands += [mean, variance, weight, shift]
        sums = (sums - mean) / np.sqrt(variance + 0.5) * weight + shift
    if residual:
        operands.append(normal(rng, *sums.shape))
        sums = sums + operands[-1]
    steps = bool(bias), 0.5 if norm else None, bool(residual), activation
    return steps, operands, np.clip(sums, 0, 6 if activation == "relu6" else None) if activation else sums


def small_integers(rng, kind, *shape):
    """Every method multiplies and adds these exactly."""
    return rng.integers(-7, 8, shape).astype(kind)


def rounded_epilogue(rng, sums, kind):
    """Like `random_epilogue` for exact sums. Each step is rounded to `kind`, as a kernel of its own would."""
    bias, norm, residual = rng.random(3) < 0.5
    activation, channels, operands = rng.choice([None, "relu", "relu6"]), sums.shape[-1], []
    sums = sums.astype(np.float32)
    if bias:
        operands.append(normal(rng, channels).astype(kind))
        sums = sums + operands[-1].astype(np.float32)
    sums = sums.astype(kind)
    if norm:
        mean, variance, weight, shift = rng.uniform([[-1], [1], [-1], [-1]], 1.5, (4, channels)).astype(np.float32)
        operands += [mean, variance, weight, shift]
        sums = ((sums.astype(np.float32) - mean) * (weight * (1 / np.sqrt(variance + 0.5))) + shift).astype(kind)
    if residual:
        operands.append(normal(rng, *sums.shape).astype(kind))
        sums = sums + operands[-1]
    if activation:
        sums = np.clip(sums.astype(np.float32), 0, 6 if activation == "relu6" else None).astype(kind)
    return (bool(bias), 0.5 if norm else None, bool(residual), activation), operands, sums


def random_strides(rng, shape, broadcast=True):
    """Strides of an array whose axes may be permuted, have gaps and be broadcast."""
    strides, step = [0] * len(shape), 1
    order = rng.permutation(len(shape)) if rng.random() < 0.5 else reversed(range(len(shape)))
    for axis in order:
        if broadcast and rng.random() < 0.25:
            continue
        step *= 2 if rng.random() < 0.1 else 1
        strides[axis] = step
        step = step * max(shape[axis], 1) + 3 * (rng.random() < 0.15)
    return strides


def span(shape, strides):
    return 0 if 0 in shape else 1 + sum((size - 1) * abs(stride) for size, stride in zip(shape, strides, strict=True))


def strided(memory, shape, strides, offset=0):
    return np.lib.stride_tricks.as_strided(memory[offset:], shape, [stride * memory.itemsize for stride in strides])


def assert_same(actual, expected):
    """Equal, with NaN equal to NaN."""
    assert actual.dtype == expected.dtype
    wide = actual.dtype if actual.dtype.kind in "biuc" else np.float64
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(actual.astype(wide), expected.astype(wide), strict=True)


def assert_sums_close(actual, expected, terms):
    """Sums of about `terms` products of standard normal numbers."""
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5 * max(terms, 1) ** 0.5)
