"""Zeros that stand for no gradient at all.

PyNative skips the steps of a branch that was not taken, or of a turn whose result is not used. A graph's shapes cannot
depend on that, so its branches and loops pass zeros there. Times an infinite slope, those must not become NaN.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from sporo._core.dispatch.primitive import Gradients, PerOperand, Primitive
from sporo._core.primitives.elementwise import Elementwise, add, eq, ne, neg, sub, where
from sporo._core.tensor.box import Tensor


class _KeepingZeros(Primitive):
    step: Elementwise

    def vjp(self, *arguments: Any) -> Gradients:
        return PerOperand([rule and functools.partial(_kept, rule) for rule in self.step.derivatives])


def _kept(rule: Callable[..., Tensor | None], grad: Tensor, *others: Any) -> Tensor | None:
    """Only a NaN is replaced, so that the result's own derivatives stay as they are."""
    result = rule(grad, *others)
    return None if result is None else where(eq(grad, 0) & ne(result, result), 0, result)


def keeping_zeros(primitive: Primitive) -> Primitive:
    """What has the primitive's gradients, except that a zero stays zero."""
    has_slope = isinstance(primitive, Elementwise) and primitive not in (add, sub, neg, where)
    return _KeepingZeros(primitive) if has_slope else primitive  # type: ignore[arg-type]
