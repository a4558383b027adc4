"""The kernel that calls a C function."""

from ctypes import CFUNCTYPE, POINTER, c_char_p, c_float, c_int, c_int64, c_void_p, cast

import numpy as np
import pytest
from kernel_tools import borrow, view

from sporo import _native

Operator = CFUNCTYPE(
    c_int, c_int, POINTER(c_void_p), POINTER(c_int), POINTER(POINTER(c_int64)), POINTER(c_char_p), c_void_p, c_void_p
)


def test_the_function_sees_its_buffers_and_cannot_spoil_the_next_call():
    seen = []

    @Operator
    def double(count, buffers, ranks, shapes, dtypes, stream, extra):
        seen.append(([shapes[i][: ranks[i]] for i in range(count)], dtypes[:count], stream, extra))
        x, out = (np.ctypeslib.as_array(cast(buffers[i], POINTER(c_float)), (6,)) for i in (0, 2))
        out[:] = 2 * x
        shapes[0][0] = ranks[1] = 99
        return 0

    kernel = _native.foreign(cast(double, c_void_p).value, ["float32", "int64", "float32"], [(2, 3), (), (6,)], 2)
    x = np.arange(6, dtype=np.float32)
    for _ in range(2):
        assert view(kernel(borrow(x), 7), np.float32).tolist() == (2 * x).tolist()
    assert seen == 2 * [([[2, 3], [], [6]], [b"float32", b"int64", b"float32"], None, None)]


def test_an_error_code_is_raised():
    failing = Operator(lambda *arguments: -3)
    kernel = _native.foreign(cast(failing, c_void_p).value, ["complex64"], [(0,)], 0)
    assert kernel.can_fail
    with pytest.raises(RuntimeError, match=r"error code -3$"):
        kernel()


@pytest.mark.parametrize(
    "arguments", [(0, ["bool"], [()], 0), (8, ["bool"], [], 0), (8, ["bool"], [()], 1), (8, ["bool"], [(-1,)], 0)]
)
def test_bad_arguments_are_refused(arguments):
    with pytest.raises(ValueError, match=r"foreign|-1"):
        _native.foreign(*arguments)
