"""Where data lives.

Ops run on one device, the target. A tensor's data goes there when an op first needs it, so tensors that were made
earlier, or by a data pipeline, follow by themselves. Only a tensor that the user moved elsewhere stays put: it is
*parked*, and its Spec names its device.
"""

from __future__ import annotations

import os
from typing import Any

from sporo._core.backend.plans import Plan, forget_plans, plans, unchanged
from sporo._core.base import check
from sporo._core.base.settings import settings
from sporo._core.primitives.move import Move
from sporo._core.tensor.device_buffer import resident
from sporo._core.tensor.spec import Spec
from sporo._core.tensor.value import Value

_gpus: dict[int, Any] = {}


def gpu(number: int) -> Any:
    """A GPU by its number. The first call imports CuPy. The error says what is missing."""
    if number not in _gpus:
        from sporo._core.backend.cuda import Device

        _gpus[number] = Device(number)
        settings.uses_gpus = True
    return _gpus[number]


def choose_target(device: Any) -> None:
    """Run ops on a GPU from now on, or with None on the CPU."""
    if device is not settings.gpu:
        if settings.gpu is not None:
            settings.gpu.synchronize()
        _switch(device)


def _switch(device: Any) -> None:
    settings.gpu = device
    forget_plans()
    settings.invalidate_programs()


def _leave_gpus() -> None:
    """CUDA does not survive a fork, so a data worker computes on the CPU."""
    for device in _gpus.values():
        device.is_lost = True
    if settings.gpu is not None:
        _switch(None)


os.register_at_fork(after_in_child=_leave_gpus)


def place_named(name: Any) -> str | None:
    """A user's name for a device, as a Spec's `device`."""
    kind, colon, number = str(name).upper().partition(":")
    if kind == "CPU":
        full_name = "CPU"
    elif kind in ("GPU", "CUDA") and (number.isdecimal() or not colon):
        full_name = gpu(int(number) if colon else getattr(settings.gpu, "number", 0)).name
    else:
        raise check.error(ValueError, f"the device {name!r} is not available; sporo runs on 'CPU' and 'GPU'.")
    return None if full_name == settings.target else full_name


def brought(value: Value) -> Value:
    """The Value with its data on the target. It moves for good, unless something outside shares the old memory."""
    buffer = value.buffer
    if value.spec.device is not None or (local := resident(buffer, settings.gpu)) is buffer:
        return value
    if buffer.shared:
        return Value(value.spec, local)
    value.buffer = local
    return value


@plans(Move, unchanged)
@plans(Move, unchanged, "GPU")
def plan_move(move: Move, x: Spec) -> Plan:
    name = move.device or settings.target
    device = None if name == "CPU" else gpu(int(name.partition(":")[2]))

    def run(buffer: Any) -> Any:
        local = resident(buffer, device)
        return buffer.copy() if local is buffer else local

    return Plan(move.infer(x), run)
