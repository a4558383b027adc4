"""ModelCheckpoint with a monitor keeps the best epoch, whatever stops and resumes come between."""

import contextlib
import os

import numpy as np
import pytest

import sporo as ms
from sporo import Tensor, nn, train

DATA = [(Tensor([[1.0]]), Tensor([[0.0]]))]


def run(errors, *callbacks, first=0, fails_after=None, **options):
    """After epoch n the weight, and so the "mae", is errors[n - 1]."""
    net = nn.Dense(1, 1, has_bias=False)

    def steer(context):
        epoch = context.original_args().cur_epoch_num
        if epoch - 1 == fails_after:
            raise MemoryError
        net.weight.set_data(Tensor([[float(errors[epoch - 1])]]))

    saver = train.ModelCheckpoint("net", "out", **{"monitor": "mae"} | options)
    model = ms.Model(net, nn.MSELoss(), nn.SGD(net.trainable_params(), 0.0), metrics={"mae"})
    with contextlib.suppress(MemoryError):
        steering = train.LambdaCallback(on_train_epoch_begin=steer)
        model.fit(len(errors), DATA, DATA, callbacks=[steering, *callbacks, saver], initial_epoch=first)
    return saver


def kept(saver):
    saved = ms.load_checkpoint(saver.best_ckpt_file_name)
    assert saved["best.mae"].item() == pytest.approx(saved["weight"].item())
    return round(saved["weight"].item(), 3)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("way", ["initial_epoch", "backup", "an older backup"])
def test_the_best_survives_a_resume(way, seed):
    random = np.random.default_rng(seed)
    errors, stop, mode = (random.permutation(6) + 1).tolist(), int(random.integers(2, 6)), ["min", "max"][seed % 2]
    backups = {"initial_epoch": [], "backup": ["epoch"], "an older backup": [2]}[way]
    run(errors, *[train.BackupAndRestore("backup", each) for each in backups], fails_after=stop, mode=mode)
    again = [train.BackupAndRestore("backup", each) for each in backups]
    saver = run(errors, *again, first=0 if backups else stop, mode=mode)
    assert kept(saver) == (1 if mode == "min" else 6) and os.listdir("out") == ["net-best.ckpt"]


def test_a_new_run_leaves_the_best_of_another_alone():
    first, second = run([1, 2]), run([4, 3])
    assert (kept(first), kept(second), kept(run([4, 3, 2], first=2))) == (1, 3, 2)
    assert kept(first) == 1 and sorted(os.listdir("out")) == ["net-best.ckpt", "net_1-best.ckpt"]


def test_with_a_config_the_best_is_not_pruned():
    config = train.CheckpointConfig(keep_checkpoint_max=1, async_save=True, format="safetensors")
    assert kept(run([2, 1, 3, 4], config=config)) == 1
    assert sorted(os.listdir("out")) == ["net-4_1.safetensors", "net-best.safetensors"]


def test_it_saves_the_weights_that_were_scored_when_early_stopping_goes_back():
    stopper = train.EarlyStopping("mae", min_delta=0.5, patience=1, restore_best_weights=True)
    assert kept(run([2, 1.75, 1], stopper)) == 1.75


def test_refusals():
    with pytest.raises(ValueError, match="no 'acc' to monitor"):
        run([1], monitor="acc")
    with pytest.raises(ValueError, match="give a monitor"):
        train.ModelCheckpoint(mode="max")
