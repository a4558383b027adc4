"""The symbols that one trace gets in place of the numbers that vary, and their values in a later call."""

from __future__ import annotations

import contextlib
import operator
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from sporo._core.base.callsite import short_line
from sporo._core.base.symbolic.formulas import Deferred, as_function, as_test
from sporo._core.base.symbolic.numbers import Symbolic, Symbols, at_hand, plain
from sporo._core.base.symbolic.polynomials import Variable, variable
from sporo._core.base.symbolic.stand_ins import opening
from sporo._core.dispatch.settling import settled
from sporo._core.graph.guards import Guards, Place, fingerprint
from sporo._core.graph.varying import Axis, Opened, Source, identity_of, is_size, value_at
from sporo._core.tensor.spec import Spec


class Variables:
    def __init__(self, opened: Opened, leaves: Sequence[Any]) -> None:
        self.opened = opened
        self.symbols = symbols = Symbols([value_at(sources[0], leaves) for sources in opened.sizes])
        self.sizes = list(symbols.values)  # in the call that is traced
        self.noticed: set[type] = set()  # the function may test `type(x) is float`, which no symbol can pass
        self._stand_ins = {
            identity_of(source): symbols.number(variable(index))
            for index, sources in enumerate(opened.sizes)
            for source in sources
        }
        self._stand_ins |= {identity_of(each): symbols.new_float(value_at(each, leaves)) for each in opened.floats}
        self.holders: list[Any] = []  # may come to hold symbols where no guard sees it
        self._tests: list[Callable[..., bool]] = []

    def spec_for(self, position: int, spec: Spec) -> Spec:
        if not self.opened.sizes:
            return spec
        shape = [self._stand_ins.get(Axis(position, spec.ndim, axis), size) for axis, size in enumerate(spec.shape)]
        return Spec(tuple(shape), spec.dtype, spec.order, False, spec.device)

    def leaf_for(self, position: int, leaf: Any) -> Any:
        return self._stand_ins.get(position, leaf)

    def places(self, with_floats: bool) -> list[Place]:
        groups = [*self.opened.sizes, self.opened.floats if with_floats else ()]
        return [source for sources in groups for source in sources if isinstance(source, Place)]

    @contextlib.contextmanager
    def standing_in(self, guards: Guards, on_effect: Callable[[str], None]) -> Iterator[None]:
        """Put a symbol at each place in Python's state. Afterwards, leave numbers wherever there are symbols."""
        swapped = [(place, self._stand_ins[place.identity()]) for place in self.places(with_floats=True)]
        for place, stand_in in swapped:
            _put(place, stand_in)
        with opening(self.symbols):
            try:
                yield
            except BaseException as error:
                self.holders.append(error)
                raise
            finally:
                for place, stand_in in swapped:
                    if (value := place.current()) is not stand_in and fingerprint(plain(value)) != fingerprint(
                        plain(stand_in)
                    ):
                        on_effect(f"it changes {place.label}")
                    if isinstance(value, Symbolic):
                        _put(place, at_hand(value))
                holders, self.holders = self.holders, []
                if self._stand_ins:
                    _put_numbers_back(guards.broken(), holders, self.symbols)
                self.symbols.is_open = False

    def settled(self, thing: Any) -> Any:
        """With numbers in place of this trace's symbols, which pins those."""
        return settled(thing, self.symbols) if self._stand_ins else thing

    def is_source(self, place: Place, value: Any) -> bool:
        """Whether the place holds one of this trace's symbols, and so needs no guard on its value."""
        return isinstance(value, Symbolic) and self._stand_ins.get(place.identity()) is value

    def pinned_floats(self) -> list[Source]:
        """Those whose values the function has looked at. The trace then holds for no other call."""
        first = len(self.opened.sizes)
        return [self.opened.floats[part.index - first] for part in self.symbols.pinned if isinstance(part, Variable)]

    def seal(self, doubts: Sequence[Deferred] = ()) -> None:
        """Take the guards as they are now. Sizes at which one of `doubts` gives a true value are ruled out too."""
        if count := len(self.opened.sizes):
            self._tests = [as_test(self.symbols.facts.conditions, count)]
            if doubts:
                self._tests.append(as_function(Deferred(operator.not_, (Deferred(any, (doubts,)),)), count))

    def sizes_in(self, leaves: Sequence[Any]) -> list[int] | None:
        """The values of the sizes in a call, if the trace holds for them."""
        sizes = []
        for first, *others in self.opened.sizes:
            sizes.append(size := value_at(first, leaves))
            if not is_size(size):
                return None
            for other in others:
                if type(value := value_at(other, leaves)) is not int or value != size:
                    return None
        return sizes if self.admits(sizes) else None

    def admits(self, sizes: Sequence[int]) -> bool:
        return all(test(*sizes) for test in self._tests)

    def described(self, name_of_leaf: Callable[[int], str]) -> list[str]:
        """Lines for `explain`."""
        names = [_label(sources[0], name_of_leaf) for sources in self.opened.sizes]
        lines = [
            f"open: {' = '.join([_label(source, name_of_leaf) for source in sources])}" for sources in self.opened.sizes
        ]
        for guard, line in self.symbols.lines.items():
            is_pin = guard in self.symbols.pins
            lines.append(f"{'pinned' if is_pin else 'guard'}: {guard.spelled(names)}  [at {short_line(line)}]")
        return lines


def _label(source: Source, name_of_leaf: Callable[[int], str]) -> str:
    if isinstance(source, Axis):
        return f"{name_of_leaf(source.position)}.shape[{source.axis}]"
    return source.label if isinstance(source, Place) else name_of_leaf(source)


def _put(place: Place, value: Any) -> None:
    if place.get is getattr:
        object.__setattr__(place.holder, place.key, value)
    elif isinstance(place.holder, dict):
        dict.__setitem__(place.holder, place.key, value)
    else:
        place.holder[place.key] = value


def _put_numbers_back(changed: Sequence[Place], others: list[Any], symbols: Symbols) -> None:
    """Where a function has stored symbols, in the state that it changed or in `others`, leave their values.

    That pins them, since the state may now look unchanged, as it would not at another size.
    """
    places = [place for place in changed if place.get is getattr or isinstance(place.holder, dict | list | deque)]
    summarised = [place.key for place in changed if place.get is operator.call]
    values = tuple([place.current() for place in places])
    numbers, *_ = settled((values, summarised, others), symbols)
    for place, value, number in zip(places, values, numbers, strict=True):
        if number is not value:
            _put(place, number)
