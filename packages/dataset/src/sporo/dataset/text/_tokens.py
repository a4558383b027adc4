"""Tokenizers, and transforms of token sequences."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from sporo._core.extension import check

from .. import _arguments as arguments
from .._engine.block import Array, Row, as_cell
from .._engine.draws import Draws
from .._engine.transform import Transform

__all__ = ["AddToken", "PythonTokenizer", "ToNumber", "Truncate", "UnicodeCharTokenizer", "WhitespaceTokenizer"]

Span = tuple[str, int, int]  # a token, its first byte and its end


def as_text(call: str, value: Any) -> Array:
    array = as_cell(value, copy=False)
    if array.size and array.dtype.kind not in "US":
        raise ValueError(f"{call}: expected text, not {array.dtype}.")
    return np.char.decode(array, "utf-8") if array.dtype.kind == "S" else array.astype(str, copy=False)


class TextTransform(Transform):
    def _accept(self, value: Any) -> Any:
        return as_text(self._name, value)


def sequence(call: str, value: Array) -> Array:
    if value.ndim not in (1, 2):
        raise ValueError(f"{call}: expected a sequence of tokens or a batch of them, not shape {value.shape}.")
    return value


class Tokenizer(TextTransform):
    """Makes a column of tokens from one string; `with_offsets` adds their starts and ends, in UTF-8 bytes."""

    def __init__(self, with_offsets: bool = False) -> None:
        self.with_offsets = check.flag("with_offsets", with_offsets)

    def _spans(self, text: str) -> list[Span]:
        raise NotImplementedError

    def _text(self, row: Row) -> str:
        if len(row) != 1 or (value := self._accept(row[0])).ndim:
            raise ValueError(f"{self._name}: expected one string; tokenize before batch.")
        return value.item()

    def _row(self, row: Row, draws: Draws) -> Row:
        return self._columns(self._spans(self._text(row)))

    def _columns(self, spans: list[Span]) -> Row:
        tokens, *offsets = zip(*(spans or [("", 0, 0)]), strict=True)
        return np.array(tokens), *(np.array(column, np.uint32) for column in offsets if self.with_offsets)


def byte_spans(text: str, places: Iterable[tuple[int, int]]) -> list[Span]:
    """The tokens between pairs of character positions."""
    offsets = list(itertools.accumulate((len(character.encode()) for character in text), initial=0))
    return [(text[start:end], offsets[start], offsets[end]) for start, end in places if start < end]


class WhitespaceTokenizer(Tokenizer):
    """Split one string into an array of tokens at spaces, tabs and line breaks.

    Use it before `batch`. A string with no token gives `[""]`. With `with_offsets`, it gives two more columns: where
    each token starts and ends, counted in UTF-8 bytes.

    >>> ds.text.WhitespaceTokenizer()("to be,  or").tolist()
    ['to', 'be,', 'or']
    >>> [column.tolist() for column in ds.text.WhitespaceTokenizer(with_offsets=True)("to be")]
    [['to', 'be'], [0, 3], [2, 5]]
    """

    _token = re.compile(r"\S+")

    def _row(self, row: Row, draws: Draws) -> Row:
        text = self._text(row)
        if not self.with_offsets:
            return (np.array(self._token.findall(text) or [""]),)
        return self._columns(byte_spans(text, (match.span() for match in self._token.finditer(text))))


class UnicodeCharTokenizer(WhitespaceTokenizer):
    """Split a string into its characters."""

    _token = re.compile(".", re.DOTALL)


class PythonTokenizer(TextTransform):
    """Split a string into an array of tokens with `tokenizer`, your own function from a str to a list of them.

    >>> ds.text.PythonTokenizer(lambda line: line.split("-"))("well-known").tolist()
    ['well', 'known']
    """

    _runs_python = True

    def __init__(self, tokenizer: Callable[[str], Sequence[str]]) -> None:
        self.tokenizer = check.function("tokenizer", tokenizer)

    def _one(self, value: Any, draws: Draws) -> Any:
        tokens = [np.array(self.tokenizer(text), str) for text in value.ravel().tolist()]
        return np.stack(tokens).reshape(value.shape + tokens[0].shape)


class AddToken(TextTransform):
    """Put `token` at the start of a sequence of tokens, or with `begin=False` at its end.

    The input is text of shape (n,), or a batch of shape (batch, n), so use it before `Lookup`.

    >>> ds.text.AddToken("<end>", begin=False)(["a", "b"]).tolist()
    ['a', 'b', '<end>']
    """

    def __init__(self, token: str, begin: bool = True) -> None:
        if not isinstance(token, str):
            raise TypeError(f"AddToken: token must be a str, not {token!r}.")
        self.token, self.begin = token, check.flag("begin", begin)

    def _one(self, value: Any, draws: Draws) -> Any:
        extra = np.full((*sequence("AddToken", value).shape[:-1], 1), self.token)
        return np.concatenate([extra, value] if self.begin else [value, extra], axis=-1)


class Truncate(Transform):
    """Keep the first `max_seq_len` items of a sequence of tokens or ids. A shorter sequence stays as it is.

    The input has shape (n,), or (batch, n) for a batch. To pad short sequences too, use `transforms.PadEnd`.

    >>> ds.text.Truncate(2)(["a", "b", "c"]).tolist()
    ['a', 'b']
    """

    def __init__(self, max_seq_len: int) -> None:
        self.max_seq_len = check.integer("max_seq_len", max_seq_len, 1)

    def _one(self, value: Any, draws: Draws) -> Any:
        return sequence("Truncate", value)[..., : self.max_seq_len]


class ToNumber(TextTransform):
    """Read each string as a number of `data_type`."""

    def __init__(self, data_type: Any) -> None:
        self.data_type = arguments.dtype("ToNumber", data_type)
        if self.data_type.kind not in "iuf":
            raise TypeError(f"ToNumber: data_type must be an integer or float type, not {data_type}.")

    def _one(self, value: Any, draws: Draws) -> Any:
        return value.astype(self.data_type)
