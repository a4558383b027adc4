"""Every loss of `nn`."""

import layer_references as ref
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from layer_tools import Case, Random, assert_close, each_check, f32, label, uniform
from scipy import special, stats

import sporo as ms
from sporo import Tensor, nn, ops
from sporo.nn import _losses

X, ROW = Random(4, 3), Random(4)
LABELS, SIGNS, CHANCES, WEIGHT = np.uint8([0, 2, 1, 2]), f32([1, -1, -1, 1]), uniform(4, 3), uniform(3)
SAMPLE = (np.int32([1, 3]), uniform(2, 2), uniform(2))


def loss(layer, inputs, formula):
    return Case(layer, inputs, lambda p, *inputs: formula(*inputs))


class OnProbabilities(nn.Cell):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def construct(self, x, y):
        return self.inner(ops.sigmoid(x), y)


def binary(chance, y, positive=1):
    return -(positive * y * np.log(chance) + (1 - y) * np.log(1 - chance))


def focal(x, gamma):
    return -((1 - special.softmax(x, 1)) ** gamma) * special.log_softmax(x, 1) * ref.along_channels(WEIGHT, x)


def cosine(a, b):
    return (a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)


def triplet(a, near, far, order, margin, eps=0.0):
    to_near, to_far, between = (np.linalg.norm(x + eps, order, 1) for x in (a - near, a - far, near - far))
    return np.maximum(to_near - np.minimum(to_far, between) + margin, 0)


def multi_margin(x, y):
    gaps = np.maximum(0.7 - x[range(4), y, None] + x, 0) ** 2 * (np.arange(3) != y[:, None])
    return (gaps.mean(1) * WEIGHT[y]).sum()


def sampled(weights, biases, labels, x, removes):
    scores = x @ weights.T + biases
    others = scores[:, SAMPLE[0]] - np.log(SAMPLE[2])
    others[(labels[..., None] == SAMPLE[0]).any(1) & removes] = -np.inf
    true = np.take_along_axis(scores, labels, 1) - np.log(SAMPLE[1])
    return -special.log_softmax(np.hstack([true, others]), 1)[:, :2].mean(1)


def stirling(y):
    return np.where(y > 1, y * np.log(y) - y + np.log(2 * np.pi * y) / 2, 0)


OUTPUT_LAYER = [Random(5, 3), Random(5), np.int64([[0, 1], [2, 4]]), Random(2, 3)]
LOSSES = [
    loss(nn.MSELoss(), [Random(4, 1), ROW], lambda x, y: ((x[:, 0] - y) ** 2).mean()),
    loss(nn.RMSELoss(), [X, X], lambda x, y: ((x - y) ** 2).mean() ** 0.5),
    loss(nn.L1Loss("sum"), [X, X], lambda x, y: abs(x - y).sum()),
    loss(nn.MAELoss("none"), [X, X], lambda x, y: abs(x - y)),
    loss(nn.SmoothL1Loss(0.7), [X, X], lambda x, y: special.huber(0.7, x - y) / 0.7),
    loss(nn.HuberLoss("sum", 0.7), [X, X], lambda x, y: special.huber(0.7, x - y).sum()),
    loss(
        nn.GaussianNLLLoss(full=True, eps=0.3),
        [X, X, uniform(4)],
        lambda x, y, var: -stats.norm.logpdf(y, x, var.clip(0.3)[:, None] ** 0.5).mean(),
    ),
    loss(nn.PoissonNLLLoss(full=True), [X, 4 * CHANCES], lambda x, y: (np.exp(x) - y * x + stirling(y)).mean()),
    loss(
        OnProbabilities(nn.PoissonNLLLoss(False, eps=0.1)),
        [X, X],
        lambda x, y: (special.expit(x) - y * np.log(special.expit(x) + 0.1)).mean(),
    ),
    loss(
        nn.CrossEntropyLoss(Tensor(WEIGHT), 1, label_smoothing=0.2),
        [X, LABELS],
        lambda x, y: ref.cross_entropy(x, y, WEIGHT, 1, 0.2),
    ),
    loss(
        nn.CrossEntropyLoss(reduction="none"),
        [Random(2, 3, 4), uniform(2, 3, 4)],
        lambda x, y: -(special.log_softmax(x, 1) * y).sum(1),
    ),
    loss(nn.NLLLoss(Tensor(WEIGHT), 0, "sum"), [X, LABELS], lambda x, y: -(x[range(4), y] * WEIGHT[y])[y != 0].sum()),
    loss(nn.SoftmaxCrossEntropyWithLogits(), [X, X], lambda x, y: -(special.log_softmax(x, 1) * y).sum(1)),
    loss(nn.SoftmaxCrossEntropyWithLogits(), [X, LABELS], lambda x, y: -special.log_softmax(x, 1)[range(4), y]),
    loss(
        nn.SoftmaxCrossEntropyWithLogits(True, "mean"),
        [X, LABELS],
        lambda x, y: -special.log_softmax(x, 1)[range(4), y].mean(),
    ),
    loss(
        nn.FocalLoss(Tensor(WEIGHT), 0.5, "none"),
        [Random(2, 3, 2), LABELS.reshape(2, 1, 2)],
        lambda x, y: np.take_along_axis(focal(x, 0.5), y, 1).mean((1, 2)),
    ),
    loss(nn.FocalLoss(Tensor(WEIGHT)), [X, CHANCES], lambda x, y: (focal(x, 2) * y).mean()),
    loss(
        OnProbabilities(nn.BCELoss(Tensor(WEIGHT))),
        [X, CHANCES],
        lambda x, y: (binary(special.expit(x), y) * WEIGHT).mean(),
    ),
    loss(
        nn.BCEWithLogitsLoss("sum", Tensor(CHANCES), Tensor(WEIGHT)),
        [X, CHANCES],
        lambda x, y: (binary(special.expit(x), y, WEIGHT) * CHANCES).sum(),
    ),
    loss(
        nn.MultiLabelSoftMarginLoss(Tensor(WEIGHT), "none"),
        [X, CHANCES],
        lambda x, y: (binary(special.expit(x), y) * WEIGHT).mean(1),
    ),
    loss(nn.KLDivLoss("batchmean"), [X, CHANCES], lambda x, y: special.rel_entr(y, np.exp(x)).sum() / 4),
    loss(nn.DiceLoss(0.5), [X, CHANCES], lambda x, y: 1 - 2 * (x * y).sum() / ((x * x + y * y).sum() + 0.5)),
    loss(
        nn.CosineEmbeddingLoss(-0.5, "none"),
        [X, X, SIGNS],
        lambda a, b, y: np.where(y > 0, 1 - cosine(a, b), np.maximum(cosine(a, b) + 0.5, 0)),
    ),
    loss(nn.HingeEmbeddingLoss(0.5), [ROW, SIGNS], lambda x, y: np.where(y > 0, x, np.maximum(0.5 - x, 0)).mean()),
    loss(nn.MarginRankingLoss(0.5), [ROW, ROW, SIGNS], lambda a, b, y: np.maximum(0.5 - y * (a - b), 0).mean()),
    loss(nn.MultiMarginLoss(2, 0.7, "sum", Tensor(WEIGHT)), [X, LABELS], multi_margin),
    loss(nn.TripletMarginLoss(3, True, 0.1, "none", 0.4), [X, X, X], lambda *inputs: triplet(*inputs, 3, 0.4, 0.1)),
    loss(nn.TripletMarginLoss(swap=True), [X, X, X, f32(2)], lambda a, b, c, _: triplet(a, b, c, 2, 2, 1e-6).mean()),
    loss(
        nn.TripletMarginWithDistanceLoss(None, True, "sum", 0.4),
        [X, X, X],
        lambda *inputs: triplet(*inputs, 2, 0.4).sum(),
    ),
    loss(
        nn.CTCLoss(1),
        [Random(4, 3, 3), np.int32([[0, 0], [2, 9], [9, 9]]), np.int32([4, 3, 2]), np.int32([2, 1, 0])],
        lambda x, *_: (ref.ctc(x[:, 0], [0, 0], 1) / 2 + ref.ctc(x[:3, 1], [2], 1) + ref.ctc(x[:2, 2], [], 1)) / 3,
    ),
    loss(
        nn.CTCLoss(reduction="none", zero_infinity=True),
        [Random(3, 2, 3), np.int64([1, 1, 2, 2, 1]), (3, 3), (3, 2)],
        lambda x, *_: np.array([0, ref.ctc(x[:, 1], [2, 1], 0)]),
    ),
    loss(nn.CTCLoss(reduction="none"), [X, np.int32([2, 1]), 4, 2], lambda x, y, *_: ref.ctc(x, y, 0)),
    loss(
        nn.SampledSoftmaxLoss(2, 5, 2, tuple(map(Tensor, SAMPLE))), OUTPUT_LAYER, lambda *inputs: sampled(*inputs, True)
    ),
    loss(
        nn.SampledSoftmaxLoss(2, 5, 2, tuple(map(Tensor, SAMPLE)), False),
        OUTPUT_LAYER,
        lambda *inputs: sampled(*inputs, False),
    ),
    # With every class drawn and the hits removed, it is the full softmax.
    loss(
        nn.SampledSoftmaxLoss(5, 5),
        [Random(5, 3), Random(5), LABELS, X],
        lambda w, b, y, x: -special.log_softmax(x @ w.T + b, 1)[range(4), y],
    ),
    Case(nn.SampledSoftmaxLoss(2, 5, 2), OUTPUT_LAYER, None),
]


LOSSES += [
    Case(
        nn.MultiClassDiceLoss(Tensor([[5.0], [3.0]]), 0, "tanh"),
        [Random(4, 2), Random(4, 2)],
        lambda p, x, y: 1.5 * (1 - 2 * (np.tanh(x) * y)[:, 1:].sum(0) / ((np.tanh(x) ** 2 + y**2)[:, 1].sum() + 1e-5)),
    ),
    Case(nn.SoftMarginLoss("sum"), [Random(3), f32([1, -1, 1])], lambda p, x, y: np.logaddexp(0, -x * y).sum()),
    Case(
        nn.MultilabelMarginLoss(),
        [Random(3), np.int32([2, -1, 0])],
        lambda p, x, y: np.maximum(1 - x[2] + x[:2], 0).sum() / 3,
    ),
]


@pytest.mark.parametrize(("case", "verify"), each_check(LOSSES), ids=label)
def test_loss(case, verify):
    verify(case)


def test_the_table_has_every_loss():
    covered = {cell.cls_name for case in LOSSES for _, cell in case.layer.cells_and_names()}
    assert set(_losses.__all__) - covered == {"LossBase"}


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(1, 5), st.lists(st.integers(1, 2), max_size=4))
def test_ctc_adds_up_every_alignment(steps, target):
    x = f32(special.log_softmax(np.random.default_rng(steps).normal(size=(steps, 3)), 1))
    assert_close(
        nn.CTCLoss(reduction="sum")(Tensor(x), Tensor(np.int32(target)), steps, len(target)), ref.ctc(x, target, 0)
    )


def test_ctc_also_gives_its_forward_variables():
    _, table = ops.ctc_loss(ops.log(Tensor([[[0.25, 0.75]], [[0.5, 0.5]]])), Tensor([[1]]), [2], [1])
    assert_close(table.exp(), [[[0.25, 0.75, 0], [0.125, 0.5, 0.375]]])


def test_ctc_ignores_what_is_past_the_lengths_and_survives_impossible_classes():
    x = np.log(uniform(4, 1, 3))
    x[0, 0, 2], x[3] = -np.inf, np.nan
    value, gradient = ms.value_and_grad(nn.CTCLoss())(Tensor(x), Tensor([[2, -7]]), [3], [1])
    assert_close(value, ref.ctc(x[:3, 0], [2], 0))
    assert_close(gradient.sum((1, 2)), [-1, -1, -1, 0])  # each step is in exactly one state


@pytest.mark.parametrize(
    ("layer", "inputs"),
    [
        (nn.RMSELoss(), [[1.0, 2.0], [1.0, 2.0]]),
        (nn.FocalLoss(gamma=0.5), [[[200.0, -200.0]], [[0]]]),
        (nn.FocalLoss(), [[[0.0, -np.inf]], [[1.0, 0.0]]]),
        (nn.TripletMarginWithDistanceLoss(margin=0), [[[1.0, 2.0]]] * 3),
        (nn.CosineEmbeddingLoss(), [[[0.0, 0.0]], [[0.0, 0.0]], [-1]]),
        (nn.CrossEntropyLoss(), [[[1.0, 2.0]], [-100]]),
    ],
)
def test_a_loss_of_zero_has_a_gradient_of_zero(layer, inputs):
    value, gradient = ms.value_and_grad(layer)(*map(Tensor, inputs))
    assert_close(value, 0)
    assert_close(gradient, np.zeros(gradient.shape))


def test_halves_are_reduced_in_full_precision():
    x, y = ops.full((3000,), 200.0, dtype=ms.float16), ops.zeros(3000, ms.float16)
    for layer, want in ((nn.MSELoss(), 40000), (nn.RMSELoss(), 200), (nn.HuberLoss(), 199.5)):
        assert (layer(x, y).dtype, layer(x, y).item()) == (ms.float16, want)
    assert nn.LossBase().get_loss(x, 2.0).item() == 400


def test_sampled_softmax_draws_distinct_classes_equally_often():
    ms.set_seed(0)
    gradient = ms.jit(ms.grad(nn.SampledSoftmaxLoss(3, 7, remove_accidental_hits=False), 1))
    inputs = ops.zeros((7, 1)), ops.zeros(7), Tensor([0]), ops.zeros((1, 1))
    counts = np.array([gradient(*inputs).asnumpy() for _ in range(1000)]) * 4 + [3, 0, 0, 0, 0, 0, 0]
    assert set(counts.ravel()) == {0, 1}
    assert counts.mean(0) == pytest.approx([3 / 7] * 7, abs=0.05)


def test_a_seed_fixes_the_samples_of_sampled_softmax():
    inputs = Tensor(uniform(50, 3)), Tensor(uniform(50)), Tensor(LABELS), Tensor(CHANCES)
    runs = []
    for others in (0, 3):
        ms.set_seed(1)
        layer = nn.SampledSoftmaxLoss(3, 50, seed=7)
        for _ in range(others):
            ops.rand(2)
        runs.append([layer(*inputs).tolist() for _ in range(2)])
    assert runs[0] == runs[1]
    assert runs[0][0] != runs[0][1]


LOGITS, STEPS = ops.zeros((2, 3)), ops.zeros((4, 1, 3))


def test_binary_cross_entropy_of_saturated_probabilities():
    chances, labels = Tensor([0.0, 1.0, 1e-40, 0.0, 1.0]), Tensor([1.0, 0.0, 1.0, 0.0, 1.0])
    losses, grads = ms.value_and_grad(nn.BCELoss(reduction="none"))(chances, labels)
    np.testing.assert_allclose(losses.asnumpy(), [np.log(1e12)] * 3 + [0, 0], rtol=1e-6)
    np.testing.assert_allclose(grads.asnumpy(), [0, 0, -1e12, 1, -1], rtol=1e-6)


@pytest.mark.parametrize("dtype", [ms.float32, ms.float16])
def test_binary_cross_entropy_of_a_saturated_sigmoid_has_a_finite_gradient(dtype):
    grad = ms.grad(lambda x: nn.BCELoss()(x.sigmoid(), Tensor([0, 1], dtype)))(Tensor([90, -90], dtype))
    assert np.isfinite(grad.asnumpy()).all()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: nn.MSELoss("avg"), ValueError, "MSELoss: reduction must be one of"),
        (lambda: nn.CrossEntropyLoss(label_smoothing=2), ValueError, r"label_smoothing must be in \[0, 1\]"),
        (lambda: nn.CrossEntropyLoss("mean"), TypeError, "weight must be a Tensor or None"),
        (lambda: nn.CrossEntropyLoss()(LOGITS, Tensor([0, 3])), IndexError, "3 is outside"),
        (lambda: nn.SoftmaxCrossEntropyWithLogits(True)(LOGITS, Tensor([0, -100])), IndexError, "-100 is outside"),
        (lambda: nn.SoftmaxCrossEntropyWithLogits(True)(LOGITS, LOGITS), ValueError, r"labels \(2, 3\) must be"),
        (lambda: nn.FocalLoss()(LOGITS, Tensor([[0], [3]])), IndexError, "3 is outside"),
        (lambda: nn.DiceLoss()(LOGITS, LOGITS[0]), ValueError, r"logits is \(2, 3\), label is \(3,\)"),
        (lambda: nn.CosineEmbeddingLoss()(LOGITS, LOGITS, Tensor([0, 1])), ValueError, "must be 1 or -1"),
        (lambda: nn.GaussianNLLLoss()(LOGITS, LOGITS, LOGITS - 1), ValueError, "var must not be negative"),
        (lambda: nn.CTCLoss()(STEPS, Tensor([[1]]), [5], [1]), ValueError, r"input_lengths must be in \[0, 4\]"),
        (lambda: nn.CTCLoss()(STEPS, Tensor([[1]]), [4], [2]), ValueError, r"target_lengths must be in \[0, 1\]"),
        (lambda: nn.CTCLoss()(STEPS, Tensor([[0]]), [4], [1]), ValueError, "no target may be the blank"),
        (lambda: nn.CTCLoss()(STEPS, Tensor([[3]]), [4], [1]), IndexError, "3 is outside"),
        (lambda: nn.CTCLoss()(STEPS, Tensor([1, 2]), [4], [1]), ValueError, "must add up to the 2 targets"),
        (lambda: nn.SampledSoftmaxLoss(6, 5), ValueError, "num_classes must be at least 6"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()
