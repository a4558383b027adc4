"""Scaled dot-product attention that keeps no matrix of weights."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable
from typing import Any, NamedTuple

from sporo._core.base.symbolic.shortcuts import among, same
from sporo._core.dispatch.primitive import Gradients, Primitive
from sporo._core.primitives import elementwise as E
from sporo._core.primitives.fused import Part
from sporo._core.primitives.gather import arange
from sporo._core.primitives.matmul import check_same_dtype, matmul
from sporo._core.primitives.random import RandomMask
from sporo._core.primitives.reduce import Reduce
from sporo._core.primitives.shape import Concat, reshape, slice_axis, stack, stop_gradient, swap_last_axes
from sporo._core.primitives.softmax import Softmax
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Tensor, spec_of
from sporo._core.tensor.spec import Spec

BLIND_SCORES = {"zeros": None, "mean": 0.0, "nan": math.nan}


class Operands(NamedTuple):
    """Tensors or Specs.

    The first three have the same leading axes, except that the key and the value may have fewer heads along the last of
    those. Each of their heads then serves a group of neighbouring ones. They may be halves beside a float32 query.
    """

    query: Any
    key: Any
    value: Any
    mask: Any  # Bool, where True hides a key, or added to the scores. Its last axis is the keys. A scalar is no mask
    state: Any  # of the random stream. Unused without dropout

    def widened(self) -> Operands:
        return self._replace(query=_wide(self.query), key=_wide(self.key), value=_wide(self.value))


def _wide(x: Tensor) -> Tensor:
    return E.cast(x, dtypes.widened(x.dtype))


def _over_keys(operation: str, x: Tensor) -> Tensor:
    return Reduce(operation, (x.ndim - 1,), True)(x)


def with_adjacent_rows(spec: Spec) -> Spec:
    """The same layout, if the items of each row are next to each other in it."""
    return spec if spec.ndim and spec.strides[-1] <= 1 else spec.in_c_order()


def group_size(query: Any, key: Any) -> int:
    """How many of the query's heads share one of the key's."""
    return 1 if same(query.shape[:-2], key.shape[:-2]) else query.shape[-3] // key.shape[-3]


def hiding_gap(dtype: dtypes.Type) -> float:
    """An added mask hides a key if it puts it this far below another, as -1e9 and the dtype's lowest number do."""
    return 3e4 if dtype is dtypes.float16 else 5e8


def _grouped(x: Tensor, key: Tensor) -> Tensor:
    """With the rows of a group's heads as those of one."""
    return reshape(x, (*key.shape[:-2], group_size(x, key) * x.shape[-2], x.shape[-1]))


def _times_shared(x: Tensor, shared: Tensor) -> Tensor:
    shared = E.cast(shared, x.dtype) if x.dtype is dtypes.float32 and shared.dtype in dtypes.HALVES else shared
    return reshape(matmul(_grouped(x, shared), shared), (*x.shape[:-1], shared.shape[-1]))


class Attention(Primitive):
    """Operands -> the output, and for each query a shift, such as its largest score, and the sum of exp(score - shift).

    The output is laid out like the query, so that heads merge with no copy.
    """

    scale: float
    is_causal: bool
    dropout: float
    # What a query that sees no key gives: "zeros" in both results, or as a softmax would, the values' "mean" or "nan".
    when_blind: str = "zeros"

    factor_count = 3  # not the mask, where -1e9 would overflow

    def infer(self, query: Spec, key: Spec, value: Spec, mask: Spec, state: Spec) -> tuple[Spec, Spec]:
        is_wider = query.dtype is dtypes.float32 and key.dtype in dtypes.HALVES
        check_same_dtype(key if is_wider else query, key, value)
        rows, order = query.shape[:-1], with_adjacent_rows(query).order if not among(query.shape[-1], (0, 1)) else None
        output = Spec((*rows, value.shape[-1]), query.dtype, order)
        return with_adjacent_rows(output), Spec((*rows, 2), dtypes.widened(query.dtype))

    def scores(self, query: Tensor, key: Tensor, mask: Tensor) -> tuple[Tensor, Tensor | None]:
        """The masked scores, and which queries must have no weights, if any can. Those have scores of zero."""
        scores = _times_shared(query, swap_last_axes(key)) * self.scale
        if same(scores.size, 0) or not (mask.ndim or self.is_causal):
            return scores, None
        if self.is_causal:
            is_later = reshape(arange(scores.shape[-2]), (scores.shape[-2], 1)) < arange(scores.shape[-1])
            mask = mask | is_later if mask.dtype is dtypes.bool_ else E.where(is_later, -math.inf, mask)
        if mask.dtype is not dtypes.bool_:
            least = _over_keys("max", mask) - hiding_gap(query.dtype)
            scores, mask = scores + mask, E.eq(mask, -math.inf) | (mask < least)
        is_blind, level = _over_keys("min", mask), BLIND_SCORES[self.when_blind]
        return E.where(is_blind, level or 0, E.where(mask, -math.inf, scores)), is_blind if level is None else None

    def weights(self, query: Tensor, key: Tensor, mask: Tensor) -> Tensor:
        """Before dropout."""
        scores, is_blind = self.scores(query, key, mask)
        return _unless(is_blind, Softmax(False)(scores))

    def dropped(self, x: Tensor, state: Tensor) -> Tensor:
        if not self.dropout:
            return x
        gain = 1 / (1 - self.dropout) if self.dropout < 1 else 0.0
        return E.masked_mul(RandomMask(x.shape, 1 - self.dropout)(state), x, gain)

    def decompose(self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor, state: Tensor) -> tuple[Tensor, ...]:
        output = _times_shared(self.dropped(self.weights(query, key, mask), state), value)
        if same(key.shape[-2], 0):
            return output, E.full((*query.shape[:-1], 2), 0, query.dtype)
        scores, is_blind = self.scores(query, key, mask)
        largest = _over_keys("max", scores)
        statistics = Concat(query.ndim - 1)(largest, _unless(is_blind, _over_keys("sum", E.exp(scores - largest))))
        return output, stop_gradient(statistics)

    def vjp(self, grad: tuple[Tensor | None, ...], out: tuple[Tensor, Tensor], *operands: Tensor) -> Gradients:
        if (seed := grad[0]) is None:
            return (None,) * len(operands)
        backward = AttentionGrad(self)
        return (
            *backward(*operands, *out, seed),
            lambda: backward.weights_and_score_grads(Operands(*operands).widened(), _wide(seed))[1],
            None,
        )

    @property
    def splits_decomposed(self) -> bool:  # type: ignore[override]
        return self.dropout > 0  # its mask depends on positions in the whole

    def flops(self, out: Spec, *specs: Spec) -> int:
        query, key, value = (spec.shape for spec in specs[:3])
        return 2 * math.prod(query[:-1]) * key[-2] * (query[-1] + value[-1])

    def split_dims(self, *specs: Spec) -> str:
        return "*..,*..,*..,*..,.->*.."


def _unless(is_blind: Tensor | None, x: Tensor) -> Tensor:
    return x if is_blind is None else E.where(is_blind, 0, x)


class AttentionGrad(Primitive):
    """Operands, both results and the output's gradient -> the gradients of the query, key and value."""

    forward: Attention

    def infer(self, *specs: Spec) -> tuple[Spec, ...]:
        return tuple(map(with_adjacent_rows, specs[:3]))

    def weights_and_score_grads(self, given: Operands, grad: Tensor) -> tuple[Tensor, Tensor]:
        weights = self.forward.weights(given.query, given.key, given.mask)
        of_weights = self.forward.dropped(_times_shared(grad, swap_last_axes(given.value)), given.state)
        of_scores = weights * (of_weights - _over_keys("sum", of_weights * weights))
        return self.forward.dropped(weights, given.state), of_scores

    def decompose(self, *operands: Tensor) -> tuple[Tensor, ...]:
        """The results of the forward pass are not read, so that a second derivative sees what they depend on."""
        given, grad = Operands(*operands[:-3]), operands[-1]
        weights, of_scores = self.weights_and_score_grads(given, grad)
        of_scores = of_scores * self.forward.scale
        of_key, of_value = (
            matmul(swap_last_axes(_grouped(left, given.key)), _grouped(right, given.key))
            for left, right in ((of_scores, given.query), (weights, grad))
        )
        return _times_shared(of_scores, given.key), of_key, of_value

    @property
    def splits_decomposed(self) -> bool:  # type: ignore[override]
        return self.forward.splits_decomposed

    def flops(self, out: Spec, *specs: Spec) -> int:
        return 2 * self.forward.flops(out, *specs)

    def split_dims(self, *specs: Spec) -> str:
        return "*..,*..,*..,*..,.,*..->*.."


class AttentionOnParts(Primitive):
    """Attention whose query, key or value is a part of its operand, such as a cache's start. It has no gradient."""

    attention: Attention
    parts: tuple[Part | None, ...]  # for each of the three

    name = "Attention"

    @staticmethod
    def readable(parts: Iterable[Part | None]) -> tuple[Part | None, ...]:
        """Only those whose rows have adjacent items."""
        return tuple([part if part and same(part.strides[-1], 1) else None for part in parts])

    def as_read(self, *operands: Spec) -> list[Spec]:
        return [part.spec if part else spec for spec, part in itertools.zip_longest(operands, self.parts)]

    def infer(self, *operands: Spec) -> tuple[Spec, Spec]:
        return self.attention.infer(*self.as_read(*operands))

    def decompose(self, *operands: Tensor) -> tuple[Tensor, ...]:
        """Only for want of a kernel, when an open length is 0. Then no part's data counts."""
        specs = self.as_read(*map(spec_of, operands))
        return tuple(self.attention(*[E.full(each.shape, 0, each.dtype) for each in specs[:3]], *operands[3:]))

    def flops(self, out: Spec, *specs: Spec) -> int:
        return self.attention.flops(out, *self.as_read(*specs))


def unpacked(packed: Tensor) -> list[Tensor]:
    return [reshape(slice_axis(packed, 0, range(index, index + 1)), packed.shape[1:]) for index in range(3)]


class PackedAttention(Primitive):
    """Attention whose query, key and value are the entries of one operand's first axis, which spares their copies."""

    attention: Attention

    factor_count = 1

    def infer(self, packed: Spec, mask: Spec, state: Spec) -> tuple[Spec, Spec]:
        order = [axis - 1 for axis in with_adjacent_rows(packed).order if axis]
        part = Spec(packed.shape[1:], packed.dtype, order)
        return self.attention.infer(part, part, part, mask, state)

    def decompose(self, packed: Tensor, mask: Tensor, state: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.attention(*unpacked(packed), mask, state))

    def vjp(self, grad: tuple[Tensor | None, ...], out: tuple[Tensor, Tensor], *operands: Tensor) -> Gradients:
        if (seed := grad[0]) is None:
            return None, None, None

        def of_mask() -> Tensor:
            given = Operands(*unpacked(operands[0]), *operands[1:]).widened()
            return AttentionGrad(self.attention).weights_and_score_grads(given, _wide(seed))[1]

        return PackedAttentionGrad(self.attention)(*operands, *out, seed), of_mask, None

    @property
    def splits_decomposed(self) -> bool:  # type: ignore[override]
        return self.attention.splits_decomposed

    def flops(self, out: Spec, *specs: Spec) -> int:
        return 4 * specs[0].size // 3 * specs[0].shape[-2]

    def split_dims(self, *specs: Spec) -> str:
        return "_*..,*..,.->*.."


class PackedAttentionGrad(Primitive):
    """The operands of a PackedAttention, both results and the output's gradient -> the packed gradient."""

    attention: Attention

    def infer(self, packed: Spec, *others: Spec) -> Spec:
        return with_adjacent_rows(packed)

    def decompose(self, packed: Tensor, *others: Tensor) -> Tensor:
        return stack(list(AttentionGrad(self.attention)(*unpacked(packed), *others)))

    @property
    def splits_decomposed(self) -> bool:  # type: ignore[override]
        return self.attention.splits_decomposed

    def flops(self, out: Spec, *specs: Spec) -> int:
        return 2 * PackedAttention(self.attention).flops(out, *specs)

    def split_dims(self, *specs: Spec) -> str:
        return "_*..,*..,.,*..->_*.."
