"""Text, precision-recall curves, confusion matrices and embeddings, from a SummaryRecord to the reader."""

import numpy as np
import pytest
from insight_kit import loaded
from tensorboardX.summary import compute_curve

import sporo as ms

LABELS = np.array([0, 2, 2, 1, 2])


def recorded(folder, kind, value):
    with ms.SummaryRecord(folder, raise_exception=True) as record:
        record.add_value(kind, "name", value)
        record.record(3)
    (found,) = loaded(folder).runs["."].records[kind]["name"]
    assert found.step == 3
    return found.load()


def test_text_reads_back(tmp_path):
    assert recorded(tmp_path, "text", "é <b>\n\t\ud800") == "é <b>\n\t\\ud800"


@pytest.mark.parametrize("seed", range(3))
def test_a_precision_recall_curve_agrees_with_tensorboardx(tmp_path, seed):
    rng = np.random.default_rng(seed)
    labels, scores = rng.random(300) < 0.3, np.append(rng.integers(0, 1000, 298) / 1000 + 0.0005, [0, 1])
    table = recorded(tmp_path, "pr_curve", (ms.Tensor(labels), ms.Tensor(scores[:, None], ms.float32)))
    np.testing.assert_allclose(table, compute_curve(labels, scores, 1001), rtol=1e-6)


@pytest.mark.parametrize(
    ("value", "counts", "names"),
    [
        ((LABELS, ms.Tensor([0, 2, 1, 1, 1])), [[1, 0, 0], [0, 1, 0], [0, 2, 1]], ["0", "1", "2"]),
        (([0], [1], ["a", "b", "c"]), [[0, 1, 0], [0, 0, 0], [0, 0, 0]], ["a", "b", "c"]),
        (np.array([[0.5, 0.5], [0, 1]]), [[0.5, 0.5], [0, 1]], ["0", "1"]),
    ],
)
def test_a_confusion_matrix_has_a_row_for_each_true_class(tmp_path, value, counts, names):
    found = recorded(tmp_path, "confusion_matrix", value)
    assert (found.counts.tolist(), found.names) == (counts, names)


def test_an_embedding_keeps_its_labels(tmp_path):
    table = ms.Parameter(ms.Tensor(np.eye(5, 2), ms.bfloat16))
    found = recorded(tmp_path, "embedding", (table, ms.Tensor(LABELS)))
    assert (found.vectors.tolist(), found.labels) == (np.eye(5, 2).tolist(), {"label": [*"02212"]})


@pytest.mark.parametrize(
    ("kind", "value", "error", "words"),
    [
        ("text", 3, TypeError, "must be a string, not int"),
        ("pr_curve", LABELS, TypeError, "must be a tuple"),
        ("pr_curve", (LABELS, LABELS / 2), ValueError, "labels of 0 and 1"),
        ("pr_curve", ([0, 1], [-1.5, 2]), ValueError, "apply a sigmoid"),
        ("pr_curve", ([0, 1], [np.nan, 1]), ValueError, "from 0 to 1"),
        ("confusion_matrix", (LABELS, np.ones((5, 3))), ValueError, r"one shape, .* \(5,\) and \(5, 3\)"),
        ("confusion_matrix", (LABELS, LABELS, ["a", "b"]), ValueError, "from 0 to 1, not 2"),
        ("confusion_matrix", (LABELS, LABELS / 4), ValueError, "whole class numbers .* not 0.5"),
        ("confusion_matrix", ([10**6], [0]), ValueError, "from 0 to 4095"),
        ("confusion_matrix", np.ones((2, 3)), ValueError, r"square matrix, .* \(2, 3\)"),
        ("embedding", np.ones(3), ValueError, r"a row for each vector"),
        ("embedding", (np.ones((3, 2)), ["a"]), ValueError, "3 vectors, but 1 labels"),
        ("embedding", (np.ones((3, 2)), "abc"), TypeError, "a list of names"),
    ],
)
def test_a_bad_value_is_named(tmp_path, kind, value, error, words):
    with ms.SummaryRecord(tmp_path) as record, pytest.raises(error, match=f"add_value: the {kind} 'name' .*{words}"):
        record.add_value(kind, "name", value)
