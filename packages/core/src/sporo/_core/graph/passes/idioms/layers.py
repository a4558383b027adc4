"""GELU and layer normalization, as ONNX's older opsets and many model files write them."""

from __future__ import annotations

import math

from sporo._core.base.symbolic.shortcuts import same
from sporo._core.graph.ir import Node, Var
from sporo._core.graph.passes.idioms.sources import Rewrite, Sources, are_float32, same_shape
from sporo._core.primitives import elementwise as E
from sporo._core.primitives import gated
from sporo._core.primitives.normalize import LayerNorm
from sporo._core.primitives.reduce import Reduce


def _is_near(found: float, wanted: float) -> bool:
    """As near as a constant that was rounded to float32."""
    return math.isclose(found, wanted, rel_tol=2**-23)


def gelu(node: Node, sources: Sources) -> Rewrite | None:
    """x * (1 + erf(x / sqrt(2))) / 2, with the half anywhere."""
    if node.primitive not in (E.mul, E.div) or not are_float32(*node.outputs):
        return None
    product, outer = sources.unscaled(node.outputs[0], uses=2**31)
    factors = [sources.unscaled(var) for var in sources.operands(product, E.mul, uses=2**31 if outer == 1 else 1)]
    for (x, first), (gate, second) in (factors, factors[::-1]) if factors else ():
        term = sources.beside_number(sources.operands(gate, E.add))
        if term is None or term[1] != 1 or not _is_near(outer * first * second, 0.5):
            continue
        for argument in sources.operands(term[0], E.erf):
            inner, scale = sources.unscaled(argument)
            if inner is x and are_float32(x) and _is_near(scale, 0.5**0.5):
                return Rewrite(gated.gelu, (x,))
    return None


def layer_norm(node: Node, sources: Sources) -> Rewrite | None:
    """(x - mean) / sqrt(variance + eps) * weight + bias, over the last axis."""
    if node.primitive is not E.add or not node.outputs[0].spec.ndim:
        return None
    for scaled, bias in (node.inputs, node.inputs[::-1]):
        factors = sources.operands(scaled, E.mul)
        for normal, weight in (factors, factors[::-1]) if factors else ():
            found = _standardized(normal, sources)
            if found and all(same(var.spec.shape, normal.spec.shape[-1:]) for var in (weight, bias)):
                x, norm = found
                if are_float32(x, weight, bias):
                    return Rewrite(lambda *operands, norm=norm: norm(*operands)[0], (x, weight, bias))
    return None


def _standardized(normal: Var, sources: Sources) -> tuple[Var, LayerNorm] | None:
    ratio = sources.operands(normal, E.div)
    shifted = sources.operands(ratio[1], E.sqrt) if ratio else ()
    variance = sources.beside_number(sources.operands(shifted[0], E.add)) if shifted else None
    difference = sources.operands(ratio[0], E.sub, uses=3) if variance else ()
    if not (variance and variance[1] > 0 and difference and _averaged(difference[1], sources) is difference[0]):
        return None
    squares, centred = _averaged(variance[0], sources), ratio[0]
    if squares is None or not same_shape(centred, normal):
        return None
    power = sources.operands(squares, E.power)
    is_square = power and power[0] is centred and sources.number(power[1]) == 2
    if is_square or sources.operands(squares, E.mul) == (centred, centred):
        return difference[0], LayerNorm(variance[1])
    return None


def _averaged(mean: Var, sources: Sources) -> Var | None:
    """What this is the mean of, over the last axis, which it keeps."""
    total, factor = sources.unscaled(mean)
    for x in sources.operands(total, Reduce("sum", (total.spec.ndim - 1,), True)):
        if type(width := x.spec.shape[-1]) is int and _is_near(factor * width, 1):
            return x
    return None
