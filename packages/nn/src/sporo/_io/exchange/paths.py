"""Finding every way through a network: both outcomes of each `if` on a tensor, and of each guard on an open size.

A guard whose other outcome is an error becomes a check. One with a result on both sides becomes a branch.
"""

from __future__ import annotations

import dataclasses
import math
import traceback
from collections.abc import Callable, Sequence
from typing import Any

from sporo._core.extension import Condition, Facts, Origin, Var, is_built_in
from sporo._io.exchange.tracing import ExportError, ExportTrace, Fork

MAX_PATHS, MAX_TRACES = 64, 1024
FIRST_SIZE = 192  # many strides divide it, so that few networks refuse it. The file does not depend on it
_REFUSALS = (ValueError, IndexError, ZeroDivisionError, OverflowError, AssertionError)


@dataclasses.dataclass
class Path:
    """One trace, which ended in results or in an error."""

    trace: ExportTrace
    error: Exception | None = None
    arguments: list[Var] = dataclasses.field(default_factory=list)
    results: list[Var] = dataclasses.field(default_factory=list)
    layout: Any = None  # the structure of the result, and which of its leaves are None
    writes: dict[Var, Var] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass
class Stretch:
    """A part of a Path, up to its end or to a fork that has results on both sides."""

    path: Path
    facts: Facts  # that hold throughout, if the checks pass
    checks: list[Condition] = dataclasses.field(default_factory=list)
    fork: Fork | None = None
    branches: tuple[Stretch, ...] = ()  # for a true and a false condition


# (sizes, whether they are open, the answers to conditions on tensors, the most ops and comparisons)
Tracer = Callable[[Sequence[int], bool, Sequence[bool], float], Path]


class Search:
    def __init__(self, tracer: Tracer, size_count: int) -> None:
        self.tracer, self.first_sizes = tracer, [FIRST_SIZE] * size_count
        self.paths: list[Path] = []

    def stretches(self) -> Stretch:
        root = self._from(self._traced(self.first_sizes, ()), 0)
        if root is None:
            failed = next(path for path in self.paths if path.error)
            assert failed.error is not None
            if not self.first_sizes:
                raise failed.error
            error = self._at_fixed_sizes(failed)
            raise ValueError(
                f"export: the network takes no size for its open axes. For the sizes {failed.trace.sizes}, it raised "
                f"{type(error).__name__}: {error}"
            ) from error
        return root

    def _traced(self, sizes: Sequence[int], answers: Sequence[bool]) -> Path:
        finished = [path.trace.work for path in self.paths if sizes and not path.error]
        most_work = 20 * max(finished) + 20_000 if finished else math.inf
        self.paths.append(path := self.tracer(sizes, True, answers, most_work))
        if sizes and path.error and not isinstance(path.error, _REFUSALS):
            self._at_fixed_sizes(path)
        return path

    def _at_fixed_sizes(self, failed: Path) -> Exception:
        """The error that PyNative would raise. If there is none, the symbols were the cause."""
        error = self.tracer(failed.trace.sizes, False, failed.trace.decisions, failed.trace.most_work).error
        if error is None:
            assert failed.error is not None
            frames = [pair for pair in traceback.walk_tb(failed.error.__traceback__) if not is_built_in(pair[0])]
            origin = Origin((frames[-1][0].f_code.co_filename, frames[-1][1])) if frames else None
            problem = f"this works for a fixed size, but not for an open one: {failed.error!r}. Give that axis a size."
            raise ExportError(problem, origin) from failed.error
        return error

    def _from(self, path: Path, depth: int) -> Stretch | None:
        """All that can follow the path's first forks, or None if that is only errors."""
        forks = path.trace.forks
        if depth == len(forks):
            return None if path.error else Stretch(path, path.trace.symbols.facts)
        fork, own = forks[depth], self._from(path, depth + 1)
        turned = self._turned(path, depth)
        other = self._from(turned, depth + 1) if turned else None
        if own and other:
            fork = own.path.trace.forks[depth]
            return Stretch(own.path, fork.facts, [], fork, (own, other) if fork.answer else (other, own))
        if not isinstance(fork.condition, Condition):
            return None  # a file cannot raise an error in one branch on a tensor
        if kept := own or other:
            kept.checks.insert(0, fork.condition if own else fork.condition.negated())
        return kept

    def _turned(self, path: Path, depth: int) -> Path | None:
        """The trace that first goes the other way at this fork, unless no sizes can be found for it."""
        *earlier, fork = path.trace.forks[: depth + 1]
        origin = Origin(fork.line)
        if len(self.paths) >= MAX_TRACES or sum(not each.error for each in self.paths) > MAX_PATHS:
            advice = "Choose with ops.where, and use ops that work on a whole axis in place of a loop"
            raise ExportError(f"its conditions give more than {MAX_PATHS} paths. {advice}.", origin)
        answers = [each.answer for each in earlier if not isinstance(each.condition, Condition)]
        if not isinstance(fork.condition, Condition):
            turned = self._traced(path.trace.sizes, [*answers, not fork.answer])
        elif (sizes := fork.facts.given(fork.condition.negated()).example(self.first_sizes)) is not None:
            turned = self._traced(sizes, answers)
        else:
            return None
        if [each.outline() for each in turned.trace.forks[:depth]] != [each.outline() for each in earlier] or (
            [each.position for each in turned.trace.forks[depth : depth + 1]] != [fork.position]
        ):
            raise ExportError("the network takes other steps when it is called again. Warm it up first.", origin)
        return turned


def needed(checks: Sequence[Condition], known: Facts) -> list[Condition]:
    """Without those that follow from later ones, as a loose bound does from a tight one."""
    kept: list[Condition] = []
    for condition in reversed(checks):
        if not known.decides(condition):
            kept.insert(0, condition)
            known = known.given(condition)
    return kept
