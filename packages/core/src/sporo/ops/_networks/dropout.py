"""Dropout, of single values or of whole channels."""

from __future__ import annotations

from sporo._core.base import check
from sporo._core.dispatch.bind import as_tensor
from sporo._core.primitives import elementwise as E
from sporo._core.primitives.streams import RandomStream, default_stream, stream_for
from sporo._core.tensor.box import Tensor
from sporo._core.tensor.spec import Shape
from sporo.ops._arrays.random import combined_seed, mask_of
from sporo.ops._arrays.types import cast
from sporo.ops._functional.primitive import Primitive
from sporo.ops._networks.windows import check_image

__all__ = ["Dropout", "Dropout2D", "Dropout3D", "dropout", "dropout1d", "dropout2d", "dropout3d"]


def draw_kept(stream: RandomStream, shape: Shape, chance: float) -> Tensor:
    """The mask of a dropout."""
    return mask_of(shape, chance)(stream.draw(is_dropout=True))


def drop(x: Tensor, kept: Tensor, p: float) -> Tensor:
    """x where it is kept, scaled so that its mean is unchanged."""
    return E.masked_mul(kept, x, 1 / (1 - p) if p < 1 else 0.0)


def dropout(input: Tensor, p: float = 0.5, training: bool = True, seed: int | None = None) -> Tensor:
    """Zero each element with probability `p`, and scale the others by 1 / (1 - p), so that the mean is kept.

    With `training=False`, the input comes back as it is. `seed` is as in `rand`.

    >>> sorted(set(ops.dropout(ops.ones(100), p=0.5).tolist()))
    [0.0, 2.0]
    """
    x = as_tensor(input)
    if not 0 <= p <= 1:
        raise check.error(ValueError, f"p must be in [0, 1], but is {p}.")
    return drop(x, draw_kept(stream_for(seed), x.shape, 1 - p), p) if training and p else x


class Dropout(Primitive):
    """Keep each element with probability `keep_prob` and divide it by that; zero the others.

    A call gives the result and a mask of the same dtype, with 1 for each kept element. It always drops, in training or
    not. `Seed0` and `Seed1` together choose a stream of random numbers; if both are 0, the global one is used.

    >>> result, mask = ops.Dropout(keep_prob=0.5)(ops.ones(8))
    >>> result.tolist() == (2 * mask).tolist()
    True
    """

    def __init__(self, keep_prob: float = 0.5, Seed0: int = 0, Seed1: int = 0) -> None:
        if not 0 < keep_prob <= 1:
            raise check.error(ValueError, f"keep_prob must be in (0, 1], but is {keep_prob}.")
        self.keep_prob, self.Seed0, self.Seed1 = keep_prob, Seed0, Seed1

    def __call__(self, x: Tensor) -> tuple[Tensor, Tensor]:
        x = as_tensor(x)
        kept = draw_kept(stream_for(combined_seed(self.Seed0, self.Seed1)), x.shape, self.keep_prob)
        return drop(x, kept, 1 - self.keep_prob), cast(kept, x.dtype)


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


class Dropout2D(Primitive):
    """Keep each channel of an image with probability `keep_prob`, scaled up. Gives the result and the Bool mask."""

    _rank = 2

    def __init__(self, keep_prob: float = 0.5) -> None:
        self.keep_prob = keep_prob

    def __call__(self, x: Tensor) -> tuple[Tensor, Tensor]:
        check_image(x.shape, self._rank)
        kept = draw_kept(default_stream, x.shape[:2] + (1,) * self._rank, self.keep_prob)
        return drop(x, kept, 1 - self.keep_prob), E.broadcast(kept, x.shape)


class Dropout3D(Dropout2D):
    """`Dropout2D` for (batch, channels, depth, height, width)."""

    _rank = 3
