"""The checks that a `map` spoils no labels: those of the boxes that it drops, or the numbers in a mask."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from .._arguments import DataError
from .block import Block
from .plan import Node
from .reading import Read


def refuse_scaled_masks(call: str, child: Node, decoded: Sequence[str]) -> None:
    """A decoder sees only bytes, and cannot tell a mask from a grey picture. The source can."""
    tables = [node.table for node in child.walk() if isinstance(node, Read)]
    for name in decoded:
        if any(table.has_deep_masks(name) for table in tables):
            raise DataError(
                f"{call}: the masks in column {name!r} have more than 8 bits, and scaling them to 8 would merge their "
                "numbers. Pass decode=True to the dataset instead, which keeps them."
            )


def refuse_stranded_labels(call: str, names: Sequence[str], block: Block, inputs: Sequence[int], result: Block) -> None:
    """The boxes are the second of the inputs and of the result. Those of over four numbers carry their own labels."""
    if not result or min(len(inputs), len(result.columns)) < 2:
        return
    counts = [np.shape(boxes)[:1] for boxes in block.columns[inputs[1]]]
    shapes = map(np.shape, result.columns[1])
    if all(shape[1:] != (4,) or shape[:1] == count for shape, count in zip(shapes, counts, strict=False)):
        return
    others = {
        name: column for i, (name, column) in enumerate(zip(names, block.columns, strict=True)) if i not in inputs
    }
    if stranded := [name for name, column in others.items() if [np.shape(cell)[:1] for cell in column] == counts]:
        raise DataError(
            f"{call}: the crop dropped a box, but not its items in the columns {stranded}. Add those to input_columns "
            "after the boxes, or leave them out with project."
        )
