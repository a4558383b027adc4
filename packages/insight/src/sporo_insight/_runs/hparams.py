"""`add_hparams` writes a run's settings and final results into a folder below the run. This gives them back to it."""

import bisect
import functools
import os
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from sporo_insight._runs.tail import Tail

_LARGEST = 1 << 20  # bytes of such a file
_EMPTY = 128  # a smaller file holds only its version


class _Call(NamedTuple):
    time: float
    settings: str


def rejoined(base: Path, folders: dict[str, list[str]]) -> dict[str, list[str]]:
    """The event files of each run. A writer that noted different settings ran a sweep, whose trials stay apart."""
    children = defaultdict[str, list[tuple[str, _Call]]](list)
    for path, files in folders.items():
        parent = os.path.dirname(path) or "."
        if path != "." and files and folders.get(parent):
            calls = [_call(_looked(base, base / path / name)) for name in files]
            children[parent] += [(path, call) for call in calls if call] if all(calls) else []
    runs = {path: list(files) for path, files in folders.items()}
    for parent, made in children.items():
        writers = [_looked(base, base / parent / name) for name in folders[parent]] if made else []
        beginnings = sorted(tail.began for tail in writers)
        distinct = {(bisect.bisect(beginnings, call.time), call.settings) for _, call in made}
        if len(distinct) == len({writer for writer, _ in distinct}):
            for path in dict.fromkeys(path for path, _ in made):
                runs.setdefault(parent, []).extend(f"{os.path.basename(path)}/{name}" for name in runs.pop(path))
        elif all(tail.size < _EMPTY for tail in writers):
            runs.pop(parent, None)
    return runs


def _looked(base: Path, path: Path) -> Tail:
    tail = Tail(base, path)
    tail.look()
    return tail


def _call(tail: Tail) -> _Call | None:
    if not tail.opens_with_hparams or tail.size > _LARGEST:
        return None
    return _read(tail.base, tail.path, tail.size, tail.modified)


@functools.lru_cache(10_000)
def _read(base: Path, path: Path, size: int, modified: float) -> _Call | None:
    """None if the file has curves, which makes it a run of its own."""
    tail = _looked(base, path)
    batches = list(tail.read_new())
    if any(sum(len(part.steps) for part in parts) > 1 for batch in batches for parts in batch.points.values()):
        return None
    facts = [each.item.value for batch in batches for each in batch.others if each.item.kind == "facts"]
    return _Call(tail.began, repr([*filter(None, facts)]))
