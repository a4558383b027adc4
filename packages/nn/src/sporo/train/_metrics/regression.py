"""Metrics of real values."""

from __future__ import annotations

from typing import Any

import numpy as np

from sporo.train._metrics.base import Mean, rearrange_inputs


class _Error(Mean):
    power: int
    _higher_is_better = False

    @rearrange_inputs
    def update(self, *inputs: Any) -> None:
        predicted, target = map(np.atleast_1d, self._pair(inputs))
        if predicted.size != target.size:
            raise ValueError(f"{type(self).__name__}: shapes {predicted.shape} and {target.shape} differ in size.")
        if predicted.squeeze().shape != target.squeeze().shape and min(predicted.ndim, target.ndim) > 1:
            raise ValueError(f"{type(self).__name__}: shapes {predicted.shape} and {target.shape} do not pair up.")
        errors = np.abs(predicted.astype(np.float64) - target.reshape(predicted.shape))
        self._add((errors**self.power).sum(), len(predicted if predicted.ndim > target.ndim else target))


class MAE(_Error):
    """The absolute error, summed within an example and averaged over examples.

    >>> train.MAE()(Tensor([1.0, 2.0]), Tensor([2.0, 5.0]))
    2.0
    """

    power = 1


class MSE(_Error):
    """The squared error between predictions and labels, summed within each example and averaged over the examples.

    So with several outputs for an example, it is that many times `nn.MSELoss`, which averages over all elements.

    >>> train.MSE()(Tensor([1.0, 2.0]), Tensor([2.0, 5.0]))
    5.0
    """

    power = 2
