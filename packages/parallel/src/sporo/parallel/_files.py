"""Which rank writes a file that several ask for, and how it gets the tensors that are split."""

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

from sporo._core.extension import Array, deferred_data, peek, pending_twin, read
from sporo.communication._communicator import CommunicationError
from sporo.communication._groups import Group, World
from sporo.parallel._split import link_of, streaming_recipe

Write = Callable[[], bool]  # tells whether this rank wrote
Fetch = Callable[[Any], Array]
Prepare = Callable[[Fetch, bool], Write]  # the flag says that a copy of the values must not be kept in memory
_SAVE = "the saving of tensors that are split among the ranks, which all must call"


def shared_save(world: World, path: Path, values: Iterable[Any], prepare: Prepare, waits: bool) -> Write:
    """`prepare` gives the function that writes the values. If `waits`, that fetches them; else `prepare` does."""
    values = list(values)
    split = [value for value in values if link_of(value) is not None]
    if not split:
        return _unless_outranked(world, os.path.realpath(path), prepare(_fetched, any(map(_is_unmade, values))))
    paths = world.everyone.share(_SAVE, (os.path.realpath(path), len(split)))
    is_writer, gathering = paths.index(paths[world.rank]) == world.rank, _Gathering(world.everyone, split)

    def prepared() -> Write:
        return prepare(gathering.fetch, True) if is_writer else lambda: False

    def write_together() -> bool:
        with gathering.serving():
            return prepared()()

    if waits:
        return write_together
    with gathering.serving():
        return prepared()


def _is_unmade(tensor: Any) -> bool:
    """Whether it has no data yet, and would get the same each time."""
    return hasattr(tensor, "_link") and bool(deferred_data(tensor) or streaming_recipe(tensor))


def _fetched(tensor: Any) -> Array:
    """A tensor that a plan may yet split is left with no data."""
    return peek(pending_twin(tensor) if _is_unmade(tensor) else tensor)


class _Gathering:
    """The ranks that write ask for one tensor at a time, in any order, and all ranks hand over their parts of it."""

    def __init__(self, group: Group, split: list[Any]) -> None:
        self.group, self.split = group, split
        self.numbers = {id(tensor): number for number, tensor in enumerate(split, 1)}

    def fetch(self, tensor: Any) -> Array:
        if (own := self.numbers.get(id(tensor))) is None:
            return _fetched(tensor)
        for number in self._asked(own):
            whole = peek(self.split[number - 1])
            if number == own:
                found = whole
        return found

    def _asked(self, own: int = 0) -> list[int]:
        return sorted(set(self.group.meet(_SAVE, own)) - {0})

    @contextlib.contextmanager
    def serving(self) -> Iterator[None]:
        """After the block, serve the others until all have finished theirs. If one has failed, all raise an error."""
        try:
            yield
        except CommunicationError:
            raise
        except Exception as error:
            self._finish(f"{type(error).__name__}: {error}")
            raise
        for rank, failure in enumerate(self._finish("")):
            if failure:
                raise OSError(f"Rank {rank} could not save the checkpoint. {failure}")

    def _finish(self, failure: str) -> list[str]:
        while numbers := self._asked():
            for number in numbers:
                read(self.split[number - 1])
        return self.group.share(_SAVE, failure)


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
