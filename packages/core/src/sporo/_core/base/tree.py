"""Nested tuples, lists and dicts, taken apart into leaves and put together again."""

from collections.abc import Callable
from typing import Any

from sporo import _native

# None for a leaf; otherwise (container type, dict keys or None, the children's structures). Hashable.
Structure = Any


flatten, unflatten = _native.flatten, _native.unflatten  # every call of grad and of jit goes through these


def leaves(tree: Any) -> list[Any]:
    return flatten(tree)[0]


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    found, structure = flatten(tree)
    return unflatten(structure, iter([function(leaf) for leaf in found]))
