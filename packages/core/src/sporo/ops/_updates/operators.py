"""Operator classes for one step of an optimizer. They write their state and return it. `use_locking` has no effect."""

from __future__ import annotations

from collections.abc import Sequence

from sporo._core.primitives import elementwise as E
from sporo._core.tensor.box import Tensor
from sporo.ops._arrays.creation import ones_like, zeros_like
from sporo.ops._functional.primitive import Primitive
from sporo.ops._functional.state import assign, assign_sub
from sporo.ops._updates import formulas
from sporo.ops._updates.formulas import Number, Results

__all__ = [
    "SGD",
    "Adam",
    "AdamNoUpdateParam",
    "AdamWeightDecay",
    "ApplyAdaMax",
    "ApplyAdadelta",
    "ApplyAdagrad",
    "ApplyAdagradDA",
    "ApplyAdagradV2",
    "ApplyAdamWithAmsgrad",
    "ApplyAdamWithAmsgradV2",
    "ApplyAddSign",
    "ApplyCenteredRMSProp",
    "ApplyFtrl",
    "ApplyGradientDescent",
    "ApplyKerasMomentum",
    "ApplyMomentum",
    "ApplyPowerSign",
    "ApplyProximalAdagrad",
    "ApplyProximalGradientDescent",
    "ApplyRMSProp",
    "FusedWeightScaleApplyMomentum",
    "LARSUpdate",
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
        self, variable: Tensor, accumulation: Tensor, learning_rate: Number, gradient: Tensor, momentum: Tensor | float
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


class ApplyAdagradV2(Primitive):
    """`ApplyAdagrad`, with `epsilon` added to the root.

    >>> var, state = Parameter(Tensor([1.0])), Parameter(Tensor([0.0]))
    >>> ops.ApplyAdagradV2(1.0)(var, state, 1.0, Tensor([3.0]))[0].tolist()
    [0.25]
    """

    def __init__(self, epsilon: float, update_slots: bool = True) -> None:
        self.epsilon, self.update_slots = epsilon, update_slots

    def __call__(self, var: Tensor, accum: Tensor, lr: Number, grad: Tensor) -> Results:
        return write_results((var, accum), formulas.adagrad(var, grad, lr, accum, self.epsilon, self.update_slots))


class ApplyAdagradDA(_Step):
    """A step of Adagrad by dual averaging: `var` is computed anew from the sums of the gradients and their squares.

    >>> var, first, second = (Parameter(Tensor([value])) for value in (1.0, 0.0, 0.0))
    >>> ops.ApplyAdagradDA()(var, first, second, Tensor([4.0]), 1.0, 2.0, 0.0, 1).tolist()
    [-0.5]
    """

    def __call__(
        self, var: Tensor, gradient_accumulator: Tensor, gradient_squared_accumulator: Tensor, grad: Tensor, lr: Number,
        l1: Number, l2: Number, global_step: Number,
    ) -> Tensor:  # fmt: skip
        state = gradient_accumulator, gradient_squared_accumulator
        return write_results((var, *state), formulas.dual_averaging(grad, lr, state, l1, l2, global_step))[0]


class ApplyProximalGradientDescent(Primitive):
    """var -= alpha * delta, after which the penalties `l1` and `l2` pull it towards zero.

    >>> var = Parameter(Tensor([1.0]))
    >>> ops.ApplyProximalGradientDescent()(var, 0.5, 0.5, 0.0, Tensor([1.0])).tolist()
    [0.25]
    """

    def __call__(self, var: Tensor, alpha: Number, l1: Number, l2: Number, delta: Tensor) -> Tensor:
        return assign(var, formulas.proximal_descent(var, delta, alpha, l1, l2))


class ApplyProximalAdagrad(_Step):
    """A step of `nn.ProximalAdagrad`.

    >>> var, state = Parameter(Tensor([1.0])), Parameter(Tensor([0.0]))
    >>> ops.ApplyProximalAdagrad()(var, state, 0.5, 1.0, 0.0, Tensor([2.0]))[0].tolist()
    [0.25]
    """

    def __call__(self, var: Tensor, accum: Tensor, lr: Number, l1: Number, l2: Number, grad: Tensor) -> Results:
        return write_results((var, accum), formulas.proximal_adagrad(var, grad, lr, accum, l1, l2))


class ApplyFtrl(_Step):
    """A step of `nn.FTRL`.

    >>> var, first, second = (Parameter(Tensor([value])) for value in (1.0, 0.0, 0.0))
    >>> ops.ApplyFtrl()(var, first, second, Tensor([2.0]), 0.5, 0.0, 0.0, -0.5).tolist()
    [0.5]
    """

    def __call__(
        self, var: Tensor, accum: Tensor, linear: Tensor, grad: Tensor, lr: Number, l1: Number, l2: Number,
        lr_power: Number,
    ) -> Tensor:  # fmt: skip
        return write_results((var, accum, linear), formulas.ftrl(var, grad, lr, (accum, linear), lr_power, l1, l2))[0]


class ApplyAddSign(Primitive):
    """var -= lr * (alpha + sign_decay * sign(grad) * sign(m)) * grad, where `m` is the new mean of the gradient.

    >>> var, state = Parameter(Tensor([1.0])), Parameter(Tensor([0.0]))
    >>> ops.ApplyAddSign()(var, state, 0.5, 1.0, 0.5, 0.9, Tensor([1.0]))[0].tolist()
    [0.25]
    """

    def __call__(
        self, var: Tensor, m: Tensor, lr: Number, alpha: Number, sign_decay: Number, beta: Number, grad: Tensor
    ) -> Results:
        results = formulas.by_agreement(var, grad, lr, m, beta, lambda agreement: alpha + sign_decay * agreement)
        return write_results((var, m), results)


class ApplyPowerSign(Primitive):
    """`ApplyAddSign`, with the factor exp(logbase * sign_decay * sign(grad) * sign(m)).

    >>> var, state = Parameter(Tensor([1.0])), Parameter(Tensor([0.0]))
    >>> round(ops.ApplyPowerSign()(var, state, 1.0, 1.0, 1.0, 0.9, Tensor([1.0]))[0].item(), 3)
    -1.718
    """

    def __call__(
        self, var: Tensor, m: Tensor, lr: Number, logbase: Number, sign_decay: Number, beta: Number, grad: Tensor
    ) -> Results:
        growth = logbase * sign_decay
        results = formulas.by_agreement(var, grad, lr, m, beta, lambda agreement: E.exp(growth * agreement))
        return write_results((var, m), results)


class ApplyKerasMomentum(Primitive):
    """accum = momentum * accum - lr * grad, and then var += accum.

    >>> var, state = Parameter(Tensor([1.0])), Parameter(Tensor([0.0]))
    >>> ops.ApplyKerasMomentum()(var, state, 0.25, Tensor([1.0]), 0.9)[1].tolist()
    [-0.25]
    """

    def __init__(self, use_locking: bool = False, use_nesterov: bool = False) -> None:
        self.use_locking, self.use_nesterov = use_locking, use_nesterov

    def __call__(self, var: Tensor, accum: Tensor, lr: Number, grad: Tensor, momentum: Number) -> Results:
        return write_results((var, accum), formulas.keras_momentum(var, grad, lr, accum, momentum, self.use_nesterov))


class FusedWeightScaleApplyMomentum(Primitive):
    """`ApplyMomentum` for the gradient (gradient + weight_decay * variable) * loss_scale.

    >>> var, state = Parameter(Tensor([1.0])), Parameter(Tensor([0.0]))
    >>> ops.FusedWeightScaleApplyMomentum()(1.0, 0.5, var, state, 0.25, Tensor([3.0]), 0.9).tolist()
    [0.5]
    """

    def __call__(
        self, weight_decay: Number, loss_scale: Number, variable: Tensor, accumulation: Tensor, learning_rate: Number,
        gradient: Tensor, momentum: Number,
    ) -> Tensor:  # fmt: skip
        gradient = (gradient + weight_decay * variable) * loss_scale
        return ApplyMomentum()(variable, accumulation, learning_rate, gradient, momentum)


class AdamNoUpdateParam(Primitive):
    """What `Adam` would add to the weight. Only `m` and `v` are written.

    >>> m, v = Parameter(Tensor([0.0])), Parameter(Tensor([0.0]))
    >>> ops.AdamNoUpdateParam()(m, v, 0.5, 0.75, 0.25, 0.5, 0.75, 0.0, Tensor([8.0])).tolist()
    [-0.25]
    """

    def __init__(self, use_locking: bool = False, use_nesterov: bool = False) -> None:
        self.use_locking, self.use_nesterov = use_locking, use_nesterov

    def __call__(
        self, m: Tensor, v: Tensor, beta1_power: Number, beta2_power: Number, lr: Number, beta1: Number, beta2: Number,
        epsilon: Number, gradient: Tensor,
    ) -> Tensor:  # fmt: skip
        step = Adam(use_nesterov=self.use_nesterov)
        return step(zeros_like(m), m, v, beta1_power, beta2_power, lr, beta1, beta2, epsilon, gradient)[0]


class LARSUpdate(Primitive):
    """The gradient that `nn.LARS` hands on. `norm_weight` and `norm_gradient` are sums of squares.

    >>> weight, gradient = Tensor([2.0]), Tensor([8.0])
    >>> ops.LARSUpdate(0.0, 0.5)(weight, gradient, Tensor(4.0), Tensor(64.0), 0.0, 0.1).tolist()
    [1.0]
    """

    def __init__(self, epsilon: float = 1e-5, hyperpara: float = 0.001, use_clip: bool = False) -> None:
        self.epsilon, self.hyperpara, self.use_clip = epsilon, hyperpara, use_clip

    def __call__(
        self, weight: Tensor, gradient: Tensor, norm_weight: Tensor, norm_gradient: Tensor, weight_decay: Number,
        learning_rate: Number,
    ) -> Tensor:  # fmt: skip
        norms, limit = (E.sqrt(norm_weight), E.sqrt(norm_gradient)), learning_rate if self.use_clip else None
        return formulas.lars_gradient(weight, gradient, weight_decay, self.hyperpara, self.epsilon, limit, norms)
