"""New tensors."""

import numpy as np
import pytest
from op_table import assert_close

import sporo as ms
import sporo.numpy as mnp
from sporo import Tensor, ops


@pytest.mark.parametrize(
    ("make", "want"),
    [
        (lambda: ops.zeros((2, 1)), np.zeros((2, 1), np.float32)),
        (lambda: ops.ones(2, ms.uint8), np.ones(2, np.uint8)),
        (lambda: ops.full((2,), 1), np.int64([1, 1])),
        (lambda: ops.full((2,), 1.25), np.float32([1.25, 1.25])),
        (lambda: ops.fill(ms.float16, (), 3), np.float16(3)),
        (lambda: ops.full_like(Tensor([1, 2]), 5, dtype=ms.int8), np.int8([5, 5])),
        (lambda: ops.eye(2, 3, ms.int32), np.eye(2, 3, dtype=np.int32)),
        (lambda: ops.arange(5, 0, -2), np.int64([5, 3, 1])),
        (lambda: ops.arange(1.0, step=0.25), np.float32([0, 0.25, 0.5, 0.75])),
        (lambda: ops.linspace(1, 2, 5), np.linspace(1, 2, 5, dtype=np.float32)),
        (lambda: ops.tuple_to_array((1, 2)), np.int32([1, 2])),
        (lambda: mnp.array([1, 2], ndmin=2), np.int32([[1, 2]])),
        (lambda: mnp.asarray([1.5]), np.float32([1.5])),
        (lambda: mnp.arange(3), np.int32([0, 1, 2])),
        (lambda: mnp.eye(2, 3, 1), np.eye(2, 3, 1, np.float32)),
        (lambda: mnp.full((2, 2), [1, 2]), np.int32([[1, 2], [1, 2]])),
        (lambda: mnp.linspace([0, 1], 2, 2, False, axis=1), np.float32([[0, 1], [1, 1.5]])),
    ],
)
def test_new_tensor(make, want):
    for run in (make, ms.jit(make)):
        np.testing.assert_array_equal(run().asnumpy(), want, strict=True)


def test_a_compiled_function_makes_a_new_tensor_each_call():
    make = ms.jit(lambda: Tensor([1.0, 2.0]))
    make()[0] = 9
    make()[1] = 9
    assert make().tolist() == [1, 2]


def test_new_tensors():
    assert_close(ops.logspace(0, 2, 3, 3), np.array([1, 3, 9]))
    assert repr(ops.range(Tensor(0, ms.int32), 5, 2)) == repr(Tensor([0, 2, 4], ms.int32))
    assert ops.tril_indices(2, 3).tolist() == [[0, 1, 1], [0, 0, 1]]
    assert ops.triu_indices(2, 3, 1).tolist() == [[0, 0, 1], [1, 2, 2]]
    assert ops.sequence_mask(Tensor([0, 2])).tolist() == [[False, False], [True, True]]
    assert ops.argwhere(Tensor([[0, 3]])).tolist() == [[0, 1]]
