"""Rules for a tensor's first values."""

from __future__ import annotations

import itertools
import math
import os
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from sporo._core.base import check
from sporo._core.base.settings import settings
from sporo._core.primitives.streams import drawer
from sporo._core.tensor import dtypes
from sporo._core.tensor.limits import require_fit
from sporo._core.tensor.spec import Spec
from sporo._core.tensor.value import Array

_BLOCK = 1 << 16  # entries


class _Keys(threading.local):
    """Each random initializer gets a key when it is declared, so the order of first uses changes nothing."""

    current: tuple[int, int] | None = None
    counters: dict[int, itertools.count[int]] = {}  # noqa: RUF012  # shared by all threads, and restarted by set_seed

    def reserve(self) -> tuple[int, int]:
        if drawer.own is not None:
            return drawer.own.key, next(drawer.own.calls)
        seed = settings.ranks.weight_seed if settings.seed is None else settings.seed
        if seed is None:
            return int.from_bytes(os.urandom(8)), 0
        return seed % 2**64, next(self.counters.setdefault(settings.seed_changes, itertools.count()))

    def generator(self) -> np.random.Generator:
        return np.random.Generator(np.random.Philox(key=np.array(self.current or self.reserve(), np.uint64)))


_keys = _Keys()


class Initializer:
    """The base of the objects that give a tensor its first values.

    Pass one to `initializer`, or to a layer as `weight_init`. A subclass fills a NumPy array in `_initialize(self,
    arr)`, which runs when the tensor is first used.

    >>> from sporo.common.initializer import Initializer, initializer
    >>> class Count(Initializer):
    ...     def _initialize(self, arr):
    ...         arr[...] = np.arange(arr.size).reshape(arr.shape)
    >>> initializer(Count(), (2, 2)).tolist()
    [[0.0, 1.0], [2.0, 3.0]]
    """

    def __init__(self, **kwargs: Any) -> None:
        self._kwargs = kwargs

    def _initialize(self, arr: Array) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define _initialize(self, arr).")

    def __call__(self, arr: Array) -> None:
        self._initialize(arr)


class Recipe:
    """An initializer and its random key: all that a tensor needs to make its data later."""

    def __init__(self, init: Initializer) -> None:
        self.init, self.is_random = init, not isinstance(init, Constant | Identity | Dirac)
        self.key = _keys.reserve() if self.is_random else None

    def __call__(self, spec: Spec) -> Array:
        if isinstance(self.init, Constant):
            require_fit(spec.dtype, self.init.value)
        array = np.zeros(spec.shape, dtypes.numpy_type(dtypes.widened(spec.dtype)))
        self.fill(array)
        return array

    def fill(self, array: Array) -> None:
        outer, _keys.current = _keys.current, self.key
        try:
            self.init(array)
        finally:
            _keys.current = outer


class Constant(Initializer):
    """Fill a tensor with one value.

    >>> from sporo.common.initializer import Constant, initializer
    >>> initializer(Constant(0.5), (2,)).tolist()
    [0.5, 0.5]
    """

    def __init__(self, value: Any) -> None:
        super().__init__(value=value)
        self.value = value

    def _initialize(self, arr: Array) -> None:
        arr[...] = self.value


class Zero(Constant):
    """Fill a tensor with zeros.

    >>> from sporo.common.initializer import Zero, initializer
    >>> initializer(Zero(), (2,)).tolist()
    [0.0, 0.0]
    """

    def __init__(self) -> None:
        super().__init__(0)


class One(Constant):
    """Fill a tensor with ones.

    >>> from sporo.common.initializer import One, initializer
    >>> initializer(One(), (2,)).tolist()
    [1.0, 1.0]
    """

    def __init__(self) -> None:
        super().__init__(1)


def _precision(arr: Array) -> Any:
    return np.float32 if arr.dtype == np.float32 else np.float64


def _blocks(shape: tuple[int, ...]) -> list[tuple[Any, tuple[int, ...]]]:
    """An index and a shape for a few rows at a time, so that a rank which keeps a part never holds the whole."""
    step = max(_BLOCK // max(math.prod(shape[1:]), 1), 1)
    starts = range(0, shape[0], step) if shape and shape[0] > step else ()
    return [(slice(at, at + step), (min(step, shape[0] - at), *shape[1:])) for at in starts] or [(..., shape)]


def _fill_uniform(arr: Array, bound: float) -> None:
    generator = _keys.generator()
    for rows, shape in _blocks(arr.shape):
        arr[rows] = (generator.random(shape, _precision(arr)) * 2 - 1) * bound


def _fill_normal(arr: Array, sigma: float, mean: float = 0.0) -> None:
    generator = _keys.generator()
    for rows, shape in _blocks(arr.shape):
        arr[rows] = generator.standard_normal(shape, _precision(arr)) * sigma + mean


def _fill_truncated_normal(arr: Array, sigma: float, mean: float, low: float, high: float) -> None:
    """`low` and `high` count standard deviations."""
    generator, nearest, is_wide = _keys.generator(), min(max(0.0, low), high), low < -0.5 and high > 0.5

    def proposed(count: int) -> tuple[Array, Array]:
        """By rejection, from whichever proposal is accepted often."""
        if is_wide:
            draws = generator.standard_normal(count)
            return draws * sigma + mean, (draws >= low) & (draws <= high)
        reach = 9 / max(1.0, abs(nearest) / 3)  # beyond it, the density is below what a float64 draw can tell
        draws = generator.uniform(max(low, nearest - reach), min(high, nearest + reach), count)
        return draws * sigma + mean, generator.random(count) < np.exp((nearest**2 - draws**2) / 2)

    rejected, done = [], 0
    for rows, shape in _blocks(arr.shape) if is_wide else [(..., arr.shape)]:
        values, accepted = proposed(math.prod(shape))
        arr[rows] = values.reshape(shape)
        rejected.append(done + np.flatnonzero(~accepted))
        done += values.size
    missing = np.concatenate(rejected)
    while missing.size:
        values, accepted = proposed(missing.size)
        arr.flat[missing[accepted]] = values[accepted]
        missing = missing[~accepted]


class Uniform(Initializer):
    """Fill a tensor with uniform random numbers in [-scale, scale).

    >>> from sporo.common.initializer import Uniform, initializer
    >>> round(initializer(Uniform(0.5), (100, 100)).abs().max().item(), 1)
    0.5
    """

    def __init__(self, scale: float = 0.07) -> None:
        super().__init__(scale=scale)
        self.scale = scale

    def _initialize(self, arr: Array) -> None:
        _fill_uniform(arr, self.scale)


class Normal(Initializer):
    """Fill a tensor with normal random numbers. Note that the standard deviation `sigma` comes before the mean.

    >>> from sporo.common.initializer import Normal, initializer
    >>> weight = initializer(Normal(0.5, 3.0), (100, 100))
    >>> round(weight.std().item(), 1), round(weight.mean().item(), 1)
    (0.5, 3.0)
    """

    def __init__(self, sigma: float = 0.01, mean: float = 0.0) -> None:
        super().__init__(sigma=sigma, mean=mean)
        self.sigma, self.mean = sigma, mean

    def _initialize(self, arr: Array) -> None:
        _fill_normal(arr, self.sigma, self.mean)


class TruncatedNormal(Initializer):
    """Fill a tensor with normal random numbers that lie between `a` and `b`.

    The bounds are values, not multiples of `sigma`, so by default a small sigma is hardly cut. The numbers are not
    rescaled to make up for the cut.

    >>> from sporo.common.initializer import TruncatedNormal, initializer
    >>> round(initializer(TruncatedNormal(1.0, a=-0.5, b=0.5), (100, 100)).max().item(), 1)
    0.5
    """

    def __init__(self, sigma: float = 0.01, mean: float = 0.0, a: float = -2.0, b: float = 2.0) -> None:
        super().__init__(sigma=sigma, mean=mean, a=a, b=b)
        if not a < b:
            raise check.error(ValueError, f"a must be below b, but they are {a} and {b}.")
        self.sigma, self.mean, self.a, self.b = sigma, mean, a, b

    def _initialize(self, arr: Array) -> None:
        low, high = ((bound - self.mean) / (self.sigma or math.ulp(0)) for bound in (self.a, self.b))
        _fill_truncated_normal(arr, self.sigma, self.mean, low, high)


def _calculate_fan_in_and_fan_out(shape: Sequence[int]) -> tuple[int, int]:
    """How many inputs and outputs meet each weight of shape (out, in, *kernel)."""
    if len(shape) < 2:
        raise ValueError(f"initializer: fans need a weight of at least 2 dimensions, not shape {tuple(shape)}.")
    return shape[1] * math.prod(shape[2:]), shape[0] * math.prod(shape[2:])


def _fan(shape: Sequence[int], mode: str) -> float:
    fan_in, fan_out = _calculate_fan_in_and_fan_out(shape)
    return max({"fan_in": fan_in, "fan_out": fan_out, "fan_avg": (fan_in + fan_out) / 2}[mode], 1)


class XavierUniform(Initializer):
    """Fill a weight with uniform random numbers whose variance is `gain**2 * 2 / (fan_in + fan_out)`.

    The weight is (out, in, *kernel). `fan_in` and `fan_out` are `in` and `out`, each times the kernel's area. The
    numbers reach up to `gain * sqrt(6 / (fan_in + fan_out))` on both sides of 0.

    >>> from sporo.common.initializer import XavierUniform, initializer
    >>> round(initializer(XavierUniform(), (200, 400)).max().item(), 2)
    0.1
    """

    def __init__(self, gain: float = 1) -> None:
        super().__init__(gain=gain)
        self.gain = gain

    def _initialize(self, arr: Array) -> None:
        _fill_uniform(arr, self.gain * math.sqrt(3 / _fan(arr.shape, "fan_avg")))


class XavierNormal(XavierUniform):
    """Fill a weight with normal random numbers whose variance is `gain**2 * 2 / (fan_in + fan_out)`.

    The weight is (out, in, *kernel). `fan_in` and `fan_out` are `in` and `out`, each times the kernel's area.

    >>> from sporo.common.initializer import XavierNormal, initializer
    >>> round(initializer(XavierNormal(), (100, 100)).std().item(), 2)
    0.1
    """

    def _initialize(self, arr: Array) -> None:
        _fill_normal(arr, self.gain / math.sqrt(_fan(arr.shape, "fan_avg")))


_LINEAR = ("linear", "sigmoid", *[f"conv{kind}{rank}d" for kind in ("", "_transpose") for rank in (1, 2, 3)])
_GAINS = {**dict.fromkeys(_LINEAR, 1.0), "tanh": 5 / 3, "relu": math.sqrt(2)}


def gain_of(nonlinearity: str, param: float | None = None) -> float:
    """The factor that keeps a signal's variance through an activation. `param` is the slope of a leaky ReLU."""
    check.choice("nonlinearity", nonlinearity, (*_GAINS, "leaky_relu"))
    return _GAINS.get(nonlinearity) or math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))


class HeUniform(Initializer):
    """Fill a weight with uniform random numbers whose variance is `gain**2 / fan`, which suits layers before a ReLU.

    The weight is (out, in, *kernel). The fan is the kernel's area times `in`, or with `mode="fan_out"` times `out`. The
    gain follows from `nonlinearity`: for "leaky_relu" it is `sqrt(2 / (1 + negative_slope**2))`. The numbers reach up
    to `gain * sqrt(3 / fan)` on both sides of 0.

    >>> from sporo.common.initializer import HeUniform, initializer
    >>> round(initializer(HeUniform(), (10, 600)).max().item(), 2)
    0.1
    """

    def __init__(self, negative_slope: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu") -> None:
        super().__init__(negative_slope=negative_slope, mode=mode, nonlinearity=nonlinearity)
        self.negative_slope = negative_slope
        self.mode = check.choice("mode", mode.lower(), ("fan_in", "fan_out"))
        self.nonlinearity = check.choice("nonlinearity", nonlinearity, (*_GAINS, "leaky_relu"))

    def _sigma(self, shape: Sequence[int]) -> float:
        return gain_of(self.nonlinearity, self.negative_slope) / math.sqrt(_fan(shape, self.mode))

    def _initialize(self, arr: Array) -> None:
        _fill_uniform(arr, math.sqrt(3) * self._sigma(arr.shape))


class HeNormal(HeUniform):
    """Fill a weight with normal random numbers whose variance is `gain**2 / fan`, which suits layers before a ReLU.

    The weight is (out, in, *kernel). The fan is the kernel's area times `in`, or with `mode="fan_out"` times `out`. The
    gain follows from `nonlinearity`: for "leaky_relu" it is `sqrt(2 / (1 + negative_slope**2))`.

    >>> from sporo.common.initializer import HeNormal, initializer
    >>> round(initializer(HeNormal(), (100, 200)).std().item(), 2)
    0.1
    """

    def _initialize(self, arr: Array) -> None:
        _fill_normal(arr, self._sigma(arr.shape))


class VarianceScaling(Initializer):
    """Variance scale / fan, from a "uniform", "truncated_normal" or "untruncated_normal" distribution."""

    def __init__(self, scale: float = 1.0, mode: str = "fan_in", distribution: str = "truncated_normal") -> None:
        super().__init__(scale=scale, mode=mode, distribution=distribution)
        if scale <= 0:
            raise check.error(ValueError, f"scale must be positive, but is {scale}.")
        self.scale, self.mode = scale, check.choice("mode", mode, ("fan_in", "fan_out", "fan_avg"))
        self.distribution = check.choice(
            "distribution", distribution, ("uniform", "truncated_normal", "untruncated_normal")
        )

    def _initialize(self, arr: Array) -> None:
        sigma = math.sqrt(self.scale / _fan(arr.shape, self.mode))
        if self.distribution == "uniform":
            _fill_uniform(arr, math.sqrt(3) * sigma)
        elif self.distribution == "untruncated_normal":
            _fill_normal(arr, sigma)
        else:  # cutting at two sigma leaves this much of the deviation
            _fill_truncated_normal(arr, sigma / 0.8796256610342398, 0.0, -2.0, 2.0)


class Orthogonal(Initializer):
    """Fill a weight with a random matrix whose rows or columns, whichever are fewer, are orthonormal, times `gain`.

    The first axis gives the rows, and all the other axes together give the columns.

    >>> from sporo.common.initializer import Orthogonal, initializer
    >>> weight = initializer(Orthogonal(), (2, 5))
    >>> (weight @ weight.T).allclose(ops.eye(2), atol=1e-5)
    True
    """

    def __init__(self, gain: float = 1.0) -> None:
        super().__init__(gain=gain)
        self.gain = gain

    def _initialize(self, arr: Array) -> None:
        rows, columns = arr.shape[0], _calculate_fan_in_and_fan_out(arr.shape)[0]
        q, r = np.linalg.qr(_keys.generator().standard_normal((max(rows, columns), min(rows, columns))))
        q *= np.sign(np.diag(r))  # without it, the distribution is not uniform
        arr[...] = self.gain * (q if rows >= columns else q.T).reshape(arr.shape)


class Identity(Initializer):
    """The identity matrix."""

    def _initialize(self, arr: Array) -> None:
        if arr.ndim != 2:
            raise ValueError(f"Identity: needs a matrix, not shape {arr.shape}.")
        arr[...] = np.eye(*arr.shape)


class Dirac(Initializer):
    """A convolution weight that passes each input channel of a group through unchanged."""

    def __init__(self, groups: int = 1) -> None:
        super().__init__(groups=groups)
        self.groups = check.integer("groups", groups, minimum=1)

    def _initialize(self, arr: Array) -> None:
        if not 3 <= arr.ndim <= 5 or arr.shape[0] % self.groups:
            raise ValueError(f"Dirac: shape {arr.shape} is no convolution weight with {self.groups} groups.")
        arr[...], width = 0, arr.shape[0] // self.groups
        for group, channel in itertools.product(range(self.groups), range(min(width, arr.shape[1]))):
            arr[(group * width + channel, channel, *[size // 2 for size in arr.shape[2:]])] = 1


class Sparse(Initializer):
    """A normal matrix in which a share `sparsity` of each column is zero."""

    def __init__(self, sparsity: float, sigma: float = 0.01) -> None:
        super().__init__(sparsity=sparsity, sigma=sigma)
        self.sparsity, self.sigma = sparsity, sigma

    def _initialize(self, arr: Array) -> None:
        if arr.ndim != 2:
            raise ValueError(f"Sparse: needs a matrix, not shape {arr.shape}.")
        generator = _keys.generator()
        ranks = generator.random(arr.shape).argsort(0)
        arr[...] = generator.normal(0, self.sigma, arr.shape) * (ranks >= math.ceil(self.sparsity * len(arr)))
