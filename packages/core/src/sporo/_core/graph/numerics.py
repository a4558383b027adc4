"""Finding the primitive at which a NaN or an infinity begins."""

from __future__ import annotations

import contextlib
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from sporo._core.base import tree
from sporo._core.base.settings import settings
from sporo._core.dispatch.bind import read
from sporo._core.dispatch.layers import Layer, State, state
from sporo._core.dispatch.primitive import Primitive
from sporo._core.dispatch.sites import GRADIENT, Line, noted_line
from sporo._core.primitives.elementwise import Elementwise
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
    is_scaled: bool = False  # an overflow under a loss scale, which is there to skip such steps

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
                is_scaled = not operand and self._is_scaled(primitive, values)
                new = Cause(primitive.name, result, operand, str(state.scope), line, is_scaled)
                self._causes[value] = next((each for each in causes if new.is_mask or not each.is_mask), new)
        return out

    def _is_scaled(self, primitive: Primitive, values: Sequence[Value]) -> bool:
        return False

    def _operands(self, values: Sequence[Value]) -> tuple[str, list[Cause]]:
        """The worst that they hold, and the causes of that, with those that may be meant last."""
        held = list(map(worst_in, values))
        worst = NAN if NAN in held else INFINITY if INFINITY in held else FINITE
        causes = [self._causes.get(value) for value, each in zip(values, held, strict=True) if each == worst]
        return worst, sorted(filter(None, causes), key=lambda cause: (cause.is_mask, cause.is_scaled))

    def write(self, tensor: Box, value: Value) -> None:
        self.below.write(tensor, value)
        if value in self._causes:
            self._causes[tensor._value] = self._causes[value]


class _Depths(threading.local):
    in_kernel = False
    steps = 0  # of composed ops and backward passes
    scaling: str | None = None  # the scope that is applying a loss scale


class _Check(Search):
    """The bottom layer of every thread while `check_numerics` is on, which raises what it finds."""

    is_bottom = True

    def __init__(self) -> None:
        super().__init__()
        self._depths = _Depths()
        self._has_loss_scale = False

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

    @contextlib.contextmanager
    def scaling_loss(self) -> Iterator[None]:
        outer, self._depths.scaling, self._has_loss_scale = self._depths.scaling, state.scope, True
        try:
            yield
        finally:
            self._depths.scaling = outer

    def _is_scaled(self, primitive: Primitive, values: Sequence[Value]) -> bool:
        is_under_scale = state.scope == self._depths.scaling or (self._has_loss_scale and GRADIENT in state.scope)
        return is_under_scale and not _is_undefined(primitive, values)

    def write(self, tensor: Box, value: Value) -> None:
        if (cause := self._causes.get(value)) and cause.is_scaled and getattr(tensor, "requires_grad", False):
            raise _error(cause, " That step was not skipped.")
        super().write(tensor, value)

    def _refuse(self, values: Sequence[Value]) -> None:
        for cause in () if self._depths.steps else filter(None, map(self._causes.get, values)):
            if not (cause.is_mask or cause.is_scaled):
                raise _error(cause)


def _is_undefined(primitive: Primitive, values: Sequence[Value]) -> bool:
    """Whether more range would not help, as in a division by zero."""
    if not isinstance(primitive, Elementwise):
        return False
    wide = [as_array(each.spec, each.buffer) * np.float64(1) for each in values]
    with np.errstate(all="ignore"):
        return not np.isfinite(primitive.reference(np, *wide)).all()


def _error(cause: Cause, remark: str = "") -> FloatingPointError:
    layer, (file, number) = f" in layer {cause.layer}" if cause.layer else "", cause.line
    return FloatingPointError(f"check_numerics: {cause.event}{layer}, at {file}, line {number}.{remark}")


def scaling_loss() -> contextlib.AbstractContextManager[None]:
    """Around code that applies a loss scale. `check_numerics` lets its overflows pass, and those of later gradients."""
    return contextlib.nullcontext() if State.checking is None else State.checking.scaling_loss()


def check_numerics(is_on: bool) -> None:
    if is_on != (State.checking is not None):
        settings.watchers += 1 if is_on else -1
        State.checking = _Check() if is_on else None
        State.rest_on(State.computing)
        state.scope = ""
