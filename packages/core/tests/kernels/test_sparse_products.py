"""Products with a sparse matrix, whose entries come in any order."""

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from kernel_tools import assert_same, on_each_instruction_set, quick, seeds, small_integers

from sporo import _native

sizes = st.integers(1, 40)
widths = st.integers(0, 20) | st.sampled_from([32, 64, 100, 129, 255])


@quick(60)
@given(seeds, st.integers(0, 700), sizes, sizes, widths, st.booleans())
@example(0, 20_000, 3, 50, 40, True)
@example(0, 20_000, 300, 50, 40, False)
def test_both_products_are_exact_on_small_integers(seed, count, height, depth, width, is_sorted):
    rng = np.random.default_rng(seed)
    rows, columns = rng.integers(height, size=count), rng.integers(depth, size=count)
    rows = np.sort(rows) if is_sorted else rows
    values, left, right = (small_integers(rng, np.float32, *s) for s in [(count,), (height, width), (depth, width)])
    matrix = np.zeros((height, depth), np.float32)
    np.add.at(matrix, (rows, columns), values)
    for plan, operands, expected in [
        (lambda *sizes: _native.sparse_product(*sizes, is_sorted), [values, right], matrix @ right),
        (_native.sampled_product, [left, right], (left @ right.T)[rows, columns]),
    ]:
        for actual in on_each_instruction_set(
            lambda plan=plan: plan(count, height, depth, width),
            [rows, columns, *operands],
            (expected.shape, np.float32),
        ):
            assert_same(actual + 0.0, expected + 0.0)


@pytest.mark.parametrize(("row", "column"), [(2, 0), (-1, 0), (0, 3), (0, -(2**63)), (2**63 - 1, 0)])
@pytest.mark.parametrize("is_sorted", [False, True])
def test_an_entry_outside_the_matrix_is_refused(row, column, is_sorted):
    operands = [np.array([0, row]), np.array([0, column]), np.ones(2, np.float32), np.ones((3, 4), np.float32)]
    with pytest.raises(IndexError, match=f"row {row} is outside" if row else f"column {column} is outside"):
        list(
            on_each_instruction_set(
                lambda: _native.sparse_product(2, 2, 3, 4, is_sorted), operands, ((2, 4), np.float32)
            )
        )
