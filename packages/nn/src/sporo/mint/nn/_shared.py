"""The layers that `nn` already has with PyTorch's arguments."""

from sporo import nn
from sporo.nn import (
    AdaptiveAvgPool1d,
    AdaptiveAvgPool2d,
    AdaptiveAvgPool3d,
    AdaptiveMaxPool2d,
    Cell,
    ConstantPad1d,
    ConstantPad2d,
    ConstantPad3d,
    Flatten,
    Identity,
    Linear,
    LogSigmoid,
    MaxUnpool2d,
    Mish,
    PixelShuffle,
    ReflectionPad1d,
    ReflectionPad2d,
    ReflectionPad3d,
    ReplicationPad1d,
    ReplicationPad2d,
    ReplicationPad3d,
    Sigmoid,
    Tanh,
    ZeroPad2d,
)

__all__ = [
    "SELU", "AdaptiveAvgPool1d", "AdaptiveAvgPool2d", "AdaptiveAvgPool3d", "AdaptiveMaxPool2d", "Cell", "ConstantPad1d",
    "ConstantPad2d", "ConstantPad3d", "Flatten", "Hardshrink", "Hardsigmoid", "Hardswish", "Identity", "Linear",
    "LogSigmoid", "MaxUnpool2d", "Mish", "PixelShuffle", "ReflectionPad1d", "ReflectionPad2d", "ReflectionPad3d",
    "ReplicationPad1d", "ReplicationPad2d", "ReplicationPad3d", "Sigmoid", "Softshrink", "Tanh", "ZeroPad2d",
]  # fmt: skip

Hardshrink = nn.HShrink
Hardsigmoid = nn.HSigmoid
Hardswish = nn.HSwish
SELU = nn.SeLU
Softshrink = nn.SoftShrink
