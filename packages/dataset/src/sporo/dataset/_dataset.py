"""The Dataset class: each method describes a new pipeline and leaves the old one as it was."""

from __future__ import annotations

import contextlib
import copy
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from sporo._core.extension import check

from . import _arguments as arguments
from ._arguments import DataError, Names
from ._engine import flow
from ._engine.batching import Batch, BatchInfo, BatchMap, Buckets, Padding, PadInfo
from ._engine.block import FILE_NAME_COLUMN, Row
from ._engine.describing import Step, describe
from ._engine.draws import mix
from ._engine.iterator import DatasetIterator
from ._engine.mapping import Filter
from ._engine.passes import Keys, split_key
from ._engine.plan import Node, Placement, run_once
from ._engine.reading import Read
from ._engine.recovery import map_node
from ._engine.transform import Operation, operation_list, runs_python
from ._samplers import DistributedSampler, RandomSampler, Sampler, SubsetRandomSampler, SubsetSampler, as_sampler

if TYPE_CHECKING:
    from .text import SentencePieceModel, SentencePieceVocab, Vocab

SPLIT_BUFFER = 1000  # rows; a split after other steps can only mix its parts through a buffer


class Dataset:
    """A description of a stream of rows, each of which has the same named columns.

    Start from a source, such as `NumpySlicesDataset`, `GeneratorDataset`, `CSVDataset` or `ImageFolderDataset`, and add
    steps with `map`, `shuffle`, `batch` and the other methods. Each step returns a new dataset and leaves the old one
    as it was, so keep the result. The steps run only when you loop over the dataset or give it to `Model.train`. A loop
    gives each row as a list with one Tensor for each column, and `len` gives the number of rows.

    >>> data = ds.NumpySlicesDataset([1, 2, 3], ["x"], shuffle=False).map(lambda x: x * 10).batch(2)
    >>> [x.tolist() for (x,) in data]
    [[10, 20], [30]]
    """

    _init_step = 0

    def __init__(self, node: Node) -> None:
        if not isinstance(node, Node):
            raise TypeError("Dataset: start from a source, such as GeneratorDataset or NumpySlicesDataset.")
        self._node = node

    # Changing rows

    def map(
        self,
        operations: Operation | Sequence[Operation],
        input_columns: Names | None = None,
        output_columns: Names | None = None,
        num_parallel_workers: int | None = None,
        *,
        python_multiprocessing: bool | None = None,
        column_order: Names | None = None,
        **kwargs: Any,
    ) -> Dataset:
        """Change some columns of every row by passing them through `operations`.

        `operations` is a transform, a Python function, or a list of them that run in order. The first gets one NumPy
        array for each of `input_columns`, which by default is the first column alone. Each returns one value, or a
        tuple of several. The results replace the input columns, and the other columns stay as they are.

        `output_columns` names the results, and is needed if their number differs from that of the inputs; in that case
        they move to the front of the row. `column_order` then picks and orders the columns, as `project` does.

        Built-in transforms run on several threads. Python functions run on one background thread, or in worker
        processes if `num_parallel_workers` is more than 1. Such a process works on copies of your objects; pass
        `python_multiprocessing=False` to use threads instead. The rows always keep their order.

        >>> data = ds.NumpySlicesDataset({"a": [1, 2], "b": [10, 20]}, shuffle=False)
        >>> [(a.item(), b.item()) for a, b in data.map(lambda b: b + 1, "b")]
        [(1, 11), (2, 21)]
        >>> [total.item() for (total,) in data.map(lambda a, b: a + b, ["a", "b"], ["total"])]
        [11, 22]
        """
        arguments.hints("map", kwargs)
        steps = operation_list("map", operations)
        placement = Placement.choose(num_parallel_workers, runs_python(steps), python_multiprocessing)
        mapped = Dataset(map_node(self._node, steps, input_columns, output_columns, placement))
        return mapped if column_order is None else mapped.project(column_order)

    def filter(
        self,
        predicate: Callable[..., Any],
        input_columns: Names | None = None,
        num_parallel_workers: int | None = None,
        *,
        python_multiprocessing: bool | None = None,
    ) -> Dataset:
        """Keep only the rows for which `predicate` returns true.

        `predicate` gets one NumPy array for each of `input_columns`, which by default are all the columns.
        `num_parallel_workers` and `python_multiprocessing` are as in `map`. To find the size of a filtered dataset, the
        pipeline has to run once.

        >>> data = ds.NumpySlicesDataset([1, 2, 3, 4], ["x"], shuffle=False)
        >>> [x.item() for (x,) in data.filter(lambda x: x % 2 == 0)]
        [2, 4]
        """
        placement = Placement.choose(num_parallel_workers, True, python_multiprocessing)
        return Dataset(Filter(self._node, predicate, input_columns, placement))

    def flat_map(self, func: Callable[..., Dataset]) -> Dataset:
        """Replace each row by the rows of the dataset `func(*columns)`."""
        check.function("func", func)
        return Dataset(flow.FlatMap(self._node, lambda row: node_of("flat_map", func(*row))))

    def apply(self, apply_func: Callable[[Dataset], Dataset]) -> Dataset:
        """Return `apply_func(self)`, which must be a Dataset."""
        result = check.function("apply_func", apply_func)(self)
        node_of("apply", result)
        return result

    def project(self, columns: Names) -> Dataset:
        """Keep only the named `columns`, in the order given.

        Use it to drop what a network does not take, or to put the label last, as `Model.train` expects.

        >>> data = ds.NumpySlicesDataset({"label": [1], "id": [7], "x": [0.5]})
        >>> data.project(["x", "label"]).get_col_names()
        ['x', 'label']
        """
        positions = arguments.positions("project", columns, self._node.columns)
        return Dataset(flow.Columns(self._node, positions, [self._node.columns[i] for i in positions]))

    def rename(self, input_columns: Names, output_columns: Names) -> Dataset:
        """Give each of `input_columns` the name at the same place in `output_columns`.

        The columns keep their order and their values.

        >>> ds.NumpySlicesDataset({"a": [1], "b": [2]}).rename("b", "label").get_col_names()
        ['a', 'label']
        """
        old = arguments.positions("rename", input_columns, self._node.columns)
        new = arguments.names("rename", "output_columns", output_columns)
        if len(old) != len(new):
            raise ValueError(f"rename: got {len(new)} new names for {len(old)} columns.")
        names = [new[old.index(i)] if i in old else name for i, name in enumerate(self._node.columns)]
        return Dataset(flow.Columns(self._node, range(len(names)), arguments.names("rename", "the result", names)))

    # Batching

    def batch(
        self,
        batch_size: int | Callable[[BatchInfo], int],
        drop_remainder: bool = False,
        num_parallel_workers: int | None = None,
        *,
        per_batch_map: Callable[..., Any] | None = None,
        input_columns: Names | None = None,
        output_columns: Names | None = None,
        python_multiprocessing: bool | None = None,
        **kwargs: Any,
    ) -> Dataset:
        """Stack every `batch_size` rows into one, so that a column of shape S becomes one of shape (batch_size, *S).

        The rows of a batch must have the same shapes; `padded_batch` takes rows that differ. The last batch may be
        smaller, and `drop_remainder=True` leaves such a batch out. `batch_size` may also be a function that gets a
        `BatchInfo` and returns the size of the next batch.

        `per_batch_map(*columns, info)` changes each batch before it is stacked. It gets each of `input_columns` as a
        list of arrays, one for each row, then a `BatchInfo`. It returns a tuple with such a list for each of
        `output_columns`. `num_parallel_workers` and `python_multiprocessing` say where it runs, as in `map`.

        >>> data = ds.NumpySlicesDataset([1, 2, 3, 4, 5], ["x"], shuffle=False)
        >>> [x.tolist() for (x,) in data.batch(2)]
        [[1, 2], [3, 4], [5]]
        >>> [x.tolist() for (x,) in data.batch(2, drop_remainder=True)]
        [[1, 2], [3, 4]]
        """
        arguments.hints("batch", kwargs)
        placement = Placement.choose(num_parallel_workers, True, python_multiprocessing)
        batches = Batch(self._node, batch_size, drop_remainder, stacked=per_batch_map is None)
        if per_batch_map is not None:
            return Dataset(BatchMap(batches, per_batch_map, input_columns, output_columns, placement))
        if input_columns or output_columns:
            raise ValueError("batch: input_columns and output_columns need a per_batch_map.")
        return Dataset(batches)

    def padded_batch(
        self,
        batch_size: int | Callable[[BatchInfo], int],
        drop_remainder: bool = False,
        num_parallel_workers: int | None = None,
        pad_info: PadInfo | None = None,
    ) -> Dataset:
        """Make batches as `batch` does, after padding the rows at their ends so that they have one shape.

        By default, every column is padded with 0 (or "" for text) to the longest row of its batch. `pad_info` is a dict
        `{column: (shape, value)}`; with it, only those columns are padded, each to `shape` and with `value`. A row that
        is longer than `shape` is cut. None, for the shape or for one of its sizes, means that of the longest row.

        >>> data = ds.NumpySlicesDataset([[1], [2, 3]], ["ids"], shuffle=False)
        >>> [ids.tolist() for (ids,) in data.padded_batch(2)]
        [[[1, 0], [2, 3]]]
        >>> [ids.tolist() for (ids,) in data.padded_batch(2, pad_info={"ids": ([3], -1)})]
        [[[1, -1, -1], [2, 3, -1]]]
        """
        check.optional_integer("num_parallel_workers", num_parallel_workers)
        padding = Padding("padded_batch", pad_info or {}, self._node.columns)
        return Dataset(Batch(self._node, batch_size, drop_remainder, padding))

    def bucket_batch_by_length(
        self,
        column_names: Names,
        bucket_boundaries: Sequence[int],
        bucket_batch_sizes: Sequence[int],
        element_length_function: Callable[..., int] | None = None,
        pad_info: PadInfo | None = None,
        pad_to_bucket_boundary: bool = False,
        drop_remainder: bool = False,
    ) -> Dataset:
        """Make padded batches from rows whose lengths lie between the same two boundaries."""
        buckets = column_names, bucket_boundaries, bucket_batch_sizes, element_length_function
        return Dataset(Buckets(self._node, *buckets, pad_info, pad_to_bucket_boundary, drop_remainder))

    # Choosing and combining rows

    def shuffle(self, buffer_size: int) -> Dataset:
        """Mix the rows by drawing each one at random from a buffer of the next `buffer_size` rows.

        A buffer as large as the dataset mixes it fully; a smaller one needs less memory, but mixes only rows that are
        near each other. Each epoch has a new order, and `config.set_seed` makes the orders repeatable. Most sources
        shuffle all their rows by default, so this step is mainly for generators, which can only be read in order.

        >>> data = ds.GeneratorDataset(lambda: iter(range(5)), ["x"]).shuffle(5)
        >>> sorted(x.item() for (x,) in data)
        [0, 1, 2, 3, 4]
        """
        return Dataset(flow.shuffled(self._node, check.integer("buffer_size", buffer_size, 1)))

    def repeat(self, count: int | None = None) -> Dataset:
        """Go through the rows `count` times in each epoch, or without end if `count` is None or -1.

        A source that shuffles has a new order each time. To train for several epochs you do not need this step: give
        their number to `Model.train`, or loop over the dataset again.

        >>> data = ds.NumpySlicesDataset([1, 2], ["x"], shuffle=False)
        >>> [x.item() for (x,) in data.repeat(2)]
        [1, 2, 1, 2]
        """
        endless = count is None or count == -1
        return Dataset(flow.Repeat(self._node, -1 if endless else check.integer("count", count, 1)))

    def skip(self, count: int) -> Dataset:
        """Leave out the first `count` rows, or after `batch` the first `count` batches.

        If the source shuffles, other rows are left out in each epoch. Use `split` to hold rows back for testing.

        >>> data = ds.NumpySlicesDataset([1, 2, 3], ["x"], shuffle=False)
        >>> [x.item() for (x,) in data.skip(2)]
        [3]
        """
        return Dataset(flow.Window(self._node, check.integer("count", count, 0), None))

    def take(self, count: int = -1) -> Dataset:
        """Keep at most the first `count` rows, or after `batch` the first `count` batches. -1 keeps them all.

        If the source shuffles, other rows are kept in each epoch. Use `split` for a part that stays the same.

        >>> data = ds.NumpySlicesDataset([1, 2, 3], ["x"], shuffle=False)
        >>> [x.item() for (x,) in data.take(2)]
        [1, 2]
        """
        return Dataset(flow.Window(self._node, 0, None if count == -1 else check.integer("count", count, 1)))

    def concat(self, datasets: Dataset | Sequence[Dataset]) -> Dataset:
        """Give the rows of this dataset, then those of `datasets`, which is one dataset or a list of them.

        They must all have the same columns. `a + b` is the same as `a.concat(b)`.

        >>> first, second = ds.NumpySlicesDataset([1], ["x"]), ds.NumpySlicesDataset([2], ["x"])
        >>> [x.item() for (x,) in first.concat(second)]
        [1, 2]
        """
        return Dataset(flow.Concat([self._node, *nodes_of("concat", datasets)]))

    __add__ = concat

    def zip(self, datasets: Dataset | Sequence[Dataset]) -> Dataset:
        """Join each row to the row at the same place in `datasets`, which is one dataset or a list of them.

        The result has the columns of them all, so their names must differ, and it ends when the shortest does. Sources
        of the same length shuffle alike, so their rows stay paired.

        >>> x, y = ds.NumpySlicesDataset([1, 2], ["x"]), ds.NumpySlicesDataset([10, 20], ["y"])
        >>> sorted((a.item(), b.item()) for a, b in x.zip(y))
        [(1, 10), (2, 20)]
        """
        return Dataset(flow.Zip([self._node, *nodes_of("zip", datasets)]))

    def split(self, sizes: Sequence[int] | Sequence[float], randomize: bool = True) -> tuple[Dataset, ...]:
        """Divide the rows into parts, such as a training set and a test set, and return a dataset for each.

        `sizes` is a list of row counts that add up to the size of the dataset, or of fractions that add up to 1. The
        rows are dealt out at random; with `randomize=False` each part takes the next rows in the dataset's own order.
        No row is ever in two parts, and the parts are the same in every epoch and in every run of the script. Split
        before `batch`, or whole batches are dealt out.

        >>> training, test = ds.NumpySlicesDataset(np.arange(10), ["x"]).split([0.8, 0.2])
        >>> len(training), len(test)
        (8, 2)
        >>> {x.item() for (x,) in training} & {x.item() for (x,) in test}
        set()
        """
        node, key, total = self._node, split_key(), self.get_dataset_size()
        ends = np.cumsum(part_sizes(sizes, total))[:-1]
        randomize = check.flag("randomize", randomize)
        positions = np.random.default_rng(mix(key, 0)).permutation(total) if randomize else np.arange(total)
        if not isinstance(node, Read) or node.child is not node.indices:
            parts = [Dataset(flow.Part(node, part, key)) for part in np.split(positions, ends)]
            return tuple(part.shuffle(SPLIT_BUFFER) if randomize else part for part in parts)
        rows = np.concatenate(list(node.indices.sampler._chunks(node.indices.population(key, key))))[positions]
        sampler = SubsetRandomSampler if node.indices.sampler._shuffles() else SubsetSampler
        return tuple(Dataset(node.with_sampler(sampler(part))) for part in np.split(rows, ends))

    def use_sampler(self, new_sampler: Sampler) -> None:
        """Replace the sampler of this source. After `concat`, a RandomSampler or DistributedSampler covers all rows."""
        if isinstance(self._node, flow.Concat):
            self._node = sampled_concat(self._node, new_sampler)
        else:
            self._node = self._indexable("use_sampler").with_sampler(as_sampler(new_sampler))

    def add_sampler(self, new_sampler: Sampler) -> None:
        """Sample again from the rows that this source's sampler picks."""
        sampler = copy.copy(as_sampler(new_sampler))
        sampler.add_child(self._indexable("add_sampler").indices.sampler)
        self.use_sampler(sampler)

    def _indexable(self, call: str) -> Read:
        if not isinstance(self._node, Read) or self._node.child is not self._node.indices:
            raise TypeError(f"{call}: only an indexable source has a sampler; call this before map, shuffle or batch.")
        return self._node

    # Iterating

    def create_tuple_iterator(
        self, columns: Names | None = None, num_epochs: int = -1, output_numpy: bool = False, do_copy: bool = False
    ) -> DatasetIterator:
        """Return an iterator that gives each row as a list with one Tensor for each column.

        One loop over the iterator is one epoch, and it allows `num_epochs` of them, or any number with -1. `columns`
        picks and orders the columns. `output_numpy=True` gives NumPy arrays in place of Tensors, and `do_copy=True`
        copies each value before it is handed over.

        >>> data = ds.NumpySlicesDataset({"x": [1, 2], "y": [3, 4]}, shuffle=False)
        >>> rows = data.create_tuple_iterator(num_epochs=2)
        >>> for epoch in range(2):
        ...     print([(x.item(), y.item()) for x, y in rows])
        [(1, 3), (2, 4)]
        [(1, 3), (2, 4)]
        """
        node = self._shown() if columns is None else self.project(columns)._node
        return DatasetIterator(node, num_epochs, False, output_numpy, do_copy, self._init_step)

    def create_dict_iterator(
        self, num_epochs: int = -1, output_numpy: bool = False, do_copy: bool = False
    ) -> DatasetIterator:
        """Return an iterator that gives each row as a dict from column names to Tensors.

        One loop over the iterator is one epoch, and it allows `num_epochs` of them, or any number with -1.
        `output_numpy=True` gives NumPy arrays in place of Tensors, and `do_copy=True` copies each value before it is
        handed over.

        >>> data = ds.NumpySlicesDataset({"x": [1, 2], "y": [3, 4]}, shuffle=False)
        >>> [row["y"].item() for row in data.create_dict_iterator(num_epochs=1)]
        [3, 4]
        """
        return DatasetIterator(self._shown(), num_epochs, True, output_numpy, do_copy, self._init_step)

    def _keys_for_model(self, goes_on: bool) -> Keys:
        """Only earlier training moves them, and only if this `goes_on` after it. So a restart finds the same."""
        passes = self._node.passes()
        first = max(each.trained for each in passes) if goes_on and not self._init_step else 0
        return Keys.now(passes[0].source)._replace(first=first)

    def _shown(self) -> Node:
        """The rows without the column that `extra_metadata` adds."""
        if FILE_NAME_COLUMN not in (columns := self._node.columns) or len(columns) == 1:
            return self._node
        return self.project([name for name in columns if name != FILE_NAME_COLUMN])._node

    def __iter__(self) -> DatasetIterator:
        return self.create_tuple_iterator(num_epochs=1)

    def set_init_step(self, init_step: int) -> None:
        """Make later iterators start as if `init_step` rows had been read already, counted across epochs."""
        self._init_step = check.integer("init_step", init_step, 0)

    def get_init_step(self) -> int:
        """The step given to `set_init_step`."""
        return self._init_step

    def reset(self) -> None:
        """Nothing needs resetting: each iterator starts from the beginning."""

    # Asking

    def get_dataset_size(self) -> int:
        """Return the number of rows in one epoch, which after `batch` is the number of batches. `len` gives the same.

        Where the number cannot be worked out, as for a generator or after `filter`, the pipeline runs once to count.

        >>> data = ds.NumpySlicesDataset(np.arange(10), ["x"])
        >>> data.get_dataset_size(), data.batch(4).get_dataset_size()
        (10, 3)
        """
        return self._node.size()

    __len__ = get_dataset_size

    def __bool__(self) -> bool:
        return True  # without this, `if dataset:` would count the rows

    def _describe(self) -> Step:
        return describe(self._node)

    def get_col_names(self) -> list[str]:
        """Return the names of the columns, in the order in which a row gives them.

        >>> ds.NumpySlicesDataset({"x": [0.5], "label": [1]}).get_col_names()
        ['x', 'label']
        """
        return list(self._node.columns)

    def get_batch_size(self) -> int:
        """Return the size given to the last `batch` step: 1 if there is no such step, and -1 if it was a function.

        >>> data = ds.NumpySlicesDataset(np.arange(10), ["x"])
        >>> data.get_batch_size(), data.batch(4).get_batch_size()
        (1, 4)
        """
        size = next((node.batch_size for node in self._node.walk() if isinstance(node, Batch)), 1)
        return -1 if callable(size) else size

    def get_repeat_count(self) -> int:
        """Return the count given to the last `repeat` step: 1 if there is no such step, and -1 if it has no end.

        >>> data = ds.NumpySlicesDataset([1, 2], ["x"])
        >>> data.get_repeat_count(), data.repeat(3).get_repeat_count()
        (1, 3)
        """
        return next((node.count for node in self._node.walk() if isinstance(node, flow.Repeat)), 1)

    def get_class_indexing(self) -> dict[str, Any]:
        """Return a dict from each class name to its label, or an empty dict if the source does not name its classes.

        Image folders, manifests, VOC and COCO name theirs. For COCO each value is a list: [id], or [id, isthing].

        >>> import os
        >>> for name in ("dog", "cat"):
        ...     os.makedirs(f"pets/{name}", exist_ok=True)
        ...     vision.write_png(f"pets/{name}/1.png", np.zeros((8, 8, 3), np.uint8))
        >>> ds.ImageFolderDataset("pets").get_class_indexing()
        {'cat': 0, 'dog': 1}
        """
        tables = (node.table for node in self._node.walk() if isinstance(node, Read))
        return dict(next((table.class_indexing for table in tables if table.class_indexing), {}))

    def num_classes(self) -> int | None:
        """Return the number of classes in `get_class_indexing`, or None if the source does not name its classes.

        The labels themselves are not read, so a dataset of arrays, a CSV file or MNIST gives None.

        >>> import os
        >>> for name in ("dog", "cat"):
        ...     os.makedirs(f"pets/{name}", exist_ok=True)
        ...     vision.write_png(f"pets/{name}/1.png", np.zeros((8, 8, 3), np.uint8))
        >>> ds.ImageFolderDataset("pets").num_classes()
        2
        """
        return len(self.get_class_indexing()) or None

    def output_shapes(self, estimate: bool = False) -> list[list[int | None]]:
        """Return the shape of each column as a list, by running the pipeline for its first row.

        With `estimate=True` it reads up to ten rows, and gives None for each size that differs among them.

        >>> data = ds.NumpySlicesDataset((np.zeros((6, 3)), np.zeros(6)), ["x", "label"]).batch(4)
        >>> data.output_shapes()
        [[4, 3], [4]]
        >>> data.output_shapes(estimate=True)
        [[None, 3], [None]]
        """
        rows = self._first_rows(10 if check.flag("estimate", estimate) else 1)
        shapes = [[np.shape(cell) for cell in column] for column in zip(*rows, strict=True)]
        return [[sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*each, strict=False)] for each in shapes]

    def output_types(self) -> list[np.dtype[Any]]:
        """Return the NumPy dtype of each column, by running the pipeline for its first row.

        >>> ds.NumpySlicesDataset({"x": np.zeros(2, np.float32), "label": [0, 1]}).output_types()
        [dtype('float32'), dtype('int64')]
        """
        return [np.asarray(cell).dtype for row in self._first_rows(1) for cell in row]

    def _first_rows(self, count: int) -> list[Row]:
        with contextlib.closing(run_once(flow.Window(self._shown(), 0, count))) as blocks:
            return [row for block in blocks for row in block.rows()]

    # Using the rows

    def build_vocab(
        self,
        columns: Names | None,
        freq_range: tuple[int | None, int | None] | None,
        top_k: int | None,
        special_tokens: Sequence[str] | None,
        special_first: bool,
    ) -> Vocab:
        """The same as `text.Vocab.from_dataset`."""
        from .text import Vocab

        return Vocab.from_dataset(self, columns, freq_range, top_k, special_tokens, special_first)

    def build_sentencepiece_vocab(
        self,
        columns: Names,
        vocab_size: int,
        character_coverage: float,
        model_type: SentencePieceModel,
        params: dict[str, Any],
    ) -> SentencePieceVocab:
        """The same as `text.SentencePieceVocab.from_dataset`."""
        from .text import SentencePieceVocab

        return SentencePieceVocab.from_dataset(self, columns, vocab_size, character_coverage, model_type, params)

    def save(self, file_name: arguments.PathLike, num_files: int = 1, file_type: str = "mindrecord") -> None:
        """Write one epoch as MindRecord files, which `MindDataset` reads."""
        from sporo.mindrecord._writer import save_rows

        if file_type != "mindrecord":
            raise ValueError(f"save: file_type must be 'mindrecord', not {file_type!r}.")
        save_rows(self.create_dict_iterator(1, output_numpy=True), file_name, num_files)


def node_of(call: str, dataset: Any) -> Node:
    if not isinstance(dataset, Dataset):
        raise TypeError(f"{call}: expected a Dataset, not {type(dataset).__name__}.")
    return dataset._node


def nodes_of(call: str, datasets: Any) -> list[Node]:
    return [node_of(call, dataset) for dataset in (datasets if isinstance(datasets, list | tuple) else [datasets])]


def sampled_concat(node: flow.Concat, sampler: Sampler) -> Node:
    if not isinstance(sampler, DistributedSampler | RandomSampler) or getattr(sampler, "replacement", False):
        raise TypeError("use_sampler: after concat, pass a DistributedSampler or a RandomSampler without replacement.")
    result: Node = flow.Interleave(node.children) if sampler._shuffles() else node
    if isinstance(sampler, DistributedSampler):
        first = (sampler.shard_id - max(sampler.offset, 0)) % sampler.num_shards
        result = flow.Part(result, np.arange(first, node.size(), sampler.num_shards))
        result = flow.Shuffle(result, SPLIT_BUFFER) if sampler._shuffles() else result
    return flow.Window(result, 0, sampler.num_samples)


def zip_datasets(datasets: Sequence[Dataset]) -> Dataset:
    """Put the columns of several datasets side by side. It ends with the shortest."""
    if len(nodes := nodes_of("zip", datasets)) < 2:
        raise ValueError("zip: pass a tuple of two or more datasets.")
    return Dataset(flow.Zip(nodes))


def part_sizes(sizes: Sequence[int] | Sequence[float], total: int) -> list[int]:
    if all(isinstance(size, int | np.integer) for size in sizes):
        counts = [int(size) for size in sizes]
        if sum(counts) != total:
            raise DataError(f"split: the sizes {counts} add up to {sum(counts)}, but the dataset has {total} rows.")
    else:
        if not math.isclose(sum(check.real("each fraction", size, 0, 1) for size in sizes), 1, abs_tol=1e-5):
            raise ValueError(f"split: the fractions {list(sizes)} must add up to 1.")
        counts = [round(size * total) for size in sizes]
        spare = total - sum(counts)  # rounding is settled by the first part that can bear it
        counts[next((i for i, count in enumerate(counts) if count + spare > 0), 0)] += spare
    if not counts or min(counts) < 1:
        raise DataError(f"split: {list(sizes)} of {total} rows leaves a part empty.")
    return counts
