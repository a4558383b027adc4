"""The layers that `nn` already has with PyTorch's arguments."""

from sporo import nn as _nn
from sporo.nn import AdaptiveAvgPool1d as AdaptiveAvgPool1d
from sporo.nn import AdaptiveAvgPool2d as AdaptiveAvgPool2d
from sporo.nn import AdaptiveAvgPool3d as AdaptiveAvgPool3d
from sporo.nn import AdaptiveMaxPool2d as AdaptiveMaxPool2d
from sporo.nn import Cell as Cell
from sporo.nn import ConstantPad1d as ConstantPad1d
from sporo.nn import ConstantPad2d as ConstantPad2d
from sporo.nn import ConstantPad3d as ConstantPad3d
from sporo.nn import Flatten as Flatten
from sporo.nn import Identity as Identity
from sporo.nn import Linear as Linear
from sporo.nn import LogSigmoid as LogSigmoid
from sporo.nn import MaxUnpool2d as MaxUnpool2d
from sporo.nn import Mish as Mish
from sporo.nn import PixelShuffle as PixelShuffle
from sporo.nn import ReflectionPad1d as ReflectionPad1d
from sporo.nn import ReflectionPad2d as ReflectionPad2d
from sporo.nn import ReflectionPad3d as ReflectionPad3d
from sporo.nn import ReplicationPad1d as ReplicationPad1d
from sporo.nn import ReplicationPad2d as ReplicationPad2d
from sporo.nn import ReplicationPad3d as ReplicationPad3d
from sporo.nn import Sigmoid as Sigmoid
from sporo.nn import SoftMarginLoss as SoftMarginLoss
from sporo.nn import Tanh as Tanh
from sporo.nn import ZeroPad2d as ZeroPad2d

Hardshrink = _nn.HShrink
Hardsigmoid = _nn.HSigmoid
Hardswish = _nn.HSwish
SELU = _nn.SeLU
Softshrink = _nn.SoftShrink
