"""ONNX's operators that give shapes, move elements or branch."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sporo import ops
from sporo._core.extension import (
    Put,
    Steps,
    arange,
    as_index,
    check,
    check_room,
    cond,
    constant,
    dtypes,
    for_loop,
    is_unknown,
    joining,
    positions_along,
    same,
    take_keeping_layout,
    while_loop,
)
from sporo._core.extension import elementwise as E
from sporo._io.exchange.interpreter import Closure, Several
from sporo._io.exchange.model import CONSTANT
from sporo._io.onnx.arithmetic import integers
from sporo._io.onnx.types import dtype_of
from sporo.common import Tensor
from sporo.ops._extension import padded_places, rows_and_positions

_COPYING = "reflect", "edge", "wrap"


def _reshape(x: Tensor, shape: Tensor, allowzero: int = 0) -> Tensor:
    sizes = integers(shape)
    for axis, (size, own) in enumerate(zip(sizes, () if allowzero else x.shape, strict=False)):
        if not same(size, own) and size == 0:  # which stands for the input's own size
            sizes[axis] = own
    return x.reshape(sizes)


def _flatten(x: Tensor, axis: int = 1) -> Tensor:
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


def _squeeze(x: Tensor, axes: Any = None) -> Tensor:
    listed = None if axes is None else integers(axes)
    if any(x.shape[axis] != 1 for axis in listed or ()):
        raise ValueError(f"the axes {listed} of shape {x.shape} must have size 1.")
    return ops.squeeze(x, listed)


def _unsqueeze(x: Tensor, axes: Any) -> Tensor:
    listed = integers(axes)
    added, sizes = check.axes(listed, x.ndim + len(listed)) if listed else (), iter(x.shape)
    return x.reshape([1 if axis in added else next(sizes) for axis in range(x.ndim + len(added))])


def _slice(x: Tensor, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Tensor:
    starts, index = integers(starts), [slice(None)] * x.ndim
    axes, steps = range(len(starts)) if axes is None else integers(axes), [1] * len(starts) if steps is None else steps
    for axis, start, end, step in zip(axes, starts, integers(ends), integers(steps), strict=True):
        index[axis] = slice(start if step > 0 else max(start, -x.shape[axis]), end, step)
    return x[tuple(index)]


def _split(x: Tensor, split: Any = None, axis: int = 0, num_outputs: int = 0, *, output_count: int) -> Several:
    size, count = x.shape[axis], num_outputs or output_count
    step = -(-size // count)
    sizes = [max(min(step, size - n * step), 0) for n in range(output_count)] if split is None else integers(split)
    return Several(ops.split(x, sizes, axis))


def _constant_of_shape(shape: Tensor, value: Any = None) -> Tensor:
    number = constant(np.zeros((), np.float32) if value is None else value.reshape(()))
    return E.full(check.shape(integers(shape)), number, number.dtype)


def _range(start: Tensor, limit: Tensor, delta: Tensor, stash_type: int = 1) -> Tensor:
    return ops.arange(start.item(), limit.item(), delta.item(), dtype=start.dtype)


def _pad(x: Tensor, pads: Any, value: Any = None, axes: Any = None, mode: str = "constant") -> Tensor:
    amounts, listed = integers(pads), range(x.ndim) if axes is None else integers(axes)
    margins = [(0, 0)] * x.ndim
    for axis, before, after in zip(listed, amounts[: len(listed)], amounts[len(listed) :], strict=True):
        margins[axis] = before, after
    if mode == "constant":
        fill = value.reshape(()) if isinstance(value, Tensor) and value.size else value if type(value) is float else 0
        return (
            ops.pad(x, [each for pair in reversed(margins) for each in pair], value=fill)
            if not all(same(each, 0) for each in amounts)
            else x
        )
    check_room([max(size + sum(pair), 0) for size, pair in zip(x.shape, margins, strict=True)], x.dtype)
    for axis, (before, after) in enumerate(margins):
        if before or after:
            first = max(-before, 0)
            size = x.shape[axis] - first + min(after, 0)  # a negative amount cuts first
            places = padded_places(size, max(before, 0), max(after, 0), check.choice("mode", mode, _COPYING))
            x = take_keeping_layout(x, axis, places + first if first else places)
    return x


def _gather_nd(x: Tensor, indices: Tensor, batch_dims: int = 0) -> Tensor:
    lead = indices.shape[:-1]
    counters = [arange(lead[n]).reshape(-1, *[1] * (len(lead) - n)) for n in range(batch_dims)]
    return ops.gather_nd(x, ops.cat([*[E.broadcast(each, (*lead, 1)) for each in counters], as_index(indices)], -1))


def _scattered(rows: Tensor, positions: Tensor, updates: Tensor, reduction: str) -> Tensor:
    updates = updates.reshape(positions.size, *rows.shape[1:])
    if reduction in ("none", "add"):
        return Put(0, reduction == "add")(rows, positions, updates)
    if reduction == "mean":
        counts = Put(0, True)(ops.ones_like(rows), positions, ops.ones_like(updates))
        return ops.div(
            Put(0, True)(rows, positions, updates),
            counts,
            rounding_mode=None if rows.dtype.is_floating_point else "floor",
        )
    combine = {"mul": E.mul, "max": E.maximum, "min": E.minimum}[reduction]
    return joining(combine)(rows, positions, updates)


def _scatter_elements(x: Tensor, indices: Tensor, updates: Tensor, axis: int = 0, reduction: str = "none") -> Tensor:
    if indices.ndim != x.ndim or indices.shape != updates.shape:
        raise ValueError(f"indices {indices.shape} and updates {updates.shape} do not suit the shape {x.shape}.")
    positions = positions_along(x.shape, check.axis(axis, x.ndim), indices)
    return _scattered(x.reshape(x.size), positions, updates, reduction).reshape(x.shape)


def _scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, reduction: str = "none") -> Tensor:
    rows, positions, _ = rows_and_positions(x, indices)
    return _scattered(rows, positions, updates, reduction).reshape(x.shape)


def _one_hot(indices: Tensor, depth: Tensor, values: Tensor, axis: int = -1) -> Tensor:
    count, index = int(depth.item()), E.cast(indices, dtypes.int64)
    return ops.one_hot(E.where(index < 0, index + count, index), count, values[1], values[0], axis)


def _depth_to_space(x: Tensor, blocksize: int, mode: str = "DCR") -> Tensor:
    if check.choice("mode", mode, ("DCR", "CRD")) == "DCR":
        x = x.reshape(len(x), blocksize**2, -1, *x.shape[2:]).swapaxes(1, 2).reshape(x.shape)
    return ops.pixel_shuffle(x, blocksize)


def _space_to_depth(x: Tensor, blocksize: int, mode: str = "DCR") -> Tensor:
    y = ops.pixel_unshuffle(x, blocksize)
    if check.choice("mode", mode, ("DCR", "CRD")) == "CRD":
        return y
    return y.reshape(len(y), -1, blocksize**2, *y.shape[2:]).swapaxes(1, 2).reshape(y.shape)


def _eye_like(x: Tensor, dtype: int = 0, k: int = 0) -> Tensor:
    rows, columns = x.shape
    return E.cast(E.eq(arange(rows).reshape(rows, 1) + k, arange(columns)), dtype_of(dtype) if dtype else x.dtype)


def _compress(x: Tensor, condition: Tensor, axis: int | None = None) -> Tensor:
    return ops.gather(x.reshape(-1) if axis is None else x, ops.nonzero(condition).reshape(-1), axis or 0)


def _is_surely_true(condition: Any) -> bool:
    return condition is not None and not is_unknown(condition) and bool(condition)


def _never_stops(body: Closure) -> bool:
    """Whether a loop's body gives back a condition that is true, as exporters write a `for`."""
    name = body.body.outputs[0].name
    for step in reversed(body.body.steps):
        if name in step.outputs:
            if step.operator not in ("Identity", "Cast"):
                return step.operator == CONSTANT and bool(np.all(step.attributes.get("value", False)))
            name = step.inputs[0]
    return name == body.body.inputs[1].name or _is_surely_true(body.values.get(name))


def _loop(limit: Tensor | None, goes_on: Tensor | None, *carried: Tensor, body: Closure, output_count: int) -> Several:
    if limit is None and goes_on is None:
        raise ValueError("the loop has neither a count nor a condition, so it would never end.")
    count, is_conditional = len(carried), goes_on is not None
    goes_on = constant(True) if goes_on is None else goes_on

    def step(values: Sequence[Tensor], turn: Any) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
        results = body(E.full((), turn, dtypes.int64), *values)
        return results[: count + 1], results[count + 1 :]

    def is_due(state: tuple[Tensor, Sequence[Tensor]]) -> Tensor:
        turn, (flag, *_) = state
        return flag if limit is None else (turn < limit) & flag if is_conditional else turn < limit

    values, is_counted = [goes_on, *carried], limit is not None and not is_unknown(limit)
    has_rows = len(body.body.outputs) > count + 1
    if is_counted and (not is_conditional or (_is_surely_true(goes_on) and _never_stops(body))):
        values, rounds = for_loop(step, values, Steps(0, 1, limit.item()))  # type: ignore[union-attr]
    elif not has_rows:
        _, values = while_loop(is_due, lambda state: (state[0] + 1, step(state[1], state[0])[0]), (constant(0), values))
    else:  # the shapes of the results depend on the data
        rounds = []
        while is_due((constant(len(rounds)), values)):
            values, rows = step(values, len(rounds))  # type: ignore[assignment]
            rounds.append(rows)
    stacked = [ops.stack(each) for each in zip(*rounds, strict=True)] if has_rows else []
    return Several([*values[1:], *(stacked or [ops.zeros(0)] * output_count)])


OPERATORS: dict[str, Callable[..., Any]] = {
    "Shape": lambda x, start=0, end=None: constant(x.shape[start:end], dtypes.int64),
    "Size": lambda x: constant(x.size, dtypes.int64),
    "Reshape": _reshape,
    "Flatten": _flatten,
    "Squeeze": _squeeze,
    "Unsqueeze": _unsqueeze,
    "Transpose": lambda x, perm=None: x.T if perm is None else ops.transpose(x, perm),
    "Expand": lambda x, shape: E.broadcast(x, check.broadcast(x.shape, check.shape(integers(shape)))),
    "Tile": lambda x, repeats: ops.tile(x, integers(repeats)),
    "Concat": lambda first, *rest, axis: ops.cat([first, *rest], axis),
    "Split": _split,
    "Slice": _slice,
    "Pad": _pad,
    "ConstantOfShape": _constant_of_shape,
    "Range": _range,
    "EyeLike": _eye_like,
    "OneHot": _one_hot,
    "Trilu": lambda x, k=None, upper=1: (ops.triu if upper else ops.tril)(x, 0 if k is None else k.item()),
    "Gather": lambda x, indices, axis=0: ops.gather(x, indices, axis),
    "GatherElements": lambda x, indices, axis=0: ops.gather_elements(x, axis, indices),
    "GatherND": _gather_nd,
    "Scatter": _scatter_elements,
    "ScatterElements": _scatter_elements,
    "ScatterND": _scatter_nd,
    "DepthToSpace": _depth_to_space,
    "SpaceToDepth": _space_to_depth,
    "NonZero": lambda x: ops.nonzero(x).T,
    "Compress": _compress,
    "If": lambda condition, then_branch, else_branch: Several(cond(condition, then_branch, else_branch)),
    "Loop": _loop,
}
