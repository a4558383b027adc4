"""What `shard` needs below sporo-parallel: its strategies, and the trace that takes them."""

from __future__ import annotations

import copy
import math
from typing import Any

from sporo._core.dispatch.layers import state

_WHOLE = "None"


class Layout:
    """A grid of the ranks with named axes. Call it with a name for each axis of a tensor, to say how that is split.

    `device_matrix` has the grid's sizes, whose product must be the number of ranks in a pipeline stage, and
    `alias_name` has their names. In the call, "None" keeps an axis whole, and a tuple of names splits it by them all.
    The result stands for a tensor's entry in any strategy of `shard`.

    Only the number of parts along each axis counts: the planner chooses which rank holds which. So a `rank_list` must
    list all ranks. The name "interleaved_parallel" is refused.

    >>> grid = ms.Layout((2, 4), ("dp", "mp"))
    >>> grid("None", "mp").to_dict()["tensor_map"]
    (-1, 0)
    >>> product = ops.MatMul().shard((grid("dp", "None"), grid("None", "mp")))  # as ((2, 1), (1, 4))
    """

    def __init__(
        self, device_matrix: tuple[int, ...], alias_name: tuple[str, ...], rank_list: list[int] | None = None
    ) -> None:
        _check_items("device_matrix", device_matrix, tuple, int)
        _check_items("alias_name", alias_name, tuple, str)
        if len(device_matrix) != len(alias_name) or min(device_matrix, default=0) < 1:
            raise ValueError(f"Layout: device_matrix {device_matrix} needs a positive size for each of {alias_name}.")
        if len(set(alias_name) - {"", _WHOLE}) < len(alias_name):
            raise ValueError(f'Layout: the names in alias_name {alias_name} must differ, and not be "" or "None".')
        if "interleaved_parallel" in alias_name:
            raise ValueError('Layout: "interleaved_parallel" is not supported; a rank holds one part of a tensor.')
        ranks = list(range(math.prod(device_matrix)))
        if rank_list is not None:
            _check_items("rank_list", rank_list, list, int)
            if sorted(rank_list) != ranks:
                raise ValueError(
                    f"Layout: rank_list must have each rank from 0 to {ranks[-1]} once, not {rank_list}. A tensor "
                    "cannot be placed on some ranks only, except by a Cell's pipeline_stage."
                )
        self._sizes, self._names, self._ranks = device_matrix, alias_name, list(rank_list or ranks)
        self._axes: tuple[str | tuple[str, ...], ...] | None = None

    def __call__(self, *tensor_map: str | tuple[str, ...]) -> Layout:
        used = [name for entry in tensor_map for name in _names_in(entry) if name != _WHOLE]
        for name in used:
            if name not in self._names:
                raise ValueError(f'Layout: {name!r} is neither "None" nor one of the names {self._names}.')
            if used.count(name) > 1:
                raise ValueError(f"Layout: {name!r} can split only one axis, once, but is repeated in {tensor_map}.")
        layout = copy.copy(self)
        layout._axes = tensor_map
        return layout

    def to_dict(self) -> dict[str, Any]:
        """Its settings. In "tensor_map", the grid's axes are numbered from the last, and -1 stands for "None"."""
        numbers = {name: number for number, name in enumerate(reversed(self._names))} | {_WHOLE: -1}
        tensor_map = [
            tuple([numbers[name] for name in entry]) if isinstance(entry, tuple) else numbers[entry]
            for entry in self._given_axes()
        ]
        return {
            "device_matrix": self._sizes,
            "tensor_map": tuple(tensor_map),
            "interleaved_parallel": False,
            "alias_name": self._names,
            "rank_list": list(self._ranks),
        }

    def _given_axes(self) -> tuple[str | tuple[str, ...], ...]:
        if self._axes is None:
            raise ValueError(f"{self} has no tensor_map yet. Call it with a name for each axis of the tensor.")
        return self._axes

    def _parts(self) -> tuple[int, ...]:
        sizes = dict(zip(self._names, self._sizes, strict=True)) | {_WHOLE: 1}
        return tuple([math.prod(sizes[name] for name in _names_in(entry)) for entry in self._given_axes()])

    def __repr__(self) -> str:
        call = "" if self._axes is None else f"({', '.join(map(repr, self._axes))})"
        return f"Layout({self._sizes}, {self._names}){call}"


def _names_in(entry: str | tuple[str, ...]) -> tuple[str, ...]:
    return entry if isinstance(entry, tuple) else (entry,)


def _check_items(name: str, items: Any, container: type[Any], kind: type) -> None:
    if not isinstance(items, container) or not all(isinstance(each, kind) for each in items):
        raise TypeError(f"Layout: {name} must be a {container.__name__} of {kind.__name__}, not {items!r}.")


Parts = tuple[int, ...] | Layout  # of one tensor: their number along each axis
Strategy = tuple[Parts, ...]


def is_strategy(strategy: Any) -> bool:
    """One of plain numbers."""
    return isinstance(strategy, tuple) and all(
        isinstance(cuts, tuple) and all(type(cut) is int and cut > 0 for cut in cuts) for cuts in strategy
    )


def checked_strategy(name: str, strategy: Any) -> Strategy | None:
    is_valid = isinstance(strategy, tuple) and is_strategy(tuple(map(_numbers_of, strategy)))
    if strategy is not None and not is_valid:
        raise TypeError(
            f"shard: {name} must be a tuple with one tuple of positive ints, or one Layout, for each tensor, such as "
            f"((2, 1), (1, 1)), not {strategy!r}."
        )
    return strategy


def _numbers_of(parts: Parts) -> tuple[int, ...]:
    return parts._parts() if isinstance(parts, Layout) else parts


def parts_among(owner: str, parts: Parts, ranks: int) -> tuple[int, ...]:
    """A strategy's entry as numbers, for a stage of so many ranks."""
    if isinstance(parts, Layout) and len(parts._ranks) != ranks:
        raise ValueError(f"{owner}.shard: {parts} is for {len(parts._ranks)} ranks, but {ranks} share the work.")
    return _numbers_of(parts)


def deferring_trace() -> Any:
    """In the automatic modes, the trace that is under way."""
    trace = state.layer.reader
    return trace if trace is not None and trace.defers_data else None


def planning_trace() -> Any:
    """The trace that is under way, if it is of a whole step that the planner will share out."""
    trace = deferring_trace()
    return trace if trace is not None and trace.mesh is not None else None
