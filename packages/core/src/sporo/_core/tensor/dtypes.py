"""Element types and the rules that promote them."""

import enum
from collections.abc import Iterable
from typing import Any

import numpy as np

from sporo._core.base import check


class Kind(enum.IntEnum):
    BOOL, INTEGER, FLOAT, COMPLEX, STRING = range(5)


class Type:
    """The type of a tensor's elements, such as `float32`."""

    __slots__ = ("_kind", "_label", "_name", "_numpy", "itemsize")

    def __init__(self, label: str, numpy_type: Any, kind: Kind) -> None:
        self._label, self._name, self._kind = label, label.lower(), kind
        self._numpy: np.dtype[Any] = np.dtype(numpy_type)
        self.itemsize = self._numpy.itemsize
        _KNOWN[self._name] = _KNOWN[self._numpy] = self

    @property
    def is_floating_point(self) -> bool:
        """Whether this is a real floating type."""
        return self._kind is Kind.FLOAT

    @property
    def is_complex(self) -> bool:
        """Whether this is a complex type."""
        return self._kind is Kind.COMPLEX

    @property
    def is_signed(self) -> bool:
        """Whether this type holds negative numbers."""
        return self._numpy.kind not in "buU"

    def __str__(self) -> str:
        return self._label

    def __repr__(self) -> str:
        return f"mindspore.{self._name}"

    def __reduce__(self) -> tuple[Any, ...]:
        return as_dtype, (self._name,)


class _BFloat16(Type):
    """NumPy learns this type from ml_dtypes, which takes longer to import than all the rest, and so waits."""

    __slots__ = ()

    def __init__(self) -> None:
        self._label, self._name, self._kind, self.itemsize = "BFloat16", "bfloat16", Kind.FLOAT, 2
        _KNOWN[self._name] = self

    @property
    def _numpy(self) -> np.dtype[Any]:  # type: ignore[override]
        import ml_dtypes

        return np.dtype(ml_dtypes.bfloat16)


_KNOWN: dict[Any, Type] = {}

bool_ = Type("Bool", np.bool_, Kind.BOOL)
int8 = Type("Int8", np.int8, Kind.INTEGER)
int16 = Type("Int16", np.int16, Kind.INTEGER)
int32 = Type("Int32", np.int32, Kind.INTEGER)
int64 = Type("Int64", np.int64, Kind.INTEGER)
uint8 = Type("UInt8", np.uint8, Kind.INTEGER)
uint16 = Type("UInt16", np.uint16, Kind.INTEGER)
uint32 = Type("UInt32", np.uint32, Kind.INTEGER)
uint64 = Type("UInt64", np.uint64, Kind.INTEGER)
float16 = Type("Float16", np.float16, Kind.FLOAT)
bfloat16: Type = _BFloat16()
float32 = Type("Float32", np.float32, Kind.FLOAT)
float64 = Type("Float64", np.float64, Kind.FLOAT)
complex64 = Type("Complex64", np.complex64, Kind.COMPLEX)
complex128 = Type("Complex128", np.complex128, Kind.COMPLEX)
string = Type("String", np.str_, Kind.STRING)

HALVES = (float16, bfloat16)
_DEFAULT = {Kind.BOOL: bool_, Kind.INTEGER: int64, Kind.FLOAT: float32, Kind.COMPLEX: complex64}


def as_dtype(value: Any) -> Type:
    """Accept a Type, or the name, Python type or NumPy type that stands for one."""
    if isinstance(value, Type):
        return value
    try:
        if value in _KNOWN:
            return _KNOWN[value]
        if value is not None:
            found = np.dtype(value)
            return string if found.kind in "US" else _KNOWN[found.name]
    except (KeyError, TypeError):
        pass
    raise check.error(TypeError, f"{value!r} is not a tensor dtype; use one such as float32, int64 or bool_.")


def numpy_type(dtype: Type) -> np.dtype[Any]:
    return dtype._numpy


def kind_of(dtype: Type) -> Kind:
    return dtype._kind


def is_integer(dtype: Type) -> bool:
    return dtype._kind is Kind.INTEGER


def floating(dtype: Type) -> Type:
    """The type in which a function of real numbers is computed: integers and bools become float32."""
    return float32 if dtype._kind < Kind.FLOAT else dtype


def widened(dtype: Type) -> Type:
    """The type that arithmetic uses: halves are only storage."""
    return float32 if dtype in HALVES else dtype


def accumulator(dtype: Type) -> Type:
    """The type in which kernels add and compare: float32 for halves, int64 for what fits in it."""
    return int64 if dtype._kind <= Kind.INTEGER and dtype is not uint64 else widened(dtype)


def promote(a: Type, b: Type) -> Type:
    """The type of a result that mixes tensors of these two types."""
    if a is b:
        return a
    low, high = sorted((a, b), key=lambda dtype: (dtype._kind, dtype.itemsize))
    if high is complex64 and low is float64:
        return complex128
    if low in HALVES and high in HALVES:
        return float32
    if high is string or (is_integer(low) and is_integer(high) and low.is_signed != high.is_signed):
        if uint8 not in (low, high) or high is string:
            raise check.error(TypeError, f"{a} and {b} have no common type; convert one with astype.")
        return int16 if high.itemsize == 1 else high
    return high


def promote_all(tensors: Iterable[Type], numbers: Iterable[Type] = ()) -> Type:
    """The type of a result over tensors and Python numbers. A number never widens a tensor within its kind."""
    result = bool_
    for dtype in tensors:
        result = dtype if result is bool_ else promote(result, dtype)
    for dtype in numbers:
        if dtype._kind > result._kind:
            result = promote(result, _DEFAULT[dtype._kind])
    return result
