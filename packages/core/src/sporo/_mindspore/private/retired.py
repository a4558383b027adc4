"""Layers that MindSpore has removed, and that libraries still use. They need sporo-nn."""

from __future__ import annotations

from typing import Any

import sporo as ms
from sporo._core.base import check
from sporo.common import Tensor


class ResizeBilinear(ms.nn.Cell):
    """Resize images to a `size`, or by a whole `scale_factor`."""

    def __init__(self, half_pixel_centers: bool = False) -> None:
        super().__init__()
        self.half_pixel_centers = half_pixel_centers

    def construct(self, x: Tensor, size: Any = None, scale_factor: Any = None, align_corners: bool = False) -> Tensor:
        if (size is None) == (scale_factor is None):
            raise check.error(ValueError, "give either size or scale_factor.")
        size = size or [check.integer("scale_factor", scale_factor, 1) * each for each in x.shape[2:]]
        return ms.ops.ResizeBilinearV2(align_corners, self.half_pixel_centers)(x, size)
