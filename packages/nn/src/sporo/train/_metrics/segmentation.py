"""Scores of a segmentation: overlap, and distances between outlines."""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np

from sporo.nn import _ranges as ranges
from sporo.train._metrics.base import Mean, Metric, rearrange_inputs

# How each distance adds up the offsets along the axes.
_DISTANCES: dict[str, Any] = {
    "euclidean": lambda so_far, offset: so_far + offset**2,
    "taxicab": np.add,
    "chessboard": np.maximum,
}


class Dice(Mean):
    """2 * sum(p * y) / (sum(p * p) + sum(y * y) + smooth) of each batch, averaged over the batches' samples.

    >>> round(train.Dice()(np.array([[1, 1, 0]]), np.array([[1, 0, 0]])), 3)
    0.667
    """

    def __init__(self, smooth: float = 1e-5) -> None:
        super().__init__()
        self.smooth = ranges.number(self, "smooth", smooth, ranges.POSITIVE)

    @rearrange_inputs
    def update(self, *inputs: Any) -> None:
        predicted, true = (each.astype(np.float64) for each in _alike(self, *self._pair(inputs)))
        squares = np.square(predicted).sum() + np.square(true).sum()
        self._add(2 * (predicted * true).sum() / (squares + self.smooth), len(true))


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


class _SurfaceDistance(Metric):
    """`update` takes two label maps and the label to compare. The score is that of the last pair."""

    def __init__(self, distance_metric: str, crop: bool = True) -> None:
        self.distance_metric = ranges.choice(self, "distance_metric", distance_metric, _DISTANCES)
        self.crop = ranges.flag(self, "crop", crop)
        self.clear()

    def clear(self) -> None:
        self._outlines: list[np.ndarray] = []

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
        self._outlines = list(map(_outline, masks))

    def _distances(self, both_ways: bool) -> list[np.ndarray]:
        """From each point of the predicted outline to the true one, and perhaps back. With no outline, infinity."""
        self._require_data(len(self._outlines))
        pairs = [self._outlines, self._outlines[::-1]][: 1 + both_ways]
        found = [_distances_to(target, self.distance_metric)[source] for source, target in pairs]
        return [each if each.size else np.array([np.inf]) for each in found]


class HausdorffDistance(_SurfaceDistance):
    """The greatest distance from one outline to the other, or a `percentile` of the distances.

    `update` takes two label maps and the label to compare. `directed` measures only from the prediction.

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
        if percentile is not None and ranges.number(self, "percentile", percentile) > 100:
            raise ValueError(f"HausdorffDistance: percentile must be in [0, 100], but is {percentile}.")
        self.percentile, self.directed = percentile, ranges.flag(self, "directed", directed)

    def eval(self) -> float:
        found = self._distances(both_ways=not self.directed)
        if self.percentile is None or any(np.isinf(each).any() for each in found):
            return float(max(each.max() for each in found))
        return float(max(np.percentile(each, self.percentile) for each in found))


class MeanSurfaceDistance(_SurfaceDistance):
    """The mean distance from the predicted outline to the true one. `symmetric` averages that of both directions.

    `update` takes two label maps and the label to compare.
    """

    def __init__(self, symmetric: bool = False, distance_metric: str = "euclidean") -> None:
        super().__init__(distance_metric)
        self.symmetric = ranges.flag(self, "symmetric", symmetric)

    def eval(self) -> float:
        return float(np.mean([each.mean() for each in self._distances(self.symmetric)]))


class RootMeanSquareDistance(MeanSurfaceDistance):
    """As `MeanSurfaceDistance`, but the root of the mean square of the distances."""

    def eval(self) -> float:
        return float(np.sqrt(np.mean([np.square(each).mean() for each in self._distances(self.symmetric)])))
