"""Convolution layers."""

from __future__ import annotations

import math
from typing import Any, ClassVar

from sporo._core.base import check
from sporo.common import Tensor, Type, float32
from sporo.nn._cell import Cell
from sporo.nn._layers.weights import new_weight
from sporo.ops._convolution import convolve
from sporo.ops._windows import Sizes, both_sides, per_axis

__all__ = ["Conv2d"]


class _Conv(Cell):
    rank: ClassVar[int]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        pad_mode: str | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        group: int = 1,
        has_bias: bool = False,
        weight_init: Any = None,
        bias_init: Any = None,
        data_format: str = "NCHW",
        dtype: Type = float32,
    ) -> None:
        super().__init__()
        self.in_channels = check.integer("in_channels", in_channels, minimum=1)
        self.out_channels = check.integer("out_channels", out_channels, minimum=1)
        self.group = check.integer("group", group, minimum=1)
        if in_channels % group or out_channels % group:
            raise ValueError(f"{self.cls_name}: group {group} must divide {in_channels} and {out_channels} channels.")
        self.kernel_size = per_axis("kernel_size", kernel_size, self.rank)
        self.stride, self.dilation = per_axis("stride", stride, self.rank), per_axis("dilation", dilation, self.rank)
        default_mode = "pad" if any(map(any, both_sides(padding, self.rank))) else "same"
        self.pad_mode = check.choice("pad_mode", pad_mode or default_mode, ("same", "valid", "pad"))
        self.padding, self.has_bias = padding, has_bias
        self.data_format = check.choice("data_format", data_format, ["NCHW"])
        shape = (out_channels, in_channels // group, *self.kernel_size)
        self.weight = new_weight("weight", weight_init, shape, math.prod(shape[1:]), dtype)
        self.bias = new_weight("bias", bias_init, shape[:1], math.prod(shape[1:]), dtype) if has_bias else None

    def construct(self, x: Tensor) -> Tensor:
        return convolve(
            self.rank, x, self.weight, self.bias, self.stride, self.pad_mode, self.padding, self.dilation, self.group
        )


class Conv2d(_Conv):
    """A convolution over (batch, channels, height, width). `pad_mode` is "same" unless `padding` is given."""

    rank = 2
