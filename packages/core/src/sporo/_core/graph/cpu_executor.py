"""Running a Program on the CPU: neighbouring kernels in one call of the C++ executor, and host steps between them."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

from sporo import _native
from sporo._core.base.settings import settings
from sporo._core.graph.layout import Layout, Step, locate
from sporo._native import Buffer

Segment = Callable[[list[Any]], None]  # runs some steps on the list of buffers


class CpuExecutor:
    def __init__(self, layout: Layout) -> None:
        self._steps, self._constants, self._output_sizes, self._arena_size, _ = layout
        self._segments = _segments(layout.steps)

    def run(self, inputs: list[Any]) -> list[Any]:
        outputs = list(map(Buffer, self._output_sizes))
        # The allocator hands the same warm block to each call, so Programs share an arena and threads do not.
        buffers = [*inputs, *self._constants, *outputs, Buffer(self._arena_size)]
        if settings.runs is None:
            for segment in self._segments:
                segment(buffers)
        else:
            for step, segment in zip(self._steps, self._single_steps, strict=True):
                step.timed(segment, buffers)
        return outputs

    def as_kernel(self, input_count: int) -> _native.Kernel:
        return _native_program(self._steps).as_kernel(input_count, self._constants, self._output_sizes)

    @functools.cached_property
    def _single_steps(self) -> list[Segment]:
        return [_segments([step])[0] for step in self._steps]


def _segments(steps: Sequence[Step]) -> list[Segment]:
    segments: list[Segment] = []
    for on_host, (*group,) in itertools.groupby(steps, lambda step: step.plan.kernel is None):
        segments += map(_host_segment, group) if on_host else [_native_segment(group)]
    return segments


def _native_program(steps: Sequence[Step]) -> _native.Program:
    return _native.Program([(step.plan.kernel, step.addresses) for step in steps])


def _native_segment(steps: Sequence[Step]) -> Segment:
    program = _native_program(steps)

    def run(buffers: list[Any]) -> None:
        try:
            program.run(buffers)
        except (IndexError, ZeroDivisionError, RuntimeError) as error:
            if hasattr(error, "step"):
                locate(error, steps[error.step].node.origin)
            raise

    return run


def _host_segment(step: Step) -> Segment:
    node, plan, addresses = step
    specs, fill = [var.spec for var in (*node.inputs, *node.outputs)], plan.into or plan.fill

    def run(buffers: list[Any]) -> None:
        parts = [
            buffers[position] if spec.weak else memoryview(buffers[position])[offset : offset + spec.nbytes]
            for spec, (position, offset) in zip(specs, addresses, strict=True)
        ]
        try:
            if fill is not None:
                fill(*parts)
                return
            results = plan.run(*parts[: len(node.inputs)])
        except (IndexError, ZeroDivisionError) as error:
            locate(error, node.origin)
            raise
        for part, result in zip(
            parts[len(node.inputs) :], results if type(results) is tuple else (results,), strict=True
        ):
            part[:] = memoryview(result)

    return run
