"""Gamma and Poisson numbers, and samples of classes for a softmax over very many."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sporo._core.base import check
from sporo._core.dispatch.bind import as_tensor
from sporo._core.dispatch.fusing import fused
from sporo._core.primitives import elementwise as E
from sporo._core.primitives.gather import CheckLabels, Put, Take, arange, as_index, take_along
from sporo._core.primitives.host import require
from sporo._core.primitives.scans import CumSum
from sporo._core.primitives.shape import stop_gradient
from sporo._core.primitives.streams import stream_for
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Tensor
from sporo._core.tensor.dtypes import Type
from sporo._core.tensor.spec import Shape
from sporo.ops._arrays.random import combined_seed, draw_categories, draw_normal, draw_uniform
from sporo.ops._arrays.scatter import index_fill
from sporo.ops._arrays.sorting import first_in_order
from sporo.ops._functional.primitive import Primitive
from sporo.ops._math.rounding import largest_finite
from sporo.ops._math.special import lgamma

__all__ = [
    "LogUniformCandidateSampler", "Poisson", "RandomGamma", "RandomPoisson", "UniformCandidateSampler",
    "log_uniform_candidate_sampler", "poisson", "random_gamma", "random_poisson", "uniform_candidate_sampler",
]  # fmt: skip


_SMALL_RATE = 10.0


def _first_accepted(attempt: Callable[[Tensor], tuple[Tensor, Tensor]], given: Tensor, refused: float) -> Tensor:
    """Rejection sampling with fixed shapes, so that it compiles. An attempt refuses at most this share, on average.

    Only the refused are tried again, in a vector with room to spare. A number is missed with a chance below 1e-9.
    """
    result, is_accepted = attempt(given)
    room = math.ceil(int(given.size) * refused + 4 * math.sqrt(given.size))  # by Hoeffding's bound
    if 2 * room < given.size:
        is_refused = E.cast(~is_accepted, dtypes.int64).reshape(-1)
        slots = E.minimum(CumSum(0)(is_refused) * is_refused, room)  # the accepted share slot 0
        spare = E.full((room + 1,), _SMALL_RATE, given.dtype)  # which suits every attempt
        again = Put(0, False)(spare, slots, given.reshape(-1))
        retried = Take(0)(_first_accepted(attempt, again, refused), slots)
        return E.where(is_accepted, result, retried.reshape(given.shape))
    candidates, are_accepted = attempt(E.broadcast(given, (math.ceil(math.log(1e-9, refused)) - 1, *given.shape)))
    first = E.cast(are_accepted, dtypes.int32).argmax(0, True)
    return E.where(is_accepted, result, take_along(E.where(are_accepted, candidates, E.ceil(given)), 0, first)[0])


@fused
def random_gamma(shape: Any, alpha: Tensor, seed: int | None = None) -> Tensor:
    """Gamma numbers with the shape parameters `alpha` and a scale of 1. The result has shape (*shape, *alpha.shape).

    >>> ops.random_gamma((10000,), Tensor([1.0, 5.0])).mean(0).round().tolist()
    [1.0, 5.0]
    """
    given, stream = stop_gradient(as_tensor(alpha)), stream_for(seed)
    require((given > 0) & (given < math.inf), "alpha must be positive and finite.")
    sizes, wide = check.shape(shape) + given.shape, dtypes.float64
    alpha = E.cast(given, wide)
    centre = E.where(alpha < 1, alpha + 1, alpha) - 1 / 3

    def attempt(centre: Tensor) -> tuple[Tensor, Tensor]:  # Marsaglia and Tsang's method
        normal = draw_normal(stream, centre.shape, wide)
        cube = E.maximum(1 + normal / E.sqrt(9 * centre), 1e-100) ** 3
        bound = normal * normal / 2 + centre * (1 - cube + E.log(cube))
        return centre * cube, E.log(1 - draw_uniform(stream, centre.shape, wide)) < bound

    drawn = _first_accepted(attempt, E.broadcast(centre, sizes), 0.05)
    lowered = drawn * (1 - draw_uniform(stream, sizes, wide)) ** (1 / alpha)  # from alpha + 1 back to alpha
    return E.cast(E.where(alpha < 1, lowered, drawn), dtypes.floating(given.dtype))


class RandomGamma(Primitive, calls=random_gamma):
    def __init__(self, seed: int = 0, seed2: int = 0) -> None:
        self.seed, self.seed2 = seed, seed2

    def __call__(self, shape: Any, alpha: Tensor) -> Tensor:
        return random_gamma(shape, alpha, combined_seed(self.seed, self.seed2))


@fused
def _few_events(seed: int | None, sizes: Shape, rate: Tensor) -> Tensor:
    """By inverting the distribution. Up to the small rate, more than 44 events have a chance of 1e-15."""
    share, count = draw_uniform(stream_for(seed), sizes, dtypes.float64), E.full(sizes, 0, dtypes.float64)
    chance = total = E.exp(-rate)
    for events in range(1, 45):
        count = count + (share >= total)
        chance = chance * rate * (1 / events)
        total = total + chance
    return count


@fused
def _many_events(seed: int | None, sizes: Shape, rate: Tensor) -> Tensor:
    """By Hörmann's transformed rejection, which holds from the small rate on."""
    stream = stream_for(seed)

    def attempt(rate: Tensor) -> tuple[Tensor, Tensor]:
        b = 0.931 + 2.53 * E.sqrt(rate)
        a, height = 0.02483 * b - 0.059, 1.1239 + 1.1328 / (b - 3.4)
        u = draw_uniform(stream, rate.shape, dtypes.float64) - 0.5
        v = 1 - draw_uniform(stream, rate.shape, dtypes.float64)
        edge = E.maximum(0.5 - abs(u), 1e-9)
        count = E.floor((2 * a / edge + b) * u + rate + 0.43)
        log_chance = count * E.log(rate) - rate - lgamma(E.maximum(count, 0) + 1)
        return count, (count >= 0) & (E.log(v * height / (a / (edge * edge) + b)) <= log_chance)

    return _first_accepted(attempt, E.broadcast(rate, sizes), 0.25)


@fused
def _rates(rate: Tensor) -> tuple[Tensor, Tensor]:
    """For few events and for many."""
    rate = E.cast(stop_gradient(rate), dtypes.float64)
    require((rate >= 0) & (rate <= 1e9), "the rate must be in [0, 1e9].")
    return E.minimum(rate, _SMALL_RATE), E.maximum(rate, _SMALL_RATE)


def _poisson(sizes: Shape, rate: Tensor, seed: int | None, dtype: Type) -> Tensor:
    """The two methods are fused apart, which on large inputs takes half the time that they take together."""
    low, high = _rates(rate)
    return _chosen(low, _few_events(seed, sizes, low), _many_events(seed, sizes, high), dtype)


@fused
def _chosen(rate: Tensor, few: Tensor, many: Tensor, dtype: Type) -> Tensor:
    counts = E.where(rate < _SMALL_RATE, few, many)
    most = largest_finite(dtype) if dtype.is_floating_point else np.iinfo(dtypes.numpy_type(dtype)).max
    require(counts <= float(most), f"a count is more than {dtype} can hold.")
    return E.cast(counts, dtype)


def random_poisson(shape: Any, rate: Tensor, seed: int | None = None, dtype: Type = dtypes.float32) -> Tensor:
    """Counts of events that come at the mean `rate`, of at most 1e9. The result has shape (*shape, *rate.shape).

    >>> ops.random_poisson((10000,), Tensor([0.0, 30.0])).mean(0).round().tolist()
    [0.0, 30.0]
    """
    rate = as_tensor(rate)
    return _poisson(check.shape(shape) + rate.shape, rate, seed, dtypes.as_dtype(dtype))


class RandomPoisson(Primitive, calls=random_poisson):
    def __init__(self, seed: int = 0, seed2: int = 0, dtype: Type = dtypes.int64) -> None:
        self.seed, self.seed2, self.dtype = seed, seed2, dtype

    def __call__(self, shape: Any, rate: Tensor) -> Tensor:
        return random_poisson(shape, rate, combined_seed(self.seed, self.seed2), self.dtype)


def poisson(shape: Sequence[int], mean: Tensor, seed: int | None = None) -> Tensor:
    """`random_poisson` as int32, for a `mean` whose shape broadcasts with `shape`.

    >>> ops.poisson((2, 1), ops.zeros(2)).tolist()
    [[0, 0], [0, 0]]
    """
    mean = as_tensor(mean)
    return _poisson(check.broadcast(check.shape(shape), mean.shape), mean, seed, dtypes.int32)


class Poisson(Primitive, calls=poisson):
    def __init__(self, seed: int = 0, seed2: int = 0) -> None:
        self.seed, self.seed2 = seed, seed2

    def __call__(self, shape: Sequence[int], mean: Tensor) -> Tensor:
        return poisson(shape, mean, combined_seed(self.seed, self.seed2))


def _true_classes(classes: Tensor, num_true: int, range_max: int) -> Tensor:
    classes = as_index(as_tensor(classes))
    if classes.shape[1:] != (num_true,):
        raise check.error(ValueError, f"true_classes of shape {classes.shape} must be (batch, num_true={num_true}).")
    return CheckLabels(check.integer("range_max", range_max, minimum=1), "class")(classes)


def uniform_candidate_sampler(
    true_classes: Tensor,
    num_true: int,
    num_sampled: int,
    unique: bool,
    range_max: int,
    seed: int = 0,
    remove_accidental_hits: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    """Draw classes below `range_max`, each as likely, and with `unique` none twice.

    Also gives how often a draw is expected to hold a class, once for each true class and once for each drawn one.
    `remove_accidental_hits` draws only among those that are not in `true_classes`, which is (batch, num_true).

    >>> [part.tolist() for part in ops.uniform_candidate_sampler(Tensor([[0]]), 1, 1, True, 2, 0, True)]
    [[1], [[1.0]], [1.0]]
    """
    classes = _true_classes(true_classes, num_true, range_max)
    weights = E.full((range_max,), 1, dtypes.float32)
    weights = index_fill(weights, 0, classes.reshape(-1), 0) if remove_accidental_hits else weights
    drawn = draw_categories(stream_for(seed or None), weights, num_sampled, not unique, true_classes.dtype)
    expected = num_sampled / weights.sum()
    return drawn, E.full(classes.shape, expected, dtypes.float32), E.full(drawn.shape, expected, dtypes.float32)


class UniformCandidateSampler(Primitive, calls=uniform_candidate_sampler):
    def __init__(
        self, num_true: int, num_sampled: int, unique: bool, range_max: int, seed: int = 0,
        remove_accidental_hits: bool = False,
    ) -> None:  # fmt: skip
        self.num_true, self.num_sampled, self.unique, self.range_max = num_true, num_sampled, unique, range_max
        self.seed, self.remove_accidental_hits = seed, remove_accidental_hits

    def __call__(self, true_classes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        options = self.unique, self.range_max, self.seed, self.remove_accidental_hits
        return uniform_candidate_sampler(true_classes, self.num_true, self.num_sampled, *options)


def log_uniform_candidate_sampler(
    true_classes: Tensor,
    num_true: int = 1,
    num_sampled: int = 5,
    unique: bool = True,
    range_max: int = 5,
    seed: int = 0,
) -> tuple[Tensor, Tensor, Tensor]:
    """`uniform_candidate_sampler` for classes in falling frequency: class k has the weight log((k + 2) / (k + 1)).

    With `unique`, the expected counts are estimates that differ from draw to draw.

    >>> ops.log_uniform_candidate_sampler(Tensor([[0]]), 1, 4, False, 3)[1].tolist()
    [[2.0]]
    """
    classes, stream = _true_classes(true_classes, num_true, range_max), stream_for(seed or None)
    count = check.integer("num_sampled", num_sampled, 1, range_max if unique else None)
    chances = E.log1p(1 / E.cast(arange(range_max) + 1, dtypes.float64)) / math.log(range_max + 1)
    if unique:  # each class arrives after an exponential time, and the draw lasts until `count` have come
        arrivals = -E.log(1 - draw_uniform(stream, (range_max,), dtypes.float64)) / chances
        times, drawn = first_in_order(arrivals, count, 0, False, dtypes.int64)
        expected = -E.expm1(-chances * times[-1])
    else:
        drawn, expected = draw_categories(stream, chances, count, True), chances * count
    expected = E.cast(expected, dtypes.float32)
    return drawn, expected[classes], expected[drawn]


class LogUniformCandidateSampler(Primitive, calls=log_uniform_candidate_sampler):
    def __init__(
        self, num_true: int = 1, num_sampled: int = 5, unique: bool = True, range_max: int = 5, seed: int = 0
    ) -> None:
        self.num_true, self.num_sampled, self.unique, self.range_max = num_true, num_sampled, unique, range_max
        self.seed = seed

    def __call__(self, true_classes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        options = self.unique, self.range_max, self.seed
        return log_uniform_candidate_sampler(true_classes, self.num_true, self.num_sampled, *options)
