"""Attention of halves, by cuDNN's fused kernels. What those cannot do runs as its decomposition."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from sporo._core.backend.cuda.cudnn import LARGEST_TENSOR, Description, RefusedError, Strided, cudnn_of, warn_of_refusal
from sporo._core.backend.cuda.kernel import Kernel, Site, plans_on_gpu
from sporo._core.backend.cuda.launches import Address, Call, Work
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
    with_adjacent_rows,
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


class Flash(Primitive):
    """Heads, perhaps a bias, and perhaps dropout's mask and two ones -> the output, and each query's log total.

    The heads are a query, a key and a value of (batch, heads, length, width), or one tensor that packs the three.
    """

    scale: float
    is_causal: bool
    count: int  # of the operands that hold heads
    has_bias: bool

    def extras(self, operands: Sequence[Any]) -> tuple[Sequence[Any], Sequence[Any]]:
        """The bias and dropout's operands. Either may be empty."""
        return operands[self.count : self.count + self.has_bias], operands[self.count + self.has_bias :]

    def infer(self, *specs: Spec) -> tuple[Spec, ...]:
        query, _, value = _unpacked(specs[: self.count])
        output = with_adjacent_rows(Spec((*query.shape[:-1], value.shape[-1]), query.dtype, query.order))
        return output, Spec((*query.shape[:-1], 1), dtypes.float32)


class FlashGrad(Primitive):
    """The operands of a Flash, both results and the output's gradient -> the gradients of the heads."""

    forward: Flash

    def infer(self, *specs: Spec) -> tuple[Spec, ...]:
        return specs[: self.forward.count]


def _unpacked(heads: Sequence[Spec]) -> Sequence[Spec]:
    first = heads[0]
    return heads if len(heads) == 3 else [Spec(first.shape[1:], first.dtype, [a - 1 for a in first.order if a])] * 3


def _strided(spec: Spec) -> Strided:
    """Of a packed tensor, each of its three parts."""
    strides = [stride or spec.size for stride in spec.strides[-4:-1]]
    return Strided(spec.shape[-4:], (*strides, 1), spec.dtype)


def _in_c_order(spec: Spec) -> Strided:
    return Strided.dense(spec.shape, range(4), spec.dtype)


def _parts(heads: Sequence[Spec]) -> list[tuple[int, int, Strided]]:
    """For the query, the key and the value: the operand that holds it, at which byte, and how."""
    if len(heads) == 3:
        return [(at, 0, _strided(spec)) for at, spec in enumerate(heads)]
    return [(0, part * heads[0].strides[0] * heads[0].dtype.itemsize, _strided(heads[0])) for part in range(3)]


def _addresses(heads: Sequence[Spec], given: Sequence[Address]) -> list[Address]:
    return [given[at] + offset for at, offset, _ in _parts(heads)]


def _flash_kernel(flash: Flash, specs: Sequence[Spec], goes_back: bool) -> Kernel:
    """Its operands are those of the forward pass, whichever way it goes."""
    heads, (biases, drops), (output, totals) = specs[: flash.count], flash.extras(specs), flash.infer(*specs)
    layouts = [layout for _, _, layout in _parts(heads)]

    def describe(made: Description) -> None:
        operands = list(map(made.operand, layouts))
        options: dict[str, Any] = {
            "attn_scale": flash.scale,
            "diagonal_band_right_bound": 0 if flash.is_causal else None,
        }
        if biases:
            options["bias"] = made.operand(_in_c_order(biases[0]))
        if drops:
            options["dropout"] = tuple([made.operand(_in_c_order(each)) for each in drops[: 2 + goes_back]])
        if goes_back:
            out, total, grad = map(made.operand, (_strided(output), _in_c_order(totals), _strided(output)))
            options["use_deterministic_algorithm"] = settings.deterministic
            results, wanted = made.graph.sdpa_backward(*operands, out, grad, total, **options), layouts
        else:
            results = made.graph.sdpa(*operands, generate_stats=True, **options)
            wanted = [_strided(output), _in_c_order(totals)]
        for result, layout in zip(results, wanted, strict=True):
            made.result(result, layout)

    cudnn: Any = cudnn_of(settings.gpu)
    operation = cudnn.compiled(describe, output.dtype)

    def bind(site: Site, *given: Address) -> list[Work]:
        extras, later = given[flash.count : len(specs) - (bool(drops) and not goes_back)], given[len(specs) :]
        later = (*later[:3], *_addresses(heads, later[3:])) if goes_back else later
        return [Call(operation.run, (site.scratch, *_addresses(heads, given), *extras, *later))]

    return Kernel(bind, operation.workspace)


def _flash_operands(flash: Flash, *specs: Spec) -> Sequence[Spec]:
    return [*map(with_adjacent_rows, specs[: flash.count]), *[each.in_c_order() for each in specs[flash.count :]]]


def _flash_grad_operands(backward: FlashGrad, *specs: Spec) -> Sequence[Spec]:
    given = _flash_operands(backward.forward, *specs[:-3])
    output, totals = backward.forward.infer(*given)
    return [*given, output, totals, output]


@plans_on_gpu(Flash, _flash_operands)
def plan_flash(flash: Flash, *specs: Spec) -> Kernel:
    return _flash_kernel(flash, specs, False)


@plans_on_gpu(FlashGrad, _flash_grad_operands)
def plan_flash_grad(backward: FlashGrad, *specs: Spec) -> Kernel:
    return _flash_kernel(backward.forward, specs[:-3], True)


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
    query, key, value = _unpacked(heads)
    widths_fit = all(0 < each.shape[-1] <= LARGEST_WIDTH and not each.shape[-1] % WIDTH_STEP for each in (key, value))
    sizes_fit = all(0 < each.size <= LARGEST_TENSOR for each in heads) and min(query.shape[-2], key.shape[-2]) > 1
    is_possible = query.dtype in dtypes.HALVES and settings.gpu.properties["major"] >= 8 and attention.dropout < 1
    is_large = query.size // max(query.shape[-1], 1) * key.shape[-2] >= FEWEST_WEIGHTS
    return (
        is_large
        and is_possible
        and widths_fit
        and sizes_fit
        and attention.scale > 0
        and cudnn_of(settings.gpu) is not None
    )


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
