"""MindIR's Switch under a trace. Between two functions, it is a While if one leads back to it, or else a Cond."""

from __future__ import annotations

import dataclasses
from typing import Any

from sporo._core.extension import Box, cond, is_unknown, map_leaves, state, while_loop
from sporo._io.exchange.interpreter import Closure, TailCall
from sporo._io.exchange.model import Body

_MOST_BRANCHES = 256  # each may hold a copy of all that follows it. After so many, the condition is read


def switch(condition: Any, if_true: Any, if_false: Any) -> Any:
    if isinstance(condition, Box) and state.layer.reader and type(if_true) is type(if_false) is Closure:
        return Choice(condition, (if_true, if_false))
    return if_true if condition else if_false


def _leads_back(start: Body, loop: Body | None) -> bool:
    """Whether a function may call itself within one turn of the loop around it."""
    seen, pending = {loop}, [start]
    while pending:
        inner = {each for step in pending.pop().steps for each in step.bodies()} - seen
        seen |= inner
        pending += inner
    return start in seen


@dataclasses.dataclass
class Choice:
    condition: Any
    sides: tuple[Closure, Closure]

    @property
    def run(self) -> Any:
        return self.sides[0].run

    @property
    def bodies(self) -> tuple[Body, Body]:
        return self.sides[0].body, self.sides[1].body

    def started(self, arguments: tuple[Any, ...], loop: Body | None) -> list[Any] | TailCall:
        calls, packing = [TailCall(side, arguments) for side in self.sides], _Packing(self.run, self.bodies)
        repeats = [_leads_back(body, loop) for body in self.bodies]
        if repeats.count(True) == 1:
            return self._looped(arguments, repeats.index(True), packing)
        if any(repeats) or not is_unknown(self.condition) or self.run.branches >= _MOST_BRANCHES:
            return calls[not self.condition]
        self.run.branches += 1
        sides = [lambda call=call: packing.packed(call.followed(loop)) for call in calls]
        return packing.unpacked(cond(self.condition, *sides))

    def _looped(self, arguments: tuple[Any, ...], side: int, packing: _Packing) -> list[Any] | TailCall:
        def call_of(packed: Any, side: int) -> Any:
            call: Any = packing.unpacked(packed)
            return TailCall(call.closure.sides[side], call.arguments) if type(call) is TailCall else call

        def goes_on(packed: Any) -> Any:
            return type(packed) is tuple and (packed[0] == 0 if side else packed[0])

        def turn(packed: Any) -> Any:
            return packing.packed(call_of(packed, side).followed(self.bodies[side]))

        return call_of(while_loop(goes_on, turn, packing.packed(TailCall(self, arguments))), 1 - side)


class _Packing:
    """Outputs, or the call of a Choice, as nested containers.

    A loop cannot write a tensor that it carries under several names. So where weights are assigned, they are hidden.
    """

    def __init__(self, run: Any, bodies: tuple[Body, Body]) -> None:
        self.run = run
        self.hides = any(step.operator.startswith("Assign") for body in bodies for step in body.all_steps())
        self.weights: dict[int, _Weight] = {}

    def _hidden(self, leaf: Any) -> Any:
        is_weight = self.hides and isinstance(leaf, Box) and leaf._is_parameter
        return self.weights.setdefault(id(leaf), _Weight(leaf)) if is_weight else leaf

    def packed(self, call: list[Any] | TailCall) -> Any:
        if not isinstance(call, TailCall):
            return call
        needed = self.run.function.free_names
        sides = [
            (
                side.body,
                {name: side.values[name] for name in sorted(needed[side.body] & side.values.keys())},
                side.arguments,
            )
            for side in call.closure.sides
        ]
        return call.closure.condition, *map_leaves(self._hidden, (sides, call.arguments))

    def unpacked(self, packed: Any) -> list[Any] | TailCall:
        if type(packed) is list:
            return packed
        condition, sides, arguments = map_leaves(lambda x: x.tensor if type(x) is _Weight else x, packed)
        return TailCall(Choice(condition, (Closure(self.run, *sides[0]), Closure(self.run, *sides[1]))), arguments)


@dataclasses.dataclass(eq=False)
class _Weight:
    tensor: Box
