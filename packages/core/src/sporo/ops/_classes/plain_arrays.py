"""The less common operator classes on whole tensors that are simply a function of `ops`."""

from __future__ import annotations

from sporo.ops import _creation, _diagonals, _gather, _joining, _linalg, _products, _scatter, _shape, _state
from sporo.ops._primitive import Primitive

__all__ = [
    "Dense", "Diag", "GatherV2", "Geqrf", "Ger", "IndexFill", "LinSpace", "LogMatrixDeterminant", "LuSolve",
    "MaskedSelect", "MatrixDeterminant", "NonZero", "Orgqr", "Rank", "ScalarToArray", "ScalarToTensor", "StopGradient",
    "TensorScatterAdd", "Trace", "TransposeExtView", "TransposeView", "TupleToArray", "Unique", "UnsortedSegmentSum",
    "UpdateState",
]  # fmt: skip


class Dense(Primitive):
    """Calls `ops.dense`."""

    __call__ = staticmethod(_products.dense)


class Diag(Primitive):
    """Calls `ops.diag`."""

    __call__ = staticmethod(_joining.diag)


class GatherV2(Primitive):
    """Calls `ops.gather`."""

    __call__ = staticmethod(_gather.gather)


class Geqrf(Primitive):
    """Calls `ops.geqrf`."""

    __call__ = staticmethod(_linalg.geqrf)


class Ger(Primitive):
    """Calls `ops.outer`."""

    __call__ = staticmethod(_products.outer)


class IndexFill(Primitive):
    """Calls `ops.index_fill`."""

    __call__ = staticmethod(_scatter.index_fill)


class LinSpace(Primitive):
    """Calls `ops.linspace`."""

    __call__ = staticmethod(_creation.linspace)


class LogMatrixDeterminant(Primitive):
    """Calls `ops.slogdet`."""

    __call__ = staticmethod(_linalg.slogdet)


class LuSolve(Primitive):
    """Calls `ops.lu_solve`."""

    __call__ = staticmethod(_linalg.lu_solve)


class MaskedSelect(Primitive):
    """Calls `ops.masked_select`."""

    __call__ = staticmethod(_gather.masked_select)


class MatrixDeterminant(Primitive):
    """Calls `ops.det`."""

    __call__ = staticmethod(_linalg.det)


class NonZero(Primitive):
    """Calls `ops.nonzero`."""

    __call__ = staticmethod(_gather.nonzero)


class Orgqr(Primitive):
    """Calls `ops.orgqr`."""

    __call__ = staticmethod(_linalg.orgqr)


class Rank(Primitive):
    """Calls `ops.rank`."""

    __call__ = staticmethod(_shape.rank)


class ScalarToArray(Primitive):
    """Calls `ops.scalar_to_tensor`."""

    __call__ = staticmethod(_creation.scalar_to_tensor)


class ScalarToTensor(Primitive):
    """Calls `ops.scalar_to_tensor`."""

    __call__ = staticmethod(_creation.scalar_to_tensor)


class StopGradient(Primitive):
    """Calls `ops.stop_gradient`."""

    __call__ = staticmethod(_state.stop_gradient)


class TensorScatterAdd(Primitive):
    """Calls `ops.tensor_scatter_add`."""

    __call__ = staticmethod(_gather.tensor_scatter_add)


class Trace(Primitive):
    """Calls `ops.trace`."""

    __call__ = staticmethod(_diagonals.trace)


class TransposeExtView(Primitive):
    """Calls `ops.swapaxes`."""

    __call__ = staticmethod(_shape.swapaxes)


class TransposeView(Primitive):
    """Calls `ops.transpose`."""

    __call__ = staticmethod(_shape.transpose)


class TupleToArray(Primitive):
    """Calls `ops.tuple_to_array`."""

    __call__ = staticmethod(_creation.tuple_to_array)


class Unique(Primitive):
    """Calls `ops.unique`."""

    __call__ = staticmethod(_gather.unique)


class UnsortedSegmentSum(Primitive):
    """Calls `ops.unsorted_segment_sum`."""

    __call__ = staticmethod(_scatter.unsorted_segment_sum)


class UpdateState(Primitive):
    """Calls `ops.depend`."""

    __call__ = staticmethod(_state.depend)
