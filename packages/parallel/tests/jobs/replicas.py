"""Data-parallel ranks hold one model, take one decision, and draw numbers of their own."""

import contextlib

import numpy as np
from job_kit import LOSS, batches_for, each_mode, mlp, model_of, momentum, own_rows, raises, run_checks, same, values_of
from planned import staged

import mindspore as ms
from mindspore import Tensor, nn, ops, train
from mindspore.communication import CommunicationError, get_group_size, get_rank


def data_parallel():
    ms.set_auto_parallel_context(parallel_mode="data_parallel", gradients_mean=True)


def everyones(tensor):
    return ops.AllGather()(Tensor(tensor)[None]).asnumpy()


def spread(cell):
    return max(np.ptp(everyones(each), 0).max() for each in cell.get_parameters())


def noisy():
    return nn.SequentialCell(nn.Dense(12, 16), nn.BatchNorm1d(16), nn.Dropout(p=0.5), nn.Dense(16, 4))


def check_first_values():
    def trained(model):
        model.train(1, own_rows(batches_for("mlp", 1)))
        return model.train_network

    data_parallel()
    model = model_of(mlp, seed=get_rank())
    assert spread(trained(model)) == 0
    model.trainable_params()[1].set_data(ops.full((32,), float(get_rank())))  # as when rank 0 alone loads a file
    assert spread(trained(model)) == 0
    ms.set_seed(get_rank())
    net = nn.add_lora(nn.quantize(mlp(), "int4"), 2)
    assert spread(net) > 0 == spread(trained(ms.Model(net, LOSS, momentum(net.trainable_params()))))
    ms.common._seed.settings.seed = None
    net = mlp()
    net[0].init_parameters_data()
    net[2].weight._link.make.key = (get_rank(), 0)  # as if it had been declared before init()
    assert spread(trained(ms.Model(net, LOSS, momentum(net.trainable_params())))) == 0


def check_masks_differ_but_what_builds_a_model_does_not():
    data_parallel()
    ones = ops.ones((2, 4, 4, 8))
    noise = ms.grad(lambda x: (x * ops.randn(x.shape)).sum())
    for wrap in (lambda function: function, ms.jit):
        ms.set_seed(3)
        for draw in (
            ops.dropout,
            lambda x: ops.dropout(x, seed=5),
            lambda x: ops.dropout2d(x.reshape(64, 4, 1, 1)),
            noise,
        ):
            assert len({each.tobytes() for each in everyones(wrap(draw)(ones))}) == get_group_size()
        assert not np.ptp(everyones(wrap(ops.randn_like)(ones)), 0).any()


def check_every_callback_sees_the_mean_loss():
    data_parallel()
    x, seen = np.ones((4, 1), np.float32), []
    net = nn.Dense(1, 1, "zeros", has_bias=False)
    note = train.LambdaCallback(on_train_step_end=lambda run: seen.append(run.original_args().net_outputs.item()))
    model = ms.Model(net, nn.MSELoss(), nn.SGD(net.trainable_params(), 0.05))
    model.train(10, [(x, x * get_rank())], [note, train.ReduceLROnPlateau("loss", patience=1, min_delta=0.02)])
    same(seen[0], np.mean(np.arange(get_group_size()) ** 2))
    assert spread(model.train_network) == 0
    assert get_group_size() > 2 or model.optimizer.learning_rate.item() < 0.05


def check_a_decision_of_one_rank_alone_is_an_error():
    data_parallel()
    callbacks = [train.LearningRateScheduler(lambda rate, _: rate / 2)] * (get_rank() == 0)
    with raises(CommunicationError, "no longer hold the same 0.weight"):
        model_of(mlp).train(1, own_rows(batches_for("mlp")), callbacks)


def check_nan_on_one_rank_is_an_error_on_all():
    for mode in ("data_parallel", "auto_parallel"):
        ms.set_auto_parallel_context(parallel_mode=mode)
        batches = own_rows(batches_for("mlp"))
        batches[2] = batches[2][0] * (np.nan if get_rank() == 1 else 1), batches[2][1]
        with raises(ValueError, "from step 3 "):
            model_of(mlp).train(1, batches)


def check_the_model_that_is_saved_is_the_one_that_is_evaluated():
    batches = batches_for("mlp")
    for mode in each_mode():
        data_parallel()
        model, saver = model_of(noisy), train.ModelCheckpoint(directory=f"saved/{mode}/{get_rank()}")
        model.train(1, [(x + get_rank(), y) for x, y in own_rows(batches)], saver)
        assert spread(model.network) == 0
        found = model.eval(own_rows(batches))
        ms.reset_auto_parallel_context()
        ms.load_checkpoint(saver.latest_ckpt_file_name, (loaded := model_of(noisy, seed=2)).train_network)
        same(list(found.values()), list(loaded.eval(batches).values()))


def check_shards_of_any_length_are_evaluated_as_one():
    (x, y), size, rank = batches_for("mlp")[0], get_group_size(), get_rank()
    for rows in (1, 2 * size + 1, 15):
        ms.reset_auto_parallel_context()
        expected = model_of(mlp).eval([(x[:rows], y[:rows])])
        for mode, stages in (("data_parallel", 1), ("auto_parallel", 1), ("semi_auto_parallel", 2)):
            ms.set_auto_parallel_context(parallel_mode=mode, pipeline_stages=stages)
            model = model_of(lambda stages=stages: staged(mlp, stages) if stages > 1 else mlp())
            shard = np.arange(rank % (size // stages), rows, size // stages)
            found = model.eval([(x[part], y[part]) for part in np.split(shard, range(2, len(shard), 2)) if len(part)])
            same(list(found.values()), list(expected.values()))


def check_data_that_all_ranks_evaluate_is_counted_once():
    def counts(data):
        model = ms.Model(nn.Identity(), nn.CrossEntropyLoss(), metrics={"counts": train.ConfusionMatrix(3)})
        return model.eval(data)["counts"].sum(1).tolist()

    data_parallel()
    scores, labels, size = np.ones((2, 3), np.float32), np.zeros(2, np.int32), get_group_size()
    assert counts([(scores, labels), (scores, labels + 1)]) == [2, 2, 0]
    assert counts([(scores, labels), (scores, labels + 1 + (get_rank() > 0))]) == [2 * size, 2, 2 * size - 2]
    assert counts([(scores, labels)] * (1 + (get_rank() == 0))) == [2 * size + 2, 0, 0]


def check_shared_statistics_outlive_an_overflow_of_halves():
    norm = nn.SyncBatchNorm(2).set_train()
    norm(Tensor([[np.inf if get_rank() else 1.0, 2.0], [1.0, 2.0]], ms.float16))
    same(norm.moving_mean.asnumpy(), [0, 0.2])
    same(norm.moving_variance.asnumpy(), [1, 0.9])


class Crash(Exception):
    pass


def check_each_rank_goes_on_with_its_own_random_numbers():
    def crash(context):
        if context.original_args().cur_step_num == 8:
            raise Crash

    def run(seed, *callbacks):
        model = model_of(noisy, seed=seed)
        with contextlib.suppress(Crash):
            model.train(2, batches, list(callbacks))
        return model

    data_parallel()
    batches = own_rows(batches_for("mlp"))
    for folder, seed in (("one seed", 1), ("own seeds", 1 + get_rank())):
        expected = {name: each.tolist() for name, each in values_of(run(seed)).items()}
        callbacks = [train.BackupAndRestore("backup", 3), train.ModelCheckpoint(directory=folder)]
        run(seed, *callbacks, train.LambdaCallback(on_train_step_begin=crash))
        ops.Barrier()()
        restored = run(9, train.BackupAndRestore("backup", 3))
        loaded = model_of(noisy, seed=seed)
        ms.load_checkpoint(f"{folder}/CKP-1_5.ckpt", loaded.train_network)
        loaded.train(2, batches, initial_epoch=1)
        for model in (restored, loaded):
            assert {name: each.tolist() for name, each in values_of(model).items()} == expected


def check_ranks_that_must_share_a_batch_are_told_if_they_do_not():
    ms.set_auto_parallel_context(parallel_mode="auto_parallel", full_batch=True)
    with raises(CommunicationError, "same batch"):
        model_of(mlp).train(1, own_rows(batches_for("mlp")))


run_checks(globals())
