"""The sparse form that MindSpore gives some gradients. Ours are dense, but optimizers written for it name this."""

from __future__ import annotations

from collections.abc import Sequence

from sporo._core.base import check
from sporo.common._tensor.tensor import Tensor


class RowTensor:
    """Some rows of a tensor of `shape`: `values[i]` is row `indices[i]`."""

    def __init__(self, indices: Tensor, values: Tensor, shape: Sequence[int]) -> None:
        self.indices, self.values, self.dense_shape = indices, values, check.shape(shape)
        if indices.ndim != 1 or values.shape != indices.shape + self.dense_shape[1:]:
            found = f"indices of shape {indices.shape} and values of shape {values.shape}"
            raise check.error(ValueError, f"{found} are not rows of shape {self.dense_shape}.")
