"""Casting a weight once for all its uses in a call, as in a loop over time steps. A Program does so by itself."""

from __future__ import annotations

from typing import Any

from sporo._core.extension import Buffer, Convert, Gradients, Layer, Primitive, Spec, Value

__role__ = "engine"


class Recalled(Primitive):
    """A weight's earlier cast, and the weight. Each use has its own gradient, so those add up in float32."""

    dims = "*,*->*"
    reads = ""
    is_alias = True

    def infer(self, cast: Spec, weight: Spec) -> Spec:
        return cast

    def vjp(self, grad: Any, out: Any, cast: Any, weight: Any) -> Gradients:
        return None, grad


class NarrowedWeights:
    def __init__(self) -> None:
        # By the id of a weight's buffer, which its transposes share. The entry's Value keeps that id taken.
        self._casts: dict[tuple[int, Spec, Spec], tuple[Value, Value | None]] = {}

    def cast(self, weight: Value, spec: Spec, layer: Layer) -> Value:
        key = id(weight.buffer), weight.spec, spec
        if (earlier := self._casts.get(key)) and earlier[1] is not None:
            return layer.apply(Recalled(), (earlier[1], weight))
        cast: Value = layer.apply(Convert(spec), (weight,))
        if type(weight.buffer) is type(cast.buffer) is Buffer:
            # With no tape, keeping every cast would hold a second copy of the whole network.
            self._casts[key] = weight, Value(spec, cast.buffer) if earlier or layer.has_tape else None
        return cast
