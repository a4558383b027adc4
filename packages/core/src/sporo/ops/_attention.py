"""Scaled dot-product attention, which every attention layer shares."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from sporo._core.base import check
from sporo._core.primitives import elementwise as E
from sporo._core.primitives.gather import arange
from sporo._core.primitives.matmul import matmul
from sporo._core.primitives.shape import reshape, swap_last_axes
from sporo._core.primitives.softmax import Softmax
from sporo._core.tensor import dtypes
from sporo.ops import _random
from sporo.ops import _reductions as R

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
    return matmul(attention_weights(query, key, mask, is_causal, scale, dropout), value)


def attention_weights(
    query: Tensor,
    key: Tensor,
    mask: Tensor | None = None,
    is_causal: bool = False,
    scale: float | None = None,
    dropout: float = 0.0,
) -> Tensor:
    """The weights (..., queries, keys) by which `attention` averages the values."""
    if min(query.ndim, key.ndim) < 2 or query.shape[-1] != key.shape[-1]:
        raise check.error(ValueError, f"the query {query.shape} and the key {key.shape} must end in one width.")
    scores = matmul(query * (1 / math.sqrt(query.shape[-1]) if scale is None else scale), swap_last_axes(key))
    if mask is not None and check.broadcast(mask.shape, scores.shape) != scores.shape:
        raise check.error(ValueError, f"a mask of shape {mask.shape} does not fit scores of shape {scores.shape}.")
    if is_causal:
        future = reshape(arange(scores.shape[-2]), (scores.shape[-2], 1)) < arange(scores.shape[-1])
        mask = future if mask is None else E.where(future, -math.inf, as_scores(mask))
    weights = Softmax(False)(scores) if mask is None else _masked_softmax(scores, mask)
    return _random.dropout(weights, dropout)


def as_scores(mask: Tensor) -> Tensor:
    """What a mask adds to the scores."""
    return E.where(mask, -math.inf, 0.0) if mask.dtype is dtypes.bool_ else mask


def _masked_softmax(scores: Tensor, mask: Tensor) -> Tensor:
    is_hidden = mask if mask.dtype is dtypes.bool_ else E.eq(mask, -math.inf)
    is_blind = R.all(is_hidden, -1, True)
    # Halves are widened, because a float32 mask such as -1e9 is infinite in float16.
    shifted = scores if mask.dtype is dtypes.bool_ else R.widened(scores) + mask
    weights = Softmax(False)(E.where(is_blind, 0, E.where(is_hidden, -math.inf, shifted)))
    return E.cast(E.where(is_blind, 0, weights), scores.dtype)
