"""Pretrained word vectors."""

from __future__ import annotations

import array
import itertools
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from sporo._core.extension import check

from .. import _arguments as arguments
from .._arguments import DataError
from .._engine.block import Array
from .._engine.draws import Draws
from .._sources.annotations import numbered_text
from ._tokens import TextTransform

__all__ = ["CharNGram", "FastText", "GloVe", "ToVectors", "Vectors"]


class Vectors:
    """A float32 vector for each word. Make it with `from_file`, and apply it with `ToVectors`.

    >>> from pathlib import Path
    >>> _ = Path("words.vec").write_text("cat 1 2\\ndog 3 4\\n")
    >>> ds.text.ToVectors(ds.text.Vectors.from_file("words.vec"))(["dog", "emu"]).tolist()
    [[3.0, 4.0], [0.0, 0.0]]
    """

    _rows: dict[str, int]
    _table: Array

    @classmethod
    def from_file(cls, file_path: arguments.PathLike, max_vectors: int | None = None) -> Self:
        """Read the first `max_vectors` lines, by default all, each of which is a word and then its numbers.

        A first line of two whole numbers gives the number of words and the size of a vector, and is checked. Of two
        lines for one word, the first counts.
        """
        limit, path = check.optional_integer("max_vectors", max_vectors, 0) or None, check.path("file_path", file_path)
        # Only ASCII separates: there are words that hold a no-break space.
        lines = ((number, line.encode().split()) for number, line in numbered_text(path))
        first = next(lines, (1, []))
        has_header = len(first[1]) == 2 and all(map(bytes.isdigit, first[1]))
        size = int(first[1][1]) if has_header else len(first[1]) - 1
        if size < 1:
            raise DataError(f"{path}, line {first[0]}: expected a word and its numbers, with spaces between them.")
        vectors, numbers, count = cls(), array.array("f"), 0
        vectors._rows = {}
        for number, (word, *fields) in itertools.islice(
            lines if has_header else itertools.chain([first], lines), limit
        ):
            try:
                if len(fields) != size:
                    raise ValueError(f"expected a word and {size} numbers, but {len(fields)} fields follow it")
                vector = array.array("f", map(float, fields))
                if not np.isfinite(vector).all():
                    raise ValueError("a number is NaN, or too large for float32")
            except ValueError as error:
                raise DataError(f"{path}, line {number}: {error}.") from None
            numbers.extend(vector)
            vectors._rows.setdefault(word.decode(), count)
            count += 1
        if not count or (has_header and count != min(int(first[1][0]), limit or int(first[1][0]))):
            raise DataError(f"{path} has {count} vectors, but its first line says {int(first[1][0])}.")
        vectors._table = np.frombuffer(numbers, np.float32).reshape(count, size)
        return vectors

    def _find(self, token: str) -> Array | None:
        return self._table[self._rows[token]] if token in self._rows else None


class GloVe(Vectors):
    """The `Vectors` of a file such as `glove.6B.100d.txt`."""


class FastText(Vectors):
    """The `Vectors` of a file such as `wiki.en.vec`. fastText's `.bin` files are not read."""


class CharNGram(Vectors):
    """`Vectors` for runs of 2 to 4 characters, with names such as `2gram-#BEGIN#a`. A word gets its runs' mean."""

    def _find(self, token: str) -> Array | None:
        marked = ["#BEGIN#", *token, "#END#"]
        names = (f"{n}gram-{''.join(marked[i : i + n])}" for n in (2, 3, 4) for i in range(len(marked) - n + 1))
        rows = [self._rows[name] for name in names if name in self._rows]
        return self._table[rows].mean(0) if rows else None


class ToVectors(TextTransform):
    """Replace each token by its vector, along a new last axis.

    A token that `vectors` lacks is tried in lower case if `lower_case_backup`, and then gets `unk_init`, or zeros.
    """

    def __init__(
        self, vectors: Vectors, unk_init: Sequence[float] | None = None, lower_case_backup: bool = False
    ) -> None:
        if not hasattr(check.instance("vectors", vectors, Vectors), "_table"):
            raise check.error(ValueError, "vectors is empty; make it with from_file.")
        self.vectors, self.lower_case_backup = vectors, check.flag("lower_case_backup", lower_case_backup)
        size = vectors._table.shape[1]
        self.unk_init = np.array([0] * size if unk_init is None or not len(unk_init) else unk_init, np.float32)
        if self.unk_init.shape != (size,):
            raise check.error(ValueError, f"unk_init must have {size} numbers, not the shape {self.unk_init.shape}.")

    def _vector(self, token: str) -> Array:
        found = self.vectors._find(token)
        if found is None and self.lower_case_backup:
            found = self.vectors._find(token.lower())
        return self.unk_init if found is None else found

    def _one(self, value: Any, draws: Draws) -> Array:
        vectors = np.array(list(map(self._vector, value.ravel().tolist())), np.float32)
        return vectors.reshape(*value.shape, len(self.unk_init))
