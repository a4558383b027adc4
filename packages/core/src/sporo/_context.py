"""Process-wide options, behind `sporo.context`."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from sporo import _native
from sporo._core.backend.plans import forget_plans
from sporo._core.base.settings import settings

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
    "gpu_config": None,
    "graph_kernel_flags": "",
    "inter_op_parallel_num": 0,
    "jit_config": {},
    "jit_syntax_level": LAX,
    "max_call_depth": 1000,
    "max_device_memory": 1024.0,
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
    "device_id": 0,
    "deterministic": "OFF",
    "memory_optimize_level": 0,
    "enable_parallel": True,
    "runtime_num_threads": None,  # all the cores that the process may use
    "check_graphs": False,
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


def _gigabytes(key: str, value: Any) -> float:
    if not isinstance(value, str) or not re.fullmatch(r"\d+(\.\d+)?GB", value):
        raise ValueError(f"set_context: {key} must be a size such as '4GB', not {value!r}.")
    return float(value[:-2])


_CHECKS: dict[str, Callable[[str, Any], Any]] = {
    "mode": _one_of(GRAPH_MODE, PYNATIVE_MODE, advice=" Use ms.GRAPH_MODE or ms.PYNATIVE_MODE."),
    "device_target": _one_of("CPU", advice=" sporo has no other back end yet."),
    "device_id": _one_of(0, advice=" The CPU is one device."),
    "deterministic": _one_of("ON", "OFF"),
    "memory_optimize_level": lambda key, value: int(_one_of("O0", "O1")(key, value)[1]),
    "enable_parallel": _one_of(True, False),
    "runtime_num_threads": _thread_count,
    "check_graphs": _one_of(True, False),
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
    - `winograd`: False makes every 3x3 convolution direct, which is slower and rounds less.
    - `device_target` ("CPU"), `device_id` (0) and `deterministic` (results always are).
    """
    changes = {_canonical("set_context", key): value for key, value in kwargs.items()}
    _options.update({key: _CHECKS[key](key, value) if key in _CHECKS else value for key, value in changes.items()})
    settings.graph_mode, settings.check_graphs = _options["mode"] == GRAPH_MODE, _options["check_graphs"]
    if settings.recompute_cheap_values != bool(_options["memory_optimize_level"]):
        settings.recompute_cheap_values = not settings.recompute_cheap_values
        settings.invalidate_programs()
    if settings.winograd != _options["winograd"]:
        settings.winograd = not settings.winograd
        forget_plans()
        settings.invalidate_programs()
    if not changes.keys().isdisjoint(("runtime_num_threads", "enable_parallel")):
        _native.set_thread_count(get_context("thread_num") if _options["enable_parallel"] else 1)


def get_context(attr_key: str) -> Any:
    """The value of an option of `set_context`."""
    key = _canonical("get_context", attr_key)
    return _native.available_cores() if key == "runtime_num_threads" and _options[key] is None else _options[key]


def set_device(device_target: str, device_id: int | None = None) -> None:
    """Choose where tensors live. "CPU" is the only device."""
    set_context(device_target=device_target, device_id=device_id or 0)


def set_deterministic(deterministic: bool) -> None:
    """Ask for the same bits in every run. On CPU, results always are the same, whatever the thread count."""
    if not isinstance(deterministic, bool):
        raise TypeError(f"set_deterministic: expected a bool, not {deterministic!r}.")
    set_context(deterministic="ON" if deterministic else "OFF")
