"""A Block is a run of consecutive rows, stored by column, so that most steps cost one NumPy call for many rows."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._arguments import DataError

Array = NDArray[Any]
Row = tuple[Any, ...]
FILE_NAME_COLUMN = "_meta-filename"  # what `extra_metadata` adds; iterators leave it out unless it is renamed
STACK_LIMIT = 64 << 10  # bytes; copying a larger cell into a stack costs more than calling NumPy once for each


def is_ragged(column: Array) -> bool:
    return column.dtype.kind == "O"


def ragged(values: Sequence[Any]) -> Array:
    return np.fromiter(values, object, len(values))


def pack(values: Sequence[Any]) -> Array:
    """A column: small numeric cells of one shape and type are stacked, any others are kept apart."""
    first = values[0] if len(values) else None
    if isinstance(first, np.ndarray) and first.dtype.kind not in "USO" and first.nbytes <= STACK_LIMIT:
        shape, dtype = first.shape, first.dtype
        if all(type(value) is np.ndarray and value.shape == shape and value.dtype == dtype for value in values):
            return np.array(values)
    return ragged(values)


def cells(column: Array) -> list[Any]:
    """The value in each row. A scalar is a 0-d array."""
    if column.ndim > 1 or is_ragged(column):
        return list(column)
    return [column[i, ...] for i in range(len(column))]


def same_layout(a: Array, b: Array) -> bool:
    return a.dtype == b.dtype and a.shape[1:] == b.shape[1:]


def as_cell(value: Any, copy: bool = True) -> Any:
    """A user's value as an array, or a dict of them. The copy lets the user refill their buffer."""
    convert: Any = np.array if copy else np.asarray
    if type(value) is np.ndarray and value.dtype.kind in "fiub":
        return convert(value, order="C")
    if isinstance(value, dict):
        return {key: as_cell(item) if isinstance(item, np.ndarray | dict) else item for key, item in value.items()}
    array = convert(value.asnumpy() if hasattr(value, "asnumpy") else value, order="C")
    if array.dtype.kind == "O" and array.size and all(isinstance(item, str) for item in array.flat):
        return array.astype(str)  # how pandas holds text
    if array.dtype.kind in "OMm":
        raise DataError(f"a column holds numbers, text, arrays or dicts, not {value!r:.80} ({type(value).__name__}).")
    return array


@dataclass
class Block:
    """A column is one array with the rows along axis 0, or a 1-d object array of cells."""

    columns: list[Array]
    origins: Array | None = None  # the file behind each row, for error messages
    error: Exception | None = None  # what stopped the row after the last one here

    @classmethod
    def of_rows(cls, rows: Sequence[Row], width: int) -> Block:
        return cls([pack([row[i] for row in rows]) for i in range(width)])

    @classmethod
    def join(cls, blocks: Sequence[Block]) -> Block:
        if len(blocks) == 1:
            return blocks[0]
        columns = [
            np.concatenate(parts)
            if all(same_layout(part, parts[0]) for part in parts)
            else ragged([cell for part in parts for cell in cells(part)])
            for parts in zip(*(block.columns for block in blocks), strict=True)
        ]
        origins = [block.origins for block in blocks if block.origins is not None]
        return cls(columns, np.concatenate(origins) if len(origins) == len(blocks) else None)

    def __len__(self) -> int:
        return len(self.columns[0])

    def __getitem__(self, rows: slice | Array) -> Block:
        return Block([column[rows] for column in self.columns], None if self.origins is None else self.origins[rows])

    @property
    def nbytes(self) -> int:
        return sum(
            sum(getattr(cell, "nbytes", 0) for cell in column) if is_ragged(column) else column.nbytes
            for column in self.columns
        )

    def rows(self) -> Iterator[Row]:
        return zip(*map(cells, self.columns), strict=True)

    def select(self, positions: Iterable[int]) -> Block:
        return replace(self, columns=[self.columns[i] for i in positions])

    def map_rows(self, function: Callable[[int, Row], Row], width: int, label: str) -> Block:
        """Apply `function(i, row)` up to the first failure, so that the rows before an error still arrive."""
        done, error = [], self.error
        for i, row in enumerate(self.rows()):
            try:
                done.append(function(i, row))
            except (Exception, SystemExit) as cause:
                error = failure(label if self.origins is None else f"{label} on {self.origins[i]}", cause)
                break
        origins = None if self.origins is None else self.origins[: len(done)]
        return Block(Block.of_rows(done, len(done[0]) if done else width).columns, origins, error)


def failure(label: str, cause: BaseException) -> DataError:
    """Name the step that failed. Wrapping also keeps a StopIteration from passing for the end of the data."""
    if isinstance(cause, DataError):
        return DataError(f"{label}: {cause}")
    error = DataError(f"{label} failed with {type(cause).__name__}: {cause}")
    error.__cause__ = cause
    return error


class Cursor:
    """Reads a stream of blocks in pieces of the reader's choosing."""

    def __init__(self, blocks: Iterator[Block]) -> None:
        self.blocks = blocks
        self.rest: Block | None = None

    def available(self) -> int:
        """How many rows can be read without a copy; 0 at the end."""
        while not self.rest:
            self.rest = next(self.blocks, None)
            if self.rest is None:
                return 0
        return len(self.rest)

    def read_some(self, count: int) -> Block | None:
        """Up to `count` rows, as a view; None at the end."""
        if not self.available() or self.rest is None:
            return None
        piece, self.rest = self.rest[:count], self.rest[count:]
        return piece

    def read(self, count: int) -> Block | None:
        """Exactly `count` rows, or all that are left; None at the end."""
        pieces = []
        while count and (piece := self.read_some(count)):
            pieces.append(piece)
            count -= len(piece)
        return Block.join(pieces) if pieces else None
