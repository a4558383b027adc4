"""Nested tuples, lists and dicts, taken apart into leaves and put together again."""

from collections.abc import Callable
from typing import Any

from sporo import _native

# None for a leaf; otherwise (container type or builder, dict keys or None, the children's structures). Hashable.
Structure = Any


class Composite(_native.Composite):
    """An object that is taken apart too, such as a sparse tensor: into a pattern, which says where its values lie, and
    the values."""

    def _taken_apart(self) -> tuple[Any, ...]:
        """A hashable function that builds such an object, and its two arguments."""
        raise NotImplementedError


flatten, unflatten = _native.flatten, _native.unflatten  # every call of grad and of jit goes through these


def leaves(tree: Any) -> list[Any]:
    return flatten(tree)[0]


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    found, structure = flatten(tree)
    return unflatten(structure, iter([function(leaf) for leaf in found]))


def with_patterns(derived: Any, original: Any) -> Any:
    """`derived` is nested like `original`, as its gradient is. Its Composites get the patterns of the original's."""
    (found, structure), before = flatten(derived), leaves(original)
    marks = _pattern_marks(structure)
    return unflatten(structure, (old if mark else new for new, old, mark in zip(found, before, marks, strict=True)))


def in_patterns(tree: Any) -> list[bool]:
    """For each leaf, whether it is part of a Composite's pattern."""
    return _pattern_marks(flatten(tree)[1])


def _pattern_marks(structure: Structure) -> list[bool]:
    if structure is None:
        return [False]
    builder, _, parts = structure
    is_composite = not isinstance(builder, type)
    return [mark or (is_composite and at == 0) for at, part in enumerate(parts) for mark in _pattern_marks(part)]
