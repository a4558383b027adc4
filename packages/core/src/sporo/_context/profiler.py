"""Where the time goes, by kernel and by layer."""

from __future__ import annotations

import dataclasses
import functools
import json
import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from time import perf_counter_ns
from typing import NamedTuple, Self

from sporo._core.backend.plans import plan_for
from sporo._core.backend.timing import Run
from sporo._core.base import check
from sporo._core.base.files import FileName, replacing
from sporo._core.base.settings import settings
from sporo._core.dispatch.primitive import Primitive
from sporo._core.graph.costs import bytes_moved, flops
from sporo._core.tensor.spec import Spec

_NAME_WIDTH = 70


class Row(NamedTuple):
    """The totals of one kernel or layer."""

    name: str
    calls: int
    seconds: float
    flops: int
    bytes: int


@dataclasses.dataclass(frozen=True)
class _Facts:
    name: str
    shapes: str
    flops: int
    bytes: int


def _facts_of(primitive: Primitive, specs: tuple[Spec, ...]) -> _Facts:
    name = "host " * (plan_for(primitive, specs).kernel is None) + primitive.name
    shapes = " ".join(map(repr, specs[:4])) + " ..." * (len(specs) > 4)
    return _Facts(name, shapes, flops(primitive, specs), bytes_moved(primitive, specs))


def _python_times(runs: list[Run]) -> dict[Run, int]:
    """For each call of a Cell, the nanoseconds outside the kernels and the other calls that it holds."""
    times: dict[Run, int] = {}
    outer: list[Run] = []
    for run in sorted(runs, key=lambda run: (run.thread, run.start, -run.stop)):
        while outer and (outer[-1].thread != run.thread or outer[-1].stop <= run.start):
            outer.pop()
        if outer and outer[-1] in times:
            times[outer[-1]] -= run.stop - run.start
        if run.primitive is None:
            times[run] = run.stop - run.start
        outer.append(run)
    return times


class Profiler:
    """Records the time, FLOPs and bytes of every kernel, and each Cell's time in Python, in both modes, on all threads.

    It runs from when it is made, or with `start_profile=False` from `start()`, until `stop()` or `analyse()`. As a
    context manager it calls `analyse()` at the end.

    >>> profiler = ms.Profiler()
    >>> _ = ops.matmul(Tensor([[1.0, 2.0]]), Tensor([[3.0], [4.0]]))
    >>> profiler.stop()
    >>> [(row.name, row.calls, row.flops) for row in profiler.rows()]
    [('MatMul', 1, 4)]
    """

    def __init__(self, *, output_path: FileName = "./data", start_profile: bool = True) -> None:
        self._folder = Path(output_path, "profiler")
        self._runs: list[Run] = []
        self._step_ends: list[int] = []
        self._elapsed = self._started = 0  # nanoseconds
        if start_profile:
            self.start()

    def start(self) -> None:
        """Begin recording, or go on after `stop`."""
        if settings.runs is None:
            settings.runs, self._started = self._runs, perf_counter_ns()
            settings.watchers += 1
        elif settings.runs is not self._runs:
            raise RuntimeError("Profiler: another one is recording; stop that one first.")

    def stop(self) -> None:
        """Stop recording."""
        if settings.runs is self._runs:
            settings.runs = None
            settings.watchers -= 1
            self._elapsed += perf_counter_ns() - self._started

    def step(self) -> None:
        """Mark the end of a step in the trace."""
        if settings.runs is self._runs:
            self._step_ends.append(perf_counter_ns())

    def _described(self) -> Iterator[tuple[Run, _Facts]]:
        facts_of = functools.cache(_facts_of)
        return ((run, facts_of(run.primitive, run.specs)) for run in self._runs.copy() if run.primitive)

    def rows(self, by: str = "kernel") -> list[Row]:
        """Totals by "kernel", by kernel and "shape", or by "layer", the slowest first.

        A layer's row leaves out its sub-layers. A fused kernel counts for one of the layers that it serves. "python"
        gives the time that each layer's calls spend outside kernels and sub-layers. A replayed Program has none.
        """
        check.choice("Profiler: by", by, ("kernel", "shape", "layer", "python"))
        groups = defaultdict(list)
        if by == "python":
            for run, nanoseconds in _python_times(self._runs).items():
                groups[run.scope].append((1, nanoseconds / 1e9, 0, 0))
        for run, facts in () if by == "python" else self._described():
            names = {"kernel": facts.name, "shape": f"{facts.name} {facts.shapes}", "layer": run.scope or "(no layer)"}
            groups[names[by]].append((1, (run.stop - run.start) / 1e9, facts.flops, facts.bytes))
        rows = [Row(name, *map(sum, zip(*parts, strict=True))) for name, parts in groups.items()]
        return sorted(rows, key=lambda row: -row.seconds)

    def table(self, by: str = "kernel") -> str:
        """`rows` as text."""
        rows = self.rows(by)
        total = sum(row.seconds for row in rows) or 1
        lines = [f"{'ms':>10} {'share':>6} {'calls':>7} {'GFLOP':>9} {'GFLOP/s':>8} {'MB':>9} {'GB/s':>6}  {by}"]
        for name, calls, seconds, operations, size in rows:
            rate = 1e-9 / seconds if seconds else 0
            label = name if by != "kernel" or len(name) <= _NAME_WIDTH else f"{name[:_NAME_WIDTH]}..."
            lines.append(
                f"{seconds * 1e3:10.3f} {seconds / total:6.1%} {calls:7} {operations / 1e9:9.3f} "
                f"{operations * rate:8.1f} {size / 1e6:9.1f} {size * rate:6.1f}  {label}"
            )
        return "\n".join(lines)

    def analyse(self) -> None:
        """Stop, and write the tables to `summary.txt` and a Chrome trace to `trace.json`, in `output_path`/profiler."""
        self.stop()
        in_kernels = sum(run.stop - run.start for run in self._runs if run.primitive)
        heading = f"{self._elapsed / 1e6:.3f} ms recorded, {in_kernels / 1e6:.3f} ms of them in kernels"
        summary = "\n\n".join([heading, *map(self.table, ("kernel", "layer", "python", "shape"))])
        self._folder.mkdir(parents=True, exist_ok=True)
        for name, text in (("summary.txt", summary), ("trace.json", json.dumps({"traceEvents": self._events()}))):
            with replacing(self._folder / name) as path:
                path.write_text(text + "\n", encoding="utf-8")

    def _events(self) -> list[dict[str, object]]:
        process = os.getpid()
        spans = [
            {"name": facts.name, "ph": "X", "ts": run.start / 1e3, "dur": (run.stop - run.start) / 1e3}
            | {"pid": process, "tid": run.thread}
            | {"args": {"layer": run.scope, "operands": facts.shapes, "flops": facts.flops, "bytes": facts.bytes}}
            for run, facts in self._described()
        ]
        calls = [
            {"name": run.scope, "cat": "python", "ph": "X", "ts": run.start / 1e3, "dur": (run.stop - run.start) / 1e3}
            | {"pid": process, "tid": run.thread, "args": {"layer": run.scope, "python_us": nanoseconds / 1e3}}
            for run, nanoseconds in _python_times(self._runs).items()
        ]
        marks = [
            {"name": f"step {number}", "ph": "i", "s": "p", "ts": end / 1e3, "pid": process}
            for number, end in enumerate(self._step_ends, 1)
        ]
        return [*spans, *calls, *marks]

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.analyse()
