"""Encodings, normal forms, and changes by regular expression."""

from __future__ import annotations

import enum
import re
import unicodedata
from typing import Any

import numpy as np

from sporo._core.extension import check

from .._engine.block import Array
from .._engine.draws import Draws
from ._tokens import Span, TextTransform, Tokenizer, byte_spans

__all__ = ["CaseFold", "NormalizeForm", "NormalizeUTF8", "RegexReplace", "RegexTokenizer", "to_bytes", "to_str"]

# Unicode's Default_Ignorable_Code_Point property, which unicodedata does not have.
IGNORABLE = re.compile(
    r"[\xad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b-\u200f\u202a-\u202e\u2060-\u206f\u3164\ufe00-\ufe0f"
    r"\ufeff\uffa0\ufff0-\ufff8\U0001bca0-\U0001bca3\U0001d173-\U0001d17a\U000e0000-\U000e0fff]"
)
ICU_SETS = re.compile(r"(?<!\\)(\[:\^?\w+:\]|\](&&|--)\[|&&\[)")  # Python would read these as plain characters


class NormalizeForm(enum.IntEnum):
    """Unicode's normal forms, or NONE to leave text as it is."""

    NONE = 0
    NFC = 1
    NFKC = 2
    NFD = 3
    NFKD = 4


def normalize(text: str, form: NormalizeForm) -> str:
    return unicodedata.normalize(form.name, text) if form else text  # type: ignore[arg-type]


def fold(text: str) -> str:
    return normalize(IGNORABLE.sub("", normalize(text, NormalizeForm.NFKC).casefold()), NormalizeForm.NFKC)


def strings(call: str, array: Any) -> Array:
    if not isinstance(array, np.ndarray) or array.dtype.kind not in "US":
        raise TypeError(f"{call}: array must be a NumPy array of str or bytes, not {array!r:.80}.")
    return array


def to_str(array: Array, encoding: str = "utf8") -> Array:
    """Decode an array of bytes. An array of str is returned as it is."""
    return array if strings("to_str", array).dtype.kind == "U" else np.char.decode(array, encoding)


def to_bytes(array: Array, encoding: str = "utf8") -> Array:
    """Encode an array of str. An array of bytes is returned as it is."""
    return array if strings("to_bytes", array).dtype.kind == "S" else np.char.encode(array, encoding)


class Rewriting(TextTransform):
    """Changes each string of an array by itself."""

    def _rewrite(self, text: str) -> str:
        raise NotImplementedError

    def _one(self, value: Any, draws: Draws) -> Any:
        return np.array([self._rewrite(text) for text in value.ravel().tolist()], str).reshape(value.shape)


class CaseFold(Rewriting):
    """Fold case, apply NFKC and drop invisible characters, so that strings which read alike compare equal.

    >>> ds.text.CaseFold()(["Straße"]).tolist()
    ['strasse']
    """

    def _rewrite(self, text: str) -> str:
        return fold(text)


class NormalizeUTF8(Rewriting):
    """Put each string in a Unicode normal form."""

    def __init__(self, normalize_form: NormalizeForm = NormalizeForm.NFKC) -> None:
        self.normalize_form = check.member("normalize_form", normalize_form, NormalizeForm)

    def _rewrite(self, text: str) -> str:
        return normalize(text, self.normalize_form)


def compiled(call: str, name: str, pattern: str) -> re.Pattern[str]:
    try:
        if found := ICU_SETS.search(check.text(name, pattern)):
            raise re.error(f"{found[0]} is ICU's syntax")
        return re.compile(pattern)
    except re.error as error:
        raise ValueError(f"{call}: {name} {pattern!r} is not a pattern of Python's re module: {error}.") from None


class RegexReplace(Rewriting):
    """Replace each match of a Python `pattern`, or only the first. In `replace`, `$1` or `${name}` is a group."""

    def __init__(self, pattern: str, replace: str, replace_all: bool = True) -> None:
        self.pattern = compiled("RegexReplace", "pattern", pattern)
        self.replace_all = check.flag("replace_all", replace_all)
        parts = r"(?s)\$(?:(\d+)|\{(\w+)\})?|\\u([0-9a-fA-F]{4})|\\(.?)"
        self._template = re.sub(parts, self._translate, check.text("replace", replace))

    def _translate(self, match: re.Match[str]) -> str:
        """One group or escape of the replacement, as `re` writes it."""
        number, name, code, escaped = match.groups()
        if match[0][0] == "\\":
            return (chr(int(code, 16)) if code else escaped).replace("\\", r"\\")
        if name not in self.pattern.groupindex and not (number and int(number) <= self.pattern.groups):
            raise ValueError(rf"RegexReplace: {match[0]} in replace is no group of the pattern; write \$ for a dollar.")
        return rf"\g<{number or name}>"

    def _rewrite(self, text: str) -> str:
        return self.pattern.sub(self._template, text, 0 if self.replace_all else 1)


def split(text: str, delimiter: re.Pattern[str], kept: re.Pattern[str]) -> list[Span]:
    places, start = [], 0
    for match in delimiter.finditer(text):
        places.append((start, match.start()))
        if kept.fullmatch(match[0]):
            places.append(match.span())
        start = match.end()
    return byte_spans(text, [*places, (start, len(text))])


class RegexTokenizer(Tokenizer):
    """Split a string where a Python pattern matches. A delimiter that matches `keep_delim_pattern` is a token too."""

    def __init__(self, delim_pattern: str, keep_delim_pattern: str = "", with_offsets: bool = False) -> None:
        super().__init__(with_offsets)
        self._delimiter = compiled(self._name, "delim_pattern", delim_pattern)
        self._kept = compiled(self._name, "keep_delim_pattern", keep_delim_pattern)

    def _spans(self, text: str) -> list[Span]:
        return split(text, self._delimiter, self._kept)
