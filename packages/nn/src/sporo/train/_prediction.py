"""A network's outputs for all the rows of a dataset."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from sporo import nn, ops
from sporo._core.extension import tree
from sporo.common import Tensor
from sporo.train._batches import Batch, Batches
from sporo.train._evaluation import rows_in


def input_count(network: nn.Cell, columns: Sequence[str]) -> int | None:
    """How many inputs `construct` takes by position, or None for any number.

    An input with a default, such as a mask, would take a label without a word, so its column must have its name.
    """
    parameters = inspect.signature(network.construct).parameters.values()
    inputs = [each for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
    for each, column in zip(inputs[1:], columns[1:], strict=False):
        if each.default is not each.empty and each.name != column:
            raise ValueError(
                f"predict: the column {column!r} would go to the optional input {each.name!r} of construct. If it "
                f"should, pass dataset.rename({column!r}, {each.name!r}); if not, leave it out with dataset.project."
            )
    return None if any(each.kind is each.VAR_POSITIONAL for each in parameters) else len(inputs)


def predictions(predict: Callable[[Batch], Any], data: Any) -> Any:
    """The outputs of all batches, each joined along its first axis."""
    with contextlib.closing(Batches("predict", data)) as batches:
        if batches.is_shuffled():
            raise ValueError(
                "predict: this dataset shuffles its rows, so the outputs would be in no known order. "
                "Make it with shuffle=False, and with no random sampler, shuffle step or buckets."
            )
        if (
            batches.lacks_batch_step()
        ):  # no shape tells a row from a batch, and rows would be joined along their features
            raise ValueError(
                "predict: this dataset has no batch step. Pass dataset.batch(32) or, if its rows are batches already, "
                "dataset.create_tuple_iterator(num_epochs=1)."
            )
        outputs = []
        for batch in batches.epoch(0):
            leaves, structure = tree.flatten(predict(batch))
            for leaf in leaves:
                if leaf is not None and not (isinstance(leaf, Tensor) and leaf.shape[:1] == (rows_in(batch),)):
                    found = f"has shape {leaf.shape}" if isinstance(leaf, Tensor) else f"is a {type(leaf).__name__}"
                    raise ValueError(
                        f"predict: outputs are joined along their first axis, but for a batch of {rows_in(batch)} rows "
                        f"one {found}. Batch the dataset if it is not, or else call predict for each batch."
                    )
            outputs.append([ops.identity(leaf) for leaf in leaves])  # the network may write to its output later
    joined = [None if parts[0] is None else ops.cat(parts) for parts in zip(*outputs, strict=True)]
    return tree.unflatten(structure, iter(joined))
