"""The stages behind `map` and `filter`."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sporo._core.extension import check

from .. import _arguments as arguments
from .._arguments import DataError
from .block import Block, Row, as_cell, is_ragged, pack
from .draws import Draws, ambient, mix
from .labels import refuse_scaled_masks, refuse_stranded_labels
from .libraries import is_pil
from .plan import Node, Place, Placement, Stage
from .transform import Operation, Transform, run_chain, simplify


def name_of(operation: Any) -> str:
    return getattr(operation, "__name__", type(operation).__name__)


def expect_width(row: Row, names: Sequence[str]) -> Row:
    if len(row) != len(names):
        raise DataError(
            f"got {len(row)} value(s) for the {len(names)} column(s) {list(names)}. "
            "Return a tuple with one value for each, or name the columns to match."
        )
    return row


class Rewrite(Stage):
    """Replaces some columns. The outputs take their inputs' places, or move to the front if their number differs."""

    def __init__(self, child: Node, inputs: Any, outputs: Any, label: str, placement: Placement) -> None:
        self.inputs = arguments.positions(label, inputs, child.columns)
        self.outputs = arguments.names(label, "output_columns", outputs or inputs)
        columns = self.merge(child.columns, self.outputs)
        super().__init__(child, arguments.names(label, "the resulting columns", columns), label, placement)

    def merge(self, old: Sequence[Any], new: Sequence[Any]) -> list[Any]:
        if len(new) != len(self.inputs):
            return [*new, *(value for i, value in enumerate(old) if i not in self.inputs)]
        replaced = dict(zip(self.inputs, new, strict=True))
        return [replaced.get(i, value) for i, value in enumerate(old)]


class Map(Rewrite):
    def __init__(self, child: Node, operations: list[Operation], inputs: Any, outputs: Any, where: Placement) -> None:
        label = f"map({', '.join(map(name_of, operations))})"
        super().__init__(child, inputs or child.columns[:1], outputs, label, where)
        self.operations = simplify(operations)
        if getattr(self.operations[0], "_decodes", False):
            refuse_scaled_masks(label, child, [child.columns[i] for i in self.inputs])

    def user_objects(self) -> Sequence[Any]:
        return self.operations

    def work(self, block: Block, place: Place) -> Block:
        apply = self.apply_builtins if self.placement.kind == "native" else self.apply_python
        result = apply(block.select(self.inputs), place)
        if any(getattr(operation, "_drops_boxes", False) for operation in self.operations):
            refuse_stranded_labels(self.label, self.child.columns, block, self.inputs, result)
        new = result.columns if result else [pack([])] * len(self.outputs)
        return replace(result, columns=self.merge(block[: len(result)].columns, new))

    def apply_python(self, block: Block, place: Place) -> Block:
        keys = place.row_keys(len(block)).tolist()

        def apply(i: int, row: Row) -> Row:
            ambient.enter_row(keys[i])
            return tuple(map(as_cell, expect_width(run_chain(self.operations, row, Draws(keys[i])), self.outputs)))

        return block.map_rows(apply, len(self.outputs), self.label)

    def apply_builtins(self, block: Block, place: Place) -> Block:
        keys = mix(place.row_keys(len(block)), np.arange(1, len(self.operations) + 1, dtype=np.uint64)[:, None])
        for operation, its_keys in zip(self.operations, keys, strict=True):
            block = self.apply_builtin(operation, block, its_keys[: len(block)])
        if len(block.columns) != len(self.outputs):
            return block.map_rows(lambda _, row: expect_width(row, self.outputs), len(self.outputs), self.label)
        # A PIL image may pass between the transforms of one map, but leaves it as an array.
        columns = [
            pack([as_cell(cell, copy=is_pil(cell)) for cell in column]) if is_ragged(column) else column
            for column in block.columns
        ]
        return replace(block, columns=columns)

    def apply_builtin(self, operation: Transform, block: Block, keys: Any) -> Block:
        if len(block.columns) == 1 and not is_ragged(block.columns[0]):
            with contextlib.suppress(ValueError):  # going row by row finds the row at fault
                if (column := operation._many(block.columns[0], Draws(keys))) is not None:
                    return replace(block, columns=[column])
        keys = keys.tolist()
        return block.map_rows(lambda i, row: operation._row(row, Draws(keys[i])), len(self.outputs), self.label)


class Filter(Stage):
    keeps_rows = False

    def __init__(self, child: Node, predicate: Operation, inputs: Any, placement: Placement) -> None:
        self.predicate = check.function("predicate", predicate)
        self.inputs = arguments.positions("filter", inputs or child.columns, child.columns)
        super().__init__(child, None, f"filter({name_of(predicate)})", placement)

    def user_objects(self) -> Sequence[Any]:
        return [self.predicate]

    def work(self, block: Block, place: Place) -> Block:
        def decide(i: int, row: Row) -> Row:
            ambient.enter_row(place.row_key(i))
            verdict = as_cell(self.predicate(*row))
            if verdict.size != 1:
                raise DataError(f"the predicate must return one True or False, not an array of shape {verdict.shape}.")
            return (np.array(bool(verdict.item())),)

        verdicts = block.select(self.inputs).map_rows(decide, 1, self.label)
        return replace(block[np.flatnonzero(verdicts.columns[0])], error=verdicts.error)
