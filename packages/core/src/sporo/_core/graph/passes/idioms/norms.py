"""Layer and RMS normalization over the last axis."""

from __future__ import annotations

import functools
import math

from sporo._core.base.symbolic.shortcuts import same
from sporo._core.graph.ir import Node, Var
from sporo._core.graph.passes.idioms.sources import (
    ANY,
    Rewrite,
    Sources,
    are_floats,
    either_order,
    is_cast,
    is_near,
    same_shape,
)
from sporo._core.primitives import elementwise as E
from sporo._core.primitives.normalize import LayerNorm, RMSNorm, RowNorm
from sporo._core.primitives.reduce import Reduce, WideReduce
from sporo._core.primitives.shape import reshape
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Tensor


def layer_norm(node: Node, sources: Sources) -> Rewrite | None:
    """(x - mean) / sqrt(variance + eps) * weight + bias"""
    for scaled, bias in either_order(node.inputs if node.primitive is E.add else ()):
        # The mean is taken out first, and what is left is an RMS norm.
        if (found := _scaled_to_unit(scaled, sources, 1)) and _fits_rows(bias, scaled):
            centred, eps, weights = found
            difference = sources.operands(centred, E.sub, uses=3)
            if difference and weights and _averaged(difference[1], sources) is sources.narrowest(difference[0]):
                return _rewrite(LayerNorm(eps), node, sources.narrowest(difference[0]), *weights, bias)
    return None


def rms_norm(node: Node, sources: Sources) -> Rewrite | None:
    """x / sqrt(mean(x**2) + eps), perhaps times a weight, with any casts between the steps."""
    if node.primitive not in (E.mul, E.div) and not is_cast(node):
        return None
    if found := _scaled_to_unit(node.outputs[0], sources, ANY):
        x, eps, weights = found
        return _rewrite(RMSNorm(eps), node, x, *weights)
    return None


def _rewrite(norm: RowNorm, node: Node, *operands: Var) -> Rewrite | None:
    if not are_floats(*operands, *node.outputs):
        return None
    return Rewrite(functools.partial(_normalized, norm, node.outputs[0].spec.dtype), operands)


def _normalized(norm: RowNorm, dtype: dtypes.Type, x: Tensor, *given: Tensor) -> Tensor:
    parameters = [E.cast(reshape(each, x.shape[-1:]), dtypes.float32) for each in given]
    parameters += [E.full(x.shape[-1:], default, dtypes.float32) for default in (1, 0)[len(given) :]]
    return E.cast(norm(x if x.dtype is dtype else E.cast(x, dtypes.float32), *parameters)[0], dtype)


def _scaled_to_unit(result: Var, sources: Sources, uses: int) -> tuple[Var, float, list[Var]] | None:
    """x, eps and any weight, if the result is their product with 1 / sqrt(mean(x**2) + eps) in some order."""
    factors = [each for each in _factors(result, sources, uses) if sources.number(each[0]) != 1]
    for root in factors if 2 <= len(factors) <= 3 else ():
        shifted = _under_root(*root, sources)
        mean, eps = (shifted and (sources.beside_number(shifted, E.add) or (shifted, 0.0))) or (None, 0.0)
        squares = mean and eps >= 0 and _averaged(mean, sources)
        if not squares or not (x := sources.base(squares, 2)):
            continue
        x = sources.narrowest(x)
        others = [sources.narrowest(var) for var, power in factors if power == 1 and (var, power) != root]
        weights = [var for var in others if var is not x]
        is_whole = len(others) == len(factors) - 1 == len(weights) + 1
        if is_whole and same_shape(x, result) and all(_fits_rows(var, x) for var in weights):
            return x, eps, weights
    return None


def _factors(var: Var, sources: Sources, uses: int = 1, depth: int = 3) -> list[tuple[Var, int]]:
    """Each with its power, 1 or -1."""
    inner = sources.uncast(var, uses)
    node = sources.producer(inner, uses if inner is var else 1)
    if not (depth and node and node.primitive in (E.mul, E.div)):
        return [(var, 1)]
    first, second = node.inputs
    later = _factors(second, sources, 1, depth - 1) if node.primitive is E.mul else [(second, -1)]
    return _factors(first, sources, 1, depth - 1) + later


def _under_root(factor: Var, power: int, sources: Sources) -> Var | None:
    """y, if the factor to this power is 1 / sqrt(y)."""
    factor = sources.uncast(factor)
    found = sources.operands(factor, E.rsqrt if power == 1 else E.sqrt)
    under = found[0] if found else sources.base(factor, -0.5 * power)
    return under and sources.uncast(under)


def _fits_rows(parameter: Var, x: Var) -> bool:
    shape, rows = parameter.spec.shape, x.spec.shape
    return 0 < len(shape) <= len(rows) and same(shape[-1], rows[-1]) and same(math.prod(shape), rows[-1])


def _averaged(mean: Var, sources: Sources) -> Var | None:
    """What this is the mean of, over the last axis, which it keeps."""
    total, factor = sources.unscaled(sources.uncast(mean))
    node = sources.producer(sources.uncast(total))
    if node is None or not isinstance(reduce := node.primitive, Reduce | WideReduce):
        return None
    is_sum = (reduce.operation, reduce.axes, reduce.keep_dims) == ("sum", (total.spec.ndim - 1,), True)
    is_mean = is_sum and type(width := node.specs[0].shape[-1]) is int and is_near(factor * width, 1)
    return sources.narrowest(node.inputs[0]) if is_mean else None
