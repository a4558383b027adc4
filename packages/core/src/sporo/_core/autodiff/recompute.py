"""Trading time for memory: a block's part of the tape is folded into one entry that holds only its inputs."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from typing import Any

from sporo._core.autodiff.entries import as_tuple
from sporo._core.autodiff.tape import Tape
from sporo._core.base.callsite import user_line
from sporo._core.dispatch.layers import active_layers, in_scope
from sporo._core.dispatch.primitive import Primitive
from sporo._core.dispatch.sites import GRADIENT, revisited
from sporo._core.primitives.shape import Identity
from sporo._core.tensor.box import Box, Tensor
from sporo._core.tensor.value import Value

Line = tuple[Primitive, list[int], str]  # with the slots of its operands, and its scope


class Barrier(Identity):
    """An identity that passes leave in place, so that they do not merge the recomputation with the first run."""


class Recomputed(Primitive):
    """Primitives to run again for their gradients. Slots number the operands, and then each result in turn."""

    lines: list[Line]
    results: list[int]

    is_shared = False

    def decompose(self, *operands: Any) -> tuple[Tensor, ...]:
        slots = [Barrier()(x) if isinstance(x, Box) else x for x in operands]
        caller = user_line()
        for primitive, arguments, scope in self.lines:
            inputs = [slots[slot] for slot in arguments]
            is_block = isinstance(primitive, Recomputed)  # one inside this one, which saves its memory again
            run = functools.partial(primitive.decompose if is_block else primitive, *inputs)
            with in_scope(revisited(scope, GRADIENT, caller)):
                out: Any = recomputing(run) if is_block else run()
            slots += out if type(out) is tuple else [out]
        return tuple([slots[slot] for slot in self.results])


def recomputing(function: Callable[[], Any]) -> Any:
    """Call `function`, and drop the values that it left on the innermost tape.

    No Python runs twice, so random draws repeat and statistics move once.
    """
    tape = next((layer for layer in active_layers() if isinstance(layer, Tape) and not layer.is_paused), None)
    if tape is None:
        return function()
    start, hook_count = len(tape.entries), len(tape.hooks)
    outer, tape.keeps_everything = tape.keeps_everything, True  # the block's inputs are needed to run it again
    try:
        result = function()
    finally:
        tape.keeps_everything = outer
    if len(tape.entries) > start and len(tape.hooks) == hook_count:  # a hook needs its Value to stay on the tape
        _fold(tape, start)
    return result


def _fold(tape: Tape, start: int) -> None:
    operands, lines, made = _take_apart(tape, start)
    # What is still alive now is what the rest of the program can use: the results, and anything stored on the side.
    alive = {slot: value for slot, reference in enumerate(made, len(operands)) if (value := reference()) is not None}
    tape.record(Recomputed(lines, list(alive)), operands, tuple(alive.values()))


def _take_apart(tape: Tape, start: int) -> tuple[list[Value], list[Line], list[Any]]:
    entries = tape.entries[start:]
    whole = {key: value for *_, kept in entries for key, value in (kept or {}).items()}
    del tape.entries[start:]
    made = [key for _, _, out, *_ in entries for key in as_tuple(out)]
    inner = set(made)
    operands = list({key: None for _, inputs, *_ in entries for key in inputs if key not in inner})
    slots = {key: slot for slot, key in enumerate(operands + made)}
    tape.tracked -= inner
    lines = [(primitive, [slots[key] for key in inputs], scope) for primitive, inputs, _, scope, _ in entries]
    return [whole.get(key, key) for key in operands], lines, [weakref.ref(key) for key in made]
