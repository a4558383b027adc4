"""Python operators of Tensor that are not simply a function of `ops`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from sporo._core.dispatch.bind import bind, peek
from sporo._core.primitives import elementwise as E
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Box, Tensor

_COMPARABLE = (Box, int, float, complex, np.ndarray, np.number, np.bool_, list, tuple)


def equals(self: Tensor, other: Any) -> Any:
    if self.dtype is dtypes.string:
        return type(self)(peek(self) == (peek(other) if isinstance(other, Box) else other))
    return bind(E.eq, self, other) if isinstance(other, _COMPARABLE) else NotImplemented


def differs(self: Tensor, other: Any) -> Any:
    if self.dtype is dtypes.string:
        return invert(equals(self, other))
    return bind(E.ne, self, other) if isinstance(other, _COMPARABLE) else NotImplemented


def divide(self: Tensor, other: Any) -> Tensor:
    """self / other. Integers give float32."""
    return bind(E.div, self, other)


def positive(self: Tensor) -> Tensor:
    return self


def invert(self: Tensor) -> Tensor:
    """Logical not, for every dtype, as in MindSpore."""
    return bind(E.eq, self, False)


def reflected(function: Callable[[Any, Any], Tensor]) -> Callable[[Tensor, Any], Tensor]:
    def method(self: Tensor, other: Any) -> Tensor:
        return function(other, self)

    return method
