"""A pipeline in plain words, for tools that draw it."""

from __future__ import annotations

from typing import NamedTuple

from .._samplers import RandomSampler, Shuffle
from .plan import Node, Stage
from .reading import Read

_SETTINGS = ("batch_size", "batch_sizes", "boundaries", "drop_remainder", "buffer_size", "count", "skip", "stop")


class Step(NamedTuple):
    name: str
    settings: dict[str, str]
    inputs: list[Step]


def describe(node: Node) -> Step:
    """Reads no row and calls none of the user's code."""
    given = {name: value for name in _SETTINGS if (value := getattr(node, name, None)) is not None}
    settings = {name: str(getattr(value, "__name__", value)) for name, value in given.items()}
    settings["columns"] = ", ".join(node.columns)
    if isinstance(node, Stage):
        settings["workers"] = f"{node.placement.workers} ({node.placement.kind})"
    if isinstance(node, Read):
        sampler = node.indices.sampler
        is_in_order = type(sampler) is RandomSampler and sampler.shuffle is Shuffle.FALSE and not sampler.replacement
        return Step(node.label, settings | {"order": "as stored" if is_in_order else type(sampler).__name__}, [])
    name = node.label if isinstance(node, Stage) else type(node).__name__
    return Step(name, settings, list(map(describe, node.children)))
