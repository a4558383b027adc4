"""One run: a folder of event files."""

import contextlib
import os
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sporo_insight._events.bulk import Points
from sporo_insight._events.items import Moments
from sporo_insight._runs.curve import Curve, joined
from sporo_insight._runs.tail import Batch, Placed, Tail

LIVE_SECONDS = 60  # a run that has not said it ended counts as live for this long after its last write
TRACE = Path("profiler/trace.json")


class Record(NamedTuple):
    """A histogram, image, tensor or graph. It stays on disk until a page shows it."""

    step: int
    kind: str
    tag: str
    tail: Tail
    position: int
    moments: Moments | None

    def load(self) -> Any:
        return self.tail.value_at(self.position, self.kind, self.tag)


def name_of(path: str) -> str:
    """Bytes that are not UTF-8 are spelled out, since a URL could not hold them."""
    return os.fsencode(path).decode(errors="backslashreplace")


class Run:
    """One thread refreshes it. Its dicts are replaced and never changed, so others read them with no lock."""

    def __init__(self, base: Path, path: str, number: int) -> None:
        self.base, self.folder, self.name, self.number = base, base / path, name_of(path), number
        self.curves: dict[str, Curve] = {}
        self.records: dict[str, dict[str, Sequence[Record]]] = {"histogram": {}, "image": {}, "tensor": {}, "graph": {}}
        self.facts: dict[str, dict[str, Any]] = {}
        self.is_loaded, self.is_live, self.began, self.trace_time = False, False, 0.0, 0.0
        self.notices: list[str] = []
        self._tails: dict[str, Tail] = {}
        self._restarts: list[int] = []
        self._attempt: Tail | None = None  # the file in which training last began
        self._replaced: Counter[str] = Counter()  # by tag, the points that gave way to a later one at their step

    @property
    def lineage(self) -> dict[str, Any]:
        return self.facts.get("lineage", {})

    @property
    def last_step(self) -> int | None:
        return max((int(curve.steps[-1]) for curve in self.curves.values()), default=None)

    def look(self, files: Sequence[str]) -> bool:
        """Note the state of its files. False if one was removed or rewritten, so that what was read is void."""
        is_same = self._tails.keys() <= set(files)
        self._tails = {name: self._tails.get(name) or Tail(self.base, self.folder / name) for name in files}
        is_same &= all([tail.look() for tail in self._tails.values()])  # noqa: C419  # each one must look
        self.trace_time = 0.0
        with contextlib.suppress(OSError):
            self.trace_time = (self.folder / TRACE).stat().st_mtime
        self.began = min((tail.began for tail in self._tails.values()), default=self.trace_time)
        return is_same

    def read_new(self) -> bool:
        """Read what `look` has found. Whether anything that a page shows has changed."""
        tails, now = sorted(self._tails.values(), key=lambda tail: (tail.began, tail.path)), time.time()
        has_changed, before = False, (self.is_loaded, self.is_live, self.notices)
        for tail in tails:
            batches = list(map(_lightened, tail.read_new()))
            if any(batch.points or batch.others for batch in batches):
                self._absorb(tail, batches)
                has_changed = True
        is_fresh = [self._is_written(tail) and now - tail.modified < LIVE_SECONDS for tail in tails]
        notices = [text for tail, fresh in zip(tails, is_fresh, strict=True) for text in _notices(tail, fresh)]
        notices += [
            f"It began again at step {step}, which replaces what it had from there on." for step in self._restarts[-1:]
        ]
        if repeating := [tag for tag, curve in self.curves.items() if self._replaced[tag] > len(curve)]:
            names = ", ".join(repeating[:3]) + ", …" * (len(repeating) > 3)
            notices.append(f"The steps of {names} repeat or go back. Only the latest value for each step is kept.")
        self.is_live, self.notices, self.is_loaded = any(is_fresh), notices, True
        return has_changed or before != (self.is_loaded, self.is_live, self.notices)

    def _is_written(self, tail: Tail) -> bool:
        """A killed attempt never closes its file, but is over once the next has begun."""
        latest = self._attempt
        return not tail.is_closed and (latest is None or latest is tail or tail.modified >= latest.began)

    def _absorb(self, tail: Tail, batches: list[Batch]) -> None:
        others = [placed for batch in batches for placed in batch.others]
        starts = [placed for placed in others if placed.item.kind == "start"]
        for start in starts:
            self._forget_from(start.step)
            self._attempt = tail
        curves = dict(self.curves)
        for tag in dict.fromkeys(tag for batch in batches for tag in batch.points):
            new = _in_order([part for batch in batches for part in batch.points.get(tag, ())], starts)
            if len(new):
                parts = [curves[tag], new] if tag in curves else [new]
                curves[tag] = joined(parts)
                self._replaced[tag] += sum(map(len, parts)) - len(curves[tag])
        records = {kind: {tag: list(each) for tag, each in tags.items()} for kind, tags in self.records.items()}
        facts = dict(self.facts)
        for position, step, _, (kind, tag, value) in others:
            is_void = any(position < start.position and step >= start.step for start in starts)
            if kind == "facts" and (tag == "lineage" or not is_void):
                facts[tag] = facts.get(tag, {}) | _plain(value) if tag == "lineage" else facts.get(tag, value)
            elif kind in records and not is_void:
                listed = records[kind].setdefault(tag, [])
                while listed and (listed[-1].step >= step or kind == "graph"):
                    listed.pop()
                listed.append(Record(step, kind, tag, tail, position, value))
        self.curves, self.records, self.facts = curves, {kind: dict(tags) for kind, tags in records.items()}, facts

    def _forget_from(self, step: int) -> None:
        if (self.last_step or 0) >= max(step, 1):
            self._restarts.append(step)
        curves = {tag: curve.select(slice(curve.steps.searchsorted(step))) for tag, curve in self.curves.items()}
        self.curves = {tag: curve for tag, curve in curves.items() if len(curve)}
        self.records = {
            kind: {tag: kept for tag, each in tags.items() if (kept := [one for one in each if one.step < step])}
            for kind, tags in self.records.items()
        }
        self.facts = {
            tag: each for tag, each in self.facts.items() if tag == "lineage" or each.get("step", step) < step
        }


def _plain(settings: dict[str, Any]) -> dict[str, Any]:
    """Another tool's setting may be a list or a message. As text, it can be sorted and grouped like the rest."""
    return {name: each if isinstance(each, str | int | float) else str(each) for name, each in settings.items()}


def _lightened(batch: Batch) -> Batch:
    """Drop the contents of what can be read again."""
    for index, placed in enumerate(batch.others):
        if (item := placed.item).kind != "facts":
            light = item._replace(value=item.value.moments if item.kind == "histogram" else None)
            batch.others[index] = placed._replace(item=light)
    return batch


def _in_order(parts: list[Points], starts: list[Placed]) -> Curve:
    """The points as they were written, less those that a later start made void."""
    positions, steps, times, values = map(np.concatenate, zip(*parts, strict=True))
    is_kept = np.ones(len(steps), bool)
    for start in starts:
        is_kept &= (positions > start.position) | (steps < start.step)
    order = positions.argsort(kind="stable")
    return Curve(steps, times, values).select(order[is_kept[order]])


def _notices(tail: Tail, is_fresh: bool) -> list[str]:
    found = [f"{tail.path.name} {tail.problem}."] * bool(tail.problem)
    if tail.damaged:
        places = "one place" if tail.damaged == 1 else f"{tail.damaged} places"
        found.append(f"{tail.path.name} is damaged in {places}. The rest of it is shown.")
    if tail.offset < tail.size and not tail.problem and (not is_fresh or tail.is_stuck):
        found.append(f"{tail.path.name} is cut short: its last {tail.size - tail.offset} bytes are not a whole record.")
    return found
