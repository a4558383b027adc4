"""Mixed precision: a layer above the tape that casts operands, so that no Cell needs code for it."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from sporo import ops
from sporo._core.dispatch.bind import read
from sporo._core.dispatch.layers import Layer, active_layers, running_on, state
from sporo._core.dispatch.primitive import Primitive
from sporo._core.primitives.elementwise import Convert, Elementwise
from sporo._core.primitives.shape import Concat
from sporo._core.tensor import dtypes
from sporo._core.tensor.dtypes import Type
from sporo._core.tensor.value import Value

if TYPE_CHECKING:
    from sporo.nn._cell.cell import Cell

# Primitives by name: those that are sums of products, and those whose results overflow or cancel in a half.
PRODUCTS = frozenset(
    {"MatMul", "Conv", "ConvInputGrad", "ConvWeightGrad", "Recurrence", "Attention", "PackedAttention"}
)
FRAGILE = frozenset(
    {"exp", "expm1", "log", "log1p", "log2", "log10", "pow", "Softmax", "CrossEntropy", "CumSum", "Reduce"}
)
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
        weights = outer[0].weights if outer else {read(parameter) for parameter in cell.get_parameters()}
        below = state.layer.below if state.layer in outer else state.layer
        with paused(Casting), running_on(below):
            if self.casts_inputs:
                args, kwargs = ops.mixed_precision_cast(self.dtype, (args, kwargs))
            with Casting(self, weights):
                result = function(*args, **kwargs)
            return result if self.output is None else ops.mixed_precision_cast(self.output, result)


class Casting(Layer):
    """Narrows only products and weights, so a formula that has widened its operands on purpose stays wide."""

    narrows = True
    can_compile = False  # a compiled function's key says nothing of precision

    def __init__(self, precision: Precision, weights: set[Value]) -> None:
        self.precision = precision
        self.weights = weights  # the Parameters' Values, and what has been computed from those alone
        self.is_paused = False

    def apply(self, primitive: Primitive, values: Sequence[Value]) -> Any:
        floats = [value for value in values if value.spec.dtype in _CASTABLE and not value.spec.weak]
        if self.is_paused or not floats:
            return self.below.apply(primitive, values)
        precision, name = self.precision, primitive.name
        if name in PRODUCTS:
            factors = values[:-2] if name.endswith("Attention") else floats  # a mask such as -1e9 would overflow
            out = self.below.apply(primitive, self._cast(values, factors, precision.dtype))
            if not precision.widens_products:
                return out
            results = out if type(out) is tuple else (out,)
            wide = self._cast(results, results, dtypes.float32)
            return tuple(wide) if type(out) is tuple else wide[0]
        if self.weights.issuperset(floats):
            out = self.below.apply(primitive, values)
            if name == "Take" and precision.casts_inputs:  # the rows of an embedding are activations
                return self._cast([out], [out], precision.dtype)[0]
            self.weights.update(out if type(out) is tuple else (out,))
            return out
        if precision.widens_fragile and name in FRAGILE:
            values = self._cast(values, floats, dtypes.float32)
        elif isinstance(primitive, Elementwise | Concat) and len({value.spec.dtype for value in floats}) > 1:
            values = self._reconciled(primitive, values, floats)
        return self.below.apply(primitive, values)

    def _reconciled(self, primitive: Primitive, values: Sequence[Value], floats: list[Value]) -> Sequence[Value]:
        """Weights follow the activations that they meet. Activations of several types meet in float32."""
        kinds = {value.spec.dtype for value in floats if value not in self.weights}
        if len(kinds) == 1:
            return self._cast(values, floats, *kinds)
        return values if isinstance(primitive, Elementwise) else self._cast(values, floats, dtypes.float32)

    def _cast(self, values: Sequence[Value], chosen: Sequence[Value], dtype: Type) -> list[Value]:
        return [
            self.below.apply(Convert(value.spec.as_type(dtype)), (value,))
            if value.spec.dtype is not dtype and value.spec.dtype in _CASTABLE and value in chosen
            else value
            for value in values
        ]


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
