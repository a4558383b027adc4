"""Pooling layers."""

from __future__ import annotations

from typing import Any

from sporo._core.base import check
from sporo.common import Tensor
from sporo.nn._cell import Cell
from sporo.ops._pooling import max_pool
from sporo.ops._windows import Sizes

__all__ = ["MaxPool2d"]


class MaxPool2d(Cell):
    """The maximum of each window. The stride defaults to 1."""

    def __init__(
        self,
        kernel_size: Sizes = 1,
        stride: Sizes = 1,
        pad_mode: str = "valid",
        padding: Sizes = 0,
        dilation: Sizes = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
        data_format: str = "NCHW",
    ) -> None:
        super().__init__()
        self.kernel_size, self.stride, self.pad_mode, self.padding = kernel_size, stride, pad_mode, padding
        self.dilation, self.return_indices, self.ceil_mode = dilation, return_indices, ceil_mode
        self.format = check.choice("data_format", data_format, ["NCHW"])

    def construct(self, x: Tensor) -> Any:
        both = max_pool(2, x, self.kernel_size, self.stride, self.pad_mode, self.padding, self.dilation, self.ceil_mode)
        return both if self.return_indices else both[0]
