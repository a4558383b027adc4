"""Metrics by name."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from sporo._core.extension import check
from sporo.train._metrics import classification, curves, likeness, loss, rates, regression, segmentation
from sporo.train._metrics.base import Metric

_BY_NAME: dict[str, Callable[..., Any]] = {
    "F1": classification.F1,
    "acc": classification.Accuracy,
    "accuracy": classification.Accuracy,
    "auc": lambda *args, **kwargs: curves.auc(*args, **kwargs) if args or kwargs else curves.AreaUnderROC(),
    "bleu_score": likeness.BleuScore,
    "confusion_matrix": classification.ConfusionMatrix,
    "confusion_matrix_metric": rates.ConfusionMatrixMetric,
    "cosine_similarity": likeness.CosineSimilarity,
    "dice": segmentation.Dice,
    "hausdorff_distance": segmentation.HausdorffDistance,
    "loss": loss.Loss,
    "mae": regression.MAE,
    "mean_surface_distance": segmentation.MeanSurfaceDistance,
    "mse": regression.MSE,
    "occlusion_sensitivity": likeness.OcclusionSensitivity,
    "perplexity": classification.Perplexity,
    "precision": classification.Precision,
    "recall": classification.Recall,
    "roc": curves.ROC,
    "root_mean_square_distance": segmentation.RootMeanSquareDistance,
    "top_1_accuracy": classification.Top1CategoricalAccuracy,
    "top_5_accuracy": classification.Top5CategoricalAccuracy,
    "topk": classification.TopKCategoricalAccuracy,
}


def names() -> list[str]:
    """The names that `get_metric_fn` and `Model(metrics=)` know."""
    return list(_BY_NAME)


def get_metric_fn(name: str, *args: Any, **kwargs: Any) -> Metric:
    """Make the metric of this name. "auc" is the area under the ROC curve, or with arguments the result of `auc`."""
    return _BY_NAME[check.choice("a metric's name", name, _BY_NAME)](*args, **kwargs)


def get_metrics(metrics: Any) -> dict[str, Metric]:
    """A dict of metrics, from such a dict or from a set or a list of names."""
    if isinstance(metrics, Mapping):
        for name, metric in metrics.items():
            if not isinstance(metric, Metric):
                raise TypeError(f"metrics: {name!r} must be a metric such as Accuracy(), not {metric!r}.")
        return dict(metrics)
    if not isinstance(metrics, set | list | tuple | None) or not all(isinstance(name, str) for name in metrics or ()):
        raise TypeError(f'metrics must be like {{"acc"}} or {{"acc": Accuracy()}}, not {metrics!r}.')
    return {name: get_metric_fn(name) for name in (sorted(metrics) if isinstance(metrics, set) else metrics or ())}
