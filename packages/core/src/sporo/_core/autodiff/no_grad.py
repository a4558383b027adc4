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
        return self.below.apply(primitive, list(map(self._cut_off, values)))

    def _cut_off(self, value: Value) -> Value:
        is_traced = self.reader is not None and not value.spec.weak  # a graph may be differentiated later
        return self.below.apply(stop_gradient, (value,)) if is_traced or self.below.tracks(value) else value

    def tracks(self, value: Value) -> bool:
        return False

    def missed(self, source: Value, derived: Value) -> bool:
        return False
