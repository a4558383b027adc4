"""Finding the primitive at which a NaN or an infinity begins."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from sporo._core.base import tree
from sporo._core.base.settings import settings
from sporo._core.dispatch.bind import read
from sporo._core.dispatch.layers import Layer, State, state
from sporo._core.dispatch.primitive import Primitive
from sporo._core.dispatch.sites import GRADIENT, Line, noted_line
from sporo._core.tensor.box import Box
from sporo._core.tensor.value import Value, as_array

FINITE, INFINITY, NAN = "", "infinity", "NaN"


class Cause(NamedTuple):
    """The primitive that first gave a value that is not finite."""

    op: str
    result: str  # INFINITY or NAN
    operand: str  # the worst that it was given, which no primitive had made
    scope: str
    line: Line

    @property
    def is_mask(self) -> bool:
        """An infinity that the user wrote, and that has only been passed on, is most often meant."""
        return self.result == self.operand == INFINITY

    @property
    def event(self) -> str:
        """As in "log gives infinity"."""
        subject = f"the gradient of the op on this line gives {self.result} (in {self.op})"
        event = subject if GRADIENT in self.scope else f"{self.op} gives {self.result}"
        return f"{event} from an operand that holds {self.operand}" if self.operand else event

    @property
    def layer(self) -> str:
        return self.scope.replace(GRADIENT, "")


def worst_in(value: Value) -> str:
    spec = value.spec
    if not (spec.dtype.is_floating_point or spec.dtype.is_complex):
        return FINITE
    array = as_array(spec, value.buffer)
    return FINITE if np.isfinite(array).all() else NAN if np.isnan(array).any() else INFINITY


class Search(Layer):
    """Runs primitives one by one, and knows the cause of each Value that is not finite."""

    can_compile = False

    def __init__(self) -> None:
        self._causes: weakref.WeakKeyDictionary[Value, Cause] = weakref.WeakKeyDictionary()

    def __enter__(self) -> Self:
        settings.watchers += 1
        self._scope = state.scope
        return super().__enter__()

    def __exit__(self, *exception: object) -> None:
        settings.watchers -= 1
        state.scope = self._scope
        super().__exit__(*exception)

    def cause_of(self, tensor: Box) -> Cause | None:
        return self._causes.get(read(tensor))

    def apply(self, primitive: Primitive, values: Sequence[Value]) -> Any:
        line, out = noted_line(), self.below.apply(primitive, values)
        for value in out if type(out) is tuple else (out,):
            if result := worst_in(value):
                operand, causes = self._operands(values)
                new = Cause(primitive.name, result, operand, str(state.scope), line)
                self._causes[value] = next((each for each in causes if new.is_mask or not each.is_mask), new)
        return out

    def _operands(self, values: Sequence[Value]) -> tuple[str, list[Cause]]:
        """The worst that they hold, and the causes of that, with masks last."""
        held = list(map(worst_in, values))
        worst = NAN if NAN in held else INFINITY if INFINITY in held else FINITE
        causes = [self._causes.get(value) for value, each in zip(values, held, strict=True) if each == worst]
        return worst, sorted(filter(None, causes), key=lambda cause: cause.is_mask)

    def write(self, tensor: Box, value: Value) -> None:
        self.below.write(tensor, value)
        if value in self._causes:
            self._causes[tensor._value] = self._causes[value]


class _Depths(threading.local):
    in_kernel = False
    steps = 0  # of composed ops and backward passes


class _Check(Search):
    """The bottom layer of every thread while `check_numerics` is on, which raises what it finds."""

    is_bottom = True

    def __init__(self) -> None:
        super().__init__()
        self._depths = _Depths()

    @property
    def below(self) -> Layer:  # type: ignore[override]
        return State.computing

    @property
    def has_tape(self) -> bool:  # type: ignore[override]
        return self.below.has_tape

    def apply(self, primitive: Primitive, values: Sequence[Value]) -> Any:
        depths = self._depths
        if settings.ranks.tracing is not None:
            raise RuntimeError("check_numerics runs op by op, which the automatic parallel modes cannot. Turn it off.")
        if depths.in_kernel:  # a primitive that expands into others
            return self.below.apply(primitive, values)
        depths.in_kernel = True
        try:
            out = super().apply(primitive, values)
        finally:
            depths.in_kernel = False
        self._refuse(out if type(out) is tuple else (out,))
        return out

    def run_as_one_step(self, function: Callable[..., Any], /, *args: Any) -> Any:
        self._depths.steps += 1
        try:
            result = function(*args)
        finally:
            self._depths.steps -= 1
        self._refuse([read(leaf) for leaf in tree.leaves(result) if isinstance(leaf, Box)])
        return result

    def _refuse(self, values: Sequence[Value]) -> None:
        for cause in () if self._depths.steps else filter(None, map(self._causes.get, values)):
            if not cause.is_mask:
                layer = f" in layer {cause.layer}" if cause.layer else ""
                file, number = cause.line
                raise FloatingPointError(f"check_numerics: {cause.event}{layer}, at {file}, line {number}.")


def check_numerics(is_on: bool) -> None:
    if is_on != (State.checking is not None):
        settings.watchers += 1 if is_on else -1
        State.checking = _Check() if is_on else None
        State.rest_on(State.computing)
        state.scope = ""
