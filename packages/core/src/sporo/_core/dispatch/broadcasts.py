"""Large tensors that are only broadcasts, as a sum's gradient is. Loops read their source, so most are never made."""

from __future__ import annotations

from sporo._core.dispatch.bind import bind, read
from sporo._core.dispatch.layers import outside_layers, state, unwatched
from sporo._core.dispatch.primitive import Primitive
from sporo._core.tensor.box import Box, Tensor, box
from sporo._core.tensor.spec import Spec
from sporo._core.tensor.value import Value

WORTH_WAITING = 2**15  # elements


class Broadcast:
    """The link of a tensor that is written out at its first read."""

    def __init__(self, conversion: Primitive, source: Tensor) -> None:
        self.conversion, self.source = conversion, source

    def read(self, tensor: Box) -> Value:
        with unwatched(), outside_layers():
            value = self.conversion(self.source)._value
        if tensor._link is self:  # unless another thread has been quicker
            tensor._value, tensor._link = value, None
        return read(tensor)


def lazy_broadcast(conversion: Primitive, source: Tensor, spec: Spec) -> Tensor:
    """`conversion(source)`, which gives `spec`. It waits for a read if it is large and no layer has to see it."""
    layer = state.layer
    if not layer.is_bottom or layer.has_tape or spec.size < WORTH_WAITING or source.shape == spec.shape:
        return bind(conversion, source)
    value = read(source)
    if getattr(value.buffer, "shared", False):  # NumPy could write to it meanwhile
        return bind(conversion, source)
    tensor = box(Value(spec, None))
    tensor._link = Broadcast(conversion, box(value))
    return tensor


def unbroadcast(tensor: Tensor) -> Tensor:
    """The source of a broadcast that is still waiting, or else the tensor itself."""
    return tensor._link.source if type(tensor._link) is Broadcast else tensor
