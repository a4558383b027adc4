"""Gradient descent with one step size for a whole tensor."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from sporo import ops
from sporo._core.extension import check
from sporo.common import Parameter, ParameterTuple, Tensor, float32
from sporo.nn._optim.base import Decay, Optimizer, Params, Rate
from sporo.nn._optim.stepping import Clip, Gradients, Stepper, scalar_state, state_like
from sporo.ops._extension import Results, formulas, widened

__all__ = ["ASGD", "LARS", "SGD", "Momentum"]


class Momentum(Optimizer):
    """Gradient descent along a velocity, which is a decaying sum of the past gradients.

    A step sets velocity = momentum * velocity + gradient, and takes learning_rate * velocity from the weight. With
    `use_nesterov` it looks ahead, and takes learning_rate * (gradient + momentum * velocity). `Optimizer` explains the
    other arguments.

    >>> weight = Parameter(Tensor([1.0]), name="weight")
    >>> optimizer = nn.Momentum([weight], learning_rate=0.25, momentum=0.5)
    >>> for _ in range(2):  # the velocity is 1 and then 1.5
    ...     _ = optimizer((Tensor([1.0]),))
    >>> weight.tolist()
    [0.375]
    """

    def __init__(
        self,
        params: Params,
        learning_rate: Rate,
        momentum: float,
        weight_decay: Decay = 0.0,
        loss_scale: float = 1.0,
        use_nesterov: bool = False,
        *,
        grad_clip: Clip = None,
    ) -> None:
        super().__init__(learning_rate, params, weight_decay, loss_scale, grad_clip=grad_clip)
        self.momentum = scalar_state("momentum", check.non_negative("momentum", momentum))
        self.use_nesterov = check.flag("use_nesterov", use_nesterov)
        self.moments = self.add_state("moments")

    def update(self, param: Tensor, grad: Tensor, lr: Tensor, moment: Tensor) -> Results:
        return formulas.heavy_ball(param, grad, lr, moment, self.momentum, None, self.use_nesterov)


class SGD(Optimizer):
    """Gradient descent: a step takes learning_rate * gradient from the weight.

    With a `momentum` above 0 it steps along velocity = momentum * velocity + (1 - dampening) * gradient instead, where
    the first velocity is the whole gradient. `nesterov` looks ahead as in `Momentum`, and needs a momentum and no
    dampening. `Optimizer` explains the other arguments.

    >>> weight = Parameter(Tensor([1.0]), name="weight")
    >>> optimizer = nn.SGD([weight], learning_rate=0.25)
    >>> gradients = ms.grad(lambda: (weight**2).sum(), None, optimizer.parameters)()
    >>> _ = optimizer(gradients)
    >>> weight.tolist()
    [0.5]
    """

    def __init__(
        self,
        params: Params,
        learning_rate: Rate = 0.1,
        momentum: float = 0.0,
        dampening: float = 0.0,
        weight_decay: Decay = 0.0,
        nesterov: bool = False,
        loss_scale: float = 1.0,
        *,
        grad_clip: Clip = None,
    ) -> None:
        super().__init__(learning_rate, params, weight_decay, loss_scale, grad_clip=grad_clip)
        self.momentum = scalar_state("momentum", check.non_negative("momentum", momentum))
        self.dampening = check.non_negative("dampening", dampening)
        self.nesterov = check.flag("nesterov", nesterov)
        if nesterov and (dampening or not momentum):
            raise ValueError("SGD: nesterov=True needs a momentum above 0 and no dampening.")
        self.accum = self.add_state("accum")
        # Only for checkpoints: MindSpore drops the momentum that it has loaded unless it finds these at zero.
        self.stat = ParameterTuple(state_like(self.parameters, "stat", 0.0))

    def update(self, param: Tensor, grad: Tensor, lr: Tensor, velocity: Tensor) -> Results:
        gain = None
        if self.dampening:
            gain = ops.where((self.global_step.reshape(()) > 0) & (self.momentum > 0), 1 - self.dampening, 1.0)
        return formulas.heavy_ball(param, grad, lr, velocity, self.momentum, gain, self.nesterov)


class ASGD(Optimizer):
    """Averaged gradient descent: the step size falls over time, and the optimizer keeps an average of each weight.

    After t steps the step size is eta = learning_rate / (1 + lambd * learning_rate * t) ** alpha. A step shrinks the
    weight by the share lambd * eta, and takes eta * gradient from it. `ax` has a tensor for each Parameter, which
    equals the weight for the first `t0` + 2 steps and is its running mean from there on. `Optimizer` explains the other
    arguments.

    >>> weight = Parameter(Tensor([1.0]), name="weight")
    >>> optimizer = nn.ASGD([weight], learning_rate=0.25, lambd=0.0, t0=0)
    >>> for _ in range(3):
    ...     _ = optimizer((Tensor([1.0]),))
    >>> weight.item(), optimizer.ax[0].item()  # the mean of 0.5 and 0.25
    (0.25, 0.375)
    """

    def __init__(
        self,
        params: Params,
        learning_rate: Rate = 0.1,
        lambd: float = 1e-4,
        alpha: float = 0.75,
        t0: float = 1e6,
        weight_decay: Decay = 0.0,
        *,
        grad_clip: Clip = None,
    ) -> None:
        super().__init__(learning_rate, params, weight_decay, grad_clip=grad_clip)
        self.lambd, self.alpha = check.non_negative("lambd", lambd), check.non_negative("alpha", alpha)
        self.t0 = check.non_negative("t0", t0)
        self.ax = self.add_state("ax_")

    def update(self, param: Tensor, grad: Tensor, lr: Tensor, average: Tensor) -> Results:
        done = self.global_step.reshape(()).astype(float32)
        return formulas.averaged_descent(param, grad, lr, average, done, self.lambd, self.alpha, self.t0)


def _is_no_norm_or_bias(parameter: Parameter) -> bool:
    return "LayerNorm" not in parameter.name and "bias" not in parameter.name


class LARS(Optimizer):
    """Scale each layer's gradient to the size of its weights and hand it to `optimizer`, for training on large batches.

    The factor is coefficient * |weight| / (|gradient| + weight_decay * |weight| + epsilon), where |x| is the L2 norm.
    With `use_clip`, a layer's rate is that factor or the learning rate, whichever is less, and not their product.

    LARS takes over the unscaling, clipping and weight decay of `optimizer`. A Parameter for which `lars_filter` returns
    False gets neither the factor nor decay; by default those are the ones with "LayerNorm" or "bias" in their names.

    >>> weight = Parameter(Tensor([3.0, 4.0]), name="weight")
    >>> optimizer = nn.LARS(nn.SGD([weight], learning_rate=1.0), epsilon=0.0, coefficient=0.1)
    >>> _ = optimizer((Tensor([200.0, 0.0]),))  # the step is a tenth as long as the weight
    >>> weight.round(decimals=4).tolist()
    [2.5, 4.0]
    """

    def __init__(
        self,
        optimizer: Optimizer,
        epsilon: float = 1e-5,
        coefficient: float = 0.001,
        use_clip: bool = False,
        lars_filter: Callable[[Parameter], bool] = _is_no_norm_or_bias,
        *,
        grad_clip: Clip = None,
    ) -> None:
        if not isinstance(optimizer, Optimizer):
            raise TypeError(f"LARS: optimizer must be an nn.Optimizer, not {type(optimizer).__name__}.")
        Stepper.__init__(self, optimizer.grad_clip if grad_clip is None else grad_clip)
        self.epsilon = check.non_negative("epsilon", epsilon)
        self.coefficient = check.positive("coefficient", coefficient)
        self.use_clip = check.flag("use_clip", use_clip)
        self.lars_flag = tuple([bool(lars_filter(parameter)) for parameter in optimizer.parameters])
        self.opt, self.parameters, self.global_step = optimizer, optimizer.parameters, optimizer.global_step
        self.learning_rate, self.dynamic_lr = optimizer.learning_rate, optimizer.dynamic_lr
        self.is_group, self.is_group_lr = optimizer.is_group, optimizer.is_group_lr
        self.weight_decay, self.decay_flags = optimizer.weight_decay, optimizer.decay_flags
        self.loss_scale, self.reciprocal_scale = optimizer.loss_scale, optimizer.reciprocal_scale
        optimizer.decay_flags, optimizer.grad_clip = (False,) * len(self.parameters), None
        optimizer.loss_scale = optimizer.reciprocal_scale = 1.0

    def _step(self, gradients: Gradients) -> None:
        rows = zip(self.parameters, self.scale_grad(gradients), self._rates(), self._decays(), strict=True)
        self.opt([self._adapted(*row) if flag else row[1] for row, flag in zip(rows, self.lars_flag, strict=True)])

    def _adapted(self, param: Tensor, grad: Tensor, lr: Tensor, decay: Any) -> Tensor:
        decay, largest_rate = 0.0 if decay is None else decay, lr if self.use_clip else None
        return formulas.lars_gradient(widened(param), grad, decay, self.coefficient, self.epsilon, largest_rate)
