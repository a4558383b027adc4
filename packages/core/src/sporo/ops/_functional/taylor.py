"""Forward-mode derivatives of higher order."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from sporo._core.autodiff.pullback import Pullback, push_forward, tensors_in
from sporo._core.base import check, tree
from sporo._core.primitives import elementwise as E
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Box, Tensor
from sporo.ops._arrays.joining import stack
from sporo.ops._functional.derivatives import jvp
from sporo.ops._math.precision import polynomial

__all__ = ["derivative", "jet", "linearize"]


def _arguments(inputs: Any) -> tuple[Any, ...]:
    return tuple(inputs) if isinstance(inputs, tuple | list) else (inputs,)


def linearize(fn: Callable[..., Any], inputs: Any) -> tuple[Any, Callable[[Any], Any]]:
    """`fn`'s outputs, and a function from a direction, shaped like `inputs`, to their derivatives in it."""
    args = _arguments(inputs)
    pullback = Pullback(fn, args, range(len(args)))
    push, shapes = push_forward(pullback), [x.shape for x in tensors_in(args)]

    def derivatives(tangents: Any) -> Any:
        if (given := [x.shape for x in tensors_in(tangents)]) != shapes:
            raise ValueError(f"linearize: the direction has shapes {given}, but the inputs have shapes {shapes}.")
        pushed = iter(push(tensors_in(tangents)))
        slopes = tree.map_leaves(lambda leaf: next(pushed) if isinstance(leaf, Box) else None, pullback.result)
        return tree.with_patterns(slopes, pullback.result)

    return pullback.result, derivatives


def _along_curves(fn: Callable[..., Any], curves: list[list[Any]], order: int) -> tuple[Any, list[list[Tensor]]]:
    """`fn`'s outputs, and the derivatives of each, where its inputs have these values and derivatives in time."""
    layout: list[Any] = []

    def up_to(level: int, time: Tensor) -> tuple[Tensor, ...]:
        """The outputs' tensors, then their first derivatives, and so on."""
        if not level:
            terms = [[each / math.factorial(k) for k, each in enumerate(curve)] for curve in curves]
            layout[:] = [fn(*[polynomial(each, E.cast(time, each[0].dtype)) for each in terms])]
            return tuple(tensors_in(layout[0]))
        values, slopes = jvp(lambda time: up_to(level - 1, time), time, E.full_like(time, 1))
        return (*values, *slopes[-len(slopes) // level :])

    flat = up_to(order, E.full((), 0, dtypes.float64))
    count = len(flat) // (order + 1)
    return layout[0], [list(flat[at::count]) for at in range(count)]


def _shaped_like(outputs: Any, tensors: list[Tensor]) -> Any:
    remaining = iter(tensors)
    return tree.map_leaves(lambda leaf: next(remaining) if isinstance(leaf, Box) else leaf, outputs)


def jet(fn: Callable[..., Any], primals: Any, series: Any) -> tuple[Any, Any]:
    """`fn`'s outputs and their derivatives of orders 1 to n, given its inputs' along the first axis of `series`.

    The cost grows exponentially with n.
    """
    values, slopes = _arguments(primals), _arguments(series)
    order = len(slopes[0]) if slopes and slopes[0].ndim else 0
    if not order or [x.shape for x in slopes] != [(order, *x.shape) for x in values]:
        shapes = f"series {[x.shape for x in slopes]} and primals {[x.shape for x in values]}"
        raise check.error(ValueError, f"{shapes} must differ only by a first axis of orders.")
    outputs, each = _along_curves(fn, [[x, *rest] for x, rest in zip(values, slopes, strict=True)], order)
    return _shaped_like(outputs, [x[0] for x in each]), _shaped_like(outputs, [stack(x[1:]) for x in each])


def derivative(fn: Callable[..., Any], primals: Any, order: int) -> tuple[Any, Any]:
    """`fn`'s outputs and their derivatives of one order, when every element of the inputs grows alike."""
    outputs, each = _along_curves(fn, [[x, 1] for x in _arguments(primals)], check.integer("order", order, minimum=1))
    return _shaped_like(outputs, [x[0] for x in each]), _shaped_like(outputs, [x[-1] for x in each])
