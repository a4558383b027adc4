"""The bottom layer, which computes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from sporo import _native
from sporo._core.backend.devices import brought
from sporo._core.backend.plans import Plan, Specs, plan_for
from sporo._core.backend.timing import timed
from sporo._core.base import check
from sporo._core.dispatch.layers import Hooks, Layer, state
from sporo._core.dispatch.primitive import Primitive
from sporo._core.tensor.box import Box
from sporo._core.tensor.device_buffer import STORAGE, copy_into
from sporo._core.tensor.value import Value


def _profiled(primitive: Primitive, specs: Specs, plan: Plan, buffers: Sequence[Any], into: Any = None) -> Any:
    if into:
        return timed(primitive, specs, state.scope, into, *buffers)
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


_native.connect(Plan=Plan)
_native.connect(plan_for=plan_for, brought=brought, profiled=_profiled, explained=_explained, copy_into=copy_into)


class Eager(Layer):
    is_bottom = True

    apply = staticmethod(_native.compute)  # type: ignore[assignment]
    write = staticmethod(_native.write)  # type: ignore[assignment]
    update_in_place = staticmethod(_native.overwrite)  # type: ignore[assignment]

    def read(self, tensor: Box) -> Value:
        return tensor._value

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
