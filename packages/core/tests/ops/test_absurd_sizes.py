"""An absurd size is refused before any work goes into it."""

import tracemalloc

import pytest

import sporo as ms
from sporo import numpy as mnp
from sporo import ops

IMAGE, WEIGHT = ops.ones((1, 1, 4, 4)), ops.ones((1, 1, 3, 3))

CALLS = {
    "max pool padding": lambda n: ops.max_pool2d(IMAGE, 2, padding=n),
    "average pool padding": lambda n: ops.avg_pool2d(IMAGE, 2, padding=n),
    "pool kernel": lambda n: ops.max_pool2d(IMAGE.astype(ms.float64), n, padding=n // 2),
    "stride": lambda n: ops.conv2d(IMAGE, WEIGHT, stride=n),
    "dilation": lambda n: ops.conv2d(IMAGE, WEIGHT, pad_mode="same", dilation=n),
    "conv padding": lambda n: ops.conv2d(IMAGE, WEIGHT, pad_mode="pad", padding=n),
    "unfold": lambda n: ops.unfold(IMAGE, n, padding=n // 2),
    "adaptive pool": lambda n: ops.adaptive_avg_pool2d(IMAGE, n),
    "interpolate": lambda n: ops.interpolate(IMAGE, (n, n), mode="bilinear"),
    "scale": lambda n: ops.interpolate(IMAGE, scale_factor=float(n)),
    "resize": lambda n: ops.ResizeNearestNeighbor((n, n))(IMAGE),
    "pad": lambda n: ops.pad(IMAGE, (n,) * 4, "replicate"),
    "numpy.pad": lambda n: mnp.pad(IMAGE, n, "wrap"),
    "tile": lambda n: ops.tile(IMAGE, (n, n)),
    "eye": ops.eye,
    "indices": lambda n: mnp.indices((n, n)),
    "tril_indices": lambda n: ops.tril_indices(n, n),
    "affine_grid": lambda n: ops.affine_grid(ops.ones((1, 2, 3)), (1, 1, n, n)),
    "irfftn": lambda n: ops.irfftn(IMAGE, (n, n)),
    "ROIAlign": lambda n: ops.ROIAlign(n, n, 1.0)(IMAGE, ops.zeros((1, 5))),
    "parts": lambda n: ops.tensor_split(IMAGE, n),
    "combinations": lambda n: ops.combinations(ops.ones(9), n, with_replacement=True),
    "ndmin": lambda n: mnp.array(1, ndmin=n),
}


@pytest.mark.parametrize("size", [10**7, 2**31, 2**40])
@pytest.mark.parametrize("name", CALLS)
def test_it_is_refused_before_a_table_is_made(name, size):
    tracemalloc.start()
    try:
        with pytest.raises((ValueError, MemoryError), match=r"absurd|cannot allocate|at most"):
            CALLS[name](size)
        assert tracemalloc.get_traced_memory()[1] < 5_000_000
    finally:
        tracemalloc.stop()


def test_a_count_that_stops_mattering_is_no_work():
    assert ops.diff(IMAGE, 2**40).shape == (1, 1, 4, 0)
    assert mnp.polyder(ops.ones(3), 2**40).shape == (0,)
    assert ops.combinations(ops.ones(3), 2**40).shape == (0, 2**40)
    assert ops.LRN(2**40)(IMAGE).tolist() == ops.LRN(1)(IMAGE).tolist()


def test_only_windows_of_padding_alone_are_refused():
    for size in range(1, 5):
        for dilation, stride, padding in [(d, s, p) for d in (1, 2, 5) for s in (1, 2, 3) for p in range(7)]:
            starts = range(-padding, size + padding - 2 * dilation, stride)
            is_fine = starts and all(any(0 <= start + tap * dilation < size for tap in range(3)) for start in starts)
            arguments = ops.ones((1, 1, 1, size)), (1, 3), (1, stride), (0, padding), (1, dilation)
            if is_fine:
                assert ops.max_pool2d(*arguments).tolist() == [[[[1] * len(starts)]]]
            else:
                with pytest.raises(ValueError, match="window"):
                    ops.max_pool2d(*arguments)
