"""What the two families of optimizers share: state, the compiled step, and skipping a step."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

from sporo import ops
from sporo._core.extension import (
    Box,
    Layer,
    Tape,
    Value,
    box,
    conform,
    current_job,
    deferring_trace,
    dtypes,
    packed_form,
    read,
    running_on,
    state,
    where,
)
from sporo.common import Parameter, ParameterTuple, Tensor, jit
from sporo.common.initializer import initializer
from sporo.nn._cell import Cell
from sporo.nn._cell.casting import Casting, paused
from sporo.nn._cell.cell import PRECISION_FLAGS
from sporo.nn._cell.tree import short_name
from sporo.ops._extension import widened

Clip = Callable[[Tensor], Tensor] | None
Gradients = Sequence[Tensor]


class Stepper(Cell):
    """A Cell that is called with one gradient for each of its `parameters`. The step is compiled in both modes.

    While a Parameter has `requires_grad=False`, a step changes neither it nor its state.
    """

    parameters: ParameterTuple
    _is_optimizer = True
    _given_rate: float | None = None  # the first group's, if it was a number, whatever has changed it since

    def __init__(self, grad_clip: Clip) -> None:
        super().__init__(auto_prefix=False)
        if grad_clip is not None and not callable(grad_clip):
            raise TypeError(
                f"{self.cls_name}: grad_clip must be a cell such as nn.ClipByNorm(max_norm=1.0), not {grad_clip!r}."
            )
        self.grad_clip = grad_clip

    def _register(self, name: str, value: Any) -> None:
        super()._register(name, value)
        if name == "parameters":  # a cell that takes in this optimizer renames them, but their state keeps these
            self._first_names = [(each.name, short_name(each)) for each in value]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if type(self).construct is Stepper.construct:  # which passes over frozen weights by itself
            return self._call_in_job(*args, **kwargs)
        kept = [(each, each.value()) for each in self._frozen_tensors()]
        result = self._call_in_job(*args, **kwargs)
        for tensor, before in kept:
            ops.assign(tensor, before)
        return result

    def _call_in_job(self, /, *args: Any, **kwargs: Any) -> Any:
        if (trace := deferring_trace()) is not None:
            trace.note_optimizer(self)
        elif (job := current_job()) is not None:
            return job.update(self, super().__call__, args, kwargs)
        return super().__call__(*args, **kwargs)

    def add_flags_recursive(self, **flags: Any) -> Self:
        """`add_flags` here and below, except for precision: an update and its learning rate stay float32."""
        return super().add_flags_recursive(**{name: flags[name] for name in flags if name not in PRECISION_FLAGS})

    def construct(self, gradients: Gradients) -> Any:
        """Take one step."""
        with paused(Tape, Casting):
            self._compiled_step(self._checked(gradients))
        return (True,) * len(self.parameters)

    @jit
    def _compiled_step(self, gradients: Gradients) -> None:
        for position, (parameter, gradient) in enumerate(zip(self.parameters, gradients, strict=True)):
            if packed_form(parameter):
                raise TypeError(
                    f"{self.cls_name}: {parameter.name} is quantized, so it cannot be trained. Make the optimizer from "
                    "net.trainable_params() after nn.quantize, and use nn.add_lora to tune quantized layers."
                )
            if gradient.shape != parameter.shape:
                raise ValueError(
                    f"{self.cls_name}: gradient {position} has shape {gradient.shape}, but {parameter.name} has shape "
                    f"{parameter.shape}. Give the gradients in the order of optimizer.parameters."
                )
        self._step([widened(gradient) for gradient in gradients])

    def _step(self, gradients: Gradients) -> None:
        raise NotImplementedError

    def _state_of_weights(self) -> Iterator[tuple[Parameter, Parameter]]:
        """Pairs of a weight and a tensor of its state, from each ParameterTuple that is as long as the weights."""
        for _, cell in self.cells_and_names():
            for group in map(vars(cell).get, cell._own):
                if isinstance(group, ParameterTuple) and len(group) == len(self.parameters):
                    yield from [pair for pair in zip(self.parameters, group, strict=True) if pair[0] is not pair[1]]

    def _frozen_tensors(self) -> list[Parameter]:
        frozen = [weight for weight in self.parameters if not weight.requires_grad]
        pairs = self._state_of_weights() if frozen else ()
        return frozen + [each for weight, each in pairs if not weight.requires_grad and each.shape == weight.shape]

    def _checked(self, gradients: Gradients) -> Gradients:
        if not isinstance(gradients, tuple | list) or not all(isinstance(each, Tensor) for each in gradients):
            raise TypeError(f"{self.cls_name}: the gradients must be a flat tuple of Tensors, one for each Parameter.")
        if len(gradients) != len(self.parameters):
            raise ValueError(f"{self.cls_name}: got {len(gradients)} gradients for {len(self.parameters)} Parameters.")
        return tuple(gradients)

    def _clipped(self, gradients: Gradients) -> Gradients:
        return gradients if self.grad_clip is None else [self.grad_clip(each) for each in gradients]


def has_optimizer_state(saved: Mapping[str, Any]) -> bool:
    """Whether a checkpoint holds what every optimizer of one of the two families saves."""
    return getattr(saved.get("global_step"), "shape", None) == (1,) or "learning_rate_group_0" in saved


def listed_parameters(owner: str, items: Iterable[Any]) -> list[Any]:
    if isinstance(items, Tensor | Cell | set | str) or not isinstance(items, Iterable):
        raise TypeError(f"{owner}: params must be a list such as net.trainable_params(), not a {type(items).__name__}.")
    listed = list(items)
    if not listed:
        raise ValueError(f"{owner}: the list of Parameters is empty.")
    return listed


def distinct_parameters(owner: str, parameters: Iterable[Any]) -> ParameterTuple:
    seen: dict[int, Parameter] = {}
    for each in parameters:
        if not isinstance(each, Parameter):
            raise TypeError(f"{owner}: params must hold only Parameters or only groups, not a {type(each).__name__}.")
        if id(each) in seen:
            raise ValueError(f"{owner}: the Parameter {each.name} is listed twice.")
        seen[id(each)] = each
    return ParameterTuple(seen.values())


def state_like(parameters: Iterable[Parameter], prefix: str, fill: float) -> list[Parameter]:
    """State for each Parameter. That of a half is float32, in which a squared gradient does not vanish."""
    return [
        Parameter(initializer(fill, each.shape, dtypes.widened(each.dtype)), f"{prefix}.{each.name}", False)
        for each in parameters
    ]


def scalar_state(name: str, value: Any, dtype: dtypes.Type = dtypes.float32) -> Parameter:
    return Parameter(Tensor(value, dtype), name, requires_grad=False)


class _KeepingOldValues(Layer):
    can_compile = False

    def __init__(self, condition: Tensor) -> None:
        self.condition = condition

    def write(self, tensor: Box, value: Value) -> None:
        with running_on(self.below):
            chosen = read(conform(where(self.condition, tensor, box(value)), value.spec))
        self.below.write(tensor, chosen)


def step_unless(condition: Tensor, optimizer: Callable[[Gradients], Any], gradients: Gradients) -> None:
    """Run any optimizer, or skip it. In a graph it always runs, and each of its writes chooses the old or new value."""
    if state.layer.reader is not None:
        with _KeepingOldValues(condition):
            optimizer(gradients)
    elif not condition:
        optimizer(gradients)
