"""The ways in which a primitive can be computed in parts. With none, every rank computes all of it.

They come from index strings such as "*mk,*kn->*mn". A letter, or one of the axes that `*` stands for, can be split in
every operand that has it. A result that lacks it is a partial sum. `_` is an axis that cannot be split. So is `.`,
which in a term without `*` stands for all the remaining axes.
"""

from __future__ import annotations

import functools
import math
import string
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any, NamedTuple

from sporo._core.dispatch.primitive import Primitive
from sporo._core.primitives import elementwise as E
from sporo._core.primitives.attention import Attention, AttentionGrad, PackedAttention, PackedAttentionGrad
from sporo._core.primitives.conv import Conv, ConvInputGrad, ConvWeightGrad
from sporo._core.primitives.gather import Put, Take
from sporo._core.primitives.normalize import BatchNorm, GroupNorm, LayerNorm, NormalizeGrad
from sporo._core.primitives.recurrent import Recurrence, RecurrenceGrad
from sporo._core.primitives.reduce import ArgReduce, ArgSort, CumSum, Reduce
from sporo._core.primitives.shape import Concat, Identity, Reshape, Slice, Transpose, UpdateSlice, whole_ranges
from sporo._core.tensor import dtypes
from sporo._core.tensor.spec import Spec
from sporo.parallel._planning.moves import PARTIAL, WHOLE, Hint, Replace, resized

Specs = tuple[Spec, ...]


class Option(NamedTuple):
    """The placement of each operand and of each result."""

    inputs: tuple[int, ...]
    outputs: tuple[int, ...]

    @property
    def splits(self) -> bool:
        return max((*self.inputs, *self.outputs), default=WHOLE) >= 0


def _letters(ndim: int, fixed: Collection[int | None] = ()) -> str:
    return "".join("_" if axis in fixed else string.ascii_letters[axis] for axis in range(ndim))


def _along(primitive: Any, x: Spec, *others: Spec) -> str:
    return "{0}->{0}".format(_letters(x.ndim, [primitive.axis]))


def _of_reduce(reduce: Reduce, x: Spec) -> str:
    adds = reduce.operation == "sum" and x.dtype is not dtypes.bool_
    kept = _letters(x.ndim, reduce.axes)
    return f"{_letters(x.ndim) if adds else kept}->{kept if reduce.keep_dims else kept.replace('_', '')}"


def _of_reshape(reshape: Reshape, x: Spec) -> str:
    """Two axes correspond if as many entries come before each."""
    starts = {math.prod(x.shape[:axis]): axis for axis, size in enumerate(x.shape) if size > 1}
    shape = reshape.shape
    sources = [starts.get(math.prod(shape[:axis])) if size > 1 else None for axis, size in enumerate(shape)]
    result = "".join("_" if source is None else string.ascii_letters[source] for source in sources)
    return f"{_letters(x.ndim, [axis for axis in range(x.ndim) if axis not in sources])}->{result}"


def _of_slice(primitive: Slice | UpdateSlice, x: Spec, *update: Spec) -> str:
    ranges = whole_ranges(x.shape, primitive.ranges)
    term = _letters(x.ndim, [axis for axis, taken in enumerate(ranges) if taken != range(x.shape[axis])])
    return ",".join([term, *[term[x.ndim - each.ndim :] for each in update]]) + f"->{term}"


def _of_gather(primitive: Take | Put, x: Spec, *others: Spec) -> str:
    table = _letters(x.ndim, [primitive.axis])
    rows = table.replace("_", "Z")
    if isinstance(primitive, Take):
        return f"{table},Z->{rows}"
    return f"{table},Z,{rows}->{table}" if primitive.add else f"{table},_,{table}->{table}"


def _if_ungrouped(dims: str, grouped: str) -> Callable[..., str]:
    return lambda conv, *_: dims if conv.groups == 1 else grouped


def _unless_dropout(dims: str) -> Callable[..., str | None]:
    return lambda primitive, *_: None if needs_decomposing(primitive) else dims


_NORM_GRADIENTS: dict[type, str] = {LayerNorm: "*.,*.,*,*,.->*.,.,.", GroupNorm: "n.,n.,n.,n.,.->n.,.,."}
_SEQUENCES = "_b.,.,.,.,.,b,b.,b."
# For primitives whose string depends on their attributes or has a partial sum, neither of which `dims` can say.
DIMS: dict[type, Callable[..., str | None]] = {
    E.Convert: lambda *_: "*->*",
    Reshape: _of_reshape,
    Transpose: lambda moved, x: f"{_letters(x.ndim)}->{''.join(string.ascii_letters[axis] for axis in moved.axes)}",
    Reduce: _of_reduce,
    **dict.fromkeys((Slice, UpdateSlice), _of_slice),
    **dict.fromkeys((Take, Put), _of_gather),
    **dict.fromkeys((Concat, ArgReduce, ArgSort, CumSum), _along),
    Conv: _if_ungrouped("nc.,kc.,k->nk.", "n.,.,.->n."),
    ConvInputGrad: _if_ungrouped("nk.,kc.->nc.", "n.,.->n."),
    ConvWeightGrad: _if_ungrouped("nk.,nc.->kc.", "n.,n.->."),
    NormalizeGrad: lambda gradient, *_: _NORM_GRADIENTS.get(type(gradient.forward)),
    Attention: _unless_dropout("*..,*..,*..,*..,.->*.."),
    AttentionGrad: _unless_dropout("*..,*..,*..,*..,.,*..->*.."),
    PackedAttention: _unless_dropout("_*..,*..,.->*.."),
    PackedAttentionGrad: _unless_dropout("_*..,*..,.,*..->_*.."),
    Recurrence: lambda *_: f"{_SEQUENCES}->_b.,b.,b.,_b.",
    RecurrenceGrad: lambda *_: f"{_SEQUENCES},_b.,_b.,_b.,_b.,b.,b.->_b.,_b.,b.",
    Replace: lambda move, x: "{0}->{0}".format(_letters(x.ndim, [move.source, move.target])),
}
_ADDENDS: dict[type, int] = {Put: 0, Conv: 2}  # the operand that a partial sum must count once


def needs_decomposing(primitive: Primitive) -> bool:
    """Batch statistics need a sum over the ranks halfway, and a dropout mask depends on positions in the whole."""
    inner = getattr(primitive, "forward", getattr(primitive, "attention", primitive))
    return isinstance(inner, BatchNorm) or (isinstance(inner, Attention) and inner.dropout > 0)


def _labels(term: str, spec: Spec) -> list[Hashable]:
    """One for each axis. None marks an axis that cannot be split."""
    before, star, after = term.partition("*")
    labels: list[Hashable] = [*before, *"." * spec.ndim][: spec.ndim]
    if star:
        count = spec.ndim - len(before) - len(after)
        labels = [*before, *range(count, 0, -1), *after][max(-count, 0) :]
    return [None if label in (".", "_") or size < 2 else label for label, size in zip(labels, spec.shape, strict=True)]


def _all_labels(terms: str, specs: Specs) -> list[list[Hashable]]:
    """The last term stands for any further tensors."""
    listed = terms.split(",")
    return [_labels(listed[min(position, len(listed) - 1)], spec) for position, spec in enumerate(specs)]


@functools.lru_cache(maxsize=8192)
def _options_from(dims: str, addend: int | None, operands: Specs, results: Specs) -> tuple[Option, ...]:
    inputs, outputs = map(_all_labels, dims.split("->"), (operands, results))
    options = []
    for label in dict.fromkeys(label for labels in (*inputs, *outputs) for label in labels if label is not None):
        given = [labels.index(label) if label in labels else WHOLE for labels in inputs]
        made = [labels.index(label) if label in labels else PARTIAL for labels in outputs]
        if made[0] == PARTIAL and addend is not None and addend < len(given):
            given[addend] = PARTIAL
        options.append(Option(tuple(given), tuple(made)))
    return tuple(options)


def splitting_options(primitive: Primitive, operands: Specs, results: Specs) -> tuple[Option, ...]:
    rule = DIMS.get(type(primitive))
    dims = primitive.dims if rule is None else rule(primitive, *operands)
    addend = 2 if primitive.name == "MatMul" else _ADDENDS.get(type(primitive))
    return _options_from(dims, addend, operands, results) if dims and operands else ()


def linear_options(primitive: Primitive, operands: Specs, results: Specs) -> list[Option]:
    """Those that let partial sums through, so that several share one reduction."""
    if len(results) != 1 or not results[0].dtype.is_floating_point or isinstance(primitive, Hint):
        return []
    widens = isinstance(primitive, E.Convert) and operands[0].dtype.itemsize <= results[0].dtype.itemsize
    adds = primitive in (E.add, E.sub, E.neg) or (isinstance(primitive, Reduce) and primitive.operation == "sum")
    patterns: list[Sequence[int]] = []
    if widens or adds or isinstance(primitive, Identity | Reshape | Transpose | Slice | Concat | Replace):
        patterns = [[PARTIAL] * len(operands)]
    elif primitive in (E.mul, E.div):
        patterns = [(PARTIAL, WHOLE), *[(WHOLE, PARTIAL)] * (primitive is E.mul)]
    return [
        Option(tuple(pattern), (PARTIAL,))
        for pattern in patterns
        if all(
            placement == WHOLE or (spec.dtype.is_floating_point and not spec.weak)
            for placement, spec in zip(pattern, operands, strict=True)
        )
    ]


def divides(option: Option, specs: Specs, sides: int) -> bool:
    """`specs` are those of the operands and then of the results."""
    pairs = zip((*option.inputs, *option.outputs), specs, strict=True)
    return all(placement < 0 or spec.shape[placement] % sides == 0 for placement, spec in pairs)


def on_one_side(primitive: Primitive, option: Option, operands: Specs, results: Specs, sides: int) -> Primitive:
    """The primitive that computes one side's part. It differs where an attribute holds a size."""
    axis = option.outputs[0] if option.outputs else WHOLE
    if axis < 0:
        return primitive
    part = resized(results[0], axis, 1 / sides)
    if isinstance(primitive, E.Convert):
        return E.Convert(part)
    if isinstance(primitive, Reshape):
        return Reshape(part.shape)
    if isinstance(primitive, Slice | UpdateSlice):
        ranges = whole_ranges(operands[0].shape, primitive.ranges)
        return type(primitive)((*ranges[:axis], range(part.shape[axis]), *ranges[axis + 1 :]))
    if isinstance(primitive, Hint):
        return Hint((*primitive.parts[:axis], primitive.parts[axis] // sides, *primitive.parts[axis + 1 :]))
    return primitive
