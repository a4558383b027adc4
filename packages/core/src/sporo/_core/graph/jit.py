"""`jit`: which calls replay a Program, which trace, and which run as plain Python."""

from __future__ import annotations

import functools
import operator
import sys
import warnings
from collections.abc import Callable
from typing import Any

from sporo._core.backend.timing import timed_scope
from sporo._core.base.callsite import short_line, user_line
from sporo._core.base.settings import settings
from sporo._core.dispatch.layers import in_scope, nested_scope, state
from sporo._core.graph.cache import Cache
from sporo._core.graph.compare import check_same_graph
from sporo._core.graph.compiled import Compiled
from sporo._core.graph.guards import Wrapper
from sporo._core.graph.paths import Outcomes
from sporo._core.graph.signature import Arguments
from sporo._core.graph.trace import Obstacle
from sporo._core.graph.tracing import Outcome, TraceAgain, Tracing

_CACHES = "_jit_caches"  # the attribute in which an object keeps the caches of its compiled methods


class EagerWarning(UserWarning):
    """A function that should be compiled runs as plain Python. Its results are the same."""


class JitFunction(Wrapper):
    """A function that compiles itself. `name` labels it in messages and in the paths of its nodes."""

    def __init__(self, function: Callable[..., Any], name: str | None = None) -> None:
        functools.update_wrapper(self, function, updated=())
        self.name = name or getattr(function, "__name__", type(function).__name__)
        self.cache = Cache()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        cache = self.cache
        if cache.stays_eager or not state.layer.can_compile:
            return self.run_plainly(args, kwargs)
        arguments = Arguments(args, kwargs, cache.varying.floats)
        compiled = cache.find(arguments)
        if compiled is None:
            if cache.obstacle_for(arguments):
                return self.run_plainly(args, kwargs)
            miss, cause = cache.note_miss(arguments)
            if not cache.is_worth_tracing(miss):
                if len(cache.passed_over) == 1:
                    self._warn(Obstacle(f"{cause} keeps changing, and only calls that repeat compile", user_line()))
                return self.run_plainly(args, kwargs)
            arguments = cache.arguments(args, kwargs)
        elif not compiled.accepts(arguments):
            return self.run_plainly(args, kwargs)
        elif compiled.path is not None and not settings.check_graphs:
            return self._replay(compiled, arguments, tried=[])
        elif not settings.check_graphs:
            return self._replay(compiled, arguments) if compiled.catches_errors else compiled.replay(arguments)
        outcome = self._trace(arguments, may_run=True, like=compiled)
        if compiled is not None:
            if compiled.path is None or (outcome.compiled and compiled.path.is_like(outcome.compiled.path)):
                check_same_graph(self.name, compiled, outcome, arguments.sizes)
        elif outcome.compiled is not None:
            cache.keep(arguments, outcome.compiled)
        if outcome.compiled is not None:
            return self._replay(outcome.compiled, arguments)
        if obstacle := cache.note_failure(arguments, outcome):
            self._warn(obstacle)
        return outcome.result

    def _replay(self, compiled: Compiled, arguments: Arguments, tried: list[Compiled] | None = None) -> Any:
        """A Program that fails has written nothing, so the function can run in its place and catch the error.

        If it is for the wrong outcome of a condition, another takes over, unless it has just been traced for this call.
        """
        try:
            return compiled.replay(arguments)
        except Exception as error:
            outcomes = compiled.path and compiled.path.turned_at(error)
            if not (outcomes or compiled.catches_errors):
                raise
        if outcomes and tried is not None and not self.cache.is_eager_after(outcomes):
            return self._turn(arguments, outcomes, [*tried, compiled])
        return self.run_plainly(arguments.args, arguments.kwargs)

    def _turn(self, arguments: Arguments, outcomes: Outcomes, tried: list[Compiled]) -> Any:
        cache, path = self.cache, tried[-1].path
        assert path is not None
        if (compiled := cache.find_path(arguments, outcomes, tried)) is not None:
            if compiled.accepts(arguments):
                return self._replay(compiled, arguments, tried)
        elif obstacle := cache.note_new_path(path.lines[len(outcomes) - 1]):
            self._warn(obstacle)
        else:
            outcome = self._trace(arguments, may_run=True)
            if outcome.compiled is not None:
                cache.keep(arguments, outcome.compiled)
                return self._replay(outcome.compiled, arguments)
            if obstacle := cache.note_failed_path(outcomes, outcome):
                self._warn(Obstacle(f"in one of its branches, {obstacle.what}", obstacle.line))
            return outcome.result
        return self.run_plainly(arguments.args, arguments.kwargs)

    def run_plainly(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Call the function as it is, under its name where a trace or a watcher wants that."""
        if state.layer.reader is None and not settings.watchers:
            return self.__wrapped__(*args, **kwargs)
        with (in_scope if settings.runs is None else timed_scope)(nested_scope(self.name)):
            return self.__wrapped__(*args, **kwargs)

    def _trace(self, arguments: Arguments, may_run: bool, like: Compiled | None = None) -> Outcome:
        """With what has been seen to vary open, or else with the same variables as an earlier trace."""
        self.cache.trace_count += 1
        varying, tracing = self.cache.varying, settings.ranks.tracing
        with_sizes = tracing is None  # a plan that spreads a step over ranks is for one set of shapes
        while True:
            opened = varying.opened(arguments, with_sizes)
            if like is not None:
                opened = like.variables.opened._replace(heeds_declarations=False)
            try:
                outcome: Outcome = (tracing or Tracing)(self.__wrapped__, arguments, self.name, may_run).run(opened)
            except TraceAgain as again:
                varying.declare(again.axes)
                with_sizes, like = bool(again.axes), None
                continue
            if outcome.compiled is not None:
                arguments.sizes = outcome.compiled.variables.sizes
            return outcome

    def prepare(self, /, *args: Any, **kwargs: Any) -> Compiled | Obstacle:
        """Compile for these arguments without running anything, or find what stands in the way."""
        return self._prepared(args, kwargs)[0]

    def _prepared(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Compiled | Obstacle, Arguments]:
        cache = self.cache
        while True:
            arguments = cache.arguments(args, kwargs)
            if found := cache.find(arguments) or cache.obstacle_for(arguments):
                return found, arguments
            cache.varying.learn(arguments, ())
            arguments = cache.arguments(args, kwargs)
            outcome = self._trace(arguments, may_run=False)
            if outcome.obstacle is not None:
                return outcome.obstacle, arguments
            if outcome.compiled is not None:
                cache.keep(arguments, outcome.compiled)
                return outcome.compiled, arguments
            cache.note_failure(arguments, outcome)  # it pinned a float, which the next trace takes as a constant

    def explain(self, /, *args: Any, **kwargs: Any) -> str:
        """Print the Program for these arguments, or why and where the function stays eager. No tensor changes."""
        found, arguments = self._prepared(args, kwargs)
        if isinstance(found, Compiled):
            head, *steps = f"{self.name}: {found.program_at(arguments.sizes)}".split("\n")
            sizes = found.variables.described(arguments.names(self.__wrapped__).__getitem__)
            text = "\n".join([head, *[f"  {line}" for line in sizes], *steps])
        else:
            text = self._why_eager(found)
        print(text)
        return text

    def _why_eager(self, obstacle: Obstacle) -> str:
        return f"{self.name} runs eagerly: {obstacle.what} (at {short_line(obstacle.line)})."

    def _warn(self, obstacle: Obstacle) -> None:
        warnings.warn_explicit(f"{self._why_eager(obstacle)} Results are the same.", EagerWarning, *obstacle.line)

    def __get__(self, owner: Any, kind: type | None = None) -> Any:
        """As a method, it keeps its Programs in the object, so that they are freed with it."""
        if owner is None:
            return self
        if type(getattr(owner, "__dict__", None)) is not dict or not state.layer.can_compile:
            return BoundJitFunction(self, owner)
        caches = vars(owner).get(_CACHES) or vars(owner).setdefault(_CACHES, _MethodCaches())
        if self not in caches.methods:
            caches.methods[self] = JitFunction(self.__wrapped__, f"{type(owner).__name__}.{self.name}")
        return BoundJitFunction(caches.methods[self], owner)

    def __reduce__(self) -> Any:
        name = getattr(self, "__qualname__", "")
        try:
            is_named = operator.attrgetter(name)(sys.modules[self.__module__]) is self
        except (AttributeError, KeyError):
            is_named = False
        return name if is_named else (JitFunction, (self.__wrapped__, self.name))


class _MethodCaches:
    def __init__(self) -> None:
        self.methods: dict[JitFunction, JitFunction] = {}

    def __reduce__(self) -> Any:
        return _MethodCaches, ()


class BoundJitFunction(Wrapper):
    """A compiled method of one object."""

    def __init__(self, method: JitFunction, owner: Any) -> None:
        self.__func__, self.__self__ = method, owner

    @property
    def __wrapped__(self) -> Any:  # type: ignore[override]
        return self.__func__.__wrapped__.__get__(self.__self__)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.__func__(self.__self__, *args, **kwargs)

    def explain(self, /, *args: Any, **kwargs: Any) -> str:
        """Print the Program for these arguments, or why and where the method stays eager. No tensor changes."""
        return self.__func__.explain(self.__self__, *args, **kwargs)

    def __reduce__(self) -> Any:
        return getattr, (self.__self__, self.__wrapped__.__name__)


def compiled_in_graph_mode(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    """`function`, compiled in graph mode from its second call: many are made for one call and dropped."""
    compiled, has_run = JitFunction(function, name), _Flag()

    def call(*args: Any, **kwargs: Any) -> Any:
        if not (settings.graph_mode and state.layer.can_compile):
            return function(*args, **kwargs)
        is_repeat, has_run.is_set = has_run.is_set, True
        return (compiled if is_repeat else function)(*args, **kwargs)

    call.__name__ = call.__qualname__ = name
    return call


class _Flag:
    is_set = False
