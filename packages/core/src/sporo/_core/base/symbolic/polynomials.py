"""Integers that follow from open sizes, in a normal form, so that most equal ones are written alike.

A polynomial's atoms are variables, floor divisions and `max(x, 0)`. Those two also give `%`, `min`, `max` and `abs`.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

LONGEST = 2**31 - 1  # of an open axis
Interval = tuple[int, int]
Ranges = tuple[Interval, ...]  # of the first variables; any other is between 0 and LONGEST
_STEPS = 5  # atoms that are taken out to find a tight bound. Each doubles the work


@dataclasses.dataclass(frozen=True)
class Variable:
    index: int

    def at(self, values: Sequence[Any]) -> Any:
        return values[self.index]


@dataclasses.dataclass(frozen=True)
class Quotient:
    """Rounded down. The divisor is positive."""

    numerator: Integer
    divisor: Integer

    def at(self, values: Sequence[Any]) -> Any:
        return value_of(self.numerator, values) // value_of(self.divisor, values)


@dataclasses.dataclass(frozen=True)
class Positive:
    """max(inner, 0)"""

    inner: Polynomial

    def at(self, values: Sequence[Any]) -> Any:
        return positive(self.inner.at(values))


Atom = Variable | Quotient | Positive
Term = tuple[tuple[Atom, ...], int]  # the factors, and the coefficient


class Polynomial:
    """Never a constant: arithmetic gives an int for that. Two are equal if they are written alike."""

    __slots__ = ("_hash", "terms")

    def __init__(self, terms: tuple[Term, ...]) -> None:
        self.terms, self._hash = terms, hash(terms)

    def at(self, values: Sequence[Any]) -> Any:
        """Its value, given those of the variables. They may be polynomials too."""
        return self.with_atoms(lambda atom: atom.at(values))

    def with_atoms(self, value: Callable[[Atom], Any]) -> Any:
        return sum([coefficient * math.prod(map(value, factors)) for factors, coefficient in self.terms])

    def __add__(self, other: Integer) -> Integer:
        return _sum(self, other)

    def __mul__(self, other: Integer) -> Integer:
        return _product(self, other)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Integer:
        return self * -1

    def __sub__(self, other: Integer) -> Integer:
        return self + -other

    def __rsub__(self, other: int) -> Integer:
        return -self + other

    def __floordiv__(self, other: Integer) -> Integer:
        return _quotient(self, other)

    def __rfloordiv__(self, other: int) -> Integer:
        return _quotient(other, self)

    def __eq__(self, other: object) -> bool:
        return self is other or (type(other) is Polynomial and self._hash == other._hash and self.terms == other.terms)

    def __hash__(self) -> int:
        return self._hash

    def __repr__(self) -> str:
        return spelled(self)


Integer = int | Polynomial


def variable(index: int) -> Polynomial:
    return _alone(Variable(index))


def _alone(atom: Atom) -> Polynomial:
    return Polynomial((((atom,), 1),))


def value_of(expression: Any, values: Sequence[Any]) -> Any:
    return expression if isinstance(expression, int | float) else expression.at(values)


def terms_of(x: Integer) -> tuple[Term, ...]:
    """The highest degree first, and any constant last."""
    return x.terms if isinstance(x, Polynomial) else (((), x),) if x else ()


def atoms_of(x: Integer) -> list[Atom]:
    return list(dict.fromkeys([atom for factors, _ in terms_of(x) for atom in factors]))


def variables_in(x: Integer) -> Iterator[int]:
    for atom in atoms_of(x):
        if isinstance(atom, Variable):
            yield atom.index
        else:
            yield from [index for part in vars(atom).values() for index in variables_in(part)]


@functools.lru_cache(maxsize=4096)
def _rank(atom: Atom) -> tuple[int, str]:
    """An atom comes before those inside it."""
    text = _spelled_atom(atom, ())
    return 0 if isinstance(atom, Variable) else -len(text), text


@functools.lru_cache(maxsize=4096)
def length_of(x: Polynomial) -> int:
    """About how many characters it takes to write. A coefficient past 64 bits counts for many."""
    excess = max([coefficient.bit_length() for _, coefficient in x.terms]) - 64  # a loop may double one without end
    return 16 * max(excess, 0) + sum([len(_rank(atom)[1]) for factors, _ in x.terms for atom in factors])


def _collected(terms: Iterable[Term]) -> Integer:
    sums: Counter[tuple[Atom, ...]] = Counter()
    for factors, coefficient in terms:
        sums[tuple(sorted(factors, key=_rank))] += coefficient
    kept = sorted([term for term in sums.items() if term[1]], key=lambda term: (-len(term[0]), *map(_rank, term[0])))
    return Polynomial(tuple(kept)) if kept and kept[0][0] else sums[()]


@functools.lru_cache(maxsize=4096)  # a network's layers repeat a few sums and products
def _sum(x: Polynomial, other: Integer) -> Integer:
    return _collected([*x.terms, *terms_of(other)])


@functools.lru_cache(maxsize=4096)
def _product(x: Polynomial, other: Integer) -> Integer:
    return _collected([(a + b, c * d) for a, c in x.terms for b, d in terms_of(other)])


@functools.lru_cache(maxsize=4096)
def exact_quotient(x: Integer, divisor: Integer) -> Integer | None:
    """By long division. None if that leaves a remainder."""
    (leading, scale), found = terms_of(divisor)[0], []
    while x != 0:
        factors, coefficient = terms_of(x)[0]
        if coefficient % scale or Counter(leading) - Counter(factors):
            return None
        found.append((tuple((Counter(factors) - Counter(leading)).elements()), coefficient // scale))
        x = x - _collected(found[-1:]) * divisor
    return _collected(found)


@functools.lru_cache(maxsize=4096)
def _quotient(x: Integer, divisor: Integer) -> Integer:
    if (exact := exact_quotient(x, divisor)) is not None:
        return exact
    if isinstance(divisor, Polynomial):
        return _alone(Quotient(x, divisor))
    if divisor < 0:
        return -x // -divisor
    constant = dict(terms_of(x)).get((), 0)
    whole = _collected([(factors, c // divisor) for factors, c in terms_of(x) if not factors or c % divisor == 0])
    rest = _collected([(factors, c) for factors, c in terms_of(x) if factors and c % divisor])
    if isinstance(rest, int):
        return whole
    constant %= divisor
    if rest.terms[0][1] < 0:  # rounding -x down is rounding x up
        return whole - (divisor - 1 - constant - rest) // divisor
    if (common := math.gcd(divisor, *[c for _, c in rest.terms])) > 1:
        return whole + (rest // common + constant // common) // (divisor // common)
    match rest.terms:
        case [([Quotient(numerator, int(inner))], 1)]:  # two divisions in a row are one
            return whole + (numerator + constant * inner) // (inner * divisor)
    return whole + _alone(Quotient(rest + constant, divisor))


@functools.lru_cache(maxsize=4096)
def positive(x: Integer, ranges: Ranges = ()) -> Integer:
    """max(x, 0)"""
    if isinstance(x, int):
        return max(x, 0)
    if lowest(x, ranges) >= 0:
        return x
    if lowest(-x, ranges) >= 0:
        return 0
    match x.terms:
        case [(_, coefficient), *_] if coefficient < 0:
            return x + positive(-x, ranges)
        case [([Positive(inner)], 1), ([], constant)]:  # the constant is negative, or x would not be
            return positive(inner + constant, ranges)
    return _alone(Positive(x))


@functools.lru_cache(maxsize=16384)
def _atom_interval(atom: Atom, ranges: Ranges) -> Interval:
    match atom:
        case Variable(index):
            return ranges[index] if index < len(ranges) else (0, LONGEST)
        case Positive(inner):
            low, high = bounds(inner, ranges)
            return max(low, 0), max(high, 0)
    corners = [a // max(b, 1) for a in bounds(atom.numerator, ranges) for b in bounds(atom.divisor, ranges)]
    return min(corners), max(corners)


def _interval(x: Integer, ranges: Ranges) -> Interval:
    """As if no two atoms had anything to do with each other."""
    low = high = 0
    for factors, coefficient in terms_of(x):
        ends = [coefficient]
        for atom in factors:
            ends = [a * b for a in (min(ends), max(ends)) for b in _atom_interval(atom, ranges)]
        low, high = low + min(ends), high + max(ends)
    return low, high


@functools.lru_cache(maxsize=16384)
def lowest(x: Integer, ranges: Ranges = (), steps: int = _STEPS) -> int:
    """A number that x is never below. It takes out one atom at a time, and so sees that n - n // 2 is not negative."""
    rough, atoms = _interval(x, ranges)[0], atoms_of(x)
    if not 1 < len(atoms) <= steps + 1:
        return rough
    atom = min(atoms, key=_rank)
    rest = _collected([term for term in terms_of(x) if atom not in term[0]])
    slope = exact_quotient(x - rest, _alone(atom))
    assert slope is not None
    least, most = _interval(slope, ranges)
    match atom:
        case Positive(inner):
            choices = lowest(rest, ranges, steps - 1), lowest(inner * slope + rest, ranges, steps - 1)
            return max(rough, max(choices) if least >= 0 else min(choices))
        case Quotient(numerator, int(divisor)) if least >= 0 or most <= 0:
            scaled = (numerator - (divisor - 1 if least >= 0 else 0)) * slope + rest * divisor
            return max(rough, -(-lowest(scaled, ranges, steps - 1) // divisor))
        case Quotient(numerator, Polynomial() as divisor) if type(times := exact_quotient(slope, divisor)) is int:
            multiple = numerator - (divisor - 1 if times > 0 else 0)  # as in a remainder
            return max(rough, lowest(multiple * times + rest, ranges, steps - 1))
    return max(rough, min([lowest(end * slope + rest, ranges, steps - 1) for end in _atom_interval(atom, ranges)]))


def bounds(x: Integer, ranges: Ranges = ()) -> Interval:
    return lowest(x, ranges), -lowest(-x, ranges)


def spelled(x: Integer, names: Sequence[str] = ()) -> str:
    """As Python. A variable that has no name is `n0`, `n1` and so on."""
    text = ""
    for factors, coefficient in terms_of(x):
        parts = [str(abs(coefficient))] * (abs(coefficient) != 1 or not factors)
        text += (" - " if coefficient < 0 else " + ") + " * ".join(parts + [_spelled_atom(a, names) for a in factors])
    return ("-" if text.startswith(" -") else "") + text[3:] or "0"


def _spelled_atom(atom: Atom, names: Sequence[str]) -> str:
    match atom:
        case Variable(index):
            return names[index] if names else f"n{index}"
        case Positive(inner):
            return f"max({spelled(inner, names)}, 0)"
    parts = [spelled(part, names) for part in (atom.numerator, atom.divisor)]
    return "({} // {})".format(*[f"({part})" if " " in part else part for part in parts])
