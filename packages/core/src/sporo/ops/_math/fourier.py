"""Fourier transforms.

A length cuts the input or pads it with zeros. `norm` says which direction is divided by it: "backward" (the default),
"forward", or with "ortho" both by its root.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from sporo._core.base import check
from sporo._core.dispatch.bind import as_tensor
from sporo._core.dispatch.fusing import fused
from sporo._core.primitives import elementwise as E
from sporo._core.primitives.fourier import Fourier, HermitianFourier, RealFourier
from sporo._core.primitives.gather import Take, arange, ramp
from sporo._core.primitives.padding import Pad
from sporo._core.primitives.shape import move_axis, reshape, swap_last_axes
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Tensor
from sporo._core.tensor.dtypes import Type
from sporo._core.tensor.spec import check_room
from sporo.ops._arrays.creation import dtype_or
from sporo.ops._arrays.joining import cat, roll
from sporo.ops._arrays.padding import pad
from sporo.ops._arrays.shape import with_axes
from sporo.ops._functional.primitive import Primitive
from sporo.ops._math.complex_numbers import real, view_as_real
from sporo.ops._math.precision import real_type

__all__ = [
    "STFT", "FFTWithSize", "fft", "fft2", "fftfreq", "fftn", "fftshift", "hfft", "hfft2", "hfftn", "ifft", "ifft2",
    "ifftn", "ifftshift", "ihfft", "ihfft2", "ihfftn", "irfft", "irfft2", "irfftn", "rfft", "rfft2", "rfftfreq",
    "rfftn", "stft",
]  # fmt: skip

Each = Sequence[int] | None


def _along_last(x: Tensor, length: int, is_inverse: bool, real_side: str | None) -> Tensor:
    """`real_side` is "input" or "output". The other side then holds half of a symmetric spectrum."""
    wanted = length // 2 + 1 if real_side == "output" else length
    x = x if wanted == x.shape[-1] else pad(x, (0, wanted - x.shape[-1]))
    if real_side == "output":
        return HermitianFourier(is_inverse, length)(x)
    return (RealFourier if real_side == "input" else Fourier)(is_inverse)(x)


def transform(
    input: Tensor, s: Each, dim: Each, norm: str | None, is_inverse: bool, real_side: str | None = None
) -> Tensor:
    x, sizes = as_tensor(input), None if s is None else check.integers("the length", s, minimum=-1)
    given = range(-len(x.shape if sizes is None else sizes), 0) if dim is None else check.integers("dim", dim)
    axes = [check.axis(axis, x.ndim) for axis in given]
    if not x.ndim or not axes or len(set(axes)) < len(axes) or len(sizes or axes) != len(axes):
        raise check.error(ValueError, f"axes {dim} of shape {x.shape} must be distinct, with one length each, not {s}.")
    usual = [x.shape[axis] for axis in axes]
    usual[-1] = 2 * usual[-1] - 2 if real_side == "output" else usual[-1]
    lengths = [n if size == -1 else size for n, size in zip(usual, sizes or usual, strict=True)]
    if min(lengths) < 1:
        raise check.error(ValueError, f"the lengths must be positive, but are {lengths} for shape {x.shape}.")
    check_room([dict(zip(axes, lengths, strict=True)).get(at, n) for at, n in enumerate(x.shape)], dtypes.complex64)
    dtype = dtypes.widened(real_type(x) if real_side == "input" else dtypes.floating(x.dtype))
    x = E.cast(x, dtype if real_side == "input" else dtypes.promote(dtype, dtypes.complex64))
    steps = list(zip(axes, lengths, [*[None] * (len(axes) - 1), real_side], strict=True))
    for axis, length, side in steps if real_side == "output" else reversed(steps):
        x = move_axis(_along_last(move_axis(x, axis, x.ndim - 1), length, is_inverse, side), x.ndim - 1, axis)
    norm = check.choice("norm", norm or "backward", ("backward", "forward", "ortho"))
    power = 0.5 if norm == "ortho" else int((norm == "backward") == is_inverse)
    return x / float(math.prod(lengths)) ** power if power else x


def _one(n: int | None) -> Each:
    return None if n is None else [n]


@fused
def fft(input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Tensor:
    """The discrete Fourier transform along an axis.

    >>> ops.fft(Tensor([1.0, 1.0])).tolist()
    [(2+0j), 0j]
    """
    return transform(input, _one(n), [dim], norm, False)


@fused
def ifft(input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Tensor:
    """The inverse of `fft`."""
    return transform(input, _one(n), [dim], norm, True)


@fused
def rfft(input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Tensor:
    """`fft` of real values, without the negative frequencies."""
    return transform(input, _one(n), [dim], norm, False, "input")


@fused
def irfft(input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Tensor:
    """The inverse of `rfft`. `n` is the length of the result, by default even."""
    return transform(input, _one(n), [dim], norm, True, "output")


@fused
def hfft(input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Tensor:
    """The real `fft` of a Hermitian signal, given its first half. `n` is the length of the result, by default even."""
    return transform(input, _one(n), [dim], norm, False, "output")


@fused
def ihfft(input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Tensor:
    """The inverse of `hfft`."""
    return transform(input, _one(n), [dim], norm, True, "input")


@fused
def fft2(input: Tensor, s: Each = None, dim: Each = (-2, -1), norm: str | None = None) -> Tensor:
    """`fftn`, by default over the last two axes."""
    return fftn(input, s, dim, norm)


@fused
def fftn(input: Tensor, s: Each = None, dim: Each = None, norm: str | None = None) -> Tensor:
    """`fft` over several axes, by default all, with the lengths `s`."""
    return transform(input, s, dim, norm, False)


@fused
def ifft2(input: Tensor, s: Each = None, dim: Each = (-2, -1), norm: str | None = None) -> Tensor:
    """`ifftn`, by default over the last two axes."""
    return ifftn(input, s, dim, norm)


@fused
def ifftn(input: Tensor, s: Each = None, dim: Each = None, norm: str | None = None) -> Tensor:
    """`ifft` over several axes, by default all, with the lengths `s`."""
    return transform(input, s, dim, norm, True)


@fused
def rfft2(input: Tensor, s: Each = None, dim: Each = (-2, -1), norm: str | None = None) -> Tensor:
    """`rfftn`, by default over the last two axes."""
    return rfftn(input, s, dim, norm)


@fused
def rfftn(input: Tensor, s: Each = None, dim: Each = None, norm: str | None = None) -> Tensor:
    """`rfft` over several axes, by default all, with the lengths `s`. Only the last of them is halved."""
    return transform(input, s, dim, norm, False, "input")


@fused
def irfft2(input: Tensor, s: Each = None, dim: Each = (-2, -1), norm: str | None = None) -> Tensor:
    """`irfftn`, by default over the last two axes."""
    return irfftn(input, s, dim, norm)


@fused
def irfftn(input: Tensor, s: Each = None, dim: Each = None, norm: str | None = None) -> Tensor:
    """`irfft` over several axes, by default all, with the lengths `s`. Only the last of them is halved."""
    return transform(input, s, dim, norm, True, "output")


@fused
def hfft2(input: Tensor, s: Each = None, dim: Each = (-2, -1), norm: str | None = None) -> Tensor:
    """`hfftn`, by default over the last two axes."""
    return hfftn(input, s, dim, norm)


@fused
def hfftn(input: Tensor, s: Each = None, dim: Each = None, norm: str | None = None) -> Tensor:
    """`hfft` over several axes, by default all, with the lengths `s`. Only the last of them is halved."""
    return transform(input, s, dim, norm, False, "output")


@fused
def ihfft2(input: Tensor, s: Each = None, dim: Each = (-2, -1), norm: str | None = None) -> Tensor:
    """`ihfftn`, by default over the last two axes."""
    return ihfftn(input, s, dim, norm)


@fused
def ihfftn(input: Tensor, s: Each = None, dim: Each = None, norm: str | None = None) -> Tensor:
    """`ihfft` over several axes, by default all, with the lengths `s`. Only the last of them is halved."""
    return transform(input, s, dim, norm, True, "input")


def _shifted(input: Tensor, dim: int | Each, way: int) -> Tensor:
    x = as_tensor(input)
    axes = check.axes(dim, x.ndim)
    return roll(x, [way * (x.shape[axis] // 2) for axis in axes], axes) if axes else x


@fused
def fftshift(input: Tensor, dim: int | Each = None) -> Tensor:
    """Move frequency 0 to the middle of the axes, by default all."""
    return _shifted(input, dim, 1)


@fused
def ifftshift(input: Tensor, dim: int | Each = None) -> Tensor:
    """The inverse of `fftshift`."""
    return _shifted(input, dim, -1)


@fused
def fftfreq(n: int, d: float = 1.0, dtype: Type | None = None) -> Tensor:
    """The frequencies of `fft` for `n` samples that lie `d` apart."""
    positive = rfftfreq(n, d, dtype)
    return cat([positive[: (n + 1) // 2], rfftfreq(n, -d, dtype)[:0:-1]])


@fused
def rfftfreq(n: int, d: float = 1.0, dtype: Type | None = None) -> Tensor:
    """The frequencies of `rfft` for `n` samples that lie `d` apart."""
    n, dtype = check.integer("n", n, minimum=1), dtype_or(dtype, dtypes.float32)
    computed = dtype if dtype is dtypes.float32 else dtypes.float64
    return E.cast(ramp(0, 1 / (n * float(d)), n // 2 + 1, computed), dtype)


def _frames(x: Tensor, size: int, hop: int) -> Tensor:
    """As (..., frames, size). They are gathered in the longest pieces into which both a frame and a hop divide."""
    (*batch, length), piece = x.shape, math.gcd(size, hop)
    count, pieces = (length - size) // hop + 1, length // piece
    places = reshape(arange(count) * (hop // piece), (count, 1)) + arange(size // piece)
    whole = reshape(x[..., : pieces * piece], (*batch, pieces, piece))
    return reshape(Take(len(batch))(whole, reshape(places, (places.size,))), (*batch, count, size))


@fused
def stft(
    x: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    pad_mode: str = "REFLECT",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
) -> Tensor:
    """The transform of windowed frames of (length,) or (batch, length), as (..., frequencies, frames).

    The hop defaults to n_fft // 4. With `center`, the signal is first padded by half a frame at both ends. Unless the
    result is complex, which is the default for complex operands only, a last axis holds its two parts.
    """
    x, size = as_tensor(x), check.integer("n_fft", n_fft, minimum=1)
    hop = check.integer("hop_length", max(size // 4, 1) if hop_length is None else hop_length, minimum=1)
    width = check.integer("win_length", size if win_length is None else win_length, minimum=1)
    window = E.full((width,), 1, x.dtype) if window is None else as_tensor(window)
    if x.ndim not in (1, 2) or window.shape != (width,) or width > size or x.shape[-1] < (1 if center else size):
        raise check.error(ValueError, f"a signal {x.shape} and a window {window.shape} do not suit frames of {size}.")
    modes = {"REFLECT": "reflect", "CONSTANT": "constant", "EDGE": "edge", "SYMMETRIC": "symmetric"}
    mode, margin = modes[check.choice("pad_mode", pad_mode.upper(), modes)], size // 2 * bool(center)
    padding, zero = Pad(((margin, margin),), mode), [0] * (mode == "constant")
    x = (padding if margin < x.shape[-1] else padding.decompose)(x, *zero)  # a kernel mirrors only once
    frames = _frames(x, size, hop)
    frames = frames * pad(window, ((size - width) // 2, (size - width + 1) // 2))
    is_complex = frames.dtype.is_complex
    spectra = rfft if (not is_complex if onesided is None else onesided) else fft
    result = swap_last_axes(spectra(frames, norm="ortho" if normalized else None))
    return result if (is_complex if return_complex is None else return_complex) else view_as_real(result)


class STFT(Primitive):
    """`ops.stft` without padding."""

    def __init__(
        self, n_fft: int, hop_length: int, win_length: int, normalized: bool, onesided: bool, return_complex: bool
    ) -> None:
        self.n_fft, self.hop_length, self.win_length = n_fft, hop_length, win_length
        self.normalized, self.onesided, self.return_complex = normalized, onesided, return_complex

    def __call__(self, x: Tensor, window: Tensor) -> Tensor:
        frames, options = (self.n_fft, self.hop_length, self.win_length), (self.normalized, self.onesided)
        return stft(x, *frames, window, False, "CONSTANT", *options, self.return_complex)


class FFTWithSize(Primitive):
    """A Fourier transform of the last `signal_ndim` axes. `signal_sizes` are the lengths of a real result."""

    def __init__(
        self,
        signal_ndim: int,
        inverse: bool,
        real: bool,
        norm: str = "backward",
        onesided: bool = True,
        signal_sizes: Sequence[int] = (),
    ) -> None:
        self.signal_ndim, self.inverse, self.real = check.choice("signal_ndim", signal_ndim, (1, 2, 3)), inverse, real
        self.norm, self.onesided, self.signal_sizes = norm, onesided, signal_sizes

    def __call__(self, x: Tensor) -> Tensor:
        side = ("output" if self.inverse else "input") if self.real and self.onesided else None
        axes, sizes = range(-self.signal_ndim, 0), self.signal_sizes or None
        result = transform(with_axes(x, self.signal_ndim), sizes, axes, self.norm, self.inverse, side)
        return real(result) if self.real and self.inverse else result
