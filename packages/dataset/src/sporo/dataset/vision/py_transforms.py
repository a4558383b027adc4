"""The image transforms under their MindSpore 1.x names. This `Normalize` takes CHW and this `Decode` gives PIL."""

from typing import TYPE_CHECKING as _TYPE_CHECKING

from sporo._imports import lazy_names as _lazy_names

from . import (
    HWC2CHW,
    AutoContrast,
    Border,
    CenterCrop,
    Equalize,
    Grayscale,
    Inter,
    Invert,
    MixUp,
    Pad,
    RandomAffine,
    RandomColor,
    RandomColorAdjust,
    RandomCrop,
    RandomErasing,
    RandomGrayscale,
    RandomHorizontalFlip,
    RandomResizedCrop,
    RandomRotation,
    RandomSharpness,
    RandomVerticalFlip,
    Resize,
    ToPIL,
    ToTensor,
    ToType,
)
from ._legacy import Cutout, Decode, Normalize

__all__ = [
    "HWC2CHW",
    "AutoContrast",
    "Border",
    "CenterCrop",
    "Cutout",
    "Decode",
    "Equalize",
    "Grayscale",
    "Inter",
    "Invert",
    "MixUp",
    "Normalize",
    "Pad",
    "RandomAffine",
    "RandomColor",
    "RandomColorAdjust",
    "RandomCrop",
    "RandomErasing",
    "RandomGrayscale",
    "RandomHorizontalFlip",
    "RandomResizedCrop",
    "RandomRotation",
    "RandomSharpness",
    "RandomVerticalFlip",
    "Resize",
    "ToPIL",
    "ToTensor",
    "ToType",
]

if not _TYPE_CHECKING:
    __getattr__ = _lazy_names(__name__)
