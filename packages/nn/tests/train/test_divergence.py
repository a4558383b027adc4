"""A run whose weights stop being finite ends with an error that names the step."""

from pathlib import Path

import numpy as np
import pytest
from training_tools import X, Y, linear, linear_model, noisy_net

import sporo as ms
from sporo import amp, nn, ops, train


def with_nan_at(step, length):
    return [(X * np.nan if number == step else X, Y) for number in range(1, length + 1)]


@pytest.mark.parametrize(("step", "length"), [(1, 1), (2, 5), (100, 150), (130, 250)])
def test_the_error_names_the_step(step, length, mode):
    with pytest.raises(ValueError, match=rf"train: .*\(weight\).* nan from step {step} \(epoch 1\)"):
        linear_model()[1].train(3, with_nan_at(step, length))


def test_fit_reports_no_metric():
    history = train.History()
    with pytest.raises(ValueError, match=r"fit: .* step 2 "):
        linear_model(metrics={"mae"})[1].fit(3, with_nan_at(2, 2), [(X, Y)], callbacks=history)
    assert not history.history


def test_a_gradient_of_the_last_step_is_noticed_though_every_loss_was_finite():
    net = linear()
    with pytest.raises(ValueError, match="still finite in step 1 .* gradients"):
        ms.Model(net, lambda x, _: ops.sqrt(x).sum(), nn.SGD(net.trainable_params())).train(1, [(X, Y)])


@pytest.mark.parametrize("saver", [train.ModelCheckpoint, lambda: train.BackupAndRestore(".", 1)])
def test_no_spoiled_file_takes_the_place_of_a_good_one(saver):
    with pytest.raises(ValueError, match="step 3 "):
        linear_model()[1].train(1, with_nan_at(3, 20), saver())
    assert max(ms.load_checkpoint(path)["global_step"].item() for path in Path().glob("*.ckpt")) == 2


def test_a_step_that_loss_scaling_skips_is_no_error(mode):
    net, model = linear_model(loss_scale_manager=amp.DynamicLossScaleManager(8))
    model.train(2, with_nan_at(2, 2), train.LossMonitor(0))
    assert np.isfinite(net.weight.asnumpy()).all()


def test_a_step_that_spoils_only_batch_statistics_is_an_error():
    net = noisy_net(0)
    with pytest.raises(ValueError, match="moving_mean"):
        ms.Model(net).train(1, [X * np.nan])


def test_a_weight_that_starts_at_minus_infinity_is_no_error():
    net = nn.Dense(3, 2, bias_init=ms.Tensor([0.0, -np.inf]))
    ms.Model(net, nn.CrossEntropyLoss(), nn.SGD(net.trainable_params())).train(2, [(X, np.zeros(len(X), np.int32))])
    assert net.bias.tolist() == [0, -np.inf]
