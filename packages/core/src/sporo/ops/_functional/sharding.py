"""Telling the automatic parallel modes how to split the tensors of a function, or one tensor."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from sporo._core.base import check
from sporo._core.dispatch.sharding import Layout, Parts, Strategy, checked_strategy, planning_trace
from sporo._core.tensor.box import Box
from sporo.ops._functional.primitive import Primitive

if TYPE_CHECKING:
    from sporo.common import Tensor

__all__ = ["Reshard", "reshard"]


def shard(
    fn: Callable[..., Any],
    in_strategy: Strategy | None,
    out_strategy: Strategy | None = None,
    parameter_plan: dict[str, Parts] | None = None,
) -> Callable[..., Any]:
    """Give a function like `fn`, whose inputs and outputs the automatic parallel modes split as the strategies say.

    A strategy has an entry for each tensor: the number of parts along each axis, or a `Layout`. For a Cell this is
    `fn.shard(...)`, which returns the Cell itself. Only a Cell takes a `parameter_plan`. In the other modes, the
    result does just what `fn` does.

    >>> product = ms.shard(lambda x, w: x @ w, in_strategy=((1, 1), (1, 2)))  # two parts of the columns
    >>> product(ops.ones((1, 3)), ops.ones((3, 2))).tolist()
    [[3.0, 3.0]]
    """
    check.function("fn", fn)
    if hasattr(fn, "construct") and not isinstance(fn, type):
        cell: Any = fn
        return cell.shard(in_strategy, out_strategy, parameter_plan)
    if parameter_plan is not None:
        raise TypeError(f"shard: a parameter_plan needs a Cell, but fn is a {type(fn).__name__}.")
    inputs, outputs = checked_strategy("in_strategy", in_strategy), checked_strategy("out_strategy", out_strategy)
    name = getattr(fn, "__name__", type(fn).__name__)

    @functools.wraps(fn, updated=())
    def sharded(*args: Any, **kwargs: Any) -> Any:
        args, kwargs = _hinted(name, (args, kwargs), inputs)
        return _hinted(name, fn(*args, **kwargs), outputs)

    return sharded


def _hinted(owner: str, nested: Any, strategy: Strategy | None) -> Any:
    return nested if (trace := planning_trace()) is None else trace.hinted(owner, nested, strategy)


def reshard(tensor: Tensor, layout: Layout) -> Tensor:
    """The same values, which the automatic parallel modes split as `layout` says. Other modes return `tensor`.

    >>> ms.reshard(ops.ones((2, 1)), ms.Layout((2,), ("dp",))("dp", "None")).tolist()
    [[1.0], [1.0]]
    """
    if not isinstance(tensor, Box) or not isinstance(layout, Layout):
        raise TypeError(
            f"reshard: expected a Tensor and a Layout, not {type(tensor).__name__} and {type(layout).__name__}."
        )
    return _hinted("reshard", tensor, checked_strategy("layout", (layout,)))


class Reshard(Primitive):
    """`reshard` as an operator. It splits its tensor as `in_layout` says, and then as `out_layout` says.

    Each is a tuple of one Layout. `in_strategy` must give the numbers of parts that follow from `in_layout`.

    >>> rows = ms.Layout((2,), ("dp",))("dp", "None")
    >>> ops.Reshard((rows,), (rows,), ((2, 1),))(ops.ones((2, 1))).tolist()
    [[1.0], [1.0]]
    """

    def __init__(self, in_layout: tuple[Layout], out_layout: tuple[Layout], in_strategy: Strategy) -> None:
        for layouts in (in_layout, out_layout):
            if not isinstance(layouts, tuple) or len(layouts) != 1 or not isinstance(layouts[0], Layout):
                raise TypeError(f"Reshard: in_layout and out_layout must be tuples of one Layout, not {layouts!r}.")
        if in_strategy != (parts := (in_layout[0]._parts(),)):
            raise ValueError(f"Reshard: in_strategy is {in_strategy}, but in_layout gives {parts}.")
        self.in_layout, self.out_layout, self.in_strategy = in_layout, out_layout, in_strategy

    def __call__(self, tensor: Tensor) -> Tensor:
        return reshard(reshard(tensor, *self.in_layout), *self.out_layout)
