"""The transforms whose defaults in `py_transforms` suit its pipelines: PIL images first, then CHW arrays."""

from __future__ import annotations

from collections.abc import Sequence

from . import _decode, _mixing, _values


class Normalize(_values.Normalize):
    """`(image - mean) / std` for each channel of a CHW image, such as `ToTensor` gives."""

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__(mean, std, is_hwc=False)


class Decode(_decode.Decode):
    """Turn the bytes of an image file into a PIL image."""

    def __init__(self) -> None:
        super().__init__(to_pil=True)


class Cutout(_mixing.CutOut):
    """Set `num_patches` random squares of a CHW image to zero."""

    def __init__(self, length: int, num_patches: int = 1) -> None:
        super().__init__(length, num_patches, is_hwc=False)
