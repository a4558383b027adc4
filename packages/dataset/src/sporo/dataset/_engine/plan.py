"""The description of a pipeline (a tree of Nodes), and the Run that holds one iterator's workers."""

from __future__ import annotations

import copy
import functools
import os
import threading
import time
from collections import defaultdict, deque
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, replace
from queue import SimpleQueue
from typing import Any, Literal, Self

import numpy as np

from sporo._core.extension import check
from sporo._core.extension import settings as core_settings

from .._arguments import DataError
from .._settings import get_num_parallel_workers, seed_version, settings
from .._system import usable_cores
from . import global_generators
from .block import Array, Block, Cursor
from .draws import ambient, mix, within
from .global_generators import Scope
from .holdings import Holdings, holding, holdings_of_worker, locks_for
from .parcel import Parcel
from .passes import Keys, Passes
from .workers import Pool, Process, portable

# A task is long enough to hide its overhead, and small enough to stay in cache and keep memory low.
TASK_SECONDS, TASK_BYTES, TASK_ROWS, PYTHON_TASK_ROWS = 0.01, 2 << 20, 4096, 256
JOIN_SECONDS = 1.0
Task = tuple[Block, int, int, int]  # the rows, the epoch, the position of the first row, the key of the draws


@dataclass(frozen=True)
class Pass:
    """One pass over a node's rows, with the keys that decide everything random in it."""

    run: Run
    epoch: int
    order: int  # shuffling
    shared: int  # which shard gets which row. No seed goes into it, so that the processes of a job always agree
    draws: int  # augmentation

    def repetition(self, number: int) -> Pass:
        order, shared, draws = (mix(key, number) for key in (self.order, self.shared, self.draws))
        return replace(self, order=order, shared=shared, draws=draws)

    def branch(self, number: int) -> Pass:
        """For one input of several. They shuffle alike, so that zipped datasets stay aligned."""
        return replace(self, draws=mix(self.draws, number))

    def scope_of(self, node: Node) -> Scope | None:
        """For user code that runs in order, as a generator does. With no seed, it draws as the rest of the program."""
        keys = self.run.keys
        return Scope(mix(mix(self.draws, node.salt), keys.source), ambient.in_worker) if keys.is_seeded else None


class Node:
    """One step of a pipeline. It holds nothing that belongs to a particular pass."""

    may_be_endless = False
    calls_user_code = False
    makes_batches = False
    reorders = False  # whether its rows come in an order that a user cannot tell from those of its children

    def __init__(self, children: Sequence[Node], columns: Sequence[str] | None = None) -> None:
        self.children = tuple(children)
        self.columns: tuple[str, ...] = tuple(children[0].columns if columns is None else columns)
        self.salt: int = mix(children[0].salt if children else 0, 0)  # tells this step's draws from its neighbours'
        self.counted: int | None = None
        self._passes = Passes()

    @property
    def child(self) -> Node:
        return self.children[0]

    def blocks(self, lap: Pass) -> Iterator[Block]:
        raise NotImplementedError

    def size(self) -> int:
        """The number of rows. A node that cannot work it out runs once and counts."""
        if self.counted is None:
            self.counted = sum(map(len, run_once(self)))
        return self.counted

    def passes(self) -> list[Passes]:
        """The count of each source. Setting a seed starts it again."""
        sources = [node for node in self.walk() if not node.children]
        for node in sources:
            if node._passes.version != seed_version():
                node._passes = Passes()
        return [node._passes for node in sources]

    def walk(self) -> Iterator[Node]:
        yield self
        for child in self.children:
            yield from child.walk()


@dataclass(frozen=True)
class Placement:
    """Where a stage runs."""

    kind: Literal["native", "threads", "processes"]
    workers: int

    @classmethod
    def choose(cls, workers: int | None, python: bool = False, processes: bool | None = None) -> Placement:
        workers = check.optional_integer("num_parallel_workers", workers)
        if processes is not None:
            check.flag("python_multiprocessing", processes)
        if settings.debug:
            return cls("threads" if python else "native", 1)
        if not python:
            return cls("native", min(workers or get_num_parallel_workers(), usable_cores()))
        # One worker by default keeps a callable with state correct. It may wait on I/O, so allow more than the cores.
        workers = min(workers or settings.workers or 1, max(8, usable_cores()))
        return cls("processes" if (workers > 1 if processes is None else processes) else "threads", workers)


@dataclass(frozen=True)
class Place:
    """Where a block lies in its stream."""

    epoch: int
    start: int
    key: int

    def row_key(self, i: int) -> int:
        return mix(self.key, self.start + i)

    def row_keys(self, count: int) -> Array:
        return mix(self.key, np.arange(self.start, self.start + count, dtype=np.uint64))


class Stage(Node):
    """A step that treats each row by itself, so that blocks can go to parallel workers."""

    keeps_rows = True

    def __init__(self, child: Node, columns: Sequence[str] | None, label: str, placement: Placement) -> None:
        super().__init__([child], columns)
        self.label, self.placement, self.calls_user_code = label, placement, placement.kind != "native"

    def work(self, block: Block, place: Place) -> Block:
        raise NotImplementedError

    def user_objects(self) -> Sequence[Any]:
        """The user's objects that it calls."""
        return ()

    def detached(self) -> Self:
        """A copy that can `work`, without the steps before it, which need not travel to a spawned worker."""
        stage = copy.copy(self)
        stage.children, stage._passes = (Node([], self.child.columns),), Passes()
        return stage

    def blocks(self, lap: Pass) -> Iterator[Block]:
        return lap.run.crews[self].blocks(lap)

    def size(self) -> int:
        return self.child.size() if self.keeps_rows else super().size()


def run_stages(stages: Sequence[Stage], task: Task) -> tuple[Block, list[float]]:
    block, epoch, start, key = task
    seconds = []
    with within(None):
        for stage in stages:
            began = time.perf_counter()
            block = stage.work(block, Place(epoch, start, mix(key, stage.salt)))
            seconds.append(time.perf_counter() - began)
    if block.error and ambient.in_worker:
        block.error = portable(block.error)
    return block, seconds


class Crew:
    """Adjacent stages that run as one task, with their workers."""

    def __init__(self, last: Stage) -> None:
        self.stages, self.placement = [last], last.placement
        while isinstance(before := self.stages[0].child, Stage) and before.keeps_rows:
            if before.placement.kind == self.placement.kind == "native":
                self.placement = Placement("native", max(before.placement.workers, self.placement.workers))
            elif before.placement != self.placement:
                break
            self.stages.insert(0, before)
        self.pool: Pool | None = None
        self.spawns = settings.start_method == "spawn"
        self.rows_a_task, self.uncollected = 1, 0
        self.locks: list[Any] = []
        self.guarded: list[Any] = []  # alive, since a lock is found by its object's id

    def start(self) -> None:
        """Start the workers. Processes get their work anew for each epoch, to see the user's objects as they are."""
        kind, workers = self.placement.kind, self.placement.workers
        objects = [] if kind == "native" else [item for stage in self.stages for item in stage.user_objects()]
        holdings = holdings_of_worker(objects) if kind == "processes" else Holdings(objects)
        # Another iterator may read the same source or file, as a validation in the middle of an epoch does.
        self.guarded = holdings.files + objects * (workers == 1 or kind == "processes")
        locks = locks_for(self.guarded)
        label = ", ".join(stage.label for stage in self.stages)
        if kind != "processes":
            self.locks = locks
            self.pool = self.pool or (Pool([self.work] * workers, label) if workers > 1 else None)
            return
        if self.pool and (self.uncollected or not self.spawns):  # only idle spawned workers are worth keeping
            self.pool.close()
            self.pool, self.uncollected = None, 0
        with holding(locks):
            if self.spawns:
                work = functools.partial(run_stages, [stage.detached() for stage in self.stages])
                parcel = Parcel.of(work, objects, label)
                self.pool = self.pool or Pool([Process.spawned(label) for _ in range(workers)], label)
                for process in self.pool.processes:
                    process.parcel = parcel
            else:
                self.pool = Pool([Process.forked(label, self.work, holdings) for _ in range(workers)], label)

    def work(self, task: Task) -> tuple[Block, list[float]]:
        with holding(self.locks):
            return run_stages(self.stages, task)

    def blocks(self, lap: Pass) -> Iterator[Block]:
        cursor, start = Cursor(self.stages[0].child.blocks(lap)), 0
        pending: deque[tuple[int, SimpleQueue[Any]]] = deque()
        depth = self.placement.workers * 2 if self.pool else 1
        ended, upstream_error = False, None
        key = mix(lap.draws, core_settings.ranks.replica)  # for ranks that have divided the rows by hand
        while True:
            while not ended and len(pending) < depth:
                try:
                    piece = cursor.read_some(self.rows_a_task)
                except Exception as error:  # it belongs after the rows that are on their way
                    piece, upstream_error = None, error
                lap.run.check_open()
                if piece is None:
                    ended = True
                else:
                    pending.append((len(piece), self.submit((piece, lap.epoch, start, key))))
                    start += len(piece)
            if not pending:
                break
            yield from self.collect(*pending.popleft(), lap.run)
        if upstream_error:
            raise upstream_error

    def submit(self, task: Task) -> SimpleQueue[Any]:
        self.uncollected += 1
        if self.pool:
            return self.pool.submit(task)
        result: SimpleQueue[Any] = SimpleQueue()
        result.put(self.work(task))
        return result

    def collect(self, rows: int, result: SimpleQueue[Any], run: Run) -> Iterator[Block]:
        if isinstance(outcome := result.get(), BaseException):
            raise outcome
        self.uncollected -= 1
        block, seconds = outcome
        for stage, spent in zip(self.stages, seconds, strict=True):
            run.busy[stage.label] += spent / self.placement.workers
        growth, limit = (8, TASK_ROWS) if self.placement.kind == "native" else (2, PYTHON_TASK_ROWS)
        room = min(TASK_SECONDS / (sum(seconds) + 1e-9), TASK_BYTES / (block.nbytes + 1))
        self.rows_a_task = max(1, min(int(rows * room), self.rows_a_task * growth, limit))
        error, block.error = block.error, None
        if block:
            yield block
        if error:
            raise error


class Run:
    """The workers and the keys that one iterator uses for all its epochs. Without `fills`, no shard repeats a row."""

    def __init__(self, root: Node, keys: Keys, fills: bool = True) -> None:
        self.root, self.keys, self.fills, self.pid, self.closed = root, keys, fills, os.getpid(), False
        if any(node.calls_user_code for node in root.walk()):
            global_generators.install()
        self.prefetch_size = settings.prefetch_size
        self.busy: dict[str, float] = defaultdict(float)  # seconds spent in each stage
        self.crews: dict[Node, Crew] = {}
        self.hire(root)

    def hire(self, node: Node) -> None:
        if isinstance(node, Stage):
            self.crews[node] = Crew(node)
            node = self.crews[node].stages[0]
        for child in node.children:
            self.hire(child)

    def start(self, epoch: int, number: int, dealt: int) -> Pass:
        """Pass `number` over the sources, whose rows go to the shards as they do in deal number `dealt`."""
        # Fork before any of our threads exists, where possible.
        for crew in sorted(self.crews.values(), key=lambda crew: crew.placement.kind != "processes"):
            crew.start()
        order, draws = (mix(mix(self.keys.key, part), number) for part in (0, 2))
        return Pass(self, epoch, order, mix(1, dealt), draws)

    def slowest(self) -> str:
        busy = dict(self.busy)  # a snapshot, since the feeding thread adds to it
        return max(busy, key=busy.__getitem__)

    def check_open(self) -> None:
        if self.closed:
            raise DataError("The iterator was closed.")

    def close(self, *others: threading.Thread) -> None:
        """Stop the workers. Waiting for the threads keeps them out of native code while the interpreter exits."""
        if os.getpid() != self.pid:  # a forked copy owns nothing
            return
        self.closed, threads = True, list(others)
        for crew in self.crews.values():
            if crew.pool:
                crew.pool.close()
                threads += crew.pool.threads
        deadline = time.monotonic() + JOIN_SECONDS
        for thread in threads:
            if thread is not threading.current_thread():
                thread.join(max(0.0, deadline - time.monotonic()))


def run_once(node: Node, outer: Pass | None = None) -> Generator[Block, None, None]:
    """One pass over `node` on the calling thread, with its own keys or those of `outer`."""
    run = Run(node, Keys.now()) if outer is None else Run(node, outer.run.keys, outer.run.fills)
    try:
        lap = run.start(0, 0, 0)
        yield from node.blocks(lap if outer is None else replace(outer, run=run))
    finally:
        run.close()
