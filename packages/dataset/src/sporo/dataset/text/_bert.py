"""BERT's tokenizers (Devlin et al., 2019)."""

from __future__ import annotations

import functools
import re
import string
import unicodedata

from sporo._core.extension import check

from .._engine.block import Row
from .._engine.draws import Draws
from ._tokens import Span, Tokenizer
from ._unicode import NormalizeForm, fold, normalize, split
from ._vocab import Vocab

__all__ = ["BasicTokenizer", "BertTokenizer", "WordpieceTokenizer"]

SPECIAL = r"\[(?:CLS|SEP|UNK|PAD|MASK|unused\d+)\]"
IDEOGRAPHS = r"\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0002a6df\U0002a700-\U0002ceaf\U0002f800-\U0002fa1f"
LAST_PUNCTUATION = 0x1FFFF  # the higher planes have none


@functools.cache
def single_characters() -> str:
    """A pattern for the characters that are always tokens by themselves."""
    marks = (chr(code) for code in range(LAST_PUNCTUATION) if unicodedata.category(chr(code))[0] == "P")
    return f"[{re.escape(string.punctuation + ''.join(marks))}{IDEOGRAPHS}]"


class BasicTokenizer(Tokenizer):
    """Split a string at white space, and around punctuation and Chinese characters.

    `lower_case` folds case and drops accents, in place of `normalization_form`. `preserve_unused_token` keeps tokens
    such as `[CLS]` whole. Offsets count the bytes of the text after those changes.

    >>> ds.text.BasicTokenizer(lower_case=True)("[CLS] Olé, 中文").tolist()
    ['[CLS]', 'ole', ',', '中', '文']
    """

    def __init__(
        self,
        lower_case: bool = False,
        keep_whitespace: bool = False,
        normalization_form: NormalizeForm = NormalizeForm.NONE,
        preserve_unused_token: bool = True,
        with_offsets: bool = False,
    ) -> None:
        super().__init__(with_offsets)
        self.lower_case = check.flag("lower_case", lower_case)
        self.normalization_form = check.member("normalization_form", normalization_form, NormalizeForm)
        self.preserve_unused_token = check.flag("preserve_unused_token", preserve_unused_token)
        self._delimiter = re.compile("|".join([SPECIAL] * self.preserve_unused_token + [r"\s+", single_characters()]))
        self._kept = re.compile("(?s).+" if check.flag("keep_whitespace", keep_whitespace) else r"\S+")

    def _spans(self, text: str) -> list[Span]:
        if self.lower_case:
            parts = re.split(f"({SPECIAL})", text) if self.preserve_unused_token else [text]
            text = "".join(part if i % 2 else fold(part) for i, part in enumerate(parts))
            text = "".join(c for c in normalize(text, NormalizeForm.NFD) if unicodedata.category(c) != "Mn")
        else:
            text = normalize(text, self.normalization_form)
        text = "".join(" " if unicodedata.category(c) in ("Cc", "Cf") else c for c in text)
        return split(text, self._delimiter, self._kept)


class WordpieceTokenizer(Tokenizer):
    """Split each word into the longest pieces in `vocab`, from the left. Later pieces start with `suffix_indicator`.

    A word that cannot be split, or is longer than `max_bytes_per_token`, becomes `unknown_token`; if that is empty, it
    stays as it is. Offsets count from the start of each word.
    """

    def __init__(
        self,
        vocab: Vocab,
        suffix_indicator: str = "##",
        max_bytes_per_token: int = 100,
        unknown_token: str = "[UNK]",
        with_offsets: bool = False,
    ) -> None:
        super().__init__(with_offsets)
        if not isinstance(vocab, Vocab):
            raise TypeError(f"{self._name}: vocab must be a Vocab, not {type(vocab).__name__}.")
        self.vocab, self.suffix_indicator = vocab, check.text("suffix_indicator", suffix_indicator)
        self.max_bytes_per_token = check.integer("max_bytes_per_token", max_bytes_per_token, 0)
        self.unknown_token = check.text("unknown_token", unknown_token)

    def _row(self, row: Row, draws: Draws) -> Row:
        if len(row) != 1 or (words := self._accept(row[0])).ndim > 1:
            raise ValueError(f"{self._name}: expected one word or one sequence of them; tokenize before batch.")
        return self._columns([span for word in words.ravel().tolist() for span in self._spans(word)])

    def _spans(self, text: str) -> list[Span]:
        unknown = [(self.unknown_token or text, 0, size := len(text.encode()))]
        if size > self.max_bytes_per_token:
            return unknown
        spans, offset, prefix = [], 0, ""
        while text:
            end = next((end for end in range(len(text), 0, -1) if prefix + text[:end] in self.vocab._ids), 0)
            if not end:
                return unknown
            spans.append((prefix + text[:end], offset, offset := offset + len(text[:end].encode())))
            text, prefix = text[end:], self.suffix_indicator
        return spans


class BertTokenizer(BasicTokenizer):
    """`BasicTokenizer`, then `WordpieceTokenizer` on each word."""

    def __init__(
        self,
        vocab: Vocab,
        suffix_indicator: str = "##",
        max_bytes_per_token: int = 100,
        unknown_token: str = "[UNK]",
        lower_case: bool = False,
        keep_whitespace: bool = False,
        normalization_form: NormalizeForm = NormalizeForm.NONE,
        preserve_unused_token: bool = True,
        with_offsets: bool = False,
    ) -> None:
        super().__init__(lower_case, keep_whitespace, normalization_form, preserve_unused_token, with_offsets)
        self._wordpiece = WordpieceTokenizer(vocab, suffix_indicator, max_bytes_per_token, unknown_token)

    def _spans(self, text: str) -> list[Span]:
        words = super()._spans(text)
        return [(piece, at + a, at + b) for word, at, _ in words for piece, a, b in self._wordpiece._spans(word)]
