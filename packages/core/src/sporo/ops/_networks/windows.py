"""From MindSpore's kernel, stride, padding and dilation arguments to a Window."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from sporo._core.base import check
from sporo._core.base.symbolic.numbers import larger, smaller
from sporo._core.base.symbolic.shortcuts import remembered
from sporo._core.dispatch.bind import as_tensor
from sporo._core.primitives.window import Window
from sporo._core.tensor.box import Tensor
from sporo._core.tensor.spec import Shape
from sporo.ops._arrays.shape import movedim

Sizes = int | tuple[int, ...] | list[int]


def per_axis(name: str, value: Sizes, rank: int, minimum: int = 1) -> Shape:
    """One size for each spatial axis, from one for all, one each, or one each after (1, 1) for batch and channels."""
    sizes = check.integers(name, value, minimum)
    if len(sizes) == rank + 2 and sizes[:2] == (1, 1):
        return sizes[2:]
    if len(sizes) not in (1, rank):
        raise check.error(ValueError, f"{name} must be one size or {rank}, but is {value}.")
    return sizes * (rank // len(sizes))


def both_sides(padding: Sizes, rank: int) -> tuple[Shape, Shape]:
    """The padding before and after each axis, from one amount, one an axis, or (top, bottom, left, right)."""
    amounts = check.shape(padding, "padding")
    if len(amounts) == 2 * rank:
        return amounts[::2], amounts[1::2]
    each = per_axis("padding", amounts, rank, minimum=0)
    return each, each


def check_image(shape: Shape, rank: int) -> None:
    if len(shape) != rank + 2:
        raise check.error(
            ValueError, f"the input has shape {shape}, but needs (batch, channels) and {rank} spatial axes."
        )


def _window(size: Shape, kernel: Sizes, stride: Sizes, pad_mode: str, padding: Any, dilation: Sizes) -> Window:
    rank = len(size)
    kernel, stride = per_axis("kernel_size", kernel, rank), per_axis("stride", stride, rank)
    dilation, (before, after) = per_axis("dilation", dilation, rank), both_sides(padding, rank)
    pad_mode = check.choice("pad_mode", str(pad_mode).lower(), ("valid", "same", "pad"))
    if pad_mode != "pad" and any(before + after):
        raise check.error(ValueError, f"padding {padding} needs pad_mode='pad', not {pad_mode!r}.")
    if pad_mode == "same":
        axes = zip(size, kernel, stride, dilation, strict=True)
        totals = [larger((-(-n // s) - 1) * s + (k - 1) * d + 1 - n, 0) for n, k, s, d in axes]
        before, after = tuple([total // 2 for total in totals]), tuple([total - total // 2 for total in totals])
    return Window(kernel, stride, dilation, before, after)


_known_window = remembered(_window)  # the checks take longer than a small kernel


def window_for(size: Shape, kernel: Sizes, stride: Sizes, pad_mode: str, padding: Any, dilation: Sizes = 1) -> Window:
    """For a map of this size. "same" gives ceil(size / stride) outputs, and puts an odd pad at the end."""
    is_plain = {type(kernel), type(stride), type(padding), type(dilation)} <= {int, tuple} and type(pad_mode) is str
    return (_known_window if is_plain else _window)(size, kernel, stride, pad_mode, padding, dilation)


def rounded_up(window: Window, size: Shape) -> Window:
    """Pad the end for one more window where a part of one is left, unless it would start past the input."""
    after = []
    for n, kernel, stride, dilation, before, end in zip(size, *window, strict=True):
        reach = (kernel - 1) * dilation + 1
        steps = -(-(n + before + end - reach) // stride)
        steps = larger(steps - 1, smaller(steps, (n + before - 1) // stride))
        after.append(larger(end, steps * stride + reach - n - before))
    return window._replace(after=tuple(after))


def channels_first(x: Tensor, data_format: str) -> Tensor:
    return movedim(x, -1, 1) if data_format == "NHWC" else as_tensor(x)


def in_format(data_format: str, x: Tensor, function: Callable[[Tensor], Tensor]) -> Tensor:
    result = function(channels_first(x, data_format))
    return movedim(result, 1, -1) if data_format == "NHWC" else result


def checked_format(data_format: str, *others: str) -> str:
    return check.choice("data_format", data_format, ("NCHW", "NHWC", *others))


def only_format(data_format: str, known: str) -> str:
    return check.choice("data_format", data_format, [known])
