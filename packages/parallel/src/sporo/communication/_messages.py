"""`mint.distributed`'s calls that move a tensor from one rank to another."""

from __future__ import annotations

import collections
from collections.abc import Callable, Sequence
from typing import Any

from sporo import ops
from sporo._core.extension import Spec, check, settings
from sporo.common import Tensor
from sporo.communication import _collectives as C
from sporo.communication._functions import CommHandle, group_and_peer
from sporo.communication._groups import Group
from sporo.communication._primitives import Exchange

Channel = tuple[Group, int, int]  # with the peer and the tag
_awaited: dict[Channel, collections.deque[Receipt]] = collections.defaultdict(collections.deque)


class Receipt(CommHandle):
    """A receive that is made by `wait`. So two ranks may both call `irecv` before either sends."""

    def __init__(self, tensor: Tensor, channel: Channel) -> None:
        C.operand(tensor)
        self._tensor, self._channel, self._is_done = tensor, channel, False
        _awaited[channel].append(self)

    def wait(self) -> None:
        """Write what arrives into the tensor. Earlier receives from the same sender come first."""
        while not self._is_done:
            first = _awaited[self._channel].popleft()
            first._is_done, target = True, first._tensor
            ops.assign(target, C.receive(target.shape, target.dtype, *self._channel, target))


def send(tensor: Tensor, dst: int = 0, group: str | None = None, tag: int = 0) -> None:
    """Send the tensor to the `recv` of the same tag at rank `dst`."""
    C.send(tensor, *group_and_peer("send", group, "dst", dst), tag)


def recv(tensor: Tensor, src: int = 0, group: str | None = None, tag: int = 0) -> int:
    """Replace the tensor with what rank `src` sends. Returns 0."""
    Receipt(tensor, (*group_and_peer("recv", group, "src", src), tag)).wait()
    return 0


def isend(tensor: Tensor, dst: int = 0, group: str | None = None, tag: int = 0) -> CommHandle:
    """`send`, and a handle. The tensor may be changed at once."""
    send(tensor, dst, group, tag)
    return CommHandle()


def irecv(tensor: Tensor, src: int = 0, group: str | None = None, tag: int = 0) -> CommHandle:
    """A handle whose `wait()` replaces the tensor with what rank `src` sends."""
    return Receipt(tensor, (*group_and_peer("irecv", group, "src", src), tag))


class P2POp:
    """One transfer for `batch_isend_irecv`. `op` is `isend` or `irecv`, or its name, and `peer` a rank of the job."""

    def __init__(
        self, op: str | Callable[..., Any], tensor: Tensor, peer: int, group: str | None = None, tag: int = 0
    ) -> None:
        self.op = check.choice("op", getattr(op, "__name__", op), ("isend", "irecv"))
        self.tensor, self.peer, self.group, self.tag = tensor, peer, group, tag


def batch_isend_irecv(p2p_op_list: Sequence[P2POp]) -> list[CommHandle]:
    """Make all the transfers, in whatever order cannot block, and give a handle for each.

    On GPUs the peers must call it too, the transfers have one group, and they match by their order and not by tags.
    """
    if not all(isinstance(each, P2POp) for each in p2p_op_list):
        raise check.error(TypeError, "expected a list of P2POp.")
    sends, receives = ([each for each in p2p_op_list if each.op == op] for op in ("isend", "irecv"))
    if settings.gpu is not None and p2p_op_list:  # where a send waits for its peer
        _all_at_once(sends, receives)
    else:
        for each in sends:
            send(each.tensor, each.peer, each.group, each.tag)
        for each in receives:
            recv(each.tensor, each.peer, each.group, each.tag)
    return [CommHandle() for _ in p2p_op_list]


def _all_at_once(sends: Sequence[P2POp], receives: Sequence[P2POp]) -> None:
    ends = [group_and_peer("batch_isend_irecv", each.group, "peer", each.peer) for each in (*sends, *receives)]
    groups, peers = zip(*ends, strict=True)
    if len(set(groups)) > 1:
        raise check.error(ValueError, "on GPUs, all the transfers of a batch must be in one group.")
    specs = [Spec(each.tensor.shape, each.tensor.dtype) for each in receives]
    sources = tuple(zip(peers[len(sends) :], specs, strict=True))
    exchange = Exchange(groups[0], "batch_isend_irecv", peers[: len(sends)], sources)
    for each, arrived in zip(receives, exchange(*[C.operand(each.tensor) for each in sends]), strict=True):
        ops.assign(each.tensor, arrived)
