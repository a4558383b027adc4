"""Scores of a segmentation: overlap, and distances between outlines."""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np

from sporo._core.extension import check
from sporo.train._metrics.base import Mean, Metric, rearrange_inputs

# How each distance adds up the offsets along the axes.
_DISTANCES: dict[str, Any] = {
    "euclidean": lambda so_far, offset: so_far + offset**2,
    "taxicab": np.add,
    "chessboard": np.maximum,
}


class Dice(Mean):
    """2 * sum(p * y) / (sum(p * p) + sum(y * y) + smooth) of each sample, averaged over the samples.

    The samples lie along the first axis, and vectors are pieces of one. A sample that is empty in both scores 1.

    >>> round(train.Dice()(np.array([[1, 1, 0]]), np.array([[1, 0, 0]])), 3)
    0.667
    """

    _higher_is_better = True

    def __init__(self, smooth: float = 1e-5) -> None:
        super().__init__()
        self.smooth = check.positive("smooth", smooth)

    def clear(self) -> None:
        super().clear()
        self._pieces: list[np.ndarray] = []

    @rearrange_inputs
    def update(self, *inputs: Any) -> None:
        predicted, true = (each.astype(np.float64) for each in _alike(self, *self._pair(inputs)))
        terms = np.stack([2 * predicted * true, np.square(predicted) + np.square(true)])
        if true.ndim == 1:
            self._pieces.append(terms.sum(1))
        else:
            self._add(self._ratios(*terms.sum(tuple(range(2, terms.ndim)))).sum(), len(true))

    def _ratios(self, overlaps: np.ndarray, squares: np.ndarray) -> np.ndarray:
        return np.where(squares == 0, 1, overlaps / (squares + self.smooth))

    def eval(self) -> float:
        if not self._pieces:
            return super().eval()
        return float(self._total + self._ratios(*np.sum(self._pieces, 0))) / (self._count + 1)


def _alike(metric: Metric, predicted: np.ndarray, true: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if predicted.shape != true.shape or not true.ndim:
        raise ValueError(f"{type(metric).__name__}: the shapes {predicted.shape} and {true.shape} must be the same.")
    return predicted, true


def _outline(mask: np.ndarray) -> np.ndarray:
    """The points of the mask that have a face on the outside."""
    framed, inner = np.pad(mask, 1), mask.copy()
    for axis in range(mask.ndim):
        for shift in (-1, 1):
            inner &= np.roll(framed, shift, axis)[(slice(1, -1),) * mask.ndim]
    return mask & ~inner


def _distances_to(points: np.ndarray, kind: str) -> np.ndarray:
    """For each place, the distance to the nearest point. It is exact when found one axis after another."""
    found = np.where(points, 0.0, np.inf)
    for axis, size in enumerate(points.shape):
        lines = np.moveaxis(found, axis, 0)
        nearest = lines.copy()
        for offset in range(1, size):
            np.minimum(nearest[offset:], _DISTANCES[kind](lines[:-offset], offset), out=nearest[offset:])
            np.minimum(nearest[:-offset], _DISTANCES[kind](lines[offset:], offset), out=nearest[:-offset])
        found = np.moveaxis(nearest, 0, axis)
    return np.sqrt(found) if kind == "euclidean" else found


class _SurfaceDistance(Mean):
    """`update` takes two label maps and the label to compare. The score is the mean over the pairs."""

    _higher_is_better = False

    def __init__(self, distance_metric: str, crop: bool = True) -> None:
        super().__init__()
        self.distance_metric = check.choice("distance_metric", distance_metric, _DISTANCES)
        self.crop = check.flag("crop", crop)

    @rearrange_inputs
    def update(self, *inputs: Any) -> None:
        name = type(self).__name__
        if len(inputs) != 3:
            raise ValueError(f"{name}: update takes a prediction, the truth and a label, not {len(inputs)} values.")
        if not isinstance(label := inputs[2], numbers.Real):
            raise TypeError(f"{name}: the label must be a number, not {type(label).__name__}.")
        maps = _alike(self, *self._pair(inputs[:2]))
        masks = [each if each.dtype == bool else each == label for each in maps]
        if not (either := masks[0] | masks[1]).any():
            raise ValueError(f"{name}: neither map holds the label {label}.")
        if self.crop:
            box = tuple([slice(places.min(), places.max() + 1) for places in either.nonzero()])
            masks = [mask[box] for mask in masks]
        self._add(self._score(list(map(_outline, masks))), 1)

    def _score(self, outlines: list[np.ndarray]) -> float:
        raise NotImplementedError

    def _distances(self, outlines: list[np.ndarray], both_ways: bool) -> list[np.ndarray]:
        """From each point of the predicted outline to the true one, and perhaps back. With no outline, infinity."""
        pairs = [outlines, outlines[::-1]][: 1 + both_ways]
        found = [_distances_to(target, self.distance_metric)[source] for source, target in pairs]
        return [each if each.size else np.array([np.inf]) for each in found]


class HausdorffDistance(_SurfaceDistance):
    """The greatest distance from one outline to the other, or a `percentile` of the distances.

    `update` takes two label maps and the label to compare, and `eval` gives the mean over the updates. `directed`
    measures only from the prediction.

    >>> train.HausdorffDistance()(np.array([[1, 0, 0, 0]]), np.array([[1, 1, 1, 0]]), 1)
    2.0
    """

    def __init__(
        self,
        distance_metric: str = "euclidean",
        percentile: float | None = None,
        directed: bool = False,
        crop: bool = True,
    ) -> None:
        super().__init__(distance_metric, crop)
        if percentile is not None and check.non_negative("percentile", percentile) > 100:
            raise ValueError(f"HausdorffDistance: percentile must be in [0, 100], but is {percentile}.")
        self.percentile, self.directed = percentile, check.flag("directed", directed)

    def _score(self, outlines: list[np.ndarray]) -> float:
        found = self._distances(outlines, both_ways=not self.directed)
        if self.percentile is None or any(np.isinf(each).any() for each in found):
            return float(max(each.max() for each in found))
        return float(max(np.percentile(each, self.percentile) for each in found))


class MeanSurfaceDistance(_SurfaceDistance):
    """The mean distance from the predicted outline to the true one. `symmetric` averages that of both directions.

    `update` takes two label maps and the label to compare, and `eval` gives the mean over the updates.
    """

    def __init__(self, symmetric: bool = False, distance_metric: str = "euclidean") -> None:
        super().__init__(distance_metric)
        self.symmetric = check.flag("symmetric", symmetric)

    def _score(self, outlines: list[np.ndarray]) -> float:
        return float(np.mean([each.mean() for each in self._distances(outlines, self.symmetric)]))


class RootMeanSquareDistance(MeanSurfaceDistance):
    """As `MeanSurfaceDistance`, but the root of the mean square of the distances."""

    def _score(self, outlines: list[np.ndarray]) -> float:
        return float(np.sqrt(np.mean([np.square(each).mean() for each in self._distances(outlines, self.symmetric)])))
