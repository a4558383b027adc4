"""Attention of halves, by cuDNN's fused kernels. What those cannot do runs as its decomposition."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from sporo._core.backend.cuda.cudnn import LARGEST_TENSOR, RefusedError, cudnn_of, warn_of_refusal
from sporo._core.backend.cuda.flash import Flash, FlashGrad, unpacked_specs
from sporo._core.backend.cuda.kernel import plans_on_gpu
from sporo._core.backend.cuda.products import WideMatMul
from sporo._core.backend.plans import infer, plan_for, rule_for
from sporo._core.base.settings import settings
from sporo._core.dispatch.layers import Layer, outside_layers
from sporo._core.dispatch.primitive import Primitive
from sporo._core.primitives import elementwise as E
from sporo._core.primitives.attention import (
    Attention,
    AttentionGrad,
    PackedAttention,
    PackedAttentionGrad,
)
from sporo._core.primitives.gather import arange
from sporo._core.primitives.matmul import MatMul
from sporo._core.primitives.random import RandomMask
from sporo._core.primitives.reduce import Reduce
from sporo._core.primitives.shape import reshape
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Tensor, box
from sporo._core.tensor.spec import Shape, Spec
from sporo._core.tensor.value import Value

WIDTH_STEP, LARGEST_WIDTH = 8, 128  # of the heads that cuDNN takes on every GPU, in both directions
FEWEST_WEIGHTS = 2**20  # with fewer, the decomposition is quick, and cuDNN would take long to compile for each size
UNREACHED = 1e30  # as the logarithm of a total, it makes every weight zero


class _HalfProducts(Layer):
    """Gives every product half operands and a float32 result."""

    def __init__(self, half: dtypes.Type) -> None:
        self.half = half

    def apply(self, primitive: Primitive, values: Sequence[Value]) -> Any:
        if type(primitive) is not MatMul:
            return self.below.apply(primitive, values)
        return self.below.apply(WideMatMul(), list(map(self._narrowed, values)))

    def _narrowed(self, value: Value) -> Any:
        spec = value.spec.as_type(self.half)
        return value if value.spec is spec else self.below.apply(E.Convert(spec), (value,))


def _with_half_products(primitive: Primitive, *operands: Tensor) -> Any:
    with _HalfProducts(operands[0].dtype):
        return primitive.decompose(*operands)


class _Rehearsal(Layer):
    """Follows only Specs, and plans each fused kernel that it meets."""

    can_compile = False

    def apply(self, primitive: Primitive, values: Sequence[Value]) -> Any:
        specs = tuple([value.spec for value in values])
        if isinstance(primitive, Flash | FlashGrad):
            plan_for(primitive, tuple(rule_for(primitive, specs).operands(primitive, *specs)))
        outputs = infer(primitive, specs)
        return tuple([Value(spec, self) for spec in outputs]) if type(outputs) is tuple else Value(outputs, self)


def _fused(run: Callable[..., Any], attention: Attention, count: int, specs: Sequence[Spec]) -> Any:
    """The expansion into fused kernels, or None if there are none for it. `count` operands hold heads."""
    if not _suits_flash(attention, specs[:count]):
        return None
    try:
        with outside_layers(), _Rehearsal() as rehearsal:
            run(attention, *[box(Value(spec, rehearsal)) for spec in specs])
    except RefusedError as error:
        warn_of_refusal(f"attention of {', '.join(map(repr, specs[:count]))}", error)
        return None
    return functools.partial(run, attention)


def _suits_flash(attention: Attention, heads: Sequence[Spec]) -> bool:
    query, key, value = unpacked_specs(heads)
    if query.dtype not in dtypes.HALVES or attention.dropout >= 1 or not attention.scale > 0:
        return False
    widths_fit = all(0 < each.shape[-1] <= LARGEST_WIDTH and not each.shape[-1] % WIDTH_STEP for each in (key, value))
    sizes_fit = all(0 < each.size <= LARGEST_TENSOR for each in heads) and min(query.shape[-2], key.shape[-2]) > 1
    if not (widths_fit and sizes_fit) or math.prod(query.shape[:-1]) * key.shape[-2] < FEWEST_WEIGHTS:
        return False
    return settings.gpu.properties["major"] >= 8 and cudnn_of(settings.gpu) is not None


def _with_four_axes(x: Tensor, leading: Shape) -> Tensor:
    """x broadcasts to the leading axes. Those become two, behind the axis of a packed tensor."""
    packs = x.shape[: max(x.ndim - len(leading) - 2, 0)]
    *batch, heads, rows, columns = (1, 1, 1, *x.shape[len(packs) :])[-max(len(leading), 2) - 2 :]
    if math.prod(batch) not in (1, math.prod(leading[:-1])):
        x, batch = E.broadcast(x, (*leading[:-1], heads, rows, columns)), list(leading[:-1])
    return reshape(x, (*packs, math.prod(batch), heads, rows, columns))


def _as_bias(mask: Tensor, queries: int, is_causal: bool) -> Tensor:
    """It has a row for each query. With one row for all, cuDNN's gradients are wrong."""
    bias = E.cast(E.where(mask, -math.inf, 0.0) if mask.dtype is dtypes.bool_ else mask, dtypes.float32)
    if is_causal:
        return E.where(reshape(arange(queries), (queries, 1)) < arange(mask.shape[-1]), -math.inf, bias)
    return E.broadcast(bias, (*mask.shape[:2], queries, mask.shape[-1]))


class _Prepared(NamedTuple):
    """The operands of a Flash, and what was taken out of the mask to make its bias."""

    flash: Flash
    operands: list[Tensor]
    shift: Tensor | None  # the largest entry of the mask for each query
    rows: Shape

    @classmethod
    def of(cls, attention: Attention, heads: Sequence[Tensor], mask: Tensor, state: Tensor) -> _Prepared:
        rows, keys, shift = heads[0].shape[len(heads) == 1 : -1], heads[-1].shape[-2], None
        operands = [_with_four_axes(each, rows[:-1]) for each in heads]
        if mask.ndim:
            bias = _as_bias(_with_four_axes(mask, rows[:-1]), rows[-1], attention.is_causal)
            # Softmax is the same without the shift, and a total that is one float would be lost beside -1e9.
            shift = Reduce("max", (3,), True)(bias)
            operands.append(E.where(E.eq(shift, -math.inf), 0, bias - shift))
        if attention.dropout:  # cuDNN's own would draw other numbers than the CPU does, or a second derivative
            kept = RandomMask((*operands[0].shape[-4:-1], keys), 1 - attention.dropout)(state)
            operands += [E.cast(kept, heads[0].dtype), *[E.full((1, 1, 1, 1), 1, dtypes.float32)] * 2]
        return cls(Flash(attention.scale, attention.is_causal, len(heads), bool(mask.ndim)), operands, shift, rows)

    def unless_blind(self, x: Tensor, instead: float) -> Tensor:
        return x if self.shift is None else E.where(E.eq(self.shift, -math.inf), instead, x)


def _gained(x: Tensor, attention: Attention, power: int = 1) -> Tensor:
    """Dropout's gain is applied outside, since cuDNN's gradients are wrong for factors other than one."""
    return x * (1 - attention.dropout) ** -power if attention.dropout else x


def _forward(attention: Attention, *operands: Tensor) -> tuple[Tensor, Tensor]:
    given = _Prepared.of(attention, operands[:-2], *operands[-2:])
    output, totals = given.flash(*given.operands)
    statistics = E.where(E.eq(arange(2), 0), totals if given.shift is None else totals + given.shift, 1)
    output, statistics = (given.unless_blind(each, 0) for each in (_gained(output, attention), statistics))
    return reshape(output, (*given.rows, output.shape[-1])), reshape(statistics, (*given.rows, 2))


def _backward(attention: Attention, *operands: Tensor) -> Any:
    *heads, mask, state, output, statistics, grad = operands
    given = _Prepared.of(attention, heads, mask, state)
    output, statistics, grad = (_with_four_axes(each, given.rows[:-1]) for each in (output, statistics, grad))
    if mask.ndim and mask.dtype is not dtypes.bool_:  # the shift may have swallowed them. Under jit, this is free
        totals = given.flash(*given.operands)[1]
    else:
        totals = Reduce("sum", (3,), True)(E.where(E.eq(arange(2), 0), statistics, E.log(statistics)))
    output, grad = _gained(output, attention, -1), _gained(grad, attention)
    found = FlashGrad(given.flash)(*given.operands, output, given.unless_blind(totals, UNREACHED), grad)
    grads = tuple([reshape(each, head.shape) for each, head in zip(found, heads, strict=True)])
    return grads if len(heads) == 3 else grads[0]


@plans_on_gpu(Attention)
@plans_on_gpu(AttentionGrad)
def plan_attention(primitive: Attention | AttentionGrad, *specs: Spec) -> Any:
    attention, run = (primitive, _forward) if isinstance(primitive, Attention) else (primitive.forward, _backward)
    if expansion := _fused(run, attention, 3, specs):
        return expansion
    return functools.partial(_with_half_products, primitive) if specs[0].dtype in dtypes.HALVES else None


@plans_on_gpu(PackedAttention)
@plans_on_gpu(PackedAttentionGrad)
def plan_packed_attention(primitive: PackedAttention | PackedAttentionGrad, *specs: Spec) -> Any:
    """Otherwise it decomposes into Attention, with its halves as they are."""
    run = _forward if isinstance(primitive, PackedAttention) else _backward
    return _fused(run, primitive.attention, 1, specs)
