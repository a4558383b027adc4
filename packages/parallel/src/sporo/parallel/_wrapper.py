"""MindSpore's newer way to ask for the automatic modes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from sporo import set_auto_parallel_context
from sporo._core.extension import check, current_job, state
from sporo.nn import Cell
from sporo.parallel._planning.tracing import call_planned

_MODES = {"semi_auto": "semi_auto_parallel", "sharding_propagation": "auto_parallel"}
_MODES["recursive_programming"] = "auto_parallel"


class AutoParallel(Cell):
    """Wraps a network or a step's function, so that a call of it is planned and gives results for the whole batch.

    It and its methods set the options of `set_auto_parallel_context`, which hold for the whole process.
    "recursive_programming" searches for a plan. The other two modes follow the batch and the calls of `shard`.
    """

    def __init__(self, network: Cell | Callable[..., Any], parallel_mode: str = "semi_auto") -> None:
        super().__init__(auto_prefix=False)
        if not callable(network):
            raise TypeError(f"AutoParallel: network must be a Cell or a function, not {type(network).__name__}.")
        self.network = network
        search = {} if parallel_mode == "semi_auto" else {"search_mode": parallel_mode}
        set_auto_parallel_context(parallel_mode=_MODES[check.choice("parallel_mode", parallel_mode, _MODES)], **search)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        job = current_job()
        if job is not None and job.plans and state.layer.reader is None:
            return call_planned(self, args, kwargs)
        return super().__call__(*args, **kwargs)

    def construct(self, *args: Any, **kwargs: Any) -> Any:
        return self.network(*args, **kwargs)

    def dataset_strategy(self, config: Any) -> None:
        """Say which part of the batch each rank is given."""
        set_auto_parallel_context(dataset_strategy=config)

    def hsdp(self, shard_size: int = -1, threshold: int = 64, optimizer_level: str = "level1") -> None:
        """Split the optimizer's state of weights of at least `threshold` KB, and at "level3" those weights too."""
        config = {
            "optimizer_weight_shard_size": shard_size,
            "parallel_optimizer_threshold": threshold,
            "optimizer_level": optimizer_level,
        }
        set_auto_parallel_context(enable_parallel_optimizer=True, parallel_optimizer_config=config)

    def pipeline(
        self, stages: int = 1, output_broadcast: bool = False, interleave: bool = False, scheduler: str = "1f1b"
    ) -> None:
        """Set the number of stages. Every stage gets the results, whatever `output_broadcast` says."""
        config = {"pipeline_interleave": interleave, "pipeline_scheduler": scheduler}
        set_auto_parallel_context(
            pipeline_stages=stages, pipeline_result_broadcast=output_broadcast, pipeline_config=config
        )

    def enable_gradients_mean(self) -> None:
        """Set `gradients_mean`. A planned step has the gradient of its loss over the whole batch in any case."""
        set_auto_parallel_context(gradients_mean=True)

    def no_init_parameters_in_compile(self) -> None:
        """Planning makes no weights in any case."""
