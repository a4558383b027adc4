"""Text transforms and vocabularies."""

from typing import TYPE_CHECKING

from sporo._imports import lazy_names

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

if not TYPE_CHECKING:
    __getattr__ = lazy_names(__name__)
