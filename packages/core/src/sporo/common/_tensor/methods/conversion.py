"""Tensor methods that ask about the dtype or change it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from sporo import ops
from sporo._core.base import check
from sporo._core.base.callsite import known_as
from sporo._core.primitives.move import moved
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Box, Tensor, spec_of
from sporo._core.tensor.dtypes import Type
from sporo.common._tensor.methods.storage import placed


class ConversionMethods(Box):
    is_complex = ops.is_complex
    is_floating_point = ops.is_floating_point
    to_coo = ops.dense_to_sparse_coo
    to_csr = ops.dense_to_sparse_csr

    def is_signed(self: Tensor) -> bool:
        """Whether the dtype holds negative numbers."""
        return self.dtype.is_signed

    def astype(self: Tensor, dtype: Any, copy: bool = True) -> Tensor:
        """Convert to a dtype, which may also be given as a NumPy type or by its name. Floats are cut towards zero.

        If the dtype is already right, the result is a view or, with `copy=False`, this tensor itself.

        >>> Tensor([1.9, -1.9]).astype("int32").tolist()
        [1, -1]
        """
        dtype = dtypes.as_dtype(dtype)
        return ops.cast(self, dtype) if dtype is not self.dtype else ops.reshape(self, self.shape) if copy else self

    def to(self: Tensor, *args: Any, non_blocking: bool = False, copy: bool = False, **kwargs: Any) -> Tensor:
        """Convert to a dtype, move to a device such as "CPU", or take both from another tensor.

        Give them by position, or as `dtype`, `device` and `other`. With `copy`, the result is a copy even if nothing
        changes. A move is always complete before anything reads it, so `non_blocking` changes nothing.

        >>> Tensor([1, 2]).to(ms.float32).tolist()
        [1.0, 2.0]
        """
        if len(args) == 1 and isinstance(args[0], Type) and not (copy or kwargs):
            return ops.cast(self, args[0])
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
        """Convert to the dtype of `other`.

        >>> Tensor([1, 2]).type_as(Tensor(0.5)).tolist()
        [1.0, 2.0]
        """
        return ops.cast(self, other.dtype)

    def set_dtype(self: Tensor, dtype: Type) -> Type:
        """Convert in place, and return the dtype."""
        return self.assign_value(ops.cast(self, dtype)).dtype

    def type(self: Tensor, dtype: Type | None = None) -> Any:
        """Convert to a dtype; with none, give the name of the present one."""
        return str(self.dtype) if dtype is None else ops.cast(self, dtype)


def converter(name: str, dtype: Type) -> Callable[[Tensor], Tensor]:
    def method(self: Tensor) -> Tensor:
        return self if self._value.spec.dtype is dtype else ops.cast(self, dtype)

    example = f">>> Tensor([1, 0]).{name}().dtype == ms.{dtype._name}\nTrue"
    return known_as(name, f"Convert to {dtype._name}, as `ops.cast` does.\n\n{example}", method)


class Converters(Box):
    """A class apart, since these names would hide `bool`, `int` and `float` from the annotations of other methods."""

    bfloat16 = converter("bfloat16", dtypes.bfloat16)
    bool = converter("bool", dtypes.bool_)
    byte = converter("byte", dtypes.uint8)
    double = converter("double", dtypes.float64)
    float = converter("float", dtypes.float32)
    half = converter("half", dtypes.float16)
    int = converter("int", dtypes.int32)
    long = converter("long", dtypes.int64)
    short = converter("short", dtypes.int16)
