"""Image transforms. Images are NumPy arrays with their channels last, or PIL images."""

from typing import TYPE_CHECKING as _TYPE_CHECKING

from sporo._imports import lazy_names as _lazy_names

from ._base import Border, Inter
from ._colour import (
    AutoContrast,
    Equalize,
    GaussianBlur,
    Grayscale,
    HsvToRgb,
    Invert,
    RandomColor,
    RandomColorAdjust,
    RandomGrayscale,
    RandomPosterize,
    RandomSharpness,
    RandomSolarize,
    RgbToHsv,
)
from ._decode import Decode, RandomCropDecodeResize
from ._geometry import (
    CenterCrop,
    Crop,
    HorizontalFlip,
    Pad,
    RandomCrop,
    RandomHorizontalFlip,
    RandomResizedCrop,
    RandomVerticalFlip,
    Resize,
    VerticalFlip,
)
from ._mixing import CutMixBatch, CutOut, ImageBatchFormat, MixUp, MixUpBatch, RandomErasing
from ._policies import AutoAugment, AutoAugmentPolicy, RandAugment
from ._values import HWC2CHW, Normalize, Rescale, ToNumpy, ToPIL, ToTensor, ToType
from ._warp import RandomAffine, RandomRotation, Rotate

__all__ = [
    "HWC2CHW",
    "AutoAugment",
    "AutoAugmentPolicy",
    "AutoContrast",
    "Border",
    "CenterCrop",
    "Crop",
    "CutMixBatch",
    "CutOut",
    "Decode",
    "Equalize",
    "GaussianBlur",
    "Grayscale",
    "HorizontalFlip",
    "HsvToRgb",
    "ImageBatchFormat",
    "Inter",
    "Invert",
    "MixUp",
    "MixUpBatch",
    "Normalize",
    "Pad",
    "RandAugment",
    "RandomAffine",
    "RandomColor",
    "RandomColorAdjust",
    "RandomCrop",
    "RandomCropDecodeResize",
    "RandomErasing",
    "RandomGrayscale",
    "RandomHorizontalFlip",
    "RandomPosterize",
    "RandomResizedCrop",
    "RandomRotation",
    "RandomSharpness",
    "RandomSolarize",
    "RandomVerticalFlip",
    "Rescale",
    "Resize",
    "RgbToHsv",
    "Rotate",
    "ToNumpy",
    "ToPIL",
    "ToTensor",
    "ToType",
    "VerticalFlip",
]

if not _TYPE_CHECKING:
    __getattr__ = _lazy_names(__name__)
