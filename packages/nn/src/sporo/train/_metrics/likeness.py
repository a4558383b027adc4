"""How alike texts or vectors are, and which parts of an image a prediction rests on."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from sporo._core.extension import check
from sporo.common import Tensor
from sporo.train._metrics.base import Metric, rearrange_inputs


class BleuScore(Metric):
    """BLEU over all sentences. `update` takes tokenised candidates, and a list of references for each.

    `smooth` adds one to both counts of each n-gram precision.

    >>> train.BleuScore(1)([["a", "cat", "sat", "up"]], [[["a", "cat", "lay", "down"]]])
    0.5
    """

    _higher_is_better = True

    def __init__(self, n_gram: int = 4, smooth: bool = False) -> None:
        self.n_gram, self.smooth = (
            check.choice("n_gram", n_gram, (1, 2, 3, 4)),
            check.flag("smooth", smooth),
        )
        self.clear()

    def clear(self) -> None:
        self._matched, self._offered = np.zeros(self.n_gram), np.zeros(self.n_gram)
        self._sentences = self._reference_length = 0

    @rearrange_inputs
    def update(self, *inputs: Any) -> None:
        if len(inputs) != 2 or len(inputs[0]) != len(inputs[1]) or not all(map(len, inputs[1])):
            raise ValueError("BleuScore: update takes the candidates, and as many lists of one or more references.")
        for candidate, references in zip(*inputs, strict=True):
            self._sentences += 1
            self._reference_length += min(map(len, references), key=lambda length: abs(length - len(candidate)))
            for size in range(1, self.n_gram + 1):
                offered, allowed = _grams(candidate, size), Counter[Any]()
                for reference in references:
                    allowed |= _grams(reference, size)
                self._matched[size - 1] += (offered & allowed).total()
                self._offered[size - 1] += offered.total()

    def eval(self) -> float:
        self._require_data(self._sentences)
        if not self._matched[0] or not (self.smooth or self._matched.all()):
            return 0.0
        precisions = (self._matched + self.smooth) / (self._offered + self.smooth)
        return math.exp(min(1 - self._reference_length / self._offered[0], 0) + np.log(precisions).mean())


def _grams(words: Any, size: int) -> Counter[Any]:
    words = words.tolist() if isinstance(words, Tensor) else list(words)
    return Counter(tuple(words[start : start + size]) for start in range(len(words) - size + 1))


class CosineSimilarity(Metric):
    """The "cosine" or "dot" product of every pair of rows of all batches, or each row's "sum" or "mean" of them.

    >>> train.CosineSimilarity("dot")(np.array([[1, 0], [2, 1]])).tolist()
    [[0.0, 2.0], [2.0, 0.0]]
    """

    def __init__(self, similarity: str = "cosine", reduction: str = "none", zero_diagonal: bool = True) -> None:
        self.similarity = check.choice("similarity", similarity, ("cosine", "dot"))
        self.reduction = check.choice("reduction", reduction, ("none", "sum", "mean"))
        self.zero_diagonal = check.flag("zero_diagonal", zero_diagonal)
        self.clear()

    def clear(self) -> None:
        self._batches: list[np.ndarray] = []

    @rearrange_inputs
    def update(self, *inputs: Any) -> None:
        if len(inputs) != 1 or (rows := self._convert_data(inputs[0])).ndim != 2:
            raise ValueError("CosineSimilarity: update takes one matrix, whose rows it compares.")
        self._batches.append(rows.astype(np.float64))

    def eval(self) -> np.ndarray:
        self._require_data(sum(map(len, self._batches)))
        rows = np.concatenate(self._batches)
        lengths = np.linalg.norm(rows, axis=1, keepdims=True) if self.similarity == "cosine" else 1
        rows = rows / np.where(lengths, lengths, 1)
        products = rows @ rows.T
        if self.zero_diagonal:
            np.fill_diagonal(products, 0)
        return products if self.reduction == "none" else getattr(products, self.reduction)(1)


class OcclusionSensitivity(Metric):
    """How much a class's score falls when the box around each place of one image is filled with `pad_val`.

    `update` takes a network, a batch of that one image and the class. A box reaches from `margin` before its place to
    just short of `margin` after it, along every axis. `b_box` is [first, last, first, last, ...] of the places to try,
    where a negative number is the edge. `n_batch` images are scored at once. The maps of several updates are stacked.
    """

    def __init__(
        self,
        pad_val: float = 0.0,
        margin: int | Sequence[int] = 2,
        n_batch: int = 128,
        b_box: Sequence[int] | None = None,
    ) -> None:
        self.pad_val, self.n_batch, self.b_box = float(pad_val), check.integer("n_batch", n_batch, 1), b_box
        self.margin = [
            check.integer("margin", each, 1) for each in (margin if isinstance(margin, Sequence) else [margin])
        ]
        self.clear()

    def clear(self) -> None:
        self._drops: list[np.ndarray] = []

    @rearrange_inputs
    def update(self, *inputs: Any) -> None:
        if len(inputs) != 3 or not callable(inputs[0]):
            raise ValueError("OcclusionSensitivity: update takes a network, a batch of one image, and a label.")
        network, (batch, label) = inputs[0], self._pair(inputs[1:])
        if batch.ndim < 2 or len(batch) != 1 or label.size != 1:
            shapes = f"{batch.shape} and {label.shape}"
            raise ValueError(f"OcclusionSensitivity: shapes {shapes} are not a batch of one image and one label.")
        image, spans = batch[0], self._spans(batch.shape[1:])

        def scores(images: Sequence[np.ndarray]) -> np.ndarray:
            return self._convert_data(network(Tensor(np.stack(images))))[:, int(label.item())]

        def covered(place: tuple[int, ...]) -> np.ndarray:
            copy = image.copy()
            copy[tuple([slice(max(at - m, 0), at + m) for at, m in zip(place, itertools.cycle(self.margin))])] = (
                self.pad_val
            )
            return copy

        images = map(covered, itertools.product(*spans))
        found = np.concatenate(list(map(scores, iter(lambda: list(itertools.islice(images, self.n_batch)), []))))
        self._drops.append((scores([image]) - found).reshape(list(map(len, spans))).squeeze())

    def _spans(self, shape: tuple[int, ...]) -> list[range]:
        box = [-1] * 2 * len(shape) if self.b_box is None else self.b_box
        if len(box) == 2 * len(shape) and len(self.margin) in (1, len(shape)):
            ends = zip(box[::2], box[1::2], shape, strict=True)
            spans = [range(max(first, 0), size if last < 0 else last + 1) for first, last, size in ends]
            if all(span and span.stop <= size for span, size in zip(spans, shape, strict=True)):
                return spans
        raise ValueError(
            f"OcclusionSensitivity: b_box {self.b_box} and margin {self.margin} do not suit shape {shape}."
        )

    def eval(self) -> np.ndarray:
        self._require_data(len(self._drops))
        return self._drops[0] if len(self._drops) == 1 else np.stack(self._drops)
