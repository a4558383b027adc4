"""Tensor methods that compare, and that work on truth values and bits."""

from __future__ import annotations

from typing import Any

from sporo import ops
from sporo._core.tensor.box import Box, Tensor
from sporo.common._tensor.methods.arguments import UNSET, either, shares_text


class LogicMethods(Box):
    bitwise_and = ops.bitwise_and
    bitwise_left_shift = ops.bitwise_left_shift
    bitwise_not = invert = ops.invert
    bitwise_or = ops.bitwise_or
    bitwise_right_shift = ops.bitwise_right_shift
    bitwise_xor = ops.bitwise_xor
    eq = equal = ops.eq
    isfinite = ops.isfinite
    isinf = ops.isinf
    isnan = ops.isnan
    isneginf = ops.isneginf
    isposinf = ops.isposinf
    isreal = ops.isreal
    logical_and = ops.logical_and
    logical_not = ops.logical_not
    logical_or = ops.logical_or
    logical_xor = ops.logical_xor
    masked_fill = ops.masked_fill
    ne = not_equal = ops.ne
    signbit = ops.signbit

    @shares_text(ops.isclose)
    def isclose(
        self: Tensor,
        other: Any = UNSET,
        rtol: float = 1e-5,
        atol: float = 1e-8,
        equal_nan: bool = False,
        *,
        x2: Any = UNSET,
    ) -> Tensor:
        """Whether |self - other| <= atol + rtol * |other|."""
        return ops.isclose(self, either("other", other, x2), rtol, atol, equal_nan)

    @shares_text(ops.approximate_equal)
    def approximate_equal(self: Tensor, other: Tensor, tolerance: float = 1e-5) -> Tensor:
        """Whether |self - other| < tolerance."""
        return ops.approximate_equal(self, other, tolerance)

    def allclose(self: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> bool:
        """Whether `isclose` holds everywhere. It reads the values, and so leaves a graph."""
        return bool(ops.all(ops.isclose(self, other, rtol, atol, equal_nan)))

    def where(self: Tensor, condition: Tensor, y: Any) -> Tensor:
        """This tensor's elements where the Bool `condition` is True, and `y` elsewhere. All three broadcast.

        >>> Tensor([1, 2]).where(Tensor([True, False]), 0).tolist()
        [1, 0]
        """
        return ops.where(condition, self, y)
