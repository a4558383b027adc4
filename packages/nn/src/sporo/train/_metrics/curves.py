"""The ROC curve, and the area under a curve."""

from __future__ import annotations

from typing import Any

import numpy as np

from sporo._core.extension import check
from sporo.train._metrics.base import Metric, rearrange_inputs
from sporo.train._metrics.classification import class_labels, is_binary

Curve = tuple[np.ndarray, np.ndarray, np.ndarray]


class ROC(Metric):
    """False and true positive rates at each threshold, from high to low, over all batches.

    For one score a sample, it gives (fpr, tpr, thresholds), and `pos_label` (1) is the positive class. For scores of
    shape (samples, classes), each of the three is a list with one class against the rest.

    >>> fpr, tpr, _ = train.ROC()(np.array([0.9, 0.6, 0.4, 0.1]), np.array([1, 0, 1, 0]))
    >>> train.auc(fpr, tpr)
    0.75
    """

    def __init__(self, class_num: int | None = None, pos_label: int | None = None) -> None:
        self.class_num = class_num if class_num is None else check.integer("class_num", class_num, 1)
        if not isinstance(pos_label, int | None):
            raise TypeError(f"ROC: pos_label must be an int, not {pos_label!r}.")
        self.pos_label = pos_label
        self.clear()

    def clear(self) -> None:
        self._batches: list[tuple[np.ndarray, np.ndarray]] = []

    @rearrange_inputs
    def update(self, *inputs: Any) -> None:
        scores, labels = self._scores_and_labels(inputs)
        if (scores.shape == labels.shape or is_binary(scores, labels)) and self.class_num in (None, 1):
            self._batches.append((scores.flatten(), labels.flatten()))
            return
        if scores.shape == labels.shape and scores.ndim > 1:  # one-hot
            labels = labels.argmax(1)
        if (
            scores.ndim < 2
            or scores.shape[:1] + scores.shape[2:] != labels.shape
            or self.class_num not in (None, scores.shape[1])
        ):
            wanted = f"({self.class_num or 'classes'}) scores for each label"
            raise ValueError(
                f"ROC: scores of shape {scores.shape} and labels of shape {labels.shape} are not {wanted}."
            )
        if self.pos_label is not None:
            raise ValueError("ROC: pos_label is for one score a sample; with several, each class is positive in turn.")
        self._batches.append((np.moveaxis(scores, 1, -1).reshape(-1, scores.shape[1]).copy(), labels.flatten()))

    def eval(self) -> Curve | tuple[list[np.ndarray], ...]:
        self._require_data(sum(len(labels) for _, labels in self._batches))
        scores, labels = map(np.concatenate, zip(*self._batches, strict=True))
        if scores.ndim == 1:
            return _curve(scores, labels, 1 if self.pos_label is None else self.pos_label)
        return tuple(map(list, zip(*[_curve(each, labels, label) for label, each in enumerate(scores.T)], strict=True)))


class AreaUnderROC(Metric):
    """The chance that a sample of class 1 outscores one of class 0, or its mean for each class against the rest."""

    _higher_is_better = True

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self._batches: list[tuple[np.ndarray, np.ndarray]] = []  # each with a column for every class to score

    @rearrange_inputs
    def update(self, *inputs: Any) -> None:
        scores, labels = self._scores_and_labels(inputs)
        if is_binary(scores, labels):
            scores, labels = scores.reshape(-1, 1), labels.reshape(-1, 1)
        elif scores.shape != labels.shape:
            labels = np.moveaxis(np.eye(scores.shape[1], dtype=bool)[class_labels(self, scores, labels)], -1, 1)
        columns = (np.moveaxis(each, 1, -1).reshape(-1, each.shape[1]) for each in (scores, labels))
        self._batches.append((next(columns).astype(np.float64), next(columns) > 0.5))

    def eval(self) -> float:
        self._require_data(sum(len(labels) for _, labels in self._batches))
        scores, labels = map(np.concatenate, zip(*self._batches, strict=True))
        is_one_of_several = scores.shape[1] > 1 and not self._gets_logits and (labels.sum(1) == 1).all()
        if is_one_of_several and ((scores < 0) | (scores > 1)).any():  # a logit means nothing without the others
            scores = scores - np.logaddexp.reduce(scores, 1, keepdims=True)
        return float(np.mean([auc(*_curve(*pair, 1)[:2]) for pair in zip(scores.T, labels.T, strict=True)]))


def _curve(scores: np.ndarray, labels: np.ndarray, positive: int) -> Curve:
    order = np.argsort(scores)[::-1]
    scores, hits = scores[order], labels[order] == positive
    if hits.all() or not hits.any():
        raise ValueError(f"ROC: a curve needs samples both of class {positive} and of another.")
    ends = np.append(scores[1:] != scores[:-1], True)  # the last of each run of equal scores
    false, true = (np.append(0, each.cumsum()[ends]) / each.sum() for each in (~hits, hits))
    return false, true, np.append(scores[0] + 1, scores[ends])


def auc(x: Any, y: Any, reorder: bool = False) -> float:
    """The area under a curve, by trapezoids. `x` must only rise or only fall, unless `reorder` sorts the points."""
    x, y = np.asarray(x, np.float64), np.asarray(y, np.float64)
    if x.ndim != 1 or x.shape != y.shape or x.size < 2:
        raise ValueError(
            f"auc: x and y must list the same two or more points, but have shapes {x.shape} and {y.shape}."
        )
    if reorder:
        order = np.lexsort((y, x))
        x, y = x[order], y[order]
    falls = (np.diff(x) < 0).any()
    if falls and (np.diff(x) > 0).any():
        raise ValueError("auc: x both rises and falls; give reorder=True to sort it.")
    return float(np.sum(np.diff(x) * (y[1:] + y[:-1]) / 2) * (-1 if falls else 1))
