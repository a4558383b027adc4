"""Metrics of classes. Scores have the classes on axis 1; labels are class numbers, or one-hot rows.

One score for each label is that of class 1 of two, as a probability or a logit.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from sporo._core.extension import check
from sporo.train._metrics.base import Mean, Metric, rearrange_inputs

_EVAL_TYPES = ("classification", "multilabel")


def _class_numbers(owner: Metric, values: np.ndarray, classes: int) -> np.ndarray:
    odd = values[~((values >= 0) & (values < classes) & (values == np.round(values)))]
    if odd.size:
        raise ValueError(f"{type(owner).__name__}: {odd[0]} is not one of the classes 0 to {classes - 1}.")
    return values.astype(np.int64)


def class_labels(owner: Metric, scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """One class number for each vector of scores."""
    shape = scores.shape[:1] + scores.shape[2:]
    if scores.ndim > 1 and labels.shape == scores.shape and scores.shape[1] > 1:
        if not np.allclose(labels.sum(1, np.float64), 1, atol=0.02):
            raise ValueError(
                f"{type(owner).__name__}: a row of labels marks several classes, or none. For that, give "
                "eval_type='multilabel' and predictions of 0 and 1."
            )
        labels = labels.argmax(1)
    elif scores.ndim < 2 or labels.shape not in (shape, (len(scores), 1, *shape[1:])):
        raise ValueError(
            f"{type(owner).__name__}: scores of shape (batch, classes, ...) need labels of shape (batch, ...), "
            f"but the shapes are {scores.shape} and {labels.shape}."
        )
    return _class_numbers(owner, labels.reshape(shape), scores.shape[1])


def is_binary(scores: np.ndarray, labels: np.ndarray) -> bool:
    """Whether there is one score for each label, and no axis of classes."""
    shape = scores.shape[:1] + scores.shape[2:]
    return scores.ndim > 0 and scores.shape[1:2] in ((), (1,)) and labels.shape in (shape, (shape[0], 1, *shape[1:]))


def _label_sets(owner: Metric, predicted: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A row of truth values for each example."""
    if predicted.shape != labels.shape or predicted.ndim < 2:
        raise ValueError(
            f"{type(owner).__name__}: 'multilabel' needs two arrays of one shape (batch, classes, ...), "
            f"not {predicted.shape} and {labels.shape}."
        )
    first, second = (
        np.moveaxis(_class_numbers(owner, x, 2), 1, -1).reshape(-1, x.shape[1]) for x in (predicted, labels)
    )
    return first == 1, second == 1


def _ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    return np.divide(top, bottom, out=np.zeros(np.shape(top)), where=bottom != 0)


class _Counts(Metric):
    """Counts of right predictions, of predictions and of labels: by class, or for "multilabel" by example."""

    _higher_is_better = True

    def __init__(self, eval_type: str = "classification") -> None:
        self._is_multilabel = check.choice("eval_type", eval_type, _EVAL_TYPES) == "multilabel"
        self.clear()

    def clear(self) -> None:
        self._parts: list[np.ndarray] = []
        self._as_logits, self._has_logits = np.zeros((3, 2), np.int64), False

    @rearrange_inputs
    def update(self, *inputs: Any) -> None:
        scores, labels = self._scores_and_labels(inputs)
        if self._is_multilabel:
            chosen, labels = _label_sets(self, scores, labels)
            self._parts.append(np.stack([(chosen & labels).sum(1), chosen.sum(1), labels.sum(1)]))
            return
        if is_binary(scores, labels):
            # Only all the scores can show that they are logits, so they are counted both ways until then.
            scores, labels = scores.ravel(), _class_numbers(self, labels.ravel(), 2)
            self._has_logits |= bool(((scores < 0) | (scores > 1)).any())
            self._as_logits += _counted(scores > 0, labels, 2)
            counts = _counted(scores > 0.5, labels, 2)
        else:
            labels = class_labels(self, scores, labels).ravel()
            counts = _counted(scores.argmax(1).ravel(), labels, scores.shape[1])
        if self._parts and self._parts[0].shape != counts.shape:
            raise ValueError(
                f"{type(self).__name__}: this batch has {counts.shape[1]} classes, unlike those before it."
            )
        self._parts = [sum(self._parts, counts)]

    def _totals(self) -> np.ndarray:
        self._require_data(len(self._parts))
        are_logits = self._as_logits.any() and (self._gets_logits or self._has_logits)
        return self._as_logits if are_logits else np.concatenate(self._parts, 1)

    def _score(self, right: np.ndarray, chosen: np.ndarray, labelled: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def eval(self, average: bool = False) -> Any:
        """The scores, or with `average` their mean. One with nothing to divide by is 0."""
        scores = self._score(*self._totals())
        return scores.mean() if check.flag("average", average) else scores


def _counted(chosen: np.ndarray, labels: np.ndarray, classes: int) -> np.ndarray:
    return np.stack([np.bincount(each, minlength=classes) for each in (labels[chosen == labels], chosen, labels)])


class Accuracy(_Counts):
    """The share of examples whose highest score is their label. For "multilabel", whose row of 0 and 1 is all right.

    One score for each example is that of class 1 of two. It is a logit if a Model's loss takes logits, or if any score
    lies outside [0, 1], and otherwise a probability.

    >>> train.Accuracy()(Tensor([[0.1, 0.9], [0.8, 0.2]]), Tensor([1, 1]))
    0.5
    """

    def eval(self) -> float:  # type: ignore[override]
        right, chosen, labelled = self._totals()
        self._require_data(len(right) if self._is_multilabel else labelled.sum())
        if self._is_multilabel:
            return float(((right == chosen) & (right == labelled)).mean())
        return float(right.sum() / labelled.sum())


class TopKCategoricalAccuracy(Mean):
    """The share of examples whose label is among the `k` classes with the highest scores.

    Scores are (batch, classes), and labels are class numbers or one-hot rows. Of equal scores, the first class wins.

    >>> train.TopKCategoricalAccuracy(2)(Tensor([[0.5, 0.3, 0.2], [0.5, 0.3, 0.2]]), Tensor([1, 2]))
    0.5
    """

    _higher_is_better = True

    def __init__(self, k: int) -> None:
        self.k = check.integer("k", k, 1)
        super().__init__()

    @rearrange_inputs
    def update(self, *inputs: Any) -> None:
        scores, labels = self._scores_and_labels(inputs)
        if is_binary(scores, labels):
            raise ValueError(f"{type(self).__name__}: one score for each label ranks no classes; use Accuracy.")
        labels = np.expand_dims(class_labels(self, scores, labels), 1)
        best = np.argsort(-scores.astype(np.float64), 1, kind="stable")[:, : self.k]
        self._add((best == labels).sum(), labels.size)


class Top1CategoricalAccuracy(TopKCategoricalAccuracy):
    """The share of examples whose label is the class with the highest score.

    Scores are (batch, classes), and labels are class numbers or one-hot rows. Of equal scores, the first class wins.

    >>> train.Top1CategoricalAccuracy()(Tensor([[0.1, 0.9], [0.8, 0.2]]), Tensor([1, 1]))
    0.5
    """

    def __init__(self) -> None:
        super().__init__(1)


class Top5CategoricalAccuracy(TopKCategoricalAccuracy):
    """The share of examples whose label is among the five classes with the highest scores.

    Scores are (batch, classes), and labels are class numbers or one-hot rows. Of equal scores, the first class wins.

    >>> train.Top5CategoricalAccuracy()(Tensor([[6.0, 5.0, 4.0, 3.0, 2.0, 1.0]] * 2), Tensor([4, 5]))
    0.5
    """

    def __init__(self) -> None:
        super().__init__(5)


class Precision(_Counts):
    """For each class, the share of the examples predicted as that class that truly belong to it.

    Scores are (batch, classes), and labels are class numbers or one-hot rows. `eval` returns an array with a value for
    each class, which is 0 for one that was never predicted; `eval(average=True)` returns their mean. With
    `eval_type="multilabel"`, predictions and labels are rows of 0 and 1, and there is a value for each example.

    >>> train.Precision()(Tensor([[0.9, 0.1], [0.8, 0.2], [0.3, 0.7]]), Tensor([0, 1, 1])).tolist()
    [0.5, 1.0]
    """

    def _score(self, right: np.ndarray, chosen: np.ndarray, labelled: np.ndarray) -> np.ndarray:
        return _ratio(right, chosen)


class Recall(_Counts):
    """For each class, the share of its examples that are predicted as that class.

    Scores are (batch, classes), and labels are class numbers or one-hot rows. `eval` returns an array with a value for
    each class, which is 0 for one that has no examples; `eval(average=True)` returns their mean. With
    `eval_type="multilabel"`, predictions and labels are rows of 0 and 1, and there is a value for each example.

    >>> train.Recall()(Tensor([[0.9, 0.1], [0.8, 0.2], [0.3, 0.7]]), Tensor([0, 1, 1])).tolist()
    [1.0, 0.5]
    """

    def _score(self, right: np.ndarray, chosen: np.ndarray, labelled: np.ndarray) -> np.ndarray:
        return _ratio(right, labelled)


class Fbeta(_Counts):
    """For each class, (1 + beta**2) * precision * recall / (beta**2 * precision + recall).

    A `beta` above 1 makes recall count for more. The inputs are those of `Precision`. `eval` returns an array with a
    value for each class, and `eval(average=True)` returns their mean.

    >>> train.Fbeta(2)(Tensor([[0.9, 0.1], [0.8, 0.2], [0.3, 0.7]]), Tensor([0, 1, 1])).round(3).tolist()
    [0.833, 0.556]
    """

    def __init__(self, beta: float) -> None:
        self.beta = check.positive("beta", beta)
        super().__init__()

    def _score(self, right: np.ndarray, chosen: np.ndarray, labelled: np.ndarray) -> np.ndarray:
        return _ratio((1 + self.beta**2) * right, self.beta**2 * labelled + chosen)


class F1(Fbeta):
    """For each class, the harmonic mean of its precision and its recall: 2 * precision * recall / (precision + recall).

    Scores are (batch, classes), and labels are class numbers or one-hot rows. `eval` returns an array with a value for
    each class, and `eval(average=True)` returns their mean.

    >>> train.F1()(Tensor([[0.9, 0.1], [0.8, 0.2], [0.3, 0.7]]), Tensor([0, 1, 1])).round(3).tolist()
    [0.667, 0.667]
    """

    def __init__(self) -> None:
        super().__init__(1.0)


class ConfusionMatrix(Metric):
    """Count the examples in a square array, with a row for each true class and a column for each predicted one.

    Predictions are scores of shape (batch, classes), or class numbers. With two classes they may also be one value for
    each example, which means class 1 from `threshold` up; if a Model's loss takes logits, that is after a sigmoid.
    `normalize` divides the counts by the sum of each row ("target"), of each column ("prediction") or of "all".

    >>> train.ConfusionMatrix(2)(Tensor([0, 0, 1]), Tensor([0, 1, 1])).tolist()
    [[1.0, 0.0], [1.0, 1.0]]
    """

    _AXES = {"no_norm": (), "target": (1,), "prediction": (0,), "all": (0, 1)}  # noqa: RUF012

    def __init__(self, num_classes: int, normalize: str = "no_norm", threshold: float = 0.5) -> None:
        self.num_classes = check.integer("num_classes", num_classes, 1)
        self.normalize = check.choice("normalize", normalize, self._AXES)
        self.threshold = check.finite("threshold", threshold)
        self.clear()

    def clear(self) -> None:
        self.confusion_matrix = np.zeros((self.num_classes, self.num_classes))

    @rearrange_inputs
    def update(self, *inputs: Any) -> None:
        predicted, labels = self._scores_and_labels(inputs)
        if is_binary(predicted, labels):
            predicted, labels = predicted.ravel(), labels.ravel()
        is_float = predicted.dtype.kind == "f"
        is_one_hot = is_float and predicted.shape[1:] == (self.num_classes,) and (labels.sum(-1) == 1).all()
        if predicted.shape != labels.shape or is_one_hot:
            labels, predicted = class_labels(self, predicted, labels), predicted.argmax(1)
        elif is_float and self.num_classes == 2:
            chances = (1 + np.tanh(predicted.astype(np.float64) / 2)) / 2 if self._gets_logits else predicted
            predicted = (chances >= self.threshold).astype(np.int64)
        cells = tuple([_class_numbers(self, each, self.num_classes) for each in (labels, predicted)])
        np.add.at(self.confusion_matrix, cells, 1)

    def eval(self) -> np.ndarray:
        counts, axes = self.confusion_matrix, self._AXES[self.normalize]
        self._require_data(counts.sum())
        return _ratio(counts, counts.sum(axes, keepdims=True)) if axes else counts.copy()


class Perplexity(Mean):
    """exp of the mean negative log probability of the labels. Here the classes are on the last axis."""

    _higher_is_better = False

    def __init__(self, ignore_label: int | None = None) -> None:
        self.ignore_label = ignore_label
        super().__init__()

    @rearrange_inputs
    def update(self, *inputs: Any) -> None:
        probabilities, labels = self._pair(inputs)
        rows, labels = probabilities.reshape(-1, probabilities.shape[-1]), labels.ravel()
        if len(rows) != len(labels):
            raise ValueError(
                f"Perplexity: probabilities of shape {probabilities.shape} do not fit {len(labels)} labels."
            )
        if not ((rows >= 0) & (rows <= 1)).all():
            raise ValueError(
                "Perplexity: it takes probabilities, but a value is outside [0, 1]. Apply a softmax first."
            )
        kept = np.flatnonzero(labels != self.ignore_label)
        chosen = rows[kept, _class_numbers(self, labels[kept], rows.shape[1])].astype(np.float64)
        self._add(-np.log(np.maximum(chosen, 1e-10)).sum(), len(kept))

    def eval(self) -> float:
        return math.exp(super().eval())
