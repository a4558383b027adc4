"""Real ranks over MPI. The checks are in `jobs/`."""

import re
import subprocess
import sys

import pytest
from parallel_kit import launch, run_job, script

QUICKEST = ["check_semi_auto", "check_auto_under_a_memory_cap", "check_a_step_by_hand", "check_pipelines"]
slow = pytest.mark.slow


@pytest.mark.parametrize(
    ("job", "ranks", "checks"),
    [
        ("collectives", 2, []),
        ("data_parallel", 2, []),
        ("planned", 2, QUICKEST),
        ("planned", 4, ["check_a_pipeline_with_tied_weights_dropout_and_loss_scaling"]),
        ("planned", 2, ["check_a_pipeline_adds_up_halves_in_float32"]),
        ("language_models", 2, ["check_sharded_data_parallelism"]),
        ("checkpoints", 2, []),
        ("replicas", 2, []),
        pytest.param("planned", 2, [], marks=slow),
        pytest.param("language_models", 4, [], marks=slow),
        *[pytest.param(job, 4, [], marks=slow) for job in ("collectives", "data_parallel", "planned", "replicas")],
    ],
)
def test_job(job, ranks, checks, tmp_path):
    run_job(tmp_path, job, *checks, ranks=ranks)


@slow
@pytest.mark.parametrize(("first", "second"), [(4, 2), (2, 4)])
def test_checkpoints_load_in_a_job_of_another_size(first, second, tmp_path):
    run_job(tmp_path, "checkpoints", "check_saving", ranks=first)
    run_job(tmp_path, "checkpoints", ranks=second)


WIDE = """
    import re, sys
    import numpy as np
    import sporo as ms
    from sporo import communication, nn

    communication.init()
    ms.set_seed(0)
    ms.set_context(mode=ms.GRAPH_MODE, max_device_memory=sys.argv[1])
    ms.set_auto_parallel_context(parallel_mode="auto_parallel", full_batch=True)
    net = nn.SequentialCell([nn.Dense(3072, 3072, activation="tanh") for _ in range(4)])
    model = ms.Model(net, nn.MSELoss(), nn.Adam(net.trainable_params(), 1e-4), metrics={"mse"})
    rows = np.random.default_rng(0).normal(size=(2, 64, 3072)).astype(np.float32)
    model.train(2, [tuple(rows)])
    peak = re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]
    print("result", model.eval([tuple(rows)])["mse"], peak)
"""


@slow
@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_each_of_two_ranks_needs_under_65_percent_of_the_memory_of_one(tmp_path):
    program = script(tmp_path, WIDE)
    alone = subprocess.check_output([sys.executable, program, "1024GB"], text=True)
    done = launch(tmp_path, program, "0.32GB")
    (loss, peak), *ranks = (map(float, each) for each in re.findall(r"result (\S+) (\d+)", alone + done.stdout))
    assert len(ranks) == 2, done.stderr
    for their_loss, their_peak in ranks:
        assert their_loss == pytest.approx(loss, rel=1e-5)
        assert their_peak < 0.65 * peak
