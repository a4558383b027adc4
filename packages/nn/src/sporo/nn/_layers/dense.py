"""Fully connected layers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from sporo import ops
from sporo._core.base import check
from sporo.common import Tensor, Type, float32
from sporo.nn._cell import Cell
from sporo.nn._layers.weights import new_weight

__all__ = ["Dense"]


class Dense(Cell):
    """activation(x @ weight.T + bias), over the last axis."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        weight_init: Any = None,
        bias_init: Any = None,
        has_bias: bool = True,
        activation: Callable[[Tensor], Tensor] | None = None,
        dtype: Type = float32,
    ) -> None:
        super().__init__()
        if not (activation is None or callable(activation)):
            raise TypeError(f"Dense: activation must be a Cell or a function, not {activation!r}.")
        self.in_channels = check.integer("in_channels", in_channels, minimum=1)
        self.out_channels = check.integer("out_channels", out_channels, minimum=1)
        self.has_bias, self.activation = has_bias, activation
        self.weight = new_weight("weight", weight_init, (out_channels, in_channels), in_channels, dtype)
        self.bias = new_weight("bias", bias_init, (out_channels,), in_channels, dtype) if has_bias else None

    def construct(self, x: Tensor) -> Tensor:
        y = ops.dense(x, self.weight, self.bias)
        return y if self.activation is None else self.activation(y)

    def extend_repr(self) -> str:
        bias = ", has_bias=True" if self.has_bias else ""
        return f"input_channels={self.in_channels}, output_channels={self.out_channels}{bias}"
