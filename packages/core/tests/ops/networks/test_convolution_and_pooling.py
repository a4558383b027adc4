"""Ops that slide a window over an image, against loops in NumPy."""

import numpy as np
import pytest
from op_table import Case, table

import sporo as ms
from sporo import ops

IMAGE = (2, 2, 5, 4)


def windows(x, kernel, stride=1, padding=0, dilation=1, fill=0.0):
    """(batch, channels, *output size, *kernel). `padding` is one amount or a pair for each axis."""
    rank = len(kernel)
    x = np.pad(x, [(0, 0), (0, 0), *np.broadcast_to(padding, (rank, 2))], constant_values=fill)
    strides, dilations = np.broadcast_to(stride, rank), np.broadcast_to(dilation, rank)
    reach = [(k - 1) * d + 1 for k, d in zip(kernel, dilations, strict=True)]
    found = np.lib.stride_tricks.sliding_window_view(x, reach, range(2, rank + 2))
    return found[:, :, *[slice(None, None, step) for step in (*strides, *dilations)]]


def convolved(x, weight, groups=1, **options):
    rank = weight.ndim - 2
    pairs = zip(np.split(windows(x, weight.shape[2:], **options), groups, 1), np.split(weight, groups), strict=True)
    parts = [np.tensordot(a, b, ([1, *range(-rank, 0)], range(1, rank + 2))) for a, b in pairs]
    return np.moveaxis(np.concatenate(parts, -1), -1, 1)


def transposed(y, weight, shape, **options):
    """By the definition: the adjoint of the convolution."""
    units = np.eye(np.prod(shape)).reshape(-1, *shape)
    return np.array([(convolved(unit, weight, **options) * y).sum() for unit in units]).reshape(shape)


def binned(x, size, reduce):
    rows, columns = (
        [slice(i * n // m, -(-(i + 1) * n // m)) for i in range(m)] for n, m in zip(x.shape[2:], size, strict=True)
    )
    return np.array([[reduce(x[..., r, c], (2, 3)) for c in columns] for r in rows]).transpose(2, 3, 0, 1)


CASES = [
    Case(
        "conv2d",
        lambda x, w, b: ops.conv2d(x, w, b, (2, 1), "pad", (1, 0, 2, 1), (1, 2)),
        [IMAGE, (3, 2, 3, 2), (3,)],
        lambda x, w, b: convolved(x, w, stride=(2, 1), padding=[(1, 0), (2, 1)], dilation=(1, 2)) + b[:, None, None],
    ),
    Case(
        "conv2d same in groups",
        lambda x, w: ops.conv2d(x, w, stride=2, pad_mode="same", groups=2),
        [IMAGE, (4, 1, 3, 3)],
        lambda x, w: convolved(x, w, 2, stride=2, padding=[(1, 1), (0, 1)]),
    ),
    Case("conv1d", lambda x, w: ops.conv1d(x, w, stride=2), [(2, 2, 7), (3, 2, 3)], lambda *x: convolved(*x, stride=2)),
    Case("conv3d", ops.conv3d, [(1, 2, 3, 3, 2), (2, 2, 2, 2, 1)], convolved),
    Case(
        "Conv2D NHWC",
        ops.Conv2D(3, 2, data_format="NHWC"),
        [(1, 3, 4, 2), (3, 2, 2, 2)],
        lambda x, w: np.moveaxis(convolved(np.moveaxis(x, 3, 1), np.moveaxis(w, 3, 1)), 1, 3),
    ),
    Case(
        "Conv2DTranspose",
        lambda y, w: ops.Conv2DTranspose(3, 2, stride=2)(y, w, (1, 2, 5, 4)),
        [(1, 3, 2, 2), (3, 2, 2, 2)],
        lambda y, w: transposed(y, w, (1, 2, 5, 4), stride=2),
    ),
    Case(
        "unfold",
        lambda x: ops.unfold(x, 2, 2, 1, (2, 1)),
        [IMAGE],
        lambda x: windows(x, (2, 2), (2, 1), 1, 2).transpose(0, 1, 4, 5, 2, 3).reshape(2, 8, -1),
    ),
    Case(
        "pixel_shuffle",
        lambda x: ops.pixel_shuffle(x, 2),
        [(8, 2, 1)],
        lambda x: np.fromfunction(lambda c, i, j: x[c * 4 + i % 2 * 2 + j % 2, i // 2, j // 2], (2, 4, 2), dtype=int),
    ),
    Case("pixel_unshuffle", lambda x: ops.pixel_unshuffle(ops.pixel_shuffle(x, 2), 2), [(1, 4, 2, 3)], np.copy),
    Case("max_pool2d", lambda x: ops.max_pool2d(x, 2), [IMAGE], lambda x: windows(x, (2, 2), 2).max((4, 5))),
    Case(
        "max_pool2d ceil",
        lambda x: ops.max_pool2d(x, 2, 2, 1, 2, ceil_mode=True),
        [IMAGE],
        lambda x: windows(x, (2, 2), 2, [(1, 1), (1, 2)], 2, -np.inf).max((4, 5)),
    ),
    Case(
        "max_pool2d positions",
        lambda x: ops.max_pool2d(x, (5, 4), return_indices=True),
        [IMAGE],
        lambda x: (x.max((2, 3), keepdims=True), x.reshape(2, 2, 1, -1).argmax(3, keepdims=True)),
    ),
    Case("avg_pool2d", lambda x: ops.avg_pool2d(x, 3, 2, 1), [IMAGE], lambda x: windows(x, (3, 3), 2, 1).mean((4, 5))),
    Case(
        "avg_pool2d divisor",
        lambda x: ops.avg_pool2d(x, 2, divisor_override=3),
        [IMAGE],
        lambda x: windows(x, (2, 2)).sum((4, 5)) / 3,
    ),
    Case(
        "AvgPool same",
        ops.AvgPool(2, 2, "same"),
        [IMAGE],
        lambda x: np.nanmean(windows(x, (2, 2), 2, [(0, 1), (0, 0)], fill=np.nan), (4, 5)),
    ),
    Case(
        "avg_pool1d",
        lambda x: ops.avg_pool1d(x, 3, 2, 1, True, False),
        [(1, 2, 6)],
        lambda x: np.nanmean(windows(x, (3,), 2, [(1, 2)], fill=np.nan), 3),
    ),
    *[
        Case(f"{f.__name__} {size}", lambda x, f=f, s=size: f(x, s), [IMAGE], lambda x, r=r, s=size: binned(x, s, r))
        for f, r in ((ops.adaptive_avg_pool2d, np.mean), (ops.adaptive_max_pool2d, np.max))
        for size in ((1, 1), (5, 2), (3, 3))
    ],
]
test_table = table(CASES)


def test_nan_passes_through_pools():
    x = ops.zeros((1, 1, 2, 4))
    x[0, 0, 1, 0] = np.nan
    for pooled in (ops.max_pool2d(x, 2), ops.avg_pool2d(x, 2, 2), ops.adaptive_max_pool2d(x, (1, 3))[..., ::2]):
        assert np.isnan(pooled).tolist() == [[[[True, False]]]]


@pytest.mark.parametrize("dtype", [np.int8, np.uint32, np.int64, np.float64])
def test_max_pools_of_other_dtypes_find_what_those_of_float32_do(dtype):
    rng = np.random.default_rng(0)
    for _ in range(25):
        x = rng.integers(0, 4, (2, 3, *rng.integers(6, 10, 2)))
        kernel, stride, dilation = (
            tuple(rng.integers(low, high, 2).tolist()) for low, high in [(2, 4), (1, 4), (1, 3)]
        )
        options = kernel, stride, int(rng.integers(2)), dilation, True, bool(rng.integers(2))
        actual, expected = (ops.max_pool2d(ms.Tensor(x.astype(each)), *options) for each in (dtype, np.float32))
        assert actual[0].asnumpy().dtype == dtype
        assert [each.tolist() for each in actual] == [each.tolist() for each in expected]


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.int32, np.uint32, np.int64])
def test_convolutions_of_integers_are_exact_and_wrap(dtype):
    rng, limits = np.random.default_rng(0), np.iinfo(dtype)
    x, weight, bias = (
        rng.integers(limits.min, limits.max, size, dtype) for size in [(2, 16, 20, 20), (17, 16, 3, 3), 17]
    )
    expected = np.einsum("nchwij,kcij->nkhw", windows(x, (3, 3), padding=1), weight) + bias[:, None, None]
    np.testing.assert_array_equal(
        ops.conv2d(*map(ms.Tensor, (x, weight, bias)), pad_mode="same"), expected, strict=True
    )
