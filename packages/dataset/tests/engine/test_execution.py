"""Seeds, workers, prefetching and clean-up."""

import gc
import os
import random
import signal
import subprocess
import sys
import threading
import time
import tracemalloc
import warnings
from pathlib import Path

import numpy as np
import pytest
from dataset_helpers import column, epochs, numbers, picture, pipeline, rows

import sporo as ms
import sporo.dataset as ds
from sporo.dataset import vision
from sporo.dataset._engine import iterator as iterator_module
from sporo.dataset._engine import plan, workers


def noise(_):
    return [np.random.normal(), random.random(), vision.RandomCrop(1)(np.arange(10**4).reshape(100, 100)).item()]


def augmented(count):
    images = ds.NumpySlicesDataset(np.stack([picture(12, 12, seed) for seed in range(90)]), num_parallel_workers=count)
    steps = [vision.RandomCrop(10, 2), vision.RandomHorizontalFlip(), vision.RandAugment(), vision.ToTensor()]
    return images.map(steps, num_parallel_workers=count).shuffle(20).batch(9)


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def wait_until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


STAGES = pytest.mark.parametrize("stage", ["source", "map"])
LINUX = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@STAGES
def test_user_randomness_never_repeats_and_ignores_the_worker_count(stage):
    one, three = (epochs(pipeline(stage, noise, num_parallel_workers=n), 2) for n in (1, 3))
    np.testing.assert_array_equal(one, three)
    assert [len(set(draws)) > 60 for draws in one.reshape(64, 3).T] == [True] * 3


def test_built_in_randomness_ignores_workers_and_block_sizes(monkeypatch):
    expected = epochs(augmented(2), 2)
    assert not np.array_equal(expected[0], expected[1])
    np.testing.assert_array_equal(epochs(augmented(1), 2), expected)
    monkeypatch.setattr(plan, "TASK_ROWS", 1)
    np.testing.assert_array_equal(epochs(augmented(2), 2), expected)


def test_a_run_resumes_at_an_epoch_or_a_step():
    data = augmented(2)
    whole = epochs(data, 3)
    iterator = data.create_tuple_iterator(output_numpy=True)
    next(iterator)
    iterator.set_epoch(2)
    np.testing.assert_array_equal([x for (x,) in iterator], whole[2])
    data.set_init_step(13)
    np.testing.assert_array_equal(epochs(data, 1)[0], whole[1, 3:])


def test_the_latest_seed_wins():
    def order():
        return column(numbers(50, shuffle=True))

    ds.config.set_seed(5)
    five = order()
    ms.set_seed(6)
    assert (ds.config.get_seed(), order() == five) == (6, False)
    ds.config.set_seed(5)
    assert order() == five


def test_the_global_generators_are_left_alone():
    before = random.getstate(), np.random.get_state()[1].tolist(), np.random.get_state()[2]
    rows(augmented(2))
    rows(pipeline("map", noise))
    assert (random.getstate(), np.random.get_state()[1].tolist(), np.random.get_state()[2]) == before


@STAGES
@pytest.mark.parametrize("processes", [True, False])
@pytest.mark.parametrize("kind", [OSError, StopIteration, IndexError, SystemExit])
def test_an_error_arrives_after_the_rows_before_it(stage, processes, kind):
    def load(index):
        if index == 9:
            raise kind("scan_9")
        return index

    seen = []
    with pytest.raises(RuntimeError, match=f"{kind.__name__}: scan_9") as caught:
        for (x,) in pipeline(stage, load, python_multiprocessing=processes).create_tuple_iterator(output_numpy=True):
            seen.append(int(x))
    assert seen == list(range(9))
    assert "in load" in str(caught.value) if processes else isinstance(caught.value.__cause__, kind)


@STAGES
def test_a_dead_worker_is_an_error(stage):
    with pytest.raises(RuntimeError, match=r"worker process died \(signal 9"):
        rows(pipeline(stage, lambda i: os.kill(os.getpid(), signal.SIGKILL) if i == 9 else i))


@STAGES
@pytest.mark.parametrize(
    ("options", "forks"),
    [
        ({"num_parallel_workers": None}, False),
        ({"num_parallel_workers": 1}, False),
        ({"num_parallel_workers": 2}, True),
        ({"num_parallel_workers": 1, "python_multiprocessing": True}, True),
        ({"num_parallel_workers": 2, "python_multiprocessing": False}, False),
    ],
)
def test_code_is_forked_only_on_request(stage, options, forks):
    seen = []
    pids = column(pipeline(stage, lambda i: seen.append(i) or os.getpid(), **options))
    assert (os.getpid() not in pids, len(seen)) == (forks, 0 if forks else 32)


@STAGES
def test_workers_see_any_change_between_epochs(stage):
    options = {"factors": [1]}
    iterator = pipeline(stage, lambda _: options["factors"][0]).create_tuple_iterator(output_numpy=True)
    assert {int(x) for (x,) in iterator} == {1}
    options["factors"][0] = 5
    assert {int(x) for (x,) in iterator} == {5}


@pytest.mark.parametrize("shared_bytes", [1, 100_000, 2**24])
def test_arrays_of_any_size_cross_between_processes(shared_bytes, monkeypatch):
    monkeypatch.setattr(workers, "SHARED_BYTES", shared_bytes)
    data = pipeline("map", lambda i: np.arange(i * 1000), 20).map(lambda x: x + 1, python_multiprocessing=True)
    for i, (x,) in enumerate(rows(data)):
        np.testing.assert_array_equal(x, np.arange(i * 1000) + 1)


def test_prefetching_is_bounded():
    made = []

    def generate():
        while True:
            made.append(0)
            yield 0

    ds.config.set_prefetch_size(4)
    iterator = iter(ds.GeneratorDataset(generate, "x").batch(2))
    next(iterator)
    wait_until(lambda: len(made) >= 8)
    time.sleep(0.1)
    assert len(made) <= 16


@LINUX
def test_leaving_a_loop_leaks_nothing():
    def held():
        gc.collect()
        return threading.active_count(), len(os.listdir("/proc/self/fd"))

    data, before, pids = pipeline("source", lambda _: os.getpid(), 10_000).batch(4), held(), set()
    for _ in range(10):
        pids.update(next(data.create_tuple_iterator(output_numpy=True))[0].tolist())
    wait_until(lambda: np.all(np.less_equal(held(), before)) and not any(Path(f"/proc/{p}").exists() for p in pids))


@LINUX
@pytest.mark.parametrize("ending", ["pass", "os.kill(os.getpid(), 9)"])
def test_workers_die_with_their_parent(ending):
    script = f"""
import os, time, sporo.dataset as ds
data = ds.NumpySlicesDataset(range(99), shuffle=False)
data = data.map(lambda x: time.sleep(99) if x else os.getpid(), python_multiprocessing=True)
iterator = data.create_tuple_iterator(output_numpy=True)
print(next(iterator)[0], flush=True)
{ending}
"""
    pid = int(subprocess.run([sys.executable, "-c", script], stdout=subprocess.PIPE, timeout=60, check=False).stdout)
    wait_until(lambda: not is_running(pid))


def test_memory_is_flat_over_epochs():
    iterator = augmented(2).create_tuple_iterator(output_numpy=True)
    tracemalloc.start()
    try:
        sizes = []
        for _ in range(12):
            assert sum(1 for _ in iterator) == 10
            gc.collect()  # also empties Python's free lists, which fill over the first epochs
            sizes.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert min(sizes[-3:]) - max(sizes[2:5]) < 20_000  # an epoch is 108,000 bytes


def test_a_starved_loop_is_told_once_which_stage_is_slow(monkeypatch):
    def slow_step(x):
        time.sleep(0.02)
        return x

    monkeypatch.setattr(iterator_module, "NOTICE_AFTER_SECONDS", 0.05)
    data = numbers(15).map(abs).map(slow_step)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            for _ in data:
                time.sleep(0.001)
    assert ["map(slow_step)" in str(warning.message) for warning in caught] == [True]


def test_importing_loads_no_heavy_library():
    script = "import sys, sporo.dataset; print(*{'cv2', 'PIL', 'multiprocessing', 'sqlite3'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script]).strip() == b""
