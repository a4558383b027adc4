"""The memory of a job that loads, trains, saves and restores a model which no rank holds whole."""

import re
import subprocess
import sys

import pytest
from parallel_kit import launch, script

PROGRAM = """
    import re, sys
    import numpy as np
    import sporo as ms
    from sporo import communication, nn

    how, net = sys.argv[1], nn.SequentialCell([nn.Dense(2048, 2048, activation="tanh") for _ in range(24)])
    if how == "prepare":
        sys.exit(ms.save_checkpoint(net, "start.safetensors"))
    communication.init()
    ms.set_context(mode=ms.GRAPH_MODE, max_device_memory="0.4GB" if how == "planned" else "1024GB")
    ms.set_auto_parallel_context(parallel_mode="auto_parallel", full_batch=True)
    if how == "level3":
        split = {"enable_parallel_optimizer": True, "parallel_optimizer_config": {"optimizer_level": "level3"}}
        ms.set_auto_parallel_context(parallel_mode="semi_auto_parallel", **split)
    ms.load_param_into_net(net, ms.load_checkpoint("start.safetensors"))
    model = ms.Model(net, nn.MSELoss(), nn.Adam(net.trainable_params(), 1e-5))
    rows, steps = [tuple(np.random.default_rng(0).normal(size=(2, 64, 2048)).astype(np.float32))], []
    counter = ms.LambdaCallback(on_train_step_end=steps.append)
    callbacks = [counter, ms.BackupAndRestore("backup", delete_checkpoint=sys.argv[2] == "2")]
    if sys.argv[2] == "2":
        callbacks.append(ms.ModelCheckpoint("net", "saved", ms.CheckpointConfig(async_save=True, saved_network=net)))
    model.train(int(sys.argv[2]), rows, callbacks)
    assert len(steps) == 1
    ms.save_checkpoint(net, "end.safetensors")
    ms.load_checkpoint("end.safetensors", net)
    loss = float(model.train_network(*map(ms.Tensor, rows[0])))
    print("result", loss, re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize("how", ["planned", "level3"])
def test_each_of_four_ranks_needs_under_40_percent_of_the_memory_of_one(how, tmp_path):
    def alone(*arguments):
        return subprocess.check_output([sys.executable, program, *arguments], cwd=tmp_path, text=True)

    program = script(tmp_path, PROGRAM)
    alone("prepare")
    expected = [alone("alone", epochs) for epochs in "12"]  # the second run goes on from the backup of the first
    for epochs, output in zip("12", expected, strict=True):
        done = launch(tmp_path, program, how, epochs, ranks=4)
        (loss, peak), *ranks = (
            tuple(map(float, each)) for each in re.findall(r"result (.+) (.+)", output + done.stdout)
        )
        print(peak, ranks)
        assert len(ranks) == 4, done.stderr
        for their_loss, their_peak in ranks:
            assert their_loss == pytest.approx(loss, rel=1e-5)
            assert their_peak < 0.4 * peak
