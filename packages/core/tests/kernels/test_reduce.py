from functools import partial

import ml_dtypes  # noqa: F401  (it tells NumPy the name bfloat16)
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from kernel_tools import assert_same, on_each_instruction_set, quick, run, seeds, span, strided

from sporo import _native

CASES = [
    *((operation, dtype) for operation in ("sum", "prod", "max", "min") for dtype in ("float32", "float64", "int64")),
    ("max", "bool"),
    ("min", "bool"),
]


def reduce(operation, x, axes):
    shape = [size for axis, size in enumerate(x.shape) if axis not in axes]
    return on_each_instruction_set(
        lambda: _native.reduce(operation, x.dtype.name, x.shape, axes), [x], (shape, x.dtype)
    )


@quick(300)
@given(
    seeds, st.sampled_from(CASES), st.lists(st.tuples(st.sampled_from([1, 2, 3, 7, 0, 37]), st.booleans()), max_size=4)
)
@example(0, ("sum", "float32"), [(40_001, True)])
@example(0, ("sum", "float32"), [(9_001, True), (6, False)])
@example(0, ("sum", "int64"), [(2, False), (301, True), (1100, False)])
@example(0, ("max", "float32"), [(9, True), (5, False), (3001, True)])
@example(0, ("min", "bool"), [(300, False), (200, True)])
@example(0, ("sum", "float32"), [(3, False), (16, True), (1100, False)])
def test_reduce(seed, case, layout):
    (operation, dtype), rng = case, np.random.default_rng(seed)
    shape, axes = [size for size, _ in layout], tuple(axis for axis, (_, reduced) in enumerate(layout) if reduced)
    if "float" in dtype:
        x = rng.normal(1 if operation == "prod" else 0, 0.003, shape).astype(dtype)
        x[rng.random(shape) < 0.3 / max(x.size, 1)] = np.nan
    else:
        x = (
            rng.integers(-(2**63), 2**63, shape) | 1
            if dtype == "int64"
            else (rng.random(shape) < 0.01) ^ (operation == "min")
        )
    x = np.asarray(x)
    if operation in ("max", "min") and any(shape[axis] == 0 for axis in axes):
        return
    expected = np.asarray(getattr(np, operation)(x.astype(float) if "float" in dtype else x, axes))
    for actual in reduce(operation, x, axes):
        if "float" in dtype and operation in ("sum", "prod"):
            tolerance = 1e-6 if dtype == "float32" else 1e-12
            np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)
        else:
            assert_same(actual, expected.astype(dtype))


NARROW = ["bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "float16"]


@quick(200)
@given(
    seeds,
    st.sampled_from(["sum", "prod", "max", "min"]),
    st.sampled_from(NARROW),
    st.lists(st.tuples(st.sampled_from([1, 2, 3, 7, 37, 0]), st.booleans()), max_size=4),
    st.booleans(),
)
@example(0, "sum", "uint8", [(40_001, True)], True)
@example(0, "max", "int8", [(9_001, False), (3, True)], False)
@example(0, "min", "int16", [(2, False), (301, True), (1100, False)], False)
@example(0, "sum", "float16", [(5000, False), (1, True)], True)
def test_reduce_of_a_narrow_type(seed, operation, dtype, layout, stays_wide):
    shape, axes = [size for size, _ in layout], tuple(axis for axis, (_, reduced) in enumerate(layout) if reduced)
    if operation in ("max", "min") and any(shape[axis] == 0 for axis in axes):
        return
    rng, wide = np.random.default_rng(seed), np.float32 if dtype == "float16" else np.int64
    x = rng.choice([-1, 1], shape) if dtype == "float16" else rng.integers(0, 2 if dtype == "bool" else 2**32, shape)
    x = np.asarray(x).astype(dtype)
    expected = np.asarray(getattr(np, operation)(x.astype(wide), axes)).astype(wide if stays_wide else dtype)
    plan = partial(_native.reduce, operation, dtype, shape, axes, stays_wide)
    for actual in on_each_instruction_set(plan, [x], (expected.shape, expected.dtype)):
        assert_same(actual, expected)


@pytest.mark.parametrize("shape, axis", [((6_000_000,), 0), ((2_000_000, 3), 0), ((3, 2_000_000), 1)])
def test_a_long_sum_does_not_drift(shape, axis):
    for actual in reduce("sum", np.full(shape, 0.7, np.float32), [axis]):
        np.testing.assert_allclose(actual, float(np.float32(0.7)) * shape[axis], rtol=2e-7)


def test_empty_axes():
    empty = np.zeros((2, 0), bool)
    assert reduce("max", empty, [1])[0].tolist() == [False, False]
    assert reduce("min", empty, [1])[0].tolist() == [True, True]
    with pytest.raises(ValueError, match="empty axis"):
        _native.reduce("max", "float32", (2, 0), [1])
    with pytest.raises(ValueError, match="empty axis"):
        _native.arg_reduce("max", "float32", 2, 0, 1)


@quick(100)
@given(
    seeds,
    st.sampled_from(["max", "min"]),
    st.sampled_from(["float32", "float64", "int64", *NARROW]),
    st.tuples(st.integers(0, 20), st.integers(1, 90), st.sampled_from([1, 3, 0, 150])),
)
@example(1, "max", "float32", (2, 40_001, 1))
@example(2, "min", "int32", (1, 17_000, 130))
@example(3, "max", "float16", (2, 300, 1100))
@example(4, "max", "float32", (30, 1001, 3))
@example(5, "min", "float64", (30, 257, 7))
@example(6, "min", "int32", (3, 20_003, 2))
def test_arg_reduce_finds_the_first(seed, operation, dtype, shape):
    rng = np.random.default_rng(seed)
    x = rng.integers(-shape[1] // 3, shape[1] // 3 + 1, shape).astype(dtype)
    if "float" in dtype:
        x[rng.random(shape) < 0.5 / shape[1]] = rng.choice([np.nan, np.inf, -np.inf])
    expected = getattr(np, f"arg{operation}")(x, 1)
    assert_same(run(_native.arg_reduce(operation, dtype, *shape), [x], (shape[::2], np.int64)), expected)
    plan = partial(_native.arg_reduce, operation, dtype, *shape, True)
    for values, positions in on_each_instruction_set(plan, [x], (shape[::2], dtype), (shape[::2], np.int64)):
        assert_same(positions, expected)
        assert_same(values, getattr(np, operation)(x, 1))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("odd", [np.nan, np.inf, -np.inf, 9, -9])
def test_an_extreme_is_found_at_every_place_of_a_row(odd, dtype):
    for size in [*range(1, 70), 131]:
        x = np.random.default_rng(size).uniform(-1, 1, (size, size)).astype(dtype)
        np.fill_diagonal(x, odd)
        for operation in ("max", "min"):
            for actual in reduce(operation, x, [1]):
                assert_same(actual, getattr(x, operation)(1))


TERMS = {"square": np.square, "magnitude": np.abs, "exponential": np.exp, "number": np.nan_to_num}


@quick(150)
@given(
    seeds,
    st.sampled_from(list(TERMS)),
    st.sampled_from(["float32", "float64", "int8", "uint8", "float16", "bfloat16"]),
    st.tuples(*[st.sampled_from([1, 2, 5, 37, 70, 0])] * 3),
    st.sampled_from([(1,), (2,), (0, 1), (0, 2), (0, 1, 2), ()]),
    st.booleans(),
)
@example(0, "square", "float32", (2, 40_001, 1), (1,), True)
@example(0, "square", "int8", (2, 301, 1025), (1,), True)
@example(0, "exponential", "float64", (9000, 3, 1), (1,), True)
def test_sum_terms(seed, term, dtype, shape, axes, has_centres):
    rng, has_centres = np.random.default_rng(seed), term == "exponential" or (term == "square" and has_centres)
    axes = (0,) if has_centres and axes == (0, 2) else axes
    wide, tolerance = (np.float64, 1e-13) if dtype == "float64" else (np.float32, 2e-6)
    x = rng.uniform(0 if dtype == "uint8" else -4, 4, shape).astype(dtype)
    if "float" in dtype:
        x[rng.random(shape) < 0.5 / max(x.size, 1)] = np.nan
    centres = rng.integers(-2, 2, x.sum(axes, keepdims=True).shape).astype(wide) * has_centres
    expected = TERMS[term]((x.astype(wide) - centres).astype(np.float64)).sum(axes, keepdims=True)
    plan = partial(_native.sum_terms, term, dtype, shape, axes, has_centres)
    for actual in on_each_instruction_set(plan, [x, centres][: 1 + has_centres], (expected.shape, wide)):
        np.testing.assert_allclose(actual, expected, tolerance, tolerance)


@pytest.mark.parametrize("shape", [(3, 1, 1), (3, 17, 1), (2, 100, 1), (1, 40_001, 1), (2, 300, 5), (1, 9, 1100)])
@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_a_sum_of_halves_is_exact_for_small_integers(shape, dtype):
    x = np.random.default_rng(0).integers(-9, 99, shape)
    plan = partial(_native.reduce, "sum", dtype, shape, [1], True)
    for actual in on_each_instruction_set(plan, [x.astype(dtype)], (shape[::2], np.float32)):
        np.testing.assert_array_equal(actual, x.sum(1))


@pytest.mark.parametrize("dtype", ["int32", "int64", "uint8"])
def test_the_extreme_of_a_row_of_integers_is_found_in_every_place(dtype):
    for size in (7, 16, 17, 33, 67, 140):
        x = (50 + 40 * np.eye(size) - 40 * np.eye(size)[::-1] * (size % 2 == 0)).astype(dtype)
        for operation in ("max", "min"):
            for actual in reduce(operation, x, (1,)):
                assert_same(actual, getattr(x, operation)(1))


@quick(400)
@given(
    seeds,
    st.sampled_from(["sum", "max", "square", "exponential", "position"]),
    st.sampled_from(["float32", "float32", "bfloat16", "float16", "float64", "int8"]),
    st.lists(st.sampled_from([1, 2, 3, 19, 70, 301, 1089]), min_size=1, max_size=4).filter(lambda s: np.prod(s) < 4e5),
)
def test_a_part_of_a_buffer_gives_the_bits_of_its_copy(seed, kind, dtype, shape):
    rng, strides, reach = np.random.default_rng(seed), [], 1
    for size in reversed(shape):
        reach = reach * int(rng.choice([1, 1, 1, 1, 2])) + int(rng.choice([0, 0, 3]) * bool(strides))
        strides.insert(0, reach * (rng.random() > 0.05))
        reach *= size
    buffer = (rng.standard_normal(5 + span(shape, strides)) * (9 if dtype == "int8" else 1)).astype(dtype)
    dense, axis = np.ascontiguousarray(strided(buffer, shape, strides, 5)), int(rng.integers(len(shape)))
    axes = [at for at in range(len(shape)) if at == axis or (kind in ("sum", "max", "square") and rng.random() < 0.4)]
    kept, wide = [size for at, size in enumerate(shape) if at not in axes], "f8" if dtype == "float64" else "f4"
    centres = [rng.standard_normal(kept).astype(wide)] * (kind == "exponential")
    if kind == "position":
        sizes = int(np.prod(shape[:axis])), shape[axis], int(np.prod(shape[axis + 1 :]))
        plan, out = partial(_native.arg_reduce, "min", dtype, *sizes, False), (kept, "i8")
    elif kind in ("sum", "max"):
        plan, out = partial(_native.reduce, kind, dtype, shape, axes, False), (kept, dtype)
    else:
        plan, out = partial(_native.sum_terms, kind, dtype, shape, axes, bool(centres)), (kept, wide)
    expected = list(on_each_instruction_set(plan, [dense, *centres], out))
    found = on_each_instruction_set(partial(plan, (shape, 5, strides)), [buffer, *centres], out)
    assert [each.tobytes() for each in found] == [each.tobytes() for each in expected]


def test_a_part_must_fit_the_shape_and_the_buffer():
    with pytest.raises(ValueError, match="does not fit the shape"):
        _native.reduce("sum", "float32", (2, 3), (0,), False, ((2, 4), 0, (4, 1)))
    with pytest.raises(ValueError, match="32 are needed"):
        run(_native.reduce("sum", "float32", (2, 3), (0,), False, ((2, 3), 1, (4, 1))), [np.ones(7, "f4")], (3, "f4"))
