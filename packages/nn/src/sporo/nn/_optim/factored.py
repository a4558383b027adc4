"""An optimizer whose second moments take little memory."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from sporo import ops
from sporo._core.extension import check, dtypes
from sporo.common import Parameter, ParameterTuple, Tensor
from sporo.common.initializer import initializer
from sporo.nn._optim.base import Decay, Optimizer, Params, Rate
from sporo.nn._optim.stepping import Clip, scalar_state
from sporo.ops._extension import Results, formulas

__all__ = ["AdaFactor"]

Shape = tuple[int, ...]


class AdaFactor(Optimizer):
    """Keeps a matrix's mean squared gradient as one mean for each row and each column, and clips each update's size.

    With `relative_step` the rate is min(0.01, 1 / sqrt(t)), or with `warmup_init` starts at 1e-6 * t, and no
    `learning_rate` may be given. `scale_parameter` multiplies it by the weight's root mean square, or by `eps[1]` if
    that is more. `beta1=None` keeps no mean of the updates, and `compression` keeps it in float16.
    """

    _decays_norms = _decays_apart = True

    def __init__(
        self,
        params: Params,
        learning_rate: Rate | None = None,
        eps: tuple[float, float] = (1e-30, 1e-3),
        clip_threshold: float = 1.0,
        decay_rate: float = 0.8,
        beta1: float | None = 0.9,
        weight_decay: Decay = 0.0,
        scale_parameter: bool = True,
        relative_step: bool = True,
        warmup_init: bool = False,
        compression: bool = False,
        loss_scale: float = 1.0,
        *,
        grad_clip: Clip = None,
    ) -> None:
        if check.flag("relative_step", relative_step) != (learning_rate is None):
            raise ValueError("AdaFactor: give a learning_rate with relative_step=False, and only then.")
        if check.flag("warmup_init", warmup_init) and not relative_step:
            raise ValueError("AdaFactor: warmup_init needs relative_step=True.")
        super().__init__(
            0.0 if learning_rate is None else learning_rate, params, weight_decay, loss_scale, grad_clip=grad_clip
        )
        if relative_step and self.is_group_lr:
            raise ValueError('AdaFactor: a group can have its own "lr" only with relative_step=False.')
        if not isinstance(eps, tuple | list) or len(eps) != 2:
            raise ValueError(f"AdaFactor: eps must be two numbers, not {eps!r}.")
        self.eps = tuple([check.non_negative("eps", each) for each in eps])
        self.clip_threshold = check.positive("clip_threshold", clip_threshold)
        self.decay_rate = check.non_negative("decay_rate", decay_rate)
        self.beta1 = check.fraction("beta1", beta1 or 0.0) if beta1 else 0.0
        self.scale_parameter = check.flag("scale_parameter", scale_parameter)
        self.relative_step, self.warmup_init = relative_step, warmup_init
        self.step = scalar_state("afactor_step", [0.0])
        half = dtypes.float16 if check.flag("compression", compression) else None
        # What a weight does not need has the shape (1,), as in MindSpore's checkpoints.
        self.exp_avg = self._shaped_state("exp_avg.", lambda shape: shape if self.beta1 else (1,), half)
        self.exp_avg_sq_row = self._shaped_state("exp_avg_sq_row_", lambda shape: shape[:-1] if shape[1:] else (1,))
        self.exp_avg_sq_col = self._shaped_state(
            "exp_avg_sq_col_", lambda shape: shape[:-2] + shape[-1:] if shape[1:] else (1,)
        )
        self.exp_avg_sq = self._shaped_state("exp_avg_sq_", lambda shape: (1,) if shape[1:] else shape)

    def _shaped_state(self, prefix: str, shaped: Callable[[Shape], Shape], dtype: Any = None) -> ParameterTuple:
        zeros = [initializer(0.0, shaped(p.shape), dtype or dtypes.widened(p.dtype)) for p in self.parameters]
        names = [prefix + parameter.name for parameter in self.parameters]
        self._states.append(ParameterTuple(Parameter(*each, False) for each in zip(zeros, names, strict=True)))
        return self._states[-1]

    def _begin_step(self) -> None:
        ops.assign_add(self.step, 1.0)

    def update(self, param: Tensor, grad: Tensor, lr: Tensor, decay: Any, mean: Tensor, *squares: Tensor) -> Results:
        step = self.step.reshape(())
        if self.relative_step:
            lr = ops.minimum(ops.rsqrt(step), 1e-6 * step if self.warmup_init else 1e-2)
        if self.scale_parameter:
            lr = lr * ops.maximum(formulas.root_mean_square(param), self.eps[1])
        kept = 1 - step**-self.decay_rate
        change, *new_squares = formulas.adafactor_change(grad, lr, squares, kept, self.eps[0], self.clip_threshold)
        if self.beta1:
            change = mean = formulas.averaged(ops.cast(mean, change.dtype), change, self.beta1)
        return param - (change if decay is None else change + lr * decay * param), mean, *new_squares
