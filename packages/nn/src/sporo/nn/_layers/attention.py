"""Multi-head attention."""

from __future__ import annotations

from typing import Any

from sporo import ops
from sporo._core.extension import check
from sporo.common import Parameter, Tensor, Type, bool_, float32, uint8
from sporo.nn._cell import Cell
from sporo.nn._layers.dense import Dense
from sporo.nn._layers.weights import new_parameter
from sporo.ops._extension import as_scores, attention, attention_weights, self_attention

__all__ = ["MultiheadAttention"]


class MultiheadAttention(Cell):
    """Attention with several heads. A call returns (output, weights), or with `need_weights=False` (output,).

    Inputs are (length, batch, width), with `batch_first` (batch, length, width), or without a batch (length, width).
    `key_padding_mask` is (batch, keys), and `attn_mask` (queries, keys) or (batch * heads, queries, keys). A Bool mask
    hides where it is True; a floating one is added to the scores. A query that sees no key gets weights of zero.
    Leaving out the weights is faster.

    >>> x = ops.ones((2, 5, 8))
    >>> output, weights = nn.MultiheadAttention(8, 2, batch_first=True)(x, x, x)
    >>> output.shape, weights.shape
    ((2, 5, 8), (2, 5, 5))
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        has_bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        dtype: Type = float32,
    ) -> None:
        super().__init__()
        width = self.embed_dim = check.integer("embed_dim", embed_dim, minimum=1)
        self.num_heads = check.integer("num_heads", num_heads, minimum=1)
        if width % self.num_heads:
            raise check.error(ValueError, f"{num_heads} heads must divide the width {width}.")
        self.head_dim, self.dropout = width // self.num_heads, check.number("dropout", dropout, 0, 1)
        self.kdim = width if kdim is None else check.integer("kdim", kdim, minimum=1)
        self.vdim = width if vdim is None else check.integer("vdim", vdim, minimum=1)
        self.add_zero_attn, self.batch_first = (
            check.flag("add_zero_attn", add_zero_attn),
            check.flag("batch_first", batch_first),
        )

        def optional(name: str, is_wanted: bool, init: str, *shape: int) -> Parameter | None:
            return new_parameter(name, init, shape, dtype) if is_wanted else None

        is_packed = self.kdim == self.vdim == width
        self.q_proj_weight = optional("q_proj_weight", not is_packed, "xavier_uniform", width, width)
        self.k_proj_weight = optional("k_proj_weight", not is_packed, "xavier_uniform", width, self.kdim)
        self.v_proj_weight = optional("v_proj_weight", not is_packed, "xavier_uniform", width, self.vdim)
        self.in_proj_weight = optional("in_proj_weight", is_packed, "xavier_uniform", 3 * width, width)
        self.in_proj_bias = optional("in_proj_bias", check.flag("has_bias", has_bias), "zeros", 3 * width)
        self.bias_k = optional("bias_k", check.flag("add_bias_kv", add_bias_kv), "xavier_normal", 1, 1, width)
        self.bias_v = optional("bias_v", add_bias_kv, "xavier_normal", 1, 1, width)
        self.out_proj = Dense(width, width, has_bias=has_bias, dtype=dtype)

    def construct(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
    ) -> tuple[Tensor, ...]:
        self._check_inputs(query, key, value)
        dropout = self.dropout if self.training else 0.0
        adds_keys = self.bias_k is not None or self.add_zero_attn
        if query is key is value and self.in_proj_weight is not None and not (need_weights or adds_keys):
            packed = self._split_packed(ops.dense(query, self.in_proj_weight, self.in_proj_bias))
            length = packed.shape[3]
            mask = self._mask(attn_mask, key_padding_mask, packed.shape[1 : query.ndim - 1], length, length)
            return (self.out_proj(self._merge_heads(self_attention(packed, mask, dropout=dropout), query)),)
        q, k, v = (self._split_heads(each) for each in self._projected(query, key, value))
        mask = self._mask(attn_mask, key_padding_mask, q.shape[: query.ndim - 2], q.shape[2], k.shape[2])
        if self.bias_k is not None and self.bias_v is not None:
            k, v, mask = self._with_extra_key(k, v, mask, self.bias_k, self.bias_v)
        if self.add_zero_attn:
            k, v, mask = self._with_extra_key(k, v, mask, *[ops.zeros(self.embed_dim)] * 2)
        if not need_weights:
            return (self.out_proj(self._merge_heads(attention(q, k, v, mask, dropout=dropout), query)),)
        weights = attention_weights(q, k, mask, dropout=dropout)
        output = self.out_proj(self._merge_heads(ops.matmul(weights, v), query))
        weights = weights.mean(1) if average_attn_weights else weights
        return output, weights if query.ndim == 3 else weights[0]

    def _check_inputs(self, query: Tensor, key: Tensor, value: Tensor) -> None:
        batch_axis, widths = 0 if self.batch_first else 1, (self.embed_dim, self.kdim, self.vdim)
        if not (
            query.ndim == key.ndim in (2, 3)
            and key.shape[:-1] == value.shape[:-1]
            and (query.shape[-1], key.shape[-1], value.shape[-1]) == widths
            and (query.ndim == 2 or query.shape[batch_axis] == key.shape[batch_axis])
        ):
            shapes = f"the query {query.shape}, key {key.shape} and value {value.shape}"
            layout = (
                "(batch, length, width)" if self.batch_first else "(length, batch, width), as batch_first is False,"
            )
            raise check.error(
                ValueError, f"{shapes} must be {layout} with the widths {widths} and as many keys as values."
            )

    def _projected(self, query: Tensor, key: Tensor, value: Tensor) -> tuple[Tensor, ...]:
        if self.in_proj_weight is None:
            weights: Any = (self.q_proj_weight, self.k_proj_weight, self.v_proj_weight)
        elif query is key is value:
            return ops.chunk(ops.dense(query, self.in_proj_weight, self.in_proj_bias), 3, -1)
        else:
            weights = ops.chunk(self.in_proj_weight, 3)
        biases = (None,) * 3 if self.in_proj_bias is None else ops.chunk(self.in_proj_bias, 3)
        return tuple(map(ops.dense, (query, key, value), weights, biases))

    def _split_heads(self, x: Tensor) -> Tensor:
        """As (batch, heads, length, head_dim)."""
        heads = x.reshape(*x.shape[:-1], self.num_heads, self.head_dim)
        if x.ndim == 2:
            return heads.swapaxes(0, 1).unsqueeze(0)
        return heads.permute(0, 2, 1, 3) if self.batch_first else heads.permute(1, 2, 0, 3)

    def _split_packed(self, x: Tensor) -> Tensor:
        """As (3, batch, heads, length, head_dim)."""
        heads = x.reshape(*x.shape[:-1], 3, self.num_heads, self.head_dim)
        if x.ndim == 2:
            return heads.permute(1, 2, 0, 3).unsqueeze(1)
        return heads.permute(2, 0, 3, 1, 4) if self.batch_first else heads.permute(2, 1, 3, 0, 4)

    def _merge_heads(self, x: Tensor, query: Tensor) -> Tensor:
        return (x.permute(0, 2, 1, 3) if self.batch_first else x.permute(2, 0, 1, 3)).reshape(query.shape)

    def _mask(
        self, attn_mask: Tensor | None, padding: Tensor | None, batch: tuple[int, ...], queries: int, keys: int
    ) -> Tensor | None:
        """Both masks as one that broadcasts to (batch, heads, queries, keys). `batch` is () for an unbatched input."""
        count = batch[0] if batch else 1
        if attn_mask is not None:
            attn_mask = _checked_mask("attn_mask", attn_mask, (queries, keys), (count * self.num_heads, queries, keys))
            attn_mask = attn_mask.reshape(count, self.num_heads, queries, keys) if attn_mask.ndim == 3 else attn_mask
        if padding is None:
            return attn_mask
        padding = _checked_mask("key_padding_mask", padding, (*batch, keys)).reshape(count, 1, 1, keys)
        if attn_mask is None:
            return padding
        return (
            attn_mask | padding
            if attn_mask.dtype is padding.dtype is bool_
            else as_scores(attn_mask) + as_scores(padding)
        )

    def _with_extra_key(
        self, k: Tensor, v: Tensor, mask: Tensor | None, key: Tensor, value: Tensor
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        """One more key and value for every sequence, which no mask hides."""

        def extended(x: Tensor, extra: Tensor) -> Tensor:
            heads = extra.astype(x.dtype).reshape(self.num_heads, 1, self.head_dim)
            return ops.cat([x, ops.broadcast_to(heads, (len(x), *heads.shape))], 2)

        return extended(k, key), extended(v, value), None if mask is None else ops.pad(mask, (0, 1))


def _checked_mask(name: str, mask: Tensor, *shapes: tuple[int, ...]) -> Tensor:
    if not isinstance(mask, Tensor) or not (mask.dtype in (bool_, uint8) or mask.dtype.is_floating_point):
        given = getattr(mask, "dtype", type(mask).__name__)
        raise check.error(TypeError, f"{name} must be a Tensor, Bool (True hides) or floating (added), not {given}.")
    if mask.shape not in [shape for shape in shapes if len(shape) == mask.ndim]:
        raise check.error(ValueError, f"{name} has shape {mask.shape}, but needs {' or '.join(map(str, shapes))}.")
    return mask != 0 if mask.dtype is uint8 else mask
