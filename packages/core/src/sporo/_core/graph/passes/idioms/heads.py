"""Looking back from the keys or values that attention is given to those that they are copies of."""

from __future__ import annotations

import math
from typing import NamedTuple

from sporo._core.base.symbolic.shortcuts import exactly_divided, same
from sporo._core.graph.ir import Node, Var
from sporo._core.graph.passes.idioms.sources import ANY, Sources, are_floats
from sporo._core.primitives.elementwise import Convert
from sporo._core.primitives.shape import Reshape, Transpose, reshape
from sporo._core.tensor.box import Tensor
from sporo._core.tensor.spec import Shape


class Heads(NamedTuple):
    """Matrices that come from a source by a reshape and transposes, and are then scaled and repeated along axis -3."""

    source: Var
    shape: Shape
    turns: tuple[Transpose, ...] = ()
    factor: float = 1.0
    times: int = 1
    is_tiled: bool = False  # all the heads come again, in place of each one

    def distinct(self, source: Tensor) -> Tensor:
        """Before they are scaled and repeated."""
        heads = reshape(source, self.shape)
        for turn in self.turns:
            heads = turn(heads)
        return heads


def keys_and_values(key: Var, value: Var, sources: Sources, may_tile: bool) -> tuple[Heads, Heads]:
    """Without their repeats, if those are alike. The values have no factor."""
    keys, values = _heads(key, sources), _heads(value, sources)
    is_alike = keys.times == values.times and keys.is_tiled == values.is_tiled and values.factor == 1
    if is_alike and (may_tile or not keys.is_tiled):
        return keys, values
    return Heads(sources.narrowest(key), key.spec.shape), Heads(sources.narrowest(value), value.spec.shape)


def _heads(var: Var, sources: Sources) -> Heads:
    node = sources.producer(var, ANY)
    if node and _merges_turned_heads(node, sources):
        found = _heads(node.inputs[0], sources)
        if not found.is_tiled:
            return found
    axis, factor, turns = var.spec.ndim - 3, 1.0, list[Transpose]()
    while True:
        var, scale = sources.unscaled(var, ANY)
        var, factor = sources.narrowest(var), factor * scale
        if not (node := sources.producer(var, ANY)) or not isinstance(node.primitive, Transpose):
            break
        var, axis = node.inputs[0], node.primitive.axes[axis] if axis >= 0 else axis
        turns.insert(0, node.primitive)
    plain = Heads(var, var.spec.shape, tuple(turns), factor)
    return _unrepeated(plain, axis, sources) if axis >= 0 else plain


def _merges_turned_heads(node: Node, sources: Sources) -> bool:
    """As einsum does, to multiply a single batch of matrices."""
    if not isinstance(node.primitive, Reshape) or not same(node.specs[0].shape[-2:], node.primitive.shape[-2:]):
        return False
    earlier = sources.producer(node.inputs[0], ANY)
    return earlier is not None and isinstance(earlier.primitive, Transpose)


def _unrepeated(heads: Heads, axis: int, sources: Sources) -> Heads:
    """Every way to repeat is a broadcast of one axis, and then a reshape."""
    var, shape = heads.source, heads.shape
    while (node := sources.producer(var, ANY)) and isinstance(node.primitive, Reshape):
        var = node.inputs[0]
    if not node or type(node.primitive) is not Convert or not are_floats(*node.inputs):
        return heads
    (source,), after = node.inputs, var.spec.shape
    before = (1,) * (len(after) - source.spec.ndim) + source.spec.shape
    grown = [at for at in range(len(after)) if not same(before[at], after[at])]
    if len(grown) != 1 or type(times := after[grown[0]]) is not int or source.spec.dtype is not var.spec.dtype:
        return heads
    is_interleaved = same(math.prod(after[grown[0] + 1 :]), math.prod(shape[axis + 1 :]))
    is_tiled = not is_interleaved and same(math.prod(after[: grown[0]]), math.prod(shape[:axis]))
    if not (times and (is_interleaved or is_tiled)) or (count := exactly_divided(shape[axis], times)) is None:
        return heads
    shape = (*shape[:axis], count, *shape[axis + 1 :])
    return heads._replace(source=source, shape=shape, times=times, is_tiled=is_tiled)
