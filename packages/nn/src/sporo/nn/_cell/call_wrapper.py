"""What a call does around a cell's `construct`: hooks, a custom gradient, casts, recomputation and sharding."""

from __future__ import annotations

import copy
import functools
import itertools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from sporo._core.extension import (
    Parts,
    Strategy,
    check_declared,
    in_scope,
    nested_scope,
    planning_trace,
    recomputing,
    with_gradient,
)
from sporo.common import Tensor
from sporo.nn._cell.casting import Precision
from sporo.nn._cell.hooks import Args, Hook, Kwargs, hooked_inputs, hooked_result, with_backward_hooks

if TYPE_CHECKING:
    from sporo.nn._cell.cell import Cell


class Sharding(NamedTuple):
    inputs: Strategy | None = None
    outputs: Strategy | None = None
    parameters: tuple[tuple[Tensor, Parts], ...] = ()


class CallWrapper:
    """Most cells have none, and then a call goes straight to `construct`."""

    sharding: Sharding | None = None
    stage: int | None = None  # of a pipeline

    def __init__(self) -> None:
        self.before_forward: dict[int, Hook] = {}
        self.after_forward: dict[int, Hook] = {}
        self.before_backward: dict[int, Hook] = {}
        self.after_backward: dict[int, Hook] = {}
        self.precision: Precision | None = None
        self.recomputes = False
        self.declared_inputs: Args | None = None

    def copy(self) -> CallWrapper:
        twin = CallWrapper()
        vars(twin).update({name: copy.copy(value) for name, value in vars(self).items()})
        return twin

    def run(self, cell: Cell, args: Args, kwargs: Kwargs) -> Any:
        if (self.sharding is None and self.stage is None) or (trace := planning_trace()) is None:
            return self._with_hooks(cell, args, kwargs)
        sharding, name = self.sharding or Sharding(), cell.cls_name
        trace.store_as(name, sharding.parameters)
        with in_scope(nested_scope("" if self.stage is None else f"stage {self.stage}")):
            result = self._with_hooks(cell, *trace.hinted(name, (args, kwargs), sharding.inputs))
            return trace.hinted(name, result, sharding.outputs)

    def _with_hooks(self, cell: Cell, args: Args, kwargs: Kwargs) -> Any:
        if self.declared_inputs is not None:
            check_declared(type(cell).__name__, "set_inputs", zip(itertools.count(), self.declared_inputs, args))
        try:
            for hook in list(self.before_forward.values()):
                args, kwargs = hooked_inputs(hook, cell, args, kwargs)
            if self.before_backward or self.after_backward:
                result = with_backward_hooks(
                    cell, self._forward, args, kwargs, self.before_backward, self.after_backward
                )
            else:
                result = self._forward(cell, args, kwargs)
        except Exception:
            hooked_result([hook for hook in self.after_forward.values() if hook.always_call], cell, args, kwargs, None)
            raise
        return hooked_result(list(self.after_forward.values()), cell, args, kwargs, result)

    def _forward(self, cell: Cell, args: Args, kwargs: Kwargs) -> Any:
        function: Callable[..., Any] = cell.construct
        if hasattr(cell, "bprop"):
            function = functools.partial(_with_bprop, cell, self.precision)
        if self.precision is not None:
            function, args, kwargs = self.precision.run, (cell, function, args, kwargs), {}
        return recomputing(lambda: function(*args, **kwargs)) if self.recomputes else function(*args, **kwargs)


def _with_bprop(cell: Cell, precision: Precision | None, /, *args: Any, **kwargs: Any) -> Any:
    """`bprop` returns the inputs' gradients, or a pair of those and a dict of gradients by Parameter."""
    weights, inputs = tuple(cell.trainable_params()), (*args, *kwargs.values())
    count = len(inputs)  # the rule outlives a trace, so it must not hold its tensors

    def bprop(*operands: Any) -> Args:
        given = (*operands[:count], *operands[-2:])
        grads = cell.bprop(*given) if precision is None else precision.run(cell, cell.bprop, given, {})
        grads = tuple(grads) if isinstance(grads, tuple | list) else (grads,)
        by_weight = {}
        if len(grads) == 2 and isinstance(grads[1], dict):
            by_weight = {id(weight): grad for weight, grad in grads[1].items()}
            grads = tuple(grads[0]) if isinstance(grads[0], tuple | list) else (grads[0],)
        if len(grads) != count:
            name = cell.cls_name
            raise TypeError(f"{name}: bprop must return {count} gradients, one for each input, not {len(grads)}.")
        return (*grads, *[by_weight.get(id(weight)) for weight in weights])

    return with_gradient(cell.construct(*args, **kwargs), (*inputs, *weights), bprop, type(cell).__name__)
