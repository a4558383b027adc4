"""Adding a border to a tensor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from sporo._core.base import check
from sporo._core.base.symbolic.shortcuts import below
from sporo._core.base.symbolic.spans import span
from sporo._core.dispatch.bind import as_tensor
from sporo._core.dispatch.fusing import fused
from sporo._core.primitives import padding as padding_primitives
from sporo._core.primitives import shape as S
from sporo._core.tensor.box import Tensor
from sporo._core.tensor.spec import check_room
from sporo.ops._functional.primitive import Primitive

__all__ = ["MirrorPad", "Pad", "PadV3", "Padding", "mirror_pad", "pad", "padding"]

_NUMPY_MODES = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def _check_margins(shape: tuple[int, ...], axis: int, before: int, after: int, mode: str) -> None:
    size = shape[axis]
    limit = {"reflect": size - 1, "circular": size}.get(mode, max(before, after) * min(size, 1))
    if max(before, after, 0) > max(limit, 0):
        raise check.error(
            ValueError, f"{mode!r} pads axis {axis} of shape {shape} by {limit} at most, not {(before, after)}."
        )


def _padded(x: Tensor, margins: Sequence[tuple[int, int]], mode: str, *number: Any) -> Tensor:
    for group in S.few_at_a_time(margins, (0, 0)):
        x = padding_primitives.Pad(group, mode)(x, *number)
    return x


@fused
def pad(input_x: Tensor, padding: Sequence[int], mode: str = "constant", value: float | Tensor | None = None) -> Tensor:
    """Pad by (before, after) pairs that start with the last axis. A negative amount cuts.

    `mode` is "constant", "reflect", "replicate" or "circular".

    >>> ops.pad(Tensor([1, 2, 3]), (2, 1), "reflect").tolist()
    [3, 2, 1, 2, 3, 2]
    """
    x, amounts = as_tensor(input_x), check.integers("padding", padding)
    if check.choice("mode", mode, ("constant", *_NUMPY_MODES)) != "constant" and value not in (None, 0):
        raise check.error(ValueError, f"a value is only for the mode 'constant', not {mode!r}.")
    if len(amounts) % 2 or len(amounts) > 2 * x.ndim:
        raise check.error(ValueError, f"padding {amounts} must be pairs, at most one for each axis of shape {x.shape}.")
    pairs = list(zip(amounts[::2], amounts[1::2], strict=True))[::-1]
    first = x.ndim - len(pairs)
    sizes = [size + before + after for size, (before, after) in zip(x.shape[first:], pairs, strict=True)]
    if any(size < 0 for size in sizes):
        raise check.error(ValueError, f"padding {amounts} cuts more than all of shape {x.shape}.")
    check_room((*x.shape[:first], *sizes), x.dtype)
    is_cut = not all(below(-1, amount) for amount in amounts)
    sides = zip(x.shape[first:], pairs, strict=True)
    kept = tuple([span(max(-before, 0), size + min(after, 0)) for size, (before, after) in sides])
    if mode == "circular" and is_cut and any(amount < 0 for amount in amounts):  # only what the cut leaves wraps around
        return pad(S.Slice(kept)(x), [max(amount, 0) for amount in amounts], mode)
    if mode == "constant":
        befores = [min(max(before, 0), size) for size, (before, _) in zip(sizes, pairs, strict=True)]
        margins = [(before, size - len(each) - before) for size, each, before in zip(sizes, kept, befores, strict=True)]
        x, value = S.Slice(kept)(x) if is_cut else x, 0 if value is None else value
        if isinstance(value, int | float | complex):
            return _padded(x, margins, mode, value)
        return padding_primitives.Pad(tuple(margins), mode).decompose(x, value)  # a tensor may have a gradient
    for axis, pair in enumerate(pairs, first):
        _check_margins(x.shape, axis, *pair, mode)
    x = _padded(x, [(max(before, 0), max(after, 0)) for before, after in pairs], _NUMPY_MODES[mode])
    starts = [max(-before, 0) for before, _ in pairs]
    return S.Slice(tuple([span(at, at + size) for at, size in zip(starts, sizes, strict=True)]))(x) if is_cut else x


class Pad(Primitive):
    """Pad with zeros. The constructor takes one (before, after) pair for each axis, and a call takes the tensor.

    The pairs start at the first axis, whereas the amounts of `ops.pad` start at the last.

    >>> ops.Pad(((1, 0), (0, 1)))(Tensor([[1, 2]])).tolist()
    [[0, 0, 0], [1, 2, 0]]
    """

    def __init__(self, paddings: Sequence[Sequence[int]]) -> None:
        self.paddings = paddings

    def __call__(self, input_x: Tensor) -> Tensor:
        x = as_tensor(input_x)
        if [len(pair) for pair in self.paddings] != [2] * x.ndim:
            raise check.error(ValueError, f"paddings {self.paddings} needs one pair for each axis of shape {x.shape}.")
        return pad(x, [amount for pair in reversed(self.paddings) for amount in pair])


class PadV3(Primitive):
    """`ops.pad`, with "edge" for "replicate". Unless `paddings_contiguous`, all the amounts before come first."""

    def __init__(self, mode: str = "constant", paddings_contiguous: bool = True) -> None:
        self.mode = check.choice("mode", mode, ("constant", "reflect", "edge", "circular"))
        self.paddings_contiguous = paddings_contiguous

    def __call__(self, x: Tensor, paddings: Any, constant_value: Any = None) -> Tensor:
        amounts = check.integers("paddings", paddings)
        if not self.paddings_contiguous and not len(amounts) % 2:
            amounts = tuple(np.reshape(amounts, (2, -1)).T.ravel().tolist())
        return pad(x, amounts, "replicate" if self.mode == "edge" else self.mode, constant_value)


@fused
def mirror_pad(input_x: Tensor, paddings: Any, mode: str) -> Tensor:
    """Pad by one (before, after) pair for each axis: "REFLECT" about the edge values, or "SYMMETRIC" with them."""
    x, pairs = as_tensor(input_x), np.asarray(paddings)
    is_reflection = check.choice("mode", mode, ("REFLECT", "SYMMETRIC")) == "REFLECT"
    is_table = pairs.shape == (x.ndim, 2) and pairs.dtype.kind in "iu" and (pairs >= 0).all()
    if not is_table or any(
        max(pair) > max(n - is_reflection, 0) for pair, n in zip(pairs.tolist(), x.shape, strict=True)
    ):
        raise check.error(ValueError, f"paddings {pairs.tolist()} needs a pair that fits each axis of {x.shape}.")
    return _padded(x, [(before, after) for before, after in pairs.tolist()], mode.lower())


class MirrorPad(Primitive, calls=mirror_pad):
    def __init__(self, mode: str = "REFLECT") -> None:
        self.mode = mode

    def __call__(self, input_x: Tensor, paddings: Any) -> Tensor:
        return mirror_pad(input_x, paddings, self.mode)


def padding(x: Tensor, pad_dim_size: int = 8) -> Tensor:
    """Extend a last axis of size 1 to `pad_dim_size` with zeros.

    >>> ops.padding(Tensor([[5], [6]]), 2).tolist()
    [[5, 0], [6, 0]]
    """
    if x.ndim < 2 or x.shape[-1] != 1:
        raise check.error(ValueError, f"shape {x.shape} must have two or more axes, and end in 1.")
    return pad(x, (0, check.integer("pad_dim_size", pad_dim_size, minimum=1) - 1))


class Padding(Primitive, calls=padding):
    def __init__(self, pad_dim_size: int = 8) -> None:
        self.pad_dim_size = pad_dim_size

    def __call__(self, x: Tensor) -> Tensor:
        return padding(x, self.pad_dim_size)
