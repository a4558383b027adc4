"""What only a SummaryRecord takes: text, precision-recall curves, confusion matrices and embeddings."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from sporo import Tensor
from sporo_insight._events.items import PLUGIN, Array, Confusion, Embedding, Item, Kind
from sporo_insight.collect._values import check_summary, copied

THRESHOLDS = 1001
MOST_CLASSES = 4096
MOST_VALUES = 1 << 28  # an event holds less than 2 GiB


class _Unfit(ValueError):
    """What is wrong with a value, as the end of a sentence about it."""


def sample_item(kind: Kind, name: str, value: Any) -> Item:
    check_summary("add_value", kind, name, (), None)
    if name.startswith(f"{PLUGIN}/"):
        raise ValueError(f"add_value: names that start with {PLUGIN}/ are kept for the dashboard's own use.")
    try:
        return Item(kind, name, SAMPLES[kind](value))
    except (_Unfit, TypeError) as error:
        kind_of_error = TypeError if isinstance(error, TypeError) else ValueError
        raise kind_of_error(f"add_value: the {kind} {name!r} {error}.") from None


def _parts(value: Any, counts: tuple[int, ...], form: str) -> list[Any]:
    """The items of a tuple, with None for those that it leaves out. Anything else is a tuple of one."""
    parts = value if isinstance(value, tuple) else (value,)
    if len(parts) not in counts:
        raise TypeError(f"must be {form}")
    return [*parts, *[None] * (max(counts) - len(parts))]


def _numbers(value: Any, what: str) -> Array:
    try:
        array = copied(value)
    except ValueError:
        raise _Unfit(f"needs {what} in rows of one length") from None
    if array.dtype.kind not in "biuf":
        raise TypeError(f"needs numbers as its {what}, not {array.dtype.name}")
    return array


def _names(given: Any) -> list[str]:
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise TypeError(f"needs a list of names, not {type(given).__name__}")
    items = given.tolist() if isinstance(given, Tensor | np.ndarray) else given
    return [str(each.tolist() if isinstance(each, Tensor) else each) for each in items]


def _paired(labels: Any, others: Any, what: str) -> tuple[Array, Array]:
    first, second = _numbers(labels, "labels"), _numbers(others, what)
    if first.squeeze().shape != second.squeeze().shape or not first.size:
        raise _Unfit(f"needs labels and {what} of one shape, and some of them, not {first.shape} and {second.shape}")
    return first.ravel(), second.ravel()


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError(f"must be a string, not {type(value).__name__}")
    return value


def _pr_curve(value: Any) -> Array:
    first, second = _parts(value, (2,), "a tuple (labels, probabilities)")
    labels, scores = _paired(first, second, "probabilities")
    if not np.isin(labels, (0, 1)).all():
        raise _Unfit("needs labels of 0 and 1; for one class of several, pass `labels == number`")
    if not ((scores >= 0) & (scores <= 1)).all():
        raise _Unfit("needs probabilities from 0 to 1; apply a sigmoid or a softmax to logits")
    thresholds = (np.arange(THRESHOLDS) / (THRESHOLDS - 1)).astype(np.float32)
    reached = thresholds.searchsorted(scores.astype(np.float32), "right") - 1
    hits, alarms = (np.bincount(reached[labels == each], minlength=THRESHOLDS)[::-1].cumsum()[::-1] for each in (1, 0))
    precision, recall = hits / np.maximum(hits + alarms, 1), hits / max(hits[0], 1)
    return np.array([hits, alarms, alarms[0] - alarms, hits[0] - hits, precision, recall], np.float32)


def _confusion_matrix(value: Any) -> Confusion:
    form = "a square matrix, or a tuple (labels, predictions) or (labels, predictions, class names)"
    first, second, given_names = _parts(value, (1, 2, 3), form)
    if second is None:
        counts = _numbers(first, "counts")
        if counts.ndim != 2 or len(counts) != counts.shape[1] or not counts.size:
            raise _Unfit(f"must be {form}, but has shape {counts.shape}")
        return Confusion(counts, _names(range(len(counts))))
    classes = np.array(_paired(first, second, "predicted classes"), np.float64)
    names = None if given_names is None else _names(given_names)
    limit = min(MOST_CLASSES, MOST_CLASSES if names is None else len(names))
    is_class = (classes >= 0) & (classes < limit) & (classes == classes.round())
    if not is_class.all():
        raise _Unfit(f"needs whole class numbers from 0 to {limit - 1}, not {classes[~is_class][0]:g}")
    if len(names := names or _names(range(int(classes.max()) + 1))) > MOST_CLASSES:
        raise _Unfit(f"may have {MOST_CLASSES} classes, not {len(names)}")
    true, predicted = classes.astype(np.int64)
    counts = np.bincount(true * len(names) + predicted, minlength=len(names) ** 2)
    return Confusion(counts.reshape(len(names), -1), names)


def _embedding(value: Any) -> Embedding:
    given, labels = _parts(value, (1, 2), "a matrix, or a tuple (matrix, labels)")
    vectors = _numbers(given, "vectors")
    if vectors.ndim != 2 or not 0 < vectors.size <= MOST_VALUES:
        raise _Unfit(f"needs a row for each vector and from 1 to {MOST_VALUES:,} values, not shape {vectors.shape}")
    columns = {} if labels is None else {"label": _names(labels)}
    if columns and len(columns["label"]) != len(vectors):
        raise _Unfit(f"has {len(vectors):,} vectors, but {len(columns['label']):,} labels")
    return Embedding(vectors.astype(np.float32, copy=False), columns)


SAMPLES: dict[Kind, Callable[[Any], Any]] = {
    "text": _text,
    "pr_curve": _pr_curve,
    "confusion_matrix": _confusion_matrix,
    "embedding": _embedding,
}
