"""The numbers that traced code gets in place of an open size or of a float that varies.

Arithmetic on them is remembered. A comparison of integers answers for the sizes at hand, and records a *guard* unless
its answer follows from the earlier ones. Any other use *pins* the number: the trace then holds for that value alone.
"""

from __future__ import annotations

import dataclasses
import functools
import math
import operator
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar

import numpy as np

from sporo._core.base.callsite import user_line
from sporo._core.base.library import Role, role_behind
from sporo._core.base.symbolic.facts import Condition, Facts, comparison
from sporo._core.base.symbolic.polynomials import (
    Integer,
    Polynomial,
    Variable,
    length_of,
    positive,
    value_of,
    variable,
    variables_in,
)

Line = tuple[str, int]
LONGEST_FORMULA = 1000  # characters. A loop can double one in each turn, so a longer one pins its sizes
MOST_STEPS = 100  # the same for a float
# Each guard makes the next comparison slower to decide. Past these counts, a comparison pins all the sizes instead.
MOST_GUARDS, MOST_RELATIONS = 256, 24
_NOT_OURS = Role.USERS, Role.FOREIGN
_REFLECTED = {
    np.add: "__radd__", np.subtract: "__rsub__", np.multiply: "__rmul__", np.true_divide: "__rtruediv__",
    np.floor_divide: "__rfloordiv__", np.remainder: "__rmod__", np.equal: "__eq__", np.not_equal: "__ne__",
    np.less: "__gt__", np.less_equal: "__ge__", np.greater: "__lt__", np.greater_equal: "__le__",
}  # fmt: skip


@dataclasses.dataclass(frozen=True)
class Real:
    """A float that Python computes from two others. Each is a number, a Variable, a Polynomial or a Real."""

    operation: Callable[[Any, Any], Any]
    left: Any
    right: Any

    def at(self, values: Sequence[Any]) -> Any:
        return self.operation(value_of(self.left, values), value_of(self.right, values))

    @functools.cached_property
    def steps(self) -> int:
        return 1 + sum([each.steps for each in (self.left, self.right) if isinstance(each, Real)])


def parts_of(expression: Any) -> set[Polynomial | Variable]:
    """The integers and the varying floats that a number is computed from."""
    if isinstance(expression, Real):
        return parts_of(expression.left) | parts_of(expression.right)
    return {expression} if isinstance(expression, Polynomial | Variable) else set()


def follows_sizes(expression: Any) -> bool:
    """Whether it depends on nothing but open sizes."""
    return not any(isinstance(part, Variable) for part in parts_of(expression))


class Symbols:
    """The variables of one trace: first its open sizes, and then its floats. `facts` are known from the start."""

    with_sizes: ClassVar[int] = 0  # how many traces have open sizes now, so that code which has none pays nothing

    def __init__(self, sizes: Sequence[int] = (), facts: Facts | None = None) -> None:
        self.values: list[Any] = list(sizes)  # in the call that is being traced
        self.facts = facts or Facts.about(len(sizes))
        self.pinned: dict[Integer | Variable, Line] = {}  # by the user's line that first needed the number
        self.lines: dict[Condition, Line] = {}  # of the guards
        self.pins: set[Condition] = set()  # the guards that come from pinning
        # Of floats that must not be zero, or Python would raise. In order, so that none is computed from a bad one.
        self.nonzero: list[Any] = []
        self.keys: set[Polynomial] = set()  # the sizes that have been hashed as their numbers
        self.specs: dict[Any, Any] = {}  # those that have its sizes
        self.on_guard: Callable[[Condition], None] = lambda condition: None
        self.on_comparison: Callable[[], None] = lambda: None  # also for one that needs no guard
        self.are_samples = False  # if so, their values would mean nothing in a message
        self.is_open = True  # once it is not, its numbers give way to their values

    def number(self, expression: Any) -> Any:
        if isinstance(expression, int | float):
            return expression
        if not isinstance(expression, Polynomial):
            symbol = SymbolicFloat(self, expression)
            return plain(symbol) if isinstance(expression, Real) and expression.steps > MOST_STEPS else symbol
        if length_of(expression) <= LONGEST_FORMULA:
            return SymbolicInt(self, expression)
        for index in set(variables_in(expression)):
            plain(SymbolicInt(self, variable(index)))
        return expression.at(self.values)

    def new_float(self, value: float) -> SymbolicFloat:
        self.values.append(value)
        return SymbolicFloat(self, Variable(len(self.values) - 1))

    def answer(self, condition: Condition) -> bool:
        self.on_comparison()
        known = self.facts.decides(condition)
        if known is not None:
            return known
        truth = condition.holds(self.values)
        if self._has_many_guards():
            self._pin_all()
            return truth
        guard = condition if truth else condition.negated()
        self.on_guard(guard)
        self.facts, self.lines[guard] = self.facts.given(guard), user_line()
        return truth

    def _has_many_guards(self) -> bool:
        has_many = len(self.lines) >= MOST_GUARDS or len(self.facts.beyond_ranges) >= MOST_RELATIONS
        return has_many and not self.are_samples  # an export has a limit of its own

    def _pin_all(self) -> None:
        known, line = len(self.facts.conditions), user_line()
        self.facts = self.facts.at(self.values)
        for guard in self.facts.conditions[known:]:
            self.pins.add(guard)
            self.lines[guard] = self.pinned[guard.expression] = line

    def pin(self, part: Polynomial | Variable) -> None:
        """An integer gets a guard, except in an export, which can only refuse it."""
        unknown = self.facts.simplified(part) if isinstance(part, Polynomial) else part
        if isinstance(unknown, int) or unknown in self.pinned:
            return
        self.pinned[unknown] = user_line()
        if isinstance(unknown, Polynomial) and not self.are_samples:
            self.pins.add(guard := comparison(unknown - unknown.at(self.values), "=="))
            self.answer(guard)


def _asker() -> Role:
    """The role of the code that applies a built-in function to a symbol."""
    return role_behind(sys._getframe(2))


def _binary(operation: Callable[[Any, Any], Any], rule: Callable[..., Any] | None, reflected: bool = False) -> Any:
    """`rule` takes the Symbols and both expressions, and gives the result, or None where it needs their values."""

    def method(self: Symbolic, other: Any) -> Any:
        if hasattr(type(other), "asnumpy"):  # Tensor is in a layer above this one
            return NotImplemented
        symbols, order = self._symbols, -1 if reflected else 1
        given: Any = other.item() if type(other) is np.int64 and type(self) is SymbolicInt else other
        is_twin = isinstance(given, Symbolic) and given._symbols is symbols
        if rule and symbols.is_open and (is_twin or type(given) in (int, float, bool)):
            found = rule(symbols, *[self._expression, given._expression if is_twin else given][::order])
            if found is not None:
                return symbols.number(found)
        elif operation in (operator.eq, operator.ne) and isinstance(other, str | tuple | list | slice | None):
            return NotImplemented
        return operation(*[plain(self), plain(other)][::order])

    return method


def _both_ways(operation: Callable[[Any, Any], Any], rule: Callable[..., Any] | None = None) -> tuple[Any, Any]:
    return _binary(operation, rule), _binary(operation, rule, reflected=True)


def _pinning(operation: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *others: operation(plain(self), *others)


def _are_integers(*expressions: Any) -> bool:
    return all(isinstance(each, Integer) for each in expressions)


def _is_shift(count: Any) -> bool:
    return type(count) is int and count >= 0


def _closed(operation: Callable[[Any, Any], Any]) -> tuple[Any, Any]:
    """An operation that gives an integer for two of them."""
    return _both_ways(operation, lambda _, a, b: operation(a, b) if _are_integers(a, b) else Real(operation, a, b))


def _ratio(symbols: Symbols, a: Any, b: Any) -> Real | None:
    if not (symbols.number(b) if _are_integers(b) else value_of(b, symbols.values)):
        return None  # what follows the error is for these values alone
    if isinstance(b, Real | Variable):
        symbols.nonzero.append(b)
    return Real(operator.truediv, a, b)


def _floor_ratio(symbols: Symbols, a: Any, b: Any) -> Integer | None:
    if not _are_integers(a, b):
        return None
    return a // b if symbols.number(b) > 0 else -a // -b if symbols.number(b) else None


def _remainder(symbols: Symbols, a: Any, b: Any) -> Integer | None:
    quotient = _floor_ratio(symbols, a, b)
    return None if quotient is None else a - b * quotient


def _power(symbols: Symbols, a: Any, b: Any) -> Any:
    if not isinstance(a, Polynomial) or not isinstance(b, int | float):
        return None
    if isinstance(b, int) and 0 <= b <= 8:
        return math.prod([a] * b)
    is_defined = symbols.number(a) >= (0 if b >= 0 else 1)
    return Real(operator.pow, a, b) if is_defined and (b < 0 or isinstance(b, float)) else None


def _compared(operation: Callable[[Any, Any], Any], relation: str, sign: int = 1, gap: int = 0) -> Any:
    def rule(symbols: Symbols, a: Any, b: Any) -> bool | None:
        if type(b) is float and isinstance(a, Polynomial):
            if not math.isfinite(b) or (relation != ">=" and not b.is_integer()):
                return operation(0, b)
            b = math.floor(b) if (sign > 0) == bool(gap) else math.ceil(b)
        return symbols.answer(comparison((a - b) * sign - gap, relation)) if _are_integers(a, b) else None

    return _binary(operation, rule)


class Symbolic:
    """Acts as its number. It is no subclass of int or float, because C code would then read the value unseen."""

    __slots__ = ("_expression", "_symbols")

    def __init__(self, symbols: Symbols, expression: Any) -> None:
        self._symbols, self._expression = symbols, expression

    def __getattr__(self, name: str) -> Any:
        getattr(self.__class__, name)  # asking for what a number lacks pins nothing
        return getattr(plain(self), name)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(plain(self), dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        """NumPy gets the number, which adapts to an array's type as an array of one number would not."""
        if method == "__call__" and not options and ufunc in _REFLECTED and type(operands[0]) is np.int64:
            return getattr(self, _REFLECTED[ufunc])(operands[0])  # `np.prod(shape) * n` stays open
        return getattr(ufunc, method)(*map(plain, operands), **{key: plain(each) for key, each in options.items()})

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        undispatched = getattr(function, "__wrapped__", function)
        return undispatched(*map(plain, args), **{key: plain(each) for key, each in kwargs.items()})

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.__class__, (plain(self),)

    def __neg__(self) -> Any:
        return self * -1

    def __pos__(self) -> Any:
        return self

    __add__, __radd__ = _closed(operator.add)
    __sub__, __rsub__ = _closed(operator.sub)
    __mul__, __rmul__ = _closed(operator.mul)
    __truediv__, __rtruediv__ = _both_ways(operator.truediv, _ratio)
    __floordiv__, __rfloordiv__ = _both_ways(operator.floordiv, _floor_ratio)
    __mod__, __rmod__ = _both_ways(operator.mod, _remainder)
    __pow__, __rpow__ = _both_ways(operator.pow, _power)
    __eq__, __ne__ = _compared(operator.eq, "=="), _compared(operator.ne, "!=")
    __ge__, __gt__ = _compared(operator.ge, ">="), _compared(operator.gt, ">=", gap=1)
    __le__, __lt__ = _compared(operator.le, ">=", -1), _compared(operator.lt, ">=", -1, gap=1)
    __int__, __float__, __complex__ = map(_pinning, (int, float, complex))

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> Any:
        return other // self, other % self


class SymbolicFloat(Symbolic):
    __slots__ = ()

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return float

    def _as_fraction(self) -> tuple[Any, Any] | None:
        """If it is one size over another, or a size times a float of few digits. Those round as exact fractions do."""
        symbols, fraction = self._symbols, None
        match self._expression:
            case Real(operator.truediv, a, b) if _are_integers(a, b):
                fraction = symbols.number(a), symbols.number(b)
            case Real(operator.mul, Polynomial() as a, float(b)) | Real(operator.mul, float(b), Polynomial() as a):
                if (b * 2**10).is_integer() and abs(b) < 2**10:
                    fraction = symbols.number(a) * int(b * 2**10), 2**10
        # A float holds the numerator exactly. No tensor's size is larger, so an exported file needs no check.
        return fraction if fraction and (symbols.are_samples or -(2**53) < fraction[0] < 2**53) else None

    def __floor__(self) -> Any:
        fraction = self._as_fraction()
        return fraction[0] // fraction[1] if fraction else math.floor(plain(self))

    def __ceil__(self) -> Any:
        fraction = self._as_fraction()
        return -(-fraction[0] // fraction[1]) if fraction else math.ceil(plain(self))

    __abs__, __trunc__, __round__, __hash__ = _pinning(abs), _pinning(int), _pinning(round), _pinning(hash)
    __str__, __repr__, __format__ = map(_pinning, (str, repr, format))


class SymbolicInt(Symbolic):
    __slots__ = ()

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return int

    def __abs__(self) -> Any:
        return larger(self, -self)

    def __hash__(self) -> int:
        """The engine only keys caches by a size, where a miss does no harm, unless it copies a dict of the user's."""
        symbols, expression = self._symbols, self._expression
        if symbols.is_open and expression not in symbols.keys and _asker() in (Role.ENGINE, Role.SUPPORT):
            return hash((id(symbols), expression))
        symbols.keys.add(expression)
        return hash(plain(self))

    def __repr__(self) -> str:
        return "N" if self._symbols.are_samples and _asker() not in _NOT_OURS else repr(plain(self))

    def __format__(self, format_spec: str) -> str:
        return "N" if self._symbols.are_samples and _asker() not in _NOT_OURS else format(plain(self), format_spec)

    def __round__(self, digits: int | None = None) -> Any:
        return self if not digits or digits > 0 else round(plain(self), digits)

    __floor__ = __ceil__ = __trunc__ = Symbolic.__pos__
    __index__, __invert__ = _pinning(int), _pinning(operator.invert)
    __and__, __rand__ = _both_ways(operator.and_)
    __or__, __ror__ = _both_ways(operator.or_)
    __xor__, __rxor__ = _both_ways(operator.xor)
    __lshift__, __rlshift__ = _both_ways(operator.lshift, lambda _, a, b: a * 2**b if _is_shift(b) else None)
    __rshift__, __rrshift__ = _both_ways(operator.rshift, lambda _, a, b: a // 2**b if _is_shift(b) else None)


def at_hand(value: Any) -> Any:
    """A symbol's value in the call that is being traced, for code whose result does not depend on it."""
    return value_of(value._expression, value._symbols.values) if isinstance(value, Symbolic) else value


def plain(value: Any) -> Any:
    """The number behind a symbol, which this pins; anything else as it is."""
    if not isinstance(value, Symbolic):
        return value
    if value._symbols.is_open:
        for part in parts_of(value._expression):
            value._symbols.pin(part)
    return at_hand(value)


def expression_of(value: Any) -> Any:
    """A symbol's formula; anything else as it is."""
    return value._expression if isinstance(value, Symbolic) else value


def owner_of(values: Iterable[Any]) -> Symbols | None:
    """The Symbols of the first of these that is still open."""
    return next((each._symbols for each in values if isinstance(each, Symbolic) and each._symbols.is_open), None)


def index(value: Any) -> int:
    """`operator.index`, which leaves an open size open, also one that a tensor holds."""
    if Symbols.with_sizes:
        size: Any = value.item() if hasattr(type(value), "asnumpy") and value.size == 1 else value
        if type(size) is SymbolicInt and size._symbols.is_open:
            return size  # type: ignore[return-value]
    return int(operator.index(value))


def usually(relation: Callable[[Any, Any], Any], number: Any, bound: float) -> bool:
    """`relation(number, bound)`. If that holds it pins no float, and a call for which it does not runs as Python."""
    if type(number) is SymbolicFloat and number._symbols.is_open and relation(at_hand(number), bound):
        number._symbols.nonzero.append(Real(relation, number._expression, bound))
        return True
    return bool(relation(number, bound))


def larger(a: Any, b: Any) -> Any:
    """`max` of two integers, which needs no guard."""
    gap = b - a
    if type(gap) is SymbolicInt:
        return a + gap._symbols.number(positive(gap._expression))
    return a + positive(gap) if type(gap) is Polynomial else b if gap > 0 else a


def smaller(a: Any, b: Any) -> Any:
    return -larger(-a, -b)
