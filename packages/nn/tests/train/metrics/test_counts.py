"""Metrics against counts made one example at a time."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from training_tools import close

import sporo as ms
from sporo import Tensor, train


@settings(max_examples=30, deadline=None, derandomize=True)
@given(seed=st.integers(0, 999), size=st.integers(2, 20), classes=st.integers(2, 7), one_hot=st.booleans())
def test_class_metrics_over_two_batches(seed, size, classes, one_hot):
    rng = np.random.default_rng(seed)
    scores, labels = rng.random((size, classes)), rng.integers(0, classes, size)
    targets = np.eye(classes)[labels] if one_hot else labels
    table = np.zeros((classes, classes))
    for row, label in zip(scores, labels, strict=True):
        table[label, row.argmax()] += 1
    ranks = np.array([(row > row[label]).sum() for row, label in zip(scores, labels, strict=True)])
    precision, recall = (np.diag(table) / np.maximum(table.sum(axis), 1) for axis in (0, 1))
    cases = [
        (train.Accuracy(), np.trace(table) / size),
        (train.Top1CategoricalAccuracy(), (ranks < 1).mean()),
        (train.Top5CategoricalAccuracy(), (ranks < 5).mean()),
        (train.Precision(), precision),
        (train.Recall(), recall),
        (train.F1(), 2 * precision * recall / (precision + recall + 1e-30)),
        (train.Fbeta(2), 5 * precision * recall / (4 * precision + recall + 1e-30)),
    ]
    if not one_hot:
        cases += [
            (train.ConfusionMatrix(classes), table),
            (train.ConfusionMatrix(classes, "target"), table / np.maximum(table.sum(1, keepdims=True), 1)),
            (train.Perplexity(), np.prod(scores[np.arange(size), labels]) ** (-1 / size)),
        ]
    for metric, want in cases:
        metric.update(Tensor(scores[:1]), Tensor(targets[:1]))
        metric.update(scores[1:], targets[1:].tolist())
        close(metric.eval(), want)


SETS = [[1, 0, 1], [0, 1, 0]], [[1, 0, 1], [1, 1, 0]]


@pytest.mark.parametrize(
    ("metric", "inputs", "want"),
    [
        (train.Accuracy("multilabel"), SETS, 0.5),
        (train.Precision("multilabel"), SETS, [1, 1]),
        (train.Recall("multilabel"), SETS, [1, 0.5]),
        (train.Accuracy(), ([[[1, 0, 0], [0, 1, 1]]], [[0, 1, 0]]), 2 / 3),  # a class for each pixel
        (train.Accuracy(), (Tensor([[0, 1], [0, 1]], ms.bfloat16), [[1], [0]]), 0.5),
        (train.Accuracy().set_indexes([2, 0]), ([1], None, [[0, 1]]), 1),
        (train.ConfusionMatrix(2, threshold=0.3), ([0.4, 0.2, 0.1], [1, 1, 0]), [[1, 0], [1, 1]]),
        (train.Perplexity(ignore_label=-1), ([[0.5, 0.5], [0.1, 0.9]], [0, -1]), 2),
        (train.MSE(), ([[1.0], [3.0]], [0.0, 0.0]), 5),  # no broadcasting
        (train.MAE(), (np.uint8([[1, 1]]), np.uint8([[3, 4]])), 5),
        (train.Accuracy(), ([0.2, 0.9, 0.4], [0, 1, 1]), 2 / 3),  # probabilities of class 1
        (train.Accuracy(), ([[0.2], [-0.9], [0.4]], [1, 0, 1]), 1),  # logits
        (train.Recall(), ([[0.2], [-0.9], [-0.4]], [[1], [0], [1]]), [1, 0.5]),
        (train.ConfusionMatrix(2), ([[0.6], [0.2], [0.1]], [1, 1, 0]), [[1, 0], [1, 1]]),
        (train.ConfusionMatrix(2), ([[0.4, 0.6], [0.8, 0.2]], [[0, 1], [0, 1]]), [[0, 0], [1, 1]]),
        (train.Dice(), ([[0, 0], [1, 0]], [[0, 0], [1, 1]]), (1 + 2 / 3) / 2),
        (train.Loss(), (np.float16([60000, 60000]),), 60000),
    ],
)
def test_one_batch(metric, inputs, want):
    close(metric(*inputs), want)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: train.Accuracy().eval(), RuntimeError, "nothing to score"),
        (lambda: train.Accuracy()([0.2, 0.9], [0, 1, 1]), ValueError, r"\(2,\) and \(3,\)"),
        (lambda: train.Accuracy()([[np.nan, 0.9]], [0]), ValueError, "NaN"),
        (lambda: train.Accuracy()([[0.2, 0.9, 0.7]], [[0, 1, 1]]), ValueError, "multilabel"),
        (lambda: train.Top1CategoricalAccuracy()([[0.2], [0.9]], [0, 0]), ValueError, "use Accuracy"),
        (lambda: train.Perplexity()([[2.0, -1.0]], [0]), ValueError, "softmax"),
        (lambda: train.MSE()(np.ones((2, 3)), np.ones((3, 2))), ValueError, "do not pair up"),
        (lambda: train.Accuracy()([[0.2, 0.9]], [2]), ValueError, "2 is not one of the classes"),
        (lambda: train.Accuracy()([[0.2], [0.9]], [[0], [2]]), ValueError, "2 is not one of the classes"),
        (lambda: train.Recall("multilabel")([[0.2, 0.9]], [[0, 1]]), ValueError, "0.2 is not"),
        (lambda: train.MAE()([1, 2], [1, 2, 3]), ValueError, "differ in size"),
        (lambda: train.MAE()([1]), ValueError, "a prediction and a label"),
    ],
)
def test_bad_input(call, error, words):
    with pytest.raises(error, match=words):
        call()
