"""The options of the table, its worker processes, and its report."""

import argparse
import csv
import json
import operator
import os
import re
import statistics
import subprocess
import sys
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from frameworks import Unavailable
from report import table

SIZES, DTYPES = ["large", "small"], ["float32", "bfloat16", "int32"]
FLOOR = 0.7  # of PyTorch's speed: no row should be below it
COLUMNS = [
    "speed",
    "family",
    "name",
    "size",
    "dtype",
    "gradient",
    "threads",
    "ours",
    "theirs",
    "status",
    "call",
    "note",
]
Result = dict[str, Any]  # those columns, with times in seconds


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the table every-op").add_argument
    add("--ops", type=pattern, default="", metavar="REGEX", help=r"only names that match, such as 'sort|ops\.sum$'")
    add("--families", nargs="+", default=[], metavar="FAMILY", help="only these, as the report names them")
    add("--sizes", nargs="+", choices=SIZES, default=SIZES)
    add("--dtypes", nargs="+", choices=DTYPES, default=DTYPES)
    add("--gradient", choices=["with", "without"], help="only such rows (default: both)")
    add("--exact-threads", action="store_true", help="only on --threads threads (default: on one too)")
    add("--clock", choices=["wall", "cpu"], default="wall", help="cpu suits a busy machine, and needs --threads 1")
    add("--quick", action="store_true", help="fewer and shorter turns")
    add("--turns", type=int, default=0, help="for each framework on each row (default: 3, or 2 with --quick)")
    add("--worst", type=int, default=60, help="how many rows to print (default: 60)")
    add("--csv", type=Path, help="a file for all rows")


def pattern(text: str) -> str:
    try:
        return re.compile(text).pattern
    except re.error as error:
        raise argparse.ArgumentTypeError(f"{text!r} is no regular expression: {error}") from error


def torch_path(python: str) -> list[str]:
    """Where that Python finds packages. Both frameworks load in one process, so its version must be this one's."""
    code = "import json, site, sys; print(json.dumps([sys.implementation.cache_tag, site.getsitepackages()]))"
    tag, folders = json.loads(subprocess.check_output([python, "-c", code]))
    if tag != sys.implementation.cache_tag:
        raise Unavailable(f"{python} is {tag}, but sporo runs in {sys.implementation.cache_tag}")
    return folders


def measure(options: argparse.Namespace, python: str) -> tuple[list[Result], dict[str, Any]]:
    """Every result, and what else the workers said."""
    results, facts = [], {}
    chosen = {name: getattr(options, name) for name in ("ops", "families", "dtypes", "clock", "quick", "turns")}
    chosen["gradients"] = {"with": [True], "without": [False], None: [False, True]}[options.gradient]
    chosen["torch_path"] = torch_path(python)
    for threads in [options.threads] if options.exact_threads else sorted({1, options.threads}):
        # Neither framework divides a small input among threads.
        sizes = [size for size in options.sizes if size == "large" or not results]
        counts = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(threads))
        command = [sys.executable, "-m", "every_op.worker", json.dumps(chosen | {"threads": threads, "sizes": sizes})]
        folder = Path(__file__).parents[1]
        with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=folder, env=os.environ | counts) as worker:
            for reply in map(json.loads, worker.stdout):
                results += [reply.pop("result")] if "result" in reply else []
                facts = reply | facts
        if worker.returncode:
            last = f" after {results[-1]['call']}" if results else ""
            facts["error"] = f"The worker ended with status {worker.returncode}{last}, so rows are missing."
    for result in results:
        if "ours" in result:
            result["speed"] = result["theirs"] / result["ours"]
    return sorted(results, key=lambda result: result.get("speed", float("inf"))), facts


def write_csv(results: list[Result], path: Path) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, COLUMNS)
        writer.writeheader()
        writer.writerows(results)


def summary(timed: list[Result], heading: str, group: Callable[[Result], str]) -> str:
    """For each group: the geometric mean of the speeds at each size, and how many are below the floor."""
    lines = []
    for name in sorted({group(result) for result in timed}):
        members, cells = [result for result in timed if group(result) == name], []
        for size in SIZES:
            speeds = [result["speed"] for result in members if result["size"] == size]
            cells.append(f"{statistics.geometric_mean(speeds):.2f}" if speeds else "")
            cells.append(f"{sum(speed < FLOOR for speed in speeds)} of {len(speeds)}")
        lines.append([name, *cells])
    return table([heading, *(text for size in SIZES for text in (size, f"below {FLOOR}"))], lines)


def variant(result: Result) -> str:
    threads = f"{result['threads']} thread{'s' * (result['threads'] > 1)}"
    return f"{result['dtype']}{' with gradient' * result['gradient']}, {threads}"


def worst(timed: list[Result]) -> str:
    lines = [
        [f"{each['speed']:.2f}", f"`{each['call']}`", each["size"], variant(each)]
        + [f"{each[side] * 1e6:,.1f}" for side in ("ours", "theirs")]
        for each in timed
    ]
    return table(["speed", "call", "size", "variant", "sporo, us", "PyTorch, us"], lines)


def listed(title: str, lines: list[str]) -> str:
    return "\n".join([f"{title}:\n", *(f"- {line}" for line in lines)]) if lines else ""


def by_reason(reasons: dict[str, str]) -> list[str]:
    groups: dict[str, list[str]] = {}
    for name, reason in reasons.items():
        groups.setdefault(reason or "NO REASON IS KNOWN", []).append(f"`{name}`")
    return [f"{reason}: {', '.join(names)}" for reason, names in sorted(groups.items())]


def slowed_by_threads(timed: list[Result]) -> str:
    """On a busy machine threads wait for each other, PyTorch's above all, which would flatter sporo."""
    key = operator.itemgetter("call", "size", "dtype", "gradient")
    alone = {key(result): result for result in timed if result["threads"] == 1}
    pairs = [(result, alone[key(result)]) for result in timed if result["threads"] > 1 and key(result) in alone]
    ours, theirs = (sum(several[side] > 2 * one[side] for several, one in pairs) for side in ("ours", "theirs"))
    counts = f"{ours} of {len(pairs)} rows in sporo and {theirs} in PyTorch take over twice as long on several threads"
    return f"{counts} as on one. If many do, the machine is too busy for these figures." if pairs else ""


def paragraphs(results: list[Result], facts: dict[str, Any], options: argparse.Namespace) -> list[str]:
    """The report. Only rows whose results agree count."""
    timed = [result for result in results if result["status"] == "ok"]
    counts = ", ".join(f"{count} {status}" for status, count in Counter(each["status"] for each in results).items())
    parts = [
        facts.get("error", ""),
        f"Speed as a multiple of that of PyTorch {facts.get('version', '')}. Rows: {counts or 'none'}.",
    ]
    if timed:
        parts += [slowed_by_threads(timed), summary(timed, "rows", lambda _: "all"), summary(timed, "variant", variant)]
        parts += [summary(timed, "family", lambda result: result["family"]), worst(timed[: options.worst])]
    for status, title in (("disagrees", "The results disagree"), ("fails", "These fail")):
        lines = [f"`{each['call']}`, {variant(each)}: {each['note']}" for each in results if each["status"] == status]
        parts.append(listed(title, sorted(lines)))
    # Other dtypes and gradients are often missing from PyTorch. The CSV has those.
    plain = [each for each in results if each["dtype"] == "float32" and not each["gradient"]]
    left_out = {
        each["call"]: each["note"]
        for each in plain
        if each["status"] == "left out" and each["size"] == options.sizes[0]
    }
    parts.append(listed("Calls with no row", by_reason(facts.get("skipped", {}) | left_out)))
    is_whole = not (options.ops or options.families or options.gradient == "with") and "float32" in options.dtypes
    return [*parts, listed("Public names with no row", by_reason(facts.get("uncovered", {}) if is_whole else {}))]
