"""Reading batches from a Dataset, or from any iterable."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sized
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from typing import Any

import numpy as np

from sporo import jit, nn
from sporo._core.extension import check, settings, tree
from sporo.common import Tensor
from sporo.nn._training.wrappers import queues

Batch = list[Any]


def as_tensors(nested: Any) -> Any:
    return tree.map_leaves(lambda leaf: Tensor(leaf) if isinstance(leaf, np.ndarray | np.generic) else leaf, nested)


def is_dataset(data: Any) -> bool:
    return hasattr(data, "create_tuple_iterator")


def _as_batch(item: Any) -> Batch:
    columns = item.values() if isinstance(item, Mapping) else item if isinstance(item, tuple | list) else [item]
    return [column if isinstance(column, Tensor) else as_tensors(column) for column in columns]


def check_columns(batch: Batch, cell: nn.Cell) -> None:
    if len(batch) == 2:
        return
    is_plain_step = type(cell) in (nn.TrainOneStepCell, nn.TrainOneStepWithLossScaleCell)
    if type(cell.network if is_plain_step else cell) in (nn.WithLossCell, nn.WithEvalCell):
        raise ValueError(
            f"Model: with a loss_fn, a batch must be (data, label), but this one has {len(batch)} columns. "
            "For other batches, give no loss_fn and a network that returns its loss."
        )


def _shapes(batch: Batch) -> tuple[Any, ...]:
    return tuple([getattr(column, "shape", None) for column in batch])


def _made_ahead(batches: Iterator[Batch]) -> Iterator[Batch]:
    """The same batches, each made on another thread while the one before it is in use."""
    seen = set()
    executor = ThreadPoolExecutor(1, "sporo.batches")
    try:
        batch = next(batches, None)
        while batch is not None:
            # New shapes are about to be traced, and a trace is not kept if anything draws random numbers meanwhile.
            following = executor.submit(next, batches, None) if _shapes(batch) in seen else None
            seen.add(_shapes(batch))
            yield batch
            batch = next(batches, None) if following is None else following.result()
    finally:
        executor.shutdown(wait=False)


def _sent_ahead(batches: Iterator[Batch], gpu: Any) -> Iterator[Batch]:
    """The same batches, each copied to the GPU while the one before it is in use. New shapes go alone, as above."""
    transfers, seen = map(gpu.start_transfer, batches), set()
    transfer = next(transfers, None)
    while transfer is not None:
        batch = transfer.finish()
        following = [next(transfers, None)] if _shapes(batch) in seen else []
        seen.add(_shapes(batch))
        yield batch
        transfer = following.pop() if following else next(transfers, None)


class Batches:
    """The epochs of one run. With `steps`, an epoch is that many batches, and the data goes round as needed.

    A training, which has a `first_epoch`, gets a new order in each epoch. Anything else gets the same pass every time.
    """

    def __init__(
        self, call: str, data: Any, reads_ahead: bool = False, steps: int | None = None, first_epoch: int | None = None
    ) -> None:
        self.is_dataset = is_dataset(data)
        if not self.is_dataset and (
            not isinstance(data, Iterable) or isinstance(data, Tensor | np.ndarray | str | dict)
        ):
            raise TypeError(f"{call}: the data must be a Dataset or an iterable of batches, not {type(data).__name__}.")
        self.call, self.data, self.reads_ahead, self.steps = call, data, reads_ahead, steps
        self.is_training, self.is_shard_of_evaluation = first_epoch is not None, False
        self._iterator: Any = None
        # What decides a Dataset's shuffles and augmentation. It may be replaced until the first batch.
        self.keys = data._keys_for_model(goes_on=first_epoch == 0) if hasattr(data, "_keys_for_model") else None
        self._stream: Generator[Batch] | None = None

    def size(self) -> int | None:
        """The batches in an epoch, if that is known."""
        if self.steps or not hasattr(self.data, "get_dataset_size"):
            return self.steps or (len(self.data) if isinstance(self.data, Sized) else None)
        return self.data.get_dataset_size()

    def is_sharded(self) -> bool:
        """Whether the data says so itself, as a Dataset with `num_shards` does."""
        nodes = self.data._node.walk() if hasattr(self.data, "_node") else ()
        return any(getattr(getattr(node, "sampler", None), "num_shards", 1) > 1 for node in nodes)

    def is_shuffled(self) -> bool:
        """Whether the data says so itself."""
        return hasattr(self.data, "_node") and any(node.reorders for node in self.data._node.walk())

    def lacks_batch_step(self) -> bool:
        """Whether the data says so itself."""
        return hasattr(self.data, "_node") and not any(node.makes_batches for node in self.data._node.walk())

    def epoch(self, number: int) -> Iterator[Batch]:
        """The batches of an epoch, counted from 0. Epochs are asked for in order."""
        if self.steps is None:
            return self._one_pass(number)
        self._stream = self._stream or self._endless(number * self.steps)
        return itertools.islice(self._stream, self.steps)

    def _endless(self, start: int) -> Generator[Batch]:
        size = Batches(self.call, self.data).size() if start else None
        first, skipped = divmod(start, size) if size else (0, start)
        passes = itertools.chain.from_iterable(map(self._one_pass, itertools.count(first)))
        yield from itertools.islice(passes, skipped, None)

    def _one_pass(self, number: int) -> Iterator[Batch]:
        if self.is_dataset:  # which makes its batches ahead by itself
            batches = self._dataset_iterator(number)
        else:
            batches = map(_as_batch, self.data)
            batches = _made_ahead(batches) if self.reads_ahead else batches
        if self.reads_ahead and settings.gpu is not None:
            batches = _sent_ahead(batches, settings.gpu)
        first = next(batches, None)
        if first is None and self.is_shard_of_evaluation:  # there may be fewer rows than ranks
            return iter(())
        if first is None:
            hint = " An iterator can be read only once; give a list." if isinstance(self.data, Iterator) else ""
            raise ValueError(f"{self.call}: the data has no batch for epoch {number + 1}.{hint}")
        return itertools.chain([first], batches)

    def _dataset_iterator(self, number: int) -> Iterator[Batch]:
        is_new = self._iterator is None
        if is_new:
            self._iterator = self.data.create_tuple_iterator(num_epochs=-1)
            if self.keys is not None:
                self._iterator._serve_model(self.keys, self.is_training, fills=not self.is_shard_of_evaluation)
        if is_new and number and hasattr(self._iterator, "set_epoch"):
            self._iterator.set_epoch(number)
        return iter(self._iterator)

    def close(self) -> None:
        if hasattr(self._iterator, "close"):
            self._iterator.close()
        self._iterator = self._stream = None


class DatasetHelper:
    """Gives one epoch of batches each time that it is looped over, for `epoch_num` epochs or, with -1, for ever.

    With `dataset_sink_mode`, `sink_size` sets the length of an epoch, and `nn.GetNextSingleOp` reads `queue_name`.
    """

    _numbers = itertools.count()

    def __init__(self, dataset: Any, dataset_sink_mode: bool = True, sink_size: int = -1, epoch_num: int = 1) -> None:
        steps = steps_for(dataset_sink_mode, sink_size)
        self._batches = Batches("DatasetHelper", dataset, dataset_sink_mode, steps, first_epoch=0)
        endless = check.integer("epoch_num", epoch_num, -1) == -1
        self._epochs: Iterator[int] = itertools.count() if endless else iter(range(epoch_num))
        self.iter, self.queue_name = SimpleNamespace(dataset=dataset), f"queue_{next(self._numbers)}"
        passes = map(self._batches.epoch, self._epochs)
        self._queue = queues[self.queue_name] = (batch for batches in passes for batch in batches)
        if dataset_sink_mode and self._batches.is_dataset:  # where MindSpore's programs look for the name
            dataset.__transfer_dataset__ = SimpleNamespace(queue_name=self.queue_name)

    def __iter__(self) -> Iterator[Batch]:
        if (number := next(self._epochs, None)) is None:
            raise RuntimeError("DatasetHelper: no epoch is left. Pass a larger epoch_num, or -1 for no limit.")
        return self._batches.epoch(number)

    def sink_size(self) -> int | None:
        """The batches in an epoch."""
        return self._batches.size()

    def types_shapes(self) -> tuple[list[Any], list[tuple[int, ...]]]:
        """The dtype and the shape of each column."""
        batch = first_batch("types_shapes", self._batches.data)
        return [column.dtype for column in batch], [column.shape for column in batch]

    def release(self) -> None:
        """Stop reading."""
        self._batches.close()


def data_sink(
    fn: Callable[..., Any], dataset: Any, sink_size: int = 1, jit_config: Any = None, input_signature: Any = None
) -> Callable[[], Any]:
    """A function of no arguments that calls `fn` on the next `sink_size` batches, and returns the last result.

    The dataset starts again when it ends. With a `jit_config`, `fn` is compiled, with `input_signature` as in `jit`.

    >>> step = ms.data_sink(lambda x: x.sum(), [(Tensor([1]),), (Tensor([2]),), (Tensor([3]),)], sink_size=2)
    >>> step().item(), step().item()
    (2, 1)
    """
    helper = DatasetHelper(dataset, True, check.integer("sink_size", sink_size, 1), epoch_num=-1)
    step = fn if jit_config is None else jit(fn, input_signature=input_signature)

    def sunk() -> Any:
        for batch in helper:
            result = step(*batch)
        return result

    return sunk


def steps_for(dataset_sink_mode: bool, sink_size: int) -> int | None:
    check.flag("dataset_sink_mode", dataset_sink_mode)
    if sink_size != -1:
        check.integer("sink_size, unless -1,", sink_size, 1)
    return sink_size if dataset_sink_mode and sink_size != -1 else None


def first_batch(call: str, data: Any) -> Batch:
    if isinstance(data, Iterator):
        raise TypeError(f"{call}: looking at an iterator would use up its first batch; give a Dataset or a list.")
    batches = Batches(call, data)
    try:
        return next(batches.epoch(0))
    finally:
        batches.close()
