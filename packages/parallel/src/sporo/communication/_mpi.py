"""The engine for tensors on the CPU. Importing it does not start MPI, which would kill a spawned data worker."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import threading
import zlib
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from sporo.communication._communicator import LARGEST_TAG, Communicator, Memory, Transfers, pauses

_FAREWELL = 0  # a tag of the control channel; the others call the members of a group together
_STRAGGLING = 1.0  # seconds for which a message may trail the farewell of its sender
_BESIDE_THE_COMPUTATION = 0.001  # seconds between the background's tests
_EAGER = 0.0003  # seconds of waiting before a rank begins to sleep
_LARGE = 1 << 16  # bytes
_NOTHING = np.empty(0, np.uint8)
# UCX and libfabric listen on every interface, even when all ranks share memory.
_ON_ONE_HOST = {"UCX_TLS": "sm,self", "FI_TCP_IFACE": "lo", "FI_SOCKETS_IFACE": "lo"}


class _Thread(threading.local):
    is_background = False


class _Shared:
    """What the Communicators of one process have in common."""

    def __init__(self, mpi: Any) -> None:
        self.mpi, self.control = mpi, mpi.COMM_WORLD.Dup()
        self.posted: list[Any] = []  # sends under way. Each request holds its data
        # A non-blocking call makes no progress unless something tests it, so a thread does.
        self.thread, self.this_thread = ThreadPoolExecutor(1, "sporo.mpi", self._mark_thread), _Thread()
        self.latest: Future[None] | None = None
        self.is_awaited = threading.Event()  # while the main thread has nothing to do but wait for that one

    def _mark_thread(self) -> None:
        self.this_thread.is_background = True

    def settle(self) -> None:
        """Wait for the background, so that calls reach MPI one at a time and in the program's order."""
        if self.latest is not None and not self.this_thread.is_background:
            latest, self.latest = self.latest, None
            self.wait_for(latest)

    def wait_for(self, future: Future[None]) -> None:
        self.is_awaited.set()
        try:
            future.result()
        finally:
            self.is_awaited.clear()

    def spare_the_computation(self) -> None:
        """A thread that only yields still gets half of a core that it shares."""
        if self.this_thread.is_background:
            self.is_awaited.wait(_BESIDE_THE_COMPUTATION)


def start_mpi(timeout: float) -> MpiCommunicator:
    size, here = (os.environ.get(name) for name in ("PMI_SIZE", "MPI_LOCALNRANKS"))
    if size is not None and size == here:
        for name, value in _ON_ONE_HOST.items():
            os.environ.setdefault(name, value)
    import mpi4py

    mpi4py.rc.initialize, mpi4py.rc.finalize = False, True
    from mpi4py import MPI

    if not MPI.Is_initialized():
        _initialize(MPI, timeout)
    world = MPI.COMM_WORLD.Dup()
    shared = _Shared(MPI)
    _unlink_shared_memory()
    return MpiCommunicator(shared, world, tuple(range(world.size)), timeout)


def _initialize(mpi: Any, timeout: float) -> None:
    """MPI waits for ever for a rank that never starts, and holds the GIL meanwhile. Only faulthandler can end that."""
    import faulthandler

    faulthandler.dump_traceback_later(timeout, exit=True, file=2)
    try:
        mpi.Init_thread(mpi.THREAD_SERIALIZED)
    finally:
        faulthandler.cancel_dump_traceback_later()


def _unlink_shared_memory() -> None:
    """MPICH's segments outlive a job that is killed. Once all ranks have mapped them, they need no names."""
    with contextlib.suppress(OSError):
        for name in set(re.findall(r"/dev/shm/mpich_shm_\w+$", Path("/proc/self/maps").read_text(), re.MULTILINE)):
            Path(name).unlink(missing_ok=True)


def _as_bytes(array: Memory) -> Memory:
    return array.view(np.uint8)


class MpiCommunicator(Communicator):
    """Every call is non-blocking, and is then tested until its deadline."""

    def __init__(self, shared: _Shared, comm: Any, ranks: tuple[int, ...], timeout: float) -> None:
        super().__init__(ranks, comm.rank, timeout)
        self._shared, self._mpi, self._comm = shared, shared.mpi, comm
        self._doing = ""
        self._operations = {name: getattr(self._mpi, name.upper()) for name in ("sum", "prod", "max", "min")}

    def _finish(self, request: Any, target: Memory) -> None:
        """For a call that all ranks have entered. A large one moves only while it is tested, so that hardly sleeps."""
        patience = self.patience(self._doing, _EAGER if target.nbytes < _LARGE else 2.0)
        while not request.Test():
            self._shared.spare_the_computation()
            next(patience)

    def _await(self, request: Any, peers: Sequence[int], what: str, status: Any = None) -> None:
        """For a call that its peers, given by their numbers in the job, may never make."""
        patience = self.patience(what, _EAGER)
        due = _STRAGGLING
        ended: list[int] = []
        while not request.Test(status):
            self._shared.spare_the_computation()
            if (waited := next(patience)) > due:
                if ended:
                    raise self.has_ended(ended[0], what)
                ended = [peer for peer in peers if self._shared.control.Iprobe(peer, _FAREWELL)]
                due = waited + _STRAGGLING

    def announce(self, what: str) -> None:
        self.meet(what)

    def gather_notes(self, note: Memory, notes: Memory, what: str) -> None:
        self._shared.settle()
        self._doing = what
        self._await(self._comm.Iallgather(note, notes), self.ranks, what)

    def all_reduce(self, source: Memory, target: Memory, operation: str) -> None:
        if source.dtype.itemsize == 2:  # not every MPI has halves
            wide = source.astype(np.float32)
            self.all_reduce(wide, wide, operation)
            target[...] = wide
            return
        given = self._mpi.IN_PLACE if np.may_share_memory(source, target) else source
        self._finish(self._comm.Iallreduce(given, target, self._operations[operation]), target)

    def all_gather(self, source: Memory, target: Memory) -> None:
        self._finish(self._comm.Iallgather(_as_bytes(source), _as_bytes(target)), target)

    def reduce_scatter(self, source: Memory, target: Memory) -> None:
        if source.dtype.itemsize == 2:
            wide = np.empty(target.size, np.float32)
            self.reduce_scatter(source.astype(np.float32), wide)
            target[...] = wide
        else:
            self._finish(self._comm.Ireduce_scatter_block(source, target), target)

    def broadcast(self, source: Memory, target: Memory, root: int) -> None:
        if self.rank == root:
            self.copy(source, target)
        self._finish(self._comm.Ibcast(_as_bytes(target), root), target)

    def all_to_all(self, source: Memory, target: Memory) -> None:
        self._finish(self._comm.Ialltoall(_as_bytes(source), _as_bytes(target)), target)

    def exchange(self, sends: Transfers, receives: Transfers, what: str) -> None:
        self._transfer(sends, receives, LARGEST_TAG + 1, what)

    def receive(self, target: Memory, peer: int, tag: int) -> None:
        self._transfer([], [(peer, target)], tag, f"a receive from rank {self.ranks[peer]}")

    def _transfer(self, sends: Transfers, receives: Transfers, tag: int, what: str) -> None:
        self._shared.settle()
        self._doing = what
        outgoing = [(peer, self._comm.Isend(_as_bytes(source), peer, tag)) for peer, source in sends]
        incoming = []
        for peer, target in receives:
            status = self._mpi.Status()
            self._await(_Probe(self._comm, peer, tag), [self.ranks[peer]], what, status)
            self.check_size(target, peer, status.Get_count())
            incoming.append((self._comm.Irecv(_as_bytes(target), peer, tag), target))
        for request, target in incoming:
            self._finish(request, target)
        for peer, request in outgoing:
            self._await(request, [self.ranks[peer]], what)

    def post(self, source: Memory, peer: int, tag: int) -> None:
        shared = self._shared
        shared.settle()
        shared.posted = [request for request in shared.posted if not request.Test()]
        shared.posted.append(self._comm.Isend(_as_bytes(source).copy(), peer, tag))

    def in_background(self, work: Callable[[], None]) -> Callable[[], None]:
        earlier = self._shared.latest

        def after_earlier() -> None:
            if earlier is not None:
                earlier.result()  # after a failure, nothing more is started
            work()

        self._shared.latest = future = self._shared.thread.submit(after_earlier)
        return functools.partial(self._shared.wait_for, future)

    def subgroup(self, ranks: tuple[int, ...], timeout: float) -> Communicator:
        self._shared.settle()
        control, tag = self._shared.control, 1 + zlib.crc32(repr(ranks).encode()) % 32767
        others = [rank for rank in ranks if rank != self.rank]
        calls = [control.Isend(_NOTHING, rank, tag) for rank in others]  # since Create_group has no deadline
        for rank, call in zip(others, calls, strict=True):
            for request in (control.Irecv(_NOTHING, rank, tag), call):
                self._await(request, [rank], f"the first use of the group of ranks {list(ranks)}")
        return MpiCommunicator(self._shared, self._comm.Create_group(self._comm.group.Incl(ranks), tag), ranks, timeout)

    def close(self) -> None:
        """Tell the others, and wait for them with no deadline: one may have hours of work left."""
        self._shared.settle()
        self._shared.thread.shutdown()
        control, others = self._shared.control, [rank for rank in self.ranks if rank != self.rank]
        requests = [control.Isend(_NOTHING, rank, _FAREWELL) for rank in others]
        requests += [control.Irecv(_NOTHING, rank, _FAREWELL) for rank in others]
        waiting = pauses(0.0)
        while not self._mpi.Request.Testall(requests):
            next(waiting)

    def abort(self, status: int) -> None:
        """At exit, mpi4py then tells the launcher to end every rank."""
        from mpi4py.run import set_abort_status

        set_abort_status(status)


class _Probe:
    """Tests, as a request does, whether a message has arrived."""

    def __init__(self, comm: Any, peer: int, tag: int) -> None:
        self.Test = lambda status: comm.Iprobe(peer, tag, status)
