"""The evaluation loss of a function of the user's, found by watching what it sums and what it divides by."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from sporo import ops
from sporo._core.extension import Layer, Primitive, Value, operand_of, read, tree
from sporo._core.extension import elementwise as E


class Term(NamedTuple):
    """One addend of a loss. Its `weight` is what its sum was divided by, and 0 if that sum was over nothing."""

    amount: float
    weight: float = 1.0
    is_divided: bool = False

    def times(self, factor: float) -> Term:
        return Term(self.amount * factor, self.weight / abs(factor) if factor else 0.0, self.is_divided)


def _number(value: Value) -> float:
    return float(operand_of(value))


class _Scalars(Layer):
    """Notes how each single number is made."""

    can_compile = False

    def __init__(self) -> None:
        self.made: dict[Value, tuple[Primitive, Sequence[Value]]] = {}
        self.sums: dict[Value, set[Value]] = {}  # those that each is made from

    def apply(self, primitive: Primitive, values: Sequence[Value]) -> Any:
        out = self.below.apply(primitive, values)
        if type(out) is Value and out.spec.size == 1:
            if primitive.name == "reduce_sum":
                self.sums[out] = {out}
            elif sums := {found for each in values for found in self.sums.get(each, ())}:
                self.made[out], self.sums[out] = (primitive, values), sums
        return out

    def terms(self, value: Value) -> list[Term]:
        primitive, values = self.made.get(value, (None, ()))
        if primitive is not None and (primitive.is_alias or type(primitive) is E.Convert):
            return self.terms(values[0])
        if primitive in (E.add, E.sub, E.neg):
            signs = (1, 1) if primitive is E.add else (1, -1) if primitive is E.sub else (-1,)
            return [term.times(sign) for each, sign in zip(values, signs, strict=True) for term in self.terms(each)]
        if primitive is E.mul and not all(each in self.sums for each in values):
            factor, summed = sorted(values, key=self.sums.__contains__)
            return [term.times(_number(factor)) for term in self.terms(summed)]
        if primitive is E.div:
            terms, divisor = self.terms(values[0]), _number(values[1])
            counts = list(map(_number, self.sums.get(values[1], ())))  # a guard may have put 1 in the place of 0
            if not any(term.amount for term in terms) and (not divisor or (counts and not any(counts))):
                return [Term(0.0, 0.0, True)] * len(terms)
            if divisor:
                return [term.times(1 / divisor)._replace(is_divided=True) for term in terms]
        return [Term(_number(value))]


def _terms(function: Callable[..., Any], inputs: Any) -> list[Term]:
    with _Scalars() as scalars:
        loss = read(function(*inputs))
    return scalars.terms(loss)


_BY_ROWS, _BY_WEIGHT, _TOTAL = range(3)


def _way(once: Term, twice: Term) -> int:
    """How a term's batches add up, from what it is for one batch and for two copies of that batch."""
    if math.isclose(twice.weight, 2 * once.weight, rel_tol=0.01):
        return _BY_WEIGHT
    return _TOTAL if not once.is_divided and math.isclose(twice.amount, 2 * once.amount, rel_tol=0.01) else _BY_ROWS


class OwnLoss:
    """What a loss function would give for all batches as one, if it is a weighted sum of means and of sums."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.is_regular = function, True
        self.ways: list[int] = []
        self.sums: np.ndarray | None = None  # for each term and each way, a numerator and a denominator
        self.is_settled = False

    def add(self, inputs: Any, rows: int) -> None:
        if not self.is_regular:
            return
        terms = _terms(self.function, inputs)
        if not self.is_settled:
            self.is_settled = all(term.amount for term in terms)  # twice nothing tells nothing
            self.is_regular = False
            with contextlib.suppress(Exception):  # the function may take only one batch size, or loop over the rows
                doubled = tree.map_leaves(lambda x: ops.cat([x, x]) if getattr(x, "ndim", 0) else x, inputs)
                self.ways = [_way(*pair) for pair in zip(terms, _terms(self.function, doubled), strict=True)]
                self.is_regular = True
        sums = np.array([[(x.amount * rows, rows), (x.amount * x.weight, x.weight), (x.amount, 0)] for x in terms])
        self.is_regular &= self.sums is None or len(sums) == len(self.sums)
        if self.is_regular:
            self.sums = sums if self.sums is None else self.sums + sums

    def result(self) -> float | None:
        """None for a function whose terms differ from batch to batch."""
        if not self.is_regular or self.sums is None:
            return None
        chosen = [sums[way] for sums, way in zip(self.sums, self.ways, strict=True)]
        return float(sum(top / (bottom or 1) for top, bottom in chosen))
