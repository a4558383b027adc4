"""Work on open sizes that is done after the trace, such as optimising and planning, and has guards of its own."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from sporo._core.base.symbolic.facts import Facts
from sporo._core.base.symbolic.formulas import as_test
from sporo._core.base.symbolic.numbers import Symbols
from sporo._core.base.symbolic.stand_ins import opening

T = TypeVar("T")
MAX_VARIANTS = 16


class Variants(Generic[T]):
    """What `build` gives for each way in which its comparisons come out, among the sizes for which `facts` hold.

    Each build gets Symbols of its own, so that no cache can answer for a comparison that another build has made.
    """

    def __init__(self, build: Callable[[Symbols], T], facts: Facts) -> None:
        self._build, self._facts = build, facts
        self._built: list[tuple[Callable[..., bool], T]] = []

    def at(self, sizes: Sequence[int]) -> T:
        for holds, built in self._built:
            if holds(*sizes):
                return built
        return self.new(sizes)

    def new(self, sizes: Sequence[int]) -> T:
        """One that is built with these sizes at hand, and is tried first from now on."""
        symbols = Symbols(sizes, self._facts)
        with opening(symbols):
            built = self._build(symbols)
        self._built = [(guards_since(self._facts, symbols), built), *self._built[: MAX_VARIANTS - 1]]
        return built


def guards_since(facts: Facts, symbols: Symbols) -> Callable[..., bool]:
    """A test of the sizes, for the guards that the Symbols have gathered beyond these facts."""
    return as_test(symbols.facts.conditions[len(facts.conditions) :], len(facts.ranges))
