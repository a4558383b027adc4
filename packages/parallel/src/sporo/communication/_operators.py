"""The collectives as operator classes, which `sporo.ops` shows. All have gradients, and work in both modes."""

from __future__ import annotations

from collections.abc import Sequence

from sporo._core.extension import check
from sporo.common import Tensor, Type
from sporo.communication import _collectives as C
from sporo.communication._groups import WORLD, checked_position, own_group
from sporo.ops import Primitive

__all__ = [
    "AllGather", "AllGatherV", "AllReduce", "AlltoAll", "AlltoAllV", "Barrier", "Broadcast", "CollectiveGather",
    "CollectiveScatter", "Receive", "Reduce", "ReduceOp", "ReduceScatter", "ReduceScatterV", "Send",
]  # fmt: skip

Sizes = Sequence[int] | Tensor


class ReduceOp:
    """The ways in which a collective can combine the ranks' tensors: `SUM`, `MAX`, `MIN` and `PROD`.

    >>> communication.init()
    >>> ops.AllReduce(ops.ReduceOp.MAX)(Tensor([1.0, 2.0])).tolist()  # in a job of one process
    [1.0, 2.0]
    >>> communication.release()
    """

    SUM, MAX, MIN, PROD = C.OPERATIONS


class AllReduce(Primitive):
    """Gives every rank the sum, or another `ReduceOp`, of the ranks' tensors.

    >>> communication.init()
    >>> ops.AllReduce()(Tensor([1.0, 2.0])).tolist()  # in a job of one process
    [1.0, 2.0]
    >>> communication.release()
    """

    def __init__(self, op: str = ReduceOp.SUM, group: str = WORLD) -> None:
        self.op, self.group = check.choice("op", op, C.OPERATIONS), group

    def __call__(self, input_x: Tensor) -> Tensor:
        return C.all_reduce(input_x, own_group(self.name, self.group), self.op)


class AllGather(Primitive):
    """Gives every rank the ranks' tensors, joined along the first axis.

    With n ranks, a shape (rows, ...) becomes (n * rows, ...), in the order of the ranks.

    >>> communication.init()
    >>> ops.AllGather()(ops.ones((2, 3))).shape  # in a job of one process
    (2, 3)
    >>> communication.release()
    """

    def __init__(self, group: str = WORLD) -> None:
        self.group = group

    def __call__(self, input_x: Tensor) -> Tensor:
        return C.all_gather(input_x, own_group(self.name, self.group))


class ReduceScatter(Primitive):
    """Reduces the ranks' tensors, and gives rank i part i of the first axis.

    `op` is a `ReduceOp`. With n ranks, a shape (n * rows, ...) becomes (rows, ...).

    >>> communication.init()
    >>> ops.ReduceScatter()(ops.ones((2, 3))).shape  # in a job of one process
    (2, 3)
    >>> communication.release()
    """

    def __init__(self, op: str = ReduceOp.SUM, group: str = WORLD) -> None:
        self.op, self.group = check.choice("op", op, C.OPERATIONS), group

    def __call__(self, input_x: Tensor) -> Tensor:
        return C.reduce_scatter(input_x, own_group(self.name, self.group), self.op)


class Broadcast(Primitive):
    """Takes a tuple of tensors, and gives every rank those of `root_rank`, which counts in the group.

    >>> communication.init()
    >>> ops.Broadcast(root_rank=0)((Tensor([1.0, 2.0]),))[0].tolist()  # in a job of one process
    [1.0, 2.0]
    >>> communication.release()
    """

    def __init__(self, root_rank: int, group: str = WORLD) -> None:
        self.root_rank, self.group = check.integer("root_rank", root_rank, minimum=0), group

    def __call__(self, input_x: Sequence[Tensor]) -> tuple[Tensor, ...]:
        if not isinstance(input_x, tuple | list):
            raise TypeError(f"Broadcast: the input must be a tuple of Tensors, not a {type(input_x).__name__}.")
        group = own_group(self.name, self.group)
        root = checked_position(self.name, "root_rank", self.root_rank, group)
        return tuple([C.broadcast(x, group, root) for x in input_x])


class AlltoAll(Primitive):
    """Cuts `split_dim` into one part for each rank, sends part i to rank i, and joins what arrives in `concat_dim`.

    `split_count` must be the number of ranks.

    >>> communication.init()
    >>> ops.AlltoAll(split_count=1, split_dim=0, concat_dim=1)(ops.ones((2, 3))).shape  # in a job of one process
    (2, 3)
    >>> communication.release()
    """

    def __init__(self, split_count: int, split_dim: int, concat_dim: int, group: str = WORLD) -> None:
        self.split_count = check.integer("split_count", split_count, minimum=1)
        self.split_dim, self.concat_dim, self.group = split_dim, concat_dim, group

    def __call__(self, input_x: Tensor) -> Tensor:
        group, x = own_group(self.name, self.group), C.operand(input_x)
        if self.split_count != group.size:
            raise ValueError(f"AlltoAll: split_count is {self.split_count}, but the group has {group.size} ranks.")
        return C.all_to_all(x, group, check.axis(self.split_dim, x.ndim), check.axis(self.concat_dim, x.ndim))


class Reduce(Primitive):
    """Gives `dest_rank`, which counts in the group, the ranks' tensors combined by `op`. The others get zeros."""

    def __init__(self, dest_rank: int, op: str = ReduceOp.SUM, group: str = WORLD) -> None:
        self.dest_rank, self.op, self.group = dest_rank, check.choice("op", op, C.OPERATIONS), group

    def __call__(self, input_x: Tensor) -> Tensor:
        group = own_group(self.name, self.group)
        root = checked_position(self.name, "dest_rank", self.dest_rank, group)
        return C.at_root(C.all_reduce(input_x, group, self.op), group, root)


class CollectiveGather(Primitive):
    """Gives `dest_rank`, which counts in the group, the ranks' tensors joined. The others get zeros."""

    def __init__(self, dest_rank: int, group: str = WORLD) -> None:
        self.dest_rank, self.group = dest_rank, group

    def __call__(self, input_x: Tensor) -> Tensor:
        group = own_group(self.name, self.group)
        root = checked_position(self.name, "dest_rank", self.dest_rank, group)
        return C.at_root(C.all_gather(input_x, group), group, root)


class CollectiveScatter(Primitive):
    """Gives rank i part i of the first axis of the tensor of `src_rank`, which counts in the group."""

    def __init__(self, src_rank: int = 0, group: str = WORLD) -> None:
        self.src_rank, self.group = src_rank, group

    def __call__(self, input_x: Tensor) -> Tensor:
        group = own_group(self.name, self.group)
        return C.scatter(input_x, group, checked_position(self.name, "src_rank", self.src_rank, group))


class AllGatherV(Primitive):
    """`AllGather` of tensors whose first axes differ. A call takes the size of each rank's."""

    def __init__(self, group: str = WORLD) -> None:
        self.group = group

    def __call__(self, input_x: Tensor, output_split_sizes: Sizes) -> Tensor:
        group = own_group(self.name, self.group)
        return C.uneven_all_gather(input_x, group, C.part_sizes("output_split_sizes", output_split_sizes, None, group))


class ReduceScatterV(Primitive):
    """`ReduceScatter` into parts that differ. A call takes the size of each rank's."""

    def __init__(self, op: str = ReduceOp.SUM, group: str = WORLD) -> None:
        self.op, self.group = check.choice("op", op, C.OPERATIONS), group

    def __call__(self, input_x: Tensor, input_split_sizes: Sizes) -> Tensor:
        return C.uneven_reduce_scatter(input_x, own_group(self.name, self.group), self.op, input_split_sizes)


class AlltoAllV(Primitive):
    """Sends a part of a vector to each rank, and joins what arrives. The parts' sizes count blocks of `block_size`."""

    def __init__(self, group: str = WORLD, block_size: int = 1) -> None:
        self.group, self.block_size = group, check.integer("block_size", block_size, minimum=1)

    def __call__(self, input_x: Tensor, send_numel_list: Sizes, recv_numel_list: Sizes) -> Tensor:
        group = own_group(self.name, self.group)
        sent, received = (
            [size * self.block_size for size in C.part_sizes(name, sizes, None, group)]
            for name, sizes in (("send_numel_list", send_numel_list), ("recv_numel_list", recv_numel_list))
        )
        return C.uneven_all_to_all(input_x, group, sent, received)


class Barrier(Primitive):
    """Waits until every rank of the group has come."""

    def __init__(self, group: str = WORLD) -> None:
        self.group = group

    def __call__(self) -> None:
        C.barrier(own_group(self.name, self.group))


def _one_group(name: str, group: str, group_back: str | None) -> str:
    if group_back not in (None, group):
        raise ValueError(f"{name}: a gradient goes back through the same group, so leave group_back out.")
    return group


class Send(Primitive):
    """Sends a tensor to the `Receive` of the same tag at `dest_rank`, which counts in the group.

    It returns the tensor. Differentiate that result to get the gradient that the other rank sends back.
    """

    def __init__(self, sr_tag: int, dest_rank: int, group: str = WORLD, group_back: str | None = None) -> None:
        self.sr_tag, self.dest_rank, self.group = sr_tag, dest_rank, _one_group(self.name, group, group_back)

    def __call__(self, input_x: Tensor) -> Tensor:
        group = own_group(self.name, self.group)
        return C.send(input_x, group, checked_position(self.name, "dest_rank", self.dest_rank, group), self.sr_tag)


class Receive(Primitive):
    """Gives the tensor that `src_rank` sends. Under a gradient, it sends that tensor's gradient back.

    A call may be given any tensor. The gradient then goes back only if that tensor is being differentiated.
    """

    def __init__(
        self,
        sr_tag: int,
        src_rank: int,
        shape: Sequence[int],
        dtype: Type,
        group: str = WORLD,
        group_back: str | None = None,
    ) -> None:
        self.sr_tag, self.src_rank, self.shape, self.dtype = sr_tag, src_rank, check.shape(shape), dtype
        self.group = _one_group(self.name, group, group_back)

    def __call__(self, input_x: Tensor | None = None) -> Tensor:
        group = own_group(self.name, self.group)
        peer = checked_position(self.name, "src_rank", self.src_rank, group)
        return C.receive(self.shape, self.dtype, group, peer, self.sr_tag, input_x)
