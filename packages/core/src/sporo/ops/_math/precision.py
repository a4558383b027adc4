"""Running a formula of several steps in a wider type than its operands', so that it rounds once."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from sporo._core.base import check
from sporo._core.dispatch.bind import as_tensor
from sporo._core.primitives import elementwise as E
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Tensor
from sporo._core.tensor.dtypes import Type

# Looked up by `__class__`, for which a symbol gives the type of its number.
_NUMBERS = {bool: dtypes.bool_, int: dtypes.int64, float: dtypes.float32, complex: dtypes.complex64}


def common_type(*operands: Any) -> Type:
    """The dtype that tensors and Python numbers promote to."""
    tensors = [as_tensor(each).dtype for each in operands if each.__class__ not in _NUMBERS]
    return dtypes.promote_all(tensors, [_NUMBERS[each.__class__] for each in operands if each.__class__ in _NUMBERS])


def converted(operand: Any, dtype: Type) -> Tensor:
    """A Python number goes straight to the dtype, and is not rounded to float32 on the way."""
    return E.full((), operand, dtype) if operand.__class__ in _NUMBERS else E.cast(as_tensor(operand), dtype)


def promoted(*operands: Any) -> list[Tensor]:
    dtype = common_type(*operands)
    return [converted(each, dtype) for each in operands]


def real_type(*operands: Any) -> Type:
    """The dtype of a function of real numbers."""
    dtype = dtypes.floating(common_type(*operands))
    if not dtype.is_floating_point:
        raise check.error(TypeError, f"the operands must be real, not {dtype}.")
    return dtype


def in_single(formula: Callable[..., Tensor], *operands: Any) -> Tensor:
    """For real operands, in float32 or wider."""
    dtype = real_type(*operands)
    return E.cast(formula(*[converted(each, dtypes.widened(dtype)) for each in operands]), dtype)


def rounded_once(formula: Callable[..., Tensor], *operands: Any) -> Tensor:
    """For operands of any type. Only halves are widened."""
    dtype = common_type(*operands)
    if dtype not in dtypes.HALVES:
        return formula(*operands)
    return E.cast(formula(*[converted(each, dtypes.float32) for each in operands]), dtype)


def in_double(formula: Callable[..., Tensor], *operands: Any) -> Tensor:
    """For real operands, in float64."""
    dtype = real_type(*operands)
    return E.cast(formula(*[converted(each, dtypes.float64) for each in operands]), dtype)


def either(condition: Tensor, x: Tensor, one: tuple[Callable[..., Any], float], other: tuple[Any, float]) -> Tensor:
    """One function of x where the condition holds, and another elsewhere.

    Each comes with a harmless argument, which it gets where it is not chosen: its NaN would spoil the gradient.
    """
    return E.where(condition, one[0](E.where(condition, x, one[1])), other[0](E.where(condition, other[1], x)))


def polynomial(coefficients: Any, x: Tensor) -> Any:
    """By Horner's rule. The constant term comes first."""
    total = coefficients[-1]
    for each in coefficients[-2::-1]:
        total = total * x + each
    return total
