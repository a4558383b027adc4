"""The bottom layer, which computes."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from sporo._core.backend.devices import brought
from sporo._core.backend.plans import Plan, plan_for
from sporo._core.backend.timing import timed
from sporo._core.base import check
from sporo._core.base.settings import settings
from sporo._core.dispatch.layers import Hooks, Layer, state
from sporo._core.dispatch.primitive import Primitive
from sporo._core.tensor.box import Box, is_sole_owner
from sporo._core.tensor.device_buffer import STORAGE, copy_into
from sporo._core.tensor.value import Value

_new = object.__new__


def _profiled(primitive: Primitive, values: Sequence[Value]) -> tuple[Plan, Any]:
    specs, buffers = tuple([value.spec for value in values]), [value.buffer for value in values]
    plan = plan_for(primitive, specs)
    if plan.expansion is not None or primitive.is_alias:  # an expansion's own kernels are timed
        return plan, plan.run(*buffers)
    return plan, timed(primitive, specs, state.scope, plan.run, *buffers)


class Eager(Layer):
    is_bottom = True

    def apply(self, primitive: Primitive, values: Sequence[Value]) -> Any:
        # One and two operands are spelled out, because building lists costs as much as a small kernel.
        try:
            if settings.uses_gpus:
                values = list(map(brought, values))
            if settings.runs is not None:
                plan, result = _profiled(primitive, values)
            elif len(values) == 2:
                a, b = values
                plan = primitive.plans.get((a.spec, b.spec)) or plan_for(primitive, (a.spec, b.spec))
                result = plan.run(a.buffer, b.buffer)
            elif len(values) == 1:
                a = values[0]
                plan = primitive.plans.get((a.spec,)) or plan_for(primitive, (a.spec,))
                result = plan.run(a.buffer)
            else:
                plan = plan_for(primitive, tuple([value.spec for value in values]))
                result = plan.run(*[value.buffer for value in values])
        except (IndexError, ZeroDivisionError, MemoryError, OverflowError) as error:
            raise check.named(error) from None
        except TypeError:
            if any(not value.spec.weak and not isinstance(value.buffer, (*STORAGE, np.ndarray)) for value in values):
                problem = "a tensor from inside jit or vmap was used outside it, or on another thread."
                raise check.error(TypeError, problem) from None
            raise
        if type(result) is tuple:
            return tuple(map(Value, plan.outputs, result))
        out = _new(Value)  # quicker than calling the class
        out.spec, out.buffer, out.outline = plan.outputs, result, None
        return out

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
