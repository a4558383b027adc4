"""Saving and leaving on request."""

import os
import signal
from pathlib import Path

import numpy as np
import pytest

import sporo as ms
from sporo import Tensor, nn

X = np.random.default_rng(0).normal(size=(4, 3)).astype(np.float32)


@pytest.mark.parametrize("way", ["signal", "file"])
def test_a_request_to_exit_saves_and_stops(way):
    def ask(context):
        Path("stop.json").write_text("{")
        if context.original_args().cur_step_num == 3:
            os.kill(os.getpid(), signal.SIGUSR1) if way == "signal" else Path("stop.json").write_text(
                '{"GracefulExit": 1}'
            )

    net = nn.Dense(3, 3)
    model = ms.Model(net, nn.MSELoss(), nn.SGD(net.trainable_params()))
    leave = ms.OnRequestExit(file_name="tiny", directory="out", config_file="stop.json", sig=signal.SIGUSR1)
    model.train(1, [(X, X)], callbacks=leave)
    assert not Path("out").exists()
    model.train(5, [(X, X)] * 2, callbacks=[ms.LambdaCallback(on_train_step_end=ask), leave])
    saved = ms.load_checkpoint("out/rank_0/tiny_train.ckpt")
    assert (saved["epoch_num"].item(), saved["step_num"].item(), signal.getsignal(signal.SIGUSR1)) == (
        2,
        3,
        signal.SIG_DFL,
    )
    np.testing.assert_allclose(
        nn.GraphCell(ms.load("out/rank_0/tiny_train.mindir"))(Tensor(X)), net(Tensor(X)), atol=1e-6
    )
