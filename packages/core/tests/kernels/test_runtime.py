"""Buffers, calls, programs, the allocator and the thread pool."""

import array
import gc
import os
import subprocess
import sys
import textwrap
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kernel_tools import PLAIN, borrow, normal, quick, threads, view

from sporo import _native
from sporo._native import Buffer, Program

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="uses /proc and CPU affinity")


def binary(operation, size, dtype="float32"):
    code = [("load", dtype, [0]), ("load", dtype, [1]), (operation, dtype, [0, 1])]
    return _native.elementwise(2, [([size], [(0, dtype, [1]), (1, dtype, [1])], code, [(2, dtype, 2)])])


def run_python(source):
    prelude = "import os, threading\nfrom sporo import _native\n"
    result = subprocess.run(
        [sys.executable, "-c", prelude + textwrap.dedent(source)],
        capture_output=True,
        text=True,
        timeout=60,
        check=False,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout.split()


@pytest.fixture
def cache():
    gc.collect()
    _native.empty_cache()
    Buffer(1)
    if _native.memory_stats()["cached"] == 0:
        pytest.skip("a sanitized build does not cache")
    _native.empty_cache()


@pytest.mark.parametrize("size", [0, 1, 65, 5000, 1 << 20])
def test_buffers_are_aligned_and_counted(size):
    gc.collect()
    _native.reset_peak_memory()
    before = _native.memory_stats()["in_use"]
    buffer = Buffer(size)
    assert buffer.nbytes == len(memoryview(buffer)) == size
    assert size == 0 or view(buffer, np.uint8).ctypes.data % 64 == 0
    assert _native.memory_stats()["in_use"] == before + size
    del buffer
    assert _native.memory_stats()["in_use"] == before
    assert _native.memory_stats()["peak"] == before + size


def test_exports_make_a_buffer_shared():
    buffer = Buffer(8)
    assert (buffer.exports, buffer.shared) == (0, False)
    with memoryview(buffer) as memory:
        memory[:] = b"abcdefgh"
        assert (buffer.exports, buffer.shared) == (1, True)
        copy = buffer.copy()
        memory[0] = 0
    assert (buffer.exports, buffer.shared, copy.shared) == (0, False, False)
    assert bytes(copy) == b"abcdefgh"


def test_borrowing_shares_memory_and_keeps_its_owner():
    owner = np.zeros(2, np.uint8)
    buffer, alive = Buffer.borrow(owner), weakref.ref(owner)
    owner[1] = 7
    del owner
    assert buffer.shared and bytes(buffer) == b"\0\7" and alive() is not None
    del buffer
    assert alive() is None
    for unfit in (b"read-only", np.zeros(4)[::2], 3):
        with pytest.raises((BufferError, ValueError, TypeError)):
            Buffer.borrow(unfit)


@pytest.mark.parametrize("size", [1 << 46, 2**63 - 1, 2**80])
def test_an_impossible_size_is_a_memory_error(size):
    with pytest.raises(MemoryError, match=f"{size} bytes"):
        Buffer(size)


def test_an_impossible_output_is_a_memory_error():
    with pytest.raises(MemoryError, match=f"{4 << 44} bytes"):
        _native.random_uniform(1 << 44)(Buffer(16))
    with pytest.raises(ValueError, match="-1 bytes"):
        Buffer(-1)


def test_the_newest_block_is_reused_first(cache):
    first, second = Buffer(100_000), Buffer(100_000)
    address = view(second, np.uint8).ctypes.data
    del first, second
    assert 200_000 <= _native.memory_stats()["cached"] <= 200_000 * 1.07
    assert view(Buffer(99_999), np.uint8).ctypes.data == address
    _native.empty_cache()
    assert _native.memory_stats()["cached"] == 0


def test_large_blocks_serve_other_sizes(cache):
    [Buffer(1 << 20) for _ in range(16)]
    [Buffer(4 << 20) for _ in range(4)]
    Buffer(20 << 20)
    assert _native.memory_stats()["cached"] == 20 << 20


def test_blocks_never_overlap_as_they_are_cut_joined_and_given_back(cache):
    rng, held = np.random.default_rng(0), {}
    for step in range(1500):
        if (key := rng.integers(24)) in held:
            assert (view(held.pop(key), np.uint8)[::997] == key).all()
        else:
            held[key] = Buffer(int(2 ** rng.uniform(16, 21)))
            view(held[key], np.uint8)[:] = key
        if step % 200 == 0:
            _native.empty_cache()


def test_changing_sizes_do_not_pile_up(cache):
    _native.reset_peak_memory()
    for megabytes in range(1, 100):
        Buffer(megabytes << 20)
    stats = _native.memory_stats()
    assert stats["cached"] <= 2.2 * stats["peak"]


@pytest.mark.slow
def test_unused_blocks_are_given_back(cache):
    kept = _native.memory_stats()["in_use"]
    Buffer(kept + (100 << 20))
    for _ in range(2):
        time.sleep(5.1)
        Buffer(1 << 20)
    assert _native.memory_stats()["cached"] <= kept + (2 << 20)


@linux_only
def test_the_cache_is_emptied_before_giving_up(cache):
    source = """
        import resource
        _native.Buffer(400 << 20)
        size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (size + (30 << 20), -1))
        kept = _native.Buffer(410 << 20)
        try:
            _native.Buffer(410 << 20)
        except MemoryError:
            print(_native.memory_stats()["cached"])
    """
    assert run_python(source) == ["0"]


def test_calls_check_their_operands():
    kernel, good = binary("add", 2), Buffer(8)
    for operands, error, message in [
        ([good], TypeError, "takes 2 operands, not 1"),
        ([good, Buffer(7)], ValueError, "operand 1 has 7 bytes, but 8 are needed"),
        ([good, None], TypeError, "operand 1 must be a Buffer or a number, not NoneType"),
        ([2**63, good], OverflowError, "operand 0"),
        ([Buffer.borrow(np.zeros(9, np.uint8)[1:]), good], ValueError, "operand 0 is not aligned to 4 bytes"),
    ]:
        with pytest.raises(error, match=message):
            kernel(*operands)
    with pytest.raises(ValueError, match="operand 2 has 4 bytes"):
        kernel.into(good, good, Buffer(4))
    with pytest.raises(TypeError, match="since it is written"):
        kernel.into(good, good, 1.0)
    with pytest.raises(TypeError):
        _native.Kernel()


def test_several_outputs_come_as_a_tuple():
    y, positions = _native.max_pool(1, 1, ([3], [1], [3], [1], [1], [0]))(borrow(np.float32([1, 5, 2])))
    assert (view(y, np.float32).tolist(), view(positions, np.int32).tolist()) == ([5], [1])


extents = st.sampled_from([0, 1, 2, 3, 1, 2, 3, -1, 2**31 - 1, 2**40, 2**63 - 1, -(2**63)])


@quick(300)
@given(st.lists(extents, min_size=9, max_size=9))
def test_wild_sizes_are_refused_or_run_within_their_buffers(numbers):
    a, b, c, d, e, f, g, h, i = numbers
    window = [a], [b], [c], [min(d, 3)], [e], [f]
    three_by_three = (a, b), (c, d), (3, 3), (1, 1), (e, 1), (f, 1)
    convolutions = [(g, h, i, 1, window, 0), (g, h, h, h, window, 0), (g, h, i, 1, three_by_three, 4)]
    loop = [a, b], [(0, "int8", [c, d])], [("load", "int64", [0])], [(1, "int8", 0)]
    for factory, arguments, buffer_count in [
        (_native.elementwise, (1, [loop]), 2),
        (_native.copy, (4, 1, g, [(0, [a], b, [c], d, [e])]), 2),
        (_native.reduce, ("sum", "float32", [a, b, c], [d]), 2),
        (_native.arg_reduce, ("max", "int64", a, b, c), 2),
        (_native.take, (4, a, b, c, d), 3),
        (_native.put, ("int64", "add", a, b, c, d), 4),
        (_native.matmul, ([a], b, min(c, 3), d, [e, f, g], [h, i, 1], PLAIN), 3),
        *[(_native.conv, (*sizes, PLAIN), 3) for sizes in convolutions],
        *[(_native.conv_input_grad, (*sizes, PLAIN), 3) for sizes in convolutions],
        *[(_native.conv_weight_grad, sizes, 3) for sizes in convolutions],
        (_native.normalize, ((a, b, c, d, e), 0.1, True, True, None), 7),
        (_native.normalize_grad, ((a, b, c, d, c), 0.1, "relu"), 9),
        (_native.layer_norm, (a, b, 0.1), 6),
        (_native.layer_norm_grad, (a, b, 0.1), 8),
        (_native.max_pool, (g, h, window), 3),
        (_native.max_pool_grad, (a, b, c, d), 3),
        (_native.sum_pool_grad, (g, h, window), 2),
        (_native.softmax, (a, b, False), 2),
        (_native.cross_entropy_grad, (a, b, c), 4),
    ]:
        arrays = [np.repeat(np.uint8([7, 0, 0, 7]), 1024) for _ in range(buffer_count)]
        try:
            factory(*arguments).into(*(borrow(array[1024:-1024]) for array in arrays))
        except (ValueError, IndexError):
            continue
        assert all((array[:1024] == 7).all() and (array[-1024:] == 7).all() for array in arrays)


def program_of(steps):
    """From kernels, each with a position and an offset for each of its buffers."""
    code, offsets = [], []
    for kind, (_, addresses) in enumerate(steps):
        code.append(kind)
        for position, offset in addresses:
            code += [position, len(offsets)]
            offsets.append(offset)
    return Program([kernel for kernel, _ in steps], array.array("q", code), offsets)


def test_a_program_runs_its_steps_at_their_offsets():
    x, arena, out = np.arange(4, dtype=np.float32), Buffer(80), np.zeros(4, np.float32)
    program = program_of([(binary("add", 4), [(0, 0), (0, 0), (1, 64)]), (binary("mul", 4), [(1, 64), (0, 0), (2, 0)])])
    program.run([borrow(x), arena, borrow(out)])
    assert out.tolist() == [0, 2, 8, 18]
    with pytest.raises(ValueError, match="operand 1 has 79 bytes, but 80 are needed"):
        program.run([borrow(x), Buffer(79), borrow(out)])
    with pytest.raises(ValueError, match="needs 3 operands, not 2"):
        program.run([borrow(x), arena])


def test_a_program_stops_at_the_step_that_fails():
    out = np.zeros(3, np.int64)
    names = ["add", "floor_divide", "sub"]
    program = program_of([(binary(name, 1, "int64"), [(0, 0), (1, 0), (2, 8 * i)]) for i, name in enumerate(names)])
    with pytest.raises(ZeroDivisionError) as caught:
        program.run([7, 0, borrow(out)])
    assert (caught.value.step, out.tolist()) == (1, [7, 0, 0])
    program.run([7, 2, borrow(out)])
    assert out.tolist() == [9, 3, 5]


@pytest.mark.parametrize("last", [(-1, 0), (1, -4), (1, 2), (1, 2**63 - 4)])
def test_bad_steps_are_refused(last):
    with pytest.raises(ValueError, match="step 0"):
        program_of([(binary("add", 4), [(0, 0), (0, 0), last])])


def test_a_program_needs_kernels_and_a_place_for_each_of_their_buffers():
    with pytest.raises(ValueError, match="needs 3 buffers"):
        Program([binary("add", 4)], [0, 0, 0, 0, 0], [0])
    with pytest.raises(ValueError, match="no offset 1"):
        Program([binary("add", 4)], [0, 0, 0, 0, 0, 1, 1], [0])
    for kind in (0, 1, -1):
        with pytest.raises(ValueError, match="no kernel"):
            Program([None], [kind], [])
    with pytest.raises(TypeError):
        Program([1], [], [])


def test_blocks_that_live_together_never_overlap_and_the_others_share_memory():
    rng = np.random.default_rng(0)
    sizes, events, live = [0, *rng.integers(0, 1000, 300).tolist()], [], []
    for block in range(1, len(sizes)):
        events.append(block)
        live.append(block)
        while len(live) > rng.integers(1, 12):
            events.append(-live.pop(rng.integers(len(live))))
    offsets, total = _native.lay_out(events, sizes)
    owners = np.zeros(total, int)
    for event in events:
        mine = owners[offsets[abs(event)] :][: sizes[abs(event)]]
        assert len(mine) == sizes[abs(event)] and (mine == max(-event, 0)).all()
        mine[:] = max(event, 0)
    assert total < 12 * 1024 and not any(offset % 64 for offset in offsets)
    with pytest.raises(ValueError, match="no size"):
        _native.lay_out([2], [0, 8])


def test_python_threads_share_kernels_and_programs():
    size, rng = 96, np.random.default_rng(0)
    matmul = _native.matmul((), size, size, size, (size, 1), (1, size), PLAIN)
    program = program_of([(matmul, [(0, 0), (0, 0), (1, 0)])])
    inputs = [borrow(normal(rng, size, size)) for _ in range(4)]
    expected = [bytes(matmul(x, x)) for x in inputs]

    def work(x):
        results, out = set(), Buffer(x.nbytes)
        for repeat in range(15):
            _native.set_thread_count(1 + repeat % 4)
            program.run([x, out])
            results |= {bytes(out), bytes(matmul(x, x))}
        return results

    with threads(3), ThreadPoolExecutor(4) as executor:
        assert list(executor.map(work, inputs)) == [{result} for result in expected]


@linux_only
def test_workers_start_lazily_and_again_after_a_fork():
    source = """
        tasks = lambda: len(os.listdir("/proc/self/task"))
        state, kernel = _native.Buffer.borrow(bytearray(16)), _native.random_uniform(100_000)
        before = tasks()
        _native.set_thread_count(3)
        print(tasks() - before)
        expected = bytes(kernel(state))
        print(tasks() - before)
        for _ in range(5):
            busy = threading.Thread(target=lambda: [kernel(state) and None for _ in range(10)])
            busy.start()
            if os.fork() == 0:
                os._exit(bytes(kernel(state)) != expected or tasks() != 3)
            print(os.wait()[1])
            busy.join()
    """
    if "asan" in os.environ.get("LD_PRELOAD", ""):
        source = source.replace("busy.start()", "busy.start(); busy.join()")  # its malloc is not safe across a fork
    assert run_python(source) == ["0", "2", *["0"] * 5]


@linux_only
def test_the_default_thread_count_follows_the_affinity():
    assert 1 <= _native.available_cores() <= len(os.sched_getaffinity(0))
    source = """
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        print(_native.available_cores(), _native.thread_count())
    """
    assert run_python(source) == ["1", "1"]


def test_python_may_exit_while_a_daemon_thread_runs_kernels():
    source = """
        state, kernel, running = _native.Buffer(16), _native.random_uniform(20_000), threading.Event()
        def work():
            while True:
                kernel(state)
                running.set()
        threading.Thread(target=work, daemon=True).start()
        print(running.wait())
    """
    assert run_python(source) == ["True"]


def test_bad_settings_are_refused():
    assert _native.instruction_sets()[-1] == "baseline"
    with pytest.raises(ValueError, match="cannot run the instruction set 'mmx'"):
        _native.use_instruction_set("mmx")
    with pytest.raises(ValueError, match="between 1 and 1024, not 0"):
        _native.set_thread_count(0)
