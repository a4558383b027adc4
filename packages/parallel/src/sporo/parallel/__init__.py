"""Sharing the training of a network among the ranks of a job. `set_auto_parallel_context` chooses how."""

from sporo import Layout, get_algo_parameters, reset_algo_parameters, set_algo_parameters, shard
from sporo._core.extension import publish as _publish
from sporo.parallel import nn
from sporo.parallel._planning.report import Plan, plan
from sporo.parallel._split import local_part
from sporo.parallel._wrapper import AutoParallel

__all__ = [
    "AutoParallel", "Layout", "Plan", "get_algo_parameters", "local_part", "nn", "plan",
    "reset_algo_parameters", "set_algo_parameters", "shard",
]  # fmt: skip


_publish(__name__)
