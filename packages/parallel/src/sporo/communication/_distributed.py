"""`mint.distributed`: the collectives with PyTorch's names, which write their results into their arguments."""

from __future__ import annotations

import datetime
from collections.abc import Sequence
from typing import Any

from sporo import ops
from sporo._core.extension import check, launched
from sporo.common import Tensor
from sporo.communication import _collectives as C
from sporo.communication import _functions as functions
from sporo.communication._functions import CommHandle, group_and_peer, handle
from sporo.communication._groups import (
    GlobalComm,
    Group,
    add_group,
    checked_timeout,
    group_named,
    own_group,
    release,
    world,
)
from sporo.communication._joining import init

__all__ = [
    "all_gather", "all_gather_into_tensor", "all_reduce", "barrier", "broadcast", "destroy_process_group", "gather",
    "get_backend", "get_process_group_ranks", "get_rank", "get_world_size", "init_process_group", "is_available",
    "is_initialized", "new_group", "recv", "scatter", "send",
]  # fmt: skip


def init_process_group(backend: str | None = None, *, timeout: datetime.timedelta | None = None) -> None:
    """Call `communication.init`. The ranks come from the launcher."""
    init(backend, timeout=checked_timeout("init_process_group", timeout))


def destroy_process_group() -> None:
    """Call `communication.release`."""
    release()


def get_backend(group: str | None = None) -> str:
    """The engine: "mccl", which is MPI, or "nccl"."""
    group_named("get_backend", group)
    return GlobalComm.BACKEND


def is_available() -> bool:
    """True, since sporo-parallel is installed."""
    return True


def is_initialized() -> bool:
    """Whether this process has joined a job."""
    return bool(GlobalComm.INITED)


def _is_alone(group: str | None) -> bool:
    """A rank that has not joined yet is not alone: to say so would have every rank act as the only one."""
    return group in (None, GlobalComm.WORLD_COMM_GROUP) and not is_initialized() and launched().size == 1


def get_rank(group: str | None = None) -> int:
    """This process's number in the group, or -1 if it is no member. Outside a job, it is 0."""
    if _is_alone(group):
        return 0
    found = group_named("get_rank", group)
    return found.rank if found.world.rank in found.ranks else -1


def get_world_size(group: str | None = None) -> int:
    """The number of ranks in the group. Outside a job, it is 1."""
    return 1 if _is_alone(group) else group_named("get_world_size", group).size


def get_process_group_ranks(group: str | None = None) -> list[int]:
    """The members of the group, by their numbers in the job."""
    return list(group_named("get_process_group_ranks", group).ranks)


def new_group(
    ranks: Sequence[int] | None = None,
    timeout: datetime.timedelta | float | None = None,
    backend: str | None = None,
    pg_options: None = None,
    use_local_synchronization: bool = False,
    group_desc: str | None = None,
) -> str:
    """Make a group of these ranks, in rising order, and return its name. Only the members need to call it."""
    job, seconds = world("new_group"), checked_timeout("new_group", timeout)
    check.choice("backend", backend, (None, GlobalComm.BACKEND))
    check.choice("pg_options", pg_options, (None,))
    members: Any = range(job.size) if ranks is None else sorted(ranks) if isinstance(ranks, list | tuple) else ranks
    name = f"{group_desc or 'group'} {list(members)}" + f" within {seconds} s" * bool(seconds)
    add_group("new_group", name, members, seconds)
    return name


def _check_list(name: str, tensors: Any, like: Tensor, group: Group) -> None:
    like = C.operand(like)
    found = [(getattr(each, "shape", None), getattr(each, "dtype", None)) for each in tensors or ()]
    if found != [(like.shape, like.dtype)] * group.size:
        raise check.error(ValueError, f"{name} must hold {group.size} {like.dtype} tensors of shape {like.shape}.")


def _gathered(tensor: Tensor, group: Group) -> Tensor:
    return C.all_gather(C.operand(tensor).reshape((1, *tensor.shape)), group)


def all_reduce(tensor: Tensor, op: str = "sum", group: str | None = None, async_op: bool = False) -> CommHandle | None:
    """Replace the tensor with the ranks' tensors, combined by a `ReduceOp`."""
    ops.assign(tensor, C.all_reduce(tensor, own_group("all_reduce", group), op))
    return handle(async_op)


def all_gather(
    tensor_list: Sequence[Tensor], tensor: Tensor, group: str | None = None, async_op: bool = False
) -> CommHandle | None:
    """Write the tensor of rank i into entry i of `tensor_list`."""
    found = own_group("all_gather", group)
    _check_list("tensor_list", tensor_list, tensor, found)
    for target, part in zip(tensor_list, _gathered(tensor, found), strict=True):
        ops.assign(target, part)
    return handle(async_op)


def all_gather_into_tensor(
    output_tensor: Tensor, input_tensor: Tensor, group: str | None = None, async_op: bool = False
) -> CommHandle | None:
    """Write the ranks' tensors, joined along their first axis, into `output_tensor`."""
    ops.assign(output_tensor, C.all_gather(C.operand(input_tensor), own_group("all_gather_into_tensor", group)))
    return handle(async_op)


def gather(
    tensor: Tensor, gather_list: Sequence[Tensor] | None, dst: int = 0, group: str | None = None, async_op: bool = False
) -> CommHandle | None:
    """At rank `dst`, write the tensor of rank i into entry i of `gather_list`."""
    found, root = group_and_peer("gather", group, "dst", dst)
    if found.rank == root:
        _check_list("gather_list", gather_list, tensor, found)
    parts = _gathered(tensor, found)
    for target, part in zip(gather_list or () if found.rank == root else (), parts, strict=False):
        ops.assign(target, part)
    return handle(async_op)


def scatter(
    tensor: Tensor,
    scatter_list: Sequence[Tensor] | None,
    src: int = 0,
    group: str | None = None,
    async_op: bool = False,
) -> CommHandle | None:
    """Write entry i of the `scatter_list` of rank `src` into the tensor of rank i."""
    found, root = group_and_peer("scatter", group, "src", src)
    parts = scatter_list if found.rank == root else [tensor] * found.size
    _check_list("scatter_list", parts, tensor, found)
    ops.assign(tensor, C.all_to_all(ops.stack(list(parts or ())), found, 0, 0)[root])
    return handle(async_op)


def broadcast(tensor: Tensor, src: int, group: str | None = None, async_op: bool = False) -> CommHandle | None:
    """Replace the tensor with that of rank `src`."""
    ops.assign(tensor, C.broadcast(tensor, *group_and_peer("broadcast", group, "src", src)))
    return handle(async_op)


def barrier(group: str | None = None, async_op: bool = False, device_ids: None = None) -> CommHandle | None:
    """Wait until every rank of the group has come."""
    check.choice("device_ids", device_ids, (None,))
    C.barrier(own_group("barrier", group))
    return handle(async_op)


def send(tensor: Tensor, dst: int = 0, group: str | None = None, tag: int = 0) -> None:
    """Send the tensor to the `recv` of the same tag at rank `dst`."""
    functions.send(tensor, dst, group or GlobalComm.WORLD_COMM_GROUP, tag)


def recv(tensor: Tensor, src: int = 0, group: str | None = None, tag: int = 0) -> int:
    """Replace the tensor with what rank `src` sends. Returns 0."""
    ops.assign(tensor, functions.recv(tensor, src, group or GlobalComm.WORLD_COMM_GROUP, tag))
    return 0
