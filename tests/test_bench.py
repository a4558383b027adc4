"""The benchmark runs, misses no op of the tests, and does not count a run that failed or gave other results."""

import argparse
import json
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest
import tiny_llamas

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


@pytest.mark.slow
def test_the_table_of_tokens_shows_what_each_kind_of_weight_costs(tmp_path):
    tiny_llamas.add_tokenizer(tiny_llamas.write_model(tmp_path))
    options = ["--models", tmp_path, "--llama-cpp", tmp_path, "--peers", "--threads", "1", "--rounds", "1"]
    output = subprocess.check_output(
        [sys.executable, BENCH, "--tables", "tokens", *options, "--seconds", "0.01"], text=True
    )
    assert "there is no llama-bench" in output and output.count("new lengths") == 3
    for table in output.split("## ")[2:]:
        rows = [[cell.strip() for cell in line.split("|")] for line in table.splitlines() if line.startswith("|")]
        divergences = {row[1]: row[rows[0].index("KL, nats")] for row in rows}
        assert float(divergences["sporo bfloat16"]) < 0.01 < float(divergences["sporo int4"]) < 1


# The recorder must be at work before the op tests are imported, so this runs in a process of its own.
PLAN = """
import json
from every_op import counterparts, rows
from every_op.calls import Call, public_names

plan = rows.plan(lambda name, family: True)
calls = [call for row in plan.rows if isinstance(call := row.make("small"), Call)]
print(json.dumps({
    "counterparts": {call.name: counterparts.path_of(call.name) for call in calls},
    "written": sorted(plan.also_covered),
    "skipped": plan.skipped,
    "large": [str(row.make("large")) for row in plan.rows if row.name in ("ops.softmax", "nn.Dense", "ops.mm")],
    "unknown": sorted(counterparts.SPECIAL.keys() - public_names().keys()),
}))
"""


@pytest.fixture(scope="module")
def plan():
    return json.loads(subprocess.check_output([sys.executable, "-c", PLAN], cwd=BENCH))


def test_each_name_that_the_op_tests_call_is_timed_or_has_a_reason(plan):
    """If this fails, tell every_op/growth.py how the inputs grow, or give every_op/counterparts.py the reason."""
    timed = {*plan["counterparts"], *plan["written"]}
    stuck = {call: why for call, why in plan["skipped"].items() if why.startswith("it cannot be made larger")}
    assert {call: why for call, why in stuck.items() if call.partition("(")[0] not in timed} == {}
    assert plan["unknown"] == []


def test_rows_come_from_each_kind_of_table(plan):
    wanted = {
        "ops.erfinv": "erfinv",
        "ops.floor_mod": "remainder",
        "ops.rfft": "fft.rfft",
        "Tensor.sum_to_size": "Tensor.sum_to_size",
        "nn.Dense": "nn.Linear",
        "nn.HuberLoss": "nn.HuberLoss",
        "mint.nn.functional.normalize": "F.normalize",
    }
    assert {name: plan["counterparts"].get(name) for name in wanted} == wanted


def test_inputs_and_size_arguments_grow_together_and_both_end_axes_are_timed(plan):
    wanted = ["ops.softmax(<132x88x88>, 0)", "ops.softmax(<132x88x88>, -1)", "ops.mm(<213x284>, <284x355>)"]
    assert {*wanted, "nn.Dense(328, 410)(<246x328>)"} <= set(plan["large"])


def test_the_means_of_every_op_leave_out_rows_that_disagree(monkeypatch):
    monkeypatch.syspath_prepend(BENCH)
    row = {"family": "sums", "size": "large", "dtype": "float32", "gradient": False, "threads": 1, "theirs": 1.0}
    results = [
        row | {"call": call, "ours": 1 / speed, "speed": speed, "status": status, "note": "7 for 8"}
        for call, speed, status in [("slow()", 0.5, "ok"), ("fast()", 8.0, "ok"), ("wrong()", 99.0, "disagrees")]
    ]
    options = argparse.Namespace(worst=1, sizes=["large"], ops="", families=[], gradient=None, dtypes=["float32"])
    text = " ".join("\n".join(import_module("every_op.table").paragraphs(results, {}, options)).split())
    assert "| all | 2.00 | 1 of 2 | | 0 of 0 |" in text
    assert "| 0.50 | `slow()` |" in text and "fast()" not in text
    assert "The results disagree: - `wrong()`, float32, 1 thread: 7 for 8" in text
