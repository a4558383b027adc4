"""Mixed precision: a layer above the tape that casts operands, so that no Cell needs code for it."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from sporo import Type, ops
from sporo._core.extension import (
    Box,
    Concat,
    Convert,
    Elementwise,
    Layer,
    MatMul,
    Primitive,
    Product,
    Take,
    Value,
    active_layers,
    cast,
    dtypes,
    packed_form,
    read,
    running_on,
    spec_of,
    state,
    tree,
)
from sporo.nn._cell.angles import MOST_COORDINATES, Roundings
from sporo.nn._cell.narrowed import NarrowedWeights

if TYPE_CHECKING:
    from sporo.nn._cell.cell import Cell

__role__ = "engine"  # its state lasts for one call, and is no side effect of a loop's body

_MIXING = (Elementwise, Concat)
_CASTABLE = (*dtypes.HALVES, dtypes.float32)


@dataclasses.dataclass(frozen=True)
class Precision:
    """How a cell computes. The cells below it do the same, unless they have a Precision of their own."""

    dtype: Type  # of the operands of products, and of a weight that meets a half
    casts_inputs: bool = True
    widens_products: bool = False
    widens_fragile: bool = False
    output: Type | None = None
    is_automatic: bool = False  # set by a level of amp, which the next level replaces
    is_pinned: bool = False  # no level replaces it

    def run(self, cell: Cell, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        outer = [layer for layer in active_layers() if isinstance(layer, Casting) and not layer.is_paused]
        if outer:
            weights, roundings, narrowed = outer[0].weights, outer[0].roundings, outer[0].narrowed
        else:
            weights = {read(each): each.requires_grad for each in cell.get_parameters() if not packed_form(each)}
            roundings, narrowed = Roundings(), NarrowedWeights()
        # A view is derived when it is first read, which must be in the sight of the caller's Casting.
        leaves, structure = tree.flatten((args, kwargs)) if self.casts_inputs else ([], None)
        given = {at: read(leaf) for at, leaf in enumerate(leaves) if self._converts(leaf)}
        below = state.layer.below if state.layer in outer else state.layer
        with paused(Casting), running_on(below):
            for at, before in given.items():
                leaves[at] = cast(leaves[at], self.dtype)
                after = read(leaves[at])
                roundings.note(Convert(after.spec), (before,), after)
            if given:
                args, kwargs = tree.unflatten(structure, iter(leaves))
            with Casting(self, weights, roundings, narrowed):
                result = function(*args, **kwargs)
            return result if self.output is None else ops.mixed_precision_cast(self.output, result)

    def _converts(self, leaf: Any) -> bool:
        return isinstance(leaf, Box) and (dtype := spec_of(leaf).dtype) is not self.dtype and dtype.is_floating_point


class Casting(Layer):
    """Narrows only products and weights, so a formula that has widened its operands on purpose stays wide."""

    narrows = joins_bodies = True
    can_compile = False  # a compiled function's key says nothing of precision

    def __init__(
        self, precision: Precision, weights: dict[Value, bool], roundings: Roundings, narrowed: NarrowedWeights
    ) -> None:
        self.precision, self.roundings, self.narrowed = precision, roundings, narrowed
        self.weights = weights  # the Parameters' Values and what comes from those alone, and whether each is trained
        self.is_paused = False

    def apply(self, primitive: Primitive, values: Sequence[Value]) -> Any:
        floats = [value for value in values if value.spec.dtype in _CASTABLE and not value.spec.weak]
        if self.is_paused:
            return self.below.apply(primitive, values)
        weights = self.weights
        if not floats:
            out = self.below.apply(primitive, values)
        elif primitive.factor_count and not self._is_outer_product(primitive, values):
            return self._product(primitive, values)
        elif primitive.is_periodic and (angle := self.roundings.unrounded(values[0], self.below)) is not values[0]:
            out = self.below.apply(primitive, (angle,))
            return self._cast([out], [out], values[0].spec.dtype)[0]
        elif floats[0] in weights and all(map(weights.__contains__, floats)):
            out = self._of_weights(primitive, values, floats)
        elif self.precision.widens_fragile and primitive.is_fragile:
            out = self.below.apply(primitive, self._cast(values, floats, dtypes.float32))
        elif len(floats) > 1 and isinstance(primitive, _MIXING) and len({value.spec.dtype for value in floats}) > 1:
            out = self.below.apply(primitive, self._reconciled(primitive, values, floats))
        else:
            out = self.below.apply(primitive, values)
        if primitive.is_cheap or type(primitive) is MatMul:
            self.roundings.note(primitive, values, out, weights)
        return out

    def note_twin(self, value: Value, twin: Value) -> None:
        if value in self.weights:
            self.weights[twin] = self.weights[value]

    def _is_outer_product(self, primitive: Primitive, values: Sequence[Value]) -> bool:
        """Positions times frequencies. It sums nothing, and so stays as wide as `a * b` would."""
        if type(primitive) is not MatMul or len(values) > 2 or values[0].spec.shape[-1:] != (1,):
            return False
        return all(value.spec.dtype is dtypes.float32 and not self.weights.get(value) for value in values)

    def _product(self, primitive: Primitive, values: Sequence[Value]) -> Any:
        factors, dtype = values[: primitive.factor_count], self.precision.dtype
        weighs = any(value in self.weights and value.spec.ndim > 1 for value in factors)
        narrows = dtype in dtypes.HALVES and values[0].spec.dtype in _CASTABLE
        product = primitive.coarsened() if weighs and narrows and isinstance(primitive, Product) else primitive
        out = self.below.apply(product, self._cast(values, factors, dtype))
        if type(out) is tuple:
            return tuple(self._cast(out, out, dtypes.float32)) if self.precision.widens_products else out
        wide = self._cast([out], [out], dtypes.float32)[0] if self.precision.widens_products else out
        if type(primitive) is MatMul and values[0].spec.shape[-1] <= MOST_COORDINATES:
            self.roundings.note(primitive, values, out, self.weights)
            if wide is not out:
                self.roundings.note(Convert(wide.spec), (out,), wide)
        return wide

    def _of_weights(self, primitive: Primitive, values: Sequence[Value], floats: list[Value]) -> Any:
        out = self.below.apply(primitive, values)
        if isinstance(primitive, Take) and self.precision.casts_inputs:  # the rows of an embedding are activations
            return self._cast([out], [out], self.precision.dtype)[0]
        is_trained = any(map(self.weights.get, floats))
        for value in out if type(out) is tuple else (out,):
            self.weights[value] = is_trained
        return out

    def _reconciled(self, primitive: Primitive, values: Sequence[Value], floats: list[Value]) -> Sequence[Value]:
        """Weights follow the activations that they meet. Activations of several types meet in float32."""
        kinds = {value.spec.dtype for value in floats if value not in self.weights}
        if len(kinds) == 1:
            return self._cast(values, floats, *kinds)
        return values if isinstance(primitive, Elementwise) else self._cast(values, floats, dtypes.float32)

    def _cast(self, values: Sequence[Value], chosen: Sequence[Value], dtype: Type) -> list[Value]:
        return [
            self._converted(value, dtype)
            if value.spec.dtype is not dtype and value.spec.dtype in _CASTABLE and value in chosen
            else value
            for value in values
        ]

    def _converted(self, value: Value, dtype: Type) -> Any:
        if value in self.weights:
            return self.narrowed.cast(value, value.spec.as_type(dtype), self.below)
        return self.below.apply(Convert(value.spec.as_type(dtype)), (value,))


@contextlib.contextmanager
def paused(*kinds: type[Any]) -> Iterator[None]:
    """Let primitives pass untouched through the active layers of these kinds."""
    layers: list[Any] = [layer for layer in active_layers() if isinstance(layer, kinds)]
    layers = [layer for layer in layers if not layer.is_paused]
    for layer in layers:
        layer.is_paused = True
    try:
        yield
    finally:
        for layer in layers:
            layer.is_paused = False
