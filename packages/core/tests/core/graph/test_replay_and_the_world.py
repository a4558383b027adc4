"""A compiled function sees what Python would: files, iterators, hidden state, and errors that it catches."""

import collections
import contextlib
import ctypes
import dataclasses
import functools
import glob
import io
import itertools
import math
import multiprocessing
import os
import queue
import random
import shutil
import sqlite3
import sys
import threading
import typing
import weakref

import numpy as np
import pytest

import sporo as ms
from sporo import Parameter, Tensor, ops

pytestmark = pytest.mark.filterwarnings("ignore:.*runs eagerly")
ONE = Tensor(1.0)

LOOKS = {
    "exists": lambda path: lambda: os.path.exists(path),
    "isfile": lambda path: lambda: os.path.isfile(str(path)),
    "access": lambda path: lambda: os.access(path, os.F_OK),
    "listdir": lambda path: lambda: len(os.listdir(path.parent)),
    "scandir": lambda path: lambda: len(list(os.scandir(path.parent))),
    "walk": lambda path: lambda: len(next(os.walk(path.parent))[2]),
    "Path.exists": lambda path: path.exists,
    "Path.glob": lambda path: lambda: len(list(path.parent.glob("*"))),
    "glob": lambda path: lambda: len(glob.glob(f"{path.parent}/*")),
    "which": lambda path: lambda: shutil.which(path.name, os.F_OK, path.parent) is not None,
    "partial": lambda path: functools.partial(os.access, path, os.F_OK),
    "map": lambda path: lambda: sum(map(os.access, [path], [os.F_OK])),
}


@pytest.mark.parametrize("name", LOOKS)
def test_a_file_that_appears_is_seen(name, tmp_path):
    look = LOOKS[name](tmp_path / "flag")
    function = ms.jit(lambda x: x * int(look()))
    assert [function(ONE).item() for _ in range(4)] == [0] * 4
    (tmp_path / "flag").touch()
    assert function(ONE).item() == 1


def started(generator):
    next(generator)
    return generator


def filled_queue():
    items = queue.SimpleQueue()
    for item in range(9):
        items.put(item)
    return items


SOURCES = {
    "__next__": lambda: iter(range(9)).__next__,
    "count": lambda: itertools.count().__next__,
    "partial": lambda: functools.partial(next, iter(range(9))),
    "popleft": lambda: collections.deque(range(9)).popleft,
    "pop": lambda: list(range(9)).pop,
    "set": lambda: set(range(9)).pop,
    "send": lambda: functools.partial(started(n for n in range(9)).send, None),
    "Generator": lambda: np.random.default_rng(0).random,
    "BitGenerator": lambda: np.random.PCG64(0).random_raw,
    "RandomState": lambda: np.random.RandomState(0).rand,
    "Random": lambda: random.Random(0).random,
    "file": lambda: functools.partial(next, io.StringIO("\n".join("12345678"))),
    "queue": lambda: filled_queue().get,
    "cursor": lambda: sqlite3.connect(":memory:").execute("values (1), (2), (3), (4), (5), (6)").fetchone,
}


@pytest.mark.parametrize("name", SOURCES)
def test_a_source_behind_a_bound_method_moves_on(name):
    def results(wrap):
        source = SOURCES[name]()
        function = wrap(lambda x: x * float(np.ravel(source())[0]))
        return [function(ONE).item() for _ in range(6)]

    assert results(ms.jit) == results(lambda function: function)


@pytest.mark.parametrize("make", [ctypes.c_int, lambda start: multiprocessing.RawValue("i", start)])
def test_memory_of_c_is_guarded(make):
    number = make(1)
    function = ms.jit(lambda x: x * number.value)
    assert [function(ONE).item() for _ in range(2)] == [1, 1]
    number.value = 2
    assert function(ONE).item() == 2


class Config:
    pass


@dataclasses.dataclass(slots=True)
class Slotted:
    gain: float = 0


Made = dataclasses.make_dataclass("Made", [("gain", float, 0)], slots=True)
READERS = {
    "values": (Config, lambda config: functools.partial(sum, vars(config).values())),
    "items": (Config, lambda config: functools.partial(lambda items: max(items)[1], vars(config).items())),
    "format": (Config, lambda config: lambda: float("{0.gain}".format(config))),  # noqa: UP030, UP032
    "template": (Config, lambda config, template="{0.gain}": lambda: float(template.format(config))),
    "slots": (Slotted, lambda config: lambda: dataclasses.astuple(config)[0]),
    "make_dataclass": (Made, lambda config: lambda: config.gain),
    "local": (threading.local, lambda config: lambda: config.gain),
    "proxy": (Config, lambda config: functools.partial(lambda proxy: proxy.gain, weakref.proxy(config))),
    "array": (Config, lambda config: functools.partial(lambda objects: objects[0].gain, np.array([config]))),
}


@pytest.mark.parametrize("name", READERS)
def test_a_number_that_is_read_in_a_roundabout_way_is_guarded(name):
    kind, reader = READERS[name]
    config = kind()
    look = reader(config)
    function = ms.jit(lambda x: x * look())
    for gain in (1.0, 1.0, 2.0, 3.0, 4.0):
        config.gain = gain
        assert function(ONE).item() == gain


def test_the_seed_is_guarded_where_it_is_read():
    function = ms.jit(lambda x: x * ms.get_seed())
    for seed in (1, 1, 2):
        ms.set_seed(seed)
        assert function(ONE).item() == seed


@pytest.mark.parametrize(
    "look", [lambda: os.getenv("SPORO_X"), lambda: os.environb.get(b"SPORO_X"), lambda: sys.argv[1:]]
)
def test_the_environment_and_the_command_line_are_guarded(look, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["program"])
    function = ms.jit(lambda x: x * bool(look()))
    assert [function(ONE).item() for _ in range(2)] == [0, 0]
    monkeypatch.setenv("SPORO_X", "1")
    sys.argv.append("--flag")
    assert function(ONE).item() == 1


FORMULAS = [
    lambda t: 1 / t,
    lambda t: t / t,
    lambda t: 1 / (1 / (t - 2)),
    lambda t: [1 / t, t][1],
    lambda t: 7 // t + 7 % t,
    lambda t: t**-1,
    lambda t: 10.0 ** (100 * t) * 0,
    lambda t: math.log(t),
]


@pytest.mark.parametrize("formula", FORMULAS)
@pytest.mark.parametrize("totals", [(1.0, 2.0, 4.0, 0.0, 3.0, 2.0), (1.0, 0.0, 2.0, 4.0, 0.0), (3.0, 2.0, 1.0)])
def test_an_error_of_float_arithmetic_can_be_caught(formula, totals):
    def scaled(x, total):
        try:
            return x * formula(total)
        except (ArithmeticError, ValueError):
            return x - 100

    compiled = ms.jit(scaled)
    assert [compiled(ONE, total).item() for total in totals] == [scaled(ONE, total).item() for total in totals]


def test_a_division_by_a_changing_float_still_compiles_once():
    function = ms.jit(lambda x, total: x * (1 / total))
    assert [function(ONE, total).item() for total in (1.0, 2.0, 4.0, 8.0)] == [1, 0.5, 0.25, 0.125]
    assert function.cache.trace_count == 2
    with pytest.raises(ZeroDivisionError):
        function(ONE, 0.0)


@pytest.mark.parametrize("uses_result", [False, True])
def test_a_bad_index_can_be_caught(uses_result):
    calls, table = Parameter(Tensor(0)), Tensor([5.0, 6.0])

    @ms.jit
    def look_up(index):
        ops.assign_add(calls, 1)
        with contextlib.suppress(IndexError):
            found = table[index]
            return found if uses_result else ONE * 5
        return -ONE

    assert [look_up(Tensor(index)).item() for index in (7, 0, 7, 0)] == [-1, 5, -1, 5]
    assert (calls.item(), look_up.cache.trace_count) == (4, 1)


def test_a_function_may_hold_a_type_variable():
    held = [typing.TypeVar("Item")]
    assert ms.jit(lambda x: x * len(held[0].__name__))(Tensor([1.0])).tolist() == [4]


def test_looking_for_a_name_of_sporos_is_no_effect():
    function = ms.jit(lambda x: x + hasattr(ops, "no_such_op"))
    assert [function(Tensor(1)).item() for _ in range(4)] == [1] * 4
    assert function.cache.trace_count == 1 and not function.cache.stays_eager


@pytest.mark.parametrize("data", [[1.0, 2.0], 0.0])
def test_a_result_that_is_also_stored_outside_is_one_tensor(data):
    def keep(x):
        vars(keep)["kept"] = y = x * 2
        return y

    compiled = ms.jit(keep)
    with pytest.warns(UserWarning, match="runs eagerly"):
        assert all(compiled(ms.Tensor(data)) is keep.kept for _ in range(3))
