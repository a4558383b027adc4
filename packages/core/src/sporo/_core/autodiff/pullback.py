"""Running a function under a tape. Every public form of differentiation is a way to call `Pullback`."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

from sporo._core.autodiff.tape import HOOKS, Tape
from sporo._core.base import check, tree
from sporo._core.base.symbolic.shortcuts import when_large
from sporo._core.dispatch.bind import as_tensor, bind, read
from sporo._core.dispatch.broadcasts import WORTH_WAITING, lazy_broadcast
from sporo._core.primitives.elementwise import Convert, conversion_to, full, full_like
from sporo._core.primitives.shape import identity
from sporo._core.primitives.writes import assign
from sporo._core.tensor.box import Box, Tensor, spec_of
from sporo._core.tensor.dtypes import int64


class Pullback:
    """Calls a function, and can then turn gradients of its outputs into those of its arguments and weights.

    Of the weights, only the `watched` ones are followed. With `has_aux`, only the first result is differentiated.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        args: Sequence[Any],
        positions: Collection[int],
        weights: Sequence[Tensor] = (),
        watched: Sequence[Tensor] = (),
        has_aux: bool = False,
    ) -> None:
        leaves, self._structure = tree.flatten([*map(args.__getitem__, positions)])
        stand_ins, targets = [], []
        for at, leaf in enumerate(leaves):
            if isinstance(leaf, Box):  # a Value of its own, so that other uses of the same tensor do not count
                leaves[at] = fresh = bind(identity, leaf)
                if HOOKS in leaf.__dict__:
                    vars(fresh)[HOOKS] = vars(leaf)[HOOKS]
                stand_ins.append((leaf, fresh, fresh._value))
                targets.append(fresh)
        self._leaves, self._targets, self.weights = leaves, [*targets, *weights], weights
        self.inputs, args = tree.unflatten(self._structure, iter(leaves)), [*args]
        for at, position in enumerate(positions):
            args[position] = self.inputs[at]
        with Tape() as tape:
            for tensor in watched:
                tape.watch(tensor)
            for _, fresh, value in stand_ins:
                tape.watch(fresh, value)
            self.tape, self.result = tape, function(*args)
            if has_aux and not (isinstance(self.result, tuple | list) and len(self.result) > 1):
                raise check.error(ValueError, "with has_aux=True, the function must return at least two values.")
            self.outputs = tensors_in(self.result[0] if has_aux else self.result)
            self.output_values = [*map(read, self.outputs)]
        for original, fresh, value in stand_ins:
            if fresh._value is not value:  # the function wrote into its argument
                assign(original, fresh)

    def __call__(self, seeds: Any = None, keep: bool = False) -> tuple[list[Any], tuple[Tensor, ...]]:
        """The gradients of the chosen arguments, nested as they are, and of the weights. Seeds default to ones."""
        seeds = map(_ones_like, self.outputs) if seeds is None else self._fitted(seeds)
        found = self.tape.gradients(zip(self.output_values, seeds), self._targets, keep)  # noqa: B905
        may_have_patterns = False  # of sparse arguments. They are int64, so no gradient reaches them
        for at, grad in enumerate(found):
            if grad is None:
                found[at] = _zeros_like(self._targets[at])
                may_have_patterns |= self._targets[at].dtype is int64
        grads: Iterator[Any] = iter(found)
        of_leaves = grads
        if len(self._leaves) + len(self.weights) > len(found):
            of_leaves = (next(grads) if isinstance(leaf, Box) else None for leaf in self._leaves)
        of_args = tree.unflatten(self._structure, of_leaves)
        return tree.with_patterns(of_args, self.inputs) if may_have_patterns else of_args, tuple(grads)

    def _fitted(self, seeds: Any) -> list[Tensor]:
        seeds = [as_tensor(seed) for seed in tree.leaves(seeds)]
        if len(seeds) != len(self.outputs):
            raise check.error(ValueError, f"{len(self.outputs)} outputs need as many gradients, not {len(seeds)}.")
        return list(map(_fitted, seeds, self.outputs))


def _zeros_like(target: Tensor) -> Tensor:
    """The gradient of what a function does not depend on is seldom read, so a large one waits for that."""
    spec = spec_of(target)
    if spec.device or when_large(spec.size) < WORTH_WAITING:
        return full_like(target, 0)
    return lazy_broadcast(conversion_to(spec), full((), 0, spec.dtype), spec)


def _ones_like(output: Tensor) -> Tensor:
    return bind(conversion_to(output._value.spec), 1)


def _fitted(seed: Tensor, output: Tensor) -> Tensor:
    if seed.shape == output.shape:
        return seed
    if seed.size != 1:
        raise check.error(ValueError, f"a gradient of shape {seed.shape} was given for an output of {output.shape}.")
    return Convert(spec_of(output))(seed.reshape(()))


def tensors_in(nested: Any) -> list[Tensor]:
    if isinstance(nested, Box):
        return [nested]  # type: ignore[list-item]
    return [leaf for leaf in tree.leaves(nested) if isinstance(leaf, Box)]  # type: ignore[misc]


def push_forward(pullback: Pullback) -> Callable[[Sequence[Tensor]], list[Tensor]]:
    """Forward-mode differentiation. A pullback is linear in its seeds, so differentiating it again transposes it."""
    zeros = [full_like(output, 0) for output in pullback.outputs]
    transposed = Pullback(lambda seeds: tensors_in(pullback(seeds, keep=True)[0]), [zeros], [0])
    return lambda tangents: transposed(tangents, keep=True)[0][0]
