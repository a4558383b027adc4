"""Hue, saturation and value, for images whose channels are last."""

from __future__ import annotations

from sporo._core.base import check
from sporo._core.primitives import elementwise as E
from sporo._core.tensor.box import Tensor
from sporo.ops._arrays.joining import stack
from sporo.ops._functional.primitive import Primitive
from sporo.ops._math.precision import in_single
from sporo.ops._math.rounding import clamp

__all__ = ["AdjustHue", "AdjustSaturation", "HSVToRGB", "RGBToHSV"]


def _channels(image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    if image.shape[-1:] != (3,):
        raise check.error(ValueError, f"the last axis of shape {image.shape} must hold 3 channels.")
    return image[..., 0], image[..., 1], image[..., 2]


def _to_hsv(image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    red, green, blue = _channels(image)
    value = E.maximum(E.maximum(red, green), blue)
    chroma = value - E.minimum(E.minimum(red, green), blue)
    others = E.where(E.eq(value, green), blue - red + 2 * chroma, red - green + 4 * chroma)
    sixths = E.where(E.eq(value, red), green - blue, others) / E.where(chroma > 0, chroma, 1)
    return sixths / 6 % 1, E.where(value > 0, chroma / E.where(value > 0, value, 1), 0), value


def _to_rgb(hue: Tensor, saturation: Tensor, value: Tensor) -> Tensor:
    turns = [(hue * 6 + start) % 6 for start in (5, 3, 1)]
    return stack([value * (1 - saturation * clamp(E.minimum(turn, 4 - turn), 0, 1)) for turn in turns], -1)


class RGBToHSV(Primitive):
    """From red, green and blue along the last axis to hue, saturation and value. All lie in [0, 1].

    >>> ops.RGBToHSV()(Tensor([0.0, 0.5, 0.5])).tolist()
    [0.5, 1.0, 0.5]
    """

    def __call__(self, images: Tensor) -> Tensor:
        return in_single(lambda x: stack(_to_hsv(x), -1), images)


class HSVToRGB(Primitive):
    """The inverse of `RGBToHSV`.

    >>> ops.HSVToRGB()(Tensor([0.5, 1.0, 0.5])).tolist()
    [0.0, 0.5, 0.5]
    """

    def __call__(self, x: Tensor) -> Tensor:
        return in_single(lambda image: _to_rgb(*_channels(image)), x)


class AdjustHue(Primitive):
    """Turn the hue of channels-last RGB images by `delta`, where 1 is a full turn.

    >>> ops.AdjustHue()(Tensor([[[1.0, 0.0, 0.0]]]), 0.5).tolist()
    [[[0.0, 1.0, 1.0]]]
    """

    def __call__(self, image: Tensor, delta: float | Tensor) -> Tensor:
        def formula(x: Tensor) -> Tensor:
            hue, saturation, value = _to_hsv(x)
            return _to_rgb(hue + delta, saturation, value)

        return in_single(formula, image)


class AdjustSaturation(Primitive):
    """Multiply the saturation of channels-last RGB images by `scale`, up to the most that a colour can have.

    >>> ops.AdjustSaturation()(Tensor([[[1.0, 0.0, 0.0]]]), 0.25).tolist()
    [[[1.0, 0.75, 0.75]]]
    """

    def __call__(self, image: Tensor, scale: float | Tensor) -> Tensor:
        def formula(x: Tensor) -> Tensor:
            hue, saturation, value = _to_hsv(x)
            return _to_rgb(hue, clamp(saturation * scale, 0, 1), value)

        return in_single(formula, image)
