"""Tensors from pandas' tables."""

import numpy as np
import pandas as pd
import pytest

import sporo as ms

FRAME = pd.DataFrame(
    {"count": [1, 2], "price": [0.5, 1.5], "sold": [True, False], "rooms": pd.array([3, None], "Int64")}
)


def test_mixed_number_types():
    expected = [[1, 0.5, 1, 3], [2, 1.5, 0, np.nan]]
    assert ms.Tensor(FRAME).dtype is ms.float32
    np.testing.assert_array_equal(ms.Tensor(FRAME), expected)
    np.testing.assert_array_equal(ms.Tensor(FRAME.iloc[1]), expected[1])
    np.testing.assert_array_equal(ms.tensor(FRAME.convert_dtypes(), ms.float64), expected)
    whole = ms.Tensor(FRAME[["count", "sold"]] + [2**60, False])
    assert whole.dtype is ms.int64 and whole.tolist() == [[2**60 + 1, 1], [2**60 + 2, 0]]


@pytest.mark.parametrize(
    "column", [["a", "b"], ["1", "2"], pd.to_datetime(["2020-01-01"] * 2), pd.Categorical(["a", "b"])]
)
def test_another_kind_of_column_is_named(column):
    with pytest.raises(TypeError, match="the column 'town'"):
        ms.Tensor(FRAME.assign(town=column))


def test_a_gap_is_no_integer():
    with pytest.raises((ValueError, OverflowError), match="nan"):
        ms.Tensor(FRAME, ms.int32)
