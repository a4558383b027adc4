"""The optimizers outside Adam's family that give each element a rate of its own."""

from __future__ import annotations

from sporo import ops
from sporo.common import Tensor
from sporo.experimental.optim._base import Group, Optimizer, Params
from sporo.nn._optim.adaptive import checked_rprop_settings
from sporo.nn._optim.stepping import Clip
from sporo.ops._extension import Results, formulas


class Adadelta(Optimizer):
    """Scales the gradient by the root mean square of past steps over that of past gradients."""

    _state = ("accum", "accum_update")

    def __init__(
        self,
        params: Params,
        lr: float = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0.0,
        *,
        maximize: bool = False,
        grad_clip: Clip = None,
    ) -> None:
        defaults = {"lr": lr, "rho": rho, "eps": eps, "weight_decay": weight_decay, "maximize": maximize}
        super().__init__(params, defaults, grad_clip=grad_clip)

    def _update(self, group: Group, step: Tensor, param: Tensor, grad: Tensor, *state: Tensor) -> Results:
        return formulas.adadelta(param, grad, group["lr"], state, group["rho"], group["eps"])


class Adagrad(Optimizer):
    """Divides the gradient by the root of the sum of its squares, and the rate by 1 + `lr_decay` * the steps so far."""

    _state = ("accum",)

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        lr_decay: float = 0.0,
        weight_decay: float = 0.0,
        initial_accumulator_value: float = 0.0,
        eps: float = 1e-10,
        *,
        maximize: bool = False,
        grad_clip: Clip = None,
    ) -> None:
        defaults = {"lr": lr, "lr_decay": lr_decay, "weight_decay": weight_decay, "eps": eps, "maximize": maximize}
        super().__init__(
            params, defaults | {"initial_accumulator_value": initial_accumulator_value}, grad_clip=grad_clip
        )

    def _update(self, group: Group, step: Tensor, param: Tensor, grad: Tensor, total: Tensor) -> Results:
        total = ops.where(total == 0, float(group["initial_accumulator_value"]), total)
        lr = group["lr"] / (1 + (step - 1) * group["lr_decay"])
        return formulas.adagrad(param, grad, lr, total, group["eps"])


class RMSprop(Optimizer):
    """Divides the gradient by the root of its running mean square, or of its variance if `centered`, plus `eps`."""

    _state = ("mean_square", "mean_grad", "moment")

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        momentum: float = 0.0,
        centered: bool = False,
        maximize: bool = False,
        *,
        grad_clip: Clip = None,
    ) -> None:
        defaults = {"lr": lr, "alpha": alpha, "eps": eps, "weight_decay": weight_decay, "momentum": momentum}
        super().__init__(params, defaults | {"centered": centered, "maximize": maximize}, grad_clip=grad_clip)

    def _update(self, group: Group, step: Tensor, param: Tensor, grad: Tensor, *state: Tensor) -> Results:
        square, mean, velocity = state
        used = (square, velocity, mean) if group["centered"] else (square, velocity)
        settings = group["alpha"], group["momentum"], group["eps"]
        param, square, velocity, *means = formulas.pytorch_rmsprop(param, grad, group["lr"], used, *settings)
        return param, square, means[0] if means else mean, velocity


class Rprop(Optimizer):
    """Steps by the gradient's sign. A step grows by `etas[1]` while the sign holds, or else shrinks by `etas[0]`."""

    _state = ("prev", "step_size")

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        etas: tuple[float, float] = (0.5, 1.2),
        step_sizes: tuple[float, float] = (1e-6, 50),
        *,
        maximize: bool = False,
        grad_clip: Clip = None,
    ) -> None:
        defaults = {"lr": lr, "etas": etas, "step_sizes": step_sizes, "maximize": maximize}
        super().__init__(params, defaults, grad_clip=grad_clip)

    def _check_group(self, group: Group) -> None:
        super()._check_group(group)
        checked_rprop_settings(group["etas"], group["step_sizes"])

    def _update(self, group: Group, step: Tensor, param: Tensor, grad: Tensor, *state: Tensor) -> Results:
        return formulas.rprop(param, grad, group["lr"], state, group["etas"], group["step_sizes"])
