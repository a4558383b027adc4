"""The bottom layer, which computes."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from sporo import _native
from sporo._core.backend.devices import brought
from sporo._core.backend.plans import Plan, Specs, plan_for
from sporo._core.backend.timing import timed
from sporo._core.base import check
from sporo._core.base.settings import settings
from sporo._core.dispatch.layers import Hooks, Layer, state
from sporo._core.dispatch.primitive import Primitive
from sporo._core.tensor.box import Box, is_sole_owner
from sporo._core.tensor.device_buffer import STORAGE, copy_into
from sporo._core.tensor.value import Value


def _profiled(primitive: Primitive, specs: Specs, plan: Plan, buffers: Sequence[Any]) -> Any:
    if plan.expansion or plan.in_steps or primitive.is_alias:  # an expansion's own kernels are timed
        return (plan.in_steps or plan.run)(*buffers)
    return timed(primitive, specs, state.scope, plan.run, *buffers)


def _explained(error: BaseException, values: Sequence[Value]) -> BaseException:
    """What to raise for an error in planning or in a kernel."""
    if isinstance(error, IndexError | ZeroDivisionError | MemoryError | OverflowError):
        return check.named(error)
    has_data = all(value.spec.weak or isinstance(value.buffer, (*STORAGE, np.ndarray)) for value in values)
    if isinstance(error, TypeError) and not has_data:
        return check.error(TypeError, "a tensor from inside jit or vmap was used outside it, or on another thread.")
    return error


_native.connect(plan_for=plan_for, brought=brought, profiled=_profiled, explained=_explained)


class Eager(Layer):
    is_bottom = True

    apply = staticmethod(_native.compute)  # type: ignore[assignment]

    def read(self, tensor: Box) -> Value:
        return tensor._value

    def write(self, tensor: Box, value: Value) -> None:
        old = tensor._value.buffer
        is_shared = type(old) in STORAGE and old.shared and sys.getrefcount(tensor._value) == 2
        if is_shared and type(value.buffer) in STORAGE:  # arrays over the old memory must see the write
            copy_into(old, value.buffer)
            value.buffer = old
        tensor._value = value
        tensor._link = None

    def update_in_place(self, tensor: Box, primitive: Primitive, others: Sequence[Value]) -> bool:
        if tensor._link is not None or not is_sole_owner(tensor):
            return False
        if any(getattr(other.buffer, "shared", False) for other in others):
            return False  # through NumPy, an operand may overlap the target
        if settings.uses_gpus and any(brought(value) is not value for value in (tensor._value, *others)):
            return False
        spec, buffer = tensor._value.spec, tensor._value.buffer
        specs = spec, *[other.spec for other in others]
        plan = plan_for(primitive, specs)
        if plan.kernel is None or plan.outputs is not spec:
            return False
        try:
            buffers = buffer, *[other.buffer for other in others], buffer
            timed(primitive, specs, state.scope, plan.kernel.into, *buffers)
        except IndexError as error:
            raise check.named(error) from None
        tensor._value = Value(spec, buffer)
        return True

    def constant(self, value: Value) -> Value:
        return value

    def concrete(self, value: Value) -> Value:
        return value

    def tracks(self, value: Value) -> bool:
        return False

    def missed(self, source: Value, derived: Value) -> bool:
        return False

    def join(self, source: Value, twin: Value) -> None:
        pass

    def add_hooks(self, value: Value, hooks: Hooks) -> None:
        pass

    def note_effect(self, what: str) -> None:
        pass
