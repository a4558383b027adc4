"""Resizing and sampling images, against SciPy and Pillow."""

import numpy as np
import pytest
from op_table import Case, between, brief_table, table
from PIL import Image
from scipy import ndimage

from sporo import Tensor, ops

IMAGE = (2, 2, 5, 4)


def binned(x, size, reduce):
    rows, columns = (
        [slice(i * n // m, -(-(i + 1) * n // m)) for i in range(m)] for n, m in zip(x.shape[2:], size, strict=True)
    )
    return np.array([[reduce(x[..., r, c], (2, 3)) for c in columns] for r in rows]).transpose(2, 3, 0, 1)


def sampled(x, rows, columns, order=1, mode="nearest"):
    points = np.broadcast_arrays(rows, columns)
    return np.array([[ndimage.map_coordinates(plane, points, order=order, mode=mode) for plane in each] for each in x])


def centres(size, count):
    return (np.arange(count) + 0.5) * size / count - 0.5


def bicubic(x, size):
    """Pillow's kernel is MindSpore's: Keys' with a = -0.5, and no weight outside the image."""
    planes = [Image.fromarray(plane.astype(np.float32)) for plane in x.reshape(-1, *x.shape[2:])]
    return np.reshape([plane.resize(size[::-1], Image.BICUBIC) for plane in planes], (*x.shape[:2], *size))


def grid_case(padding, align, scipy_mode):
    def expect(x, grid):
        pairs = zip((grid[0, ..., 1], grid[0, ..., 0]), x.shape[2:], strict=True)
        points = [(g + 1) * (n - 1) / 2 if align else ((g + 1) * n - 1) / 2 for g, n in pairs]
        return sampled(x, *points, mode=scipy_mode)

    inputs = [(1, 2, 3, 4), between(-1.4, 1.4, 1, 2, 3, 2)]
    return Case(
        f"grid_sample {padding}", lambda x, g: ops.grid_sample(x, g, "bilinear", padding, align), inputs, expect
    )


CASES = [
    Case("nearest", lambda x: ops.interpolate(x, scale_factor=2.0), [IMAGE], lambda x: x.repeat(2, 2).repeat(2, 3)),
    Case("nearest to", lambda x: ops.interpolate(x, 3), [(1, 2, 5)], lambda x: x[..., [0, 1, 3]]),
    Case("nearest-exact", lambda x: ops.interpolate(x, 3, mode="nearest-exact"), [(1, 2, 5)], lambda x: x[..., ::2]),
    Case("area", lambda x: ops.interpolate(x, (2, 3), mode="area"), [IMAGE], lambda x: binned(x, (2, 3), np.mean)),
    Case(
        "bilinear",
        lambda x: ops.interpolate(x, (3, 7), mode="bilinear"),
        [IMAGE],
        lambda x: sampled(x, centres(5, 3)[:, None], centres(4, 7)),
    ),
    Case(
        "bilinear corners",
        lambda x: ops.interpolate(x, (3, 7), mode="bilinear", align_corners=True),
        [IMAGE],
        lambda x: sampled(x, np.linspace(0, 4, 3)[:, None], np.linspace(0, 3, 7)),
    ),
    Case("bicubic", lambda x: ops.interpolate(x, (8, 7), mode="bicubic"), [IMAGE], lambda x: bicubic(x, (8, 7))),
    Case(
        "bicubic corners",
        lambda x: ops.interpolate(x, (1, 7), mode="bicubic", align_corners=True)[..., 3],
        [IMAGE],
        lambda x: x[:, :, :1] @ np.array([-3, 19, 19, -3]) / 32,
    ),
    Case(
        "ResizeBilinearV2",
        lambda x: ops.ResizeBilinearV2()(x, (2, 8)),
        [IMAGE],
        lambda x: sampled(x, np.array([[0], [2.5]]), np.arange(8) / 2),
    ),
    Case("ResizeNearestNeighbor", ops.ResizeNearestNeighbor((2, 3)), [IMAGE], lambda x: x[:, :, [0, 2]][..., :3]),
    grid_case("zeros", False, "grid-constant"),
    grid_case("border", False, "nearest"),
    grid_case("reflection", True, "mirror"),
]
test_table = table(CASES)

BRIEF = [
    Case(
        "affine_grid",
        lambda x: ops.affine_grid(x, (1, 1, 1, 2)),
        [(1, 2, 3)],
        lambda x: np.array([[[[-0.5, 0, 1], [0.5, 0, 1]]]]) @ x[0].T,
    ),
]
test_brief_table = brief_table(BRIEF)


@pytest.mark.parametrize("mode", ["bilinear", "nearest", "bicubic"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_point_outside_the_image_reads_no_pixel(mode, dtype):
    image, points = np.full((1, 1, 2, 2), np.nan, dtype), np.array([[[[9, 0], [0, -9]]]], dtype)
    assert ops.grid_sample(Tensor(image), Tensor(points), mode).tolist() == [[[[0, 0]]]]
