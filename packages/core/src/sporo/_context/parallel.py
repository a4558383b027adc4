"""The options of parallel training, and the place where sporo-parallel registers the job that carries them out.

In a group of one process, every mode trains as STAND_ALONE does.
"""

from __future__ import annotations

__role__ = "options"

import copy
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from sporo._context.launchers import launched
from sporo._context.options import known_key
from sporo._core.base.settings import Ranks, settings
from sporo._core.dispatch.sharding import is_strategy

if TYPE_CHECKING:
    from sporo.parallel._job import Job


class ParallelMode:
    """The ways in which the ranks of a job can share training: the values of the option `parallel_mode`.

    `STAND_ALONE`, the default, shares nothing. In `DATA_PARALLEL`, each rank holds the whole model and takes its own
    part of the data. In `SEMI_AUTO_PARALLEL`, operators are also split as their `shard` calls say, and in
    `AUTO_PARALLEL` a planner chooses how to split them.

    >>> ms.get_auto_parallel_context("parallel_mode") == ms.ParallelMode.STAND_ALONE
    True
    """

    STAND_ALONE = "stand_alone"
    DATA_PARALLEL = "data_parallel"
    HYBRID_PARALLEL = "hybrid_parallel"
    SEMI_AUTO_PARALLEL = "semi_auto_parallel"
    AUTO_PARALLEL = "auto_parallel"
    MODE_LIST = (STAND_ALONE, DATA_PARALLEL, HYBRID_PARALLEL, SEMI_AUTO_PARALLEL, AUTO_PARALLEL)


_CALL = "set_auto_parallel_context"
_FLAGS = {
    "gradients_mean": False,
    "gradient_fp32_sync": True,
    "parameter_broadcast": False,
    "enable_parallel_optimizer": False,
    "full_batch": False,
    "enable_alltoall": False,
    "pipeline_result_broadcast": False,
}
_DEFAULTS: dict[str, Any] = _FLAGS | {
    "parallel_mode": ParallelMode.STAND_ALONE,
    "device_num": 1,
    "global_rank": 0,
    "pipeline_stages": 1,
    "dataset_strategy": "data_parallel",
    "search_mode": "recursive_programming",
    "all_reduce_fusion_config": [],
    "comm_fusion": {},
    "parallel_optimizer_config": {},
    "pipeline_config": {},
    "grad_accumulation_step": 1,
    "loss_repeated_mean": True,
    "strategy_ckpt_config": {},
    "strategy_ckpt_load_file": "",
    "strategy_ckpt_save_file": "",
}
_options = copy.deepcopy(_DEFAULTS)
_job: Job | None = None


def _is_table(value: Any, **tests: Callable[[Any], bool]) -> bool:
    return isinstance(value, dict) and all(key in tests and tests[key](item) for key, item in value.items())


def _is_fusion(value: Any) -> bool:
    if not _is_table(value, mode=lambda mode: mode in ("auto", "size", "index"), config=lambda _: True):
        return False
    return value.get("mode") != "size" or (isinstance(value.get("config"), int | float) and value["config"] >= 0)


def _requirements() -> dict[str, tuple[Callable[[Any], bool], str]]:
    """For each option, a test of a value and what it asks for."""
    size, rank = (_job.size, _job.rank) if _job is not None else launched()[1:3]
    start = " Start more with `sporo launch --worker_num N`." * (size == 1)
    searches = ("recursive_programming", "dynamic_programming", "sharding_propagation")
    no_files = (lambda value: not value, "left out: a checkpoint holds whole tensors, and loads under any layout.")
    return {
        **dict.fromkeys(_FLAGS, (lambda value: value in (True, False), "True or False.")),
        **dict.fromkeys(("strategy_ckpt_config", "strategy_ckpt_load_file", "strategy_ckpt_save_file"), no_files),
        "parallel_mode": (lambda value: value in ParallelMode.MODE_LIST, f"among {ParallelMode.MODE_LIST}."),
        "device_num": (lambda value: value == size, f"the number of processes, which is {size}.{start}"),
        "global_rank": (lambda value: value == rank, f"the rank of this process, which is {rank}."),
        "pipeline_stages": (
            lambda value: type(value) is int and value > 0 and size % value == 0,
            f"a divisor of the number of processes, which is {size}.{start}",
        ),
        "dataset_strategy": (
            lambda value: value in ("data_parallel", "full_batch") or is_strategy(value),
            '"data_parallel", "full_batch", or a tuple with the number of parts along each axis of each column.',
        ),
        "search_mode": (lambda value: value in searches, f"among {searches}."),
        "all_reduce_fusion_config": (lambda value: isinstance(value, list | tuple), "a list."),
        "comm_fusion": (
            lambda value: _is_table(
                value,
                openstate=lambda state: state in (True, False),
                **dict.fromkeys(("allreduce", "allgather", "reducescatter"), _is_fusion),
            ),
            'a dict such as {"allreduce": {"mode": "size", "config": 32}}, with the size in MB.',
        ),
        "parallel_optimizer_config": (
            lambda value: _is_table(
                value,
                parallel_optimizer_threshold=lambda kilobytes: type(kilobytes) is int and kilobytes >= 0,
                optimizer_level=lambda level: level in ("level1", "level2", "level3"),
                gradient_accumulation_shard=lambda flag: flag in (True, False),
                optimizer_weight_shard_size=lambda ranks: ranks in (-1, size),
            ),
            'a dict such as {"optimizer_level": "level3", "parallel_optimizer_threshold": 64}, in KB. State is always '
            "split over all ranks.",
        ),
        "pipeline_config": (
            lambda value: _is_table(
                value, pipeline_interleave=lambda flag: not flag, pipeline_scheduler=lambda name: name == "1f1b"
            ),
            'at most {"pipeline_interleave": False, "pipeline_scheduler": "1f1b"}: there is no other schedule.',
        ),
        "grad_accumulation_step": (lambda value: value == 1, "1. Use nn.GradAccumulationCell."),
        "loss_repeated_mean": (lambda value: value is True, "True: a loss counts once, however many ranks compute it."),
    }


def set_auto_parallel_context(**kwargs: Any) -> None:
    """Say how the ranks of a job share the training. If any option is wrong, none is set.

    - `parallel_mode`: a `ParallelMode`.
    - In data parallelism: `gradients_mean`, `gradient_fp32_sync` and `comm_fusion`. Ranks always start from rank 0's
      weights, so `parameter_broadcast` has no effect.
    - `enable_parallel_optimizer` and `parallel_optimizer_config`: each rank holds a part of the optimizer's state.
      In the automatic modes, `{"optimizer_level": "level3"}` splits the weights and their gradients too.
    - In the automatic modes: `full_batch`, `dataset_strategy`, `search_mode` and `pipeline_stages`.
    - `device_num` and `global_rank` must be those of the job.

    >>> ms.set_auto_parallel_context(parallel_mode=ms.ParallelMode.DATA_PARALLEL, gradients_mean=True)
    >>> ms.get_auto_parallel_context("parallel_mode")
    'data_parallel'
    >>> ms.reset_auto_parallel_context()
    """
    changes = {key.removeprefix("auto_parallel_"): value for key, value in kwargs.items()}
    requirements = _requirements()
    for key, value in changes.items():
        holds, wanted = requirements[known_key(_CALL, key, _options)]
        if not holds(value):
            raise ValueError(f"{_CALL}: {key} is {value!r}, but must be {wanted}")
    if "dataset_strategy" in changes:
        is_full = changes["dataset_strategy"] == "full_batch"
        if changes.setdefault("full_batch", is_full) != is_full:
            raise ValueError(f"{_CALL}: full_batch and dataset_strategy disagree; give one of them.")
    elif "full_batch" in changes:
        changes["dataset_strategy"] = "full_batch" if changes["full_batch"] else "data_parallel"
    _set(changes)


def get_auto_parallel_context(attr_key: str) -> Any:
    """The present value of the option of `set_auto_parallel_context` that `attr_key` names.

    In a job, "device_num" is its number of ranks and "global_rank" is the rank of this process.

    >>> ms.get_auto_parallel_context("device_num")
    1
    """
    key = known_key("get_auto_parallel_context", attr_key.removeprefix("auto_parallel_"), _options)
    if _job is not None and key in ("device_num", "global_rank"):
        return _job.size if key == "device_num" else _job.rank
    return _options[key]


def reset_auto_parallel_context() -> None:
    """Give every option of `set_auto_parallel_context` its default again.

    >>> ms.set_auto_parallel_context(gradients_mean=True)
    >>> ms.reset_auto_parallel_context()
    >>> ms.get_auto_parallel_context("gradients_mean")
    False
    """
    _set(_DEFAULTS)


_SEARCH_DEFAULTS = {
    "fully_use_devices": False,
    "elementwise_op_strategy_follow": False,
    "enable_algo_approxi": False,
    "algo_approxi_epsilon": 0.1,
    "tensor_slice_align_enable": False,
    "tensor_slice_align_size": 16,
}
_search_hints: dict[str, Any] = dict(_SEARCH_DEFAULTS)


def set_algo_parameters(**kwargs: Any) -> None:
    """Keep hints that tune MindSpore's search for a parallel plan. sporo's planner does not read them.

    >>> ms.set_algo_parameters(elementwise_op_strategy_follow=True)
    >>> ms.get_algo_parameters("elementwise_op_strategy_follow")
    True
    >>> ms.reset_algo_parameters()
    """
    _search_hints.update({known_key("set_algo_parameters", key, _search_hints): each for key, each in kwargs.items()})


def get_algo_parameters(attr_key: str) -> Any:
    """The present value of a hint of `set_algo_parameters`."""
    return _search_hints[known_key("get_algo_parameters", attr_key, _search_hints)]


def reset_algo_parameters() -> None:
    """Give each hint of `set_algo_parameters` its default."""
    _search_hints.update(_SEARCH_DEFAULTS)


def _set(changes: dict[str, Any]) -> None:
    if any(_options[key] != value for key, value in changes.items()):
        _options.update(copy.deepcopy(changes))
        register_job(_job)


def register_job(job: Job | None) -> None:
    global _job
    _job = job
    settings.invalidate_programs()
    settings.ranks = Ranks() if job is None else job.for_engine()


def joined_job() -> Job | None:
    """The job of several ranks that this process has joined, whatever the mode."""
    return _job if _job is not None and _job.size > 1 else None


def current_job() -> Job | None:
    """The job that this process trains in, or None if it trains alone."""
    if _options["parallel_mode"] == ParallelMode.STAND_ALONE:
        return None
    if _job is None and launched().size > 1:
        raise RuntimeError(
            f"parallel_mode is {_options['parallel_mode']!r} and this process is one of {launched().size}, but it has "
            "not joined the others. Call communication.init() first."
        )
    return joined_job()
