"""Tracing one call of a function. Python runs exactly once, whether or not the trace can be kept."""

from __future__ import annotations

import collections
import dataclasses
import gc
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from sporo._core.base import tree
from sporo._core.base.callsite import user_line
from sporo._core.base.library import is_built_in
from sporo._core.base.symbolic.numbers import Symbolic, at_hand, follows_sizes, plain
from sporo._core.dispatch.bind import read
from sporo._core.dispatch.layers import in_scope, unwatched
from sporo._core.dispatch.resizing import Resizing
from sporo._core.dispatch.views import View, root_of
from sporo._core.graph.compiled import Compiled
from sporo._core.graph.guards import SCALARS
from sporo._core.graph.ir import Var
from sporo._core.graph.paths import Path
from sporo._core.graph.signature import Arguments, Template, is_input, mutable_containers
from sporo._core.graph.trace import Abandoned, Obstacle, Trace
from sporo._core.graph.variables import Variables
from sporo._core.graph.varying import Axis, Opened, Source, is_size
from sporo._core.graph.watcher import StateWatcher
from sporo._core.tensor.box import Box, box, spec_of
from sporo._core.tensor.value import Value


@dataclasses.dataclass
class Outcome:
    """Either `compiled`, which has yet to run, or an `obstacle` and the `result` of a call that has run eagerly."""

    compiled: Compiled | None = None
    result: Any = None
    obstacle: Obstacle | None = None
    left_the_graph: bool = False
    pinned: Sequence[Source] = ()  # varying floats whose values the function looked at
    variables: Variables | None = None  # whose guards say for which sizes the obstacle stands


class TraceAgain(BaseException):
    """Ends a trace that has had no effect, for another: with these axes open too, or else with no open size at all."""

    def __init__(self, axes: Sequence[Axis] = ()) -> None:
        self.axes = axes


class Tracing:
    def __init__(self, function: Callable[..., Any], arguments: Arguments, name: str, may_run: bool = True) -> None:
        self.function, self.arguments, self.name = function, arguments, name
        self.trace = Trace(may_run, is_exact=False)
        self.trace.path = Path()
        self._watcher: StateWatcher | None = None
        self._copies: list[tuple[Any, list[Any]]] = []  # of the lists and dicts among the arguments, and their contents

    def run(self, opened: Opened) -> Outcome:
        self.variables = Variables(opened, self.arguments.leaves)
        self.trace.symbols = self.variables.symbols
        try:
            with self.trace:
                try:
                    outcome = self._traced()
                except Exception:
                    self._retreat()  # code that cannot take a symbol may be the cause
                    if self.trace.may_run:
                        self.trace.leave("it raised an error")  # what it wrote until then stays written
                    raise
                if outcome.compiled is None:
                    outcome.left_the_graph = self.trace.exit is not None
                    if self.trace.may_run:
                        self.trace.leave("")
                return outcome
        except Abandoned:
            return Outcome(obstacle=self.trace.exit, left_the_graph=True)
        finally:
            self._watcher = None

    def _has_had_no_effect(self) -> bool:
        watcher = self._watcher
        if self.trace.exit or self.trace.effect or watcher is None:
            return False
        with unwatched():
            return not (watcher.guards.broken() or watcher.has_drawn() or any(map(_has_changed, self._copies)))

    def _retreat(self) -> None:
        """Give way to a trace with plain sizes, if nobody can tell that the function then starts twice."""
        if self.variables.opened.sizes and self._has_had_no_effect():
            raise TraceAgain from None

    def _declared(self, axes: Sequence[tuple[Box, int]]) -> None:
        positions = {id(leaf): position for position, leaf in reversed(list(enumerate(self.arguments.leaves)))}
        given = [(slot, axis) for tensor, axis in axes if (slot := self.trace.slots.get(id(tensor))) and slot.stand_in]
        closed = [
            Axis(positions[id(slot.tensor)], slot.var.spec.ndim, axis)
            for slot, axis in given
            if is_size(slot.var.spec.shape[axis])
        ]
        if closed and self._has_had_no_effect():
            raise TraceAgain(closed)

    def _traced(self) -> Outcome:
        trace, variables = self.trace, self.variables
        self._watcher = watcher = StateWatcher(trace.note_effect, variables)
        guards = watcher.guards
        with variables.standing_in(guards, trace.note_effect):
            leaves, structure = tree.flatten(self._call(watcher))
            leaves = [leaf if _follows_sizes(leaf) else variables.settled(plain(leaf)) for leaf in leaves]
            structure = variables.settled(structure)
        trace.memo.clear()
        for leaf in leaves:
            if isinstance(leaf, Box):
                trace.doubts.note_exposed(root_of(leaf))
        variables.seal(list(trace.doubts.that_matter))
        if not variables.admits(variables.sizes) or int in variables.noticed:
            self._retreat()
        is_lasting, catches_errors = [id(leaf) in watcher.reached for leaf in leaves], watcher.catches_errors
        self._watcher = None
        del watcher
        guards.seal()
        pinned, obstacle = variables.pinned_floats(), trace.exit or trace.effect
        if not obstacle and (changed := guards.broken()):
            obstacle = self._here(f"it changes {changed[0].label}")
        for leaf, lasts in zip(leaves, is_lasting, strict=True):
            if not (obstacle or lasts or isinstance(leaf, (Box, *SCALARS))):
                obstacle = self._here(f"it returns a new {type(leaf).__name__}")
        if obstacle or pinned:
            result = tree.unflatten(structure, map(at_hand, leaves))
            return Outcome(None, result, obstacle, pinned=pinned, variables=variables)

        leaf = None
        template, outputs, survivors = self._template(leaves, structure)
        del leaves
        if self._keeps_tensors(outputs, survivors):
            kept = [survivor() for survivor in survivors]
            tensors = [box(value) if each is None else each for each, value in zip(kept, outputs, strict=True)]
            result = template.resized(Resizing(at_hand)).filled(tensors, self.arguments.tensors)
            return Outcome(None, result, self._here("it stores a tensor outside the call"), variables=variables)
        checks = trace.unused_checks(outputs) if catches_errors else []
        compiled = Compiled(trace, trace.finished(outputs + checks), template, guards, variables, self.arguments)
        compiled.catches_errors = catches_errors
        return Outcome(compiled)

    def _here(self, what: str) -> Obstacle:
        code = getattr(self.function, "__code__", None)
        is_users = code is not None and not is_built_in(self.function)
        return Obstacle(what, (code.co_filename, code.co_firstlineno) if code and is_users else user_line())

    def _call(self, watcher: StateWatcher) -> Any:
        arguments, variables = self.arguments, self.variables
        stand_ins: dict[int, Box] = {}
        leaves: list[Any] = []
        for position, leaf in enumerate(arguments.leaves):
            if not is_input(leaf):
                watcher.reach(leaf, "self" if position == 0 else f"an argument of type {type(leaf).__name__}")
            elif id(leaf) not in stand_ins:
                stand_ins[id(leaf)] = self.trace.argument(leaf, variables.spec_for(position, spec_of(leaf)))
            leaves.append(stand_ins[id(leaf)] if is_input(leaf) else variables.leaf_for(position, leaf))
        args, kwargs = arguments.rebuilt(leaves)
        originals = mutable_containers((arguments.args, tuple(arguments.kwargs.values())))
        self._copies = [(copy, _contents(copy)) for copy in mutable_containers((args, tuple(kwargs.values())))]
        watcher.reach(self.function, "the function")
        self.trace.on_exit = watcher.stop
        self.trace.on_declaration = self._declared if variables.opened.heeds_declarations else None
        try:
            with in_scope(self.name), watcher:
                return self.function(*args, **kwargs)
        finally:
            self.trace.on_exit = self.trace.on_declaration = None
            if self.trace.exit:  # the watcher has not seen what the function went on to do
                variables.holders += watcher.reached.values()
            copies, self._copies = self._copies, []
            real = {
                id(stand_in): tensor for tensor, stand_in in zip(arguments.tensors, stand_ins.values(), strict=True)
            }
            real |= {id(copy): original for original, (copy, _) in zip(originals, copies, strict=True)}
            for original, (copy, before) in zip(originals, copies, strict=True):
                if _has_changed((copy, before)):
                    self.trace.note_effect(f"it changes a {type(copy).__name__} that it was given")
                    _refill(original, copy, lambda item: real.get(id(item), plain(item)))
                    variables.holders.append(original)

    def _template(self, leaves: list[Any], structure: tree.Structure) -> tuple[Template, list[Value], list[Any]]:
        """How to build the result, the Values that the graph must give for it, and weak references to their tensors."""
        slots, template = self.trace.slots, Template(structure)
        made = {
            id(leaf): leaf
            for leaf in leaves
            if isinstance(leaf, Box) and type(leaf._value.buffer) is Var and id(leaf) not in slots
        }
        # A view is made again after each replay, if a write could show through another tensor.
        families = collections.Counter(id(root_of(leaf)) for leaf in made.values())
        links = {key: leaf._link for key, leaf in made.items() if type(leaf._link) is View}
        views = {key: link for key, link in links.items() if id(link.root) in slots or families[id(link.root)] > 1}
        fresh = {key: leaf for key, leaf in made.items() if key not in views}
        fresh |= {id(link.root): link.root for link in views.values() if id(link.root) not in slots}
        arguments = [key for key, slot in slots.items() if slot.stand_in]
        positions = {key: index for index, key in enumerate([*fresh, *arguments, *views])}
        for key in arguments:
            if slots[key].stand_in() is None:  # type: ignore[misc]
                del positions[key]  # another object may have its id by now
        template.output_count = len(fresh)
        template.views = [(positions.get(id(link.root), link.root), link.recipe()) for link in views.values()]
        for position, leaf in enumerate(leaves):
            template.leaves.append(None if id(leaf) in positions else leaf)
            if id(leaf) in positions:
                template.slots.append((position, positions[id(leaf)]))
        return template, [read(tensor) for tensor in fresh.values()], list(map(weakref.ref, fresh.values()))

    def _keeps_tensors(self, outputs: list[Value], survivors: list[Any]) -> bool:
        """Whether anything made in the trace outlives the call other than by being returned."""
        slots = self.trace.slots.values()
        expected = {*outputs, *[slot.value for slot in slots]}
        references = [*survivors, *[slot.stand_in for slot in slots if slot.stand_in]]

        def any_left() -> bool:
            return any(ref() is not None for ref in references) or not expected.issuperset(self.trace.live_values())

        if any_left():
            gc.collect()  # it may only be garbage in a cycle
        return any_left()


def _contents(container: Any) -> list[Any]:
    return [*container, *container.values()] if isinstance(container, dict) else list(container)


def _has_changed(copy_and_contents: tuple[Any, list[Any]]) -> bool:
    copy, before = copy_and_contents
    return list(map(id, _contents(copy))) != list(map(id, before))


def _follows_sizes(leaf: Any) -> bool:
    return isinstance(leaf, Symbolic) and follows_sizes(leaf._expression)


def _refill(original: Any, copy: Any, real: Callable[[Any], Any]) -> None:
    original.clear()
    if isinstance(original, dict):
        original.update({key: real(item) for key, item in copy.items()})
    else:
        original.extend(map(real, copy))
