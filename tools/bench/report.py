"""Turns measured entries into Markdown tables."""

import math
from collections.abc import Callable

from race import Entry

Columns = dict[str, Callable[[Entry], str]]  # by heading


def check_losses(entries: list[Entry], tolerance: float) -> str:
    """Disqualify each entry whose first losses are not those of the first peer. Returns a line on the outcome."""
    finished = [entry for entry in entries if not entry.error]
    if len(finished) < 2:
        return "The losses were not checked: that takes two runs."
    reference = next((entry for entry in finished if entry.framework != "sporo"), finished[0])
    for entry in finished:
        pairs = zip(entry.losses, reference.losses, strict=True)
        if not all(math.isclose(found, expected, rel_tol=tolerance) for found, expected in pairs):
            entry.error = f"its losses disagree: {numbers(entry.losses)}"
    return f"First losses of {reference.row}: {numbers(reference.losses)}. Every row above agrees to {tolerance:.1%}."


def numbers(values: list[float]) -> str:
    return ", ".join(f"{value:.4f}" for value in values)


def fastest_variants(entries: list[Entry]) -> list[Entry]:
    best: dict[str, Entry] = {}
    for entry in entries:
        if not entry.error:
            best[entry.row] = min(best.get(entry.row, entry), entry, key=lambda each: each.median)
    return list(best.values())


def ranking(entries: list[Entry], columns: Columns) -> str:
    """A table of the fastest variant of each row."""
    best = fastest_variants(entries)
    fastest_peer = min((entry.median for entry in best if entry.framework != "sporo"), default=None)
    rows = [
        [
            entry.row,
            entry.version,
            entry.variant,
            f"{fastest_peer / entry.median:.2f}x" if fastest_peer else "no peer ran",
            *[cell(entry) for cell in columns.values()],
        ]
        for entry in best
    ]
    return table(["framework", "version", "variant", "speed / fastest peer's", *columns], rows)


def gpu_ratios(full: list[Entry], mixed: list[Entry]) -> str:
    """What the aims on a GPU are stated in."""
    slow, fast = ({entry.row: entry.median for entry in fastest_variants(each)} for each in (full, mixed))
    compiled = [seconds for row, seconds in fast.items() if "compiled" in row]
    pairs = {
        "sporo over PyTorch eager, float32": (slow.get("PyTorch eager"), slow.get("sporo")),
        "sporo over PyTorch eager, mixed": (fast.get("PyTorch eager"), fast.get("sporo")),
        "sporo over the faster torch.compile, mixed": (min(compiled, default=None), fast.get("sporo")),
        "sporo's O2 over its O0": (slow.get("sporo"), fast.get("sporo")),
    }
    return ratios(pairs)


def mixed_ratios(full: list[Entry], mixed: list[Entry]) -> str:
    """On a CPU, where one table has both precisions."""
    ours = next((entry.median for entry in fastest_variants(full) if entry.row == "sporo"), None)
    peer = min((entry.median for entry in fastest_variants(full) if entry.framework != "sporo"), default=None)
    pairs = {
        f"{each.row} over its O0": (ours, each.median) for each in fastest_variants(mixed) if each.framework == "sporo"
    }
    return ratios(pairs | {"sporo over the fastest peer, float32": (peer, ours)})


def ratios(pairs: dict[str, tuple[float | None, float | None]]) -> str:
    return "\n".join(f"- {label}: {f'{a / b:.2f}x' if a and b else 'not measured'}" for label, (a, b) in pairs.items())


TIMES: Columns = {
    "median, ms": lambda entry: f"{entry.median * 1e3:.3f}",
    "range": lambda entry: f"{min(entry.times) * 1e3:.3f} to {max(entry.times) * 1e3:.3f}",
}
RATES: Columns = {
    "rows a second": lambda entry: f"{1 / entry.median:,.0f}",
    "range": lambda entry: f"{1 / max(entry.times):,.0f} to {1 / min(entry.times):,.0f}",
}


STREAMS: Columns = {
    **TIMES,
    "first 11 calls, s": lambda entry: f"{entry.first_step:.2f}",
    "traces": lambda entry: str(entry.traces or ""),
}


def step_columns(flops: int, peak: float | None) -> Columns:
    share: Columns = {"of matmul peak": lambda entry: f"{flops / entry.median / peak:.0%}"} if peak else {}
    return {
        **TIMES,
        "GFLOP/s": lambda entry: f"{flops / entry.median / 1e9:.0f}",
        **share,
        "first step, s": lambda entry: f"{entry.first_step:.2f}",
        "peak MiB": lambda entry: f"{entry.memory / 2**20:.0f}",
    }


def overhead(pairs: dict[str, list[Entry]]) -> str:
    """A table of sporo's cost beside PyTorch's, in microseconds."""
    rows = []
    for label, (ours, theirs) in pairs.items():
        cells = ["failed" if entry.error else f"{entry.median * 1e6:.2f}" for entry in (ours, theirs)]
        rows.append([label, *cells, "" if ours.error or theirs.error else f"{ours.median / theirs.median:.2f}x"])
    return table(["op", "sporo, us", "PyTorch, us", "cost / PyTorch's"], rows)


def failures(entries: list[Entry]) -> str:
    lines = [f"- Not counted: {entry.row} ({entry.variant}): {entry.error}" for entry in entries if entry.error]
    return "\n".join(dict.fromkeys(lines))


def table(header: list[str], rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = [header, ["-" * width for width in widths], *rows]
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)
