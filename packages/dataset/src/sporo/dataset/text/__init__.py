"""Text transforms and vocabularies."""

from typing import TYPE_CHECKING as _TYPE_CHECKING

from sporo._imports import lazy_names as _lazy_names

from ._tokens import AddToken, PythonTokenizer, ToNumber, Truncate, UnicodeCharTokenizer, WhitespaceTokenizer
from ._vocab import Lookup, Vocab

__all__ = [
    "AddToken",
    "Lookup",
    "PythonTokenizer",
    "ToNumber",
    "Truncate",
    "UnicodeCharTokenizer",
    "Vocab",
    "WhitespaceTokenizer",
]

if not _TYPE_CHECKING:
    __getattr__ = _lazy_names(__name__)
