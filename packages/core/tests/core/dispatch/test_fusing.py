"""Composed ops that are compiled once they are called often. The op tables compare each one's two forms."""

import numpy as np
import pytest
from op_table import normal

import sporo as ms
from sporo import Tensor, _native, ops
from sporo._core.backend.eager import Eager
from sporo._core.backend.plans import forget_plans
from sporo._core.dispatch import fusing
from sporo._core.dispatch.fusing import fused

X = normal(3, 4).astype(np.float32)


def often(function, *args, **kwargs):
    """The result of a call that comes after the warm-up."""
    return [function(*args, **kwargs) for _ in range(40)][-1]


def steps_of(function, monkeypatch):
    applied = []
    with monkeypatch.context() as patch:
        patch.setattr(Eager, "apply", lambda _, *args: applied.append(args[0]) or _native.compute(*args))
        function()
    return [primitive.name for primitive in applied if not primitive.is_alias]


def test_an_expansion_that_runs_often_becomes_one_kernel(monkeypatch):
    forget_plans()  # other tests have run these expansions too
    a, b = Tensor(normal(3, 19), ms.int8), Tensor(normal(19, 5), ms.int8)
    first = (a @ b).tolist()
    assert steps_of(lambda: a @ b, monkeypatch) == ["MatMul", "Convert", "Convert", "MatMul", "Convert"]
    assert all((a @ b).tolist() == first for _ in range(60))
    assert steps_of(lambda: a @ b, monkeypatch) == ["MatMul"]


def test_a_formula_becomes_one_kernel_each_way(monkeypatch):
    @fused
    def bump(x):
        return ops.exp(-x * x) + 1

    x, slope = Tensor(X), ms.grad(bump)
    assert len(steps_of(lambda: bump(x), monkeypatch)) == 4
    np.testing.assert_allclose(often(bump, x), np.exp(-X * X) + 1, rtol=1e-6)
    np.testing.assert_allclose(often(slope, x), -2 * X * np.exp(-X * X), rtol=1e-5)
    assert steps_of(lambda: bump(x), monkeypatch) == ["bump"]
    assert steps_of(lambda: slope(x), monkeypatch) == ["bump", "Convert", "bump_grad"]


@pytest.mark.parametrize("numbers", [(0.0, -0.0), (1, 1.0), (1, True), ((1, 2), (1.0, 2)), ([(1,), 2], [(1, 2)])])
def test_arguments_that_are_equal_but_not_the_same_are_kept_apart(numbers):
    @fused
    def marked(x, number):
        return x * 0 + len(repr(number))

    assert [often(marked, Tensor(1), each).item() for each in numbers] == [len(repr(each)) for each in numbers]


def test_a_number_that_keeps_changing_soon_compiles_nothing(monkeypatch):
    compiled, compile = [], fusing.Fusing.compile
    monkeypatch.setattr(fusing.Fusing, "compile", lambda *args: compiled.append(None) or compile(*args))
    shifted = fused(lambda x, number: x * 2 + number)
    for step in range(2 * fusing.MAX_SIGNATURES):
        assert [shifted(Tensor(1), step).item() for _ in range(4)] == [step + 2] * 4
    assert 0 < len(compiled) <= 2 * fusing.COMPILED_PER_CALL


@pytest.mark.parametrize(
    "function",
    [lambda x: x * x.sum().item(), lambda x: x + ops.rand_like(x), lambda x: x.T, lambda x: (x + 1, x.shape)],
    ids=["reads a value", "draws", "gives a view", "gives no tensor"],
)
def test_what_a_replay_would_get_wrong_is_not_compiled(function):
    def run(function):
        ms.manual_seed(1)
        often(function, Tensor(X))
        x = Tensor(2 * X)
        result = function(x)
        x.add_(1)
        return repr(result)

    assert run(fused(function)) == run(function)


def test_a_write_to_an_argument_reaches_it_under_a_tape():
    @fused
    def doubled(x):
        x.mul_(2)

    def total(x):
        y = x + 1
        doubled(y)
        return y.sum()

    assert {ms.grad(total)(Tensor(1.0)).item() for _ in range(fusing.WARM_UP + 2)} == {2}


def test_a_compiled_op_raises_the_same_error():
    logits = Tensor(X)
    often(ops.cross_entropy, logits, Tensor([0, 1, 2]))
    with pytest.raises(IndexError, match=r"^cross_entropy: .*\b7\b"):
        ops.cross_entropy(logits, Tensor([0, 7, 2]))


def test_gradients_have_the_same_bits_from_the_first_call_on():
    """Or a run that is restarted would differ from one that is not."""

    @fused
    def thrice(x, y):
        return x * ops.sin(x) + x * y

    x, slope = Tensor(normal(64), ms.float32), ms.grad(lambda x: (x * 0.3 + thrice(x, x) * x).sum())
    first = slope(x).tolist()
    assert often(slope, x).tolist() == first


def test_history_and_second_derivatives_pass_through_a_compiled_op():
    def curvature():
        x = Tensor(X, requires_grad=True)
        return ms.grad(ms.grad(ops.softplus(x))(x))(x)

    chance = 1 / (1 + np.exp(-X))
    np.testing.assert_allclose(often(curvature), chance * (1 - chance), rtol=1e-5)


def test_a_gradient_that_was_recorded_eagerly_can_be_mapped():
    jacobian = often(ms.jacrev(ops.softplus), Tensor(X[0]))
    np.testing.assert_allclose(jacobian, np.diag(1 / (1 + np.exp(-X[0]))), rtol=1e-5)


def test_the_tape_holds_only_what_the_compiled_gradient_reads():
    @fused
    def tripled_mean(x):
        return (x * 3).mean()

    def total(x):
        return sum(tripled_mean(x + step) for step in range(40))

    x = ops.ones(2**18)
    ms.grad(total)(x)
    _native.reset_peak_memory()
    before = _native.memory_stats()["in_use"]
    ms.grad(total)(x)
    assert _native.memory_stats()["peak"] - before < 12 * x.nbytes


def test_eager_calls_do_not_make_a_compiled_function_trace_again():
    jitted, x = ms.jit(lambda x: ops.reshape(ops.elu(x), (-1,))), Tensor(X)
    jitted(x)
    ops.reshape(often(ops.elu, ops.ones(7)), (7, 1))
    jitted(x)
    assert jitted.cache.trace_count == 1


def test_a_result_with_no_gradient_has_no_history():
    x = Tensor(X, requires_grad=True)
    assert not hasattr(often(ops.argmax, x, 1)._value, "history")
    assert [hasattr(each._value, "history") for each in often(ops.sort, x)] == [True, False]
