"""Curves as CSV."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator

from sporo_insight._runs.run import Run

_ROWS = 10_000


def as_text(cell: str) -> str:
    """A spreadsheet would run text that opens like a formula, so such text gets a quote before it."""
    cell = cell.encode(errors="replace").decode()
    return f"'{cell}" if cell.startswith(("\t", "\r", "\n")) or cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def csv_pieces(runs: Iterable[Run], is_wanted: Callable[[str], object]) -> Iterator[str]:
    """Every point of the wanted tags, neither thinned nor smoothed."""
    yield "run,tag,step,wall_time,value\r\n"
    for run in runs:
        for tag, curve in sorted(run.curves.items()):
            names = as_text(run.name), as_text(tag)
            for start in range(0, len(curve) if is_wanted(tag) else 0, _ROWS):
                part, text = curve.select(slice(start, start + _ROWS)), io.StringIO()
                rows = zip(part.steps.tolist(), part.times.tolist(), map(str, part.values), strict=True)
                csv.writer(text).writerows(names + row for row in rows)
                yield text.getvalue()
