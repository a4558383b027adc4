"""`jit`: what compiles, what is guarded, and what leaves the graph. Results are always plain Python's."""

import collections
import concurrent.futures
import contextvars
import copy
import dataclasses
import functools
import gc
import itertools
import os
import pickle
import random
import sys
import threading
import time
import types
import warnings
import weakref

import numpy as np
import pytest
from op_table import assert_close, normal

import sporo as ms
from sporo import Parameter, Tensor, ops

pytestmark = pytest.mark.filterwarnings("error")
ONE = Tensor([1.0])


def values(function, *args, count=3):
    return [function(*args).item() for _ in range(count)]


def training_step(weights):
    def loss(x, labels):
        return ops.cross_entropy(ops.dense(ops.relu(ops.dense(x, *weights[:2])), *weights[2:]), labels)

    def step(x, labels):
        value, grads = ms.value_and_grad(loss, None, weights)(x, labels)
        for weight, grad in zip(weights, grads, strict=True):
            ops.assign_sub(weight, 0.1 * grad)
        return value

    return step


def new_weights():
    return [Parameter(Tensor(normal(*shape), ms.float32)) for shape in ((5, 4), (5,), (3, 5), (3,))]


BATCH = Tensor(normal(6, 4), ms.float32), Tensor([0, 1, 2, 0, 1, 2])


def test_a_training_step_is_one_program_that_updates_in_place():
    weights, eager = new_weights(), training_step(new_weights())
    step = ms.jit(training_step(weights))
    addresses = [weight.asnumpy().ctypes.data for weight in weights]
    assert_close(values(step, *BATCH, count=5), values(eager, *BATCH, count=5))
    assert (step.cache.trace_count, step.prepare(*BATCH).program.host_step_count) == (1, 0)
    assert [weight.asnumpy().ctypes.data for weight in weights] == addresses


def test_a_step_that_fails_changes_no_weight_and_names_the_line():
    weights = new_weights()
    step = ms.jit(training_step(weights))
    step(*BATCH)
    before = [weight.tolist() for weight in weights]
    with pytest.raises(IndexError, match=r"77.*test_graph_mode\.py, line"):
        step(BATCH[0], Tensor([0, 1, 77, 0, 1, 2]))
    assert [weight.tolist() for weight in weights] == before


def test_a_step_does_not_change_what_others_hold(wrap):
    weight = Parameter(ONE)
    step = wrap(lambda: ops.assign_add(weight, 1) * 1)
    _, pull = ms.vjp(lambda x: x * weight, ONE)
    assert values(step) == [2, 3, 4]
    assert pull(ONE)[0].item() == 1
    view, array = weight[:], weight.asnumpy()
    step()
    assert (view.item(), array.item()) == (5, 5)


def test_explain_lists_kernels_fused_groups_and_host_steps(capsys):
    ms.jit(lambda x: ops.svd(ops.exp(x * 2 + 1) @ x)).explain(ops.ones((4, 4), ms.float32))
    text = capsys.readouterr().out
    for part in ("host steps, arena of", "fused (mul add exp)", "MatMul", "host Singular", "test_graph_mode.py:"):
        assert part in text


def test_explain_says_why_and_where_and_changes_nothing():
    weight = Parameter(ONE)

    def function(x):
        ops.assign(weight, 5)
        return x * x.item()

    line = function.__code__.co_firstlineno + 2
    assert f"reads the value of a tensor (at test_graph_mode.py:{line})" in ms.jit(function).explain(ONE)
    assert weight.item() == 1


@dataclasses.dataclass(slots=True)
class Slotted:
    factor: object = 2

    @property
    def doubled(self):
        return 2 * self.factor


def helper(x, holder):
    return x * holder.inner.factor


class Scaler:
    factor = 2

    def __call__(self, x):
        return x * self.factor


def state_in_a_dict():
    state = {"a": [2]}
    return lambda x: x * state["a"][0], lambda: state["a"].__setitem__(0, 5)


def state_behind_a_call():
    holder = types.SimpleNamespace(inner=Slotted())
    return functools.partial(helper, holder=holder), lambda: setattr(holder.inner, "factor", 5)


def state_behind_a_property():
    holder = Slotted(1)
    return lambda x: x * holder.doubled, lambda: setattr(holder, "factor", 2.5)


def state_in_an_array():
    array = np.float32([2])
    return lambda x: x * Tensor(array), lambda: array.fill(5)


def state_in_a_list_that_grows():
    terms = [1, 1]
    return lambda x: x * sum(terms), lambda: terms.append(3)


def state_in_a_set():
    flags = set()
    return lambda x: x * (5 if "big" in flags else 2), lambda: flags.add("big")


def state_in_a_class():
    class Local(Scaler):
        factor = 2

    return Local(), lambda: setattr(Local, "factor", 5)


def state_that_hides_the_class():
    scaler = Scaler()
    return scaler, lambda: setattr(scaler, "factor", 5)


def state_that_hides_a_base_class():
    class Local(Scaler):
        pass

    return Local(), lambda: setattr(Local, "factor", 5)


def state_in_a_module():
    module = types.ModuleType("settings")
    module.factor = 2
    return lambda x: x * module.factor, lambda: setattr(module, "factor", 5)


def state_by_getattr():
    holder = types.SimpleNamespace()
    return lambda x: x * getattr(holder, "factor", 2), lambda: setattr(holder, "factor", 5)


def state_in_a_captured_tensor():
    factor = Tensor(2.0)
    return lambda x: x * factor, lambda: factor.fill_(5)


def state_in_a_captured_view():
    root = Tensor([2.0, 0.0])
    factor = root[0]
    return lambda x: x * factor, lambda: root.fill_(5)


def state_in_shared_memory():
    array = np.float32([2])
    factor = ms.from_numpy(array)
    return lambda x: x * factor, lambda: array.fill(5)


def state_by_a_computed_name():
    holder, number = types.SimpleNamespace(factor1=2), 1
    return lambda x: x * getattr(holder, f"factor{number}"), lambda: setattr(holder, "factor1", 5)


def state_by_vars():
    holder = types.SimpleNamespace(factor=2)
    return lambda x: x * sum(vars(holder).values()), lambda: setattr(holder, "factor", 5)


def state_in_the_standard_library():
    event, table = threading.Event(), collections.UserDict(low=2, high=5)
    return lambda x: x * table["high" if event.is_set() else "low"], event.set


def state_in_a_thread_local():
    local = threading.local()
    local.factor = 2
    return lambda x: x * local.factor, lambda: setattr(local, "factor", 5)


def state_in_a_context_variable():
    variable = contextvars.ContextVar("factor", default=2)
    return lambda x: x * variable.get(), lambda: variable.set(5)


def state_behind_a_weak_reference():
    holder = Scaler()
    reference = weakref.ref(holder)
    return lambda x: x * reference().factor, lambda: setattr(holder, "factor", 5)


def state_in_an_imported_module():
    module = sys.modules["settings_for_a_test"] = types.ModuleType("settings_for_a_test")
    module.factor = 2

    def function(x):
        from settings_for_a_test import factor

        return x * factor

    return function, lambda: setattr(module, "factor", 5)


def state_in_a_global_that_hides_a_builtin():
    space = {}
    return eval("lambda x: x * len('ab')", space), lambda: space.update(len=lambda _: 5)


def state_in_the_context():
    return lambda x: x * (2 if ms.get_context("mode") else 5), lambda: ms.set_context(mode=ms.GRAPH_MODE)


def state_on_a_tensor():
    holder = Tensor(0)
    holder.factor = 2
    return lambda x: x * holder.factor, lambda: setattr(holder, "factor", 5)


def state_in_a_default():
    holder = [2]
    return lambda x, holder=holder: x * holder[0], lambda: holder.__setitem__(0, 5)


@pytest.mark.parametrize("make", [value for name, value in globals().items() if name.startswith("state_")])
def test_python_state_is_guarded(make):
    function, change = make()
    function = ms.jit(function)
    assert (values(function, ONE), function.cache.trace_count) == ([2, 2, 2], 1)
    change()
    assert values(function, ONE) == [5, 5, 5]


def test_the_environment_is_guarded(monkeypatch):
    function = ms.jit(lambda x: x * int(os.getenv("SPORO_TEST_FACTOR", "2")))
    assert values(function, ONE) == [2, 2, 2]
    monkeypatch.setenv("SPORO_TEST_FACTOR", "5")
    assert values(function, ONE) == [5, 5, 5]


def test_a_global_that_is_named_like_an_attribute_is_not_guarded():
    space = {"sum": 0}
    function = ms.jit(eval("lambda x: x.sum()", space))
    for _ in range(3):
        space["sum"] = function(ONE)
    assert function.cache.trace_count == 1


def test_an_argument_keeps_its_class_and_attributes():
    class Labelled(Tensor):
        pass

    function, x = ms.jit(lambda x: x * x.factor if isinstance(x, Labelled) else x), Labelled([1.0])
    x.factor = 5
    assert (values(function, ONE), values(function, x)) == ([1, 1, 1], [5, 5, 5])


def test_a_float_whose_type_is_tested_stays_a_float():
    function = ms.jit(lambda x, scale: x * scale if type(scale) is float else x)
    assert [function(ONE, scale).item() for scale in (0.5, 2.0, 3.0)] == [0.5, 2, 3]


def test_scalars_are_told_apart_by_type_and_bits():
    function = ms.jit(lambda x, y: x * y)
    assert [function(Tensor([1]), y).dtype for y in (1, 1.0, True)] == [ms.int64, ms.float32, ms.int64]
    assert [np.signbit(function(ONE, y).item()) for y in (0.0, -0.0, 0.0)] == [False, True, False]


def test_a_float_that_changes_becomes_an_input():
    holder = types.SimpleNamespace(rate=0.0)
    function = ms.jit(lambda x, shift: x * (1 - holder.rate) + shift / 2)
    for step in range(20):
        holder.rate = step / 8
        assert function(ONE, float(step)).item() == 1 - step / 8 + step / 2
        assert type(holder.rate) is float
    assert function.cache.trace_count <= 3


def test_a_float_that_python_looks_at_is_no_input():
    function = ms.jit(lambda x, level: x * 2 if level > 1 else x * level)
    assert [function(ONE, level).item() for level in (0.25, 0.5, 2.0, 0.75, 3.0)] == [0.25, 0.5, 2, 0.75, 2]


def test_ever_new_sizes_that_python_needs_run_eagerly_until_one_repeats():
    function = ms.jit(lambda x: x.sum() * 0 + sum(1 for _ in range(len(x))))
    with pytest.warns(UserWarning, match=r"plain number \(at test_graph_mode.py:\d+\) keeps changing") as caught:
        assert [function(ops.ones(size)).item() for size in range(30)] == list(range(30))
    assert (len(caught), function.cache.trace_count) == (1, 8)
    assert (values(function, ops.ones(20)), function.cache.trace_count) == ([20] * 3, 9)


def test_a_read_leaves_the_graph_warns_once_and_runs_python_once():
    calls, inner = [], ms.jit(lambda x: x * 3)

    def function(x):
        calls.append(None)
        return inner(x) if x.item() > 0 else x

    function = ms.jit(function)
    with pytest.warns(UserWarning, match="reads the value") as caught:
        assert [function(Tensor(x)).item() for x in (1.0, -1.0, 2.0, 3.0)] == [3, -1, 6, 9]
    assert (len(caught), caught[0].filename, len(calls), inner.cache.trace_count) == (1, __file__, 4, 1)


def test_a_gradient_passes_a_read_in_the_middle():
    def function(x):
        y = x * x
        return y * W * (2 if y.item() > 1 else 3)

    W = Parameter(Tensor(5.0))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for form in (ms.jit(ms.grad(function, 0, W)), ms.grad(ms.jit(function), 0, W)):
            assert [[g.item() for g in form(Tensor(x))] for x in (2.0, 0.5)] == [[40, 8], [15, 0.75]]


def test_values_known_from_literals_stay_in_the_graph():
    function = ms.jit(lambda x: x * int(ops.arange(x.shape[0] + 3).sum()))
    assert values(function, ONE) == [6, 6, 6]


def test_a_cache_that_the_first_call_fills_still_compiles():
    tables = {}

    def function(x):
        if "scale" not in tables:
            tables["scale"] = ops.ones(1) * 4
        return x * tables["scale"]

    function = ms.jit(function)
    assert (values(function, ONE, count=5), function.cache.trace_count) == ([4] * 5, 2)


COUNTER, GENERATOR = iter(range(10**6)), np.random.default_rng(0)


@pytest.mark.parametrize(
    "source",
    [
        lambda: random.random(),
        lambda: np.random.rand(),
        lambda: GENERATOR.random(),
        lambda: np.random.default_rng().random(),
        lambda: next(COUNTER),
        lambda: sum(itertools.islice(COUNTER, 2)),
        lambda: time.perf_counter_ns() % 10**7,
    ],
)
def test_what_a_replay_would_miss_keeps_running(source):
    function = ms.jit(lambda x: x * source())
    with pytest.warns(UserWarning, match="runs eagerly"):
        assert len(set(values(function, ONE, count=6))) == 6


def test_tensors_stored_on_the_side_are_real():
    kept = []
    function = ms.jit(lambda x: kept.append(x * 2) or x)
    with pytest.warns(UserWarning, match="runs eagerly"):
        for x in range(5):
            function(Tensor(x))
    assert [each.item() for each in kept] == [0, 2, 4, 6, 8]


def test_an_error_keeps_the_writes_before_it(wrap):
    weight = Parameter(ONE)

    def function():
        ops.assign_add(weight, 1)
        raise KeyError("the user's own")

    with pytest.raises(KeyError):
        wrap(function)()
    assert weight.item() == 2


def test_nested_arguments_and_results():
    function = ms.jit(lambda batch, *, mode: {"sum": batch["a"][0] + batch["b"], "rest": [mode, None, batch["b"]]})
    for value in (1.0, 2.0):
        b = Tensor(value)
        result = function({"a": [ONE], "b": b}, mode="fast")
        assert (result["sum"].item(), result["rest"][:2], result["rest"][2] is b) == (1 + value, ["fast", None], True)
    assert function.cache.trace_count == 1


@pytest.mark.filterwarnings("ignore:.*runs eagerly")
def test_arguments_that_overlap():
    def function(a, b):
        a[0] = 7
        return b * 1

    function = ms.jit(function)
    assert function(ops.ones(2), ops.ones(2)).tolist() == [1, 1]
    x = ops.ones(2)
    assert function(x, x[::-1]).tolist() == [1, 7]


def test_grad_of_jit_compiles_both_passes(monkeypatch):
    from sporo._core.backend import EAGER

    def chain(x):
        for _ in range(30):
            x = ops.sin(x) * weight
        return x

    weight, applied = Parameter(Tensor(1.1)), []
    slope = ms.grad(ms.jit(chain), 0, weight)
    assert_close(slope(ONE), ms.grad(chain, 0, weight)(ONE))
    apply = type(EAGER).apply
    monkeypatch.setattr(type(EAGER), "apply", lambda _, *args: applied.append(None) or apply(*args))
    slope(ONE)
    assert len(applied) < 15


def test_graph_mode_compiles_gradient_functions():
    calls = []

    class Quiet:
        def __call__(self, x):
            os.getpid()
            return x * x

    ms.set_context(mode=ms.GRAPH_MODE)
    slope = ms.grad(Quiet())
    values(slope, ONE)
    real, os.getpid = os.getpid, lambda: calls.append(None)
    try:
        assert (values(slope, ONE), calls) == ([2, 2, 2], [])
    finally:
        os.getpid = real


def test_the_debug_switch_finds_state_without_a_guard(monkeypatch):
    function = ms.jit(lambda x: x * getattr(types, "factor", 2))  # the standard library's modules count as fixed
    ms.set_context(check_graphs=True)
    assert values(function, ONE) == [2, 2, 2]
    monkeypatch.setattr(types, "factor", 3, raising=False)
    with pytest.raises(RuntimeError, match=r"check_graphs.*test_graph_mode\.py"):
        function(ONE)


def test_o1_shrinks_the_arena_and_keeps_the_result():
    def loss(x):
        for _ in range(6):
            x = ops.silu(ops.gelu(x @ weight))
        return x.sum()

    weight, x = Parameter(ops.eye(8)), Tensor(normal(256, 8), ms.float32)
    slope, found = ms.jit(ms.grad(loss, None, weight)), []
    for level in ("O0", "O1"):
        ms.set_context(memory_optimize_level=level)
        found.append((slope(x), slope.prepare(x).program.arena_size))
    assert_close(found[1][0], found[0][0])
    assert found[1][1] < 0.7 * found[0][1]


class Model:
    def __init__(self):
        self.weight = Parameter(ONE)

    @ms.jit
    def step(self):
        return ops.assign_add(self.weight, 1) * 1


def test_copies_of_an_object_with_a_compiled_method_are_independent_and_freed():
    model = Model()
    model.step()
    twins = [copy.deepcopy(model), pickle.loads(pickle.dumps(model))]
    assert [values(each.step) for each in (*twins, model)] == [[3, 4, 5]] * 3
    reference = weakref.ref(model.weight)
    del model
    gc.collect()
    assert reference() is None


def test_threads_trace_and_differentiate_at_once():
    weight = Parameter(Tensor(normal(8, 8), ms.float32))
    shared = ms.jit(lambda x: ops.tanh(x @ weight))

    def work(seed):
        x = Tensor(normal(1 + seed % 2, 8, seed=seed), ms.float32)
        want = ms.grad(lambda x: ops.tanh(x @ weight))(x)
        for _ in range(30):
            assert_close(ms.grad(shared)(x), want)

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(8)))


def test_class_methods_and_static_methods_compile():
    class Maths:
        triple = classmethod(ms.jit(lambda cls, x: x * 3))
        double = staticmethod(ms.jit(lambda x: x * 2))

    assert (values(Maths.triple, ONE), values(Maths().double, ONE)) == ([3] * 3, [2] * 3)


def test_a_trace_needs_no_garbage_collection(monkeypatch):
    monkeypatch.setattr(gc, "collect", pytest.fail)
    assert ms.jit(training_step(new_weights()))(*BATCH) > 0
    assert ms.jit(lambda x: x.reshape(-1)[:2] * 2)(BATCH[0]).shape == (2,)


def test_no_grad_holds_in_the_gradient_of_a_compiled_function():
    def function(x):
        with ms._no_grad():
            scale, first = x * 2, x[:1]
        return (x * scale * first).sum()

    assert ms.grad(ms.jit(function))(Tensor([3.0, 4.0])).tolist() == [18, 24]


def test_halves_less_a_small_operand_are_not_kept_in_float32():
    def loss(x, centre, weight):
        spread = x.float() - (centre * 2).reshape(1, 8)
        return (((spread * spread).half() @ weight).tanh() @ weight).float().sum()

    operands = ops.ones((64, 8), ms.float16), ops.ones(8), ops.ones((8, 8), ms.float16) / 64
    step = ms.jit(ms.grad(loss))
    assert step(*operands).tolist() == ms.grad(loss)(*operands).tolist()
    first = next(node for node, _ in step.prepare(*operands).program.steps if node.outputs[0].spec.size == 64 * 8)
    assert len(first.outputs) == 1  # what the product reads
