"""The operators with which older training steps look for an overflow."""

from __future__ import annotations

from typing import Any, NoReturn

from sporo._core.base import check
from sporo._core.dispatch.bind import as_tensor
from sporo._core.primitives import elementwise as E
from sporo._core.primitives.host import require
from sporo._core.tensor.box import Tensor
from sporo.ops._functional.primitive import Primitive
from sporo.ops._math.logic import isfinite

__all__ = ["CheckNumerics", "FloatStatus", "NPUAllocFloatStatus", "NPUClearFloatStatus", "NPUGetFloatStatus"]


class FloatStatus(Primitive):
    """A vector of one element, in the input's dtype: 1 if the input has a NaN or an infinity, and 0 otherwise.

    >>> ops.FloatStatus()(Tensor([1.0, float("inf")])).tolist()
    [1.0]
    """

    def __call__(self, x: Tensor) -> Tensor:
        return E.cast(~isfinite(x).all(), x.dtype).reshape(1)


class NPUAllocFloatStatus(Primitive):
    """It can be made, as cells do for any device. A call is refused, since it needs an Ascend chip's overflow flag."""

    def __call__(self, *inputs: Any) -> NoReturn:
        problem = "only an Ascend chip has an overflow flag; test the gradients with amp.all_finite or ops.FloatStatus."
        raise check.error(RuntimeError, problem)


class NPUClearFloatStatus(NPUAllocFloatStatus):
    """Like `NPUAllocFloatStatus`, it can be made but not called."""


class NPUGetFloatStatus(NPUAllocFloatStatus):
    """Like `NPUAllocFloatStatus`, it can be made but not called."""


class CheckNumerics(Primitive):
    """The input, or an error if it holds NaN or an infinity.

    >>> ops.CheckNumerics()(Tensor([1.0])).tolist()
    [1.0]
    """

    def __call__(self, x: Tensor) -> Tensor:
        require(isfinite(x), "the input holds NaN or an infinity.")
        return as_tensor(x)
