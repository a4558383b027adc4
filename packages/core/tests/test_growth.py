"""Memory and work grow no faster than the job."""

import numpy as np
import pytest

import sporo as ms
from sporo import _native, ops
from sporo import numpy as mnp


def peak_of(function):
    """The function's result, and the most bytes that it had in use beyond those of before."""
    _native.reset_peak_memory()
    before = _native.memory_stats()["in_use"]
    return function(), _native.memory_stats()["peak"] - before


REDUCTIONS = {
    "max": (lambda x: x.max(), np.max),
    "min of rows": (lambda x: x.min(1)[0], lambda x: x.min(1)),
    "amax of pairs": (lambda x: ops.amax(x.reshape(-1, 2), 1), lambda x: x.reshape(-1, 2).max(1)),
    "sum": (lambda x: x.sum(0), lambda x: x.sum(0)),
    "sum as float32": (lambda x: x.sum(dtype=ms.float32), np.sum),
    "prod": (lambda x: x.prod(1), lambda x: x.prod(1)),
    "mean as float32": (lambda x: x.mean(0, dtype=ms.float32), lambda x: x.mean(0)),
    "argmax": (lambda x: x.argmax(), np.argmax),
    "argmin": (lambda x: x.argmin(0), lambda x: x.argmin(0)),
    "all": (lambda x: x.all(1), lambda x: x.all(1)),
    "count_nonzero": (ops.count_nonzero, np.count_nonzero),
    "var": (lambda x: ops.var(x, 0), lambda x: x.var(0)),
    "std": (lambda x: mnp.std(x, 1), lambda x: x.std(1)),
    "norm": (ops.norm, np.linalg.norm),
}


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16", "float16"])
@pytest.mark.parametrize("name", REDUCTIONS)
def test_a_reduction_of_a_narrow_type_takes_no_wide_copy(name, dtype):
    data = np.random.default_rng(0).integers(0, 2, (2500, 1600), np.uint8).astype(dtype)
    x, (function, reference) = ms.Tensor(data), REDUCTIONS[name]
    found, peak = peak_of(lambda: function(x))
    np.testing.assert_allclose(found.asnumpy(), reference(data.astype(float)), rtol=1e-3)
    assert peak < 1.3 * data.size
