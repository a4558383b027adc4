"""Read and write MindRecord files."""

from typing import TYPE_CHECKING

from sporo._imports import lazy_names

from ._reader import FileReader
from ._writer import FileWriter

__all__ = ["FileReader", "FileWriter"]

if not TYPE_CHECKING:
    __getattr__ = lazy_names(__name__)
