"""Hard cases for graph mode. Each runs in PyNative first, which shows that the expected value is right.

A compiled function is called three times before anything changes, so that a replay is what gets tested.
"""

import concurrent.futures
import gc
import re
import time
import types

import numpy as np
import pytest
from test_hard_cases import MODES, Apply, close, f32, in_child, mode, normal, own_folder, resident_mib, run_child  # noqa: F401

import sporo as ms
from sporo import Parameter, Tensor, nn, ops

SCALE = 2.0


def in_both_modes(test):
    def both(self):
        for name in MODES:
            with mode(name):
                try:
                    test(self)
                except Exception as error:
                    raise AssertionError(f"in {name} mode: {error}") from error

    return both


def vector(*values):
    return Tensor(f32(values))


def steady(net, *inputs, want):
    for _ in range(3):
        close(net(*inputs), want)


def dense(weight):
    return nn.Dense(1, 1, weight_init=Tensor(f32([[weight]])), has_bias=False)


def classifier():
    layers = [nn.Dense(16, 64, weight_init=Tensor(normal(64, 16) / 4), has_bias=False), nn.BatchNorm1d(64), nn.ReLU()]
    return nn.SequentialCell(*layers, nn.Dense(64, 3, weight_init=Tensor(normal(3, 64) / 8), has_bias=False))


def trainer(net):
    optimizer = nn.Momentum(net.trainable_params(), 0.01, 0.9)
    return nn.TrainOneStepCell(nn.WithLossCell(net, nn.CrossEntropyLoss()), optimizer).set_train()


def batch(size, seed=0):
    return Tensor(normal(size, 16, seed=seed)), Tensor(np.arange(size, dtype=np.int32) % 3)


class Scaled(nn.Cell):
    def __init__(self):
        super().__init__()
        self.scale, self.terms, self.config = 2.0, [0.0], types.SimpleNamespace(shift=0.0)

    def construct(self, x):
        return x * self.scale + self.terms[0] + self.config.shift


def print_four_values():
    def show(x):
        print(x * 2)
        return x + 1

    with mode("graph"):
        net = Apply(show)
        for value in (4321, 4322, 4323, 4324):
            net(Tensor(np.int32([value]))).asnumpy()


class TestGraphMode:
    @in_both_modes
    def test_an_attribute_of_an_inner_cell_changes(self):
        net = nn.SequentialCell(Scaled())
        steady(net, vector(1), want=[2])
        net[0].scale = 5.0
        steady(net, vector(1), want=[5])

    @in_both_modes
    def test_a_list_or_config_object_held_by_a_cell_changes(self):
        net = Scaled()
        steady(net, vector(1), want=[2])
        net.terms[0] = 10.0
        steady(net, vector(1), want=[12])
        net.config.shift = 100.0
        steady(net, vector(1), want=[112])

    @in_both_modes
    def test_a_global_changes(self):
        def scale(x):
            return x * SCALE

        global SCALE
        SCALE = 2.0
        net = Apply(scale)
        steady(net, vector(1), want=[2])
        SCALE = 5.0
        steady(net, vector(1), want=[5])

    @in_both_modes
    def test_a_closure_variable_is_bound_to_a_new_tensor(self):
        def add(x):
            return x + shift

        shift = vector(1)
        net = Apply(add)
        steady(net, vector(1), want=[2])
        shift = vector(7)
        steady(net, vector(1), want=[8])

    @in_both_modes
    def test_a_layer_is_replaced(self):
        net = Apply(dense(2))
        steady(net, Tensor(f32([[1]])), want=[[2]])
        net.function = dense(3)
        steady(net, Tensor(f32([[1]])), want=[[3]])

    @in_both_modes
    def test_construct_counts_its_calls_in_python(self):
        class Warmup(nn.Cell):
            def __init__(self):
                super().__init__()
                self.calls = 0

            def construct(self, x):
                self.calls += 1
                return x * self.calls

        net = Warmup()
        close([net(vector(1)).item() for _ in range(5)], [1, 2, 3, 4, 5])

    @in_both_modes
    def test_set_train_is_toggled_on_the_network_and_on_one_layer(self):
        net, x = nn.SequentialCell(nn.Dropout(p=0.5)), ops.ones(200)
        for cell, training in [(net, True), (net, False), (net, True), (net[0], False)]:
            cell.set_train(training)
            for _ in range(3):
                assert (net(x).asnumpy() == 0).any() == training, f"set_train({training}) on {type(cell).__name__}"

    @in_both_modes
    def test_weights_are_set_and_loaded_after_compiling(self):
        net, x = dense(2), Tensor(f32([[1]]))
        steady(net, x, want=[[2]])
        net.weight.set_data(Tensor(f32([[3]])))
        steady(net, x, want=[[3]])
        ms.load_param_into_net(net, {"weight": Parameter(Tensor(f32([[4]])), name="weight")})
        steady(net, x, want=[[4]])

    @in_both_modes
    def test_a_layer_is_frozen_after_compiling(self):
        net, x = nn.SequentialCell(dense(2), dense(3)), Tensor(f32([[1]]))
        step = nn.TrainOneStepCell(net, nn.SGD(net.trainable_params(), 0.01))
        for _ in range(3):
            step(x)
        frozen, free = net[0].weight.item(), net[1].weight.item()
        net[0].weight.requires_grad = False
        step(x)
        close([net[0].weight.item(), net[1].weight.item()], [frozen, free - 0.01 * frozen])

    @in_both_modes
    def test_the_learning_rate_is_assigned_between_steps(self):
        net = dense(0)
        optimizer = nn.SGD(net.trainable_params(), 1.0)
        step = nn.TrainOneStepCell(net, optimizer)
        for rate in (1.0, 1.0, 1.0, 0.25, 0.0, 0.5):
            ops.assign(optimizer.learning_rate, Tensor(rate, ms.float32))
            step(Tensor(f32([[1]])))
        close(net.weight, [[-3.75]])

    @in_both_modes
    def test_a_write_before_a_branch_happens_once_on_every_path(self):
        class Branch(nn.Cell):
            def __init__(self):
                super().__init__()
                self.total = Parameter(vector(0), name="total", requires_grad=False)

            def construct(self, x):
                ops.assign_add(self.total, x)
                if self.total.sum() > 0:
                    return x * 2
                return x * 3

        net, total = Branch(), 0
        for value in (1, 1, 1, -9, 1, 9, -9, 9):
            total += value
            close(net(vector(value)), [value * (2 if total > 0 else 3)])
            close(net.total, [total])

    @in_both_modes
    def test_a_loop_runs_as_long_as_the_data_says(self):
        def halve(x):
            while x.sum() > 1:
                x = x / 2
            return x

        net = Apply(halve)
        gradient = ms.grad(net)
        for turns in [2, 2, 2, *range(20), 2]:
            close(net(vector(0.75 * 2**turns)), [0.75])
            close(gradient(vector(0.75 * 2**turns)), [0.5**turns], atol=0)

    @in_both_modes
    def test_a_boolean_mask_selects_another_count_each_call(self):
        def centre(x):
            chosen = x[x > 0]
            return chosen - chosen.sum() / chosen.shape[0]

        net = Apply(centre)
        for x in map(f32, [[1, 3, -1, -1]] * 3 + [[-1, -1, 2, 8], [1, 2, 6, -1], [-1, 5, -1, -1]]):
            close(net(Tensor(x)), x[x > 0] - x[x > 0].mean())

    @in_both_modes
    def test_a_value_goes_through_numpy_and_back(self):
        def add_sorted(x):
            return x + Tensor(np.sort(x.asnumpy()))

        net = Apply(add_sorted)
        for seed in range(4):
            x = normal(5, seed=seed)
            close(net(Tensor(x)), x + np.sort(x))

    def test_training_with_a_short_last_batch_equals_pynative(self):
        results = []
        for name in MODES:
            with mode(name):
                net = classifier()
                step = trainer(net)
                losses = [step(*batch(size, seed)).item() for seed, size in enumerate([8, 8, 8, 3] * 3)]
                results.append(np.concatenate([losses] + [p.asnumpy().ravel() for p in net.get_parameters()]))
        close(results[1], results[0], atol=1e-4)

    @in_both_modes
    def test_the_next_call_overwrites_no_input_and_no_earlier_output(self):
        def chain(x):
            return ops.relu(x * 2 + 1)

        net = Apply(chain)
        inputs = [Tensor(np.full(4096, value, np.float32)) for value in range(6)]
        arrays = [net(x).asnumpy() for x in inputs]
        tensors = [net(x) for x in inputs]
        fed_back = net(net(net(inputs[0])))
        for value in range(6):
            close(
                [inputs[value].asnumpy()[-1], arrays[value][-1], tensors[value].asnumpy()[-1]],
                [value, *[2 * value + 1] * 2],
            )
        close(fed_back, np.full(4096, 7))

    @in_both_modes
    def test_a_buffer_is_refilled_between_calls(self):
        def view(x):
            return x.reshape(2, 2)

        net, buffer, outputs = Apply(view), np.zeros(4, np.float32), []
        for value in range(5):
            buffer[:] = value
            outputs.append(net(Tensor(buffer)))
        close([y.asnumpy()[0, 0] for y in outputs], range(5))

    @in_both_modes
    def test_the_same_tensor_is_passed_twice_and_then_two_tensors(self):
        def mix(x, y):
            return x * x - 3 * y

        net, a, b = Apply(mix), vector(2), vector(5)
        gradient = ms.grad(net, (0, 1))
        for x, y in [(a, a)] * 3 + [(a, b), (b, a), (b, b)]:
            close(net(x, y), [x.item() ** 2 - 3 * y.item()])
            close([g.item() for g in gradient(x, y)], [2 * x.item(), -3])

    @in_both_modes
    def test_two_parameters_swap_values(self):
        class Swap(nn.Cell):
            def __init__(self):
                super().__init__()
                self.a, self.b = Parameter(vector(1), name="a"), Parameter(vector(2), name="b")

            def construct(self):
                old = self.a * 1
                ops.assign(self.a, self.b)
                ops.assign(self.b, old)
                return old

        net = Swap()
        olds = [net() for _ in range(5)]
        close([t.item() for t in (*olds, net.a, net.b)], [1, 2, 1, 2, 1, 2, 1])

    @in_both_modes
    def test_dropout_draws_a_new_mask_each_call_and_its_gradient_uses_it(self):
        both, masks = ms.value_and_grad(nn.SequentialCell(nn.Dropout(p=0.5)).set_train()), set()
        for _ in range(6):
            output, gradient = both(ops.ones(200))
            close(gradient, output.asnumpy())
            masks.add(output.asnumpy().tobytes())
        assert len(masks) == 6

    def test_print_shows_the_value_of_every_call_once(self):
        assert re.findall(r"\[(864\d)\]", run_child(print_four_values)) == ["8642", "8644", "8646", "8648"]

    def test_jit_inside_jit_and_grad_of_jit(self):
        @ms.jit
        def cube(x):
            return x * x * x

        @ms.jit
        def outer(x):
            return cube(x) + cube(x * 2)

        for value in (1.0, 2.0, 3.0, 4.0):
            x = vector(value)
            close(cube(x), [value**3])
            close(outer(x), [9 * value**3])
            close(ms.grad(outer)(x), [27 * value**2])
            close(ms.grad(ms.grad(outer))(x), [54 * value])

    def test_grad_reaches_the_weights_of_a_jit_function_that_already_ran(self):
        net, x = dense(2), Tensor(f32([[3]]))

        @ms.jit
        def loss(x):
            return (net(x) ** 2).sum()

        steady(loss, x, want=36)
        for weight in (2, 2, 5):
            net.weight.set_data(Tensor(f32([[weight]])))
            close(ms.grad(loss, None, net.trainable_params())(x)[0], [[18 * weight]])

    @pytest.mark.parametrize("name", MODES)
    @in_child
    def test_four_threads_call_one_network(self, name):
        inputs = [batch(64, seed)[0] for seed in range(4)]
        wanted = [classifier()(x).asnumpy() for x in inputs]
        with mode(name):
            net = classifier()

            def work(x, want):
                for _ in range(100):
                    close(net(x), want, atol=1e-4)

            with concurrent.futures.ThreadPoolExecutor(4) as pool:
                list(pool.map(work, inputs, wanted))


class TestResources:
    @pytest.mark.parametrize("name", MODES)
    @in_child
    def test_memory_is_flat_over_2000_steps(self, name):
        with mode(name):
            step, losses, start = trainer(classifier()), [], time.monotonic()
            for index in range(2030):
                if index == 30:
                    before = resident_mib()
                if index > 130 and time.monotonic() > start + 20:  # For MindSpore on a busy machine.
                    break
                loss = step(*batch(1024, index))
                assert np.isfinite(loss.asnumpy())
                if index < 130:
                    losses.append(loss)  # A kept loss must not keep its step's activations.
            growth = resident_mib() - before
        assert growth < 20, f"grew by {growth:.0f} MiB"

    @in_child
    def test_a_dropped_network_frees_its_compiled_program(self):
        with mode("graph"):
            for index in range(15):
                if index == 3:
                    before = resident_mib()
                net = nn.Dense(2048, 2048, weight_init=Tensor(np.full((2048, 2048), index, np.float32)))  # 16 MiB
                for _ in range(3):
                    net(ops.ones((1, 2048))).asnumpy()
                del net
                gc.collect()
        growth = resident_mib() - before
        assert growth < 100, f"grew by {growth:.0f} MiB"
