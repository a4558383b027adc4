"""One trace for all sizes: which code keeps them open, and that any code gives PyNative's result."""

import gc
import json
import math
import pickle
import sys
import threading
import types

import numpy as np
import pytest
from op_table import assert_close, normal

import sporo as ms
from sporo import Parameter, Tensor, _native, ops

pytestmark = pytest.mark.filterwarnings("error")
SHAPES = [(3, 7), (5, 4), (2, 9), (1, 6), (4, 1), (1, 1), (0, 3), (6, 0), (17, 33), (4, 4)]
TABLE = Tensor(normal(40, 3), ms.float32)
KERNEL = Tensor(normal(2, 1, 3, 3), ms.float32)


def matrix(*shape, seed=0):
    return Tensor(normal(*shape, seed=seed), ms.float32)


def described(*shape, dtype=ms.float32):
    return Tensor(shape=list(shape), dtype=dtype)


def traces(function):
    return [compiled for kept in function.cache.entries.values() for compiled in kept]


def agrees(function, compiled, shapes=SHAPES):
    """Returns how many of the shapes the function takes."""
    count = 0
    for shape in shapes:
        try:
            want = function(matrix(*shape))
        except (ValueError, IndexError, ZeroDivisionError) as error:
            with pytest.raises(type(error)):
                compiled(matrix(*shape))
            continue
        assert_close(compiled(matrix(*shape)), want, 1e-4)
        count += 1
    return count


def causal(x):
    scores = x @ x.T * len(x) ** -0.5
    return ops.softmax(scores.masked_fill(ops.ones(scores.shape).triu(1).bool(), -math.inf)) @ x


STAY_OPEN = {
    "arithmetic": lambda x: x * (x.shape[0] + 2) / (len(x) * x.shape[1] + 1) - x.shape[1] % 3,
    "reshape": lambda x: x.T.reshape(-1) * 2,
    "slices": lambda x: ops.cat([x[1:, :-1], x[:-1, 1:]])[-5:, ::2],
    "long slice": lambda x: x[:100, -100:][::-1] * 2,
    "arange": lambda x: x + ops.arange(x.shape[1]) * 0.5 + ops.arange(len(x))[:, None],
    "causal mask": causal,
    "padding to a multiple": lambda x: ops.pad(x, (0, -x.shape[1] % 4)).reshape(len(x), (x.shape[1] + 3) // 4, 4),
    "root": lambda x: x / math.sqrt(x.shape[1] + 1) * min(len(x), 4) * max(x.shape),
    "convolution": lambda x: ops.conv2d(x[None, None], KERNEL, None, 2, "pad", 1),
    "same padding": lambda x: ops.avg_pool2d(ops.conv2d(x[None, None], KERNEL, None, 2, "same"), 1),
    "concatenation": lambda x: ops.cat([x, x * 2, x[:, :1]], 1).cumsum(1),
    "table": lambda x: x[..., None] + TABLE[: x.shape[1]],
    "last row": lambda x: x[len(x) - 1] * x[-1],
    "mean": lambda x: x.mean(1) + ops.layer_norm(x, (x.shape[1],), ops.ones(x.shape[1]), ops.zeros(x.shape[1])).sum(1),
    "adaptive pools": lambda x: ops.adaptive_avg_pool2d(x[None], (2, 3)) + ops.adaptive_max_pool2d(x[None], (2, 1)),
    "ctc": lambda x: ops.ctc_loss(
        ops.log_softmax(x[..., None] * TABLE[0]),
        ops.ones((x.shape[1], 1), ms.int64),
        *[ops.ones(x.shape[1]).long()] * 2,
    )[0],
    "roll": lambda x: ops.roll(x, 2, 1),
    "repeat": lambda x: ops.repeat_interleave(x, 2, 0) + x.tile((2, 1)),
    "write": lambda x: ops.zeros((len(x) + 1, x.shape[1])).index_put((ops.arange(len(x)),), x),
    "tensor of sizes": lambda x: x.reshape((Tensor(x.shape) * 1).tolist()[::-1]),
}


@pytest.mark.parametrize("name", STAY_OPEN)
@pytest.mark.parametrize("form", ["values", "gradient", "under a tape"])
def test_ordinary_shape_code_is_traced_once_more_and_is_right_at_every_size(name, form):
    plain = STAY_OPEN[name]

    def loss(x):
        return ops.sin(plain(x)).sum()

    function = plain if form == "values" else ms.grad(loss)
    jitted = ms.jit(loss if form == "under a tape" else function)
    compiled = ms.grad(jitted) if form == "under a tape" else jitted
    agrees(function, compiled, [(3, 7), (5, 8), (2, 9), (17, 33), (6, 6), (30, 3)])
    assert jitted.cache.trace_count == 2 and not any(each.variables.symbols.pinned for each in traces(jitted))
    assert agrees(function, compiled) > 4


NEED_THE_NUMBER = {
    "loop": lambda x: sum((x[i] * i for i in range(len(x))), x.sum(0)),
    "iteration": lambda x: sum((row * 2 for row in x), x.sum(0)),
    "numpy": lambda x: x + Tensor(np.arange(x.shape[1]) ** 2, ms.float32),
    "dict": lambda x: x * {3: 2.0, 4: 5.0}.get(len(x), 1.0),
    "set": lambda x: x * (len(x) in {1, 5}),
    "str": lambda x: x * len(f"{x.shape[1]}" + str(x.shape)),
    "isinstance": lambda x: x * (2 if isinstance(len(x), int) else 3),
    "type": lambda x: x * (2 if type(len(x)) is int else 3),
    "json": lambda x: x * len(json.dumps(x.shape)),
    "branch": lambda x: x * 2 if len(x) == 1 else x[1:] if len(x) > x.shape[1] else x.T,
    "bits": lambda x: x * (len(x) & 1) + x.shape[1].bit_length(),
    "float": lambda x: x * math.log(len(x) + 1) * round(x.shape[1] / 3),
    "value of a size": lambda x: x * float(ops.sqrt(Tensor((len(x) + 1) ** -0.5))),
    "broadcast of 1": lambda x: x[:, :4] + ops.ones(4),
    "squeeze": lambda x: x.squeeze().sum(-1),
    "error that is caught": lambda x: next((x[row] for row in (4, 2) if row < len(x)), x.sum(0)),
    "axis": lambda x: x.sum(len(x) % 2),
}


@pytest.mark.parametrize("name", NEED_THE_NUMBER)
def test_code_that_needs_the_number_gives_the_same_result(name):
    function, compiled = NEED_THE_NUMBER[name], ms.jit(NEED_THE_NUMBER[name])
    for shape in SHAPES * 2:
        compiled.cache.misses = 0
        agrees(function, compiled, [shape])
    assert traces(compiled) and compiled.cache.trace_count <= len(SHAPES)


def test_a_pinned_formula_holds_wherever_it_has_that_value():
    function = ms.jit(lambda x: sum(x[8 * block : 8 * block + 8].sum() for block in range(-(-len(x) // 8))))
    assert [function(ops.ones(n)).item() for n in range(2, 25)] == list(range(2, 25))
    assert function.cache.trace_count == 4


def test_a_position_that_is_an_argument_or_an_attribute_is_opened():
    state, cache = types.SimpleNamespace(position=0), Parameter(ops.zeros((40, 3)))

    @ms.jit
    def write(scale):
        cache[state.position] = TABLE[state.position] * scale
        return cache[: state.position + 1].sum(0)

    for state.position in range(40):
        rows = TABLE.numpy()[: state.position + 1] * np.arange(5, 6 + state.position)[:, None]
        assert_close(write(state.position + 5), rows.sum(0))
    assert write.cache.trace_count == 2 and type(state.position) is int
    state.position = 40
    with pytest.raises(IndexError, match="40"):
        write(1)
    state.position = -1
    assert write(2).tolist() == [0, 0, 0] and cache[-1].tolist() == (TABLE[-1] * 2).tolist()


def test_an_int_that_is_only_an_operand_needs_no_program_of_its_own():
    function = ms.jit(lambda x, step: x * step + step // 2)
    assert [function(Tensor(3), step).item() for step in (*range(50), 2**40, -4)] == [
        3 * step + step // 2 for step in (*range(50), 2**40, -4)
    ]
    (opened,) = [each for each in traces(function) if each.is_open]
    assert len(opened._open_program._programs) == 1


def test_only_sizes_that_come_again_keep_their_programs():
    function = ms.jit(lambda x: (x * 2).sum())
    for size in [*range(2, 300), 290, 3, 3, 299, 5]:
        assert function(ops.ones(size)).item() == 2 * size
    (opened,) = [each for each in traces(function) if each.is_open]
    assert sorted(size for (size,), program in opened._open_program._programs.items() if program) == [3, 290, 299]


def test_an_int_must_fit_the_type_that_it_meets():
    function = ms.jit(lambda x, step: x + step)
    assert [function(Tensor(1, ms.int8), step).item() for step in (1, 2, 126)] == [2, 3, 127]
    with pytest.raises((OverflowError, ValueError), match="300"):
        function(Tensor(1, ms.int8), 300)


def test_axes_that_have_been_equal_may_come_apart():
    function = ms.jit(lambda a, b: ops.cat([a, b]).sum() + a.sum() * len(b))
    for m, n in [(2, 2), (3, 3), (4, 4), (4, 5), (6, 2), (7, 7)]:
        assert function(ops.ones(m), ops.ones(n)).item() == m + n + m * n
    assert function.cache.trace_count == 3


def test_sizes_and_views_in_the_result_follow_the_call():
    function = ms.jit(lambda x: (x.shape, len(x) / 2, x[1 : len(x) - 1]))
    for size in (4, 5, 9, 2):
        x = ops.zeros(size)
        shape, half, middle = function(x)
        middle.fill_(1)
        assert (shape, type(shape[0]), half, type(half)) == ((size,), int, size / 2, float)
        assert x.tolist() == [0, *[1] * (size - 2), 0]
    assert function.cache.trace_count == 2


def written_through_a_reshape(x):
    y = x * 1
    y.T.reshape(-1).fill_(7)
    return y


def written_before_a_copy_is_read(x):
    y = x * 1
    flat = y[:, :4].ravel().contiguous()
    y.fill_(7)
    return flat


@pytest.mark.parametrize(
    "function", [written_through_a_reshape, written_before_a_copy_is_read, lambda x: x * x.T.is_contiguous()]
)
def test_a_reshape_is_a_view_at_just_the_sizes_at_which_pynative_has_one(function):
    for shapes in (SHAPES[:7], SHAPES[5::-1]):
        agrees(function, ms.jit(function), shapes)


def test_a_reshape_of_an_argument_is_a_view_if_its_strides_allow():
    plain = lambda x: x.reshape(-1)  # noqa: E731
    function = ms.jit(plain)
    for rows, cut in [(2, 0), (3, 0), (4, 1), (5, 0), (1, 1), (6, 1), (7, 0)]:
        roots = ops.zeros((rows, 4)), ops.zeros((rows, 4))
        for each, root in zip((plain, function), roots, strict=True):
            each(root[:, cut:] if cut else root[:, :4].reshape(rows, 4)).fill_(1)
        assert roots[0].tolist() == roots[1].tolist()


def test_strided_batches_of_any_length_share_a_trace():
    function = ms.jit(lambda x: x.reshape(-1).cumsum(0))
    for size in range(3, 12):
        assert function(ops.ones((4, size))[:, 1:]).tolist() == list(range(1, 4 * size - 3))
    assert function.cache.trace_count == 2


def test_only_the_sizes_that_read_a_value_stay_eager():
    seen = []

    @ms.jit
    def function(x, step):
        y = x[1:] * step
        if step % 10 == 0:
            seen.append((y.sum().item(), x.shape))
        return y.reshape(len(x) - 1, 1)

    with pytest.warns(UserWarning, match="reads the value") as caught:
        results = [function(ops.ones(step + 1), step).sum().item() for step in range(1, 41)]
    assert results == [step * step for step in range(1, 41)]
    assert json.dumps(seen) == json.dumps([(float(step * step), [step + 1]) for step in (10, 20, 30, 40)])
    assert (len(caught), function.cache.stays_eager) == (1, None)
    assert function.cache.trace_count == 6  # for 1, 2 and 10, and whenever the list has grown


def test_a_size_that_a_function_stores_is_a_plain_int():
    log = types.SimpleNamespace(shapes=[], last=0)

    def function(x):
        log.shapes.append(x.shape)
        log.last = len(x) + 1
        return x * 2

    ms.jit(function, input_signature=described(None))(ops.ones(3))
    assert json.dumps(vars(log)) == '{"shapes": [[3]], "last": 4}'


def test_a_size_that_is_stored_again_unchanged_is_still_stored_at_the_next():
    state = types.SimpleNamespace(length=0)

    @ms.jit
    def function(x):
        state.length = len(x)
        return x * 2

    for size in (3, 3, 5, 5, 5, 8, 8, 3):
        function(ops.ones(size))
        assert (state.length, type(state.length)) == (size, int)


def test_an_error_gives_the_real_sizes_and_what_was_written_stays():
    calls = Parameter(Tensor(0))

    @ms.jit
    def function(a, b):
        calls.add_(1)
        return a + b

    for size in (2, 3):
        function(ops.ones(size), ops.ones(size))
    with pytest.raises(ValueError, match=r"\(4,\) and \(5,\)"):
        function(ops.ones(4), ops.ones(5))
    assert calls.item() == 3


def test_a_bad_index_at_a_new_size_writes_nothing():
    total = Parameter(Tensor(0.0))
    function = ms.jit(lambda x, index: (total.add_(x.sum()), x[index])[1])
    for size in (2, 3, 4):
        function(ops.ones(size), Tensor([1]))
    with pytest.raises(IndexError, match="7"):
        function(ops.ones(5), Tensor([7]))
    assert total.item() == 9


def test_printing_a_size_in_a_graph_prints_that_of_each_call(capsys):
    function = ms.jit(lambda x: ops.Print()(len(x), x.shape))
    for size in (2, 3, 4):
        function(ops.ones(size))
    assert capsys.readouterr().out.split() == ["2", "(2,)", "3", "(3,)", "4", "(4,)"]


def test_dropout_draws_what_pynative_does():
    plain = lambda x: ops.dropout(x, 0.5) + ops.rand(*x.shape)  # noqa: E731
    found = []
    for function in (plain, ms.jit(plain)):
        ms.set_seed(3)
        found.append([function(ops.ones((size, 3))) for size in (2, 5, 9, 1, 30)])
    assert_close(*found)


def test_second_derivatives_and_unused_results_through_a_compiled_function():
    def plain(x):
        return (x[1:] * x[:-1]).sin().mean(), x.T.exp()

    def forms(function):
        return [
            ms.grad(lambda x: function(x)[0]),
            ms.grad(lambda x: (function(x)[1] * function(x)[0]).T.sum()),
            ms.grad(lambda x: ms.grad(lambda y: function(y)[0])(x).square().sum()),
        ]

    compiled = ms.jit(plain)
    for function, form in zip(forms(plain), forms(compiled), strict=True):
        agrees(function, form, [(3, 7), (5, 4), (2, 1), (9, 9)])
    assert compiled.cache.trace_count == 2


def test_check_graphs_accepts_a_trace_with_open_sizes():
    ms.set_context(check_graphs=True)
    agrees(causal, ms.jit(causal), [(3, 7), (5, 4), (2, 9), (3, 7), (6, 2)])


def test_threads_call_at_different_sizes():
    function, wrong = ms.jit(lambda x: (x * len(x)).sum()), []

    def work(first):
        wrong.extend(size for size in range(first, 400, 4) if function(ops.ones(size)).item() != size * size)

    threads = [threading.Thread(target=work, args=(first,)) for first in range(2, 6)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert not wrong and len(traces(function)) <= 8


@pytest.mark.parametrize(
    "declared",
    [
        lambda f: ms.jit(f, input_signature=[described(None, None), None]),
        lambda f: ms.jit(input_signature=(described(ms.Symbol(), None),))(f),
        lambda f: ms.jit(ms.enable_dynamic(x=described(None, None))(f)),
        lambda f: ms.enable_dynamic(x=described(None, None))(ms.jit(f)),
    ],
)
def test_declared_sizes_and_mutable_numbers_are_open_from_the_start(declared):
    function = declared(lambda x, extra: x.sum() * extra[0] + extra[1])
    for rows, columns, factor in [(3, 3, 2), (1, 5, 7), (4, 2, 9)]:
        assert function(ops.ones((rows, columns)), extra=ms.mutable((factor, factor / 2))).item() == factor * (
            rows * columns + 0.5
        )
    assert function.cache.trace_count == 1
    for wrong in (ops.ones(3), ops.ones((2, 2), ms.float64)):
        with pytest.raises(ValueError, match="declared Float32 of shape"):
            function(wrong, (1, 1.0))


def test_enable_dynamic_refuses_a_name_that_the_function_lacks():
    with pytest.raises(ValueError, match="exp has no argument 'x'; it takes input"):
        ms.enable_dynamic(x=described(None))(ops.exp)


def test_a_mutable_number_is_an_ordinary_one_in_pynative():
    assert (ops.ones(2, ms.int8) * ms.mutable(3)).dtype is ms.int8
    assert (ops.ones(2, ms.float16) * ms.mutable(0.5)).dtype is ms.float16
    assert ops.logaddexp(ops.ones(2, ms.float16), ms.mutable(2.0)).dtype is ms.float16
    assert pickle.loads(pickle.dumps(ms.mutable([3, 0.5]))) == [3, 0.5]
    assert ops.arange(5)[ms.mutable(1) : ms.mutable(3)].tolist() == [1, 2]


def test_the_limits_of_a_symbol_are_checked_at_each_call():
    length = ms.Symbol(max=13, min=5, divisor=3, remainder=1, unique=True)
    function = ms.jit(lambda a, b: a.sum() + b.sum(), input_signature=[described(length), described(length)])
    for size in (7, *range(18)):
        if size in (7, 10, 13):
            assert function(ops.ones(size), ops.ones(size)).item() == 2 * size
        else:
            with pytest.raises(ValueError, match=rf"has size {size}, but input_signature declared Symbol\(max=13"):
                function(ops.ones(size), ops.ones(size))
    with pytest.raises(ValueError, match="same unique Symbol has size 7"):
        function(ops.ones(7), ops.ones(10))
    assert len(traces(function)) == 1


@pytest.mark.parametrize(
    "limits", [{"min": 0}, {"max": -1}, {"divisor": 0}, {"divisor": 2, "remainder": 2}, {"min": 5, "max": 4}]
)
def test_limits_that_no_size_meets_are_refused(limits):
    with pytest.raises(ValueError, match=next(reversed(limits))):
        ms.Symbol(**limits)


def test_explain_shows_the_open_sizes_the_guards_and_what_pinned_one():
    @ms.jit
    def function(x, mask):
        y = x * mask if len(x) > 2 else x
        return y * Tensor(list(range(x.shape[1])))

    function(ops.ones((3, 2)), ops.ones((3, 1)))
    line, text = function.__wrapped__.__code__.co_firstlineno, function.explain(ops.ones((4, 5)), ops.ones((4, 1)))
    assert text.split("\n")[1:5] == [
        "  open: x.shape[0] = mask.shape[0]",
        "  open: x.shape[1]",
        f"  guard: x.shape[0] >= 3  [at test_open_sizes.py:{line + 2}]",
        f"  pinned: x.shape[1] == 5  [at test_open_sizes.py:{line + 3}]",
    ]
    assert "[9, 5]" in function.explain(ops.ones((9, 5)), ops.ones((9, 1)))


def test_memory_stays_flat_over_ten_thousand_shapes():
    function = ms.jit(lambda x: ops.softmax(x @ x.T)[1:].sum(0) + ops.arange(len(x)))
    shapes = [(rows, columns) for rows in range(2, 102) for columns in range(2, 102)]
    levels, whole = [], np.ones(101 * 101, np.float32)
    for at, position in enumerate(np.random.default_rng(0).permutation(len(shapes))):
        function(Tensor(whole[: math.prod(shapes[position])].reshape(shapes[position])))
        if at in (3000, 9999):
            gc.collect()
            levels.append((sys.getallocatedblocks(), _native.memory_stats()["in_use"]))
    assert function.cache.trace_count <= 3
    assert levels[1][0] - levels[0][0] < 1000 and levels[1][1] <= levels[0][1]


def test_loops_take_open_sizes():
    def function(x):
        grown = ops.WhileLoop()(lambda y: y.abs().sum() < 50 * len(x), lambda y: y * 1.5 + x[::-1] * 0.1, x)
        return ops.ForiLoop()(0, 3, lambda turn, y: ops.sin(y + turn) + grown.T[:, 1:], x.T[:, :-1]).sum()

    for form in (function, ms.grad(function)):
        compiled = ms.jit(form)
        agrees(form, compiled, [(3, 7), (5, 4), (2, 9), (6, 2), (4, 4)])
        assert compiled.cache.trace_count == 2 and traces(compiled)[-1].is_open
