"""A symbol gives what its number gives, at every size for which the guards hold."""

import builtins
import itertools
import math
import operator

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sporo._core.base.symbolic import polynomials
from sporo._core.base.symbolic.facts import Condition, Facts
from sporo._core.base.symbolic.numbers import Symbols, larger, smaller
from sporo._core.base.symbolic.shortcuts import below, exactly_divided, same
from sporo._core.base.symbolic.spans import sliced
from sporo._core.base.symbolic.stand_ins import opening

quick = settings(derandomize=True, deadline=None, max_examples=300)
SIZES = list(itertools.product([0, 1, 2, 3, 5, 8, 12, 101], repeat=2))
OPERATIONS = [
    *(operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, larger, smaller),
    *(operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge),
    lambda a, b: math.ceil(a / b),
    lambda a, b: math.floor(a * 0.75) - abs(b),
]
leaves = st.one_of(st.sampled_from("nm"), st.sampled_from("nm"), st.integers(-4, 9))
formulas = st.recursive(leaves, lambda inner: st.tuples(st.sampled_from(OPERATIONS), inner, inner), max_leaves=7)


def opened(*sizes):
    symbols = Symbols(sizes)
    return symbols, *[symbols.number(polynomials.variable(index)) for index in range(len(sizes))]


def evaluated(formula, n, m):
    if not isinstance(formula, tuple):
        return {"n": n, "m": m}.get(formula, formula)
    return formula[0](evaluated(formula[1], n, m), evaluated(formula[2], n, m))


def at(number, sizes):
    return polynomials.value_of(getattr(number, "_expression", number), sizes)


def admitted(symbols):
    return [sizes for sizes in SIZES if all(guard.holds(sizes) for guard in symbols.facts.conditions)]


@quick
@given(st.lists(formulas, min_size=1, max_size=3), st.sampled_from(SIZES))
def test_formulas_hold_wherever_their_guards_do(several, traced):
    symbols, n, m = opened(*traced)
    try:
        found = [evaluated(formula, n, m) for formula in several]
    except ZeroDivisionError:
        with pytest.raises(ZeroDivisionError):
            [evaluated(formula, *traced) for formula in several]
        return
    assert traced in admitted(symbols)
    for sizes in [traced] if symbols.pinned else admitted(symbols):
        for formula, number in zip(several, found, strict=True):
            simple = symbols.facts.simplified(getattr(number, "_expression", number))
            low, high = polynomials.bounds(simple, symbols.facts.ranges)
            assert low <= at(number, sizes) == at(simple, sizes) == evaluated(formula, *sizes) <= high


ends = st.one_of(st.none(), st.integers(-7, 7), st.just("m"))


@quick
@given(ends, ends, st.sampled_from([None, 1, 2, 3, -1, -2]))
def test_a_slice_takes_what_python_takes(start, stop, step):
    symbols, n, m = opened(40, 6)
    with opening(symbols):
        taken = sliced(n, slice(*[m if end == "m" else end for end in (start, stop)], step))
        parts = taken.start, taken.stop, len(taken)
    assert not symbols.pinned and not symbols.facts.conditions
    for sizes in SIZES:
        first, last, count = (at(part, sizes) for part in parts)
        want = range(sizes[0])[slice(*[sizes[1] if end == "m" else end for end in (start, stop)], step)]
        assert (range(first, last, taken.step), count) == (want, len(want))


def test_usual_identities_need_no_guard():
    symbols, n, m = opened(9, 4)
    with opening(symbols):
        assert (n + -n % 8) % 8 == 0
        assert n // 2 // 3 == n // 6
        assert -(-n // 2) == (n + 1) // 2 == n - n // 2
        assert n - min(n, 1) == max(n - 1, 0)
        assert 0 <= n - n // 2 <= n
        assert exactly_divided((n + 1) * (m + 2) * 6, 3 * (m + 2)) == 2 * n + 2
        assert exactly_divided(n * m, 2) is None
        assert not same(n, 9) and not same((n, 1), (m, 1)) and not below(n, 10) and below(n, n + m + 1)
    assert not symbols.facts.conditions and not symbols.pinned


def test_a_guard_settles_what_follows_from_it():
    symbols, n, m = opened(40, 40)
    assert (n - 3) // 2 + 1 >= 4 and n == m
    assert m > 8 and n * m != 0 and 4 * n == 4 * m
    assert [guard.spelled("nm") for guard in symbols.facts.conditions] == ["((n + 1) // 2) >= 5", "n - m == 0"]


@pytest.mark.parametrize("use", [int, float, str, hash, range, np.arange, lambda n: [0] * n, lambda n: n.bit_length()])
def test_code_that_needs_the_number_gets_it_and_pins_it(use):
    symbols, n, _ = opened(5, 6)
    assert np.all(use(n + 1) == use(6))
    assert [(str(part), file) for part, (file, _) in symbols.pinned.items()] == [("n0 + 1", __file__)]


def test_a_formula_that_keeps_growing_pins_its_sizes():
    symbols, n, m = opened(5, 6)
    want = 5
    for step in range(60):
        n, want = smaller(n + step, 2 * m - n), min(want + step, 12 - want)
    assert (n, set(map(str, symbols.pinned))) == (want, {"n0", "n1"})


def test_an_example_meets_every_condition_or_there_is_none():
    n, m = map(polynomials.variable, range(2))
    facts = Facts.about(2).given(Condition(n - 2 * m, "==")).given(Condition(m // 7 - 100_000, ">="))
    facts = facts.given(Condition(m - m // 3 * 3 - 2, "=="))
    first, second = facts.example([192, 192])
    assert (first, second % 3) == (2 * second, 2) and second >= 700_000
    assert facts.given(Condition(n - n // 2 * 2, "!=")).example([192, 192]) is None


def test_the_built_in_functions_act_as_usual_and_come_back():
    before = builtins.len, builtins.min, math.sqrt
    with pytest.raises(ValueError, match="empty"), opening(Symbols([3])):
        assert (len("abc"), min(iter([3, 1])), max(1, -2, key=abs), math.sqrt(4)) == (3, 1, -2, 2.0)
        max([])
    assert (builtins.len, builtins.min, math.sqrt) == before
