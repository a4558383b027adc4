"""One trace for export: it runs nothing, and takes each tensor `if` the way that it is told to."""

from __future__ import annotations

import linecache
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sporo._core.extension import (
    Box,
    Origin,
    Primitive,
    Slot,
    Spec,
    Trace,
    Value,
    Var,
    box,
    cast,
    copy_of,
    dtypes,
    infer,
    is_built_in,
    operand_of,
    read,
    running_on,
    state,
    user_line,
)

# For a primitive and its operands' Specs: a function that gives the result by others, or None to keep it as it is.
Lowering = Callable[[Primitive, tuple[Spec, ...]], Callable[..., Any] | None]
MAX_DEPTH = 30  # of tensor conditions on one path; protobuf reads no deeper graphs


class ExportError(ValueError):
    """A network does something that the file cannot hold."""

    def __init__(self, problem: str, origin: Origin | None = None) -> None:
        file, line = (origin or Origin(user_line())).line
        layer = ".".join(origin.scope.split("/")[1:]) if origin else ""
        place = f"{file}:{line}" + (f", in layer {layer}" if layer else "")
        super().__init__(f"export: {problem}\n  At {place}: {linecache.getline(file, line).strip()}".removesuffix(": "))

    def __reduce__(self) -> tuple[Any, ...]:
        return ValueError, self.args


class ExportTrace(Trace):
    """`decisions` answer the first conditions, and the rest are true. Plain tensors outside `stored` are constants."""

    def __init__(self, lowering: Lowering, stored: Sequence[int], decisions: Sequence[bool]) -> None:
        super().__init__(may_run=False)
        self.lowering, self.stored, self.decisions = lowering, stored, decisions
        self.forks: list[tuple[int, Var]] = []  # how many nodes came before each condition, and its Var
        self.answers: dict[Var, bool] = {}

    def _add_slot(self, seen_as: Box, slot: Slot) -> None:
        super()._add_slot(seen_as, slot)
        if slot.stand_in is None and not seen_as._is_parameter and id(seen_as) not in self.stored:
            self.constants[slot.var] = seen_as._value

    def apply(self, primitive: Primitive, values: Sequence[Value]) -> Any:
        specs = tuple([value.spec for value in values])
        lowered = self.lowering(primitive, specs)
        if lowered is None:
            return super().apply(primitive, values)
        wanted = infer(primitive, specs)

        def finished(result: Any, spec: Spec) -> Value:
            return self.abstract(self.var_of(read(cast(result, spec.dtype))))  # a tape tells Values apart by identity

        with running_on(self):
            results = lowered(*map(operand_of, values))
            return tuple(map(finished, results, wanted)) if type(wanted) is tuple else finished(results, wanted)

    def concrete(self, value: Value) -> Value:
        var = value.buffer
        if type(var) is not Var or var in self.constants or var in self.known:
            return super().concrete(value)
        if var.spec.size != 1 or not (var.spec.dtype is dtypes.bool_ or _is_asked_for_truth()):
            return super().concrete(value)
        if var not in self.answers:
            if len(self.forks) == MAX_DEPTH:
                raise ExportError(
                    f"more than {MAX_DEPTH} conditions on tensors follow one another. A file cannot hold a `while` "
                    "on a tensor; loop a fixed number of times, and choose with ops.where."
                )
            self.answers[var] = len(self.forks) >= len(self.decisions) or self.decisions[len(self.forks)]
            self.forks.append((len(self.nodes), var))
        return copy_of(np.full(var.spec.shape, self.answers[var]), var.spec.dtype)

    def add_hooks(self, value: Value, hooks: Any) -> None:
        """A file holds no gradient hooks."""

    def leave(self, why: str) -> None:
        raise ExportError(
            f"the network cannot be traced, because {why}. A file can hold an `if` on a tensor, but no other use of "
            "its value, and no shape that depends on data. Use ops.where, and masks in place of selections.",
            Origin(user_line(), state.scope),
        )


def _is_asked_for_truth() -> bool:
    """Whether the read comes from `Tensor.__bool__`, which needs only one of two answers."""
    frame: Any = sys._getframe(1)
    while frame.f_code.co_name != "__bool__" and is_built_in(frame):
        frame = frame.f_back
    return bool(frame.f_code.co_qualname == "Tensor.__bool__")


def kept(primitive: Primitive, *operands: Any) -> Any:
    """For a lowering: apply a primitive without lowering it again."""
    trace = state.layer
    assert isinstance(trace, ExportTrace)
    out = Trace.apply(trace, primitive, [read(operand) for operand in operands])
    return tuple(map(box, out)) if type(out) is tuple else box(out)
