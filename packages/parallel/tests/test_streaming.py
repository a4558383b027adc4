"""A job that loads, trains, saves and restores a language model which no rank holds whole."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from parallel_kit import launch, script
from safetensors.numpy import load_file

DECODER = str(Path(__file__).with_name("jobs") / "decoder.py")
PROGRAM = f"""
    import re, runpy, sys
    import numpy as np
    import sporo as ms
    from sporo import communication, nn

    how, net = sys.argv[1], runpy.run_path({DECODER!r})["Decoder"](8192, 1024, 8)
    if how == "prepare":
        sys.exit(ms.save_checkpoint(net, "start.safetensors"))
    communication.init()
    ms.set_context(mode=ms.GRAPH_MODE, max_device_memory="0.45GB" if how == "tensor" else "1024GB")
    ms.set_auto_parallel_context(parallel_mode="auto_parallel", full_batch=True)
    if how == "level3":
        split = dict(enable_parallel_optimizer=True, parallel_optimizer_config=dict(optimizer_level="level3"))
        ms.set_auto_parallel_context(parallel_mode="semi_auto_parallel", **split)
    ms.load_param_into_net(net, ms.load_checkpoint("start.safetensors"))
    model, epochs = ms.Model(net, optimizer=nn.Adam(net.trainable_params(), 1e-3, eps=1e-4)), int(sys.argv[2])
    rows, losses = [tuple(np.random.default_rng(0).integers(8192, size=(2, 4, 16)))], []
    note = ms.LambdaCallback(on_train_step_end=lambda run: losses.append(float(run.original_args().net_outputs)))
    callbacks = [note, ms.BackupAndRestore("backup", save_freq=4, delete_checkpoint=epochs == 5)]
    if epochs == 5:
        callbacks.append(ms.ModelCheckpoint("net", "saved", ms.CheckpointConfig(async_save=True, saved_network=net)))
    model.train(epochs, rows, callbacks)
    ms.save_checkpoint(net, how + ".safetensors")
    ms.load_checkpoint(how + ".safetensors", net)
    print("result", *losses, re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def results(output):
    """For each process, its losses and then its peak memory."""
    return np.array([line.split() for line in re.findall("result (.+)", output)], float)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_each_of_four_ranks_needs_under_40_percent_of_the_memory_of_one(tmp_path):
    def alone(*arguments):
        return subprocess.check_output([sys.executable, program, *arguments], cwd=tmp_path, text=True)

    program = script(tmp_path, PROGRAM)
    alone("prepare")
    expected = {epochs: results(alone("alone", epochs))[0] for epochs in "45"}  # the second goes on from a backup
    assert list(map(len, expected.values())) == [5, 2]
    for how in ("tensor", "level3"):
        for epochs, (*losses, peak) in expected.items():
            done = launch(tmp_path, program, how, epochs, ranks=4)
            ranks = results(done.stdout)
            assert len(ranks) == 4, done.stderr
            print(how, peak, ranks[:, -1])
            np.testing.assert_allclose(ranks[:, :-1], [losses] * 4, 0, 1e-4)
            assert ranks[:, -1].max() < 0.4 * peak
        found, wanted = (load_file(tmp_path / f"{name}.safetensors") for name in (how, "alone"))
        assert max(np.abs(found[name] - wanted[name]).max() for name in wanted) < 1e-4
