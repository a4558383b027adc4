"""Gradient descent, with one rate for all elements."""

from __future__ import annotations

from sporo import ops
from sporo.common import Tensor
from sporo.experimental.optim._base import Group, Optimizer, Params
from sporo.nn._optim.stepping import Clip
from sporo.ops._extension import Results, formulas


class SGD(Optimizer):
    """Gradient descent, as PyTorch's SGD does it: a step takes lr * gradient from the weight.

    With a `momentum` above 0 it steps along velocity = momentum * velocity + (1 - dampening) * gradient instead, where
    the first velocity is the whole gradient. `nesterov` steps along gradient + momentum * velocity, and needs a
    momentum and no dampening. `weight_decay` times the weight is added to the gradient, and `maximize` climbs the
    gradient.

    `params` is a list of Parameters, or of dicts that hold "params" and settings of their own. `grad_clip` is a cell
    such as `nn.ClipByNorm` that gets each gradient first. To take a step, call the optimizer with the gradients.

    >>> weight = Parameter(Tensor([1.0]), name="weight")
    >>> _ = ms.mint.optim.SGD([weight], lr=0.25)((Tensor([2.0]),))
    >>> weight.tolist()
    [0.5]
    """

    _state = ("accum",)

    def __init__(
        self,
        params: Params,
        lr: float,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0.0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        grad_clip: Clip = None,
    ) -> None:
        defaults = {"lr": lr, "momentum": momentum, "dampening": dampening, "weight_decay": weight_decay}
        super().__init__(params, defaults | {"nesterov": nesterov, "maximize": maximize}, grad_clip=grad_clip)

    def _check_group(self, group: Group) -> None:
        super()._check_group(group)
        if group["nesterov"] and (group["dampening"] or not group["momentum"]):
            raise ValueError("SGD: nesterov=True needs a momentum above 0 and no dampening.")

    def _update(self, group: Group, step: Tensor, param: Tensor, grad: Tensor, velocity: Tensor) -> Results:
        if formulas.is_zero(group["momentum"]):
            return param - group["lr"] * grad, velocity
        gain = ops.where(step > 1, 1 - group["dampening"], 1.0) if group["dampening"] else None
        return formulas.heavy_ball(param, grad, group["lr"], velocity, group["momentum"], gain, group["nesterov"])


class ASGD(Optimizer):
    """Gradient descent with a falling step size. `ax` holds the mean of the weights since step `t0`."""

    _state = ("ax",)

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        lambd: float = 1e-4,
        alpha: float = 0.75,
        t0: float = 1e6,
        weight_decay: float = 0.0,
        maximize: bool = False,
        *,
        grad_clip: Clip = None,
    ) -> None:
        defaults = {"lr": lr, "lambd": lambd, "alpha": alpha, "t0": t0, "weight_decay": weight_decay}
        super().__init__(params, defaults | {"maximize": maximize}, grad_clip=grad_clip)

    def _update(self, group: Group, step: Tensor, param: Tensor, grad: Tensor, average: Tensor) -> Results:
        settings = group["lambd"], group["alpha"], group["t0"]
        return formulas.averaged_descent(param, grad, group["lr"], average, step - 1, *settings)
