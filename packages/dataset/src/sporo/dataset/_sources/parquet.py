"""Parquet files, through pyarrow."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from .. import _arguments as arguments
from .._arguments import DataError
from .._engine.block import Array, Block, Row
from .._engine.libraries import from_extra
from .._engine.plan import Place
from .._engine.reading import Table
from .._samplers import RangeShardSampler, Shuffle, choose_sampler
from .file_dataset import FileDataset
from .files import find_files, version_of
from .nested import UNEVEN, Field, choose_fields, fills_for, null_problem

CALL = "ParquetDataset"
PANDAS_INDEX = "__index_level_0__"  # the row numbers of a DataFrame, which nobody named


@functools.cache
def arrow(module: str = "") -> Any:
    return from_extra(CALL, f"pyarrow{module}", "parquet")


def is_list(kind: Any) -> bool:
    types = arrow().types
    return bool(types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind))


def leaves(fields: Any, keys: Field = (), depth: int = 0) -> Iterator[tuple[Field, tuple[Any, int]]]:
    """Each field that holds values, with their Arrow type and the number of lists around them."""
    for field in fields:
        kind, levels = field.type, depth
        while is_list(kind) or arrow().types.is_dictionary(kind):
            kind, levels = kind.value_type, levels + is_list(kind)
        if arrow().types.is_struct(kind):
            yield from leaves(kind, (*keys, field.name), levels)
        else:
            yield (*keys, field.name), (kind, levels)


def dtype_of(name: str, kind: Any) -> np.dtype[Any] | None:
    types = arrow().types
    if types.is_null(kind):
        return None
    if types.is_boolean(kind) or types.is_integer(kind) or types.is_floating(kind):
        return arrow().array([], kind).to_numpy(zero_copy_only=False).dtype
    if types.is_decimal(kind):
        return np.dtype(np.float64)
    if (
        "string" in str(kind).partition("<")[0]
        or types.is_timestamp(kind)
        or types.is_date(kind)
        or types.is_time(kind)
    ):
        return np.dtype(str)
    if "binary" in str(kind).partition("<")[0]:
        return np.dtype(bytes)
    raise DataError(f"{CALL}: column {name!r} has the type {kind}, which makes no array. Leave it out of columns_list.")


class Column:
    """One column of one row group: its values end to end, and for each level of lists where each list starts."""

    def __init__(self, values: Any, keys: Field, dtype: np.dtype[Any] | None, fill: Any) -> None:
        types, compute = arrow().types, arrow(".compute")
        self.starts: list[Array] = []
        self.nulls: list[Array | None] = []  # for each level, and then for the values
        while keys or is_list(values.type):
            if is_list(values.type):
                self.starts.append(np.append(0, compute.list_value_length(values).fill_null(0).to_numpy().cumsum()))
                self.note_nulls(values, fill)
                values = values.flatten()
            else:
                values, keys = compute.struct_field(values, [keys[0]]), keys[1:]
        values = values.dictionary_decode() if types.is_dictionary(values.type) else values
        self.note_nulls(values, fill)
        self.dtype = np.array(0.0 if fill is None else fill).dtype if dtype is None else dtype
        self.fill = self.dtype.type() if fill is None else fill
        if self.dtype.kind in "US":  # left as they are, since NumPy would make each as long as the longest
            self.values = values.cast("large_string" if self.dtype.kind == "U" else "large_binary")
        else:
            present = values.drop_null().cast(arrow().from_numpy_dtype(self.dtype)).to_numpy(zero_copy_only=False)
            self.values = np.full(len(values), self.fill, self.dtype) if values.null_count else present
            if values.null_count:
                self.values[values.is_valid().to_numpy(zero_copy_only=False)] = present

    def note_nulls(self, values: Any, fill: Any) -> None:
        refused = fill is None and values.null_count
        self.nulls.append(values.is_null().to_numpy(zero_copy_only=False) if refused else None)

    @property
    def is_plain(self) -> bool:
        """Whether each row is one number."""
        return not self.starts and self.nulls[0] is None and isinstance(self.values, np.ndarray)

    def cell(self, row: int, name: str) -> Array:
        first, end, shape = row, row + 1, []
        for level, nulls in enumerate(self.nulls):
            if nulls is not None and nulls[first:end].any():
                raise DataError(null_problem(name))
            if level < len(self.starts):
                starts = self.starts[level][first : end + 1]
                if len(starts) > 2 and np.diff(starts, 2).any():
                    raise DataError(UNEVEN)
                first, end = int(starts[0]), int(starts[-1])
                shape.append((end - first) // max(len(starts) - 1, 1))
        if isinstance(self.values, np.ndarray):
            return self.values[first:end].reshape(shape).copy()
        items = [self.fill if item is None else item for item in self.values[first:end].to_pylist()]
        if self.dtype.kind == "U":
            return np.array(items, str).reshape(shape)
        if len(sizes := set(map(len, items))) > 1:
            raise DataError(UNEVEN)
        return np.frombuffer(bytearray().join(items), np.uint8).reshape(*shape, max(sizes, default=0))


class ParquetTable(Table):
    """A row group is decoded for the first row that is wanted of it, and dropped once it has given as many as it has.

    So rows that come in order need one group in memory, and a full shuffle decodes each group once in an epoch.
    """

    lock = threading.Lock()

    def __init__(self, paths: list[str], wanted: arguments.Names | None, fill_values: Mapping[str, Any] | None) -> None:
        self.versions = {path: version_of(path) for path in paths}
        self.groups: list[tuple[str, int, int]] = []  # a file, the group's number in it, and the rows before the group
        self.held: dict[int, tuple[list[Column], int]] = {}  # with the number of rows that each has still to give
        sizes, self.file_sizes = [], []
        for path in paths:
            with self.opened(path) as file:
                found = dict(leaves(file.schema_arrow))
                counts = [file.metadata.row_group(i).num_rows for i in range(file.num_row_groups)]
                if sum(counts) != file.metadata.num_rows or min(counts, default=0) < 0:
                    raise OSError("its row counts disagree")
            if not self.file_sizes:
                self.fields = choose_fields(CALL, [key for key in found if wanted or key != (PANDAS_INDEX,)], wanted)
                self.layouts = {
                    name: (dtype_of(name, found[key][0]), found[key][1]) for name, key in self.fields.items()
                }
            self.check_layouts(path, found)
            self.groups += [(path, i, before) for i, before in enumerate(np.cumsum([0, *counts])[:-1].tolist())]
            sizes += counts
            self.file_sizes.append(sum(counts))
        self.columns, self.starts = tuple(self.fields), np.cumsum([0, *sizes])
        self.fills = fills_for(CALL, fill_values, {name: dtype for name, (dtype, _) in self.layouts.items()})

    def check_layouts(self, path: str, found: dict[Field, tuple[Any, int]]) -> None:
        for name, key in self.fields.items():
            if key not in found:
                raise DataError(f"{CALL}: {path} lacks the column {name!r} of the first file.")
            (dtype, depth), (expected, expected_depth) = (
                (dtype_of(name, found[key][0]), found[key][1]),
                self.layouts[name],
            )
            if depth != expected_depth or (dtype is not None and expected is not None and dtype != expected):
                here, there = f"{dtype} in {depth} lists", f"{expected} in {expected_depth}"
                raise DataError(f"{CALL}: column {name!r} holds {here} in {path}, but {there} in an earlier file.")
            self.layouts[name] = dtype if expected is None else expected, depth

    @contextlib.contextmanager
    def opened(self, path: str) -> Iterator[Any]:
        if version_of(path) != self.versions[path]:
            raise DataError(f"{path} has changed since the dataset was made; make it again.")
        try:
            with arrow(".parquet").ParquetFile(path, page_checksum_verification=True) as file:
                yield file
        except (OSError, UnicodeError, arrow().ArrowException) as error:
            raise DataError(f"{CALL}: {path} is damaged, or is not a Parquet file: {error}") from None

    def __len__(self) -> int:
        return int(self.starts[-1])

    def decode(self, group: int, size: int) -> list[Column]:
        path, number, _ = self.groups[group]
        with self.opened(path) as file:
            table = file.read_row_group(number, list({key[0] for key in self.fields.values()}), use_threads=False)
            table.validate(full=True)
            if table.num_rows != size:
                raise OSError(f"a group of {size} rows holds {table.num_rows}")
            return [
                Column(table[key[0]].combine_chunks(), key[1:], self.layouts[name][0], self.fills.get(name))
                for name, key in self.fields.items()
            ]

    def take(self, group: int, count: int) -> list[Column]:
        size = int(self.starts[group + 1] - self.starts[group])
        with self.lock:
            columns, left = self.held.pop(group) if group in self.held else (self.decode(group, size), size)
            if left > count:
                self.held[group] = columns, left - count
        return columns

    def read(self, indices: Block, place: Place) -> Block:
        groups = np.searchsorted(self.starts, indices.columns[0], "right") - 1
        rows, (numbers, counts) = indices.columns[0] - self.starts[groups], np.unique(groups, return_counts=True)
        decoded = {group: self.take(group, count) for group, count in zip(numbers.tolist(), counts, strict=True)}
        if decoded and all(column.is_plain for columns in decoded.values() for column in columns):
            stacks = [np.empty(len(rows), column.dtype) for column in decoded[groups[0]]]
            for group, columns in decoded.items():
                places = np.flatnonzero(groups == group)
                for stack, column in zip(stacks, columns, strict=True):
                    stack[places] = column.values[rows[places]]
            return Block(stacks)

        def read_row(i: int, _: Row) -> Row:
            cells = []
            for name, column in zip(self.columns, decoded[groups[i]], strict=True):
                try:
                    cells.append(column.cell(int(rows[i]), name))
                except DataError as error:
                    path, _number, before = self.groups[groups[i]]
                    raise DataError(f"{path}, row {before + rows[i] + 1}: column {name!r}: {error}.") from None
            return tuple(cells)

        return indices.map_rows(read_row, len(self.columns), CALL)


class ParquetDataset(FileDataset):
    """The rows of Parquet files. It needs the extra `parquet`, which is pyarrow.

    `dataset_files` is a path, a glob pattern or a list of them, read in the order of their paths. `columns_list` picks
    and orders the columns. A field of a struct gives a column such as "image.bytes", and lists give arrays. Numbers
    keep their type, bytes become uint8 vectors, decimals float64, and dates and times text.

    A null is an error, unless the dict `fill_values` has a value for its column. A null list is then empty.

    The rows are shuffled unless `shuffle=False`, and `num_samples` limits their number. `num_shards` and `shard_id`
    give each process of a job its own share. A full shuffle holds the chosen columns in memory. With `shuffle=False` or
    `Shuffle.FILES` only the row groups in use are held, and a `shuffle` step can then mix the rows.

    >>> import pyarrow, pyarrow.parquet
    >>> pyarrow.parquet.write_table(pyarrow.table({"ids": [[1, 2], [3]], "label": [0, 1]}), "rows.parquet")
    >>> [(ids.tolist(), label.item()) for ids, label in ds.ParquetDataset("rows.parquet", shuffle=False)]
    [([1, 2], 0), ([3], 1)]
    """

    def __init__(
        self,
        dataset_files: arguments.Paths,
        columns_list: Sequence[str] | None = None,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | Shuffle = Shuffle.GLOBAL,
        num_shards: int | None = None,
        shard_id: int | None = None,
        *,
        fill_values: Mapping[str, Any] | None = None,
    ) -> None:
        sampler = choose_sampler(CALL, None, num_samples, shuffle, num_shards, shard_id, RangeShardSampler)
        table = ParquetTable(sorted(find_files(CALL, dataset_files)), columns_list, fill_values)
        super().__init__(table, sampler, num_parallel_workers, {})
