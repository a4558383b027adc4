"""What is remembered of a primitive for its gradient: which Values it joined, and only the data that its rule reads."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from sporo._core.dispatch.primitive import Primitive
from sporo._core.tensor.value import Value

SMALL = 1024  # bytes; to hold such a Value costs less than to work out whether it is needed
OUTPUT, LATER_OUTPUTS = -1, -2  # among the positions that a rule reads
_MARKS = {"o": OUTPUT, "l": LATER_OUTPUTS}

# The keys of the inputs, the key of the output or a tuple of them, the scope, and by its key each input that the rule
# reads but the tape knows by its outline. An output that the rule reads is its own key.
Entry = tuple[Primitive, Sequence[Value], Any, str, dict[Value, Value] | None]


def outline_of(value: Value) -> Value:
    """A twin with no data, which stands for a Value that need not be held. A small or open one stands for itself."""
    if value.outline is None:
        if value.spec.is_open or value.spec.nbytes <= SMALL or value.buffer is None:
            return value
        outline = Value(value.spec, None)
        value.outline = value.outline or outline  # another thread may have been quicker; none can come between here
    return value.outline


@functools.lru_cache(maxsize=1024)
def positions_read(reads: str | None, *wanted: bool) -> frozenset[int]:
    """What the rules of the wanted inputs read, given a primitive's `reads`."""
    if reads is None:
        return frozenset(range(OUTPUT, len(wanted)))
    terms = reads.split(",")
    marks = "".join([terms[min(position, len(terms) - 1)] for position, is_wanted in enumerate(wanted) if is_wanted])
    return frozenset([_MARKS.get(mark) or int(mark) for mark in marks])


def reads_output(positions: frozenset[int], number: int) -> bool:
    return OUTPUT in positions or (number > 0 and LATER_OUTPUTS in positions)


def as_tuple(out: Any) -> tuple[Any, ...]:
    return out if type(out) is tuple else (out,)
