"""Other and older names for functions of `ops`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from sporo._core.base import check
from sporo._core.dispatch.bind import as_tensor
from sporo._core.primitives import elementwise as E
from sporo._core.tensor.box import Tensor
from sporo.ops import _joining, _logic, _math
from sporo.ops._composite import HyperMap
from sporo.ops._resampling import interpolate
from sporo.ops._sorting import topk
from sporo.ops._state import assign

__all__ = [
    "absolute", "add_flags", "arccos", "arccosh", "arcsin", "arcsinh", "arctan", "arctan2", "arctanh", "augassign_add",
    "augassign_div", "augassign_floordiv", "augassign_mod", "augassign_mul", "augassign_sub", "floordiv", "floormod",
    "hyper_add", "inplace_sigmoid", "inv", "pows", "tail", "tensor_add", "tensor_div", "tensor_exp", "tensor_expm1",
    "tensor_floordiv", "tensor_ge", "tensor_gt", "tensor_le", "tensor_lt", "tensor_mod", "tensor_mul", "tensor_pow",
    "tensor_slice", "tensor_sub", "top_k", "upsample", "zip_operation",
]  # fmt: skip

absolute, upsample = _math.abs, interpolate
arccos, arccosh, arcsinh = _math.acos, _math.acosh, _math.asinh
arctan, arctan2, arctanh = _math.atan, _math.atan2, _math.atanh
tensor_add = augassign_add = _math.add
tensor_sub = augassign_sub = _math.sub
tensor_mul = augassign_mul = _math.mul
tensor_div = augassign_div = _math.div
tensor_floordiv = augassign_floordiv = floordiv = _math.floor_divide
tensor_mod = augassign_mod = floormod = _math.floor_mod
tensor_pow = pows = _math.pow
tensor_exp, tensor_expm1, tensor_slice = _math.exp, _math.expm1, _joining.slice
tensor_ge, tensor_gt, tensor_le, tensor_lt = _logic.ge, _logic.gt, _logic.le, _logic.lt


def arcsin(x: Tensor) -> Tensor:
    """The inverse sine."""
    return _math.asin(x)


def inv(x: Tensor) -> Tensor:
    """1 / x. The inverse of a matrix is `inverse`."""
    return _math.reciprocal(x)


def top_k(input_x: Tensor, k: int, sorted: bool = True) -> tuple[Tensor, Tensor]:
    """`topk` along the last axis."""
    return topk(input_x, k)


def inplace_sigmoid(input: Tensor) -> Tensor:
    """Overwrite a floating tensor with its sigmoid, and return it."""
    if not as_tensor(input).dtype.is_floating_point:
        raise check.error(TypeError, f"a tensor of {as_tensor(input).dtype} cannot hold a sigmoid.")
    return assign(input, E.sigmoid(input))


def hyper_add(x: Any, y: Any) -> Any:
    """The sums of the leaves of two nested sequences."""
    return HyperMap()(lambda a, b: a + b, x, y)


def tail(sequence: Sequence[Any]) -> Sequence[Any]:
    """All items but the first."""
    return sequence[1:]


def zip_operation(*sequences: Iterable[Any]) -> tuple[tuple[Any, ...], ...]:
    """`zip`, as a tuple."""
    return tuple(zip(*sequences, strict=False))


def add_flags(fn: Callable[..., Any] | None = None, **flags: Any) -> Any:
    """A decorator that gives a function flags for MindSpore's compiler. A trace needs none, so it stays as it is."""
    return add_flags if fn is None else fn
