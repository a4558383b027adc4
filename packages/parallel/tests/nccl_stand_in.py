"""`cupy.cuda.nccl` for the CUDA rig: the documented calls, between processes that leave files for each other.

It is as strict as NCCL may be. Work runs only when its stream does. A send holds its stream until it is received, and
only the transfers of one group progress together. Ranks must agree on each collective, and two cannot share a GPU.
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
_INVALID_USAGE, _NOT_READY = 5, 600  # NCCL's status, and CUDA's

calls = collections.Counter()
streams = set()  # that NCCL has been given
cuda_error = 0  # which a kernel has caused. CUDA then answers every query with it
_group = None  # the transfers since groupStart


class NcclError(RuntimeError):
    def __init__(self, status):
        super().__init__(f"NCCL's status is {status}")
        self.status = status


def get_version():
    return 22809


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
        if devices.count(devices[rank]) > 1:
            raise NcclError(_INVALID_USAGE)

    def _letter(self, channel, source, target, end):
        self._counts[key := (channel, source, target, end)] += 1
        return self._folder / f"{channel}-{source}-{target}-{self._counts[key]}"

    def _post(self, channel, peer, item):
        path = self._letter(channel, self._rank, peer, "post")
        path.with_suffix(".part").write_bytes(pickle.dumps(item))
        return path.with_suffix(".part").rename(path)

    def _take(self, channel, peer):
        path = self._letter(channel, peer, self._rank, "take")
        while not path.exists():
            time.sleep(0.0005)
        item = pickle.loads(path.read_bytes())
        path.unlink()
        return item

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


def _event_query(event):
    """It does not run the stream, which would block the watchdog."""
    return cuda_error or (0 if event._is_reached else _NOT_READY)


@contextlib.contextmanager
def on_own_gpu():
    """For a rank's whole life. It starts on GPU 0, and `init` must move it to its own."""
    if not cuda_rig.IS_REAL:
        from cuda_rig import machine, stand_in

        sys.modules["cupy.cuda.nccl"], stand_in.runtime.eventQuery = sys.modules[__name__], _event_query
        machine.Event.ptr = property(lambda event: event)
        Communicator.patience = _running_meanwhile(Communicator.patience)
    with cuda_rig.on_gpu(0):
        yield
        if not cuda_rig.IS_REAL and launched().size > 1:
            assert calls and 0 not in streams, "NCCL must be used, and on a stream of its own"
