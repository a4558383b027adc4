"""Timing a library beside the same work written directly. The two take turns, so that noise falls on both."""

import statistics
import time
from collections.abc import Callable

ROUNDS = 9


def race(label: str, library: Callable[[], object], direct: Callable[[], object], units: int = 1) -> None:
    """Print the median time of a unit of work on each side, and the median of the rounds' ratios."""
    times: dict[str, list[list[float]]] = {"wall": [], "CPU": []}
    for _ in range(ROUNDS):
        marks = [(time.perf_counter(), time.process_time())]
        for side in (library, direct):
            side()
            marks.append((time.perf_counter(), time.process_time()))
        for rounds, (start, middle, end) in zip(times.values(), zip(*marks, strict=True), strict=True):
            rounds.append([middle - start, end - middle])
    for clock, rounds in times.items():
        ours, theirs = (1e3 * statistics.median(side) / units for side in zip(*rounds, strict=True))
        ratio = statistics.median(first / second for first, second in rounds)
        print(f"{label}, {clock} time: library {ours:.1f} ms, direct {theirs:.1f} ms, ratio {ratio:.2f}", flush=True)
