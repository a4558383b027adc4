import math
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
    "at_least": lambda x, low: np.where(x < low, low, x),
    "at_most": lambda x, high: np.where(high < x, high, x),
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
    "copysign": lambda x, y: np.copysign(x, np.where(np.isnan(y), 1, y)),
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "floor": np.floor,
    "ceil": np.ceil,
    "round": np.rint,
    "trunc": np.trunc,
}
EXACT_INTEGER = {
    "gcd": np.gcd,
    "bit_and": np.bitwise_and,
    "bit_or": np.bitwise_or,
    "bit_xor": np.bitwise_xor,
    "shift_left": np.left_shift,
    "shift_right": np.right_shift,
}
FUNCTIONS = {
    **{name: getattr(np, name) for name in ["exp", "expm1", "log", "log1p", "log2", "log10", "pow", "atan2", "hypot"]},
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


def assert_same_signs(actual, expected):
    is_number = ~np.isnan(expected)
    assert_same(np.signbit(actual[is_number]), np.signbit(expected[is_number]))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("operation", ["neg", "abs", *EXACT_FLOAT, *DIVISIONS])
def test_exact_operations_on_any_numbers_and_the_signs_of_their_zeros(operation, dtype):
    function = (EXACT | EXACT_FLOAT | DIVISIONS)[operation]
    operands = sweep(dtype, arity(function))
    for actual in apply(operation, *operands):
        assert_same(actual, function(*operands))
        assert_same_signs(actual, function(*operands))


def sweep(dtype, count, size=8000):
    """Operands that pair all special values, and then numbers of every size, and many where functions bend."""
    rng, operands = np.random.default_rng(0), []
    for special in special_operands(dtype, count):
        any_bits = rng.integers(0, 256, size * np.dtype(dtype).itemsize, np.uint8).view(dtype)
        near_one = 1 + rng.choice([-1, 1], size) * np.exp(rng.uniform(-36, 0, size))
        quarter_turns = rng.integers(-700_000, 700_000, size) * (np.pi / 2)
        scales = [rng.uniform(-limit, limit, size) for limit in (1, 4, 30, 110, 750)]
        halves = rng.integers(-12, 12, size) / 2
        operands.append(np.concatenate([special, any_bits, near_one, quarter_turns, *scales, halves], dtype=dtype))
    return operands


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("operation", FUNCTIONS)
def test_functions_are_within_a_few_ulp(operation, dtype):
    function = FUNCTIONS[operation]
    operands = sweep(dtype, arity(function))
    if operation in ("erf", "erfc"):  # SciPy's have no long double form, and lose digits far out
        function = np.vectorize(getattr(math, operation))
    expected = function(*(x.astype(float if dtype == "float32" else np.longdouble) for x in operands)).astype(dtype)
    finite = np.isfinite(expected)
    for actual in apply(operation, *operands):
        assert_same(actual[~finite], expected[~finite])
        assert_same_signs(actual, expected)
        ulps = 3 if dtype == "float32" else 8 if operation == "erfc" else 4
        np.testing.assert_array_max_ulp(actual[finite], expected[finite], ulps)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_powers_and_logarithms_that_a_type_holds_are_exact(dtype):
    whole = 2 ** (np.finfo(dtype).nmant + 1)
    triples = [(base, n, base**n) for base in range(1, 400) for n in range(54) if base**n <= whole]
    bases, exponents, powers = np.array(triples, dtype).T
    twos = np.arange(np.finfo(dtype).minexp - np.finfo(dtype).nmant, np.finfo(dtype).maxexp)
    tens = bases == 10
    for operation, operands, expected in [
        ("pow", [bases, exponents], powers),
        ("pow", [-bases / 8, exponents], powers * (-1 / 8) ** exponents.astype(float)),
        ("pow", [np.array([2], dtype), twos.astype(dtype)], np.ldexp(1.0, twos)),
        ("log2", [np.ldexp(1.0, twos).astype(dtype)], twos),
        ("log10", [powers[tens]], exponents[tens]),
    ]:
        for actual in apply(operation, *operands):
            assert_same(actual, expected.astype(dtype))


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


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("operation", ["pow", "sub", "remainder"])
@pytest.mark.parametrize("number", [2, 1, 3, 0.5, -0.5, -1, -2, 1.7])
def test_a_scalar_operand_gives_the_same_bits(operation, dtype, number):
    (x,) = sweep(dtype, 1, size=50)
    array = np.full_like(x, number)
    assert_same(np.array(apply(operation, x, array[:1])), np.array(apply(operation, x, array)))
    assert_same(np.array(apply(operation, array[:1], x)), np.array(apply(operation, array, x)))


@pytest.mark.parametrize("operation", DIVISIONS)
def test_integer_division_of_every_size(operation):
    rng, bits = np.random.default_rng(0), np.repeat(np.arange(1, 63), 200)
    a, b = rng.integers(-(2**bits), 2**bits), rng.integers(-(2**bits), 2**bits) >> rng.integers(bits) | 1
    a[::2] = a[::2] // b[::2] * b[::2] + rng.integers(-1, 2, a.size // 2)  # where a rounded quotient would be wrong
    for actual in apply(operation, a, b):
        assert_same(actual, DIVISIONS[operation](a, b))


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
    x = np.concatenate([rng.uniform(-300, 300, 5000).astype(source), x])  # whole tiles with no extreme number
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


def wrapping_power(bases, exponents):
    return np.where((exponents < 0) & (bases != 1) & (bases != -1), 0, bases ** (exponents & (2**62 - 1)))


ON_INTEGERS = EXACT | EXACT_INTEGER | {"pow": wrapping_power}


@quick(400)
@given(seeds, st.sampled_from([1, 100, 129, 5000]))
def test_narrow_integers_give_what_int64_would(seed, size):
    rng = np.random.default_rng(seed)
    dtypes = rng.choice(["bool", *INTEGERS], rng.integers(1, 3))
    memories = [
        (rng.integers(-(2**40), 2**40, size) >> rng.choice([0, 37], size)).astype(rng.choice(dtypes)) for _ in "abc"
    ]
    memories.append(rng.choice([0, 3, -1, 127, 200, -40_000, 2**31, 2**40], 1))  # a scalar, which may not fit
    code, values = [("load", "int64", [i]) for i in range(4)], [np.resize(x, size).astype(np.int64) for x in memories]
    for _ in range(rng.integers(1, 7)):
        operation = rng.choice(list(ON_INTEGERS))
        arguments = rng.integers(len(code), size=arity(ON_INTEGERS[operation])).tolist()
        code.append((operation, "int64", arguments))
        values.append(ON_INTEGERS[operation](*(values[i] for i in arguments)).astype(np.int64))
        if (narrow := rng.choice(dtypes)) != "int64" and rng.random() < 0.6:
            code.append((f"as_{narrow}", "int64", [len(code) - 1]))
            values.append(values[-1].astype(narrow).astype(np.int64))
    stores = [(rng.choice(dtypes), len(code) - 1), (rng.choice(["bool", *INTEGERS]), int(rng.integers(len(code))))]
    inputs = [(i, x.dtype.name, [int(i < 3)]) for i, x in enumerate(memories)]
    loop = [size], inputs, code, [(4 + i, *store) for i, store in enumerate(stores)]
    outputs = [(size, dtype) for dtype, _ in stores]
    for actual in on_each_instruction_set(lambda: _native.elementwise(4, [loop]), memories, *outputs):
        for result, (dtype, register) in zip(actual, stores, strict=True):
            assert_same(result, values[register].astype(dtype))


@pytest.mark.parametrize("half", ["float16", "bfloat16"])
@pytest.mark.parametrize("operation", ["neg", "abs", "copysign"])
def test_the_sign_of_every_half(operation, half):
    function, x = (EXACT | EXACT_FLOAT)[operation], np.arange(2**16 - 1, dtype=np.uint16).view(half)
    code = [("load", "float32", [0]), ("load", "float32", [1]), (operation, "float32", range(arity(function)))]
    loop = [x.size], [(0, half, [1]), (1, half, [1])], code, [(2, half, 2)]
    operands = [x, np.random.default_rng(0).permutation(x)]
    for actual in on_each_instruction_set(lambda: _native.elementwise(2, [loop]), operands, (x.size, half)):
        assert_same(actual, function(*[each.astype(np.float32) for each in operands[: arity(function)]]).astype(half))


@pytest.mark.parametrize("dtype", ["uint8", "int32", "int64"])
@pytest.mark.parametrize(
    "strides", [(1, 3, 213), (0, 1, 71), (71, 1, 0), (1, 0, 0), (1301, 0, 1), (71 * 1400, 1400, 1), (0, 1, 0)], ids=str
)
@pytest.mark.parametrize("limit", [50, 2**40])
def test_large_transposed_and_broadcast_inputs(dtype, strides, limit):
    shape, rng = (3, 71, 1301), np.random.default_rng(0)
    x, y = (rng.integers(100, size=size).astype(dtype) for size in (span(shape, strides), shape))
    inputs = [(0, dtype, strides), (1, dtype, (71 * 1301, 1301, 1)), (2, "int64", (0, 0, 0))]
    code = [*(("load", "int64", [i]) for i in range(3)), ("minimum", "int64", [0, 2]), ("add", "int64", [3, 1])]
    loop = shape, inputs, code, [(3, dtype, 4)]
    for actual in on_each_instruction_set(lambda: _native.elementwise(3, [loop]), [x, y, limit], (shape, dtype)):
        assert_same(actual, np.minimum(strided(x, shape, strides), min(limit, 100)) + y)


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


@quick(200)
@given(seeds, st.sampled_from([15, 16, 17, 49, 64, 141, 1000, 9001]), st.booleans())
def test_broadcasts_and_slices_are_read_by_rows(seed, row, in_place):
    rng = np.random.default_rng(seed)
    shape = [*rng.integers(1, 4, 2).tolist(), int(rng.integers(1, 3 + 9000 // row)), row]
    strides = [[shape[1] * shape[2] * row, shape[2] * row, row, 1], *(random_strides(rng, shape) for _ in range(2))]
    memories = [normal(rng, span(shape, each)) for each in strides]
    operands = [strided(memory, shape, each).copy() for memory, each in zip(memories, strides, strict=True)]
    code, values = random_formula(rng, "float32", operands)
    stored = len(code) - 1 if rng.random() < 0.7 else int(rng.integers(len(code)))
    loop = shape, [(at, "float32", each) for at, each in enumerate(strides)], code, [(3, "float32", stored)]
    if in_place:
        _native.elementwise(3, [loop]).into(*map(borrow, memories), borrow(memories[0]))
        results = [memories[0].reshape(shape)]
    else:
        results = on_each_instruction_set(lambda: _native.elementwise(3, [loop]), memories, (shape, "float32"))
    for actual in results:
        assert_same(actual, values[stored])


@pytest.mark.parametrize("strides", [(71, 1, 0), (0, 1, 0), (1, 0, 0), (150, 2, 0), (1, 3, 0)], ids=str)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_mask_that_stands_for_whole_rows(strides, dtype):
    shape, rng = (3, 71, 131), np.random.default_rng(0)
    mask, x = rng.random(span(shape, strides)) < 0.5, normal(rng, *shape).astype(dtype)
    code = [("load", "float32", [0]), ("load", "float32", [1]), ("mul", "float32", [0, 1])]
    loop = shape, [(0, "bool", strides), (1, dtype, (71 * 131, 131, 1))], code, [(2, dtype, 2), (3, "bool", 0)]
    spread, outputs = strided(mask, shape, strides), [(shape, dtype), (shape, "bool")]
    for masked, copy in on_each_instruction_set(lambda: _native.elementwise(2, [loop]), [mask, x], *outputs):
        assert_same(masked, np.where(spread, x, np.zeros_like(x)))
        assert_same(copy, spread.copy())


@pytest.mark.parametrize("operation", ["add", "sub", "mul", "div"])
@pytest.mark.parametrize("other", ["rolled", "column", 3.0, -0.0, 0.1, 1e-40, np.inf, np.nan])
def test_arithmetic_on_every_bfloat16_rounds_once(operation, other):
    x = np.arange(2**16, dtype=np.uint16).view("bfloat16").reshape(256, 256)
    y = {"rolled": np.roll(x, 300), "column": x[:, 77:78].copy()}.get(other, other)
    stored = ("float64", [0, 0]) if y is other else ("bfloat16", [1, 0] if other == "column" else [256, 1])
    code = [("load", "float32", [0]), ("load", "float32", [1]), (operation, "float32", [0, 1])]
    loop = x.shape, [(0, "bfloat16", [256, 1]), (1, *stored)], code, [(2, "bfloat16", 2)]
    function = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide}[operation]
    with np.errstate(all="ignore"):
        expected = function(x.astype(np.float32), np.asarray(y).astype(np.float32)).astype("bfloat16")
    for actual in on_each_instruction_set(lambda: _native.elementwise(2, [loop]), [x, y], (x.shape, "bfloat16")):
        assert_same(actual, expected)
        assert_same_signs(actual.astype(np.float32), expected.astype(np.float32))


@pytest.mark.parametrize("source", ["bfloat16", "float32", "float64"])
@pytest.mark.parametrize("target", ["int16", "int32", "int64"])
def test_every_bfloat16_is_truncated_to_an_integer(source, target):
    with np.errstate(invalid="ignore"):
        x = np.arange(2**16 - 3, dtype=np.uint16).view("bfloat16").astype(source)
    code = [("load", register_type(source), [0]), ("convert", "int64", [0])]
    loop = x.shape, [(0, source, [1])], code, [(1, target, 1)]
    whole = [0 if each != each else int(min(max(each, -(2**63)), 2**63 - 1)) for each in x.tolist()]
    for actual in on_each_instruction_set(lambda: _native.elementwise(1, [loop]), [x], (x.shape, target)):
        assert_same(actual, np.array(whole).astype(target))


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


@pytest.mark.parametrize("dtype, kind", [("complex64", "float32"), ("complex128", "float64")])
@pytest.mark.parametrize("shape", [(0, 3), (1, 1), (3, 7), (61, 67)], ids=str)
@pytest.mark.parametrize("seed", range(4))
def test_complex_numbers_are_taken_apart_and_paired(dtype, kind, shape, seed):
    rng = np.random.default_rng(seed)
    strides = random_strides(rng, shape) if seed > 1 else [seed * shape[1], seed]
    memory = normal(rng, 2 * span(shape, strides)).astype(kind).view(dtype)
    code = [("load", kind, [0]), ("load_imag", kind, [0]), ("pair", kind, [1, 0])]
    loop, x = (shape, [(0, dtype, strides)], code, [(1, dtype, 2)]), strided(memory, shape, strides)
    for actual in on_each_instruction_set(lambda: _native.elementwise(1, [loop]), [memory], (shape, dtype)):
        assert_same(actual, x.imag + 1j * x.real)


def test_the_tails_of_the_incomplete_gamma_function():
    rng = np.random.default_rng(0)
    a = np.exp(rng.uniform(-5, 7, 1001))
    x = abs(a + np.sqrt(a + 1) * rng.normal(size=a.size))
    tails = np.where(x < a + 1, scipy.special.gammainc(a, x), scipy.special.gammaincc(a, x))
    for actual in apply("gamma_tail", a, x):
        np.testing.assert_allclose(actual * np.exp(a * np.log(x) - x - scipy.special.gammaln(a + 1)), tails, rtol=1e-9)
