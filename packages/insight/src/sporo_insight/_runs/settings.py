"""Comparing how runs were set up: what differs, which runs repeat one another, and what matters."""

import re
import sys
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from sporo_insight._events.items import Array
from sporo_insight._runs.run import Run

FEWEST_RUNS = 4  # with fewer, any setting seems to explain everything
_RANGES = 5
_INCIDENTAL = ("steps_per_epoch", "eval_data", "eval_steps", "parameters")  # these follow from other settings
_REPEAT = re.compile(r"[-_./ ,]?(?<![a-z])(seed|fold|rep|repeat)[-_= ]?\d+(?!\.?\d)", re.IGNORECASE)
_COUNTER = re.compile(r"(?:(?<=run)|(?<=trial)|(?<=try)|(?<=version))[-_= ]?\d+$|[-_/]\d{8}[-_]\d{6}$", re.IGNORECASE)
_RANK = re.compile(r"(?<=rank)[-_= ]?(\d+)$")


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) <= sys.float_info.max


def spelled(value: Any) -> str:
    """A setting as text, which two values share only if they are the same. TensorBoard keeps 64 as 64.0."""
    return "" if value is None else str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def varying_settings(runs: Sequence[Run]) -> list[str]:
    """Those that differ among the runs that noted any. A setting that only some of them have differs too."""
    lineages = [run.lineage for run in runs if run.lineage]
    names = dict.fromkeys(name for each in lineages for name in each if name not in _INCIDENTAL)
    return [name for name in names if len({spelled(each.get(name)) for each in lineages}) > 1]


def repeats(runs: Sequence[Run]) -> dict[str, list[Run]]:
    """The runs whose names show them to repeat one experiment, under what the names have in common.

    A seed in the name shows that. A counter, as in run3, does unless the settings differ.
    """
    found = defaultdict(list)
    has_ranks = any((rank := _RANK.search(run.name)) and not int(rank[1]) for run in runs)  # LoRA has no rank 0
    for run in runs:
        stem, settings = _REPEAT.sub("", run.name), None
        if stem == run.name:
            # Any other final number may be a setting, as in width_64, even one that the run has not noted.
            own_seed = re.compile(rf"(^|[-_/ ]){re.escape(spelled(run.lineage.get('seed')))}$")
            stems = (each.sub("", stem) for each in (_COUNTER, own_seed, *[_RANK] * has_ranks))
            stem = min(stems, key=len)
            noted = [name for name in sorted(run.lineage) if not re.search("seed|^eval_", name)]
            settings = tuple((name, spelled(run.lineage[name])) for name in noted)
        found[stem.strip("-_./ ,"), settings].append(run)
    uses = Counter(stem for stem, _ in found)
    return {
        each[0].name if len(each) == 1 else stem if stem and uses[stem] == 1 else f"like {each[-1].name}": each
        for (stem, _), each in found.items()
    }


class Influence(NamedTuple):
    setting: str
    share: float  # from 0 to 1
    best: list[Any]  # the values that it has in the group of runs that does best


def influences(lineages: Sequence[dict[str, Any]], scores: Array, names: Sequence[str]) -> list[Influence]:
    """How much of the runs' order by score each setting explains alone, the largest share first.

    The runs are grouped by the setting. The share is the part of the variance of their ranks that lies between the
    groups, less the part that chance would give: an adjusted R squared. Ranks keep one diverged run from deciding all.
    """
    ranks, found = _ranks(scores), []
    for name in names:
        values = [each.get(name) for each in lineages]
        groups = _groups(values)
        sizes = np.bincount(groups)
        if 1 < len(sizes) < len(ranks) and ranks.var():
            means = np.bincount(groups, ranks) / sizes
            unexplained = ((ranks - means[groups]) ** 2).sum() / (len(ranks) - len(sizes))
            best = [value for value, group in zip(values, groups, strict=True) if group == means.argmax()]
            found.append(Influence(name, max(1 - unexplained / ranks.var(ddof=1), 0), best))
    return sorted(found, key=lambda each: -each.share)


def _ranks(values: Array) -> Array:
    """From 0. Equal values share the mean of their places."""
    ordered = np.sort(values)
    return (ordered.searchsorted(values) + ordered.searchsorted(values, "right") - 1) / 2


def _groups(values: list[Any]) -> Array:
    """A group number for each run. Numbers that seldom repeat, as in a random search, are cut into a few ranges."""
    keys = np.array(list(map(spelled, values)), object)
    is_numeric = np.array(list(map(is_number, values)))
    if is_numeric.any() and 2 * len(set(keys)) > len(keys):
        numbers = np.array([each for each in values if is_number(each)], np.float64)
        ranges = min(max(len(numbers) // 4, 2), _RANGES)
        keys[is_numeric] = [f"range {each}" for each in (_ranks(numbers) + 0.5) * ranges // len(numbers)]
    return np.unique(keys, return_inverse=True)[1]
