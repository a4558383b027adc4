"""What a call's arguments look like to the cache, and what a traced call's result looks like to a replay."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any

from sporo._core.base import tree
from sporo._core.base.symbolic.numbers import Symbolic
from sporo._core.dispatch.resizing import Resizing, symbols_in
from sporo._core.dispatch.views import ViewPrimitive, view
from sporo._core.graph.guards import fingerprint
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Box


class MutableInt(int):
    """From `mutable`: as an argument, it is open from the first trace on."""

    __class__ = property(lambda self: int)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return int, (self.real,)


class MutableFloat(float):
    """The same for a float."""

    __class__ = property(lambda self: float)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return float, (self.real,)


_MUTABLE = MutableInt, MutableFloat


def is_input(leaf: Any) -> bool:
    """Whether any tensor of this Spec could take its place. One with a class or attributes of its own cannot."""
    return type(leaf) is Box._public and not leaf.__dict__ and leaf._value.spec.dtype is not dtypes.string


class Arguments:
    """The leaves of a call's arguments: which are input tensors, and a key for everything that a trace depends on.

    The key begins with one part for each leaf. `varying` are the positions of floats whose values it leaves out.
    """

    __slots__ = ("args", "key", "kwargs", "leaves", "mutable", "sizes", "structure", "tensors")

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any], varying: Collection[int]) -> None:
        self.args, self.kwargs = args, kwargs
        self.leaves, self.structure = tree.flatten((args, kwargs) if kwargs else args)
        tensors: dict[int, Box] = {}
        parts: list[Hashable] = []
        self.mutable: tuple[int, ...] = ()  # the positions of numbers that are marked so
        self.sizes: Sequence[int] = ()  # the values of the open ones, in the trace that was last found to take them
        for position, leaf in enumerate(self.leaves):
            if not is_input(leaf):
                if type(leaf) in _MUTABLE:
                    self.leaves[position] = leaf = leaf.real
                    self.mutable += (position,)
                parts.append(float if position in varying and type(leaf) is float else fingerprint(leaf))
            elif id(leaf) in tensors:
                parts.append(("same as", list(tensors).index(id(leaf))))
            else:
                tensors[id(leaf)] = leaf
                parts.append(leaf._value.spec)
        self.tensors, self.key = list(tensors.values()), (*parts, self.structure, bool(kwargs))

    def names(self, function: Callable[..., Any]) -> list[str]:
        """For each leaf, the name of its parameter, with its number there if that holds several."""
        try:
            kinds = inspect.signature(function).parameters.values()
        except (TypeError, ValueError):
            kinds = {}.values()
        known = [each.name for each in kinds if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
        labels = [*known, *[f"args[{at}]" for at in range(len(self.args))]]
        found = []
        for label, nested in [*zip(labels, self.args, strict=False), *self.kwargs.items()]:
            leaves, structure = tree.flatten(nested)
            found += [label] if structure is None else [f"{label}[{at}]" for at in range(len(leaves))]
        return found

    def rebuilt(self, leaves: Sequence[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        nested = tree.unflatten(self.structure, iter(leaves))
        return nested if self.kwargs else (nested, {})


def mutable_containers(nested: Any) -> list[Any]:
    """The lists and dicts that `tree.flatten` opens, outermost first."""
    if tree.flatten(nested)[1] is None or isinstance(nested, tree.Composite):
        return []
    children = nested.values() if isinstance(nested, dict) else nested
    return [nested] * (not isinstance(nested, tuple)) + [
        each for child in children for each in mutable_containers(child)
    ]


class Template:
    """A result's nesting and leaves. A tensor is an output of the graph, an argument, one from outside, or a view."""

    def __init__(self, structure: tree.Structure) -> None:
        self.structure = structure
        self.leaves: list[Any] = []
        self.output_count = 0  # the graph may have more, which only show that it has not failed
        self.slots: list[tuple[int, int]] = []  # (position among the leaves, position among the outputs and arguments)
        # Each view's root, as such a position or a tensor from outside, and its steps. They follow the arguments.
        self.views: list[tuple[int | Box, list[ViewPrimitive]]] = []

    def resized(self, resize: Resizing) -> Template:
        twin = copy.copy(self)
        twin.leaves = [resize(leaf) if isinstance(leaf, Symbolic) else leaf for leaf in self.leaves]
        twin.views = [(root, resize(steps)) for root, steps in self.views]
        return twin

    def has_symbols(self) -> bool:
        return any(isinstance(leaf, Symbolic) for leaf in self.leaves) or bool(symbols_in(self.views))

    def filled(self, outputs: list[Any], arguments: list[Box]) -> Any:
        tensors = outputs[: self.output_count] + arguments
        for root, steps in self.views:
            tensor = tensors[root] if isinstance(root, int) else root
            for step in steps:
                tensor = view(step, tensor)
            tensors.append(tensor)
        leaves = self.leaves.copy()
        for position, source in self.slots:
            leaves[position] = tensors[source]
        return leaves[0] if self.structure is None else tree.unflatten(self.structure, iter(leaves))
