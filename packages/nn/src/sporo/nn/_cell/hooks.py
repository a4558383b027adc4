"""Running the functions that users register around a cell's forward and backward passes."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from sporo._core.extension import read, state, tree, with_gradient
from sporo.common import Tensor

if TYPE_CHECKING:
    from sporo.nn._cell.cell import Cell

Args = tuple[Any, ...]
Kwargs = dict[str, Any]


class Hook(NamedTuple):
    function: Callable[..., Any]
    with_kwargs: bool = False
    always_call: bool = False


def with_backward_hooks(
    cell: Cell, forward: Callable[..., Any], args: Args, kwargs: Kwargs, before: dict[int, Hook], after: dict[int, Hook]
) -> Any:
    """The inputs and the outputs each pass through one more step, whose gradient rule calls the hooks."""
    if state.layer.is_bottom and not _any_tracked(args):
        return forward(cell, args, kwargs)
    inputs = tuple([arg for arg in args if isinstance(arg, Tensor)])
    reaches_inputs = any(each.dtype.is_floating_point for each in inputs)
    no_gradients = (None,) * len(inputs)  # the rules outlive a trace, so they must not hold its tensors
    of_outputs: list[Args] = []

    def at_inputs(grads: Args) -> Args:
        last = of_outputs.pop() if of_outputs else ()
        for hook in list(after.values()):
            grads = _replaced(grads, hook.function(cell, grads, last))
        return grads

    def at_outputs(grads: Args) -> Args:
        for hook in list(before.values()):
            grads = _replaced(grads, hook.function(cell, grads))
        of_outputs.append(grads)
        if not reaches_inputs:
            at_inputs(no_gradients)
        return grads

    # A trace cannot know which gradients will be asked for. Tied to the weights, the inputs get theirs in any case.
    passed = iter(_tapped(inputs, at_inputs, tuple(cell.trainable_params()) if reaches_inputs else ()))
    result = forward(cell, tuple([next(passed) if isinstance(a, Tensor) else a for a in args]), kwargs)
    outputs = iter(_tapped(tuple([leaf for leaf in tree.leaves(result) if isinstance(leaf, Tensor)]), at_outputs))
    return tree.map_leaves(lambda leaf: next(outputs) if isinstance(leaf, Tensor) else leaf, result)


def _any_tracked(args: Args) -> bool:
    return any(isinstance(arg, Tensor) and state.layer.tracks(read(arg)) for arg in args)


def _tapped(tensors: Args, on_gradients: Callable[[Args], Args], tied: Args = ()) -> Any:
    untouched = (None,) * len(tied)

    def bprop(*operands: Any) -> Args:
        return (*on_gradients(operands[-1]), *untouched)

    return with_gradient(tensors, (*tensors, *tied), bprop, "a backward hook")


def _replaced(grads: Args, replacement: Any) -> Args:
    if replacement is None:
        return grads
    replacement = tuple(replacement) if isinstance(replacement, tuple | list) else (replacement,)
    if len(replacement) != len(grads):
        raise TypeError(f"A backward hook must return None or {len(grads)} gradients, not {len(replacement)}.")
    return replacement


def hooked_inputs(hook: Hook, cell: Cell, args: Args, kwargs: Kwargs) -> tuple[Args, Kwargs]:
    changed = hook.function(cell, args, kwargs) if hook.with_kwargs else hook.function(cell, args)
    if changed is None:
        return args, kwargs
    if not hook.with_kwargs:
        return changed if isinstance(changed, tuple) else (changed,), kwargs
    if not isinstance(changed, tuple) or len(changed) != 2:
        raise TypeError("A forward pre-hook with with_kwargs=True must return None or (args, kwargs).")
    return changed


def hooked_result(hooks: list[Hook], cell: Cell, args: Args, kwargs: Kwargs, result: Any) -> Any:
    for hook in hooks:
        changed = hook.function(cell, args, kwargs, result) if hook.with_kwargs else hook.function(cell, args, result)
        result = result if changed is None else changed
    return result
