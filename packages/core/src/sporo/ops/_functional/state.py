"""Writing tensors, and the ops that only say how values relate."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeVar

from sporo._core.base import check, tree
from sporo._core.dispatch.bind import as_tensor
from sporo._core.dispatch.fusing import fused
from sporo._core.dispatch.views import view, viewing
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
    "assign", "assign_add", "assign_sub", "control_depend", "deepcopy", "depend", "identity", "mixed_precision_cast",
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
    """Overwrite `variable`, a Parameter or a Tensor, with `value`, and return it.

    `value` has the same shape, or is one number for all elements. It is converted to the variable's dtype.

    >>> weight = Parameter(ops.zeros(2))
    >>> _ = ops.assign(weight, Tensor([1, 2]))
    >>> weight.tolist()
    [1.0, 2.0]
    """
    writes.assign(variable, _fitted(variable, value))
    return variable


class Assign(Primitive):
    __call__ = staticmethod(assign)


def assign_add(variable: Variable, value: Any) -> Variable:
    """Add `value` to `variable`, a Parameter or a Tensor, in place, and return it.

    `value` has the same shape, or is one number for all elements. The variable keeps its dtype.

    >>> step = Parameter(Tensor(4), requires_grad=False)
    >>> _ = ops.assign_add(step, 1)
    >>> step.item()
    5
    """
    writes.adopt(variable, add(variable, _fitted(variable, value)))
    return variable


class AssignAdd(Primitive):
    __call__ = staticmethod(assign_add)


def assign_sub(variable: Variable, value: Any) -> Variable:
    """Subtract `value` from `variable`, a Parameter or a Tensor, in place, and return it.

    `value` has the same shape, or is one number for all elements. The variable keeps its dtype.

    >>> weight = Parameter(ops.ones(2))
    >>> _ = ops.assign_sub(weight, Tensor([0.5, 2.0]))
    >>> weight.tolist()
    [0.5, -1.0]
    """
    writes.adopt(variable, sub(variable, _fitted(variable, value)))
    return variable


class AssignSub(Primitive):
    __call__ = staticmethod(assign_sub)


@fused
def _copied(x: Tensor) -> Tensor:
    return Convert(spec_of(x).as_type(x.dtype))(x)


def identity(x: T) -> T:
    """A copy of the tensor, through which gradients pass. A later write to one does not change the other.

    Nested tuples, lists and dicts give the same nesting, with a copy of each tensor. Anything else stays as it is.

    >>> x = Tensor([1, 2])
    >>> kept = ops.identity(x)
    >>> x[0] = 9
    >>> kept.tolist()
    [1, 2]
    """
    if isinstance(x, Box):
        return _copied(x)  # type: ignore[arg-type, return-value]
    return tree.map_leaves(lambda leaf: _copied(leaf) if isinstance(leaf, Box) else leaf, x)  # type: ignore[arg-type]


class Identity(Primitive, calls=identity):
    def __call__(self, input_x: Tensor) -> Tensor:
        return identity(input_x)


class IdentityN(Primitive):
    """A copy of each of several tensors."""

    def __call__(self, x: Sequence[Tensor]) -> tuple[Tensor, ...]:
        return tuple(map(identity, x))


@viewing
def stop_gradient(value: T) -> T:
    """A view of a tensor that counts as a constant, so that no gradient passes through it.

    Nested tuples, lists and dicts give the same nesting, with such a view of each tensor.

    >>> ms.grad(lambda x: x * ops.stop_gradient(x))(Tensor(3.0)).item()
    3.0
    """
    return tree.map_leaves(lambda leaf: view(S.stop_gradient, leaf) if isinstance(leaf, Box) else leaf, value)


class StopGradient(Primitive):
    __call__ = staticmethod(stop_gradient)


def depend(value: T, expr: Any) -> T:
    """Return `value`. In MindSpore, this makes a graph compute `expr` first.

    Here, writes always take effect in the order of the code, so `expr` needs no help.

    >>> count = Parameter(Tensor(0), requires_grad=False)
    >>> ops.depend("done", ops.assign_add(count, 1)), count.item()
    ('done', 1)
    """
    return value


class Depend(Primitive):
    __call__ = staticmethod(depend)


class UpdateState(Primitive):
    __call__ = staticmethod(depend)


def control_depend(first: Any, second: T) -> T:
    """Return `second`. Python has already run `first`."""
    return second


def mixed_precision_cast(dst_dtype: Type, x: T) -> T:
    """Convert a floating tensor, or each one in nested containers, to `dst_dtype`. Everything else stays as it is.

    >>> image, label = ops.mixed_precision_cast(ms.float16, (Tensor([0.5]), Tensor([3])))
    >>> print(image.dtype, label.dtype)
    Float16 Int64
    """
    dtype = dtypes.as_dtype(dst_dtype)

    def converted(leaf: Any) -> Any:
        return cast(leaf, dtype) if isinstance(leaf, Box) and spec_of(leaf).dtype.is_floating_point else leaf  # type: ignore[arg-type]

    return tree.map_leaves(converted, x)


class Print(Primitive):
    """Print each argument of a call on a line of its own.

    Unlike Python's `print`, it is a step of a compiled function, which stays one graph and prints in every call.

    >>> ops.Print()("loss:", Tensor([1, 2]))
    loss:
    Tensor(shape=[2], dtype=Int64, value= [1, 2])
    """

    def __call__(self, *inputs: Any) -> None:
        texts = [None if isinstance(each, Box) else str(each) for each in inputs]

        def show(*arrays: Any) -> tuple[()]:
            remaining = iter(arrays)
            for text in texts:
                print(repr(as_tensor(next(remaining))) if text is None else text)
            return ()

        PythonStep("Print", (), show)(*[each for each in inputs if isinstance(each, Box)])


deepcopy = identity
