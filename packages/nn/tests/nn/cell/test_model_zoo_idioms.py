"""What model libraries that were written for MindSpore do with its classes."""

import numpy as np
import pytest

import sporo as ms
from sporo import Parameter, Tensor, nn, ops
from sporo.boost.grad_accumulation import gradient_accumulation_op, gradient_clear_op


def image(*shape):
    return Tensor(np.random.default_rng(0).normal(size=shape), ms.float32)


def test_a_subclass_calls_the_operators_of_its_layer():
    conv = nn.Conv2d(4, 6, 3, 2, "pad", 1, group=2, has_bias=True)
    norm, dense, x = nn.LayerNorm((5,), gamma_init=2.0, epsilon=0.1), nn.Dense(5, 2), image(2, 4, 5, 5)
    np.testing.assert_allclose(conv.bias_add(conv.conv2d(x, conv.weight), conv.bias), conv(x), atol=1e-6)
    np.testing.assert_allclose(norm.layer_norm(x, norm.gamma, norm.beta)[0], norm(x), atol=1e-6)
    np.testing.assert_allclose(
        dense.bias_add(dense.matmul(x[0, 0], dense.weight), dense.bias), dense(x[0, 0]), atol=1e-6
    )
    conv.conv2d = ops.relu
    assert conv.conv2d is ops.relu


def test_slice_shape_lets_a_parameter_change_its_shape():
    dense = nn.Dense(2, 3, weight_init="ones", has_bias=False)
    compiled = ms.jit(dense)
    assert compiled(ops.ones((1, 2))).shape == (1, 3)
    dense.weight.set_data(dense.weight[:2].double() * 2, slice_shape=True)
    assert (compiled(ops.ones((1, 2))).tolist(), dense.weight.dtype) == ([[4, 4]], ms.float32)


def test_layers_are_swapped_through_the_private_tables():
    shared = nn.ReLU()
    net = nn.SequentialCell(shared, nn.Identity(), shared)
    net._cells["1"] = nn.Tanh()
    net.cell_list = list(net.cells())
    assert list(map(type, net)) == [nn.ReLU, nn.Tanh, nn.ReLU]
    net.cell_list = [nn.Dense(1, 1)]
    assert (len(net), list(net.parameters_dict())) == (1, ["0.weight", "0.bias"])


def test_an_optimizer_overrides_its_target_and_asks_about_schedules():
    class Own(nn.Optimizer):
        @nn.Optimizer.target.setter
        def target(self, value):
            self._set_base_target(value)

    fixed, listed = (Own(rate, [Parameter(Tensor([1.0]))]) for rate in (0.1, [0.1, 0.2]))
    fixed.target = "GPU"
    assert (fixed.target, listed.target) == ("GPU", "CPU")
    assert [each._is_dynamic_lr_or_weight_decay() for each in (fixed, listed)] == [False, True]
    assert not fixed.parameters[0].cache_enable


def test_gradient_accumulation_and_a_subclass_of_it():
    class Own(ms.boost.GradientAccumulation):
        def construct(self, loss, grads):
            add = ops.partial(gradient_accumulation_op, self._max_accumulation_step)
            self.hyper_map(add, self._grad_accumulation, grads)
            self._accumulation_step += 1
            if self._accumulation_step >= self._max_accumulation_step:
                self.optimizer(self._grad_accumulation)
                self.hyper_map(gradient_clear_op, self._grad_accumulation)
                self._accumulation_step = 0
            return loss

    plain = ms.boost.GradientAccumulation
    for kind, wrap in [(plain, ms.jit), (plain, lambda cell: cell), (Own, lambda cell: cell)]:
        weight = Parameter(Tensor([1.0]))
        step, seen = wrap(kind(3, nn.SGD([weight], 1.0))), []
        for grad in range(1, 8):
            assert step(Tensor(5.0), (Tensor([float(grad)]),)) == 5
            seen.append(weight.item())
        assert seen == pytest.approx([1, 1, -1, -1, -1, -6, -6])


@pytest.mark.parametrize("moment", ["on_train_step_begin", "on_train_step_end", "on_train_epoch_end"])
@pytest.mark.parametrize("is_another_model", [False, True])
def test_a_step_of_ones_own_trains_on_after_a_callback_evaluates(moment, is_another_model):
    class Probe(nn.Cell):
        def construct(self, x):
            seen.append(self.training)
            return x

    seen, data = [], [(image(2, 2), image(2, 2))] * 2
    net, frozen = nn.SequentialCell(nn.Dense(2, 2), Probe()), nn.Dropout(p=0.5)
    net.append(frozen)
    step = nn.TrainOneStepCell(nn.WithLossCell(net, nn.MSELoss()), nn.SGD(net.trainable_params()))
    model = ms.Model(step, eval_network=nn.WithEvalCell(net, nn.MSELoss()), metrics={"mse"}, eval_indexes=[0, 1, 2])
    judge = ms.Model(net, nn.MSELoss(), metrics={"mse"}) if is_another_model else model
    callbacks = {"on_train_begin": lambda _: frozen.set_train(False), moment: lambda _: judge.eval(data[:1])}
    model.train(2, data, callbacks=ms.LambdaCallback(**callbacks))
    assert (seen.count(True), frozen.training) == (4, False)
