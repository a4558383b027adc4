"""SiLU and both forms of GELU, as ONNX's older opsets and many model files write them."""

from __future__ import annotations

import math
from collections.abc import Iterator

from sporo._core.graph.ir import Node, Var
from sporo._core.graph.passes.idioms.sources import ANY, Rewrite, Sources, are_floats, either_order, is_near
from sporo._core.primitives import elementwise as E
from sporo._core.primitives import gated


def silu(node: Node, sources: Sources) -> Rewrite | None:
    """x * sigmoid(x)"""
    for x, gate in either_order(node.inputs if node.primitive is E.mul else ()):
        if sources.operands(gate, E.sigmoid) == (x,) and are_floats(x):
            return Rewrite(gated.silu, (x,))
    return None


def gelu(node: Node, sources: Sources) -> Rewrite | None:
    """x * (1 + erf(x / sqrt(2))) / 2, or the same with tanh(sqrt(2 / pi) * (x + 0.044715 * x**3))."""
    for x, term in _halved_gates(node, sources):
        for argument in sources.operands(term, E.erf):
            inner, scale = sources.unscaled(argument)
            if inner is x and is_near(scale, 0.5**0.5):
                return Rewrite(gated.gelu, (x,))
        for argument in sources.operands(term, E.tanh):
            inner, scale = sources.unscaled(argument)
            for linear, cubic in either_order(sources.operands(inner, E.add)):
                if linear is x and is_near(scale, math.sqrt(2 / math.pi)) and _is_cubic_term(cubic, x, sources):
                    return Rewrite(gated.gelu_tanh, (x,))
    return None


def _halved_gates(node: Node, sources: Sources) -> Iterator[tuple[Var, Var]]:
    """The ways to read it as x * (1 + term) / 2, with the half anywhere."""
    if node.primitive not in (E.mul, E.div) or not are_floats(*node.outputs):
        return
    product, outer = sources.unscaled(node.outputs[0], ANY)
    for factors in either_order(sources.operands(product, E.mul, ANY if outer == 1 else 1)):
        (x, first), (gate, second) = map(sources.unscaled, factors)
        term = sources.beside_number(gate, E.add)
        if term and term[1] == 1 and is_near(outer * first * second, 0.5) and x.spec.dtype is product.spec.dtype:
            yield x, term[0]


def _is_cubic_term(term: Var, x: Var, sources: Sources) -> bool:
    cube, factor = sources.unscaled(term)
    return is_near(factor, 0.044715) and sources.base(cube, 3) is x
