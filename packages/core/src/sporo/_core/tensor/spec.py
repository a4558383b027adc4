"""Everything about a tensor but its data."""

from __future__ import annotations

import math
import os
import weakref
from collections.abc import Sequence
from typing import Any

from sporo._core.base import check
from sporo._core.base.settings import settings
from sporo._core.base.symbolic.numbers import SymbolicInt, Symbols, at_hand, expression_of, owner_of
from sporo._core.base.symbolic.shortcuts import among, below, same
from sporo._core.tensor import dtypes
from sporo._core.tensor.dtypes import Type

Shape = tuple[int, ...]
MAX_DIMENSIONS = 32
_MEMORY, _LARGEST_GPU = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), 2**38


class Spec:
    """A shape, a dtype and the order of the axes in memory, outermost first. Storage is always dense.

    Specs are interned, so they compare and hash by identity. A *weak* Spec describes a Python number. `device` is
    None, except for a tensor that is parked away from the device that ops run on.
    """

    __slots__ = (
        "__weakref__", "device", "dtype", "is_c_order", "is_open", "nbytes", "ndim", "order", "shape", "size",
        "strides", "weak",
    )  # fmt: skip
    shape: Shape
    dtype: Type
    order: tuple[int, ...]
    weak: bool
    device: str | None
    ndim: int
    size: int
    nbytes: int
    strides: tuple[int, ...]  # in elements; 0 where the size is 1, ready for broadcasting
    is_c_order: bool
    is_open: bool  # whether a size is a symbol

    def __new__(
        cls,
        shape: Shape,
        dtype: Type,
        order: Sequence[int] | None = None,
        weak: bool = False,
        device: str | None = None,
    ) -> Spec:
        key = (shape, dtype, (order and _canonical(shape, order)) or None, weak, device)
        interned: Any = _INTERNED
        if Symbols.with_sizes and (symbols := owner_of(shape)):
            interned, key = symbols.specs, (tuple(map(expression_of, shape)), *key[1:])
        spec = interned.get(key)
        if spec is not None:
            return spec
        if interned is _INTERNED and SymbolicInt in map(type, shape):  # of a trace that has ended
            return Spec(tuple(map(at_hand, shape)), dtype, order, weak, device)
        spec = super().__new__(cls)
        spec.is_open = interned is not _INTERNED
        spec.shape, spec.dtype, spec.weak, spec.device = shape, dtype, weak, device
        spec.ndim, spec.size = len(shape), math.prod(shape)
        spec.nbytes = spec.size * dtype.itemsize
        if spec.ndim > MAX_DIMENSIONS:
            raise check.error(ValueError, f"a tensor has at most {MAX_DIMENSIONS} dimensions, not {spec.ndim}.")
        if not spec.is_open and math.prod(size for size in shape if size) * dtype.itemsize >= 2**60:
            raise check.error(MemoryError, f"cannot allocate {spec.nbytes} bytes for {dtype} of shape {shape}.")
        spec.order, spec.is_c_order = tuple(key[2] or range(spec.ndim)), key[2] is None
        strides, step = [0] * spec.ndim, 1
        for axis in reversed(spec.order):
            strides[axis] = 0 if same(shape[axis], 1) else step
            step *= shape[axis]
        spec.strides = tuple(strides)
        return interned.setdefault(key, spec)

    def as_type(self, dtype: Type) -> Spec:
        return Spec(self.shape, dtype, self.order, False, self.device)

    def on(self, device: str | None) -> Spec:
        return self if device == self.device else Spec(self.shape, self.dtype, self.order, False, device)

    def in_c_order(self) -> Spec:
        return Spec(self.shape, self.dtype, None, False, self.device)

    def channels_last(self) -> Spec:
        return Spec(self.shape, self.dtype, (0, *range(2, self.ndim), 1), False, self.device)

    def in_memory_order(self, per_axis: Sequence[int]) -> list[int]:
        """Rearrange one number for each axis (sizes, strides) to follow this Spec's memory order."""
        return [per_axis[axis] for axis in self.order]

    def strides_within(self, ndim: int) -> tuple[int, ...]:
        """The strides that broadcast this tensor to `ndim` dimensions."""
        return (0,) * (ndim - self.ndim) + self.strides

    def __repr__(self) -> str:
        return f"{self.dtype._name}{list(self.shape)}"

    def __reduce__(self) -> tuple[Any, ...]:
        return Spec, (self.shape, self.dtype, self.order, self.weak)


def _canonical(shape: Shape, order: Sequence[int]) -> tuple[int, ...] | None:
    """One order for each layout, since an axis of size 1 can stand anywhere. None is C order."""
    moving = [axis for axis in order if not same(shape[axis], 1)]
    if among(0, shape) or moving == sorted(moving):
        return None
    remaining = iter(moving)
    return tuple([axis if same(size, 1) else next(remaining) for axis, size in enumerate(shape)])


_INTERNED: weakref.WeakValueDictionary[tuple[Any, ...], Spec] = weakref.WeakValueDictionary()

NUMBER_SPECS: dict[type, Spec] = {
    bool: Spec((), dtypes.bool_, weak=True),
    int: Spec((), dtypes.int64, weak=True),
    float: Spec((), dtypes.float64, weak=True),
    complex: Spec((), dtypes.complex128, weak=True),
}


def common_dtype(*specs: Spec) -> Type:
    """The promoted type of operands, of which some may be Python numbers."""
    return dtypes.promote_all([s.dtype for s in specs if not s.weak], [s.dtype for s in specs if s.weak])


def check_room(shape: Sequence[int], dtype: Type) -> None:
    """Refuse a result that cannot fit in memory, before any time goes into the tables or the steps that lead to it."""
    nbytes = Spec(tuple(shape), dtype).nbytes
    if below(_MEMORY if settings.gpu is None else max(_MEMORY, _LARGEST_GPU), nbytes):
        raise check.error(MemoryError, f"cannot allocate {nbytes} bytes for {dtype} of shape {tuple(shape)}.")
