"""A `map` that goes on after a row fails, as `config.set_error_samples_mode` asks."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from .._arguments import DataError
from .._settings import ErrorSamplesMode, settings
from .block import Block, pack, ragged
from .mapping import Map
from .plan import Node, Pass, Place, Placement
from .transform import Operation


def map_node(child: Node, operations: list[Operation], inputs: Any, outputs: Any, where: Placement) -> Node:
    if settings.debug or settings.error_samples == ErrorSamplesMode.RETURN:
        return Map(child, operations, inputs, outputs, where)
    return Recover(Attempt(child, operations, inputs, outputs, where), settings.error_samples)


class Attempt(Map):
    """Gives every row, with one more column: empty text, or the error of a row whose other cells are then None."""

    def work(self, block: Block, place: Place) -> Block:
        parts, done = [], 0
        while done < len(block):
            good = super().work(block[done:], replace(place, start=place.start + done))
            if good:
                parts.append(Block([*good.columns, ragged([""] * len(good))], good.origins))
            done += len(good)
            if good.error:
                columns = [ragged([None])] * len(self.columns) + [ragged([str(good.error)])]
                parts.append(Block(columns, block[done : done + 1].origins))
                done += 1
        result = Block.join(parts) if parts else Block([pack([])] * (len(self.columns) + 1))
        return replace(result, error=block.error)


class Recover(Node):
    """Drops each failed row, or repeats the last good one; at the start of an epoch, the first good one."""

    def __init__(self, attempt: Attempt, mode: ErrorSamplesMode) -> None:
        super().__init__([attempt])
        self.salt, self.replaces = attempt.salt, mode == ErrorSamplesMode.REPLACE  # later steps draw as without this

    def size(self) -> int:
        return self.child.size() if self.replaces else super().size()

    def blocks(self, lap: Pass) -> Iterator[Block]:
        width, owed, first_error, last = len(self.columns), 0, "", None
        for block in self.child.blocks(lap):
            rows, sources = [], []
            for i, (*row, error) in enumerate(block.rows()):
                if error and not first_error:
                    first_error = error
                    verb = "replaced" if self.replaces else "skipped"
                    warnings.warn(f"Rows that fail are {verb}. The first of this epoch: {error}", stacklevel=1)
                last, owed = last if error else tuple(row), owed + (self.replaces or not error)
                if last is not None and owed:
                    # Copies, since later steps may write to a row while it is still kept here.
                    rows += [copy.deepcopy(last) for _ in range(owed)]
                    sources += [i] * owed
                    owed = 0
            if rows:
                yield replace(Block.of_rows(rows, width), origins=block[np.array(sources)].origins)
        if first_error and last is None:
            raise DataError(f"Every row failed. The first: {first_error}")
