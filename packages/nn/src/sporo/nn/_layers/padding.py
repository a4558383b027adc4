"""Padding layers. But for `Pad`, `padding` is one amount, or (before, after) pairs that start with the last axis."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from sporo import ops
from sporo._core.base import check
from sporo.common import Tensor
from sporo.nn._cell import Cell
from sporo.ops._networks.windows import Sizes

__all__ = [
    "ConstantPad1d", "ConstantPad2d", "ConstantPad3d", "Pad", "ReflectionPad1d", "ReflectionPad2d", "ReflectionPad3d",
    "ReplicationPad1d", "ReplicationPad2d", "ReplicationPad3d", "ZeroPad2d",
]  # fmt: skip


class _Pad(Cell):
    rank: ClassVar[int]
    mode: ClassVar[str] = "constant"
    value: float | None = None

    def __init__(self, padding: Sizes) -> None:
        super().__init__()
        amounts = check.integers("padding", padding)
        self.padding = amounts if isinstance(padding, tuple | list) else amounts * 2 * self.rank
        if len(self.padding) not in range(2, 2 * self.rank + 1, 2):
            raise check.error(ValueError, f"padding must be one amount or up to {self.rank} pairs, but is {padding}.")

    def construct(self, x: Tensor) -> Tensor:
        return ops.pad(x, self.padding, self.mode, self.value)


class _ConstantPad(_Pad):
    def __init__(self, padding: Sizes, value: float) -> None:
        super().__init__(padding)
        if not isinstance(value, int | float | np.number):
            raise check.error(TypeError, f"value must be a number, not {value!r}.")
        self.value = value


class ConstantPad1d(_ConstantPad):
    """Pad the last axis by (left, right) with a value. A negative amount cuts."""

    rank = 1


class ConstantPad2d(_ConstantPad):
    """Pad the last two axes by (left, right, top, bottom) with a value. A negative amount cuts."""

    rank = 2


class ConstantPad3d(_ConstantPad):
    """Pad the last three axes by (left, right, top, bottom, front, back) with a value. A negative amount cuts."""

    rank = 3


class ZeroPad2d(_Pad):
    """Pad the last two axes by (left, right, top, bottom) with zeros."""

    rank = 2


class ReflectionPad1d(_Pad):
    """Pad the last axis with a mirror image that leaves out the edge."""

    rank, mode = 1, "reflect"


class ReflectionPad2d(_Pad):
    """Pad the last two axes with a mirror image that leaves out the edge."""

    rank, mode = 2, "reflect"


class ReflectionPad3d(_Pad):
    """Pad the last three axes with a mirror image that leaves out the edge."""

    rank, mode = 3, "reflect"


class ReplicationPad1d(_Pad):
    """Pad the last axis with copies of the edge."""

    rank, mode = 1, "replicate"


class ReplicationPad2d(_Pad):
    """Pad the last two axes with copies of the edge."""

    rank, mode = 2, "replicate"


class ReplicationPad3d(_Pad):
    """Pad the last three axes with copies of the edge."""

    rank, mode = 3, "replicate"


class Pad(Cell):
    """Pad by one (before, after) pair for each axis, in the axes' order.

    `mode` is "CONSTANT" for zeros, "REFLECT", or "SYMMETRIC", whose mirror image repeats the edge.

    >>> nn.Pad(((2, 1),), "SYMMETRIC")(Tensor([1, 2, 3])).tolist()
    [2, 1, 1, 2, 3, 3]
    """

    def __init__(self, paddings: Sequence[Sequence[int]], mode: str = "CONSTANT") -> None:
        super().__init__()
        self.mode = check.choice("mode", mode, ("CONSTANT", "REFLECT", "SYMMETRIC"))
        if not isinstance(paddings, tuple | list) or any(np.shape(pair) != (2,) for pair in paddings):
            raise check.error(ValueError, f"paddings must be (before, after) pairs, but is {paddings}.")
        self.paddings = tuple([check.shape(pair, "paddings") for pair in paddings])

    def construct(self, x: Tensor) -> Tensor:
        check.rank(x, len(self.paddings))
        if self.mode == "CONSTANT":
            return ops.pad(x, [amount for pair in reversed(self.paddings) for amount in pair])
        for axis, (size, pair) in enumerate(zip(x.shape, self.paddings, strict=True)):
            if any(pair):
                if max(pair) > size - (self.mode == "REFLECT"):
                    raise check.error(ValueError, f"axis {axis} of shape {x.shape} is too short to mirror by {pair}.")
                positions = np.pad(np.arange(size), pair, "reflect" if self.mode == "REFLECT" else "symmetric")
                x = ops.gather(x, Tensor(positions), axis)
        return x
