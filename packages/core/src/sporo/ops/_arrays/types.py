"""A tensor's type, and converting it."""

from __future__ import annotations

import functools
from typing import Any

from sporo._core.dispatch.bind import as_tensor
from sporo._core.primitives import elementwise as E
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Box, Numeric, Tensor
from sporo._core.tensor.dtypes import Type
from sporo._core.tensor.spec import Spec
from sporo.ops._functional.primitive import Primitive

__all__ = [
    "Cast", "DType", "MoveTo", "ScalarCast", "cast", "dtype", "is_complex", "is_floating_point", "is_nonzero",
    "is_tensor", "move_to", "scalar_cast", "type_as",
]  # fmt: skip


@functools.lru_cache(maxsize=1024)
def _conversion(spec: Spec, dtype: Type) -> E.Convert:
    return E.Convert(spec.as_type(dtype))


def cast(input: Numeric, dtype: Type) -> Tensor:
    """Convert a tensor or a number to another dtype.

    Floats become integers by dropping the fraction, and any non-zero number becomes True.

    >>> ops.cast(Tensor([1.9, -1.9]), ms.int32).tolist()
    [1, -1]
    """
    if isinstance(input, Box) and isinstance(dtype, Type):
        return input if (spec := input._value.spec).dtype is dtype else _conversion(spec, dtype)(input)
    dtype = dtypes.as_dtype(dtype)
    return E.full((), input, dtype) if isinstance(input, int | float) else E.cast(as_tensor(input), dtype)


class Cast(Primitive, calls=cast):
    def __call__(self, input_x: Any, dtype: Type) -> Tensor:
        return cast(input_x, dtype)


def dtype(x: Tensor) -> Type:
    """The type of a tensor's elements.

    >>> ops.dtype(Tensor([1.0])) == ms.float32
    True
    """
    return as_tensor(x).dtype


class DType(Primitive):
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


def scalar_cast(input_x: Any, input_y: Type) -> bool | int | float:
    """A number, or a tensor of one element, as a Python number of the dtype `input_y`.

    >>> ops.scalar_cast(3.7, ms.int64)
    3
    """
    number = input_x.item() if isinstance(input_x, Box) else input_x  # type: ignore[attr-defined]
    return dtypes.numpy_type(dtypes.as_dtype(input_y)).type(number).item()


class ScalarCast(Primitive):
    __call__ = staticmethod(scalar_cast)


def type_as(input: Tensor, other: Tensor) -> Tensor:
    """The input, converted to the dtype of `other`.

    >>> ops.type_as(Tensor([1.5]), Tensor([0])).tolist()
    [1]
    """
    return cast(input, dtype(other))


def move_to(input: Tensor, to: str = "CPU", blocking: bool = True) -> Tensor:
    """A copy on "CPU" or "GPU". See `Tensor.move_to`.

    >>> ops.move_to(Tensor([1]), "CPU").tolist()
    [1]
    """
    return as_tensor(input).move_to(to, blocking)


class MoveTo(Primitive):
    __call__ = staticmethod(move_to)
