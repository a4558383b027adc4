"""Ops on whole channels."""

from __future__ import annotations

from sporo._core.base import check
from sporo._core.dispatch.bind import as_tensor
from sporo._core.primitives.shape import move_axis, reshape
from sporo._core.primitives.streams import default_stream
from sporo._core.tensor.box import Tensor
from sporo.ops._random import draw_kept, drop

__all__ = ["channel_shuffle", "dropout1d", "dropout2d", "dropout3d"]


def channel_shuffle(x: Tensor, groups: int) -> Tensor:
    """Interleave the groups of channels of (batch, channels, ...)."""
    x, groups = as_tensor(x), check.integer("groups", groups, minimum=1)
    if x.ndim < 3 or x.shape[1] % groups:
        raise check.error(ValueError, f"shape {x.shape} must be (batch, a multiple of {groups} channels, *spatial).")
    return reshape(move_axis(reshape(x, (len(x), groups, x.shape[1] // groups, *x.shape[2:])), 1, 2), x.shape)


def drop_channels(rank: int, x: Tensor, p: float, training: bool) -> Tensor:
    """Dropout with one draw for each map of `rank` spatial axes."""
    x = as_tensor(x)
    if not 0 <= p <= 1:
        raise check.error(ValueError, f"p must be in [0, 1], but is {p}.")
    if x.ndim - rank not in (1, 2):
        raise check.error(ValueError, f"shape {x.shape} must be an optional batch, channels and {rank} spatial axes.")
    return drop(x, draw_kept(default_stream, x.shape[:-rank] + (1,) * rank, 1 - p), p) if training and p else x


def dropout1d(input: Tensor, p: float = 0.5, training: bool = True) -> Tensor:
    """In training, zero each channel of (batch, channels, length) with probability `p`, and scale the others up."""
    return drop_channels(1, input, p, training)


def dropout2d(input: Tensor, p: float = 0.5, training: bool = True) -> Tensor:
    """`dropout1d` for (batch, channels, height, width)."""
    return drop_channels(2, input, p, training)


def dropout3d(input: Tensor, p: float = 0.5, training: bool = True) -> Tensor:
    """`dropout1d` for (batch, channels, depth, height, width)."""
    return drop_channels(3, input, p, training)
