"""Optimizers that give each element a step size of its own."""

from __future__ import annotations

from typing import Any

import numpy as np

from sporo import ops
from sporo._core.extension import check
from sporo.common import Parameter, Tensor, float32
from sporo.nn._layers.weights import is_read_whole
from sporo.nn._optim.base import Decay, Optimizer, Params, Rate
from sporo.nn._optim.stepping import Clip, scalar_state
from sporo.ops._extension import Results, formulas

__all__ = [
    "FTRL",
    "LAMB",
    "AdaMax",
    "Adadelta",
    "Adagrad",
    "Adam",
    "AdamOffload",
    "AdamW",
    "AdamWeightDecay",
    "Lamb",
    "LazyAdam",
    "ProximalAdagrad",
    "RMSProp",
    "Rprop",
]  # fmt: skip


class _WithMoments(Optimizer):
    def _set_decay_rates(self, beta1: float, beta2: float, eps: float) -> None:
        # Rounded as the saved powers of them are, so that an average and its bias correction agree.
        self.beta1 = float(np.float32(check.fraction("beta1", beta1)))
        self.beta2 = float(np.float32(check.fraction("beta2", beta2)))
        self.eps = check.positive("eps", eps)


class Adam(_WithMoments):
    """Step by the running mean of the gradient over the root of its running mean square, so about `learning_rate` far.

    `beta1` and `beta2` are the shares of the old mean m and the old mean square v that each step keeps. Step t takes
    learning_rate * sqrt(1 - beta2**t) / (1 - beta1**t) * m / (sqrt(v) + eps) from the weight. So `eps` is added before
    the bias correction, where PyTorch's Adam, which is `mint.optim.Adam`, adds it after.

    `use_nesterov` mixes the gradient into m once more, to look ahead. `use_amsgrad` divides by the largest v so far.
    `use_lazy` makes it `LazyAdam`. `use_locking` and `use_offload` have no effect. `Optimizer` explains the other
    arguments.

    >>> weight = Parameter(Tensor([1.0, 1.0]), name="weight")
    >>> optimizer = nn.Adam([weight], learning_rate=0.25)
    >>> _ = optimizer((Tensor([100.0, -1.0]),))  # the first step has the same size for any gradient
    >>> weight.round(decimals=4).tolist()
    [0.75, 1.25]
    """

    def __init__(
        self,
        params: Params,
        learning_rate: Rate = 1e-3,
        beta1: float = 0.9,
        beta2: float = 0.999,
        eps: float = 1e-8,
        use_locking: bool = False,
        use_nesterov: bool = False,
        weight_decay: Decay = 0.0,
        loss_scale: float = 1.0,
        use_amsgrad: bool = False,
        *,
        use_lazy: bool = False,
        use_offload: bool = False,
        grad_clip: Clip = None,
    ) -> None:
        super().__init__(learning_rate, params, weight_decay, loss_scale, grad_clip=grad_clip)
        self._set_decay_rates(beta1, beta2, eps)
        self.use_nesterov = check.flag("use_nesterov", use_nesterov)
        self.use_amsgrad = check.flag("use_amsgrad", use_amsgrad)
        self.use_lazy = check.flag("use_lazy", use_lazy) or isinstance(self, LazyAdam)
        self.beta1_power, self.beta2_power = scalar_state("beta1_power", 1.0), scalar_state("beta2_power", 1.0)
        self.moment1, self.moment2 = self.add_state("moment1"), self.add_state("moment2")
        if use_amsgrad:
            self.vhat = self.add_state("vhat")

    def _used_rows(self, param: Parameter, grad: Tensor) -> Tensor | None:
        if not self.use_lazy or param.ndim < 2 or is_read_whole(param):
            return None
        return ops.any(grad != 0, tuple(range(1, grad.ndim)), keep_dims=True)

    def _begin_step(self) -> None:
        ops.assign(self.beta1_power, self.beta1_power * self.beta1)
        ops.assign(self.beta2_power, self.beta2_power * self.beta2)

    def update(self, param: Tensor, grad: Tensor, lr: Tensor, *state: Tensor) -> Results:
        lr = formulas.adam_rate(lr, self.beta1_power, self.beta2_power)
        return formulas.adam(param, grad, lr, state, (self.beta1, self.beta2), self.eps, self.use_nesterov)


class LazyAdam(Adam):
    """Adam that leaves the rows of a table alone, with their moments, in the steps that do not use them.

    A row counts as unused if its gradient is all zeros. The weights of dense, convolutional and recurrent layers are no
    tables, and take Adam's step.

    >>> table = Parameter(ops.zeros((2, 1)), name="table")
    >>> optimizer = nn.LazyAdam([table], 1.0)
    >>> for grad in ([[1.0], [0.0]], [[0.0], [0.0]]):
    ...     _ = optimizer((Tensor(grad),))
    >>> table.round().tolist()
    [[-1.0], [0.0]]
    """


class AdaMax(_WithMoments):
    """Adam that divides by a decaying maximum of the gradient's size, in place of its root mean square.

    A step sets m = beta1 * m + (1 - beta1) * gradient and peak = max(beta2 * peak, |gradient|). Step t takes
    learning_rate / (1 - beta1**t) * m / (peak + eps) from the weight. `Optimizer` explains the other arguments.

    >>> weight = Parameter(Tensor([1.0]), name="weight")
    >>> _ = nn.AdaMax([weight], learning_rate=0.25)((Tensor([4.0]),))
    >>> round(weight.item(), 4)
    0.75
    """

    def __init__(
        self,
        params: Params,
        learning_rate: Rate = 1e-3,
        beta1: float = 0.9,
        beta2: float = 0.999,
        eps: float = 1e-8,
        weight_decay: Decay = 0.0,
        loss_scale: float = 1.0,
        *,
        grad_clip: Clip = None,
    ) -> None:
        super().__init__(learning_rate, params, weight_decay, loss_scale, grad_clip=grad_clip)
        self._set_decay_rates(beta1, beta2, eps)
        self.beta1_power = scalar_state("beta1_power", [1.0])
        self.moment1, self.moment2 = self.add_state("moment1"), self.add_state("moment2")

    def _begin_step(self) -> None:
        ops.assign(self.beta1_power, self.beta1_power * self.beta1)

    def update(self, param: Tensor, grad: Tensor, lr: Tensor, *state: Tensor) -> Results:
        lr = lr / (1 - self.beta1_power.reshape(()))
        return formulas.adamax(param, grad, lr, state, (self.beta1, self.beta2), self.eps)


class AdamWeightDecay(_WithMoments):
    """Adam whose weight decay shrinks the weights directly, and does not join the gradient. `AdamW` is the same class.

    With the running means m and v of `Adam`, a step takes learning_rate * (m / (sqrt(v) + eps) + weight_decay * weight)
    from the weight. There is no bias correction, so the first steps are larger than those of PyTorch's AdamW, which is
    `mint.optim.AdamW`. `Optimizer` explains the other arguments.

    >>> weight = Parameter(Tensor([1.0]), name="weight")
    >>> optimizer = nn.AdamWeightDecay([weight], learning_rate=0.5, weight_decay=0.25)
    >>> _ = optimizer((Tensor([0.0]),))  # with no gradient, only the decay acts
    >>> weight.tolist()
    [0.875]
    """

    _decays_apart = True

    def __init__(
        self,
        params: Params,
        learning_rate: Rate = 1e-3,
        beta1: float = 0.9,
        beta2: float = 0.999,
        eps: float = 1e-6,
        weight_decay: Decay = 0.0,
        *,
        grad_clip: Clip = None,
    ) -> None:
        super().__init__(learning_rate, params, weight_decay, grad_clip=grad_clip)
        self._set_decay_rates(beta1, beta2, eps)
        self.moments1, self.moments2 = self.add_state("adam_m"), self.add_state("adam_v")

    def update(self, param: Tensor, grad: Tensor, lr: Tensor, decay: Any, *state: Tensor) -> Results:
        return formulas.adam_weight_decay(param, grad, lr, state, (self.beta1, self.beta2), self.eps, decay)


class Lamb(_WithMoments):
    """Adam with each layer's step scaled to the size of its weights, for training on large batches.

    The direction is that of `Adam` with its bias correction, plus weight_decay * weight. The step's L2 norm is
    `learning_rate` times that of the weight; a weight of all zeros takes the step unscaled. `Optimizer` explains the
    other arguments. `LAMB` is the same class.

    >>> weight = Parameter(Tensor([3.0, 4.0]), name="weight")
    >>> _ = nn.Lamb([weight], learning_rate=0.1)((Tensor([1.0, 0.0]),))
    >>> weight.round(decimals=4).tolist()
    [2.5, 4.0]
    """

    _decays_apart = True

    def __init__(
        self,
        params: Params,
        learning_rate: Rate,
        beta1: float = 0.9,
        beta2: float = 0.999,
        eps: float = 1e-6,
        weight_decay: Decay = 0.0,
        *,
        grad_clip: Clip = None,
    ) -> None:
        super().__init__(learning_rate, params, weight_decay, grad_clip=grad_clip)
        self._set_decay_rates(beta1, beta2, eps)
        self.moments1, self.moments2 = self.add_state("lamb_m"), self.add_state("lamb_v")

    def update(self, param: Tensor, grad: Tensor, lr: Tensor, decay: Any, *state: Tensor) -> Results:
        step = self.global_step.reshape(()).astype(float32) + 1
        return formulas.lamb(param, grad, lr, state, (self.beta1, self.beta2), self.eps, decay, step)


AdamW, LAMB = AdamWeightDecay, Lamb


class Adagrad(Optimizer):
    """Divide each gradient by the root of the sum of all its squares so far, so that busy weights slow down.

    The sum starts at `accum`, and with `update_slots=False` it stays there. Note that `accum` comes before
    `learning_rate`. `Optimizer` explains the other arguments.

    >>> weight = Parameter(Tensor([1.0]), name="weight")
    >>> _ = nn.Adagrad([weight], accum=9.0, learning_rate=0.5)((Tensor([4.0]),))
    >>> round(weight.item(), 4)  # 1 - 0.5 * 4 / sqrt(9 + 16)
    0.6
    """

    def __init__(
        self,
        params: Params,
        accum: float = 0.1,
        learning_rate: Rate = 0.001,
        update_slots: bool = True,
        loss_scale: float = 1.0,
        weight_decay: Decay = 0.0,
        *,
        grad_clip: Clip = None,
    ) -> None:
        super().__init__(learning_rate, params, weight_decay, loss_scale, grad_clip=grad_clip)
        self.update_slots = check.flag("update_slots", update_slots)
        self.accum = self.add_state("accum", check.non_negative("accum", accum))

    def update(self, param: Tensor, grad: Tensor, lr: Tensor, total: Tensor) -> Results:
        return formulas.adagrad(param, grad, lr, total, 0.0, self.update_slots)


class Adadelta(Optimizer):
    """Scale the gradient by the root mean square of the past steps, over that of the past gradients.

    Both mean squares start at 0, and keep the share `rho` at each step. `epsilon` is added under both roots, so it also
    sets the size of the first steps. `Optimizer` explains the other arguments.

    >>> weight = Parameter(Tensor([2.0]), name="weight")
    >>> _ = nn.Adadelta([weight], rho=0.5, epsilon=1.0)((Tensor([4.0]),))
    >>> round(weight.item(), 4)  # 2 - 4 * sqrt((0 + 1) / (8 + 1))
    0.6667
    """

    def __init__(
        self,
        params: Params,
        learning_rate: Rate = 1.0,
        rho: float = 0.9,
        epsilon: float = 1e-6,
        loss_scale: float = 1.0,
        weight_decay: Decay = 0.0,
        *,
        grad_clip: Clip = None,
    ) -> None:
        super().__init__(learning_rate, params, weight_decay, loss_scale, grad_clip=grad_clip)
        self.rho, self.epsilon = check.real("rho", rho, 0, 1), check.non_negative("epsilon", epsilon)
        self.accum, self.accum_update = self.add_state("accum"), self.add_state("accum_update")

    def update(self, param: Tensor, grad: Tensor, lr: Tensor, *state: Tensor) -> Results:
        return formulas.adadelta(param, grad, lr, state, self.rho, self.epsilon)


class RMSProp(Optimizer):
    """Divide the gradient by the root of its running mean square or, if `centered`, of its running variance.

    The mean square starts at 1, and keeps the share `decay` at each step. A step is momentum * (the step before) +
    learning_rate * gradient / sqrt(mean square + epsilon). `use_locking` has no effect. `Optimizer` explains the other
    arguments.

    >>> weight = Parameter(Tensor([1.0]), name="weight")
    >>> _ = nn.RMSProp([weight], learning_rate=0.5, decay=0.5)((Tensor([7.0]),))
    >>> round(weight.item(), 4)  # 1 - 0.5 * 7 / sqrt((1 + 49) / 2)
    0.3
    """

    def __init__(
        self,
        params: Params,
        learning_rate: Rate = 0.1,
        decay: float = 0.9,
        momentum: float = 0.0,
        epsilon: float = 1e-10,
        use_locking: bool = False,
        centered: bool = False,
        loss_scale: float = 1.0,
        weight_decay: Decay = 0.0,
        *,
        grad_clip: Clip = None,
    ) -> None:
        super().__init__(learning_rate, params, weight_decay, loss_scale, grad_clip=grad_clip)
        self.decay = check.real("decay", decay, 0, 1)
        self.momentum = check.non_negative("momentum", momentum)
        self.epsilon = check.positive("epsilon", epsilon)
        self.centered = check.flag("centered", centered)
        self.ms, self.moment = self.add_state("mean_square", 1.0), self.add_state("moment")
        if centered:
            self.mg = self.add_state("mean_grad")

    def update(self, param: Tensor, grad: Tensor, lr: Tensor, *state: Tensor) -> Results:
        return formulas.rmsprop(param, grad, lr, state, self.decay, self.momentum, self.epsilon)


class FTRL(Optimizer):
    """Follow the regularized leader: an optimizer like `Adagrad` that can make many weights exactly zero.

    A weight is 0 while the running sum of its gradients, corrected for its own past moves, is within `l1` of zero. `l2`
    shrinks the other weights. The step size is learning_rate * total ** lr_power, where the total of the squared
    gradients starts at `initial_accum`.

    `learning_rate` must be a number, and `weight_decay` applies to "gamma" and "beta" too. `use_locking` has no effect.
    `Optimizer` explains the other arguments.

    >>> weight = Parameter(Tensor([0.0, 0.0]), name="weight")
    >>> _ = nn.FTRL([weight], initial_accum=9.0, learning_rate=1.0, l1=1.0)((Tensor([0.5, 4.0]),))
    >>> [round(each.item(), 4) for each in weight]  # the second is -(4 - 1) / sqrt(9 + 16)
    [0.0, -0.6]
    """

    _decays_norms = True

    def __init__(
        self,
        params: Params,
        initial_accum: float = 0.1,
        learning_rate: float = 0.001,
        lr_power: float = -0.5,
        l1: float = 0.0,
        l2: float = 0.0,
        use_locking: bool = False,
        loss_scale: float = 1.0,
        weight_decay: Decay = 0.0,
        *,
        grad_clip: Clip = None,
    ) -> None:
        super().__init__(learning_rate, params, weight_decay, loss_scale, grad_clip=grad_clip)
        if self.dynamic_lr:
            raise ValueError("FTRL: the learning rate must be a number, because the state is kept in units of it.")
        check.positive("learning_rate", learning_rate)
        self.lr_power = check.real("lr_power", lr_power, high=0, ends="(]")
        self.l1, self.l2 = check.non_negative("l1", l1), check.non_negative("l2", l2)
        self.moments = self.add_state("moments", check.non_negative("initial_accum", initial_accum))
        self.linear = self.add_state("linear")

    def update(self, param: Tensor, grad: Tensor, lr: Tensor, *state: Tensor) -> Results:
        return formulas.ftrl(param, grad, lr, state, self.lr_power, self.l1, self.l2)


class Rprop(Optimizer):
    """Step by the sign of the gradient alone, with a step size for each element.

    A step size starts at the first learning rate. It is multiplied by `etas[1]` while the sign stays the same. When the
    sign flips, it is multiplied by `etas[0]` and the element sits out that step. `step_sizes` gives its least and its
    greatest value. `Optimizer` explains the other arguments.

    >>> weight = Parameter(Tensor([1.0]), name="weight")
    >>> optimizer = nn.Rprop([weight], learning_rate=0.25, etas=(0.5, 2.0))
    >>> for _ in range(2):  # steps of 0.25 and 0.5
    ...     _ = optimizer((Tensor([100.0]),))
    >>> weight.tolist()
    [0.25]
    """

    def __init__(
        self,
        params: Params,
        learning_rate: Rate = 0.1,
        etas: tuple[float, float] = (0.5, 1.2),
        step_sizes: tuple[float, float] = (1e-6, 50.0),
        weight_decay: Decay = 0.0,
        *,
        grad_clip: Clip = None,
    ) -> None:
        super().__init__(learning_rate, params, weight_decay, grad_clip=grad_clip)
        self.etas, self.step_sizes = checked_rprop_settings(etas, step_sizes)
        self.prev, self.step_size = self.add_state("prev"), self.add_state("step_size")

    def update(self, param: Tensor, grad: Tensor, lr: Tensor, *state: Tensor) -> Results:
        return formulas.rprop(param, grad, lr, state, self.etas, self.step_sizes)


def checked_rprop_settings(etas: Any, sizes: Any) -> tuple[tuple[float, float], tuple[float, float]]:
    if np.shape(etas) != (2,) or np.shape(sizes) != (2,):
        raise ValueError(f"Rprop: etas and step_sizes must be pairs, but are {etas} and {sizes}.")
    least = check.non_negative("step_sizes[0]", sizes[0])
    return (
        (check.real("etas[0]", etas[0], 0, 1, "()"), check.real("etas[1]", etas[1], 1, ends="()")),
        (least, check.real("step_sizes[1]", sizes[1], least)),
    )


class ProximalAdagrad(Optimizer):
    """`Adagrad`, after each step of which the penalties `l1` and `l2` pull the weights towards zero, but not past it.

    >>> weight = Parameter(Tensor([0.5]), name="weight")
    >>> _ = nn.ProximalAdagrad([weight], accum=9.0, learning_rate=0.5, l1=2.0)((Tensor([4.0]),))
    >>> weight.item()  # the step alone would leave 0.1
    0.0
    """

    def __init__(
        self,
        params: Params,
        accum: float = 0.1,
        learning_rate: Rate = 0.001,
        l1: float = 0.0,
        l2: float = 0.0,
        use_locking: bool = False,
        loss_scale: float = 1.0,
        weight_decay: Decay = 0.0,
        *,
        grad_clip: Clip = None,
    ) -> None:
        super().__init__(learning_rate, params, weight_decay, loss_scale, grad_clip=grad_clip)
        self.l1, self.l2 = check.non_negative("l1", l1), check.non_negative("l2", l2)
        self.accum = self.add_state("accum", check.non_negative("accum", accum))

    def update(self, param: Tensor, grad: Tensor, lr: Tensor, total: Tensor) -> Results:
        return formulas.proximal_adagrad(param, grad, lr, total, self.l1, self.l2)


class AdamOffload(Adam):
    """`Adam`. MindSpore keeps its moments on the host, and here they stay beside the weights."""
