"""Which runs repeat one another, and which settings matter."""

import dataclasses
import itertools

import numpy as np
import pytest

from sporo_insight._runs.settings import influences, repeats, varying_settings


@dataclasses.dataclass
class Run:
    name: str
    lineage: dict


@pytest.mark.parametrize(
    ("names", "lineages", "sizes"),
    [
        ("lr_0.1 lr_0.01 lr_0.001", [{}], {"lr_0.1": 1, "lr_0.01": 1, "lr_0.001": 1}),
        ("lr_0.1 lr_0.01 lr_1e-3 lr_1e-4", [{"a": 1}], {"lr_0.1": 1, "lr_0.01": 1, "lr_1e-3": 1, "lr_1e-4": 1}),
        ("width_64 width_128", [{}], {"width_64": 1, "width_128": 1}),
        (
            "noise_10 noise_20 depth/1 depth/2",
            [{"seed": 7}],
            {"noise_10": 1, "noise_20": 1, "depth/1": 1, "depth/2": 1},
        ),
        ("rank_4 rank_8", [{}], {"rank_4": 1, "rank_8": 1}),
        ("job/rank_0 job/rank_1", [{}], {"job/rank": 2}),
        ("lr_0.1_seed1 lr_0.1_seed2 lr_0.01_seed1", [{}], {"lr_0.1": 2, "lr_0.01_seed1": 1}),
        ("seed=1/wide seed=2/wide", [{}], {"wide": 2}),
        ("base-1 base-2", [{"lr": 1, "seed": 1}, {"lr": 1.0, "seed": 2}], {"base": 2}),
        ("run1 run2 run3", [{"lr": 1}, {"lr": 1}, {"lr": 2}], {"like run2": 2, "run3": 1}),
        ("net/20270102-120000 net/20270102-130000", [{}], {"net": 2}),
    ],
)
def test_only_repeats_are_grouped_by_name(names, lineages, sizes):
    runs = list(map(Run, names.split(), itertools.cycle(lineages)))
    assert {name: len(each) for name, each in repeats(runs).items()} == sizes


def test_a_setting_that_only_some_runs_have_differs():
    runs = [Run("a", {"width": 64, "momentum": 0.9}), Run("b", {"width": 64.0}), Run("c", {})]
    assert varying_settings(runs) == ["momentum"]


@pytest.mark.parametrize("seed", range(5))
def test_a_settings_share_is_the_adjusted_r_squared_of_the_ranks(seed):
    grid = [{"rate": a, "kind": b, "seed": c} for a in (0.1, 0.01, 0.001) for b in "xy" for c in range(3)]
    noise = np.random.default_rng(seed).normal(0, 0.3, len(grid))
    scores = np.array([3.0 * (each["rate"] == 0.01) + (each["kind"] == "y") for each in grid]) + noise
    found, ranks = influences(grid, scores, ["seed", "kind", "rate"]), scores.argsort().argsort()
    assert [(each.setting, set(each.best)) for each in found[:2]] == [("rate", {0.01}), ("kind", {"y"})]
    for name, share, _ in found:
        design = np.array([[each[name] == value for value in {one[name] for one in grid}] for each in grid], float)
        residual = np.linalg.lstsq(design, ranks)[1][0]
        expected = 1 - residual / (len(grid) - design.shape[1]) / ranks.var(ddof=1)
        assert share == pytest.approx(max(expected, 0))


def test_a_random_search_finds_the_setting_that_has_a_best_range():
    draws = np.random.default_rng(0).uniform(size=(60, 2))
    trials = [{"rate": rate, "noise": noise, "name": str(rate)} for rate, noise in draws.tolist()]
    scores = np.where(draws[:, 0] > 0.97, -np.inf, -abs(draws[:, 0] - 0.5))
    rate, noise = influences(trials, scores, ["name", "noise", "rate"])
    assert (rate.setting, rate.share > 0.7, noise.share < 0.15) == ("rate", True, True)
    assert min(rate.best) < 0.5 < max(rate.best)
