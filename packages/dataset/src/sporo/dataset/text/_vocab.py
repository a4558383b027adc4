"""Vocabularies."""

from __future__ import annotations

import math
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from sporo._core.extension import check

from .. import _arguments as arguments
from .._engine.draws import Draws
from .._sources.lines import Lines, TextFile
from ._tokens import TextTransform, as_text

if TYPE_CHECKING:
    from .._dataset import Dataset

__all__ = ["Lookup", "Vocab"]


def numbered_lines(file: TextFile) -> list[str]:
    """The lines up to the last that is not blank, in a file where there is no doubt about their numbers."""
    lines = list(Lines(file))
    if any(line.endswith("\n") for line in lines):
        for number, line in enumerate(lines[:-1], 1):
            if line.endswith("\r"):
                problem = "a lone carriage return may or may not end this line, which leaves the later ids in doubt."
                raise file.error(number, f"{problem} Remove it, or make it a line break like the others.")
    texts = [line.rstrip("\r\n") for line in lines]
    while texts and texts[-1] not in (" ", "\t") and not texts[-1].strip(" \t\x1a"):  # one space may be a word
        texts.pop()
    if not texts:
        raise arguments.DataError(f"{file.path} has no words.")
    return texts


class Vocab:
    """A table that gives each token an integer id. `Lookup` applies it in a pipeline.

    Make one with `from_list`, `from_dict`, `from_file` or `from_dataset`. Their `special_tokens`, such as "<pad>", get
    the first ids, or the last with `special_first=False`.

    >>> vocab = ds.text.Vocab.from_list(["a", "b"], special_tokens=["<pad>"])
    >>> vocab.tokens_to_ids(["b", "<pad>", "unknown"])
    [2, 0, -1]
    >>> vocab.ids_to_tokens([1, 2])
    ['a', 'b']
    """

    def __init__(self) -> None:
        self._ids: dict[str, int] = {}
        self._tokens: dict[int, str] = {}

    @classmethod
    def from_dict(cls, word_dict: Mapping[str, int]) -> Self:
        """Use the given ids."""
        vocab = cls()
        for token, number in word_dict.items():
            if not isinstance(token, str):
                raise TypeError(f"Vocab: a token must be a str, not {token!r}.")
            vocab._ids[str(token)] = check.integer(f"the id of {token!r}", number, 0, 2**31 - 1)
        vocab._tokens = {number: token for token, number in vocab._ids.items()}
        return vocab

    @classmethod
    def from_list(
        cls, word_list: Sequence[str], special_tokens: Sequence[str] | None = None, special_first: bool = True
    ) -> Self:
        """Number the words in order, after the special tokens or before them."""
        if isinstance(word_list, str) or isinstance(special_tokens, str):
            raise TypeError("Vocab: the words and the special tokens must be lists of str, not one str.")
        first, specials = check.flag("special_first", special_first), special_tokens or ()
        tokens = [*specials, *word_list] if first else [*word_list, *specials]
        if repeated := [token for token, count in Counter(tokens).items() if count > 1]:
            raise arguments.DataError(f"Vocab: the token {repeated[0]!r} is given more than once.")
        return cls.from_dict({token: number for number, token in enumerate(tokens)})

    @classmethod
    def from_file(
        cls,
        file_path: arguments.PathLike,
        delimiter: str = "",
        vocab_size: int | None = None,
        special_tokens: Sequence[str] | None = None,
        special_first: bool = True,
        *,
        encoding: str | None = None,
    ) -> Self:
        """Take a word from each of the first `vocab_size` lines: the whole line, or its part before `delimiter`.

        Every line has an id, so an empty one stands for the word "", unless only empty lines follow it.
        """
        limit = None if vocab_size == -1 else check.optional_integer("vocab_size", vocab_size)
        file = TextFile(os.fspath(file_path), encoding)
        lines: dict[str, int] = {}
        for number, text in enumerate(numbered_lines(file)[:limit], 1):
            word = text
            if delimiter:  # which may be a word too
                word = delimiter if text.startswith(2 * delimiter) else text.partition(delimiter)[0]
            word = word.rstrip(" \t") or word  # an invisible space would hide the word from every Lookup
            if word in lines:
                raise file.error(number, f"the word {word!r} is on line {lines[word]} too, and can have only one id.")
            lines[word] = number
        return cls.from_list(list(lines), special_tokens, special_first)

    @classmethod
    def from_dataset(
        cls,
        dataset: Dataset,
        columns: arguments.Names | None = None,
        freq_range: tuple[int | None, int | None] | None = None,
        top_k: int | None = None,
        special_tokens: Sequence[str] | None = None,
        special_first: bool = True,
    ) -> Self:
        """Take the `top_k` most frequent tokens whose counts are in `freq_range`. Ties go in alphabetical order."""
        call, (low, high) = "Vocab.from_dataset", freq_range or (None, None)
        least, most = check.interval("freq_range", (low or 0, math.inf if high is None else high), 0)
        top_k = check.optional_integer("top_k", top_k)
        counts: Counter[str] = Counter()
        for row in dataset.create_tuple_iterator(columns, num_epochs=1, output_numpy=True):
            for cell in row:
                counts.update(as_text(call, cell).ravel().tolist())
        words = [
            word for word, count in counts.items() if least <= count <= most and word not in (special_tokens or ())
        ]
        return cls.from_list(
            sorted(words, key=lambda word: (-counts[word], word))[:top_k], special_tokens, special_first
        )

    def vocab(self) -> dict[str, int]:
        """The id of every token."""
        return dict(self._ids)

    def tokens_to_ids(self, tokens: Any) -> int | list[int]:
        """The id of each token, or -1 for an unknown one. A single token gives an int, even from a list."""
        ids = [self._ids.get(token, -1) for token in as_text("tokens_to_ids", tokens).ravel().tolist()]
        return ids[0] if len(ids) == 1 else ids

    def ids_to_tokens(self, ids: Any) -> str | list[str]:
        """The token of each id, or "" for an unknown one. A single id gives a str, even from a list."""
        tokens = [self._tokens.get(check.integer("an id", id_, 0), "") for id_ in np.ravel(ids).tolist()]
        return tokens[0] if len(tokens) == 1 else tokens


class Lookup(TextTransform):
    """Replace each token by its id in `vocab`. The result has the shape of the input and the type `data_type`.

    A token that is not in the vocabulary gets the id of `unknown_token`. Without one, it is an error.

    >>> vocab = ds.text.Vocab.from_list(["cat", "dog"], special_tokens=["<unk>"])
    >>> ds.text.Lookup(vocab, unknown_token="<unk>")(["dog", "eel", "cat"]).tolist()
    [2, 0, 1]
    """

    def __init__(self, vocab: Vocab, unknown_token: str | None = None, data_type: Any = np.int32) -> None:
        if not isinstance(vocab, Vocab):
            raise TypeError(f"Lookup: vocab must be a Vocab, not {type(vocab).__name__}.")
        if unknown_token is not None and unknown_token not in vocab._ids:
            raise arguments.DataError(f"Lookup: unknown_token {unknown_token!r} is not in the vocabulary.")
        self.vocab, self.data_type = vocab, arguments.dtype("Lookup", data_type)
        self._unknown = None if unknown_token is None else vocab._ids[unknown_token]

    def _one(self, value: Any, draws: Draws) -> Any:
        tokens = value.ravel().tolist()
        ids = [self.vocab._ids.get(token, self._unknown) for token in tokens]
        if None in ids:
            raise arguments.DataError(
                f"Lookup: {tokens[ids.index(None)]!r} is not in the vocabulary; pass unknown_token."
            )
        return np.array(ids, self.data_type).reshape(value.shape)
