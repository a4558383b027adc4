"""Optimizers that give each element a step size of its own."""

from __future__ import annotations

from typing import Any

import numpy as np

from sporo import ops
from sporo._core.base import check
from sporo.common import Parameter, Tensor, float32
from sporo.nn._layers.weights import is_read_whole
from sporo.nn._optim.base import Decay, Optimizer, Params, Rate
from sporo.nn._optim.stepping import Clip, scalar_state
from sporo.ops._updates import formulas
from sporo.ops._updates.formulas import Results

__all__ = [
    "FTRL", "LAMB", "AdaMax", "Adadelta", "Adagrad", "Adam", "AdamW", "AdamWeightDecay", "Lamb", "LazyAdam", "RMSProp",
    "Rprop",
]  # fmt: skip


class _WithMoments(Optimizer):
    def _set_decay_rates(self, beta1: float, beta2: float, eps: float) -> None:
        # Rounded as the saved powers of them are, so that an average and its bias correction agree.
        self.beta1 = float(np.float32(check.fraction("beta1", beta1)))
        self.beta2 = float(np.float32(check.fraction("beta2", beta2)))
        self.eps = check.positive("eps", eps)


class Adam(_WithMoments):
    """Steps by the running mean of the gradient over the root of its running mean square.

    `eps` is added before the bias correction. `use_lazy` makes it `LazyAdam`. `use_locking` and `use_offload` are hints
    with no effect.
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
    """Adam with a decaying maximum of the gradient's size in place of its root mean square."""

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
    """Adam with no bias correction, whose decay shrinks the weights directly instead of joining the gradient."""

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
    """Adam with decay apart from the gradient, and each layer's step scaled to the norm of its weights."""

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
    """Divides the gradient by the root of the sum of its squares, which starts at `accum`.

    With `update_slots=False` the sum stays as it starts.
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
    """Scales the gradient by the root mean square of past steps over that of past gradients."""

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
    """Divides the gradient by the root of its running mean square, which starts at 1, or of its variance if `centered`.

    `epsilon` goes under the root. `use_locking` is a hint with no effect.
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
    """Follow the regularized leader: `l1` makes weights exactly zero. `use_locking` is a hint with no effect."""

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
    """Steps by the gradient's sign. A step grows by `etas[1]` while the sign holds, or else shrinks by `etas[0]`.

    Steps start at the first learning rate, and stay within `step_sizes`.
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
