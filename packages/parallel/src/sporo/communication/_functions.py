"""The collectives as functions that return their results. A `src` or `dst` is a rank of the whole job."""

from __future__ import annotations

from collections.abc import Sequence

from sporo._core.extension import check
from sporo.common import Tensor
from sporo.communication import _collectives as C
from sporo.communication._groups import WORLD, Group, own_group

__all__ = [
    "all_gather_into_tensor", "all_reduce", "all_to_all_single_with_output_shape", "all_to_all_with_output_shape",
    "barrier", "broadcast", "gather_into_tensor", "irecv", "isend", "recv", "reduce", "reduce_scatter_tensor",
    "scatter_tensor", "send",
]  # fmt: skip


class CommHandle:
    """What an asynchronous call returns. Its result may be used at once, so there is nothing left to wait for."""

    def wait(self) -> None:
        """Return at once."""


def handle(async_op: bool) -> CommHandle | None:
    return CommHandle() if check.choice("async_op", async_op, (False, True)) else None


def group_and_peer(call: str, group: str | None, name: str, rank: int) -> tuple[Group, int]:
    found = own_group(call, group)
    return found, found.position(f"{call}: {name}", rank)


def all_reduce(
    tensor: Tensor, op: str = "sum", group: str = WORLD, async_op: bool = False
) -> tuple[Tensor, CommHandle | None]:
    """The ranks' tensors combined by a `ReduceOp`, and a handle."""
    return C.all_reduce(tensor, own_group("all_reduce", group), op), handle(async_op)


def all_gather_into_tensor(
    tensor: Tensor, group: str = WORLD, async_op: bool = False
) -> tuple[Tensor, CommHandle | None]:
    """The ranks' tensors joined along the first axis, and a handle."""
    return C.all_gather(tensor, own_group("all_gather_into_tensor", group)), handle(async_op)


def reduce_scatter_tensor(
    tensor: Tensor, op: str = "sum", group: str = WORLD, async_op: bool = False
) -> tuple[Tensor, CommHandle | None]:
    """This rank's part of the first axis of the combined tensors, and a handle."""
    return C.reduce_scatter(tensor, own_group("reduce_scatter_tensor", group), op), handle(async_op)


def broadcast(tensor: Tensor, src: int = 0, group: str = WORLD) -> Tensor:
    """The tensor of rank `src`."""
    return C.broadcast(tensor, *group_and_peer("broadcast", group, "src", src))


def reduce(tensor: Tensor, dst: int, op: str = "sum", group: str = WORLD) -> Tensor:
    """At rank `dst`, the combined tensors. The other ranks get zeros."""
    found, root = group_and_peer("reduce", group, "dst", dst)
    return C.at_root(C.all_reduce(tensor, found, op), found, root)


def gather_into_tensor(tensor: Tensor, dst: int = 0, group: str = WORLD) -> Tensor:
    """At rank `dst`, the ranks' tensors joined along the first axis. The other ranks get zeros."""
    found, root = group_and_peer("gather_into_tensor", group, "dst", dst)
    return C.at_root(C.all_gather(tensor, found), found, root)


def scatter_tensor(tensor: Tensor, src: int = 0, group: str = WORLD) -> Tensor:
    """This rank's part of the first axis of the tensor of rank `src`."""
    return C.scatter(tensor, *group_and_peer("scatter_tensor", group, "src", src))


def all_to_all_single_with_output_shape(
    output_shape: Tensor | Sequence[int],
    tensor: Tensor,
    output_split_sizes: Sequence[int] | None = None,
    input_split_sizes: Sequence[int] | None = None,
    group: str | None = None,
    async_op: bool = False,
) -> tuple[Tensor, CommHandle | None]:
    """Send part i of the first axis to rank i, and join what arrives. Without sizes, the parts are equal."""
    found, x = own_group("all_to_all_single_with_output_shape", group), C.operand(tensor)
    shape = _shape_of(output_shape)
    if not shape or shape[1:] != x.shape[1:]:
        raise check.error(ValueError, f"the shapes {shape} and {x.shape} may differ only in their first axis.")
    if not (output_split_sizes or input_split_sizes) and shape == x.shape:
        return C.all_to_all(x, found, 0, 0), handle(async_op)
    arriving = C.part_sizes("output_split_sizes", output_split_sizes, shape[0], found)
    return C.uneven_all_to_all(x, found, input_split_sizes, arriving), handle(async_op)


def all_to_all_with_output_shape(
    output_shape_list: Sequence[Tensor | Sequence[int]],
    input_tensor_list: Sequence[Tensor],
    group: str | None = None,
    async_op: bool = False,
) -> tuple[tuple[Tensor, ...], CommHandle | None]:
    """Send tensor i to rank i, and give the one from each rank."""
    found = own_group("all_to_all_with_output_shape", group)
    return tuple(C.trade(input_tensor_list, list(map(_shape_of, output_shape_list)), found)), handle(async_op)


def _shape_of(given: Tensor | Sequence[int]) -> tuple[int, ...]:
    return given.shape if isinstance(given, Tensor) else tuple(given)


def barrier(group: str = WORLD) -> None:
    """Wait until every rank of the group has come."""
    C.barrier(own_group("barrier", group))


def send(tensor: Tensor, dst: int = 0, group: str = WORLD, tag: int = 0) -> None:
    """Send a tensor to the `recv` of the same tag at rank `dst`. For a gradient, use `ops.Send`.

    On the CPU it returns at once. On GPUs it waits until `dst` receives from this rank or sends to it. So two ranks may
    both send first, but in a ring of three or more, one rank must receive first.
    """
    C.send(tensor, *group_and_peer("send", group, "dst", dst), tag)


def recv(tensor: Tensor, src: int = 0, group: str = WORLD, tag: int = 0) -> Tensor:
    """What rank `src` sends. `tensor` only gives its shape and dtype."""
    found, peer = group_and_peer("recv", group, "src", src)
    return C.receive(C.operand(tensor).shape, tensor.dtype, found, peer, tag, tensor)


def isend(tensor: Tensor, dst: int = 0, group: str = WORLD, tag: int = 0) -> CommHandle:
    """`send`, and a handle."""
    send(tensor, dst, group, tag)
    return CommHandle()


def irecv(tensor: Tensor, src: int = 0, group: str = WORLD, tag: int = 0) -> tuple[Tensor, CommHandle]:
    """`recv`, and a handle. It waits for the tensor, so two ranks that swap tensors must call `isend` first."""
    return recv(tensor, src, group, tag), CommHandle()
