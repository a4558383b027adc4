"""A layer that hides what it computes from every tape below it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from sporo._core.dispatch.layers import Layer
from sporo._core.dispatch.primitive import Primitive
from sporo._core.primitives.shape import stop_gradient
from sporo._core.tensor.value import Value


class NoGrad(Layer):
    view_start = stop_gradient

    def apply(self, primitive: Primitive, values: Sequence[Value]) -> Any:
        below = self.below
        return below.apply(primitive, [below.apply(stop_gradient, (x,)) if below.tracks(x) else x for x in values])

    def tracks(self, value: Value) -> bool:
        return False

    def missed(self, source: Value, derived: Value) -> bool:
        return False
