"""`cupy.cuda.nccl` for the CUDA rig: the documented calls, between processes that leave files for each other.

It is as strict as NCCL may be. Work runs only when its stream does, a send waits for its receive unless they are in one
group, ranks must agree on each collective, and two ranks cannot share a GPU.
"""

import collections
import contextlib
import os
import pickle
import sys
import time
import uuid
from pathlib import Path

import cuda_rig
import ml_dtypes
import numpy as np

from sporo._context.launchers import launched
from sporo.communication._communicator import Communicator

available = True
NCCL_SUM, NCCL_PROD, NCCL_MAX, NCCL_MIN = range(4)
NCCL_INT8, NCCL_UINT8, NCCL_INT32, NCCL_UINT32, NCCL_INT64, NCCL_UINT64 = range(6)
NCCL_FLOAT16, NCCL_FLOAT32, NCCL_FLOAT64, NCCL_BFLOAT16 = range(6, 10)
_DTYPES = [np.dtype(name) for name in ("i1", "u1", "i4", "u4", "i8", "u8", "f2", "f4", "f8", ml_dtypes.bfloat16)]
_OPERATIONS = [np.add, np.multiply, np.maximum, np.minimum]

calls = collections.Counter()
streams = set()  # that NCCL has been given
_group = None  # the transfers since groupStart


def get_unique_id():
    return uuid.uuid4().hex.encode().ljust(128, b"\0")


def groupStart():
    global _group
    assert _group is None
    _group = []


def groupEnd():
    global _group
    transfers, _group = _group, None
    if transfers:
        _queue_transfers(transfers)


def _queue(stream, run, ranges):
    streams.add(stream)
    cuda_rig.machine.Stream.all[stream].put(run, [each for each in ranges if each[1]])


def _queue_transfers(transfers):
    (stream,) = {stream for *_, stream in transfers}

    def run():
        steps = [steps() for steps, _, _ in transfers]
        for _ in range(3):  # all sends are offered, then all receives are taken, and then the sends complete
            for each in steps:
                next(each, None)

    _queue(stream, run, [touched for _, touched, _ in transfers])


def _entries(address, count, dtype):
    nbytes = count * _DTYPES[dtype].itemsize
    return cuda_rig.machine.view(address, nbytes).view(_DTYPES[dtype]) if nbytes else np.empty(0, _DTYPES[dtype])


class NcclCommunicator:
    def __init__(self, ndev, commId, rank):
        assert isinstance(commId, bytes) and len(commId) == 128 and 0 <= rank < ndev
        self._size, self._rank, self._is_open = ndev, rank, True
        self._folder = Path(f"nccl-{commId.rstrip(bytes(1)).decode()}").absolute()
        self._folder.mkdir(exist_ok=True)
        self._counts = collections.Counter()
        devices = self._everyones(None, (os.environ.get("NODE"), cuda_rig.machine.current_device()))
        assert len(set(devices)) == ndev, "Duplicate GPU detected"

    def _letter(self, channel, source, target):
        self._counts[key := (channel, source, target)] += 1
        return self._folder / f"{channel}-{source}-{target}-{self._counts[key]}"

    def _post(self, channel, peer, item):
        path = self._letter(channel, self._rank, peer)
        path.with_suffix(".part").write_bytes(pickle.dumps(item))
        return path.with_suffix(".part").rename(path)

    def _take(self, channel, peer):
        path = self._letter(channel, peer, self._rank) if peer != self._rank else self._own(channel)
        while not path.exists():
            time.sleep(0.0005)
        item = pickle.loads(path.read_bytes())
        path.unlink()
        return item

    def _own(self, channel):
        return self._folder / f"{channel}-{self._rank}-{self._rank}-{self._counts[channel, self._rank, self._rank]}"

    def _everyones(self, call, item):
        for peer in range(self._size):
            self._post("all", peer, (call, item))
        found = [self._take("all", peer) for peer in range(self._size)]
        assert all(theirs == call for theirs, _ in found), f"the ranks disagree: {[each for each, _ in found]}"
        return [item for _, item in found]

    def _collective(self, call, source, sent, target, received, dtype, stream, combine):
        assert self._is_open and _group is None
        calls[call[0]] += 1

        def run():
            parts = self._everyones((*call, sent, dtype), _entries(source, sent, dtype).copy())
            _entries(target, received, dtype)[...] = combine(np.stack(parts))

        size = _DTYPES[dtype].itemsize
        _queue(stream, run, [(source, sent * size), (target, received * size)])

    def allReduce(self, sendbuf, recvbuf, count, datatype, op, stream):
        self._collective(("allReduce", op), sendbuf, count, recvbuf, count, datatype, stream, _OPERATIONS[op].reduce)

    def reduceScatter(self, sendbuf, recvbuf, recvcount, datatype, op, stream):
        def combine(parts):
            return np.split(_OPERATIONS[op].reduce(parts), self._size)[self._rank]

        sent = recvcount * self._size
        self._collective(("reduceScatter", op), sendbuf, sent, recvbuf, recvcount, datatype, stream, combine)

    def allGather(self, sendbuf, recvbuf, count, datatype, stream):
        self._collective(("allGather",), sendbuf, count, recvbuf, count * self._size, datatype, stream, np.ravel)

    def broadcast(self, sendbuff, recvbuff, count, datatype, root, stream):
        self._collective(("broadcast", root), sendbuff, count, recvbuff, count, datatype, stream, lambda x: x[root])

    def _transfer(self, steps, address, count, datatype, stream):
        assert self._is_open
        calls[steps.__name__] += 1
        transfer = steps, (address, count * _DTYPES[datatype].itemsize), stream
        _queue_transfers([transfer]) if _group is None else _group.append(transfer)

    def send(self, sendbuf, count, datatype, peer, stream):
        def send():
            path = self._post("one", peer, _entries(sendbuf, count, datatype).copy())
            yield
            yield
            while path.exists():
                time.sleep(0.0005)

        self._transfer(send, sendbuf, count, datatype, stream)

    def recv(self, recvbuf, count, datatype, peer, stream):
        def recv():
            yield
            data = self._take("one", peer)
            assert (data.size, data.dtype) == (count, _DTYPES[datatype]), "the two ends disagree"
            _entries(recvbuf, count, datatype)[...] = data

        self._transfer(recv, recvbuf, count, datatype, stream)

    def check_async_error(self):
        assert self._is_open

    def abort(self):
        print("NCCL was aborted", file=sys.stderr)
        self._is_open = False

    def destroy(self):
        assert self._is_open
        assert not any(cuda_rig.machine.Stream.all[stream].work for stream in streams), "work is unfinished"
        self._is_open = False


def _running_meanwhile(patience):
    """A GPU works while its host waits for MPI. The rig's streams must be told to."""

    def patiently(*arguments):
        for waited in patience(*arguments):
            for stream in streams if waited > 0.01 else ():
                cuda_rig.machine.Stream.all[stream].synchronize()
            yield waited

    return patiently


@contextlib.contextmanager
def on_own_gpu():
    """For a rank's whole life. It starts on GPU 0, and `init` must move it to its own."""
    if cuda_rig.IS_REAL:
        os.environ.setdefault("NCCL_MULTI_RANK_GPU_ENABLE", "1")  # for a machine with fewer GPUs than ranks
    else:
        from cuda_rig import machine

        sys.modules["cupy.cuda.nccl"], runs_the_stream = sys.modules[__name__], machine.Event.done.fget
        # The rig runs a stream when asked about one of its events. Here that would block the asking thread.
        is_ours = lambda event: event._stream is not None and event._stream.ptr in streams  # noqa: E731
        machine.Event.done = property(lambda event: event._is_reached if is_ours(event) else runs_the_stream(event))
        Communicator.patience = _running_meanwhile(Communicator.patience)
    with cuda_rig.on_gpu(0):
        yield
        if not cuda_rig.IS_REAL and launched().size > 1:
            assert calls and 0 not in streams, "NCCL must be used, and on a stream of its own"
