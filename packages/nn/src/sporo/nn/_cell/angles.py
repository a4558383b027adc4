"""Sines and cosines under mixed precision.

Rounding an activation changes a result a little. Rounding an angle of hundreds of radians, as a position or a time step
gives, changes its sine altogether. Which tensors are positions shows only when one reaches a sine. So each cheap step
from a value that was rounded is noted, and a sine runs those steps again in float32.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Container, Sequence
from typing import NamedTuple

from sporo import float32
from sporo._core.extension import HALVES, Convert, Layer, Primitive, Value

__role__ = "engine"

MOST_COORDINATES = 4  # of a position, which a product with a matrix of frequencies sums over
_MOST_STEPS = 32  # bounds the memory that notes keep alive


class _Step(NamedTuple):
    primitive: Primitive
    operands: Sequence[Value]
    depth: int
    result: weakref.ref[Value]  # whose death removes the note


class Roundings:
    """How the values that carry a rounding error came about, as long as they can be computed again cheaply."""

    def __init__(self) -> None:
        self.steps: dict[int, _Step] = {}  # by the result's id: a WeakKeyDictionary would slow every op

    def __del__(self) -> None:
        self.steps.clear()  # each note refers to the dict

    def note(self, primitive: Primitive, operands: Sequence[Value], out: Value, weights: Container[Value] = ()) -> None:
        """`operands` are those from before any cast. A half that is no weight and has no note is an activation."""
        steps, depth = self.steps, 0
        for operand in operands:
            if id(operand) in steps:
                depth = max(depth, steps[id(operand)].depth)
            elif operand.spec.dtype in HALVES and operand not in weights:
                return
        if depth < _MOST_STEPS and (out.spec.dtype in HALVES or (depth and out.spec.dtype is float32)):
            forget = functools.partial(steps.pop, id(out))
            steps[id(out)] = _Step(primitive, operands, depth + 1, weakref.ref(out, forget))

    def unrounded(self, angle: Value, layer: Layer) -> Value:
        """The angle in float32, as it would have been without mixed precision, if that is known."""
        if id(angle) not in self.steps:
            return angle
        exact = self._exact(angle, layer, {})
        return angle if layer.missed(angle, exact) or layer.missed(exact, angle) else exact

    def _exact(self, value: Value, layer: Layer, known: dict[Value, Value]) -> Value:
        if value in known:
            return known[value]
        widen = Convert(value.spec.as_type(float32))
        if step := self.steps.get(id(value)):
            operands = [self._exact(operand, layer, known) for operand in step.operands]
            known[value] = layer.apply(widen if type(step.primitive) is Convert else step.primitive, operands)
        else:
            known[value] = layer.apply(widen, (value,)) if value.spec.dtype in HALVES else value
        return known[value]
