"""A file is replaced whole or not at all, and a later save clears away what a killed one left."""

import errno
import fcntl
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from sporo._core.base import files
from sporo._core.base.files import replacing

# As safetensors does, it writes a file of its own beside the one that it is given, and renames that.
SAVER = """
import sys
from sporo._core.base.files import replacing
with replacing(sys.argv[1]) as draft:
    draft.with_name(".tmpABC").write_text("theirs")
    print(flush=True)
    input()
    draft.with_name(".tmpABC").replace(draft)
"""


def save(path, text="ours"):
    with replacing(path) as draft:
        draft.write_text(text)


def paused_save(path):
    saver = subprocess.Popen([sys.executable, "-c", SAVER, path], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert saver.stdout.readline()
    return saver


def age(path, seconds):
    for each in (path, *path.glob("*")):
        os.utime(each, (time.time() - seconds,) * 2)


def test_a_save_removes_the_drafts_of_killed_saves_but_not_of_running_ones(tmp_path):
    with paused_save(tmp_path / "killed") as killed, paused_save(tmp_path / "running") as running:
        killed.kill()
        killed.wait()
        assert len(os.listdir(tmp_path)) == 2
        save(tmp_path / "other")
        running.communicate(b"\n")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"other": "ours", "running": "theirs"}


def test_threads_that_save_in_one_folder_leave_each_other_alone(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda i: save(tmp_path / str(i % 5), str(i % 5)), range(200)))
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {str(i): str(i) for i in range(5)}


def test_drafts_from_elsewhere_go_after_a_day_and_other_files_stay(tmp_path):
    folder, bare = tmp_path / ".a.0123456789abcdef.tmp", tmp_path / ".b.0123456789abcdef.tmp"
    folder.mkdir()
    for path in (folder / "draft", bare, tmp_path / ".notes.tmp"):
        path.touch()
    save(tmp_path / "a")
    assert folder.exists() and bare.exists()
    for path in tmp_path.iterdir():
        age(path, 25 * 3600)
    save(tmp_path / "a")
    assert sorted(os.listdir(tmp_path)) == [".notes.tmp", "a"]


def test_without_locks_saves_work_and_remove_no_others_drafts(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", refuse)
    with replacing(tmp_path / "a") as draft:
        draft.write_text("first")
        save(tmp_path / "b")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"a": "first", "b": "ours"}


def test_filling_a_folder_does_not_list_it_for_every_file(tmp_path, monkeypatch):
    listed, listdir = [], os.listdir
    monkeypatch.setattr(files, "_NAMES_PER_SAVE", 5)
    monkeypatch.setattr(os, "listdir", lambda path: listed.extend(names := listdir(path)) or names)
    for i in range(100):
        save(tmp_path / str(i))
    assert 100 < len(listed) < 100 * 10


def test_a_failed_save_keeps_the_old_file_and_leaves_nothing_else(tmp_path):
    save(tmp_path / "a", "old")
    with pytest.raises(KeyboardInterrupt), replacing(tmp_path / "a") as draft:
        draft.write_text("half")
        raise KeyboardInterrupt
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"a": "old"}
    with pytest.raises(FileNotFoundError, match="absent/a'"):
        save(tmp_path / "absent/a")
