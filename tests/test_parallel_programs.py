"""Jobs of two ranks that need the other packages too: the examples, summaries and the benchmark."""

import os
import re
import subprocess
import sys
from pathlib import Path

import cuda_rig
import pytest
from parallel_kit import launch, run_job, script

import sporo as ms

ROOT = Path(__file__).parents[1]


def accuracy_of(done):
    assert done.returncode == 0, done.stderr
    first, second = re.findall(r"Test accuracy: ([\d.]+)%", done.stdout)
    assert first == second
    return float(first)


def test_the_data_parallel_example(tmp_path):
    assert accuracy_of(launch(tmp_path, ROOT / "examples/data_parallel.py", "--epochs=2", "--split-optimizer")) >= 92
    assert sorted(os.listdir(tmp_path / "checkpoints")) == ["digits-1_63.ckpt", "digits-2_63.ckpt"]


@pytest.mark.slow
def test_the_auto_parallel_example(tmp_path):
    done = launch(tmp_path, ROOT / "examples/auto_parallel.py", "--steps=15")
    assert accuracy_of(done) >= 95
    assert "Plan for 2 devices: tensor parallel" in done.stdout
    assert ms.load_checkpoint(tmp_path / "wide.ckpt")["1.weight"].shape == (2048, 2048)


@pytest.mark.gpu
def test_training_on_two_gpus(tmp_path):
    """The parallel package's own tests of NCCL are slow ones."""
    cuda_rig.require_tools()
    run_job(tmp_path, "data_parallel", "check_a_loop_by_hand", ON_GPU="1")


RECORDING = """
    import numpy as np
    import sporo as ms
    from sporo import communication, nn, ops

    communication.init()
    rank, x = communication.get_rank(), np.ones((4, 8), np.float32)
    for mode, graph in [("data_parallel", 0), ("data_parallel", 1), ("semi_auto_parallel", 0)]:
        ms.set_context(mode=graph)
        ms.set_auto_parallel_context(parallel_mode=mode, enable_parallel_optimizer=True)
        net = nn.Dense(8, 8).shard(None, parameter_plan={"weight": (2, 1)})
        model = ms.Model(net, nn.MSELoss(), nn.Adam(net.trainable_params()), metrics={"mse"})
        collector = ms.SummaryCollector(f"{mode}{graph}", collect_freq=1)
        model.fit(1, [(x, x), (x, x), (x * np.nan, x), (x, x)], [(x, x)], callbacks=[collector])
    for folder in ("shared", f"rank{rank}"):
        with ms.SummaryRecord(folder) as record:
            ops.Barrier()()
            record.add_value("scalar", f"from rank {rank}", 1.0)
            record.record(1)
"""


def test_only_the_lowest_rank_records_in_a_shared_folder(tmp_path):
    done = launch(tmp_path, script(tmp_path, RECORDING))
    assert done.returncode == 0, done.stderr
    files = {path.parent.name: path.read_bytes() for path in tmp_path.glob("*/*tfevents*")}
    assert len(files) == len(list(tmp_path.glob("*/*tfevents*"))) == 6
    assert all(b"first_nan" in content for name, content in files.items() if "parallel" in name)
    assert [b"from rank 0" in files["shared"], b"from rank 1" in files["rank1"]] == [True, True]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2, reason="it needs two cores of Linux")
def test_the_benchmark_runs():
    options = ["--workload=lenet", "--rounds=1", "--seconds=0.01", "--peers"]
    output = subprocess.check_output([sys.executable, ROOT / "tools/bench/data_parallel.py", *options], text=True)
    assert len(re.findall(r"\| sporo, \w+ \|.* [\d.]+x \|", output)) == 2
