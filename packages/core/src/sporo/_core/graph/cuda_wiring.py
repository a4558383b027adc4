"""Which values each step of a Program is launched with. That holds at every size, so a new one binds few kernels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from sporo._core.backend.cuda.kernel import Pattern
from sporo._core.backend.cuda.launches import words
from sporo._core.graph.layout import Outline

FAILURE, SCRATCH, FIRST_TICKET = range(3)


class Wiring:
    """A run's values are the addresses of the failure record and of the scratch memory, a ticket for each step, and
    what is at each operand's place. Last come the addresses at which the GPU can read the places' numbers, or 0.
    """

    def __init__(self, outline: Outline) -> None:
        self._tickets = range(1, len(outline.nodes) + 1)
        first = FIRST_TICKET + len(self._tickets)
        places: dict[tuple[int, int], int] = {}  # from a position in the list of buffers and a block
        self.numbers: dict[int, int] = {}  # from the places that hold a Python number to their positions
        self.operands: list[list[int]] = []
        self.patterns: list[Pattern] = []
        self.writers: set[int] = set()  # the steps that write state
        for number, node in enumerate(outline.nodes):
            code = outline.code[outline.starts[number] + 1 : outline.starts[number + 1]]
            own = [places.setdefault(place, first + len(places)) for place in zip(code[::2], code[1::2], strict=True)]
            weak = {at for at, var in enumerate(node.inputs) if var.spec.weak}
            self.numbers.update({own[at]: code[2 * at] for at in weak})
            self.operands.append(own)
            earliest: dict[int, int] = {}
            self.patterns.append(
                tuple([None if at in weak else earliest.setdefault(each, at) for at, each in enumerate(own)])
            )
            if not outline.written.isdisjoint(code[2 * len(node.inputs) :: 2]):
                self.writers.add(number)
        self._places = list(places)
        addresses = {place: first + len(places) + count for count, place in enumerate(self.numbers)}
        self.mappings = [
            words([SCRATCH, FAILURE, FIRST_TICKET + number, *own, *[addresses.get(each, 0) for each in own]])
            for number, own in enumerate(self.operands)
        ]

    def values(
        self, failure: int, scratch: int, buffers: Sequence[Any], offsets: Sequence[int], staged: dict[int, int]
    ) -> list[Any]:
        """`buffers` has addresses and numbers, and `staged` the addresses of some of those numbers."""
        places = [
            buffers[position] + offsets[block] if block else buffers[position] for position, block in self._places
        ]
        return [failure, scratch, *self._tickets, *places, *[staged.get(each, 0) for each in self.numbers.values()]]
