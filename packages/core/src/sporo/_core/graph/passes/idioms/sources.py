"""Looking back from a value to the steps that made it."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from sporo._core.base.symbolic.numbers import Symbolic
from sporo._core.base.symbolic.shortcuts import same
from sporo._core.dispatch.primitive import Primitive
from sporo._core.graph.ir import Graph, Node, Var
from sporo._core.graph.passes.constant_folding import fold_constants
from sporo._core.primitives import elementwise as E
from sporo._core.tensor import dtypes
from sporo._core.tensor.device_buffer import resident
from sporo._core.tensor.value import Array, as_array

ANY = 2**31  # uses


class Rewrite(NamedTuple):
    function: Callable[..., Any]  # of tensors
    operands: tuple[Var, ...]


class Sources:
    """`tracked` are the values whose gradients will be asked for."""

    def __init__(self, graph: Graph, tracked: Collection[Var] = ()) -> None:
        self._constants, self._users, self.tracked = fold_constants(graph).constants, graph.users(), tracked
        self._producers = {var: node for node in graph.nodes for var in node.outputs}

    def producer(self, var: Var, uses: int = 1) -> Node | None:
        """None too if `var` has more uses, since it would then have to be computed anyway."""
        return self._producers.get(var) if len(self._users[var]) <= uses else None

    def operands(self, var: Var, primitive: Primitive, uses: int = 1) -> tuple[Var, ...]:
        """Those from which this primitive made `var`, or none."""
        node = self.producer(var, uses)
        return node.inputs if node and node.primitive is primitive else ()

    def uncast(self, var: Var, uses: int = 1) -> Var:
        """Before any changes of layout, and among float32 and the halves."""
        while (node := self.producer(var, uses)) and is_cast(node):
            var, uses = node.inputs[0], 1
        return var

    def narrowest(self, var: Var) -> Var:
        """The same numbers, before they were widened or laid out otherwise."""
        while (node := self.producer(var, ANY)) and is_cast(node):
            if var.spec.dtype not in (dtypes.float32, node.specs[0].dtype):
                break
            var = node.inputs[0]
        return var

    def number(self, var: Var) -> float | None:
        """The value of a real constant with one item."""
        return self.filling(var) if same(var.spec.size, 1) else None

    def filling(self, var: Var) -> float | None:
        """The value of a real constant whose items are all alike."""
        if (node := self.producer(var, ANY)) and type(node.primitive) is E.Convert and are_floats(var):
            var = node.inputs[0]
        items = self.items(var)
        return float(items.flat[0]) if items is not None and (items == items.flat[0]).all() else None

    def items(self, var: Var) -> Array | None:
        """Of a real constant that has some."""
        value = self._constants.get(var)
        if value is None or var.spec.dtype.is_complex or isinstance(value.buffer, Symbolic) or not var.spec.size:
            return None
        return as_array(var.spec, value.buffer if var.spec.weak else resident(value.buffer, None))

    def beside_number(self, var: Var, primitive: Primitive, uses: int = 1) -> tuple[Var, float] | None:
        """The two operands from which it made `var`, in either order, if one is a number."""
        for other, given in either_order(self.operands(var, primitive, uses)):
            if (number := self.number(given)) is not None and same_shape(other, var):
                return other, number
        return None

    def unscaled(self, var: Var, uses: int = 1, steps: int = 3) -> tuple[Var, float]:
        """What `var` is a constant multiple of, and that constant. It looks back few steps, as every node may ask."""
        found = self.beside_number(var, E.mul, uses)
        if (ratio := self.operands(var, E.div, uses)) and same_shape(ratio[0], var):
            found = (ratio[0], 1 / divisor) if (divisor := self.number(ratio[1])) else None
        if found is None or found[0].spec.dtype is not var.spec.dtype or not 0 < abs(found[1]) < math.inf:
            return var, 1.0
        inner, factor = self.unscaled(found[0], steps=steps - 1) if steps > 1 else (found[0], 1.0)
        return inner, factor * found[1]

    def base(self, var: Var, exponent: float) -> Var | None:
        """What `var` is this power of."""
        power = self.operands(var, E.power)
        if power and self.number(power[1]) == exponent and same_shape(power[0], var):
            return power[0]
        for x, rest in either_order(self.operands(var, E.mul)) if exponent in (2, 3) else ():
            if x is (rest if exponent == 2 else self.base(rest, 2)):
                return x
        return None


def either_order(pair: tuple[Var, ...]) -> list[tuple[Var, Var]]:
    return [(pair[0], pair[1]), (pair[1], pair[0])] if pair else []


def is_cast(node: Node) -> bool:
    ends = *node.inputs, *node.outputs
    return type(node.primitive) is E.Convert and are_floats(*ends) and same_shape(*ends)


def are_floats(*variables: Var) -> bool:
    """Whether they are of the types that the kernels take."""
    return all(
        dtypes.widened(var.spec.dtype) is dtypes.float32 and not (var.spec.device or var.spec.weak) for var in variables
    )


def same_shape(a: Var, b: Var) -> bool:
    return same(a.spec.shape, b.spec.shape)


def is_near(found: float, wanted: float) -> bool:
    """As near as a constant that was rounded to float32."""
    return math.isclose(found, wanted, rel_tol=2**-23)
