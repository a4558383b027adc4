"""The automatic modes and pipelines, against one process on the whole batch."""

import functools
from unittest import mock

import numpy as np
from job_kit import (
    LOSS,
    MODELS,
    adam,
    alone,
    batches_for,
    held,
    mlp,
    model_of,
    momentum,
    own_rows,
    raises,
    run_checks,
    same,
    same_training,
    same_values,
    trained,
    transformer,
)

import mindspore as ms
from mindspore import Tensor, amp, nn, ops, parallel
from mindspore.communication import get_group_size, get_rank
from mindspore.parallel._planning import planner, search
from mindspore.parallel.auto_parallel import AutoParallel

semi_auto = functools.partial(ms.set_auto_parallel_context, parallel_mode="semi_auto_parallel")
auto = functools.partial(ms.set_auto_parallel_context, parallel_mode="auto_parallel")


def split_weights(model):
    return {each.name: held(each) for each in model.trainable_params() if held(each) != each.shape}


def same_as_alone(name, choose_mode, build=None, *arguments, shards=None, **options):
    batches, build = batches_for(name), build or MODELS[name]
    ms.reset_auto_parallel_context()
    reference = model_of(build, *arguments, **options)
    expected, scores = trained(reference, batches), reference.eval(batches)
    choose_mode()
    model = model_of(build, *arguments, **options)
    same_training(trained(model, own_rows(batches, shards)), expected)
    found = model.eval(own_rows(batches, shards))
    same([found["acc"], found["loss"]], [scores["acc"], scores["loss"]])
    return model


def with_hints(name):
    n, net = get_group_size(), MODELS[name]()
    if name == "mlp":
        net[0].shard(((1, 1),), ((1, n),), {"weight": (n, 1)})
        net[2].shard(((n // 2, 2),), parameter_plan={"self.net.2.weight": (1, 2)})
    elif name == "cnn":
        net[0].shard(None, parameter_plan={"0.weight": (n, 1, 1, 1)})
        net[1].shard(((1, n, 1, 1),), parameter_plan={"0.weight": (1, n, 1, 1)})
    else:
        net[0].shard(None, parameter_plan={"embedding_table": (1, n)})
        plan = {"dense1.weight": (n, 1), "dense2.weight": (1, n), "self_attn.in_proj_weight": (2, 1)}
        net[1].shard(((1, 1, 1),), parameter_plan=plan)
    return net


def check_semi_auto():
    n = get_group_size()
    wanted = {
        "mlp": {"0.weight": (32 // n, 12), "2.weight": (16, 16)},
        "cnn": {"0.0.weight": (8 // n, 3, 3, 3), "1.0.weight": (8, 8 // n, 3, 3)},
        "transformer": {"0.embedding_table": (24, 16 // n), "1.dense2.weight": (16, 32 // n)},
    }
    for name in MODELS:
        found = split_weights(same_as_alone(name, semi_auto, functools.partial(with_hints, name)))
        assert wanted[name].items() <= found.items(), found


def check_auto_picks_data_parallelism_for_small_models():
    for name in MODELS:
        assert not split_weights(same_as_alone(name, auto))


def capped_at(nbytes):
    """Not by max_device_memory, which on a GPU would hold the reference to it too."""
    return mock.patch("sporo.parallel._planning.tracing.memory_of_a_rank", lambda world: nbytes)


def check_auto_under_a_memory_cap():
    for name in MODELS:
        ms.reset_auto_parallel_context()
        free = parallel.plan(model_of(MODELS[name], adam), *own_rows(batches_for(name))[0])
        with capped_at(0.97 * free.peak_bytes):
            model = same_as_alone(name, auto, None, adam)
        assert any(held(each) != each.shape for each in model.train_network.get_parameters())
    with capped_at(1000), raises(MemoryError, "No plan keeps a rank under"):
        model_of(mlp).train(1, own_rows(batches_for("mlp")))


class Recurrent(nn.Cell):
    def __init__(self):
        super().__init__()
        self.table, self.lstm, self.head = nn.Embedding(24, 8), nn.LSTM(8, 8, batch_first=True), nn.Dense(8, 4)
        self.attention = nn.MultiheadAttention(8, 2)
        self.attention.recompute()

    def construct(self, ids):
        steps = self.lstm(self.table(ids) * 50)[0].swapaxes(0, 1)
        return self.head(self.attention(steps, steps, steps)[0][-1])


def check_any_choice_of_placements_is_right():
    rng = np.random.default_rng(get_group_size())
    with (
        mock.patch.object(search, "cheapest_choices", lambda costs, _: [rng.integers(len(each)) for each in costs]),
        mock.patch(
            "sporo.parallel._planning.tracing.best_partition", lambda step: planner.Partition(step, search.Aim(True))
        ),
    ):
        for name, build in [*MODELS.items(), ("transformer", Recurrent)]:
            assert split_weights(same_as_alone(name, auto, build))


class Products(nn.Cell):
    """As MindSpore's tutorials write it."""

    def __init__(self, first=None, second=None):
        super().__init__()
        self.first = ms.Parameter(ms.common.initializer.initializer("he_normal", (12, 32)))
        self.second = ms.Parameter(Tensor(np.random.normal(size=(4, 32)) / 6, ms.float32))
        self.product, self.transposed = ops.MatMul().shard(first), ops.MatMul(transpose_b=True).shard(second)

    def construct(self, x):
        return self.transposed(ops.tanh(self.product(x, self.first)), self.second)


def check_strategies_of_operators():
    n = get_group_size()
    for first, second in [
        (((1, 1), (1, n)), ((1, n), (1, n))),
        (((n // 2, 1), (1, 2)), ((n, 1), (1, 1))),
        (((1, 2), (2, n // 2)), ((1, 1), (n, 1))),
    ]:
        model = same_as_alone("mlp", semi_auto, functools.partial(Products, first, second))
        for weight, parts in zip(model.trainable_params(), (first[1], second[1]), strict=True):
            assert held(weight) == tuple(np.floor_divide(weight.shape, parts)), (first, second, held(weight))
    with raises(ValueError, r"MatMul.shard: a tensor of shape \(12, 32\) cannot be cut into \(5, 1\)"):
        model_of(lambda: Products(((1, 1), (5, 1)))).train(1, batches_for("mlp"))


def check_ways_to_feed_the_batch():
    hinted = functools.partial(with_hints, "mlp")
    same_as_alone("mlp", lambda: semi_auto(dataset_strategy="full_batch"), hinted, shards=1)
    model = same_as_alone("mlp", lambda: auto(full_batch=True, enable_parallel_optimizer=True), hinted, adam, shards=1)
    assert all(held(each) != each.shape for each in model.optimizer.moment1)
    x = batches_for("mlp")[0][0]
    planned = model.predict_network._backbone
    same(ms.Model(planned).predict(x), planned(Tensor(x)).asnumpy())

    batches, n = batches_for("mlp"), get_group_size()
    expected = alone(mlp, batches=batches)
    semi_auto(dataset_strategy=((1, n), (2,)))
    parts = [(np.split(x, n, 1)[get_rank()], np.split(y, 2)[get_rank() * 2 // n]) for x, y in batches]
    same_training(trained(model_of(mlp), parts), expected)


def check_dropout_and_loss_scaling():
    scaling = {"loss_scale_manager": amp.FixedLossScaleManager(128)}
    same_as_alone("transformer", auto, lambda: transformer(0.2), **scaling)


def check_a_step_by_hand():
    batches = batches_for("mlp")

    def train(batches, wrap):
        ms.set_seed(1)
        net = with_hints("mlp")
        optimizer = momentum(net.trainable_params())
        with_gradients = ms.value_and_grad(nn.WithLossCell(net, LOSS), None, optimizer.parameters)
        reducer = nn.DistributedGradReducer(optimizer.parameters) if wrap is ms.jit else tuple

        def step(x, y, limit):
            loss, gradients = with_gradients(x, y)
            optimizer(ops.clip_by_global_norm(reducer(gradients), limit))
            return loss

        step = wrap(step)
        losses = [step(Tensor(x), Tensor(y), 0.2).item() for x, y in batches]
        return losses, {each.name: each.asnumpy() for each in optimizer.get_parameters()}

    expected = train(batches, lambda step: step)
    same_training(train(own_rows(batches), AutoParallel), expected)
    same_training(train(own_rows(batches), ms.jit), expected)
    with raises(RuntimeError, "must be one Program"):
        train(own_rows(batches), lambda step: step)
    with raises(RuntimeError, "cannot be planned, because Python reads the value"):
        AutoParallel(lambda x: x if x.sum() > 0 else -x)(ops.ones((2, 2)))


def check_split_weights_behave_as_whole_ones():
    model = same_as_alone("mlp", semi_auto, functools.partial(with_hints, "mlp"))
    net, (x, y) = model.network, map(Tensor, batches_for("mlp")[0])
    weight = model.trainable_params()[0]
    weight.set_data(weight * 2)
    weight[0] = 1.0
    assert held(weight) != weight.shape
    twin = model_of(mlp).network
    ms.load_param_into_net(twin, net.parameters_dict())
    same(twin.trainable_params()[0][0], np.ones(12))
    for mode in (ms.PYNATIVE_MODE, ms.GRAPH_MODE):
        ms.set_context(mode=mode)
        found, expected = (ms.grad(each, None, each.trainable_params())(x, y) for each in (net, twin))
        same_values(dict(enumerate(found)), dict(enumerate(each.asnumpy() for each in expected)))


def staged(build, stages):
    net = build()
    cells = [cell for cell in net if cell.trainable_params()]
    for position, cell in enumerate(cells):
        cell.pipeline_stage = position * stages // len(cells)
    return net


def pipelined(with_loss):
    return nn.PipelineCell(with_loss, 4)


def gentle(weights):
    return nn.Momentum(weights, 0.01, 0.9)


def check_pipelines():
    n = get_group_size()
    for name, stages in [(name, stages) for name in MODELS for stages in sorted({2, n})]:
        build, mode = (
            functools.partial(staged, MODELS[name], stages),
            functools.partial(semi_auto, pipeline_stages=stages),
        )
        model = same_as_alone(name, mode, build, gentle, pipelined, shards=n // stages)
        own = [cell for cell in model.network.network._backbone if cell.pipeline_stage == get_rank() // (n // stages)]
        here = {each.name for cell in own for each in cell.trainable_params()}
        for weight, moment in zip(model.optimizer.parameters, model.optimizer.moments, strict=True):
            assert held(weight) == held(moment) == (weight.shape if weight.name in here else (0,))


def check_a_pipeline_adds_up_halves_in_float32():
    net = nn.SequentialCell([nn.Dense(1, 1, "ones", has_bias=False, dtype=ms.bfloat16) for _ in range(2)])
    net[0].pipeline_stage, net[1].pipeline_stage = 0, 1
    semi_auto(pipeline_stages=2, full_batch=True)
    total = nn.WithLossCell(net, lambda out, _: out.sum())
    step = nn.TrainOneStepCell(nn.PipelineCell(total, 9), nn.SGD(net.trainable_params(), 1 / 264))
    x = Tensor([[256.0], *[[1.0]] * 8], ms.bfloat16)
    assert step(x, x).item() == 264
    assert all(abs(each.item()) < 1e-6 for each in net.trainable_params())


class Tied(nn.Cell):
    """The table is used by the first stage and the last, and a skip connection joins them."""

    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(24, 16, embedding_table="he_normal")
        self.first, self.last = (nn.TransformerEncoderLayer(16, 2, 32, 0.1, batch_first=True) for _ in range(2))
        self.last.shard(None, parameter_plan={"dense1.weight": (get_group_size() // 2, 1)})

    def construct(self, ids):
        rows = self.table(ids)
        return (self.last(self.first(rows)) + rows).mean(1) @ self.table.embedding_table.T


def check_a_split_model_can_go_on_in_another_mode():
    batches, build = batches_for("mlp"), functools.partial(staged, mlp, 2)
    expected = alone(build, adam, pipelined, batches=batches)
    model, n = model_of(build, adam, pipelined), get_group_size()
    semi_auto(pipeline_stages=2)
    model.train(1, own_rows(batches[:2], n // 2))
    semi_auto(parallel_mode="data_parallel", pipeline_stages=1, gradients_mean=True, enable_parallel_optimizer=True)
    model.train(1, own_rows(batches[2:4]))
    auto()
    same_values(trained(model, own_rows(batches[4:]))[1], expected[1])


def check_a_pipeline_with_tied_weights_dropout_and_loss_scaling():
    def wrap(with_loss):
        return nn.PipelineCell(with_loss, 2, {"_backbone.first": 0, "_backbone.last": 1})

    scaling = {"loss_scale_manager": amp.DynamicLossScaleManager(64, scale_window=2)}
    mode = functools.partial(semi_auto, pipeline_stages=2, enable_parallel_optimizer=True)
    same_as_alone("transformer", mode, Tied, gentle, wrap, shards=get_group_size() // 2, **scaling)
    with raises(ValueError, "each pipeline_stage from 0 to 1, but they have none"):
        model_of(mlp, gentle, pipelined).train(1, batches_for("mlp"))


if __name__ == "__main__":
    run_checks(globals())
