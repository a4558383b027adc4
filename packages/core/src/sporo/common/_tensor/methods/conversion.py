"""Tensor methods that ask about the dtype or change it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from sporo import ops
from sporo._core.base import check
from sporo._core.primitives.move import moved
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Box, Tensor, spec_of
from sporo._core.tensor.dtypes import Type
from sporo.common._tensor.methods.storage import placed


class ConversionMethods(Box):
    __slots__ = ()

    is_complex = ops.is_complex
    is_floating_point = ops.is_floating_point

    def is_signed(self: Tensor) -> bool:
        """Whether the dtype holds negative numbers."""
        return self.dtype.is_signed

    def astype(self: Tensor, dtype: Any, copy: bool = True) -> Tensor:
        """Convert to a dtype. For the same dtype, this is a view."""
        dtype = dtypes.as_dtype(dtype)
        return ops.cast(self, dtype) if dtype is not self.dtype else ops.reshape(self, self.shape) if copy else self

    def to(self: Tensor, *args: Any, non_blocking: bool = False, copy: bool = False, **kwargs: Any) -> Tensor:
        """Convert to a dtype, a device, or those of another tensor: by position, or as `dtype`, `device`, `other`."""
        flags = [arg for arg in args if isinstance(arg, bool)]
        result, dtype, copy = self, self.dtype, copy or flags[1:] == [True]
        for name in kwargs:
            check.choice("a keyword", name, ("dtype", "device", "other"))
        for target in (*args[: len(args) - len(flags)], *kwargs.values()):
            if isinstance(target, str):
                result = placed(result, target)
            elif isinstance(target, Box):
                result, dtype = moved(result, spec_of(target).device), spec_of(target).dtype
            elif target is not None:
                dtype = dtypes.as_dtype(target)
        if result is not self and spec_of(result).device:  # convert it while ops can still reach it
            return moved(ops.cast(self, dtype), spec_of(result).device)
        return ops.identity(result) if copy and dtype is self.dtype else ops.cast(result, dtype)

    def type_as(self: Tensor, other: Tensor) -> Tensor:
        """Convert to another tensor's dtype."""
        return ops.cast(self, other.dtype)

    def set_dtype(self: Tensor, dtype: Type) -> Type:
        """Convert in place, and return the dtype."""
        return self.assign_value(ops.cast(self, dtype)).dtype

    def type(self: Tensor, dtype: Type | None = None) -> Any:
        """Convert to a dtype; with none, give the name of the present one."""
        return str(self.dtype) if dtype is None else ops.cast(self, dtype)


def converter(dtype: Type) -> Callable[[Tensor], Tensor]:
    def method(self: Tensor) -> Tensor:
        return ops.cast(self, dtype)

    method.__doc__ = f"Convert to {dtype._name}."
    return method


class Converters(Box):
    """A class apart, since these names would hide `bool`, `int` and `float` from the annotations of other methods."""

    __slots__ = ()

    bfloat16 = converter(dtypes.bfloat16)
    bool = converter(dtypes.bool_)
    byte = converter(dtypes.uint8)
    double = converter(dtypes.float64)
    float = converter(dtypes.float32)
    half = converter(dtypes.float16)
    int = converter(dtypes.int32)
    long = converter(dtypes.int64)
    short = converter(dtypes.int16)
