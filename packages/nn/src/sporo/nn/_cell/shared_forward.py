"""One forward pass for `loss = net(x)` and the `grad(net, weights)(x)` that follows it, as `set_grad` asks.

Programs in MindSpore's older style count on it: a second pass would draw other dropout masks than those of the loss,
and move the running statistics twice.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, MutableMapping
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from sporo._core.extension import Box, Tape, Value, active_layers, box, fingerprint, read, state, trace_memo, tree

if TYPE_CHECKING:
    from sporo.nn._cell.cell import Cell


class _Forward:
    """A call that ran under a tape of its own."""

    def __init__(self, cell: Cell, call: Callable[..., Any], args: Any, kwargs: Any) -> None:
        self.inputs, self.key = (args, kwargs), _key(cell, args, kwargs)  # the inputs stay alive, and so keep their ids
        with Tape() as self.tape:
            for weight in cell.trainable_params():
                self.tape.watch(weight)
            self.weights = set(self.tape.tracked)
            self.result = call(*args, **kwargs)
            self.values = tree.map_leaves(lambda leaf: read(leaf) if isinstance(leaf, Box) else leaf, self.result)

    def can_serve(self, tape: Tape, key: Any) -> bool:
        return tape.below is self.tape.below and tape.tracked <= self.weights and key == self.key

    def onto(self, tape: Tape) -> Any:
        """Give another tape what it would have recorded, and return the result again."""
        tape.extend(self.tape)
        return tree.map_leaves(lambda leaf: box(leaf) if type(leaf) is Value else leaf, self.values)


def _key(cell: Cell, args: Any, kwargs: Any) -> Any:
    leaves, structure = tree.flatten((args, kwargs, cell.trainable_params()))
    return structure, [read(leaf) if isinstance(leaf, Box) else fingerprint(leaf) for leaf in leaves]


class _Outside(threading.local):
    def __init__(self) -> None:
        self.forwards: WeakKeyDictionary[Any, _Forward] = WeakKeyDictionary()


_outside_traces = _Outside()


def last_forwards() -> MutableMapping[Any, _Forward]:
    """Each cell's last call, until a gradient uses it."""
    memo = trace_memo()
    return _outside_traces.forwards if memo is None else memo


def call_sharing_forward(cell: Cell, call: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    forwards, top = last_forwards(), state.layer
    last = forwards.pop(cell, None)
    if last is not None and type(top) is Tape and not top.is_paused and last.can_serve(top, _key(cell, args, kwargs)):
        return last.onto(top)
    del last  # before the next pass takes its memory
    if any(type(layer) is Tape for layer in active_layers()):
        return call(*args, **kwargs)
    forwards[cell] = forward = _Forward(cell, call, args, kwargs)
    return forward.result
