"""Small tensors that hold open sizes, as `Tensor(x.shape)` and an imported model's arithmetic on shapes do.

Reading one must give the symbols back. So its nodes run on NumPy arrays of Python objects.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sporo._core.base.symbolic.numbers import larger, plain, smaller
from sporo._core.base.symbolic.shortcuts import is_open
from sporo._core.dispatch.bind import constant, peek
from sporo._core.dispatch.layers import outside_layers
from sporo._core.graph.ir import Node
from sporo._core.primitives.elementwise import Convert, Elementwise, full
from sporo._core.primitives.gather import Put, Take
from sporo._core.primitives.reduce import Reduce
from sporo._core.primitives.shape import Concat, Identity, Reshape, Slice, Stack, Transpose, UpdateSlice, stack
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Tensor
from sporo._core.tensor.value import Array

_OF_INTEGERS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "abs", "eq", "ne", "lt", "le")},
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "fmod": lambda a, b: a % abs(b) if a >= 0 else -(-a % abs(b)),
    "maximum": larger,
    "minimum": smaller,
    "at_least": larger,
    "at_most": smaller,
    "where": lambda condition, a, b: a if condition else b,
}
_MOVES = Concat | Identity | Put | Reshape | Slice | Take | Transpose | UpdateSlice


def objects(data: Any) -> Array:
    """An array of Python numbers and symbols, from one, from nested lists of them, or from an array."""
    if isinstance(data, tuple | list):
        return np.stack(list(map(objects, data)))
    if isinstance(data, np.ndarray | np.generic):
        return np.asarray(data).astype(object)
    array = np.empty((), object)
    array.fill(data)
    return array


def tensor_of(data: Any, dtype: dtypes.Type | None) -> Tensor:
    """From a number, or nested lists of them, of which some are open sizes."""
    if isinstance(data, tuple | list):
        has_floats = any(isinstance(each, float) for each in objects(data).flat)
        return stack([tensor_of(each, dtype or (dtypes.float32 if has_floats else dtypes.int64)) for each in data])
    return full((), data, dtype or (dtypes.float32 if isinstance(data, float) else dtypes.int64))


def results_of(node: Node, operands: Sequence[Array]) -> list[Array]:
    """Where that takes more than moving sizes or computing integers, it pins them."""
    primitive, out = node.primitive, node.outputs[0].spec
    is_whole = all(dtypes.kind_of(spec.dtype) <= dtypes.Kind.INTEGER for spec in (*node.specs, out))
    if any(is_open(each) for array in operands for each in array.flat) and not is_open(out.shape):
        if isinstance(primitive, Take | Put):
            operands = [operands[0], _numbers(operands[1], dtypes.int64), *operands[2:]]
        if isinstance(primitive, Stack):
            return [np.stack(operands, primitive.axis)]
        if isinstance(primitive, _MOVES) or (isinstance(primitive, Reduce) and is_whole and out.dtype.is_signed):
            return [objects(primitive.reference(np, *operands))]
        if isinstance(primitive, Convert) and is_whole:
            return [np.broadcast_to(_each(bool, *operands) if out.dtype is dtypes.bool_ else operands[0], out.shape)]
        if isinstance(primitive, Elementwise) and is_whole and primitive.operation in _OF_INTEGERS:
            return [_each(_OF_INTEGERS[primitive.operation], *operands)]
    with outside_layers():
        given = [
            plain(array.item()) if spec.weak else constant(_numbers(array, spec.dtype))
            for array, spec in zip(operands, node.specs, strict=True)
        ]
        results = primitive(*given)
        return [objects(peek(each)) for each in (results if isinstance(results, tuple) else [results])]


def _each(function: Callable[..., Any], *operands: Array) -> Array:
    arrays = np.broadcast_arrays(*operands)
    found = [function(*items) for items in zip(*[array.flat for array in arrays], strict=True)]
    return objects(found).reshape(arrays[0].shape) if found else arrays[0]


def _numbers(array: Array, dtype: dtypes.Type) -> Array:
    return np.array([plain(each) for each in array.flat], dtypes.numpy_type(dtype)).reshape(array.shape)
