"""Several writers in one folder: evaluations, reruns and `add_hparams`. None may lose or misstate a result."""

import os
import time

import numpy as np
import pytest
import tensorboardX
from hypothesis import given, settings
from hypothesis import strategies as st
from insight_kit import curve_rows, loaded, points, write_run

from sporo_insight._events.items import Item
from sporo_insight._events.writer import EventWriter
from sporo_insight._runs.store import Store

START = (1, "start", "", None)
FIT = [START, *curve_rows("loss/auto", [3, 2, 1]), (1, "scalar", "eval/acc", 0.25), (3, "scalar", "eval/acc", 0.5)]


@pytest.fixture(params=[False, True], ids=["afterwards", "watched"])
def read(request, tmp_path):
    """The run of some files, which the server reads at the end or as each appears."""

    def read(*files):
        store = Store(tmp_path)
        for rows in files:
            write_run(tmp_path, rows, "_MS")
            if request.param:
                store.refresh()
        store.refresh()
        return store.runs["."]

    return read


def evaluations(run):
    return {tag: points(run, tag) for tag in run.curves if tag.startswith("eval")}


def test_scores_from_before_training_give_way_to_the_validation(read):
    before = [[(0, "scalar", "eval/acc", score), (0, "tensor", "eval/each", np.full(2, score))] for score in (1.0, 2.0)]
    run = read(*before, FIT)
    assert evaluations(run) == {"eval/acc": [(1, 0.25), (3, 0.5)], "eval_2/acc": [(0, 1)], "eval_3/acc": [(0, 2)]}
    tensors = {records[0].tag: records[0].load().tolist() for records in run.records["tensor"].values()}
    assert tensors == {"eval_2/each": [1, 1], "eval_3/each": [2, 2]}


@pytest.mark.parametrize("step", [0, 3, 4], ids=["new collector", "same collector", "after the last validation"])
def test_a_test_score_leaves_the_validation_whole(read, step):
    run = read(FIT, [(step, "scalar", "eval/acc", 0.75)], [(step, "scalar", "eval/acc", 1)])
    expected = {"eval/acc": [(1, 0.25), (3, 0.5)], "eval_2/acc": [(step, 0.75)], "eval_3/acc": [(step, 1)]}
    assert (evaluations(run), run.notices) == (expected, [])


def test_evaluations_between_calls_of_train_make_a_curve_for_each_dataset(read):
    files = []
    for step in (1, 2):
        files += [[(step, "start", "", None), (step, "scalar", "loss/auto", 1)]]
        files += [[(step, "scalar", "eval/acc", score + step)] for score in (10, 20)]
    assert evaluations(read(*files)) == {"eval/acc": [(1, 11), (2, 12)], "eval_2/acc": [(1, 21), (2, 22)]}


def test_metrics_that_are_arrays_are_kept_apart_too(read):
    run = read([*FIT, (3, "tensor", "eval/matrix", np.ones(2))], [(0, "tensor", "eval/matrix", np.zeros(2))])
    found = {tag: [each.load().tolist() for each in records] for tag, records in run.records["tensor"].items()}
    assert found == {"eval/matrix": [[1, 1]], "eval_2/matrix": [[0, 0]]}


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.lists(st.tuples(st.integers(0, 4), st.sampled_from(["eval", "eval_2"])), max_size=4), max_size=4))
def test_no_evaluation_is_ever_lost(tmp_path_factory, files):
    folder, made = tmp_path_factory.mktemp("run"), []
    write_run(folder, FIT, "_MS")
    for listed in files:
        rows = [(step, "scalar", f"{series}/acc", len(made) + at + 1) for at, (step, series) in enumerate(listed)]
        made += [(step, value) for step, _, _, value in rows]
        write_run(folder, rows, "_MS")
    found = evaluations(loaded(folder).runs["."])
    assert found.pop("eval/acc") == [(1, 0.25), (3, 0.5)]
    assert sorted(point for curve in found.values() for point in curve) == sorted(made)


def test_a_resumed_loop_of_ones_own_keeps_one_curve(read):
    first, second = ([*curve_rows("loss", [1, 1], at), *curve_rows("eval/acc", [at, at], at)] for at in (1, 2))
    assert evaluations(read(first, second)) == {"eval/acc": [(1, 1), (2, 2), (3, 2)]}


@pytest.mark.parametrize("start", [[START], []], ids=["collector", "own loop"])
def test_a_rerun_shows_only_its_own_settings(read, start):
    def attempt(**settings):
        return [(0, "facts", "lineage", settings), *start, *curve_rows("loss", [2, 1])]

    assert read(attempt(optimizer="Momentum", momentum=0.9), attempt(optimizer="Adam")).lineage == {"optimizer": "Adam"}


def test_a_resume_keeps_the_settings(read):
    run = read(
        [(0, "facts", "lineage", {"width": 8}), *FIT], [(3, "start", "", None), (3, "facts", "lineage", {"a": 1})]
    )
    assert run.lineage == {"width": 8, "a": 1}


def test_a_rerun_drops_the_old_runs_test_score_and_profile(read, tmp_path):
    (trace := tmp_path / "profiler/trace.json").parent.mkdir()
    trace.touch()
    os.utime(trace, (time.time() - 1,) * 2)
    assert read(FIT, [(0, "scalar", "eval/acc", 1)]).trace_time
    run = read(FIT)
    assert (evaluations(run), run.trace_time) == ({"eval/acc": [(1, 0.25), (3, 0.5)]}, 0)
    os.utime(trace, (time.time() + 1,) * 2)
    assert read().trace_time


def test_a_start_spares_what_an_earlier_opened_file_recorded_after_it(tmp_path):
    beside = EventWriter(tmp_path, suffix="_MS")
    write_run(tmp_path, FIT, "_MS")
    beside.add(2, [Item("scalar", "own", 7), Item("text", "sample", "words")])
    beside.close()
    run = loaded(tmp_path).runs["."]
    assert (points(run, "own"), list(run.records["text"]), run.notices) == ([(2, 7)], ["sample"], [])


def log(folder, *calls, steps=3, **options):
    with tensorboardX.SummaryWriter(str(folder), filename_suffix=str(time.time())) as writer:
        for step in range(steps):
            writer.add_scalar("loss", 3 - step, step)
        for chosen in calls:
            writer.add_hparams(chosen, {"loss": 0.5}, **options)


def test_add_hparams_belongs_to_its_run_and_replaces_no_curve(tmp_path):
    log(tmp_path / "a", {"lr": 0.5})
    log(tmp_path / "b", {"lr": 0.25}, {"lr": 0.25})
    runs = loaded(tmp_path).runs
    assert {name: run.lineage for name, run in runs.items()} == {"a": {"lr": 0.5}, "b": {"lr": 0.25}}
    assert (points(runs["a"], "loss"), points(runs["a"], "hparam/loss")) == ([(0, 3), (1, 2), (2, 1)], [(0, 0.5)])


def test_add_hparams_of_a_rerun_replaces_the_old_settings(tmp_path):
    log(tmp_path, {"lr": 0.5, "momentum": 0.9})
    log(tmp_path, {"lr": 0.25})
    assert {name: run.lineage for name, run in loaded(tmp_path).runs.items()} == {".": {"lr": 0.25}}


def test_the_trials_of_a_sweep_through_one_writer_stay_apart(tmp_path):
    log(tmp_path, {"lr": 0.5}, {"lr": 0.25}, steps=0)
    assert [run.lineage for run in loaded(tmp_path).runs.values()] == [{"lr": 0.25}, {"lr": 0.5}]
