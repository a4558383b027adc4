"""The functions of `ops` that make tensors, with PyTorch's `device` as well."""

from __future__ import annotations

from typing import Any

from sporo import ops
from sporo._core.extension import placed
from sporo.common import Tensor, Type

__all__ = ["arange", "eye", "full_like", "ones_like", "zeros_like"]


def arange(
    start: Any = 0, end: Any = None, step: Any = 1, *, dtype: Type | None = None, device: str | None = None
) -> Tensor:
    """The numbers from `start` up to but not including `end`, `step` apart. One argument alone is the end.

    Unless `dtype` is given, ints give int64, and any float gives float32.

    >>> ms.mint.arange(1, 7, 2).tolist()
    [1, 3, 5]
    """
    return placed(ops.arange(start, end, step, dtype=dtype), device)


def eye(n: int, m: int | None = None, dtype: Type | None = None, *, device: str | None = None) -> Tensor:
    """A matrix of `n` rows and `m` columns, by default square and float32, with ones on its diagonal and else zeros.

    >>> ms.mint.eye(1, 2).tolist()
    [[1.0, 0.0]]
    """
    return placed(ops.eye(n, m, dtype), device)


def zeros_like(input: Tensor, *, dtype: Type | None = None, device: str | None = None) -> Tensor:
    """Zeros in the input's shape and, by default, its dtype.

    >>> ms.mint.zeros_like(Tensor([5, 6])).tolist()
    [0, 0]
    """
    return placed(ops.zeros_like(input, dtype=dtype), device)


def ones_like(input: Tensor, *, dtype: Type | None = None, device: str | None = None) -> Tensor:
    """Ones in the input's shape and, by default, its dtype.

    >>> ms.mint.ones_like(Tensor([5, 6])).tolist()
    [1, 1]
    """
    return placed(ops.ones_like(input, dtype=dtype), device)


def full_like(input: Tensor, fill_value: Any, *, dtype: Type | None = None, device: str | None = None) -> Tensor:
    """`fill_value` everywhere, in the input's shape and, by default, its dtype.

    >>> ms.mint.full_like(Tensor([5, 6]), 7).tolist()
    [7, 7]
    """
    return placed(ops.full_like(input, fill_value, dtype=dtype), device)
