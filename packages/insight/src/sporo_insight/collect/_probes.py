"""Looking at the gradients inside a training step."""

import contextlib
import copy
import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from sporo import Parameter, Tensor, int32, nn, ops
from sporo._core.extension import Arguments, Compiled, dtypes, settings
from sporo_insight._events.items import Array
from sporo_insight.collect._values import copied


class GradientTap:
    """A hook for an optimizer, which keeps the gradients that it is called with. It stays inside the Program.

    A trace is guarded by `is_on`, so the step has two Programs, and the usual one copies nothing.
    """

    is_on = False

    def __init__(self, optimizer: nn.Cell, wanted: Sequence[Parameter]) -> None:
        ids = set(map(id, wanted))
        chosen = [(position, each) for position, each in enumerate(optimizer.parameters) if id(each) in ids]
        self.weights = [each for _, each in chosen]
        self.positions = [position for position, _ in chosen]
        self.kept = [ops.zeros(each.shape, dtypes.widened(each.dtype)) for _, each in chosen]
        self.calls = Tensor(0, int32)  # a step may skip its update, and leave older gradients here
        self.tensors, self._calls_before = [*self.kept, self.calls], 0
        self.count, self.scale = len(optimizer.parameters), float(getattr(optimizer, "loss_scale", 1))

    def __call__(self, optimizer: nn.Cell, inputs: tuple[Any, ...]) -> None:
        if not self.is_on:
            return
        if len(inputs) != 1 or not isinstance(inputs[0], tuple | list) or len(inputs[0]) != self.count:
            return  # the optimizer has its own words for that
        for position, kept in zip(self.positions, self.kept, strict=True):
            ops.assign(kept, ops.stop_gradient(inputs[0][position]).astype(kept.dtype))
        ops.assign_add(self.calls, 1)

    def turn(self, is_on: bool) -> None:
        """For the next step."""
        self.is_on = is_on
        if is_on:
            self._calls_before = int(self.calls)

    @contextlib.contextmanager
    def as_it_is(self) -> Iterator[None]:
        """Undoes each `turn` on leaving."""
        before = self.is_on, self._calls_before
        try:
            yield
        finally:
            self.is_on, self._calls_before = before

    @property
    def was_passed_by(self) -> bool:
        """Whether the last step was tapped, and made no update."""
        return self.is_on and int(self.calls) == self._calls_before

    def spare_second_trace(self, step: nn.Cell, batch: Sequence[Any]) -> None:
        """Make the usual Program of `step` from the trace that has just run with the tap on, less the tap's writes."""
        cache = step._compiled.cache
        arguments = cache.arguments((step, *batch), {})
        if not self.is_on or settings.check_graphs or (tapped := cache.find(arguments)) is None:
            return
        holders = (id(self), id(vars(self)))
        is_switch = [id(holder) in holders and key == "is_on" for _, holder, key, _ in tapped.guards.places]
        if any(is_switch):
            usual = _without_writes(tapped, arguments, self.tensors)
            usual.guards = copy.copy(tapped.guards)
            usual.guards.expected = [
                False if flips else old for flips, old in zip(is_switch, tapped.guards.expected, strict=True)
            ]
            usual.guards.seal()
            cache.keep(arguments, usual)

    def gradients(self) -> dict[str, Array]:
        """Those of the last step, if it was tapped and has made an update."""
        pairs = zip(self.weights, self.kept, strict=True) if self.is_on and not self.was_passed_by else ()
        arrays = {weight.name: copied(kept) for weight, kept in pairs if weight.requires_grad}
        return arrays if self.scale == 1 else {name: each / np.float32(self.scale) for name, each in arrays.items()}


def _without_writes(compiled: Compiled, arguments: Arguments, tensors: Sequence[Tensor]) -> Compiled:
    ids, graph, result = set(map(id, tensors)), compiled.graph, copy.copy(compiled)
    dropped = {position for position, each in enumerate(arguments.tensors + compiled.captured) if id(each) in ids}
    targets = {graph.inputs[position] for position in dropped}
    result.graph = dataclasses.replace(
        graph, writes={old: new for old, new in graph.writes.items() if old not in targets}
    )
    result.written = [position for position in compiled.written if position not in dropped]
    for name, member in vars(Compiled).items():
        if isinstance(member, functools.cached_property):  # made from the old graph, as the Program is
            vars(result).pop(name, None)
    return result
