"""A Graph made ready to run: optimised, planned, and handed to the C++ executor."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

from sporo import _native
from sporo._core.backend.plans import Plan, plan_for
from sporo._core.backend.timing import timed
from sporo._core.base.callsite import short_line
from sporo._core.base.collector import collector_paused
from sporo._core.base.settings import settings
from sporo._core.dispatch.layers import nested_scope
from sporo._core.graph.ir import Graph, Node, Origin
from sporo._core.graph.memory import Address, MemoryPlan
from sporo._core.graph.passes.pipeline import optimize
from sporo._core.primitives.elementwise import Convert
from sporo._native import Buffer

Step = tuple[Node, Plan]
Segment = Callable[[list[Any]], None]  # runs some steps on the list of buffers


class Program:
    @collector_paused()  # passes make many objects and no cycles, so collections would only cost time
    def __init__(self, graph: Graph) -> None:
        self.graph = graph = optimize(graph)
        self.steps = [
            (node, plan_for(node.primitive, node.specs)) for node in graph.nodes if not node.primitive.is_alias
        ]
        memory = MemoryPlan(graph, self.steps)
        for target, var in memory.late_writes:
            copy = Convert(var.spec)
            self.steps.append((Node(copy, (var,), (target,), Origin()), plan_for(copy, (var.spec,))))
        self.arena_size = memory.arena_size
        self._constants = [value.buffer for value in graph.constants.values()]
        self._output_sizes = [var.spec.nbytes for var in graph.outputs]
        self._addresses = [[memory.address(var) for var in (*node.inputs, *node.outputs)] for node, _ in self.steps]
        self._segments = _segments(self.steps, self._addresses)

    def run(self, inputs: list[Any]) -> list[Buffer]:
        """The outputs, in new buffers. Inputs that the graph writes change in place."""
        outputs = list(map(Buffer, self._output_sizes))
        # The allocator hands the same warm block to each call, so Programs share an arena and threads do not.
        buffers = [*inputs, *self._constants, *outputs, Buffer(self.arena_size)]
        if settings.runs is None:
            for segment in self._segments:
                segment(buffers)
        else:
            for (node, _), segment in zip(self.steps, self._single_steps, strict=True):
                timed(node.primitive, node.specs, nested_scope(node.origin.scope), segment, buffers)
        return outputs

    @functools.cached_property
    def _single_steps(self) -> list[Segment]:
        return [_segments([step], [each])[0] for step, each in zip(self.steps, self._addresses, strict=True)]

    @property
    def host_step_count(self) -> int:
        return sum(plan.kernel is None for _, plan in self.steps)

    def __str__(self) -> str:
        hosts = self.host_step_count
        lines = [f"Program: {len(self.steps) - hosts} kernels, {hosts} host steps, arena of {self.arena_size} bytes"]
        for number, (node, plan) in enumerate(self.steps):
            results = ", ".join(repr(var.spec) for var in node.outputs[:3]) + ", ..." * (len(node.outputs) > 3)
            name = node.primitive.name
            lines.append(
                f"{number:4} {'host ' * (plan.kernel is None)}{name} -> {results}  {_where(node.origin)}".rstrip()
            )
        return "\n".join(lines)


def _where(origin: Origin) -> str:
    return f"[{origin.scope} at {short_line(origin.line)}]" if origin.line[0] else ""


def _locate(error: Exception, origin: Origin) -> None:
    """A replay has no frame of the user's to show, so the message gives the line that the step came from."""
    if origin.line[0] and len(error.args) == 1:
        error.args = (f"{origin.scope}: {error} (at {origin.line[0]}, line {origin.line[1]})",)


def _segments(steps: Sequence[Step], addresses: Sequence[list[Address]]) -> list[Segment]:
    """Neighbouring kernels run in one call."""
    segments: list[Segment] = []
    for on_host, group in itertools.groupby(zip(steps, addresses, strict=True), lambda each: each[0][1].kernel is None):
        run, places = zip(*group, strict=True)
        segments += map(_host_segment, run, places) if on_host else [_native_segment(run, places)]
    return segments


def _native_segment(steps: Sequence[Step], addresses: Sequence[list[Address]]) -> Segment:
    kernels = [(plan.kernel, each) for (_, plan), each in zip(steps, addresses, strict=True) if plan.kernel is not None]
    program = _native.Program(kernels)

    def run(buffers: list[Any]) -> None:
        try:
            program.run(buffers)
        except (IndexError, ZeroDivisionError, RuntimeError) as error:
            if hasattr(error, "step"):
                _locate(error, steps[error.step][0].origin)
            raise

    return run


def _host_segment(step: Step, addresses: list[Address]) -> Segment:
    node, plan = step
    specs = [var.spec for var in (*node.inputs, *node.outputs)]

    def run(buffers: list[Any]) -> None:
        parts = [
            buffers[position] if spec.weak else memoryview(buffers[position])[offset : offset + spec.nbytes]
            for spec, (position, offset) in zip(specs, addresses, strict=True)
        ]
        try:
            results = plan.run(*parts[: len(node.inputs)])
        except (IndexError, ZeroDivisionError) as error:
            _locate(error, node.origin)
            raise
        for part, result in zip(
            parts[len(node.inputs) :], results if type(results) is tuple else (results,), strict=True
        ):
            part[:] = memoryview(result)

    return run
