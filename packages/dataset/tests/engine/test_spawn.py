"""Workers that start as a fresh Python. The reference is what forked workers and the iterator's own thread give."""

import importlib
import linecache
import os
import signal
import site
import sqlite3
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from dataset_helpers import column, epochs, numbers, pipeline, write

import sporo.dataset as ds

HEAD = """
import os, random, sys, time
import numpy as np
import sporo.dataset as ds
ds.config.set_multiprocessing_start_method("spawn")
def apply(function, count=4, workers=1):
    data = ds.NumpySlicesDataset(range(count), "x", shuffle=False)
    data = data.map(function, num_parallel_workers=workers, python_multiprocessing=True)
    return data.create_tuple_iterator(output_numpy=True)
"""
ALONE = {"num_parallel_workers": 1, "python_multiprocessing": True}


@pytest.fixture(autouse=True)
def spawning(own_folder_and_settings):
    ds.config.set_multiprocessing_start_method("spawn")


@pytest.fixture
def module_of(tmp_path, monkeypatch):
    """Writes and imports a module of the user's. Unlike this one, it does not make a worker import pytest."""
    monkeypatch.syspath_prepend(tmp_path)

    def make(code):
        write("users_code.py", code)
        importlib.invalidate_caches()
        return importlib.import_module("users_code")

    yield make
    sys.modules.pop("users_code", None)


def output_of(script, *launcher):
    command = [sys.executable, *launcher, write("a 脚本.py", script)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=100, check=False)
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
    return done.stdout.splitlines()


@pytest.mark.slow
def test_a_script_with_no_main_guard_gets_the_same_numbers_by_every_method():
    script = """
import functools, random
from random import gauss, randrange
import numpy as np
from numpy.random import randn
import mindspore as ms
import mindspore.dataset as ds
from mindspore.common.initializer import initializer
print("started")
compiled, own, generator = ms.jit(lambda: ms.ops.rand(2).sum()), np.random.default_rng(1), ms.Generator().manual_seed(5)

@functools.cache
def count(n):
    return n and 1 + count(n - 1)

class Note:
    pass

class Source:
    def __len__(self):
        return 12

    def __getitem__(self, i):
        import mindspore
        ours = [mindspore.ops.rand(1), compiled(), ms.ops.rand(1, seed=3), initializer("normal", 1)]
        shared = [count(i), ms.get_seed(), random.random(), gauss(0, 1), randrange(2**40), randn(), *map(float, ours)]
        return np.array([*shared, own.random(), float(ms.ops.zeros(1).uniform_(generator=generator))]), {"note": Note()}

def run(method, workers, processes=True):
    where = {"num_parallel_workers": workers, "python_multiprocessing": processes}
    ds.config.set_multiprocessing_start_method(method)
    ms.set_seed(3)
    data = ds.GeneratorDataset(Source(), ["x", "note"], **where)
    data = data.filter(lambda x: x[0] != 5, "x", **where)
    data = data.map(lambda x: np.append(np.random.rand(), x), "x", **where)
    iterator = data.create_tuple_iterator(output_numpy=True)
    return np.array([x for _ in range(2) for x, note in iterator if type(note["note"]) is Note])

default = ds.config.get_multiprocessing_start_method()
spawned, forked, alone = run("spawn", 2), run(default, 3), run(default, 1, False)
np.testing.assert_array_equal(spawned, forked)
np.testing.assert_array_equal(spawned[:, :-2], alone[:, :-2])  # a thread goes on with the script's own generators
print([len(set(each)) for each in spawned.T])
"""
    assert output_of(script, "-m", "sporo", "run") == ["started", str([22, 11, 1] + [22] * 10)]


def test_spawn_is_the_default_where_there_is_no_fork():
    script = """
import os, select, subprocess, sys
import sporo._core.extension
for name in ("fork", "register_at_fork", "sched_getaffinity", "memfd_create", "pread", "getppid"):
    vars(os).pop(name, None)
vars(select).pop("poll", None)
sys.modules["fcntl"] = None
import sporo.dataset as ds
data = ds.NumpySlicesDataset(range(3), "x", shuffle=False).batch(
    3, per_batch_map=lambda x, info: ([2 * each for each in x] + [os.getpid()],), python_multiprocessing=True
)
*doubled, pid = next(iter(data))[0].tolist()
print(ds.config.get_multiprocessing_start_method(), doubled, pid != os.getpid())
try:
    ds.config.set_multiprocessing_start_method("fork")
except ValueError as error:
    print("cannot fork" in str(error))
"""
    assert output_of(script) == ["spawn [0, 2, 4] True", "True"]


def test_one_worker_serves_every_epoch_and_sees_each_change(module_of, monkeypatch):
    module = module_of("""
import functools, os, threading
GLOBAL, MISSING, lock = 1, object(), threading.Lock()
@functools.cache
def level():
    return GLOBAL
class Step:
    shared = 1
    def __init__(self):
        self.own, self.calls = [1], 0
    def __call__(self, x, marker=MISSING):
        with lock:
            self.calls += 1
        assert marker is MISSING
        return [os.getpid(), level(), self.shared, self.own[0], int(os.environ["LEVEL"]), self.calls]
""")
    step, found = module.Step(), []
    iterator = numbers(1).map(step, **ALONE).create_tuple_iterator(output_numpy=True)
    for level in (2, 3):
        module.GLOBAL = module.Step.shared = step.own[0] = level
        monkeypatch.setenv("LEVEL", str(level))
        found += [x.tolist() for (x,) in iterator]
    pid = found[0][0]
    assert (found, pid != os.getpid()) == ([[pid, 2, 2, 2, 2, 1], [pid, 3, 3, 3, 3, 1]], True)


@pytest.mark.slow
def test_tasks_that_an_epoch_left_do_not_reach_the_next():
    calls = []
    data = numbers(50).map(lambda _: calls.append(time.sleep(0.02)) or len(calls), **ALONE).take(3)
    assert epochs(data, 3).tolist() == [[1, 2, 3]] * 3


@pytest.mark.slow
def test_files_and_mapped_arrays_are_opened_again_and_earlier_steps_stay_behind():
    np.save("table.npy", table := np.asfortranarray(np.arange(24).reshape(4, 6)))
    mapped = np.load("table.npy", mmap_mode="r+")
    part = mapped[::-1, 2::2]
    with open(write("bytes", bytes(range(9))), "rb") as file:
        file.read(3)

        def read(i):
            mapped[i, 0] = -1
            return [*part[i], *file.read(1)]

        stream = (i for i in range(4))  # which cannot be pickled
        found = column(ds.GeneratorDataset(stream, "x").map(read, **ALONE))
        assert found == [[*table[3 - i, 2::2], 3 + i] for i in range(4)]
        assert (file.tell(), mapped[:, 0].tolist()) == (3, [-1] * 4)


@pytest.mark.parametrize("make", [lambda: sqlite3.connect(":memory:"), lambda: open("log", "w+")])  # noqa: SIM115
def test_what_cannot_be_pickled_is_named_with_its_step(make):
    held = make()

    def look_up(x):
        return held and x

    with pytest.raises(RuntimeError, match=r"map\(look_up\).*cannot pickle.*(sqlite3|'log').*multiprocessing=False"):
        column(pipeline("map", look_up))
    held.close()


@pytest.mark.slow
def test_a_traceback_shows_the_lines_of_a_notebook(monkeypatch):
    cell = "fail = lambda x: [][x]\n"
    monkeypatch.setitem(linecache.cache, "<cell 1>", (len(cell), None, [cell], "<cell 1>"))
    exec(compile(cell, "<cell 1>", "exec"), notebook := {"__name__": "__main__"})
    with pytest.raises(RuntimeError, match=r'"<cell 1>", line 1, in <lambda>\n +fail = lambda'):
        column(pipeline("map", notebook["fail"], **ALONE))


def test_an_error_arrives_with_its_traceback_after_the_rows_before_it():
    def load(index):
        return 1 // (2 - int(index))

    seen = []
    with pytest.raises(RuntimeError, match=r"(?s)ZeroDivisionError.*in load\n +return 1 // "):
        seen.extend(int(x) for (x,) in pipeline("source", load, **ALONE))
    assert seen == [0, 1]


@pytest.mark.slow
def test_a_dead_worker_is_an_error():
    with pytest.raises(RuntimeError, match=r"worker process died \(exit status 7"):
        column(pipeline("map", lambda _: os._exit(7), **ALONE))


@pytest.mark.slow
def test_a_module_that_starts_workers_as_it_is_imported_makes_no_loop(module_of):
    module = module_of(HEAD + "def double(x): return 2 * x\nfound = [int(x) for (x,) in apply(double)]")
    assert module.found == [0, 2, 4, 6]
    with pytest.raises(RuntimeError, match=r"map\(double\).*starts worker processes while it is imported"):
        column(pipeline("map", module.double, **ALONE))


@pytest.mark.slow
def test_the_generator_of_a_module_that_is_imported_late_draws_as_after_a_fork(module_of):
    module_of("import numpy\ngenerator = numpy.random.default_rng()")

    def run(method):
        ds.config.set_multiprocessing_start_method(method)
        ds.config.set_seed(1)
        return epochs(pipeline("map", lambda _: importlib.import_module("users_code").generator.random()), 2)

    spawned = run("spawn")
    assert np.unique(spawned).size == 64
    np.testing.assert_array_equal(spawned, run("fork" if hasattr(os, "fork") else "spawn"))


@pytest.mark.slow
def test_a_generator_that_is_copied_with_a_librarys_function_never_starts_again():
    code = "import numpy\ngenerator = numpy.random.default_rng(0)\ndraw = lambda _: generator.random()"
    exec(compile(code, f"{site.getsitepackages()[0]}/noise.py", "exec"), library := {"__name__": "noise"})
    assert np.unique(epochs(pipeline("map", library["draw"]), 2)).size == 64


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="sends signals to a group, and reads /proc")
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_workers_end_quietly_with_their_parent(ending):
    script = f"""{HEAD}
import signal
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    for (pid,) in apply(lambda x: time.sleep(99) if x else os.getpid()):
        print(pid, flush=True)
except KeyboardInterrupt:
    print("interrupted")
"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen([sys.executable, "-c", script], start_new_session=True, **pipes) as parent:
        assert Path(f"/proc/{int(parent.stdout.readline())}").exists()
        os.killpg(parent.pid, ending)
        rest, _ = parent.communicate(timeout=30)  # the worker holds the pipe too, until it ends
    assert rest == ("interrupted\n" if ending == signal.SIGINT else "")
