"""Sorting. It is stable, NaN counts as the largest value, and positions are int32."""

from __future__ import annotations

from sporo._core.base import check
from sporo._core.dispatch.bind import as_tensor
from sporo._core.dispatch.fusing import fused
from sporo._core.primitives import elementwise as E
from sporo._core.primitives.argsort import ArgSort
from sporo._core.primitives.elementwise import cast
from sporo._core.primitives.gather import as_index, take_along
from sporo._core.primitives.ordering import Sorted
from sporo._core.primitives.shape import reshape
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Tensor
from sporo._core.tensor.dtypes import Type
from sporo.ops._functional.primitive import Primitive
from sporo.ops._math.logic import isfinite

__all__ = ["InTopK", "NthElement", "Sort", "TopK", "argsort", "intopk", "sort", "top_k", "topk"]


def sorting_positions(input: Tensor, axis: int, descending: bool) -> Tensor:
    """`argsort`, as int64."""
    x = as_tensor(input)
    order = ArgSort(check.axis(axis, x.ndim), bool(descending))
    return order(x) if x.ndim else reshape(order(reshape(x, (1,))), ())


@fused
def first_in_order(input: Tensor, k: int | None, axis: int, descending: bool, dtype: Type) -> tuple[Tensor, Tensor]:
    """The first k values of a sorted axis, or all of them, and their positions in `dtype`."""
    x = as_tensor(input)
    shape = x.shape
    axis = check.axis(axis, len(shape))
    size = shape[axis] if shape else 1
    if k is not None and k > size:
        raise check.error(ValueError, f"k is {k}, but axis {axis} of shape {shape} is shorter.")
    values, positions = Sorted(axis, bool(descending), size if k is None else k, dtype)(
        x if shape else reshape(x, (1,))
    )
    return (values, positions) if shape or k == 0 else (reshape(values, ()), reshape(positions, ()))


@fused
def argsort(input: Tensor, axis: int = -1, descending: bool = False) -> Tensor:
    """The int32 positions that would sort an axis. Equal values keep their order, and NaN counts as the largest.

    >>> ops.argsort(Tensor([30, 10, 20])).tolist()
    [1, 2, 0]
    """
    return cast(sorting_positions(input, axis, descending), dtypes.int32)


def sort(input_x: Tensor, axis: int = -1, descending: bool = False) -> tuple[Tensor, Tensor]:
    """The values sorted along an axis, and the position that each came from, as a pair in the input's shape.

    Equal values keep their order, and NaN counts as the largest.

    >>> values, positions = ops.sort(Tensor([30, 10, 20]), descending=True)
    >>> values.tolist(), positions.tolist()
    ([30, 20, 10], [0, 2, 1])
    """
    return first_in_order(input_x, None, axis, descending, dtypes.int32)


class Sort(Primitive, calls=sort):
    def __init__(self, axis: int = -1, descending: bool = False) -> None:
        self.axis, self.descending = axis, descending

    def __call__(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return sort(x, self.axis, self.descending)


def topk(
    input: Tensor, k: int, dim: int | None = None, largest: bool = True, sorted: bool = True
) -> tuple[Tensor, Tensor]:
    """The k largest or smallest values of an axis (by default, the last) and their positions. They are always sorted.

    >>> [part.tolist() for part in ops.topk(Tensor([1.0, 9.0, 4.0]), 2)]
    [[9.0, 4.0], [1, 2]]
    """
    return first_in_order(input, check.integer("k", k, minimum=0), -1 if dim is None else dim, largest, dtypes.int32)


class TopK(Primitive):
    """The k largest values of the last axis, and their positions. A call takes the tensor and k.

    They always come largest first, whatever `sorted` says.

    >>> values, positions = ops.TopK()(Tensor([10, 30, 20]), 2)
    >>> values.tolist(), positions.tolist()
    ([30, 20], [1, 2])
    """

    def __init__(self, sorted: bool = True) -> None:
        self.sorted = sorted

    def __call__(self, input_x: Tensor, k: int) -> tuple[Tensor, Tensor]:
        return topk(input_x, k)


def top_k(input_x: Tensor, k: int, sorted: bool = True) -> tuple[Tensor, Tensor]:
    """`topk` along the last axis."""
    return topk(input_x, k)


@fused
def kthvalue(input: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    """The k-th smallest value along an axis, counting from 1, and its int64 position.

    >>> [part.item() for part in Tensor([30, 10, 20]).kthvalue(2)]
    [20, 2]
    """
    x, k = as_tensor(input), check.integer("k", k, minimum=1)
    values, positions = first_in_order(x, k, dim, False, dtypes.int64)
    if not x.ndim:
        return values, positions
    last = (*[slice(None)] * check.axis(dim, x.ndim), slice(k - 1, k) if keepdim else k - 1)
    return values[last], positions[last]


class NthElement(Primitive):
    """The value that would have position `n` if the last axis were sorted, with `reverse` from the largest down.

    >>> ops.NthElement()(Tensor([[30, 10, 20]]), 1).tolist()
    [20]
    """

    def __init__(self, reverse: bool = False) -> None:
        self.reverse = check.flag("reverse", reverse)

    def __call__(self, input: Tensor, n: int | Tensor) -> Tensor:
        count = check.integer("n", n, minimum=0) + 1
        return first_in_order(input, count, -1, self.reverse, dtypes.int32)[0][..., -1]


@fused
def intopk(x1: Tensor, x2: Tensor, k: int) -> Tensor:
    """For each row of scores `x1`, whether fewer than k beat that of its label in `x2`. So ties count as within.

    It is False for a label outside the classes, and for one whose score is not finite.

    >>> ops.intopk(Tensor([[0.1, 0.7, 0.2], [0.1, 0.7, 0.2]]), Tensor([2, 0]), 2).tolist()
    [True, False]
    """
    scores, labels = as_tensor(x1), as_index(as_tensor(x2))
    if scores.ndim != 2 or labels.shape != scores.shape[:1]:
        raise check.error(ValueError, f"shapes {scores.shape} and {labels.shape} must be (batch, classes), (batch,).")
    is_class = (labels >= 0) & (labels < scores.shape[1])
    own = take_along(scores, 1, E.where(is_class, labels, 0)[:, None])
    return is_class & isfinite(own[:, 0]) & ((scores > own).sum(1) < check.integer("k", k))


class InTopK(Primitive, calls=intopk):
    def __init__(self, k: int) -> None:
        self.k = k

    def __call__(self, x1: Tensor, x2: Tensor) -> Tensor:
        return intopk(x1, x2, self.k)
