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
from sporo._core.dispatch.resizing import Resizing
from sporo._core.dispatch.strides import is_as_stored, merges
from sporo._core.dispatch.views import axes_of, root_of
from sporo._core.graph.call import Call, call_of, is_paused
from sporo._core.graph.guards import Guards, Place
from sporo._core.graph.ir import Graph
from sporo._core.graph.open_call import OpenCalls
from sporo._core.graph.open_program import OpenProgram
from sporo._core.graph.program import Program
from sporo._core.graph.recorder import evaluate
from sporo._core.graph.signature import Arguments, Template, is_input
from sporo._core.graph.trace import Trace
from sporo._core.graph.variables import Variables
from sporo._core.graph.varying import value_at
from sporo._core.primitives.shape import identity
from sporo._core.primitives.streams import turn_to_draw
from sporo._core.primitives.writes import adopt, assign
from sporo._core.tensor.box import Box, box, is_sole_owner, spec_of
from sporo._core.tensor.device_buffer import resident
from sporo._core.tensor.value import Value


class Compiled:
    """The graph's inputs are the call's tensors, then the captured ones, then the numbers that vary."""

    def __init__(
        self, trace: Trace, graph: Graph, template: Template, guards: Guards, variables: Variables, arguments: Arguments
    ) -> None:
        self.graph, self.template, self.guards, self.has_hooks = graph, template, guards, trace.has_hooks
        slots = list(trace.slots.values())
        self.captured = [slot.tensor for slot in slots[len(arguments.tensors) :]]
        self.written = [position for position, slot in enumerate(slots) if slot.is_written]
        self.variables, self.is_open = variables, bool(variables.opened.sizes)
        reshaped = {at: slot for at, slot in enumerate(slots) if slot.is_reshaped}
        # What the reshapes of an argument found. None where it has open sizes, and had the strides of its storage.
        self.merges = {at: None if s.var.spec.is_open else merges(axes_of(s.tensor)) for at, s in reshaped.items()}
        self.takes_any = not (self.merges or self.is_open)  # call that has its key
        self.streams = {
            at: trace.streams[id(each)] for at, each in enumerate(self.captured) if id(each) in trace.streams
        }
        self.number_recipes = list(trace.expressions.values())
        self.nonzero, self.number_limits = trace.symbols.nonzero, trace.number_limits
        self._float_places = [source for source in variables.opened.floats if isinstance(source, Place)]
        self._template_has_symbols = self.is_open and template.has_symbols()
        self.path = trace.path if trace.path and trace.path.outcomes else None
        self.catches_errors = False  # whether the function has an `except`, which a failed replay must get to
        self._captured_roots = {id(slot.tensor): slot.is_written for slot in slots[len(arguments.tensors) :]}
        self._key_objects = [leaf for leaf in arguments.leaves if not is_input(leaf)]  # alive, so their ids stay theirs
        self.last_used = 0

    @functools.cached_property
    def program(self) -> Program:
        """For the sizes that it was traced with."""
        return self.program_at(self.variables.sizes) if self.is_open else Program(self.graph, is_exact=False)

    def program_at(self, sizes: Sequence[int]) -> Program:
        return self._open_program.at(sizes) if self.is_open else self.program

    def graph_at(self, sizes: Sequence[int]) -> Graph:
        return self._open_program.graph_at(sizes) if self.is_open else self.graph

    def template_at(self, sizes: Sequence[int]) -> Template:
        if not self._template_has_symbols:
            return self.template
        return self.template.resized(Resizing.to_values(self.variables.symbols, sizes))

    @functools.cached_property
    def _open_program(self) -> OpenProgram:
        return OpenProgram(self.graph, self.variables.symbols)

    @functools.cached_property
    def _calls(self) -> dict[tuple[bool, ...], Any]:
        """By which inputs a tape follows."""
        return {}

    def takes(self, arguments: Arguments) -> bool:
        """Whether the trace holds for their sizes, which it then notes in them, and for their strides."""
        if self.is_open:
            if (sizes := self.variables.sizes_in(arguments.leaves)) is None:
                return False
            arguments.sizes = sizes
        for at, traced in self.merges.items():
            tensor = arguments.tensors[at]
            axes = axes_of(tensor)
            if not (is_as_stored(axes, spec_of(tensor)) if traced is None else merges(axes) == traced):
                return False
        return True

    def accepts(self, arguments: Arguments) -> bool:
        """Whether a replay gives what Python would, beyond what the key and the guards say."""
        if self.has_hooks and (state.layer.has_tape or not state.layer.is_bottom):
            return False
        if self.is_open and state.layer.has_tape and self._has_custom_gradients:
            return False  # the user's rule may have kept a size of the trace
        if (self.nonzero or self.number_limits) and self._floats_raise(self._sources_now(arguments)):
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
        if not all(number.at(now) for number in self.nonzero):
            return True
        return not all(limits.admit(self.number_recipes[at].at(now)) for at, limits in self.number_limits)

    def holds(self) -> bool:
        places = self._float_places
        return self.guards.hold() and (not places or all(type(place.current()) is float for place in places))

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
        numbers = self._numbers(arguments) if self.number_recipes else ()
        outputs = (self._run if state.layer is EAGER else self._run_recorded)(tensors, numbers, arguments.sizes)
        template = self.template_at(arguments.sizes) if self._template_has_symbols else self.template
        return template.filled(outputs, arguments.tensors)

    def _sources_now(self, arguments: Arguments) -> list[float]:
        floats = [value_at(source, arguments.leaves) for source in self.variables.opened.floats]
        return [*arguments.sizes, *floats] if self.is_open else floats

    def _numbers(self, arguments: Arguments) -> list[float]:
        now = self._sources_now(arguments)
        return [recipe.at(now) for recipe in self.number_recipes]

    def _run(self, tensors: list[Box], numbers: Sequence[float], sizes: Sequence[int]) -> list[Any]:
        program = self._open_program.at(sizes) if self.is_open else self.program
        # Decided before the list below holds the buffers. Data that anything else can see is written in a copy.
        copied = [position for position in self.written if not _can_change_in_place(tensors[position])]
        buffers = [tensor._value.buffer if tensor._link is None else read(tensor).buffer for tensor in tensors]
        for position in copied:
            buffers[position] = resident(buffers[position], settings.gpu).copy()
        outputs = program.run([*buffers, *numbers])
        for position in self.written:
            tensor = tensors[position]
            value = Value(tensor._value.spec, buffers[position])
            if copied and position in copied:
                adopt(tensor, box(value))
            else:
                tensor._value = value  # a new Value, so that views see the change
        return list(map(box, map(Value, program.output_specs, outputs)))

    def _run_recorded(self, tensors: list[Box], numbers: Sequence[float], sizes: Sequence[int]) -> list[Any]:
        layer = state.layer
        values = [read(each) for each in (*tensors, *numbers)]
        wanted = tuple(map(layer.tracks, values))
        if not any(wanted):
            del values
            return self._run(tensors, numbers, sizes)
        if sum(not is_paused(each) for each in active_layers()) == 1 and not self._has_custom_gradients:
            results = layer.apply(self._call(wanted, sizes), values)
        else:  # higher derivatives, and gradients that run Python, follow the graph one primitive at a time
            results = evaluate(self.graph_at(sizes), values)
        count = len(self.graph.outputs)
        for position, value in zip(self.written, results[count:], strict=False):
            assign(tensors[position], box(value))
        return [identity(box(value)) for value in results[:count]]

    def _call(self, wanted: tuple[bool, ...], sizes: Sequence[int]) -> Call:
        if wanted not in self._calls:
            symbols = self.variables.symbols
            made = OpenCalls(self.graph, symbols, wanted) if self.is_open else call_of(self.graph, wanted)
            self._calls[wanted] = made
        call: Call = self._calls[wanted].at(sizes) if self.is_open else self._calls[wanted]
        return call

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
