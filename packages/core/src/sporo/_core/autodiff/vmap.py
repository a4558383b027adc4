"""Batching: a layer under which some tensors stand for a whole batch, held with the batch as its first axis."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from sporo._core.autodiff.custom import CustomGradient
from sporo._core.autodiff.tape import or_zeros
from sporo._core.backend.plans import infer
from sporo._core.base import check
from sporo._core.dispatch.bind import constant, operand_of, read
from sporo._core.dispatch.layers import Layer, active_layers, running_on
from sporo._core.dispatch.primitive import Primitive
from sporo._core.primitives.elementwise import Convert, broadcast
from sporo._core.primitives.gather import Put, Take, put_along, take_along
from sporo._core.primitives.shape import Reshape, UpdateSlice, reshape, slice_axis, stack
from sporo._core.primitives.writes import assign
from sporo._core.tensor.box import Box, Tensor, box
from sporo._core.tensor.spec import Spec
from sporo._core.tensor.value import Value


class Mapped(NamedTuple):
    """Stands in a Value's buffer for one example's data."""

    layer: Batch
    batch: Value


class Batch(Layer):
    can_compile = False

    def __init__(self, size: int) -> None:
        self.size = size

    def owns(self, value: Value) -> bool:
        return type(value.buffer) is Mapped and value.buffer.layer is self

    def example_of(self, batch: Value) -> Value:
        return Value(Spec(batch.spec.shape[1:], batch.spec.dtype), Mapped(self, batch))

    def batch_of(self, value: Value) -> Tensor:
        """Call it on the layer below."""
        return box(value.buffer.batch) if self.owns(value) else self.repeated(box(value))

    def example_numbers(self) -> Value | None:
        return self.example_of(read(constant(np.arange(self.size, dtype=np.int64)))) if self.size else None

    def repeated(self, x: Tensor) -> Tensor:
        return broadcast(x, (self.size, *x.shape))

    def apply(self, primitive: Primitive, values: Sequence[Value]) -> Any:
        mapped = [self.owns(value) for value in values]
        if not any(mapped):
            return self.below.apply(primitive, values)
        inferred = infer(primitive, tuple([value.spec for value in values]))
        specs = inferred if type(inferred) is tuple else (inferred,)
        operands = [box(v.buffer.batch) if m else operand_of(v) for v, m in zip(values, mapped, strict=True)]
        with running_on(self.below):
            out = self._batched(primitive, operands, mapped, specs)
            results = [
                Value(spec, Mapped(self, read(reshape(each, (self.size, *spec.shape)))))
                for spec, each in zip(specs, out if type(out) is tuple else (out,), strict=True)
            ]
        return tuple(results) if type(inferred) is tuple else results[0]

    def _batched(self, primitive: Primitive, operands: list[Any], mapped: list[bool], specs: Sequence[Spec]) -> Any:
        """Results with the batch's elements in order; the caller gives them their shapes."""
        out = specs[0]
        pairs = list(zip(operands, mapped, strict=True))
        if isinstance(primitive, Convert):
            return Convert(Spec((self.size, *out.shape), out.dtype))(_with_rank(operands[0], out.ndim))
        if isinstance(primitive, Reshape):
            return Reshape((self.size, *out.shape))(*operands)
        if isinstance(primitive, Take) and mapped[0] != mapped[1]:
            if mapped[0]:
                return Take(primitive.axis + 1)(*operands)
            if primitive.axis == 0:
                return primitive(operands[0], _folded(operands[1]))
        if primitive.dims is not None:
            terms = primitive.dims.split("->")[0].split(",")
            terms += terms[-1:] * (len(operands) - len(terms))
            leading = primitive.dims.split("->")[1][0]
            shares = [term[0] == leading for term in terms[: len(operands)]]
            if all(share for share, is_mapped in zip(shares, mapped, strict=True) if is_mapped):
                if leading == "*":
                    return primitive(*[_with_rank(x, out.ndim) if m else x for x, m in pairs])
                whole = [x if m or not share else self.repeated(x) for (x, m), share in zip(pairs, shares, strict=True)]
                return primitive(*[_folded(x) if share else x for x, share in zip(whole, shares, strict=True)])
        batches = [x if is_mapped else self.repeated(x) for x, is_mapped in pairs]
        rule = _RULES.get(type(primitive))
        if rule is not None:
            return rule(primitive, *batches)
        if hasattr(primitive, "shifted"):
            return primitive.shifted()(*batches)
        return self._one_by_one(primitive, pairs)

    def _one_by_one(self, primitive: Primitive, pairs: list[tuple[Any, bool]]) -> Any:
        def example(x: Tensor, index: int) -> Tensor:
            return reshape(slice_axis(x, 0, range(index, index + 1)), x.shape[1:])

        outs: list[Any] = [primitive(*[example(x, i) if m else x for x, m in pairs]) for i in range(self.size)]
        return (
            tuple([stack(list(parts)) for parts in zip(*outs, strict=True)]) if type(outs[0]) is tuple else stack(outs)
        )

    def write(self, tensor: Box, value: Value) -> None:
        if self.owns(value) and tensor._is_parameter:
            raise check.error(ValueError, "under vmap, a Parameter cannot take a value that differs between examples.")
        self.below.write(tensor, value)

    def concrete(self, value: Value) -> Value:
        if self.owns(value):
            raise check.error(TypeError, "under vmap, Python cannot read a value that differs between examples.")
        return self.below.concrete(value)

    def tracks(self, value: Value) -> bool:
        return self.below.tracks(value.buffer.batch if self.owns(value) else value)


def _with_rank(batch: Tensor, ndim: int) -> Tensor:
    """Put axes of size 1 after the batch axis, so that examples broadcast as they would alone."""
    return reshape(batch, (batch.shape[0], *[1] * (ndim + 1 - batch.ndim), *batch.shape[1:]))


def _folded(batch: Tensor) -> Tensor:
    return reshape(batch, (batch.shape[0] * batch.shape[1], *batch.shape[2:]))


def _index_for_each_element(x: Tensor, axis: int, index: Tensor) -> Tensor:
    aligned = reshape(index, (x.shape[0], *[1] * (axis - 1), index.shape[1], *[1] * (x.ndim - axis - 1)))
    return broadcast(aligned, (*x.shape[:axis], index.shape[1], *x.shape[axis + 1 :]))


def _batched_custom_gradient(primitive: CustomGradient, *operands: Tensor) -> Any:
    def rule(*groups: Sequence[Tensor]) -> list[Tensor]:
        def one_example(*examples: Tensor) -> list[Tensor]:
            inputs, rest = examples[: len(groups[0])], examples[len(groups[0]) :]
            return or_zeros(primitive.rule(inputs, rest[: primitive.count], rest[primitive.count :]), inputs)

        return map_batches(one_example, [x for group in groups for x in group])

    return CustomGradient(rule, primitive.count)(*operands)


_RULES: dict[type, Callable[..., Any]] = {
    Take: lambda take, x, index: take_along(x, take.axis + 1, _index_for_each_element(x, take.axis + 1, index)),
    Put: lambda put, x, index, updates: put_along(
        x, put.axis + 1, _index_for_each_element(x, put.axis + 1, index), updates, put.add
    ),
    UpdateSlice: lambda primitive, x, update: primitive(x, _with_rank(update, x.ndim - 1)),
    CustomGradient: _batched_custom_gradient,
}


def map_batches(function: Callable[..., Sequence[Tensor]], batches: Sequence[Tensor]) -> list[Tensor]:
    """Apply a function of examples to tensors whose first axis is the batch. The results have it first too."""
    values = [read(batch) for batch in batches]
    with Batch(batches[0].shape[0]) as layer:
        given = list(map(layer.example_of, values))
        examples = list(map(box, given))
        results = [read(result) for result in function(*examples)]
    for batch, example, first in zip(batches, examples, given, strict=True):
        if example._value is not first:  # the function wrote into its argument
            assign(batch, layer.batch_of(example._value))
    return [Convert(Spec(out.shape, out.dtype))(out) for out in map(layer.batch_of, results)]


def is_mapped(result: Any) -> bool:
    """Whether something, under the innermost vmap, differs between examples."""
    layer = next(layer for layer in active_layers() if isinstance(layer, Batch))
    return isinstance(result, Box) and layer.owns(read(result))
