"""Operator classes for loops, hooks and Python functions. A trace keeps a loop whole, so `unroll` has no effect."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from sporo._core.autodiff.custom import with_gradient
from sporo._core.base import check, tree
from sporo._core.dispatch.bind import as_tensor
from sporo._core.graph.flow.tracing import for_loop, while_loop
from sporo._core.graph.flow.turns import Steps
from sporo._core.primitives.host import require
from sporo._core.tensor.box import Box, Tensor
from sporo.ops._functional.primitive import Primitive, differentiable, inferred, python_step
from sporo.ops._math.reductions import all as all_of

__all__ = [
    "Assert", "ForiLoop", "HookBackward", "InsertGradientOf", "Morph", "PyFunc", "Scan", "WhileLoop", "make_range",
]  # fmt: skip

Function = Callable[..., Any]


class ForiLoop(Primitive):
    """value = loop_func(index, value), for each index from `lower` up to `upper`."""

    def __call__(self, lower: int, upper: int, loop_func: Function, init_val: Any, unroll: bool = True) -> Any:
        lower, upper = check.integer("lower", lower), check.integer("upper", upper)
        indices = Steps(lower, 1, upper - lower)
        return for_loop(lambda value, index: (loop_func(index, value), None), init_val, indices, [loop_func])[0]


class WhileLoop(Primitive):
    """value = loop_func(value), while cond_func(value) holds."""

    def __call__(self, cond_func: Function, loop_func: Function, init_val: Any) -> Any:
        return while_loop(cond_func, loop_func, init_val, [cond_func, loop_func])


class Scan(Primitive):
    """carry, y = loop_func(carry, x), for each x, or else `length` times with None. Gives the carry and a list of y."""

    def __call__(
        self, loop_func: Function, init: Any, xs: Any, length: int | None = None, unroll: bool = True
    ) -> tuple[Any, list[Any]]:
        items = [None] * check.integer("length", length, minimum=0) if xs is None else xs
        if length not in (None, len(items)):
            raise check.error(ValueError, f"length is {length}, but xs has {len(items)} items.")
        carry, results = for_loop(loop_func, init, items, [loop_func])
        return carry, list(results)


class Assert(Primitive):
    """Raise a ValueError unless a condition holds. It stays in a graph, so its text has no values of tensors."""

    def __init__(self, summarize: int = 3) -> None:
        self.summarize = summarize

    def __call__(self, condition: Any, input_data: Sequence[Any] = ()) -> None:
        texts = [f"a Tensor of shape {x._value.spec.shape}" if isinstance(x, Box) else str(x) for x in input_data]
        require(all_of(as_tensor(condition)), f"the condition does not hold, for {', '.join(texts) or 'no data'}.")


class InsertGradientOf(Primitive):
    """Pass a value on, and give its gradient to `f`, whose result replaces that unless it is None."""

    def __init__(self, f: Function) -> None:
        self.f = f

    def _hooked(self, grad: Any) -> Any:
        return self.f(grad)

    def __call__(self, input_x: Any) -> Any:
        def bprop(x: Any, out: Any, dout: Any) -> tuple[Any]:
            replacement = self._hooked(dout)
            return (dout if replacement is None else replacement,)

        return with_gradient(input_x, [input_x], bprop, self.name)


class HookBackward(InsertGradientOf):
    """`InsertGradientOf` for a hook that takes a tuple of gradients. `cell_id` is only a label."""

    def __init__(self, hook_fn: Function, cell_id: str = "") -> None:
        self.f, self.cell_id = hook_fn, cell_id

    def _hooked(self, grad: Any) -> Any:
        return self.f(tuple(tree.leaves(grad)))


class Morph(Primitive):
    """A function of tensors as an operator, with `bprop_fn` as its gradient if that is given.

    A trace runs the function itself, so the two rules for shapes and dtypes are never needed.
    """

    def __init__(
        self, fn: Function, infer_shape: Function, infer_dtype: Function, bprop_fn: Function | None = None
    ) -> None:
        self.fn, self.bprop_fn = fn, bprop_fn

    def __call__(self, *inputs: Any) -> Any:
        result = self.fn(*inputs)
        return result if self.bprop_fn is None else with_gradient(result, inputs, self.bprop_fn, self.name)


class PyFunc(Primitive):
    """A Python function from NumPy arrays to arrays, as a step of a Program. It always runs, whatever `stateful` is."""

    def __init__(
        self, fn: Function, in_types: Any, in_shapes: Any, out_types: Any, out_shapes: Any, stateful: bool = True
    ) -> None:
        self.fn, self.in_types, self.in_shapes, self.out_types, self.out_shapes = (
            fn, in_types, in_shapes, out_types, out_shapes,
        )  # fmt: skip

    def __call__(self, input_x: Sequence[Tensor]) -> tuple[Tensor, ...]:
        wanted = list(zip(map(tuple, self.in_shapes), self.in_types, strict=True))
        if (given := [(x.shape, x.dtype) for x in input_x]) != wanted:
            raise check.error(ValueError, f"the inputs are {given}, but must be {wanted}.")
        specs = inferred(self.name, self.out_shapes, self.out_types, input_x)[0]
        return differentiable(self.name, python_step(self.name, self.fn, specs, input_x), input_x, None)


def make_range(*args: int) -> tuple[int, ...]:
    """Python's `range`, as a tuple.

    >>> ops.make_range(1, 4)
    (1, 2, 3)
    """
    return tuple(range(*args))
