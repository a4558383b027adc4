"""Primitives that run code from outside the engine. Each is a step of a Program like any other."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from sporo._core.base.callsite import user_call
from sporo._core.dispatch.layers import outside_layers
from sporo._core.dispatch.primitive import ArrayModule, Primitive
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Tensor
from sporo._core.tensor.spec import Spec
from sporo._core.tensor.value import Array


class UsersStep(Primitive):
    """Its outputs are declared, since no rule can infer them. A gradient is attached from outside."""

    label: str
    outputs: tuple[Spec, ...]

    is_differentiable = False

    @property
    def name(self) -> str:
        return self.label

    def infer(self, *inputs: Spec) -> tuple[Spec, ...]:
        return self.outputs

    def __repr__(self) -> str:
        return self.label


class PythonStep(UsersStep):
    """A Python function from NumPy arrays to a tuple of them. It runs in every call, so it may have effects."""

    function: Callable[..., Any]

    has_effect = True
    is_shared = False

    def reference(self, xp: ArrayModule, *inputs: Array) -> Any:
        with outside_layers():  # it may call ops
            results = self.function(*[array.copy() for array in inputs])  # it may change them, or keep them
        found, wanted = list(map(xp.shape, results)), [spec.shape for spec in self.outputs]
        if found != wanted:
            raise ValueError(f"{self.label}: its body gave shapes {found}, but its shape rule promised {wanted}.")
        return results


class ForeignStep(UsersStep):
    """A C function with MindSpore's signature for ahead-of-time operators."""

    address: int
    is_for_gpu: bool


class CudaStep(UsersStep):
    """A user's kernel in CUDA C. `label` is its name."""

    path: str
    source: str


class Require(Primitive):
    """Raise a ValueError unless a Bool tensor holds everywhere. Unlike an `if`, it stays in a graph."""

    message: str

    dims = "*->*"
    has_effect = True
    is_differentiable = False
    stored_as = "Require", "message"

    def infer(self, condition: Spec) -> Spec:
        return condition

    def reference(self, xp: ArrayModule, condition: Array) -> Array:
        if not condition.all():
            raise ValueError(self.message)
        return condition

    def suits(self, *specs: Spec) -> bool:
        return specs[0].dtype is dtypes.bool_


def require(condition: Tensor, problem: str) -> None:
    """The user's call is named now, because a replay could not find it."""
    Require(f"{user_call()}: {problem}")(condition)
