"""A linear layer, batch norm and an activation as one layer."""

from __future__ import annotations

from typing import Any

from sporo._core.extension import check
from sporo.common import Tensor
from sporo.nn._cell import Cell
from sporo.nn._layers.activations import Activation, LeakyReLU, as_activation
from sporo.nn._layers.convolution import Conv2d
from sporo.nn._layers.dense import Dense
from sporo.nn._layers.normalization import BatchNorm1d, BatchNorm2d
from sporo.ops._extension import Sizes

__all__ = ["Conv2dBnAct", "DenseBnAct"]


class _BnAct(Cell):
    def _add_tail(self, norm: Cell | None, activation: Activation, alpha: float, after_fake: bool) -> None:
        self.batchnorm = norm
        self.activation = LeakyReLU(alpha) if activation == "leakyrelu" else as_activation(self, activation)
        self.has_bn, self.has_act, self.after_fake = norm is not None, activation is not None, after_fake

    def _tail(self, x: Tensor) -> Tensor:
        x = x if self.batchnorm is None else self.batchnorm(x)
        return x if self.activation is None else self.activation(x)


class Conv2dBnAct(_BnAct):
    """`Conv2d`, batch norm if `has_bn`, and an optional activation. `alpha` is the slope of "leakyrelu"."""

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
        weight_init: Any = "normal",
        bias_init: Any = "zeros",
        has_bn: bool = False,
        momentum: float = 0.997,
        eps: float = 1e-5,
        activation: Activation = None,
        alpha: float = 0.2,
        after_fake: bool = True,
    ) -> None:
        super().__init__()
        window = (kernel_size, stride, pad_mode, padding, dilation)
        self.conv = Conv2d(in_channels, out_channels, *window, group, has_bias, weight_init, bias_init)
        norm = BatchNorm2d(out_channels, eps, momentum) if check.flag("has_bn", has_bn) else None
        self._add_tail(norm, activation, alpha, after_fake)

    def construct(self, x: Tensor) -> Tensor:
        return self._tail(self.conv(x))


class DenseBnAct(_BnAct):
    """`Dense`, batch norm if `has_bn`, and an optional activation. `alpha` is the slope of "leakyrelu"."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        weight_init: Any = "normal",
        bias_init: Any = "zeros",
        has_bias: bool = True,
        has_bn: bool = False,
        momentum: float = 0.9,
        eps: float = 1e-5,
        activation: Activation = None,
        alpha: float = 0.2,
        after_fake: bool = True,
    ) -> None:
        super().__init__()
        self.dense = Dense(in_channels, out_channels, weight_init, bias_init, has_bias)
        norm = BatchNorm1d(out_channels, eps, momentum) if check.flag("has_bn", has_bn) else None
        self._add_tail(norm, activation, alpha, after_fake)

    def construct(self, x: Tensor) -> Tensor:
        return self._tail(self.dense(x))
