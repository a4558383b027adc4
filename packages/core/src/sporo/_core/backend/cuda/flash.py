"""cuDNN's fused attention as primitives, in the form that it takes. `attention.py` brings attention into that form."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from sporo._core.backend.cuda.cudnn import Description, Strided, cudnn_of
from sporo._core.backend.cuda.kernel import Kernel, Site, plans_on_gpu
from sporo._core.backend.cuda.launches import Address, Call, Work
from sporo._core.base.settings import settings
from sporo._core.dispatch.primitive import Primitive
from sporo._core.primitives.attention import (
    with_adjacent_rows,
)
from sporo._core.tensor import dtypes
from sporo._core.tensor.spec import Spec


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
        query, _, value = unpacked_specs(specs[: self.count])
        output = with_adjacent_rows(Spec((*query.shape[:-1], value.shape[-1]), query.dtype, query.order))
        return output, Spec((*query.shape[:-1], 1), dtypes.float32)


class FlashGrad(Primitive):
    """The operands of a Flash, both results and the output's gradient -> the gradients of the heads."""

    forward: Flash

    def infer(self, *specs: Spec) -> tuple[Spec, ...]:
        return specs[: self.forward.count]


def unpacked_specs(heads: Sequence[Spec]) -> Sequence[Spec]:
    """Those of the query, the key and the value."""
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
