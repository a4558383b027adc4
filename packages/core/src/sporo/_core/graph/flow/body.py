"""The layer that records a branch, or one turn of a loop, as a graph of its own.

The tapes and the trace below it see none of its primitives. What it takes from outside becomes its inputs.
"""

from __future__ import annotations

import copy
import itertools
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, Self

from sporo._core.autodiff.no_grad import NoGrad
from sporo._core.base import tree
from sporo._core.base.callsite import user_line
from sporo._core.base.symbolic.formulas import Deferred
from sporo._core.base.symbolic.numbers import Symbolic, Symbols, at_hand, plain
from sporo._core.dispatch.bind import read
from sporo._core.dispatch.layers import Hooks, Layer, active_layers, running_on, state, unwatched
from sporo._core.dispatch.primitive import Primitive
from sporo._core.dispatch.strides import Axes
from sporo._core.dispatch.views import View, axes_of, root_of, underived
from sporo._core.graph.flow.turns import AtTurn, Turn
from sporo._core.graph.ir import Graph, Node, Var
from sporo._core.graph.passes.dead_code import drop_dead_code, nodes_for
from sporo._core.graph.recorder import Recorder, run_nodes
from sporo._core.graph.trace import Slot, Trace
from sporo._core.primitives.move import Move
from sporo._core.primitives.shape import identity
from sporo._core.primitives.writes import assign
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Box, Tensor, box
from sporo._core.tensor.dtypes import Type
from sporo._core.tensor.value import Value


class Unfit(BaseException):
    """Ends a Body that is not real, at the point where it cannot be kept as a graph."""

    def __init__(self, body: Body) -> None:
        self.body = body


class Body(Recorder):
    """If it `is_real`, the call is known to run it. It can then give up by handing its nodes to the layers below."""

    defers_data, draws = False, None

    def __init__(self, is_real: bool = False) -> None:
        super().__init__()
        self.is_real = is_real
        self.has_given_up = self.is_unfit = False
        self.own: set[Var] = set()
        self.sources: dict[Var, Value] = {}  # what each input is outside, in the first turn
        self.slots: dict[int, Slot] = {}  # by the id of the box that the function sees
        self.stand_ins: dict[int, Box] = {}  # by their ids
        self.symbols = Symbols()
        self.turns: dict[Var, Turn] = {}  # the inputs that are numbers of its own
        self.known: dict[Var, Value] = {}  # what Python may read, and its twin outside
        self.has_been_read = False
        self.alive: list[weakref.ref[Value]] = []
        self.memo: dict[Any, Any] = {}
        self.joined: Layer | None = None
        self._families: dict[int, list[Slot]] = {}
        self._captured: dict[Value, Var] = {}

    def __enter__(self) -> Self:
        self._outer: Any = state.layer.reader
        self.reader = self
        return super().__enter__()

    def __exit__(self, *exception: object) -> None:
        super().__exit__(*exception)
        self.reader, self.joined, self.symbols.is_open = None, None, False

    @property
    def outer(self) -> Any:
        """The Body or the Trace that records what this one hands down."""
        return recording(self._outer)

    @property
    def streams(self) -> Any:
        return self.outer.streams

    @property
    def exit(self) -> Any:
        return self.outer.exit

    def abstract(self, var: Var) -> Value:
        value = Value(var.spec, var)
        self.own.add(var)
        self.alive.append(weakref.ref(value))
        return value

    def _owns(self, value: Value) -> bool:
        return type(value.buffer) is Var and value.buffer in self.own

    def _input(self, source: Value, is_fixed: bool) -> Value:
        value = self.new_input(source.spec)
        self.sources[value.buffer] = source
        if is_fixed and self.outer and type(source.buffer) is Var and self.outer.is_known(source.buffer):
            self.known[value.buffer] = source
        return value

    def var_of(self, value: Value) -> Var:
        if self._owns(value) or (value.spec.weak and type(value.buffer) is not Var):
            return super().var_of(value)
        if value not in self._captured:
            self._captured[value] = self._input(value, is_fixed=True).buffer
        return self._captured[value]

    def constant(self, value: Value) -> Value:
        if self.has_given_up or value.spec.dtype is dtypes.string:
            return self.below.constant(value)
        var = super().var_of(value)
        if self.outer and var not in self.known:
            self.known[var] = self.outer.constant(value)
        return self.abstract(var)

    def number(self, symbol: Symbolic) -> Value:
        if self.has_given_up or symbol._symbols is not self.symbols:
            return self.outer.number(symbol) if self.outer else read(plain(symbol))
        if type(symbol) is not Turn:
            return read(plain(symbol))
        var = next((var for var, turn in self.turns.items() if turn is symbol), None)
        var = var or self._input(read(at_hand(symbol)), is_fixed=False).buffer
        self.turns[var] = symbol
        return self.abstract(var)

    def tensor_of(self, data: Any, dtype: Type | None) -> Tensor | None:
        has_turns = any(type(leaf) is Turn for leaf in tree.leaves(data))
        return None if has_turns or not self.outer else self.outer.tensor_of(data, dtype)

    def argument(self, tensor: Box) -> Box:
        """A stand-in for a tensor that is another one in each turn."""
        stand_in = object.__new__(type(tensor))
        vars(stand_in).update(vars(tensor))
        self.stand_ins[id(stand_in)] = stand_in
        stand_in._value, stand_in._link = self._new_slot(stand_in, tensor).value, None
        return stand_in

    def _new_slot(self, seen_as: Box, tensor: Box) -> Slot:
        with running_on(self.below):
            source = read(tensor)
        value = self._input(source, is_fixed=seen_as is tensor)
        slot = self.slots[id(seen_as)] = Slot(tensor, value.buffer, value)
        self._families.setdefault(id(root_of(tensor)), []).append(slot)
        if self.joined is not None:
            self.joined.note_twin(source, value)
        return slot

    def _slot(self, tensor: Box, writing: bool) -> Slot | None:
        """None for a tensor that was made in here, and for any once the body has given up."""
        slot = None if self.has_given_up else self.slots.get(id(tensor))
        if slot is None:
            if self.has_given_up or self._owns(tensor._value) or tensor._value.spec.dtype is dtypes.string:
                return None
            slot = self._new_slot(tensor, tensor)
        family = self._families[id(root_of(slot.tensor))]
        if len(family) > 1 and (writing or any(member.is_written for member in family)):
            self.give_up()
            return None
        return slot

    def argument_axes(self, tensor: Box) -> Axes | None:
        slot = self.slots.get(id(tensor))
        if self.outer and slot and slot.tensor is not tensor:
            return axes_of(slot.tensor)
        return self.outer.argument_axes(tensor) if self.outer else None

    def note_copy(self, root: Box, copy: Box | None, is_view: Deferred) -> None:
        """The trace does not see the writes in a body, so it must take it that one will show the difference."""
        if self.outer:
            self.outer.note_copy(
                root_of(self.slots[id(root)].tensor) if id(root) in self.slots else root, None, is_view
            )

    def read(self, tensor: Box) -> Value:
        if (slot := self._slot(tensor, writing=False)) is not None:
            return slot.value
        if not self.has_given_up:
            return tensor._value
        with running_on(self.below):
            return read(tensor)

    def _is_watched(self, tensor: Box) -> bool:
        layer: Any = self
        while not (layer.is_bottom or (layer.is_tape and id(tensor) in layer.sources)):
            if type(layer) is Body and id(tensor) in layer.stand_ins:
                tensor = layer.slots[id(tensor)].tensor
            layer = layer.below
        return bool(layer.is_tape)

    def write(self, tensor: Box, value: Value) -> None:
        if tensor._is_parameter and self._is_watched(tensor):  # the tape must see each value that it takes
            self.give_up()
        if (slot := self._slot(tensor, writing=True)) is not None:
            slot.value = value
        elif not self.has_given_up:
            super().write(tensor, value)
        elif type(tensor._link) is View:  # a stand-in that has just become a view
            with running_on(self.below):
                assign(tensor, box(value))
        else:
            self.below.write(tensor, value)

    def apply(self, primitive: Primitive, values: Sequence[Value]) -> Any:
        if type(primitive) is Move or any(value.spec.device for value in values):
            self.give_up()
        if self.has_given_up:
            return self.below.apply(primitive, values)
        with unwatched():
            if type(primitive) is AtTurn:
                with running_on(self):
                    return read(primitive.decompose(box(values[0])))
            self.line = user_line()
            out = super().apply(primitive, values)
            self._check_numbers(node := self.nodes[-1])
            twins = [self.known.get(var) or self.constants.get(var) for var in node.inputs]
            if self.outer and not primitive.has_effect and all(twins):
                with running_on(self.outer):
                    results = self.outer.apply(primitive, twins)
                self.known.update(zip(node.outputs, results if type(out) is tuple else [results], strict=True))
            return out

    def _check_numbers(self, node: Node) -> None:
        for position, limits in node.primitive.number_limits(*node.specs).items():
            if number := self.constants.get(node.inputs[position]):
                limits.require(number.buffer)

    def is_known(self, var: Var) -> bool:
        return var in self.known

    def concrete(self, value: Value) -> Value:
        if type(value.buffer) is Var and not self.has_given_up:
            if twin := self.known.get(self.var_of(value)):
                self.has_been_read = True
                with running_on(self.outer):
                    return self.outer.concrete(twin)
            self.give_up()
        with running_on(self.below):
            return self.below.concrete(value)

    def tracks(self, value: Value) -> bool:
        return self.below.tracks(value) if self.has_given_up else not value.spec.weak  # any may, in a later turn

    def missed(self, source: Value, derived: Value) -> bool:
        return self.has_given_up and self.below.missed(source, derived)

    def add_hooks(self, value: Value, hooks: Hooks) -> None:
        self.give_up()
        self.below.add_hooks(value, hooks)

    def note_effect(self, what: str) -> None:
        self.give_up()
        self.below.note_effect(what)

    def leave(self, why: str) -> None:
        self.give_up()
        self.outer.leave(why)

    def give_up(self) -> None:
        """Make what has been recorded an ordinary part of the outer trace, and pass everything on from now."""
        if not self.is_real:
            self.is_unfit = True  # in case the function catches everything
            raise Unfit(self)
        if self.has_given_up:
            return
        self.has_given_up, self.symbols.is_open = True, False
        above = list(itertools.takewhile(lambda layer: layer is not self, active_layers()))
        written = [slot for slot in self.slots.values() if slot.is_written]
        live = [value for reference in self.alive if (value := reference()) is not None]
        with running_on(self.below):
            constants = {var: x if x.spec.weak else self.below.constant(x) for var, x in self.constants.items()}
            values, wanted = constants | self.sources, {value.buffer for value in live}
            run_nodes(nodes_for(self.nodes, wanted), values, wanted)
            for value in live:
                result = values[value.buffer]
                value.spec, value.buffer = result.spec, result.buffer
                self.outer.alive.append(weakref.ref(value))
                self.below.join(result, value)
            for slot in written:
                assign(slot.tensor, box(slot.value))
        for key, stand_in in self.stand_ins.items():
            stand_in._link = View(self.slots[key].tensor, (identity, None), underived)
        for layer in above:
            layer.trace_ended([slot.tensor for slot in self.slots.values()])

    def closed(self, leading: Sequence[Var], outputs: Iterable[Value]) -> tuple[Graph, list[Value]]:
        """The graph, whose first inputs are given, and the operands for the others."""
        graph = drop_dead_code(self.graph(list(outputs)))
        users, listed = graph.users(), set(leading)
        others = [var for var in self.sources if var in users and var not in listed]
        graph.inputs = [*leading, *others]
        return graph, [self.sources[var] for var in others]


def recording(reader: Any) -> Any:
    while type(reader) is Body and reader.has_given_up:
        reader = reader._outer
    return reader


def trace_for_bodies() -> Trace | None:
    """The trace at hand, if it and the layers above it can take a primitive that holds a graph."""
    for layer in active_layers():
        if isinstance(layer, Trace):
            return None if layer.exit or layer.defers_data or layer.draws is not None else layer
        is_aside = layer.joins_bodies and (layer is state.layer or layer.is_paused)  # type: ignore[attr-defined]
        if not (is_aside or layer.is_tape or isinstance(layer, NoGrad | Body)):
            break
    return None


def base_layer() -> Layer:
    """The layer that is given a primitive which holds a graph."""
    return state.layer.below if state.layer.joins_bodies else state.layer


@contextmanager
def entered(body: Body) -> Iterator[None]:
    """Record into the body. A real one that raises an error has done what came before it."""
    top = state.layer
    with running_on(base_layer()), body, ExitStack() as stack:
        if top.joins_bodies:
            body.joined = copy.copy(top)
            body.joined.reader = None
            stack.enter_context(body.joined)
        try:
            yield
        except Exception:
            body.give_up()
            raise
