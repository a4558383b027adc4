"""The Programs of one function, and what it has learned from the calls that missed them."""

from __future__ import annotations

from collections import Counter, OrderedDict
from collections.abc import Hashable, Sequence
from typing import Any

from sporo._core.base.callsite import short_line
from sporo._core.graph.compiled import Compiled
from sporo._core.graph.paths import Outcomes
from sporo._core.graph.signature import Arguments
from sporo._core.graph.trace import Obstacle
from sporo._core.graph.tracing import Outcome
from sporo._core.graph.variables import Variables
from sporo._core.graph.varying import Varying

MAX_KEYS = 64  # and so many traces for one key that has open sizes, since each may have pinned them
MAX_PROGRAMS_FOR_A_KEY = 8
MAX_MISSES = 8  # in a row; after them, a new key runs eagerly until it is seen again
MAX_EFFECTS = 3  # traces in a row that could not be kept; after them, the function stays eager
MAX_PATHS = 16  # traces in a row for other outcomes of conditions; after them too
_OF_ARGUMENTS = "the shape, type or value of an argument"


class Cache:
    """Copies and pickles of it start empty."""

    def __init__(self) -> None:
        self.entries: dict[Hashable, list[Compiled]] = {}
        self.clock = self.trace_count = self.misses = self.effects = self.paths = 0
        self.failed_paths: Counter[Outcomes] = Counter()  # as `effects`, by how they start
        self.stays_eager: Obstacle | None = None
        self.eager_sizes: list[tuple[Hashable, Variables, Obstacle]] = []  # where it stays eager only for some
        self.passed_over: OrderedDict[Hashable, None] = OrderedDict()
        self.varying = Varying()

    def __reduce__(self) -> tuple[Any, ...]:
        return Cache, ()

    def arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
        return Arguments(args, kwargs, self.varying.floats)

    def find(self, arguments: Arguments) -> Compiled | None:
        """A trace for exactly these sizes comes before one that has them open."""
        compiled, varying = self._found(self.entries.get(arguments.key, ()), arguments), self.varying
        if compiled is None and (varying.axes or varying.ints):
            return self._found(self.entries.get(varying.key_of(arguments), ()), arguments)
        return compiled

    def find_path(self, arguments: Arguments, outcomes: Outcomes, tried: Sequence[Compiled]) -> Compiled | None:
        """Another trace, whose conditions start with these outcomes. The next call tries it first."""
        for key in (arguments.key, self.varying.key_of(arguments)):
            kept = self.entries.get(key, [])
            alike = [each for each in kept if each.path and each.path.starts_with(outcomes) and each not in tried]
            if compiled := self._found(alike, arguments):
                self.entries = self.entries | {key: [compiled, *[each for each in kept if each is not compiled]]}
                if key != arguments.key:  # those for exactly these sizes would be found before it
                    self.entries = {each: traces for each, traces in self.entries.items() if each != arguments.key}
                return compiled
        return None

    def _found(self, candidates: Sequence[Compiled], arguments: Arguments) -> Compiled | None:
        for compiled in candidates:
            if (compiled.takes_any or compiled.takes(arguments)) and compiled.holds():
                self.misses = 0
                self.clock += 1
                compiled.last_used = self.clock
                return compiled
        return None

    def _key_for(self, variables: Variables, arguments: Arguments) -> Hashable:
        return self.varying.key_of(arguments) if variables.opened.sizes else arguments.key

    def keep(self, arguments: Arguments, compiled: Compiled) -> None:
        self.effects = 0
        self.varying.needs_real |= compiled.variables.noticed
        compiled.last_used = self.clock = self.clock + 1
        key = self._key_for(compiled.variables, arguments)
        most = MAX_KEYS if compiled.variables.opened.sizes else MAX_PROGRAMS_FOR_A_KEY
        entries = dict(self.entries)  # other threads go on reading the old one
        entries[key] = sorted([compiled, *entries.get(key, [])], key=lambda each: -each.last_used)[:most]
        if len(entries) > MAX_KEYS:
            del entries[min(entries, key=lambda each: max(kept.last_used for kept in entries[each]))]
        self.entries = entries

    def obstacle_for(self, arguments: Arguments) -> Obstacle | None:
        """What is known to keep a call with these sizes from being compiled."""
        key = self.varying.key_of(arguments) if self.eager_sizes else None
        for kept, variables, obstacle in self.eager_sizes:
            if kept == key and variables.sizes_in(arguments.leaves) is not None:
                return obstacle
        return self.stays_eager

    def note_miss(self, arguments: Arguments) -> tuple[Hashable, str]:
        """Learn which numbers vary. Gives something by which to know this miss again, and its cause."""
        self.misses, self.paths = self.misses + 1, 0
        alike = self.entries.get(self.varying.key_of(arguments)) or self.entries.get(arguments.key)
        others = alike or [compiled for kept in self.entries.values() for compiled in kept]
        latest = max(others, key=lambda each: each.last_used, default=None)
        broken = latest.guards.broken() if latest else []
        self.varying.learn(arguments, broken)
        if latest is None or not alike:
            return (arguments.key, ()), _OF_ARGUMENTS
        values = tuple([place.fingerprint() for place in (*broken, *latest.variables.places(with_floats=False))])
        causes = [
            f"a size that it needs as a plain number (at {short_line(line)})"
            for line in latest.variables.symbols.pinned.values()
        ]
        return (arguments.key, values), next(iter([*[place.label for place in broken], *causes]), _OF_ARGUMENTS)

    def is_worth_tracing(self, miss: Hashable) -> bool:
        if self.misses <= MAX_MISSES or miss in self.passed_over:
            return True
        self.passed_over[miss] = None
        while len(self.passed_over) > 16 * MAX_KEYS:
            self.passed_over.popitem(last=False)
        return False

    def note_failure(self, arguments: Arguments, outcome: Outcome) -> Obstacle | None:
        """Gives the obstacle, if calls like this one stay eager from now on."""
        self.varying.pin(outcome.pinned)
        self.effects += outcome.obstacle is not None
        if outcome.obstacle is None or not (outcome.left_the_graph or self.effects >= MAX_EFFECTS):
            return None
        variables = outcome.variables
        if variables and variables.symbols.lines and self.entries and len(self.eager_sizes) < MAX_PROGRAMS_FOR_A_KEY:
            self.eager_sizes = [*self.eager_sizes, (self._key_for(variables, arguments), variables, outcome.obstacle)]
        else:
            self.stays_eager, self.entries = outcome.obstacle, {}
        return outcome.obstacle

    def note_new_path(self, line: tuple[str, int]) -> Obstacle | None:
        """Gives an obstacle, if there are too many."""
        self.paths += 1
        if self.paths > MAX_PATHS:
            self.stays_eager, self.entries = Obstacle("its conditions on tensors keep going other ways", line), {}
        return self.stays_eager

    def note_failed_path(self, outcomes: Outcomes, outcome: Outcome) -> Obstacle | None:
        """As `note_failure`. The traces for the other outcomes stay."""
        self.varying.pin(outcome.pinned)
        self.failed_paths[outcomes] += MAX_EFFECTS if outcome.left_the_graph else outcome.obstacle is not None
        return outcome.obstacle if self.is_eager_after(outcomes) else None

    def is_eager_after(self, outcomes: Outcomes) -> bool:
        return self.failed_paths[outcomes] >= MAX_EFFECTS
