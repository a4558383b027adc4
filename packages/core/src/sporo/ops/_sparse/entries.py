"""What every sparse format holds: the place of each stored value, and the values."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, Self, TypeVar

from sporo._core.base import check, tree
from sporo._core.dispatch.bind import as_tensor
from sporo._core.primitives import elementwise as E
from sporo._core.primitives.argsort import ArgSort
from sporo._core.primitives.bins import count_true, true_positions
from sporo._core.primitives.gather import CheckLabels, Put, Take, as_index
from sporo._core.primitives.shape import identity, reshape
from sporo._core.primitives.sparse import SparseProduct
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Tensor
from sporo._core.tensor.dtypes import Type
from sporo._core.tensor.spec import Shape
from sporo.ops._arrays.joining import cat
from sporo.ops._math.precision import promoted
from sporo.ops._math.reductions import cumsum

__role__ = "tensors"  # an object never changes which tensors it holds

Sparse = TypeVar("Sparse", bound="Entries")


@dataclasses.dataclass(frozen=True)
class Format:
    """All of a sparse tensor but its data. Calling it joins the two again, with no checks."""

    kind: type[Entries]
    shape: Shape
    index_dtype: Type  # in which users see the indices

    def __call__(self, places: Sequence[Tensor], values: Tensor) -> Any:
        made = object.__new__(self.kind)
        made._format, made._places, made._values = self, tuple(places), values
        return made


class Entries(tree.Composite):
    """`_places` has an int64 vector for each leading axis. Any further axes of the shape are those of each value."""

    _are_rows_sorted = False
    _format: Format
    _places: tuple[Tensor, ...]
    _values: Tensor

    def _hold(self, places: Sequence[Tensor], values: Any, shape: Shape, index_dtype: Type) -> None:
        values, wanted = as_tensor(values), (places[0].size, *shape[len(places) :])
        if len(shape) < len(places) or values.shape != wanted:
            found = f"{places[0].size} indices into shape {shape}"
            raise check.error(ValueError, f"the values have shape {values.shape}, but {found} need {wanted}.")
        self._format, self._values = Format(type(self), shape, index_dtype), values
        self._places = tuple(CheckLabels(size)(as_index(each)) for each, size in zip(places, shape, strict=False))

    def _copy(self, other: Any) -> None:
        if not isinstance(other, type(self)):
            raise check.error(TypeError, f"expected a {type(self).__name__} to copy, not {type(other).__name__}.")
        self._format, self._places, self._values = other._format, other._places, identity(other.values)

    def _taken_apart(self) -> tuple[Any, ...]:
        return self._format, self._places, self.values

    @property
    def values(self) -> Tensor:
        """The stored values."""
        return self._values

    @property
    def shape(self) -> Shape:
        """That of the dense tensor."""
        return self._format.shape

    @property
    def ndim(self) -> int:
        """The number of axes of the dense tensor."""
        return len(self.shape)

    @property
    def dtype(self) -> Type:
        """That of the values."""
        return self.values.dtype

    @property
    def size(self) -> int:
        """The number of stored values."""
        return self.values.size

    @property
    def itemsize(self) -> int:
        """The bytes of one value."""
        return self.dtype.itemsize

    def to_dense(self) -> Tensor:
        """The Tensor that has zeros wherever nothing is stored. Values in one place add up."""
        leading, rest = self.shape[: len(self._places)], self.shape[len(self._places) :]
        zeros = E.full((math.prod(leading), *rest), 0, self.dtype)
        return reshape(Put(0, True)(zeros, _flat_positions(self._places, leading), self.values), self.shape)

    def astype(self, dtype: Type) -> Self:
        """A copy with values of another dtype."""
        return self._with_values(self.values.astype(dtype))

    def abs(self) -> Self:
        """A copy with the absolute value of each stored value."""
        return self._with_values(self.values.abs())

    def __neg__(self) -> Self:
        return self._with_values(-self.values)

    def __add__(self, other: Any) -> Any:
        return self._plus(other) if isinstance(other, Entries) else self.to_dense() + other

    def __sub__(self, other: Any) -> Any:
        if not isinstance(other, Entries):
            return self.to_dense() - other
        return self + -other.astype(dtypes.promote(self.dtype, other.dtype))  # first, since it may be unsigned

    def __rsub__(self, other: Any) -> Tensor:
        return as_tensor(other) - self.to_dense()

    def __mul__(self, other: Any) -> Self:
        return self._with_values(self.values * self._read(other))

    def __truediv__(self, other: Any) -> Self:
        return self._with_values(self.values / self._read(other))

    __radd__, __rmul__ = __add__, __mul__
    __array_ufunc__ = None  # or NumPy would make an array of sparse tensors

    def _with_values(self, values: Tensor) -> Self:
        made: Self = self._format(self._places, values)
        return made

    def _with_entries(self, places: Sequence[Tensor], values: Tensor, **changes: Any) -> Any:
        return dataclasses.replace(self._format, **changes)(places, values)

    def _shown(self, indices: Tensor) -> Tensor:
        """A copy, since a write to the indices could not reach this tensor."""
        return identity(E.cast(indices, self._format.index_dtype))

    def _picked(self, chosen: Tensor) -> Self:
        """The entries at some positions of the list."""
        made: Self = self._format([Take(0)(each, chosen) for each in self._places], Take(0)(self.values, chosen))
        return made

    def _where(self, keeps: Tensor) -> Self:
        return self._picked(true_positions(keeps, count_true(keeps)))

    def _sorted(self) -> Self:
        """In the order of the dense tensor. Flat positions would overflow in a large enough shape."""
        order = ArgSort(0, False)(self._places[-1])
        for each in reversed(self._places[:-1]):
            order = Take(0)(order, ArgSort(0, False)(Take(0)(each, order)))
        return self._picked(order)

    def _coalesced(self) -> Self:
        ordered = self._sorted()
        starts = E.full(self._places[0].shape, False, dtypes.bool_)
        for each in ordered._places:
            starts = starts | E.ne(each, cat([E.full((1,), -1, dtypes.int64), each])[:-1])
        distinct = ordered._where(starts)
        runs = cumsum(starts, 0, dtypes.int64) - 1
        return distinct._with_values(Put(0, True)(E.full_like(distinct.values, 0), runs, ordered.values))

    def _plus(self, other: Entries) -> Self:
        if type(other) is not type(self) or other.shape != self.shape:
            found = " and ".join(f"{type(each).__name__} of shape {each.shape}" for each in (self, other))
            raise check.error(ValueError, f"only sparse tensors of one class and shape can be added, not {found}.")
        places = [cat(pair) for pair in zip(self._places, other._places, strict=True)]
        joined: Self = self._format(places, cat(promoted(self.values, other.values)))
        return joined._coalesced()

    def _read(self, dense: Any) -> Any:
        """What a number or a tensor has at each stored place, if it were broadcast to this shape."""
        if isinstance(dense, Entries):
            raise check.error(TypeError, "the other operand must be dense: use its to_dense().")
        if isinstance(dense, int | float | complex):
            return dense
        dense = as_tensor(dense)
        if check.broadcast(dense.shape, self.shape) != self.shape:
            raise check.error(ValueError, f"shape {dense.shape} does not broadcast to the sparse shape {self.shape}.")
        shape = (1,) * (self.ndim - dense.ndim) + dense.shape
        leading, rest = shape[: len(self._places)], shape[len(self._places) :]
        places = [each * (size != 1) for each, size in zip(self._places, leading, strict=True)]
        return Take(0)(reshape(dense, (math.prod(leading), *rest)), _flat_positions(places, leading))

    def _times(self, dense: Any) -> Tensor:
        """The matrix product with a dense vector or matrix."""
        values, dense = promoted(self.values, dense)
        if len(self._places) != 2 or self.ndim != 2 or dense.ndim not in (1, 2) or dense.shape[0] != self.shape[1]:
            found = f"shapes {self.shape} and {dense.shape}"
            raise check.error(ValueError, f"expected a sparse (m, k) and a dense (k, n) or (k,), but got {found}.")
        matrix = reshape(dense, (dense.shape[0], math.prod(dense.shape[1:])))
        product = SparseProduct(self.shape[0], self._are_rows_sorted)(*self._places, values, matrix)
        return reshape(product, (self.shape[0], *dense.shape[1:]))

    def _text(self, *names: str) -> str:
        parts = "".join(f", {name}={getattr(self, name)!r}" for name in names)
        return f"{type(self).__name__}(shape={list(self.shape)}, dtype={self.dtype}{parts})"


def _flat_positions(places: Sequence[Tensor], shape: Shape) -> Tensor:
    positions = places[0]
    for each, size in zip(places[1:], shape[1:], strict=True):
        positions = positions * size + each
    return positions


def of_kind(kind: type[Sparse], x: Any) -> Sparse:
    if not isinstance(x, kind):
        raise check.error(TypeError, f"expected a {kind.__name__}, not {type(x).__name__}.")
    return x
