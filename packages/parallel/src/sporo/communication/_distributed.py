"""`mint.distributed`: the collectives with PyTorch's names, which write their results into their arguments."""

from __future__ import annotations

import datetime
from collections.abc import Sequence
from typing import Any

from sporo import ops
from sporo._core.extension import check, launched, where
from sporo.common import Tensor
from sporo.communication import _collectives as C
from sporo.communication import _functions as functions
from sporo.communication._functions import CommHandle, group_and_peer, handle
from sporo.communication._groups import (
    GlobalComm,
    Group,
    add_group,
    checked_position,
    checked_timeout,
    get_process_group_ranks,
    group_named,
    own_group,
    release,
    world,
)
from sporo.communication._joining import init
from sporo.communication._messages import P2POp, batch_isend_irecv, irecv, isend, recv, send
from sporo.communication._objects import (
    all_gather_object,
    broadcast_object_list,
    gather_object,
    recv_object_list,
    scatter_object_list,
    send_object_list,
)

__all__ = [
    "P2POp", "all_gather", "all_gather_into_tensor", "all_gather_into_tensor_uneven", "all_gather_object", "all_reduce",
    "all_to_all", "all_to_all_single", "barrier", "batch_isend_irecv", "broadcast", "broadcast_object_list",
    "destroy_process_group", "gather", "gather_object", "get_backend", "get_global_rank", "get_group_rank",
    "get_process_group_ranks", "get_rank", "get_world_size", "init_process_group", "irecv", "is_available",
    "is_initialized", "isend", "new_group", "recv", "recv_object_list", "reduce", "reduce_scatter",
    "reduce_scatter_tensor", "reduce_scatter_tensor_uneven", "scatter", "scatter_object_list", "send",
    "send_object_list",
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


def get_global_rank(group: str | None, group_rank: int) -> int:
    """The number that a rank of a group has in the job."""
    found = group_named("get_global_rank", group)
    return found.ranks[checked_position("get_global_rank", "group_rank", group_rank, found)]


def get_group_rank(group: str | None, global_rank: int) -> int:
    """The number that a rank of the job has in a group."""
    return group_named("get_group_rank", group).position("get_group_rank: global_rank", global_rank)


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


def reduce(
    tensor: Tensor, dst: int, op: str = "sum", group: str | None = None, async_op: bool = False
) -> CommHandle | None:
    """At rank `dst`, replace the tensor with the ranks' tensors, combined by a `ReduceOp`."""
    found, root = group_and_peer("reduce", group, "dst", dst)
    ops.assign(tensor, where(found.rank == root, C.all_reduce(tensor, found, op), tensor))
    return handle(async_op)


def reduce_scatter_tensor(
    output: Tensor, input: Tensor, op: str = "sum", group: str | None = None, async_op: bool = False
) -> CommHandle | None:
    """Combine the ranks' inputs, and write part i of the first axis into the output of rank i."""
    _write(output, C.reduce_scatter(input, own_group("reduce_scatter_tensor", group), op))
    return handle(async_op)


def reduce_scatter(
    output: Tensor, input_list: Sequence[Tensor], op: str = "sum", group: str | None = None, async_op: bool = False
) -> CommHandle | None:
    """Combine entry i of the ranks' lists, and write it into the output of rank i."""
    found = own_group("reduce_scatter", group)
    _check_list("input_list", input_list, output, found)
    _write(output, C.reduce_scatter(ops.stack(list(input_list)), found, op)[0])
    return handle(async_op)


def reduce_scatter_tensor_uneven(
    output: Tensor,
    input: Tensor,
    input_split_sizes: Sequence[int] | None = None,
    op: str = "sum",
    group: str | None = None,
    async_op: bool = False,
) -> CommHandle | None:
    """`reduce_scatter_tensor`, with the size of each rank's part."""
    found = own_group("reduce_scatter_tensor_uneven", group)
    _write(output, C.uneven_reduce_scatter(input, found, op, input_split_sizes))
    return handle(async_op)


def all_gather_into_tensor_uneven(
    output: Tensor,
    input: Tensor,
    output_split_sizes: Sequence[int] | None = None,
    group: str | None = None,
    async_op: bool = False,
) -> CommHandle | None:
    """`all_gather_into_tensor`, with the size of each rank's first axis."""
    found = own_group("all_gather_into_tensor_uneven", group)
    sizes = C.part_sizes("output_split_sizes", output_split_sizes, len(output), found)
    _write(output, C.uneven_all_gather(input, found, sizes))
    return handle(async_op)


def all_to_all(
    output_tensor_list: Sequence[Tensor],
    input_tensor_list: Sequence[Tensor],
    group: str | None = None,
    async_op: bool = False,
) -> CommHandle | None:
    """Send input i to rank i, and write what comes from rank i into output i. The shapes may differ."""
    shapes = [C.operand(each).shape for each in output_tensor_list]
    arrived = C.trade(input_tensor_list, shapes, own_group("all_to_all", group))
    for target, part in zip(output_tensor_list, arrived, strict=True):
        _write(target, part)
    return handle(async_op)


def all_to_all_single(
    output: Tensor,
    input: Tensor,
    output_split_sizes: Sequence[int] | None = None,
    input_split_sizes: Sequence[int] | None = None,
    group: str | None = None,
    async_op: bool = False,
) -> CommHandle | None:
    """Send part i of the input's first axis to rank i, and write the parts that arrive into the output."""
    sizes = output_split_sizes, input_split_sizes
    _write(output, functions.all_to_all_single_with_output_shape(C.operand(output), input, *sizes, group)[0])
    return handle(async_op)


def _write(output: Tensor, result: Tensor) -> None:
    """A plain assignment would broadcast."""
    if (C.operand(output).shape, output.dtype) != (result.shape, result.dtype):
        found, wanted = (f"{each.dtype} of shape {each.shape}" for each in (output, result))
        raise check.error(ValueError, f"the output must be {wanted}, not {found}.")
    ops.assign(output, result)
