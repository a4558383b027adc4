"""ONNX's element-wise operators, reductions and products."""

# ruff: noqa: PLW0108  # a lambda's parameters are the inputs and attributes that its operator takes

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from sporo import ops
from sporo._core.extension import Reduce, check, constant, default_stream, dtypes, stream_for
from sporo._core.extension import elementwise as E
from sporo._io.exchange.interpreter import Several
from sporo._io.onnx.types import dtype_of
from sporo.common import Tensor
from sporo.ops._extension import draw_normal, draw_uniform, safe_root


def integers(values: Any) -> list[int]:
    """A setting that is an attribute in some opsets and an input in others. Reading shapes does not leave a graph."""
    return list(check.integers("a setting", values))


def _unary(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda x: function(x)


def _binary(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda x, y: function(x, y)


def _variadic(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda first, *rest: functools.reduce(function, rest, first)


def _constant(
    value: Any = None, value_float: Any = None, value_floats: Any = None, value_int: Any = None, value_ints: Any = None
) -> Tensor:
    if value is not None:
        return constant(value)
    if value_int is not None or value_ints is not None:
        return constant(np.array(value_ints if value_int is None else value_int, np.int64))
    return constant(np.array(value_floats if value_float is None else value_float, np.float32))


def _divide(x: Tensor, y: Tensor) -> Tensor:
    return ops.div(x, y, rounding_mode=None if x.dtype.is_floating_point else "trunc")


def _power(x: Tensor, y: Tensor) -> Tensor:
    return E.cast(E.power(x, y if y.dtype.is_floating_point else E.cast(y, x.dtype)), x.dtype)


def _clip(x: Tensor, min: Any = None, max: Any = None) -> Tensor:
    return x if min is None and max is None else ops.clamp(x, min, max)


def _is_inf(x: Tensor, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    return (E.eq(x, math.inf) & bool(detect_positive)) | (E.eq(x, -math.inf) & bool(detect_negative))


def _cast(x: Tensor, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    """The last two settings are for 8-bit floats, which are refused."""
    return E.cast(x, dtype_of(to))


def _shrink(x: Tensor, bias: float = 0.0, lambd: float = 0.5) -> Tensor:
    return E.cast(E.where(x < -lambd, x + bias, E.where(x > lambd, x - bias, 0)), x.dtype)


def _reduction(function: Callable[[Tensor, tuple[int, ...], bool], Tensor]) -> Callable[..., Tensor]:
    def reduce(x: Tensor, axes: Any = None, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Tensor:
        listed = [] if axes is None else integers(axes)
        chosen = () if noop_with_empty_axes and not listed else check.axes(listed, x.ndim)
        return E.cast(function(x, chosen, bool(keepdims)), x.dtype)

    return reduce


def _sum(x: Tensor, axes: tuple[int, ...], keeps: bool) -> Tensor:
    return Reduce("sum", axes, keeps)(x) if axes else x


def _extreme(operation: str) -> Callable[[Tensor, tuple[int, ...], bool], Tensor]:
    def extreme(x: Tensor, axes: tuple[int, ...], keeps: bool) -> Tensor:
        if x.size:
            return Reduce(operation, axes, keeps)(x) if axes else x
        if dtypes.is_integer(x.dtype):
            limit: Any = getattr(np.iinfo(dtypes.numpy_type(x.dtype)), "min" if operation == "max" else "max")
        else:
            limit = operation == "min" if x.dtype is dtypes.bool_ else math.inf * (-1) ** (operation == "max")
        return E.full_like(_sum(x, axes, keeps), limit)

    return extreme


def _position(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def position(x: Tensor, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
        found = E.cast(function(ops.flip(x, [axis]) if select_last_index else x, axis, bool(keepdims)), dtypes.int64)
        return x.shape[axis] - 1 - found if select_last_index else found

    return position


def running_sum(x: Tensor, axis: Any, exclusive: int = 0, reverse: int = 0) -> Tensor:
    axis = check.axis(integers(axis)[0], x.ndim)
    x = ops.flip(x, [axis]) if reverse else x
    if exclusive:
        x = ops.pad(x, [0, 0] * (x.ndim - 1 - axis) + [1, -1])
    totals = ops.cumsum(x, axis, x.dtype)
    return ops.flip(totals, [axis]) if reverse else totals


def _top_k(x: Tensor, k: Any, axis: int = -1, largest: int = 1, sorted: int = 1) -> Several:
    values, positions = ops.topk(x, integers(k)[0], axis, bool(largest))
    return Several([values, E.cast(positions, dtypes.int64)])


def _gemm(
    a: Tensor, b: Tensor, c: Any = None, alpha: float = 1.0, beta: float = 1.0, transA: int = 0, transB: int = 0
) -> Tensor:
    a, b = a.swapaxes(-1, -2) if transA and a.ndim > 1 else a, b.T if transB else b
    if alpha == beta == 1 and c is not None and c.shape == b.shape[1:]:
        return ops.dense(a, b.T, c)
    product = ops.matmul(a, b) if alpha == 1 else ops.matmul(a, b) * alpha
    return E.cast(product if c is None or not beta else product + (c if beta == 1 else c * beta), a.dtype)


def _random(draw: Callable[..., Tensor], shape: Any, dtype: Any, seed: float | None) -> Tensor:
    return draw(default_stream if seed is None else stream_for(abs(hash(seed))), check.shape(shape), dtype)


def _uniform(shape: Any, dtype: int = 1, low: float = 0.0, high: float = 1.0, seed: Any = None) -> Tensor:
    return _random(draw_uniform, shape, dtype_of(dtype), seed) * (high - low) + low


def _normal(shape: Any, dtype: int = 1, mean: float = 0.0, scale: float = 1.0, seed: Any = None) -> Tensor:
    return _random(draw_normal, shape, dtype_of(dtype), seed) * scale + mean


def _uniform_like(x: Tensor, dtype: int = 0, low: float = 0.0, high: float = 1.0, seed: Any = None) -> Tensor:
    return _random(draw_uniform, x.shape, dtype_of(dtype) if dtype else x.dtype, seed) * (high - low) + low


def _normal_like(x: Tensor, dtype: int = 0, mean: float = 0.0, scale: float = 1.0, seed: Any = None) -> Tensor:
    return _random(draw_normal, x.shape, dtype_of(dtype) if dtype else x.dtype, seed) * scale + mean


_UNARY = """
    Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Floor Log Mish Neg Reciprocal Relu Round Sigmoid Sign Sin
    Sinh Softplus Softsign Sqrt Tan Tanh HardSwish IsNaN Expm1 Log1p
"""
_BINARY: dict[str, Callable[..., Tensor]] = {
    "Add": E.add, "Sub": E.sub, "Mul": E.mul, "Div": _divide, "Pow": _power, "Equal": E.eq, "Less": E.lt,
    "LessOrEqual": E.le, "Greater": ops.gt, "GreaterOrEqual": ops.ge, "And": E.bit_and, "Or": E.bit_or,
    "Xor": E.bit_xor, "BitwiseAnd": E.bit_and, "BitwiseOr": E.bit_or, "BitwiseXor": E.bit_xor, "MatMul": ops.matmul,
}  # fmt: skip
_SELU_ALPHA, _SELU_GAMMA = 1.6732632423543772, 1.0507009873554805

OPERATORS: dict[str, Callable[..., Any]] = {
    **{name: _unary(getattr(ops, name.lower())) for name in _UNARY.split()},
    **{name: _binary(function) for name, function in _BINARY.items()},
    "Constant": _constant,
    "Identity": lambda x: x,
    "Cast": _cast,
    "CastLike": lambda x, like, saturate=1, round_mode="up": E.cast(x, like.dtype),
    "Not": _unary(ops.logical_not),
    "BitwiseNot": lambda x: E.bit_xor(x, constant(np.array(-1).astype(dtypes.numpy_type(x.dtype)))),
    "BitShift": lambda x, y, direction: {"LEFT": E.shift_left, "RIGHT": E.shift_right}[direction](x, y),
    "Mod": lambda x, y, fmod=0: (E.fmod if fmod else E.remainder)(x, y),
    "Where": lambda condition, x, y: E.where(condition, x, y),
    "IsInf": _is_inf,
    "Clip": _clip,
    "Max": _variadic(E.maximum),
    "Min": _variadic(E.minimum),
    "Sum": _variadic(E.add),
    "Mean": lambda first, *rest: functools.reduce(E.add, rest, first) / (1 + len(rest)),
    "Celu": lambda x, alpha=1.0: ops.celu(x, alpha),
    "Elu": lambda x, alpha=1.0: ops.elu(x, alpha),
    "Selu": lambda x, alpha=_SELU_ALPHA, gamma=_SELU_GAMMA: ops.elu(x, alpha) * gamma,
    "Gelu": lambda x, approximate="none": ops.gelu(x, approximate),
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: ops.clamp(x * alpha + beta, 0, 1),
    "LeakyRelu": lambda x, alpha=0.01: ops.leaky_relu(x, alpha),
    "PRelu": lambda x, slope: E.cast(E.leak(x, x, slope), x.dtype),
    "Shrink": _shrink,
    "Swish": lambda x, alpha=1.0: ops.silu(x) if alpha == 1 else x * ops.sigmoid(x * alpha),
    "ThresholdedRelu": lambda x, alpha=1.0: E.where(x > alpha, x, 0),
    "ReduceSum": _reduction(_sum),
    "ReduceMean": _reduction(lambda x, axes, keeps: ops.mean(x, axes, keeps) if axes else x),
    "ReduceProd": _reduction(lambda x, axes, keeps: Reduce("prod", axes, keeps)(x) if axes else x),
    "ReduceMax": _reduction(_extreme("max")),
    "ReduceMin": _reduction(_extreme("min")),
    "ReduceL1": _reduction(lambda x, axes, keeps: _sum(abs(x), axes, keeps)),
    "ReduceL2": _reduction(lambda x, axes, keeps: safe_root(_sum(x * x, axes, keeps))),
    "ReduceSumSquare": _reduction(lambda x, axes, keeps: _sum(x * x, axes, keeps)),
    "ReduceLogSum": _reduction(lambda x, axes, keeps: E.log(_sum(x, axes, keeps))),
    "ReduceLogSumExp": _reduction(lambda x, axes, keeps: ops.logsumexp(x, axes, keeps) if axes else x),
    "ArgMax": _position(ops.argmax),
    "ArgMin": _position(ops.argmin),
    "CumSum": running_sum,
    "TopK": _top_k,
    "Gemm": _gemm,
    "Einsum": lambda *operands, equation: ops.einsum(equation, *operands),
    "RandomUniform": _uniform,
    "RandomNormal": _normal,
    "RandomUniformLike": _uniform_like,
    "RandomNormalLike": _normal_like,
}
