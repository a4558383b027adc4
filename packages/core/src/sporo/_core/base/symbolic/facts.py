"""What is known about the open sizes, what follows from that, and sizes for which it holds."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator, Sequence

from sporo._core.base.symbolic.polynomials import (
    LONGEST,
    Atom,
    Integer,
    Positive,
    Quotient,
    Ranges,
    Variable,
    atoms_of,
    bounds,
    exact_quotient,
    lowest,
    positive,
    spelled,
    terms_of,
    value_of,
    variable,
    variables_in,
)

_SEARCH = ((0, 0), (1, 2000), (2, 33), (3, 5))  # how many sizes change at once, and how many values each tries


@dataclasses.dataclass(frozen=True)
class Condition:
    """`expression >= 0`, `expression == 0` or `expression != 0`."""

    expression: Integer
    relation: str

    def negated(self) -> Condition:
        if self.relation == ">=":
            return Condition(-self.expression - 1, ">=")
        return Condition(self.expression, "!=" if self.relation == "==" else "==")

    def within(self, low: int, high: int) -> bool | None:
        """Whether it holds for every value of the expression between these, for none, or neither."""
        if self.relation == ">=":
            return True if low >= 0 else False if high < 0 else None
        return None if low <= 0 <= high and low != high else (low == high == 0) == (self.relation == "==")

    def holds(self, sizes: Sequence[int]) -> bool:
        try:
            value = value_of(self.expression, sizes)
        except ZeroDivisionError:  # an earlier condition rules these sizes out
            return False
        return bool(self.within(value, value))

    def spelled(self, names: Sequence[str]) -> str:
        constant = dict(terms_of(self.expression)).get((), 0)
        sign = -1 if terms_of(self.expression)[0][1] < 0 else 1
        relation = "<=" if (self.relation, sign) == (">=", -1) else self.relation
        return f"{spelled((self.expression - constant) * sign, names)} {relation} {-constant * sign}"


@dataclasses.dataclass(frozen=True, eq=False)
class Facts:
    ranges: Ranges
    values: tuple[Integer, ...]  # of each variable: itself, or what it is known to equal
    conditions: tuple[Condition, ...] = ()
    beyond_ranges: tuple[Condition, ...] = ()  # those of them that say more than the ranges and values do

    @staticmethod
    def about(count: int) -> Facts:
        return Facts(((0, LONGEST),) * count, tuple(map(variable, range(count))))

    def simplified(self, x: Integer) -> Integer:
        return x if isinstance(x, int) else _simplified(self, x)

    def decides(self, condition: Condition) -> bool | None:
        """None if it cannot tell."""
        return _decision(self, condition)

    def given(self, condition: Condition) -> Facts:
        return _given(self, condition)

    def at(self, values: Sequence[int]) -> Facts:
        """Given that every variable has its value among these."""
        sizes = tuple(values[: len(self.values)])
        free = [index for index, value in enumerate(self.values) if value == variable(index)]
        pins = [Condition(variable(index) - sizes[index], "==") for index in free]
        return Facts(tuple(zip(sizes, sizes, strict=True)), sizes, (*self.conditions, *pins))

    def example(self, near: Sequence[int]) -> list[int] | None:
        """Sizes that meet all the conditions, with few changed from `near`. None if a search finds none."""
        start = [min(max(size, low), high) for size, (low, high) in zip(near, self.ranges, strict=True)]
        free = sorted({index for value in self.values for index in variables_in(value)})
        for count, reach in _SEARCH:
            for chosen in itertools.combinations(free, count):
                for tried in itertools.product(
                    *[_candidates(start[index], *self.ranges[index], reach) for index in chosen]
                ):
                    sizes = list((dict(enumerate(start)) | dict(zip(chosen, tried, strict=True))).values())
                    if self._admits(sizes):
                        return [value_of(value, sizes) for value in self.values]
        return None

    def _admits(self, free: Sequence[int]) -> bool:
        try:
            sizes = [value_of(value, free) for value in self.values]
        except ZeroDivisionError:
            return False
        return min(sizes) >= 0 and all(condition.holds(sizes) for condition in reversed(self.conditions))


@functools.lru_cache(maxsize=1024)  # the plans of a Program's steps start from the same facts, and ask alike
def _given(facts: Facts, condition: Condition) -> Facts:
    x, values, ranges = facts.simplified(condition.expression), facts.values, facts.ranges
    for index in sorted(set(variables_in(x)), reverse=True):
        ranges = _narrowed(ranges, index, Condition(x, condition.relation))
        low, high = ranges[index]
        found = low if low == high else _solved(x, index) if condition.relation == "==" else None
        if found is not None:
            replaced = [found if each == index else variable(each) for each in range(len(values))]
            values, x = tuple([value_of(value, replaced) for value in values]), value_of(x, replaced)
            for other in set(variables_in(found)):  # what was known of the one holds for the other
                for limit in (found - low, high - found):
                    ranges = _narrowed(ranges, other, Condition(limit, ">="))
    bare = Facts(ranges, values)
    beyond = [each for each in (*facts.beyond_ranges, condition) if not bare.decides(each)]
    return Facts(ranges, values, (*facts.conditions, condition), tuple(beyond))


def _candidates(start: int, low: int, high: int, reach: int) -> Iterator[int]:
    powers = [2**power for power in range(5, 31)] if reach > 32 else []
    sizes = (*range(start + 1, start + reach), *range(low + reach, low - 1, -1), *powers)
    return (size for size in dict.fromkeys(sizes) if low <= size <= high)


@functools.lru_cache(maxsize=4096)
def _simplified(facts: Facts, x: Integer) -> Integer:
    def value(atom: Atom) -> Integer:
        match atom:
            case Variable(index):
                return facts.values[index]
            case Positive(inner):
                return positive(facts.simplified(inner), facts.ranges)
        return facts.simplified(atom.numerator) // (facts.simplified(atom.divisor) or 1)

    assert not isinstance(x, int)
    found = x.with_atoms(value)
    low, high = bounds(found, facts.ranges)
    return low if low == high else found


@functools.lru_cache(maxsize=4096)
def _decision(facts: Facts, condition: Condition) -> bool | None:
    x = facts.simplified(condition.expression)
    low, high = bounds(x, facts.ranges)
    if (answer := condition.within(low, high)) is not None:
        return answer
    for known in facts.beyond_ranges:
        y = facts.simplified(known.expression)
        if isinstance(y, int):
            continue
        ratio = exact_quotient(x, y)
        if known.relation == "==" and ratio is not None:
            return condition.within(0, 0)
        is_nonzero = known.relation == "!=" and ratio is not None and not _may_be_zero(ratio, facts.ranges)
        if is_nonzero and condition.relation != ">=":
            return condition.relation == "!="
        for at_least_zero in [y] if known.relation == ">=" else [y, -y] if known.relation == "==" else []:
            low = max(low, lowest(x - at_least_zero, facts.ranges))
            high = min(high, -lowest(-x - at_least_zero, facts.ranges))
    return condition.within(low, high)


def _may_be_zero(x: Integer, ranges: Ranges) -> bool:
    low, high = bounds(x, ranges)
    return low <= 0 <= high


def _solved(x: Integer, index: int) -> Integer | None:
    """The value of one variable that makes x zero, if that takes no division."""
    scale = dict(terms_of(x)).get((Variable(index),), 0)
    rest = x - scale * variable(index)
    is_plain = not any(isinstance(atom, Quotient | Positive) for atom in atoms_of(rest))
    return exact_quotient(-rest, scale) if scale and is_plain and index not in variables_in(rest) else None


def _narrowed(ranges: Ranges, index: int, condition: Condition) -> Ranges:
    """Cut from each end of one variable's range the values for which the condition cannot hold."""

    def with_range(low: int, high: int) -> Ranges:
        return (*ranges[:index], (low, high), *ranges[index + 1 :])

    def ruled_out(end: int, direction: int) -> int:
        """How many values from this end on, by doubling and then halving."""
        count, step, is_growing = 0, 1, True
        while step:
            part = with_range(*sorted([end, end + direction * (count + step - 1)]))
            fails = count + step <= high - low and condition.within(*bounds(condition.expression, part)) is False
            count, is_growing = count + step * fails, is_growing and fails
            step = 2 * step if is_growing else step // 2
        return count

    low, high = ranges[index]
    low += ruled_out(low, 1)
    return with_range(low, high - ruled_out(high, -1))


@functools.lru_cache(maxsize=4096)
def comparison(difference: Integer, relation: str) -> Condition:
    """With any common factor taken out, so that 4 * n >= 1 is n >= 1."""
    common = math.gcd(*[coefficient for factors, coefficient in terms_of(difference) if factors or relation != ">="])
    return Condition(difference // common if common > 1 else difference, relation)
