"""Read and write MindRecord files."""

from sporo._core.extension import publish as _publish

from ._converters import FAILED, SUCCESS, Cifar10ToMR, Cifar100ToMR, ImageNetToMR, MnistToMR
from ._reader import FileReader
from ._writer import FileWriter

__all__ = [
    "FAILED", "SUCCESS", "Cifar10ToMR", "Cifar100ToMR", "FileReader", "FileWriter", "ImageNetToMR",
    "MnistToMR",
]  # fmt: skip

_publish(__name__)
