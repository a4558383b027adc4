"""Joining a job of several processes, its groups, and the collectives among them. See also `comm_func`."""

__role__ = "layers"

from sporo.communication import comm_func
from sporo.communication._communicator import CommunicationError
from sporo.communication._groups import (
    GlobalComm,
    create_group,
    destroy_group,
    get_group_rank_from_world_rank,
    get_group_size,
    get_local_rank,
    get_local_rank_size,
    get_rank,
    get_world_rank_from_group_rank,
    release,
)
from sporo.communication._joining import init

__all__ = [
    "CommunicationError", "GlobalComm", "comm_func", "create_group", "destroy_group", "get_group_rank_from_world_rank",
    "get_group_size", "get_local_rank", "get_local_rank_size", "get_rank", "get_world_rank_from_group_rank", "init",
    "release",
]  # fmt: skip
