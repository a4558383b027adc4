"""softmax(query @ key.T * scale, with a mask) @ value."""

from __future__ import annotations

import functools
import math

from sporo._core.base.symbolic.shortcuts import same, when_large
from sporo._core.graph.ir import Node, Var
from sporo._core.graph.passes.idioms.sources import Rewrite, Sources, are_float32, same_shape
from sporo._core.primitives import elementwise as E
from sporo._core.primitives.attention import Attention
from sporo._core.primitives.matmul import matmul
from sporo._core.primitives.reduce import Reduce
from sporo._core.primitives.shape import slice_axis, swap_last_axes
from sporo._core.primitives.softmax import Softmax
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Tensor

SHORTEST = 32  # queries and keys. With fewer, the plain products are quicker
HIDES = -1e9  # a score from which on a key has no weight beside any that a model could mean


def attention(node: Node, sources: Sources) -> Rewrite | None:
    if node.primitive is not matmul or len(node.inputs) != 2:
        return None
    weights, value = node.inputs
    for scores in sources.operands(weights, Softmax(False)):
        for unmasked, mask, fill, is_shown in _maskings(scores, sources):
            product, scale = sources.unscaled(unmasked)
            factors = sources.operands(product, matmul)
            if len(factors) == 2 and same_shape(product, scores) and _suits(*factors, value):
                return Rewrite(functools.partial(_attended, scale, fill, is_shown), (*factors, value, *mask))
    return None


def _maskings(scores: Var, sources: Sources) -> list[tuple[Var, tuple[Var, ...], float, bool]]:
    """The ways to read the scores: those before a mask, the mask if any, a hidden key's score, and what True means."""
    found: list[tuple[Var, tuple[Var, ...], float, bool]] = [(scores, (), -math.inf, False)]
    if (terms := sources.operands(scores, E.add)) and are_float32(*terms):
        found += [(terms[0], terms[1:], -math.inf, False), (terms[1], terms[:1], -math.inf, False)]
    if (choice := sources.operands(scores, E.where)) and choice[0].spec.dtype is dtypes.bool_:
        for unmasked, filler, is_shown in ((choice[1], choice[2], True), (choice[2], choice[1], False)):
            if (fill := sources.number(filler)) is not None and fill <= HIDES and not choice[0].spec.weak:
                found.append((unmasked, choice[:1], fill, is_shown))
    return found


def _suits(query: Var, turned_key: Var, value: Var) -> bool:
    shapes = [var.spec.shape for var in (query, turned_key, value)]
    is_long = min(when_large(shapes[0][-2]), when_large(shapes[2][-2])) >= SHORTEST
    return is_long and are_float32(query, turned_key, value) and all(same(each[:-2], shapes[0][:-2]) for each in shapes)


def _attended(
    scale: float, fill: float, is_shown: bool, query: Tensor, turned_key: Tensor, value: Tensor, *masks: Tensor
) -> Tensor:
    mask, keys = E.full((), False, dtypes.bool_), value.shape[-2]
    if masks:
        mask = E.broadcast(E.eq(masks[0], False) if is_shown else masks[0], (*masks[0].shape[:-1], keys))
    state = E.full((2,), 0, dtypes.int64)
    output, statistics = Attention(scale, False, 0.0)(query, swap_last_axes(turned_key), value, mask, state)
    if not masks:
        return output
    # The kernel gives zeros to a query that sees no key. A softmax gives NaN, or weighs them all alike.
    sees = E.ne(slice_axis(statistics, statistics.ndim - 1, range(1, 2)), 0)
    is_infinite = fill < -3.4028235e38
    return E.where(sees, output, math.nan if is_infinite else Reduce("sum", (value.ndim - 2,), True)(value) / keys)
