"""Loops and branches as steps of a Program. PyNative, which runs them as Python, gives the expected values."""

import operator
import random
import warnings

import numpy as np
import pytest
from cuda_rig import on_gpu
from op_table import assert_close, normal

import sporo as ms
from sporo import Parameter, Tensor, _native, ops
from sporo._core.base import tree
from sporo._core.graph.flow.primitives import Flow
from sporo._core.graph.flow.tracing import cond
from sporo._core.graph.jit import EagerWarning

pytestmark = pytest.mark.filterwarnings("error")
fori, scan, loop = ops.ForiLoop(), ops.Scan(), ops.WhileLoop()


def floats(*shape, seed=0, dtype=ms.float64):
    return Tensor(normal(*shape, seed=seed), dtype)


def assert_same(got, want, tolerance=1e-9):
    (ours, structure), (theirs, wanted) = tree.flatten(got), tree.flatten(want)
    assert structure == wanted
    for one, other in zip(ours, theirs, strict=True):
        if isinstance(other, Tensor):
            assert (one.shape, one.dtype) == (other.shape, other.dtype)
            np.testing.assert_allclose(one.asnumpy(), other.asnumpy(), rtol=tolerance, atol=tolerance)
        else:
            assert (type(one), one) == (type(other), other)


def kinds_in(function, *args):
    nodes = ms.jit(function).prepare(*args).program.graph.nodes
    return [node.primitive.name for node in nodes if isinstance(node.primitive, Flow)]


def recurrent(x, w):
    last, outputs = scan(lambda h, row: (ops.tanh(h @ w + row), h * row), ops.zeros_like(x[0]), x)
    return last.sum() + ops.stack(outputs, 1).square().sum()


def over_a_list(x, w):
    items = [{"row": row * 2, "rate": 0.1 * at, "same": w} for at, row in enumerate(x)]
    total, outputs = scan(lambda h, item: (h * item["rate"] + item["row"] @ item["same"], (h, None)), 0, items)
    return total.sum() + outputs[2][0].sum()


def with_no_items(x, w):
    return scan(lambda h, _: (ops.sin(h @ w), 1), x, None, 4)[0].sum()


def indexed(x, w):
    def body(i, carried):
        h, out = carried
        out[i] = h * x[i] * i
        out[i - 1][1:] += x[len(x) - 1 - i, 0] * 0.5**i
        return ops.tanh(h @ w + x[i // 2] + x[:, i % 3].sum()), out

    h, out = fori(0, len(x), body, (x[0], ops.zeros_like(x)))
    return h.sum() + out.square().sum()


def row_by_row(x, w):
    return fori(0, len(x), lambda i, h: ops.tanh(h @ w + x[i] * i), x[0]).sum()


def in_windows(x, w):
    return fori(0, len(x) // 2, lambda i, total: total + (x[2 * i : 2 * i + 2] @ w).sin().sum(), 0.0)


def with_a_first_turn(x, w):
    return fori(0, len(x), lambda i, h: h + 1 if i == 0 else ops.tanh(h @ w) + x[i], x[0]).sum()


def swapping(x, w):
    return fori(2, 7, lambda i, pair: [pair[1], ops.sin(pair[0] + pair[1] @ w)], [x, x.cos()])[0].sum()


def transposing(x, w):
    return fori(0, 4, lambda i, m: ops.tanh(m + x[0]).T, w).prod()


def until_large(x, w):
    count, h = loop(
        lambda c: c[1].abs().sum() < 60, lambda c: (c[0] + 1, c[1] * 1.3 + (c[1] @ w).sin()), (Tensor(0), x)
    )
    return h.square().sum() / (count + 1)


def until_still(x, w):
    """The change comes to be exactly 0, where the slope of its root is infinite."""

    def body(state):
        new = ops.minimum(state["h"] + w.square().sum(), 20 + x)
        return {"h": new, "change": (new - state["h"]).square().sum().sqrt()}

    return loop(lambda state: state["change"] > 0, body, {"h": x, "change": ops.ones((), x.dtype)})["h"].square().sum()


def nested(x, w):
    def body(i, h):
        inner = loop(lambda c: c[0] < i, lambda c: (c[0] + 1, ops.tanh(c[1] @ w) + x[i]), (Tensor(0), h))[1]
        return scan(lambda g, row: (g + (inner * row).sin(), None), h, x)[0]

    return fori(0, 3, body, x[0]).square().sum()


def branching(x, w):
    def body(h, row):
        return cond(row.sum() > 0, lambda: (ops.tanh(h @ w), row), lambda: (h * row, h))

    last, outputs = scan(body, x[0], x)
    return last.sum() + ops.stack(outputs).square().sum()


def descending(x, w):
    return fori(0, 3, lambda i, v: v - 0.1 * ms.grad(lambda u: (x[i] @ u).sin().sum())(v), w).square().sum()


def without_gradients(x, w):
    def body(i, h):
        with ms._no_grad():
            scale = h.sum().cos()
        return ops.tanh(h @ w) * scale

    return fori(0, 3, body, x).sum()


PROGRAMS = [
    recurrent, over_a_list, with_no_items, indexed, row_by_row, in_windows, with_a_first_turn, swapping, transposing,
    until_large, until_still, nested, branching, descending, without_gradients,
]  # fmt: skip


def first_order(function):
    return ms.value_and_grad(function, (0, 1))


def second_order(function):
    return ms.grad(lambda x, w: ms.grad(function)(x, w).square().sum(), (0, 1))


def forward_mode(function):
    return lambda x, w: ms.jvp(function, (x, w), (x.cos(), w.sin()))


def inputs(dtype=ms.float64):
    return [
        (floats(6, 3, seed=n, dtype=dtype) * scale, floats(3, 3, dtype=dtype) / 2) for n, scale in enumerate([1, 30, 2])
    ]


@pytest.mark.parametrize("transform", [lambda f: f, first_order, second_order, forward_mode], ids=range(4))
@pytest.mark.parametrize("function", PROGRAMS)
def test_a_loop_stays_compiled(function, transform):
    compiled = ms.jit(transform(function))
    for each in inputs():
        assert_same(compiled(*each), transform(function)(*each))
    assert compiled.cache.trace_count == 1
    assert kinds_in(transform(function), *each)


@pytest.mark.parametrize("transform", [first_order, second_order])
@pytest.mark.parametrize("function", PROGRAMS)
def test_the_gradient_of_a_compiled_loop(function, transform):
    compiled = ms.jit(function)
    for each in inputs():
        assert_same(transform(compiled)(*each), transform(function)(*each))


@pytest.mark.gpu
@pytest.mark.parametrize("function", [recurrent, indexed, until_large, nested, branching])
def test_on_a_gpu(function):
    wanted = [first_order(function)(*each) for each in inputs()]
    with on_gpu():
        compiled = ms.jit(first_order(function))
        assert_same([compiled(*each) for each in inputs() * 2], wanted * 2)


@pytest.mark.gpu
def test_a_second_derivative_and_a_varying_float_on_a_gpu():
    def function(x, w, rate):
        return second_order(until_large)(x, w), fori(0, 3, lambda i, h: h * rate + i, x)

    wanted = [function(*inputs()[0], rate) for rate in (0.1, 0.2, 0.3, 0.4, 0.5)]
    with on_gpu():
        compiled, given = ms.jit(function), inputs()[0]
        assert_same([compiled(*given, rate) for rate in (0.1, 0.2, 0.3, 0.4, 0.5)], wanted)


def test_a_jacobian():
    def function(x):
        return fori(0, 3, lambda i, h: loop(lambda g: g.sum() < 3 * i, lambda g: g.exp(), h.sin()), x)

    assert_same(ms.jit(ms.jacrev(function))(floats(3)), ms.jacrev(function)(floats(3)))


@pytest.mark.parametrize("function", [recurrent, indexed, in_windows, with_a_first_turn])
def test_a_program_does_not_grow_with_the_count(function):
    short, long = (ms.jit(first_order(function)).prepare(floats(n, 3), floats(3, 3)).program for n in (700, 1400))
    assert len(short.steps) == len(long.steps)


def peak_of(function, *args):
    function(*args)
    _native.reset_peak_memory()
    before = _native.memory_stats()["in_use"]
    function(*args)
    return _native.memory_stats()["peak"] - before


def test_memory_follows_the_count_only_under_a_gradient():
    def function(x, count):
        return loop(lambda c: c[0] < count, lambda c: (c[0] + 1, c[1].sin()), (Tensor(0), x))[1].sum()

    x, forward, backward = floats(2**12), ms.jit(function), ms.jit(ms.grad(function))
    assert peak_of(forward, x, Tensor(500)) < 4 * x.nbytes
    assert peak_of(backward, x, Tensor(500)) < 520 * x.nbytes


def test_a_turn_that_touches_a_few_rows_copies_no_whole_tensor(monkeypatch):
    from sporo._core.graph.flow import running

    def function(x):
        def body(i, out):
            out[i] = x[i].sin() * x[i - 1]
            out[i - 1] += 1
            return out

        return fori(0, len(x), body, ops.zeros_like(x)).square().sum()

    programs, real = [], running.Program
    monkeypatch.setattr(running, "Program", lambda *args: programs.append(real(*args)) or programs[-1])
    x = floats(500, 8)
    assert_same(ms.jit(ms.grad(function))(x), ms.grad(function)(x))
    assert len(programs) == 2 and all(each.arena_size < x.nbytes / 10 for each in programs)


class Trainer:
    def __init__(self):
        ms.set_seed(1)
        self.weight, self.steps = Parameter(floats(3, 3)), Parameter(Tensor(0))

    def turn(self, x):
        loss, grad = ms.value_and_grad(lambda: ops.dropout(x @ self.weight, 0.3).square().mean(), None, self.weight)()
        ops.assign_sub(self.weight, 0.1 * grad)
        ops.assign_add(self.steps, 1)
        return loss

    def for_each(self, x):
        return scan(lambda _, row: (None, self.turn(row)), None, x)[1], ops.rand(2)

    def until_low(self, x):
        return loop(lambda loss: loss > ops.rand(()) / 10, lambda _: self.turn(x), x.abs().mean()), ops.rand(2)

    def one_way(self, x):
        return cond(x.sum() > 0, lambda: self.turn(x), x.mean), ops.rand(2)


@pytest.mark.parametrize("name", ["for_each", "until_low", "one_way"])
def test_a_body_trains_and_draws(name):
    def run(wrap):
        trainer = Trainer()
        step = wrap(getattr(trainer, name))
        return [step(floats(4, 3).abs() * scale) for scale in (1, 0, -1, 1)], trainer.weight, trainer.steps

    assert_same(run(ms.jit), run(lambda function: function))
    assert kinds_in(getattr(Trainer(), name), floats(4, 3))


def test_a_gradient_sees_the_draws_of_the_forward_pass():
    def function(x):
        return loop(lambda h: h.abs().sum() < 50, lambda h: h + ops.dropout(h, 0.5), x).sum()

    found = []
    for wrap in (ms.jit, lambda function: function):
        ms.set_seed(2)
        found.append([wrap(ms.value_and_grad(function))(floats(5)), ops.rand(2)])
    assert_same(*found)


def test_a_gradient_by_a_parameter_that_the_body_writes():
    def run(wrap):
        weight = Parameter(floats(3))

        def body(i, total):
            ops.assign(weight, weight * 0.9)
            return total + weight.square().sum()

        return wrap(ms.value_and_grad(lambda: fori(0, 5, body, weight.sum()), None, weight))()

    assert_same(run(ms.jit), run(lambda function: function))


def writing_its_start(x):
    return fori(0, 4, lambda i, h: h.mul_(2), x) is x


def writing_and_replacing(x):
    return fori(0, 5, lambda i, h: h.add_(1) * 2, x)


def writing_its_items(x):
    return scan(lambda total, row: (total + row.mul_(2), None), x[0] * 0, x)


def writing_what_it_scans(x):
    return scan(lambda total, row: (total + row + x.mul_(2).sum(), None), x[0] * 0, x)


def giving_what_it_writes(x):
    return scan(lambda h, _: (h.add_(1), h), x, None, 5)


def writing_by_another_name(x):
    return fori(0, 5, lambda i, c: (c[0].add_(1), c[1] + x), (x, x * 0))


def changing_its_list(x):
    def body(i, state):
        state[0] = state[0] + i
        return state

    start = [x]
    return fori(0, 5, body, start) is start, start


def collecting(x):
    seen = []
    fori(0, 5, lambda i, h: seen.append(h * i) or h + 1, x)
    return seen


def counting(x):
    count = 0

    def body(i, h):
        nonlocal count
        count += 1
        return h * count

    return fori(0, 5, body, x), count


def growing(x):
    return fori(0, 5, lambda i, h: ops.cat([h, h[:1] * i]), x)


def from_a_list(x):
    functions = [ops.sin, ops.cos, ops.exp, ops.neg, ops.tanh]
    return fori(0, 5, lambda i, h: functions[i](h) + x[: i + 1].sum(), x)


def with_numbers(x):
    return fori(0, 100, lambda i, total: total + i, 0), scan(lambda h, n: (h * n, n), x, [1, 2.5, 3])


def catching(x):
    def body(i, h):
        try:
            return h + 1 / (3 - i) + x[2 * i]
        except (ZeroDivisionError, IndexError):
            return -h

    return fori(0, 6, body, x[0])


def reading_what_it_writes(x):
    count = Tensor(0)
    return fori(0, 5, lambda i, h: h * int(count.add_(1)), x)


def with_a_rule(x):
    doubled = ops.InsertGradientOf(lambda grad: 2 * grad)
    return ms.grad(lambda y: fori(0, 5, lambda i, h: doubled(h.sin()), y).sum())(x)


def mapped(x):
    return ms.vmap(lambda row: fori(0, 4, lambda i, h: h.sin() + row[i % 3], row))(x)


@pytest.mark.parametrize(
    "function",
    [
        writing_its_start, writing_and_replacing, writing_its_items, writing_what_it_scans, giving_what_it_writes,
        writing_by_another_name, changing_its_list, collecting, counting, growing, from_a_list, with_numbers, catching,
        reading_what_it_writes, with_a_rule, mapped,
    ],
)  # fmt: skip
def test_turns_that_differ_or_share_tensors(function):
    compiled = ms.jit(function)
    for seed in range(2):
        x, twin = floats(5, 3, seed=seed), floats(5, 3, seed=seed)
        assert_same((compiled(x), x), (function(twin), twin))


def test_many_turns_that_differ_run_eagerly():
    def function(x):
        return fori(0, 300, lambda i, h: ops.cat([h, h[-1:] + 1]), x)

    with pytest.warns(EagerWarning, match="more than 128 turns"):
        assert ms.jit(function)(Tensor([0])).tolist() == list(range(301))


@pytest.mark.parametrize("first", [1.0, 100.0])
@pytest.mark.parametrize(
    "body", [lambda h: ops.cat([h, h]), lambda h: h * 2 + h.sum().item(), lambda h: (h * 2).astype(ms.float64)]
)
def test_a_while_that_cannot_be_one_graph(body, first):
    def function(x):
        return ms.value_and_grad(lambda y: loop(lambda h: h.sum() < 50, body, y).sum())(x)

    compiled = ms.jit(function)
    with warnings.catch_warnings(action="ignore", category=EagerWarning):
        for start in (first, 3.0, 60.0, 1.0):
            assert_same(compiled(Tensor([start])), function(Tensor([start])), 1e-6)


class Log:
    def __init__(self):
        self.array = np.zeros(())
        self.items, self.count, self.numbers = [], 0, np.random.default_rng(0)


def assigning(log):
    log.count += 1


EFFECTS = {
    "append": lambda log: log.items.append(1),
    "attribute": assigning,
    "setattr": lambda log: setattr(log, "count", log.count + 1),
    "item": lambda log: operator.setitem(log.items, slice(0), [1]),
    "array": lambda log: np.add(log.array, 1, out=log.array),
    "print": lambda log: print("a turn"),
    "generator": lambda log: log.numbers.uniform(),
    "global generator": lambda log: np.random.rand(),
}


@pytest.mark.parametrize("starts", [(1, 100, 7), (100, 1, 100, 7)])
@pytest.mark.parametrize("name", EFFECTS)
def test_a_side_effect_happens_once_in_each_turn_that_runs(name, starts, capsys):
    def run(wrap):
        log, states = Log(), []
        np.random.seed(0)
        function = wrap(lambda x: loop(lambda h: h < 20, lambda h: (EFFECTS[name](log), h * 2)[1], x))
        for start in starts:
            result = function(Tensor(start)).item()
            states.append(
                (
                    result,
                    len(log.items),
                    log.count,
                    int(log.array),
                    log.numbers.uniform(),
                    np.random.rand(),
                    capsys.readouterr(),
                )
            )
        return states

    with warnings.catch_warnings(action="ignore", category=EagerWarning):
        assert run(ms.jit) == run(lambda function: function)


def test_a_loop_that_runs_no_turn_when_it_is_traced_still_compiles():
    function = ms.jit(lambda x: loop(lambda h: h < 20, lambda h: h * 2, x))
    assert [function(Tensor(start)).item() for start in (100, 3, 20)] == [100, 24, 20]
    assert function.cache.trace_count == 1


def test_what_does_not_run_raises_no_error():
    table = Tensor([1.0, 2.0])

    def function(x, index):
        x = cond(index < 2, lambda: x + table[index], lambda: x)
        return loop(lambda h: h < 0, lambda h: h + Tensor([1.0])[Tensor(5)], x)

    compiled = ms.jit(function)
    assert [compiled(Tensor(1.0), Tensor(index)).item() for index in (7, 1)] == [1, 3]
    with pytest.raises(IndexError, match=r"index 5.*test_loops\.py"):
        compiled(Tensor(-9.0), Tensor(0))
    mismatched = ms.jit(lambda x: loop(lambda h: h.sum() < 0, lambda h: h @ ops.ones((5, 5)), x))
    with warnings.catch_warnings(action="ignore", category=EagerWarning):
        assert mismatched(table).tolist() == [1, 2]


def test_a_turn_that_fails_changes_no_weight():
    weight = Parameter(Tensor([0.0]))
    function = ms.jit(lambda at: scan(lambda _, n: (None, ops.assign_add(weight, Tensor([1.0, 2.0])[n]) * 1), None, at))
    function(Tensor([0, 1, 1]))
    with pytest.raises(IndexError, match="index 2"):
        function(Tensor([0, 1, 2]))
    assert weight.tolist() == [5]


def test_an_index_that_does_not_fit_is_an_error_in_its_turn():
    with pytest.raises(OverflowError):
        ms.jit(lambda x: fori(0, 300, lambda i, h: h + i, x))(Tensor(0, ms.int8))
    with pytest.raises(IndexError, match="index 3"):
        ms.jit(lambda x: fori(0, 5, lambda i, h: h + x[i], x[0]))(floats(3))


def test_a_print_is_not_repeated_by_the_gradient(capsys):
    def function(x):
        return loop(lambda h: h < 5, lambda h: (ops.Print()("turn"), h * 2)[1], x)

    compiled = ms.jit(ms.grad(function))
    assert [compiled(Tensor(start)).item() for start in (1.0, 3.0)] == [8, 2]
    assert capsys.readouterr().out.count("turn") == 4


def test_a_body_sees_python_state_change_between_calls():
    options = {"rate": 1.0, "function": ops.sin}

    def function(x):
        return fori(0, 4, lambda i, h: options["function"](h) * options["rate"], x)

    compiled = ms.jit(function)
    for change in ({}, {"rate": 2.0}, {"rate": 3.0}, {"rate": 4.0}, {"function": ops.cos}):
        options |= change
        assert_same(compiled(floats(3)), function(floats(3)))
    assert compiled.cache.trace_count == 3


def test_check_graphs_looks_into_loops():
    ms.set_context(check_graphs=True)
    compiled = ms.jit(first_order(nested))
    for each in inputs():
        assert_same(compiled(*each), first_order(nested)(*each))


def random_block(rng, depth, weights, counter):
    """A function from three tensors and a list of loop indices to three tensors."""
    a, b, target = (rng.randrange(3) for _ in range(3))
    weight, count = rng.choice(weights), rng.randrange(5)
    inner = [random_block(rng, depth - 1, weights, counter) for _ in range(3)] if depth else []

    def both(values, indices):
        return inner[1](inner[0](values, indices), indices)

    def put(values, value):
        return tuple([value if at == target else each for at, each in enumerate(values)])

    def with_a_row(values, indices):
        copy = values[a] * 1
        copy[indices[-1] % 3] = values[b][indices[0] % 3] * (indices[-1] / 4)
        return put(values, copy)

    def scanned(values, indices):
        def body(carried, row):
            carried = both(put(carried, carried[a] + row), indices)
            return carried, carried[b][0]

        values, rows = scan(body, values, values[b])
        return put(values, ops.stack(rows, count % 2))

    def repeated(values, indices):
        limit = (values[a].detach().abs().sum() * 7) % 3
        return loop(lambda c: c[0] < limit, lambda c: (c[0] + 1, both(c[1], indices)), (Tensor(0.5), values))[1]

    def chosen(values, indices):
        return cond(values[a].sum() > 0, lambda: both(values, ()), lambda: inner[2](values, ()))

    leaves = [
        lambda values, indices: put(values, ops.tanh(values[a] @ weight + values[b])),
        lambda values, indices: put(values, values[a].T.sin() * values[b].mean(0)),
        lambda values, indices: put(values, values[a]),
        lambda values, indices: put(values, ops.dropout(values[a], 0.2).cos()),
        lambda values, indices: put(values, values[a] + ops.assign_add(counter, 1) / 50),
        lambda values, indices: with_a_row(values, indices or (1,)),
    ]
    flows = [
        lambda values, indices: fori(0, count, lambda i, carried: both(carried, (*indices, i)), values),
        scanned, repeated, chosen, both,
    ]  # fmt: skip
    return rng.choice(flows if depth else leaves)


@pytest.mark.parametrize("seed", [*range(30), *(pytest.param(n, marks=pytest.mark.slow) for n in range(30, 300))])
def test_random_programs(seed):
    def run(wrap):
        ms.set_seed(seed)
        weights, counter = [Parameter(floats(3, 3, seed=n)) for n in range(2)], Parameter(Tensor(0.0, ms.float64))
        block = random_block(random.Random(seed), 1 + seed % 3, weights, counter)

        def loss(x):
            return sum((each * n).sin().sum() for n, each in enumerate(block((x, x.cos(), weights[0] + 0), ()), 1))

        function = loss if seed % 4 else lambda x: ms.grad(loss)(x).square().sum()
        step = wrap(ms.value_and_grad(function, 0, weights))
        return [step(floats(3, 3, seed=n)) for n in range(3)], counter, ops.rand(2)

    assert_same(run(ms.jit), run(lambda function: function), 1e-7)


@pytest.mark.parametrize("transform", [lambda f: f, first_order], ids=range(2))
@pytest.mark.parametrize("function", PROGRAMS)
def test_a_loop_at_sizes_that_vary(function, transform):
    compiled = ms.jit(transform(function))
    for n, width in [(6, 3), (7, 3), (9, 4), (5, 5), (12, 4), (3, 3), (9, 3)]:
        given = floats(n, width, seed=n), floats(width, width) / 2
        assert_same(compiled(*given), transform(function)(*given))
    assert function not in (row_by_row, until_large, descending) or compiled.cache.trace_count <= 3


def unused_last_turn(x):
    """The last root is of 0, and nothing uses it."""
    step = lambda turn, pair: (pair[0] + pair[1], ops.sqrt(pair[0] * (2 - turn)))  # noqa: E731
    return ops.ForiLoop()(0, 3, step, (x + 1, x))[0].sum()


def unused_rows(x):
    rows = ops.Scan()(lambda total, row: (total + row, ops.log(row)), x[0], x)[1]
    return rows[-1] + rows[1]


def no_turn(x):
    root = ops.sqrt(x)
    return ops.WhileLoop()(lambda y: y.sum() > 100, lambda y: y - root, x * 3).sum()


@pytest.mark.parametrize("function", [unused_last_turn, unused_rows, no_turn])
@pytest.mark.filterwarnings("error")
def test_an_infinite_slope_in_what_is_not_used_spoils_no_gradient(function):
    x = Tensor([0.0, 1.0, 4.0])
    want = ms.grad(function)(x)
    assert np.isfinite(want.asnumpy()).all()
    for form in (ms.jit(ms.grad(function)), ms.grad(ms.jit(function))):
        for _ in range(2):
            assert_close(form(x), want)
    outside = lambda run: ms.grad(lambda x: run(x * 3, ops.sqrt(x)))(x)  # noqa: E731
    loop = lambda y, root: ops.WhileLoop()(lambda y: y.sum() > 100, lambda y: y - root, y).sum()  # noqa: E731
    assert_close(outside(ms.jit(loop)), outside(loop))
