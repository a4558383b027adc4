"""The collectives on tensors, with their checks. The three public spellings wrap these. Peers count in the group."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from sporo import Type, ops
from sporo._core.extension import (
    Spec,
    Tape,
    active_layers,
    cast,
    check,
    dtypes,
    full,
    identity,
    move_axis,
    read,
    reshape,
    slice_axis,
    state,
    where,
)
from sporo.common import Tensor
from sporo.communication import _primitives as P
from sporo.communication._communicator import LARGEST_TAG
from sporo.communication._groups import Group
from sporo.communication._primitives import in_c_order

OPERATIONS = ("sum", "max", "min", "prod")


def operand(x: Any) -> Tensor:
    if not isinstance(x, Tensor) or x.dtype is dtypes.string:
        raise check.error(TypeError, f"expected a Tensor of numbers, not {getattr(x, 'dtype', type(x).__name__)}.")
    return in_c_order(x)


def _reducible(x: Tensor) -> Tensor:
    """Neither engine computes on every dtype."""
    if x.dtype.is_complex:
        raise check.error(TypeError, f"{x.dtype} cannot be reduced; reduce its real and imaginary parts.")
    return x if x.dtype.is_floating_point or x.dtype.itemsize >= 4 else cast(x, dtypes.int32)


def _check_parts(x: Tensor, axis: int, group: Group) -> None:
    if not x.ndim or x.shape[axis] % group.size:
        raise check.error(ValueError, f"axis {axis} of shape {x.shape} does not split among {group.size} ranks.")


def all_reduce(x: Tensor, group: Group, operation: str = "sum", purpose: str = "") -> Tensor:
    wide, operation = _reducible(operand(x)), check.choice("op", operation, OPERATIONS)
    return identity(x) if group.size == 1 else cast(P.AllReduce(group, purpose, operation)(wide), x.dtype)


def all_gather(x: Tensor, group: Group, axis: int = 0, purpose: str = "") -> Tensor:
    """A 0-d tensor counts as one entry."""
    x = x if getattr(x, "ndim", 0) else reshape(operand(x), (1,))
    front = operand(move_axis(x, axis, 0))
    return identity(x) if group.size == 1 else move_axis(P.AllGather(group, purpose)(front), 0, axis)


def own_part(x: Tensor, rank: int, size: int, axis: int = 0) -> Tensor:
    length = x.shape[axis] // size
    return slice_axis(x, axis, range(rank * length, (rank + 1) * length))


def reduce_scatter(x: Tensor, group: Group, operation: str = "sum", axis: int = 0, purpose: str = "") -> Tensor:
    _check_parts(x if axis else operand(x), axis, group)
    if operation != "sum" or group.size == 1:
        return own_part(all_reduce(x, group, operation), group.rank, group.size, axis)
    front = _reducible(operand(move_axis(x, axis, 0)))
    return move_axis(cast(P.ReduceScatter(group, purpose)(front), x.dtype), 0, axis)


def broadcast(x: Tensor, group: Group, root: int, purpose: str = "") -> Tensor:
    x = operand(x)
    return identity(x) if group.size == 1 else P.Broadcast(group, purpose, root)(x)


def all_to_all(x: Tensor, group: Group, split_axis: int, concat_axis: int, purpose: str = "") -> Tensor:
    """Part i of `split_axis` goes to rank i, and the parts that arrive are joined along `concat_axis`."""
    _check_parts(x, split_axis, group)
    if group.size == 1:
        return identity(x)
    part = list(x.shape)
    part[split_axis] //= group.size
    parts = move_axis(reshape(x, (*part[:split_axis], group.size, *part[split_axis:])), split_axis, 0)
    arrived = move_axis(P.AllToAll(group, purpose)(operand(parts)), 0, concat_axis)
    part[concat_axis] *= group.size
    return reshape(arrived, tuple(part))


def trade(parts: Sequence[Tensor], shapes: Sequence[Sequence[int]], group: Group) -> list[Tensor]:
    """Part i goes to rank i, and one of shape i comes from it."""
    if not len(parts) == len(shapes) == group.size:
        raise check.error(ValueError, f"there must be one part for each of the {group.size} ranks, both ways.")
    parts, own = list(map(operand, parts)), group.rank
    specs = [Spec(check.shape(shape), parts[own].dtype) for shape in shapes]
    if specs[own].shape != parts[own].shape or any(each.dtype is not parts[own].dtype for each in parts):
        wanted = f"one dtype, and this rank's own must have shape {specs[own].shape}, not {parts[own].shape}"
        raise check.error(ValueError, f"the parts must have {wanted}.")
    peers = tuple([peer for peer in range(group.size) if peer != own])
    exchange = P.Exchange(group, "an all-to-all", peers, tuple([(peer, specs[peer]) for peer in peers]))
    arrived = list(exchange(*[parts[peer] for peer in peers])) if peers else []
    return [*arrived[:own], identity(parts[own]), *arrived[own:]]


def part_sizes(name: str, sizes: Any, total: int | None, group: Group) -> list[int]:
    """Those of each rank's part of an axis of size `total`. With no `sizes`, they are equal."""
    given = sizes.tolist() if isinstance(sizes, Tensor) else sizes
    found = list(check.integers(name, given, minimum=0)) if given else [(total or 0) // group.size] * group.size
    if len(found) != group.size or total not in (None, sum(found)):
        whole = "" if total is None else f" that add up to {total}"
        raise check.error(ValueError, f"{name} must be {group.size} sizes{whole}, not {given}.")
    return found


def _rows(x: Tensor) -> int:
    if not operand(x).ndim:
        raise check.error(ValueError, "the tensor must have an axis to divide.")
    return x.shape[0]


def uneven_all_to_all(x: Tensor, group: Group, sent: Any, received: Sequence[int]) -> Tensor:
    """Along the first axis, with the sizes of the parts that leave and of those that arrive."""
    parts = ops.split(x, part_sizes("the sizes to send", sent, _rows(x), group))
    return ops.cat(trade(parts, [(size, *x.shape[1:]) for size in received], group))


def uneven_all_gather(x: Tensor, group: Group, sizes: Sequence[int]) -> Tensor:
    _rows(x)
    return ops.cat(trade([x] * group.size, [(size, *x.shape[1:]) for size in sizes], group))


def uneven_reduce_scatter(x: Tensor, group: Group, operation: str, sizes: Any) -> Tensor:
    sizes = part_sizes("input_split_sizes", sizes, _rows(x), group)
    return ops.split(all_reduce(x, group, operation), sizes)[group.rank]


def at_root(x: Tensor, group: Group, root: int) -> Tensor:
    """Zeros at the other ranks, which must still walk back through x."""
    return where(group.rank == root, x, ops.zeros_like(x))


def scatter(x: Tensor, group: Group, root: int) -> Tensor:
    return own_part(all_to_all(operand(x), group, 0, 0), root, group.size)


def barrier(group: Group) -> None:
    if group.size > 1:
        P.Barrier(group, "")()


def _check_peer(group: Group, peer: int, tag: int) -> None:
    if peer == group.rank:
        raise check.error(ValueError, f"rank {group.ranks[peer]} cannot send to itself or receive from itself.")
    if type(tag) is not int or not 0 <= tag <= LARGEST_TAG:
        raise check.error(ValueError, f"the tag must be an int from 0 to {LARGEST_TAG}, not {tag!r}.")


def send(x: Tensor, group: Group, peer: int, tag: int) -> Tensor:
    _check_peer(group, peer, tag)
    return P.Send(group, "", peer, tag)(operand(x))


def receive(shape: Sequence[int], dtype: Type, group: Group, peer: int, tag: int, anchor: Any = None) -> Tensor:
    """Under a gradient, it sends its own back to the peer. Given an `anchor`, it does if that is differentiated."""
    _check_peer(group, peer, tag)
    if anchor is None:
        anchor = full((), 0, dtypes.float32)
        if dtype.is_floating_point:
            _follow(anchor)
    return P.Receive(group, "", peer, tag, Spec(check.shape(shape), dtype))(operand(anchor))


def _follow(anchor: Tensor) -> None:
    if state.layer.reader is not None:
        state.layer.add_hooks(read(anchor), {})  # so that no Program replays it where a tape would miss it
    for layer in active_layers():
        if isinstance(layer, Tape) and not layer.is_paused:
            layer.watch(anchor)
