"""Scaled dot-product attention, which every attention layer shares."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from sporo._core.base import check
from sporo._core.primitives import elementwise as E
from sporo._core.primitives.attention import Attention
from sporo._core.primitives.random import default_stream
from sporo._core.tensor import dtypes
from sporo.ops import _random
from sporo.ops._reductions import widened

if TYPE_CHECKING:
    from sporo.common._tensor import Tensor


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    is_causal: bool = False,
    scale: float | None = None,
    dropout: float = 0.0,
) -> Tensor:
    """softmax(query @ key.T * scale + mask) @ value, over (..., length, width). `scale` defaults to 1 / sqrt(width).

    The mask broadcasts to (..., queries, keys). It is Bool, where True hides a key, or floating, and then added.
    `is_causal` also hides from query i each key after i. A query that sees no key gives zeros and has no gradient.
    `dropout` is the share of the weights to drop: pass 0 outside training.
    """
    if not 0 <= dropout <= 1:
        raise check.error(ValueError, f"dropout must be in [0, 1], but is {dropout}.")
    mask = _fitted(mask, query, key)
    if value.ndim < 2 or value.shape[-2] != key.shape[-2]:
        raise check.error(ValueError, f"the key {key.shape} and the value {value.shape} must have one length.")
    leading = check.broadcast(query.shape[:-2], key.shape[:-2], value.shape[:-2])
    heads = [E.broadcast(x, leading + x.shape[-2:]) for x in (query, key, value)]
    state = default_stream.draw() if dropout else E.full((2,), 0, dtypes.int64)
    return Attention(_scale(scale, query), bool(is_causal), float(dropout))(*heads, mask, state)[0]


def attention_weights(
    query: Tensor,
    key: Tensor,
    mask: Tensor | None = None,
    is_causal: bool = False,
    scale: float | None = None,
    dropout: float = 0.0,
) -> Tensor:
    """The weights (..., queries, keys) by which `attention` averages the values."""
    mask, primitive = _fitted(mask, query, key), Attention(_scale(scale, query), bool(is_causal), 0.0)
    weights = primitive.weights(widened(query), widened(key), mask)
    return _random.dropout(E.cast(weights, query.dtype), dropout)


def as_scores(mask: Tensor) -> Tensor:
    """What a mask adds to the scores."""
    return E.where(mask, -math.inf, 0.0) if mask.dtype is dtypes.bool_ else mask


def _scale(scale: float | None, query: Tensor) -> float:
    return 1 / math.sqrt(query.shape[-1] or 1) if scale is None else float(scale)


def _fitted(mask: Tensor | None, query: Tensor, key: Tensor) -> Tensor:
    """The mask as the primitive takes it."""
    if min(query.ndim, key.ndim) < 2 or query.shape[-1] != key.shape[-1]:
        raise check.error(ValueError, f"the query {query.shape} and the key {key.shape} must end in one width.")
    if mask is None:
        return E.full((), False, dtypes.bool_)
    scores = (*check.broadcast(query.shape[:-2], key.shape[:-2]), query.shape[-2], key.shape[-2])
    if check.broadcast(mask.shape, scores) != scores:
        raise check.error(ValueError, f"a mask of shape {mask.shape} does not fit scores of shape {scores}.")
    if mask.dtype is not dtypes.bool_:
        mask = E.cast(mask, dtypes.widened(query.dtype))  # a mask such as -1e9 would be infinite in float16
    return E.broadcast(mask, (*mask.shape[:-1], scores[-1]))
