"""Routing the tokens of a language model to experts, and ruling out repeats."""

from __future__ import annotations

import math

from sporo._core.base import check
from sporo._core.primitives import elementwise as E
from sporo._core.primitives.gather import CheckLabels, as_index
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Tensor
from sporo.ops._arrays.gather import EmbeddingLookup, gather
from sporo.ops._arrays.scatter import tensor_scatter_elements
from sporo.ops._arrays.shape import with_axes
from sporo.ops._arrays.sorting import argsort
from sporo.ops._functional.primitive import Primitive
from sporo.ops._math.reductions import widened
from sporo.ops._math.rounding import largest_finite

__all__ = ["NoRepeatNGram", "moe_token_permute", "moe_token_unpermute"]


def moe_token_permute(
    tokens: Tensor, indices: Tensor, num_out_tokens: int | None = None, padded_mode: bool = False
) -> tuple[Tensor, Tensor]:
    """Copy each row of `tokens` once for each expert in its row of `indices`, and sort the copies by expert.

    Also gives the int32 place to which each copy went. A `num_out_tokens` above 0 keeps only so many rows.
    `padded_mode` must be False.

    >>> [part.tolist() for part in ops.moe_token_permute(Tensor([[1.0], [2.0], [3.0]]), Tensor([1, 1, 0]))]
    [[[3.0], [1.0], [2.0]], [1, 2, 0]]
    """
    check.choice("padded_mode", padded_mode, (False,))
    if tokens.ndim != 2 or indices.ndim > 2 or indices.shape[:1] != tokens.shape[:1]:
        raise check.error(ValueError, f"tokens {tokens.shape} need indices for each row, not shape {indices.shape}.")
    order = argsort(as_index(indices).reshape(-1))
    kept = order[: check.optional_integer("num_out_tokens", num_out_tokens, 0) or None]
    return gather(tokens, kept // math.prod(indices.shape[1:]), 0), argsort(order)


def moe_token_unpermute(
    permuted_tokens: Tensor,
    sorted_indices: Tensor,
    probs: Tensor | None = None,
    padded_mode: bool = False,
    restore_shape: None = None,
) -> Tensor:
    """Undo `moe_token_permute`. With `probs` (tokens, experts for each), a token's copies are weighted and added up.

    A copy that was not kept counts as zeros. `padded_mode` and its `restore_shape` are refused.

    >>> ops.moe_token_unpermute(Tensor([[3.0], [1.0], [2.0]]), Tensor([1, 2, 0])).tolist()
    [[1.0], [2.0], [3.0]]
    """
    check.choice("padded_mode", padded_mode, (False,))
    check.choice("restore_shape", restore_shape, (None,))
    check.rank(permuted_tokens, 2)
    if sorted_indices.ndim != 1 or (probs is not None and (probs.ndim != 2 or probs.size != sorted_indices.size)):
        raise check.error(ValueError, f"sorted_indices {sorted_indices.shape} must have a place for each of probs.")
    places = CheckLabels(max(sorted_indices.size, len(permuted_tokens)))(as_index(sorted_indices))
    copies = EmbeddingLookup()(permuted_tokens, places, 0)
    if probs is None:
        return copies
    weighted = widened(copies).reshape(*probs.shape, copies.shape[1]) * probs[..., None]
    return E.cast(weighted.sum(1), copies.dtype)


class NoRepeatNGram(Primitive):
    """Give the dtype's lowest score to each token that would repeat `ngram_size` tokens in a row.

    The tokens so far are (..., length), and the scores of the next are (..., vocabulary).

    >>> (ops.NoRepeatNGram(2)(Tensor([[[0, 2, 0]]]), ops.zeros((1, 1, 3))) < 0).tolist()
    [[[False, False, True]]]
    """

    def __init__(self, ngram_size: int = 1) -> None:
        self.ngram_size = check.integer("ngram_size", ngram_size, minimum=1)

    def __call__(self, state_seq: Tensor, log_probs: Tensor) -> Tensor:
        tokens, context = as_index(with_axes(state_seq, 1)), self.ngram_size - 1
        if tokens.shape[:-1] != with_axes(log_probs, 1).shape[:-1]:
            raise check.error(ValueError, f"shapes {tokens.shape} and {log_probs.shape} may differ only at the end.")
        count = tokens.shape[-1] - context
        if count <= 0:
            return log_probs
        repeats = E.full((*tokens.shape[:-1], count), True, dtypes.bool_)
        for at in range(context):
            repeats = repeats & E.eq(tokens[..., at : at + count], tokens[..., count + at, None])
        following = CheckLabels(log_probs.shape[-1], "token")(tokens[..., context:])
        hits = tensor_scatter_elements(E.full(log_probs.shape, 0, dtypes.int32), following, repeats, -1, "add")
        return E.where(hits > 0, -largest_finite(log_probs.dtype), log_probs)
