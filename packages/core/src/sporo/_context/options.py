"""Process-wide options, behind `sporo.context`."""

from __future__ import annotations

__role__ = "options"

import os
import re
from collections.abc import Callable
from typing import Any

from sporo import _native
from sporo._core.backend.devices import choose_target, gpu
from sporo._core.backend.plans import forget_plans
from sporo._core.base.settings import settings
from sporo._core.graph.numerics import check_numerics

GRAPH_MODE, PYNATIVE_MODE = 0, 1
STRICT, COMPATIBLE, LAX = 0, 1, 2

# Options that tune MindSpore's compiler or devices, and change no result. They are remembered, and do nothing here.
_HINTS: dict[str, Any] = {
    "ascend_config": None,
    "compile_cache_path": "",
    "disable_format_transform": False,
    "enable_compile_cache": False,
    "enable_graph_kernel": False,
    "exec_order": "",
    "graph_kernel_flags": "",
    "inter_op_parallel_num": 0,
    "jit_config": {},
    "jit_syntax_level": LAX,
    "max_call_depth": 1000,
    "mempool_block_size": 1.0,
    "op_timeout": 900,
    "pynative_synchronize": False,
    "save_graphs_path": ".",
    "variable_memory_max_size": 0.0,
}
_SIZES = ("max_device_memory", "mempool_block_size", "variable_memory_max_size")
_options: dict[str, Any] = _HINTS | {
    "mode": PYNATIVE_MODE,
    "device_target": "CPU",
    "device_id": None,  # what DEVICE_ID says, or 0
    "gpu_config": None,
    "max_device_memory": 1024.0,
    "deterministic": "OFF",
    "memory_optimize_level": 0,
    "enable_parallel": True,
    "runtime_num_threads": None,  # all the cores that the process may use
    "check_graphs": False,
    "check_numerics": False,
    "save_graphs": False,
    "winograd": True,
}


def _one_of(*allowed: Any, advice: str = "") -> Callable[[str, Any], Any]:
    def checked(key: str, value: Any) -> Any:
        if value not in allowed:
            raise ValueError(f"set_context: {key} must be {' or '.join(map(repr, allowed))}, not {value!r}.{advice}")
        return value

    return checked


def _thread_count(key: str, value: Any) -> int:
    if type(value) is not int or not 1 <= value <= 4096:
        raise ValueError(f"set_context: {key} must be an int from 1 to 4096, not {value!r}.")
    return value


def _device_number(key: str, value: Any) -> int:
    if type(value) is not int or value < 0:
        raise ValueError(f"set_context: {key} must be an int from 0 up, not {value!r}.")
    return value


def _gpu_config(key: str, value: Any) -> dict[str, Any] | None:
    if not isinstance(value, dict | None):
        raise ValueError(f"set_context: {key} must be a dict, not {value!r}.")
    for switch in ("matmul_allow_tf32", "conv_allow_tf32"):
        _one_of(True, False)(switch, (value or {}).get(switch, False))
    return value and (_options[key] or {}) | value


def _gigabytes(key: str, value: Any) -> float:
    if not isinstance(value, str) or not re.fullmatch(r"\d+(\.\d+)?GB", value):
        raise ValueError(f"set_context: {key} must be a size such as '4GB', not {value!r}.")
    return float(value[:-2])


_CHECKS: dict[str, Callable[[str, Any], Any]] = {
    "mode": _one_of(GRAPH_MODE, PYNATIVE_MODE, advice=" Use ms.GRAPH_MODE or ms.PYNATIVE_MODE."),
    "device_target": _one_of("CPU", "GPU"),
    "device_id": _device_number,
    "gpu_config": _gpu_config,
    "deterministic": _one_of("ON", "OFF"),
    "memory_optimize_level": lambda key, value: int(_one_of("O0", "O1")(key, value)[1]),
    "enable_parallel": _one_of(True, False),
    "runtime_num_threads": _thread_count,
    "check_graphs": _one_of(True, False),
    "check_numerics": _one_of(True, False),
    "winograd": _one_of(True, False),
    "save_graphs": _one_of(False, advice=" To see a Program, call explain(*args) on a jit function."),
    **dict.fromkeys(_SIZES, _gigabytes),
}


def known_key(caller: str, key: str, options: dict[str, Any]) -> str:
    if key not in options:
        from difflib import get_close_matches

        closest = get_close_matches(key, options, n=1, cutoff=0)[0]
        raise ValueError(f"{caller}: there is no option {key!r}. The closest is {closest!r}.")
    return key


def _canonical(caller: str, key: str) -> str:
    return "runtime_num_threads" if known_key(caller, key, _options | {"thread_num": None}) == "thread_num" else key


def set_context(**kwargs: Any) -> None:
    """Set options for the whole process. If any is wrong, none is set.

    - `mode`: `GRAPH_MODE` compiles Cells and gradient functions; `PYNATIVE_MODE`, the default, runs op by op.
    - `thread_num` or `runtime_num_threads`: the size of the CPU thread pool. `enable_parallel=False` means one thread.
    - `memory_optimize_level`: "O1" recomputes cheap element-wise values to shrink a Program's arena.
    - `check_graphs`: trace every call of a compiled function, and fail if a replay would have differed.
    - `check_numerics`: run op by op, and raise a FloatingPointError with the op, the layer and the line of the first
      NaN or infinity.
    - `winograd`: False makes every 3x3 convolution direct, which is slower and rounds less.
    - `device_target` ("CPU" or "GPU") and `device_id`: see `set_device`.
    - `deterministic`: "ON" makes a GPU add in a fixed order, which is slower. The CPU always does.
    - `max_device_memory`: the most that may be taken of a GPU's memory, such as "8GB".
    - `gpu_config`: its `matmul_allow_tf32` (False) and `conv_allow_tf32` (True) let tensor cores round float32 operands
      to 10 bits.

    >>> ms.set_context(mode=ms.GRAPH_MODE)
    >>> ms.get_context("mode") == ms.GRAPH_MODE
    True
    >>> ms.set_context(mode=ms.PYNATIVE_MODE)
    """
    changes = {_canonical("set_context", key): value for key, value in kwargs.items()}
    changes = {key: _CHECKS[key](key, value) if key in _CHECKS else value for key, value in changes.items()}
    if not changes.keys().isdisjoint(("device_target", "device_id")):
        _choose_device(changes)
    _options.update(changes)
    settings.max_device_memory = max(int(_options["max_device_memory"] * 2**30), 1)
    settings.graph_mode, settings.check_graphs = _options["mode"] == GRAPH_MODE, _options["check_graphs"]
    check_numerics(_options["check_numerics"])
    if settings.recompute_cheap_values != bool(_options["memory_optimize_level"]):
        settings.recompute_cheap_values = not settings.recompute_cheap_values
        settings.invalidate_programs()
    for name, value in _read_by_planners().items():
        if getattr(settings, name) != value:
            setattr(settings, name, value)
            forget_plans()
            settings.invalidate_programs()
    if not changes.keys().isdisjoint(("runtime_num_threads", "enable_parallel")):
        _native.set_thread_count(get_context("thread_num") if _options["enable_parallel"] else 1)


def _choose_device(changes: dict[str, Any]) -> None:
    """A number that comes before the target "GPU" waits for it."""
    if changes.get("device_target") == "CPU" and changes.get("device_id"):
        raise ValueError(f"set_context: device_id must be 0, not {changes['device_id']}. The CPU is one device.")
    options = _options | changes
    if options["device_target"] == "GPU" and options["device_id"] is None:
        given = os.environ.get("DEVICE_ID", "0").strip()
        options["device_id"] = _device_number("DEVICE_ID", int(given) if given.isdecimal() else given)
    choose_target(gpu(options["device_id"]) if options["device_target"] == "GPU" else None)


def _read_by_planners() -> dict[str, bool]:
    precision = _options["gpu_config"] or {}
    return {
        "winograd": _options["winograd"],
        "deterministic": _options["deterministic"] == "ON",
        "matmul_allows_tf32": precision.get("matmul_allow_tf32", False),
        "conv_allows_tf32": precision.get("conv_allow_tf32", True),
    }


def get_context(attr_key: str) -> Any:
    """The present value of the option of `set_context` that `attr_key` names.

    >>> ms.get_context("mode") == ms.PYNATIVE_MODE
    True
    """
    key = _canonical("get_context", attr_key)
    if key in ("device_target", "device_id"):
        return get_current_device()[key == "device_id"]
    return _native.available_cores() if key == "runtime_num_threads" and _options[key] is None else _options[key]


def set_device(device_target: str, device_id: int | None = None) -> None:
    """Choose where ops run, for the whole process: "CPU", or "GPU" and its number.

    Without a number, the GPU is the one that was named before, or by the variable DEVICE_ID, or else the first.
    Existing tensors follow when they are next used.

    >>> ms.set_device("CPU")
    >>> ops.ones(2).device
    'CPU'
    """
    set_context(device_target=device_target, **({} if device_id is None else {"device_id": device_id}))


def get_current_device() -> tuple[str, int]:
    """Where ops run: ("CPU", 0), or "GPU" and its number."""
    return ("CPU", 0) if settings.gpu is None else ("GPU", settings.gpu.number)


def set_deterministic(deterministic: bool) -> None:
    """Ask for results that are the same, bit for bit, in every run.

    The CPU always gives them. A GPU must add in a fixed order for that, which is slower.

    >>> ms.set_deterministic(True)
    >>> ms.get_context("deterministic")
    'ON'
    >>> ms.set_deterministic(False)
    """
    if not isinstance(deterministic, bool):
        raise TypeError(f"set_deterministic: expected a bool, not {deterministic!r}.")
    set_context(deterministic="ON" if deterministic else "OFF")


def default_threads_to(count: int) -> None:
    """Set the size of the thread pool, unless the program has chosen one."""
    if _options["runtime_num_threads"] is None:
        set_context(runtime_num_threads=count)
