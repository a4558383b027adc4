"""Scaled dot-product attention, which every attention layer shares."""

from __future__ import annotations

import math

from sporo._core.base import check
from sporo._core.base.symbolic.shortcuts import same
from sporo._core.primitives import elementwise as E
from sporo._core.primitives.attention import Attention, PackedAttention
from sporo._core.primitives.shape import reshape
from sporo._core.primitives.streams import default_stream
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Tensor
from sporo._core.tensor.spec import Shape
from sporo.ops._math.reductions import widened
from sporo.ops._networks import dropout as dropout_ops


def _fitted(mask: Tensor | None, query: Shape, keys: int, dtype: dtypes.Type) -> Tensor:
    """The mask as the primitive takes it."""
    if mask is None:
        return E.full((), False, dtypes.bool_)
    scores = (*query[:-1], keys)
    if check.broadcast(mask.shape, scores) != scores:
        raise check.error(ValueError, f"a mask of shape {mask.shape} does not fit scores of shape {scores}.")
    if mask.dtype is not dtypes.bool_:
        mask = E.cast(mask, dtypes.widened(dtype))  # a mask such as -1e9 would be infinite in float16
    return E.broadcast(mask, (*mask.shape[:-1], scores[-1]))


def _repeated(x: Tensor, count: int) -> Tensor:
    """With each head so many times that there are `count`."""
    *batch, heads, length, width = x.shape
    copies = E.broadcast(
        reshape(x, (*batch, heads, 1, length, width)), (*batch, heads, count // (heads or 1), length, width)
    )
    return reshape(copies, (*batch, count, length, width))


def _aligned(query: Tensor, key: Tensor, value: Tensor, shares_heads: bool) -> list[Tensor]:
    """With the leading axes that the primitive takes. Heads that are shared are not copied."""
    if min(query.ndim, key.ndim) < 2 or query.shape[-1] != key.shape[-1]:
        raise check.error(ValueError, f"the query {query.shape} and the key {key.shape} must end in one width.")
    if not query.dtype.is_floating_point:
        raise check.error(TypeError, f"the query must be floating, not {query.dtype}; convert it with astype.")
    if value.ndim < 2 or value.shape[-2] != key.shape[-2]:
        raise check.error(ValueError, f"the key {key.shape} and the value {value.shape} must have one length.")
    if shares_heads and min(key.ndim, value.ndim) > 2 and key.shape[-3] != value.shape[-3]:
        count = math.lcm(key.shape[-3], value.shape[-3])
        key, value = (_repeated(x, count) for x in (key, value))
    own, shared = query.shape[:-2], check.broadcast(key.shape[:-2], value.shape[:-2])
    heads = shared[-1:] or (1,) * bool(own)
    if shares_heads and own and not same(own[-1:], heads):
        if not heads[0] or own[-1] % heads[0]:
            raise check.error(ValueError, f"the query's {own[-1]} heads do not divide among the key's {heads[0]}.")
        shared = (*shared[:-1], 1)
    own = check.broadcast(own, shared)
    shared = own[:-1] + heads if own and (shares_heads or same(heads, (1,))) else own
    return [E.broadcast(x, leading + x.shape[-2:]) for x, leading in ((query, own), (key, shared), (value, shared))]


def _primitive(query: Tensor, is_causal: bool, scale: float | None, dropout: float) -> Attention:
    if not 0 <= dropout <= 1:
        raise check.error(ValueError, f"dropout must be in [0, 1], but is {dropout}.")
    scale = 1 / math.sqrt(query.shape[-1] or 1) if scale is None else float(scale)
    return Attention(scale, bool(is_causal), float(dropout))


def _state(dropout: float) -> Tensor:
    return default_stream.draw(is_dropout=True) if dropout else E.full((2,), 0, dtypes.int64)


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    is_causal: bool = False,
    scale: float | None = None,
    dropout: float = 0.0,
    shares_heads: bool = False,
) -> Tensor:
    """softmax(query @ key.T * scale + mask) @ value, over (..., length, width). `scale` defaults to 1 / sqrt(width).

    The mask broadcasts to (..., queries, keys). It is Bool, where True hides a key, or floating, and then added.
    `is_causal` also hides from query i each key after i. A query that sees no key gives zeros and has no gradient.
    `dropout` is the share of the weights to drop: pass 0 outside training. With `shares_heads`, the key and the value
    may have fewer heads along axis -3, of which each serves a group of neighbouring heads of the query.
    """
    return attention_with_statistics(query, key, value, mask, is_causal, scale, dropout, shares_heads)[0]


def attention_with_statistics(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, is_causal: bool, scale: float | None,
    dropout: float, shares_heads: bool,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    """Both results of the primitive."""
    heads = _aligned(query, key, value, shares_heads)
    mask = _fitted(mask, heads[0].shape, key.shape[-2], query.dtype)
    output, statistics = _primitive(query, is_causal, scale, dropout)(*heads, mask, _state(dropout))
    return output, statistics


def self_attention(
    packed: Tensor,
    mask: Tensor | None = None,
    is_causal: bool = False,
    scale: float | None = None,
    dropout: float = 0.0,
) -> Tensor:
    """`attention(*packed, ...)` for a tensor (3, ..., length, width), which is read in place."""
    if packed.ndim < 3 or len(packed) != 3:
        raise check.error(ValueError, f"shape {packed.shape} is not (3, ..., length, width).")
    mask = _fitted(mask, packed.shape[1:], packed.shape[-2], packed.dtype)
    return PackedAttention(_primitive(packed, is_causal, scale, dropout))(packed, mask, _state(dropout))[0]


def attention_weights(
    query: Tensor,
    key: Tensor,
    mask: Tensor | None = None,
    is_causal: bool = False,
    scale: float | None = None,
    dropout: float = 0.0,
) -> Tensor:
    """The weights (..., queries, keys) by which `attention` averages the values."""
    query, key, _ = _aligned(query, key, key, False)
    mask = _fitted(mask, query.shape, key.shape[-2], query.dtype)
    weights = _primitive(query, is_causal, scale, dropout).weights(widened(query), widened(key), mask)
    return dropout_ops.dropout(E.cast(weights, query.dtype), dropout)


def as_scores(mask: Tensor) -> Tensor:
    """What a mask adds to the scores."""
    return E.where(mask, -math.inf, 0.0) if mask.dtype is dtypes.bool_ else mask
