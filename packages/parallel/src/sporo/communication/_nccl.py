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
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from sporo._core.extension import settings
from sporo.communication import _rendezvous
from sporo.communication._communicator import CommunicationError, Communicator, Memory, Transfers

_POLLING = 0.1  # seconds between the watchdog's looks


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
    event: Any = None  # after its last kernel. None while the host is still in the call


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
        while self.unfinished and self.unfinished[0].event is not None and self.unfinished[0].event.done:
            self.unfinished.popleft()
        if self.unfinished:
            for handle in list(self.handles):
                handle.check_async_error()
            oldest = self.unfinished[0]
            if time.monotonic() - oldest.since > oldest.engine.timeout:
                raise oldest.engine.is_late(oldest.what)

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
        with self._ordered():
            self._handle = self._nccl.NcclCommunicator(self.size, unique_id, rank)
        shared.handles.append(self._handle)

    @contextlib.contextmanager
    def _ordered(self, what: str = "") -> Iterator[int]:
        """Gives NCCL's stream, after all that has been computed. What is computed next waits for it in turn."""
        shared, compute = self._shared, self._device.stream
        self._device.activate()
        shared.stream.wait_event(compute.record())
        shared.unfinished.append(work := _Work(self, what or self._doing, time.monotonic()))
        try:
            yield shared.stream.ptr
        finally:
            work.event = shared.stream.record()
        if not shared.is_in_background:
            compute.wait_event(work.event)

    def _type_of(self, span: Span) -> int:
        return int(getattr(self._nccl, f"NCCL_{span.dtype.name.upper()}"))

    def _uploaded(self, array: Memory) -> Span:
        buffer = self._device.upload(array.tobytes())
        return Span(buffer.address, array.size, array.dtype, buffer)

    @contextlib.contextmanager
    def _downloading(self, array: Memory) -> Iterator[Span]:
        buffer = self._device.memory.allocate(array.nbytes)
        yield Span(buffer.address, array.size, array.dtype, buffer)
        array[...] = np.frombuffer(buffer.on_host(), array.dtype, array.size)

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
        self._transfer(list(enumerate(source.parts(self.size))), list(enumerate(target.parts(self.size))), "")

    def exchange(self, sends: Transfers, receives: Transfers, tag: int) -> None:
        """NCCL has no tags: between two ranks, sends and receives match in their order."""
        peers = sorted({self.ranks[peer] for peer, _ in (*sends, *receives)})
        self._transfer(sends, receives, f"a transfer to or from ranks {peers}")

    def _transfer(self, sends: Transfers, receives: Transfers, what: str) -> None:
        with self._ordered(what) as stream:
            self._nccl.groupStart()
            try:
                for call, transfers in ((self._handle.send, sends), (self._handle.recv, receives)):
                    for peer, span in transfers:
                        call(span.address, span.nbytes, self._bytes, peer, stream)
            finally:
                self._nccl.groupEnd()

    def post(self, source: Span, peer: int, tag: int) -> None:
        self.exchange([(peer, source)], [], tag)

    def in_background(self, work: Callable[[], None]) -> Callable[[], None]:
        self._shared.is_in_background = True
        try:
            work()
        finally:
            self._shared.is_in_background = False
        return functools.partial(self._device.stream.wait_event, self._shared.stream.record())

    def subgroup(self, ranks: tuple[int, ...], timeout: float) -> Communicator:
        unique_id = np.empty(_rendezvous.ID_SIZE, np.uint8)
        if self.rank == ranks[0]:
            unique_id = np.frombuffer(self._nccl.get_unique_id(), np.uint8)
            on_device = self._uploaded(unique_id)
            self.exchange([(peer, on_device) for peer in ranks[1:]], [], 0)
            self._device.synchronize()  # the others cannot join before they have it
        else:
            with self._downloading(unique_id) as on_device:
                self.exchange([], [(ranks[0], on_device)], 0)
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
