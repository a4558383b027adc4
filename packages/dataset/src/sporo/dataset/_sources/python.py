"""Sources over Python objects and arrays."""

from __future__ import annotations

import copy
import itertools
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from typing import Any

import numpy as np

from sporo._core.extension import check

from .. import _arguments as arguments
from .._arguments import DataError
from .._dataset import Dataset
from .._engine.batching import stack
from .._engine.block import Array, Block, Row, as_cell, failure, pack
from .._engine.draws import ambient, each_within, mix
from .._engine.mapping import expect_width
from .._engine.plan import TASK_SECONDS, Node, Pass, Place, Placement, Stage, run_once
from .._engine.reading import ArrayTable, Read, Table
from .._samplers import choose_sampler, index_array, is_one_shot

__all__ = ["GeneratorDataset", "NumpySlicesDataset"]

CALL = "GeneratorDataset"


class RowReader:
    """Turns what user code returns into a row of the declared columns."""

    def __init__(self, column_names: Any, column_types: Sequence[Any] | None) -> None:
        self.columns = arguments.names(CALL, "column_names", column_names)
        self.types = None if column_types is None else [arguments.dtype(CALL, kind) for kind in column_types]
        if self.types is not None and len(self.types) != len(self.columns):
            raise ValueError(f"{CALL}: got {len(self.types)} column_types for {len(self.columns)} columns.")

    def __call__(self, item: Any) -> Row:
        item = tuple(item) if isinstance(item, Iterator) else item  # such as `(column[i] for column in columns)`
        is_row = isinstance(item, tuple) or (isinstance(item, list) and (len(item) == 1 or len(self.columns) > 1))
        row = tuple(map(as_cell, expect_width(item if is_row else (item,), self.columns)))
        for name, cell, kind in zip(self.columns, row, self.types, strict=True) if self.types else ():
            if cell.dtype != kind and not cell.dtype.kind == kind.kind == "U":
                raise DataError(f"column {name!r} has type {cell.dtype}, but column_types says {kind}.")
        return row


class ObjectTable(Table):
    def __init__(self, source: Any, reader: RowReader) -> None:
        self.source, self.reader, self.columns = source, reader, reader.columns

    def __len__(self) -> int:
        return len(self.source)

    def read(self, indices: Block, place: Place) -> Block:
        keys = mix(place.row_keys(len(indices)), len(self)).tolist()  # so a training and a test set draw differently

        def read_row(i: int, row: Row) -> Row:
            ambient.enter_row(keys[i])
            return self.reader(self.source[int(row[0])])

        return indices.map_rows(read_row, len(self.columns), CALL)


class Stream(Node):
    """Rows of an iterable, read in order on the iterator's own thread."""

    calls_user_code = True

    def __init__(self, source: Any, columns: Sequence[str], read: Callable[[Any], Row], limit: int | None) -> None:
        super().__init__([], columns)
        self.source, self.read, self.limit, self.started = source, read, limit, False
        self.may_be_endless = limit is None and not isinstance(source, Sized)

    def items(self) -> Iterable[Any]:
        source = self.source
        if not isinstance(source, Iterable) and callable(source):
            return source()
        if is_one_shot(source):
            if self.started:
                raise DataError("the source can be read only once. Pass the generator function, not its result.")
            self.started = True
        elif isinstance(source, Iterator):
            return copy.copy(source)  # it keeps its position in itself, so each pass needs its own
        return source

    def blocks(self, lap: Pass) -> Iterator[Block]:
        return each_within(lap.scope_of(self), self.read_blocks(lap))

    def read_blocks(self, lap: Pass) -> Iterator[Block]:
        rows: list[Row] = []
        began, error = time.perf_counter(), None
        try:
            for item in itertools.islice(self.items(), self.limit):
                rows.append(self.read(item))
                if (spent := time.perf_counter() - began) > TASK_SECONDS or len(rows) >= lap.run.prefetch_size:
                    lap.run.busy[CALL] += spent
                    yield Block.of_rows(rows, len(self.columns))
                    lap.run.check_open()
                    rows, began = [], time.perf_counter()
        except (Exception, SystemExit) as cause:
            error = failure(CALL, cause)
        if rows:
            yield Block.of_rows(rows, len(self.columns))
        if error:
            raise error

    def size(self) -> int:
        if is_one_shot(self.source):  # counting uses it up, so keep its rows
            self.source = [row for block in run_once(self) for row in block.rows()]
        if isinstance(self.source, Sized):
            return min(len(self.source), self.limit or len(self.source))
        return super().size()


class Collate(Stage):
    """Reads the lists of indices that a `batch_sampler` gives, and makes each one a batch."""

    def __init__(self, lists: Node, source: Any, reader: RowReader, collate: Any, placement: Placement) -> None:
        super().__init__(lists, reader.columns, CALL, placement)
        self.source, self.reader, self.collate = source, reader, collate

    def user_objects(self) -> Sequence[Any]:
        return [self.source, self.collate] if self.collate else [self.source]

    def work(self, block: Block, place: Place) -> Block:
        def read_batch(i: int, row: Row) -> Row:
            ambient.enter_row(place.row_key(i))
            rows = [self.reader(self.source[index]) for index in row[0].tolist()]
            columns = [list(column) for column in zip(*rows, strict=True)]
            if self.collate is None:
                return tuple(map(stack, self.columns, columns))
            return self.reader(self.collate(*columns))

        return block.map_rows(read_batch, len(self.columns), CALL)


class GeneratorDataset(Dataset):
    """Rows that your own Python code provides.

    Each item of `source` is a tuple with an array or a number for each of `column_names`, or a single value if there is
    one column. `column_types`, if given, are checked and do not convert. The source is one of two kinds:

    - An indexable object, which has `__getitem__` and `__len__`. It is shuffled unless `shuffle=False`. `num_shards`
      and `shard_id` give each process of a job its own share, or a `sampler` chooses the rows. With several
      `num_parallel_workers` it is read in worker processes, or on threads if `python_multiprocessing=False`.
    - A generator function or an iterable. It is read in order, on one background thread; use `.shuffle(n)` to mix it.
      Pass the function, not the generator that it returns, which would last for only one epoch.

    `num_samples` limits the rows of an epoch. For an indexable source, `batch_sampler` may give the list of indices of
    each batch; `collate_fn` then gets one list of values for each column, and returns the batch.

    >>> def squares():
    ...     for i in range(3):
    ...         yield i, i * i
    >>> [(x.item(), y.item()) for x, y in ds.GeneratorDataset(squares, ["x", "y"])]
    [(0, 0), (1, 1), (2, 4)]
    >>> pairs = [(np.zeros(2), 0), (np.ones(2), 1)]  # a list is indexable
    >>> [x.tolist() for x, _ in ds.GeneratorDataset(pairs, ["x", "label"], shuffle=False)]
    [[0.0, 0.0], [1.0, 1.0]]
    """

    def __init__(
        self,
        source: Any,
        column_names: arguments.Names | None = None,
        column_types: Sequence[Any] | None = None,
        schema: None = None,
        num_samples: int | None = None,
        num_parallel_workers: int | None = 1,
        shuffle: bool | None = None,
        sampler: Any = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        python_multiprocessing: bool | None = None,
        max_rowsize: int | None = None,
        batch_sampler: Iterable[Sequence[int]] | None = None,
        collate_fn: Callable[..., Any] | None = None,
        **kwargs: Any,
    ) -> None:
        arguments.hints(CALL, {"schema": schema, **kwargs})
        self.source, reader = source, RowReader(column_names, column_types)
        placement = Placement.choose(num_parallel_workers, True, python_multiprocessing)
        indexable = hasattr(source, "__getitem__") and isinstance(source, Sized)
        choice = sampler, num_samples, shuffle, num_shards, shard_id
        if batch_sampler is not None:
            if not indexable or any(value is not None for value in choice):
                raise ValueError(f"{CALL}: batch_sampler needs an indexable source and no other sampling argument.")
            batch_sampler = list(batch_sampler) if is_one_shot(batch_sampler) else batch_sampler
            lists = Stream(batch_sampler, ["indices"], lambda item: (index_array("batch_sampler", item),), None)
            super().__init__(Collate(lists, source, reader, collate_fn, placement))
        elif collate_fn is not None:
            raise ValueError(f"{CALL}: collate_fn needs a batch_sampler.")
        elif indexable:
            super().__init__(Read(ObjectTable(source, reader), choose_sampler(CALL, *choice), CALL, placement))
        elif sampler is not None or num_shards is not None or shard_id is not None:
            raise ValueError(f"{CALL}: a sampler or shards need a source with __getitem__ and __len__.")
        elif not (callable(source) or isinstance(source, Iterable) or hasattr(source, "__getitem__")):
            raise TypeError(f"{CALL}: source must be indexable, iterable or a generator function, not {source!r}.")
        elif shuffle:
            raise ValueError(
                f"{CALL}: shuffle=True needs a source with __getitem__ and __len__. This one can only be read in "
                "order, so leave shuffle out and add .shuffle(buffer_size)."
            )
        else:
            limit = check.optional_integer("num_samples", num_samples, 0) or None
            super().__init__(Stream(source, reader.columns, reader, limit))


class NumpySlicesDataset(Dataset):
    """Rows from arrays in memory: row i holds entry i of each array's first axis.

    `data` is one array or list, which makes one column; a tuple of them, which makes a column of each; or a dict from
    column names to them. They must have the same length. Without `column_names` or a dict, the columns are called
    `column_0`, `column_1` and so on. Values keep their NumPy types, so Python floats are float64, and most networks
    need them converted to float32.

    The rows are shuffled unless `shuffle=False`, and `num_samples` limits their number. `num_shards` and `shard_id`
    give each process of a job its own share. A `sampler` chooses the rows in place of all these.

    >>> features, labels = np.array([[1, 2], [3, 4]], np.float32), np.array([0, 1], np.int32)
    >>> data = ds.NumpySlicesDataset((features, labels), ["x", "label"], shuffle=False)
    >>> [(x.tolist(), label.item()) for x, label in data]
    [([1.0, 2.0], 0), ([3.0, 4.0], 1)]
    """

    def __init__(
        self,
        data: Any,
        column_names: arguments.Names | None = None,
        num_samples: int | None = None,
        num_parallel_workers: int | None = 1,
        shuffle: bool | None = None,
        sampler: Any = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        **kwargs: Any,
    ) -> None:
        call = "NumpySlicesDataset"
        arguments.hints(call, kwargs)
        if isinstance(data, Mapping):
            column_names, data = column_names or list(data), tuple(data.values())
        arrays = [as_column(values) for values in (data if isinstance(data, tuple) else [data])]
        names = arguments.names(call, "column_names", column_names or [f"column_{i}" for i in range(len(arrays))])
        if len(names) != len(arrays):
            raise ValueError(f"{call}: got {len(names)} column_names for {len(arrays)} column(s); a tuple has several.")
        if len(lengths := {len(array) for array in arrays}) != 1 or 0 in lengths:
            raise ValueError(f"{call}: the columns need one length above 0, not {[len(array) for array in arrays]}.")
        sampler = choose_sampler(call, sampler, num_samples, shuffle, num_shards, shard_id)
        table = ArrayTable(dict(zip(names, arrays, strict=True)))
        super().__init__(Read(table, sampler, call, Placement.choose(num_parallel_workers)))


def as_column(values: Any) -> Array:
    values = values.asnumpy() if hasattr(values, "asnumpy") else values
    if not isinstance(values, Sized) or isinstance(values, str) or getattr(values, "ndim", 1) == 0:
        raise TypeError(f"NumpySlicesDataset: a column must be an array or a list of rows, not {values!r:.80}.")
    if isinstance(values, list | tuple) and not all(isinstance(value, int | float) for value in values):
        return pack([as_cell(value) for value in values])  # the rows may differ in length
    return np.asarray(values)
