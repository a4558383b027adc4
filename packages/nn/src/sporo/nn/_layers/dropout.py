"""Dropout layers. They act in training mode only, and scale what they keep so that its mean is unchanged."""

from __future__ import annotations

from typing import ClassVar

from sporo import ops
from sporo._core.extension import check
from sporo.common import Tensor, Type, float32
from sporo.nn._cell import Cell
from sporo.ops._extension import drop_channels

__all__ = ["Dropout", "Dropout1d", "Dropout2d", "Dropout3d"]


class Dropout(Cell):
    """In training mode, zero elements at random and scale up the rest, so that the mean stays the same.

    Give `p`, the share to drop, by name. The first argument is `keep_prob`, the share to keep, and counts only without
    `p`. In eval mode, which a new Cell is in, the input passes unchanged. The output has the input's dtype, whatever
    `dtype` says.

    >>> dropout, x = nn.Dropout(p=0.5), ops.ones(100)
    >>> dropout(x).sum().item()
    100.0
    >>> sorted(set(dropout.set_train()(x).tolist()))
    [0.0, 2.0]
    """

    def __init__(self, keep_prob: float = 0.5, p: float | None = None, dtype: Type = float32) -> None:
        super().__init__()
        self.keep_prob, self.p = (
            check.number("keep_prob", keep_prob, 0, 1),
            None if p is None else check.number("p", p, 0, 1),
        )
        if p is None and not keep_prob:
            raise check.error(ValueError, "keep_prob=0 would drop everything; to drop nothing, write Dropout(p=0.0).")

    def construct(self, x: Tensor) -> Tensor:
        return ops.dropout(x, 1 - self.keep_prob if self.p is None else self.p) if self.training else x

    def extend_repr(self) -> str:
        return f"keep_prob={self.keep_prob}" if self.p is None else f"p={self.p}"


class _ChannelDropout(Cell):
    rank: ClassVar[int]

    def __init__(self, p: float = 0.5) -> None:
        super().__init__()
        self.p = check.number("p", p, 0, 1)

    def construct(self, x: Tensor) -> Tensor:
        return drop_channels(self.rank, x, self.p, self.training)

    def extend_repr(self) -> str:
        return f"p={self.p}"


class Dropout1d(_ChannelDropout):
    """In training mode, zero each whole channel of (batch, channels, length) with probability `p`.

    The other channels are multiplied by 1 / (1 - p). In eval mode the input passes unchanged.

    >>> y = nn.Dropout1d(0.5).set_train()(ops.ones((1, 100, 3)))
    >>> sorted(set(y.sum(2)[0].tolist()))  # a channel is all zeros or all twos
    [0.0, 6.0]
    """

    rank = 1


class Dropout2d(_ChannelDropout):
    """In training mode, zero each whole channel of (batch, channels, height, width) with probability `p`.

    The other channels are multiplied by 1 / (1 - p). In eval mode the input passes unchanged.

    >>> y = nn.Dropout2d(0.5).set_train()(ops.ones((1, 100, 2, 2)))
    >>> sorted(set(y.sum((2, 3))[0].tolist()))  # a channel is all zeros or all twos
    [0.0, 8.0]
    """

    rank = 2


class Dropout3d(_ChannelDropout):
    """In training mode, zero each whole channel of (batch, channels, depth, height, width) with probability `p`.

    The other channels are multiplied by 1 / (1 - p). In eval mode the input passes unchanged.

    >>> y = nn.Dropout3d(0.5).set_train()(ops.ones((1, 100, 2, 2, 2)))
    >>> sorted(set(y.sum((2, 3, 4))[0].tolist()))  # a channel is all zeros or all twos
    [0.0, 16.0]
    """

    rank = 3
