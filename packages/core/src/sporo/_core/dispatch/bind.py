"""Applying a primitive to tensors, and turning Python data into operands."""

from __future__ import annotations

from typing import Any

import numpy as np

from sporo import _native
from sporo._core.base import check, tree
from sporo._core.base.settings import settings
from sporo._core.base.symbolic.numbers import Symbolic, Symbols, follows_sizes, plain
from sporo._core.dispatch.layers import state
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Box, Tensor, box
from sporo._core.tensor.device_buffer import STORAGE
from sporo._core.tensor.dtypes import Type
from sporo._core.tensor.extremes import Extremes
from sporo._core.tensor.limits import limits_of
from sporo._core.tensor.spec import NUMBER_SPECS
from sporo._core.tensor.value import Array, Value, as_array, copy_of

# Every op goes through these, so they are in csrc/bindings/dispatch.cpp.
bind, read, operand_of = _native.bind, _native.read, _native.operand_of


def _read_other(operand: Any) -> Value:
    """The Value of an operand that is neither a tensor nor a Python number."""
    if isinstance(operand, Symbolic):
        if state.layer.reader is not None:
            return state.layer.reader.number(operand)
        if state.layer.can_compile or not (operand._symbols.is_open and follows_sizes(operand._expression)):
            return read(plain(operand))
        return Value(NUMBER_SPECS[operand.__class__], operand)  # a constant of the graph that is being recorded
    if isinstance(operand, np.generic) and not isinstance(operand, np.flexible):
        return read(operand.item())
    if isinstance(operand, int | float):  # of a subclass
        return read(float(operand) if isinstance(operand, float) else int(operand))
    return as_tensor(operand)._value


_native.connect(Type=Type, number_specs=NUMBER_SPECS, read_other=_read_other)
_native.connect(state=state, settings=settings, storage=STORAGE)


def constant(data: Any, dtype: Type | None = None) -> Tensor:
    """A new tensor with a copy of Python or NumPy data. Python floats become float32; arrays keep their type."""
    if isinstance(data, np.ndarray | np.generic):
        array = np.asarray(data)
    elif Symbols.with_sizes and (trace := state.layer.reader) and (made := trace.tensor_of(data, dtype)) is not None:
        return made
    else:
        array = _python_array(data)
        dtype = dtype or (dtypes.float32 if array.dtype == np.float64 else None)
        if dtype and array.dtype.kind in "iufc" and (limits := limits_of(dtype)):
            limits.require_all(array)
    return box(state.layer.constant(copy_of(array, dtype)))


def _python_array(data: Any) -> Array:
    try:
        array = np.array(data)
    except ValueError:
        raise check.error(ValueError, "the nested sequences differ in length, so they have no one shape.") from None
    if array.dtype == object and hasattr(data, "iloc"):
        return _pandas_array(data)
    if array.dtype == object:
        leaves = [data] if isinstance(data, tree.Composite) else tree.leaves(data)
        odd = [leaf for leaf in leaves if not isinstance(leaf, float | complex | np.generic | np.ndarray)]
        odd = [leaf for leaf in odd if not isinstance(leaf, int) or abs(leaf) >= 2**63] or [data]
        found = f"the integer {odd[0]}" if isinstance(odd[0], int) else type(odd[0]).__name__
        raise check.error(TypeError, f"expected a Tensor, a 64-bit number, an array or a list of them, not {found}.")
    return array


def _pandas_array(data: Any) -> Array:
    """NumPy makes objects of a table that mixes bools with numbers, or whose types allow gaps. A gap becomes NaN."""
    if data.ndim == 2:
        return np.stack([_pandas_array(column) for _, column in data.items()], 1)
    array = np.asarray(data)
    if array.dtype == object:
        array = np.array(np.where(data.isna(), np.nan, array).tolist())
    if array.dtype.kind not in "biufc":
        raise check.error(TypeError, f"the column {data.name!r} holds {data.dtype}, not numbers; drop it or encode it.")
    return array


def as_tensor(data: Any, dtype: Type | None = None) -> Tensor:
    """`data` itself if it is a tensor, or else a new one made from numbers, which must fit `dtype` if it is given."""
    if isinstance(data, Box):
        return data  # type: ignore[return-value]
    if type(data) is Extremes:
        return data.values
    if isinstance(data, str | bytes):
        raise check.error(TypeError, f"expected a Tensor or a number, not the text {data!r}.")
    return constant(data.item() if dtype and isinstance(data, np.number) else data, dtype)


def peek(tensor: Box) -> Array:
    """The tensor's data as a NumPy view that must not be changed or kept. In a trace this may leave the graph."""
    value = state.layer.concrete(read(tensor))
    spec, buffer = value.spec, value.buffer
    if type(buffer) is _native.Buffer and spec.is_c_order:
        # Quicker, but the buffer does not count as shared.
        return np.ndarray(spec.shape, spec.dtype._numpy, value.buffer)
    return as_array(spec, buffer)
