"""The tracer: a Recorder that also stands between the traced function and the tensors that outlive the call."""

from __future__ import annotations

import dataclasses
import sys
import weakref
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from sporo._core.autodiff.entries import outline_of
from sporo._core.backend.open_plans import plan_at_hand
from sporo._core.base import tree
from sporo._core.base.callsite import user_line
from sporo._core.base.library import is_built_in
from sporo._core.base.settings import settings
from sporo._core.base.symbolic.formulas import Deferred
from sporo._core.base.symbolic.numbers import Symbolic, SymbolicInt, Symbols, at_hand, follows_sizes, plain
from sporo._core.base.symbolic.shortcuts import is_open
from sporo._core.dispatch.bind import read
from sporo._core.dispatch.layers import Hooks, Layer, active_layers, outside_layers, running_on, state, unwatched
from sporo._core.dispatch.primitive import Primitive
from sporo._core.dispatch.resizing import Resizing
from sporo._core.dispatch.sites import noted_line
from sporo._core.dispatch.strides import Axes, is_as_stored, scattered_axes
from sporo._core.dispatch.views import View, axes_of, root_of, underived
from sporo._core.graph import size_tensors
from sporo._core.graph.doubts import Doubts
from sporo._core.graph.ir import Graph, Node, Var
from sporo._core.graph.passes.dead_code import nodes_for
from sporo._core.graph.passes.idioms.taped import recognise_on_tape
from sporo._core.graph.paths import Path, Preview
from sporo._core.graph.recorder import Recorder, run_nodes
from sporo._core.primitives.move import Move
from sporo._core.primitives.shape import identity
from sporo._core.primitives.streams import RandomStream, turn_to_draw
from sporo._core.primitives.writes import assign
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Box, Tensor, box, spec_of
from sporo._core.tensor.device_buffer import STORAGE, resident
from sporo._core.tensor.dtypes import Type
from sporo._core.tensor.limits import Limits
from sporo._core.tensor.spec import Spec
from sporo._core.tensor.value import Array, Value, as_array, copy_of


@dataclasses.dataclass(slots=True)
class Slot:
    """A tensor from outside. The trace writes here, and the tensor changes only when the call runs."""

    tensor: Box
    var: Var
    value: Value
    stand_in: weakref.ref[Box] | None = None  # what the function gets in place of an argument
    is_reshaped: bool = False  # so that the trace depends on the argument's strides
    is_scattered: bool = False  # a strided argument with open sizes, which is taken to have gaps everywhere

    @property
    def is_written(self) -> bool:
        return self.value.buffer is not self.var


@dataclasses.dataclass(frozen=True)
class Obstacle:
    """Why a trace cannot be replayed."""

    what: str
    line: tuple[str, int]


class Abandoned(BaseException):
    """Ends a trace that must not run anything, at the point where it would have to."""


class Trace(Recorder):
    most_unrolled: float = 128  # turns of a loop operator whose body cannot be kept as one graph

    def __init__(self, may_run: bool = True, sizes: Sequence[int] = (), is_exact: bool = True) -> None:
        """Unless it `is_exact`, a tape above it may take the gradients of idioms from their kernels."""
        super().__init__()
        self.may_run, self.is_exact = may_run, is_exact
        self._outlined: dict[Value, Var] = {}
        self.slots: dict[int, Slot] = {}  # by the id of the box that the function sees
        self.symbols = Symbols(sizes)  # `sizes` are the values of the open ones
        self.numbers: dict[Var, Value] = {}  # inputs that are symbols, and their values in this call
        self.expressions: dict[Var, Any] = {}  # how each of those follows from the variables
        self._size_inputs: dict[Any, Var] = {}  # by the expression
        self.from_sizes: dict[Var, Node | Array] = {}  # what depends on open sizes and constants alone
        self.number_limits: list[tuple[int, Limits]] = []  # that some of those must fit, by their position
        self.families: dict[int, list[Slot]] = {}  # slots by root, since views of one root change together
        self.alive: list[weakref.ref[Value]] = []
        self.known: dict[Var, Node] = {}  # what depends on constants alone, and the node that makes it
        self.exit: Obstacle | None = None  # set once the call goes on eagerly
        self.effect: Obstacle | None = None
        self.has_hooks = False
        self.streams: dict[int, RandomStream] = {}  # those that it has used, by the id of their state
        self.draws: dict[Callable[[], Tensor], Tensor] | None = None  # set by a caller that will draw for it
        self.memo: dict[Any, Any] = {}
        self.on_exit: Callable[[], None] | None = None  # set while a watcher looks on
        self.on_declaration: Callable[[Sequence[tuple[Box, int]]], None] | None = None  # of arguments' axes as open
        self.doubts = Doubts()
        self.preview = Preview()
        self.path: Path | None = None  # set by a caller that can deal with a Program for the wrong outcome

    def __enter__(self) -> Self:
        self.reader = self
        return super().__enter__()

    def __exit__(self, *exception: object) -> None:
        super().__exit__(*exception)
        self.reader = None  # the cycle would keep the first call's arguments until the next full collection

    def abstract(self, var: Var) -> Value:
        value = Value(var.spec, var)
        self.alive.append(weakref.ref(value))
        if not self.is_exact and (outline := outline_of(value)) is not value:
            self._outlined[outline] = var
        return value

    def before_backward(self, tape: Any) -> None:
        if not (self.is_exact or self.exit) and tape.below is self:
            with unwatched():
                recognise_on_tape(tape, self, self._outlined)

    def argument(self, tensor: Box, spec: Spec | None = None) -> Tensor:
        """A stand-in, so that this tensor as an argument differs from the same one reached another way."""
        value = self.new_input(spec or spec_of(tensor))
        stand_in = box(value)
        self._add_slot(stand_in, Slot(tensor, value.buffer, value, weakref.ref(stand_in)))
        return stand_in

    def drawn(self, draw: Callable[[], Tensor]) -> Tensor:
        """A new input for a random state, which `draw` will give in each call."""
        assert self.draws is not None
        self.draws[draw] = self.argument(box(Value(Spec((2,), dtypes.int64), None)))
        return self.draws[draw]

    def argument_axes(self, tensor: Box) -> Axes | None:
        slot = self.slots.get(id(tensor))
        if slot is None or not slot.stand_in:
            return None
        if not spec_of(tensor).is_open:
            slot.is_reshaped |= spec_of(slot.tensor) is spec_of(tensor)
            return axes_of(slot.tensor) if spec_of(slot.tensor) is spec_of(tensor) else None
        if not self.symbols.are_samples:
            slot.is_reshaped = is_as_stored(axes_of(slot.tensor), spec_of(slot.tensor))
            slot.is_scattered = not slot.is_reshaped
        return scattered_axes(spec_of(tensor).shape) if slot.is_scattered else None

    def note_copy(self, root: Box, copy: Box | None, is_view: Deferred) -> None:
        slot = self.slots.get(id(root))
        self.doubts.add(root, bool(slot), copy, Deferred(bool, (True,)) if slot and slot.is_scattered else is_view)

    def number(self, symbol: Symbolic) -> Value:
        if symbol._symbols is not self.symbols or not self.symbols.is_open:
            return read(plain(symbol))
        is_size = type(symbol) is SymbolicInt
        if is_size and symbol._expression in self._size_inputs:
            return self.abstract(self._size_inputs[symbol._expression])
        number = read(at_hand(symbol))
        value = self.new_input(number.spec)
        self.numbers[value.buffer], self.expressions[value.buffer] = number, symbol._expression
        if is_size:
            self._size_inputs[symbol._expression] = value.buffer
        if self.symbols.facts.ranges and follows_sizes(symbol._expression):
            self.from_sizes[value.buffer] = size_tensors.objects(symbol)
        return value

    def tensor_of(self, data: Any, dtype: Type | None) -> Tensor | None:
        return size_tensors.tensor_of(data, dtype) if any(isinstance(x, Symbolic) for x in tree.leaves(data)) else None

    def _add_slot(self, seen_as: Box, slot: Slot) -> None:
        self.slots[id(seen_as)] = slot
        self.families.setdefault(id(root_of(slot.tensor)), []).append(slot)

    def _slot(self, tensor: Box, writing: bool) -> Slot | None:
        """None for a tensor made in this trace, and for any once the call has left the graph."""
        slot = None if self.exit else self.slots.get(id(tensor))
        if slot is None:
            if self.exit or type(tensor._value.buffer) not in STORAGE:
                return None
            value = self.new_input(spec_of(tensor))
            slot = Slot(tensor, value.buffer, value)
            self._add_slot(tensor, slot)
        family = self.families[id(root_of(slot.tensor))]
        if len(family) > 1 and (writing or any(member.is_written for member in family)):
            self.leave("it writes to a tensor that it also reaches by another name")
            return None
        return slot

    def read(self, tensor: Box) -> Value:
        slot = self._slot(tensor, writing=False)
        if slot is not None:
            return slot.value
        return tensor._value if tensor._link is None else read(tensor)

    def write(self, tensor: Box, value: Value) -> None:
        if tensor._link is not None:
            read(tensor)  # run a pending initializer, so that there is a buffer to write
        self.doubts.note_exposed(tensor)
        slot = self._slot(tensor, writing=True)
        if slot is not None:
            slot.value = value
        elif not self.exit:
            super().write(tensor, value)
        elif tensor._link is not None:  # a stand-in that has just become a view of its argument
            with running_on(self):
                assign(tensor, box(value))
        else:
            self.below.write(tensor, value)

    def apply(self, primitive: Primitive, values: Sequence[Value]) -> Any:
        if settings.uses_gpus and (type(primitive) is Move or any(value.spec.device for value in values)):
            self.leave("it uses a tensor on another device")
        if self.exit:
            return self.below.apply(primitive, values)
        hook = sys.getprofile() if self.on_exit else None
        if hook:  # the watcher has nothing to see here, and watching would take most of the trace's time
            sys.setprofile(None)
        try:
            self.line = noted_line() if state.scope else user_line()
            out = super().apply(primitive, values)
            node = self.nodes[-1]
            if any(value.spec.weak for value in values):
                self._check_numbers(node)
            if not primitive.has_effect and all(var in self.constants or var in self.known for var in node.inputs):
                self.known.update(dict.fromkeys(node.outputs, node))
            elif self.from_sizes and not primitive.has_effect and all(map(self.is_known, node.inputs)):
                self.from_sizes.update(dict.fromkeys(node.outputs, node))
            return out
        finally:
            if hook:
                sys.setprofile(hook)

    def is_known(self, var: Var) -> bool:
        """Whether Python can read it without leaving the graph."""
        return var in self.constants or var in self.known or var in self.from_sizes

    def _check_numbers(self, node: Node) -> None:
        """A Program's kernels check none, so constants are checked here, and inputs before each replay."""
        for position, limits in node.primitive.number_limits(*node.specs).items():
            var = node.inputs[position]
            if var in self.from_sizes and var.spec.dtype is dtypes.int64:
                if limits.above < 2**62:  # no tensor is as large
                    limits.require(self._with_sizes(var).item())
                continue
            if number := self.numbers.get(var):
                self.number_limits.append((list(self.numbers).index(var), limits))
            if number := number or self.constants.get(var):
                limits.require(number.buffer)

    def constant(self, value: Value) -> Value:
        return value if self.exit else super().constant(value)

    def concrete(self, value: Value) -> Value:
        var = value.buffer
        if type(var) is not Var:
            return value
        if var in self.from_sizes:
            with unwatched():  # a GPU's libraries may compile, allocate and copy here
                array = self._with_sizes(var)
                return Value(var.spec, array) if any(map(is_open, array.flat)) else copy_of(array, var.spec.dtype)
        if var in self.constants or var in self.known:
            with unwatched():
                known = self.constants.get(var) or self._computed(var)
                return Value(known.spec, resident(known.buffer, None))
        is_condition = (
            not self.exit and var.spec.size == 1 and (var.spec.dtype is dtypes.bool_ or _is_asked_for_truth())
        )
        if is_condition and (truth := self.outcome_of(var)) is not None:
            with unwatched():
                return copy_of(np.full(var.spec.shape, truth), var.spec.dtype)
        self.leave("Python reads the value of a tensor")
        return value

    def outcome_of(self, condition: Var) -> bool | None:
        """Which way an `if` on a tensor goes, or None if the trace cannot go on."""
        return self.path and self.path.follow(self, condition)  # type: ignore[return-value]

    def _with_sizes(self, var: Var) -> Array:
        found = self.from_sizes.get(var)
        if found is None:
            value = Trace.concrete(self, Value(var.spec, var))
            return size_tensors.objects(as_array(value.spec, value.buffer))
        if isinstance(found, Node):
            results = size_tensors.results_of(found, list(map(self._with_sizes, found.inputs)))
            self.from_sizes.update(zip(found.outputs, results, strict=True))
            return results[found.outputs.index(var)]
        return found

    def _computed(self, wanted: Var) -> Value:
        """Compute a known value, and make it a constant so that the next read starts from it."""
        values: dict[Var, Any] = {}
        pending = [wanted]
        with running_on(self.below):
            while pending:
                var = pending[-1]
                if var in values or var in self.constants:
                    values.setdefault(pending.pop(), self.constants.get(var))
                elif missing := [each for each in self.known[var].inputs if each not in values]:
                    pending += missing
                else:
                    run_nodes([self.known[var]], values, self.known[var].outputs)
        self.constants.update({var: values[var] for var in self.known[wanted].outputs})
        return values[wanted]

    def add_hooks(self, value: Value, hooks: Hooks) -> None:
        self.has_hooks = True
        if not self.exit and (self.below.has_tape or not self.below.is_bottom):
            self.leave("it registers a gradient hook")
        self.below.add_hooks(value, hooks)

    def note_effect(self, what: str) -> None:
        self.effect = self.effect or Obstacle(what, user_line())

    def finished(self, outputs: Sequence[Value]) -> Graph:
        writes = {slot.var: self.var_of(slot.value) for slot in self.slots.values() if slot.is_written}
        graph = self.graph(outputs, writes)
        graph.inputs = [*[slot.var for slot in self.slots.values()], *self.numbers]
        graph.nodes = self.path.checked(self._uncomputed_nodes()) if self.path else self._uncomputed_nodes()
        return graph

    def unused_checks(self, outputs: Sequence[Value]) -> list[Value]:
        """Results that nothing needs, of primitives that may raise an error."""
        results = [*outputs, *[slot.value for slot in self.slots.values()]]
        nodes = self._uncomputed_nodes()
        needed = set(nodes_for(nodes, map(self.var_of, results)))
        unused = [node for node in nodes if node not in needed and not node.primitive.is_alias]
        with unwatched(), outside_layers():
            checks = [node.outputs[0] for node in unused if plan_at_hand(node.primitive, node.specs).can_fail]
        return [Value(var.spec, var) for var in checks]

    def _uncomputed_nodes(self) -> list[Node]:
        return [node for node in self.nodes if not node.outputs or node.outputs[0] not in self.constants]

    def live_values(self) -> list[Value]:
        return [value for reference in self.alive if (value := reference()) is not None]

    def leave(self, why: str) -> None:
        """Run the nodes so far, give every live Value its data, make the writes, and pass everything on from now."""
        if self.exit:
            return
        self.exit, self.symbols.is_open = Obstacle(why, user_line()), False
        if not self.may_run:
            raise Abandoned
        if self.on_exit:
            self.on_exit()
        self.preview = Preview()  # to free its data
        with turn_to_draw(self.streams.values()):
            self._run_so_far()

    def _run_so_far(self) -> None:
        slots = list(self.slots.values())
        written = [slot for slot in slots if slot.is_written]
        for slot in slots:
            stand_in = slot.stand_in() if slot.stand_in else None
            if stand_in is not None:
                stand_in._link = View(slot.tensor, (identity, None), underived)
        with running_on(self.below):
            self._fill({slot.var: read(slot.tensor) for slot in slots})
        above: list[Layer] = []
        for layer in active_layers():
            if layer is self:
                break
            above.append(layer)
        for slot in written:
            assign(slot.tensor, box(slot.value))
        for layer in above:
            layer.trace_ended([slot.tensor for slot in slots])
        self.slots, self.families, self.nodes, self.known = {}, {}, [], {}

    def _fill(self, inputs: dict[Var, Value]) -> None:
        live = self.live_values()
        values, wanted = {**self.constants, **self.numbers, **inputs}, {value.buffer for value in live}
        nodes, resize = nodes_for(self._uncomputed_nodes(), wanted), Resizing(at_hand)
        if self.symbols.facts.ranges:  # a result would take over the open sizes that its primitive names
            nodes = [Node(resize(node.primitive), node.inputs, node.outputs, node.origin) for node in nodes]
        run_nodes(nodes, values, wanted)
        for value in live:
            result = values[value.buffer]
            value.spec, value.buffer = result.spec, result.buffer
            self.below.join(result, value)


def _is_asked_for_truth() -> bool:
    """Whether the read comes from `Tensor.__bool__`, which needs only one of two answers."""
    frame: Any = sys._getframe(1)
    while frame.f_code.co_name != "__bool__" and is_built_in(frame):
        frame = frame.f_back
    return bool(frame.f_code.co_qualname == "Tensor.__bool__")


def declare_open(axes: Sequence[tuple[Box, int]]) -> None:
    """Say that these axes of these tensors will vary. It matters if they are arguments of a function being traced."""
    trace = state.layer.reader
    if isinstance(trace, Trace) and trace.on_declaration is not None:
        trace.on_declaration(axes)


def trace_memo() -> dict[Any, Any] | None:
    """Where a caller may keep traced Values until the traced function returns. None outside a trace.

    To keep one anywhere else counts as storing a tensor outside the call, and so prevents a replay.
    """
    trace = state.layer.reader
    return trace.memo if isinstance(trace, Trace) else None
