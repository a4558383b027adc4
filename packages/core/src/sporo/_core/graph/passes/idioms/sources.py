"""Looking back from a value to the steps that made it."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from sporo._core.base.symbolic.numbers import Symbolic
from sporo._core.base.symbolic.shortcuts import same
from sporo._core.dispatch.primitive import Primitive
from sporo._core.graph.ir import Graph, Var
from sporo._core.primitives import elementwise as E
from sporo._core.tensor import dtypes
from sporo._core.tensor.device_buffer import resident
from sporo._core.tensor.value import as_array


class Rewrite(NamedTuple):
    function: Callable[..., Any]  # of tensors
    operands: tuple[Var, ...]


class Sources:
    def __init__(self, graph: Graph) -> None:
        self._constants, self._users = graph.constants, graph.users()
        self._producers = {node.outputs[0]: node for node in graph.nodes if len(node.outputs) == 1}

    def operands(self, var: Var, primitive: Primitive, uses: int = 1) -> tuple[Var, ...]:
        """Those from which this primitive made `var`, or none. With more uses it would have to be computed anyway."""
        node = self._producers.get(var)
        return node.inputs if node and node.primitive is primitive and len(self._users[var]) <= uses else ()

    def number(self, var: Var) -> float | None:
        """The value of a real constant with no axes."""
        value = self._constants.get(var)
        if value is None or var.spec.ndim or var.spec.dtype.is_complex or isinstance(value.buffer, Symbolic):
            return None
        return float(value.buffer if var.spec.weak else as_array(var.spec, resident(value.buffer, None)))

    def beside_number(self, operands: tuple[Var, ...]) -> tuple[Var, float] | None:
        """Two operands in either order, if one is a number."""
        for other, var in (operands, operands[::-1]) if len(operands) == 2 else ():
            if (number := self.number(var)) is not None:
                return other, number
        return None

    def unscaled(self, var: Var, uses: int = 1, steps: int = 3) -> tuple[Var, float]:
        """What `var` is a constant multiple of, and that constant. It looks back few steps, as every node may ask."""
        found = self.beside_number(self.operands(var, E.mul, uses))
        if (ratio := self.operands(var, E.div, uses)) and (divisor := self.number(ratio[1])):
            found = ratio[0], 1 / divisor
        if found is None or found[0].spec.dtype is not var.spec.dtype or not 0 < abs(found[1]) < math.inf:
            return var, 1.0
        inner, factor = self.unscaled(found[0], steps=steps - 1) if steps > 1 else (found[0], 1.0)
        return inner, factor * found[1]


def are_float32(*variables: Var) -> bool:
    """Halves round after each step, which one kernel would not. Other types have no kernels."""
    return all(var.spec.dtype is dtypes.float32 and not var.spec.device for var in variables)


def same_shape(a: Var, b: Var) -> bool:
    return same(a.spec.shape, b.spec.shape)
