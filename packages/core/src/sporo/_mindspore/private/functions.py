"""The steps of attention and of resizing, which libraries take from `ops.function.nn_func`. They need sporo-nn."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import sporo as ms
from sporo import Tensor, ops

F = ms.mint.nn.functional
pad_ext = F.pad


def linear(x: Tensor, w: Tensor, b: Tensor | None) -> Tensor:
    return F.linear(x, w, b)


def _inner_dropout(x: Tensor, p: float, training: bool) -> Tensor:
    return F.dropout(x, p, training)


def _inner_pad(x: Tensor, padding: Sequence[int], value: float | None = None) -> Tensor:
    return F.pad(x, padding, value=value)


def _in_projection(
    q: Tensor, k: Tensor, v: Tensor, w_q: Any, w_k: Any, w_v: Any, b_q: Any = None, b_k: Any = None, b_v: Any = None
) -> tuple[Tensor, ...]:
    return linear(q, w_q, b_q), linear(k, w_k, b_k), linear(v, w_v, b_v)


def _in_projection_packed(
    q: Tensor, k: Tensor, v: Tensor, w: Tensor, b: Tensor | None, k_is_v: bool, q_is_k: bool
) -> tuple[Tensor, ...]:
    if k_is_v and q_is_k:
        return ops.chunk(linear(q, w, b), 3, -1)
    return _in_projection(q, k, k if k_is_v else v, *ops.chunk(w, 3), *(() if b is None else ops.chunk(b, 3)))


def _check_qkv_shape(query_ndim: int, key_ndim: int, value_ndim: int) -> bool:
    """Whether there is a batch axis."""
    if query_ndim not in (2, 3) or not query_ndim == key_ndim == value_ndim:
        ranks = query_ndim, key_ndim, value_ndim
        raise ValueError(f"attention: query, key and value must all have 2 axes or all have 3, not {ranks}.")
    return query_ndim == 3


def _check_kpm_shape(query_ndim: int, kmp_ndim: int) -> None:
    if kmp_ndim != query_ndim - 1:
        raise ValueError(f"attention: key_padding_mask must have {query_ndim - 1} axes, not {kmp_ndim}.")


def _check_attn_mask_shape(
    query_ndim: int, query_shape: Any, key_shape: Any, attn_mask_ndim: int, attn_mask_shape: Any, num_heads: int
) -> None:
    if attn_mask_ndim not in (2, 3):
        raise ValueError(f"attention: attn_mask must have 2 or 3 axes, not {attn_mask_ndim}.")
    wanted = num_heads, query_shape[0], key_shape[0]
    if (query_ndim, attn_mask_ndim) == (2, 3) and tuple(attn_mask_shape) != wanted:
        raise ValueError(f"attention: attn_mask must have shape {wanted}, not {attn_mask_shape}.")


def multi_head_attention_forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim_to_check: int,
    num_heads: int,
    in_proj_weight: Any,
    in_proj_bias: Tensor | None,
    bias_k: Tensor | None,
    bias_v: Tensor | None,
    add_zero_attn: bool,
    dropout_p: float,
    out_proj_weight: Tensor,
    out_proj_bias: Tensor | None,
    training: bool = True,
    key_padding_mask: Tensor | None = None,
    attn_mask: Tensor | None = None,
    use_separate_proj_weight: bool = False,
    q_proj_weight: Tensor | None = None,
    k_proj_weight: Tensor | None = None,
    v_proj_weight: Tensor | None = None,
    static_k: None = None,
    static_v: None = None,
    average_attn_weights: bool = True,
    is_causal: bool = False,
    k_is_v: bool = False,
    q_is_k: bool = False,
    dtype: Any = None,
) -> Any:
    """`nn.MultiheadAttention`, with its weights given. The inputs' own dtype is used."""
    if static_k is not None or static_v is not None or is_causal:
        raise ValueError("multi_head_attention_forward: static_k, static_v and is_causal are not supported.")
    layer = ms.nn.MultiheadAttention.__new__(ms.nn.MultiheadAttention)  # its constructor would draw weights
    vars(layer).update(
        embed_dim=embed_dim_to_check, num_heads=num_heads, head_dim=embed_dim_to_check // num_heads,
        kdim=key.shape[-1], vdim=value.shape[-1], batch_first=False, training=training, dropout=dropout_p,
        in_proj_weight=None if use_separate_proj_weight else in_proj_weight, in_proj_bias=in_proj_bias,
        q_proj_weight=q_proj_weight, k_proj_weight=k_proj_weight, v_proj_weight=v_proj_weight,
        bias_k=bias_k, bias_v=bias_v, add_zero_attn=add_zero_attn,
        out_proj=lambda x: linear(x, out_proj_weight, out_proj_bias),
    )  # fmt: skip
    key = query if q_is_k else key
    value = key if k_is_v else value
    return layer.construct(query, key, value, key_padding_mask, True, attn_mask, average_attn_weights)


def _interploate_ext_make_tuple(input: Tensor, value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, list | tuple) else (value,) * (input.ndim - 2)


def _interpolate_ext_scale_factor_convert_size(input: Tensor, scale_factor: Sequence[float]) -> tuple[int, ...]:
    return tuple(math.floor(size * factor) for size, factor in zip(input.shape[2:], scale_factor, strict=False))
