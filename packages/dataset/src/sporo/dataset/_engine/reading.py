"""The start of a pipeline over an indexable source: a sampler's indices, and the stage that reads those rows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, Self

from .._samplers import Population, Sampler
from . import global_generators
from .block import Array, Block, as_cell, is_ragged, ragged
from .draws import each_within, mix, within
from .global_generators import Scope
from .plan import Node, Pass, Place, Placement, Stage


class Table:
    """Rows that can be read by index, from several threads at once."""

    columns: tuple[str, ...]
    labels: Array | None = None
    file_sizes: Sequence[int] | None = None
    class_indexing: dict[str, Any] | None = None
    source: Any = None  # the user's object, if the rows come from one

    def __len__(self) -> int:
        raise NotImplementedError

    def has_deep_masks(self, column: str) -> bool:
        """Whether the column holds the bytes of mask files whose numbers have more than 8 bits."""
        return False

    def read(self, indices: Block, place: Place) -> Block:
        """The rows at the indices in the block's one column, in memory that nothing else refers to."""
        raise NotImplementedError


class ArrayTable(Table):
    """Columns that are held in memory."""

    def __init__(self, columns: dict[str, Array], labels: Array | None = None) -> None:
        self.columns, self.arrays, self.labels = tuple(columns), list(columns.values()), labels

    def __len__(self) -> int:
        return len(self.arrays[0])

    def read(self, indices: Block, place: Place) -> Block:
        return Block([gather(array, indices.columns[0]) for array in self.arrays])


def gather(array: Array, indices: Array) -> Array:
    rows = array.take(indices, 0) if array.flags.c_contiguous else array[indices]  # take would copy all of it
    if is_ragged(rows):
        return ragged([as_cell(cell) for cell in rows])
    return ragged([as_cell(cell) for cell in rows.tolist()]) if rows.dtype.kind in "US" else rows


def _any_shuffles(sampler: Sampler | None) -> bool:
    return sampler is not None and (sampler._shuffles() or _any_shuffles(sampler.child_sampler))


class Indices(Node):
    def __init__(self, table: Table, sampler: Sampler) -> None:
        super().__init__([], ["index"])
        self.table, self.sampler = table, sampler
        self.salt = mix(0, getattr(sampler, "shard_id", 0))  # each shard gets its own augmentation
        self.calls_user_code, self.reorders = sampler._is_users(), _any_shuffles(sampler)

    def population(self, order: int = 0, shared: int = 0, fills: bool = True) -> Population:
        return Population(len(self.table), order, shared, self.table.labels, self.table.file_sizes, fills)

    def blocks(self, lap: Pass) -> Iterator[Block]:
        chunks = self.sampler._chunks(self.population(lap.order, lap.shared, lap.run.fills))
        # A shuffle buffer writes into what it is given.
        return (Block([chunk.copy()]) for chunk in each_within(lap.scope_of(self), chunks))

    def size(self) -> int:
        if self.calls_user_code:
            global_generators.install()
        with within(Scope(0, False)):  # counting must not move the program's generators
            return self.sampler._count(self.population())


class Read(Stage):
    def __init__(self, table: Table, sampler: Sampler, label: str, placement: Placement) -> None:
        self.table, self.indices = table, Indices(table, sampler)
        super().__init__(self.indices, table.columns, label, placement)

    def with_sampler(self, sampler: Sampler) -> Read:
        return Read(self.table, sampler, self.label, self.placement)

    def user_objects(self) -> Sequence[Any]:
        return [self.table.source]

    def detached(self) -> Self:
        stage = super().detached()
        del stage.indices
        return stage

    def work(self, block: Block, place: Place) -> Block:
        return self.table.read(block, place)
