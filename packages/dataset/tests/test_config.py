"""The settings of `dataset.config` that change how a pipeline runs."""

import os

import numpy as np
import pytest
from dataset_helpers import column, numbers, rows, values

import sporo.dataset as ds
from sporo.dataset import config, transforms

Mode = config.ErrorSamplesMode


def picky(x):
    if x in (0, 3, 4, 39):
        raise ValueError(f"bad {x}")
    return x


@pytest.mark.parametrize("workers", [1, 3])
@pytest.mark.parametrize(
    ("mode", "expected"), [(Mode.SKIP, [1, 2, *range(5, 39)]), (Mode.REPLACE, [1, 1, 2, 2, 2, *range(5, 39), 38])]
)
def test_failed_rows_are_skipped_or_replaced(mode, expected, workers):
    config.set_error_samples_mode(mode)
    data = numbers(40).map(picky, num_parallel_workers=workers).map(transforms.TypeCast(np.int32))
    with pytest.warns(UserWarning, match="bad 0"):
        assert (column(data), len(data)) == (expected, len(expected))


def test_skipping_keeps_the_draws_of_the_other_rows():
    steps = [transforms.OneHot(3), transforms.RandomApply([transforms.Fill(7)])]
    labels = np.arange(60) % 3
    expected = values(ds.NumpySlicesDataset(labels, shuffle=False).map(steps))
    labels[20] = 9
    config.set_error_samples_mode(Mode.SKIP)
    with pytest.warns(UserWarning, match="label 9"):
        assert values(ds.NumpySlicesDataset(labels, shuffle=False).map(steps)) == expected[:20] + expected[21:]


@pytest.mark.filterwarnings("ignore:Rows that fail")
def test_a_failing_source_or_a_map_that_always_fails_is_still_an_error():
    config.set_error_samples_mode(Mode.SKIP)
    with pytest.raises(RuntimeError, match="Every row failed"):
        rows(numbers(1).map(picky))
    with pytest.raises(RuntimeError, match="bad 3"):
        rows(ds.GeneratorDataset(map(picky, [1, 2, 3]), ["x"]).map(abs))


def test_debug_mode_runs_here_and_raises():
    config.set_error_samples_mode(Mode.SKIP)
    config.set_debug_mode(True)
    assert set(column(numbers().map(lambda _: os.getpid(), num_parallel_workers=4))) == {os.getpid()}
    with pytest.raises(RuntimeError, match="bad 0"):
        rows(numbers().map(picky))


@pytest.mark.parametrize("do_copy", [False, True])
def test_iterator_mode_copies(do_copy):
    config.set_iterator_mode(do_copy)
    assert rows(numbers().batch(2))[0][0].flags.owndata == do_copy == config.get_iterator_mode()["do_copy"]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[(name, True) for name in ("auto_num_workers", "numa_enable", "enable_autotune")],
        *[(name, False) for name in ("enable_watchdog", "fast_recovery")],
        *[(f"{name}_interval", 7) for name in ("autotune", "monitor_sampling", "multiprocessing_timeout")],
        ("callback_timeout", 7),
    ],
)
def test_hints_are_checked_and_remembered(name, value):
    getattr(config, f"set_{name}")(value)
    with pytest.raises(TypeError, match=name):
        getattr(config, f"set_{name}")("yes")
    assert getattr(config, f"get_{name}")() == value


def test_what_cannot_be_done_is_refused():
    with pytest.raises(ValueError, match="start_method"):
        config.set_multiprocessing_start_method("forkserver")
    with pytest.raises(NotImplementedError, match="filepath_prefix"):
        config.set_enable_autotune(True, "tuned")
    with pytest.raises(NotImplementedError, match="debug_hook_list"):
        config.set_debug_mode(True, [print])
