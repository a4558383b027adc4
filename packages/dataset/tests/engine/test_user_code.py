"""The user's code in a pipeline: its random numbers and its open files, on a thread or in worker processes."""

import itertools
import pickle
import random
import site
import sys
import tempfile
import time
import types
from concurrent.futures import ThreadPoolExecutor
from random import gauss
from random import random as uniform
from unittest import mock

import numpy as np
import pytest
from dataset_helpers import Source, column, epochs, pipeline
from numpy.random import randn

import sporo as ms
import sporo.dataset as ds
from sporo import ops
from sporo.dataset._engine import holdings

PLACES = {
    "thread": {"num_parallel_workers": 1},
    "threads": {"num_parallel_workers": 3, "python_multiprocessing": False},
    "process": {"num_parallel_workers": 1, "python_multiprocessing": True},
    "processes": {"num_parallel_workers": 3},
}
EVERYWHERE = pytest.mark.parametrize("options", PLACES.values(), ids=PLACES)
compiled_draw = ms.jit(lambda: ops.rand(2).sum())


def draws(_=None):
    """One number from each generator that a program shares, however it is spelled."""
    plain = [random.random(), uniform(), random.randrange(2**50), gauss(0, 1), np.random.rand(), randn()]
    ours = [ops.rand(2), compiled_draw(), ops.rand(2, seed=3), ms.common.initializer.initializer("normal", 2)]
    return np.array([*plain, *[float(each.sum()) for each in ours]])


def seed_all():
    ms.set_seed(3)
    ds.config.set_seed(3)


def makers():
    for stage, options in itertools.product(["source", "map"], PLACES.values()):
        yield lambda stage=stage, options=options: pipeline(stage, draws, **options)
    yield lambda: ds.GeneratorDataset(lambda: map(draws, range(32)), "x")


@pytest.mark.parametrize("make", list(makers()))
def test_the_pipeline_and_the_loop_draw_without_disturbing_each_other(make):
    seed_all()
    loop_alone = [draws() for _ in range(64)]
    seed_all()
    rows_alone = epochs(make(), 2).reshape(64, -1)
    seed_all()
    data = make()
    both = [(row.asnumpy(), draws()) for _ in range(2) for (row,) in data]
    np.testing.assert_array_equal(both, np.stack([rows_alone, loop_alone], 1))
    assert [len(set(each)) for each in np.concatenate(both).T] == [128] * 10


@pytest.mark.parametrize("stage", ["source", "map"])
def test_draws_do_not_depend_on_the_workers(stage):
    found = [epochs(pipeline(stage, draws, **options), 2) for options in PLACES.values()]
    np.testing.assert_array_equal(found[1:], found[:1] * 3)


@EVERYWHERE
def test_a_seed_that_a_row_sets_holds_for_that_row_alone(options):
    def row(index):
        ms.set_seed(index)
        random.seed(index)
        time.sleep(0.001)
        return np.array([np.random.rand(), random.random(), float(ops.rand(1))])

    seed_all()
    found, following = column(pipeline("source", row, 8, **options)), draws()
    assert ms.get_seed() == 3
    assert found == [row(index).tolist() for index in range(8)]
    seed_all()
    np.testing.assert_array_equal(following, draws())


def test_the_global_generators_give_their_usual_numbers_afterwards():
    column(pipeline("map", draws, num_parallel_workers=1))
    np.random.seed(5)
    random.seed(5)
    twin = pickle.loads(pickle.dumps(np.random.get_bit_generator()))
    assert np.random.RandomState(twin).rand() == np.random.RandomState(5).rand()
    assert np.random.randn(3).tolist() == np.random.RandomState(5).randn(3).tolist()
    assert random.sample(range(99), 9) == random.Random(5).sample(range(99), 9)
    assert pickle.loads(pickle.dumps(random.random)) is random.random


def test_two_sources_of_random_rows_differ():
    streams = [ds.GeneratorDataset(lambda: np.random.rand(4), "x") for _ in range(2)]
    sources = [ds.GeneratorDataset(Source(lambda _: np.random.rand(), size), "x") for size in (4, 5)]
    assert len({x for data in streams + sources for x in column(data)}) == 17


GLOBAL_GENERATOR = np.random.default_rng(1)


class Drawing:
    shared = np.random.RandomState(2)

    def __init__(self):
        self.parts = {"deep": [random.Random(3)]}
        self.twins = np.random.default_rng(4), np.random.default_rng(4)
        self.generator = ms.Generator().manual_seed(5)

    def __call__(self, _):
        time.sleep(0.001)  # so that every worker gets rows
        own = ops.zeros(2).uniform_(generator=self.generator).sum()
        found = [GLOBAL_GENERATOR.random(), self.shared.randn(), self.parts["deep"][0].random(), float(own)]
        return np.array(found + [each.random() for each in self.twins])


@pytest.mark.parametrize("stage", ["source", "map"])
@pytest.mark.parametrize("place", ["thread", "process", "processes"])
def test_generators_of_ones_own_never_start_again(stage, place):
    data = pipeline(stage, Drawing(), **PLACES[place])
    found = np.array([column(data) for _ in range(3)]).reshape(96, -1).T
    assert [len(set(each)) for each in found] == [96] * 6
    assert found[4].tolist() == found[5].tolist()
    if place == "thread":
        assert found[4].tolist() == np.random.default_rng(4).random(96).tolist()


def test_generators_of_ones_own_repeat_under_a_seed_with_any_number_of_processes():
    one, three = (epochs(pipeline("map", Drawing(), **PLACES[place]), 2) for place in ("process", "processes"))
    np.testing.assert_array_equal(one, three)


class DrawingLazily:
    generators = ()

    def __call__(self, x):
        self.generators = self.generators or (np.random.default_rng(0), np.random.default_rng(0), random.Random(0))
        x += 100  # in a map, this writes into the row
        return np.array([x, *(each.random() for each in self.generators)])


@pytest.mark.parametrize("stage", ["source", "map"])
def test_a_generator_made_on_first_use_in_a_worker_never_starts_again(stage):
    one, three = (epochs(pipeline(stage, DrawingLazily(), **PLACES[place]), 2) for place in ("process", "processes"))
    np.testing.assert_array_equal(one, three)
    indices, first, twin, other = three.reshape(64, 4).T.tolist()
    assert indices == [*range(100, 132)] * 2
    assert (len({*first, *other}), twin) == (128, first)


def test_the_generator_of_an_installed_library_never_starts_again(monkeypatch):
    monkeypatch.setitem(sys.modules, "noise", library := types.ModuleType("noise"))
    code = "import numpy\n_generator = numpy.random.default_rng(0)\ndef draw(_): return _generator.random()"
    exec(compile(code, f"{site.getsitepackages()[0]}/noise.py", "exec"), vars(library))
    assert np.unique(epochs(pipeline("map", library.draw, num_parallel_workers=3), 2)).size == 64


def test_threads_that_a_worker_starts_draw_the_numbers_of_its_row():
    def on_a_thread(_):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(draws).result()

    found, direct = (epochs(pipeline("map", each, num_parallel_workers=3), 2) for each in (on_a_thread, draws))
    np.testing.assert_array_equal(found, direct)


def test_the_search_of_a_source_skips_its_data_but_not_what_lies_beside_it():
    table = [[{"words": [j]} for j in range(300)] for _ in range(300)]
    held = [*range(5000), table, generator := random.Random()]
    with mock.patch.object(holdings, "_parts", wraps=holdings._parts) as opened:
        assert holdings.Holdings([held]).generators == [generator]
    assert opened.call_count < 2000


def test_sources_read_side_by_side_inside_a_stream_stay_aligned():
    left, right = (ds.NumpySlicesDataset(np.arange(20), "x") for _ in range(2))
    data = ds.GeneratorDataset(lambda: (ops.stack(a + b) for a, b in zip(left, right, strict=True)), "x")
    found = epochs(data, 2)
    assert found[..., 0].tolist() == found[..., 1].tolist()
    assert found[0].tolist() != found[1].tolist()


class Records:
    """Row i is 100 times the number i, read from one open file."""

    def __init__(self, file, count):
        self.file, self.count = file, count
        file.write(np.arange(count, dtype=np.int32).repeat(100).tobytes())
        file.flush()

    def __call__(self, index):
        self.file.seek(400 * int(index))
        time.sleep(0)  # lets another thread in
        return np.unique(np.frombuffer(self.file.read(400), np.int32)) - index


@EVERYWHERE
@pytest.mark.parametrize("buffering", [0, -1])
def test_an_open_file_gives_the_right_rows_in_every_pass_and_to_two_readers(options, buffering):
    with tempfile.TemporaryFile(buffering=buffering) as file:
        records = Records(file, 600)
        first, second = (pipeline(stage, lambda i: records(i), 600, **options) for stage in ("source", "map"))
        for _ in range(2):
            rows = zip(*(each.create_tuple_iterator(output_numpy=True) for each in (first, second)), strict=True)
            assert [[a.tolist(), b.tolist()] for (a,), (b,) in rows] == [[[0], [0]]] * 600


def test_workers_all_add_to_a_log(tmp_path):
    with open(tmp_path / "log", "w", buffering=1) as log:
        column(pipeline("map", lambda i: log.write(f"{i}\n"), num_parallel_workers=3))
    assert sorted(map(int, (tmp_path / "log").read_text().split())) == list(range(32))
