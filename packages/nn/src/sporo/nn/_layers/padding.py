"""Padding layers. But for `Pad`, `padding` is one amount, or (before, after) pairs that start with the last axis."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from sporo import ops
from sporo._core.extension import check
from sporo.common import Tensor
from sporo.nn._cell import Cell
from sporo.ops._extension import Sizes, padded_places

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
    """Pad the last axis with `value`. `padding` is one amount or (left, right), and a negative amount cuts.

    >>> nn.ConstantPad1d((2, -1), 9.0)(Tensor([1.0, 2.0])).tolist()
    [9.0, 9.0, 1.0]
    """

    rank = 1


class ConstantPad2d(_ConstantPad):
    """Pad the last two axes with `value`, by one amount or by (left, right, top, bottom). A negative amount cuts.

    >>> nn.ConstantPad2d((1, 0, 0, 1), 9.0)(Tensor([[1.0]])).tolist()
    [[9.0, 1.0], [9.0, 9.0]]
    """

    rank = 2


class ConstantPad3d(_ConstantPad):
    """Pad the last three axes with `value`.

    `padding` is one amount, or (left, right, top, bottom, front, back), which starts with the last axis. A negative
    amount cuts.

    >>> nn.ConstantPad3d((1, 0, 0, 0, 0, 1), 9.0)(Tensor([[[1.0]]])).tolist()
    [[[9.0, 1.0]], [[9.0, 9.0]]]
    """

    rank = 3


class ZeroPad2d(_Pad):
    """Pad the last two axes with zeros. `padding` is one amount or (left, right, top, bottom); a negative amount cuts.

    >>> nn.ZeroPad2d((1, 0, 0, 1))(Tensor([[5.0]])).tolist()
    [[0.0, 5.0], [0.0, 0.0]]
    """

    rank = 2


class ReflectionPad1d(_Pad):
    """Pad the last axis with its mirror image, without repeating the edge.

    `padding` is one amount or (left, right). Each must be less than the size of the axis.

    >>> nn.ReflectionPad1d((2, 1))(Tensor([[1.0, 2.0, 3.0]])).tolist()
    [[3.0, 2.0, 1.0, 2.0, 3.0, 2.0]]
    """

    rank, mode = 1, "reflect"


class ReflectionPad2d(_Pad):
    """Pad the last two axes with their mirror images, without repeating the edges.

    `padding` is one amount or (left, right, top, bottom). Each must be less than the size of its axis.

    >>> nn.ReflectionPad2d((1, 0, 0, 1))(Tensor([[[1.0, 2.0], [3.0, 4.0]]])).tolist()
    [[[2.0, 1.0, 2.0], [4.0, 3.0, 4.0], [2.0, 1.0, 2.0]]]
    """

    rank, mode = 2, "reflect"


class ReflectionPad3d(_Pad):
    """Pad the last three axes with their mirror images, without repeating the edges.

    `padding` is one amount or (left, right, top, bottom, front, back). Each must be less than the size of its axis.

    >>> nn.ReflectionPad3d((2, 2, 1, 1, 0, 0))(ops.ones((1, 3, 3, 3))).shape
    (1, 3, 5, 7)
    """

    rank, mode = 3, "reflect"


class ReplicationPad1d(_Pad):
    """Pad the last axis with copies of its first and last values. `padding` is one amount or (left, right).

    >>> nn.ReplicationPad1d((2, 1))(Tensor([[1.0, 2.0]])).tolist()
    [[1.0, 1.0, 1.0, 2.0, 2.0]]
    """

    rank, mode = 1, "replicate"


class ReplicationPad2d(_Pad):
    """Pad the last two axes with copies of their edges. `padding` is one amount or (left, right, top, bottom).

    >>> nn.ReplicationPad2d((1, 0, 0, 1))(Tensor([[[1.0, 2.0]]])).tolist()
    [[[1.0, 1.0, 2.0], [1.0, 1.0, 2.0]]]
    """

    rank, mode = 2, "replicate"


class ReplicationPad3d(_Pad):
    """Pad the last three axes with copies of their edges.

    `padding` is one amount, or (left, right, top, bottom, front, back), which starts with the last axis.

    >>> nn.ReplicationPad3d((1, 0, 0, 0, 0, 1))(Tensor([[[[1.0, 2.0]]]])).tolist()
    [[[[1.0, 1.0, 2.0]], [[1.0, 1.0, 2.0]]]]
    """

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
                x = ops.gather(x, padded_places(size, pair[0], pair[1], self.mode.lower()), axis)
        return x
