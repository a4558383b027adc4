"""A Python `if` on a tensor under `jit`. PyNative gives the expected values."""

import random

import numpy as np
import pytest
from cuda_rig import on_gpu
from op_table import assert_close, normal

import sporo as ms
from sporo import Parameter, Tensor, ops
from sporo._core.graph.jit import EagerWarning

pytestmark = pytest.mark.filterwarnings("error")


def floats(*shape, seed=0):
    return Tensor(normal(*shape, seed=seed), ms.float32)


def both_ways(run):
    assert_close(run(ms.jit), run(lambda function: function))


class Guarded:
    """A step that skips its update after an overflow."""

    def __init__(self):
        ms.set_seed(0)
        self.weight, self.skipped = Parameter(floats(3, 2)), Parameter(Tensor(0))

    def __call__(self, x):
        loss, grad = ms.value_and_grad(lambda: ops.dropout(x @ self.weight, 0.2).square().mean(), None, self.weight)()
        if ops.isfinite(grad).all():
            ops.assign_sub(self.weight, 0.1 * grad)
            return loss
        ops.assign_add(self.skipped, 1)
        return ops.zeros(2)


def train(wrap):
    model = Guarded()
    step = wrap(model)
    losses = [step(floats(4, 3, seed=n) * (np.inf if n in (0, 4, 5, 9) else 1)) for n in range(12)]
    assert wrap is not ms.jit or step.cache.trace_count == 2
    return [*losses, model.weight, model.skipped, ops.rand(2)]


def test_each_outcome_is_traced_once():
    both_ways(train)


@pytest.mark.gpu
def test_on_a_gpu():
    with on_gpu():
        both_ways(train)


def test_the_last_outcome_is_tried_first():
    function = ms.jit(lambda x: x * 2 if x > 0 else -x)
    for start in (1.0, -1.0, 1.0):
        function(Tensor(start))
    assert list(function.prepare(Tensor(1.0)).path.outcomes.values()) == [True]


def test_a_check_comes_before_all_that_it_does_not_need(capsys):
    def function(x, step):
        ops.Print()("a call")
        y = (x @ x).sum()
        return y if step % 2 else -y

    compiled = ms.jit(function)
    assert [compiled(ops.ones((2, 2)), Tensor(step)).item() for step in range(4)] == [-8, 8, -8, 8]
    assert capsys.readouterr().out.count("a call") == 4
    names = [node.primitive.name for node, _ in compiled.prepare(ops.ones((2, 2)), Tensor(0)).program.steps]
    assert names.index("Require") < 3


def test_a_condition_for_each_parameter():
    def run(wrap):
        earlier = [Parameter(ops.zeros(2)) for _ in range(100)]

        def step(x):
            for at, each in enumerate(earlier):
                if each.sum() == 0:
                    ops.assign(each, x * (at + 1))
                ops.assign(each, each * 0.5 + x)
            return ops.stack(earlier).sum()

        step = wrap(step)
        return [step(floats(2, seed=n)) for n in range(5)]

    both_ways(run)


@pytest.mark.parametrize("effect", [lambda x: print("high"), lambda x: print("high", x.item())])
def test_a_side_effect_happens_only_when_its_branch_is_taken(effect, capsys):
    total = Parameter(Tensor(0.0))

    @ms.jit
    def function(x):
        ops.assign_add(total, x)
        if x > 10:
            effect(x)
        return x * 2

    assert [function(Tensor(x)).item() for x in (1.0, 2.0)] == [2, 4] and not capsys.readouterr().out
    with pytest.warns(EagerWarning, match="in one of its branches"):
        assert [function(Tensor(x)).item() for x in (11.0, 3.0, 12.0, 13.0, 14.0)] == [22, 6, 24, 26, 28]
    count = function.cache.trace_count
    assert (function(Tensor(5.0)).item(), capsys.readouterr().out.count("high"), total.item()) == (10, 4, 61)
    assert function.cache.trace_count == count and not function.cache.stays_eager


def test_an_untaken_branch_raises_nothing():
    @ms.jit
    def function(table, index, divisor):
        assert (index >= 0).all(), "a negative index"
        doubled = divisor * 2
        quotient = 12 // doubled if doubled != 0 else doubled
        return quotient + (table[index] if index < len(table) else 0)

    cases = [(1, 2), (7, 2), (1, 0), (7, 0), (0, 3)]
    assert [function(Tensor([5, 6]), Tensor(i), Tensor(d)).item() for i, d in cases] == [9, 3, 6, 0, 7]
    with pytest.raises(AssertionError, match="a negative index"):
        function(Tensor([5, 6]), Tensor(-1), Tensor(1))
    assert function(Tensor([5, 6]), Tensor(1), Tensor(1)).item() == 12


@pytest.mark.parametrize("order", [1, 2])
def test_gradients_inside_and_outside(order):
    def root(x):
        y = x.sqrt()  # its slope at 0 is infinite, and must not be reached
        return y * x if x > 0 else x * x

    def derivative(function):
        return ms.grad(function) if order == 1 else ms.grad(ms.grad(function))

    for function in (ms.jit(derivative(root)), derivative(ms.jit(root))):
        points = [Tensor(x) for x in (4.0, 0.0, 9.0, 0.0)]
        assert_close(list(map(function, points)), list(map(derivative(root), points)))


def test_conditions_that_keep_going_other_ways_run_eagerly():
    def halvings(x):
        count = 0
        while x > 1:
            x, count = x / 2, count + 1
        return count

    compiled = ms.jit(halvings)
    with pytest.warns(EagerWarning, match="keep going other ways"):
        assert [compiled(Tensor(2.0**n)) for n in range(30)] == list(range(30))
    assert compiled.cache.trace_count < 20


def test_a_condition_on_the_result_of_an_effect_runs_eagerly():
    calls = []
    outside = ops.PyFunc(lambda x: calls.append(1) or x, [ms.float32], [(1,)], [ms.float32], [(1,)])
    function = ms.jit(lambda x: x if outside([x])[0] > 0 else -x)
    with pytest.warns(EagerWarning, match="reads the value"):
        assert [function(Tensor([x])).item() for x in (1.0, -2.0, 3.0)] == [1, 2, 3]
    assert len(calls) == 3


def test_open_sizes_and_check_graphs():
    def function(x):
        return x[1:] * len(x) if x.sum() > 0 else ops.cat([x, x])

    for check in (False, True):
        ms.set_context(check_graphs=check)
        compiled = ms.jit(function)
        for n in range(30):
            x = floats(3 + n % 7, seed=n)
            assert_close(compiled(x), function(x))
        assert check or compiled.cache.trace_count <= 4


def random_block(rng, depth, weights):
    weight = rng.choice(weights)
    if not depth:
        return rng.choice(
            [
                lambda x: (x * weight).sin(),
                lambda x: x + ops.rand(3),
                lambda x: x * ops.assign(weight, weight * 0.9 + x.detach() * 0.1),
                lambda x: x.flip(0),
                lambda x: ops.ForiLoop()(0, 3, lambda i, h: h.cos() * weight + i, x),
            ]
        )
    first, one, other = (random_block(rng, rng.randrange(depth), weights) for _ in range(3))
    at = rng.randrange(3)
    return lambda x: one(y) if (y := first(x))[at] > weight[at] * 0.3 else other(y)


@pytest.mark.filterwarnings("ignore:.*keep going other ways")
@pytest.mark.parametrize("seed", range(20))
def test_random_programs(seed):
    def run(wrap):
        ms.set_seed(seed)
        weights = [Parameter(floats(3, seed=n)) for n in range(2)]
        block = random_block(random.Random(seed), 1 + seed % 3, weights)
        step = wrap(ms.value_and_grad(lambda x: block(x).sum()))
        return [*[each for n in range(12) for each in step(floats(3, seed=n))], *weights]

    both_ways(run)
