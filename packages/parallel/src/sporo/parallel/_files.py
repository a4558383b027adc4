"""Which rank writes a file that several ask for."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from sporo._core.extension import read
from sporo.communication._groups import World
from sporo.parallel._split import link_of

Write = Callable[[], bool]  # tells whether this rank wrote
_SAVE = "the saving of tensors that are split among the ranks, which all must call"


def shared_save(world: World, path: Path, values: Iterable[Any], prepare: Callable[[], Write], waits: bool) -> Write:
    """`prepare` reads the values, and gives the function that writes them."""
    split = [value for value in values if link_of(value) is not None]
    if not split:
        return _unless_outranked(world, os.path.realpath(path), prepare())
    paths = world.everyone.share(_SAVE, (os.path.realpath(path), len(split)))
    write = prepare() if paths.index(paths[world.rank]) == world.rank else None
    for value in split if write is None else ():
        read(value)  # which hands over this rank's part

    def write_together() -> bool:
        has_written = write is not None and write()
        if waits:
            world.everyone.meet(_SAVE)  # so that any rank may open the file next
        return has_written

    return write_together


def _unless_outranked(world: World, path: str, write: Write) -> Write:
    """The ranks cannot meet here, since programs often save on one alone.

    So they note their saves in a file. Of the saves to one path between two collectives, the lowest rank's stands.
    """
    turn = [world.everyone.engine().meetings, -world.rank]

    def write_in_turn() -> bool:
        with _notes(world, path) as file:
            if json.loads(file.read() or "[]") > turn:
                return False
            write()
            file.truncate(0)
            file.write(json.dumps(turn))
            return True

    return write_in_turn


def claim(world: World, folder: Path) -> Callable[[], bool]:
    """Note that this rank means to write in a folder. What it returns tells whether a lower one on this host does."""
    name = f"folder {os.path.realpath(folder)}"
    with _notes(world, name) as file:
        file.write(f"{world.rank} ")

    def is_outranked() -> bool:
        with _notes(world, name) as file:
            return any(int(rank) < world.rank for rank in file.read().split())

    return is_outranked


def _folder(world: World) -> Path:
    return Path(tempfile.gettempdir(), f"sporo-job-{world.identity}")


@contextlib.contextmanager
def _notes(world: World, path: str) -> Iterator[Any]:
    _folder(world).mkdir(mode=0o700, exist_ok=True)
    with (_folder(world) / hashlib.sha256(os.fsencode(path)).hexdigest()).open("a+") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.seek(0)
        yield file


def remove_notes(world: World) -> None:
    shutil.rmtree(_folder(world), ignore_errors=True)
