"""What the engine needs from a built-in transform."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sporo._core.extension import is_built_in

from .block import Array, Row, as_cell
from .draws import Draws, ambient

Operation = Callable[..., Any]


class Transform:
    """A built-in transform. Pass it to `Dataset.map`, or call it on NumPy arrays."""

    _runs_python = False  # it calls user code
    _decodes = False  # it turns an image file into 8-bit pixels
    _drops_boxes = False  # its second column may come out with fewer rows

    def __call__(self, *inputs: Any) -> Any:
        if not inputs:
            raise TypeError(f"{self._name}: pass the data to transform.")
        outputs = tuple(
            # The caller's array must not change when they write to the result.
            np.array(output, order="C") if isinstance(output, np.ndarray) else output
            for output in self._row(inputs, ambient.draws())
        )
        return outputs[0] if len(outputs) == 1 else outputs

    @property
    def _name(self) -> str:
        return type(self).__name__

    def _row(self, row: Row, draws: Draws) -> Row:
        """Transform one row. Every column gets the same random draws, so an image and its mask stay aligned."""
        return tuple(self._one(self._accept(value), draws.again()) for value in row)

    def _accept(self, value: Any) -> Any:
        return as_cell(value, copy=False)

    def _one(self, value: Any, draws: Draws) -> Any:
        """Transform one cell, without writing to it."""
        raise NotImplementedError

    def _many(self, stacked: Array, draws: Draws) -> Array | None:
        """Transform many cells at once, with exactly the result of `_one`; or return None."""
        return None

    def _steps(self) -> Sequence[Operation]:
        """The operations that this one stands for."""
        return [self]

    def _merged(self, following: Transform) -> Transform | None:
        """One transform that does the work of this one and the next, but faster; or None."""
        return None

    def device(self, device_target: str = "CPU") -> Transform:
        """Transforms run on the CPU; any other target is refused."""
        if device_target != "CPU":
            raise ValueError(f"{self._name}: transforms run on 'CPU' only, not {device_target!r}.")
        return self


def is_builtin(operation: Operation) -> bool:
    """False also for a user's subclass, whose methods are user code."""
    return isinstance(operation, Transform) and is_built_in(type(operation))


def runs_python(operations: Sequence[Operation]) -> bool:
    return any(not is_builtin(operation) or getattr(operation, "_runs_python", True) for operation in operations)


def operation_list(call: str, operations: Any) -> list[Operation]:
    found = list(operations) if isinstance(operations, list | tuple) else [operations]
    if not found:
        raise ValueError(f"{call}: the list of transforms is empty.")
    for operation in found:
        if isinstance(operation, type) and issubclass(operation, Transform):
            raise TypeError(f"{call}: {operation.__name__} is a class; pass an instance, {operation.__name__}(...).")
        if not callable(operation):
            raise TypeError(f"{call}: a transform must be callable, not {operation!r}.")
    return found


def simplify(operations: Sequence[Any]) -> list[Any]:
    """Open each Compose, and merge the neighbours that can be merged."""
    result: list[Any] = []
    for operation in operations:
        for step in operation._steps() if is_builtin(operation) else [operation]:
            if result and is_builtin(result[-1]) and is_builtin(step) and (merged := result[-1]._merged(step)):
                result[-1] = merged
            else:
                result.append(step)
    return result


def run_chain(operations: Sequence[Any], row: Row, draws: Draws) -> Row:
    """Pass one row through built-in transforms and user callables."""
    for operation in operations:
        if is_builtin(operation):
            row = operation._row(row, draws.fork())
        else:
            result = operation(*row)
            row = result if isinstance(result, tuple) else (result,)
    return row
