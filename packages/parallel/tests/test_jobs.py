"""Real ranks over MPI. The checks are in `jobs/`."""

import os
import re
import subprocess
import sys

import pytest
from parallel_kit import launch, run_job, script

FOUR = pytest.param(4, marks=pytest.mark.slow)


@pytest.mark.parametrize("ranks", [2, FOUR])
@pytest.mark.parametrize("job", ["collectives", "data_parallel", "planned"])
def test_job(job, ranks, tmp_path):
    run_job(tmp_path, job, ranks=ranks)


def test_a_mesh_of_two_axes(tmp_path):
    checks = ["check_strategies_of_operators", "check_a_pipeline_with_tied_weights_dropout_and_loss_scaling"]
    run_job(tmp_path, "planned", *checks, ranks=4)


@pytest.mark.parametrize(("first", "second"), [(4, 2), pytest.param(2, 4, marks=pytest.mark.slow)])
def test_checkpoints_load_under_any_layout_and_size(first, second, tmp_path):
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


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_each_of_two_ranks_needs_under_65_percent_of_the_memory_of_one(tmp_path):
    program = script(tmp_path, WIDE)
    alone = subprocess.check_output([sys.executable, program, "1024GB"], text=True, env=os.environ)
    done = launch(tmp_path, program, "0.32GB")
    (loss, peak), *ranks = (map(float, each) for each in re.findall(r"result (\S+) (\d+)", alone + done.stdout))
    assert len(ranks) == 2, done.stderr
    for their_loss, their_peak in ranks:
        assert their_loss == pytest.approx(loss, abs=1e-4)
        assert their_peak < 0.65 * peak
