"""Plans for convolutions, and the choice of Winograd's method."""

from __future__ import annotations

from math import prod
from typing import Any

from sporo._core.backend.cpu.native import kernels
from sporo._core.backend.cpu.operands import as_factors, float32_or_halves, floats_or_int32, geometry, images
from sporo._core.backend.plans import Plan, expansion_plan, plans, unchanged
from sporo._core.base.settings import settings
from sporo._core.primitives.conv import Conv, ConvInputGrad, ConvWeightGrad
from sporo._core.primitives.finished import PLAIN, Epilogue
from sporo._core.primitives.shape import reshape
from sporo._core.primitives.window import Window
from sporo._core.tensor.dtypes import is_integer
from sporo._core.tensor.spec import Shape, Spec
from sporo._native import Kernel

FEWEST_CHANNELS = 8  # below this the transforms cost more than they save

# Cycles for one vector of channels, fitted on AVX2. They do not depend on the machine, so every machine chooses alike.
LANES = 8
MULTIPLY_ADD, IMAGE_TRANSFORM, WEIGHT_TRANSFORM, FILTER_PACKING = 0.55, 4.5, 3.0, 50
WINOGRAD_START = 30_000  # keeps tiny convolutions direct, where nothing is to be gained


def winograd_tile(window: Window, groups: int, x: Shape, y: Shape) -> int:
    """The fastest method for images of these shapes: F(4,3) or F(2,3) by its tile, or 0 for the direct one."""
    applies = window.kernel == (3, 3) and window.stride == (1, 1) and groups == 1
    if not (settings.winograd and applies and min(x[1], y[1]) >= FEWEST_CHANNELS):
        return 0
    in_vectors, out_vectors = -(-x[1] // LANES), -(-y[1] // LANES)
    filters, axes = x[1] * out_vectors, list(zip(x[2:], y[2:], window.dilation, window.before, strict=True))

    def cycles(tile: int) -> float:
        tiles = x[0] * prod([n // (tile * step) * step + min(n % (tile * step), step) for _, n, step, _ in axes])
        each_tile = MULTIPLY_ADD * filters + IMAGE_TRANSFORM * (in_vectors + out_vectors)
        return (tile + 2) ** 2 * (tiles * each_tile + WEIGHT_TRANSFORM * filters) + WINOGRAD_START

    direct = filters * (MULTIPLY_ADD * x[0] * prod([_taps_inside(*axis) for axis in axes]) + FILTER_PACKING)
    return min((direct, 0), (cycles(2), 2), (cycles(4), 4))[1]


def _taps_inside(size: int, outputs: int, dilation: int, before: int) -> int:
    """Along one axis. The direct method skips the padding."""
    shifts = [tap * dilation - before for tap in range(3)]
    return sum(max(min(outputs, size - shift) - max(-shift, 0), 0) for shift in shifts)


def _sizes(conv: Any, x: Spec, y: Spec) -> tuple[int, int, int, int, Any, int]:
    tile = 0 if is_integer(x.dtype) else winograd_tile(conv.window, conv.groups, x.shape, y.shape)
    return x.shape[0], x.shape[1], y.shape[1], conv.groups, geometry(conv.window, x.shape[2:], y.shape[2:]), tile


@plans(Conv, as_factors(images(1, unchanged)))
@floats_or_int32
def plan_conv(conv: Conv, x: Spec, weight: Spec, *bias: Spec, epilogue: Epilogue = PLAIN) -> Kernel | Plan:
    out = conv.infer(x, weight)
    if bias and is_integer(x.dtype):
        shape = out.shape[1], *[1] * (x.ndim - 2)
        return expansion_plan(lambda x, weight, bias: conv(x, weight) + reshape(bias, shape), (x, weight, *bias), out)
    epilogue = epilogue._replace(bias=True) if bias else epilogue
    return kernels.conv(*_sizes(conv, x, out), epilogue, x.dtype._name, conv.is_coarse)


@plans(ConvInputGrad, as_factors(images(1, unchanged)))
@floats_or_int32
def plan_conv_input_grad(conv: ConvInputGrad, y: Spec, weight: Spec, epilogue: Epilogue = PLAIN) -> Kernel:
    return kernels.conv_input_grad(*_sizes(conv, conv.infer(y, weight), y), epilogue, y.dtype._name, conv.is_coarse)


@plans(ConvWeightGrad, images(2, unchanged))
@float32_or_halves
def plan_conv_weight_grad(conv: ConvWeightGrad, y: Spec, x: Spec) -> Kernel:
    return kernels.conv_weight_grad(*_sizes(conv, x, y), y.dtype._name, conv.is_coarse)
