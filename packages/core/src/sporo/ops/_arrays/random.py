"""Random tensors. Each call draws new numbers, in both modes. A `seed` picks a stream apart from the global one."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

from sporo._core.base import check
from sporo._core.base.symbolic.numbers import usually
from sporo._core.dispatch.bind import as_tensor
from sporo._core.dispatch.fusing import fused
from sporo._core.primitives import elementwise as E
from sporo._core.primitives.argsort import ArgSort
from sporo._core.primitives.bins import Locate
from sporo._core.primitives.host import require
from sporo._core.primitives.random import RandomIntegers, RandomMask, RandomUniform
from sporo._core.primitives.scans import CumSum
from sporo._core.primitives.shape import reshape, stop_gradient
from sporo._core.primitives.streams import FixedStream, RandomStream, default_stream, later, stream_for
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Tensor, spec_of
from sporo._core.tensor.dtypes import Type
from sporo._core.tensor.limits import require_fit
from sporo._core.tensor.spec import Shape
from sporo.ops._arrays.creation import dtype_or
from sporo.ops._arrays.sorting import first_in_order

__all__ = [
    "bernoulli", "multinomial", "normal", "rand", "rand_like", "randint", "randn", "randn_like", "randperm",
    "standard_normal", "uniform",
]  # fmt: skip

_MANTISSA_BITS = {dtypes.float16: 11, dtypes.bfloat16: 8}


def stream_of(generator: Any) -> RandomStream:
    """The stream of a `generator=` argument."""
    stream = default_stream if generator is None else getattr(generator, "_stream", None)
    if not isinstance(stream, RandomStream):
        raise check.error(TypeError, f"generator must be a sporo.Generator, not {type(generator).__name__}.")
    return stream


def _checked_floating(dtype: Type) -> Type:
    if not dtype.is_floating_point:
        raise check.error(ValueError, f"the dtype must be floating, not {dtype}.")
    return dtype


@functools.cache
def _draws_for(dtype: Type) -> int:
    """One draw gives 24 bits, and a float64 takes two."""
    return 2 if _checked_floating(dtype) is dtypes.float64 else 1


@fused
def _uniform_from(state: Tensor, shape: Shape, dtype: Type) -> Tensor:
    numbers = RandomUniform(shape)(state)
    if dtype is dtypes.float64:
        return E.cast(numbers, dtype) + E.cast(RandomUniform(shape)(later(state, 1)), dtype) * 2.0**-24
    if dtype is dtypes.float32:
        return numbers
    return E.cast(E.floor(numbers * 2 ** _MANTISSA_BITS[dtype]) / 2 ** _MANTISSA_BITS[dtype], dtype)


@fused
def _uniform_between(state: Tensor, shape: Shape, dtype: Type, low: Any, high: Any) -> Tensor:
    return E.cast(_uniform_from(state, _with_parameters(shape, low, high), dtype) * (high - low) + low, dtype)


def draw_uniform(stream: RandomStream, shape: Shape, dtype: Type, *bounds: Any) -> Tensor:
    """In [0, 1), on a grid that the dtype holds exactly, so that none rounds up to 1. Two bounds stretch that."""
    state = stream.draw(_draws_for(dtype))
    return _uniform_between(state, shape, dtype, *bounds) if bounds else _uniform_from(state, shape, dtype)


@fused
def _normal_from(state: Tensor, shape: Shape, dtype: Type) -> Tensor:
    """By the Box-Muller transform."""
    states = state, later(state, _draws_for(dtype))
    radius, turn = (_uniform_from(each, shape, dtypes.widened(dtype)) for each in states)
    return E.cast(E.sqrt(-2 * E.log(1 - radius)) * E.cos(2 * math.pi * turn), dtype)


@fused
def _normal_around(state: Tensor, shape: Shape, dtype: Type, mean: Any, std: Any) -> Tensor:
    return _normal_from(state, _with_parameters(shape, mean, std), dtype) * std + mean


def draw_normal(stream: RandomStream, shape: Shape, dtype: Type, *mean_and_std: Any) -> Tensor:
    state = stream.draw(2 * _draws_for(dtype))
    return _normal_around(state, shape, dtype, *mean_and_std) if mean_and_std else _normal_from(state, shape, dtype)


_DRAWS_FOR_BITS = 3


def _bits_from(state: Tensor, shape: Shape, low: int = 0, span: int = 2**63) -> Tensor:
    return RandomIntegers(shape, low, span)(state, later(state, 1), later(state, 2))


@fused
def _integers_from(state: Tensor, low: Any, high: Any, shape: Shape, dtype: Type) -> Tensor:
    if isinstance(low, int) and isinstance(high, int) and low >= high:
        raise check.error(ValueError, f"the range [{low}, {high}) is empty.")
    require_fit(dtype, low, high - 1 if isinstance(high, int) else None)
    if type(low) is int and type(high) is int and max(high, high - low) < 2**63:
        return E.cast(_bits_from(state, shape, low, high - low), dtype)
    return E.cast(_bits_from(state, _with_parameters(shape, low, high)) % (high - low) + low, dtype)


def draw_integers(stream: RandomStream, low: Any, high: Any, shape: Shape, dtype: Type) -> Tensor:
    return _integers_from(stream.draw(_DRAWS_FOR_BITS), low, high, shape, dtype)


@fused
def _permutation_from(state: Tensor, count: int, dtype: Type) -> Tensor:
    keys = _bits_from(state, (check.integer("n", count, minimum=0),))
    require_fit(dtypes.as_dtype(dtype), max(len(keys) - 1, 0))
    return E.cast(ArgSort(0, False)(keys), dtypes.as_dtype(dtype))


def draw_permutation(stream: RandomStream, count: int, dtype: Type) -> Tensor:
    return _permutation_from(stream.draw(_DRAWS_FOR_BITS), count, dtype)


def _shape_of(size: tuple[Any, ...]) -> Shape:
    return check.shape(size[0] if len(size) == 1 else size, "size")


@fused
def rand(*size: int | Sequence[int], dtype: Type | None = None, seed: int | None = None) -> Tensor:
    """Uniform random numbers in [0, 1), by default float32. The sizes come one by one, or as a sequence.

    Without a `seed`, they come from the global stream, which `set_seed` restarts. A seed names a stream of its own:
    each call gives new numbers, but every run with the same global seed gives the same sequence of them.

    >>> x = ops.rand(2, 3)
    >>> x.shape, bool(((x >= 0) & (x < 1)).all())
    ((2, 3), True)
    """
    return draw_uniform(stream_for(seed), _shape_of(size), dtype_or(dtype, dtypes.float32))


@fused
def rand_like(input: Tensor, seed: int | None = None, *, dtype: Type | None = None) -> Tensor:
    """Uniform random numbers in [0, 1), in the input's shape and, by default, its dtype. `seed` is as in `rand`.

    >>> ops.rand_like(ops.zeros((2, 3))).shape
    (2, 3)
    """
    spec = spec_of(as_tensor(input))
    return draw_uniform(stream_for(seed), spec.shape, dtype_or(dtype, spec.dtype))


@fused
def randn(*size: int | Sequence[int], dtype: Type | None = None, seed: int | None = None) -> Tensor:
    """Normal random numbers with mean 0 and variance 1, by default float32.

    The sizes come one by one, or as a sequence. `seed` is as in `rand`.

    >>> x = ops.randn(100, 100)
    >>> x.shape, round(x.std().item(), 1)
    ((100, 100), 1.0)
    """
    return draw_normal(stream_for(seed), _shape_of(size), dtype_or(dtype, dtypes.float32))


@fused
def randn_like(input: Tensor, seed: int | None = None, *, dtype: Type | None = None) -> Tensor:
    """Normal random numbers with mean 0 and variance 1, in the input's shape. `seed` is as in `rand`.

    The dtype defaults to the input's, or to float32 if that is not floating.

    >>> ops.randn_like(ops.zeros((2, 3))).shape
    (2, 3)
    """
    spec = spec_of(as_tensor(input))
    return draw_normal(stream_for(seed), spec.shape, dtype_or(dtype, dtypes.floating(spec.dtype)))


@fused
def standard_normal(shape: Sequence[int], seed: int | None = None) -> Tensor:
    """Normal float32 random numbers with mean 0 and variance 1. `seed` is as in `rand`.

    >>> ops.standard_normal((2, 3)).shape
    (2, 3)
    """
    return randn(shape, seed=seed)


def _with_parameters(sizes: Shape, *parameters: Any) -> Shape:
    for each in parameters:
        if (own := getattr(each, "shape", ())) and own != sizes:
            sizes = check.broadcast(sizes, own)
    return sizes


@fused
def normal(shape: Sequence[int], mean: Any, stddev: Any, seed: int | None = None) -> Tensor:
    """Normal float32 random numbers with the given mean and standard deviation.

    Both may be tensors, whose shapes then broadcast with `shape`. `seed` is as in `rand`.

    >>> ops.normal((2, 1), Tensor([0.0, 50.0]), 0.01).round().int().tolist()
    [[0, 50], [0, 50]]
    """
    return E.cast(draw_normal(stream_for(seed), check.shape(shape), dtypes.float32, mean, stddev), dtypes.float32)


@fused
def uniform(
    shape: Sequence[int], minval: Any, maxval: Any, seed: int | None = None, dtype: Type = dtypes.float32
) -> Tensor:
    """Uniform random numbers in [minval, maxval). With an integer dtype, they are whole numbers.

    The bounds may be tensors, whose shapes then broadcast with `shape`. `seed` is as in `rand`.

    >>> ops.uniform((3,), Tensor(5.0), Tensor(5.5)).floor().tolist()
    [5.0, 5.0, 5.0]
    """
    sizes, dtype = check.shape(shape), dtypes.as_dtype(dtype)
    if dtypes.is_integer(dtype):
        return draw_integers(stream_for(seed), minval, maxval, sizes, dtype)
    return draw_uniform(stream_for(seed), sizes, dtype, minval, maxval)


@fused
def randint(low: int, high: int, size: Sequence[int], seed: int | None = None, *, dtype: Type | None = None) -> Tensor:
    """Uniform random integers in [low, high), in shape `size` and by default int64. `seed` is as in `rand`.

    >>> sorted(set(ops.randint(1, 4, (200,)).tolist()))
    [1, 2, 3]
    """
    low, high = check.integer("low", low), check.integer("high", high)
    return draw_integers(stream_for(seed), low, high, check.shape(size, "size"), dtype_or(dtype, dtypes.int64))


@fused
def randperm(n: int, seed: int = 0, offset: int = 0, dtype: Type = dtypes.int64) -> Tensor:
    """A vector of the numbers from 0 to n - 1, shuffled.

    As in MindSpore, one `seed` and `offset` always give the same order, and so do the defaults. For a new order in each
    call, pass `seed=-1`.

    >>> sorted(ops.randperm(4, seed=-1).tolist())
    [0, 1, 2, 3]
    """
    seed, offset = check.integer("seed", seed, minimum=-1), check.integer("offset", offset, minimum=0)
    stream = default_stream if seed == -1 else FixedStream(seed, offset)
    return draw_permutation(stream, n, dtype)


def _check_chance(chance: float) -> None:
    if not (usually(operator.ge, chance, 0) and usually(operator.le, chance, 1)):
        raise check.error(ValueError, f"a probability must be in [0, 1], but is {chance}.")


def mask_of(shape: Shape, chance: float) -> RandomMask:
    _check_chance(chance)
    return RandomMask(shape, float(chance))


@fused
def _ones_from(state: Tensor, shape: Shape, dtype: Type, chance: Any) -> Tensor:
    is_number = type(chance) in (int, float)
    if isinstance(chance, int | float):  # also one that varies, which becomes an operand
        _check_chance(chance)
    return E.full(
        shape, mask_of(shape, chance)(state) if is_number else E.lt(RandomUniform(shape)(state), chance), dtype
    )


def draw_bernoulli(stream: RandomStream, like: Tensor, chance: Any) -> Tensor:
    spec = spec_of(like)
    return _ones_from(stream.draw(), spec.shape, spec.dtype, chance)


@fused
def bernoulli(input: Tensor, p: float | Tensor = 0.5, seed: int | None = None) -> Tensor:
    """Random ones with probability `p`, and zeros otherwise. The input gives only the shape and the dtype.

    `p` is a number, or a tensor that broadcasts to that shape. `seed` is as in `rand`.

    >>> ops.bernoulli(ops.zeros(2), Tensor([1.0, 0.0])).tolist()
    [1.0, 0.0]
    """
    return draw_bernoulli(stream_for(None if seed == -1 else seed), as_tensor(input), p)


def _can_draw(weights: Tensor, needed: int) -> Tensor:
    rows = E.cast(weights, dtypes.floating(weights.dtype))
    return (rows.amin(-1) >= 0) & (rows.amax(-1) < math.inf) & ((rows > 0).sum(-1) >= needed)


@fused
def _categories_from(state: Tensor, weights: Tensor, count: int, replacement: bool, dtype: Type) -> Tensor:
    if weights.ndim not in (1, 2) or not weights.shape[-1]:
        raise check.error(ValueError, f"the weights must be a vector or a matrix, not shape {weights.shape}.")
    count, weights = check.integer("num_samples", count, minimum=1), stop_gradient(weights)
    needed = 1 if replacement else count
    require(_can_draw(weights, needed), f"each row needs finite weights, none negative and at least {needed} positive.")
    rows = reshape(E.cast(weights, dtypes.float64), (math.prod(weights.shape[:-1]), weights.shape[-1]))
    chances = _uniform_from(state, (len(rows), count) if replacement else rows.shape, dtypes.float64)
    if replacement:
        totals = CumSum(1)(rows)
        chosen = Locate(True)(totals / totals[:, -1:], chances)
    else:  # a race of exponential clocks
        chosen = first_in_order(rows / -E.log(chances + 2.0**-49), count, 1, True, dtypes.int64)[1]
    return E.cast(reshape(chosen, (*weights.shape[:-1], count)), dtype)


def draw_categories(
    stream: RandomStream, weights: Tensor, count: int, replacement: bool, dtype: Type = dtypes.int64
) -> Tensor:
    """Positions in each row of a vector or a matrix of weights."""
    return _categories_from(stream.draw(_draws_for(dtypes.float64)), weights, count, bool(replacement), dtype)


@fused
def multinomial(input: Tensor, num_samples: int, replacement: bool = True, seed: int | None = None) -> Tensor:
    """Draw `num_samples` int32 positions from a vector of weights, or from each row of a matrix of them.

    A position's chance is in proportion to its weight, and the weights need not add up to 1. Without `replacement`, a
    row gives no position twice. `seed` is as in `rand`.

    >>> ops.multinomial(Tensor([[0.0, 5.0], [2.0, 0.0]]), 3).tolist()
    [[1, 1, 1], [0, 0, 0]]
    """
    return draw_categories(stream_for(seed), as_tensor(input), num_samples, replacement, dtypes.int32)


def combined_seed(seed: int, seed2: int) -> int | None:
    """Two zeros mean the global stream."""
    return check.integer("seed", seed, minimum=0) << 32 ^ check.integer("seed2", seed2, minimum=0) or None
