"""A Graph made ready to run: optimised, planned, and handed to the target's executor."""

from __future__ import annotations

import functools
from typing import Any

from sporo._core.backend.plans import Plan
from sporo._core.base.callsite import short_line
from sporo._core.base.settings import settings
from sporo._core.graph.cpu_executor import CpuExecutor
from sporo._core.graph.ir import Graph, Node, Origin
from sporo._core.graph.layout import Layout
from sporo._core.graph.schedule import Schedule
from sporo._core.tensor.device_buffer import resident
from sporo._native import Kernel


class Program:
    """Unless it `is_atomic`, a run that fails may have changed the inputs that it writes. `optimize` has `is_exact`."""

    def __init__(self, source: Graph | Layout, is_atomic: bool = True, is_exact: bool = True) -> None:
        self._layout = layout = source if isinstance(source, Layout) else Schedule(source, is_atomic, is_exact).layout()
        self.arena_size, self.output_specs, self._gpu = layout.arena_size, layout.outputs, settings.gpu
        if self._gpu is None:
            self._executor: Any = CpuExecutor(layout)
        else:
            from sporo._core.graph.cuda_executor import CudaExecutor

            self._executor = CudaExecutor(layout, self._gpu)

    @functools.cached_property
    def graph(self) -> Graph:
        """As it is after the passes."""
        layout = self._layout
        return layout.resize(layout.outline.graph) if layout.resize else layout.outline.graph

    @functools.cached_property
    def steps(self) -> list[tuple[Node, Plan]]:
        return [(step.node, step.plan) for step in self._layout.steps()]

    def run(self, inputs: list[Any]) -> list[Any]:
        """The outputs, in new buffers. Inputs that the graph writes change in place."""
        if settings.uses_gpus:
            inputs = [resident(buffer, self._gpu) for buffer in inputs]
        outputs: list[Any] = self._executor.run(inputs)
        return outputs

    def as_kernel(self) -> Kernel | None:
        """The same as one kernel, which is quicker to call. None unless it only runs kernels into new buffers."""
        if self.host_step_count or self.graph.writes or (self._gpu is None and self._layout.outline.appended):
            return None
        kernel: Kernel | None = self._executor.as_kernel(len(self.graph.inputs))
        return kernel

    @property
    def host_step_count(self) -> int:
        return sum(self._layout.plans[kind].is_host_step for kind in self._layout.outline.kinds)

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
