"""The Fourier kernel, against NumPy in double precision."""

import numpy as np
import pytest
from kernel_tools import on_each_instruction_set

from sporo import _native

SHAPES = [(3, n, 1) for n in (*range(1, 19), 49, 97, 360, 512)] + [(1, 30, 19), (7, 77, 5), (0, 4, 2), (300, 20, 1)]
CHIRPED = [(3, 101, 1), (2, 1366, 1), (1, 257, 19), (5, 309, 2)]  # a large prime factor takes two transforms


@pytest.mark.parametrize("is_inverse", [False, True])
@pytest.mark.parametrize("real_side", [None, "input", "output"])
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 2e-6), ("float64", 4e-15)])
def test_transforms(dtype, tolerance, real_side, is_inverse):
    rng, pairs = np.random.default_rng(0), np.result_type(dtype, np.complex64)
    for outer, length, inner in SHAPES + CHIRPED:
        bound = tolerance * length**0.5 * (2 if (outer, length, inner) in CHIRPED else 1)
        kept = length // 2 + 1
        parts = rng.standard_normal((2, outer, kept if real_side == "output" else length, inner)).astype(dtype)
        x = parts[0] if real_side == "input" else (parts[0] + 1j * parts[1]).astype(pairs)
        x[1:2, 0, 0] = np.nan  # it must reach no other line
        wide = x.astype(np.complex128)
        if real_side == "output":
            expected = np.fft.irfft(wide if is_inverse else wide.conj(), length, 1, "forward")
        else:
            expected = np.fft.ifft(wide, axis=1, norm="forward") if is_inverse else np.fft.fft(wide, axis=1)
            expected = expected[:, :kept] if real_side else expected
        options = dtype, outer, length, inner, is_inverse, real_side == "input", real_side == "output"
        result = expected.shape, dtype if real_side == "output" else pairs
        for found in on_each_instruction_set(lambda options=options: _native.fourier(*options), [x], result):
            np.testing.assert_allclose(found, expected, 0, bound, err_msg=str(options))


@pytest.mark.parametrize("length", [0, -1, 2**40])
def test_a_bad_length_is_refused(length):
    with pytest.raises(ValueError, match="length"):
        _native.fourier("float32", 1, length, 1, False, False, False)
