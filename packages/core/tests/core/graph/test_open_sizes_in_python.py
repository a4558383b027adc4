"""Python code around open sizes: what it keeps of them, what it computes from them, and how many it may compare."""

import collections
import dataclasses
import json
import math
import types

import numpy as np
import pytest
from op_table import assert_close

import sporo as ms
from sporo import Parameter, Tensor, ops
from sporo._core.base.symbolic.numbers import MOST_GUARDS, MOST_RELATIONS

pytestmark = pytest.mark.filterwarnings("ignore::sporo._core.graph.jit.EagerWarning")
LENGTHS = [3, 5, 2, 9, 4]


@dataclasses.dataclass(frozen=True, slots=True)
class Record:
    size: int


def traces(function):
    return [compiled for kept in function.cache.entries.values() for compiled in kept]


def first(items):
    return next(iter(items))


HOLDERS = {
    "dict": (lambda n: {"sizes": [n]}, lambda held: held["sizes"][0]),
    "key": (lambda n: {(n, 1): None}, lambda held: first(held)[0]),
    "ordered key": (lambda n: collections.OrderedDict({n: 1, "later": 2}), first),
    "counter": (lambda n: collections.Counter([n, n]), first),
    "set": (lambda n: {n}, first),
    "deque": (lambda n: collections.deque([frozenset([n])]), lambda held: first(held[0])),
    "namespace": (lambda n: types.SimpleNamespace(size=n), lambda held: held.size),
    "dataclass": (Record, lambda held: held.size),
    "slice": (slice, lambda held: held.stop),
    "closure": (lambda n: lambda: n, lambda held: held()),
}


@pytest.mark.parametrize("name", HOLDERS)
@pytest.mark.parametrize("way", ["returned", "stored", "put in an argument", "stored after leaving", "raised"])
def test_a_size_that_outlives_the_call_is_a_plain_int(name, way):
    (hold, take), state, given = HOLDERS[name], types.SimpleNamespace(), []

    def store(held):
        state.held = held

    @ms.jit
    @ms.enable_dynamic(x=Tensor(shape=[None], dtype=ms.float32))
    def function(x, out):
        held = hold(len(x))
        if way == "stored after leaving":
            x.sum().item()
        if way == "put in an argument":
            out.append(held)
        elif way != "returned":
            store(held if way != "raised" else object())
        if way == "raised":
            raise KeyError(held)
        return held if way == "returned" else None

    for length in LENGTHS:
        try:
            held = function(ops.ones(length), given) or (given.pop() if given else state.held)
        except KeyError as error:
            (held,) = error.args
        assert type(take(held)) is int and take(held) == length


@pytest.mark.parametrize(
    ("function", "expect"),
    [
        (lambda x: x.astype(ms.float16), lambda n: [1] * n),
        (ops.zeros_like, lambda n: [0] * n),
        (lambda x: ops.arange(len(x)), lambda n: list(range(n))),
        (lambda x: ops.ForiLoop()(0, 3, lambda _, x: x + 1, x), lambda n: [4] * n),
    ],
)
def test_a_function_with_an_effect_gives_tensors_of_plain_sizes(function, expect):
    calls = []

    @ms.jit
    def logged(x):
        calls.append(None)
        return function(x)

    for length in LENGTHS:
        result = logged(ops.ones(length))
        assert type(result.shape[0]) is int and result.copy().tolist() == expect(length)


def test_a_step_that_logs_its_number_as_json():
    lines = []

    @ms.jit
    def step(x, number):
        if number % 3 == 2:
            lines.append(json.dumps({"loss": x.sum().item(), "step": number, "share": number / 4}))
        return x * number

    for number in range(6):
        assert step(ops.ones(2), number).tolist() == [number, number]
    assert lines == ['{"loss": 2.0, "step": 2, "share": 0.5}', '{"loss": 2.0, "step": 5, "share": 1.25}']
    with pytest.raises(TypeError, match="not JSON serializable"):
        json.dumps(object())


KINDS, WEIGHTS, HALVES = (int, float), {max: 2, min: 3}, np.full(2, 0.5, np.float32)
OF_AN_INT = {
    "float32 times a float": lambda n: Tensor(HALVES * (1 / (n + 1))),
    "ufunc": lambda n: Tensor(np.minimum(HALVES, n)),
    "where": lambda n: Tensor(np.where([True, False], HALVES, n)),
    "narrow scalar": lambda n: Tensor(np.int16(2) * n),
    "beyond a float's digits": lambda n: Tensor(math.ceil((n % 7) ** 8 * 1000003**2 / 7)),
    "negative shift": lambda n: Tensor(n << -1 if n > 2 else n),
    "table of types": lambda n: Tensor(type(n) in KINDS),
    "table of functions": lambda n: Tensor(WEIGHTS.get(max, 0) * n),
    "key of a dict that is copied": lambda n: ms.grad(lambda d: d.get(n, d["a"]).sum())(
        {"a": ops.ones(1), n: ops.ones(1)}
    )["a"],
    "randint": lambda n: ops.randint(0, n, (9,)),
    "narrow randint": lambda n: ops.randint(0, n, (9,), dtype=ms.int8),
    "bernoulli": lambda n: ops.bernoulli(ops.ones(9), n / 4),
    "beta": lambda n: ops.addmm(ops.full((2, 2), math.nan), ops.eye(2), ops.eye(2), beta=n / 2).isnan(),
    "clip_norm": lambda n: ops.clip_by_global_norm([ops.ones(9)], n / 2)[0],
    "parameter": lambda n: Parameter(n) * 1,
    "custom op's number": lambda n: ops.Custom(lambda a, k: a * len([0] * k), (2,), ms.float32, "pyfunc")(HALVES, n),
    "custom op's closure": lambda n: ops.Custom(lambda a: a * n, (2,), ms.float32, "pyfunc")(Tensor(HALVES)),
}


@pytest.mark.parametrize("name", OF_AN_INT)
def test_an_open_int_acts_as_a_plain_one(name):
    function, compiled = OF_AN_INT[name], ms.jit(OF_AN_INT[name])
    for n in [2, 3, 0, 1, 4, 5, 300]:
        ms.set_seed(n)
        try:
            want = function(n)
        except (ValueError, OverflowError) as error:
            with pytest.raises(type(error)):
                compiled(n)
            continue
        ms.set_seed(n)
        got = compiled(n)
        assert got.dtype == want.dtype and got.tolist() == want.tolist()


def test_a_builtin_that_is_an_argument_is_still_itself():
    compiled = ms.jit(lambda x, pick: x * (2 if pick is max else 3))
    assert [compiled(ops.ones(length), max).sum().item() for length in LENGTHS] == [2 * n for n in LENGTHS]


def test_a_custom_op_in_python_takes_every_size_in_one_trace():
    double = ops.Custom(lambda a: a * 2, lambda shape: shape, lambda dtype: dtype, "pyfunc")
    compiled = ms.jit(lambda x: double(x) + 1)
    assert [compiled(ops.ones(length)).tolist() for length in LENGTHS] == [[3] * length for length in LENGTHS]
    assert compiled.cache.trace_count == 2


def test_a_custom_op_sees_each_value_of_a_float_in_its_closure():
    compiled = ms.jit(lambda x, rate: ops.Custom(lambda a: a * rate, (1,), ms.float32, "pyfunc")(x))
    assert [compiled(ops.ones(1), n / 2).item() for n in LENGTHS] == [n / 2 for n in LENGTHS]


def count_up(x, limit):
    count = 0
    while count < limit:
        count += 1
    return x * count


def test_many_comparisons_pin_the_sizes_and_do_not_pile_up_guards():
    counted, median = ms.jit(count_up), ms.jit(lambda x, numbers: x * sorted(numbers)[len(numbers) // 2])
    for seed in range(4):
        numbers = np.random.default_rng(seed).permutation(100)[:21].tolist()
        assert counted(ops.ones(1), 400 + seed).item() == 400 + seed
        assert median(ops.ones(1), numbers).item() == np.median(numbers)
    assert max(len(each.variables.symbols.lines) for each in traces(counted)) == MOST_GUARDS + 1
    assert max(len(each.variables.symbols.lines) for each in traces(median)) <= MOST_RELATIONS + 2 * 21


@pytest.mark.parametrize("step", [lambda r: r * r * 0.5 + r * 0.1 + 0.3, lambda r: r * 0.999])
def test_a_float_that_a_long_loop_computes(step):
    def function(x, rate):
        rate = rate / len(x)
        for _ in range(1500):
            rate = step(rate)
        return x * rate

    compiled = ms.jit(function)
    for length in LENGTHS:
        assert_close(compiled(ops.ones(length), length / 7), function(ops.ones(length), length / 7), 1e-6)
