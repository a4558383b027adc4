"""The iterator: a background thread runs each epoch and keeps a bounded number of rows ready."""

from __future__ import annotations

import math
import os
import threading
import time
import warnings
import weakref
from collections.abc import Iterator, Sequence
from queue import SimpleQueue
from typing import Any, ClassVar, Self

import numpy as np

import sporo
from sporo._core.extension import check

from .._settings import settings
from .block import Block, Row
from .passes import Keys
from .plan import Node, Pass, Run

NOTICE_AFTER_SECONDS = 3.0  # of waiting; a short job is not worth a warning
WORKING_SECONDS = 2e-4  # a loop that spends less on a row is only reading the data, not training


class Feed:
    """Runs epochs on a thread. It never refers to its iterator, so that a dropped iterator can close it."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.threads: list[threading.Thread] = []
        self.ready: SimpleQueue[Block | BaseException | None] = SimpleQueue()
        self.taken: SimpleQueue[int] = SimpleQueue()

    def start(self, lap: Pass) -> None:
        self.taken = SimpleQueue()
        self.threads = [threading.Thread(target=self.produce, args=(lap,), name="sporo.dataset", daemon=True)]
        self.threads[0].start()

    def produce(self, lap: Pass) -> None:
        waiting = 0
        try:
            for block in self.run.root.blocks(lap):
                self.ready.put(block)
                waiting += len(block)
                while not self.run.closed and (waiting >= self.run.prefetch_size or not self.taken.empty()):
                    waiting -= self.taken.get()
                self.run.check_open()
            self.ready.put(None)
        except BaseException as error:
            self.ready.put(error)

    def next_block(self) -> Block | None:
        if isinstance(item := self.ready.get(), BaseException):
            raise item
        if item is not None:
            self.taken.put(len(item))
        return item

    def close(self) -> None:
        self.run.closed = True
        self.taken.put(0)  # wakes the thread
        self.run.close(*self.threads)


class WaitMeter:
    """Warns once for a dataset when the loop that uses it spends over a third of its time waiting."""

    warned: ClassVar[weakref.WeakSet[Node]] = weakref.WeakSet()

    def __init__(self) -> None:
        self.waited, self.worked, self.rows = 0.0, 0.0, 0
        self.left_at, self.rows_left_with = 0.0, 0

    def record(self, asked_at: float, block: Block | None, run: Run) -> None:
        now = time.perf_counter()
        if self.rows_left_with:  # the first wait of an epoch is start-up
            self.waited += now - asked_at
            self.worked += asked_at - self.left_at
            self.rows += self.rows_left_with
        self.left_at, self.rows_left_with = now, len(block or ())
        starved = self.waited > max(NOTICE_AFTER_SECONDS, self.worked / 2)
        if starved and self.worked > WORKING_SECONDS * self.rows and run.busy and run.root not in self.warned:
            self.warned.add(run.root)
            warnings.warn(
                f"Training waits on data for {self.waited / (self.waited + self.worked):.0%} of its time. The slowest "
                f"stage is {run.slowest()}: give it more num_parallel_workers, or do its work ahead of time.",
                stacklevel=4,
            )


class DatasetIterator:
    """Gives one epoch's rows each time it is looped over. Made by `create_tuple_iterator` or `create_dict_iterator`."""

    def __init__(
        self, root: Node, num_epochs: int, as_dict: bool, output_numpy: bool, do_copy: bool, first_step: int = 0
    ) -> None:
        if check.integer("num_epochs", num_epochs, -1) == 0:
            raise ValueError("Dataset iterator: num_epochs must be at least 1, or -1 for no limit.")
        self._root, self._as_dict, self._num_epochs = root, as_dict, num_epochs
        self._output_numpy = check.flag("output_numpy", output_numpy)
        self._do_copy = check.flag("do_copy", do_copy) or settings.do_copy
        self._epochs_left = math.inf if num_epochs == -1 else num_epochs
        self._epoch, self._skip = divmod(first_step, root.size() or 1) if first_step else (0, 0)
        self._meter = WaitMeter()
        self._rows: Iterator[Row] = iter(())
        self._in_epoch = False
        self._passes = root.passes()
        self._number = -1  # of its latest pass over the sources
        self._is_placed = self._is_training = False
        self._open(Run(root, Keys.now(self._passes[0].source)))
        if first_step:
            self._place()

    def _open(self, run: Run) -> None:
        self._feed = Feed(run)
        self._finalizer = weakref.finalize(self, self._feed.close)

    def _place(self) -> None:
        """Go on with a run whose epoch 0 was the sources' first whole pass. Before there is one, this is it."""
        if not self._is_placed:
            first = max(each.origin_or(self._number if self._in_epoch else each.begun) for each in self._passes)
            self._feed.run.keys, self._is_placed = self._feed.run.keys._replace(first=first), True
            self._note_origin(first)

    def _note_origin(self, number: int) -> None:
        for each in self._passes:
            each.origin = each.origin_or(number)

    def _serve_model(self, keys: Sequence[Any], is_training: bool, fills: bool) -> None:
        """Follow `keys`, which may be another rank's or a backup's. An evaluation does not count as a pass."""
        self._feed.run.keys, self._feed.run.fills = Keys(*keys), fills
        self._is_placed, self._is_training = True, is_training
        self._passes = self._passes if is_training else []

    def _begin_pass(self) -> Pass:
        run = self._feed.run
        if self._is_placed:
            self._number = run.keys.first + self._epoch
        else:
            self._number = max(self._number + 1, *(each.begun for each in self._passes))
        for each in self._passes:
            each.begun = max(each.begun, self._number + 1)
            each.trained = self._number + 1 if self._is_training else each.trained
        # One rank may make more passes than another, by looking at a batch. Only Model's are sure to be in step.
        return run.start(self._epoch, self._number, self._number if self._is_training else self._epoch)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        while (row := next(self._rows, None)) is None:
            block = self._next_block()
            if block is None:
                raise StopIteration
            skipped = min(self._skip, len(block))
            self._rows, self._skip = block[skipped:].rows(), self._skip - skipped
        values = [self._convert(cell) for cell in row]
        return dict(zip(self._root.columns, values, strict=True)) if self._as_dict else values

    def _next_block(self) -> Block | None:
        feed, asked_at = self._feed, time.perf_counter()
        if not self._epochs_left:
            raise RuntimeError(
                f"This iterator was made with num_epochs={self._num_epochs} and has no epoch left. "
                "Pass a larger num_epochs, or -1 for no limit."
            )
        if feed.run.closed or feed.run.pid != os.getpid():
            raise RuntimeError("This iterator has failed, was closed or belongs to another process. Make a new one.")
        try:
            if not self._in_epoch:
                feed.start(self._begin_pass())
                self._in_epoch = True
            block = feed.next_block()
        except BaseException:
            self.close()
            raise
        if block is None:
            self._note_origin(self._number)
            self._in_epoch, self._epoch, self._epochs_left = False, self._epoch + 1, self._epochs_left - 1
            if not self._epochs_left:
                self.close()
        self._meter.record(asked_at, block, feed.run)
        return block

    def _convert(self, cell: Any) -> Any:
        if isinstance(cell, dict):
            return {key: self._convert(item) for key, item in cell.items()}
        if not isinstance(cell, np.ndarray):
            return cell
        if self._do_copy or not cell.flags.c_contiguous or not cell.flags.writeable:
            cell = cell.copy()
        return cell if self._output_numpy else sporo.from_numpy(cell)

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass epoch number `epoch`, counted from 0. Under a seed, this resumes a run exactly."""
        self._epoch, self._skip = check.integer("epoch", epoch, 0), 0
        self._place()
        if self._in_epoch:
            self.close()
            self._open(Run(self._root, self._feed.run.keys, self._feed.run.fills))

    def get_col_names(self) -> list[str]:
        """The names of the columns, in order."""
        return list(self._root.columns)

    def close(self) -> None:
        """Stop the threads and worker processes now. Dropping the iterator does the same."""
        self._rows, self._in_epoch = iter(()), False
        self._finalizer()

    stop = release = close
