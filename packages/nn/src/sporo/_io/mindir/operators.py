"""MindSpore's operators for structure, numbers and tensors. A value is a tensor, a Python number or a tuple of them."""

# ruff: noqa: PLW0108  # a lambda's parameters name the attributes that its operator takes

from __future__ import annotations

import builtins
import dataclasses
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from sporo import Type, ops
from sporo._core.extension import CheckLabels, as_index, as_tensor, check, constant, dtypes, state, tree
from sporo._core.extension import elementwise as E
from sporo._io.exchange.interpreter import Closure, TailCall
from sporo._io.exchange.model import CONSTANT
from sporo._io.mindir.choices import Choice, switch
from sporo._io.mindir.reading import FUNCTION
from sporo._io.mindir.schema import TYPE_IDS
from sporo._io.mindir.writing import CALL, PARTIAL
from sporo._io.onnx.arithmetic import running_sum
from sporo.common import Tensor

_DTYPES = {number: dtype for dtype, number in TYPE_IDS.items()}
_ERRORS = {kind.__name__: kind for kind in (ValueError, TypeError, IndexError)}


def dtype_of(value: Any, default: Any = None) -> Type:
    if value is None or isinstance(value, Type):
        return value or default
    return _DTYPES[check.choice("the type id", value, _DTYPES)]


def _constant(value: Any) -> Any:
    return tree.map_leaves(lambda leaf: constant(leaf) if isinstance(leaf, np.ndarray) else leaf, value)


def _callable(function: Any) -> Closure:
    if type(function) is Choice:
        return function.sides[not function.condition]
    if not isinstance(function, Closure):
        raise TypeError(f"a {type(function).__name__} cannot be called.")
    return function


def _partial(function: Any, *arguments: Any) -> Closure:
    closure = _callable(function)
    return dataclasses.replace(closure, arguments=closure.arguments + arguments)


def _raise(kind: Any, *parts: Any) -> None:
    raise _ERRORS.get(kind, ValueError)(" ".join(str(part) for part in parts if part != "None"))


def _of_numbers(function: Callable[..., Any]) -> Callable[..., Any]:
    """Shape arithmetic, on nothing but numbers of 64 bits."""

    def computed(x: Any, y: Any) -> Any:
        x, y = (each if isinstance(each, int | float) else as_tensor(each).item() for each in (x, y))
        result = function(x, y) if function is not operator.pow or abs(y) < 64 else float(x) ** y
        if isinstance(result, int) and abs(result) >= 2**63:
            raise OverflowError(f"{x} and {y} give a number that does not fit in int64.")
        return result

    return computed


def _unary(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x: function(as_tensor(x))


def _binary(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, y: function(x, y)


def _reduction(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def reduced(x: Tensor, axis: Any = (), keep_dims: bool = False, skip_mode: bool = False) -> Tensor:
        axes = () if axis is None else check.integers("axis", axis)
        return x if skip_mode and not axes else function(x, axes, keep_dims)

    return reduced


def _typed_reduction(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda x, dim, keepdim, dtype=None: function(
        x if dtype is None else ops.cast(x, dtype_of(dtype)), dim, keepdim
    )


def _with_value(function: Callable[..., tuple[Tensor, Tensor]]) -> Callable[..., tuple[Tensor, Tensor]]:
    return lambda x, axis=0, keep_dims=False: function(x, axis, keep_dims)[::-1]


def _position(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda x, axis=-1, output_type=None: ops.cast(function(x, axis), dtype_of(output_type, dtypes.int32))


def _gather(x: Tensor, indices: Any, axis: Any, batch_dims: int = 0, sporo_non_negative: bool = False) -> Tensor:
    indices, axis = as_tensor(indices), check.integers("axis", axis)[0]
    if sporo_non_negative:
        indices = CheckLabels(x.shape[axis])(as_index(indices))
    return ops.gather(x, indices, axis, batch_dims)


def _pad(
    x: Tensor, paddings: Any, value: Any = None, mode: str = "constant", paddings_contiguous: bool = True
) -> Tensor:
    check.choice("paddings_contiguous", paddings_contiguous, [True])
    return ops.pad(x, paddings, {"edge": "replicate"}.get(mode, mode), value if mode == "constant" else None)


def _last_first(pairs: Any) -> list[int]:
    return [amount for pair in reversed(pairs.tolist() if isinstance(pairs, Tensor) else pairs) for amount in pair]


def _mirror_pad(x: Tensor, paddings: Any, mode: str = "REFLECT") -> Tensor:
    return ops.pad(x, _last_first(paddings), check.choice("mode", mode, ["REFLECT"]).lower())


def _split(x: Tensor, axis: int = 0, output_num: int = 1) -> tuple[Tensor, ...]:
    return ops.split(x, [x.shape[axis] // output_num] * builtins.min(output_num, x.shape[axis] + 1), axis)


def _product(a: Tensor, b: Tensor, transpose_a: bool = False, transpose_b: bool = False) -> Tensor:
    return ops.matmul(a.swapaxes(-1, -2) if transpose_a else a, b.swapaxes(-1, -2) if transpose_b else b)


def _slice_of_sequence(items: tuple[Any, ...], start: Any, stop: Any, step: Any) -> tuple[Any, ...]:
    return items[start:stop:step]


def _with_item(items: tuple[Any, ...], index: int, item: Any) -> tuple[Any, ...]:
    changed = list(items)
    changed[index] = item
    return tuple(changed)


def _slice_axis(x: Tensor, dim: int, start: int, end: int, step: int = 1) -> Tensor:
    return x[(*[slice(None)] * check.axis(dim, x.ndim), slice(start, end, step))]


def _strided_slice(
    x: Tensor, begin: Any, end: Any, strides: Any, begin_mask: int = 0, end_mask: int = 0, ellipsis_mask: int = 0,
    new_axis_mask: int = 0, shrink_axis_mask: int = 0,
) -> Tensor:  # fmt: skip
    return ops.strided_slice(
        x, begin, end, strides, begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask
    )


_UNARY: dict[str, Callable[..., Any]] = {
    **{
        name: getattr(ops, name.lower())
        for name in """
            Abs ACos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Erfc Exp Expm1 Floor Imag IsFinite IsInf IsNan Log
            Log1p Mish Neg Real Reciprocal ReLU ReLU6 Rsqrt Sigmoid Sign SiLU Sin Sinh Softsign Sqrt Square Tan Tanh
            Trunc Identity Shape Rank Size SeLU Flatten
        """.split()  # noqa: SIM905
    },
    "FastGeLU": ops.fast_gelu, "GeLU": lambda x: ops.gelu(x, "tanh"), "HSigmoid": ops.hardsigmoid,
    "HSwish": ops.hardswish, "Inv": ops.reciprocal, "LogicalNot": ops.logical_not, "Max": ops.amax, "Min": ops.amin,
    "OnesLike": ops.ones_like, "Rint": ops.round, "Softplus": ops.softplus, "StopGradient": ops.stop_gradient,
    "TensorMove": ops.identity, "TensorShape": lambda x: constant(x.shape, dtypes.int64), "Clone": ops.identity,
    "TensorToScalar": Tensor.item, "TensorToTuple": lambda x: tuple(x.reshape(-1).tolist()), "Contiguous": lambda x: x,
    "ZerosLike": ops.zeros_like, "DType": lambda x: x.dtype,
}  # fmt: skip
_BINARY: dict[str, Callable[..., Any]] = {
    name: function  # type: ignore[misc]
    for names, function in {
        "Add": E.add, "Sub": E.sub, "Mul Muls": E.mul, "Div Divs RealDiv": E.div, "Atan2": E.atan2,
        "Pow PowTensorScalar PowScalarTensor": E.power, "FloorDiv FloorDivScalar": E.floor_divide, "Mod": E.fmod,
        "FloorMod RemainderTensorTensor RemainderTensorScalar": E.remainder, "Maximum": E.maximum,
        "Minimum": E.minimum, "Equal EqScalar": E.eq, "NotEqual NeScalar": E.ne, "Less LessScalar": E.lt,
        "LessEqual LessEqualScalar": E.le, "Greater GreaterScalar": ops.gt, "GreaterEqual GreaterEqualScalar": ops.ge,
        "LogicalAnd": ops.logical_and, "LogicalOr": ops.logical_or, "LogicalXor": ops.logical_xor,
        "BitwiseAnd": E.bit_and, "BitwiseOr": E.bit_or, "BitwiseXor": E.bit_xor, "MatMulExt BatchMatMulExt": ops.matmul,
        "Reshape View": ops.reshape, "Transpose TransposeView": ops.transpose, "Tile": ops.tile,
        "ExpandDims ExpandDimsView": ops.expand_dims, "GatherNd": ops.gather_nd, "Assign": ops.assign,
        "AssignAdd": ops.assign_add, "AssignSub": ops.assign_sub, "PReLU": ops.prelu,
        "TupleGetItem RealTupleGetItem ListGetItem list_getitem dict_getitem": operator.getitem,
        "tuple_equal list_equal": operator.eq, "SequenceAdd": lambda x, y: (*x, *y),
    }.items()
    for name in names.split()
}  # fmt: skip
_OF_NUMBERS = {
    "Add": operator.add, "Sub": operator.sub, "Mul": operator.mul, "Div": operator.truediv, "Pow": operator.pow,
    "FloorDiv": operator.floordiv, "Mod": operator.mod, "Eq": operator.eq, "Lt": operator.lt, "Le": operator.le,
    "Gt": operator.gt, "Ge": operator.ge, "Min": builtins.min, "Max": builtins.max,
}  # fmt: skip

OPERATORS: dict[str, Callable[..., Any]] = {
    **{name: _unary(function) for name, function in _UNARY.items()},
    **{name: _binary(function) for name, function in _BINARY.items()},
    **{f"Scalar{name}": _of_numbers(function) for name, function in _OF_NUMBERS.items()},  # type: ignore[arg-type]
    CONSTANT: _constant,
    FUNCTION: lambda body: body,
    CALL: lambda function, *arguments: TailCall(
        function if type(function) is Choice else _callable(function), arguments
    ),
    PARTIAL: _partial,
    "Switch": switch,
    "Load": lambda weight: weight,
    "Depend": lambda value, *earlier: value,
    "UpdateState": lambda: None,
    "MakeTuple": lambda *items: items,
    "RealMakeTuple": lambda *items: items,
    "make_list": lambda *items: list(items),
    "make_dict": lambda keys, values: dict(zip(keys, values, strict=True)),
    "SequenceSlice": _slice_of_sequence,
    "tuple_setitem": _with_item,
    "sequence_len": lambda items: len(items),
    "ListToTuple": lambda items: tuple(items),
    "InSequence": lambda item, items: item in items,
    "BoolAnd": lambda x, y: bool(x and y),
    "BoolOr": lambda x, y: bool(x or y),
    "BoolNot": lambda value: not value,
    "Cond": lambda value, *_: (
        ops.cast(value, dtypes.bool_).reshape(()) if isinstance(value, Tensor) and state.layer.reader else bool(value)
    ),
    "ScalarBool": lambda value: bool(value),
    "ScalarUsub": lambda value: -value,
    "JoinedStr": lambda *parts: "".join(map(str, parts)),
    "raise": _raise,
    "ScalarToTensor": lambda value, dtype=None: constant(value, dtype_of(dtype, dtypes.float32)),
    "TupleToTensor": lambda items, dtype=None: constant(items, dtype_of(dtype)),
    "Cast": lambda x, dtype: ops.cast(as_tensor(x), dtype_of(dtype)),
    "Range": lambda start, limit, delta, maxlen=None: ops.arange(start, limit, delta),
    "Arange": lambda start, end, step, dtype=None: ops.arange(start, end, step, dtype=dtype_of(dtype)),
    "Ones": lambda shape, dtype=None: ops.ones(shape, dtype_of(dtype)),
    "Zeros": lambda shape, dtype=None: ops.zeros(shape, dtype_of(dtype)),
    "OnesLikeExt": lambda x, dtype=None: ops.ones_like(x, dtype=dtype_of(dtype)),
    "ZerosLikeExt": lambda x, dtype=None: ops.zeros_like(x, dtype=dtype_of(dtype)),
    "FillV2": lambda shape, value: ops.fill(value.dtype, shape, value),
    "AddExt": lambda x, y, alpha=1: E.add(x, y if alpha == 1 else y * alpha),
    "AddScalar": lambda x, y, alpha=1: E.add(x, y * alpha),
    "SubExt": lambda x, y, alpha=1: E.sub(x, y if alpha == 1 else y * alpha),
    "SubScalar": lambda x, y, alpha=1: E.sub(x, y * alpha),
    "AddN": lambda terms: ops.addn(terms),
    "Round": lambda x, decimals=0: ops.round(x, decimals=decimals),
    "Elu": lambda x, alpha=1.0: ops.elu(x, alpha),
    "HShrink": lambda x, lambd=0.5: ops.hardshrink(x, lambd),
    "SoftShrink": lambda x, lambd=0.5: ops.softshrink(x, lambd),
    "CeLU": lambda x, alpha=1.0: ops.celu(x, alpha),
    "GeluExt": lambda x, approximate=0: ops.gelu(x, "tanh" if approximate else "none"),
    "LeakyReLUExt": lambda x, negative_slope=0.01: ops.leaky_relu(x, negative_slope),
    "Select": lambda condition, x, y: E.where(condition, x, y),
    "MaskedFill": lambda x, mask, value: ops.masked_fill(x, mask, value),
    "MaskedFillScalar": lambda x, mask, value: ops.masked_fill(x, mask, value),
    "ClampScalar": lambda x, min=None, max=None: ops.clamp(x, min, max),
    "ClampTensor": lambda x, min=None, max=None: ops.clamp(x, min, max),
    "ReduceSum": _reduction(ops.reduce_sum),
    "ReduceMean": _reduction(ops.reduce_mean),
    "ReduceProd": _reduction(ops.reduce_prod),
    "ReduceMax": _reduction(ops.reduce_max),
    "ReduceMin": _reduction(ops.reduce_min),
    "ReduceAll": _reduction(ops.all),
    "ReduceAny": _reduction(ops.any),
    "SumExt": _typed_reduction(ops.sum),
    "MeanExt": _typed_reduction(ops.mean),
    "ProdExt": _typed_reduction(ops.prod),
    "ArgMaxWithValue": _with_value(ops.max),
    "ArgMinWithValue": _with_value(ops.min),
    "Argmax": _position(ops.argmax),
    "Argmin": _position(lambda x, axis: ops.min(x, axis)[1]),
    "ArgMaxExt": lambda x, dim=None, keepdim=False: ops.argmax(x, dim, keepdim),
    "CumSum": running_sum,
    "Sort": lambda x, axis=-1, descending=False: ops.sort(x, axis, descending),
    "TopK": lambda x, k, sorted=True: ops.topk(x, k),
    "MatMul": _product,
    "BatchMatMul": _product,
    "Dense": lambda x, weight, bias=None: ops.dense(x, weight, bias),
    "Squeeze": lambda x, axis=(): ops.squeeze(x, axis),
    "BroadcastTo": lambda x, shape: ops.broadcast_to(x, shape),
    "FlattenExt": lambda x, start_dim=0, end_dim=-1: ops.flatten(x, start_dim=start_dim, end_dim=end_dim),
    "TransposeExtView": lambda x, dim0, dim1: ops.swapaxes(x, dim0, dim1),
    "Concat": lambda parts, axis=0: ops.cat(parts, axis),
    "Stack": lambda parts, axis=0: ops.stack(parts, axis),
    "StackExt": lambda parts, dim=0: ops.stack(parts, dim),
    "Unstack": lambda x, axis=0: ops.unbind(x, axis),
    "Split": _split,
    "SplitTensor": lambda x, split_size, dim=0: ops.split(x, split_size, dim),
    "SplitWithSize": lambda x, split_size, dim=0: ops.split(x, split_size, dim),
    "Chunk": lambda x, chunks, dim=0: ops.chunk(x, chunks, dim),
    "StridedSlice": _strided_slice,
    "Slice": lambda x, begin, size: ops.slice(x, begin, size),
    "SliceExt": _slice_axis,
    "ReverseV2": lambda x, axis: ops.flip(x, axis),
    "Pad": lambda x, paddings: ops.pad(x, _last_first(paddings)),
    "MirrorPad": _mirror_pad,
    "PadV3": _pad,
    "Tril": lambda x, diagonal=0: ops.tril(x, diagonal),
    "Triu": lambda x, diagonal=0: ops.triu(x, diagonal),
    "Gather": _gather,
    "GatherD": lambda x, dim, index: ops.gather_elements(x, dim, index),
    "TensorScatterUpdate": lambda x, indices, updates: ops.tensor_scatter_update(x, indices, updates),
    "OneHot": lambda indices, depth, on, off, axis=-1: ops.one_hot(indices, depth, on, off, axis),
}
