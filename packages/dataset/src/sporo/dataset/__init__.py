"""Data pipelines: a source, then steps such as `map`, `shuffle` and `batch`."""

from typing import TYPE_CHECKING as _TYPE_CHECKING

from sporo._imports import lazy_names as _lazy_names

from . import config, text, transforms, vision
from ._dataset import Dataset
from ._dataset import zip_datasets as zip
from ._engine.batching import BatchInfo
from ._samplers import (
    DistributedSampler,
    IterSampler,
    PKSampler,
    RandomSampler,
    Sampler,
    SequentialSampler,
    Shuffle,
    SubsetRandomSampler,
    SubsetSampler,
    WeightedRandomSampler,
)
from ._sources.binary import Cifar10Dataset, Cifar100Dataset, FashionMnistDataset, KMnistDataset, MnistDataset
from ._sources.images import ImageFolderDataset
from ._sources.mindrecord import MindDataset
from ._sources.python import GeneratorDataset, NumpySlicesDataset
from ._sources.text import CSVDataset, TextFileDataset

__all__ = [
    "BatchInfo",
    "CSVDataset",
    "Cifar10Dataset",
    "Cifar100Dataset",
    "Dataset",
    "DistributedSampler",
    "FashionMnistDataset",
    "GeneratorDataset",
    "ImageFolderDataset",
    "IterSampler",
    "KMnistDataset",
    "MindDataset",
    "MnistDataset",
    "NumpySlicesDataset",
    "PKSampler",
    "RandomSampler",
    "Sampler",
    "SequentialSampler",
    "Shuffle",
    "SubsetRandomSampler",
    "SubsetSampler",
    "TextFileDataset",
    "WeightedRandomSampler",
    "config",
    "text",
    "transforms",
    "vision",
    "zip",
]

if not _TYPE_CHECKING:
    __getattr__ = _lazy_names(__name__)
