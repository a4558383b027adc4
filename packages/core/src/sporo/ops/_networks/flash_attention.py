"""Attention and rotary positions under the names, and in the layouts, that MindSpore has for Ascend."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

from sporo._core.base import check
from sporo._core.dispatch.bind import as_tensor
from sporo._core.dispatch.fusing import fused
from sporo._core.primitives import elementwise as E
from sporo._core.primitives.gather import arange
from sporo._core.primitives.shape import Concat, Transpose, reshape, stack, stop_gradient
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Tensor
from sporo.ops._functional.primitive import Primitive
from sporo.ops._math.reductions import widened
from sporo.ops._networks.attention import attention_with_statistics

__all__ = ["FlashAttentionScore", "flash_attention_score", "rotary_position_embedding", "speed_fusion_attention"]

ALL_TOKENS = 2147483647
TRIANGLE = (2048, 2048)  # the shape of the mask that stands for a causal one of any size
# Where batch, heads, length and width are in each layout, once an H is split into heads.
_AXES = {"BSH": (0, 2, 1, 3), "SBH": (1, 2, 0, 3), "BSND": (0, 2, 1, 3), "BNSD": (0, 1, 2, 3), "TND": (0, 2, 1, 3)}
Lengths = Tensor | Sequence[int] | None


def flash_attention_score(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    head_num: int,
    real_shift: Tensor | None = None,
    drop_mask: None = None,
    padding_mask: None = None,
    attn_mask: Tensor | None = None,
    prefix: Lengths = None,
    actual_seq_qlen: Lengths = None,
    actual_seq_kvlen: Lengths = None,
    keep_prob: float = 1.0,
    scalar_value: float = 1.0,
    pre_tokens: int = ALL_TOKENS,
    next_tokens: int = ALL_TOKENS,
    inner_precise: int = 0,
    input_layout: str = "BSH",
    sparse_mode: int = 0,
) -> Tensor:
    """Compute softmax(scalar_value * query @ key.T + real_shift) @ value for `head_num` heads, storing no weights.

    `input_layout` names the axes of the inputs and the result: B is the batch, S the length, N the heads, D their
    width, and H is N and D in one. It is "BSH", "SBH", "BSND", "BNSD" or "TND". In the last, sequences lie end to end
    along T, and `actual_seq_qlen` and `actual_seq_kvlen` list where each ends. Keys and values may have fewer heads.

    `real_shift` and `attn_mask` broadcast to (B, N, queries, keys). The mask is Bool or uint8, and hides a key where it
    is not 0. A query that sees no key gives zeros. `sparse_mode` says what is hidden from query i:

    - 0: with a mask, what it hides, and keys before i - `pre_tokens` or after i + `next_tokens`.
    - 1: what the mask hides.
    - 2: keys after i.
    - 3: the same, but i is counted so that the last query is at the last key.
    - 4: keys before i - `pre_tokens` or after i + `next_tokens`, with i counted as for 3.
    - 5: what the mask hides, and keys after i, counted as for 3, unless they are among an example's first `prefix`.

    For 2, 3 and 4 the mask must be the upper triangle of shape (2048, 2048), whose items are not read. With a
    `keep_prob` below 1, weights are dropped at random. `drop_mask`, `padding_mask` and `inner_precise` are refused.

    >>> query, value = ops.ones((1, 2, 4)), Tensor([[[0.0, 2.0], [4.0, 8.0]]])
    >>> ops.flash_attention_score(query, ops.ones((1, 2, 2)), value, head_num=2)[0, 0].tolist()
    [2.0, 5.0, 2.0, 5.0]
    """
    options = keep_prob, scalar_value, pre_tokens, next_tokens, inner_precise, input_layout, sparse_mode
    masks = real_shift, drop_mask, padding_mask, attn_mask, prefix
    operator = FlashAttentionScore(head_num, *options)
    return operator._attended(query, key, value, *masks, actual_seq_qlen, actual_seq_kvlen)[0]


class FlashAttentionScore(Primitive):
    """`flash_attention_score`, whose result is the last of four.

    The first two are float32 of shape (B, N, S, 8), or (T, N, 8), with eight copies of a number for each query. They
    are its largest score and the sum of exp(score - largest), and have no gradient. cuDNN on a GPU gives the logarithm
    of the sum of exp(score), and 1. The third is a zero.
    """

    def __init__(
        self,
        head_num: int,
        keep_prob: float = 1.0,
        scale_value: float = 1.0,
        pre_tokens: int = ALL_TOKENS,
        next_tokens: int = ALL_TOKENS,
        inner_precise: int = 0,
        input_layout: str = "BSH",
        sparse_mode: int = 0,
    ) -> None:
        self.head_num = check.integer("head_num", head_num, minimum=1)
        self.keep_prob = check.real("keep_prob", keep_prob, 0, 1, "(]")
        self.scale_value = check.finite("the scale", scale_value)
        self.pre_tokens = check.integer("pre_tokens", pre_tokens)
        self.next_tokens = check.integer("next_tokens", next_tokens)
        self.inner_precise = check.choice("inner_precise", inner_precise, (0,))
        self.input_layout = check.choice("input_layout", input_layout, _AXES)
        self.sparse_mode = check.integer("sparse_mode", sparse_mode, 0, 5)

    def __call__(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        real_shift: Tensor | None = None,
        drop_mask: None = None,
        padding_mask: None = None,
        attn_mask: Tensor | None = None,
        prefix: Lengths = None,
        actual_seq_qlen: Lengths = None,
        actual_seq_kvlen: Lengths = None,
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        masks = real_shift, drop_mask, padding_mask, attn_mask, prefix
        output, statistics = self._attended(query, key, value, *masks, actual_seq_qlen, actual_seq_kvlen)
        if self.input_layout == "TND":
            statistics = Transpose((1, 0, 2))(statistics[0])
        shape, statistics = (*statistics.shape[:-1], 8), stop_gradient(statistics)
        largest, total = (E.broadcast(statistics[..., at : at + 1], shape) for at in (0, 1))
        return largest, total, E.full((), 0, query.dtype), output

    def _attended(self, query: Tensor, key: Tensor, value: Tensor, *others: Any) -> tuple[Tensor, Tensor]:
        shift, drop_mask, padding_mask, mask, prefix, *ends = others
        if drop_mask is not None or padding_mask is not None:
            raise check.error(ValueError, "drop_mask and padding_mask must be None; keep_prob alone drops weights.")
        self._check_masking(mask, prefix)
        heads = self._heads(query, key, value)
        if self.input_layout == "TND":
            if shift is not None or (mask is not None and self.sparse_mode in (0, 1, 5)):
                raise check.error(
                    ValueError, "the layout TND takes no real_shift, and a mask only in modes 2, 3 and 4."
                )
            found = [self._of_batch(each, None, mask, None) for each in _sequences(heads, *ends)]
            output, statistics = (Concat(2)(*parts) for parts in zip(*found, strict=True))
        elif any(each is not None for each in ends):
            raise check.error(ValueError, "actual_seq_qlen and actual_seq_kvlen are only for the layout TND.")
        else:
            output, statistics = self._of_batch(heads, shift, mask, prefix)
        axes = _AXES[self.input_layout]
        output = Transpose(tuple(map(axes.index, range(4))))(output)
        if self.input_layout.endswith("H"):
            return reshape(output, (*output.shape[:2], math.prod(output.shape[2:]))), statistics
        return reshape(output, output.shape[4 - query.ndim :]), statistics

    def _check_masking(self, mask: Tensor | None, prefix: Lengths) -> None:
        mode = self.sparse_mode
        if (mode == 5) != (prefix is not None):
            raise check.error(ValueError, f"sparse_mode 5, and no other, takes a prefix, and this is mode {mode}.")
        if mode > 1 and mask is None:
            raise check.error(ValueError, f"sparse_mode {mode} needs an attn_mask.")
        if mask is not None and mask.dtype not in (dtypes.bool_, dtypes.uint8):
            raise check.error(TypeError, f"attn_mask must be Bool or UInt8, not {mask.dtype}; real_shift is added.")
        if mask is not None and mode in (2, 3, 4) and mask.shape != TRIANGLE:
            raise check.error(ValueError, f"sparse_mode {mode} needs an attn_mask of {TRIANGLE}, not {mask.shape}.")

    def _heads(self, *given: Tensor) -> list[Tensor]:
        """Each as (batch, heads, length, width)."""
        layout, shapes = self.input_layout, [x.shape for x in given]
        if any(len(shape) != len(layout) for shape in shapes):
            raise check.error(ValueError, f"the shapes {shapes} do not all have the axes {layout}.")
        if layout.endswith("H"):
            width = shapes[0][2] // self.head_num
            if not width or any(shape[2] % width for shape in shapes):
                raise check.error(ValueError, f"the shapes {shapes} do not split into heads, {self.head_num} at first.")
            shapes = [(*shape[:2], shape[2] // width, width) for shape in shapes]
        turn = Transpose(_AXES[layout])
        heads = [turn(reshape(x, (1, *shape)[-4:])) for x, shape in zip(given, shapes, strict=True)]
        if heads[0].shape[1] != self.head_num:
            raise check.error(ValueError, f"the query {given[0].shape} does not have head_num={self.head_num} heads.")
        return heads

    def _of_batch(
        self, heads: Sequence[Tensor], shift: Tensor | None, mask: Tensor | None, prefix: Lengths
    ) -> tuple[Tensor, Tensor]:
        query, key, value = heads
        hidden = None if mask is None else self._hidden(query, key.shape[2], mask, prefix)
        if shift is not None:
            if not shift.dtype.is_floating_point:
                raise check.error(TypeError, f"real_shift must be floating, not {shift.dtype}.")
            hidden = shift if hidden is None else E.where(hidden, -math.inf, shift)
        options = self.sparse_mode == 2, self.scale_value, 1 - self.keep_prob
        return attention_with_statistics(query, key, value, hidden, *options, shares_heads=True)

    def _hidden(self, query: Tensor, keys: int, mask: Tensor, prefix: Lengths) -> Tensor | None:
        """Beyond what is hidden in mode 2, which the kernel does by itself."""
        mode, queries = self.sparse_mode, query.shape[2]
        if mode == 2:
            return None
        hidden = [] if mode in (3, 4) else [E.cast(mask, dtypes.bool_)]
        positions = reshape(arange(queries) + (keys - queries if mode else 0), (queries, 1))
        if mode == 4 or (mode == 0 and min(self.pre_tokens, self.next_tokens) < ALL_TOKENS):
            hidden.append((arange(keys) < positions - self.pre_tokens) | (positions + self.next_tokens < arange(keys)))
        elif mode == 3:
            hidden.append(positions < arange(keys))
        elif mode == 5:
            lengths = as_tensor(prefix)
            if lengths.shape != query.shape[:1]:
                raise check.error(ValueError, f"prefix needs one length for each of {len(query)} examples.")
            hidden.append((positions < arange(keys)) & (reshape(lengths, (len(query), 1, 1, 1)) <= arange(keys)))
        return hidden[0] if len(hidden) == 1 else hidden[0] | hidden[1]


def _sequences(heads: Sequence[Tensor], query_ends: Lengths, key_ends: Lengths) -> list[tuple[Tensor, ...]]:
    """The query, key and value of each of the sequences that lie end to end."""
    if query_ends is None or key_ends is None:
        raise check.error(ValueError, "the layout TND needs actual_seq_qlen and actual_seq_kvlen.")
    pieces = []
    for x, given in zip(heads, (query_ends, key_ends, key_ends), strict=True):
        ends = check.integers("actual_seq_qlen and actual_seq_kvlen", given, minimum=0)
        if list(ends) != sorted(ends) or ends[-1:] != x.shape[2:3]:
            raise check.error(ValueError, f"the sequences' ends {ends} must rise to the length {x.shape[2]}.")
        pieces.append([x[:, :, start:end] for start, end in itertools.pairwise((0, *ends))])
    if len(pieces[0]) != len(pieces[1]):
        raise check.error(ValueError, "actual_seq_qlen and actual_seq_kvlen must list as many sequences.")
    return list(zip(*pieces, strict=True))


def speed_fusion_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    head_num: int,
    input_layout: str,
    *,
    pse: Tensor | None = None,
    padding_mask: None = None,
    atten_mask: Tensor | None = None,
    scale: float = 1.0,
    keep_prob: float = 1.0,
    pre_tokens: int = ALL_TOKENS,
    next_tokens: int = ALL_TOKENS,
    inner_precise: int = 0,
    prefix: Lengths = None,
    actual_seq_qlen: Lengths = None,
    actual_seq_kvlen: Lengths = None,
    sparse_mode: int = 0,
    gen_mask_parallel: bool = True,
    sync: bool = False,
    pse_type: int = 1,
    q_start_idx: None = None,
    kv_start_idx: None = None,
) -> tuple[Any, ...]:
    """The result of `flash_attention_score`, the other three of `FlashAttentionScore`, and three Nones.

    The Nones stand where Ascend describes its dropout mask. `pse` is added to the scores before they are scaled, or
    with `pse_type=0` after. Other types, and their start indices, are refused. `gen_mask_parallel` and `sync` have no
    effect.

    >>> x = ops.ones((1, 1, 2, 1))
    >>> ops.speed_fusion_attention(x, x, Tensor([[[[2.0], [4.0]]]]), 1, "BNSD")[0].tolist()
    [[[[3.0], [3.0]]]]
    """
    if q_start_idx is not None or kv_start_idx is not None:
        raise check.error(ValueError, "q_start_idx and kv_start_idx must be None; pass the position terms as pse.")
    shift = widened(pse) * scale if check.choice("pse_type", pse_type, (0, 1)) == 1 and pse is not None else pse
    options = keep_prob, scale, pre_tokens, next_tokens, inner_precise, input_layout, sparse_mode
    masks = shift, None, padding_mask, atten_mask, prefix
    *others, output = FlashAttentionScore(head_num, *options)(
        query, key, value, *masks, actual_seq_qlen, actual_seq_kvlen
    )
    return output, *others, None, None, None


@fused
def rotary_position_embedding(x: Tensor, cos: Tensor, sin: Tensor, mode: int = 0) -> Tensor:
    """Turn pairs of the last axis by the angles whose `cos` and `sin` are given. Those broadcast to the shape of `x`.

    With `mode` 0, each item of the first half pairs with the one of the second half, as in Llama. With 1, neighbours
    pair, as in GPT-J. A pair (a, b) becomes (a * cos - b * sin, b * cos + a * sin), with each item's own cos and sin.

    >>> ops.rotary_position_embedding(Tensor([1.0, 2.0, 3.0, 4.0]), ops.zeros(4), ops.ones(4)).tolist()
    [-3.0, -4.0, 1.0, 2.0]
    """
    if not x.dtype.is_floating_point:
        raise check.error(TypeError, f"x must be floating, not {x.dtype}.")
    if not x.ndim or x.shape[-1] % 2:
        raise check.error(ValueError, f"the last axis of shape {x.shape} must have an even size to make pairs.")
    if check.broadcast(x.shape, cos.shape, sin.shape) != x.shape:
        raise check.error(ValueError, f"cos {cos.shape} and sin {sin.shape} must broadcast to {x.shape}.")
    if check.choice("mode", mode, (0, 1)) == 0:
        half = x.shape[-1] // 2
        turned = Concat(x.ndim - 1)(-x[..., half:], x[..., :half])
    else:
        turned = reshape(stack([-x[..., 1::2], x[..., ::2]], x.ndim), x.shape)
    return E.cast(widened(x) * cos + widened(turned) * sin, x.dtype)
