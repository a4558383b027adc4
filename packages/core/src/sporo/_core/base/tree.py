"""Nested tuples, lists and dicts, taken apart into leaves and put together again."""

from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import Any

# None for a leaf; otherwise (container type, dict keys or None, the children's structures). Hashable.
Structure = Any


def flatten(tree: Any) -> tuple[list[Any], Structure]:
    found: list[Any] = []
    return found, _collect(tree, found)


def _collect(tree: Any, found: list[Any]) -> Structure:
    kind = type(tree)
    if kind is tuple or kind is list or (issubclass(kind, tuple) and hasattr(kind, "_fields")):
        return kind, None, tuple([_collect(child, found) for child in tree])
    if kind is dict or kind is OrderedDict:
        return kind, tuple(tree), tuple([_collect(child, found) for child in tree.values()])
    found.append(tree)
    return None


def unflatten(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    kind, keys, parts = structure
    children = [unflatten(part, leaves) for part in parts]
    if keys is not None:
        return kind(zip(keys, children, strict=True))
    return kind(children) if kind is tuple or kind is list else kind(*children)


def leaves(tree: Any) -> list[Any]:
    return flatten(tree)[0]


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    found, structure = flatten(tree)
    return unflatten(structure, iter([function(leaf) for leaf in found]))
