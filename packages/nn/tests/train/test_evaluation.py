"""What a Model's metrics are, however its data is cut into batches."""

import numpy as np
import pytest
from scipy import special, stats
from training_tools import close, normal

import sporo as ms
from sporo import Tensor, nn, ops, train

ROWS = 23
SCORES, TARGETS = normal(ROWS, 4, seed=1), normal(ROWS, 4, seed=2)
CHANCES, MASKS = special.expit(SCORES), (TARGETS > 0).astype(np.float32)
CLASSES = TARGETS.argmax(1).astype(np.int32)
PARTLY_IGNORED = np.where(np.arange(ROWS) % 3 == 1, -100, CLASSES).astype(np.int32)


def evaluated(loss_fn, metric, outputs, labels, size):
    data = [(outputs[at : at + size], labels[at : at + size]) for at in range(0, len(outputs), size)]
    metrics = {metric} if isinstance(metric, str) else {"score": metric}
    (found,) = ms.Model(nn.Identity(), loss_fn, metrics=metrics).eval(data).values()
    return found


class Wrapping(nn.Cell):
    def __init__(self, loss):
        super().__init__()
        self.loss = loss

    def construct(self, logits, labels):
        return self.loss(logits.reshape(-1, 4), labels.reshape(-1))


def masked(x, y):
    return (ops.abs(x - y) * (y > 1)).sum() / (y > 1).sum()


LOSSES = {
    "a cell around ignored labels": (Wrapping(nn.CrossEntropyLoss()), SCORES, PARTLY_IGNORED),
    "a cell around a sum": (Wrapping(nn.CrossEntropyLoss(reduction="sum")), SCORES, PARTLY_IGNORED),
    "ops": (ops.cross_entropy, SCORES, PARTLY_IGNORED),
    "a mask": (masked, SCORES, TARGETS),
    "two terms": (lambda x, y: 1 - 0.3 * masked(x, y) + ops.mse_loss(x, y) / 2, SCORES, TARGETS),
    "a sum times a share": (lambda x, y: (x * y).sum() * (1 / len(x)), SCORES, TARGETS),
    "a sum of shares": (lambda x, y: (x * y / len(x)).sum(), SCORES, TARGETS),
    "a mean of means": (lambda x, y: (x * y).mean(0).mean(), SCORES, TARGETS),
    "a loop": (lambda x, y: sum(map(ops.mse_loss, x, y)) / len(x), SCORES, TARGETS),
    "a ratio": (lambda x, y: 1 - 2 * (x * y).sum() / (x.sum() + y.sum()), CHANCES, MASKS),
    "mean": (nn.MSELoss(), SCORES, TARGETS),
    "sum": (nn.L1Loss("sum"), SCORES, TARGETS),
    "none": (nn.SmoothL1Loss(), SCORES, TARGETS),
    "root": (nn.RMSELoss(), SCORES, TARGETS),
    "dice": (nn.DiceLoss(), CHANCES, MASKS),
    "batchmean": (nn.KLDivLoss("batchmean"), SCORES, CHANCES),
    "focal": (nn.FocalLoss(), SCORES, CLASSES),
    "ignored labels": (nn.CrossEntropyLoss(), SCORES, PARTLY_IGNORED),
    "class weights": (nn.NLLLoss(Tensor([1.0, 5.0, 0.5, 2.0])), SCORES, PARTLY_IGNORED),
    "soft labels": (nn.CrossEntropyLoss(Tensor([1.0, 5.0, 0.5, 2.0])), SCORES, special.softmax(TARGETS, 1)),
    "function": (lambda x, y: ops.abs(x - y).mean(), SCORES, TARGETS),
}


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("size", [1, 5, 22])
def test_the_loss_is_that_of_all_rows_as_one_batch(name, size, mode):
    loss_fn, outputs, labels = LOSSES[name]
    close(evaluated(loss_fn, "loss", outputs, labels, size), loss_fn(Tensor(outputs), Tensor(labels)).mean().item())


def test_sequences_that_are_padded_by_the_batch_count_by_their_tokens():
    data = [(normal(2, 4, length, seed=length), np.zeros((2, length), np.int32)) for length in (1, 7)]
    data[1][1][0, 3:] = -100
    losses = [-special.log_softmax(x, 1)[:, 0][y == 0] for x, y in data]
    found = ms.Model(nn.Identity(), nn.CrossEntropyLoss(), metrics={"loss"}).eval(data)["loss"]
    close(found, np.concatenate(losses).mean())


def area(scores, is_positive):
    wins = stats.mannwhitneyu(scores[is_positive], scores[~is_positive]).statistic
    return wins / is_positive.sum() / (~is_positive).sum()


IS_ON, TWO = MASKS[:, 0] == 1, SCORES[:, :2]
SOFT = special.softmax(SCORES.astype(np.float64), 1)
METRICS = {
    "dice": ("dice", CHANCES, MASKS, (2 * (CHANCES * MASKS).sum(1) / (CHANCES**2 + MASKS).sum(1)).mean()),
    "dice of vectors": (
        "dice",
        CHANCES[:, 0],
        MASKS[:, 0],
        1 - nn.DiceLoss()(Tensor(CHANCES[:, 0]), Tensor(IS_ON * 1)),
    ),
    "accuracy of logits": ("acc", SCORES[:, :1], MASKS[:, 0], np.mean((SCORES[:, 0] > 0) == IS_ON)),
    "accuracy of chances": ("acc", CHANCES[:, 0], MASKS[:, :1], np.mean((SCORES[:, 0] > 0) == IS_ON)),
    "area of one logit": ("auc", SCORES[:, :1], MASKS[:, :1], area(SCORES[:, 0], IS_ON)),
    "area of two logits": ("auc", TWO, IS_ON * 1, area(TWO[:, 1] - TWO[:, 0], IS_ON)),
    "area of classes": ("auc", SCORES, CLASSES, np.mean([area(SOFT[:, k], k == CLASSES) for k in range(4)])),
    "area of label sets": ("auc", SCORES, MASKS, np.mean([area(SCORES[:, k], MASKS[:, k] == 1) for k in range(4)])),
    "products": (train.CosineSimilarity("dot", "sum", False).set_indexes([0]), SCORES, MASKS, SCORES @ SCORES.sum(0)),
}


@pytest.mark.parametrize("name", METRICS)
@pytest.mark.parametrize("size", [1, 5, ROWS])
def test_a_metric_does_not_depend_on_the_batch_size(name, size):
    metric, outputs, labels, want = METRICS[name]
    close(evaluated(lambda x, _: x.mean(), metric, outputs, labels, size), np.asarray(want), 1e-4)


@pytest.mark.parametrize(("loss_fn", "want"), [(nn.BCEWithLogitsLoss(), 1), (nn.BCELoss(), 0.5)])
def test_the_loss_tells_whether_scores_between_0_and_1_are_logits(loss_fn, want):
    scores, labels = np.float32([[0.2], [0.7]]), np.float32([[1], [1]])
    assert evaluated(loss_fn, "acc", scores, labels, 1) == want
    assert evaluated(loss_fn, train.ConfusionMatrix(2), scores, labels, 1)[1, 1] == 2 * want


def test_the_curve_of_a_column_of_scores_is_that_of_class_1():
    assert train.auc(*train.ROC()([[0.9], [0.1]], [1, 0])[:2]) == 1


def test_a_distance_between_outlines_is_the_mean_over_the_pairs():
    metric = train.HausdorffDistance(directed=True)
    for place in (1, 3):
        metric.update(np.eye(4)[place], np.eye(4)[0], 1)
    assert metric.eval() == 2


def test_a_loss_that_takes_only_one_batch_size_is_a_mean_over_the_batches(mode):
    found = evaluated(lambda x, y: (x - y).reshape(20).sum() / 5, "loss", SCORES[:20], TARGETS[:20], 5)
    close(found, (SCORES - TARGETS)[:20].sum() / 20)
