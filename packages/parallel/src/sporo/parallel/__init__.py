"""Sharing the training of a network among the ranks of a job. `set_auto_parallel_context` chooses how."""

from sporo.parallel import nn
from sporo.parallel._planning.report import Plan, plan
from sporo.parallel._split import local_part
from sporo.parallel._wrapper import AutoParallel

__all__ = ["AutoParallel", "Plan", "local_part", "nn", "plan"]
