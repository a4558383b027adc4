"""Fourier transforms and their windows, against SciPy."""

import dataclasses

import numpy as np
import pytest
from op_table import Case, assert_close, between, brief_table
from scipy import fft, signal

from sporo import Tensor, _native, ops


def parts(z):
    return np.stack([z.real, z.imag], -1)


def transform(name, *arguments):
    """Of a complex signal where it takes one, and with a complex result as its two parts."""
    takes_real = name.startswith(("r", "ih"))

    def ours(x, y):
        result = getattr(ops, name)(x + y if takes_real else ops.Complex()(x, y), *arguments)
        return ops.view_as_real(result) if result.dtype.is_complex else result

    def theirs(x, y):
        result = getattr(fft, name)(x + y if takes_real else x + 1j * y, *arguments)
        return parts(result) if result.dtype.kind == "c" else result

    return Case(f"{name}{arguments}", ours, [(2, 3), (2, 3)], theirs)


def spectrogram(x, window):
    frames = np.lib.stride_tricks.sliding_window_view(np.pad(x, 2, "reflect"), 4)[::3]
    return parts(np.fft.rfft(frames * np.pad(window, (0, 1)), norm="ortho").T)


KINDS = ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"]

# Gradients pass through complex values between real ends. Halves have no complex type, so these skip that check.
CASES = [
    *[transform(name) for name in KINDS],
    *[transform(name, 5, 0, "ortho") for name in KINDS],
    *[transform(name + "2") for name in KINDS],
    *[transform(name + "n", (2, 3), (1, 0), "forward") for name in KINDS],
    Case("stft", lambda x, w: ops.stft(x, 4, 3, 3, w, normalized=True), [(7,), between(0, 1, 3)], spectrogram),
    Case("fftshift", ops.fftshift, [(2, 3)], np.fft.fftshift),
    Case("ifftshift", lambda x: ops.ifftshift(x, 1), [(2, 3)], lambda x: np.fft.ifftshift(x, 1)),
]
test_brief_table = brief_table([dataclasses.replace(case, has_halves=False) for case in CASES])


@pytest.mark.parametrize("length", [0, 1, 6, 7])
@pytest.mark.parametrize("periodic", [True, False])
def test_windows(length, periodic):
    for name, setting in [("bartlett", ()), ("blackman", ()), ("hamming", ()), ("hann", ()), ("kaiser", (12.0,))]:
        want = getattr(signal.windows, name)(length, *setting, sym=not periodic)
        assert_close(getattr(ops, f"{name}_window")(length, periodic), want)


def test_frequencies():
    assert ops.fftfreq(4, 0.5).tolist() == [0, 0.5, -1, -0.5]
    assert ops.rfftfreq(4, 0.5).tolist() == [0, 0.5, 1]


@pytest.mark.parametrize(
    ("length", "lines"),
    [(64, 3), (101, 3), (300, 3), (1224, 3), (1224, 9), (4096, 17), (3757, 16), (798, 8), (970, 40)],
)
@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "ihfft", "irfft", "hfft"])
def test_long_transforms_in_single_precision(name, length, lines):
    x = np.random.default_rng(length).standard_normal((length, lines)).astype(np.float32)
    x = x if name in ("rfft", "ihfft") else x + 1j * x[::-1]
    want = getattr(np.fft, name)(x.astype(np.promote_types(x.dtype, np.float64)), axis=0)
    np.testing.assert_allclose(getattr(ops, name)(Tensor(x), dim=0), want, atol=2e-6 * abs(want).max())


@pytest.mark.parametrize("name", ["fft", "rfft", "irfft", "hfft"])
@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((530, 600), 1),
        ((530, 601), 1),
        ((530, 608), 1),
        ((2, 608, 270), 1),
        ((40, 4100, 3), 1),
        ((3, 101, 2), 1),
        ((600, 0), 0),
    ],
)
def test_many_long_lines_on_any_count_of_threads(name, shape, axis):
    x, before, found = np.random.default_rng(0).standard_normal(shape), _native.thread_count(), []
    try:
        for count in (1, 2):
            _native.set_thread_count(count)
            found.append(getattr(ops, name)(Tensor(x), dim=axis).asnumpy())
    finally:
        _native.set_thread_count(before)
    np.testing.assert_array_equal(*found)
    np.testing.assert_allclose(found[0], getattr(np.fft, name)(x, axis=axis), atol=1e-11)


@pytest.mark.parametrize("mode", ["reflect", "constant", "edge", "symmetric"])
@pytest.mark.parametrize(("length", "size", "hop"), [(103, 20, 8), (50, 7, 3), (41, 8, 12), (3, 16, 4), (8, 16, 2)])
def test_the_frames_of_a_spectrogram(length, size, hop, mode):
    x = np.random.default_rng(0).standard_normal((2, length))
    padded = np.pad(x, [(0, 0), (size // 2, size // 2)], mode)
    frames = np.lib.stride_tricks.sliding_window_view(padded, size, 1)[:, ::hop]
    assert_close(ops.stft(Tensor(x), size, hop, pad_mode=mode, return_complex=True), np.fft.rfft(frames).mT)
