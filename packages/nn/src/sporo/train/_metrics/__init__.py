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
from sporo.train._metrics.curves import ROC, auc
from sporo.train._metrics.likeness import BleuScore, CosineSimilarity, OcclusionSensitivity
from sporo.train._metrics.loss import Loss
from sporo.train._metrics.rates import ConfusionMatrixMetric
from sporo.train._metrics.registry import get_metric_fn, get_metrics, names
from sporo.train._metrics.regression import MAE, MSE
from sporo.train._metrics.segmentation import Dice, HausdorffDistance, MeanSurfaceDistance, RootMeanSquareDistance

__all__ = [
    "F1", "MAE", "MSE", "ROC", "Accuracy", "BleuScore", "ConfusionMatrix", "ConfusionMatrixMetric", "CosineSimilarity",
    "Dice", "Fbeta", "HausdorffDistance", "Loss", "MeanSurfaceDistance", "Metric", "OcclusionSensitivity", "Perplexity",
    "Precision", "Recall", "RootMeanSquareDistance", "Top1CategoricalAccuracy", "Top5CategoricalAccuracy",
    "TopKCategoricalAccuracy", "auc", "get_metric_fn", "get_metrics", "names", "rearrange_inputs",
]  # fmt: skip
