"""AdaFactor, converting a Cell, loading in the background, and leaving on request."""

import os
import signal
from pathlib import Path

import numpy as np
import pytest

import sporo as ms
from sporo import Parameter, Tensor, nn, ops

X = np.random.default_rng(0).normal(size=(4, 3)).astype(np.float32)


def adafactor_by_the_paper(weight, grads, rate=None, beta1=0.9, decay=0.0, scales=True):
    rows = columns = squares = mean = 0
    for step, grad in enumerate(grads, 1):
        lr = (rate or min(1e-2, step**-0.5)) * (max(1e-3, np.sqrt((weight**2).mean())) if scales else 1)
        share = step**-0.8
        if weight.ndim > 1:
            rows, columns = (old + share * ((grad**2).sum(axis) - old) for old, axis in ((rows, 1), (columns, 0)))
            squares = np.outer(rows, columns) / rows.sum()
        else:
            squares = squares + share * (grad**2 - squares)
        change = grad / np.sqrt(squares)
        mean = beta1 * mean + (1 - beta1) * lr * change / max(1, np.sqrt((change**2).mean()))
        weight = weight - mean - lr * decay * weight
    return weight


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, {}),
        ({"beta1": None, "weight_decay": 0.5}, {"beta1": 0, "decay": 0.5}),
        ({"learning_rate": 0.1, "relative_step": False, "scale_parameter": False}, {"rate": 0.1, "scales": False}),
    ],
)
def test_adafactor(options, expected, mode):
    random = np.random.default_rng(1)
    series = [
        random.normal(size=(5, *shape)) * np.arange(1, 6).reshape(5, *[1] * len(shape)) for shape in [(3, 4), (2,)]
    ]
    weights = [Parameter(Tensor(each[0], ms.float32), f"w{at}") for at, each in enumerate(series)]
    optimizer = nn.AdaFactor(weights, **options)
    for step in range(1, 5):
        optimizer([Tensor(each[step], ms.float32) for each in series])
    for weight, each in zip(weights, series, strict=True):
        np.testing.assert_allclose(
            weight - each[0], adafactor_by_the_paper(each[0], each[1:], **expected) - each[0], atol=1e-6
        )
    assert optimizer.parameters_dict()["exp_avg_sq_col_w0"].shape == (4,)
    with pytest.raises(ValueError, match="relative_step=False"):
        nn.AdaFactor(weights, 0.1)


def test_to_converts_floating_weights_in_place(mode):
    net = nn.Dense(3, 2)
    net.count = Parameter(Tensor([1]))
    weight, before = net.weight, net(Tensor(X))
    assert net.to("CPU").to(ms.float64) is net
    assert (net.weight is weight, weight.dtype, net.count.dtype) == (True, ms.float64, ms.int64)
    np.testing.assert_allclose(net(Tensor(X, ms.float64)), before, atol=1e-6)
    assert not net.to_empty().weight.any() and not nn.Dense(3, 2).to_empty(device="CPU").bias.any()
    with pytest.raises(TypeError, match="cannot become Int32"):
        net.to(ms.int32)


def test_an_asynchronous_load_changes_the_network_only_when_its_result_is_asked_for():
    saved, net = nn.Dense(3, 2), nn.Dense(3, 2, "zeros")
    ms.save_checkpoint(saved, "a.ckpt")
    pending = ms.load_checkpoint_async("a.ckpt", net, choice_func=lambda name: True)
    assert not net.weight.any()
    assert list(pending.result()) == ["weight", "bias"] and ops.equal(net.weight, saved.weight).all()
    with pytest.raises(ValueError, match="absent.ckpt"):
        ms.load_checkpoint_async("absent.ckpt").result()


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


def test_prefixes_can_start_again_from_an_inner_cell():
    inner = nn.SequentialCell(nn.Dense(1, 1))
    assert nn.SequentialCell(nn.ReLU(), inner)[1][0].param_prefix == "1.0"
    inner.update_cell_prefix()
    assert inner[0].param_prefix == "0"
