"""The built-in callbacks."""

import io
import re
import time
from pathlib import Path

import numpy as np
import pytest
from training_tools import X, Y, batches, close, descend, linear_model

import sporo as ms
from sporo import train


def files():
    return sorted(path.name for path in Path().iterdir())


def test_monitors_and_history(capsys):
    history = train.History()
    linear_model(metrics={"mae"})[1].fit(
        2, batches(), batches(), 2, [train.LossMonitor(4), train.TimeMonitor(), history]
    )
    losses, lines = descend(batches() * 2)[1], capsys.readouterr().out.splitlines()
    timing = r" epoch time: [\d.]+ ms, per step time: [\d.]+ ms"
    patterns = [f"Train{timing}", r"epoch: 2 step: 1, loss is [\d.]+", f"Eval{timing}", "Eval result: epoch 2, .*mae.*"]
    assert all(map(re.fullmatch, [*patterns, f"Train{timing}"], lines)) and len(lines) == 5
    close(float(lines[1].split()[-1]), losses[3])
    assert history.epoch == {"epoch": [1, 2]} and len(history.history["mae"]) == 1
    close(history.history["net_output"], losses[2::3])


def test_a_nan_loss_stops_training_even_between_prints():
    with pytest.raises(ValueError, match="nan in epoch: 1 step: 2"):
        linear_model()[1].train(1, [(X, Y), (X, Y * np.nan)], train.LossMonitor(100))


class Terminal(io.StringIO):
    def isatty(self):
        return True


class Notebook(io.StringIO):
    __module__ = "ipykernel.iostream"


@pytest.mark.parametrize("kind", [Terminal, Notebook])
def test_the_progress_bar_redraws_one_line_that_fits(kind, monkeypatch):
    monkeypatch.setenv("COLUMNS", "72")
    screen = kind()
    linear_model()[1].train(2, batches(), train.ProgressBar(screen, interval=0))
    *lines, rest = screen.getvalue().split("\n")
    assert len(lines) == 2 and not rest
    assert all(len(frame) < 72 for line in lines for frame in line.split("\r"))
    assert re.match(r"epoch 2/2  \[#+\]  3/3  loss [\d.]+  [\d.]+ steps/s  0:00 left", lines[1].split("\r")[-1])


def test_the_progress_bar_writes_plain_lines_to_a_log():
    log = io.StringIO()
    linear_model(metrics={"mae"})[1].fit(1, iter(batches()), batches(), callbacks=train.ProgressBar(log))
    assert re.fullmatch(r"epoch 1/1  3/3  loss [\d.]+  [\d.]+ steps/s  0:00 left  mae [\d.]+\n", log.getvalue())


def test_the_progress_bar_ends_its_line_before_a_traceback():
    screen = Terminal()
    with pytest.raises(ValueError, match="columns"):
        linear_model()[1].train(1, [(X, Y), (X,)], train.ProgressBar(screen, interval=0))
    assert screen.getvalue().endswith("\n")


class Scripted(train.Metric):
    def __init__(self, scores):
        self.scores = iter(scores)

    def clear(self): ...
    def update(self, *inputs): ...
    def eval(self):
        return next(self.scores)


@pytest.mark.parametrize(
    ("name", "scores", "options", "stop", "best"),
    [
        ("error", [3, 1, 2, 2, 0], {"patience": 2}, 4, 2),
        ("val_acc", [1, 2, 3, 2, 9], {}, 4, 3),
        ("error", [3, 2.9, 2.8, 0], {"patience": 2, "min_delta": 0.5}, 3, 1),
        ("error", [5, 4, 3, 0], {"patience": 3, "baseline": 1}, 3, 3),
        ("error", [1, float("nan"), 0], {"patience": 1}, 2, 1),
        ("error", [2, 1, 3], {"patience": 5}, 0, 2),  # the epochs run out
    ],
)
def test_early_stopping_goes_back_to_the_best_epoch(name, scores, options, stop, best):
    net, model = linear_model(metrics={name: Scripted(scores)})
    stopper = train.EarlyStopping(name, restore_best_weights=True, **options)
    model.fit(len(scores), batches(), batches(), callbacks=stopper)
    assert stopper.stopped_epoch == stop
    close(net.weight, descend(batches() * best)[0])


@pytest.mark.parametrize(
    ("name", "rises"),
    [
        *[(name, True) for name in ("accuracy", "mIoU", "mAP", "psnr", "ssim", "r2", "ndcg10", "val_F1", "error_acc")],
        *[(name, False) for name in ("mae", "perplexity", "top1_error", "dice_loss", "valLoss")],
        *[(name, None) for name in ("cosine_similarity", "stop_words", "neg_mse", "accuracy_gap")],
    ],
)
def test_the_direction_of_a_metric_is_plain_from_its_name_or_must_be_given(name, rises):
    def fit(**options):
        stopper = train.EarlyStopping(name, patience=2, **options)
        linear_model(metrics={name: Scripted(range(4))})[1].fit(4, batches(24), batches(24), callbacks=stopper)
        return stopper.best

    if rises is None:
        with pytest.raises(ValueError, match='mode="max"'):
            fit()
    assert fit(mode="max" if rises is None else "auto") == (0 if rises is False else 3)


def test_a_built_in_metric_knows_its_direction_under_any_name():
    stopper = train.EarlyStopping("accuracy", patience=1)
    linear_model(metrics={"accuracy": train.MSE()})[1].fit(3, batches(24), batches(24), callbacks=stopper)
    assert not stopper.stopped_epoch


def test_a_monitor_that_is_not_there_is_an_error():
    with pytest.raises(ValueError, match="no 'eval_loss' to monitor"):
        linear_model()[1].train(1, batches(), train.EarlyStopping())


def test_a_plateau_lowers_the_rate(mode):
    net, model = linear_model(metrics={"error": Scripted([1] * 6)})
    reducer = train.ReduceLROnPlateau("error", 0.5, patience=1, cooldown=1, min_lr=0.03)
    model.fit(6, batches(24), batches(), callbacks=reducer)
    close(net.weight, descend(batches(24) * 6, [0.1, 0.1, 0.05, 0.05, 0.03, 0.03])[0])
    with pytest.raises(ValueError, match="not a list or a schedule"):
        linear_model([0.1])[1].train(1, batches(), reducer)


def test_learning_rate_scheduler(mode):
    net, model = linear_model()
    model.train(1, batches(), train.LearningRateScheduler(lambda rate, step: rate / (step + 1)))
    close(net.weight, descend(batches(), [0.1, 0.05, 0.05 / 3])[0])


@pytest.mark.parametrize("in_background", [False, True])
def test_model_checkpoint_names_keeps_and_never_touches_an_earlier_run(in_background, graph_mode):
    config = train.CheckpointConfig(2, 0, 2, async_save=in_background, append_info=["epoch_num", {"note": "hi"}])
    for _ in range(2):
        saver = train.ModelCheckpoint("net", config=config)
        linear_model()[1].train(3, batches(), saver)
    assert files() == ["net-3_2.ckpt", "net-3_3.ckpt", "net_1-3_2.ckpt", "net_1-3_3.ckpt"]
    assert Path(saver.latest_ckpt_file_name).name == "net_1-3_3.ckpt"
    saved = ms.load_checkpoint("net-3_2.ckpt")
    assert (saved["epoch_num"].item(), saved["global_step"].item(), saved["note"]) == (3, 8, "hi")
    close(saved["weight"], descend((batches() * 3)[:8])[0])


def test_model_checkpoint_by_the_clock(monkeypatch):
    now = [0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    tick = train.LambdaCallback(on_train_step_begin=lambda _: now.insert(0, now[0] + 20))
    config = train.CheckpointConfig(save_checkpoint_seconds=40, keep_checkpoint_per_n_minutes=2, format="safetensors")
    linear_model()[1].train(1, batches(2), [tick, train.ModelCheckpoint(config=config)])
    assert files() == [f"CKP-1_{step}.safetensors" for step in (12, 2, 8)]


def test_model_checkpoint_after_an_error():
    net, model = linear_model()
    config = train.CheckpointConfig(100, exception_save=True, saved_network=net)
    with pytest.raises(ValueError, match="columns"):
        model.train(1, [(X, Y), (X,)], train.ModelCheckpoint(config=config))
    assert list(ms.load_checkpoint("CKP-1_1_breakpoint.ckpt")) == ["weight"]
