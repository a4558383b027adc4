"""The rig's GPU: memory, streams, events and graphs.

Device memory is host memory that is on record. It is poisoned while free and has a guard on each side. A stream runs
nothing until something waits for it, so a missing wait shows. A graph replays the addresses and scalars of its capture.
"""

import bisect
import collections
import contextlib
import ctypes
import threading
import weakref

import numpy as np

DEVICE_COUNT, CAPACITY = 4, 2**31
POISON, GUARD, GUARD_SIZE, ALIGNMENT = 0xFF, 0xA5, 64, 512  # 0xFF bytes are NaN or -1
HOST_TO_DEVICE, DEVICE_TO_HOST, DEVICE_TO_DEVICE = 1, 2, 3

launches = collections.Counter()  # of kernels and library calls that have run, by name
traffic = collections.Counter()  # calls of the host: "up", "down", "graph", "capture" and "launch"
clock = 0  # milliseconds, which only cuDNN's engines take
_lock = threading.RLock()
_thread = threading.local()
_blocks, _starts = {}, []
_pinned = weakref.WeakSet()
_damage = []


def current_device():
    return getattr(_thread, "device", 0)


def setDevice(device):
    assert device in range(DEVICE_COUNT)
    _thread.device = device


def refuse_during_capture(what):
    if getattr(_thread, "is_capturing", False):
        raise RuntimeError(f"{what} is not permitted while a stream is capturing")


def view(address, nbytes):
    return np.frombuffer((ctypes.c_char * nbytes).from_address(address), np.uint8)


class Block:
    def __init__(self, size):
        self.storage = np.full(size + 2 * ALIGNMENT + GUARD_SIZE, POISON, np.uint8)
        self.size, self.used = size, 0
        self.address = -(-(self.storage.ctypes.data + GUARD_SIZE) // ALIGNMENT) * ALIGNMENT
        _blocks[self.address] = self
        bisect.insort(_starts, self.address)

    def guards(self, used):
        return view(self.address - GUARD_SIZE, GUARD_SIZE), view(self.address + used, GUARD_SIZE)


def _block_at(address):
    position = bisect.bisect(_starts, address)
    block = _blocks[_starts[position - 1]] if position else None
    return block if block and address <= block.address + block.size else None


def check_on_device(address, nbytes):
    block = _block_at(address)
    assert block and block.used, f"{address:#x} is not allocated device memory"
    assert address + nbytes <= block.address + block.used, "the range runs past its allocation"


def check_guards():
    Stream.null.synchronize()
    damage, _damage[:] = _damage[:], []
    assert not damage, f"something wrote outside allocations of {damage} bytes"


class OutOfMemoryError(MemoryError):
    pass


class Allocation:
    def __init__(self, pool, block, size):
        self.pool, self.block, self.ptr, self.size = pool, block, block.address, size
        block.used = size
        for guard in block.guards(size):
            Stream.null.work.append(lambda guard=guard: guard.fill(GUARD))

    def __del__(self, lock=_lock, damage=_damage):
        block, size, everything = self.block, self.size, self.block.storage

        def wipe():
            if any((guard != GUARD).any() for guard in block.guards(size)):
                damage.append(size)
            everything.fill(POISON)

        with lock:
            block.used = 0
            self.pool.stream.work.append(wipe)
            self.pool.idle[block.size].append(block)


class UnownedMemory:
    def __init__(self, ptr, size, owner, device_id=-1):
        check_on_device(ptr, size)
        self.ptr, self.size, self.owner = ptr, size, owner


class MemoryPointer:
    def __init__(self, mem, offset):
        self.mem, self.ptr = mem, (mem.ptr + offset if mem else 0)


class MemoryPool:
    def __init__(self, allocator=None):
        self.idle, self.total, self.limit, self.stream = collections.defaultdict(list), 0, 0, Stream.null

    def malloc(self, size):
        refuse_during_capture("allocating")
        if not size:
            return MemoryPointer(None, 0)
        rounded = -(-size // ALIGNMENT) * ALIGNMENT
        with _lock:
            if not self.idle[rounded]:
                if self.total + rounded > min(self.limit or CAPACITY, CAPACITY):
                    raise OutOfMemoryError(rounded, self.total, self.limit)
                self.idle[rounded].append(Block(rounded))
                self.total += rounded
            return MemoryPointer(Allocation(self, self.idle[rounded].pop(), size), 0)

    def set_limit(self, size=None, fraction=None):
        assert fraction is None and size >= 0
        self.limit = size

    def total_bytes(self):
        return self.total

    def free_bytes(self):
        return sum(size * len(blocks) for size, blocks in self.idle.items())

    def free_all_blocks(self, stream=None):
        with _lock:
            idle, self.idle = self.idle, collections.defaultdict(list)
            Stream.null.synchronize()
            for block in (block for blocks in idle.values() for block in blocks):
                self.total -= block.size
                _starts.remove(_blocks.pop(block.address).address)


class _Pinned(bytearray):
    __hash__ = object.__hash__
    __eq__ = object.__eq__

    def holds(self, address):
        return 0 <= address - np.frombuffer(self, np.uint8).ctypes.data < len(self)


def alloc_pinned_memory(size):
    _pinned.add(memory := _Pinned(size + 1))
    return memory


class Event:
    def __init__(self, block=False, disable_timing=False, interprocess=False):
        self._stream, self._is_reached = None, True

    def record(self, stream=None):
        self._stream, self._is_reached = stream or Stream.null, False
        self._stream.put(lambda: vars(self).update(_is_reached=True, _time=clock))

    @property
    def done(self):
        self.synchronize()
        return True

    def synchronize(self):
        with _lock:
            while not self._is_reached:
                self._stream.work.popleft()()


def get_elapsed_time(start_event, end_event):
    return end_event._time - start_event._time


class Graph:
    def __init__(self, work):
        self._work = work

    def launch(self, stream=None):
        traffic["graph"] += 1
        for run, ranges in self._work:
            (stream or Stream.null).put(run, ranges, is_from_graph=True)


class Stream:
    all = weakref.WeakValueDictionary()

    def __init__(self, null=False, non_blocking=False, ptds=False, priority=None):
        assert null or non_blocking, "the rig has no stream that waits for the default one"
        self.ptr, self.work, self.captured = 0 if null else id(self), collections.deque(), None
        Stream.all[self.ptr] = self

    def put(self, run, ranges=(), is_from_graph=False):
        """Queue some work, which touches these (address, size) ranges of device memory."""
        for address, nbytes in ranges:
            check_on_device(address, nbytes)
        if self.captured is not None:
            self.captured.append((run, ranges))
            return
        refuse_during_capture("work on another stream")
        traffic["launch"] += not is_from_graph
        self.work.append(run)
        if len(self.work) > 10_000:
            self.synchronize()

    def synchronize(self):
        refuse_during_capture("waiting")
        with _lock:
            while self.work:
                self.work.popleft()()

    def record(self, event=None):
        event = event or Event()
        event.record(self)
        return event

    def wait_event(self, event):
        self.put(event.synchronize)

    def begin_capture(self, mode=None):
        if not self.ptr:
            raise RuntimeError("cannot capture on the default (legacy) stream")
        traffic["capture"] += 1
        self.captured, _thread.is_capturing = [], True

    def end_capture(self):
        work, self.captured, _thread.is_capturing = self.captured, None, False
        return Graph(work)

    def __enter__(self):
        assert not self.ptr, "the rig's arrays work only on the default stream"
        return self

    def __exit__(self, *exception):
        pass


Stream.null = Stream(null=True)


def memcpyAsync(dst, src, size, kind, stream):
    stream = Stream.all[stream]
    on_device = {HOST_TO_DEVICE: [dst], DEVICE_TO_HOST: [src], DEVICE_TO_DEVICE: [dst, src]}[kind]
    assert not any(_block_at(address) for address in {dst, src} - {*on_device}), "the direction is wrong"
    assert abs(dst - src) >= size, "the ranges overlap"
    source = view(src, size)
    if kind == DEVICE_TO_HOST:  # a copy into pageable memory is never left pending, even if earlier work fails
        stream.synchronize()
    if kind != DEVICE_TO_DEVICE:
        refuse_during_capture("a copy to or from the host")
        traffic["up" if kind == HOST_TO_DEVICE else "down"] += 1
    if kind == HOST_TO_DEVICE and not any(memory.holds(src) for memory in list(_pinned)):
        source = source.copy()
    stream.put(lambda: np.copyto(view(dst, size), source), [(address, size) for address in on_device])
    if kind == DEVICE_TO_HOST:
        stream.synchronize()


def memsetAsync(ptr, value, size, stream):
    Stream.all[stream].put(lambda: view(ptr, size).fill(value), [(ptr, size)])


@contextlib.contextmanager
def using_allocator(allocator=None):
    earlier, _thread.allocator = getattr(_thread, "allocator", None), allocator
    try:
        yield
    finally:
        _thread.allocator = earlier


_default_pool = MemoryPool()


def allocate(size):
    return (getattr(_thread, "allocator", None) or _default_pool.malloc)(size)
