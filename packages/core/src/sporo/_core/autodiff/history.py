"""Tensors made with `requires_grad=True`: what is computed from them remembers how, for as long as it lives."""

from __future__ import annotations

import itertools
import threading
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

from sporo._core.autodiff.entries import as_tuple, outline_of, positions_read, reads_output
from sporo._core.autodiff.tape import Tape, may_overwrite, or_zeros, without_shared_memory
from sporo._core.backend import EAGER
from sporo._core.backend.eager import Eager
from sporo._core.dispatch.bind import read
from sporo._core.dispatch.layers import Hooks, State
from sporo._core.dispatch.primitive import Primitive
from sporo._core.primitives.elementwise import full_like
from sporo._core.primitives.shape import identity
from sporo._core.tensor.box import Box, Tensor
from sporo._core.tensor.value import Value


class Step(NamedTuple):
    """How Values were made. It holds them weakly, and their data in copies, so that no cycle keeps memory alive."""

    number: int
    primitive: Primitive
    inputs: Sequence[Value]
    outputs: list[tuple[weakref.ref[Value], Value]]
    gives_tuple: bool
    hooks: dict[int, Hooks]  # by the position of the output


def _twin(value: Value, has_data: bool) -> Value:
    """Another Value with the same outline. A small one has none, and always keeps its data."""
    twin = Value(value.spec, value.buffer)
    if outline_of(value) is not value:
        twin.buffer, twin.outline = value.buffer if has_data else None, value.outline
    return twin


def _without_data(value: Value) -> Value:
    if getattr(value, "history", True) is None or outline_of(value) is value:  # a leaf is watched as it is
        return value
    twin = _twin(value, has_data=False)
    if hasattr(value, "history"):
        twin.history = value.history
    return twin


class Remembering(Eager):
    """Replaces the bottom layer only while such a tensor lives, so that nothing else pays for it."""

    has_tape = True

    def __init__(self) -> None:
        self.numbers = itertools.count()
        self.leaves: dict[int, weakref.finalize[Any, Any]] = {}
        self.lock = threading.RLock()

    def apply(self, primitive: Primitive, values: Sequence[Value]) -> Any:
        if not (primitive.is_differentiable and any(map(self.tracks, values))):
            return super().apply(primitive, values)
        values = without_shared_memory(self, primitive, values)
        out = super().apply(primitive, values)
        self._remember(primitive, values, out)
        return out

    def _remember(self, primitive: Primitive, values: Sequence[Value], out: Any) -> None:
        positions = positions_read(primitive.reads, *[hasattr(value, "history") for value in values])
        inputs = [value if position in positions else _without_data(value) for position, value in enumerate(values)]
        copies = [
            (weakref.ref(value), _twin(value, reads_output(positions, at))) for at, value in enumerate(as_tuple(out))
        ]
        step = Step(next(self.numbers), primitive, inputs, copies, type(out) is tuple, {})
        for value in as_tuple(out):
            value.history = step

    def update_in_place(self, tensor: Box, primitive: Primitive, others: Sequence[Value]) -> bool:
        if not any(map(self.tracks, [tensor._value, *others])):
            return super().update_in_place(tensor, primitive, others)
        old = _without_data(tensor._value)
        if id(tensor) in self.leaves or not may_overwrite(tensor, primitive, others):
            return False
        if not super().update_in_place(tensor, primitive, others):
            return False
        self._remember(primitive, [old, *others], tensor._value)
        return True

    def write(self, tensor: Box, value: Value) -> None:
        super().write(tensor, value)
        if id(tensor) in self.leaves:
            value.history = None

    def tracks(self, value: Value) -> bool:
        return hasattr(value, "history")

    def missed(self, source: Value, derived: Value) -> bool:
        return self.tracks(source) and not self.tracks(derived)

    def join(self, source: Value, twin: Value) -> None:
        if self.tracks(source):
            self._remember(identity, [source], twin)

    def add_hooks(self, value: Value, hooks: Hooks) -> None:
        if (step := getattr(value, "history", None)) is not None:  # a leaf's hooks are found on the tensor
            step.hooks.update({at: hooks for at, (original, _) in enumerate(step.outputs) if original() is value})

    def forget(self, key: int) -> None:
        with self.lock:
            self.leaves.pop(key, None)
            if not self.leaves:
                State.rest_on(EAGER)


_REMEMBERING = Remembering()


def keeps_history(tensor: Box) -> bool:
    return id(tensor) in _REMEMBERING.leaves


def keep_history(tensor: Box, keep: bool) -> None:
    """Make a tensor a starting point of histories, or stop it being one."""
    if keep == keeps_history(tensor):
        return
    old = read(tensor)
    tensor._value, tensor._link = Value(old.spec, old.buffer), None
    with _REMEMBERING.lock:
        if keep:
            tensor._value.history = None
            _REMEMBERING.leaves[id(tensor)] = weakref.finalize(tensor, _REMEMBERING.forget, id(tensor))
            State.rest_on(_REMEMBERING)
        else:
            _REMEMBERING.leaves[id(tensor)]()


def _revived(copy: Value, step: Step) -> Value:
    """An output that nothing holds any more, with its history, for gradients of gradients."""
    value = _twin(copy, has_data=True)
    value.history = step
    return value


def gradients_from_history(result: Tensor, leaves: Sequence[Tensor]) -> list[Tensor]:
    """The gradient of the sum of `result` for each leaf."""
    steps: dict[int, Step] = {}
    pending = [read(result)]
    while pending:
        step = getattr(pending.pop(), "history", None)
        if step is not None and step.number not in steps:
            steps[step.number] = step
            pending += step.inputs
    tape = Tape()
    tape.room = -1  # it must not count on data that the steps have dropped
    for leaf in leaves:
        tape.watch(leaf)
    made: dict[Value, Value] = {}  # each output, by its outline
    for _, step in sorted(steps.items()):
        outputs = tuple([original() or _revived(copy, step) for original, copy in step.outputs])
        made.update({outline_of(value): value for value in outputs})
        inputs = [made.get(outline_of(value), value) for value in step.inputs]
        tape.record(step.primitive, inputs, outputs if step.gives_tuple else outputs[0])
        tape.hooks.update({tape.key(outputs[at]): hooks for at, hooks in step.hooks.items()})
    return or_zeros(tape.gradients([(read(result), full_like(result, 1))], leaves), leaves)
