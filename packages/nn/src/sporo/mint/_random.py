"""Random tensors, from the global stream or from a `generator`."""

from __future__ import annotations

from typing import Any

from sporo import Generator
from sporo._core.extension import check, dtypes, fused, placed
from sporo.common import Tensor, Type
from sporo.mint._arrays import Size, shape_of
from sporo.ops._extension import (
    draw_categories,
    draw_integers,
    draw_normal,
    draw_permutation,
    draw_uniform,
    dtype_or,
    stream_of,
)

__all__ = [
    "bernoulli", "multinomial", "normal", "rand", "rand_like", "randint", "randint_like", "randn", "randn_like",
    "randperm",
]  # fmt: skip


@fused
def rand(
    *size: Size, generator: Generator | None = None, dtype: Type | None = None, device: str | None = None
) -> Tensor:
    """Draw a tensor of random numbers that are spread evenly from 0 up to, but not including, 1.

    Give the shape as several ints or as one tuple. The type is `dtype`, by default float32. The numbers come from
    `generator`, or else from the global stream, which `sporo.set_seed` makes repeatable.

    >>> x = ms.mint.rand(2, 3)
    >>> x.shape, bool(((x >= 0) & (x < 1)).all())
    ((2, 3), True)
    """
    return placed(draw_uniform(stream_of(generator), shape_of(size), dtype_or(dtype, dtypes.float32)), device)


@fused
def randn(
    *size: Size, generator: Generator | None = None, dtype: Type | None = None, device: str | None = None
) -> Tensor:
    """Draw a tensor of random numbers from the normal distribution with mean 0 and standard deviation 1.

    Give the shape as several ints or as one tuple. The type is `dtype`, by default float32. The numbers come from
    `generator`, or else from the global stream, which `sporo.set_seed` makes repeatable.

    >>> ms.mint.randn(2, 3).shape
    (2, 3)
    """
    return placed(draw_normal(stream_of(generator), shape_of(size), dtype_or(dtype, dtypes.float32)), device)


@fused
def rand_like(input: Tensor, *, dtype: Type | None = None, device: str | None = None) -> Tensor:
    """`rand`, in the input's shape and, by default, its dtype."""
    return rand(input.shape, dtype=dtype or input.dtype, device=device)


@fused
def randn_like(input: Tensor, *, dtype: Type | None = None, device: str | None = None) -> Tensor:
    """`randn`, in the input's shape and, by default, its dtype."""
    return randn(input.shape, dtype=dtype or input.dtype, device=device)


@fused
def randint(
    *args: Any,
    size: Size | None = None,
    generator: Generator | None = None,
    dtype: Type | None = None,
    device: str | None = None,
) -> Tensor:
    """Uniform integers, by default int64: `randint(high, size)` or `randint(low, high, size)`."""
    args = args if size is None else (*args, size)
    if len(args) not in (2, 3):
        raise check.error(TypeError, f"the arguments must be (high, size) or (low, high, size), not {args}.")
    low, high = check.integers("a bound", (0, *args)[-3:-1])
    shape = check.shape(args[-1], "size")
    return placed(draw_integers(stream_of(generator), low, high, shape, dtype_or(dtype, dtypes.int64)), device)


@fused
def randperm(
    n: int, *, generator: Generator | None = None, dtype: Type = dtypes.int64, device: str | None = None
) -> Tensor:
    """The numbers below n, in a new order each time."""
    return placed(draw_permutation(stream_of(generator), n, dtype), device)


@fused
def normal(
    mean: Tensor | float = 0.0, std: Tensor | float = 1.0, size: Size | None = None, generator: Generator | None = None
) -> Tensor:
    """Normal numbers, in the shape that `mean`, `std` and `size` broadcast to."""
    if not isinstance(std, Tensor) and std < 0:
        raise check.error(ValueError, f"std must not be negative, but is {std}.")
    tensors = [each for each in (mean, std) if isinstance(each, Tensor)]
    shape, dtype = () if size is None else check.shape(size, "size"), dtypes.float32
    if tensors:
        shape, dtype = check.broadcast(shape, *[each.shape for each in tensors]), dtypes.floating(tensors[0].dtype)
    return draw_normal(stream_of(generator), shape, dtype, mean, std)


@fused
def bernoulli(input: Tensor, *, generator: Generator | None = None) -> Tensor:
    """Ones with the probabilities that the input holds, and zeros otherwise."""
    return input.bernoulli(generator=generator)


@fused
def multinomial(
    input: Tensor, num_samples: int, replacement: bool = False, *, generator: Generator | None = None
) -> Tensor:
    """int64 positions drawn from each row of weights, by default each at most once."""
    return draw_categories(stream_of(generator), input, num_samples, replacement)


def randint_like(
    input: Tensor, *bounds: int, dtype: Type | None = None, device: str | None = None, **named: int
) -> Tensor:
    """`randint`, in the input's shape and, by default, its dtype. The bounds are `high`, or `low` and `high`.

    >>> ms.mint.randint_like(ops.zeros(2), low=3, high=4).tolist()
    [3.0, 3.0]
    """
    bounds += tuple(named.pop(name) for name in ("low", "high") if name in named and "high" in named)
    if named or len(bounds) not in (1, 2):
        raise check.error(TypeError, "the bounds must be high, or low and high.")
    return randint(*bounds, input.shape, dtype=dtype or input.dtype, device=device)
