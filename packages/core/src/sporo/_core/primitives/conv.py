"""Convolution and its two gradients, each of which is differentiated by the other two."""

from __future__ import annotations

import math
from typing import Any

from sporo._core.base import check
from sporo._core.dispatch.primitive import ArrayModule, Gradients
from sporo._core.primitives.matmul import Product, check_bias, check_same_dtype
from sporo._core.primitives.reduce import Reduce
from sporo._core.primitives.window import Window, image_spec
from sporo._core.tensor.box import Tensor
from sporo._core.tensor.spec import Shape, Spec
from sporo._core.tensor.value import Array


class Conv(Product):
    """Correlate x with a weight (out, in / groups, *kernel), and add an optional bias."""

    window: Window
    groups: int
    is_coarse: bool = False

    dims = "n.,.,.->n."
    reads = "1,0,"
    stored_as = "Conv", "window", "groups"
    factor_count = 3
    addend = 2

    def infer(self, x: Spec, weight: Spec, *bias: Spec) -> Spec:
        size = self.window.output_size(x.shape)
        check_same_dtype(x, weight, *bias)
        _check_weight(weight, self.window, self.groups)
        if x.shape[1] != weight.shape[1] * self.groups:
            wanted = f"the weight of shape {weight.shape} needs {weight.shape[1] * self.groups}"
            raise check.error(ValueError, f"the input of shape {x.shape} has {x.shape[1]} channels, but {wanted}.")
        check_bias(weight.shape[0], *bias)
        return image_spec(x, weight.shape[0], size)

    def reference(self, xp: ArrayModule, x: Array, weight: Array, *bias: Array) -> Array:
        size = self.window.output_size(x.shape)
        x, weight = _grouped(self.window.padded(xp, x), 1, self.groups), _grouped(weight, 0, self.groups)
        out: Any = sum(
            xp.einsum("ngc...,gkc->ngk...", x[pixels], weight[tap]) for tap, pixels in self.window.taps(size)
        )
        out = _ungrouped(out, 1)
        return out + bias[0].reshape(-1, *[1] * len(size)) if bias else out

    def vjp(self, grad: Tensor, out: Tensor, x: Tensor, weight: Tensor, *bias: Tensor) -> Gradients:
        return (
            lambda: self.alike(ConvInputGrad(self.window, self.groups, x.shape[2:]))(grad, weight),
            lambda: self.alike(ConvWeightGrad(self.window, self.groups))(grad, x),
            *[lambda: Reduce("sum", (0, *range(2, grad.ndim)), False)(grad) for _ in bias],
        )

    def flops(self, out: Spec, *specs: Spec) -> int:
        return 2 * out.size * math.prod(specs[1].shape[1:])

    def split_dims(self, *specs: Spec) -> str:
        return "nc.,kc.,k->nk." if self.groups == 1 else self.dims


class ConvInputGrad(Product):
    """The transposed convolution: from y's gradient and the weight to the gradient of an x of spatial size `size`."""

    window: Window
    groups: int
    size: Shape
    is_coarse: bool = False

    dims = "n.,.->n."
    reads = "1,0"
    stored_as = "ConvInputGrad", "window", "groups", "size"
    factor_count = 2

    def infer(self, y: Spec, weight: Spec) -> Spec:
        check_same_dtype(y, weight)
        _check_weight(weight, self.window, self.groups)
        if y.ndim != weight.ndim or y.shape[1] != weight.shape[0]:
            wanted = f"{weight.ndim} dimensions and {weight.shape[0]} channels"
            raise check.error(
                ValueError, f"the input has shape {y.shape}, but the weight {weight.shape} needs {wanted}."
            )
        x = image_spec(y, weight.shape[1] * self.groups, self.size)
        if self.window.output_size(x.shape) != y.shape[2:]:
            raise check.error(ValueError, f"an input of shape {y.shape} cannot give an output of size {self.size}.")
        return x

    def reference(self, xp: ArrayModule, y: Array, weight: Array) -> Array:
        x = xp.zeros((y.shape[0], weight.shape[1] * self.groups, *self.size), y.dtype)
        x, size = _grouped(self.window.padded(xp, x), 1, self.groups), y.shape[2:]
        y, weight = _grouped(y, 1, self.groups), _grouped(weight, 0, self.groups)
        for tap, pixels in self.window.taps(size):
            x[pixels] += xp.einsum("ngk...,gkc->ngc...", y, weight[tap])
        return self.window.unpadded(_ungrouped(x, 1))

    def vjp(self, grad: Tensor, out: Tensor, y: Tensor, weight: Tensor) -> Gradients:
        return (
            lambda: self.alike(Conv(self.window, self.groups))(grad, weight),
            lambda: self.alike(ConvWeightGrad(self.window, self.groups))(y, grad),
        )

    def flops(self, out: Spec, *specs: Spec) -> int:
        return 2 * specs[0].size * math.prod(specs[1].shape[1:])

    def split_dims(self, *specs: Spec) -> str:
        return "nk.,kc.->nc." if self.groups == 1 else self.dims


class ConvWeightGrad(Product):
    """From y's gradient and x to the gradient of the weight."""

    window: Window
    groups: int
    is_coarse: bool = False

    reads = "1,0"
    stored_as = "ConvWeightGrad", "window", "groups"
    factor_count = 2

    def infer(self, y: Spec, x: Spec) -> Spec:
        return Spec((y.shape[1], x.shape[1] // self.groups, *self.window.kernel), y.dtype)

    def reference(self, xp: ArrayModule, y: Array, x: Array) -> Array:
        size, spatial = y.shape[2:], "xyz"[: y.ndim - 2]
        y, x = _grouped(y, 1, self.groups), _grouped(self.window.padded(xp, x), 1, self.groups)
        weight = xp.zeros((self.groups, y.shape[2], x.shape[2], *self.window.kernel), y.dtype)
        for tap, pixels in self.window.taps(size):
            weight[tap] = xp.einsum(f"ngk{spatial},ngc{spatial}->gkc", y, x[pixels])
        return _ungrouped(weight, 0)

    def vjp(self, grad: Tensor, out: Tensor, y: Tensor, x: Tensor) -> Gradients:
        return (
            lambda: self.alike(Conv(self.window, self.groups))(x, grad),
            lambda: self.alike(ConvInputGrad(self.window, self.groups, x.shape[2:]))(y, grad),
        )

    def flops(self, out: Spec, *specs: Spec) -> int:
        return 2 * specs[0].size * math.prod(out.shape[1:])

    def suits(self, *specs: Spec) -> bool:
        y, x = specs
        return Conv(self.window, self.groups).infer(x, self.infer(y, x)).in_c_order() is y.in_c_order()

    def split_dims(self, *specs: Spec) -> str:
        return "nk.,nc.->kc." if self.groups == 1 else "n.,n.->."


def _check_weight(weight: Spec, window: Window, groups: int) -> None:
    if weight.shape[2:] != window.kernel or weight.shape[0] % groups:
        wanted = f"(a multiple of {groups} groups, channels in a group, {', '.join(map(str, window.kernel))})"
        raise check.error(ValueError, f"the weight has shape {weight.shape}, but needs {wanted}.")


def _grouped(x: Array, axis: int, groups: int) -> Array:
    return x.reshape(*x.shape[:axis], groups, x.shape[axis] // groups, *x.shape[axis + 1 :])


def _ungrouped(x: Array, axis: int) -> Array:
    return x.reshape(*x.shape[:axis], x.shape[axis] * x.shape[axis + 1], *x.shape[axis + 2 :])
