"""A series of numbers by step, and the arithmetic of drawing one."""

import dataclasses
import functools
import re
from collections.abc import Sequence
from typing import Self

import numpy as np

from sporo_insight._events.items import Array

_LOWER_IS_BETTER = re.compile(r"loss|err|perplexity|(?<![a-z])(r?mse|mae|ppl|wer|cer|fid)(?![a-z])", re.IGNORECASE)
_HIGHER_IS_BETTER = re.compile(r"acc|precision|recall|reward|bleu|dice|(?<![a-z])(f1|auc|m?iou|map)(?![a-z])", re.I)


@dataclasses.dataclass(frozen=True)
class Curve:
    """Its steps rise strictly. It never changes, so that any thread may read it."""

    steps: Array
    times: Array
    values: Array

    def __len__(self) -> int:
        return len(self.steps)

    def select(self, which: Array | slice) -> Self:
        return type(self)(self.steps[which], self.times[which], self.values[which])

    @functools.cached_property
    def extremes(self) -> tuple[float, float] | None:
        finite = self.values[np.isfinite(self.values)]
        return (float(finite.min()), float(finite.max())) if finite.size else None


def joined(parts: Sequence[Curve]) -> Curve:
    """Points in the order of writing. One that goes back to an earlier step replaces all from that step on."""
    curve = Curve(*(np.concatenate([getattr(part, name) for part in parts]) for name in ("steps", "times", "values")))
    if (curve.steps[1:] > curve.steps[:-1]).all():
        return curve
    lowest_later = np.minimum.accumulate(curve.steps[:0:-1])[::-1]
    return curve.select(np.append(curve.steps[:-1] < lowest_later, True))


def direction(tag: str) -> str | None:
    """Whether a metric's best value is its "min" or its "max", where its name tells."""
    return "min" if _LOWER_IS_BETTER.search(tag) else "max" if _HIGHER_IS_BETTER.search(tag) else None


def best(tag: str, curve: Curve) -> float:
    """The best finite value, or for a name that gives no direction, the last."""
    if direction(tag) is None or curve.extremes is None:
        return float(curve.values[-1])
    return curve.extremes[direction(tag) == "max"]


def smoothed(values: Array, weight: float) -> Array:
    """The exponential moving average, with no pull towards zero at its start. What is not finite stays as it is."""
    result, is_finite = values.astype(np.float64), np.isfinite(values)
    sums = result[is_finite] * (1 - weight)
    shift, factor = 1, weight
    while shift < len(sums) and factor:  # each pass doubles the span that is summed
        sums[shift:] += factor * sums[:-shift]
        shift, factor = 2 * shift, factor * factor
    early = min(len(sums), 50_000)  # beyond which the correction is 1 for any weight up to 0.999
    sums[:early] /= 1 - weight ** np.arange(1, early + 1)
    result[is_finite] = sums
    return result


def thinned(values: Array, buckets: int) -> Array:
    """The positions worth drawing: both ends, and each bucket's lowest, highest and first non-finite value."""
    count = len(values)
    if count <= 3 * buckets:
        return np.arange(count)
    width = -(-count // buckets)
    rows = np.pad(values, (0, -count % width), "edge").reshape(-1, width)
    starts, is_bad = np.arange(len(rows)) * width, ~np.isfinite(rows)
    if is_bad.any():
        picks = [np.where(is_bad, np.inf, rows).argmin(1), np.where(is_bad, -np.inf, rows).argmax(1), is_bad.argmax(1)]
    else:
        picks = [rows.argmin(1), rows.argmax(1)]
    return np.unique(np.concatenate([np.array([0, count - 1]), *(starts + each for each in picks)]))


def visible(xs: Array, low: float, high: float) -> slice:
    """The points between two places, and one beyond each so that the line reaches the edge."""
    return slice(max(int((xs < low).sum()) - 1, 0), int((xs <= high).sum()) + 1)


def mean_and_spread(lines: Sequence[tuple[Array, Array]]) -> tuple[Array, Array, Array, Array]:
    """At each place where a line has a point: the mean, standard deviation and number of the lines that reach it."""
    xs = np.unique(np.concatenate([x for x, _ in lines]))
    count, mean, squares = np.zeros(len(xs)), np.zeros(len(xs)), np.zeros(len(xs))
    with np.errstate(all="ignore"):
        for x, y in lines:
            span = slice(xs.searchsorted(x.min()), xs.searchsorted(x.max(), "right"))
            values = np.interp(xs[span], x, y)
            count[span] += 1
            change = values - mean[span]
            mean[span] += change / count[span]
            squares[span] += change * (values - mean[span])
        return xs, mean, np.sqrt(squares / count), count
