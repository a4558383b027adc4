"""A tensor's type, and converting it."""

from __future__ import annotations

from typing import Any

from sporo._core.dispatch.bind import as_tensor
from sporo._core.primitives import elementwise as E
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Box, Numeric, Tensor
from sporo._core.tensor.dtypes import Type
from sporo.ops._functional.primitive import Primitive

__all__ = ["Cast", "DType", "cast", "dtype", "is_complex", "is_floating_point", "is_nonzero", "is_tensor"]


def cast(input: Numeric, dtype: Type) -> Tensor:
    """Convert to another dtype. Floats become integers by dropping the fraction."""
    dtype = dtypes.as_dtype(dtype)
    return E.full((), input, dtype) if isinstance(input, int | float) else E.cast(as_tensor(input), dtype)


class Cast(Primitive):
    """Convert to another dtype."""

    def __call__(self, input_x: Any, dtype: Type) -> Tensor:
        return cast(input_x, dtype)


def dtype(x: Tensor) -> Type:
    """The type of the elements."""
    return as_tensor(x).dtype


class DType(Primitive):
    """Calls `ops.dtype`."""

    __call__ = staticmethod(dtype)


def is_tensor(obj: Any) -> bool:
    """Whether `obj` is a Tensor or a Parameter."""
    return isinstance(obj, Box)


def is_complex(input: Tensor) -> bool:
    """Whether the dtype is complex."""
    return as_tensor(input).dtype.is_complex


def is_floating_point(input: Tensor) -> bool:
    """Whether the dtype is a real floating one."""
    return as_tensor(input).dtype.is_floating_point


def is_nonzero(input: Tensor) -> bool:
    """Whether the only element is not zero. It reads that, and so leaves a graph."""
    return bool(as_tensor(input))
