"""One kept trace: its guards, its graph, and how a call's tensors go in and come out."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from sporo._core.autodiff.custom import CustomGradient
from sporo._core.backend import EAGER
from sporo._core.backend.devices import brought
from sporo._core.base.settings import settings
from sporo._core.dispatch.bind import read
from sporo._core.dispatch.layers import active_layers, state
from sporo._core.dispatch.strides import merges
from sporo._core.dispatch.views import axes_of, root_of
from sporo._core.graph.call import Call, is_paused
from sporo._core.graph.floats import FloatInputs
from sporo._core.graph.guards import Guards, Place
from sporo._core.graph.ir import Graph
from sporo._core.graph.program import Program
from sporo._core.graph.recorder import evaluate
from sporo._core.graph.signature import Arguments, Template, is_input
from sporo._core.graph.trace import Trace
from sporo._core.primitives.shape import identity
from sporo._core.primitives.streams import turn_to_draw
from sporo._core.primitives.writes import adopt, assign
from sporo._core.tensor.box import Box, box, is_sole_owner
from sporo._core.tensor.device_buffer import resident
from sporo._core.tensor.value import Value


class Compiled:
    """The graph's inputs are the call's tensors, then the captured ones, then the varying floats."""

    def __init__(
        self, trace: Trace, graph: Graph, template: Template, guards: Guards, floats: FloatInputs, arguments: Arguments
    ) -> None:
        self.graph, self.template, self.guards, self.has_hooks = graph, template, guards, trace.has_hooks
        slots = list(trace.slots.values())
        self.captured = [slot.tensor for slot in slots[len(arguments.tensors) :]]
        self.written = [position for position, slot in enumerate(slots) if slot.is_written]
        self.merges = {at: merges(axes_of(slot.tensor)) for at, slot in enumerate(slots) if slot.is_reshaped}
        self.streams = {
            at: trace.streams[id(each)] for at, each in enumerate(self.captured) if id(each) in trace.streams
        }
        self.float_sources, self.float_recipes = floats.sources, list(trace.expressions.values())
        self.divisors, self.number_limits = trace.symbols.divisors, trace.number_limits
        self.catches_errors = False  # whether the function has an `except`, which a failed replay must get to
        self.needs_real_floats = floats.would_be_noticed
        self._output_specs = [var.spec.as_type(var.spec.dtype) for var in graph.outputs]
        self._captured_roots = {id(slot.tensor): slot.is_written for slot in slots[len(arguments.tensors) :]}
        self._key_objects = [leaf for leaf in arguments.leaves if not is_input(leaf)]  # alive, so their ids stay theirs
        self.last_used = 0
        self._calls: dict[tuple[bool, ...], Call] = {}

    @functools.cached_property
    def program(self) -> Program:
        return Program(self.graph)

    def accepts(self, arguments: Arguments) -> bool:
        """Whether a replay gives what Python would, beyond what the key and the guards say."""
        if self.has_hooks and (state.layer.has_tape or not state.layer.is_bottom):
            return False
        if (self.divisors or self.number_limits) and self._floats_raise(self._sources_now(arguments)):
            return False  # Python must raise, where the function may catch it
        if not self.written:
            return True
        roots: dict[int, bool] = {}  # whether each is written
        for position, tensor in enumerate(arguments.tensors):
            root, is_written = id(root_of(tensor)), position in self.written
            written_by_another = roots.get(root, self._captured_roots.get(root))
            if written_by_another is not None and (is_written or written_by_another):
                return False  # a write would have to show through another input
            roots[root] = is_written
        return True

    def _floats_raise(self, now: Sequence[float]) -> bool:
        if not all(divisor.at(now) for divisor in self.divisors):
            return True
        return not all(limits.admit(self.float_recipes[at].at(now)) for at, limits in self.number_limits)

    def aliases_alike(self, arguments: Arguments) -> bool:
        """Whether the same reshapes of the arguments are views as in the trace."""
        return all(merges(axes_of(arguments.tensors[at])) == traced for at, traced in self.merges.items())

    def holds(self) -> bool:
        places = [source for source in self.float_sources if isinstance(source, Place)] if self.float_sources else ()
        return self.guards.hold() and all(type(place.current()) is float for place in places)

    def replay(self, arguments: Arguments) -> Any:
        tensors = arguments.tensors + self.captured
        if not self.streams:
            return self._replay(arguments, tensors)
        with turn_to_draw(self.streams.values()):
            for position, stream in self.streams.items():
                tensors[len(arguments.tensors) + position] = stream.state  # this thread may have its own
            return self._replay(arguments, tensors)

    def _replay(self, arguments: Arguments, tensors: list[Box]) -> Any:
        if settings.uses_gpus:
            _bring(tensors)
        numbers = self._numbers(arguments) if self.float_recipes else ()
        outputs = (self._run if state.layer is EAGER else self._run_recorded)(tensors, numbers)
        return self.template.filled(outputs, arguments.tensors)

    def _sources_now(self, arguments: Arguments) -> list[float]:
        return [each.current() if isinstance(each, Place) else arguments.leaves[each] for each in self.float_sources]

    def _numbers(self, arguments: Arguments) -> list[float]:
        now = self._sources_now(arguments)
        return [recipe.at(now) for recipe in self.float_recipes]

    def _run(self, tensors: list[Box], numbers: Sequence[float]) -> list[Any]:
        # Decided before the list below holds the buffers. Data that anything else can see is written in a copy.
        copied = [position for position in self.written if not _can_change_in_place(tensors[position])]
        buffers = [tensor._value.buffer if tensor._link is None else read(tensor).buffer for tensor in tensors]
        for position in copied:
            buffers[position] = resident(buffers[position], settings.gpu).copy()
        outputs = self.program.run([*buffers, *numbers])
        for position in self.written:
            tensor = tensors[position]
            value = Value(tensor._value.spec, buffers[position])
            if copied and position in copied:
                adopt(tensor, box(value))
            else:
                tensor._value = value  # a new Value, so that views see the change
        return list(map(box, map(Value, self._output_specs, outputs)))

    def _run_recorded(self, tensors: list[Box], numbers: Sequence[float]) -> list[Any]:
        layer = state.layer
        values = [read(each) for each in (*tensors, *numbers)]
        wanted = tuple(map(layer.tracks, values))
        if not any(wanted):
            del values
            return self._run(tensors, numbers)
        if sum(not is_paused(each) for each in active_layers()) == 1 and not self._has_custom_gradients:
            if wanted not in self._calls:
                self._calls[wanted] = Call(self.graph, "", wanted)
            results = layer.apply(self._calls[wanted], values)
        else:  # higher derivatives, and gradients that run Python, follow the graph one primitive at a time
            results = evaluate(self.graph, values)
        for position, value in zip(self.written, results[len(self._output_specs) :], strict=False):
            assign(tensors[position], box(value))
        return [identity(box(value)) for value in results[: len(self._output_specs)]]

    @functools.cached_property
    def _has_custom_gradients(self) -> bool:
        return any(isinstance(node.primitive, CustomGradient) for node in self.graph.nodes)


def _bring(tensors: list[Box]) -> None:
    """Move their data to the target for good. Shared data stays, and the Program takes a copy in each call."""
    for value in map(read, tensors):
        if not value.buffer.shared:
            brought(value)


def _can_change_in_place(tensor: Box) -> bool:
    return tensor._link is None and is_sole_owner(tensor) and not tensor._value.buffer.shared
