"""The files of one MindRecord set: a reader gets the old set, the new set or an error, and never a mixture."""

import itertools
import os
import shutil
from pathlib import Path

import pytest
from dataset_helpers import column

import sporo.dataset as ds
from sporo.mindrecord import FileReader, FileWriter

FIXTURES = Path(__file__).parents[1] / "fixtures"
OLD, NEW = list(range(4)), list(range(10, 14))


def write_set(name, numbers, shards=2):
    writer = FileWriter(name, shards, overwrite=True)
    writer.set_header_size(2**14)
    writer.set_page_size(2**15)
    writer.add_schema({"i": {"type": "int32"}, "data": {"type": "bytes"}})
    writer.write_raw_data([{"i": i, "data": bytes([i]) * 3} for i in numbers])
    writer.commit()


def read(files):
    return [record["i"] for record in FileReader(files).get_next()]


@pytest.mark.parametrize("name", ["unnamed_set", "named_set"])
def test_each_version_of_the_format_opens(name):
    records = list(FileReader(FIXTURES / f"{name}.mindrecord1").get_next())
    assert records == [{"i": i, "data": bytes([i]) * 3} for i in OLD]


def test_a_kill_at_any_point_of_a_commit_leaves_no_mixture(monkeypatch):
    os.mkdir("live")
    write_set("live/set", OLD)
    states, replace = [], os.replace

    def note_and_replace(*paths):
        states.append(shutil.copytree("live", f"state{len(states)}"))
        replace(*paths)

    monkeypatch.setattr(os, "replace", note_and_replace)
    write_set("live/set", NEW)
    monkeypatch.setattr(os, "replace", replace)
    assert (read(f"{states[0]}/set0"), read("live/set0")) == (OLD, NEW) and len(states) > 4
    for state in states[1:]:
        assert not all(os.path.exists(f"{state}/set{i}.db") for i in (0, 1))  # so MindSpore refuses it too
        for files in (f"{state}/set0", f"{state}/set1", [f"{state}/set0", f"{state}/set1"]):
            with pytest.raises(RuntimeError, match="does not exist.*interrupted"):
                read(files)
        write_set(f"{state}/set", NEW)
        assert sorted(os.listdir(state)) == ["set0", "set0.db", "set1", "set1.db"]


@pytest.mark.parametrize("failing", range(8))
def test_an_error_in_a_commit_brings_the_old_set_back(monkeypatch, failing):
    write_set("set", OLD)
    calls, replace = itertools.count(), os.replace

    def replace_or_fail(*paths):
        if next(calls) == failing:
            raise KeyboardInterrupt
        replace(*paths)

    monkeypatch.setattr(os, "replace", replace_or_fail)
    with pytest.raises(KeyboardInterrupt):
        write_set("set", NEW)
    assert read("set0") == OLD and len(os.listdir()) == 4


@pytest.mark.parametrize("copied", [["0"], ["0.db"], ["0", "0.db"], ["1", "1.db"], ["0", "0.db", "1"]], ids=str)
def test_a_half_copied_set_is_refused(copied):
    name = "unnamed_set.mindrecord"
    shutil.copytree(FIXTURES, "released")
    for folder, numbers in (("old", OLD), ("new", NEW)):
        os.mkdir(folder)
        write_set(f"{folder}/{name}", numbers)
    for folder in ("old", "released"):
        for ending in copied:
            shutil.copy(f"new/{name}{ending}", folder)
        for files in (f"{folder}/{name}0", [f"{folder}/{name}0", f"{folder}/{name}1"]):
            with pytest.raises(RuntimeError, match="different saves"):
                ds.MindDataset(files)


def test_what_a_larger_set_left_is_not_read_with_the_new_one():
    write_set("set", OLD, 4)
    write_set("set", NEW, 2)
    assert read("set0") == NEW
    for files in ("set3", ["set0", "set1", "set2", "set3"]):
        with pytest.raises(RuntimeError, match="different saves"):
            read(files)


def test_unrelated_sets_are_read_together():
    write_set("a", OLD)
    write_set("b", NEW)
    assert column(ds.MindDataset(["a0", "a1", "b1"], ["i"], shuffle=False)) == OLD + NEW[2:]


def test_an_open_reader_notices_a_new_set():
    write_set("set", OLD)
    os.utime("set0", (0, 0))
    reader = FileReader("set0")
    write_set("set", NEW)
    with pytest.raises(RuntimeError, match="set0 has changed"):
        next(reader.get_next())
