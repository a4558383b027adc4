"""Gradients that the user writes: `bprop` methods and hooks."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from sporo._core.autodiff.tape import HOOKS, or_zeros
from sporo._core.base import tree
from sporo._core.base.settings import settings
from sporo._core.dispatch.bind import as_tensor, read
from sporo._core.dispatch.layers import Hooks, state
from sporo._core.dispatch.primitive import Gradients, Primitive
from sporo._core.dispatch.views import View
from sporo._core.tensor.box import Box, Tensor
from sporo._core.tensor.spec import Spec


class CustomGradient(Primitive):
    """Passes on its first `count` operands, which are results, and sends their gradients to the rest by a rule."""

    rule: Callable[..., Sequence[Tensor | None]]  # (inputs, results, gradients) -> one gradient for each input
    count: int

    is_alias = True
    is_shared = False

    def infer(self, *specs: Spec) -> tuple[Spec, ...]:
        return specs[: self.count]

    def vjp(self, grads: tuple[Tensor | None, ...], results: tuple[Tensor, ...], *operands: Tensor) -> Gradients:
        return (*[None] * self.count, *self.rule(operands[self.count :], results, or_zeros(grads, results)))

    def __repr__(self) -> str:
        return self.name


class Nest:
    """Nested containers with their tensors taken out, so that it keeps none alive."""

    def __init__(self, nested: Any) -> None:
        leaves, self.structure = tree.flatten(nested)
        self.leaves = [Box if isinstance(leaf, Box) else leaf for leaf in leaves]

    def filled(self, tensors: Sequence[Any]) -> Any:
        remaining = iter(tensors)
        return tree.unflatten(self.structure, (next(remaining) if leaf is Box else leaf for leaf in self.leaves))


def _tensors(nested: Any) -> list[Any]:
    return [leaf for leaf in tree.leaves(nested) if isinstance(leaf, Box)]


def with_gradient(result: Any, inputs: Sequence[Any], bprop: Callable[..., Any], owner: str) -> Any:
    """`result`, which was computed from `inputs`, with its gradient given by `bprop(*inputs, out, dout)`."""
    results, input_nests, result_nest = _tensors(result), [Nest(each) for each in inputs], Nest(result)

    def rule(flat_inputs: Sequence[Tensor], outs: Sequence[Tensor], douts: Sequence[Tensor]) -> list[Tensor | None]:
        remaining = iter(flat_inputs)
        args = [nest.filled(list(itertools.islice(remaining, nest.leaves.count(Box)))) for nest in input_nests]
        grads = bprop(*args, result_nest.filled(outs), result_nest.filled(douts))
        grads = grads if isinstance(grads, tuple | list) else (grads,)
        if len(grads) != len(args):
            raise TypeError(f"{owner}: bprop must return {len(args)} gradients, one for each input, not {len(grads)}.")
        return [grad for pair in zip(args, grads, strict=True) for grad in _checked(owner, *pair)]

    if not results:
        return result
    return result_nest.filled(CustomGradient(rule, len(results))(*results, *_tensors(tuple(inputs))))  # type: ignore[arg-type]


def _checked(owner: str, arg: Any, grad: Any) -> list[Tensor | None]:
    tensors = _tensors(arg)
    if grad is None or not tensors:
        return [None] * len(tensors)
    grads = [as_tensor(leaf) for leaf in tree.leaves(grad)]
    if [each.shape for each in grads] != [tensor.shape for tensor in tensors]:
        found, wanted = (", ".join(str(each.shape) for each in group) for group in (grads, tensors))
        raise ValueError(f"{owner}: bprop returned a gradient of shape {found} for an input of shape {wanted}.")
    return [*grads]


_hook_numbers = itertools.count()


class HookHandle:
    """Takes a hook away again."""

    def __init__(self, hooks: dict[int, Any], hook: Any, first: bool = False) -> None:
        self._hooks, self._number = hooks, next(_hook_numbers)
        others = dict(hooks) if first else {}
        for number in others:
            del hooks[number]
        hooks.update({self._number: hook, **others})

    def remove(self) -> None:
        """Stop calling the hook."""
        self._hooks.pop(self._number, None)


def hook_gradient(tensor: Box, hook: Callable[[Tensor], Tensor | None]) -> HookHandle:
    """Call `hook` with the tensor's gradient whenever one is computed. What it returns replaces the gradient."""
    if HOOKS not in vars(tensor) and state.layer.reader is None and not state.layer.tracks(read(tensor)):
        settings.invalidate_programs()
    if type(tensor._link) is View:
        if tensor._link.is_bypassed and state.layer.tracks(read(tensor)):
            raise RuntimeError(
                "register_hook: this slice has already been sliced again, and the hook would miss that part of its "
                "gradient. Register the hook before taking slices of it."
            )
        tensor._link.is_hooked = True
    hooks: Hooks = vars(tensor).setdefault(HOOKS, {})
    state.layer.add_hooks(read(tensor), hooks)
    return HookHandle(hooks, hook)
