"""The update rule of each optimizer, for one weight. Each is pure, and gives the new weight and then the new state.

Bias corrections are folded into the scalars `lr` and `eps` where they can be, which saves work on every element.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from sporo._core.primitives.elementwise import expm1, flush, log, maximum, minimum, relu, sign, sqrt, where
from sporo._core.tensor.box import Box, Tensor
from sporo.ops._arrays.creation import ones_like
from sporo.ops._math.norms import norm
from sporo.ops._math.powers import rsqrt, square
from sporo.ops._math.rounding import clamp

Number = Tensor | float
Pair = Sequence[Number]
Results = tuple[Tensor, ...]
_SMALLEST_STEP = 2.0**-126  # of Rprop, where a size of 0 means that no step has been taken


def _flushed(average: Tensor) -> Tensor:
    """A decaying average would stay among the subnormal numbers, where arithmetic is slow."""
    return flush(average) if average.dtype.is_floating_point else average


def averaged(average: Tensor, sample: Tensor, decay: Number) -> Tensor:
    return _flushed(decay * average + (1 - decay) * sample)


def is_zero(setting: Number) -> bool:
    """Whether a setting switches its term off for good. One that is a tensor may change, and is never read."""
    return not isinstance(setting, Box) and not setting


def bias_correction(decay: Number, step: Tensor) -> Tensor:
    """1 - decay ** step, without the cancellation that a decay near 1 would bring."""
    if is_zero(decay):
        return ones_like(step)
    return -expm1(step * (log(decay) if isinstance(decay, Box) else math.log(decay)))


# One step size for a whole tensor


def heavy_ball(
    param: Tensor, grad: Tensor, lr: Number, velocity: Tensor, momentum: Number, gain: Number | None, nesterov: bool
) -> Results:
    velocity = _flushed(momentum * velocity + (grad if gain is None else gain * grad))
    direction = grad + momentum * velocity if nesterov else velocity
    return param - lr * direction, velocity


def keras_momentum(param: Tensor, grad: Tensor, lr: Number, step: Tensor, momentum: Number, nesterov: bool) -> Results:
    """`heavy_ball`, with the rate inside the sum of past steps."""
    return heavy_ball(param, -lr * grad, -1.0, step, momentum, None, nesterov)


def proximal_descent(param: Tensor, grad: Tensor, lr: Number, l1: Number, l2: Number) -> Tensor:
    """A plain step, after which the two penalties pull the weight towards zero, but never past it."""
    moved = param - lr * grad
    return sign(moved) * relu(abs(moved) - lr * l1) / (1 + lr * l2)


def by_agreement(
    param: Tensor, grad: Tensor, lr: Number, mean: Tensor, beta: Number, factor: Callable[[Tensor], Tensor]
) -> Results:
    """AddSign and PowerSign. `factor` gets 1 where the gradient has the sign of its mean, and -1 where it has not."""
    mean = averaged(mean, grad, beta)
    return param - lr * factor(sign(grad) * sign(mean)) * grad, mean


def averaged_descent(
    param: Tensor, grad: Tensor, lr: Number, average: Tensor, steps_done: Tensor, lambd: float, alpha: float, t0: float
) -> Results:
    eta = lr / (1 + lambd * lr * steps_done) ** alpha
    param = param * (1 - lambd * eta) - eta * grad
    count = maximum(steps_done - t0, 1.0)
    return param, average + (param - average) / count


def lars_gradient(
    param: Tensor, grad: Tensor, decay: Number, coefficient: float, eps: float, largest_rate: Number | None,
    norms: Results = (),
) -> Tensor:  # fmt: skip
    """The gradient that LARS hands to another optimizer. `norms` are those of `param` and `grad`, if they are known."""
    weight_norm, grad_norm = norms or (norm(param), norm(grad))
    ratio = coefficient * weight_norm / (grad_norm + decay * weight_norm + eps)
    if largest_rate is not None:
        ratio = minimum(ratio / largest_rate, 1.0)
    return _trust_ratio(weight_norm, grad_norm, ratio) * (grad + decay * param)


def _trust_ratio(weight_norm: Tensor, step_norm: Tensor, ratio: Tensor) -> Tensor:
    """A layer whose weights or whose step are all zero takes the plain step."""
    return where((weight_norm == 0) | (step_norm == 0), 1.0, ratio)


# Adam's family


def _moments(grad: Tensor, mean: Tensor, mean_square: Tensor, betas: Pair) -> Results:
    return averaged(mean, grad, betas[0]), averaged(mean_square, grad * grad, betas[1])


def adam_rate(lr: Number, beta1_power: Number, beta2_power: Number) -> Any:
    """The rate with both bias corrections in it, from the betas raised to the number of the step."""
    root = sqrt(1 - beta2_power) if isinstance(beta2_power, Tensor) else math.sqrt(1 - beta2_power)
    return lr * root / (1 - beta1_power)


def adam(
    param: Tensor, grad: Tensor, lr: Number, state: Results, betas: Pair, eps: Number, nesterov: bool = False
) -> Results:
    """`state` is the mean and the mean square of the gradient and, for AMSGrad, the largest mean square so far."""
    mean, mean_square = _moments(grad, state[0], state[1], betas)
    squares = (mean_square, maximum(state[2], mean_square)) if state[2:] else (mean_square,)
    direction = averaged(mean, grad, betas[0]) if nesterov else mean
    return param - lr * direction / (sqrt(squares[-1]) + eps), mean, *squares


def adam_weight_decay(
    param: Tensor, grad: Tensor, lr: Number, state: Results, betas: Pair, eps: Number, decay: Number | None
) -> Results:
    decayed = param if decay is None else param - lr * decay * param
    return adam(decayed, grad, lr, state, betas, eps)


def adamax(
    param: Tensor, grad: Tensor, lr: Number, state: Results, betas: Pair, eps: Number, eps_in_peak: bool = False
) -> Results:
    """PyTorch adds `eps` to each size that the peak follows, and MindSpore to the peak when it divides."""
    mean = averaged(state[0], grad, betas[0])
    peak = maximum(betas[1] * state[1], abs(grad) + eps if eps_in_peak else abs(grad))
    return param - lr * mean / (peak if eps_in_peak else peak + eps), mean, peak


def lamb(
    param: Tensor, grad: Tensor, lr: Number, state: Results, betas: Any, eps: float, decay: Number | None, step: Tensor
) -> Results:
    mean, mean_square = _moments(grad, state[0], state[1], betas)
    corrected_mean = mean / bias_correction(betas[0], step)
    corrected_square = mean_square / bias_correction(betas[1], step)
    change = corrected_mean / (sqrt(corrected_square) + eps)
    change = change if decay is None else change + decay * param
    weight_norm, change_norm = norm(param), norm(change)
    ratio = _trust_ratio(weight_norm, change_norm, weight_norm / change_norm)
    return param - lr * ratio * change, mean, mean_square


def nadam_momentum(beta1: float, momentum_decay: float, step: Tensor) -> Tensor:
    return beta1 * (1 - 0.5 * 0.96 ** (step * momentum_decay))


def nadam(
    param: Tensor, grad: Tensor, lr: Number, state: Results, betas: Any, eps: float, momenta: Results, step: Tensor
) -> Results:
    """`momenta` are the momentum of this step, that of the next, and the product of all up to this one."""
    mean, mean_square = _moments(grad, state[0], state[1], betas)
    now, following, product = momenta
    direction = (1 - now) / (1 - product) * grad + following / (1 - product * following) * mean
    root = sqrt(bias_correction(betas[1], step))
    return param - lr * root * direction / (sqrt(mean_square) + eps * root), mean, mean_square


def radam(param: Tensor, grad: Tensor, lr: Number, state: Results, betas: Any, eps: float, step: Tensor) -> Results:
    mean, mean_square = _moments(grad, state[0], state[1], betas)
    limit, count = 2 / (1 - betas[1]) - 1, step.double()  # the difference below cancels all that float32 has
    correction = bias_correction(betas[1], count)
    length = limit - 2 * count * (1 - correction) / correction
    trust = sqrt(correction * (length - 4) * (length - 2) * limit / ((limit - 4) * (limit - 2) * length))
    scale = where(length > 5, trust.float() / (sqrt(mean_square) + eps), 1.0)
    return param - lr / bias_correction(betas[0], step) * mean * scale, mean, mean_square


# The others that give each element a step size of its own


def adagrad(param: Tensor, grad: Tensor, lr: Number, total: Tensor, eps: float, adds: bool = True) -> Results:
    total = total + grad * grad if adds else total
    root = sqrt(total) + eps
    return param - lr * grad / where(root == 0, 1.0, root), total  # a weight that has never had a gradient stays


def proximal_adagrad(param: Tensor, grad: Tensor, lr: Number, total: Tensor, l1: Number, l2: Number) -> Results:
    total = total + grad * grad
    rate = where(total == 0, 0.0, lr / sqrt(where(total == 0, 1.0, total)))
    return proximal_descent(param, grad, rate, l1, l2), total


def dual_averaging(grad: Tensor, lr: Number, state: Results, l1: Number, l2: Number, step: Number) -> Results:
    """The weight follows from the sum of the gradients and the sum of their squares alone."""
    total, squares = state[0] + grad, state[1] + grad * grad
    shrunk = sign(total) * relu(abs(total) - l1 * step)
    scale = l2 * step * lr + sqrt(squares)
    return -lr * shrunk / where(scale == 0, 1.0, scale), total, squares


def adadelta(param: Tensor, grad: Tensor, lr: Number, state: Results, rho: Number, eps: Number) -> Results:
    """`state` is the mean square of the gradient, and that of the steps."""
    mean_square = averaged(state[0], grad * grad, rho)
    move = grad * sqrt((state[1] + eps) / (mean_square + eps))
    return param - lr * move, mean_square, averaged(state[1], move * move, rho)


def _spread(grad: Tensor, mean_square: Tensor, means: Results, decay: Number) -> Results:
    """What RMSProp divides by the root of, and then the new averages. Only the centered form has a mean."""
    mean_square = averaged(mean_square, grad * grad, decay)
    if not means:
        return mean_square, mean_square
    mean = averaged(means[0], grad, decay)
    variance = relu(mean_square - mean * mean)  # rounding can make the difference negative
    return variance, mean_square, mean


def rmsprop(
    param: Tensor, grad: Tensor, lr: Number, state: Results, decay: Number, momentum: Number, eps: Number
) -> Results:
    """MindSpore's form. `state` is the mean square, the last step and, if it is centered, the mean."""
    spread, mean_square, *means = _spread(grad, state[0], state[2:], decay)
    step = momentum * state[1] + lr * grad / sqrt(spread + eps)
    return param - step, mean_square, step, *means


def pytorch_rmsprop(
    param: Tensor, grad: Tensor, lr: Number, state: Results, decay: float, momentum: float, eps: float
) -> Results:
    """`rmsprop` with `eps` outside the root, and with the rate outside the sum of past steps."""
    spread, mean_square, *means = _spread(grad, state[0], state[2:], decay)
    direction, velocity = grad / (sqrt(spread) + eps), state[1]
    if not is_zero(momentum):
        direction = velocity = momentum * velocity + direction
    return param - lr * direction, mean_square, velocity, *means


def ftrl(
    param: Tensor, grad: Tensor, lr: Number, state: Results, lr_power: Number, l1: Number, l2: Number,
    shrinkage: float = 0.0,
) -> Results:  # fmt: skip
    """`shrinkage` is a penalty on the weight's square that the step sizes do not see."""
    before, linear = state
    total = before + grad * grad
    grad = grad + 2 * shrinkage * param if shrinkage else grad
    stiffness = total**-lr_power
    linear = linear + grad - (stiffness - before**-lr_power) / lr * param
    shrunk = (sign(linear) * l1 - linear) / (stiffness / lr + 2 * l2)
    return where(abs(linear) <= l1, 0.0, shrunk), total, linear


def rprop(
    param: Tensor, grad: Tensor, lr: Number, state: Results, etas: Sequence[float], limits: Sequence[float]
) -> Results:
    last, size = state
    size = where(size == 0, lr, size)  # the weight's first step, which is later if it was frozen
    agreement = sign(grad) * sign(last)
    size = where(agreement > 0, size * etas[1], where(agreement < 0, size * etas[0], size))
    size = clamp(size, max(limits[0], _SMALLEST_STEP), limits[1])
    grad = where(agreement < 0, 0.0, grad)
    return param - size * sign(grad), grad, size


def adafactor_change(grad: Tensor, lr: Tensor, state: Results, kept: Tensor, eps: float, threshold: float) -> Results:
    """AdaFactor's step before momentum. `state` is the mean square by row and by column or, of a vector, whole."""
    rows, columns, whole = state
    squared = grad * grad + eps
    if grad.ndim > 1:
        rows = averaged(rows, squared.mean(-1), kept)
        columns = averaged(columns, squared.mean(-2), kept)
        row_shares = rows / rows.mean(-1, keep_dims=True)
        change = grad * rsqrt(row_shares).unsqueeze(-1) * rsqrt(columns).unsqueeze(-2)
    else:
        whole = averaged(whole, squared, kept)
        change = grad * rsqrt(whole)
    excess = maximum(root_mean_square(change) / threshold, 1.0)
    return change * (lr / excess), rows, columns, whole


def root_mean_square(x: Tensor) -> Tensor:
    return sqrt(square(x).mean())
