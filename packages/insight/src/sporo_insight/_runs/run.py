"""One run: a folder of event files."""

import itertools
import math
import os
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, get_args

from sporo_insight._events.bulk import Points, in_order
from sporo_insight._events.items import EVALUATION, RESULTS_PREFIX, Moments, Sampled
from sporo_insight._runs.curve import Curve, joined
from sporo_insight._runs.evaluations import Evaluations, moved
from sporo_insight._runs.projector import CONFIG, Projector
from sporo_insight._runs.tail import Batch, Placed, Tail

LIVE_SECONDS = 60  # a run that has not said it ended counts as live for this long after its last write
TRACE = Path("profiler/trace.json")


class Record(NamedTuple):
    """A histogram, an image, a graph or the like. It stays on disk until a page shows it."""

    step: int
    time: float
    kind: str
    tag: str
    source: Tail | Projector
    position: int
    stored_tag: str
    moments: Moments | None = None

    def load(self) -> Any:
        return self.source.value_at(self.position, self.kind, self.stored_tag)


def name_of(path: str) -> str:
    """Bytes that are not UTF-8 are spelled out, since a URL could not hold them."""
    return os.fsencode(path).decode(errors="backslashreplace")


class Run:
    """One thread refreshes it. Its dicts are replaced and never changed, so others read them with no lock."""

    def __init__(self, base: Path, path: str, number: int) -> None:
        self.base, self.folder, self.name, self.number = base, base / path, name_of(path), number
        self.curves: dict[str, Curve] = {}
        self.records: dict[str, dict[str, Sequence[Record]]] = {kind: {} for kind in get_args(Sampled)}
        self.facts: dict[str, dict[str, Any]] = {}
        self.is_loaded, self.is_live, self.began, self.trace_time = False, False, 0.0, 0.0
        self.notices: list[str] = []
        self._tails: dict[str, Tail] = {}
        self._projector: Projector | None = None
        self._restarts: list[int] = []
        self._attempt: Tail | None = None  # the file in which training last began
        self._rerun_time = -math.inf  # when training last began anew, over an earlier one
        self._facts: list[Placed] = []
        self._evaluations = Evaluations()
        self._own_loops: set[Tail] = set()  # the files with curves that no collector wrote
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
        self._look_at_trace()
        self.began = min((tail.began for tail in self._tails.values()), default=self.trace_time)
        return is_same

    def _look_at_trace(self) -> None:
        modified = _modified(self.folder / TRACE)
        self.trace_time = modified if modified >= self._rerun_time else 0.0

    def read_new(self) -> bool:
        """Read what `look` has found. Whether anything that a page shows has changed."""
        tails, now = sorted(self._tails.values(), key=lambda tail: (tail.began, tail.path)), time.time()
        has_changed, before = self._read_projector(), (self.is_loaded, self.is_live, self.notices)
        for tail in tails:
            batches = list(map(_lightened, tail.read_new()))
            if any(batch.points or batch.others for batch in batches):
                self._absorb(tail, batches, tail.opens_with_hparams and not tails[0].opens_with_hparams)
                has_changed = True
        is_fresh = [self._is_written(tail) and now - tail.modified < LIVE_SECONDS for tail in tails]
        notices = [text for tail, fresh in zip(tails, is_fresh, strict=True) for text in _notices(tail, fresh)]
        notices += [
            f"It began again at step {step}, which replaces what it had from there on." for step in self._restarts[-1:]
        ]
        notices += [self._projector.problem] if self._projector and self._projector.problem else []
        if repeating := [tag for tag, curve in self.curves.items() if self._replaced[tag] > len(curve)]:
            names = ", ".join(repeating[:3]) + ", …" * (len(repeating) > 3)
            notices.append(f"The steps of {names} repeat or go back. Only the latest value for each step is kept.")
        self.is_live, self.notices, self.is_loaded = any(is_fresh), notices, True
        return has_changed or before != (self.is_loaded, self.is_live, self.notices)

    def _is_written(self, tail: Tail) -> bool:
        """A killed attempt never closes its file, but is over once the next has begun."""
        latest = self._attempt
        return not tail.is_closed and (latest is None or latest is tail or tail.modified >= latest.began)

    def _read_projector(self) -> bool:
        modified = _modified(self.folder / CONFIG)
        if modified == (self._projector.modified if self._projector else 0):
            return False
        projector = self._projector = Projector(self.base, self.folder / CONFIG, modified) if modified else None
        tags = {tag: each for tag, each in self.records["embedding"].items() if isinstance(each[0].source, Tail)}
        self.records = self.records | {"embedding": tags}
        if projector:
            self._add_records(
                [Record(step, modified, "embedding", tag, projector, at, tag) for step, tag, at in projector.entries()]
            )
        return True

    def _absorb(self, tail: Tail, batches: list[Batch], holds_results: bool) -> None:
        for start, points, others in _stretches(batches):
            if start:
                self._begin(tail, start)
            if holds_results:  # they have one point each, at a step that would replace the curve of that name
                points = {RESULTS_PREFIX + tag.removeprefix(RESULTS_PREFIX): each for tag, each in points.items()}
            renamed = dict[int, str]()
            if self._is_collectors(tail, points):
                if self._attempt is tail and self._evaluations.make_room(
                    [*points, *(each.item.tag for each in others)]
                ):
                    self._move_evaluations()
                points, renamed = self._evaluations.set_apart(points, others, self._last_steps(), self._attempt is tail)
            self._add_points(tail, points)
            self._add_records(
                [
                    Record(step, moment, kind, renamed.get(position, tag), tail, position, tag, value)
                    for position, step, moment, (kind, tag, value) in others
                    if kind in self.records
                ]
            )
            self._set_facts(self._facts + [each for each in others if each.item.kind == "facts"])

    def _is_collectors(self, tail: Tail, points: dict[str, Points]) -> bool:
        """Whether a collector wrote the file: in training, or with no curves but those of an evaluation."""
        if self._attempt is not tail and not all(map(EVALUATION.match, points)):
            self._own_loops.add(tail)
        return tail.path.name.endswith(("_MS", "_lineage")) and tail not in self._own_loops

    def _move_evaluations(self) -> None:
        """So that eval/ is the validation in every run, whether or not a score was taken before it."""
        self.curves = {moved(tag): curve for tag, curve in self.curves.items()}
        tensors: dict[str, Sequence[Record]] = {
            moved(tag): [one._replace(tag=moved(tag)) for one in each] for tag, each in self.records["tensor"].items()
        }
        self.records = self.records | {"tensor": tensors}

    def _last_steps(self) -> dict[str, float]:
        steps: dict[str, float] = {tag: records[-1].step for tag, records in self.records["tensor"].items()}
        return steps | {tag: int(curve.steps[-1]) for tag, curve in self.curves.items()}

    def _add_points(self, tail: Tail, points: dict[str, Points]) -> None:
        curves = dict(self.curves)
        for tag, (_, steps, times, values) in points.items():
            old = curves.get(tag)
            if old is not None and len(old) > 1 and steps[0] <= old.steps[0] and old.times[-1] < tail.began:
                # A writer that notes no start has begun anew, so the settings and results are those of another run.
                self._set_facts([each for each in self._facts if each.time >= tail.began])
                curves = {name: each for name, each in curves.items() if not name.startswith(RESULTS_PREFIX)}
            parts = [*([] if old is None else [old]), Curve(steps, times, values)]
            curves[tag] = joined(parts)
            self._replaced[tag] += sum(map(len, parts)) - len(curves[tag])
        self.curves = curves

    def _add_records(self, new: list[Record]) -> None:
        """Each replaces those from its step on. But a step may have several texts, and a run has only one graph."""
        changed = dict[tuple[str, str], list[Record]]()
        for record in new:
            if (key := (record.kind, record.tag)) not in changed:
                changed[key] = list(self.records[record.kind].get(record.tag, ()))
            listed = changed[key]
            is_further_text = record.kind == "text" and bool(listed) and listed[-1].step == record.step
            while listed and not is_further_text and (listed[-1].step >= record.step or record.kind == "graph"):
                listed.pop()
            listed.append(record)
        records = {kind: dict(tags) for kind, tags in self.records.items()}
        for (kind, tag), listed in changed.items():
            records[kind][tag] = listed
        self.records = records

    def _set_facts(self, noted: list[Placed]) -> None:
        """The lineage gathers all that was noted. Of the other facts the latest count, but for the first NaN."""
        facts = dict[str, dict[str, Any]]()
        for _, tag, value in (each.item for each in noted):
            if tag == "lineage":
                facts[tag] = facts.get(tag, {}) | _plain(value)
            elif tag != "first_nan" or tag not in facts:
                facts[tag] = value
        self._facts, self.facts = noted, facts

    def _begin(self, tail: Tail, start: Placed) -> None:
        """Training has begun. That voids what was written before for the steps to come, and after a rerun, all."""
        if start.step <= 1 and self._attempt not in (None, tail):
            noted = [each.item.value for each in self._facts if each.item.tag == "scored" and each.time >= tail.began]
            self._rerun_time = min(
                [tail.began, *(each["since"] for each in noted if isinstance(each.get("since"), float))]
            )
            self._look_at_trace()
        self._attempt = tail

        def is_kept(steps: Any, times: Any) -> Any:
            return ((steps < start.step) | (times > start.time)) & (times >= self._rerun_time)

        curves = {tag: curve.select(is_kept(curve.steps, curve.times)) for tag, curve in self.curves.items()}
        if any(len(curves[tag]) < len(curve) for tag, curve in self.curves.items()):
            self._restarts.append(start.step)
        self.curves = {tag: curve for tag, curve in curves.items() if len(curve)}
        self.records = {
            kind: {
                tag: kept
                for tag, each in tags.items()
                if (kept := [one for one in each if is_kept(one.step, one.time)])
            }
            for kind, tags in self.records.items()
        }
        self._evaluations.keep_only(self._last_steps())
        steps = [
            -math.inf if each.item.tag == "lineage" else each.item.value.get("step", math.inf) for each in self._facts
        ]
        self._set_facts([each for each, step in zip(self._facts, steps, strict=True) if is_kept(step, each.time)])


def _modified(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except OSError:
        return 0.0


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


def _stretches(batches: list[Batch]) -> Iterator[tuple[Placed | None, dict[str, Points], list[Placed]]]:
    """What was read, in the order of writing, cut where training starts. Each part comes with that start."""
    points, others = dict[str, Points](), [placed for batch in batches for placed in batch.others]
    for tag in dict.fromkeys(tag for batch in batches for tag in batch.points):
        points[tag] = in_order([part for batch in batches for part in batch.points.get(tag, ())])
    starts = [placed for placed in others if placed.item.kind == "start"]
    for start, end in itertools.pairwise([None, *starts, None]):
        low, high = start.position if start else 0, end.position if end else 2**62
        spans = {tag: each.select(slice(*each.positions.searchsorted([low, high]))) for tag, each in points.items()}
        within = [placed for placed in others if low <= placed.position < high]
        yield start, {tag: each for tag, each in spans.items() if len(each.steps)}, within


def _notices(tail: Tail, is_fresh: bool) -> list[str]:
    found = [f"{tail.path.name} {tail.problem}."] * bool(tail.problem)
    if tail.damaged:
        places = "one place" if tail.damaged == 1 else f"{tail.damaged} places"
        found.append(f"{tail.path.name} is damaged in {places}. The rest of it is shown.")
    if tail.offset < tail.size and not tail.problem and (not is_fresh or tail.is_stuck):
        found.append(f"{tail.path.name} is cut short: its last {tail.size - tail.offset} bytes are not a whole record.")
    return found
