"""Losses, against formulas in NumPy."""

import numpy as np
import pytest
from op_table import Case, normal, table
from scipy import special

import sporo as ms
from sporo import Tensor, ops

LOGITS = (4, 3)
LABELS, WEIGHTS = np.int32([2, 0, 1, 2]), np.array([0.5, 2.0, 1.0])
CHANCES = special.softmax(normal(4, 3), 1)


def label_losses(x, labels):
    return -special.log_softmax(x, 1)[np.arange(len(x)), labels]


def bce(p, y, positive=1.0):
    return -(positive * y * np.log(p) + (1 - y) * np.log1p(-p))


CASES = [
    Case("mse_loss", ops.mse_loss, [LOGITS, (3,)], lambda x, y: ((x - y) ** 2).mean()),
    Case("l1_loss", lambda x, y: ops.l1_loss(x, y, "sum"), [LOGITS, LOGITS], lambda x, y: abs(x - y).sum()),
    Case(
        "smooth_l1_loss",
        lambda x, y: ops.smooth_l1_loss(x, y, 0.5),
        [LOGITS, LOGITS],
        lambda x, y: special.huber(0.5, x - y) / 0.5,
    ),
    Case(
        "binary_cross_entropy",
        ops.binary_cross_entropy,
        [CHANCES, CHANCES[::-1], WEIGHTS],
        lambda p, y, w: (bce(p, y) * w).mean(),
    ),
    Case(
        "with logits",
        lambda x, y, w: ops.binary_cross_entropy_with_logits(x, y, pos_weight=w, reduction="none"),
        [LOGITS, CHANCES, WEIGHTS],
        lambda x, y, w: bce(special.expit(x), y, w),
    ),
    Case(
        "kl_div",
        lambda x, y: ops.kl_div(x, y, "batchmean"),
        [LOGITS, CHANCES],
        lambda x, y: special.rel_entr(y, np.exp(x)).sum() / 4,
    ),
    Case("cross_entropy", ops.cross_entropy, [LOGITS, LABELS], lambda x, y: label_losses(x, y).mean()),
    Case(
        "cross_entropy weighted, ignoring",
        lambda x, y, w: ops.cross_entropy(x, y, w, 0),
        [LOGITS, LABELS, WEIGHTS],
        lambda x, y, w: np.average(label_losses(x, y), weights=w[y] * (y != 0)),
    ),
    Case(
        "cross_entropy smoothed",
        lambda x, y: ops.cross_entropy(x, y, reduction="sum", label_smoothing=0.3),
        [LOGITS, LABELS],
        lambda x, y: -((np.eye(3)[y] * 0.7 + 0.1) * special.log_softmax(x, 1)).sum(),
    ),
    Case(
        "cross_entropy of maps",
        lambda x, y: ops.cross_entropy(x, y, reduction="none"),
        [(2, 3, 2), LABELS.reshape(2, 2)],
        lambda x, y: -np.take_along_axis(special.log_softmax(x, 1), y[:, None], 1)[:, 0],
    ),
    Case(
        "cross_entropy of chances",
        ops.cross_entropy,
        [LOGITS, CHANCES, WEIGHTS],
        lambda x, y, w: -(special.log_softmax(x, 1) * y * w).sum(1).mean(),
    ),
    Case("nll_loss", ops.nll_loss, [LOGITS, LABELS], lambda x, y: -x[range(4), y].mean()),
    Case(
        "SoftmaxCrossEntropyWithLogits",
        ops.SoftmaxCrossEntropyWithLogits(),
        [LOGITS, CHANCES],
        lambda x, y: (-(special.log_softmax(x, 1) * y).sum(1), special.softmax(x, 1) - y),
    ),
]
test_table = table(CASES)


def test_a_batch_of_ignored_labels_has_no_loss_and_no_gradient():
    loss, slope = ms.value_and_grad(ops.cross_entropy)(Tensor([[np.nan, 1.0], [2.0, 3.0]]), Tensor([-100, -100]))
    assert (loss.item(), slope.tolist()) == (0, [[0, 0], [0, 0]])


@pytest.mark.parametrize("loss", [ops.cross_entropy, ops.nll_loss])
@pytest.mark.parametrize("shape", [(4,), (5, 4), (3, 4, 2), (2, 4, 3, 5), (0, 4, 2)])
def test_smoothed_labels_of_any_rank_with_weights_and_ignored_rows(shape, loss):
    rng, axis = np.random.default_rng(len(shape)), min(1, len(shape) - 1)
    x, weights = rng.standard_normal(shape).astype("f4"), rng.random(4).astype("f4")
    rows = np.moveaxis(x, axis, -1)
    labels = np.asarray(rng.integers(-1 if axis else 0, 4, rows.shape[:-1]))
    counts = (labels >= 0)[..., None]
    shares = (0.8 * np.eye(4)[labels] + 0.05) * weights * counts
    logs = rows - np.log(np.exp(rows).sum(-1, keepdims=True)) * (loss is ops.cross_entropy)
    expected = -(shares * logs).sum(-1)
    slope = np.exp(logs) * shares.sum(-1, keepdims=True) * (loss is ops.cross_entropy) - shares
    np.copyto(rows, np.nan, where=~counts)
    for _ in range(4):  # the last is compiled
        found, gradient = ms.value_and_grad(lambda x: loss(x, Tensor(labels), Tensor(weights), -1, "none", 0.2))(
            Tensor(x)
        )
        np.testing.assert_allclose(found, expected, atol=1e-5)
        np.testing.assert_allclose(gradient, np.moveaxis(slope, -1, axis), atol=1e-5)


@pytest.mark.parametrize("loss", [ops.cross_entropy, ops.nll_loss])
@pytest.mark.parametrize("options", [{}, {"label_smoothing": 0.2}, {"weight": Tensor([1.0] * 4)}], ids=str)
def test_a_bad_label_is_called_a_label(loss, options):
    def call(labels):
        return loss(ops.ones((2, 4)), labels, **options)

    for run in (call, ms.jit(call)):
        with pytest.raises(IndexError, match=r"label 4 is outside \[0, 4\)"):
            run(Tensor([0, 4]))
