"""Data parallelism, with and without a split optimizer, against one process on the whole batch."""

import functools

import numpy as np
from job_kit import (
    LOSS,
    MODELS,
    adam,
    alone,
    averaged,
    batches_for,
    cnn,
    each_mode,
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
)

import mindspore as ms
from mindspore import Tensor, amp, nn, ops
from mindspore.communication import CommunicationError, get_group_size, get_rank
from mindspore.experimental import optim

data_parallel = functools.partial(ms.set_auto_parallel_context, parallel_mode="data_parallel", gradients_mean=True)


def same_as_alone(name, *arguments, context, **options):
    batches = batches_for(name)
    expected = alone(MODELS[name], *arguments, batches=batches, **options)
    data_parallel(**context)
    for _ in each_mode():
        model = model_of(MODELS[name], *arguments, **options)
        losses, values = trained(model, own_rows(batches))
        same_training((averaged(losses), values), expected)
    return model


def check_models():
    for name in MODELS:
        same_as_alone(name, context={"comm_fusion": {"allreduce": {"mode": "size", "config": 0.002}}})


def check_models_with_a_split_optimizer():
    for name in MODELS:
        optimizer = same_as_alone(name, adam, context={"enable_parallel_optimizer": True}).optimizer
        for state in (*optimizer.moment1, *optimizer.moment2):
            assert np.prod(held(state)) * get_group_size() == state.size


class Averaging(nn.Optimizer):
    """Written as MindSpore's are, with its own construct, and a formula that is not element-wise."""

    def __init__(self, weights):
        super().__init__(0.1, weights)
        self.means = self.parameters.clone("means", "zeros")

    def construct(self, gradients):
        for weight, mean, gradient in zip(self.parameters, self.means, gradients, strict=True):
            ops.assign(mean, mean * 0.5 + gradient)
            ops.assign_sub(weight, self.get_lr() * mean / (1 + ops.norm(mean)))
        return self.means[0] * 2


def check_any_optimizer_splits():
    lars = lambda weights: nn.LARS(momentum(weights), coefficient=0.5)  # noqa: E731
    for optimizer in (Averaging, lars, lambda weights: nn.Lamb(weights, 0.01), lambda weights: optim.AdamW(weights)):
        model = same_as_alone("mlp", optimizer, context={"enable_parallel_optimizer": True})
        assert sum(held(each) != each.shape for each in model.optimizer.get_parameters()) >= 8
    config = {"enable_parallel_optimizer": True, "parallel_optimizer_config": {"parallel_optimizer_threshold": 1}}
    moments = same_as_alone("mlp", context=config).optimizer.moments
    assert [held(each) != each.shape for each in moments] == [each.size >= 256 for each in moments]


def check_each_rank_has_lengths_of_its_own():
    """So one replays its first trace while another has its sizes open. An open size is also summed over the ranks."""
    rank, count = get_rank(), get_group_size()
    lengths = [[3 + (step * (each + 1)) % 7 for each in range(count)] for step in range(12)]
    rows = lambda step, each: np.random.default_rng([step, each]).normal(size=(lengths[step][each], 4))  # noqa: E731
    data_parallel()
    net = nn.Dense(4, 1, "ones", has_bias=False)
    reducer, expected = nn.DistributedGradReducer(net.trainable_params()), np.ones(4)

    @ms.jit
    def train(x, shared):
        (grad,) = reducer(ms.grad(lambda: net(x).square().mean(), None, net.trainable_params())())
        ops.assign_sub(net.weight, 0.1 * grad)
        return ops.AllReduce()(shared * len(x))

    for step, sizes in enumerate(lengths):
        total = train(Tensor(rows(step, rank), ms.float32), ops.ones(step + 2))
        batches = [rows(step, each) for each in range(count)]
        expected -= 0.1 * np.mean([2 * x.T @ (x @ expected) / len(x) for x in batches], 0)
        same(net.weight[0], expected)
        same(total, np.full(step + 2, sum(sizes)))
    assert train.cache.trace_count <= 3


def sums_in(step, *batch):
    steps = step._compiled.prepare(step, *map(Tensor, batch)).program.steps
    return [node.primitive.name for node, _ in steps]


def check_accumulation_reduces_once():
    model = same_as_alone("mlp", context={}, wrap=lambda cell: nn.GradAccumulationCell(cell, 2))
    assert sums_in(model.train_network, *own_rows(batches_for("mlp"))[0]).count("StartSum") == 1


def check_buckets_leave_during_the_backward_pass():
    data_parallel(comm_fusion={"allreduce": {"mode": "size", "config": 0.0005}})
    model, batch = model_of(mlp), own_rows(batches_for("mlp"))[0]
    net, optimizer = model.network, model.optimizer
    reducer = nn.DistributedGradReducer(optimizer.parameters)
    by_hand = ms.jit(lambda *batch: optimizer(reducer(ms.grad(net, None, optimizer.parameters)(*batch))))
    with ms.Profiler() as profiler:
        model.train(1, [batch])
    for names in (
        sums_in(model.train_network, *batch),
        [node.primitive.name for node, _ in by_hand.prepare(*map(Tensor, batch)).program.steps],
        [run.primitive.name for run in profiler._runs if run.primitive],
    ):
        during = names[names.index("StartSum") : names.index("FinishSum")]
        assert 1 < during.count("StartSum") < len(optimizer.parameters)
        assert sum("MatMul" in name for name in during) >= 2, names


def check_a_loop_by_hand():
    batches = batches_for("mlp")
    expected = alone(mlp, batches=batches)
    for wrap in (lambda function: function, ms.jit):
        data_parallel(gradients_mean=False, parameter_broadcast=True, enable_parallel_optimizer=wrap is ms.jit)
        ms.set_seed(1 + get_rank())
        net = mlp()
        optimizer = momentum(net.trainable_params())
        reducer = nn.DistributedGradReducer(optimizer.parameters, mean=True)
        with_gradients = ms.value_and_grad(nn.WithLossCell(net, LOSS), None, optimizer.parameters)

        def step(x, y, with_gradients=with_gradients, optimizer=optimizer, reducer=reducer):
            loss, gradients = with_gradients(x, y)
            optimizer(reducer(gradients))
            return loss

        step = wrap(step)
        same(averaged([step(Tensor(x), Tensor(y)).item() for x, y in own_rows(batches)]), expected[0])
        same_values({each.name: each for each in optimizer.get_parameters()}, expected[1])


def check_sums_and_weights_of_ones_own():
    data_parallel(parallel_mode="hybrid_parallel", gradients_mean=False)
    for _ in each_mode():
        net = nn.Dense(1, 1, "zeros", "zeros", dtype=ms.float16)
        net.bias.layerwise_parallel = True
        nn.TrainOneStepCell(net, nn.SGD(net.trainable_params(), 1.0))(ops.ones((get_rank() + 1, 1), ms.float16))
        same(net.weight, [[-sum(range(get_group_size() + 1))]])
        same(net.bias, [-get_rank() - 1])


def check_all_ranks_skip_a_step_that_overflows_on_one():
    for splits in (False, True):
        data_parallel(enable_parallel_optimizer=splits)
        for _ in each_mode():
            model = model_of(mlp, loss_scale_manager=amp.DynamicLossScaleManager(1024))
            (x, y), step = map(Tensor, own_rows(batches_for("mlp"))[0]), model.train_network
            assert not step(x, y)[1]
            before = {each.name: each.asnumpy().copy() for each in model.optimizer.get_parameters()}
            assert step(x * (np.nan if get_rank() == 1 else 1.0), y)[1]
            same_values({each.name: each for each in model.optimizer.get_parameters()}, before)
            assert step.scale_sense.item() == 512
            assert step.get_overflow_status(None, (Tensor(np.inf if get_rank() else 0.0),))


def check_sync_batch_norm():
    n, rank = get_group_size(), get_rank()
    x = np.random.default_rng(0).normal(1000, 2, (n * (n + 1) // 2, 3, 5)).astype(np.float32)
    own = slice(rank * (rank + 1) // 2, (rank + 1) * (rank + 2) // 2)  # batches of different sizes
    exact, norm = x.astype(np.float64), nn.SyncBatchNorm(3).set_train()
    standard = (exact - exact.mean((0, 2), keepdims=True)) / exact.std((0, 2), keepdims=True)
    same(norm(Tensor(x[own])), standard[own], 1e-3)
    same(norm.moving_variance, 0.9 + 0.1 * exact.var((0, 2), ddof=1), 1e-3)
    pairs = nn.SyncBatchNorm(1, momentum=0.0, process_groups=[[r, r + 1] for r in range(0, n, 2)]).set_train()
    pairs(ops.full((2, 1), float(rank)))
    same(pairs.moving_mean, [rank // 2 * 2 + 0.5])


def check_eval_covers_all_shards():
    batches = batches_for("cnn", 2 * get_group_size() + 1)
    expected = model_of(cnn).eval(batches)
    data_parallel()
    found = model_of(cnn).eval(batches[get_rank() :: get_group_size()])
    same([found["acc"], found["loss"]], [expected["acc"], expected["loss"]])


def check_one_rank_stops_them_all():
    class Stop(ms.Callback):
        steps = 0

        def on_train_step_end(self, run_context):
            self.steps += 1
            if get_rank() == 1 and self.steps == 2:
                run_context.request_stop()

    data_parallel()
    model_of(mlp).train(3, own_rows(batches_for("mlp")), stop := Stop())
    assert stop.steps == 2


def check_ranks_that_differ_are_told():
    batches = own_rows(batches_for("mlp"))
    for mode in ("data_parallel", "auto_parallel"):
        data_parallel(parallel_mode=mode)
        with raises(CommunicationError, "unequal numbers of batches. After 4, the data of rank 1 has run out"):
            model_of(mlp).train(1, batches[: 4 if get_rank() == 1 else 5])
        with raises(CommunicationError, r"different models.*weight, float32\[4, 12\].*float32\[5, 12\]"):
            model_of(lambda: nn.Dense(12, 5 if get_rank() else 4)).train(1, batches)


run_checks(globals())
