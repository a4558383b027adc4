"""A Python number that a tensor's type cannot hold gives the true answer or an error, never a wrapped one."""

import math
import operator

import numpy as np
import pytest

import sporo as ms
from sporo import Tensor, ops
from sporo import numpy as mnp
from sporo.common.initializer import initializer

MASK, INDEX = Tensor([True, False, False]), Tensor([0])


def written(x, index, number):
    x[index] = number
    return x


# Each puts the number first in a result of x's dtype.
STORES = {
    "where": lambda x, n: ops.where(MASK, n, x),
    "Tensor.where": lambda x, n: x.where(~MASK, n),
    "numpy.where": lambda x, n: mnp.where(MASK, n, x),
    "masked_fill": lambda x, n: x.masked_fill(MASK, n),
    "masked_fill_": lambda x, n: x.masked_fill_(MASK, n),
    "fill_": lambda x, n: x.fill_(n),
    "copy_": lambda x, n: x.copy_([n, 0, 0]),
    "set_data": lambda x, n: ms.Parameter(x).set_data([n, 0, 0]),
    "index_put": lambda x, n: x.index_put([INDEX], [n]),
    "full_like a list": lambda x, n: ops.full_like(x, [n]),
    "assign": lambda x, n: ops.assign(x, n),
    "full": lambda x, n: ops.full((2,), n, dtype=x.dtype),
    "full_like": lambda x, n: ops.full_like(x, n),
    "numpy.full_like": lambda x, n: mnp.full_like(x, n),
    "new_full": lambda x, n: x.new_full((2,), n),
    "Tensor": lambda x, n: Tensor([n, *[0] * 20], x.dtype),
    "initializer": lambda x, n: initializer(n, (2,), x.dtype) * 1,
    "arange": lambda x, n: ops.arange(n, n + 1, dtype=x.dtype),
    "linspace": lambda x, n: mnp.linspace(n, 0, 3, dtype=x.dtype),
    "item": lambda x, n: written(x, 0, n),
    "NumPy scalar": lambda x, n: written(x, 0, np.int64(n)),
    "mask": lambda x, n: written(x, MASK, n),
    "index": lambda x, n: written(x, INDEX, [n]),
    "index_fill": lambda x, n: ops.index_fill(x, 0, INDEX, n),
    "pad": lambda x, n: ops.pad(x, (1, 0), value=n),
    "numpy.pad": lambda x, n: mnp.pad(x, (1, 0), constant_values=n),
    "scatter": lambda x, n: x.scatter(0, INDEX, n),
    "tensor_scatter_update": lambda x, n: ops.tensor_scatter_update(x, INDEX[None], [n]),
    "one_hot": lambda x, n: ops.one_hot(INDEX[0], 3, n, x[0]),
    "clamp": lambda x, n: ops.clamp(x, n, n),
    "extreme": lambda x, n: (ops.maximum if n > 0 else ops.minimum)(x, n),
    "initial": lambda x, n: (ops.amax if n > 0 else ops.amin)(x, 0, True, initial=n),
}
EDGES = {ms.uint8: (0, 255), ms.int8: (-128, 127), ms.int32: (-(2**31), 2**31 - 1), ms.float16: (-65504, 65504)}


@pytest.mark.parametrize("dtype", EDGES, ids=str)
@pytest.mark.parametrize("name", STORES)
def test_a_number_is_stored_as_it_is_or_refused(name, dtype, wrap):
    (low, high), store = EDGES[dtype], wrap(STORES[name])
    for number in (low, high):
        assert store(Tensor([3, 1, 2], dtype), number)[0].item() == number
    step = 16 if dtype is ms.float16 else 1
    for number in (low - step, high + step):
        x = Tensor([3, 1, 2], dtype)
        with pytest.raises(OverflowError, match=f"{number} does not fit {dtype}"):
            store(x, number)
        assert x.tolist() == [3, 1, 2]


IN_PLACE = {  # a method, and what it makes of [3, 1, 2] and a list that holds 20
    "add_": (lambda x, numbers: x.add_(numbers), [23, 21, 22]),
    "sub_": (lambda x, numbers: x.sub_(tuple(numbers)), [-17, -19, -18]),
    "mul_": (lambda x, numbers: x.mul_(numbers), [60, 20, 40]),
    "clamp_": (lambda x, numbers: x.clamp_(min=numbers), [20, 20, 20]),
    "alpha": (lambda x, numbers: x.add_([numbers[0] // 2], alpha=2), [23, 21, 22]),
    "scatter_": (lambda x, numbers: x.scatter_(0, INDEX, numbers, reduce="multiply"), [60, 1, 2]),
    "index_add": (lambda x, numbers: x.index_add(0, INDEX, [numbers[0] // 2], alpha=2), [23, 1, 2]),
}


@pytest.mark.parametrize("name", IN_PLACE)
def test_the_numbers_of_a_list_must_fit_the_tensor_that_they_change(name, wrap):
    (change, expected), x = IN_PLACE[name], Tensor([3, 1, 2], ms.int8)
    with pytest.raises(OverflowError, match="300 does not fit Int8"):
        wrap(lambda x: change(x, [300]))(x)
    assert x.tolist() == [3, 1, 2]
    assert wrap(lambda x: change(x, [20]))(x).tolist() == expected


OPERATORS = [
    getattr(operator, name)
    for name in ["add", "sub", "mul", "floordiv", "mod", "and_", "or_", "xor", "lt", "le", "eq", "ne"]
]


@pytest.mark.parametrize("operation", [*OPERATORS, max, min], ids=lambda operation: operation.__name__)
@pytest.mark.parametrize("dtype", ["uint8", "int8", "int16", "uint32"])
def test_arithmetic_with_a_number_outside_the_type_is_true_or_refused(dtype, operation):
    rng, span = np.random.default_rng(0), np.iinfo(dtype)
    ours = {max: ops.maximum, min: ops.minimum}.get(operation, operation)
    values = [value for value in rng.integers(span.min, span.max, 30).tolist() if value]
    for number in (span.min - 1, span.min - 300, span.max + 1, 3 * span.max):
        for order in (1, -1):
            try:
                found = ours(*[Tensor(np.array(values, dtype)), number][::order])
            except OverflowError:
                continue
            assert found.tolist() == [operation(*[value, number][::order]) for value in values]


TRUE_ANSWERS = {
    "uint8 < 256": (lambda: Tensor([0, 255], ms.uint8) < 256, [True, True]),
    "uint8 != -100": (lambda: Tensor([156, 1], ms.uint8) != -100, [True, True]),
    "int16 // 32768": (lambda: Tensor([1], ms.int16) // 32768, [0]),
    "uint8 % 256": (lambda: Tensor([7], ms.uint8) % 256, [7]),
    "uint8 / 256": (lambda: Tensor([128], ms.uint8) / 256, [0.5]),
    "uint8 & -2": (lambda: Tensor([255], ms.uint8) & -2, [254]),
    "clamp": (lambda: ops.clamp(Tensor([3, 200], ms.uint8), -5, 300), [3, 200]),
    "clamp of halves": (lambda: ops.clamp(Tensor([3, -200], ms.float16), -1e6, 1e6), [3, -200]),
    "maximum": (lambda: ops.maximum(Tensor([3], ms.uint8), -5), [3]),
    "int >= 0.5": (lambda: Tensor([0, 1], ms.int32) >= 0.5, [False, True]),
    "int64 > 1.7e12": (lambda: Tensor([1_700_000_000_001, 1_700_000_000_000]) > 1.7e12, [True, False]),
    "float16 * 131072": (lambda: Tensor([0.25], ms.float16) * 131072, [32768]),
    "float16 == 0.1": (lambda: Tensor([0.1], ms.float16) == 0.1, [True]),
    "float16 < 1e-10": (lambda: Tensor([0, 1e-7], ms.float16) < 1e-10, [True, False]),
    "float16 > 1e6": (lambda: Tensor([math.inf, 65504], ms.float16) > 1e6, [True, False]),
    "a mask's -1e9": (lambda: ops.ones(3, ms.float16).masked_fill(MASK, -1e9), [-math.inf, 1, 1]),
    "uint64": (lambda: Tensor([2**64 - 1], ms.uint64), [2**64 - 1]),
}


@pytest.mark.parametrize("name", TRUE_ANSWERS)
def test_a_number_that_only_takes_part_may_be_any(name, wrap):
    compute, expected = TRUE_ANSWERS[name]
    assert wrap(compute)().tolist() == expected


@pytest.mark.parametrize("number", [math.nan, math.inf, 1e30])
def test_an_integer_tensor_takes_no_float_beyond_it(number):
    with pytest.raises(OverflowError, match="masked_fill.*Int64"):
        Tensor([1, 2, 3]).masked_fill(MASK, number)


def test_numpys_narrower_default_does_not_wrap():
    for make in (lambda: mnp.array([2**40]), lambda: mnp.arange(2**31, 2**31 + 2)):
        with pytest.raises(OverflowError, match="Int32"):
            make()


def test_a_float_that_is_an_input_of_a_program_is_checked_in_each_call():
    fill = ms.jit(lambda x, value: x.masked_fill(MASK, value))
    x = ops.zeros(3, ms.uint8)
    assert [fill(x, value)[0].item() for value in (1.0, 2.0, 3.0)] == [1, 2, 3]
    with pytest.raises(OverflowError, match="300"):
        fill(x, 300.0)
