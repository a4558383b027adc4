"""Operators that MindSpore has removed, and that libraries still use."""

from __future__ import annotations

from collections.abc import Sequence

from sporo import ops
from sporo.common import Tensor


class ResizeBilinear(ops.Primitive):
    """`ResizeBilinearV2`, with the size as an attribute."""

    def __init__(self, size: Sequence[int], align_corners: bool = False, half_pixel_centers: bool = False) -> None:
        self.size, self._resize = size, ops.ResizeBilinearV2(align_corners, half_pixel_centers)

    def __call__(self, x: Tensor) -> Tensor:
        return self._resize(x, self.size)
