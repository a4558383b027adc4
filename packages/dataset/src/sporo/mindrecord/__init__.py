"""Read and write MindRecord files."""

from typing import TYPE_CHECKING as _TYPE_CHECKING

from sporo._mindspore import lazy_names as _lazy_names

from ._reader import FileReader
from ._writer import FileWriter

__all__ = ["FileReader", "FileWriter"]

if not _TYPE_CHECKING:
    __getattr__ = _lazy_names(__name__)
