"""One trace for export. It runs nothing, takes each `if` on a tensor as it is told to, and lists its guards."""

from __future__ import annotations

import linecache
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from sporo._core.extension import (
    Box,
    Condition,
    Facts,
    Flow,
    Graph,
    Origin,
    Primitive,
    Slot,
    Spec,
    Trace,
    Value,
    Var,
    box,
    cast,
    infer,
    operand_of,
    read,
    running_on,
    state,
    user_line,
)

# For a primitive and its operands' Specs: a function that gives the result by others, or None to keep it as it is.
Lowering = Callable[[Primitive, tuple[Spec, ...]], Callable[..., Any] | None]
MAX_DEPTH = 30  # of tensor conditions on one path; protobuf reads no deeper graphs
MAX_GUARDS = 200  # on one path


class ExportError(ValueError):
    """A network does something that the file cannot hold."""

    def __init__(self, problem: str, origin: Origin | None = None) -> None:
        file, line = (origin or Origin(user_line())).line
        layer = ".".join(origin.scope.split("/")[1:]) if origin else ""
        place = f"{file}:{line}" + (f", in layer {layer}" if layer else "")
        super().__init__(f"export: {problem}\n  At {place}: {linecache.getline(file, line).strip()}".removesuffix(": "))

    def __reduce__(self) -> tuple[Any, ...]:
        return ValueError, self.args


class Fork(NamedTuple):
    """A place where a trace could have gone another way."""

    position: int  # how many nodes came before
    condition: Var | Condition  # a tensor, or a guard on the open sizes, which is stated so that it is true
    answer: bool
    facts: Facts  # before it
    line: tuple[str, int]

    def outline(self) -> tuple[int, Any]:
        return self.position, self.condition if isinstance(self.condition, Condition) else self.answer


class ExportTrace(Trace):
    """`decisions` answer the first conditions on tensors, and the rest are true.

    `sizes` are the values that the open axes have in it. Plain tensors outside `stored` are constants.
    """

    most_unrolled = math.inf

    def __init__(
        self,
        lowering: Lowering,
        stored: Sequence[int],
        sizes: Sequence[int],
        decisions: Sequence[bool],
        most_work: float,
    ) -> None:
        super().__init__(may_run=False, sizes=sizes)
        self.lowering, self.stored, self.sizes, self.decisions = lowering, stored, sizes, decisions
        self.forks: list[Fork] = []
        self.bodies: dict[Primitive, list[Graph]] = {}  # the graphs of each branch or loop, lowered
        self.answers: dict[Var, bool] = {}
        self.work, self.most_work = 0, most_work
        self.symbols.are_samples = True
        self.symbols.on_guard, self.symbols.on_comparison = self._guard, self._count_work

    def _count_work(self) -> None:
        """A loop that doubles an input until it is long enough never ends for an empty one."""
        self.work += 1
        if self.work > self.most_work:
            raise OverflowError("the network does not come to an end for these sizes.")

    def _guard(self, condition: Condition) -> None:
        if len(self.forks) >= MAX_GUARDS:
            raise ExportError(f"it compares open sizes over {MAX_GUARDS} times, as a loop over an open axis does.")
        self.forks.append(Fork(len(self.nodes), condition, True, self.symbols.facts, user_line()))

    def check_unpinned(self) -> None:
        for line in self.symbols.pinned.values():
            raise ExportError(
                "this needs an open size as a plain number, as `int`, `range`, NumPy and a loop over an axis do, so "
                "the file would hold for one size only. Compute with ops, such as ops.arange and ops.tril, and with "
                "// or math.floor in place of int; or give that axis a size.",
                Origin(line),
            )

    def _add_slot(self, seen_as: Box, slot: Slot) -> None:
        super()._add_slot(seen_as, slot)
        if slot.stand_in is None and not seen_as._is_parameter and id(seen_as) not in self.stored:
            self.constants[slot.var] = seen_as._value

    def apply(self, primitive: Primitive, values: Sequence[Value]) -> Any:
        self.check_unpinned()
        self._count_work()
        specs = tuple([value.spec for value in values])
        lowered = self.lowering(primitive, specs)
        if lowered is None:
            if isinstance(primitive, Flow):
                self.bodies[primitive] = list(map(self._lowered, primitive.graphs()))
            return super().apply(primitive, values)
        wanted = infer(primitive, specs)

        def finished(result: Any, spec: Spec) -> Value:
            return self.abstract(self.var_of(read(cast(result, spec.dtype))))  # a tape tells Values apart by identity

        with running_on(self):
            results = lowered(*map(operand_of, values))
            return tuple(map(finished, results, wanted)) if type(wanted) is tuple else finished(results, wanted)

    def _lowered(self, graph: Graph) -> Graph:
        """Its constants and its sizes are this trace's own."""
        start, fork_count = len(self.nodes), len(self.forks)
        values = graph.constants | {var: self.abstract(var) for var in graph.inputs}
        try:
            for node in graph.nodes:
                count, out = len(self.nodes), self.apply(node.primitive, [values[var] for var in node.inputs])
                values.update(zip(node.outputs, out if type(out) is tuple else (out,), strict=True))
                for made in self.nodes[count:]:
                    made.origin = node.origin
            return Graph(graph.inputs, {}, self.nodes[start:], [self.var_of(values[var]) for var in graph.outputs], {})
        finally:
            del self.nodes[start:]
            self.forks[fork_count:] = [fork._replace(position=start) for fork in self.forks[fork_count:]]

    def outcome_of(self, condition: Var) -> bool:
        if condition not in self.answers:
            if (count := len(self.answers)) == MAX_DEPTH:
                raise ExportError(
                    f"more than {MAX_DEPTH} conditions on tensors follow one another. A file cannot hold a `while` "
                    "on a tensor; loop a fixed number of times, and choose with ops.where."
                )
            self.answers[condition] = count >= len(self.decisions) or self.decisions[count]
            self.forks.append(
                Fork(len(self.nodes), condition, self.answers[condition], self.symbols.facts, user_line())
            )
        return self.answers[condition]

    def add_hooks(self, value: Value, hooks: Any) -> None:
        """A file holds no gradient hooks."""

    def leave(self, why: str) -> None:
        raise ExportError(
            f"the network cannot be traced, because {why}. A file can hold an `if` on a tensor, but no other use of "
            "its value, and no shape that depends on data. Use ops.where, and masks in place of selections.",
            Origin(user_line(), state.scope),
        )


def kept(primitive: Primitive, *operands: Any) -> Any:
    """For a lowering: apply a primitive without lowering it again."""
    trace = state.layer
    assert isinstance(trace, ExportTrace)
    out = Trace.apply(trace, primitive, [read(operand) for operand in operands])
    return tuple(map(box, out)) if type(out) is tuple else box(out)
