"""Derivatives of higher order."""

import numpy as np
from op_table import assert_close, normal

from sporo import Tensor, ops


def test_derivatives_of_higher_order(wrap):
    x, slopes = normal(3), normal(2, 3)
    value, third = wrap(lambda x: ops.derivative(ops.sin, x, 3))(Tensor(x))
    assert_close([value, third], [np.sin(x), -np.cos(x)])
    value, series = wrap(lambda x, s: ops.jet(ops.exp, x, s))(Tensor(x), Tensor(slopes))
    assert_close(series, np.exp(x) * np.stack([slopes[0], slopes[0] ** 2 + slopes[1]]))
    value, push = ops.linearize(ops.mul, (Tensor(x), Tensor(x)))
    assert_close(
        [value, push(tuple(Tensor(slopes))), push((Tensor(x), Tensor(x)))], [x * x, x * slopes.sum(0), 2 * x * x]
    )
