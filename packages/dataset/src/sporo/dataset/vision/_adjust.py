"""Changes of colour and tone by a given amount, and those that happen with a given probability."""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sporo._core.extension import check

from .._engine.block import Array
from .._engine.draws import Draws
from .._engine.libraries import opencv, pillow
from .._engine.transform import Transform
from . import _colour as colour
from ._base import ImageTransform, Sometimes, require_image
from ._modes import in_plain_colours, is_deep

__all__ = [
    "AdjustBrightness", "AdjustContrast", "AdjustGamma", "AdjustHue", "AdjustSaturation", "AdjustSharpness",
    "ConvertColor", "ConvertMode", "Posterize", "RandomAdjustSharpness", "RandomAutoContrast", "RandomEqualize",
    "RandomInvert", "RandomLighting", "Solarize",
]  # fmt: skip

# The principal axes of ImageNet's colours as columns, each times its weight (Krizhevsky et al., 2012).
LIGHTING = np.multiply(
    [[-0.5675, 0.7192, 0.4009], [-0.5808, -0.0045, -0.8140], [-0.5836, -0.6948, 0.4203]], [55.46, 4.794, 1.148]
)


class Enhance(ImageTransform):
    """A blend with a plainer image. `_enhancer` names the class of Pillow's that does it for a PIL image."""

    _change: Callable[[Array, float], Array]
    _enhancer: str

    def __init__(self, name: str, factor: float) -> None:
        self.factor = check.real(name, factor, 0, 2**24)

    def _image(self, image: Array, draws: Draws) -> Array:
        return self._change(image, self.factor)

    def _pil(self, image: Any, draws: Draws) -> Any:
        from PIL import ImageEnhance

        if is_deep(image):
            return super()._pil(image, draws)
        return getattr(ImageEnhance, self._enhancer)(image).enhance(self.factor)


class AdjustBrightness(Enhance):
    """Multiply every value: 0 gives black and 1 no change.

    >>> vision.AdjustBrightness(2)(np.array([[10, 200]], np.uint8)).tolist()
    [[20, 255]]
    """

    _change, _enhancer = staticmethod(colour.adjust_brightness), "Brightness"

    def __init__(self, brightness_factor: float) -> None:
        super().__init__("brightness_factor", brightness_factor)


class AdjustContrast(Enhance):
    """Scale each value's distance from the mean brightness: 0 gives a flat grey and 1 no change."""

    _change, _enhancer = staticmethod(colour.adjust_contrast), "Contrast"

    def __init__(self, contrast_factor: float) -> None:
        super().__init__("contrast_factor", contrast_factor)


class AdjustSaturation(Enhance):
    """Scale each pixel's distance from its own grey: 0 takes the colour out and 1 is no change."""

    _change, _enhancer = staticmethod(colour.adjust_saturation), "Color"

    def __init__(self, saturation_factor: float) -> None:
        super().__init__("saturation_factor", saturation_factor)


class AdjustSharpness(Enhance):
    """Scale the difference from a smoothed image: 0 blurs, 1 is no change and more sharpens."""

    _change, _enhancer = staticmethod(colour.adjust_sharpness), "Sharpness"

    def __init__(self, sharpness_factor: float) -> None:
        super().__init__("sharpness_factor", sharpness_factor)


class AdjustHue(ImageTransform):
    """Move every colour round the colour wheel by `hue_factor` turns, from -0.5 to 0.5."""

    def __init__(self, hue_factor: float) -> None:
        self.hue_factor = check.real("hue_factor", hue_factor, -0.5, 0.5)

    def _image(self, image: Array, draws: Draws) -> Array:
        return colour.adjust_hue(image, self.hue_factor)

    def _pil(self, image: Any, draws: Draws) -> Any:
        if image.mode != "RGB":
            return super()._pil(image, draws)
        hue, *rest = image.convert("HSV").split()
        turned = hue.point(lambda value: (value + int(self.hue_factor * 255)) % 256)
        return pillow().merge("HSV", (turned, *rest)).convert("RGB")


class AdjustGamma(ImageTransform):
    """`gain * image ** gamma`, where white is 1. That is 255 in an integer image, or 65535 in a uint16 one.

    Results stop at white.
    """

    def __init__(self, gamma: float, gain: float = 1) -> None:
        self.gamma = check.real("gamma", gamma, 0, 2**24)
        self.gain = check.real("gain", gain, -(2**24), 2**24)
        self._table = self._curve(np.arange(256, dtype=np.uint8))

    def _curve(self, values: Array) -> Array:
        white = 1 if values.dtype.kind == "f" else 65535 if values.dtype == np.uint16 else 255
        if values.max() > (255 if white == 255 else 2 * white):  # cubic resizing overshoots a little
            raise ValueError(
                f"AdjustGamma: white is {white} in {values.dtype}, but the image goes up to {values.max()}."
            )
        curved = (self.gain * (values.clip(0) / white) ** self.gamma).clip(0, 1)
        return (curved if white == 1 else np.rint(curved * white)).astype(values.dtype)

    def _images(self, images: Array, draws: Draws) -> Array:
        return self._table[images] if images.dtype == np.uint8 else self._curve(images)


class Posterize(ImageTransform):
    """Keep the highest `bits` bits of each value of a uint8 image."""

    def __init__(self, bits: int) -> None:
        self.bits = check.integer("bits", bits, 0, 8)

    def _images(self, images: Array, draws: Draws) -> Array:
        return colour.posterize(images, self.bits)


class Solarize(ImageTransform):
    """Replace by `255 - value` the values from `threshold` up, or those in the range (min, max)."""

    def __init__(self, threshold: float | Sequence[float]) -> None:
        ends = threshold if isinstance(threshold, list | tuple) else (threshold, threshold)
        self.threshold = check.interval("threshold", ends, 0, 255)

    def _images(self, images: Array, draws: Draws) -> Array:
        return colour.solarize(images, *self.threshold)


class RandomAdjustSharpness(Sometimes):
    """`AdjustSharpness(degree)`, with probability `prob`."""

    def __init__(self, degree: float, prob: float = 0.5) -> None:
        super().__init__(AdjustSharpness(check.real("degree", degree, 0)), prob)


class RandomAutoContrast(Sometimes):
    """`AutoContrast(cutoff, ignore)`, with probability `prob`."""

    def __init__(self, cutoff: float = 0.0, ignore: int | Sequence[int] | None = None, prob: float = 0.5) -> None:
        super().__init__(colour.AutoContrast(cutoff, ignore), prob)


class RandomEqualize(Sometimes):
    """`Equalize`, with probability `prob`."""

    def __init__(self, prob: float = 0.5) -> None:
        super().__init__(colour.Equalize(), prob)


class RandomInvert(Sometimes):
    """`Invert`, with probability `prob`."""

    def __init__(self, prob: float = 0.5) -> None:
        super().__init__(colour.Invert(), prob)


class RandomLighting(ImageTransform):
    """Add one random colour to an RGB image of values up to 255, as AlexNet did. `alpha` scales its deviation."""

    def __init__(self, alpha: float = 0.05) -> None:
        self.alpha = check.real("alpha", alpha, 0, 2**24)

    def _image(self, image: Array, draws: Draws) -> Array:
        if image.shape[2] != 3:
            raise ValueError(f"RandomLighting: expected an RGB image with its channels last, not shape {image.shape}.")
        lit = (colour.up_to_255(image) + LIGHTING @ draws.generator().normal(0, self.alpha, 3)).clip(0, 255)
        return (lit if image.dtype.kind == "f" else np.rint(lit)).astype(image.dtype)


class ConvertMode(enum.IntEnum):
    """The conversions of `ConvertColor`, with OpenCV's names and numbers."""

    COLOR_BGR2BGRA = COLOR_RGB2RGBA = 0
    COLOR_BGRA2BGR = COLOR_RGBA2RGB = 1
    COLOR_BGR2RGBA = COLOR_RGB2BGRA = 2
    COLOR_RGBA2BGR = COLOR_BGRA2RGB = 3
    COLOR_BGR2RGB = COLOR_RGB2BGR = 4
    COLOR_BGRA2RGBA = COLOR_RGBA2BGRA = 5
    COLOR_BGR2GRAY = 6
    COLOR_RGB2GRAY = 7
    COLOR_GRAY2BGR = COLOR_GRAY2RGB = 8
    COLOR_GRAY2BGRA = COLOR_GRAY2RGBA = 9
    COLOR_BGRA2GRAY = 10
    COLOR_RGBA2GRAY = 11


class ConvertColor(Transform):
    """Reorder the channels, add or drop alpha, or go to or from grey, which has shape (H, W)."""

    def __init__(self, convert_mode: ConvertMode) -> None:
        self.convert_mode = check.member("convert_mode", convert_mode, ConvertMode)
        source = convert_mode.name.removeprefix("COLOR_").split("2")[0]
        self._channels = (1,) if source == "GRAY" else (3, 4)

    def _accept(self, value: Any) -> Any:
        return super()._accept(in_plain_colours(value))

    def _one(self, value: Any, draws: Draws) -> Any:
        require_image("ConvertColor", value.shape, value.dtype)
        if value.ndim > 3 or np.atleast_3d(value).shape[2] not in self._channels or value.dtype.char not in "BHf":
            raise ValueError(
                f"ConvertColor: {self.convert_mode.name} needs a uint8, uint16 or float32 image with "
                f"{' or '.join(map(str, self._channels))} channel(s) last, not {value.dtype} {value.shape}."
            )
        return opencv().cvtColor(value, self.convert_mode.value)
