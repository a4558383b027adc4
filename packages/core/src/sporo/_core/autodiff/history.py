"""Tensors made with `requires_grad=True`: what is computed from them remembers how, for as long as it lives."""

from __future__ import annotations

import itertools
import threading
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from sporo._core.autodiff.tape import Tape, or_zeros, without_shared_memory
from sporo._core.backend import EAGER
from sporo._core.backend.eager import Eager
from sporo._core.dispatch.bind import read
from sporo._core.dispatch.layers import State
from sporo._core.dispatch.primitive import Primitive
from sporo._core.primitives.elementwise import full_like
from sporo._core.tensor.box import Box
from sporo._core.tensor.value import Value

if TYPE_CHECKING:
    from sporo.common._tensor import Tensor


class Step(NamedTuple):
    """How Values were made. It holds them weakly, and their data in copies, so that no cycle keeps memory alive."""

    number: int
    primitive: Primitive
    inputs: Sequence[Value]
    outputs: list[tuple[weakref.ref[Value], Value]]
    gives_tuple: bool


class Remembering(Eager):
    """Replaces the bottom layer only while such a tensor lives, so that nothing else pays for it."""

    def __init__(self) -> None:
        self.numbers = itertools.count()
        self.leaves: dict[int, weakref.finalize[Any, Any]] = {}
        self.lock = threading.RLock()

    def apply(self, primitive: Primitive, values: Sequence[Value]) -> Any:
        if not (primitive.is_differentiable and any(map(self.tracks, values))):
            return super().apply(primitive, values)
        values = without_shared_memory(self, primitive, values)
        out = super().apply(primitive, values)
        outputs = out if type(out) is tuple else (out,)
        copies = [(weakref.ref(value), Value(value.spec, value.buffer)) for value in outputs]
        step = Step(next(self.numbers), primitive, values, copies, type(out) is tuple)
        for value in outputs:
            value.history = step
        return out

    def write(self, tensor: Box, value: Value) -> None:
        super().write(tensor, value)
        if id(tensor) in self.leaves:
            value.history = None

    def tracks(self, value: Value) -> bool:
        return hasattr(value, "history")

    def missed(self, source: Value, derived: Value) -> bool:
        return self.tracks(source) and not self.tracks(derived)

    def forget(self, key: int) -> None:
        with self.lock:
            self.leaves.pop(key, None)
            if not self.leaves:
                State.layer = EAGER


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
            State.layer = _REMEMBERING
        else:
            _REMEMBERING.leaves[id(tensor)]()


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
    for _, step in sorted(steps.items()):
        outputs = tuple([original() or copy for original, copy in step.outputs])
        tape.entries.append((step.primitive, step.inputs, outputs if step.gives_tuple else outputs[0], ""))
        tape.tracked.update(outputs)
    for leaf in leaves:
        tape.watch(leaf)
    return or_zeros(tape.gradients([(read(result), full_like(result, 1))], leaves), leaves)
