"""The rates that follow from true and false positives and negatives."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from sporo._core.extension import check
from sporo.train._metrics.base import Metric, rearrange_inputs


def _share(part: Any, rest: Any) -> Any:
    return part / (part + rest)


def _informedness(tp: Any, fp: Any, tn: Any, fn: Any) -> Any:
    return _share(tp, fn) + _share(tn, fp) - 1


# Each rate under all its names.
_RATES: dict[str, Callable[[Any, Any, Any, Any], Any]] = {
    "sensitivity, recall, hit rate, true positive rate, tpr": lambda tp, fp, tn, fn: _share(tp, fn),
    "specificity, selectivity, true negative rate, tnr": lambda tp, fp, tn, fn: _share(tn, fp),
    "precision, positive predictive value, ppv": lambda tp, fp, tn, fn: _share(tp, fp),
    "negative predictive value, npv": lambda tp, fp, tn, fn: _share(tn, fn),
    "miss rate, false negative rate, fnr": lambda tp, fp, tn, fn: _share(fn, tp),
    "fall out, false positive rate, fpr": lambda tp, fp, tn, fn: _share(fp, tn),
    "false discovery rate, fdr": lambda tp, fp, tn, fn: _share(fp, tp),
    "false omission rate, for": lambda tp, fp, tn, fn: _share(fn, tn),
    "prevalence threshold, pt": lambda tp, fp, tn, fn: _share(np.sqrt(_share(fp, tn)), np.sqrt(_share(tp, fn))),
    "threat score, critical success index, ts, csi": lambda tp, fp, tn, fn: _share(tp, fn + fp),
    "accuracy, acc": lambda tp, fp, tn, fn: _share(tp + tn, fp + fn),
    "balanced accuracy, ba": lambda *counts: (_informedness(*counts) + 1) / 2,
    "f1 score, f1": lambda tp, fp, tn, fn: _share(2 * tp, fp + fn),
    "matthews correlation coefficient, mcc": lambda tp, fp, tn, fn: (
        (tp * tn - fp * fn) / np.sqrt((tp + fp) * (tp + fn) * (tn + fp) * (tn + fn))
    ),
    "fowlkes mallows index, fm": lambda tp, fp, tn, fn: np.sqrt(_share(tp, fp) * _share(tp, fn)),
    "informedness, bookmaker informedness, bm": _informedness,
    "markedness, deltap, mk": lambda tp, fp, tn, fn: _informedness(tp, fn, tn, fp),
}
_BY_NAME = {name: rate for names, rate in _RATES.items() for name in names.split(", ")}
_AXES = {"": (0, 1), "batch": (0,), "channel": (1,)}
_DECREASES = ("none", "mean", "sum", "mean_batch", "sum_batch", "mean_channel", "sum_channel")


class ConfusionMatrixMetric(Metric):
    """A rate such as "sensitivity", "precision", "f1 score" or "mcc", from masks of shape (batch, classes, ...).

    `skip_channel` leaves out class 0. By default the counts of all samples are added up, and there is one rate for each
    class. With `calculation_method` each sample has rates of its own, and `decrease` gives their "mean" or "sum", over
    both axes or with "_batch" or "_channel" over one, or "none". A rate with nothing to count is NaN, and is skipped.

    >>> train.ConfusionMatrixMetric(False, "recall")(np.array([[1, 0], [0, 1]]), np.array([[1, 0], [1, 1]])).tolist()
    [0.5, 1.0]
    """

    def __init__(
        self,
        skip_channel: bool = True,
        metric_name: str = "sensitivity",
        calculation_method: bool = False,
        decrease: str = "mean",
    ) -> None:
        self.skip_channel = check.flag("skip_channel", skip_channel)
        self.metric_name = check.choice("metric_name", str(metric_name).lower().replace("_", " "), _BY_NAME)
        self.calculation_method = check.flag("calculation_method", calculation_method)
        self.decrease = check.choice("decrease", decrease, _DECREASES)
        self.clear()

    def clear(self) -> None:
        self._counts: list[np.ndarray] = []  # each (4, samples, classes)

    @rearrange_inputs
    def update(self, *inputs: Any) -> None:
        predicted, true = self._pair(inputs)
        if predicted.shape != true.shape or true.ndim < 2:
            shapes = f"{predicted.shape} and {true.shape}"
            raise ValueError(f"ConfusionMatrixMetric: the shapes {shapes} must both be (batch, classes, ...).")
        if not all(np.isin(each, (0, 1)).all() for each in (predicted, true)):
            raise ValueError("ConfusionMatrixMetric: both inputs must hold only 0 and 1; apply a threshold first.")
        first = int(self.skip_channel and true.shape[1] > 1)
        yes, real = predicted[:, first:] == 1, true[:, first:] == 1
        cases = np.stack([yes & real, yes & ~real, ~yes & ~real, ~yes & real])
        self._counts.append(cases.sum(tuple(range(3, cases.ndim)), np.float64))

    def eval(self) -> Any:
        self._require_data(len(self._counts))
        counts = np.concatenate(self._counts, 1)
        with np.errstate(all="ignore"):
            if not self.calculation_method:
                return _BY_NAME[self.metric_name](*counts.sum(1))
            rates, (kind, _, over) = _BY_NAME[self.metric_name](*counts), self.decrease.partition("_")
            if kind == "none":
                return rates
            for axis in reversed(_AXES[over]):
                counted = (~np.isnan(rates)).sum(axis)
                rates = np.nansum(rates, axis) / (counted if kind == "mean" else 1)
            return rates
