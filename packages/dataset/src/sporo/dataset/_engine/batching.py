"""Steps that gather rows into batches."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sporo._core.extension import check

from .. import _arguments as arguments
from .._arguments import DataError
from .block import Array, Block, Cursor, Row, as_cell, cells, failure, is_ragged, ragged
from .draws import ambient, within
from .mapping import Rewrite, expect_width
from .plan import Node, Pass, Place, Placement

PadInfo = Mapping[str, tuple[Sequence[int | None] | None, Any] | None]


@dataclass(frozen=True)
class BatchInfo:
    """What a `per_batch_map` or a callable `batch_size` is told about the batch."""

    _epoch: int
    _batch: int

    def get_epoch_num(self) -> int:
        """The epoch, counted from 0."""
        return self._epoch

    def get_batch_num(self) -> int:
        """The batch within the epoch, counted from 0."""
        return self._batch


def stack(name: str, values: Sequence[Any]) -> Any:
    """One column of a batch."""
    if len(values) and isinstance(values[0], dict):
        return {key: stack(f"{name}.{key}", [value[key] for value in values]) for key in values[0]}
    arrays = [as_cell(value, copy=False) for value in values]
    for array in arrays:
        if array.shape != arrays[0].shape:
            raise DataError(
                f"batch: column {name!r} has rows of shapes {arrays[0].shape} and {array.shape}. "
                "Resize or pad them to one shape first, or use padded_batch."
            )
        if (array.dtype.kind in "US") != (arrays[0].dtype.kind in "US"):
            raise DataError(f"batch: column {name!r} mixes text and numbers.")
    return np.stack(arrays)


def pad_end(array: Array, shape: Sequence[int | None], value: Any) -> Array:
    """Cut or fill each axis at its end. A None in `shape` keeps that axis."""
    if len(shape) != array.ndim:
        raise DataError(f"cannot pad an array of shape {array.shape} to {list(shape)}: the ranks differ.")
    is_text = array.dtype.kind in "US"
    if value is not None and is_text != isinstance(value, str | bytes):
        raise DataError(f"cannot pad an array of type {array.dtype} with {value!r}.")
    fill = np.array((0, "")[is_text] if value is None else value)
    target = [old if new is None else new for old, new in zip(array.shape, shape, strict=True)]
    padded = np.full(target, fill, np.result_type(array, fill) if is_text else array.dtype)
    common = tuple(slice(min(sizes)) for sizes in zip(array.shape, target, strict=True))
    padded[common] = array[common]
    return padded


class Padding:
    """Pads the columns that `pad_info` names, or every column when it is empty."""

    def __init__(self, call: str, pad_info: PadInfo, columns: Sequence[str]) -> None:
        if not isinstance(pad_info, Mapping):
            raise TypeError(f"{call}: pad_info must be a dict of column: (shape, value), not {pad_info!r}.")
        if pad_info:
            arguments.positions(call, list(pad_info), columns)
        self.call, self.rules = call, {name: pad_info.get(name) or (None, None) for name in pad_info or columns}
        for name, rule in self.rules.items():
            if not isinstance(rule, tuple | list) or len(rule) != 2:
                raise ValueError(f"{call}: pad_info[{name!r}] must be (shape, value), not {rule!r}.")
            for size in rule[0] or ():
                check.optional_integer(f"each size in pad_info[{name!r}]", size)

    def __call__(self, name: str, values: list[Any], open_size: int | None = None) -> list[Any]:
        """`open_size` stands for each None in a given shape; without it, the longest row does."""
        if name not in self.rules or isinstance(values[0], dict):
            return values
        shape, fill = self.rules[name]
        longest = [max(sizes) for sizes in zip(*(value.shape for value in values), strict=False)]
        if shape is not None and len(shape) == len(longest):
            shape = [size or open_size or most for size, most in zip(shape, longest, strict=True)]
        try:
            return [pad_end(value, longest if shape is None else shape, fill) for value in values]
        except DataError as error:
            raise failure(f"{self.call}, column {name!r}", error) from None


class Batch(Node):
    """Groups consecutive rows. With `stacked=False` each cell stays a list of rows, for a `BatchMap`."""

    makes_batches = True

    def __init__(
        self,
        child: Node,
        batch_size: int | Callable[[BatchInfo], int],
        drop_remainder: bool,
        padding: Padding | None = None,
        stacked: bool = True,
    ) -> None:
        super().__init__([child])
        self.batch_size = batch_size if callable(batch_size) else check.integer("batch_size", batch_size, 1)
        self.drop_remainder = check.flag("drop_remainder", drop_remainder)
        self.padding, self.stacked, self.calls_user_code = padding, stacked, callable(batch_size)

    def blocks(self, lap: Pass) -> Iterator[Block]:
        cursor, scope = Cursor(self.child.blocks(lap)), lap.scope_of(self)
        for number in itertools.count():
            if not (available := cursor.available()):
                return
            if callable(self.batch_size):
                with within(scope):
                    wanted = self.batch_size(BatchInfo(lap.epoch, number))
                size = check.integer("batch_size's result", wanted, 1)
                rows = cursor.read(size)
            else:
                size = self.batch_size
                rows = cursor.read(max(available // size, 1) * size)  # as many whole batches as need no copy
            if rows is None or (len(rows) < size and self.drop_remainder):
                return
            size = min(size, len(rows))
            yield Block([self.group(*named, size) for named in zip(self.columns, rows.columns, strict=True)])

    def group(self, name: str, column: Array, size: int) -> Array:
        if self.stacked and not self.padding and not is_ragged(column):
            return column.reshape(len(column) // size, size, *column.shape[1:])
        groups = [cells(column[start : start + size]) for start in range(0, len(column), size)]
        if self.padding:
            groups = [self.padding(name, group) for group in groups]
        return ragged([stack(name, group) for group in groups] if self.stacked else groups)

    def size(self) -> int:
        if callable(self.batch_size):
            return super().size()
        whole, rest = divmod(self.child.size(), self.batch_size)
        return whole + (rest > 0 and not self.drop_remainder)


class BatchMap(Rewrite):
    """Calls `per_batch_map` on the lists of rows that an unstacked `Batch` gives, then stacks every column."""

    def __init__(self, child: Batch, function: Callable[..., Any], inputs: Any, outputs: Any, where: Placement) -> None:
        self.function = check.function("per_batch_map", function)
        super().__init__(child, inputs or child.columns, outputs, "per_batch_map", where)

    def user_objects(self) -> Sequence[Any]:
        return [self.function]

    def work(self, block: Block, place: Place) -> Block:
        def apply(i: int, row: Row) -> Row:
            ambient.enter_row(place.row_key(i))
            result = self.function(*(row[k] for k in self.inputs), BatchInfo(place.epoch, place.start + i))
            outputs = expect_width(result if isinstance(result, tuple) else (result,), self.outputs)
            merged = zip(self.columns, self.merge(row, outputs), strict=True)
            return tuple(
                stack(name, cell) if isinstance(cell, list | tuple) else as_cell(cell) for name, cell in merged
            )

        return block.map_rows(apply, len(self.columns), self.label)


class Buckets(Node):
    """Batches rows of like length together."""

    makes_batches = reorders = True

    def __init__(
        self,
        child: Node,
        column_names: arguments.Names,
        boundaries: Sequence[int],
        batch_sizes: Sequence[int],
        length_of: Callable[..., int] | None,
        pad_info: PadInfo | None,
        pad_to_boundary: bool,
        drop_remainder: bool,
    ) -> None:
        super().__init__([child])
        call = "bucket_batch_by_length"
        self.inputs = arguments.positions(call, column_names, child.columns)
        self.boundaries = [check.integer("each boundary", value, 1) for value in boundaries]
        self.batch_sizes = [check.integer("each batch size", value, 1) for value in batch_sizes]
        if not self.boundaries or self.boundaries != sorted(set(self.boundaries)):
            raise ValueError(f"{call}: bucket_boundaries must be increasing and not empty, not {boundaries}.")
        if len(batch_sizes) != len(boundaries) + 1:
            raise ValueError(f"{call}: {len(boundaries)} boundaries need {len(boundaries) + 1} bucket_batch_sizes.")
        if length_of is None and len(self.inputs) != 1:
            raise ValueError(f"{call}: with several column_names, pass an element_length_function.")
        self.length_of = check.function("element_length_function", length_of or len)
        self.calls_user_code = length_of is not None
        self.padding = Padding(call, pad_info or {}, child.columns)
        self.pad_to_boundary = check.flag("pad_to_bucket_boundary", pad_to_boundary)
        self.drop_remainder = check.flag("drop_remainder", drop_remainder)

    def blocks(self, lap: Pass) -> Iterator[Block]:
        buckets: list[list[Row]] = [[] for _ in self.batch_sizes]
        scope = lap.scope_of(self)
        for block in self.child.blocks(lap):
            with within(scope):
                numbered = [(self.bucket_of(row), row) for row in block.rows()]
            for number, row in numbered:
                buckets[number].append(row)
                if len(buckets[number]) == self.batch_sizes[number]:
                    yield self.batch(number, buckets[number])
                    buckets[number] = []
        if not self.drop_remainder:
            yield from (self.batch(number, rows) for number, rows in enumerate(buckets) if rows)

    def bucket_of(self, row: Row) -> int:
        try:
            length = int(self.length_of(*(row[i] for i in self.inputs)))
        except Exception as error:
            raise failure("bucket_batch_by_length: measuring a row", error) from error
        if self.pad_to_boundary and length >= self.boundaries[-1]:
            raise DataError(
                f"bucket_batch_by_length: a row of length {length} is past the last boundary, {self.boundaries[-1]}, "
                "so pad_to_bucket_boundary has no length to pad it to."
            )
        return bisect.bisect_right(self.boundaries, length)

    def batch(self, number: int, rows: list[Row]) -> Block:
        open_size = self.boundaries[number] - 1 if self.pad_to_boundary else None
        named = zip(self.columns, zip(*rows, strict=True), strict=True)
        return Block([ragged([stack(name, self.padding(name, list(values), open_size))]) for name, values in named])
