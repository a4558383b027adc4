"""The forms of differentiation. Each op's own gradient is checked in its family's table."""

import gc
import weakref

import numpy as np
import pytest
from op_table import assert_close, normal

import sporo as ms
from sporo import Parameter, Tensor, _native, ops


def plain(nested):
    return tuple(map(plain, nested)) if isinstance(nested, tuple) else getattr(nested, "tolist", lambda: nested)()


W, Z = Parameter(Tensor(5.0), name="w"), Parameter(Tensor(7.0), name="z")


def f(x, y):
    return x * y * W


def with_aux(x, y):
    return f(x, y), x + y


@pytest.mark.parametrize(
    ("function", "want"),
    [
        (ms.grad(f), 15),
        (ms.grad(f, (1,)), 10),
        (ms.grad(f, (1, 0)), (10, 15)),
        (ms.grad(f, None, [W]), (6,)),
        (ms.grad(f, None, W), 6),
        (ms.grad(f, weights=[W, Z]), (15, (6, 0))),
        (ms.grad(with_aux), 16),
        (ms.grad(with_aux, has_aux=True), (15, (5,))),
        (ms.value_and_grad(with_aux, None, [W], has_aux=True), ((30, 5), (6,))),
        (ms.grad(f, 0, [W], return_ids=True), ((0, 15), (("w", 6),))),
        (lambda x, y: ms.grad(f, sens_param=True)(x, y, Tensor(2.0)), 30),
        (lambda x, y: ms.get_grad(ms.grad(f, (0, 1), [W], return_ids=True)(x, y), W), 6),
        (ops.GradOperation()(f), 15),
        (ops.GradOperation(get_all=True)(f), (15, 10)),
        (lambda x, y: ops.GradOperation(True, True, True)(f, [W])(x, y, Tensor(2.0)), ((30, 20), (12,))),
        (lambda x, y: ms.vjp(f, x, y, weights=[W])[1](Tensor(2.0)), ((30, 20), (12,))),
        (lambda x, y: ms.jvp(with_aux, (x, y), (Tensor(1.0), Tensor(2.0))), ((30, 5), (35, 3))),
        (lambda x, y: ms.jvp(with_aux, (x, y), (Tensor(1.0), Tensor(0.0)), has_aux=True), (30, 15, 5)),
    ],
)
def test_nesting_of_results(function, want, wrap):
    function = wrap(function)
    for _ in range(2):
        assert plain(function(Tensor(2.0), Tensor(3.0))) == want


def test_derivatives_of_any_order(wrap):
    function, x = ops.sin, normal(3)
    for order in range(1, 6):
        function = ms.grad(function)
        assert_close(wrap(function)(Tensor(x)), np.sin(x + order * np.pi / 2))


def test_an_inner_gradient_treats_outer_variables_as_constants(wrap):
    def outer(x):
        return x * ms.grad(lambda y: x * y + y)(x)

    assert wrap(ms.grad(outer))(Tensor(3.0)).item() == 7


@pytest.mark.parametrize("jacobian", [ms.jacrev, ms.jacfwd])
def test_jacobian(jacobian, wrap):
    a, x = normal(2, 3), normal(3)
    by_a, by_x = wrap(jacobian(lambda a, x: ops.tanh(a @ x), (0, 1)))(Tensor(a), Tensor(x))
    slope = 1 - np.tanh(a @ x) ** 2
    assert_close([by_a, by_x], [np.diag(slope)[:, :, None] * x, slope[:, None] * a])


def test_hessian():
    a = normal(3, 3)
    assert_close(ms.jacfwd(ms.jacrev(lambda x: x @ Tensor(a) @ x))(Tensor(normal(3))), a + a.T)


def test_frozen_and_unused_weights_and_stopped_paths_get_zeros():
    frozen = Parameter(Tensor([1.0, 2.0]), requires_grad=False)
    assert plain(ms.grad(lambda x: frozen * ops.stop_gradient(x), 0, [frozen, W])(Tensor(1.0))) == (0, ([0, 0], 0))


def test_gradients_are_tensors_of_their_own():
    dx, dy = ms.grad(ops.add, (0, 1))(ops.ones(2), ops.ones(2))
    dx[0] = 5
    dx.asnumpy()[1] = 6
    assert (dx.tolist(), dy.tolist()) == ([5, 6], [1, 1])


def test_a_later_write_through_numpy_does_not_change_a_gradient():
    x = Tensor([2.0])
    array = x.asnumpy()
    _, pull = ms.vjp(lambda x: x * x, x)
    array[0] = 100
    assert pull(ops.ones(1))[0].tolist() == [4]


def test_a_weight_that_is_written_in_the_function(wrap):
    weight = Parameter(Tensor(2.0))

    def function():
        before = weight * weight
        ops.assign(weight, 10.0)
        return before + 3 * weight

    assert wrap(ms.grad(function, None, weight))().item() == 7


def test_vmap_axes_and_nesting(wrap):
    x, y = normal(2, 3, 4), normal(3)
    assert_close(wrap(ms.vmap(lambda x, y: x * y, (1, 0), -1))(Tensor(x), Tensor(y)), x.swapaxes(1, 2) * y)
    table = ms.vmap(ms.vmap(ops.sub, (None, 0)), (0, None))
    assert_close(wrap(table)(Tensor(y), Tensor(x[0, 0])), y[:, None] - x[0, 0])
    assert_close(wrap(ms.grad(ms.vmap(lambda row: row.sum() ** 2)))(Tensor(x[0])), 2 * x[0].sum(1)[:, None] + 0 * x[0])


def test_vmap_gives_each_example_its_gradient_for_a_weight(wrap):
    weight, x = Parameter(normal(3)), normal(4, 3)
    each = ms.vmap(ms.grad(lambda row: (row @ weight) ** 2, None, weight))
    assert_close(wrap(each)(Tensor(x)), 2 * (x @ normal(3))[:, None] * x)


def test_vmap_refuses_what_differs_between_examples():
    with pytest.raises(TypeError, match="differs between examples"):
        ms.vmap(lambda x: x.item())(ops.ones(2))
    with pytest.raises(ValueError, match=r"\(2,\), \(3,\)"):
        ms.vmap(ops.add)(ops.ones(2), ops.ones(3))


def test_hooks_see_and_replace_gradients(wrap):
    def function(x):
        y = x * 2
        y.register_hook(lambda grad: grad * 10)
        return y * y

    slope = wrap(ms.grad(function))
    assert [slope(Tensor(float(x))).item() for x in (1, 2)] == [80, 160]


def test_a_hook_on_a_weight_comes_and_goes(wrap):
    weight = Parameter(Tensor(1.0))
    slope = wrap(ms.grad(lambda: weight * 3, None, weight))
    assert slope().item() == 3
    handle = weight.register_hook(lambda grad: -grad)
    assert slope().item() == -3
    handle.remove()
    assert slope().item() == 3


def test_recompute_repeats_random_draws_and_moves_state_once(wrap):
    calls = Parameter(Tensor(0), requires_grad=False)

    def block(x):
        ops.assign_add(calls, 1)
        return ops.dropout(x * x, 0.5)

    value, slope = wrap(ms.value_and_grad(lambda x: ms.recompute(block, x)))(ops.ones(100))
    assert_close(slope, 2 * value)
    assert calls.item() == 1


def test_recompute_inside_recompute(wrap):
    def outer(x):
        return ms.recompute(lambda y: ops.sin(y) * y, x * 2) ** 2

    x = np.array([0.3, -1.2], np.float32)
    y = 2 * x
    slope = wrap(ms.grad(lambda x: ms.recompute(outer, x).sum()))(ms.Tensor(x))
    np.testing.assert_allclose(slope.asnumpy(), 4 * np.sin(y) * y * (np.cos(y) * y + np.sin(y)), rtol=1e-5)


def test_recompute_keeps_less():
    def block(x):
        for _ in range(8):
            x = ops.tanh(x @ weight)
        return x

    def chain(call):
        def loss(x):
            for _ in range(4):
                x = call(block, x)
            return x.sum()

        return ms.grad(loss)

    def peak(function):
        _native.reset_peak_memory()
        function(x)
        return _native.memory_stats()["peak"] - _native.memory_stats()["in_use"]

    weight, x = ops.eye(16), ops.ones((1024, 16))
    kept, recomputed = chain(lambda block, x: block(x)), chain(ms.recompute)
    assert peak(recomputed) < 0.5 * peak(kept)
    assert ms.jit(recomputed).prepare(x).program.arena_size < 0.5 * ms.jit(kept).prepare(x).program.arena_size


def test_requires_grad_keeps_a_history(wrap):
    x, y = Tensor([1.0, 2.0], requires_grad=True), Tensor(3.0, requires_grad=True)
    loss = wrap(lambda x, y: (x * x)[1:] * y)(x, y).sum()
    assert plain(ms.grad(loss)(x, y)) == ([0, 12], 4)
    with pytest.raises(TypeError, match="requires_grad"):
        ms.grad(loss)(Tensor(1.0))


def test_a_history_dies_with_its_result():
    x = Tensor([1.0], requires_grad=True)
    gc.disable()
    try:
        middle = ops.exp(x)
        result, reference = middle * middle, weakref.ref(middle._value)
        del middle
        assert reference() is not None
        del result
        assert reference() is None
    finally:
        gc.enable()


@pytest.mark.parametrize(
    "cuts",
    [
        [np.s_[:, 2:], np.s_[:, :2]],
        [np.s_[1], np.s_[3], np.s_[1]],
        [np.s_[:3], np.s_[2:], np.s_[1:], np.s_[:]],
        [np.s_[::2], np.s_[1::2], np.s_[::-1]],
        [np.s_[0], np.s_[1:, 1], np.s_[2:2]],
    ],
)
def test_gradients_of_many_slices_add_up(cuts, wrap):
    x, want = normal(5, 4), np.zeros((5, 4))
    for number, cut in enumerate(cuts, 1):
        want[cut] += number * 2 * x[cut]
    slope = ms.grad(lambda x: [number * x[cut] ** 2 for number, cut in enumerate(cuts, 1)])
    assert_close(wrap(slope)(Tensor(x)), want)


def test_a_loop_over_steps_takes_linear_work():
    def moved(steps):
        x, profiler = ops.ones((steps, 64)), ms.Profiler()
        ms.grad(lambda x: sum(ops.tanh(row) for row in x))(x)
        profiler.stop()
        return sum(row.bytes for row in profiler.rows())

    assert moved(200) < 2.1 * moved(100)


def test_a_write_under_vmap_reaches_the_batch(wrap):
    totals = Parameter(ops.zeros((2, 3)))
    wrap(ms.vmap(ops.assign_add, (1, 0)))(totals, Tensor([1.0, 2.0, 3.0]))
    assert totals.tolist() == [[1, 2, 3]] * 2


def test_a_hook_on_one_of_two_equal_reshapes_sees_only_its_own_gradient():
    def loss(x):
        hooked, other = x.reshape(2, 2), x.reshape(2, 2)
        hooked.register_hook(lambda grad: grad * 10)
        return hooked[0].sum() + other[1].sum()

    assert ms.grad(loss)(ops.ones(4)).tolist() == [10, 10, 1, 1]


DRAWS = {
    "dropout": lambda x: ops.dropout(x, 0.5),
    "noise": lambda x: x + ops.randn(64),
    "gradient": ms.grad(lambda x: ops.dropout(x, 0.5).sum()),
}


@pytest.mark.parametrize("name", DRAWS)
def test_each_example_of_a_vmap_has_its_own_draws(name, wrap):
    def rows():
        ms.set_seed(1)
        return [tuple(row) for _ in range(2) for row in mapped(ops.ones((3, 3, 64))).reshape(9, 64).tolist()]

    mapped = wrap(ms.vmap(ms.vmap(DRAWS[name])))
    assert len(set(rows())) == 18
    assert rows() == rows()
    assert np.mean(rows()) == pytest.approx(1, abs=0.15)


def test_blocks_inside_a_recomputed_one_keep_their_draws_and_second_derivatives(wrap):
    def curvature(call):
        def loss(x):
            return call(lambda x: call(lambda y: ops.dropout(y**3, 0.5), 2 * x) + x, x).sum()

        ms.set_seed(1)
        return wrap(ms.grad(lambda x: ms.grad(loss)(x).sum()))(ops.ones(32)).tolist()

    assert curvature(ms.recompute) == curvature(lambda block, x: block(x))
    assert set(curvature(ms.recompute)) == {0, 96}


@pytest.mark.parametrize("size", [2, 4096])
def test_a_history_keeps_the_hooks_of_tensors_that_are_gone(size):
    def result_of(x):
        doubled = x * 2
        doubled.register_hook(lambda grad: grad * 5)
        doubled.register_hook(lambda grad: grad * 7).remove()
        return doubled * 3

    x = Tensor(np.ones(size, np.float32), requires_grad=True)
    assert ms.grad(result_of(x))(x).tolist() == [30] * size


@pytest.mark.filterwarnings("ignore:.*gradient hook")
@pytest.mark.parametrize("earlier_calls", [0, 2])
def test_a_history_keeps_the_hooks_of_a_compiled_function(earlier_calls):
    @ms.jit
    def result_of(x):
        doubled = x * 2
        doubled.register_hook(lambda grad: grad * 5)
        return doubled * 3

    for _ in range(earlier_calls):
        result_of(Tensor(1.0))
    x = Tensor(1.0, requires_grad=True)
    assert [ms.grad(result_of(x))(x).item() for _ in range(2)] == [30, 30]


@pytest.mark.filterwarnings("ignore:.*runs eagerly")
@pytest.mark.parametrize("size", [2, 4096])
def test_a_history_goes_on_where_a_compiled_function_leaves_its_graph(size):
    @ms.jit
    def result_of(x):
        square = x * x
        return square * square.max().item() * x

    x = Tensor(np.full(size, 2, np.float32), requires_grad=True)
    assert [ms.grad(result_of(x))(x).tolist() for _ in range(2)] == [[48] * size] * 2
