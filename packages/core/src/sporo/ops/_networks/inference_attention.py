"""Attention over a prompt, and over a cache, under the names that MindSpore has for Ascend."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

from sporo._core.base import check
from sporo._core.base.symbolic.shortcuts import quoted
from sporo._core.dispatch.bind import as_tensor
from sporo._core.primitives import elementwise as E
from sporo._core.primitives.gather import arange, as_index
from sporo._core.primitives.host import require
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Tensor
from sporo.ops._networks.flash_attention import ALL_TOKENS, TRIANGLE, Lengths, flash_attention_score

__all__ = ["incre_flash_attention", "prompt_flash_attention"]


def _refuse_quantization(**given: Any) -> None:
    if names := [name for name, value in given.items() if value is not None]:
        raise check.error(ValueError, f"{', '.join(names)} must be None: attention here takes and gives only floats.")


def _as_flags(mask: Tensor | None) -> Tensor | None:
    """As (batch or 1, 1, queries or 1, keys), or with fewer leading axes."""
    return None if mask is None else E.cast(mask[:, None] if mask.ndim == 3 else mask, dtypes.bool_)


def _beyond(name: str, lengths: Lengths, batch: int, size: int) -> Tensor:
    """(batch, 1, 1, size): which places lie past an example's length."""
    ends = as_index(as_tensor(lengths))
    if ends.size not in (1, batch):
        raise check.error(ValueError, f"{name} needs one length, or one for each of {batch} examples.")
    require((ends >= 0) & (ends <= size), f"{name} must be in [0, {quoted(size, 'the length of that axis')}].")
    return arange(size) >= ends.reshape(-1, 1, 1, 1)


def _attend(
    given: Sequence[Tensor], hidden: Sequence[Tensor | None], shift: Tensor | None, counts: tuple[int, int],
    scale: float, layout: str,
) -> Tensor:  # fmt: skip
    """`counts` are the heads of the query and of the key, where 0 means as many."""
    query, key, value = given
    heads = check.integer("num_heads", counts[0], minimum=1)
    found = key.shape[2] * heads // query.shape[2] if layout == "BSH" else key.shape[layout.index("N")]
    if found != (counts[1] or heads):
        raise check.error(ValueError, f"the key of shape {key.shape} does not have {counts[1] or heads} heads.")
    masks, along = [each for each in hidden if each is not None], layout.index("S")
    mask = functools.reduce(operator.or_, masks) if masks else None
    shift = None if shift is None else shift[..., : query.shape[along], : key.shape[along]]
    options: dict[str, Any] = {"scalar_value": scale, "input_layout": layout, "sparse_mode": 1}
    return flash_attention_score(query, key, value, heads, shift, attn_mask=mask, **options)


def _length_axis(layout: str, *given: Tensor) -> int:
    for each in given:
        check.rank(each, len(check.choice("input_layout", layout, ("BSH", "BNSD", "BSND"))))
    return layout.index("S")


def prompt_flash_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    actual_seq_lengths: Lengths = None,
    actual_seq_lengths_kv: Lengths = None,
    pse_shift: Tensor | None = None,
    deq_scale1: None = None,
    quant_scale1: None = None,
    deq_scale2: None = None,
    quant_scale2: None = None,
    quant_offset2: None = None,
    num_heads: int = 1,
    scale_value: float = 1.0,
    pre_tokens: int = ALL_TOKENS,
    next_tokens: int = 0,
    input_layout: str = "BSH",
    num_key_value_heads: int = 0,
    sparse_mode: int = 0,
    inner_precise: int = 1,
) -> Tensor:
    """`flash_attention_score` for a batch of padded prompts, in the layout "BSH", "BNSD" or "BSND".

    Keys past `actual_seq_lengths_kv` are hidden, and queries past `actual_seq_lengths` give zeros. `pse_shift` is added
    to the scaled scores. `sparse_mode` is 0 to 4; modes 3 and 4 align each example's last real query and key. Note that
    `next_tokens` defaults to 0, so in mode 0 any mask makes it causal. The arguments for quantization are refused, and
    `inner_precise` has no effect.

    >>> x, value = ops.ones((1, 2, 1)), Tensor([[[2.0], [4.0]]])
    >>> ops.prompt_flash_attention(x, x, value, actual_seq_lengths=[1]).tolist()
    [[[3.0], [0.0]]]
    """
    _refuse_quantization(deq_scale1=deq_scale1, quant_scale1=quant_scale1, deq_scale2=deq_scale2)
    _refuse_quantization(quant_scale2=quant_scale2, quant_offset2=quant_offset2)
    along, mode = _length_axis(input_layout, query, key, value), check.integer("sparse_mode", sparse_mode, 0, 4)
    batch, queries, keys = len(query), query.shape[along], key.shape[along]
    if mode > 1 and (attn_mask is None or attn_mask.shape[-2:] != TRIANGLE):
        raise check.error(ValueError, f"sparse_mode {mode} needs an attn_mask of {TRIANGLE}.")
    hidden = [_as_flags(attn_mask) if mode < 2 else None]
    real_queries: Any = queries
    real_keys: Any = keys
    if actual_seq_lengths is not None:
        hidden.append(_beyond("actual_seq_lengths", actual_seq_lengths, batch, queries).swapaxes(2, 3))
        real_queries = as_tensor(actual_seq_lengths).reshape(-1, 1, 1, 1)
    if actual_seq_lengths_kv is not None:
        hidden.append(_beyond("actual_seq_lengths_kv", actual_seq_lengths_kv, batch, keys))
        real_keys = as_tensor(actual_seq_lengths_kv).reshape(-1, 1, 1, 1)
    if mode > 1 or (mode == 0 and attn_mask is not None):
        ahead = arange(keys) - arange(queries)[:, None] - (real_keys - real_queries if mode > 2 else 0)
        hidden.append(ahead > 0 if mode in (2, 3) else (ahead > next_tokens) | (-ahead > pre_tokens))
    return _attend((query, key, value), hidden, pse_shift, (num_heads, num_key_value_heads), scale_value, input_layout)


def _only(name: str, tensors: Tensor | Sequence[Tensor]) -> Tensor:
    if not isinstance(tensors, list | tuple):
        return as_tensor(tensors)
    if len(tensors) != 1:
        raise check.error(ValueError, f"{name} must list one tensor for the whole batch, not {len(tensors)}.")
    return tensors[0]


def incre_flash_attention(
    query: Tensor,
    key: Tensor | Sequence[Tensor],
    value: Tensor | Sequence[Tensor],
    attn_mask: Tensor | None = None,
    actual_seq_lengths: Lengths = None,
    pse_shift: Tensor | None = None,
    dequant_scale1: None = None,
    quant_scale1: None = None,
    dequant_scale2: None = None,
    quant_scale2: None = None,
    quant_offset2: None = None,
    antiquant_scale: None = None,
    antiquant_offset: None = None,
    block_table: None = None,
    num_heads: int = 1,
    input_layout: str = "BSH",
    scale_value: float = 1.0,
    num_key_value_heads: int = 0,
    block_size: int = 0,
    inner_precise: int = 1,
    kv_padding_size: None = None,
) -> Tensor:
    """Attention of one new query for each example over a cache, whose `key` and `value` are lists of one tensor.

    `attn_mask` is (batch, ..., keys), and hides a key where it is not 0. So are the keys past `actual_seq_lengths`. The
    layouts and `pse_shift` are as in `prompt_flash_attention`. Quantization, a paged cache and `kv_padding_size` are
    refused, and `inner_precise` has no effect.

    >>> keys, values = ops.ones((1, 3, 1)), Tensor([[[2.0], [4.0], [9.0]]])
    >>> ops.incre_flash_attention(ops.ones((1, 1, 1)), [keys], [values], actual_seq_lengths=[2]).tolist()
    [[[3.0]]]
    """
    _refuse_quantization(dequant_scale1=dequant_scale1, quant_scale1=quant_scale1, dequant_scale2=dequant_scale2)
    _refuse_quantization(quant_scale2=quant_scale2, quant_offset2=quant_offset2)
    _refuse_quantization(antiquant_scale=antiquant_scale, antiquant_offset=antiquant_offset)
    if block_table is not None or block_size or kv_padding_size is not None:
        raise check.error(ValueError, "block_table, block_size and kv_padding_size are not supported; pass a mask.")
    key, value = _only("key", key), _only("value", value)
    keys = key.shape[_length_axis(input_layout, query, key, value)]
    hidden = [_as_flags(attn_mask[:, None] if attn_mask is not None and attn_mask.ndim == 2 else attn_mask)]
    if actual_seq_lengths is not None:
        hidden.append(_beyond("actual_seq_lengths", actual_seq_lengths, len(query), keys))
    return _attend((query, key, value), hidden, pse_shift, (num_heads, num_key_value_heads), scale_value, input_layout)
