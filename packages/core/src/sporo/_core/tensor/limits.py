"""Which Python numbers a dtype can take. Any other would wrap, or become infinite, and so is refused."""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from sporo._core.base import check
from sporo._core.tensor import dtypes
from sporo._core.tensor.dtypes import Type

# Code for float32 hides scores with -1e9 or less, and runs on halves under mixed precision. It means minus infinity.
MASKING = -1e9
_FIRST_INFINITE = {
    dtypes.float16: 65520.0,
    dtypes.bfloat16: 2.0**128 - 2.0**119,
    dtypes.float32: 2.0**128 - 2.0**103,
    dtypes.complex64: 2.0**128 - 2.0**103,
}


class Limits(NamedTuple):
    """A number must lie strictly between the two bounds. A fraction is cut off or rounded, as usual."""

    dtype: Type
    below: float
    above: float

    def admit(self, number: Any) -> bool:
        if type(number) is complex:
            return self.admit(number.real) and self.admit(number.imag)
        if self.below < number < self.above:
            return True
        if dtypes.is_integer(self.dtype):
            return False
        return number != number or abs(number) == math.inf or (self.dtype in dtypes.HALVES and number <= MASKING)

    def require(self, number: Any) -> None:
        if not self.admit(number):
            own = limits_of(self.dtype) or self
            span = (
                f"{own.below + 1} to {own.above - 1}" if dtypes.is_integer(self.dtype) else f"less than {own.above:.5g}"
            )
            advice = "use a number that it holds, or convert the tensor to a wider type with astype"
            raise check.error(OverflowError, f"{number} does not fit {self.dtype}, which holds {span}; {advice}.")

    def require_all(self, numbers: np.ndarray[Any, Any]) -> None:
        numbers = numbers.ravel()
        if numbers.size > 16 and numbers.dtype.kind != "c":
            numbers = numbers[~((self.below < numbers) & (numbers < self.above))]
        for number in numbers.tolist():
            self.require(number)


@functools.cache
def limits_of(dtype: Type) -> Limits | None:
    """None for a type that takes every number."""
    if dtypes.is_integer(dtype):
        span = np.iinfo(dtypes.numpy_type(dtype))
        return Limits(dtype, span.min - 1, span.max + 1)
    return Limits(dtype, -_FIRST_INFINITE[dtype], _FIRST_INFINITE[dtype]) if dtype in _FIRST_INFINITE else None


def require_fit(dtype: Type, *numbers: Any) -> None:
    """Check those of the arguments that are numbers. Tensors and arrays convert as `astype` does."""
    if limits := limits_of(dtype):
        for number in numbers:
            if isinstance(number, int | float | np.number):
                limits.require(number.item() if isinstance(number, np.generic) else number)
