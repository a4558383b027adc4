"""Model on the pipelines of sporo.dataset."""

import threading

import numpy as np
import pytest

import sporo as ms
from sporo import dataset as ds
from sporo import nn, train

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(20, 3)).astype(np.float32), RNG.integers(0, 2, 20)


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def start():
    ms.set_seed(4)
    net = nn.SequentialCell(nn.Dense(3, 8), nn.Dropout(p=0.2), nn.Dense(8, 2))
    model = ms.Model(net, nn.CrossEntropyLoss(), nn.Adam(net.trainable_params(), 0.05), {"acc"})
    return model, ds.NumpySlicesDataset((X, Y), ["x", "y"], shuffle=True).batch(6)


def weights(model):
    return [parameter.tolist() for parameter in model.trainable_params()]


@pytest.mark.parametrize("options", [{}, {"dataset_sink_mode": True, "sink_size": 3}], ids=["epochs", "sink_size"])
def test_initial_epoch_goes_on_with_the_same_shuffles(options):
    whole, data = start()
    whole.train(4, data, **options)
    first, data = start()
    first.train(2, data, **options)
    ms.save_checkpoint(first.train_network, "half.ckpt")
    second, data = start()
    ms.load_checkpoint("half.ckpt", second.train_network)
    second.train(4, data, initial_epoch=2, **options)
    assert weights(second) == weights(whole) != weights(first)


def test_a_backup_goes_on_in_the_middle_of_a_shuffled_epoch_and_no_thread_is_left():
    def fail(context):
        if context.original_args().cur_step_num == 7:
            raise MemoryError

    threads = threading.active_count()
    whole, data = start()
    whole.fit(3, data, data)
    cut, data = start()
    with pytest.raises(MemoryError):
        cut.train(3, data, [train.BackupAndRestore("backup", 3), train.LambdaCallback(on_train_step_begin=fail)])
    resumed, data = start()
    resumed.train(3, data, train.BackupAndRestore("backup", 3))
    assert weights(resumed) == weights(whole)
    assert threading.active_count() <= threads


def orders_of(model, data, epochs, **options):
    seen = []
    note = train.LambdaCallback(on_train_step_end=lambda run: seen.append(run.original_args().train_dataset_element[0]))
    model.train(epochs, data, [note, *options.pop("callbacks", ())], **options)
    return [tuple(each.asnumpy().ravel().tolist()) for each in seen]


def test_each_call_of_train_shuffles_anew_and_a_look_at_the_data_changes_nothing():
    whole = orders_of(*start(), 3)
    model, data = start()
    next(iter(data))
    assert [batch for _ in range(3) for batch in orders_of(model, data, 1)] == whole
    assert len(set(whole)) == len(whole)


def test_a_backup_finishes_its_epoch_in_the_same_order_with_no_seed(monkeypatch):
    monkeypatch.setattr("sporo.dataset._engine.draws.current_seed", lambda: None)
    stop = train.LambdaCallback(on_train_step_end=lambda context: context.request_stop())
    first = orders_of(*start(), 1, callbacks=[stop, train.BackupAndRestore("backup", delete_checkpoint=False)])
    rest = orders_of(*start(), 1, callbacks=[train.BackupAndRestore("backup")])
    assert sorted(np.concatenate(first + rest)) == sorted(X.ravel())
