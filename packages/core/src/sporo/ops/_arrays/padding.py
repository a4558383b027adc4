"""Adding a border to a tensor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from sporo._core.base import check
from sporo._core.dispatch.bind import as_tensor, constant
from sporo._core.dispatch.fusing import fused
from sporo._core.primitives import shape as S
from sporo._core.primitives.elementwise import Convert
from sporo._core.primitives.gather import take_keeping_layout
from sporo._core.tensor.box import Tensor, spec_of
from sporo._core.tensor.spec import Spec, check_room
from sporo.ops._functional.primitive import Primitive

__all__ = ["MirrorPad", "Pad", "PadV3", "mirror_pad", "pad"]

_NUMPY_MODES = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def _padded_positions(shape: tuple[int, ...], axis: int, before: int, after: int, mode: str) -> Tensor:
    size = shape[axis]
    limit = {"reflect": size - 1, "circular": size}.get(mode, max(before, after) if size else 0)
    if max(before, after, 0) > max(limit, 0):
        raise check.error(
            ValueError, f"{mode!r} pads axis {axis} of shape {shape} by {limit} at most, not {(before, after)}."
        )
    positions = np.pad(np.arange(size), (max(before, 0), max(after, 0)), _NUMPY_MODES[mode])  # type: ignore[call-overload]
    return constant(positions[max(-before, 0) : len(positions) + min(after, 0)])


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
    if min(sizes, default=0) < 0:
        raise check.error(ValueError, f"padding {amounts} cuts more than all of shape {x.shape}.")
    if mode != "constant":
        check_room((*x.shape[:first], *sizes), x.dtype)
        for axis, (before, after) in enumerate(pairs, first):
            if before or after or axis == x.ndim - 1:
                x = take_keeping_layout(x, axis, _padded_positions(x.shape, axis, before, after, mode))
        return x
    kept = [
        range(max(-before, 0), size + min(after, 0))
        for size, (before, after) in zip(x.shape[first:], pairs, strict=True)
    ]
    places = [range(max(before, 0), max(before, 0) + len(each)) for each, (before, _) in zip(kept, pairs, strict=True)]
    frame = Convert(Spec((*x.shape[:first], *sizes), x.dtype, spec_of(x).order))(0 if value is None else value)
    return S.UpdateSlice(tuple(places))(frame, S.Slice(tuple(kept))(x) if min(amounts, default=0) < 0 else x)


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
    limits = np.reshape(x.shape, (-1, 1)) - is_reflection
    if pairs.shape != (x.ndim, 2) or pairs.dtype.kind not in "iu" or ((pairs < 0) | (pairs > limits.clip(0))).any():
        raise check.error(ValueError, f"paddings {pairs.tolist()} needs a pair that fits each axis of {x.shape}.")
    for axis, pair in enumerate(pairs.tolist()):
        if any(pair):
            places = np.pad(np.arange(x.shape[axis]), pair, "reflect" if is_reflection else "symmetric")
            x = take_keeping_layout(x, axis, constant(places))
    return x


class MirrorPad(Primitive, calls=mirror_pad):
    def __init__(self, mode: str = "REFLECT") -> None:
        self.mode = mode

    def __call__(self, input_x: Tensor, paddings: Any) -> Tensor:
        return mirror_pad(input_x, paddings, self.mode)
