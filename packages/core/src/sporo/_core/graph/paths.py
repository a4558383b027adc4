"""A Python `if` on a tensor. A trace follows the outcome of the call at hand, and its Program checks that outcome.

So no Python ever runs for a branch that is not taken. A Program whose check fails has had no effect, and gives way to
the Program for the other outcome.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from sporo._core.base.callsite import short_line, user_line
from sporo._core.dispatch.bind import read
from sporo._core.dispatch.layers import outside_layers, running_on, unwatched
from sporo._core.graph.ir import Node, Origin, Var
from sporo._core.graph.passes.dead_code import nodes_for
from sporo._core.graph.recorder import run_nodes
from sporo._core.primitives.elementwise import cast, eq
from sporo._core.primitives.host import Require
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import box
from sporo._core.tensor.value import Value, as_array

MAX_CONDITIONS = 1024  # on one path; an optimizer may have one for each parameter

Outcomes = tuple[bool, ...]


class Path:
    """The outcomes that a trace has followed."""

    def __init__(self) -> None:
        self.outcomes: dict[Var, bool] = {}
        self.lines: list[tuple[str, int]] = []
        self._checks: dict[str, Node] = {}  # by their messages

    def follow(self, trace: Any, var: Var) -> bool | None:
        """The truth of a tensor in this call, or None if that cannot be had without leaving the graph."""
        if var not in self.outcomes:
            if len(self.outcomes) == MAX_CONDITIONS or (truth := trace.preview.truth_of(trace, var)) is None:
                return None
            with running_on(trace):
                flag = cast(box(trace.abstract(var)), dtypes.bool_)
                holds = read(flag if truth else eq(flag, False)).buffer
            self.outcomes[var] = truth
            self.lines.append(line := user_line())
            message = f"condition {len(self.outcomes)} of a trace, at {short_line(line)}, is not {truth}."
            self._checks[message] = Node(Require(message), (holds,), (Var(holds.spec),), Origin(line))
        return self.outcomes[var]

    def checked(self, nodes: Sequence[Node]) -> list[Node]:
        """With the checks, each as early as it can be: before any effect, and before all that it does not need."""
        checks = list(self._checks.values())
        needs = {check.inputs[0]: at for at, check in reversed(list(enumerate(checks)))}
        stages: dict[Node, float] = {}
        for node in reversed(nodes):
            stage = stages[node] = min([needs[var] for var in node.outputs if var in needs], default=math.inf)
            needs.update({var: stage for var in node.inputs if stage < needs.get(var, math.inf)})  # type: ignore[misc]
        stages.update({check: at for at, check in enumerate(checks)})
        return sorted([*nodes, *checks], key=stages.__getitem__)

    def turned_at(self, error: Exception) -> Outcomes | None:
        """If the error is that of a check: the outcomes of the call, as far as the Program has found them."""
        if (message := str(error)) not in self._checks:
            return None
        *earlier, last = list(self.outcomes.values())[: list(self._checks).index(message) + 1]
        return *earlier, not last

    def is_like(self, other: Path | None) -> bool:
        return other is not None and [*self.outcomes.values()] == [*other.outcomes.values()]

    def starts_with(self, outcomes: Outcomes) -> bool:
        return tuple(self.outcomes.values())[: len(outcomes)] == outcomes


class Preview:
    """What a trace's live Values will be in the call at hand. To compute them writes nothing, and has no effect."""

    def __init__(self) -> None:
        self._values: dict[Var, Value] = {}
        self._out_of_reach: set[Var] = set()  # they depend on an effect
        self._done = 0  # nodes

    def truth_of(self, trace: Any, var: Var) -> bool | None:
        with unwatched():  # a GPU's libraries may compile, allocate and copy here
            return next((bool(as_array(x.spec, x.buffer)) for x in self.values_of(trace, [var]) or ()), None)

    def values_of(self, trace: Any, wanted: Sequence[Var]) -> list[Value] | None:
        """None also if the call fails before, which is for a real run to report."""
        nodes = []
        for node in trace.nodes[self._done :]:
            if node.primitive.has_effect or not self._out_of_reach.isdisjoint(node.inputs):
                self._out_of_reach.update(node.outputs)
            else:
                nodes.append(node)
        if not self._out_of_reach.isdisjoint(wanted):
            return None
        live = {value.buffer for value in trace.live_values()}.union(wanted)
        nodes = nodes_for(nodes, live)
        needed = {var for node in nodes for var in node.inputs}.union(wanted)
        try:
            with outside_layers():
                values = {slot.var: read(slot.tensor) for slot in trace.slots.values() if slot.var in needed}
                values |= trace.constants | trace.numbers | self._values
                run_nodes(nodes, values, live)
        except Exception:
            return None
        self._values, self._done = {var: values[var] for var in live & values.keys()}, len(trace.nodes)
        return [values[var] for var in wanted]
