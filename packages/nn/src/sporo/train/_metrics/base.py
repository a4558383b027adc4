"""The bases of the metrics."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from sporo._core.extension import dtypes
from sporo.common import Tensor


class Metric(ABC):
    """The base class of the metrics, which score a network over many batches.

    A subclass defines three methods: `clear` forgets all batches, `update` adds one, and `eval` returns the score so
    far. A Model calls `update` with the network's output and the label. Calling the metric itself scores one batch
    alone.

    >>> class WorstError(train.Metric):
    ...     def clear(self):
    ...         self.worst = 0.0
    ...     def update(self, *inputs):
    ...         output, label = inputs
    ...         self.worst = max(self.worst, abs(output - label).max().item())
    ...     def eval(self):
    ...         return self.worst
    >>> model = ms.Model(nn.Identity(), nn.L1Loss(), metrics={"worst": WorstError()})
    >>> model.eval([(Tensor([1.0, 5.0]), Tensor([2.0, 2.0]))])
    {'worst': 3.0}
    """

    _indexes: list[int] | None = None
    _higher_is_better: bool | None = None
    _gets_logits: bool | None = None  # for one score a sample; a Model knows it from its loss

    @abstractmethod
    def clear(self) -> None:
        """Forget all batches."""

    @abstractmethod
    def update(self, *inputs: Any) -> None:
        """Add a batch, most often as (prediction, label)."""

    @abstractmethod
    def eval(self) -> Any:
        """The score of the batches since `clear`."""

    def __call__(self, *inputs: Any) -> Any:
        """The score of one batch alone."""
        self.clear()
        self.update(*inputs)
        return self.eval()

    @property
    def indexes(self) -> list[int] | None:
        """What `set_indexes` was given."""
        return self._indexes

    def set_indexes(self, indexes: list[int]) -> Self:
        """Choose which of its arguments `update` uses, and in what order."""
        if not isinstance(indexes, list) or not all(isinstance(index, int) for index in indexes):
            raise ValueError(f"set_indexes: indexes must be a list of ints, not {indexes!r}.")
        self._indexes = indexes
        return self

    def _convert_data(self, data: Any) -> np.ndarray:
        if isinstance(data, Tensor):
            return (data.float() if data.dtype is dtypes.bfloat16 else data).asnumpy()
        if not isinstance(data, list | np.ndarray | np.generic | int | float):
            raise TypeError(f"{type(self).__name__}: expected a Tensor, an array or a list, not {type(data).__name__}.")
        return np.asarray(data)

    def _pair(self, inputs: tuple[Any, ...]) -> tuple[np.ndarray, np.ndarray]:
        if len(inputs) != 2:
            raise ValueError(f"{type(self).__name__}: update takes a prediction and a label, not {len(inputs)} values.")
        return self._convert_data(inputs[0]), self._convert_data(inputs[1])

    def _scores_and_labels(self, inputs: tuple[Any, ...]) -> tuple[np.ndarray, np.ndarray]:
        scores, labels = self._pair(inputs)
        if np.isnan(scores).any():
            raise ValueError(f"{type(self).__name__}: a score is NaN, so no class is the likeliest.")
        return scores, labels

    def _require_data(self, amount: float) -> None:
        if not amount:
            raise RuntimeError(f"{type(self).__name__}: there is nothing to score; call update before eval.")


def rearrange_inputs(func: Callable[..., Any]) -> Callable[..., Any]:
    """Decorate a metric's `update`, so that it follows `set_indexes`."""

    @functools.wraps(func)
    def update(self: Any, *inputs: Any) -> Any:
        return func(self, *([inputs[index] for index in self.indexes] if self.indexes else inputs))

    return update


class Mean(Metric):
    """A sum over a count."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self._total, self._count = 0.0, 0.0

    def _add(self, total: Any, count: Any) -> None:
        self._total += float(total)
        self._count += float(count)

    def eval(self) -> float:
        self._require_data(self._count)
        return self._total / self._count
