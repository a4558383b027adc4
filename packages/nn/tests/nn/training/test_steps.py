"""The cells that wrap a network for training."""

import warnings

import numpy as np
import pytest
from training_tools import X, Y, batches, close, descend, linear, noisy_net, normal, program_of, values

import sporo as ms
from sporo import Parameter, Tensor, mint, nn, ops

INPUTS = Tensor(X), Tensor(Y)
GRADIENT = -2 * Y.T @ X / len(X)  # of `linear`, at its start


def step_of(kind=nn.TrainOneStepCell, *args, **options):
    net = linear()
    return net, kind(nn.WithLossCell(net, nn.MSELoss()), nn.SGD(net.trainable_params(), 0.1), *args, **options)


def test_a_step_returns_its_loss_and_gradients(mode):
    net, step = step_of(sens=3.0, return_grad=True)
    loss, grads = step(*INPUTS)
    close(loss, (Y**2).mean())
    close(grads["weight"], 3 * GRADIENT)
    close(net.weight, -0.3 * GRADIENT)


@pytest.mark.parametrize("make", [lambda p: nn.Momentum(p, 0.01, 0.9), lambda p: nn.Adam(p, [0.01] * 9)])
def test_a_convolutional_step_is_one_program_with_the_losses_of_pynative(make):
    images, labels, losses = normal(4, 1, 8, 8), np.arange(4, dtype=np.int32), []
    for mode in (ms.PYNATIVE_MODE, ms.GRAPH_MODE):
        ms.set_context(mode=mode)
        ms.set_seed(3)
        net = nn.SequentialCell(nn.Conv2d(1, 2, 3), nn.ReLU(), nn.MaxPool2d(2, 2), nn.Flatten(), nn.Dense(32, 4))
        step = nn.TrainOneStepCell(nn.WithLossCell(net, nn.CrossEntropyLoss()), make(net.trainable_params()))
        assert program_of(step, images, labels).host_step_count == 0
        losses.append([step(Tensor(images), Tensor(labels)).item() for _ in range(5)])
    close(losses[0], losses[1])
    assert losses[0][-1] < losses[0][0]


def test_a_bad_label_changes_no_weight_and_the_next_step_works(mode):
    net = nn.Dense(3, 2)
    step = nn.TrainOneStepCell(nn.WithLossCell(net, nn.CrossEntropyLoss()), nn.Adam(net.trainable_params()))
    before = values(step)
    with pytest.raises(IndexError, match="7"):
        step(Tensor(X[:2]), Tensor([0, 7]))
    assert values(step) == before
    step(Tensor(X[:2]), Tensor([0, 1]))
    assert values(step) != before


def test_a_subclass_asks_for_gradients_before_and_after_an_update(mode):
    class Twice(nn.TrainOneStepCell):
        def construct(self, x, y):
            for _ in range(2):
                loss = self.network(x, y)
                self.optimizer(self.gradients(loss, self.weights))
            return loss

    net, step = step_of(Twice)
    losses = [step(*INPUTS).item() for _ in range(2)]
    weight, want = descend([(X, Y)] * 4)
    close(losses, want[1::2])
    close(net.weight, weight)
    with pytest.raises(RuntimeError, match="inside construct"):
        step.gradients(Tensor(1.0), step.weights)


class OlderStep(nn.TrainOneStepCell):
    def construct(self, *inputs):
        loss = self.network(*inputs)
        grads = self.grad(self.network, self.weights)(*inputs, ops.ones_like(loss))
        self.apply_gradients(grads)
        return loss

    def apply_gradients(self, grads):
        self.optimizer(grads)


class StepThatReads(OlderStep):
    def apply_gradients(self, grads):
        if grads[0].isfinite().all():
            self.optimizer(grads)


class PlainCellStep(nn.Cell):
    def __init__(self, network, optimizer):
        super().__init__(auto_prefix=False)
        self.network, self.optimizer = network.set_grad(), optimizer

    def construct(self, *inputs):
        loss = self.network(*inputs)
        self.optimizer(ms.grad(self.network, None, self.optimizer.parameters)(*inputs))
        return loss


@pytest.mark.parametrize("kind", [OlderStep, PlainCellStep, StepThatReads])
def test_a_loss_and_the_gradient_that_follows_share_their_dropout_and_statistics(kind, mode):
    def run(kind):
        net = noisy_net(1)
        step = kind(nn.WithLossCell(net, nn.MSELoss()), nn.SGD(net.trainable_params())).set_train().set_grad()
        return np.concatenate([[step(*INPUTS).item() for _ in range(4)], *map(np.ravel, values(net))])

    with warnings.catch_warnings(action="ignore" if kind is StepThatReads else "error"):
        close(run(kind), run(nn.TrainOneStepCell))


def test_a_forward_pass_is_not_shared_once_anything_has_changed(mode):
    net = linear()
    with_loss = nn.WithLossCell(net, nn.MSELoss()).set_train().set_grad()

    def gradient(x, y):
        return ms.grad(with_loss, None, net.weight)(x, y)

    with_loss(*INPUTS)
    close(gradient(Tensor(X), Tensor(2 * Y)), 2 * GRADIENT)
    with_loss(*INPUTS)
    net.weight.set_data(ops.ones((1, 3)))
    close(gradient(*INPUTS), GRADIENT + 2 * X.sum(1) @ X / len(X))
    with_loss(*INPUTS)
    close(ms.grad(with_loss, 1)(*INPUTS), 2 * (Y - X.sum(1, keepdims=True)) / len(X))
    only_forward = ms.jit(lambda x, y: with_loss(x, y))
    assert [only_forward(*INPUTS).shape for _ in range(4)] == [()] * 4 and only_forward.cache.trace_count == 1


def test_an_overflow_skips_all_of_the_update_within_one_program(mode):
    net = nn.Dense(3, 1)
    update = nn.DynamicLossScaleUpdateCell(1024, 2, 2)
    optimizer = nn.Adam(net.trainable_params())
    step = nn.TrainOneStepWithLossScaleCell(nn.WithLossCell(net, nn.MSELoss()), optimizer, update)
    assert program_of(step, X, Y).host_step_count == 0
    scales = []
    for overflows in (False, True, False, False, False):
        before = values(optimizer)
        _, flag, scale = step(Tensor(X), Tensor(Y * np.float32(np.inf if overflows else 1)))
        assert bool(flag) == overflows == (values(optimizer) == before)
        scales.append(scale.item())
    assert scales == [1024, 1024, 512, 512, 1024]


@pytest.mark.parametrize("scale", [Tensor(64.0), Tensor([64.0]), nn.FixedLossScaleUpdateCell(64)], ids=repr)
def test_a_scaled_step_is_the_plain_step(scale, mode):
    net, step = step_of(nn.TrainOneStepWithLossScaleCell, scale)
    for x, y in batches():
        step(Tensor(x), Tensor(y))
    close(net.weight, descend(batches())[0])


class ScaledStep(nn.TrainOneStepWithLossScaleCell):
    """As MindSpore's model zoo writes it."""

    def construct(self, *inputs):
        loss = self.network(*inputs)
        grads = self.grad(self.network, self.weights)(*inputs, self.scale_sense)
        grads = [grad / self.scale_sense for grad in grads]
        overflow = self.process_loss_scale(self.get_overflow_status(None, grads))
        if not overflow:
            self.optimizer(grads)
        return loss, overflow


class Passing(nn.TrainOneStepWithLossScaleCell):
    def construct(self, *inputs):
        return super().construct(*inputs)[0]


def test_a_subclass_never_has_its_loss_scale_divided_out_twice(mode):
    def train(kind):
        step = kind(nn.WithLossCell(net, nn.MSELoss()), nn.SGD(net.trainable_params(), 0.1, loss_scale=8), Tensor(8.0))
        for x, y in batches():
            step(Tensor(x), Tensor(y))

    net = linear()
    with pytest.raises(ValueError, match="loss_scale=8.*twice"):
        train(ScaledStep)
    train(Passing)
    close(net.weight, descend(batches())[0])


class Counting(nn.Cell):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", Tensor(0.0))

    def construct(self, x):
        ops.assign_add(self.total, x.sum())
        return x


class Replacing(Counting):
    def construct(self, x):
        self.total = ops.stop_gradient(self.total + x.sum())
        return x


@pytest.mark.parametrize("kind", [nn.TrainOneStepWithLossScaleCell, ScaledStep])
@pytest.mark.parametrize("counter", [Counting, Replacing])
def test_a_skipped_step_is_as_if_its_batch_had_not_come(kind, counter, mode):
    def state_after(data):
        ms.set_seed(0)
        net = nn.SequentialCell(nn.Dense(3, 2), nn.BatchNorm1d(2), mint.nn.BatchNorm1d(2), nn.Dense(2, 1), counter())
        step = kind(nn.WithLossCell(net, nn.MSELoss()), nn.Adam(net.trainable_params()), Tensor(8.0)).set_train()
        is_one_program = kind is not ScaledStep and counter is Counting
        with warnings.catch_warnings(action="error" if is_one_program else "ignore"):
            skips = [bool(step(Tensor(x), Tensor(y))[1]) for x, y in data]
        return sum(skips), np.concatenate([each.asnumpy().ravel() for each in net.state_dict().values()])

    (x, y), *rest = batches()
    skips, got = state_after([(x, y), (x * np.inf, y), (x + 1, y * np.inf), *rest])
    assert skips == 2
    close(got, state_after(batches())[1])


@pytest.mark.parametrize(("start", "overflow", "want"), [(1.0, True, 1.0), (2.0**127, False, 2.0**127)])
def test_the_scale_stays_finite_and_at_least_one(start, overflow, want):
    scale = Parameter(Tensor(start))
    nn.DynamicLossScaleUpdateCell(start, 2, 1)(scale, Tensor(overflow))
    assert scale.item() == want


def test_the_small_wrappers(mode):
    net = linear()
    loss, output, label = nn.WithEvalCell(net, nn.MSELoss(), True)(Tensor(X), Tensor(Y, ms.float16))
    assert (loss.shape, output.shape, label.dtype) == ((), (24, 1), ms.float32)
    close(nn.WithGradCell(net, nn.MSELoss())(*INPUTS)[0], GRADIENT)
    value, grads = nn.ForwardValueAndGrad(nn.WithLossCell(net, nn.MSELoss()), [net.weight], get_by_list=True)(*INPUTS)
    close(value, (Y**2).mean())
    close(grads[0], GRADIENT)
    nn.ParameterUpdate(net.weight)(ops.ones((1, 3)))
    assert net.weight.tolist() == [[1, 1, 1]]


def test_get_next_reads_a_dataset_helper(mode):
    helper = ms.DatasetHelper(batches(), epoch_num=2)
    get_next = nn.GetNextSingleOp(*helper.types_shapes(), helper.queue_name)
    close([get_next()[0].asnumpy() for _ in range(4)], [x for x, _ in batches() + batches()[:1]])


def test_an_optimizer_of_another_network_is_refused():
    with pytest.raises(ValueError, match="optimizer holds none"):
        nn.TrainOneStepCell(noisy_net(0), nn.SGD(linear().trainable_params()))
