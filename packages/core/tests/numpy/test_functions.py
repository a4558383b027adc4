"""`sporo.numpy` against NumPy: each row calls the function of one name in both."""

import warnings

import numpy as np
import pytest
import scipy.integrate
from hypothesis import given, settings
from hypothesis import strategies as st
from op_table import Case, assert_close, between, compiled, finite_differences, listed, normal

import sporo as ms
import sporo.numpy as mnp
from sporo import Tensor

V, W, M, X = normal(4), normal(3, seed=1), normal(2, 3), normal(2, 3, 2)
SHARES, RISING, INTS = between(0.1, 0.9, 2, 3), np.array([0.0, 1, 3, 7]), np.int32([3, 1, 3, 0, 6, 4])
HOLES = np.array([[1, np.nan, 3], [0.5, 2, -1]])
READS_VALUES = {"argwhere", "bincount", "unique", "setdiff1d", "intersect1d"}
ELSEWHERE = {
    "norm": np.linalg.norm,
    "multi_dot": np.linalg.multi_dot,
    "sometrue": np.any,
    "trapz": scipy.integrate.trapezoid,
}
ELSEWHERE |= {
    "in1d": lambda *x: np.isin(*x).ravel(),
    "asfarray": np.asarray,
    "empty": np.zeros,
    "empty_like": np.zeros_like,
}


def rows(names, *args, **kwargs):
    return [(name, args, kwargs) for name in names.split()]


ROWS = [
    *rows("abs absolute fabs arcsinh arctan cbrt ceil cos cosh deg2rad exp exp2 expm1 fix floor negative positive", M),
    *rows("rad2deg radians reciprocal rint sign signbit sin sinh square tan tanh trunc logical_not asfarray", M),
    *rows("arccos arcsin arctanh log log10 log1p log2 sqrt", SHARES),
    *rows("arccosh", SHARES + 1),
    *rows("isfinite isinf isnan isposinf isneginf", [1.0, np.inf, -np.inf, np.nan]),
    *rows("add subtract multiply divide true_divide arctan2 copysign heaviside hypot logaddexp logaddexp2", M, W),
    *rows(
        "maximum minimum floor_divide mod remainder fmod divmod isclose array_equal array_equiv inner dot matmul", M, W
    ),
    *rows("equal not_equal less less_equal greater greater_equal logical_and logical_or logical_xor", INTS, 3),
    *rows("bitwise_and bitwise_or bitwise_xor gcd lcm copysign", INTS, -6),
    *rows("bitwise_not invert bincount argwhere count_nonzero sum cumprod nanmax nansum", INTS),
    *rows("reciprocal", INTS[:2]),
    *rows("power float_power", SHARES, W),
    *rows("array_equal", HOLES, HOLES, True),
    *rows("array_equiv", [1, 2], [[1, 2], [1, 2]]),
    *rows("clip", M, -0.5, [0.1, 0.2, 0.3]),
    *rows("unwrap", V * 9),
    *rows("unwrap", M * 9, 5.0, 0),
    *rows("select", [M > 0.5, M > 0], [M, SHARES], 7),
    *rows("piecewise", V, [V > 0, V > 1], [lambda x: x * x, 2.0, lambda x: -x]),
    *rows("ravel transpose flip flipud fliplr rot90 diag diagflat diagonal tril triu trace zeros_like ones_like", M),
    *rows("empty_like size sum mean var std amax amin max min ptp argmax argmin sometrue cumsum cumprod average", M),
    *rows("cov corrcoef norm diff ediff1d trapz gradient histogram histogram_bin_edges", M),
    *rows("sum mean var std amax amin ptp argmax cumsum cumprod flip size", X, 1),
    *rows("nansum nanmean nanvar nanstd nanmax nanmin nancumsum", HOLES, 1),
    *rows("nanvar nanstd", HOLES, ddof=1, keepdims=True),
    *rows("atleast_1d atleast_2d atleast_3d broadcast_arrays", W, 2.0),
    *rows("diag tril vander polyder polyint", V),
    *rows("hstack vstack dstack column_stack", (W, W * 2)),
    *rows("squeeze", M[None]),
    *rows("expand_dims", M, (3, 0)),
    *rows("swapaxes moveaxis rollaxis", X, 0, 2),
    *rows("rollaxis", X, -1),
    *rows("broadcast_to", W, (2, 3)),
    *rows("append kron outer", M, W),
    *rows("array_split", V, 3),
    *rows("hsplit vsplit dsplit", X, [1]),
    *rows("repeat", M, [2, 0, 1], 1),
    *rows("take", M, [[0, 4], [1, 9]], 1, mode="clip"),
    *rows("take", M, [-8, 7], mode="wrap"),
    *rows("take_along_axis", M, np.int32([[2, 0]]), 1),
    *rows("choose", [0, 3, -1], [W, M], mode="wrap"),
    *rows("ravel_multi_index", ([0, 1, 9], [2, 0, 1]), (2, 3), "clip", "F"),
    *rows("unravel_index", INTS, (2, 4)),
    *rows("unravel_index", INTS, (2, 4), "F"),
    *rows("apply_along_axis", lambda x: x[:, None] * x[:2], 1, X),
    *rows("apply_over_axes", lambda x, axis: x.sum(axis), X, [0, -1]),
    *[("pad", (M, ((1, 2), (4, 0)), mode), {}) for mode in ("constant", "edge", "wrap", "reflect", "symmetric")],
    *[("pad", (M, 2, mode), {"stat_length": (2, 1)}) for mode in ("maximum", "minimum", "mean", "median")],
    *[("pad", (W, (7, 2), mode), {"reflect_type": "odd"}) for mode in ("reflect", "symmetric")],
    *rows("pad", M, (2, 1), "linear_ramp", end_values=(3, -1)),
    *rows("pad", INTS, 1, "mean"),
    *rows("pad", M, 1, constant_values=((1, 2), (3, 4))),
    *rows("full_like", M, 2.5, shape=(3,)),
    *rows("empty identity tri diag_indices tril_indices triu_indices bartlett blackman hamming hanning", 4),
    *rows("tril_indices_from triu_indices_from", M, 1),
    *rows("vander", W, 4, True),
    *rows("logspace geomspace", [1.0, 2.0], 4.0, 3, False, axis=1),
    *rows("meshgrid", V, W),
    *rows("meshgrid", V, W, V, sparse=True),
    *rows("indices", (2, 3), sparse=True),
    *rows("ix_", [0, 1], [True, False, True]),
    *rows("isscalar", 3.0),
    *rows("average", M, 1, SHARES[0], True),
    *rows("cov", M.T, SHARES.T, False, True),
    *rows("searchsorted", RISING, [3, -1, 8], "right"),
    *rows("digitize", [1, 2, 7], RISING, True),
    *rows("digitize", [1, 2, 7, 9], RISING[::-1]),
    *rows("histogram", INTS, [0, 1, 4], weights=between(1, 2, 6), density=True),
    *rows("histogram2d", RISING, RISING[::-1], [2, [0, 2, 9]]),
    *rows("histogramdd", np.stack([RISING, -RISING], 1), 2, [(0, 4), None], density=True),
    *rows("isin in1d setdiff1d intersect1d", INTS, [[6, 3], [5, 3]]),
    *rows("intersect1d", INTS, [6, 3, 3], False, True),
    *rows("unique", np.sort(INTS), return_inverse=True),
    *rows("multi_dot", [W, M.T, M, M.T]),
    *rows("cross", M, W),
    *rows("cross", M, X[0].T, axis=0),
    *rows("cross", M.T, W),
    *[
        (name, (*pair, mode), {})
        for name in ("convolve", "correlate")
        for mode in ("full", "same", "valid")
        for pair in ((V, V[:2]), (V[:2], V), (V, V * 2), (INTS[:3], INTS))
    ],
    *rows("polyadd polysub polymul polyval", V, W),
    *rows("polyint", W, 2, [1, 2]),
    *rows("ediff1d", V, [1.0, 2.0], 3.0),
    *rows("gradient", V, RISING, edge_order=2),
    *rows("gradient", M, 2.0, axis=1),
    *rows("interp", [-1, 0, 0.5, 4, 7, 9], RISING, V, 5.0),
]


def as_tensors(value, dtype):
    if isinstance(value, np.ndarray):
        return Tensor(value, dtype if value.dtype == np.float64 else None)
    return type(value)(as_tensors(each, dtype) for each in value) if isinstance(value, tuple | list) else value


def flat(result):
    return [leaf for each in result for leaf in flat(each)] if isinstance(result, tuple | list) else [result]


def expected(name, args, kwargs):
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        return flat((ELSEWHERE.get(name) or getattr(np, name))(*args, **kwargs))


@pytest.mark.parametrize(("name", "args", "kwargs"), ROWS, ids=[row[0] for row in ROWS])
def test_values(name, args, kwargs):
    got = flat(getattr(mnp, name)(*as_tensors(args, ms.float32), **kwargs))
    assert_close(got, expected(name, args, kwargs), 2e-5)
    assert ms.float64 not in [getattr(each, "dtype", None) for each in got]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "args", "kwargs"), ROWS, ids=[row[0] for row in ROWS])
def test_gradient_and_replay(name, args, kwargs):
    if name in READS_VALUES | {"ix_"} or not isinstance(args[0], np.ndarray):
        pytest.skip("no tensor to trace")

    def call(x):
        return [
            each
            for each in flat(getattr(mnp, name)(x, *as_tensors(args[1:], ms.float64), **kwargs))
            if ms.is_tensor(each)
        ]

    case = Case(name, call, [args[0]], None)
    assert_close(compiled(call, *case.tensors()), call(*case.tensors()))
    if case.has_gradient and not name.startswith(("hist", "asfarray")):
        assert_close(
            case.gradients(*case.tensors(ms.float64)), listed(finite_differences(case.scalar, case.arrays(), 0))
        )


def test_every_function_has_a_row():
    elsewhere = "arange array asarray concatenate eye full linspace ones reshape roll split stack tensordot tile where"
    below = "zeros array_str promote_types result_type rand randint randn"
    names = {name for name in mnp.__all__ if callable(getattr(mnp, name))}
    assert names - {row[0] for row in ROWS} == {*elsewhere.split(), *below.split()}


def test_grids_types_and_draws():
    assert_close(mnp.mgrid[0:2, 0:1:3j], np.mgrid[0:2, 0:1:3j])
    assert_close(mnp.ogrid[0:2, 1:7:2], list(np.ogrid[0:2, 1:7:2]))
    assert mnp.add([1], 2, dtype=float).dtype is mnp.promote_types("int64", float) is ms.float32
    assert mnp.result_type(np.int8, [1]) is ms.int32
    assert (mnp.unique([3, 1, 3]).tolist(), mnp.mean([1, 2]).item()) == ([3, 1], 1)  # unlike NumPy's
    assert mnp.array_str([1, 2]) == "[1 2]"
    ms.set_seed(0)
    assert set(mnp.randint(2, shape=50).tolist()) == {0, 1}
    assert_close([mnp.rand(4000).mean(), mnp.randn(4000).std()], [0.5, 1], 0.03)


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.lists(st.floats(-1e6, 1e6), min_size=1, max_size=6), st.integers(1, 7))
def test_a_histogram_counts_every_value(values, bins):
    assert mnp.histogram(Tensor(values, ms.float64), bins)[0].sum().item() == len(values)


def test_an_error_names_the_call():
    with pytest.raises(ValueError, match=r"multiply: .*\(2,\).*\(3,\)"):
        mnp.multiply([1, 2], [1, 2, 3])


@pytest.mark.parametrize("mode", ["edge", "mean", "maximum", "linear_ramp"])
def test_an_empty_axis_has_nothing_to_pad_from(mode):
    with pytest.raises(ValueError, match="is empty"):
        mnp.pad(mnp.zeros(0), 1, mode)
