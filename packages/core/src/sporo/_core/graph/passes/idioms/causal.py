"""A causal mask that a graph computes from positions. The kernel needs none, so nothing of its size is stored."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from sporo._core.base.symbolic.shortcuts import same
from sporo._core.graph.ir import Node, Var
from sporo._core.graph.passes.idioms.sources import ANY, Rewrite, Sources, either_order
from sporo._core.primitives import elementwise as E
from sporo._core.primitives.attention import Attention, AttentionGrad, hiding_gap
from sporo._core.primitives.gather import Arange
from sporo._core.primitives.shape import Reshape
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Tensor
from sporo._core.tensor.spec import Shape
from sporo._core.tensor.value import Array

MOST_STEPS = 12  # from the positions to the mask


def causal_mask(node: Node, sources: Sources) -> Rewrite | None:
    forward = node.primitive.forward if type(node.primitive) is AttentionGrad else node.primitive
    if type(forward) is not Attention:
        return None
    query, key, value, mask, *others = node.inputs
    found = _Triangles((query.spec.shape[-2], key.spec.shape[-2]), sources).of(mask, MOST_STEPS)
    if found is None or found[0] != 0:
        return None
    if not (found[1] if mask.spec.dtype is dtypes.bool_ else found[1] < -hiding_gap(query.spec.dtype)):
        return None
    causal = Attention(forward.scale, True, forward.dropout)

    def unmasked(*operands: Tensor) -> Any:
        primitive = causal if forward is node.primitive else AttentionGrad(causal)
        return primitive(*operands[:3], E.full((), False, dtypes.bool_), *operands[3:])

    return Rewrite(unmasked, (query, key, value, *others))


class _Triangles:
    """Finds the two numbers of matrices that have one up to their diagonal, and another above it."""

    def __init__(self, shape: Shape, sources: Sources) -> None:
        self._shape, self._sources = shape, sources
        self.of = functools.cache(self._of)

    def _of(self, var: Var, steps: int) -> Array | None:
        if (number := self._sources.filling(var)) is not None:
            return _as_items(np.full(2, number), var)
        node = self._sources.producer(var, ANY)
        if node is None or not steps:
            return None
        if node.primitive in (E.lt, E.le) and (compared := self._compared(node)) is not None:
            return compared
        if isinstance(node.primitive, Reshape) and same(node.specs[0].shape[-2:], var.spec.shape[-2:]):
            return self.of(node.inputs[0], steps - 1)
        if type(node.primitive) not in (E.Elementwise, E.Convert):
            return None
        operands = [self.of(each, steps - 1) for each in node.inputs]
        if any(each is None for each in operands):
            return None
        with np.errstate(all="ignore"):
            return _as_items(node.primitive.reference(np, *operands), var)

    def _compared(self, node: Node) -> Array | None:
        """Of the keys' positions with the queries', in either order."""
        for (keys, queries), key_is_first in zip(either_order(node.inputs), (True, False), strict=True):
            shapes = (1, 1, *keys.spec.shape)[-2:], queries.spec.shape[-2:]
            if not same(shapes, ((1, self._shape[1]), (self._shape[0], 1))):
                continue
            key, query = self._first_position(keys, self._shape[1]), self._first_position(queries, self._shape[0])
            gap = key_is_first == (node.primitive is E.lt)  # at which the outcome changes right after the diagonal
            if key is not None and query is not None and query - key == gap:
                return np.array([key_is_first, not key_is_first])
        return None

    def _first_position(self, var: Var, count: int) -> float | None:
        """Where it starts, if it is so many integers that count up."""
        if not dtypes.is_integer(var.spec.dtype) or var.spec.dtype.itemsize < 4 or not same(var.spec.size, count):
            return None
        if (items := self._sources.items(var)) is not None:
            return int(items.flat[0]) if (np.diff(items.ravel().astype(np.int64)) == 1).all() else None
        if (node := self._sources.producer(var, ANY)) is None:
            return None
        if isinstance(node.primitive, Reshape | E.Convert):
            return self._first_position(node.inputs[0], count)
        if (term := self._sources.beside_number(var, E.add, ANY)) and abs(term[1]) <= 1:
            first = self._first_position(term[0], count)
            return None if first is None else first + term[1]
        return 0 if isinstance(node.primitive, Arange) else None


def _as_items(numbers: Array, var: Var) -> Array:
    with np.errstate(all="ignore"):
        return numbers.astype(dtypes.numpy_type(var.spec.dtype))
