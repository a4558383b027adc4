"""Fully connected layers."""

from __future__ import annotations

from typing import Any

from sporo import ops
from sporo._core.extension import check
from sporo.common import Tensor, Type, float32
from sporo.nn._cell import Cell
from sporo.nn._layers.activations import Activation, as_activation
from sporo.nn._layers.operators import HeldOperator
from sporo.nn._layers.weights import new_weight, with_adapter

__all__ = ["BiDense", "Dense", "Linear"]


def _projected(layer: Any, x: Tensor) -> Tensor:
    y = ops.dense(x, layer.weight, layer.bias)
    return with_adapter(y, x, layer.lora_a, layer.lora_b) if layer._is_adapted else y


class Dense(Cell):
    """A fully connected layer: activation(x @ weight.T + bias), from (..., in_channels) to (..., out_channels).

    The weight has the shape (out_channels, in_channels). `weight_init` and `bias_init` are each a Tensor, a number, an
    Initializer or a name such as "zeros"; by default the values are uniform within 1 / sqrt(in_channels). `activation`
    is a name such as "relu", a Cell or a function.

    >>> nn.Dense(2, 1, weight_init="ones", bias_init=-1.0, activation="relu")(Tensor([2.0, 3.0])).tolist()
    [4.0]
    """

    matmul = HeldOperator(lambda self: ops.MatMul(transpose_b=True))
    bias_add = HeldOperator(lambda self: ops.BiasAdd())
    _matrix_key, _is_adapted = "weight", False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        weight_init: Any = None,
        bias_init: Any = None,
        has_bias: bool = True,
        activation: Activation = None,
        dtype: Type = float32,
    ) -> None:
        super().__init__()
        inputs = self.in_channels = check.integer("in_channels", in_channels, minimum=1)
        outputs = self.out_channels = check.integer("out_channels", out_channels, minimum=1)
        self.has_bias, self.activation = check.flag("has_bias", has_bias), as_activation(self, activation)
        self.weight = new_weight("weight", weight_init, (outputs, inputs), inputs, dtype)
        self.bias = new_weight("bias", bias_init, (outputs,), inputs, dtype) if has_bias else None

    def construct(self, x: Tensor) -> Tensor:
        y = _projected(self, x)
        return y if self.activation is None else self.activation(y)

    def extend_repr(self) -> str:
        bias = ", has_bias=True" if self.has_bias else ""
        activation = "" if self.activation is None else f", activation={self.activation}"
        return f"input_channels={self.in_channels}, output_channels={self.out_channels}{bias}{activation}"


class Linear(Cell):
    """PyTorch's fully connected layer: x @ weight.T + bias, from (..., in_features) to (..., out_features).

    The weight has the shape (out_features, in_features). `weight_init` and `bias_init` are each a Tensor, a number, an
    Initializer or a name such as "zeros"; by default the values are uniform within 1 / sqrt(in_features).

    >>> nn.Linear(2, 1, bias=False, weight_init="ones")(Tensor([[2.0, 3.0]])).tolist()
    [[5.0]]
    """

    _matrix_key, _is_adapted = "weight", False

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        weight_init: Any = None,
        bias_init: Any = None,
        dtype: Type | None = None,
    ) -> None:
        super().__init__()
        inputs = self.in_features = check.integer("in_features", in_features, minimum=1)
        outputs = self.out_features = check.integer("out_features", out_features, minimum=1)
        self.has_bias = check.flag("bias", bias)
        self.weight = new_weight("weight", weight_init, (outputs, inputs), inputs, dtype or float32)
        self.bias = new_weight("bias", bias_init, (outputs,), inputs, dtype or float32) if bias else None

    def construct(self, x: Tensor) -> Tensor:
        return _projected(self, x)

    def extend_repr(self) -> str:
        bias = ", has_bias=True" if self.has_bias else ""
        return f"input_features={self.in_features}, output_features={self.out_features}{bias}"


class BiDense(Cell):
    """A bilinear layer of two inputs: output k is input1 @ weight[k] @ input2 + bias[k].

    It maps (..., in1_channels) and (..., in2_channels), whose leading axes must be alike, to (..., out_channels).
    `weight_init` and `bias_init` are as for `Dense`.

    >>> nn.BiDense(2, 1, 1, "ones", has_bias=False)(Tensor([[1.0, 2.0]]), Tensor([[10.0]])).tolist()
    [[30.0]]
    """

    def __init__(
        self,
        in1_channels: int,
        in2_channels: int,
        out_channels: int,
        weight_init: Any = None,
        bias_init: Any = None,
        has_bias: bool = True,
        dtype: Type = float32,
    ) -> None:
        super().__init__()
        self.in1_channels = check.integer("in1_channels", in1_channels, minimum=1)
        self.in2_channels = check.integer("in2_channels", in2_channels, minimum=1)
        self.out_channels = check.integer("out_channels", out_channels, minimum=1)
        self.has_bias, shape = (
            check.flag("has_bias", has_bias),
            (self.out_channels, self.in1_channels, self.in2_channels),
        )
        self.weight = new_weight("weight", weight_init, shape, in1_channels, dtype)
        self.bias = new_weight("bias", bias_init, shape[:1], in1_channels, dtype) if has_bias else None

    def construct(self, input1: Tensor, input2: Tensor) -> Tensor:
        return ops.bidense(input1, input2, self.weight, self.bias)

    def extend_repr(self) -> str:
        inputs = f"in1_channels={self.in1_channels}, in2_channels={self.in2_channels}"
        return f"{inputs}, output_channels={self.out_channels}" + (", has_bias=True" if self.has_bias else "")
