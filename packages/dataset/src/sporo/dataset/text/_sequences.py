"""Windows over sequences of tokens, and cutting a pair of them to length."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from sporo._core.extension import check

from .._engine.block import Array, Row
from .._engine.draws import Draws
from .._engine.transform import Transform
from ._tokens import TextTransform

__all__ = ["Ngram", "SlidingWindow", "TruncateSequencePair"]


def one_sequence(call: str, value: Array) -> Array:
    if value.ndim != 1:
        raise ValueError(
            f"{call}: expected one sequence, not shape {value.shape}; put it after tokenizing, before batch."
        )
    return value


class Ngram(TextTransform):
    """Join each run of `n` tokens, for each `n` in turn. A pad is (token, count), of which up to `n - 1` are used.

    A sequence too short for one run gives an empty string.

    >>> ds.text.Ngram(2, left_pad=("<s>", 1))(["a", "b"]).tolist()
    ['<s> a', 'a b']
    """

    def __init__(
        self,
        n: int | Sequence[int],
        left_pad: tuple[str, int] = ("", 0),
        right_pad: tuple[str, int] = ("", 0),
        separator: str = " ",
    ) -> None:
        self.n = [check.integer("n", size, 1) for size in (n if isinstance(n, list | tuple) and n else [n])]
        self.left_pad, self.right_pad = self._pad("left_pad", left_pad), self._pad("right_pad", right_pad)
        self.separator = check.text("separator", separator)

    def _pad(self, name: str, pad: Any) -> list[str]:
        if not isinstance(pad, list | tuple) or len(pad) != 2 or not isinstance(pad[0], str):
            raise ValueError(f"Ngram: {name} must be (token, count), not {pad!r}.")
        return [pad[0]] * min(check.integer(f"the count in {name}", pad[1], 0), max(self.n))

    def _one(self, value: Any, draws: Draws) -> Any:
        grams = []
        for n in self.n:
            tokens = [*self.left_pad[: n - 1], *one_sequence("Ngram", value).tolist(), *self.right_pad[: n - 1]]
            grams += [self.separator.join(tokens[start : start + n]) for start in range(len(tokens) - n + 1)] or [""]
        return np.array(grams)


class SlidingWindow(Transform):
    """Each run of `width` items of a sequence, as the rows of a matrix. A shorter sequence gives an empty array."""

    def __init__(self, width: int, axis: int = 0) -> None:
        self.width = check.integer("width", width, 1)
        check.integer("axis", axis, -1, 0)

    def _one(self, value: Any, draws: Draws) -> Any:
        if len(one_sequence("SlidingWindow", value)) < self.width:
            return value[:0]
        return np.lib.stride_tricks.sliding_window_view(value, self.width).copy()


class TruncateSequencePair(Transform):
    """Shorten two sequences to `max_length` together, by cutting the end of the longer; at a tie, of the second."""

    def __init__(self, max_length: int) -> None:
        self.max_length = check.integer("max_length", max_length, 0)

    def _row(self, row: Row, draws: Draws) -> Row:
        if len(row) != 2:
            raise ValueError(f"{self._name}: takes two columns, not {len(row)}.")
        first, second = (one_sequence(self._name, self._accept(value)) for value in row)
        second = second[: max(self.max_length // 2, self.max_length - len(first))]
        return first[: self.max_length - len(second)], second
