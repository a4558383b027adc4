"""Dropout layers. They act in training mode only, and scale what they keep so that its mean is unchanged."""

from __future__ import annotations

from typing import ClassVar

from sporo import ops
from sporo._core.base import check
from sporo.common import Tensor, Type, float32
from sporo.nn._cell import Cell
from sporo.ops._networks.dropout import drop_channels

__all__ = ["Dropout", "Dropout1d", "Dropout2d", "Dropout3d"]


class Dropout(Cell):
    """Zero values at random. The first argument is the share to keep; `p`, the share to drop, overrides it.

    The output has the input's dtype, whatever `dtype` says.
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
    """Zero each channel of (batch, channels, length) with probability `p`."""

    rank = 1


class Dropout2d(_ChannelDropout):
    """Zero each channel of (batch, channels, height, width) with probability `p`."""

    rank = 2


class Dropout3d(_ChannelDropout):
    """Zero each channel of (batch, channels, depth, height, width) with probability `p`."""

    rank = 3
