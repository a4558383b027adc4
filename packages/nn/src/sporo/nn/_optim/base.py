"""The base of the optimizers: groups, learning rates, weight decay and the writes."""

from __future__ import annotations

import dataclasses
import numbers
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from sporo import ops
from sporo._core.extension import CheckLabels, Take, check
from sporo.common import Parameter, ParameterTuple, Tensor, float32, int32, int64
from sporo.nn._cell import Cell
from sporo.nn._containers import CellList
from sporo.nn._optim.stepping import (
    Clip,
    Gradients,
    Stepper,
    distinct_parameters,
    listed_parameters,
    scalar_state,
    state_like,
)
from sporo.ops._extension import widened, write_results

__all__ = ["Optimizer", "opt_init_args_register"]

Params = Iterable[Parameter] | Iterable[dict[str, Any]]
Rate = float | Tensor | Iterable[float] | Cell
Decay = float | Cell
_GROUP_KEYS = ("params", "lr", "weight_decay", "grad_centralization", "order_params")


class ListedRate(Cell):
    """One learning rate for each step, or a 0-d one for all."""

    def __init__(self, rates: Parameter) -> None:
        super().__init__()
        self.learning_rate = rates

    def construct(self, global_step: Tensor) -> Tensor:
        rates = self.learning_rate
        if not rates.ndim:
            return rates
        step = ops.cast(global_step, int64).reshape(1)
        return Take(0)(rates, CheckLabels(len(rates))(step)).reshape(global_step.shape)


@dataclasses.dataclass
class _Settings:
    """What one Parameter's group says."""

    rate: Parameter | Cell
    decay: Decay
    is_centralized: bool = False


class Optimizer(Stepper):
    """The base class of the optimizers. To take a step, call one with the gradients, in the order of its `parameters`.

    These arguments mean the same in every optimizer:

    - `parameters`, or `params`, is a list of Parameters such as `net.trainable_params()`, or a list of groups. A group
      is a dict with "params", and with its own "lr", "weight_decay" or "grad_centralization" if it needs one. One more
      dict may hold only "order_params", a list that sets the order of the Parameters.
    - `learning_rate` is a number, a list with one rate for each step, or a cell such as `CosineDecayLR` that maps the
      step to a rate.
    - `weight_decay` times the weight is added to its gradient. Without groups, Parameters whose names hold "gamma" or
      "beta" get no decay.
    - `loss_scale` is what the loss has been multiplied by. Each gradient is divided by it.
    - `grad_clip` is a cell such as `ClipByNorm`. It gets each gradient after that division, and before the decay.

    While a Parameter has `requires_grad=False`, a step changes neither it nor its state.

    To write an optimizer, define `update`, the formula for one Parameter, and the base class does all of the above. Or
    define your own `construct`, which uses `get_lr`, `scale_grad` and `decay_weight` and adds 1 to `global_step`.

    >>> class SignDescent(nn.Optimizer):
    ...     def update(self, param, grad, lr):
    ...         return param - lr * ops.sign(grad)
    >>> weight = Parameter(Tensor([1.0, 1.0]), name="weight")
    >>> _ = SignDescent(0.5, [weight])((Tensor([3.0, -0.1]),))
    >>> weight.tolist()
    [0.5, 1.5]
    """

    use_parallel, _target, unique = False, "CPU", True  # which subclasses that were written for MindSpore read
    _decays_norms = False  # whether, without groups, gamma and beta decay too
    _decays_apart = False  # whether `update` takes the decay after `lr`, in place of finding it in the gradient

    def __init__(
        self,
        learning_rate: Rate,
        parameters: Params,
        weight_decay: Decay = 0.0,
        loss_scale: float = 1.0,
        *,
        grad_clip: Clip = None,
    ) -> None:
        super().__init__(grad_clip)
        self.loss_scale = check.positive("loss_scale", loss_scale)
        self.reciprocal_scale = 1 / self.loss_scale
        self.global_step = scalar_state("global_step", [0], int32)
        self.global_step_increase_tensor = Tensor([1], int32)
        self.assignadd, self.hyper_map, self.map_ = ops.assign_add, ops.HyperMap(), ops.Map()
        self.hyper_map_reverse, self.map_reverse = ops.HyperMap(reverse=True), ops.Map(reverse=True)
        self._states: list[ParameterTuple] = []

        listed = listed_parameters(self.cls_name, parameters)
        default = _Settings(self._rate(learning_rate, "learning_rate"), self._decay(weight_decay))
        self.is_group = all(isinstance(each, dict) for each in listed)
        self.is_group_lr = self.is_group and any("lr" in group for group in listed)
        listed, settings = self._ungrouped(listed, default) if self.is_group else (listed, [default] * len(listed))
        self._set_rates([each.rate for each in settings])
        self.parameters = distinct_parameters(self.cls_name, listed)
        self._check_names()
        self.param_length, self.optim_filter = len(listed), (True,) * len(listed)
        self.weight_decay = tuple([each.decay for each in settings]) if self.is_group else default.decay
        self.decay_flags = tuple(
            [each.decay != 0 for each in settings] if self.is_group else map(self._is_decayed, listed)
        )
        self.grad_centralization = tuple([each.is_centralized for each in settings])

    @property
    def _parameters(self) -> ParameterTuple:
        return self.parameters

    @property
    def _step_counter(self) -> Parameter:
        return self.global_step

    @property
    def target(self) -> str:
        """Where MindSpore would run sparse updates. It is a hint with no effect; subclasses replace its setter."""
        return self._target

    @target.setter
    def target(self, value: str) -> None:
        self._set_base_target(value)

    def _set_base_target(self, value: str) -> None:
        self._target = check.choice("target", value, ("CPU", "GPU", "Ascend"))

    def _is_dynamic_lr_or_weight_decay(self) -> bool:
        decays = self.weight_decay if isinstance(self.weight_decay, tuple) else (self.weight_decay,)
        return self.dynamic_lr or any(isinstance(decay, Cell) for decay in decays)

    def _grad_sparse_indices_deduplicate(self, gradients: Any) -> Any:
        return gradients  # they are all dense

    def _is_decayed(self, parameter: Parameter) -> bool:
        return self._decays_norms or not ("gamma" in parameter.name or "beta" in parameter.name)

    def _check_names(self) -> None:
        names = sorted(parameter.name for parameter in self.parameters)
        if repeated := [name for name, following in zip(names, names[1:], strict=False) if name == following]:  # noqa: RUF007
            raise ValueError(
                f"{self.cls_name}: two Parameters are named {repeated[0]}, so a checkpoint could not tell their state "
                'apart. Put their networks in one Cell, or call net.update_parameters_name("prefix.") on one.'
            )

    def _rate(self, given: Any, name: str) -> Parameter | Cell:
        if isinstance(given, Cell):
            return given
        if not isinstance(given, Iterable) or isinstance(given, str):
            return scalar_state(name, check.non_negative("the learning rate", given))
        rates = np.asarray(given if isinstance(given, Tensor | np.ndarray) else list(given), np.float32)
        if rates.ndim > 1 or not rates.size or not (np.isfinite(rates) & (rates >= 0)).all():
            raise ValueError(f"{self.cls_name}: learning rates must be a flat list of finite numbers, none negative.")
        return ListedRate(scalar_state(name, rates)) if rates.ndim else scalar_state(name, rates)

    def _decay(self, given: Any) -> Decay:
        return given if isinstance(given, Cell) else check.non_negative("weight_decay", given)

    def _ungrouped(self, groups: list[dict[str, Any]], default: _Settings) -> tuple[list[Parameter], list[_Settings]]:
        parameters, settings, order = [], [], None
        for index, group in enumerate(groups):
            for key in group:
                check.choice("the key of a group", key, _GROUP_KEYS)
            if set(group) == {"order_params"}:
                order = list(group["order_params"])
                continue
            if "params" not in group or "order_params" in group:
                raise ValueError(f'{self.cls_name}: group {index} needs "params", or else "order_params" alone.')
            members = [group["params"]] if isinstance(group["params"], Parameter) else list(group["params"])
            own = _Settings(
                self._rate(group["lr"], f"learning_rate_group_{index}") if "lr" in group else default.rate,
                self._decay(group.get("weight_decay", default.decay)),
                check.flag("grad_centralization", group.get("grad_centralization", False)),
            )
            parameters += members
            settings += [own] * len(members)
        by_id = dict(zip(map(id, listed_parameters(self.cls_name, parameters)), settings, strict=True))
        if order is None:
            return parameters, settings
        if sorted(map(id, order)) != sorted(map(id, parameters)):
            raise ValueError(f"{self.cls_name}: order_params must list exactly the Parameters of the groups.")
        return order, [by_id[id(parameter)] for parameter in order]

    def _set_rates(self, rates: list[Any]) -> None:
        self.dynamic_lr = any(isinstance(rate, Cell) for rate in rates)
        self._given_rate = None if isinstance(rates[0], Cell) else rates[0].item()
        self.learning_rate: Any
        if not self.is_group_lr:
            self.learning_rate = rates[0]
        elif self.dynamic_lr:
            cells = {id(rate): rate if isinstance(rate, Cell) else ListedRate(rate) for rate in rates}
            self.learning_rate = CellList([cells[id(rate)] for rate in rates], auto_prefix=False)
        else:
            self.learning_rate = ParameterTuple(rates)

    def _now(self, settings: Sequence[Any]) -> tuple[Any, ...]:
        """The value of each setting at this step. A schedule that Parameters share runs once."""
        values = {}
        for setting in settings:
            if id(setting) not in values:
                value = setting(self.global_step.reshape(())) if isinstance(setting, Cell) else setting
                if isinstance(setting, Cell):
                    value = Tensor(value, float32) if isinstance(value, numbers.Real) else ops.cast(value, float32)
                values[id(setting)] = value.reshape(()) if isinstance(setting, Cell) else value
        return tuple([values[id(setting)] for setting in settings])

    def get_lr(self) -> Any:
        """The learning rate of the next step. Where a group has its own, a tuple with one for each Parameter."""
        return self._now(list(self.learning_rate)) if self.is_group_lr else self._now([self.learning_rate])[0]

    def get_lr_parameter(self, param: Parameter | Sequence[Parameter]) -> Any:
        """The Parameter or cell that holds the learning rate of `param`. For a list, a list of them."""
        if not isinstance(param, Parameter):
            return [self.get_lr_parameter(each) for each in param]
        positions = [position for position, each in enumerate(self.parameters) if each is param]
        if not positions:
            raise ValueError(f"get_lr_parameter: this optimizer does not hold {param.name}.")
        return self.learning_rate[positions[0]] if self.is_group_lr else self.learning_rate

    def get_weight_decay(self) -> Any:
        """The weight decay of the next step. With groups, a tuple with one for each Parameter."""
        decays = self._now(self.weight_decay if isinstance(self.weight_decay, tuple) else [self.weight_decay])
        tensors = tuple([Tensor(each, float32) for each in decays])
        return tensors if self.is_group else tensors[0]

    def _rates(self) -> Sequence[Tensor]:
        return self.get_lr() if self.is_group_lr else [self.get_lr()] * len(self.parameters)

    def _decays(self) -> list[Any]:
        """For each Parameter its decay, or None."""
        given = self.weight_decay
        decays = self._now(given if isinstance(given, tuple) else [given] * len(self.parameters))
        return [
            decay if is_decayed and (isinstance(decay, Tensor) or decay != 0) else None
            for decay, is_decayed in zip(decays, self.decay_flags, strict=True)
        ]

    def scale_grad(self, gradients: Gradients) -> Gradients:
        """The gradients divided by `loss_scale`, and then passed through `grad_clip`."""
        if self.reciprocal_scale != 1:
            gradients = [gradient * self.reciprocal_scale for gradient in gradients]
        return tuple(self._clipped(gradients))

    def decay_weight(self, gradients: Gradients) -> Gradients:
        """The gradients plus weight decay, scaled up by `loss_scale`, since `scale_grad` is to follow."""
        return self._decayed(gradients, self.loss_scale)

    def _decayed(self, gradients: Gradients, scale: float = 1.0) -> Gradients:
        rows = zip(gradients, self._decays(), self.parameters, strict=True)
        return tuple([grad if decay is None else grad + decay * scale * widened(param) for grad, decay, param in rows])

    def gradients_centralization(self, gradients: Gradients) -> Gradients:
        """In the groups with "grad_centralization", give the gradient of each convolution filter a mean of 0."""
        return tuple(
            [
                grad - grad.mean(tuple(range(1, grad.ndim)), keep_dims=True) if is_wanted and grad.ndim > 2 else grad
                for grad, is_wanted in zip(gradients, self.grad_centralization, strict=True)
            ]
        )

    def flatten_gradients(self, gradients: Gradients) -> Gradients:
        """The gradients as they are: the compiler joins the updates without help."""
        return gradients

    def add_state(self, prefix: str, fill: float = 0.0) -> ParameterTuple:
        """Make one more tensor of state for each Parameter. Assign the result to an attribute, so that it is saved."""
        self._states.append(ParameterTuple(state_like(self.parameters, prefix, fill)))
        return self._states[-1]

    def update(self, *param_grad_lr_and_state: Any, **_: Any) -> Any:
        """Map `(param, grad, lr, *state)` to the new `(param, *state)`. The state is that of `add_state`, in order."""
        raise NotImplementedError(f"{self.cls_name} defines neither update nor construct.")

    def _begin_step(self) -> None:
        """Advance the state that all Parameters share."""

    def _used_rows(self, param: Parameter, grad: Tensor) -> Tensor | None:
        """A mask of the part of a Parameter that this step may change, or None for all of it."""
        return None

    def _step(self, gradients: Gradients) -> None:
        masks = [self._used_rows(*pair) for pair in zip(self.parameters, gradients, strict=True)]
        gradients, settings = self.scale_grad(gradients), [self._rates()]
        if self._decays_apart:
            settings.append(self._decays())
        else:
            gradients = self._decayed(gradients)
        gradients = self.gradients_centralization(gradients)
        self._begin_step()
        for index, (param, grad, is_used) in enumerate(zip(self.parameters, gradients, masks, strict=True)):
            if not param.requires_grad:
                continue
            targets = [param, *[each[index] for each in self._states]]
            results = self.update(widened(param), grad, *[each[index] for each in settings], *targets[1:])
            results = (results,) if isinstance(results, Tensor) else results
            if is_used is not None:
                results = [ops.where(is_used, new, old) for new, old in zip(results, targets, strict=True)]
            write_results(targets, results)
        ops.assign_add(self.global_step, 1)

    def _explain_error(self, error: Exception) -> None:
        explain_exhausted_rates(self, error)


def explain_exhausted_rates(optimizer: Any, error: Exception) -> None:
    """A kernel finds the end of a list of rates, and can only say that an index is out of range."""
    if isinstance(error, IndexError) and isinstance(optimizer, Optimizer):
        for _, cell in optimizer.cells_and_names():
            size = cell.learning_rate.size if isinstance(cell, ListedRate) else None
            if f"index {size} is outside [0, {size})" in str(error) and optimizer.global_step.item() == size:
                error.args = (
                    f"{optimizer.cls_name}: the list of learning rates has run out after {size} steps. "
                    "It needs one rate for each step of each epoch.",
                )


def opt_init_args_register(init: Callable[..., None]) -> Callable[..., None]:
    """Return the `__init__` that it decorates. Subclasses written for MindSpore use it."""
    return init
