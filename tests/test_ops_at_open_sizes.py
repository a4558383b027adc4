"""Every row of core's op tables, and its gradient, under jit with open axes."""

import numpy as np
import pytest
from op_table import assert_close, listed
from test_exported_ops import QUICK_CASES, SLOW_CASES

import sporo as ms

CASES = [case for case in QUICK_CASES + SLOW_CASES if case.compiles and case.inputs]


@pytest.mark.parametrize(
    "case", [*CASES[::16], *(pytest.param(case, marks=pytest.mark.slow) for case in CASES)], ids=str
)
@pytest.mark.filterwarnings("error::UserWarning")
def test_a_trace_with_open_axes_gives_pynatives_results(case):
    """Every axis of one size changes together."""

    def total(*tensors):
        return sum((y * y + y).sum() for y in case.results(*tensors) if y.dtype.is_floating_point)

    arrays = [each.asnumpy() for each in case.tensors()]
    for function in [case.results, *[ms.grad(total, case.floating)] * case.has_gradient]:
        for size in sorted(set(arrays[0].shape) - {0, 1}):
            compiled = ms.jit(function)
            for other in (size, 2 * size + 1, 2 * size, 2, 1, 0):
                resized = [np.resize(each, [other if n == size else n for n in each.shape]) for each in arrays]
                try:
                    want = listed(function(*map(ms.Tensor, resized)))
                except (ValueError, IndexError, RuntimeError, ZeroDivisionError):
                    continue
                got = listed(compiled(*map(ms.Tensor, resized)))
                assert_close(got, want, max(10 * case.tolerance, 1e-4))
                assert [each.dtype for each in got] == [each.dtype for each in want]
