"""Read and write MindRecord files."""

from sporo._core.extension import publish as _publish

from ._reader import FileReader
from ._writer import FileWriter

__all__ = ["FileReader", "FileWriter"]

_publish(__name__)
