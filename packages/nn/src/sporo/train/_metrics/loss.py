"""The loss of a whole evaluation, from those of its batches."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from sporo import nn
from sporo._core.extension import is_built_in
from sporo.common import Tensor
from sporo.train._metrics.base import Mean, rearrange_inputs
from sporo.train._metrics.terms import OwnLoss


class Loss(Mean):
    """A metric for the loss itself. By itself, it is the mean of the losses that `update` is given.

    In a `Model`, where its name is "loss", it is the loss that all the data would have as one batch, so it does not
    depend on the batch size. That holds for a loss of your own too, if it adds up means and sums. Any other is taken
    for a mean over the rows of its batch.

    >>> metric = train.Loss()
    >>> for loss in (1.0, 3.0):
    ...     metric.update(Tensor(loss))
    >>> metric.eval()
    2.0
    """

    _higher_is_better = False

    def clear(self) -> None:
        super().clear()
        self._function: Any = None
        self._own: OwnLoss | None = None

    def _follow(self, function: Any) -> None:
        """The losses to come are `function(output, label)`."""
        if not (isinstance(function, nn.LossBase) and is_built_in(function)):
            self._own = OwnLoss(function)

    @rearrange_inputs
    def update(self, *inputs: Any) -> None:
        if len(inputs) != 1:
            raise ValueError(f"Loss: update takes the loss alone, not {len(inputs)} values.")
        losses = self._convert_data(inputs[0])
        self._add(losses.sum(dtype=np.float64), losses.size)

    def _add_batch(self, loss: Any, rows: int, function: Any = None, output: Any = None, label: Any = None) -> None:
        """Add the `loss` that `function` gave for `output` and `label`, by as much as it had to divide by."""
        losses, self._function = self._convert_data(loss).astype(np.float64), function
        if self._own is not None and not losses.ndim:
            self._own.add((output, label), rows)
        if type(function) is nn.DiceLoss:
            found, true = (self._convert_data(each).astype(np.float64).ravel() for each in (output, label))
            self._add(2 * found @ true, found @ found + true @ true)
        elif losses.size != 1:
            self._add(losses.sum(), losses.size)
        elif self._is_summed:
            self._add(losses.item(), 1)
        elif divisor := self._divisor(rows, function, output, label):
            mean = losses.item() ** 2 if type(function) is nn.RMSELoss else losses.item()
            self._add(mean * divisor, divisor)

    @property
    def _is_summed(self) -> bool:
        return getattr(self._function, "reduction", None) == "sum"

    def _divisor(self, rows: int, function: Any, output: Any, label: Any) -> float:
        is_by_element = isinstance(function, nn.LossBase) and function.reduction == "mean"
        if not is_by_element or isinstance(function, nn.FocalLoss) or not isinstance(output, Tensor):
            return rows
        if not isinstance(function, nn.CrossEntropyLoss | nn.NLLLoss) or getattr(label, "shape", None) == output.shape:
            return output.size
        classes = self._convert_data(label).astype(np.int64)
        counted = classes[classes != function.ignore_index]
        return len(counted) if function.weight is None else self._convert_data(function.weight)[counted].sum()

    def eval(self) -> float:
        if self._own is not None and (whole := self._own.result()) is not None:
            return whole
        if type(self._function) is nn.DiceLoss:
            return 1 - (self._total and self._total / (self._count + self._function.smooth))
        if self._is_summed or (self._function is not None and not self._count):  # every label may be ignored
            return self._total
        return math.sqrt(super().eval()) if type(self._function) is nn.RMSELoss else super().eval()
