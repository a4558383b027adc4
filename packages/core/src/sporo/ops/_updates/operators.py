"""Operator classes for one step of an optimizer. They write their state and return it. `use_locking` has no effect."""

from __future__ import annotations

from collections.abc import Sequence

from sporo._core.primitives import elementwise as E
from sporo._core.tensor.box import Tensor
from sporo.ops._arrays.creation import ones_like
from sporo.ops._functional.primitive import Primitive
from sporo.ops._functional.state import assign, assign_sub
from sporo.ops._updates import formulas
from sporo.ops._updates.formulas import Number, Results

__all__ = [
    "SGD", "Adam", "AdamWeightDecay", "ApplyAdaMax", "ApplyAdadelta", "ApplyAdagrad", "ApplyAdamWithAmsgrad",
    "ApplyAdamWithAmsgradV2", "ApplyCenteredRMSProp", "ApplyGradientDescent", "ApplyMomentum", "ApplyRMSProp",
]  # fmt: skip


def write_results(targets: Sequence[Tensor], results: Sequence[Tensor]) -> Results:
    """State that a formula hands back unused is not touched, so its initializer need never run."""
    pairs = zip(targets, results, strict=True)
    return tuple([target if result is target else assign(target, result) for target, result in pairs])


class ApplyMomentum(Primitive):
    """One step of momentum descent, written into `variable` and `accumulation`. `use_locking` has no effect."""

    def __init__(self, use_nesterov: bool = False, use_locking: bool = False, gradient_scale: float = 1.0) -> None:
        self.use_nesterov, self.gradient_scale = use_nesterov, gradient_scale

    def __call__(
        self, variable: Tensor, accumulation: Tensor, learning_rate: Tensor, gradient: Tensor, momentum: Tensor | float
    ) -> Tensor:
        gradient = gradient * self.gradient_scale
        results = formulas.heavy_ball(
            variable, gradient, learning_rate, accumulation, momentum, None, self.use_nesterov
        )
        return write_results((variable, accumulation), results)[0]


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
        is_fresh = (stat > 0) | ~moves
        before, gain = E.where(is_fresh, 0, accum), E.where(is_fresh, ones_like(accum), 1 - self.dampening)
        moved, velocity = formulas.heavy_ball(
            parameters, gradient, learning_rate, before, momentum, gain, self.nesterov
        )
        assign(accum, E.where(moves, velocity, accum))
        assign(stat, E.where(moves & (stat > 0), 0, stat))
        return assign(parameters, moved)


class Adam(Primitive):
    """A step of `nn.Adam`."""

    def __init__(self, use_locking: bool = False, use_nesterov: bool = False) -> None:
        self.use_locking, self.use_nesterov = use_locking, use_nesterov

    def __call__(
        self, var: Tensor, m: Tensor, v: Tensor, beta1_power: Number, beta2_power: Number, lr: Number,
        beta1: Number, beta2: Number, epsilon: Number, gradient: Tensor,
    ) -> Results:  # fmt: skip
        lr = formulas.adam_rate(lr, beta1_power, beta2_power)
        results = formulas.adam(var, gradient, lr, (m, v), (beta1, beta2), epsilon, self.use_nesterov)
        return write_results((var, m, v), results)


class AdamWeightDecay(_Step):
    """A step of `nn.AdamWeightDecay`."""

    def __call__(
        self, var: Tensor, m: Tensor, v: Tensor, lr: Number, beta1: Number, beta2: Number, epsilon: Number,
        decay: Number, gradient: Tensor,
    ) -> Results:  # fmt: skip
        results = formulas.adam_weight_decay(var, gradient, lr, (m, v), (beta1, beta2), epsilon, decay)
        return write_results((var, m, v), results)


class ApplyAdamWithAmsgradV2(_Step):
    """A step of Adam that divides by `vhat`, the largest second moment so far."""

    def __call__(
        self, var: Tensor, m: Tensor, v: Tensor, vhat: Tensor, beta1_power: Number, beta2_power: Number, lr: Number,
        beta1: Number, beta2: Number, epsilon: Number, grad: Tensor,
    ) -> Results:  # fmt: skip
        lr = formulas.adam_rate(lr, beta1_power, beta2_power)
        return write_results((var, m, v, vhat), formulas.adam(var, grad, lr, (m, v, vhat), (beta1, beta2), epsilon))


class ApplyAdamWithAmsgrad(Primitive):
    """`ApplyAdamWithAmsgradV2`, with its constants as attributes."""

    def __init__(
        self, beta1: float = 0.9, beta2: float = 0.999, epsilon: float = 1e-8, use_locking: bool = False
    ) -> None:
        self.beta1, self.beta2, self.epsilon = beta1, beta2, epsilon

    def __call__(
        self, var: Tensor, m: Tensor, v: Tensor, vhat: Tensor, beta1_power: Number, beta2_power: Number, lr: Number,
        grad: Tensor,
    ) -> Results:  # fmt: skip
        constants = self.beta1, self.beta2, self.epsilon
        return ApplyAdamWithAmsgradV2()(var, m, v, vhat, beta1_power, beta2_power, lr, *constants, grad)


class ApplyAdaMax(Primitive):
    """A step of `nn.AdaMax`."""

    def __call__(
        self, var: Tensor, m: Tensor, v: Tensor, beta1_power: Number, lr: Number, beta1: Number, beta2: Number,
        epsilon: Number, grad: Tensor,
    ) -> Results:  # fmt: skip
        lr = lr / (1 - beta1_power)
        return write_results((var, m, v), formulas.adamax(var, grad, lr, (m, v), (beta1, beta2), epsilon))


class ApplyAdagrad(Primitive):
    """A step of `nn.Adagrad`. Without `update_slots`, `accum` stays as it is."""

    def __init__(self, update_slots: bool = True) -> None:
        self.update_slots = update_slots

    def __call__(self, var: Tensor, accum: Tensor, lr: Number, grad: Tensor) -> Results:
        return write_results((var, accum), formulas.adagrad(var, grad, lr, accum, 0.0, self.update_slots))


class ApplyAdadelta(Primitive):
    """A step of `nn.Adadelta`."""

    def __call__(
        self, var: Tensor, accum: Tensor, accum_update: Tensor, lr: Number, rho: Number, epsilon: Number, grad: Tensor
    ) -> Results:
        state = accum, accum_update
        return write_results((var, *state), formulas.adadelta(var, grad, lr, state, rho, epsilon))


class ApplyRMSProp(_Step):
    """A step of `nn.RMSProp`."""

    def __call__(
        self, var: Tensor, mean_square: Tensor, moment: Tensor, learning_rate: Number, grad: Tensor, decay: Number,
        momentum: Number, epsilon: Number,
    ) -> Tensor:  # fmt: skip
        state = mean_square, moment
        results = formulas.rmsprop(var, grad, learning_rate, state, decay, momentum, epsilon)
        return write_results((var, *state), results)[0]


class ApplyCenteredRMSProp(_Step):
    """A step of `nn.RMSProp(centered=True)`."""

    def __call__(
        self, var: Tensor, mean_gradient: Tensor, mean_square: Tensor, moment: Tensor, grad: Tensor,
        learning_rate: Number, decay: Number, momentum: Number, epsilon: Number,
    ) -> Tensor:  # fmt: skip
        state = mean_square, moment, mean_gradient
        results = formulas.rmsprop(var, grad, learning_rate, state, decay, momentum, epsilon)
        return write_results((var, *state), results)[0]
