"""Convolution layers. `pad_mode` is "same", "valid" or "pad"; left out, it is "same" unless `padding` is given."""

from __future__ import annotations

import math
from typing import Any, ClassVar

from sporo import ops
from sporo._core.extension import check
from sporo.common import Tensor, Type, float32
from sporo.nn._cell import Cell
from sporo.nn._layers.operators import HeldOperator
from sporo.nn._layers.weights import new_weight
from sporo.ops._extension import Sizes, both_sides, convolve, convolve_transposed, per_axis

__all__ = ["Conv1d", "Conv1dTranspose", "Conv2d", "Conv2dTranspose", "Conv3d", "Conv3dTranspose"]


def checked_pad_mode(pad_mode: Any, padding: Sizes, rank: int) -> str:
    """In lower case."""
    is_padded = any(map(any, both_sides(padding, rank)))
    if pad_mode is None:
        return "pad" if is_padded else "same"
    if not isinstance(pad_mode, str):
        raise check.error(TypeError, f"pad_mode must be 'same', 'valid' or 'pad', not {pad_mode!r}; name `padding=`.")
    if check.choice("pad_mode", pad_mode.lower(), ("same", "valid", "pad")) != "pad" and is_padded:
        raise check.error(ValueError, f"padding {padding} needs pad_mode='pad', not {pad_mode!r}.")
    return pad_mode.lower()


def checked_channels(in_channels: int, out_channels: int, groups: int) -> tuple[int, int, int]:
    inputs, outputs = check.integer("in_channels", in_channels, 1), check.integer("out_channels", out_channels, 1)
    groups = check.integer("the number of groups", groups, minimum=1)
    if inputs % groups or outputs % groups:
        raise check.error(ValueError, f"{groups} groups must divide both {inputs} and {outputs} channels.")
    return inputs, outputs, groups


class _Conv(Cell):
    """As in MindSpore, a layer of one spatial axis keeps its weight and its sizes as for an image of height 1."""

    rank: ClassVar[int]
    is_transposed: ClassVar[bool] = False
    formats: ClassVar[tuple[str, ...]] = ("NCHW",)
    output_padding: Sizes = 0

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
        data_format: str | None = None,
        dtype: Type = float32,
    ) -> None:
        super().__init__()
        self.in_channels, self.out_channels, self.group = checked_channels(in_channels, out_channels, group)
        height = (1,) * (self.rank == 1)
        self.kernel_size = height + per_axis("kernel_size", kernel_size, self.rank)
        self.stride = height + per_axis("stride", stride, self.rank)
        self.dilation = height + per_axis("dilation", dilation, self.rank)
        self.pad_mode = checked_pad_mode(pad_mode, padding, self.rank)
        self.padding: Any = sum(both_sides(padding, 1), (0, 0)) if height else padding
        self.data_format = check.choice("data_format", data_format or self.formats[0], self.formats)
        self.has_bias, self.weight_init, self.bias_init = check.flag("has_bias", has_bias), weight_init, bias_init

        rows, columns = (self.in_channels, self.out_channels)[:: 1 if self.is_transposed else -1]
        shape = (rows, columns // self.group, *self.kernel_size)
        shape = (rows, *shape[2:], shape[1]) if self.data_format == "NHWC" else shape
        if height and isinstance(weight_init, Tensor) and weight_init.ndim == 3:
            weight_init = weight_init.unsqueeze(2)
        fan_in = math.prod(shape[1:])
        self.weight = new_weight("weight", weight_init, shape, fan_in, dtype)
        self.bias = new_weight("bias", bias_init, (self.out_channels,), fan_in, dtype) if has_bias else None

    def construct(self, x: Tensor) -> Tensor:
        if self.rank == 1:
            return self._convolve(x, self.weight.squeeze(2), self.stride[1:], self.padding[2:], self.dilation[1:])
        if self.data_format == "NHWC":
            check.rank(x, 4)
            x, weight = x.permute(0, 3, 1, 2), self.weight.permute(0, 3, 1, 2)
            return self._convolve(x, weight, self.stride, self.padding, self.dilation).permute(0, 2, 3, 1)
        return self._convolve(x, self.weight, self.stride, self.padding, self.dilation)

    def _convolve(self, x: Tensor, weight: Tensor, stride: Sizes, padding: Sizes, dilation: Sizes) -> Tensor:
        if self.is_transposed:
            extra = self.output_padding if self.rank == 3 else 0  # Conv2dTranspose adds its own
            return convolve_transposed(
                self.rank, x, weight, self.bias, stride, self.pad_mode, padding, extra, dilation, self.group
            )
        return convolve(self.rank, x, weight, self.bias, stride, self.pad_mode, padding, dilation, self.group)

    def extend_repr(self) -> str:
        names = [
            "kernel_size",
            "stride",
            "pad_mode",
            "padding",
            "dilation",
            "group",
            "has_bias",
            "weight_init",
            "bias_init",
        ]
        settings = ", ".join(f"{name}={_brief(getattr(self, name))}" for name in names)
        channels = f"input_channels={self.in_channels}, output_channels={self.out_channels}"
        return f"{channels}, {settings}, format={self.data_format}"


def _brief(setting: Any) -> Any:
    return f"Tensor(shape={setting.shape})" if isinstance(setting, Tensor) else setting


class _Conv1d(_Conv):
    rank = 1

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
        dtype: Type = float32,
    ) -> None:
        window = (kernel_size, stride, pad_mode, padding, dilation)
        super().__init__(in_channels, out_channels, *window, group, has_bias, weight_init, bias_init, None, dtype)


class Conv1d(_Conv1d):
    """Slide learned filters along sequences: from (batch, in_channels, length) to (batch, out_channels, new length).

    By default there is no bias and `pad_mode` is "same", so the new length is ceil(length / stride). The weight has the
    shape (out_channels, in_channels / group, 1, kernel_size). `Conv2d` explains the arguments.

    >>> nn.Conv1d(1, 1, 2, pad_mode="valid", weight_init="ones")(Tensor([[[1.0, 2.0, 3.0]]])).tolist()
    [[[3.0, 5.0]]]
    """


class Conv2d(_Conv):
    """Slide learned filters over images of shape (batch, in_channels, height, width), to give `out_channels` maps.

    `kernel_size`, `stride` and `dilation`, which is the spacing of a filter's taps, are each one int or one for each
    axis. `group` splits the channels into that many sets that do not mix. The weight has the shape (out_channels,
    in_channels / group, *kernel_size). There is a bias only with `has_bias=True`. `weight_init` and `bias_init` are as
    for `Dense`.

    `pad_mode` "same" pads with zeros so that each size becomes ceil(size / stride). "valid" does not pad. "pad" pads by
    `padding`: one amount, one for each axis, or (top, bottom, left, right). Left out, the mode is "same" unless
    `padding` is given. With `data_format="NHWC"` the channels come last in the input, the output and the weight.

    >>> nn.Conv2d(3, 8, 3, stride=2)(ops.ones((1, 3, 5, 5))).shape
    (1, 8, 3, 3)
    >>> nn.Conv2d(1, 1, 2, pad_mode="valid", weight_init="ones")(Tensor([[[[1.0, 2.0], [3.0, 4.0]]]])).tolist()
    [[[[10.0]]]]
    """

    rank, formats = 2, ("NCHW", "NHWC")
    bias_add = HeldOperator(lambda self: ops.BiasAdd(self.data_format))

    @HeldOperator
    def conv2d(self) -> ops.Conv2D:
        window = self.pad_mode, self.padding, self.stride, self.dilation
        return ops.Conv2D(self.out_channels, self.kernel_size, 1, *window, self.group, self.data_format)


class Conv3d(_Conv):
    """Slide learned filters through volumes of shape (batch, in_channels, depth, height, width).

    By default there is no bias and `pad_mode` is "same", so each size becomes ceil(size / stride). The weight has the
    shape (out_channels, in_channels / group, *kernel_size). `Conv2d` explains the arguments.

    >>> nn.Conv3d(2, 4, 3, stride=(1, 2, 2))(ops.ones((1, 2, 3, 8, 8))).shape
    (1, 4, 3, 4, 4)
    """

    rank, formats = 3, ("NCDHW",)


class Conv1dTranspose(_Conv1d):
    """Lengthen (batch, in_channels, length): each input adds a scaled copy of a learned filter to the output.

    The copies are `stride` apart. With the default `pad_mode`, "same", the new length is length * stride; "pad" cuts
    `padding` from each end of the full result. The weight has the shape (in_channels, out_channels / group, 1,
    kernel_size). `Conv2d` explains the other arguments.

    >>> nn.Conv1dTranspose(1, 1, 2, stride=2, weight_init="ones")(Tensor([[[1.0, 2.0]]])).tolist()
    [[[1.0, 1.0, 2.0, 2.0]]]
    """

    is_transposed = True


class Conv2dTranspose(_Conv):
    """Enlarge (batch, in_channels, height, width): each input adds a scaled copy of a learned filter to the output.

    The copies are `stride` apart. With the default `pad_mode`, "same", each size becomes size * stride; "pad" cuts
    `padding` from the edges of the full result. The weight has the shape (in_channels, out_channels / group,
    *kernel_size). `Conv2d` explains the other arguments.

    As in MindSpore, `output_padding` adds rows and columns of zeros at the end. `mint.nn.ConvTranspose2d` computes
    them.

    >>> nn.Conv2dTranspose(8, 3, 4, stride=2)(ops.ones((1, 8, 5, 5))).shape
    (1, 3, 10, 10)
    """

    rank, is_transposed = 2, True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        pad_mode: str | None = None,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        dilation: Sizes = 1,
        group: int = 1,
        has_bias: bool = False,
        weight_init: Any = None,
        bias_init: Any = None,
        dtype: Type = float32,
    ) -> None:
        window = (kernel_size, stride, _mode_for(pad_mode, output_padding, 2), padding, dilation)
        super().__init__(in_channels, out_channels, *window, group, has_bias, weight_init, bias_init, None, dtype)
        self.output_padding = _checked_output_padding(self, output_padding)

    def construct(self, x: Tensor) -> Tensor:
        y, (rows, columns) = super().construct(x), per_axis("output_padding", self.output_padding, 2, minimum=0)
        return ops.pad(y, (0, columns, 0, rows)) if rows or columns else y


class Conv3dTranspose(_Conv):
    """Enlarge volumes of shape (batch, in_channels, depth, height, width), as `Conv2dTranspose` enlarges images.

    With the default `pad_mode`, "same", each size becomes size * stride. With "pad", `output_padding` computes that
    many more outputs at the end of each axis. The weight has the shape (in_channels, out_channels / group,
    *kernel_size).

    >>> nn.Conv3dTranspose(4, 2, 2, stride=2)(ops.ones((1, 4, 2, 3, 3))).shape
    (1, 2, 4, 6, 6)
    """

    rank, is_transposed, formats = 3, True, ("NCDHW",)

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
        output_padding: Sizes = 0,
        has_bias: bool = False,
        weight_init: Any = None,
        bias_init: Any = None,
        data_format: str = "NCDHW",
        dtype: Type = float32,
    ) -> None:
        window = (kernel_size, stride, _mode_for(pad_mode, output_padding, 3), padding, dilation)
        super().__init__(
            in_channels, out_channels, *window, group, has_bias, weight_init, bias_init, data_format, dtype
        )
        self.output_padding = _checked_output_padding(self, output_padding)


def _mode_for(pad_mode: str | None, output_padding: Sizes, rank: int) -> str | None:
    return "pad" if pad_mode is None and any(per_axis("output_padding", output_padding, rank, 0)) else pad_mode


def _checked_output_padding(layer: _Conv, output_padding: Sizes) -> tuple[int, ...]:
    extras = per_axis("output_padding", output_padding, layer.rank, minimum=0)
    if any(extras) and layer.pad_mode != "pad":
        raise check.error(ValueError, f"output_padding {output_padding} needs pad_mode='pad', not {layer.pad_mode!r}.")
    if any(extra >= max(s, d) for extra, s, d in zip(extras, layer.stride, layer.dilation, strict=True)):
        raise check.error(ValueError, f"output_padding {output_padding} must be below the stride or the dilation.")
    return extras
