"""Reductions and scans. An axis of None, or an empty tuple, means all axes."""

from __future__ import annotations

import builtins
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from sporo._core.base import check
from sporo._core.base.symbolic.shortcuts import same
from sporo._core.dispatch.bind import as_tensor, bind
from sporo._core.dispatch.fusing import fused
from sporo._core.primitives import elementwise as E
from sporo._core.primitives.norms import SumOf, safe_root
from sporo._core.primitives.ordering import Extreme, Picking
from sporo._core.primitives.reduce import ArgReduce, Reduce, WideReduce
from sporo._core.primitives.scans import CumProd, CumSum, Scan
from sporo._core.primitives.shape import reshape, stop_gradient
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Tensor
from sporo._core.tensor.dtypes import Type
from sporo.ops._arrays.types import cast
from sporo.ops._functional.primitive import Primitive
from sporo.ops._math.arithmetic import div
from sporo.ops._math.logic import isfinite
from sporo.ops._math.precision import real_type

__all__ = [
    "ArgMaxWithValue", "ArgMinWithValue", "Argmax", "Argmin", "ReduceAll", "ReduceAny", "ReduceMax", "ReduceMean",
    "ReduceMin", "ReduceProd", "ReduceSum", "all", "amax", "amin", "any", "argmax", "argmin", "cumprod", "cumsum",
    "logsumexp", "max", "mean", "min", "prod", "reduce_max", "reduce_mean", "reduce_min", "reduce_prod", "reduce_sum",
    "std", "sum", "var",
]  # fmt: skip

Axes = int | Sequence[int] | None
_NARROW_TOTALS = {dtypes.as_dtype(code) for code in "?bhiBHI"}


@functools.lru_cache(maxsize=1024)
def _reduction(operation: str, axis: Axes, ndim: int, keep: bool, kind: Any = Reduce) -> Any:
    return kind(operation, check.axes(axis, ndim), keep)


def _reduce(operation: str, x: Tensor, axis: Axes, keep: bool, kind: Any = Reduce) -> Tensor:
    x = as_tensor(x)
    axes = axis if axis is None or type(axis) is int else check.integers("axis", axis)
    return bind(_reduction(operation, axes, x._value.spec.ndim, bool(keep), kind), x)


def with_synonyms(axis: Axes, keep: bool, synonyms: dict[str, Any]) -> tuple[Axes, bool]:
    """MindSpore spells the same two arguments in several ways; any of them works."""
    for name, value in synonyms.items():
        if name in ("axis", "dim") and axis is None:
            axis = value
        elif name in ("keep_dims", "keepdims", "keepdim"):
            keep = keep or value
        elif name not in ("out", "dtype") or value is not None:  # np.mean(tensor) and its kin pass these as None
            problem = "is given twice" if name in ("axis", "dim") else "is unknown"
            raise check.error(TypeError, f"the argument {name!r} {problem}.")
    return axis, keep


def _wide(operation: str, x: Tensor, axis: Axes, keep: bool) -> Tensor:
    """Reduce in float32 for halves, and in int64 for integers and bools."""
    if dtypes.accumulator(x.dtype) is x.dtype:
        return _reduce(operation, x, axis, keep)
    return _reduce(operation, x, axis, keep, WideReduce)


def _dtype_of_totals(x: Tensor, dtype: Type | None) -> Type:
    """Totals of integers and bools are int64, unless a dtype is asked for."""
    if dtype is not None:
        return dtypes.as_dtype(dtype)
    return dtypes.int64 if x.dtype in _NARROW_TOTALS else x.dtype


def _total(operation: str, x: Tensor, axis: Axes, keep: bool, dtype: Type | None) -> Tensor:
    """The sum or the product of the values, each converted to `dtype`."""
    dtype = _dtype_of_totals(x, dtype)
    if dtype is not x.dtype and dtype is not dtypes.bool_:
        # Converting only the total gives the same where integers wrap alike, or cannot overflow.
        stays_whole = x.dtype in _NARROW_TOTALS and (operation == "sum" or dtypes.is_integer(dtype))
        if stays_whole or dtype is dtypes.accumulator(x.dtype):
            return E.cast(_wide(operation, x, axis, keep), dtype)
    return _reduce(operation, E.cast(x, dtype), axis, keep)


def sum(
    input: Tensor, dim: Axes = None, keepdim: bool = False, *, dtype: Type | None = None, **synonyms: Any
) -> Tensor:
    """The sum. That of integers or bools is int64.

    >>> ops.sum(Tensor([[1, 2], [3, 4]]), dim=1).tolist()
    [3, 7]
    """
    if synonyms:
        dim, keepdim = with_synonyms(dim, keepdim, synonyms)
    x = as_tensor(input)
    spec = x._value.spec
    if dtype is None and spec.dtype not in _NARROW_TOTALS and (dim is None or type(dim) is int):
        return bind(_reduction("sum", dim, spec.ndim, bool(keepdim)), x)  # the usual case, with less overhead
    return _total("sum", x, dim, keepdim, dtype)


def axes_of(x: Tensor, axis: Axes) -> tuple[int, ...]:
    """`check.axes`, with less overhead for one axis."""
    ndim = x._value.spec.ndim
    return (check.axis(axis, ndim),) if type(axis) is int and ndim else check.axes(axis, ndim)


def _count(x: Tensor, axis: Axes) -> int:
    return math.prod(map(x.shape.__getitem__, axes_of(x, axis)))


def mean(x: Tensor, axis: Axes = None, keep_dims: bool = False, **synonyms: Any) -> Tensor:
    """The mean along one axis or several, by default of all elements. `keep_dims` keeps the axes, with size 1.

    The result has the input's dtype, so the mean of integers is cut towards zero. That of bools is float32.

    >>> ops.mean(Tensor([[1.0, 2.0], [3.0, 6.0]]), 1).tolist()
    [1.5, 4.5]
    """
    if synonyms:
        axis, keep_dims = with_synonyms(axis, keep_dims, synonyms)
    x = as_tensor(x)
    spec = x._value.spec
    if dtypes.is_integer(spec.dtype):
        return E.cast(div(sum(x, axis, keep_dims), _count(x, axis), rounding_mode="trunc"), spec.dtype)
    count = spec.size if axis is None else _count(x, axis)
    if spec.dtype is dtypes.float32 or spec.dtype is dtypes.float64:
        return bind(E.div, _reduce("sum", x, axis, keep_dims), count)
    return E.cast(_wide("sum", x, axis, keep_dims) / count, dtypes.floating(spec.dtype))


def mean_in(x: Tensor, axis: Axes, keep: bool, dtype: Type | None) -> Tensor:
    """The mean of the values, each converted to `dtype` if that is given."""
    dtype = x.dtype if dtype is None else dtypes.as_dtype(dtype)
    if dtype is x.dtype or dtype not in (dtypes.float32, dtypes.float64):
        return mean(E.cast(x, dtype), axis, keep)
    return _total("sum", x, axis, keep, dtype) / _count(x, axis)


def widened(x: Tensor) -> Tensor:
    """In a type that a formula of several steps can use: halves, integers and bools become float32."""
    return E.cast(x, dtypes.widened(dtypes.floating(x.dtype)))


@fused
def prod(input: Tensor, axis: Axes = None, keep_dims: bool = False, dtype: Type | None = None) -> Tensor:
    """The product along one axis or several, by default of all elements. `keep_dims` keeps the axes, with size 1.

    `dtype` is the type to compute in. Without it, integers and bools give int64.

    >>> ops.prod(Tensor([[1, 2], [3, 4]]), 1).tolist()
    [2, 12]
    """
    return _total("prod", as_tensor(input), axis, keep_dims, dtype)


def reduce_sum(x: Tensor, axis: Axes = (), keep_dims: bool = False) -> Tensor:
    """The sum along one axis or several, where `()` means all. `keep_dims` keeps the axes, with size 1.

    Unlike `sum`, it keeps the dtype of integers. Bools give int64.

    >>> ops.reduce_sum(Tensor([[1, 2], [3, 4]]), 0).tolist()
    [4, 6]
    """
    x = as_tensor(x)
    return sum(x, axis, keep_dims, dtype=None if x.dtype is dtypes.bool_ else x.dtype)


class ReduceSum(Primitive):
    """The sum along one axis or several, in the input's dtype. Bools give int64.

    The constructor takes `keep_dims`, which keeps the axes with size 1, and a call takes the tensor and the axes. An
    empty tuple of axes means all of them or, with `skip_mode`, none.

    >>> ops.ReduceSum(keep_dims=True)(Tensor([[1, 2], [3, 4]]), 1).tolist()
    [[3], [7]]
    """

    def __init__(self, keep_dims: bool = False, skip_mode: bool = False) -> None:
        self.keep_dims, self.skip_mode = keep_dims, skip_mode

    def __call__(self, x: Tensor, axis: Axes = ()) -> Tensor:
        skips = self.skip_mode and axis is not None and not check.integers("axis", axis)
        return x if skips else reduce_sum(x, axis, self.keep_dims)


def reduce_prod(x: Tensor, axis: Axes = (), keep_dims: bool = False) -> Tensor:
    """The product, in the input's dtype."""
    return _reduce("prod", x, axis, keep_dims)


class _Reduction(Primitive):
    _function: ClassVar[Callable[..., Tensor]]

    def __init__(self, keep_dims: bool = False) -> None:
        self.keep_dims = keep_dims

    def __call__(self, x: Tensor, axis: Axes = ()) -> Tensor:
        return type(self)._function(x, axis, self.keep_dims)


class ReduceProd(_Reduction, calls=reduce_prod):
    _function = reduce_prod


def reduce_mean(x: Tensor, axis: Axes = (), keep_dims: bool = False) -> Tensor:
    """The mean along one axis or several, where `()` means all. `keep_dims` keeps the axes, with size 1.

    The mean of integers is cut towards zero.

    >>> ops.reduce_mean(Tensor([[1.0, 2.0], [3.0, 6.0]]), 0).tolist()
    [2.0, 4.0]
    """
    return mean(x, axis, keep_dims)


class ReduceMean(_Reduction, calls=reduce_mean):
    _function = reduce_mean


def reduce_max(x: Tensor, axis: Axes = (), keep_dims: bool = False) -> Tensor:
    """The largest value along one axis or several, where `()` means all. `keep_dims` keeps the axes, with size 1.

    >>> ops.reduce_max(Tensor([[1, 5], [3, 4]]), 0).tolist()
    [3, 5]
    """
    return _reduce("max", x, axis, keep_dims)


class ReduceMax(_Reduction, calls=reduce_max):
    _function = reduce_max


def reduce_min(x: Tensor, axis: Axes = (), keep_dims: bool = False) -> Tensor:
    """The smallest value along one axis or several, where `()` means all. `keep_dims` keeps the axes, with size 1.

    >>> ops.reduce_min(Tensor([[1, 5], [3, 4]]), 0).tolist()
    [1, 4]
    """
    return _reduce("min", x, axis, keep_dims)


class ReduceMin(_Reduction, calls=reduce_min):
    _function = reduce_min


@fused
def all(input: Tensor, axis: Axes = None, keep_dims: bool = False) -> Tensor:
    """Whether every element is non-zero, along one axis or several, by default over the whole tensor.

    The result is a Bool tensor. `keep_dims` keeps the axes, with size 1.

    >>> ops.all(Tensor([[1, 0], [2, 3]]), 1).tolist()
    [False, True]
    """
    x = E.cast(as_tensor(input), dtypes.bool_)
    return _reduce("prod" if same(x.size, 0) else "min", x, axis, keep_dims)


class ReduceAll(_Reduction, calls=all):
    def __call__(self, input: Tensor, axis: Axes = None) -> Tensor:
        return all(input, axis, self.keep_dims)


@fused
def any(input: Tensor, axis: Axes = None, keep_dims: bool = False) -> Tensor:
    """Whether some element is non-zero, along one axis or several, by default over the whole tensor.

    The result is a Bool tensor. `keep_dims` keeps the axes, with size 1.

    >>> ops.any(Tensor([[0, 0], [0, 3]]), 1).tolist()
    [False, True]
    """
    x = E.cast(as_tensor(input), dtypes.bool_)
    return _reduce("sum" if same(x.size, 0) else "max", x, axis, keep_dims)


class ReduceAny(_Reduction, calls=any):
    _function = any


def _masked(x: Tensor, initial: Any, where: Any) -> Tensor:
    if where is None or where is True:
        return x
    if initial is None:
        raise check.error(ValueError, "`where` needs `initial`, the result when nothing is chosen.")
    return E.where(E.broadcast(as_tensor(where), x.shape), x, E.full((), initial, x.dtype))


def _bounded(operation: str, x: Tensor, initial: Any) -> Tensor:
    return (E.maximum if operation == "max" else E.minimum)(x, E.full((), initial, x.dtype))


@fused
def _extreme(operation: str, x: Tensor, axis: Axes, keep: bool, initial: Any, where: Any) -> Tensor:
    x = _masked(as_tensor(x), initial, where)
    if initial is None:
        return _reduce(operation, x, axis, keep)
    if same(_count(x, axis), 0):
        return E.full_like(_reduce("sum", x, axis, keep), initial)
    return _bounded(operation, _reduce(operation, x, axis, keep), initial)


def amax(input: Tensor, axis: Axes = None, keepdims: bool = False, *, initial: Any = None, where: Any = None) -> Tensor:
    """The largest value along one axis or several, by default of all elements. For its position too, use `max`.

    `keepdims` keeps the axes, with size 1. `initial` is a number that takes part in every comparison. `where` is a Bool
    mask of the elements that count, and needs `initial`. Equal largest values share the gradient.

    >>> ops.amax(Tensor([[1, 5], [3, 2]]), 1, initial=4).tolist()
    [5, 4]
    """
    return _extreme("max", input, axis, keepdims, initial, where)


def amin(input: Tensor, axis: Axes = None, keepdims: bool = False, *, initial: Any = None, where: Any = None) -> Tensor:
    """The smallest value along one axis or several, by default of all elements. For its position too, use `min`.

    `keepdims` keeps the axes, with size 1. `initial` is a number that takes part in every comparison. `where` is a Bool
    mask of the elements that count, and needs `initial`. Equal smallest values share the gradient.

    >>> ops.amin(Tensor([[1, 5], [3, 2]]), 1).tolist()
    [1, 2]
    """
    return _extreme("min", input, axis, keepdims, initial, where)


def along(x: Tensor, axis: int | None, keep: bool) -> tuple[Tensor, int, tuple[int, ...]]:
    """A tensor and an axis for a reduction along one axis or over everything, and the shape of its result."""
    if axis is None or not x.ndim:
        check.axis(axis or 0, x.ndim)
        return reshape(x, (x.size,)), 0, (1,) * (x.ndim * bool(keep))
    axis = check.axis(axis, x.ndim)
    return x, axis, (*x.shape[:axis], *[1] * bool(keep), *x.shape[axis + 1 :])


def _is_one_axis(x: Tensor, axis: int | None) -> bool:
    return axis is not None and x._value.spec.ndim > 0


@fused
def position_of(operation: str, input: Tensor, axis: int | None, keep: bool) -> Tensor:
    x = as_tensor(input)
    if _is_one_axis(x, axis):
        return ArgReduce(operation, check.axis(axis, x.ndim), bool(keep))(x)
    flat, _, shape = along(x, axis, keep)
    return reshape(ArgReduce(operation, 0, False)(flat), shape)


def pick_one(kind: type[Picking], option: Any, x: Tensor, axis: int | None, keep: bool) -> tuple[Tensor, Tensor]:
    """What a primitive picks from each line along an axis, or else from the flat tensor, and its position."""
    if _is_one_axis(x, axis):
        return kind(check.axis(axis, x.ndim), option, bool(keep))(x)  # type: ignore[call-arg]
    flat, _, shape = along(x, axis, keep)
    values, positions = pick_one(kind, option, flat, 0, False)
    return reshape(values, shape), reshape(positions, shape)


def argmax(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The int64 position of the first largest value along axis `dim`, or by default in the flattened tensor.

    `keepdim` keeps the axis, with size 1.

    >>> ops.argmax(Tensor([[1, 5, 5], [3, 2, 0]]), 1).tolist()
    [1, 0]
    """
    return position_of("max", input, dim, keepdim)


@fused
def argmin(input: Tensor, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """The int32 position of the first smallest value along an axis, or by default in the flattened tensor.

    `keepdims` keeps the axis, with size 1.

    >>> ops.argmin(Tensor([[1, 1, 5], [3, 2, 0]]), 1).tolist()
    [0, 2]
    """
    return E.cast(position_of("min", input, axis, keepdims), dtypes.int32)


@fused
def _with_position(
    operation: str, x: Tensor, axis: int | None, keep: bool, initial: Any, where: Any
) -> tuple[Tensor, Tensor]:
    values, positions = pick_one(Extreme, operation, _masked(as_tensor(x), initial, where), axis, keep)
    return values if initial is None else _bounded(operation, values, initial), positions


def max(
    input: Tensor, axis: int | None = None, keepdims: bool = False, *, initial: Any = None, where: Any = None
) -> tuple[Tensor, Tensor]:
    """The largest values along an axis, and their int64 positions, as a pair.

    With no axis, it searches the flattened tensor. Of equal values the first is chosen, and it alone gets the gradient.
    `keepdims`, `initial` and `where` are as in `amax`, which gives only the values.

    >>> values, positions = ops.max(Tensor([[1, 5], [3, 2]]), 1)
    >>> values.tolist(), positions.tolist()
    ([5, 3], [1, 0])
    """
    return _with_position("max", input, axis, keepdims, initial, where)


class ArgMaxWithValue(Primitive):
    """The positions of the largest values along `axis`, and then those values: the pair of `ops.max`, reversed.

    The constructor takes the settings, and a call takes the tensor. `keep_dims` keeps the axis, with size 1.

    >>> positions, values = ops.ArgMaxWithValue(axis=1)(Tensor([[1, 5], [3, 2]]))
    >>> positions.tolist(), values.tolist()
    ([1, 0], [5, 3])
    """

    _function = staticmethod(max)

    def __init__(self, axis: int = 0, keep_dims: bool = False) -> None:
        self.axis, self.keep_dims = axis, keep_dims

    def __call__(self, input: Tensor) -> tuple[Tensor, Tensor]:
        return self._function(input, self.axis, self.keep_dims)[::-1]


def min(
    input: Tensor, axis: int | None = None, keepdims: bool = False, *, initial: Any = None, where: Any = None
) -> tuple[Tensor, Tensor]:
    """The smallest values along an axis, and their int64 positions, as a pair.

    With no axis, it searches the flattened tensor. Of equal values the first is chosen, and it alone gets the gradient.
    `keepdims`, `initial` and `where` are as in `amin`, which gives only the values.

    >>> values, positions = ops.min(Tensor([[1, 5], [3, 2]]), 1)
    >>> values.tolist(), positions.tolist()
    ([1, 2], [0, 1])
    """
    return _with_position("min", input, axis, keepdims, initial, where)


class ArgMinWithValue(ArgMaxWithValue):
    """The positions of the smallest values along an axis, and then those values."""

    _function = staticmethod(min)


def _variance(x: Tensor, axis: Axes, ddof: float, keep: bool) -> Tensor:
    """In two passes, so that a large mean does not cancel the result."""
    if x.dtype.is_complex:
        return _variance(E.real(x), axis, ddof, keep) + _variance(E.imag(x), axis, ddof, keep)
    count, dtype = _count(x, axis), dtypes.widened(dtypes.floating(x.dtype))
    x = x if x.dtype.itemsize < 4 else E.cast(x, dtype)  # the total of wide integers could wrap
    centre = E.div(E.cast(_wide("sum", x, axis, True), dtype), count)
    return E.div(SumOf("square", axes_of(x, axis), bool(keep))(x, centre), builtins.max(count - ddof, 0))


def _real_result(result: Tensor, x: Tensor) -> Tensor:
    return E.cast(result, x.dtype) if x.dtype in dtypes.HALVES else result


@fused
def var(input: Tensor, axis: Axes = None, ddof: int = 0, keepdims: bool = False) -> Tensor:
    """The variance along one axis or several, by default of all elements.

    The squared distances from the mean are divided by N - `ddof`, so `ddof=1` gives the unbiased estimate. `keepdims`
    keeps the axes, with size 1.

    >>> ops.var(Tensor([1.0, 3.0])).item(), ops.var(Tensor([1.0, 3.0]), ddof=1).item()
    (1.0, 2.0)
    """
    x = as_tensor(input)
    return _real_result(_variance(x, axis, ddof, keepdims), x)


@fused
def std(input: Tensor, axis: Axes = None, ddof: int = 0, keepdims: bool = False) -> Tensor:
    """The standard deviation along one axis or several, by default of all elements.

    It is the square root of `var`, whose divisor is N - `ddof`. `keepdims` keeps the axes, with size 1. Where all
    values are equal, the gradient is 0.

    >>> ops.std(Tensor([[1.0, 5.0], [2.0, 2.0]]), 1).tolist()
    [2.0, 0.0]
    """
    x = as_tensor(input)
    return _real_result(safe_root(_variance(x, axis, ddof, keepdims)), x)


@fused
def logsumexp(input: Tensor, dim: Axes, keepdim: bool = False) -> Tensor:
    """`log(sum(exp(input)))` along the axis or axes `dim`, computed so that large values do not overflow.

    `keepdim` keeps the axes, with size 1. A row that is all -inf gives -inf, and a gradient of 0.

    >>> round(ops.logsumexp(Tensor([100.0, 100.0]), 0).item(), 3)
    100.693
    """
    x = as_tensor(input)
    dtype, axes = dtypes.widened(real_type(x)), check.axes(dim, x.ndim)
    top = stop_gradient(
        E.full_like(widened(sum(x, dim, True)), -math.inf) if same(x.size, 0) else E.cast(amax(x, dim, True), dtype)
    )
    total = SumOf("exponential", axes, bool(keepdim))(x, E.where(isfinite(top), top, 0))
    # The total is at least 1, unless all its terms are 0. Then the top is -inf, and no gradient passes the bound.
    return _real_result(E.log(E.maximum(total, 0.5)) + reshape(top, total.shape), x)


def scanned(kind: type[Scan], x: Tensor, axis: int) -> Tensor:
    scan = kind(check.axis(axis, x.ndim))
    return scan(x) if x.ndim else reshape(scan(reshape(x, (1,))), ())


def dtype_of_running_totals(x: Tensor, dtype: Type | None) -> Type:
    if dtype is not None:
        return dtypes.as_dtype(dtype)
    own = x.dtype
    return dtypes.int32 if own in _NARROW_TOTALS and own.itemsize < 4 else own


@fused
def cumsum(x: Tensor, axis: int, dtype: Type | None = None) -> Tensor:
    """The running sum along an axis, in the input's shape.

    `dtype` is the type to compute in. Without it, bools and integers of under 32 bits give int32.

    >>> ops.cumsum(Tensor([[1, 2, 3], [1, 1, 1]]), 1).tolist()
    [[1, 3, 6], [1, 2, 3]]
    """
    x = as_tensor(x)
    return scanned(CumSum, E.cast(x, dtype_of_running_totals(x, dtype)), axis)


@fused
def cumprod(input: Tensor, dim: int, dtype: Type | None = None) -> Tensor:
    """The running product along axis `dim`, in the input's shape.

    `dtype` is the type to compute in. Without it, integers and bools give int64.

    >>> ops.cumprod(Tensor([2, 3, 4]), 0).tolist()
    [2, 6, 24]
    """
    x = as_tensor(input)
    return scanned(CumProd, E.cast(x, _dtype_of_totals(x, dtype)), dim)


class Argmax(Primitive):
    """The position of the first largest value along `axis`, which the result lacks.

    The constructor takes the axis and `output_type`, which is int32 or int64. A call takes the tensor.

    >>> ops.Argmax()(Tensor([[1, 5], [3, 2]])).tolist()
    [1, 0]
    """

    _operation = "max"

    def __init__(self, axis: int = -1, output_type: Type = dtypes.int32) -> None:
        self.axis, self.output_type = axis, check.choice("output_type", output_type, (dtypes.int32, dtypes.int64))

    def __call__(self, input_x: Tensor) -> Tensor:
        return cast(position_of(self._operation, input_x, self.axis, False), self.output_type)


class Argmin(Argmax):
    """The position of the first smallest value along an axis."""

    _operation = "min"
