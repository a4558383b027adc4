"""`check_numerics` raises at the first NaN or infinity, and names its op and line."""

import inspect
import math
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import sporo as ms
from sporo import Tensor, ops
from sporo._core.autodiff.recompute import recomputing
from sporo._core.backend import EAGER
from sporo._core.base.settings import settings
from sporo._core.dispatch.layers import state


@pytest.fixture(autouse=True)
def checking():
    ms.set_context(check_numerics=True)


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return first + next(at for at, line in enumerate(lines) if text in line)


def raising(event, function, text):
    where = f"at {__file__}, line {line_of(function, text)}."
    return pytest.raises(FloatingPointError, match=f"^check_numerics: {event}.*{re.escape(where)}$")


def entropy(x):
    shares = ops.softmax(x)
    logs = ops.log(shares)
    return -(shares * logs).sum()


def length(x):
    squares = (x * x).sum()
    root = ops.sqrt(squares)
    return 2 * root


def test_a_forward_value_is_named_even_if_the_function_was_compiled_before(wrap):
    function = wrap(entropy)
    ms.set_context(check_numerics=False)
    assert math.isnan(function(Tensor([0.0, 200.0])))
    ms.set_context(check_numerics=True)
    assert function(Tensor([1.0, 1.0])) == pytest.approx(math.log(2))
    with raising("log gives infinity", entropy, "ops.log"):
        function(Tensor([0.0, 200.0]))


@pytest.mark.parametrize("function", [length, lambda x: recomputing(lambda: length(x))], ids=["plain", "recomputed"])
def test_a_gradient_points_to_its_forward_line(wrap, function):
    with raising("the gradient of the op on this line gives", length, "ops.sqrt"):
        wrap(ms.grad(function))(ops.zeros(3))


@pytest.mark.parametrize("function", [length, lambda x: recomputing(lambda: length(x))], ids=["plain", "recomputed"])
def test_the_backward_nodes_of_a_trace_have_the_forward_lines(function):
    ms.set_context(check_numerics=False)
    nodes = ms.jit(ms.grad(function)).prepare(ops.ones(3)).graph.nodes
    backward = [node for node in nodes if "(gradient)" in node.origin.scope and not node.primitive.is_alias]
    lines = {line_of(length, text) for text in ("x * x", "ops.sqrt", "2 * root")}
    assert {node.origin.line for node in backward} == {(__file__, line) for line in lines}


def test_a_hook_of_ones_own_has_its_own_line():
    def hook(grad):
        return grad / 0

    def hooked(x):
        y = x * 2
        y.register_hook(hook)
        return y.sum()

    with raising("the gradient", hook, "grad / 0"):
        ms.grad(hooked)(ops.ones(2))


def test_a_mask_passes_until_it_gives_nan():
    def attend(keep):
        scores = ops.masked_fill(ops.ones(2), ~keep, -math.inf) * 2
        return ops.exp(scores - scores.max())

    assert attend(Tensor([True, False])).tolist() == [1, 0]
    with raising("sub gives NaN from an operand that holds infinity", attend, "scores.max"):
        attend(Tensor([False, False]))


@pytest.mark.parametrize("dtype", [ms.float16, ms.bfloat16, ms.float32, ms.float64, ms.complex64], ids=str)
def test_nan_in_the_data_is_raised_where_it_is_first_used(dtype):
    with pytest.raises(FloatingPointError, match="gives NaN from an operand that holds NaN"):
        ops.ones(2, dtype) * Tensor(np.array([1, np.nan]), dtype)


@pytest.mark.parametrize("seed", range(20))
def test_the_first_step_that_numpy_finds_is_the_one_that_raises(seed):
    random = np.random.default_rng(seed)
    expected = random.uniform(0.5, 3, 4).astype(np.float32)
    x = Tensor(expected)
    for name in [*random.choice(["log", "exp", "sqrt", "square", "tanh"], 12), "log", "tanh", "log", "sqrt"]:
        with np.errstate(all="ignore"):
            expected = getattr(np, name)(expected)
        if not np.isfinite(expected).all():
            break
        x = getattr(ops, name)(x)
    with pytest.raises(FloatingPointError, match="gives NaN" if np.isnan(expected).any() else "gives infinity"):
        getattr(ops, name)(x)


def test_writes_threads_and_histories_are_checked_too():
    x = ops.zeros(2**16)
    with pytest.raises(FloatingPointError, match="div gives NaN"):
        x /= x
    with ThreadPoolExecutor(1) as pool, pytest.raises(FloatingPointError, match="log gives"):
        pool.submit(ops.log, x).result()
    leaf = Tensor([0.0, 1.0], requires_grad=True)
    assert ms.grad((leaf * 2).sum())(leaf).tolist() == [2, 2]
    with pytest.raises(FloatingPointError, match="log gives"):
        ops.log(leaf)


def test_off_it_leaves_nothing_behind():
    ms.set_context(check_numerics=True)
    assert ms.grad(length)(Tensor([1.0])) == 2
    ms.set_context(check_numerics=False)
    assert (state.layer is EAGER or state.layer.has_tape, state.layer.can_compile, settings.watchers) == (True, True, 0)
    assert ops.log(Tensor(0.0)) == -math.inf


def test_a_step_that_is_planned_over_ranks_is_refused(monkeypatch):
    monkeypatch.setattr(settings, "ranks", settings.ranks._replace(tracing=object))
    with pytest.raises(RuntimeError, match="automatic parallel modes"):
        ops.exp(Tensor(1.0))
