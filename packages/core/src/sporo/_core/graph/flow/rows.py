"""The results of a loop's turns. Python gets a tensor for each, and a `stack` of them gets the whole back."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from sporo._core.base import tree
from sporo._core.dispatch.bind import read
from sporo._core.dispatch.layers import state
from sporo._core.dispatch.views import View
from sporo._core.graph.flow.round import ATTEMPTS, is_tensor
from sporo._core.primitives.elementwise import conform
from sporo._core.primitives.shape import Concat, Stack, identity, move_axis, reshape, slice_axis, stack
from sporo._core.tensor.box import Box, Tensor, box, spec_of
from sporo._core.tensor.value import Value


def rows_of(result: tuple[list[Any], tree.Structure], stacks: Sequence[Value], count: int) -> Iterator[Any]:
    """Each turn's result. `stacks` are for the tensors among its leaves."""
    (leaves, structure), columns = result, []
    reader: Any = state.layer.reader
    for whole in map(box, stacks):
        columns.append([reshape(slice_axis(whole, 0, range(at, at + 1)), whole.shape[1:]) for at in range(count)])
        reader.memo[read(columns[-1][0])] = list(map(read, columns[-1])), read(whole), state.layer
    for at in range(count):
        remaining = iter(columns)
        yield tree.unflatten(structure, iter([next(remaining)[at] if is_tensor(leaf) else leaf for leaf in leaves]))


def _original(part: Box) -> Box:
    """Under a tape, a composed op is given a stand-in."""
    return part._link.root if type(part._link) is View and part._link.steps == (identity, None) else part


def stacked(parts: list[Tensor], axis: int) -> Tensor:
    """`stack`, with no node for each part where they end with the results of a loop's turns."""
    reader: Any = state.layer.reader
    if reader is None or not reader.memo:
        return stack(parts, axis)
    originals = list(map(_original, parts))
    for done, part in enumerate(originals[:ATTEMPTS]):
        rows, whole, layer = reader.memo.get(read(part), ((), None, None))
        # Another tape, or a hook, may want the gradient of one row.
        if layer is state.layer and rows == list(map(read, originals[done:])) and not any(map(vars, originals)):
            spec = Stack(axis).infer(*map(spec_of, parts))
            joined = Concat(0)(stack(parts[:done]), box(whole)) if done else identity(box(whole))
            return conform(move_axis(joined, 0, axis), spec)
    return stack(parts, axis)
