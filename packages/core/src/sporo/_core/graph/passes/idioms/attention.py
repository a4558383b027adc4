"""softmax(query @ key.T * scale, with masks) @ value."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sporo._core.base.symbolic.shortcuts import among, exactly_divided, same, when_large
from sporo._core.dispatch.primitive import Primitive
from sporo._core.graph.ir import Node, Var
from sporo._core.graph.passes.idioms.heads import Heads, keys_and_values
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
from sporo._core.primitives.attention import Attention, hiding_gap
from sporo._core.primitives.matmul import matmul
from sporo._core.primitives.random import RandomMask
from sporo._core.primitives.shape import Reshape, Transpose, move_axis, reshape, swap_last_axes
from sporo._core.primitives.softmax import Softmax
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Box, Tensor
from sporo._core.tensor.spec import Shape

FEW_QUERIES, FEWEST_KEYS = 4, 32
MOST_STEPS = 24  # between the two products
HIDES = 1e7  # a score this far below zero has no weight beside any that a model could mean
SWAMPS = 1e30  # and this far, it stays the same if a score is added
LARGEST = 3.4028235e38


class _Mask(NamedTuple):
    """It is added after it is multiplied by `number`. If it is Bool, that number replaces a hidden key's score."""

    var: Var
    number: float
    shows: bool = False  # whether True leaves the score


class _Steps(NamedTuple):
    """What lies between the two products, in the order in which it is computed."""

    factors: tuple[tuple[Primitive, Var], ...] = ()  # single numbers that are no constants, each with mul or div
    before: tuple[Node, ...] = ()  # rearrangements of the rows, before the masks
    masks: tuple[_Mask, ...] = ()
    after: tuple[Node, ...] = ()
    scale: float = 1.0
    has_softmax: bool = False
    dropout: float = 0.0
    state: tuple[Var, ...] = ()  # dropout's


def attention(node: Node, sources: Sources) -> Rewrite | None:
    if node.primitive is not matmul or len(node.inputs) != 2:
        return None
    for product, steps in _ways_back(node.inputs[0], _Steps(), sources, MOST_STEPS):
        if rewrite := _rewrite(product, steps, node, sources):
            return rewrite
    return None


def shared_heads(node: Node, sources: Sources) -> Rewrite | None:
    """Attention by name, of keys and values that were repeated for it."""
    if type(primitive := node.primitive) is not Attention:
        return None
    query, key, value, *others = node.inputs
    keys, values = keys_and_values(key, value, sources, may_tile=False)
    if keys.times == 1 or keys.factor != 1 or not key.spec.dtype is keys.source.spec.dtype is values.source.spec.dtype:
        return None
    if (heads := exactly_divided(key.spec.shape[-3], keys.times)) is None:  # a reshape has split the repeats
        return None

    def attended(query: Tensor, key: Tensor, value: Tensor, *others: Tensor) -> Tensor:
        leading = (*query.shape[:-3], heads)
        pair = keys.distinct(key), values.distinct(value)
        return primitive(query, *[reshape(each, leading + each.shape[-2:]) for each in pair], *others)

    return Rewrite(attended, (query, keys.source, values.source, *others))


def _ways_back(var: Var, later: _Steps, sources: Sources, most: int) -> Iterator[tuple[Node, _Steps]]:
    """The products that `var` may come from, with the steps from there."""
    node = sources.producer(var)
    if node is None or not most or not are_floats(var):
        return
    if node.primitive is matmul and len(node.inputs) == 2 and later.has_softmax:
        yield node, later
    for earlier, steps in _steps_back(node, later, sources):
        yield from _ways_back(earlier, steps, sources, most - 1)


def _steps_back(node: Node, later: _Steps, sources: Sources) -> Iterator[tuple[Var, _Steps]]:
    """The operands that may be the scores or the weights, each with this step added to the later ones."""
    var = node.outputs[0]
    if is_cast(node):
        yield node.inputs[0], later
    elif _rearranges_rows(node):
        before, after = ((node, *later.before), later.after) if later.masks else ((), (node, *later.after))
        if not (later.state and isinstance(node.primitive, Transpose) and not later.masks):  # the draws would move
            yield node.inputs[0], later._replace(before=before, after=after)
    elif not later.has_softmax:
        if node.primitive is Softmax(False):
            yield node.inputs[0], later._replace(has_softmax=True)
        elif node.primitive is E.masked_mul and not later.state:
            yield from _before_dropout(node, later, sources)
    elif (scaled := sources.unscaled(var, steps=1))[0] is not var:
        yield scaled[0], later._replace(scale=later.scale * scaled[1])
    elif node.primitive in (E.mul, E.div):
        for scores, factor in either_order(node.inputs)[: 1 + (node.primitive is E.mul)]:
            if same(factor.spec.size, 1) and not factor.spec.dtype.is_complex and same_shape(scores, var):
                yield scores, later._replace(factors=((node.primitive, factor), *later.factors))
    elif not (later.before or later.factors):
        for scores, mask in _maskings(node, later.scale, sources):
            if same_shape(scores, var) and not mask.var.spec.weak and mask.var not in sources.tracked:
                yield scores, later._replace(masks=(mask, *later.masks))


def _rearranges_rows(node: Node) -> bool:
    if isinstance(turn := node.primitive, Transpose):
        return turn.axes[-1:] == (len(turn.axes) - 1,)
    shapes = [var.spec.shape for var in (*node.inputs, *node.outputs)]
    return isinstance(turn, Reshape) and min(map(len, shapes)) > 1 and same(shapes[0][-1], shapes[1][-1])


def _before_dropout(node: Node, later: _Steps, sources: Sources) -> Iterator[tuple[Var, _Steps]]:
    kept, weights, gain = node.inputs
    draw = sources.producer(kept)
    if draw and isinstance(draw.primitive, RandomMask) and same_shape(kept, weights):
        chance = draw.primitive.chance
        if type(chance) is float and chance < 1 and is_near((sources.number(gain) or 0) * chance, 1):
            yield weights, later._replace(dropout=1 - chance, state=draw.inputs)


def _maskings(node: Node, factor: float, sources: Sources) -> Iterator[tuple[Var, _Mask]]:
    """The ways to read it as a masking of scores, which are then multiplied by a factor."""
    for scores, added in either_order(node.inputs if node.primitive is E.add else ()):
        if are_floats(added):
            yield scores, _Mask(added, factor)
    if node.primitive is E.where:
        condition, *choices = node.inputs
        for scores, filler, shows in ((choices[0], choices[1], True), (choices[1], choices[0], False)):
            fill = sources.filling(filler)
            if fill is not None and fill * factor <= -min(HIDES, hiding_gap(scores.spec.dtype)):
                yield scores, _Mask(condition, fill * factor if fill * factor >= -LARGEST else -math.inf, shows)


def _matrix_count(operand: Var, product: Var) -> int | None:
    """How many matrices a product's second operand has, if each serves neighbouring ones of the result."""
    leading = product.spec.shape[:-2]
    own = (1,) * (product.spec.ndim - operand.spec.ndim) + operand.spec.shape[:-2]
    first = next((at for at in range(len(own)) if not same(own[at], leading[at])), len(own))
    return math.prod(own) if same(math.prod(own[first:]), 1) else None


def _divided(size: int, divisor: int) -> int | None:
    return None if same(divisor, 0) else 1 if same(size, divisor) else exactly_divided(size, divisor)


def _stays_with_its_keys(rearrangement: Node, count: int) -> bool:
    if not isinstance(turn := rearrangement.primitive, Transpose):
        return True
    first = next((at for at, axis in enumerate(turn.axes) if at != axis), len(turn.axes))
    return _divided(math.prod(rearrangement.specs[0].shape[:first]), count) is not None


def _are_one_mask(masks: Sequence[_Mask]) -> bool:
    return all(mask.var.spec.dtype is dtypes.bool_ and mask.number == masks[0].number for mask in masks)


def _can_be_added(masks: Sequence[_Mask], has_gradient: bool) -> bool:
    """A query that sees no key weighs those that are filled in, and no gradient may pass through them."""
    fills = [mask.number for mask in masks if mask.var.spec.dtype is dtypes.bool_]
    return all(fill == -math.inf or (fill <= -SWAMPS and not has_gradient) for fill in fills)


def _is_too_short(queries: int, width: int, keys: int) -> bool:
    """Whether the plain products are quicker, since the kernel transposes the queries and the result."""
    return queries > FEW_QUERIES and keys < max(FEWEST_KEYS, width)


def _rewrite(product: Node, steps: _Steps, last: Node, sources: Sources) -> Rewrite | None:
    (query, turned_key), (weights, value), (scores,), (result,) = (
        product.inputs, last.inputs, product.outputs, last.outputs,
    )  # fmt: skip
    count, value_count = _matrix_count(turned_key, scores), _matrix_count(value, result)
    if count is None or value_count is None or not same(count, value_count):
        return None
    if not same(weights.spec.shape[:-1], result.spec.shape[:-1]) or among(0, (scores.spec.size, result.spec.size)):
        return None
    if not (_are_one_mask(steps.masks) or _can_be_added(steps.masks, scores in sources.tracked)):
        return None
    if not all(_stays_with_its_keys(each, count) for each in (*steps.before, *steps.after)):
        return None
    rows = (steps.before[-1].outputs[0] if steps.before else scores).spec.shape[:-1]  # as the masks see them
    is_whole = same(rows[:-1], turned_key.spec.shape[:-2]) and same(rows[:-1], value.spec.shape[:-2])
    keys, values = keys_and_values(turned_key, value, sources, may_tile=is_whole and not steps.state)
    heads = _divided(count // keys.times, math.prod(rows[:-2]))
    if heads is None or _divided(rows[-2] if len(rows) > 1 else 1, heads) is None:
        return None
    if keys.times == 1 and _is_too_short(*map(when_large, (rows[-1], *turned_key.spec.shape[-2:]))):
        return None
    query, factor = sources.unscaled(query, ANY)
    steps = steps._replace(scale=steps.scale * factor * keys.factor)
    leading = (*rows[:-2], heads)[: len(rows) - 1]
    function = functools.partial(_attended, steps, keys, values, scores.spec.shape[:-1], leading, result)
    operands = sources.narrowest(query), keys.source, values.source
    others = *[mask.var for mask in steps.masks], *[var for _, var in steps.factors], *steps.state
    return Rewrite(function, operands + others) if are_floats(*operands) else None


def _attended(
    steps: _Steps, keys: Heads, values: Heads, rows: Shape, leading: Shape, result: Var,
    query: Tensor, key: Tensor, value: Tensor, *others: Tensor,
) -> Tensor:  # fmt: skip
    """`rows` are those of the first product, and `leading` the axes of the distinct keys."""
    key, value = swap_last_axes(keys.distinct(key)), values.distinct(value)
    key, value = (reshape(each, leading + each.shape[-2:]) for each in (key, value))
    for (scaling, _), factor in zip(steps.factors, others[len(steps.masks) :], strict=False):
        query = scaling(E.cast(query, dtypes.float32), reshape(factor, ()) if isinstance(factor, Box) else factor)
    query = _rearranged(E.broadcast(query, rows + query.shape[-1:]), steps.before)
    if key.dtype is not value.dtype:
        key, value = (E.cast(each, dtypes.float32) for each in (key, value))
    if not query.dtype is key.dtype is result.spec.dtype:
        query = E.cast(query, dtypes.float32)
    mask, when_blind = _joined(steps.masks, others, key.shape[-2])
    state = others[-1] if steps.state else E.full((2,), 0, dtypes.int64)
    if keys.is_tiled:
        query, mask = (_regrouped(each, keys.times) for each in (query, mask))
    output = Attention(steps.scale, False, steps.dropout, when_blind)(query, key, value, mask, state)[0]
    output = _regrouped(output, key.shape[-3]) if keys.is_tiled else output
    return E.cast(_rearranged(output, steps.after), result.spec.dtype)


def _rearranged(x: Tensor, rearrangements: Sequence[Node]) -> Tensor:
    """With its rows moved as those of the scores were."""
    for node in rearrangements:
        is_turn = isinstance(node.primitive, Transpose)
        x = node.primitive(x) if is_turn else reshape(x, node.outputs[0].spec.shape[:-1] + x.shape[-1:])
    return x


def _regrouped(x: Tensor, runs: int) -> Tensor:
    """Takes the heads, which lie in so many runs, from each run in turn."""
    if x.ndim < 3 or same(x.shape[-3], 1):
        return x
    apart = reshape(x, (*x.shape[:-3], runs, x.shape[-3] // runs, *x.shape[-2:]))
    return reshape(move_axis(apart, x.ndim - 3, x.ndim - 2), x.shape)


def _joined(masks: Sequence[_Mask], tensors: Sequence[Tensor], keys: int) -> tuple[Tensor, str]:
    """One mask for the kernel, and what a query gives that sees no key."""
    if not masks:
        return E.full((), False, dtypes.bool_), "zeros"
    pairs = [(mask, E.eq(x, False) if mask.shows else x) for mask, x in zip(masks, tensors, strict=False)]
    joined: Tensor | None = None
    if is_bool := _are_one_mask(masks):
        joined = functools.reduce(E.bit_or, [x for _, x in pairs])
    for mask, x in [] if is_bool else pairs:
        if x.dtype is dtypes.bool_:
            joined = E.where(x, mask.number, E.full((), 0, dtypes.float32) if joined is None else joined)
        else:
            added = E.cast(x, dtypes.float32) if mask.number == 1 else E.cast(x, dtypes.float32) * mask.number
            joined = added if joined is None else joined + added
    assert joined is not None
    when_blind = "mean" if is_bool and masks[0].number > -math.inf else "nan"
    return E.broadcast(joined, (*joined.shape[:-1], keys)), when_blind
