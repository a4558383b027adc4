"""The base of the optimizers whose settings live in `param_groups`."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

from sporo import ops
from sporo._core.extension import check
from sporo.common import Parameter, ParameterTuple, Tensor, float32, int32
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

Params = Iterable[Parameter] | Iterable[dict[str, Any]]
Group = dict[str, Any]


class Optimizer(Stepper):
    """The base of these optimizers. Call one with the gradients, in the order of its `parameters`.

    `params` is a list of Parameters, or of dicts that hold "params" and settings that differ from `defaults`. Each dict
    in `param_groups` may be edited between steps; its "lr" is a Parameter. A subclass defines `construct`, in which
    `group_start_id` says where each group starts among the `parameters`.
    """

    _state: ClassVar[tuple[str, ...]] = ()  # the name of each tensor that `_update` keeps for a Parameter
    _counter_name: ClassVar[str] = "step_t"
    _decays_apart: ClassVar[bool] = False
    _is_made = False

    def __init__(self, params: Params, defaults: Group, *, grad_clip: Clip = None) -> None:
        super().__init__(grad_clip)
        self.defaults = defaults
        self.param_groups: list[Group] = []
        self.state: dict[Any, Group] = defaultdict(dict)  # for subclasses
        self.group_start_id = [0]
        self.hyper_map, self.map_ = ops.HyperMap(), ops.Map()
        # For the schedulers: a group's rate before and after a load, and the epoch, rates and callers of `step(epoch)`.
        self._loaded_rates: dict[int, tuple[float, float]] = {}
        self._last_jump: tuple[float, list[float], tuple[int, ...]] | None = None
        self.parameters, self.lrs = ParameterTuple(), ParameterTuple()
        self._step_counter = scalar_state(self._counter_name, 0, int32)
        for name in self._state:
            setattr(self, name, ParameterTuple())
        listed = listed_parameters(self.cls_name, params)
        for group in listed if all(isinstance(each, dict) for each in listed) else [{"params": listed}]:
            self.add_param_group(group)
        self._is_made = True

    def add_param_group(self, param_group: Group) -> None:
        """Add Parameters, with settings of their own. Their gradients come last."""
        if not isinstance(param_group, dict) or "params" not in param_group:
            raise TypeError(f'{self.cls_name}: a group must be a dict that holds "params".')
        given, index = param_group["params"], len(self.param_groups)
        members = [given] if isinstance(given, Parameter) else list(given)
        group = {**self.defaults, **param_group, "params": members}
        parameters = distinct_parameters(self.cls_name, [*self.parameters, *members])
        if self._is_built_in():
            self._check_group(group)
        if "lr" in group:
            rate = group["lr"].item() if isinstance(group["lr"], Tensor) else group["lr"]
            group["lr"] = scalar_state(f"learning_rate_group_{index}", check.non_negative("lr", rate))
            self._given_rate = self._given_rate if self.lrs else rate
            self.lrs = ParameterTuple([*self.lrs, group["lr"]])
        if self._is_made:  # a group that joins later counts its steps from now
            group["first_step"] = scalar_state(f"first_step_group_{index}", self._step_counter.item(), int32)
            setattr(self, group["first_step"].name, group["first_step"])
        self.parameters = parameters
        self.param_groups.append(group)
        self.group_start_id.append(len(parameters))
        for name in self._state:
            setattr(self, name, ParameterTuple([*getattr(self, name), *state_like(members, name, 0.0)]))

    def _note_load(self, sources: Mapping[int, Tensor]) -> None:
        for index, (group, holder) in enumerate(zip(self.param_groups, self.lrs, strict=False)):
            if id(holder) in sources:
                self._loaded_rates[index] = self._rate_before_loading(index), float(sources[id(holder)].float())
                group["lr"] = holder

    def _rate_before_loading(self, index: int) -> float:
        """The rate from which a schedule starts. One that a checkpoint has brought is where it had got to."""
        now = float(self.param_groups[index]["lr"])
        before, loaded = self._loaded_rates.get(index, (now, now))
        return before if now == loaded else now

    def _is_built_in(self) -> bool:
        return type(self)._update is not Optimizer._update

    def _check_group(self, group: Group) -> None:
        for name, default in self.defaults.items():
            if isinstance(default, bool):
                check.flag(name, group[name])
            elif name == "betas":
                if not isinstance(group[name], tuple | list) or len(group[name]) != 2:
                    raise ValueError(f"{self.cls_name}: betas must be a pair, not {group[name]!r}.")
                for beta in group[name]:
                    check.fraction(name, beta)
            elif name not in ("lr", "etas", "step_sizes"):
                check.real(name, group[name], 0, 1) if name == "rho" else check.non_negative(name, group[name])
        for mistaken, meant in (("learning_rate", "lr"), ("grad_centralization", None), ("order_params", None)):
            if group.get(mistaken):
                hint = f'use "{meant}"' if meant else "that is for the optimizers of nn"
                raise ValueError(f'{self.cls_name}: a group cannot have "{mistaken}"; {hint}.')

    def _update(self, *group_step_param_grad_and_state: Any, **_: Any) -> tuple[Tensor, ...]:
        """Map `(group, step, param, grad, *state)` to the new `(param, *state)`. `step` counts from 1."""
        raise NotImplementedError(f"{self.cls_name} does not define construct.")

    def _begin_group(self, group: Group, step: Tensor) -> None:
        """Advance the state that a group's Parameters share."""

    def _step(self, gradients: Gradients) -> None:
        gradients = self._clipped(gradients)
        ops.assign_add(self._step_counter, 1)
        for group, holder in zip(self.param_groups, self.lrs, strict=False):
            if group["lr"] is not holder:  # a number has been put in its place, and a checkpoint must hold that
                ops.assign(holder, group["lr"])
        for group, (start, stop) in zip(self.param_groups, itertools.pairwise(self.group_start_id), strict=True):
            step = (self._step_counter - group.get("first_step", 0)).astype(float32)
            self._begin_group(group, step)
            for index in range(start, stop):
                if not self.parameters[index].requires_grad:
                    continue
                targets = [self.parameters[index], *[getattr(self, name)[index] for name in self._state]]
                param, decay = widened(targets[0]), group.get("weight_decay", 0)
                grad = -gradients[index] if group.get("maximize") else gradients[index]
                if decay and self._decays_apart:
                    param = param * (1 - group["lr"] * decay)
                elif decay:
                    grad = grad + decay * param
                write_results(targets, self._update(group, step, param, grad, *targets[1:]))

    def extend_repr(self) -> str:
        lines = []
        for index, group in enumerate(self.param_groups):
            shown = {name: value.item() if isinstance(value, Tensor) else value for name, value in group.items()}
            settings = [
                f"{name}={value:g}" if isinstance(value, float) else f"{name}={value}"
                for name, value in shown.items()
                if name != "params"
            ]
            lines.append(f"group {index}: {', '.join(settings)}")
        return "\n".join(lines)
