"""The engine for tensors on GPUs. Its calls return at once, and their work runs on a stream of its own."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import importlib
import os
import sys
import threading
import time
import warnings
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from sporo._core.extension import settings
from sporo.communication import _rendezvous
from sporo.communication._communicator import CommunicationError, Communicator, Memory, Transfers

_POLLING = 0.1  # seconds between the watchdog's looks
_NOT_READY = 600  # CUDA's status of an event that is pending
_INVALID_USAGE = 5  # NCCL's status
_NOTHING = -1  # in place of a size, from a rank that only receives


class Span(NamedTuple):
    """Entries in a GPU's memory."""

    address: int
    size: int
    dtype: np.dtype[Any]
    owner: Any = None

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def parts(self, count: int) -> list[Span]:
        step = self.nbytes // count
        return [Span(self.address + at * step, self.size // count, self.dtype) for at in range(count)]


@dataclasses.dataclass
class _Work:
    engine: NcclCommunicator
    what: str
    since: float
    start: Any  # the event that it waits for
    end: Any = None  # the event after its last kernel. None while the host is still in the call


class _Shared:
    """The stream of all NCCL work, and a thread that holds it to its deadlines.

    NCCL has none, and the main thread may be stuck waiting for the GPU. So that thread ends the process.
    """

    def __init__(self, device: Any) -> None:
        self.device, self.stream, self.nccl = device, device.new_stream(), _library()
        self.handles: list[Any] = []
        self.unfinished: deque[_Work] = deque()
        self.is_in_background, self.is_closed = False, threading.Event()
        self.watchdog = threading.Thread(target=self._watch, name="sporo.nccl", daemon=True)
        self.watchdog.start()

    def _watch(self) -> None:
        self.device.activate()
        while not self.is_closed.wait(_POLLING):
            try:
                self._check()
            except Exception as error:
                print(f"{type(error).__name__}: {error}", file=sys.stderr, flush=True)
                threading.Timer(2, os._exit, [1]).start()  # an abort can hang too
                self.abort()
                os._exit(1)

    def _check(self) -> None:
        while self.unfinished and self._is_done(self.unfinished[0]):
            self.unfinished.popleft()
        if self.unfinished:
            for handle in list(self.handles):
                handle.check_async_error()
            oldest = self.unfinished[0]
            if time.monotonic() - oldest.since > oldest.engine.timeout:
                raise oldest.engine.is_late(oldest.what)

    def _is_done(self, work: _Work) -> bool:
        """CuPy's `Event.done` would make a CUDA error look like a wait for the other ranks."""
        runtime, end = self.device.cuda.runtime, work.end
        status = runtime.eventQuery((end or work.start).ptr)
        if status not in (0, _NOT_READY):
            rank, error = work.engine.ranks[work.engine.rank], runtime.CUDARuntimeError(status)
            raise RuntimeError(f"The GPU of rank {rank} has failed, in {work.what} or before it: {error}")
        return end is not None and status != _NOT_READY

    def abort(self) -> None:
        """Garbage collection would destroy the handles, which waits for work that will never end."""
        self.is_closed.set()
        while self.handles:
            self.handles.pop().abort()


def _library() -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # CuPy's own advice
        nccl = importlib.import_module("cupy.cuda.nccl")
    if not nccl.available:
        raise CommunicationError(
            'init: GPU tensors need NCCL. Install "./packages/parallel[cuda13]", or [cuda12] for that CUDA.'
        )
    return nccl


_shared = functools.cache(_Shared)


def gpu_count() -> int:
    return int(settings.gpu.cuda.runtime.getDeviceCount())


def _keep_to_loopback(is_one_host: bool) -> None:
    if is_one_host:
        os.environ.setdefault("NCCL_SOCKET_IFNAME", "lo")


def nccl_beside(control: Communicator, is_one_host: bool) -> NcclCommunicator:
    """For the ranks that MPI has joined. That goes on checking that they agree, which then needs no wait for a GPU."""
    _keep_to_loopback(is_one_host)
    shared = _shared(settings.gpu)
    unique_id = control.share("the start of NCCL", None if control.rank else shared.nccl.get_unique_id())[0]
    return NcclCommunicator(shared, unique_id, control.ranks, control.rank, control.timeout, control)


def nccl_alone(rank: int, size: int, timeout: float) -> NcclCommunicator:
    is_one_host = os.environ.get("LOCAL_WORLD_SIZE") == str(size)
    _keep_to_loopback(is_one_host)
    shared = _shared(settings.gpu)
    unique_id = _rendezvous.fetch_id(rank, size, timeout) if rank else shared.nccl.get_unique_id()
    if not rank:
        _rendezvous.serve_id(unique_id, size, timeout, is_one_host)
    return NcclCommunicator(shared, unique_id, tuple(range(size)), rank, timeout)


class NcclCommunicator(Communicator):
    def __init__(
        self,
        shared: _Shared,
        unique_id: bytes,
        ranks: tuple[int, ...],
        rank: int,
        timeout: float,
        control: Communicator | None = None,
    ) -> None:
        super().__init__(ranks, rank, timeout)
        self._shared, self._control, self._device, self._nccl = shared, control, shared.device, shared.nccl
        self._doing, self._bytes = "the start of NCCL", shared.nccl.NCCL_UINT8
        self._early: defaultdict[tuple[int, int], deque[Span]] = defaultdict(deque)  # by peer and tag: not yet received
        try:
            with self._ordered():
                self._handle = self._nccl.NcclCommunicator(self.size, unique_id, rank)
        except self._nccl.NcclError as error:
            if error.status == _INVALID_USAGE:
                raise self._is_refused() from error
            raise
        shared.handles.append(self._handle)

    def _is_refused(self) -> CommunicationError:
        code = self._nccl.get_version()
        version = f"{code // 10000}.{code // 100 % 100}.{code % 100}"
        return CommunicationError(
            f"init: NCCL {version} refuses rank {self.ranks[self.rank]} on {self._device.name}, as it does when ranks "
            f"share a GPU. The number of GPUs here is {gpu_count()}. Start at most one rank for each, and call "
            'set_device("GPU") before init(), which then gives each rank its own. Sharing takes NCCL 2.30 or later, '
            "with NCCL_MULTI_RANK_GPU_ENABLE=1. If no GPU is shared, NCCL_DEBUG=WARN shows the cause."
        )

    @contextlib.contextmanager
    def _ordered(self, what: str = "") -> Iterator[int]:
        """Gives NCCL's stream, after all that has been computed. What is computed next waits for it in turn."""
        shared, compute = self._shared, self._device.stream
        if settings.gpu not in (None, self._device):
            raise CommunicationError(
                f"Rank {self.ranks[self.rank]} joined the job on {self._device.name}, and cannot communicate from "
                f"{settings.gpu.name}. Choose the GPU before init()."
            )
        self._device.activate()
        work = _Work(self, what or self._doing, time.monotonic(), compute.record())
        shared.stream.wait_event(work.start)
        shared.unfinished.append(work)
        try:
            yield shared.stream.ptr
        finally:
            work.end = shared.stream.record()
        if not shared.is_in_background:
            compute.wait_event(work.end)

    def _type_of(self, span: Span) -> int:
        return int(getattr(self._nccl, f"NCCL_{span.dtype.name.upper()}"))

    def _uploaded(self, array: Memory) -> Span:
        buffer = self._device.upload(array.tobytes())
        return Span(buffer.address, array.size, array.dtype, buffer)

    def _allocated(self, nbytes: int) -> Span:
        buffer = self._device.memory.allocate(nbytes)
        return Span(buffer.address, nbytes, np.dtype(np.uint8), buffer)

    @contextlib.contextmanager
    def _downloading(self, array: Memory) -> Iterator[Span]:
        yield (span := self._allocated(array.nbytes))
        array[...] = np.frombuffer(span.owner.on_host(), array.dtype, array.size)

    def announce(self, what: str) -> None:
        self._doing = what
        self.meetings += 1
        if self._control is not None:
            self._control.announce(what)

    def gather_notes(self, note: Memory, notes: Memory, what: str) -> None:
        self._doing = what
        self.all_gather(note, notes)

    def meet(self, what: str, number: int = 0) -> list[int]:
        if self._control is None:
            return super().meet(what, number)
        self._device.synchronize()  # so that a Barrier also holds for the work that came before it
        return self._control.meet(what, number)

    def copy(self, source: Span, target: Span) -> None:
        self._device.copy(target.address, source.address, source.nbytes)

    def all_reduce(self, source: Span, target: Span, operation: str) -> None:
        how = self._type_of(source), getattr(self._nccl, f"NCCL_{operation.upper()}")
        with self._ordered() as stream:
            self._handle.allReduce(source.address, target.address, source.size, *how, stream)

    def all_gather(self, source: Memory, target: Memory) -> None:
        if isinstance(source, np.ndarray):  # a message between the hosts
            with self._downloading(target) as on_device:
                self.all_gather(self._uploaded(source), on_device)
            return
        with self._ordered() as stream:
            self._handle.allGather(source.address, target.address, source.nbytes, self._bytes, stream)

    def reduce_scatter(self, source: Span, target: Span) -> None:
        how = self._type_of(source), self._nccl.NCCL_SUM
        with self._ordered() as stream:
            self._handle.reduceScatter(source.address, target.address, target.size, *how, stream)

    def broadcast(self, source: Span, target: Span, root: int) -> None:
        with self._ordered() as stream:
            self._handle.broadcast(source.address, target.address, source.nbytes, self._bytes, root, stream)

    def all_to_all(self, source: Span, target: Span) -> None:
        self.exchange(list(enumerate(source.parts(self.size))), list(enumerate(target.parts(self.size))), "")

    def exchange(self, sends: Transfers, receives: Transfers, what: str) -> None:
        with self._ordered(what) as stream:
            self._nccl.groupStart()
            try:
                for call, transfers in ((self._handle.send, sends), (self._handle.recv, receives)):
                    for peer, span in transfers:
                        call(span.address, span.nbytes, self._bytes, peer, stream)
            finally:
                self._nccl.groupEnd()

    def post(self, source: Span, peer: int, tag: int) -> None:
        what = f"a send to rank {self.ranks[peer]}, which on GPUs waits for it (so in a ring, one must receive first)"
        their_tag, nbytes = self._offer(peer, tag, source.nbytes, what)
        receives = [] if nbytes == _NOTHING else [(peer, self._place_for(peer, their_tag, nbytes))]
        self.exchange([(peer, source)], receives, what)

    def receive(self, target: Span, peer: int, tag: int) -> None:
        what, early = f"a receive from rank {self.ranks[peer]}", self._early[peer, tag]
        while not early:
            their_tag, nbytes = self._offer(peer, tag, _NOTHING, what)
            if nbytes == _NOTHING:
                raise CommunicationError(
                    f"Ranks {self.ranks[self.rank]} and {self.ranks[peer]} both wait to receive from the other, this "
                    f"one with tag {tag} and that one with tag {their_tag}. One of them must send first."
                )
            if (their_tag, nbytes) == (tag, target.nbytes):
                return self.exchange([], [(peer, target)], what)
            self.exchange([], [(peer, self._place_for(peer, their_tag, nbytes))], what)
        self.check_size(target, peer, early[0].nbytes)
        return self.copy(early.popleft(), target)

    def _offer(self, peer: int, tag: int, nbytes: int, what: str) -> list[int]:
        """Tell the peer the tag and size of what this rank sends next, and get its own.

        NCCL has no tags, and its send holds the stream until it is received. So each of the two takes whatever the
        other offers, in one group with its own send, and keeps it until a receive asks for that tag.
        """
        own, theirs = np.array([tag, nbytes], np.int64), np.empty(2, np.int64)
        if self._control is not None:
            self._control.exchange([(peer, own)], [(peer, theirs)], what)
        else:
            with self._downloading(theirs) as on_device:
                self.exchange([(peer, self._uploaded(own))], [(peer, on_device)], what)
        return list(theirs.tolist())

    def _place_for(self, peer: int, tag: int, nbytes: int) -> Span:
        self._early[peer, tag].append(span := self._allocated(nbytes))
        return span

    def in_background(self, work: Callable[[], None]) -> Callable[[], None]:
        self._shared.is_in_background = True
        try:
            work()
        finally:
            self._shared.is_in_background = False
        return functools.partial(self._device.stream.wait_event, self._shared.stream.record())

    def subgroup(self, ranks: tuple[int, ...], timeout: float) -> Communicator:
        unique_id, what = np.empty(_rendezvous.ID_SIZE, np.uint8), f"the first use of the group of ranks {list(ranks)}"
        if self.rank == ranks[0]:
            unique_id = np.frombuffer(self._nccl.get_unique_id(), np.uint8)
            on_device = self._uploaded(unique_id)
            self.exchange([(peer, on_device) for peer in ranks[1:]], [], what)
            self._device.synchronize()  # the others cannot join before they have it
        else:
            with self._downloading(unique_id) as on_device:
                self.exchange([], [(ranks[0], on_device)], what)
        return NcclCommunicator(self._shared, unique_id.tobytes(), ranks, ranks.index(self.rank), timeout)

    def close(self) -> None:
        shared = self._shared
        if not shared.is_closed.is_set():
            shared.stream.synchronize()
            shared.is_closed.set()
            shared.watchdog.join()
            while shared.handles:
                shared.handles.pop().destroy()

    def abort(self, status: int) -> None:
        self._shared.abort()
