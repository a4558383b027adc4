"""Layers that turn ids into vectors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from sporo import ops
from sporo._core.extension import CheckLabels, as_index, check
from sporo.common import Tensor, Type, float32
from sporo.nn._cell import Cell
from sporo.nn._layers.normalization import clipped
from sporo.nn._layers.weights import new_parameter
from sporo.ops._extension import check_same_shapes

__all__ = ["Embedding", "EmbeddingLookup", "MultiFieldEmbeddingLookup", "OneHot"]


class Embedding(Cell):
    """Look up a learned vector for each id: from integer ids of any shape to (..., embedding_size).

    `embedding_table` is a Tensor or an initializer for the table of (vocab_size, embedding_size). An id outside the
    table is an IndexError. The row `padding_idx` starts at zero, but is trained like the others. `use_one_hot` has no
    effect.

    >>> nn.Embedding(2, 2, embedding_table=Tensor([[1.0, 2.0], [3.0, 4.0]]))(Tensor([1, 0, 1])).tolist()
    [[3.0, 4.0], [1.0, 2.0], [3.0, 4.0]]
    """

    _matrix_key = "embedding_table"

    def __init__(
        self,
        vocab_size: int,
        embedding_size: int,
        use_one_hot: bool = False,
        embedding_table: Any = "normal",
        dtype: Type = float32,
        padding_idx: int | None = None,
    ) -> None:
        super().__init__()
        self.vocab_size = check.integer("vocab_size", vocab_size, minimum=1)
        self.embedding_size = check.integer("embedding_size", embedding_size, minimum=1)
        self.use_one_hot, self.dtype, self.padding_idx = check.flag("use_one_hot", use_one_hot), dtype, padding_idx
        shape = (self.vocab_size, self.embedding_size)
        self.embedding_table = new_parameter("embedding_table", embedding_table, shape, dtype)
        if padding_idx is not None:
            self.embedding_table[checked_row(padding_idx, self.vocab_size)] = 0

    def construct(self, ids: Tensor) -> Tensor:
        return ops.embedding(ids, self.embedding_table)

    def extend_repr(self) -> str:
        names = ("vocab_size", "embedding_size", "use_one_hot", "embedding_table", "dtype", "padding_idx")
        return ", ".join(f"{name}={getattr(self, name)}" for name in names)


def checked_row(padding_idx: int, rows: int) -> int:
    if not -rows <= check.integer("padding_idx", padding_idx) < rows:
        raise check.error(ValueError, f"padding_idx {padding_idx} is outside a table of {rows} rows.")
    return int(padding_idx) % rows


class EmbeddingLookup(Cell):
    """Look up a learned vector for each id: from integer ids of any shape to (..., embedding_size).

    `param_init` is a Tensor or an initializer for the table of (vocab_size, embedding_size). A vector that is longer
    than `max_norm` is scaled down to that as it is read. With `target="CPU"` an id outside the table gives zeros, and
    with "DEVICE" it is an IndexError.

    `sparse`, `slice_mode` and `manual_shapes` have no effect: gradients are dense, and the table is not sliced.

    >>> nn.EmbeddingLookup(2, 2, Tensor([[1.0, 2.0], [3.0, 4.0]]))(Tensor([1, 7])).tolist()
    [[3.0, 4.0], [0.0, 0.0]]
    """

    BATCH_SLICE, FIELD_SLICE = "batch_slice", "field_slice"
    TABLE_ROW_SLICE, TABLE_COLUMN_SLICE = "table_row_slice", "table_column_slice"
    _matrix_key = "embedding_table"

    def __init__(
        self,
        vocab_size: int,
        embedding_size: int,
        param_init: Any = "normal",
        target: str = "CPU",
        slice_mode: str = "batch_slice",
        manual_shapes: Sequence[int] | None = None,
        max_norm: float | None = None,
        sparse: bool = True,
        dtype: Type = float32,
    ) -> None:
        super().__init__()
        self.vocab_size = check.integer("vocab_size", vocab_size, minimum=1)
        self.embedding_size = check.integer("embedding_size", embedding_size, minimum=1)
        self.target, self.sparse = check.choice("target", target, ("CPU", "DEVICE")), check.flag("sparse", sparse)
        modes = (self.BATCH_SLICE, self.FIELD_SLICE, self.TABLE_ROW_SLICE, self.TABLE_COLUMN_SLICE)
        self.slice_mode, self.manual_shapes = check.choice("slice_mode", slice_mode, modes), manual_shapes
        self.max_norm = None if max_norm is None else check.number("max_norm", max_norm, low=0)
        shape = (self.vocab_size, self.embedding_size)
        self.embedding_table = new_parameter("embedding_table", param_init, shape, dtype)

    def construct(self, indices: Tensor) -> Tensor:
        if self.target == "CPU":
            is_known = (as_index(indices) >= 0) & (as_index(indices) < self.vocab_size)
            vectors = ops.embedding(ops.where(is_known, indices, 0), self.embedding_table)
            vectors = ops.where(is_known.unsqueeze(-1), vectors, 0)
        else:
            vectors = ops.embedding(indices, self.embedding_table)
        return vectors if self.max_norm is None else clipped(vectors, self.max_norm, -1)


class MultiFieldEmbeddingLookup(EmbeddingLookup):
    """Look up weighted vectors for ids, and pool those of each field into (batch, field_size, embedding_size).

    A call takes three tensors of shape (batch, length): the ids, their weights, and the number of the field of each.
    `operator` is "SUM", "MAX", or "MEAN", which divides by the sum of the weights. An id of weight 0 is padding, and a
    field with no ids gives zeros. `feature_num_list` has no effect, and the other arguments are those of
    `EmbeddingLookup`.

    >>> lookup = nn.MultiFieldEmbeddingLookup(3, 1, field_size=2, param_init=Tensor([[1.0], [10.0], [100.0]]))
    >>> lookup(Tensor([[0, 1, 2]]), Tensor([[1.0, 2.0, 0.5]]), Tensor([[0, 0, 1]])).tolist()
    [[[21.0], [50.0]]]
    """

    OPERATOR_SUM, OPERATOR_MEAN, OPERATOR_MAX = "SUM", "MEAN", "MAX"

    def __init__(
        self,
        vocab_size: int,
        embedding_size: int,
        field_size: int,
        param_init: Any = "normal",
        target: str = "CPU",
        slice_mode: str = "batch_slice",
        feature_num_list: Sequence[int] | None = None,
        max_norm: float | None = None,
        sparse: bool = True,
        operator: str = "SUM",
        dtype: Type = float32,
    ) -> None:
        placement = (target, slice_mode, feature_num_list)
        super().__init__(vocab_size, embedding_size, param_init, *placement, max_norm, sparse, dtype)
        self.field_size = check.integer("field_size", field_size, minimum=1)
        self.operator = check.choice("operator", operator, ("SUM", "MEAN", "MAX"))

    def construct(self, input_indices: Tensor, input_values: Tensor, field_ids: Tensor) -> Tensor:  # type: ignore[override]
        check_same_shapes(input_indices=input_indices, input_values=input_values, field_ids=field_ids)
        if input_indices.ndim != 2:
            raise check.error(ValueError, f"the inputs have shape {input_indices.shape}, but need (batch, length).")
        vectors = super().construct(input_indices)
        fields = CheckLabels(self.field_size)(as_index(field_ids))
        belongs = fields.unsqueeze(1) == ops.arange(self.field_size).unsqueeze(1)  # (batch, fields, length)
        weights = ops.where(belongs, input_values.astype(vectors.dtype).unsqueeze(1), 0)
        if self.operator == "SUM":
            return ops.matmul(weights, vectors)
        if self.operator == "MEAN":
            total = weights.sum(-1, keepdims=True)
            return ops.where(total == 0, 0, ops.matmul(weights, vectors) / ops.where(total == 0, 1, total))
        is_used = (weights != 0).unsqueeze(-1)
        best = ops.amax(ops.where(is_used, weights.unsqueeze(-1) * vectors.unsqueeze(1), -math.inf), 2)
        return ops.where(is_used.any(2), best, 0)


class OneHot(Cell):
    """Turn each index into a vector of `depth` values, with `on_value` at that index and `off_value` elsewhere.

    `axis` says where the new axis goes. An index outside [0, depth) gives a vector of `off_value` alone.

    >>> nn.OneHot(depth=3)(Tensor([2, -1])).tolist()
    [[0.0, 0.0, 1.0], [0.0, 0.0, 0.0]]
    """

    def __init__(
        self, axis: int = -1, depth: int = 1, on_value: float = 1.0, off_value: float = 0.0, dtype: Type = float32
    ) -> None:
        super().__init__()
        self.axis, self.depth = check.integer("axis", axis), check.integer("depth", depth, minimum=0)
        self.on_value, self.off_value, self.dtype = on_value, off_value, dtype

    def construct(self, indices: Tensor) -> Tensor:
        on, off = ops.cast(self.on_value, self.dtype), ops.cast(self.off_value, self.dtype)
        return ops.one_hot(indices, self.depth, on, off, self.axis)
