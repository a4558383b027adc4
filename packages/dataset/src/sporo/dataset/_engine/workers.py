"""A pool that runs one function on threads or in processes, which are forked or spawned."""

from __future__ import annotations

import contextlib
import copy
import gc
import io
import mmap
import os
import pickle
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Sequence
from queue import SimpleQueue
from typing import Any, NoReturn

import numpy as np

from .. import _system as system
from .._arguments import DataError
from .._settings import settings
from .draws import ambient
from .holdings import Holdings
from .parcel import Parcel

SHARED_BYTES = 128 << 20  # address space only: a page takes memory once it is written
# A spawned worker runs this, and never the user's script, which therefore needs no main guard.
BOOT = f"import sys; sys.path[:] = sys.argv[1:-3]; from {__name__} import serve_spawned; serve_spawned(*sys.argv[-3:])"
HASH_SEED = str(int.from_bytes(os.urandom(4)))  # so that all spawned workers agree on the order of a set of strings
Function = Callable[[Any], Any]


class Channel:
    """One end of a link between two processes that take turns. Arrays go through shared memory while they fit."""

    def __init__(self, connection: Any, memory: mmap.mmap) -> None:
        self.connection, self.memory = connection, np.frombuffer(memory, np.uint8)
        self.pickler: Callable[..., pickle.Pickler] = pickle.Pickler

    def send(self, message: Any) -> None:
        spans: list[slice] = []

        def keep_in_pickle(buffer: pickle.PickleBuffer) -> bool:
            data, start = np.frombuffer(buffer.raw(), np.uint8), spans[-1].stop if spans else 0
            if start + data.size > self.memory.size:
                return True
            spans.append(slice(start, start + data.size))
            self.memory[spans[-1]] = data
            return False

        self.pickler(body := io.BytesIO(), 5, buffer_callback=keep_in_pickle).dump(message)
        self.connection.send((body.getvalue(), spans))

    def receive(self) -> Any:
        body, spans = self.connection.recv()
        return pickle.loads(body, buffers=[self.memory[span].copy() for span in spans])


class Process:
    """A child that answers calls. A forked one has its work from the start, and a spawned one gets it as a Parcel."""

    def __init__(self, label: str, start: Callable[[Any, Any, int], tuple[Any, mmap.mmap]]) -> None:
        from multiprocessing.connection import Pipe

        Parcel.refuse_while_opening()
        self.label = label
        self.parcel: Parcel | None = None  # goes ahead of the next task
        ours, theirs = Pipe()
        flush_output()  # or a forked child would print the buffered text again
        with theirs:
            self.child, memory = start(ours, theirs, SHARED_BYTES if settings.shared_memory else 1)
        self.channel = Channel(ours, memory)

    @classmethod
    def forked(cls, label: str, function: Function, holdings: Holdings) -> Process:
        def start(ours: Any, theirs: Any, size: int) -> tuple[Any, mmap.mmap]:
            memory, parent = mmap.mmap(-1, size), os.getpid()

            def life(part_files: Callable[[], None]) -> NoReturn:
                ours.close()
                serve(Channel(theirs, memory), parent, Work(function, holdings, part_files))

            return system.Fork(life), memory

        return cls(label, start)

    @classmethod
    def spawned(cls, label: str) -> Process:
        import subprocess

        flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
        command = [sys.executable, *flags, "-c", BOOT, *map(str, sys.path), str(os.getpid())]
        environment = {"PYTHONHASHSEED": HASH_SEED, **os.environ}
        return cls(label, lambda _, theirs, size: system.spawn(command, environment, theirs, size))

    def __call__(self, task: Any) -> Any:
        if self.parcel is not None:
            if (error := self.ask(self.parcel)) is not None:
                raise error
            self.channel.pickler, self.parcel = self.parcel.task_pickler(), None
        return self.ask(task)

    def ask(self, message: Any) -> Any:
        with contextlib.suppress(EOFError, OSError):
            self.channel.send(message)
            while self.child.poll() is None:  # a grandchild can hold the pipe open after the worker's death
                if self.channel.connection.poll(system.POLL_SECONDS):
                    return self.channel.receive()
        self.child.kill()
        code = self.child.wait()
        ending = f"exit status {code}" if code >= 0 else f"signal {-code}, {signal.strsignal(-code)}"
        raise DataError(
            f"{self.label}: a worker process died ({ending}). The usual causes are too little memory and a crash "
            "in native code; python_multiprocessing=False runs the code in this process."
        )


def flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError, OSError, ValueError):
            stream.flush()


class Work:
    """What a worker process does in one epoch."""

    def __init__(self, function: Function, holdings: Holdings, prepare: Callable[[], None] = lambda: None) -> None:
        self.function, self.holdings, self.prepare, self.has_begun = function, holdings, prepare, False

    def __call__(self, task: Any) -> Any:
        if self.has_begun:
            return self.function(task)
        self.prepare()
        ambient.in_worker, ambient.copied_generators = True, self.holdings.seeders()  # or all workers would draw alike
        result = self.function(copy.deepcopy(task))  # the user's code may write into its rows
        later, self.has_begun = self.holdings.later_seeders(), True
        ambient.copied_generators += later  # made on first use, so every worker has just drawn the same numbers
        return self.function(task) if later else result


def serve_spawned(parent: str, link: str, shared: str) -> NoReturn:
    serve(Channel(*system.inherited(link, shared)), int(parent), None)


def serve(channel: Channel, parent: int, work: Any) -> NoReturn:
    """The life of a worker process."""

    def die_with_parent() -> None:
        system.wait_for_end_of(parent)
        os._exit(1)

    try:
        gc.freeze()  # after a fork, the parent's garbage is not ours to finalise, and visiting it would copy its pages
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        threading.Thread(target=die_with_parent, daemon=True).start()
        while True:
            try:
                if isinstance(message := channel.receive(), Parcel):
                    work = reply = None  # frees the last epoch's objects first
                    work = Work(*message.open())
                else:
                    reply = work(message)
                flush_output()  # before the reply, after which the parent may kill this process
                channel.send(reply)
                del message, reply
            except Exception as error:  # such as a result that cannot be pickled. With no parent, this fails too
                channel.send(portable(error))
    finally:
        os._exit(1)


def portable(error: Exception) -> DataError:
    """An error that survives pickling, with its cause's traceback as text."""
    cause = error.__cause__ if isinstance(error, DataError) else error
    trace = "" if cause is None else "\n\nIn the worker process:\n" + "".join(traceback.format_exception(cause))
    return DataError(f"{error}{trace}")


class Pool:
    """A thread for each runner, which is a function or a Process."""

    def __init__(self, runners: Sequence[Function], label: str) -> None:
        self.tasks: SimpleQueue[tuple[Any, SimpleQueue[Any]] | None] = SimpleQueue()
        self.closed = False
        self.processes = [run for run in runners if isinstance(run, Process)]
        self.threads = [threading.Thread(target=self.work, args=(run,), name=label, daemon=True) for run in runners]
        for thread in self.threads:
            thread.start()

    def work(self, run: Function) -> None:
        while item := self.tasks.get():
            task, result = item
            try:
                result.put(DataError("The iterator was closed.") if self.closed else run(task))
            except BaseException as error:
                result.put(error)
            del item, task, result
        if isinstance(run, Process):
            run.child.wait()
            run.channel.connection.close()
            del run.channel  # unmaps the shared memory

    def submit(self, task: Any) -> SimpleQueue[Any]:
        """Queue a task. The returned queue gets its result, or its exception."""
        result: SimpleQueue[Any] = SimpleQueue()
        self.tasks.put((task, result))
        if self.closed:  # the threads may have left already
            result.put(DataError("The iterator was closed."))
        return result

    def close(self) -> None:
        """Takes no lock, since the garbage collector may call it on any thread."""
        self.closed = True
        for process in self.processes:
            process.child.kill()
        for _ in self.threads:
            self.tasks.put(None)
