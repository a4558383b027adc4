"""Plans for convolutions: by cuDNN where it can, and otherwise by a plain kernel of our own."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from sporo._core.backend.cuda.cudnn import FORWARD, INPUT_GRADIENT, WEIGHT_GRADIENT, Convolution, Problem, cudnn_of
from sporo._core.backend.cuda.device import Launch
from sporo._core.backend.cuda.kernel import Kernel, Site, plans_on_gpu
from sporo._core.backend.cuda.movement import broadcast_copy
from sporo._core.backend.cuda.pooling import channels_last, window_fields, window_function
from sporo._core.backend.cuda.reductions import sweep
from sporo._core.base.settings import settings
from sporo._core.primitives.conv import Conv, ConvInputGrad, ConvWeightGrad
from sporo._core.primitives.elementwise import Convert, add
from sporo._core.primitives.shape import Ranges, Slice, UpdateSlice, reshape
from sporo._core.primitives.window import Window
from sporo._core.tensor.box import Tensor, spec_of
from sporo._core.tensor.spec import Shape, Spec

ALIGNMENT = 256


def _is_even(window: Window, x: Shape, y: Shape) -> bool:
    """Whether padding both sides by `before` gives this y, as cuDNN needs."""
    return min(window.before) >= 0 and all(
        (size + 2 * before - dilation * (kernel - 1) - 1) // stride + 1 == count
        for size, count, kernel, stride, dilation, before, _ in zip(x, y, *window, strict=True)
    )


def _frame(window: Window, x: Shape, y: Shape) -> tuple[Window, Shape, Ranges, Ranges]:
    """The window without padding, the size of what it then covers, and the part of that and of x which coincide."""
    size = tuple([(n - 1) * s + d * (k - 1) + 1 for n, k, s, d in zip(y, *window[:3], strict=True)])
    in_x = tuple([range(max(-b, 0), min(n, whole - b)) for n, whole, b in zip(x, size, window.before, strict=True)])
    in_frame = tuple([range(part.start + b, part.stop + b) for part, b in zip(in_x, window.before, strict=True)])
    return window._replace(before=(0,) * len(x), after=(0,) * len(x)), size, in_frame, in_x


def _placed(image: Tensor, part: Ranges, size: Shape, where: Ranges) -> Tensor:
    """Zeros of a spatial size, with a part of an image in them."""
    spec = Spec((*image.shape[:2], *size), image.dtype).channels_last()
    taken = image if tuple(map(len, part)) == image.shape[2:] else Slice(part)(image)
    return taken if spec_of(taken).shape == spec.shape else UpdateSlice(where)(Convert(spec)(0), taken)


def _operands(conv: Any, *specs: Spec) -> Sequence[Spec]:
    return [*channels_last(conv, *specs[:2]), *specs[2:]]


def _planned(conv: Any, direction: str, x: Spec, weight: Spec, y: Spec, out: Spec) -> Any:
    if x.dtype.is_complex:
        return None
    if not (x.size and weight.size and y.size):
        return lambda *_: Convert(out)(0)
    cudnn = cudnn_of(settings.gpu)
    if cudnn is not None and x.dtype.is_floating_point:
        if not _is_even(conv.window, x.shape[2:], y.shape[2:]):
            return functools.partial(_framed, conv, x.shape[2:], y.shape[2:])
        if found := cudnn.convolution(Problem(direction, x, weight, y, conv.window, conv.groups)):
            return _by_cudnn(found, direction, weight)
    channels, window = (x.shape[1], y.shape[1], conv.groups), window_fields(conv.window, x, y)
    if direction == WEIGHT_GRADIENT:
        function, pixels = window_function("weight_gradient", x), y.size // y.shape[1]
        return sweep(function, out.size, pixels, 1, lambda *given: (*given, *channels, *window))
    function, options = window_function("convolve", x), (channels, window, direction == FORWARD)
    return Kernel(lambda site, *given: function.on_threads(out.size, out.size, *options, *given))


def _framed(conv: Any, x_size: Shape, y_size: Shape, first: Tensor, second: Tensor) -> Tensor:
    """The same result, with the padding done outside the convolution."""
    window, size, in_frame, in_x = _frame(conv.window, x_size, y_size)
    if isinstance(conv, ConvInputGrad):
        return _placed(ConvInputGrad(window, conv.groups, size)(first, second), in_frame, x_size, in_x)
    if isinstance(conv, Conv):
        return Conv(window, conv.groups)(_placed(first, in_x, size, in_frame), second)
    return ConvWeightGrad(window, conv.groups)(first, _placed(second, in_x, size, in_frame))


def _by_cudnn(convolution: Convolution, direction: str, weight: Spec) -> Kernel:
    """A weight's gradient comes out channels-last, so it waits in the scratch memory to be put in C order."""
    detour = -(-weight.nbytes // ALIGNMENT) * ALIGNMENT if direction == WEIGHT_GRADIENT and not weight.is_c_order else 0
    reorder = broadcast_copy(weight, weight.in_c_order())

    def bind(site: Site, first: int, second: int, out: int) -> list[Launch]:
        operands = (first, second) if direction == FORWARD else (second, first)
        launch = functools.partial(convolution.run, *operands, site.scratch if detour else out, site.scratch + detour)
        return [launch, *(reorder.bind(site, site.scratch, out) if detour else ())]

    return Kernel(bind, detour + convolution.workspace)


@plans_on_gpu(Conv, _operands)
def plan_conv(conv: Conv, x: Spec, weight: Spec, *bias: Spec) -> Any:
    if bias:  # the sum then fuses with whatever follows
        return lambda x, weight, bias: add(conv(x, weight), reshape(bias, (bias.size, *[1] * (x.ndim - 2))))
    y = conv.infer(x, weight)
    return _planned(conv, FORWARD, x, weight, y, y)


@plans_on_gpu(ConvInputGrad, _operands)
def plan_conv_input_grad(conv: ConvInputGrad, y: Spec, weight: Spec) -> Any:
    x = conv.infer(y, weight)
    return _planned(conv, INPUT_GRADIENT, x, weight, y, x)


@plans_on_gpu(ConvWeightGrad, _operands)
def plan_conv_weight_grad(conv: ConvWeightGrad, y: Spec, x: Spec) -> Any:
    weight = conv.infer(y, x)
    return _planned(conv, WEIGHT_GRADIENT, x, weight.channels_last(), y, weight)
