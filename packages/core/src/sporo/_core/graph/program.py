"""A Graph made ready to run: optimised, planned, and handed to the target's executor."""

from __future__ import annotations

from typing import Any

from sporo._core.backend.plans import plan_for
from sporo._core.base.callsite import short_line
from sporo._core.base.collector import collector_paused
from sporo._core.base.settings import settings
from sporo._core.graph.cpu_executor import CpuExecutor
from sporo._core.graph.ir import Graph, Node, Origin
from sporo._core.graph.layout import Layout, Step
from sporo._core.graph.memory import MemoryPlan
from sporo._core.graph.passes.pipeline import optimize
from sporo._core.primitives.elementwise import Convert
from sporo._core.tensor.device_buffer import resident
from sporo._native import Kernel


class Program:
    """Unless it `is_atomic`, a run that fails may have changed the inputs that it writes."""

    @collector_paused()  # passes make many objects and no cycles, so collections would only cost time
    def __init__(self, graph: Graph, is_atomic: bool = True) -> None:
        self.graph = graph = optimize(graph)
        self.steps = [
            (node, plan_for(node.primitive, node.specs)) for node in graph.nodes if not node.primitive.is_alias
        ]
        memory = MemoryPlan(graph, self.steps, is_atomic)
        for target, var in memory.late_writes:
            copy = Convert(var.spec)
            self.steps.append((Node(copy, (var,), (target,), Origin()), plan_for(copy, (var.spec,))))
        self.arena_size, self._gpu = memory.arena_size, settings.gpu
        layout = Layout(
            [Step(node, plan, list(map(memory.address, (*node.inputs, *node.outputs)))) for node, plan in self.steps],
            [resident(value.buffer, self._gpu) for value in graph.constants.values()],
            [var.spec.nbytes for var in graph.outputs],
            memory.arena_size,
            frozenset([position for position, var in enumerate(graph.inputs) if var in graph.writes]),
        )
        if self._gpu is None:
            self._executor: Any = CpuExecutor(layout)
        else:
            from sporo._core.graph.cuda_executor import CudaExecutor

            self._executor = CudaExecutor(layout, self._gpu)

    def run(self, inputs: list[Any]) -> list[Any]:
        """The outputs, in new buffers. Inputs that the graph writes change in place."""
        if settings.uses_gpus:
            inputs = [resident(buffer, self._gpu) for buffer in inputs]
        outputs: list[Any] = self._executor.run(inputs)
        return outputs

    def as_kernel(self) -> Kernel | None:
        """The same as one kernel, which is quicker to call. None unless every step is a kernel of the CPU."""
        if self._gpu is not None or self.host_step_count or self.graph.writes:
            return None
        kernel: Kernel = self._executor.as_kernel(len(self.graph.inputs))
        return kernel

    @property
    def host_step_count(self) -> int:
        return sum(plan.is_host_step for _, plan in self.steps)

    def __str__(self) -> str:
        hosts = self.host_step_count
        lines = [f"Program: {len(self.steps) - hosts} kernels, {hosts} host steps, arena of {self.arena_size} bytes"]
        for number, (node, plan) in enumerate(self.steps):
            results = ", ".join(repr(var.spec) for var in node.outputs[:3]) + ", ..." * (len(node.outputs) > 3)
            name = node.primitive.name
            lines.append(f"{number:4} {'host ' * plan.is_host_step}{name} -> {results}  {_where(node.origin)}".rstrip())
        return "\n".join(lines)


def _where(origin: Origin) -> str:
    return f"[{origin.scope} at {short_line(origin.line)}]" if origin.line[0] else ""
