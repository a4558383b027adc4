"""Trading time for memory: a block's part of the tape is folded into one entry that holds only its inputs."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from sporo._core.autodiff.tape import Entry, Tape
from sporo._core.dispatch.layers import active_layers, state
from sporo._core.dispatch.primitive import Primitive
from sporo._core.primitives.shape import Identity
from sporo._core.tensor.box import Box
from sporo._core.tensor.value import Value

if TYPE_CHECKING:
    from sporo.common._tensor import Tensor


class Barrier(Identity):
    """An identity that passes leave in place, so that they do not merge the recomputation with the first run."""


class Recomputed(Primitive):
    """Primitives to run again for their gradients. Slots number the operands, and then each result in turn."""

    lines: list[tuple[Primitive, list[int]]]
    results: list[int]

    is_shared = False

    def decompose(self, *operands: Any) -> tuple[Tensor, ...]:
        slots = [Barrier()(x) if isinstance(x, Box) else x for x in operands]
        for primitive, arguments in self.lines:
            out: Any = primitive(*[slots[slot] for slot in arguments])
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
    result = function()
    if len(tape.entries) > start and len(tape.hooks) == hook_count:  # a hook needs its Value to stay on the tape
        _fold(tape, start)
    return result


def _fold(tape: Tape, start: int) -> None:
    operands, lines, made = _take_apart(tape, start)
    # What is still alive now is what the rest of the program can use: the results, and anything stored on the side.
    alive = {slot: value for slot, reference in enumerate(made, len(operands)) if (value := reference()) is not None}
    tape.tracked.update(alive.values())
    tape.entries.append((Recomputed(lines, list(alive)), operands, tuple(alive.values()), state.scope))


def _take_apart(tape: Tape, start: int) -> tuple[list[Value], list[tuple[Primitive, list[int]]], list[Any]]:
    entries: Sequence[Entry] = tape.entries[start:]
    del tape.entries[start:]
    made = [value for _, _, out, _ in entries for value in (out if type(out) is tuple else (out,))]
    inner = set(made)
    operands = list({value: None for _, inputs, _, _ in entries for value in inputs if value not in inner})
    slots = {value: slot for slot, value in enumerate(operands + made)}
    tape.tracked -= inner
    lines = [(primitive, [slots[value] for value in inputs]) for primitive, inputs, _, _ in entries]
    return operands, lines, [weakref.ref(value) for value in made]
