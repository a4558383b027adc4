"""The options of parallel training. In a group of one process, every mode trains as STAND_ALONE does."""

from __future__ import annotations

from typing import Any

from sporo._context import known_key


class ParallelMode:
    """The values of the option `parallel_mode`."""

    STAND_ALONE = "stand_alone"
    DATA_PARALLEL = "data_parallel"
    HYBRID_PARALLEL = "hybrid_parallel"
    SEMI_AUTO_PARALLEL = "semi_auto_parallel"
    AUTO_PARALLEL = "auto_parallel"
    MODE_LIST = (STAND_ALONE, DATA_PARALLEL, HYBRID_PARALLEL, SEMI_AUTO_PARALLEL, AUTO_PARALLEL)


_DEFAULTS: dict[str, Any] = {
    "parallel_mode": ParallelMode.STAND_ALONE,
    "device_num": 1,
    "global_rank": 0,
    "pipeline_stages": 1,
    "gradients_mean": False,
    "gradient_fp32_sync": True,
    "parameter_broadcast": False,
    "enable_parallel_optimizer": False,
    "full_batch": False,
    "search_mode": "recursive_programming",
    "all_reduce_fusion_config": [],
}
_ALLOWED = {"parallel_mode": ParallelMode.MODE_LIST, "device_num": (1,), "global_rank": (0,), "pipeline_stages": (1,)}
_options = dict(_DEFAULTS)


def set_auto_parallel_context(**kwargs: Any) -> None:
    """Set options of parallel training. sporo runs one process, so `device_num` must be 1."""
    for key, value in kwargs.items():
        allowed = _ALLOWED.get(known_key("set_auto_parallel_context", key, _options), (value,))
        if value not in allowed:
            raise ValueError(
                f"set_auto_parallel_context: in one process, {key} must be among {allowed}, not {value!r}."
            )
    _options.update(kwargs)


def get_auto_parallel_context(attr_key: str) -> Any:
    """The value of an option of `set_auto_parallel_context`."""
    return _options[known_key("get_auto_parallel_context", attr_key, _options)]


def reset_auto_parallel_context() -> None:
    """Give every option of `set_auto_parallel_context` its default again."""
    _options.update(_DEFAULTS)
