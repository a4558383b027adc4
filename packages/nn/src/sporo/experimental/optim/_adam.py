"""Adam and its relatives."""

from __future__ import annotations

from sporo import ops
from sporo.common import ParameterTuple, Tensor
from sporo.experimental.optim._base import Group, Optimizer, Params
from sporo.nn._optim.stepping import Clip, scalar_state
from sporo.ops._extension import Results, bias_correction, formulas

Betas = tuple[float, float]


class Adam(Optimizer):
    """Step by the running mean of the gradient over the root of its running mean square, as PyTorch's Adam does.

    `betas` are the shares of the old mean and the old mean square that each step keeps. Both are corrected for their
    start at zero, and then `eps` is added to the root. `weight_decay` times the weight is added to the gradient.
    `amsgrad` divides by the largest mean square so far, and `maximize` climbs the gradient.

    `params` is a list of Parameters, or of dicts that hold "params" and settings of their own. `grad_clip` is a cell
    such as `nn.ClipByNorm` that gets each gradient first. To take a step, call the optimizer with the gradients.

    >>> weight = Parameter(Tensor([1.0]), name="weight")
    >>> _ = ms.mint.optim.Adam([weight], lr=0.25)((Tensor([100.0]),))
    >>> round(weight.item(), 4)
    0.75
    """

    _state = ("exp_avg", "exp_avg_sq", "max_exp_avg_sq")
    _counter_name = "state_step"

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: Betas = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        grad_clip: Clip = None,
    ) -> None:
        defaults = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        super().__init__(params, defaults | {"amsgrad": amsgrad, "maximize": maximize}, grad_clip=grad_clip)

    def _update(self, group: Group, step: Tensor, param: Tensor, grad: Tensor, *state: Tensor) -> Results:
        root = ops.sqrt(bias_correction(group["betas"][1], step))
        lr = group["lr"] * root / bias_correction(group["betas"][0], step)
        used, unused = (state, ()) if group["amsgrad"] else (state[:2], state[2:])
        return *formulas.adam(param, grad, lr, used, group["betas"], group["eps"] * root), *unused


class AdamW(Adam):
    """Adam whose weight decay shrinks the weights directly, as PyTorch's AdamW does.

    A step first multiplies each weight by 1 - lr * weight_decay, and then takes the step of `Adam`, whose arguments it
    has. Unlike `nn.AdamWeightDecay`, it corrects for bias and decays every Parameter, whatever its name.

    >>> weight = Parameter(Tensor([1.0]), name="weight")
    >>> _ = ms.mint.optim.AdamW([weight], lr=0.25, weight_decay=0.4)((Tensor([100.0]),))
    >>> round(weight.item(), 4)  # 1 * 0.9 - 0.25
    0.65
    """

    _decays_apart = True

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: Betas = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        grad_clip: Clip = None,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay, amsgrad, maximize=maximize, grad_clip=grad_clip)


class Adamax(Optimizer):
    """Adam with a decaying maximum of the gradient's size in place of its root mean square."""

    _state = ("exp_avg", "exp_inf")

    def __init__(
        self,
        params: Params,
        lr: float = 2e-3,
        betas: Betas = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        *,
        maximize: bool = False,
        grad_clip: Clip = None,
    ) -> None:
        defaults = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay, "maximize": maximize}
        super().__init__(params, defaults, grad_clip=grad_clip)

    def _update(self, group: Group, step: Tensor, param: Tensor, grad: Tensor, *state: Tensor) -> Results:
        lr = group["lr"] / bias_correction(group["betas"][0], step)
        return formulas.adamax(param, grad, lr, state, group["betas"], group["eps"], eps_in_peak=True)


class NAdam(Optimizer):
    """Adam with Nesterov's momentum, which rises towards `betas[0]` at a pace that `momentum_decay` sets."""

    _state = ("exp_avg", "exp_avg_sq")

    def __init__(
        self,
        params: Params,
        lr: float = 2e-3,
        betas: Betas = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        momentum_decay: float = 4e-3,
        *,
        grad_clip: Clip = None,
    ) -> None:
        defaults = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        self.mu_products = ParameterTuple()
        super().__init__(params, defaults | {"momentum_decay": momentum_decay}, grad_clip=grad_clip)

    def add_param_group(self, param_group: Group) -> None:
        super().add_param_group(param_group)
        product = scalar_state(f"mu_product_group_{len(self.mu_products)}", 1.0)
        self.mu_products = ParameterTuple([*self.mu_products, product])
        self.param_groups[-1]["mu_product"] = product

    def _begin_group(self, group: Group, step: Tensor) -> None:
        ops.assign(group["mu_product"], group["mu_product"] * _momentum(group, step))

    def _update(self, group: Group, step: Tensor, param: Tensor, grad: Tensor, *state: Tensor) -> Results:
        momenta = _momentum(group, step), _momentum(group, step + 1), group["mu_product"]
        return formulas.nadam(param, grad, group["lr"], state, group["betas"], group["eps"], momenta, step)


def _momentum(group: Group, step: Tensor) -> Tensor:
    return formulas.nadam_momentum(group["betas"][0], group["momentum_decay"], step)


class RAdam(Optimizer):
    """Adam that takes plain momentum steps until its mean square can be trusted, and then phases that in."""

    _state = ("exp_avg", "exp_avg_sq")

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: Betas = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        *,
        grad_clip: Clip = None,
    ) -> None:
        defaults = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        super().__init__(params, defaults, grad_clip=grad_clip)

    def _update(self, group: Group, step: Tensor, param: Tensor, grad: Tensor, *state: Tensor) -> Results:
        return formulas.radam(param, grad, group["lr"], state, group["betas"], group["eps"], step)
