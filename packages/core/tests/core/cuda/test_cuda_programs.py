"""Programs as CUDA graphs: a replay must see new batches, new numbers and moved state."""

import threading

import numpy as np
import pytest
from cuda_rig import on_cpu, on_gpu, only_on_the_rig
from op_table import assert_close, normal

import sporo as ms
from sporo import Parameter, Tensor, ops
from sporo._core.primitives.host import require

pytestmark = pytest.mark.gpu


@pytest.fixture(autouse=True)
def gpu():
    with on_gpu():
        yield


class Trainer:
    def __init__(self):
        ms.set_seed(3)
        self.weights = [Parameter(Tensor(normal(*shape), ms.float32)) for shape in [(4, 8), (8,), (8, 3)]]
        self.step = ms.jit(self.plain_step)

    def loss(self, x, labels):
        first, bias, second = self.weights
        return ops.cross_entropy(ops.dropout(ops.tanh(x @ first + bias), 0.25) @ second, labels)

    def plain_step(self, x, labels, rate):
        loss, grads = ms.value_and_grad(self.loss, None, self.weights)(x, labels)
        for weight, grad in zip(self.weights, grads, strict=True):
            ops.assign(weight, weight - rate * grad)
        return loss

    def run(self, steps, between=lambda trainer, step: None):
        """Every batch and loss stays alive, so that no address comes round again."""
        batches, losses = [batch(step) for step in range(steps)], []
        for step, each in enumerate(batches):
            losses.append(self.step(*each, 0.5 / (1 + step)))
            between(self, step)
        return [*losses, *self.weights]


def batch(seed):
    return Tensor(normal(6, 4, seed=seed), ms.float32), Tensor(np.random.default_rng(seed).integers(0, 3, 6))


def move_a_weight_once(trainer, step):
    if step == 6:
        trainer.kept = trainer.weights[0]._value
        trainer.weights[0].set_data(trainer.weights[0] * 0.5)


def move_a_weight_always(trainer, step):
    trainer.__dict__.setdefault("kept", []).append(ops.stop_gradient(trainer.weights[2]))


def grow_the_workspace(trainer, step):
    if step == 6:
        ms.jit(lambda x: (x @ x.T).sum())(ops.ones((100, 2)))
    elif step == 8:
        ms.runtime.empty_cache()


@pytest.mark.parametrize("between", [lambda *_: None, move_a_weight_once, move_a_weight_always, grow_the_workspace])
def test_replays_follow_whatever_changes(between):
    with on_cpu():
        want = [each.asnumpy().copy() for each in Trainer().run(12, between)]
    assert_close(Trainer().run(12, between), want)


def test_a_step_takes_batches_of_any_size_and_ints_that_vary():
    def run():
        trainer, sizes = Trainer(), [6, 4, *[5, 3] * 6, 1, 2, 6]
        shifted = ms.jit(lambda x, at: x[1:].T * at + ops.arange(len(x) - 1) * len(x))
        batches = [[each[:size] * 1 for each in batch(seed)] for seed, size in enumerate(sizes)]
        results = [(trainer.step(*each, 0.1), shifted(each[0], at)) for at, each in enumerate(batches)]
        assert trainer.step.cache.trace_count == shifted.cache.trace_count == 2
        return [each.asnumpy().copy() for each in (*sum(results, ()), *trainer.weights)], trainer.step

    with on_cpu():
        want = run()[0]
    got, step = run()
    assert_close(got, want)
    programs = step.prepare(*[each[:5] * 1 for each in batch(0)], 0.1)._open_program._programs
    assert [size for (size,), program in programs.items() if program and program._executor._capture] == [5, 3]


def test_steps_of_python_get_the_numbers_that_vary():
    def function(x, rate, count):
        for _ in range(8):
            x = (x @ x).softmax(1) * rate
        return x.astype(ms.complex64) * rate, ops.full((2,), rate, dtype=ms.complex64), x.astype(ms.uint64) + count

    step, x = ms.jit(function), Tensor(normal(3, 3), ms.float32)
    calls = [(x, 0.11 * count, count) for count in range(2, 9)]
    with on_cpu():
        wanted = [function(*each) for each in calls]
    for each, want in zip(calls, wanted, strict=True):
        assert_close(step(*each), want, 1e-4)
    assert step.cache.trace_count == 2


@only_on_the_rig
def test_a_settled_step_is_two_graphs_and_one_update():
    from cuda_rig import machine

    trainer = Trainer()
    trainer.run(8)
    batches = [[each.move_to("GPU") for each in batch(seed)] for seed in range(5)]
    machine.traffic.clear()
    for number, each in enumerate(batches):
        trainer.step(*each, 0.1 / (1 + number))
    # The rate goes up, and the failure record comes down. The rest stages the batch and the loss, and orders the read.
    assert machine.traffic == {"graph": 10, "up": 5, "down": 5, "launch": 5 * 8}
    program = trainer.step.prepare(*batches[0], 0.3).program
    assert program.host_step_count == 0
    assert sum(len(node.outputs) >= 3 for node, _ in program.steps) == 1


@only_on_the_rig
def test_the_host_does_not_wait_for_the_backward_pass():
    from cuda_rig import machine

    table = Parameter(Tensor(normal(5, 8), ms.float32))

    @ms.jit
    def step(words, labels):
        loss, grad = ms.value_and_grad(lambda: ops.cross_entropy(table[words], labels), None, table)()
        ops.assign(table, table - grad)
        return loss

    for _ in range(5):
        ms.runtime.synchronize()
        machine.launches.clear()
        step(Tensor([1, 4, 1]), Tensor([0, 7, 2]))
        assert (machine.launches["cross_entropy"], machine.launches["cross_entropy_grad"]) == (1, 0)


@pytest.mark.parametrize("half", [ms.float16, ms.bfloat16], ids=str)
def test_a_loss_reads_halves_as_they_are_and_changes_no_bit(half):
    def results(logits, labels):
        return ms.value_and_grad(lambda x: ops.cross_entropy(x.float().reshape(6, 3), labels))(logits)

    operands, step = (Tensor(normal(2, 3, 3), half), Tensor([0, 1, -100, 2, 2, 0])), ms.jit(results)
    assert_close(step(*operands), results(*operands), 0)
    made = [var.spec for node, _ in step.prepare(*operands).program.steps for var in node.outputs]
    assert not any(spec.size == 18 and spec.dtype is ms.float32 for spec in made)


def test_updates_that_need_several_launches():
    weights = [Parameter(ops.full((size,), 1.0, dtype=ms.float32)) for size in range(1, 150)]

    @ms.jit
    def step(rate):
        for weight in weights:
            ops.assign(weight, weight * rate + len(weight))

    for rate in (2.0, 3.0, 4.0, 5.0):
        step(rate)
    assert [weight.tolist() for weight in weights] == [[120 + 86 * size] * size for size in range(1, 150)]


@pytest.mark.parametrize("steps", [0, 6])
def test_a_bad_label_changes_no_weight_and_the_next_step_works(steps):
    trainer = Trainer()
    trainer.run(steps)
    before, (x, labels) = [weight.asnumpy() for weight in trainer.weights], batch(0)
    with pytest.raises(IndexError, match=r"label 7 is outside \[0, 3\).*test_cuda_programs.py"):
        trainer.step(x, Tensor([0, 1, 7, 2, 0, 1]), 0.1)
    assert_close(trainer.weights, before, 0)
    assert np.isfinite(trainer.step(x, labels, 0.2).item())
    assert not np.array_equal(trainer.weights[0], before[0])


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda x, i: x[i], IndexError, r"index -9 is outside \[-3, 3\)"),
        (lambda x, i: ops.gather_elements(x, 0, i), IndexError, "-9"),
        (lambda x, i: i // (i - 1), ZeroDivisionError, "by zero"),
        (lambda x, i: require(i > 0, "it must be positive."), ValueError, "it must be positive"),
        (lambda x, i: i + 2**70, OverflowError, "int64"),
    ],
)
def test_kernels_report_bad_data(function, error, message, wrap):
    with pytest.raises(error, match=message):
        wrap(function)(ops.ones(3), Tensor([1, -9]))


def test_a_bad_index_leaves_a_tensor_as_it_was():
    x = ops.ones(3)
    with pytest.raises(IndexError):
        x[Tensor([0, 5])] = Tensor([7.0, 8.0])
    assert x.tolist() == [1, 1, 1]


def test_steps_of_python_run_between_graphs_and_may_call_a_program():
    inner, seen = ms.jit(lambda x: (x @ x).softmax(0) @ x), []

    def body(x):
        seen.append(x)
        return inner(Tensor(x)).asnumpy()

    custom = ops.Custom(body, func_type="pyfunc")

    def function(x):
        hidden = (x @ x).tanh() @ x
        return (custom(hidden) @ hidden).cumsum(1).sort(0)[0] @ hidden.softmax(1) @ x

    compiled, inputs = ms.jit(function), [Tensor(normal(3, 3, seed=seed), ms.float32) for seed in range(5)]
    got = list(map(compiled, inputs))
    assert len(seen) == 5 and compiled.prepare(inputs[0]).program.host_step_count == 1
    with on_cpu():
        assert_close(got, list(map(function, inputs)))


def test_gradients_pass_through_a_replayed_function():
    def function(x):
        return ((x @ x).tanh() @ x).softmax(1) @ x @ x

    compiled = ms.jit(function)
    for seed in range(5):
        x = Tensor(normal(3, 3, seed=seed), ms.float32)
        assert_close(ms.grad(lambda x: compiled(x).sum())(x), ms.grad(lambda x: function(x).sum())(x))


def test_threads_share_a_program():
    function, results = ms.jit(lambda x: ((x @ x).tanh() @ x).softmax(1) @ x), {}
    inputs = [Tensor(normal(4, 4, seed=seed), ms.float32) for seed in range(3)]
    want = [function(x).asnumpy() for x in inputs]

    def work(number):
        results[number] = [function(inputs[number]) for _ in range(20)]

    threads = [threading.Thread(target=work, args=(number,)) for number in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for number in range(3):
        assert_close(results[number], [want[number]] * 20, 0)


def test_the_profiler_times_each_kernel():
    trainer = Trainer()
    trainer.run(5)
    profiler = ms.Profiler()
    trainer.step(*batch(0), 0.1)
    profiler.stop()
    assert "MatMul" in profiler.table("kernel") and "CrossEntropy" in profiler.table("kernel")


@pytest.mark.filterwarnings("error")
def test_reading_a_value_that_comes_from_literals_stays_in_the_graph():
    function = ms.jit(lambda x: x * int((ops.arange(4) * 2).sum()))
    assert [function(Tensor([1.0])).item() for _ in range(3)] == [12] * 3
    assert function.cache.trace_count == 1


@pytest.mark.filterwarnings("error")
def test_reading_a_value_that_comes_from_an_open_size_stays_in_the_graph():
    function = ms.jit(lambda x: x * float(ops.sqrt(Tensor(len(x) * 1.0))))
    for size in (4, 9, 16, 25):
        assert function(ops.ones(size)).tolist() == [size**0.5] * size
