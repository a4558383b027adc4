from itertools import product

import ml_dtypes
import numpy as np
import pytest
import scipy.special
from hypothesis import example, given
from hypothesis import strategies as st
from kernel_tools import (
    assert_same,
    borrow,
    normal,
    on_each_instruction_set,
    quick,
    random_strides,
    run,
    seeds,
    span,
    strided,
    view,
)

from sporo import _native

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

EXACT = {
    "as_bool": lambda x: x != 0,
    "neg": np.negative,
    "abs": np.abs,
    "sign": np.sign,
    "relu": lambda x: np.maximum(x, 0),
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "relu6": lambda x: np.clip(x, 0, 6),
    "relu6_grad": lambda grad, out: np.where((out > 0) & (out < 6), grad, 0),
    "relu_grad": lambda grad, out: np.where(out > 0, grad, 0),
    "where": lambda condition, a, b: np.where(condition != 0, a, b),
}
DIVISIONS = {"floor_divide": np.floor_divide, "remainder": np.remainder, "fmod": np.fmod}
EXACT_FLOAT = {
    "div": np.divide,
    "sqrt": np.sqrt,
    "floor": np.floor,
    "ceil": np.ceil,
    "round": np.rint,
    "trunc": np.trunc,
}
EXACT_INTEGER = {
    "bit_and": np.bitwise_and,
    "bit_or": np.bitwise_or,
    "bit_xor": np.bitwise_xor,
    "shift_left": np.left_shift,
    "shift_right": np.right_shift,
}
FUNCTIONS = {
    **{name: getattr(np, name) for name in ["exp", "expm1", "log", "log1p", "log2", "log10", "pow", "atan2"]},
    **{
        prefix + name + suffix: getattr(np, prefix + name + suffix)
        for prefix, name, suffix in product(["", "a"], ["sin", "cos", "tan"], ["", "h"])
    },
    "sigmoid": scipy.special.expit,
    "erf": scipy.special.erf,
    "erfc": scipy.special.erfc,
}
INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32"]
DTYPES = ["bool", *INTEGERS, "float16", "bfloat16", "float32", "float64"]

SIZES = [
    0,
    1e-45,
    1e-39,
    1e-20,
    0.1,
    0.5,
    1,
    1.5,
    2,
    2.5,
    3,
    7,
    87.5,
    88.7,
    89,
    103,
    105,
    2**23 - 0.5,
    1e10,
    3e38,
    np.inf,
]
SPECIAL_FLOATS = [np.nan, *SIZES, *(-float(size) for size in SIZES)]
SPECIAL_INTEGERS = [0, 1, -1, 2, -2, 3, 7, -7, 63, 64, 2**31, 2**53 + 1, 2**63 - 1, -(2**63)]


def arity(function):
    return function.nin if isinstance(function, np.ufunc) else function.__code__.co_argcount


def special_operands(dtype, count):
    values = np.array(SPECIAL_INTEGERS if dtype == "int64" else SPECIAL_FLOATS, dtype)
    return [grid.ravel() for grid in np.meshgrid(*[values[:: 1 + 2 * (count > 2)]] * count)]


def plan(operation, dtype, size, strides):
    count = len(strides)
    code = [*(("load", dtype, [i]) for i in range(count)), (operation, dtype, range(count))]
    inputs = [(i, dtype, [stride]) for i, stride in enumerate(strides)]
    return _native.elementwise(count, [([size], inputs, code, [(count, dtype, count)])])


def apply(operation, *arrays):
    dtype, size = arrays[0].dtype.name, max(x.size for x in arrays)
    strides = [int(x.size == size) for x in arrays]
    return on_each_instruction_set(lambda: plan(operation, dtype, size, strides), arrays, (size, dtype))


@pytest.mark.parametrize(
    "operation, dtype",
    [
        *product(EXACT | DIVISIONS | EXACT_FLOAT, ["float32", "float64"]),
        *product(EXACT | DIVISIONS | EXACT_INTEGER, ["int64"]),
    ],
)
def test_exact_operations(operation, dtype):
    function = (EXACT | DIVISIONS | EXACT_FLOAT | EXACT_INTEGER)[operation]
    operands = special_operands(dtype, arity(function))
    if dtype == "int64" and operation in DIVISIONS:
        operands = [x[operands[1] != 0] for x in operands]
    for actual in apply(operation, *operands):
        assert_same(actual, function(*operands).astype(dtype))


@pytest.mark.parametrize("operation", ["neg", "abs", "floor", "ceil", "round", "trunc", "sqrt", "tanh", "erf", "sin"])
def test_the_sign_of_zero(operation):
    x = np.array([0.0, -0.0, 0.25, -0.25 if operation != "sqrt" else 1], np.float32)
    for actual in apply(operation, x):
        assert_same(np.signbit(actual), np.signbit((EXACT | EXACT_FLOAT | FUNCTIONS)[operation](x)))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("operation", FUNCTIONS)
def test_functions_are_within_a_few_ulp(operation, dtype):
    function, rng = FUNCTIONS[operation], np.random.default_rng(0)
    operands = []
    for special in special_operands(dtype, arity(function)):
        any_bits = rng.integers(0, 2**32, 5000, np.uint32).view(np.float32)
        operands.append(np.concatenate([special, any_bits, normal(rng, 5000), 30 * normal(rng, 2000)]).astype(dtype))
    expected = function(*(x.astype(float) for x in operands)).astype(dtype)
    finite = np.isfinite(expected)
    for actual in apply(operation, *operands):
        assert_same(actual[~finite], expected[~finite])
        if dtype == "float32":
            np.testing.assert_array_max_ulp(actual[finite], expected[finite], 3)
        else:
            np.testing.assert_allclose(actual[finite], expected[finite], rtol=1e-12, atol=1e-305)


def test_saturation_is_exact():
    x = np.array([-np.inf, -200, 200, np.inf], np.float32)
    for operation, expected in {"tanh": [-1, -1, 1, 1], "erf": [-1, -1, 1, 1], "sigmoid": [0, 0, 1, 1]}.items():
        for actual in apply(operation, x):
            assert actual.tolist() == expected


def test_integer_powers_wrap_and_vanish():
    bases, exponents = special_operands("int64", 2)
    expected = [
        pow(base, exponent, 2**64) if exponent >= 0 or abs(base) == 1 else 0
        for base, exponent in zip(bases.tolist(), exponents.tolist(), strict=True)
    ]
    for actual in apply("pow", bases, exponents):
        assert actual.view(np.uint64).tolist() == expected


@pytest.mark.parametrize("operation", ["pow", "sub", "remainder"])
def test_a_scalar_operand_gives_the_same_bits(operation):
    x, two = normal(np.random.default_rng(0), 100), np.full(100, 2, np.float32)
    assert_same(apply(operation, x, two[:1])[0], apply(operation, x, two)[0])
    assert_same(apply(operation, two[:1], x)[0], apply(operation, two, x)[0])


@pytest.mark.parametrize("operation", DIVISIONS)
def test_integer_division_by_zero(operation):
    divisors = np.ones(50_000, np.int64)
    divisors[-1] = 0
    for zero in (divisors, divisors[-1:]):
        with pytest.raises(ZeroDivisionError):
            apply(operation, divisors + 1, zero)
    assert plan(operation, "int64", 3, [1, 1]).can_fail
    assert not plan(operation, "float32", 3, [1, 1]).can_fail


def register_type(dtype):
    return "float64" if dtype == "float64" else "float32" if "float" in dtype else "int64"


def converted(x, kind):
    if kind != "int64" or "float" not in x.dtype.name:
        return x.astype(kind)
    whole = [0 if value != value else int(max(-(2**63), min(value, 2**63 - 1))) for value in x.astype(float).tolist()]
    return np.array(whole, np.int64)


@pytest.mark.parametrize("source", DTYPES)
def test_loads_conversions_and_stores(source):
    rng = np.random.default_rng(0)
    x = rng.integers(0, 2 if source == "bool" else 256, 8 * 75, np.uint8).view(source)
    x = np.concatenate([x, np.array(SPECIAL_FLOATS if "float" in source else SPECIAL_INTEGERS).astype(source)])
    for target in DTYPES:
        kind = register_type(source if target == "bool" else target)
        code = [("load", kind, [0]), ("load", register_type(source), [0]), ("convert", kind, [1])]
        loop = [x.size], [(0, source, [1])], code, [(1, target, 0), (2, target, 2)]
        outputs = [(x.size, target)] * 2
        for loaded, after_convert in on_each_instruction_set(
            lambda loop=loop: _native.elementwise(1, [loop]), [x], *outputs
        ):
            assert_same(loaded, converted(x, kind).astype(target))
            assert_same(after_convert, loaded)


@pytest.mark.parametrize("half", [np.float16, ml_dtypes.bfloat16])
def test_rounding_to_every_half(half):
    exact = np.arange(2**16, dtype=np.uint16).view(half).astype(np.float32)
    ties = ((exact[:-1].astype(float) + exact[1:]) / 2).astype(np.float32)
    x = np.concatenate([exact, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), np.float32([65519.9, 65520])])
    for actual in apply(f"as_{np.dtype(half).name}", x):
        assert_same(actual, x.astype(half).astype(np.float32))


@pytest.mark.parametrize("dtype", [name for name in INTEGERS if name != "int64"])
def test_wrapping(dtype):
    x = np.random.default_rng(0).integers(-(2**63), 2**63, 100)
    for actual in apply(f"as_{dtype}", x):
        assert_same(actual, x.astype(dtype).astype(np.int64))


def test_python_numbers_are_operands():
    code = [("load", "float32", [0]), ("load", "float32", [1]), ("mul", "float32", [0, 1])]
    kernel = _native.elementwise(2, [([3], [(0, "float64", [0]), (1, "int64", [0])], code, [(2, "float32", 2)])])
    assert view(kernel(0.5, 7), np.float32).tolist() == [3.5] * 3
    assert view(kernel(0.5, True), np.float32).tolist() == [0.5] * 3


FORMULA_PARTS = ["add", "add", "sub", "sub", "mul", "mul", "mul", "div", "sqrt", "relu", "neg", "where"]


def random_formula(rng, dtype, operands):
    """Code, and NumPy's value of each register. Most results are used once, which lets neighbours fuse."""
    code, values = [("load", dtype, [i]) for i in range(len(operands))], list(operands)
    for _ in range(rng.integers(12)):
        operation = rng.choice(FORMULA_PARTS)
        function = (EXACT | EXACT_FLOAT)[operation]
        pools = [range(len(operands)), range(len(code))[-2:], range(len(code))]
        arguments = [int(rng.choice(pools[rng.choice(3, p=[0.5, 0.4, 0.1])])) for _ in range(arity(function))]
        code.append((operation, dtype, arguments))
        values.append(function(*(values[i] for i in arguments)).astype(dtype))
    return code, values


shapes = st.lists(st.sampled_from([1, 2, 3, 6, 10, 0, 33]), max_size=3) | st.lists(
    st.integers(1, 1500), min_size=1, max_size=1
)


@quick(250)
@given(seeds, st.lists(shapes, min_size=1, max_size=3), st.sampled_from(["float32", "float32", "float64"]))
@example(1, [[700, 7, 6], [9, 1100], [3, 5, 2, 4, 300]], "float32")
@example(2, [[700, 7, 6], [9, 1100], [3, 5, 2, 4, 300]], "float32")
def test_fused_loops_match_separate_operations_bit_for_bit(seed, shapes, dtype):
    rng, loops, memories, expected = np.random.default_rng(seed), [], [], []
    for shape in shapes:
        inputs, operands = [], []
        for _ in range(4):
            strides, stored = random_strides(rng, shape), rng.choice([dtype, dtype, "float16", "int8", "float64"])
            inputs.append((len(memories), stored, strides))
            memories.append((9 * normal(rng, span(shape, strides))).astype(stored))
            operands.append(strided(memories[-1], shape, strides).astype(dtype))
        code, values = random_formula(rng, dtype, operands)
        stores = [len(code) - 1, *rng.integers(len(code), size=rng.integers(3)).tolist()]
        first = 4 * len(shapes) + len(expected)
        loops.append((shape, inputs, code, [(first + i, dtype, register) for i, register in enumerate(stores)]))
        expected += [values[register] for register in stores]
    outputs = [(value.shape, dtype) for value in expected]
    for actual in on_each_instruction_set(lambda: _native.elementwise(len(memories), loops), memories, *outputs):
        for result, value in zip(actual if len(outputs) > 1 else [actual], expected, strict=True):
            assert_same(result, np.asarray(value))


def test_every_short_chain_matches_separate_operations():
    rng = np.random.default_rng(0)
    operands = [normal(rng, 40) for _ in range(4)]
    for names in product(["add", "sub", "mul", "div"], repeat=3):
        for links in (
            ([0, 1], [4, 2], [5, 3]),
            ([0, 1], [4, 2], [3, 5]),
            ([0, 1], [2, 4], [3, 5]),
            ([0, 1], [2, 3], [4, 5]),
        ):
            code, values = [("load", "float32", [i]) for i in range(4)], list(operands)
            for name, (left, right) in zip(names, links, strict=True):
                code.append((name, "float32", [left, right]))
                values.append((EXACT | EXACT_FLOAT)[name](values[left], values[right]))
            loop = [40], [(i, "float32", [1]) for i in range(4)], code, [(4, "float32", 6)]
            assert_same(run(_native.elementwise(4, [loop]), operands, (40, np.float32)), values[-1])


@pytest.mark.parametrize(
    "formula",
    [
        ("sub", 0, ("div", ("mul", 1, 2), ("add", ("sqrt", 3), 4))),
        ("sub", 0, ("mul", 4, ("div", 1, ("add", 2, ("sqrt", 3))))),
        ("add", ("mul", 0, 1), ("mul", 2, ("mul", 3, 4))),
        ("div", 0, ("add", ("sqrt", 1), 2)),
        ("relu", ("add", 0, 1)),
    ],
    ids=str,
)
def test_long_formulas_match_separate_operations(formula):
    rng = np.random.default_rng(0)
    operands = [normal(rng, 100) for _ in range(5)]
    code, values = [("load", "float32", [i]) for i in range(5)], list(operands)

    def emit(term):
        if isinstance(term, int):
            return term
        arguments = [emit(argument) for argument in term[1:]]
        code.append((term[0], "float32", arguments))
        values.append((EXACT | EXACT_FLOAT)[term[0]](*(values[i] for i in arguments)))
        return len(code) - 1

    loop = [100], [(i, "float32", [1]) for i in range(5)], code, [(5, "float32", emit(formula))]
    for actual in on_each_instruction_set(lambda: _native.elementwise(5, [loop]), operands, (100, np.float32)):
        assert_same(actual, values[-1])


def flush(x):
    return Register(x.code, "flush", [x.number]) if isinstance(x, Register) else np.where(abs(x) < 2.0**-126, 0, x)


def momentum(p, m, v, g, a, b):
    m = flush(a * m + g)
    return p - b * m, m, a * v + b * g


def adam(p, m, v, g, a, b):
    m, v = flush(a * m + b * g), flush(b * v + a * (g * g))
    return p - a * m / (np.sqrt(v) + b), m, v


def adam_with_decay(p, m, v, g, a, b):
    m, v, p = flush(m * a + g * b), flush(g * g * a + v * b), p - p * b
    return p - m * a / (b + np.sqrt(v)), m, v


def almost_adam(slot):
    """The same steps, with another array in one place."""

    def update(p, m, v, g, a, b):
        def pick(place, usual, other):
            return other if place == slot else usual

        mean = flush(a * m + b * g)
        square = flush(b * pick(0, v, mean) + a * (g * pick(1, g, p)))
        decayed = pick(2, p, square) - b * pick(3, pick(2, p, square), g)
        return pick(4, decayed, p) - a * pick(5, mean, m) / (np.sqrt(pick(6, square, v)) + b), mean, square

    return update


class Register(np.lib.mixins.NDArrayOperatorsMixin):
    """Writes down the arithmetic that is done with it."""

    def __init__(self, code, operation, arguments):
        self.code, self.number = code, len(code)
        code.append((operation, "float32", arguments))

    def __array_ufunc__(self, ufunc, method, *arguments):
        return Register(self.code, ufunc.__name__[: 4 if ufunc is np.sqrt else 3], [x.number for x in arguments])


@pytest.mark.parametrize("update", [momentum, adam, adam_with_decay, *map(almost_adam, range(7))])
@pytest.mark.parametrize("size", [5, 64, 3001])
def test_optimizer_updates_match_separate_operations_in_place_too(update, size):
    operands = [*np.abs(normal(np.random.default_rng(size), 4, size)), *np.float32([[0.9], [0.1]])]
    for moment, fading in zip(operands[1:4], (1e-38, 5e-38, 0), strict=True):
        moment[::4] *= fading
    code, expected = [], update(*operands)
    results = update(*[Register(code, "load", [i]) for i in range(6)])
    inputs = [(i, "float32", [int(i < 4)]) for i in range(6)]
    loop = [size], inputs, code, [(6 + i, "float32", result.number) for i, result in enumerate(results)]
    actuals = on_each_instruction_set(lambda: _native.elementwise(6, [loop]), operands, *3 * [(size, np.float32)])
    _native.elementwise(6, [loop]).into(*map(borrow, operands + operands[:3]))
    for actual in [*actuals, operands[:3]]:
        assert_same(np.stack(actual), np.stack(expected))


@quick(150)
@given(seeds, st.sampled_from([1, 31, 32, 512, 1000, 40_000]), st.permutations(range(3)))
def test_outputs_may_be_any_input(seed, size, targets):
    rng = np.random.default_rng(seed)
    operands = [normal(rng, size) for _ in range(3)]
    code, values = random_formula(rng, "float32", [x.copy() for x in operands])
    stores = rng.integers(len(code), size=3).tolist()
    outputs = [(3 + i, "float32", register) for i, register in enumerate(stores)]
    kernel = _native.elementwise(3, [([size], [(i, "float32", [1]) for i in range(3)], code, outputs)])
    kernel.into(*map(borrow, operands), *(borrow(operands[target]) for target in targets))
    for target, register in zip(targets, stores, strict=True):
        assert_same(operands[target], values[register])


LOAD = ("load", "float32", [0])


@pytest.mark.parametrize(
    "code, output, message",
    [
        ([("load", "float32", [1])], (1, "float32", 0), "position of one input"),
        ([("load", "int32", [0])], (1, "int32", 0), "must use float32, float64 or int64"),
        ([LOAD, ("neg", "float32", [1])], (1, "float32", 1), "register 1 is not defined"),
        ([LOAD, ("add", "float32", [0])], (1, "float32", 1), "wrong number of arguments"),
        ([LOAD, ("neg", "int64", [0])], (1, "int64", 1), "argument of another type"),
        ([LOAD, ("bit_or", "float32", [0, 0])], (1, "float32", 1), "no operation 'bit_or' for float32"),
        ([LOAD], (1, "int32", 0), "cannot store a float32 register as int32"),
        ([LOAD], (1, "uint64", 0), "uint64"),
        ([LOAD], (0, "float32", 0), "buffer 0 is not an output"),
    ],
)
def test_bad_code_is_refused(code, output, message):
    with pytest.raises(ValueError, match=message):
        _native.elementwise(1, [([4], [(0, "float32", [1])], code, [output])])
