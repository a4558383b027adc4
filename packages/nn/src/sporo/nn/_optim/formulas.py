"""The update rules that more than one optimizer uses. Each is pure, and gives the new weight and then the new state."""

from __future__ import annotations

import math
from collections.abc import Sequence

from sporo import ops
from sporo._core.primitives.elementwise import flush
from sporo.common import Tensor

Number = Tensor | float
Results = tuple[Tensor, ...]
_SMALLEST_STEP = 2.0**-126  # of Rprop, where a size of 0 means that no step has been taken


def averaged(average: Tensor, sample: Tensor, decay: Number) -> Tensor:
    return flush(decay * average + (1 - decay) * sample)


def bias_correction(decay: float, step: Tensor) -> Tensor:
    """1 - decay ** step, without the cancellation that a decay near 1 would bring."""
    return -ops.expm1(step * math.log(decay)) if decay else ops.ones_like(step)


def heavy_ball(
    param: Tensor, grad: Tensor, lr: Number, velocity: Tensor, momentum: Number, gain: Number | None, nesterov: bool
) -> Results:
    velocity = flush(momentum * velocity + (grad if gain is None else gain * grad))
    return param - lr * (grad + momentum * velocity if nesterov else velocity), velocity


def adam_moments(grad: Tensor, mean: Tensor, square: Tensor, beta1: float, beta2: float) -> tuple[Tensor, Tensor]:
    return averaged(mean, grad, beta1), averaged(square, grad * grad, beta2)


def adam_step(param: Tensor, lr: Number, mean: Tensor, square: Tensor, eps: Number) -> Tensor:
    """The callers fold their bias corrections into `lr` and `eps`, which are scalars."""
    return param - lr * mean / (ops.sqrt(square) + eps)


def adadelta(param: Tensor, grad: Tensor, lr: Number, square: Tensor, moves: Tensor, rho: float, eps: float) -> Results:
    square = averaged(square, grad * grad, rho)
    move = grad * ops.sqrt((moves + eps) / (square + eps))
    return param - lr * move, square, averaged(moves, move * move, rho)


def adagrad_step(param: Tensor, grad: Tensor, lr: Number, total: Tensor, eps: float) -> Tensor:
    root = ops.sqrt(total) + eps
    return param - lr * grad / ops.where(root == 0, 1.0, root)  # a weight that has never had a gradient stays


def averaged_descent(
    param: Tensor, grad: Tensor, lr: Number, average: Tensor, steps_done: Tensor, lambd: float, alpha: float, t0: float
) -> Results:
    eta = lr / (1 + lambd * lr * steps_done) ** alpha
    param = param * (1 - lambd * eta) - eta * grad
    return param, average + (param - average) / ops.maximum(steps_done - t0, 1.0)


def rprop(
    param: Tensor, grad: Tensor, lr: Number, last: Tensor, size: Tensor, etas: Sequence[float], limits: Sequence[float]
) -> Results:
    size = ops.where(size == 0, lr, size)  # the weight's first step, which is later if it was frozen
    agreement = ops.sign(grad) * ops.sign(last)
    size = ops.where(agreement > 0, size * etas[1], ops.where(agreement < 0, size * etas[0], size))
    size = ops.clamp(size, max(limits[0], _SMALLEST_STEP), limits[1])
    grad = ops.where(agreement < 0, 0.0, grad)
    return param - size * ops.sign(grad), grad, size


def trust_ratio(weight_norm: Tensor, step_norm: Tensor, ratio: Tensor) -> Tensor:
    """A layer whose weights or whose step are all zero takes the plain step."""
    return ops.where((weight_norm == 0) | (step_norm == 0), 1.0, ratio)
