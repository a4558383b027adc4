"""Running a Program on the CPU: neighbouring kernels in one call of the C++ executor, and host steps between them."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from sporo import _native
from sporo._core.base.settings import settings
from sporo._core.graph.layout import Layout, Step, locate
from sporo._native import Buffer

Segment = Callable[[list[Any]], None]  # runs some steps on the list of buffers


class CpuExecutor:
    def __init__(self, layout: Layout) -> None:
        self._layout, self._constants, self._arena_size = layout, layout.constants, layout.arena_size
        self._output_sizes = [spec.nbytes for spec in layout.outputs]
        self._segments = _segments(layout, 0, len(layout.outline.nodes))

    def run(self, inputs: list[Any]) -> list[Any]:
        if starts := self._layout.outline.appended:
            sizes = enumerate(self._output_sizes)
            outputs = [inputs[starts[at]].longer(size) if at in starts else Buffer(size) for at, size in sizes]
        else:
            outputs = list(map(Buffer, self._output_sizes))
        # The allocator hands the same warm block to each call, so Programs share an arena and threads do not.
        buffers = [*inputs, *self._constants, *outputs, Buffer(self._arena_size)]
        if settings.runs is None:
            for segment in self._segments:
                segment(buffers)
        else:
            for step, segment in self._single_steps:
                step.timed(segment, buffers)
        return outputs

    def as_kernel(self, input_count: int) -> _native.Kernel:
        program = _native_program(self._layout, 0, len(self._layout.outline.nodes))
        return program.as_kernel(input_count, list(self._constants), self._output_sizes)

    @functools.cached_property
    def _single_steps(self) -> list[tuple[Step, Segment]]:
        return [(step, _segments(self._layout, at, at + 1)[0]) for at, step in enumerate(self._layout.steps())]


def _segments(layout: Layout, first: int, stop: int) -> list[Segment]:
    segments: list[Segment] = []
    on_host = {kind for kind, plan in enumerate(layout.plans) if plan.kernel is None}
    kinds = layout.outline.kinds[first:stop] if on_host else []
    for end in [*[at for at, kind in enumerate(kinds, first) if kind in on_host], stop]:
        if first < end:
            segments.append(_native_segment(layout, first, end))
        if end < stop:
            segments.append(_host_segment(layout.step(end)))
        first = end + 1
    return segments


def _native_program(layout: Layout, first: int, stop: int) -> _native.Program:
    return _native.Program([plan.kernel for plan in layout.plans], layout.code(first, stop), layout.offsets)


def _native_segment(layout: Layout, first: int, stop: int) -> Segment:
    program, nodes = _native_program(layout, first, stop), layout.outline.nodes

    def run(buffers: list[Any]) -> None:
        try:
            program.run(buffers)
        except (IndexError, ZeroDivisionError, RuntimeError) as error:
            if hasattr(error, "step"):
                locate(error, nodes[first + error.step].origin)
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
            results = plan.run(*map(_as_operand, parts[: len(node.inputs)]))
        except (IndexError, ZeroDivisionError) as error:
            locate(error, node.origin)
            raise
        for part, result in zip(
            parts[len(node.inputs) :], results if type(results) is tuple else (results,), strict=True
        ):
            part[:] = memoryview(result)

    return run


def _as_operand(part: Any) -> Any:
    return Buffer.borrow(part) if type(part) is memoryview else part
