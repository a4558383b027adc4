"""Metrics of real values."""

from __future__ import annotations

from typing import Any

import numpy as np

from sporo.train._metrics.base import Mean, rearrange_inputs


class Loss(Mean):
    """The mean over batches of each batch's mean loss."""

    @rearrange_inputs
    def update(self, *inputs: Any) -> None:
        if len(inputs) != 1:
            raise ValueError(f"Loss: update takes the loss alone, not {len(inputs)} values.")
        self._add(self._convert_data(inputs[0]).mean(dtype=np.float64), 1)


class _Error(Mean):
    power: int

    @rearrange_inputs
    def update(self, *inputs: Any) -> None:
        predicted, target = map(np.atleast_1d, self._pair(inputs))
        if predicted.size != target.size:
            raise ValueError(f"{type(self).__name__}: shapes {predicted.shape} and {target.shape} differ in size.")
        errors = np.abs(predicted.astype(np.float64) - target.reshape(predicted.shape))
        self._add((errors**self.power).sum(), len(target))


class MAE(_Error):
    """The absolute error, summed within an example and averaged over examples.

    >>> train.MAE()(Tensor([1.0, 2.0]), Tensor([2.0, 5.0]))
    2.0
    """

    power = 1


class MSE(_Error):
    """The squared error, summed within an example and averaged over examples."""

    power = 2
