"""The benchmark runs, and does not count a run that failed or trained differently."""

import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

BENCH = Path(__file__).parents[1] / "tools/bench"

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmark needs Linux")


def test_sporo_runs_and_a_broken_peer_is_reported(tmp_path):
    python = tmp_path / "jax/bin/python"
    python.parent.mkdir(parents=True)
    python.write_text("#!/bin/sh\necho 'ERROR: no such package' >&2; exit 3\n")
    python.chmod(0o755)
    options = ["--peers", "jax", "--envs", tmp_path, "--threads", "1", "--rounds", "1", "--seconds", "0.01"]
    output = subprocess.check_output(
        [sys.executable, BENCH, "--tables", "lenet", "mlp", "startup", *options], text=True
    )
    assert output.count("| sporo PyNative") == output.count("agrees to") == 2
    assert output.count("could not be installed: exit status 3: ERROR: no such package") == 3


def test_the_ratio_is_to_the_fastest_peer_whose_losses_agree(monkeypatch):
    monkeypatch.syspath_prepend(BENCH)
    report, entry = import_module("report"), import_module("race").Entry
    entries = [
        entry("sporo", "sporo", "jit", [], losses=[2.0, 1.0], times=[1.0]),
        entry("torch", "PyTorch", "slow", [], losses=[2.0, 1.0001], times=[5.0]),
        entry("torch", "PyTorch", "fast", [], losses=[2.0, 1.0], times=[2.0, 3.0, 9.0]),
        entry("jax", "JAX", "jit", [], losses=[2.0, 1.01], times=[0.1]),
    ]
    report.check_losses(entries, 1e-3)
    rows = [
        [cell.strip() for cell in line.split("|")] for line in report.ranking(entries, report.TIMES).splitlines()[2:]
    ]
    assert [(row[1], row[3], row[4]) for row in rows] == [("sporo", "jit", "3.00x"), ("PyTorch", "fast", "1.00x")]
    assert report.failures(entries) == "- Not counted: JAX (jit): its losses disagree: 2.0000, 1.0100"
