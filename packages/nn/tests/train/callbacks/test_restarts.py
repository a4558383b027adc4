"""A run that is cut short and started again ends as an unbroken one."""

import contextlib
import random
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from training_tools import batches, close, descend, linear, linear_model, noisy_net, values

import sporo as ms
from sporo import mint, nn, ops, train
from sporo.experimental import optim

FIXTURES = Path(__file__).parents[2] / "fixtures/checkpoints"


@pytest.mark.parametrize("frequency", ["epoch", 2, 3])
@pytest.mark.parametrize("failure", [KeyboardInterrupt, MemoryError])
def test_a_run_that_is_restored_repeats_the_whole_one(frequency, failure, graph_mode):
    def run(seed, *callbacks):
        net = noisy_net(seed)
        model = ms.Model(net, nn.MSELoss(), nn.Adam(net.trainable_params(), nn.WarmUpLR(0.1, 9)))
        model.train(3, batches(), list(callbacks))
        return values(model.train_network)

    def fail(context):
        if context.original_args().cur_step_num == 6:
            raise failure

    want = run(1)
    with pytest.raises(failure):
        run(1, train.BackupAndRestore("backup", frequency), train.LambdaCallback(on_train_step_begin=fail))
    with pytest.raises(ValueError, match="another network"):
        linear_model()[1].train(1, batches(), train.BackupAndRestore("backup"))
    assert run(2, train.BackupAndRestore("backup", frequency)) == want
    assert not list(Path("backup").iterdir())


class Noisy(nn.Cell):
    """It draws from every kind of stream."""

    def __init__(self):
        super().__init__()
        self.dense, self.generators = nn.Dense(3, 1), [ms.Generator().manual_seed(seed) for seed in (4, 4, 5)]
        mint.rand(1, generator=self.generators[0])

    def construct(self, x):
        noise = sum(mint.rand(x.shape, generator=each) for each in self.generators) * ops.rand(x.shape, seed=7)
        return self.dense(ops.dropout(x * noise, 0.2))


class Shuffled:
    def __iter__(self):
        return (batches(6)[at] for at in np.random.permutation(4))


class Warming(train.Callback):
    """A callback of the user's, with state of each kind. It also draws from Python's generator."""

    def on_train_begin(self, run_context):
        self.epochs, self.total, self.seen = 0, ops.zeros(()), [np.zeros(2)]

    def on_train_epoch_begin(self, run_context):
        self.epochs += 1

    def on_train_step_end(self, run_context):
        state = run_context.original_args()
        self.total, self.seen = self.total + state.net_outputs, [self.seen[0] + random.random()]
        ops.assign(state.optimizer.learning_rate, 0.01 * self.epochs + 1e-4 * (float(self.total) + self.seen[0][1]))

    def state_dict(self):
        return {"epochs": self.epochs, "total": self.total, "seen": self.seen}


class Crash(Exception):
    pass


CALLBACKS = {
    "rate by step": lambda: train.LearningRateScheduler(lambda rate, step: rate * (0.9 + step / 300)),
    "plateau": lambda: train.ReduceLROnPlateau("loss", patience=2, min_delta=100.0, cooldown=1),
    "stopping": lambda: train.EarlyStopping("loss", patience=3, min_delta=100.0, restore_best_weights=True),
    "best of all epochs": lambda: train.EarlyStopping("mse", patience=9, restore_best_weights=True),
    "own": Warming,
}


def run(folder, kind, frequency, trouble=None, at=None, **options):
    def interrupt(context):
        if context.original_args().cur_step_num == at:
            trouble()

    ms.set_seed(1)
    random.seed(1)
    net, history = Noisy(), train.History()
    model = ms.Model(net, nn.MSELoss(), nn.Adam(net.trainable_params(), 0.1), metrics={"mse"})
    exiting = train.OnRequestExit(save_ckpt=False, save_mindir=False, sig=signal.SIGUSR1)
    backup = train.BackupAndRestore(folder, frequency, **options)
    callbacks = [backup, CALLBACKS[kind](), history, train.LambdaCallback(on_train_step_begin=interrupt), exiting]
    with contextlib.suppress(Crash):
        model.fit(6, Shuffled(), batches(24), callbacks=callbacks)
    return values(model.train_network), history.history


def crash():
    raise Crash


@pytest.mark.parametrize("kind", CALLBACKS)
@pytest.mark.parametrize(
    ("frequency", "trouble", "at"),
    [("epoch", crash, 11), (3, crash, 11), (4, crash, 11), ("epoch", lambda: signal.raise_signal(signal.SIGUSR1), 10)],
    ids=["between epochs", "inside an epoch", "after an epoch's last step", "asked to exit"],
)
def test_a_restored_run_has_its_callbacks_and_its_random_numbers(kind, frequency, trouble, at):
    unbroken = run("a", kind, frequency)
    assert run("b", kind, frequency, trouble, at) != unbroken
    assert Path("b/backup.ckpt").exists()
    assert run("b", kind, frequency) == unbroken


@pytest.mark.parametrize("moment", ["on_train_epoch_begin", "on_train_step_end"])
def test_a_restored_run_has_the_schedulers_that_its_callbacks_step(moment):
    def run(folder, at=None):
        net = linear()
        optimizer = optim.SGD(net.trainable_params(), 0.1)
        parts = [
            optim.lr_scheduler.LinearLR(optimizer, 0.1, 1.0, 2),
            optim.lr_scheduler.CosineAnnealingLR(optimizer, 9),
        ]
        scheduler = optim.lr_scheduler.SequentialLR(optimizer, parts, [2])
        callbacks = [
            train.BackupAndRestore(folder, 2),
            train.LambdaCallback(**{moment: lambda _: scheduler.step()}),
            train.LambdaCallback(on_train_step_begin=lambda run: run.original_args().cur_step_num == at and crash()),
        ]
        with contextlib.suppress(Crash):
            ms.Model(net, nn.MSELoss(), optimizer).train(4, batches(), callbacks)
        return net.weight.tolist()

    assert run("b", at=6) != run("a") == run("b")


def test_a_run_that_has_stopped_early_is_not_taken_up_again():
    first = run("a", "stopping", "epoch", delete_checkpoint=False)
    assert len(first[1]["mse"]) == 4
    assert run("a", "stopping", "epoch") == first


def test_an_epoch_cannot_be_finished_with_another_batch_size():
    stop = train.LambdaCallback(on_train_step_end=lambda context: context.request_stop())
    linear_model()[1].train(1, batches(4), [stop, train.BackupAndRestore("backup", delete_checkpoint=False)])
    with pytest.raises(ValueError, match="epoch of 6 batches"):
        linear_model()[1].train(1, batches(8), train.BackupAndRestore("backup"))


@pytest.mark.parametrize("name", ["0.1-backup.ckpt", "backup-with-ranks.ckpt"])
def test_a_stored_backup_goes_on(name):
    Path("backup").mkdir()
    shutil.copy(FIXTURES / name, "backup/backup.ckpt")
    net, model = linear_model()
    model.train(3, batches(), train.BackupAndRestore("backup", 2))
    close(net.weight, descend(batches() * 3)[0])
    assert model.optimizer.global_step.item() == 9


@pytest.mark.parametrize("suffix", ["ckpt", "safetensors"])
def test_a_checkpoint_holds_every_random_stream(suffix, mode):
    def new(seed):
        ms.set_seed(seed)
        net = Noisy()
        return ms.Model(net, nn.MSELoss(), nn.Adam(net.trainable_params(), 0.1))

    first = new(1)
    first.train(1, batches())
    ms.save_checkpoint(first.train_network, f"a.{suffix}")
    first.train(1, batches())
    second = new(2)
    ms.load_checkpoint(f"a.{suffix}", second.train_network)
    second.train(1, batches())
    assert values(second.train_network) == values(first.train_network)


def test_callbacks_go_on_across_two_calls_and_a_checkpoint_has_the_next_rate():
    def callbacks():
        return [CALLBACKS["rate by step"](), CALLBACKS["plateau"]()]

    (whole_net, whole), (_, first), (net, second) = (linear_model() for _ in range(3))
    whole.train(5, batches(), callbacks())
    kept, saver = callbacks(), train.ModelCheckpoint()
    first.train(2, batches(), [saver, *kept])
    ms.load_checkpoint(saver.latest_ckpt_file_name, second.train_network)
    second.train(5, batches(), kept, initial_epoch=2)
    assert net.weight.tolist() == whole_net.weight.tolist()
