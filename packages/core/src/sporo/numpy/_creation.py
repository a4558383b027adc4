"""Grids, windows, index arrays and tensors made like others, with NumPy's signatures."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from sporo import ops
from sporo._core.base import check
from sporo._core.tensor import dtypes
from sporo._core.tensor.dtypes import Type
from sporo._core.tensor.limits import require_fit
from sporo._core.tensor.spec import check_room
from sporo.common._tensor.tensor import Tensor
from sporo.numpy._arrays import arange, as_dtype, asarray, eye, finished, full, linspace, ones, zeros
from sporo.ops._arrays.creation import Size
from sporo.ops._math.precision import promoted

__all__ = [
    "array_str", "asfarray", "bartlett", "blackman", "diag_indices", "empty", "empty_like", "full_like", "geomspace",
    "hamming", "hanning", "identity", "indices", "isscalar", "ix_", "logspace", "meshgrid", "mgrid", "ogrid",
    "ones_like", "promote_types", "rand", "randint", "randn", "result_type", "size", "tri", "tril_indices",
    "tril_indices_from", "triu_indices", "triu_indices_from", "vander", "zeros_like",
]  # fmt: skip


def asfarray(a: Any, dtype: Any = dtypes.float32) -> Tensor:
    """`asarray` with a floating dtype. Any other stands for float32."""
    return asarray(a, dtypes.floating(as_dtype(dtype) or dtypes.float32))


def empty(shape: Size, dtype: Any = dtypes.float32) -> Tensor:
    """A tensor to be filled later. It holds zeros."""
    return zeros(shape, dtype)


def full_like(a: Any, fill_value: Any, dtype: Any = None, shape: Size | None = None) -> Tensor:
    """One value everywhere, by default in a's dtype and shape."""
    a = asarray(a)
    return full(a.shape if shape is None else shape, fill_value, dtype or a.dtype)


def zeros_like(a: Any, dtype: Any = None, shape: Size | None = None) -> Tensor:
    """Zeros, by default in a's dtype and shape."""
    return full_like(a, 0, dtype, shape)


def ones_like(a: Any, dtype: Any = None, shape: Size | None = None) -> Tensor:
    """Ones, by default in a's dtype and shape."""
    return full_like(a, 1, dtype, shape)


def empty_like(prototype: Any, dtype: Any = None, shape: Size | None = None) -> Tensor:
    """A tensor to be filled later, by default in the prototype's dtype and shape. It holds zeros."""
    return zeros_like(prototype, dtype, shape)


def identity(n: int, dtype: Any = dtypes.float32) -> Tensor:
    """The identity matrix."""
    return eye(n, dtype=dtype)


def tri(N: int, M: int | None = None, k: int = 0, dtype: Any = dtypes.float32) -> Tensor:
    """An N by M matrix with ones on and below diagonal k."""
    return ops.tril(ones((N, N if M is None else M), dtype), k)


def vander(x: Any, N: int | None = None, increasing: bool = False) -> Tensor:
    """For each element of a vector, a row of its powers from N - 1 down to 0, or the other way."""
    return ops.flip(ops.vander(asarray(x), N), [1] * bool(increasing))


def logspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, base: float = 10.0, dtype: Any = None, axis: int = 0
) -> Tensor:
    """`base` to the power of what `linspace` gives."""
    return finished(base ** linspace(start, stop, num, endpoint, False, dtypes.float64, axis), dtype or dtypes.float32)


def geomspace(start: Any, stop: Any, num: int = 50, endpoint: bool = True, dtype: Any = None, axis: int = 0) -> Tensor:
    """Numbers from `start` to `stop`, each the same multiple of the one before."""
    require_fit(as_dtype(dtype) or dtypes.float32, start, *[stop] * bool(endpoint))
    first, last = asarray(start, dtypes.float64), asarray(stop, dtypes.float64)
    numbers = first * 2 ** linspace(0, ops.log2(last / first), num, endpoint, False, dtypes.float64)
    is_whole = dtype is not None and dtypes.is_integer(as_dtype(dtype))  # 7.999999999999999 is meant as 8
    return finished(
        ops.movedim(ops.round(numbers, decimals=6) if is_whole else numbers, 0, axis), dtype or dtypes.float32
    )


def _along_own_axes(vectors: Sequence[Tensor]) -> list[Tensor]:
    return [x.reshape([-1 if axis == at else 1 for axis in range(len(vectors))]) for at, x in enumerate(vectors)]


def meshgrid(*xi: Any, sparse: bool = False, indexing: str = "xy") -> list[Tensor]:
    """Coordinate grids from vectors. With "xy", the first two run along axes 1 and 0. `sparse` ones only broadcast."""
    vectors = [asarray(x).ravel() for x in xi]
    if not sparse:
        return list(ops.meshgrid(*vectors, indexing=indexing))
    swaps = check.choice("indexing", indexing, ("xy", "ij")) == "xy" and len(xi) > 1
    return [x.swapaxes(0, 1) if swaps else x for x in _along_own_axes(vectors)]


def indices(dimensions: Sequence[int], dtype: Any = dtypes.int32, sparse: bool = False) -> Any:
    """For each axis of a shape, the grid of its coordinate."""
    if not sparse:
        check_room(check.shape(dimensions), as_dtype(dtype))
    return tuple(meshgrid(*[arange(n, dtype=dtype) for n in check.shape(dimensions)], sparse=sparse, indexing="ij"))


def ix_(*args: Any) -> tuple[Tensor, ...]:
    """Index vectors, shaped so that together they pick a block. A Bool vector stands for where it holds."""
    vectors = [asarray(each) for each in args]
    if any(x.ndim != 1 for x in vectors):
        raise check.error(ValueError, f"needs vectors, not shapes {[x.shape for x in vectors]}.")
    return tuple(_along_own_axes([ops.nonzero(x)[:, 0].int() if x.dtype is dtypes.bool_ else x for x in vectors]))


class _Grid:
    """Grids from slices. An imaginary step is a count of points, and includes the end."""

    def __init__(self, sparse: bool) -> None:
        self.sparse = sparse

    def __getitem__(self, key: slice | tuple[slice, ...]) -> Any:
        if isinstance(key, slice):
            is_count = isinstance(key.step, complex)
            return (
                linspace(key.start or 0, key.stop, int(abs(key.step)))
                if is_count
                else arange(key.start or 0, key.stop, key.step)
            )
        grids = meshgrid(*promoted(*[self[each] for each in key]), sparse=self.sparse, indexing="ij")
        return grids if self.sparse else ops.stack(grids)


mgrid, ogrid = _Grid(sparse=False), _Grid(sparse=True)


def diag_indices(n: int, ndim: int = 2) -> tuple[Tensor, ...]:
    """The index of the main diagonal of `ndim` axes of size n."""
    return (arange(n),) * ndim


def tril_indices(n: int, k: int = 0, m: int | None = None) -> tuple[Tensor, ...]:
    """The index of the places of an n by m matrix on and below diagonal k."""
    return tuple(ops.tril_indices(n, n if m is None else m, k, dtype=dtypes.int32))


def triu_indices(n: int, k: int = 0, m: int | None = None) -> tuple[Tensor, ...]:
    """The index of the places of an n by m matrix on and above diagonal k."""
    return tuple(ops.triu_indices(n, n if m is None else m, k, dtype=dtypes.int32))


def _sides(matrix: Any) -> tuple[int, ...]:
    if len(shape := asarray(matrix).shape) != 2:
        raise check.error(ValueError, f"needs a matrix, not shape {shape}.")
    return shape


def tril_indices_from(arr: Any, k: int = 0) -> tuple[Tensor, ...]:
    """`tril_indices` for a matrix's shape."""
    return tril_indices(_sides(arr)[0], k, _sides(arr)[1])


def triu_indices_from(arr: Any, k: int = 0) -> tuple[Tensor, ...]:
    """`triu_indices` for a matrix's shape."""
    return triu_indices(_sides(arr)[0], k, _sides(arr)[1])


def bartlett(M: int) -> Tensor:
    """The symmetric triangular window."""
    return ops.bartlett_window(max(M, 0), False)


def blackman(M: int) -> Tensor:
    """The symmetric Blackman window."""
    return ops.blackman_window(max(M, 0), False)


def hamming(M: int) -> Tensor:
    """The symmetric Hamming window."""
    return ops.hamming_window(max(M, 0), False)


def hanning(M: int) -> Tensor:
    """The symmetric Hann window."""
    return ops.hann_window(max(M, 0), False, dtype=dtypes.float32)


def rand(*shape: Size, dtype: Any = dtypes.float32) -> Tensor:
    """Uniform numbers in [0, 1)."""
    return ops.rand(*shape, dtype=as_dtype(dtype))


def randn(*shape: Size, dtype: Any = dtypes.float32) -> Tensor:
    """Standard normal numbers."""
    return ops.randn(*shape, dtype=as_dtype(dtype))


def randint(minval: int, maxval: int | None = None, shape: Size | None = None, dtype: Any = dtypes.int32) -> Tensor:
    """Uniform integers in [minval, maxval), or with one bound in [0, minval). With no shape, a vector of one."""
    low, high = (0, minval) if maxval is None else (minval, maxval)
    return ops.randint(low, high, check.shape(1 if shape is None else shape), dtype=as_dtype(dtype))


def promote_types(type1: Any, type2: Any) -> Type:
    """The dtype of a result that mixes tensors of two dtypes."""
    return dtypes.promote(as_dtype(type1), as_dtype(type2))


def result_type(*arrays_and_dtypes: Any) -> Type:
    """The dtype of a result that mixes these arrays, numbers and dtypes."""
    return dtypes.promote_all(
        [as_dtype(x) if isinstance(x, Type | type | str | np.dtype) else asarray(x).dtype for x in arrays_and_dtypes]
    )


def isscalar(element: Any) -> bool:
    """Whether it is a Python number or a string."""
    return isinstance(element, numbers.Number | str)


def size(a: Any, axis: int | None = None) -> int:
    """The number of elements, or the size of one axis."""
    shape = asarray(a).shape
    return math.prod(shape) if axis is None else shape[check.axis(axis, len(shape))]


def array_str(a: Any) -> str:
    """The data as text."""
    return str(asarray(a))
