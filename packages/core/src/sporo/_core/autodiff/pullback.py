"""Running a function under a tape. Every public form of differentiation is a way to call `Pullback`."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any

from sporo._core.autodiff.tape import HOOKS, Tape, or_zeros
from sporo._core.base import check, tree
from sporo._core.dispatch.bind import as_tensor, read
from sporo._core.primitives.elementwise import Convert, full_like
from sporo._core.primitives.shape import identity
from sporo._core.primitives.writes import assign
from sporo._core.tensor.box import Box, Tensor, spec_of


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
        given, self._structure = tree.flatten([args[position] for position in positions])
        self._leaves, stand_ins = given.copy(), []
        for at, leaf in enumerate(given):
            if isinstance(leaf, Box):  # a Value of its own, so that other uses of the same tensor do not count
                self._leaves[at] = fresh = identity(leaf)
                if HOOKS in leaf.__dict__:
                    vars(fresh)[HOOKS] = vars(leaf)[HOOKS]
                stand_ins.append((leaf, fresh, fresh._value))
        self.inputs, args = tree.unflatten(self._structure, iter(self._leaves)), list(args)
        for position, each in zip(positions, self.inputs, strict=True):
            args[position] = each
        self.weights, self._targets = list(weights), []
        with Tape() as self.tape:
            for tensor in watched:
                self.tape.watch(tensor)
            for _, fresh, value in stand_ins:
                self.tape.watch(fresh, value)
                self._targets.append(fresh)
            self.result = function(*args)
            if has_aux and not (isinstance(self.result, tuple | list) and len(self.result) > 1):
                raise check.error(ValueError, "with has_aux=True, the function must return at least two values.")
            self.outputs = tensors_in(self.result[0] if has_aux else self.result)
            self.output_values = list(map(read, self.outputs))
        self._targets += weights
        for original, fresh, value in stand_ins:
            if fresh._value is not value:  # the function wrote into its argument
                assign(original, fresh)

    def __call__(self, seeds: Any = None, keep: bool = False) -> tuple[list[Any], tuple[Tensor, ...]]:
        """The gradients of the chosen arguments, nested as they are, and of the weights. Seeds default to ones."""
        pairs = zip(self.output_values, map(_ones_like, self.outputs) if seeds is None else self._fitted(seeds))  # noqa: B905
        grads = iter(or_zeros(self.tape.gradients(pairs, self._targets, keep), self._targets))
        of_leaves = [next(grads) if isinstance(leaf, Box) else None for leaf in self._leaves]
        return tree.unflatten(self._structure, iter(of_leaves)), tuple(grads)

    def _fitted(self, seeds: Any) -> list[Tensor]:
        seeds = [as_tensor(seed) for seed in tree.leaves(seeds)]
        if len(seeds) != len(self.outputs):
            raise check.error(ValueError, f"{len(self.outputs)} outputs need as many gradients, not {len(seeds)}.")
        return list(map(_fitted, seeds, self.outputs))


def _ones_like(output: Tensor) -> Tensor:
    return Convert(output._value.spec)(1)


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
