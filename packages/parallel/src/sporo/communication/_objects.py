"""`mint.distributed`'s calls that move Python objects, which are pickled."""

from __future__ import annotations

import pickle
from typing import Any

import numpy as np

from sporo._core.extension import check, dtypes
from sporo.common import Tensor
from sporo.communication import _collectives as C
from sporo.communication._functions import group_and_peer
from sporo.communication._groups import Group, own_group


def _packed(item: Any) -> Tensor:
    return Tensor(np.frombuffer(pickle.dumps(item), np.uint8))


def _shared(group: Group, item: Any) -> list[Any]:
    """Each rank's item. It travels in tensors, whose reading keeps a compiled function from replaying old items."""
    own = _packed(item)
    sizes = C.all_gather(Tensor([own.size]), group, purpose="objects").tolist()
    parts = C.trade([own] * group.size, [(size,) for size in sizes], group)
    return [pickle.loads(part.asnumpy().tobytes()) for part in parts]


def _check_length(name: str, objects: Any, count: int) -> None:
    if not isinstance(objects, list) or len(objects) != count:
        found = f"{len(objects)} items" if isinstance(objects, list) else type(objects).__name__
        raise check.error(ValueError, f"{name} must be a list of {count} items, not {found}.")


def all_gather_object(object_list: list[Any], obj: Any, group: str | None = None) -> None:
    """Write the object of rank i into entry i of `object_list`."""
    found = own_group("all_gather_object", group)
    _check_length("object_list", object_list, found.size)
    object_list[:] = _shared(found, obj)


def gather_object(
    obj: Any, object_gather_list: list[Any] | None = None, dst: int = 0, group: str | None = None
) -> None:
    """At rank `dst`, write the object of rank i into entry i of `object_gather_list`."""
    found, root = group_and_peer("gather_object", group, "dst", dst)
    objects = _shared(found, obj)
    if found.rank == root:
        _check_length("object_gather_list", object_gather_list, found.size)
        object_gather_list[:] = objects  # type: ignore[index]


def broadcast_object_list(object_list: list[Any], src: int = 0, group: str | None = None, device: None = None) -> None:
    """Replace the items of the list with those of rank `src`, which has as many."""
    check.choice("device", device, (None,))
    found, root = group_and_peer("broadcast_object_list", group, "src", src)
    objects = _shared(found, list(object_list) if found.rank == root else None)[root]
    _check_length("object_list", object_list, len(objects))
    if found.rank != root:
        object_list[:] = objects


def scatter_object_list(
    scatter_object_output_list: list[Any],
    scatter_object_input_list: list[Any] | None,
    src: int = 0,
    group: str | None = None,
) -> None:
    """Write entry i of the input list of rank `src` into the first entry of the output list of rank i."""
    found, root = group_and_peer("scatter_object_list", group, "src", src)
    if not isinstance(scatter_object_output_list, list) or not scatter_object_output_list:
        raise check.error(ValueError, "scatter_object_output_list must be a list with room for one item.")
    objects = _shared(found, scatter_object_input_list if found.rank == root else None)[root]
    _check_length("scatter_object_input_list", objects, found.size)
    scatter_object_output_list[0] = objects[found.rank]


def send_object_list(object_list: list[Any], dst: int, group: str | None = None, device: None = None) -> None:
    """Send the items to `recv_object_list` at rank `dst`."""
    check.choice("device", device, (None,))
    found, peer = group_and_peer("send_object_list", group, "dst", dst)
    packed = _packed(list(object_list))
    C.send(Tensor(packed.size), found, peer, 0).item()  # reading it keeps a compiled function from replaying old items
    C.send(packed, found, peer, 0)


def recv_object_list(object_list: list[Any], src: int = 0, group: str | None = None, device: None = None) -> int:
    """Replace the items of the list with those that rank `src` sends, which are as many. Returns `src`."""
    check.choice("device", device, (None,))
    found, peer = group_and_peer("recv_object_list", group, "src", src)
    size = C.receive((), dtypes.int64, found, peer, 0).item()
    objects = pickle.loads(C.receive((size,), dtypes.uint8, found, peer, 0).asnumpy().tobytes())
    _check_length("object_list", object_list, len(objects))
    object_list[:] = objects
    return src
