"""Writing tensors, and the ops that only say how values relate."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeVar

from sporo._core.base import check, tree
from sporo._core.dispatch.bind import as_tensor
from sporo._core.dispatch.views import view
from sporo._core.primitives import shape as S
from sporo._core.primitives import writes
from sporo._core.primitives.elementwise import Convert, add, sub
from sporo._core.primitives.host import PythonStep
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Box, Tensor, spec_of
from sporo._core.tensor.dtypes import Type
from sporo.ops._arrays.types import cast
from sporo.ops._functional.primitive import Primitive

__all__ = [
    "Assign", "AssignAdd", "AssignSub", "Depend", "Identity", "IdentityN", "Print", "StopGradient", "UpdateState",
    "assign", "assign_add", "assign_sub", "control_depend", "depend", "identity", "mixed_precision_cast",
    "stop_gradient",
]  # fmt: skip

T = TypeVar("T")
Variable = TypeVar("Variable", bound="Tensor")


def _fitted(variable: Tensor, value: Any) -> Any:
    """A number, or a tensor of the variable's shape or of one element."""
    if not isinstance(variable, Box):
        raise check.error(TypeError, f"only a Parameter or a Tensor can be written, not {type(variable).__name__}.")
    if isinstance(value, int | float | complex):
        return value
    value = as_tensor(value, variable.dtype)
    if value.shape != variable.shape and value.size != 1:
        name = f"Parameter {variable.name}" if variable._is_parameter else "the variable"  # type: ignore[attr-defined]
        raise check.error(ValueError, f"{name} has shape {variable.shape}, but the value has shape {value.shape}.")
    return value if value.shape == variable.shape else S.reshape(value, ())


def assign(variable: Variable, value: Any) -> Variable:
    """Write a value of the same shape, or one number, into `variable`, which keeps its dtype. Returns `variable`."""
    writes.assign(variable, _fitted(variable, value))
    return variable


class Assign(Primitive):
    """Calls `ops.assign`."""

    __call__ = staticmethod(assign)


def assign_add(variable: Variable, value: Any) -> Variable:
    """Add a value of the same shape, or one number, to `variable`. Returns `variable`."""
    writes.adopt(variable, add(variable, _fitted(variable, value)))
    return variable


class AssignAdd(Primitive):
    """Calls `ops.assign_add`."""

    __call__ = staticmethod(assign_add)


def assign_sub(variable: Variable, value: Any) -> Variable:
    """Subtract a value of the same shape, or one number, from `variable`. Returns `variable`."""
    writes.adopt(variable, sub(variable, _fitted(variable, value)))
    return variable


class AssignSub(Primitive):
    """Calls `ops.assign_sub`."""

    __call__ = staticmethod(assign_sub)


def identity(x: Tensor) -> Tensor:
    """A copy, through which gradients pass."""
    x = as_tensor(x)
    return Convert(spec_of(x).as_type(x.dtype))(x)


class Identity(Primitive):
    """Calls `ops.identity`."""

    def __call__(self, input_x: Tensor) -> Tensor:
        return identity(input_x)


class IdentityN(Primitive):
    """A copy of each of several tensors."""

    def __call__(self, x: Sequence[Tensor]) -> tuple[Tensor, ...]:
        return tuple(map(identity, x))


def stop_gradient(value: T) -> T:
    """Views of a tensor, or of those in nested containers, through which no gradient passes."""
    return tree.map_leaves(lambda leaf: view(S.stop_gradient, leaf) if isinstance(leaf, Box) else leaf, value)


class StopGradient(Primitive):
    """Calls `ops.stop_gradient`."""

    __call__ = staticmethod(stop_gradient)


def depend(value: T, expr: Any) -> T:
    """Return `value`. Writes always take effect in program order, so `expr` needs no help."""
    return value


class Depend(Primitive):
    """Calls `ops.depend`."""

    __call__ = staticmethod(depend)


class UpdateState(Primitive):
    """Calls `ops.depend`."""

    __call__ = staticmethod(depend)


def control_depend(first: Any, second: T) -> T:
    """Return `second`. Python has already run `first`."""
    return second


def mixed_precision_cast(dst_dtype: Type, x: T) -> T:
    """Convert the floating tensors in nested containers, and leave everything else."""
    dtype = dtypes.as_dtype(dst_dtype)

    def converted(leaf: Any) -> Any:
        return cast(leaf, dtype) if isinstance(leaf, Box) and spec_of(leaf).dtype.is_floating_point else leaf  # type: ignore[arg-type]

    return tree.map_leaves(converted, x)


class Print(Primitive):
    """Print each input on a line of its own. Unlike Python's `print`, it stays inside a Program."""

    def __call__(self, *inputs: Any) -> None:
        texts = [None if isinstance(each, Box) else str(each) for each in inputs]

        def show(*arrays: Any) -> tuple[()]:
            remaining = iter(arrays)
            for text in texts:
                print(repr(as_tensor(next(remaining))) if text is None else text)
            return ()

        PythonStep("Print", (), show)(*[each for each in inputs if isinstance(each, Box)])
