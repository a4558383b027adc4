"""The Programs of one function, and what it has learned from the calls that missed them."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Hashable
from typing import Any

from sporo._core.graph.compiled import Compiled
from sporo._core.graph.floats import can_vary
from sporo._core.graph.guards import Place
from sporo._core.graph.signature import Arguments
from sporo._core.graph.trace import Obstacle
from sporo._core.graph.tracing import Outcome

MAX_KEYS = 64
MAX_PROGRAMS_FOR_A_KEY = 8
MAX_MISSES = 8  # in a row; after them, a new key runs eagerly until it is seen again
MAX_EFFECTS = 3  # traces in a row that could not be kept; after them, the function stays eager


class Cache:
    """Copies and pickles of it start empty."""

    def __init__(self) -> None:
        self.entries: dict[Hashable, list[Compiled]] = {}
        self.clock = self.trace_count = self.misses = self.effects = 0
        self.stays_eager: Obstacle | None = None
        self.passed_over: OrderedDict[Hashable, None] = OrderedDict()
        self.last_floats: dict[int, float] = {}
        self.varying_leaves: set[int] = set()
        self.varying_places: dict[Hashable, Place] = {}
        self.pinned: set[Hashable] = set()
        self.needs_real_floats = False

    def __reduce__(self) -> tuple[Any, ...]:
        return Cache, ()

    def find(self, arguments: Arguments) -> Compiled | None:
        for compiled in self.entries.get(arguments.key, ()):
            if compiled.holds() and (not compiled.merges or compiled.aliases_alike(arguments)):
                self.misses = 0
                self.clock += 1
                compiled.last_used = self.clock
                return compiled
        return None

    def keep(self, key: Hashable, compiled: Compiled) -> None:
        self.effects = 0
        self.needs_real_floats |= compiled.needs_real_floats
        compiled.last_used = self.clock = self.clock + 1
        entries = dict(self.entries)  # other threads go on reading the old one
        entries[key] = sorted([compiled, *entries.get(key, [])], key=lambda each: -each.last_used)[
            :MAX_PROGRAMS_FOR_A_KEY
        ]
        if len(entries) > MAX_KEYS:
            del entries[min(entries, key=lambda each: max(kept.last_used for kept in entries[each]))]
        self.entries = entries

    def note_miss(self, arguments: Arguments) -> tuple[Hashable, str]:
        """Learn which floats vary. Gives something by which to know this miss again, and its cause."""
        self.misses += 1
        floats = {position: leaf for position, leaf in enumerate(arguments.leaves) if type(leaf) is float}
        changed = {position for position, value in floats.items() if self.last_floats.get(position, value) != value}
        self.last_floats = floats
        broken = [place for compiled in self.entries.get(arguments.key, [])[:1] for place in compiled.guards.broken()]
        if not self.needs_real_floats:
            self.varying_leaves |= changed - self.pinned
            self.varying_places |= {p.identity(): p for p in broken if can_vary(p) and p.identity() not in self.pinned}
        values = tuple([place.fingerprint() for place in broken])
        return (arguments.key, values), broken[0].label if broken else "the shape, type or value of an argument"

    def is_worth_tracing(self, miss: Hashable) -> bool:
        if self.misses <= MAX_MISSES or miss in self.passed_over:
            return True
        self.passed_over[miss] = None
        while len(self.passed_over) > 16 * MAX_KEYS:
            self.passed_over.popitem(last=False)
        return False

    def note_failure(self, outcome: Outcome) -> None:
        for source in outcome.pinned:
            key = source.identity() if isinstance(source, Place) else source
            self.pinned.add(key)
            self.varying_places.pop(key, None)
            self.varying_leaves -= {key}
        self.effects += outcome.obstacle is not None
        if outcome.left_the_graph or self.effects >= MAX_EFFECTS:
            self.stays_eager, self.entries = outcome.obstacle, {}
