"""Scores of a network's outputs, gathered over batches in NumPy."""

from sporo.train._metrics.base import Metric, rearrange_inputs
from sporo.train._metrics.classification import (
    F1,
    Accuracy,
    ConfusionMatrix,
    Fbeta,
    Perplexity,
    Precision,
    Recall,
    Top1CategoricalAccuracy,
    Top5CategoricalAccuracy,
    TopKCategoricalAccuracy,
)
from sporo.train._metrics.registry import get_metric_fn, get_metrics, names
from sporo.train._metrics.regression import MAE, MSE, Loss

__all__ = [
    "F1", "MAE", "MSE", "Accuracy", "ConfusionMatrix", "Fbeta", "Loss", "Metric", "Perplexity", "Precision", "Recall",
    "Top1CategoricalAccuracy", "Top5CategoricalAccuracy", "TopKCategoricalAccuracy", "get_metric_fn", "get_metrics",
    "names", "rearrange_inputs",
]  # fmt: skip
