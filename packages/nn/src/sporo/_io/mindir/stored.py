"""The operators that only sporo has: primitives that MindSpore lacks, stored with their fields.

A node `Sporo.NAME` takes a tuple of the fields, and then the operands. The names and the order of fields here are a
stored format: add to them, but change none. A primitive with a `decompose` is stored as that, and needs no entry.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from sporo._core.base import check
from sporo._core.base.tree import map_leaves
from sporo._core.dispatch.bind import as_tensor
from sporo._core.dispatch.primitive import Primitive
from sporo._core.primitives import conv, fourier, gather, host, linalg, pool, random, recurrent, reduce, shape, softmax
from sporo._core.primitives.elementwise import OPERATIONS, Convert, Elementwise
from sporo._core.primitives.window import Window
from sporo._core.primitives.writes import assign
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Box, spec_of
from sporo._core.tensor.spec import Spec
from sporo.common import Tensor

PREFIX = "Sporo."
WRITE = f"{PREFIX}Write"


def _window(parts: Any) -> Window:
    window = Window(*[check.integers("a window", each, int(position < 3)) for position, each in enumerate(parts)])
    if len(set(map(len, window))) > 1 or not 1 <= len(window.kernel) <= 3:
        raise ValueError(f"{window} is no window over 1 to 3 axes.")
    return window


# How each field is read. Primitives trust their callers, so whatever a kernel relies on is checked here.
_FIELDS: dict[str, Callable[[Any], Any]] = {
    "add": bool,
    "axis": lambda value: check.integer("axis", value, minimum=0),
    "cell": lambda value: check.choice("cell", value, recurrent.GATE_COUNTS),
    "descending": bool,
    "groups": lambda value: check.integer("groups", value, minimum=1),
    "ignore_index": lambda value: None if value is None else check.integer("ignore_index", value),
    "is_inverse": bool,
    "message": str,
    "ranges": lambda spans: tuple([range(*check.integers("a range", span)) for span in spans]),
    "reverse": bool,
    "shape": check.shape,
    "size": check.shape,
    "window": _window,
}


class Stored(NamedTuple):
    kind: type[Primitive]
    fields: tuple[str, ...] = ()
    fits: Callable[..., bool] = lambda primitive, *specs: (
        True
    )  # (primitive, *the operands' Specs); `infer` does the rest


def _is_index(spec: Spec) -> bool:
    return spec.dtype is dtypes.int64


def _is_within(primitive: shape.UpdateSlice, x: Spec, update: Spec) -> bool:
    sizes = x.shape[x.ndim - len(primitive.ranges) :]
    pairs = zip(primitive.ranges, sizes, strict=True)
    return all(not each or (0 <= each[0] < size and 0 <= each[-1] < size) for each, size in pairs)


def _is_weight_grad(primitive: conv.ConvWeightGrad, y: Spec, x: Spec) -> bool:
    return conv.Conv(primitive.window, primitive.groups).infer(x, primitive.infer(y, x)).in_c_order() is y.in_c_order()


STORED = {
    "ArgSort": Stored(reduce.ArgSort, ("axis", "descending"), lambda p, x: p.axis < x.ndim),
    "Conv": Stored(conv.Conv, ("window", "groups")),
    "ConvInputGrad": Stored(conv.ConvInputGrad, ("window", "groups", "size")),
    "ConvWeightGrad": Stored(conv.ConvWeightGrad, ("window", "groups"), _is_weight_grad),
    "CrossEntropy": Stored(softmax.CrossEntropy, ("ignore_index",), lambda p, logits, labels: _is_index(labels)),
    "MaxPool": Stored(pool.MaxPool, ("window",)),
    "Put": Stored(
        gather.Put, ("axis", "add"), lambda p, x, at, new: p.axis < x.ndim and at.ndim == 1 and _is_index(at)
    ),
    "RandomUniform": Stored(random.RandomUniform, ("shape",), lambda p, state: state is Spec((2,), dtypes.int64)),
    "Recurrence": Stored(recurrent.Recurrence, ("cell", "reverse"), lambda p, *specs: _is_index(specs[5])),
    "Require": Stored(host.Require, ("message",), lambda p, condition: condition.dtype is dtypes.bool_),
    "SearchSorted": Stored(reduce.SearchSorted, (), lambda p, rows, values: rows.ndim == values.ndim == 2),
    "SingularValues": Stored(linalg.SingularValues),
    "SingularVectors": Stored(linalg.SingularVectors),
    "Cholesky": Stored(linalg.Cholesky),
    "Cofactors": Stored(linalg.Cofactors),
    "Determinant": Stored(linalg.Determinant),
    "Eigen": Stored(linalg.Eigen),
    "Fourier": Stored(fourier.Fourier, ("is_inverse",)),
    "LogDeterminant": Stored(linalg.LogDeterminant),
    "Orthogonalize": Stored(linalg.Orthogonalize),
    "PseudoInverse": Stored(linalg.PseudoInverse),
    "Solve": Stored(linalg.Solve),
    "SumPool": Stored(pool.SumPool, ("window",)),
    "SumPoolGrad": Stored(
        pool.SumPoolGrad, ("window", "size"), lambda p, y: p.window.output_size((1, 1, *p.size)) == y.shape[2:]
    ),
    "UpdateSlice": Stored(shape.UpdateSlice, ("ranges",), _is_within),
}
NAMES = {entry.kind: name for name, entry in STORED.items()}


def _applied(entry: Stored, fields: Any, *operands: Any) -> Any:
    primitive = entry.kind(*[_FIELDS[name](value) for name, value in zip(entry.fields, fields, strict=True)])
    tensors = list(map(as_tensor, operands))
    if not entry.fits(primitive, *map(spec_of, tensors)):
        raise ValueError(f"{primitive} does not suit the operands {list(map(spec_of, tensors))}.")
    return primitive(*tensors)


def _elementwise(primitive: Elementwise, fields: Any, *operands: Any) -> Tensor:
    count = len(primitive.derivatives) or (
        1 if primitive.operation in ("sign", "floor", "ceil", "trunc", "round") else 2
    )
    if len(operands) != count:
        raise TypeError(f"{primitive} takes {count} operands, not {len(operands)}.")
    return primitive(*map(as_tensor, operands))


def _write(result: Any, targets: Any, values: Any) -> Any:
    """Give weights their new values, after the call's result has been computed from the old ones."""
    result, values = map_leaves(lambda x: Convert(spec_of(x))(x) if isinstance(x, Box) else x, (result, values))
    for target, value in zip(targets, values, strict=True):
        assign(target, value)
    return result


OPERATORS: dict[str, Callable[..., Any]] = {
    **{PREFIX + name: functools.partial(_applied, entry) for name, entry in STORED.items()},
    **{PREFIX + name: functools.partial(_elementwise, primitive) for name, primitive in OPERATIONS.items()},
    WRITE: _write,
}
