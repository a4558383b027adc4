"""A pool that runs one function on threads or in forked processes."""

from __future__ import annotations

import contextlib
import copy
import functools
import gc
import mmap
import os
import pickle
import select
import signal
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any, NoReturn

import numpy as np

from .._arguments import DataError
from .._settings import settings
from .draws import ambient
from .holdings import Holdings
from .open_files import positions_of_open_files, reopen

SHARED_BYTES = 128 << 20  # address space only: a page takes memory once it is written
POLL_SECONDS = 0.25


class Channel:
    """One end of a link between two processes that take turns. Arrays go through shared memory while they fit."""

    def __init__(self, connection: Any, memory: mmap.mmap) -> None:
        self.connection, self.memory = connection, np.frombuffer(memory, np.uint8)

    def send(self, message: Any) -> None:
        spans: list[slice] = []

        def keep_in_pickle(buffer: pickle.PickleBuffer) -> bool:
            data, start = np.frombuffer(buffer.raw(), np.uint8), spans[-1].stop if spans else 0
            if start + data.size > self.memory.size:
                return True
            spans.append(slice(start, start + data.size))
            self.memory[spans[-1]] = data
            return False

        body = pickle.dumps(message, 5, buffer_callback=keep_in_pickle)
        self.connection.send((body, spans))

    def receive(self) -> Any:
        body, spans = self.connection.recv()
        return pickle.loads(body, buffers=[self.memory[span].copy() for span in spans])


class Process:
    """A forked child that answers calls to `function`. Forking is what lets it run lambdas and notebook code."""

    def __init__(self, function: Callable[[Any], Any], label: str, holdings: Holdings) -> None:
        from multiprocessing.connection import Pipe

        self.label, self.lock, self.status = label, threading.Lock(), ""
        memory = mmap.mmap(-1, SHARED_BYTES if settings.shared_memory else 1)
        ours, theirs = Pipe()
        parent = os.getpid()
        flush_output()  # or the child would print the buffered text again
        files = positions_of_open_files()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # Python 3.12 warns about any fork beside threads
            self.pid = os.fork()
        if self.pid == 0:
            ours.close()
            serve(function, functools.partial(first_task, function, files, holdings), Channel(theirs, memory), parent)
        theirs.close()
        self.channel = Channel(ours, memory)

    def __call__(self, task: Any) -> Any:
        with contextlib.suppress(EOFError, OSError):
            self.channel.send(task)
            poller = select.poll()
            poller.register(self.channel.connection, select.POLLIN)
            while self.reap(os.WNOHANG) == "":  # a grandchild can hold the pipe open after the worker's death
                if poller.poll(POLL_SECONDS * 1000):
                    return self.channel.receive()
        self.kill()
        raise DataError(
            f"{self.label}: a worker process died ({self.reap(0)}). The usual causes are too little memory and a crash "
            "in native code; python_multiprocessing=False runs the code in this process."
        )

    def reap(self, options: int) -> str:
        """How the child ended, or "" while it runs."""
        with self.lock:
            try:
                pid, status = (0, 0) if self.status else os.waitpid(self.pid, options)
            except ChildProcessError:
                self.status = "status unknown"
            else:
                if pid:
                    code = os.waitstatus_to_exitcode(status)
                    self.status = f"exit status {code}" if code >= 0 else f"signal {-code}, {signal.strsignal(-code)}"
            return self.status

    def kill(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            if not self.status:
                os.kill(self.pid, signal.SIGKILL)


def flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError, OSError, ValueError):
            stream.flush()


def first_task(function: Callable[[Any], Any], files: dict[int, int], holdings: Holdings, task: Any) -> Any:
    """Keep a child from sharing positions in files, or repeating the draws of the other workers, and do its task."""
    reopen(files)
    ambient.in_worker, ambient.copied_generators = True, holdings.seeders()
    result = function(copy.deepcopy(task))  # the user's code may write into its rows
    if later := holdings.later_seeders():  # made on first use, so every worker has just drawn the same numbers
        ambient.copied_generators += later
        return function(task)
    return result


def serve(function: Callable[[Any], Any], first: Callable[[Any], Any], channel: Channel, parent: int) -> NoReturn:
    """The life of a worker process."""

    def die_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(POLL_SECONDS)
        os._exit(1)

    try:
        gc.freeze()  # the parent's garbage is not ours to finalise, and visiting it would copy its pages
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        threading.Thread(target=die_with_parent, daemon=True).start()
        run = first
        while True:
            task = channel.receive()
            try:
                result, run = run(task), function
                channel.send(result)
                del result
            except Exception as error:  # such as a result that cannot be pickled
                channel.send(portable(error))
            flush_output()
    finally:
        os._exit(1)


def portable(error: Exception) -> DataError:
    """An error that survives pickling, with its cause's traceback as text."""
    cause = error.__cause__ if isinstance(error, DataError) else error
    trace = "" if cause is None else "\n\nIn the worker process:\n" + "".join(traceback.format_exception(cause))
    return DataError(f"{error}{trace}")


class Pool:
    """Each thread runs `function` itself or, given what to part in a fork, hands its tasks to a process."""

    def __init__(self, function: Callable[[Any], Any], workers: int, label: str, forked: Holdings | None) -> None:
        self.tasks: SimpleQueue[tuple[Any, SimpleQueue[Any]] | None] = SimpleQueue()
        self.closed = False
        self.processes = [] if forked is None else [Process(function, label, forked) for _ in range(workers)]
        runners: list[Any] = self.processes or [function] * workers
        self.threads = [threading.Thread(target=self.work, args=(run,), name=label, daemon=True) for run in runners]
        for thread in self.threads:
            thread.start()

    def work(self, run: Callable[[Any], Any]) -> None:
        while item := self.tasks.get():
            task, result = item
            try:
                result.put(DataError("The iterator was closed.") if self.closed else run(task))
            except BaseException as error:
                result.put(error)
            del item, task, result
        if isinstance(run, Process):
            run.reap(0)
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
            process.kill()
        for _ in self.threads:
            self.tasks.put(None)
