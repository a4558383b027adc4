"""Operator classes for one step of an optimizer. They write their state and return it. `use_locking` has no effect."""

from __future__ import annotations

from typing import Any

from sporo._core.primitives import elementwise as E
from sporo._core.tensor.box import Tensor
from sporo.ops._functional.primitive import Primitive
from sporo.ops._functional.state import assign, assign_sub

__all__ = [
    "SGD", "Adam", "AdamWeightDecay", "ApplyAdaMax", "ApplyAdadelta", "ApplyAdagrad", "ApplyAdamWithAmsgrad",
    "ApplyAdamWithAmsgradV2", "ApplyCenteredRMSProp", "ApplyGradientDescent", "ApplyMomentum", "ApplyRMSProp",
]  # fmt: skip

Number = Tensor | float


class ApplyMomentum(Primitive):
    """One step of momentum descent, written into `variable` and `accumulation`. `use_locking` has no effect."""

    def __init__(self, use_nesterov: bool = False, use_locking: bool = False, gradient_scale: float = 1.0) -> None:
        self.use_nesterov, self.gradient_scale = use_nesterov, gradient_scale

    def __call__(
        self, variable: Tensor, accumulation: Tensor, learning_rate: Tensor, gradient: Tensor, momentum: Tensor | float
    ) -> Tensor:
        gradient = gradient * self.gradient_scale
        assign(accumulation, accumulation * momentum + gradient)
        step = gradient + accumulation * momentum if self.use_nesterov else accumulation
        return assign(variable, variable - learning_rate * step)


def _blend(average: Tensor, decay: Number, new: Tensor) -> Tensor:
    return assign(average, average * decay + new * (1 - decay))


def _corrected(lr: Number, beta1_power: Number, beta2_power: Number) -> Any:
    return lr * (1 - beta2_power) ** 0.5 / (1 - beta1_power)


class _Step(Primitive):
    def __init__(self, use_locking: bool = False) -> None:
        self.use_locking = use_locking


class ApplyGradientDescent(Primitive):
    """var -= alpha * delta."""

    def __call__(self, var: Tensor, alpha: Number, delta: Tensor) -> Tensor:
        return assign_sub(var, alpha * delta)


class SGD(Primitive):
    """A step of `nn.SGD`. Where `stat` is positive the step is the first, and `accum` starts from the gradient."""

    def __init__(self, dampening: float = 0.0, weight_decay: float = 0.0, nesterov: bool = False) -> None:
        self.dampening, self.weight_decay, self.nesterov = dampening, weight_decay, nesterov

    def __call__(
        self, parameters: Tensor, gradient: Tensor, learning_rate: Number, accum: Tensor, momentum: Number, stat: Tensor
    ) -> Tensor:
        gradient, moves = gradient + self.weight_decay * parameters, E.lt(0, momentum)
        velocity = E.where(stat > 0, gradient, accum * momentum + gradient * (1 - self.dampening))
        assign(accum, E.where(moves, velocity, accum))
        assign(stat, E.where(moves & (stat > 0), 0, stat))
        step = E.where(moves, gradient + momentum * velocity if self.nesterov else velocity, gradient)
        return assign_sub(parameters, learning_rate * step)


class Adam(Primitive):
    """A step of `nn.Adam`."""

    def __init__(self, use_locking: bool = False, use_nesterov: bool = False) -> None:
        self.use_locking, self.use_nesterov = use_locking, use_nesterov

    def __call__(
        self, var: Tensor, m: Tensor, v: Tensor, beta1_power: Number, beta2_power: Number, lr: Number,
        beta1: Number, beta2: Number, epsilon: Number, gradient: Tensor,
    ) -> tuple[Tensor, ...]:  # fmt: skip
        m, v = _blend(m, beta1, gradient), _blend(v, beta2, gradient * gradient)
        ahead = m * beta1 + gradient * (1 - beta1) if self.use_nesterov else m
        return assign_sub(var, _corrected(lr, beta1_power, beta2_power) * ahead / (E.sqrt(v) + epsilon)), m, v


class AdamWeightDecay(_Step):
    """A step of `nn.AdamWeightDecay`."""

    def __call__(
        self, var: Tensor, m: Tensor, v: Tensor, lr: Number, beta1: Number, beta2: Number, epsilon: Number,
        decay: Number, gradient: Tensor,
    ) -> tuple[Tensor, ...]:  # fmt: skip
        m, v = _blend(m, beta1, gradient), _blend(v, beta2, gradient * gradient)
        return assign_sub(var, lr * (m / (E.sqrt(v) + epsilon) + decay * var)), m, v


class ApplyAdamWithAmsgradV2(_Step):
    """A step of Adam that divides by `vhat`, the largest second moment so far."""

    def __call__(
        self, var: Tensor, m: Tensor, v: Tensor, vhat: Tensor, beta1_power: Number, beta2_power: Number, lr: Number,
        beta1: Number, beta2: Number, epsilon: Number, grad: Tensor,
    ) -> tuple[Tensor, ...]:  # fmt: skip
        m, vhat = _blend(m, beta1, grad), assign(vhat, E.maximum(vhat, _blend(v, beta2, grad * grad)))
        return assign_sub(var, _corrected(lr, beta1_power, beta2_power) * m / (E.sqrt(vhat) + epsilon)), m, v, vhat


class ApplyAdamWithAmsgrad(Primitive):
    """`ApplyAdamWithAmsgradV2`, with its constants as attributes."""

    def __init__(
        self, beta1: float = 0.9, beta2: float = 0.999, epsilon: float = 1e-8, use_locking: bool = False
    ) -> None:
        self.beta1, self.beta2, self.epsilon = beta1, beta2, epsilon

    def __call__(
        self, var: Tensor, m: Tensor, v: Tensor, vhat: Tensor, beta1_power: Number, beta2_power: Number, lr: Number,
        grad: Tensor,
    ) -> tuple[Tensor, ...]:  # fmt: skip
        constants = self.beta1, self.beta2, self.epsilon
        return ApplyAdamWithAmsgradV2()(var, m, v, vhat, beta1_power, beta2_power, lr, *constants, grad)


class ApplyAdaMax(Primitive):
    """A step of `nn.AdaMax`."""

    def __call__(
        self, var: Tensor, m: Tensor, v: Tensor, beta1_power: Number, lr: Number, beta1: Number, beta2: Number,
        epsilon: Number, grad: Tensor,
    ) -> tuple[Tensor, ...]:  # fmt: skip
        m, v = _blend(m, beta1, grad), assign(v, E.maximum(v * beta2, E.absolute(grad)))
        return assign_sub(var, lr / (1 - beta1_power) * m / (v + epsilon)), m, v


class ApplyAdagrad(Primitive):
    """A step of `nn.Adagrad`. Without `update_slots`, `accum` stays as it is."""

    def __init__(self, update_slots: bool = True) -> None:
        self.update_slots = update_slots

    def __call__(self, var: Tensor, accum: Tensor, lr: Number, grad: Tensor) -> tuple[Tensor, ...]:
        accum = assign(accum, accum + grad * grad) if self.update_slots else accum
        return assign_sub(var, lr * grad / E.sqrt(E.where(E.eq(grad, 0), 1, accum))), accum


class ApplyAdadelta(Primitive):
    """A step of `nn.Adadelta`."""

    def __call__(
        self, var: Tensor, accum: Tensor, accum_update: Tensor, lr: Number, rho: Number, epsilon: Number, grad: Tensor
    ) -> tuple[Tensor, ...]:
        step = grad * E.sqrt(accum_update + epsilon) / E.sqrt(_blend(accum, rho, grad * grad) + epsilon)
        return assign_sub(var, lr * step), accum, _blend(accum_update, rho, step * step)


class ApplyRMSProp(_Step):
    """A step of `nn.RMSProp`."""

    def __call__(
        self, var: Tensor, mean_square: Tensor, moment: Tensor, learning_rate: Number, grad: Tensor, decay: Number,
        momentum: Number, epsilon: Number,
    ) -> Tensor:  # fmt: skip
        root = E.sqrt(_blend(mean_square, decay, grad * grad) + epsilon)
        return assign_sub(var, assign(moment, moment * momentum + learning_rate * grad / root))


class ApplyCenteredRMSProp(_Step):
    """A step of `nn.RMSProp(centered=True)`."""

    def __call__(
        self, var: Tensor, mean_gradient: Tensor, mean_square: Tensor, moment: Tensor, grad: Tensor,
        learning_rate: Number, decay: Number, momentum: Number, epsilon: Number,
    ) -> Tensor:  # fmt: skip
        variance = _blend(mean_square, decay, grad * grad) - _blend(mean_gradient, decay, grad) ** 2
        root = E.sqrt(E.relu(variance) + epsilon)  # rounding can make a variance negative
        return assign_sub(var, assign(moment, moment * momentum + learning_rate * grad / root))
