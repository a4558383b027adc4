"""Plans for convolutions: by cuDNN where it can, and otherwise by a plain kernel of our own."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from sporo._core.backend.cuda.cudnn import (
    LARGEST_TENSOR,
    TYPES,
    Description,
    RefusedError,
    Strided,
    cudnn_of,
    warn_of_refusal,
)
from sporo._core.backend.cuda.kernel import Kernel, Site, aligned, plans_on_gpu
from sporo._core.backend.cuda.launches import Address, Call, Work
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


def _planned(conv: Any, operands: tuple[Spec, Spec], x: Spec, y: Spec) -> Any:
    out = conv.infer(*operands)
    if x.dtype.is_complex:
        return None
    if not all(spec.size for spec in (*operands, out)):
        return lambda *_: Convert(out)(0)
    if x.dtype._name in TYPES and cudnn_of(settings.gpu) is not None:
        if not _is_even(conv.window, x.shape[2:], y.shape[2:]):
            return functools.partial(_framed, conv, x.shape[2:], y.shape[2:])
        try:
            return _by_cudnn(conv, operands, out)
        except RefusedError as error:
            warn_of_refusal(f"{conv.name} of {operands[0]} and {operands[1]}", error)
    return _by_our_own(conv, x, y, out)


def _framed(conv: Any, x_size: Shape, y_size: Shape, first: Tensor, second: Tensor) -> Tensor:
    """The same result, with the padding done outside the convolution."""
    window, size, in_frame, in_x = _frame(conv.window, x_size, y_size)
    if isinstance(conv, ConvInputGrad):
        return _placed(ConvInputGrad(window, conv.groups, size)(first, second), in_frame, x_size, in_x)
    if isinstance(conv, Conv):
        return Conv(window, conv.groups)(_placed(first, in_x, size, in_frame), second)
    return ConvWeightGrad(window, conv.groups)(first, _placed(second, in_x, size, in_frame))


def _by_our_own(conv: Any, x: Spec, y: Spec, out: Spec) -> Kernel:
    channels, window = (x.shape[1], y.shape[1], conv.groups), window_fields(conv.window, x, y)
    if isinstance(conv, ConvWeightGrad):
        function, pixels = functools.partial(window_function, "weight_gradient", x), y.size // y.shape[1]
        return sweep(function, out.size, pixels, 1, None, lambda *given: (*given, *channels, *window))
    convolve, options = window_function("convolve", x), (channels, window, isinstance(conv, Conv))
    return Kernel(lambda site, *given: convolve.on_threads(out.size, out.size, *options, *given))


def _by_cudnn(conv: Any, operands: tuple[Spec, Spec], out: Spec) -> Kernel:
    if max(spec.size for spec in (*operands, out)) > LARGEST_TENSOR:
        raise RefusedError(f"a tensor may have {LARGEST_TENSOR} items at most")
    extra, window = max(2 - len(conv.window.kernel), 0), conv.window  # it wants two spatial axes, or three

    def strided(spec: Spec) -> Strided:
        shape = (*spec.shape[:2], *[1] * extra, *spec.shape[2:])
        return Strided.dense(shape, (0, *range(2, len(shape)), 1), spec.dtype)

    def describe(made: Description) -> None:
        first, second = (made.operand(strided(spec)) for spec in operands)
        options = {
            "padding": (0,) * extra + window.before,
            "stride": (1,) * extra + window.stride,
            "dilation": (1,) * extra + window.dilation,
        }
        if isinstance(conv, ConvWeightGrad):
            result = made.graph.conv_wgrad(image=second, loss=first, **options)
        else:
            result = (made.graph.conv_fprop if isinstance(conv, Conv) else made.graph.conv_dgrad)(
                first, second, **options
            )
        made.result(result, strided(out))

    cudnn: Any = cudnn_of(settings.gpu)
    operation = cudnn.fastest(describe, out.dtype, settings.conv_allows_tf32)
    if out is out.channels_last():
        return Kernel(lambda site, *given: [Call(operation.run, (site.scratch, *given))], operation.workspace)
    # A weight's gradient comes out channels-last, so it waits in the scratch memory to be put in C order.
    reorder, detour = broadcast_copy(out.channels_last(), out), aligned(operation.workspace)

    def bind(site: Site, first: Address, second: Address, result: Address) -> list[Work]:
        made = site.scratch + detour
        return [Call(operation.run, (site.scratch, first, second, made)), *reorder.bind(site, made, result)]

    return Kernel(bind, detour + out.nbytes)


@plans_on_gpu(Conv, _operands)
def plan_conv(conv: Conv, x: Spec, weight: Spec, *bias: Spec) -> Any:
    if bias:  # the sum then fuses with whatever follows
        return lambda x, weight, bias: add(conv(x, weight), reshape(bias, (bias.size, *[1] * (x.ndim - 2))))
    return _planned(conv, (x, weight), x, conv.infer(x, weight))


@plans_on_gpu(ConvInputGrad, _operands)
def plan_conv_input_grad(conv: ConvInputGrad, y: Spec, weight: Spec) -> Any:
    return _planned(conv, (y, weight), conv.infer(y, weight), y)


@plans_on_gpu(ConvWeightGrad, _operands)
def plan_conv_weight_grad(conv: ConvWeightGrad, y: Spec, x: Spec) -> Any:
    return _planned(conv, (y, x), x, y)
