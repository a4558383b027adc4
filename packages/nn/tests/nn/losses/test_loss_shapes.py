"""A loss pairs each prediction with its own target, or refuses. It never compares all with all by accident."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sporo as ms
from sporo import Tensor, mint, nn, ops
from sporo.mint.nn import functional as F


def chances(shape, seed=0):
    return np.random.default_rng(seed).uniform(0.1, 0.9, shape).astype(np.float32)


LOSSES = [
    "nn.MSELoss()", "nn.RMSELoss()", "nn.L1Loss()", "nn.MAELoss()", "nn.SmoothL1Loss()", "nn.HuberLoss()",
    "nn.PoissonNLLLoss()", "nn.BCELoss()", "nn.BCEWithLogitsLoss()", "nn.KLDivLoss()", "nn.MultiLabelSoftMarginLoss()",
    "ops.mse_loss", "ops.l1_loss", "ops.smooth_l1_loss", "ops.huber_loss", "ops.kl_div", "ops.SmoothL1Loss()",
    "mint.nn.MSELoss()", "mint.nn.L1Loss()", "mint.nn.SmoothL1Loss()", "F.mse_loss", "F.l1_loss", "F.smooth_l1_loss",
    "lambda x, y: nn.GaussianNLLLoss()(x, y, y)",
    "lambda x, y: nn.BCELoss(y)(x, x)",
    "lambda x, y: F.binary_cross_entropy_with_logits(x, x, y, pos_weight=y)",
    "lambda x, y: nn.LossBase().get_loss(x, y)",
    "lambda x, y: nn.TripletMarginLoss()(x, y, y * 2)",
    "lambda x, y: nn.TripletMarginWithDistanceLoss()(x, y, y * 2)",
    "lambda x, y: ops.triplet_margin_loss(x[..., None], x[..., None], x[..., None] * 2, margin=y)",
]  # fmt: skip


@pytest.mark.parametrize("source", LOSSES)
def test_shapes_that_differ_in_axes_of_one_are_paired(source):
    loss = eval(source, {"nn": nn, "ops": ops, "mint": mint, "F": F})
    for shapes in [((3, 1), (3,)), ((3, 1, 2, 2), (3, 2, 2)), ((3, 3, 1), (3, 3)), ((3, 1, 1), (3,))]:
        for ours, theirs in (shapes, shapes[::-1]):
            x, y = Tensor(chances(ours)), Tensor(chances(theirs, 1))
            assert loss(x, y).tolist() == loss(x, y.reshape(ours)).tolist()


def test_a_regression_on_a_vector_of_targets_has_its_true_gradient():
    x, y = chances((5, 1)), chances(5, 1)
    np.testing.assert_allclose(ms.grad(nn.MSELoss())(Tensor(x), Tensor(y)), 2 * (x - y[:, None]) / 5, rtol=1e-5)


@pytest.mark.parametrize(
    "shapes",
    [((4, 3), (3,)), ((3, 3), (3,)), ((4, 3), (4, 1)), ((4, 1), ()), ((1, 3), (3,)), ((3, 1, 2), (1, 3, 2))],
    ids=str,
)
def test_broadcasting_that_is_meant(shapes):
    for ours, theirs in (shapes, shapes[::-1]):
        x, y = chances(ours), chances(theirs, 1)
        np.testing.assert_allclose(ops.l1_loss(Tensor(x), Tensor(y), "none").asnumpy(), abs(x - y), strict=True)


@pytest.mark.parametrize("shapes", [((4, 1), (3,)), ((3, 1), (1, 3)), ((4, 3, 1), (4,))], ids=str)
def test_shapes_that_can_only_cross_are_refused(shapes):
    with pytest.raises(ValueError, match="crosswise"):
        nn.MSELoss()(*map(ops.ones, shapes))


SHAPES = st.lists(st.integers(1, 3), max_size=3).map(tuple)


@settings(max_examples=150, deadline=None, derandomize=True)
@given(SHAPES, SHAPES)
def test_shapes_of_two_ranks_never_give_more_losses_than_either_has_elements(ours, theirs):
    try:
        losses = ops.mse_loss(ops.ones(ours), ops.ones(theirs), "none")
    except ValueError:
        assert ours != theirs
    else:
        assert len(ours) == len(theirs) or losses.size == max(np.prod(ours), np.prod(theirs))
