"""Data pipelines: a source, then steps such as `map`, `shuffle` and `batch`."""

from sporo._mindspore import publish as _publish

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
from ._sources.cityscapes import CityscapesDataset
from ._sources.coco import CocoDataset
from ._sources.images import ImageFolderDataset
from ._sources.manifest import ManifestDataset
from ._sources.mindrecord import MindDataset
from ._sources.python import GeneratorDataset, NumpySlicesDataset
from ._sources.synthetic import FakeImageDataset, PaddedDataset, RandomDataset, Schema
from ._sources.tables.dataset import CSVDataset
from ._sources.text import TextFileDataset
from ._sources.voc import VOCDataset

__all__ = [
    "BatchInfo",
    "CSVDataset",
    "Cifar10Dataset",
    "Cifar100Dataset",
    "CityscapesDataset",
    "CocoDataset",
    "Dataset",
    "DistributedSampler",
    "FakeImageDataset",
    "FashionMnistDataset",
    "GeneratorDataset",
    "ImageFolderDataset",
    "IterSampler",
    "KMnistDataset",
    "ManifestDataset",
    "MindDataset",
    "MnistDataset",
    "NumpySlicesDataset",
    "PKSampler",
    "PaddedDataset",
    "RandomDataset",
    "RandomSampler",
    "Sampler",
    "Schema",
    "SequentialSampler",
    "Shuffle",
    "SubsetRandomSampler",
    "SubsetSampler",
    "TextFileDataset",
    "VOCDataset",
    "WeightedRandomSampler",
    "config",
    "text",
    "transforms",
    "vision",
    "zip",
]

_publish(__name__)
