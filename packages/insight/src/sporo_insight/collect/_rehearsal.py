"""Running a user's network once more, without changing the training."""

import contextlib
import copy
import random
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from sporo import Tensor, nn
from sporo._core.extension import Value, adopt, box, generator_streams, packed_form, read, stream_states

Held = list[tuple[Tensor, Value]]


def state_of(cell: nn.Cell) -> list[Tensor]:
    """All the tensors that a call may change. A quantized weight is never one."""
    generators = [stream.state for stream in list(generator_streams.values())]
    own = [each for each in (*cell.get_parameters(), *cell.buffers()) if not packed_form(each)]
    return [*own, *stream_states(), *generators]


def held(tensors: Iterable[Tensor]) -> Held:
    """What they hold now. Nothing is copied until one is written."""
    return [(each, read(each)) for each in tensors]


def restore(values: Held) -> None:
    for tensor, value in values:
        if read(tensor) is not value:
            adopt(tensor, box(value))


@contextlib.contextmanager
def restoring(tensors: Iterable[Tensor]) -> Iterator[None]:
    before = held(tensors)
    try:
        yield
    finally:
        restore(before)


@contextlib.contextmanager
def stand_in(cell: nn.Cell, shared: Sequence[Any] = ()) -> Iterator[nn.Cell]:
    """A copy that has only the cell's tensors, and what is `shared`, in common with it. Python's draws are undone."""
    streams = random.getstate(), np.random.get_state()
    kept = (*cell.get_parameters(), *cell.buffers(), *list(generator_streams.values()), *shared)
    try:
        with warnings.catch_warnings(action="ignore"):  # the training has given them
            yield copy.deepcopy(cell, {id(each): each for each in kept})
    finally:
        random.setstate(streams[0])
        np.random.set_state(streams[1])
