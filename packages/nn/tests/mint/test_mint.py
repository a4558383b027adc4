"""mint's functions and layers, where they are more than another name for those of `ops` and `nn`."""

import layer_references as ref
import numpy as np
import pytest
from layer_tools import Case, Function, Random, assert_close, each_check, f32, label, uniform
from scipy import special

import sporo as ms
import sporo.mint.nn.functional as F
from sporo import Tensor, mint, nn, ops

X, MATRIX, IMAGE = Random(2, 3, 4), Random(4, 3), Random(2, 4, 5, 6)
LABELS, CHANCES, WEIGHT = np.int64([0, 2, 1, 2]), uniform(4, 3), uniform(3)
ORDER = uniform(2, 3, 4).argsort(2)


def function(ours, expect, *inputs):
    return Case(Function(ours), list(inputs or [X]), lambda p, *inputs: expect(*inputs))


def plain(layer, expect, *inputs):
    return Case(layer, list(inputs or [IMAGE]), lambda p, *inputs: expect(*inputs))


def added_at(x, y):
    total = x.copy()
    np.add.at(total, (*np.indices(x.shape)[:2], ORDER // 2), y)
    return total


def folded(x):
    image = np.zeros((2, 4, 3))
    for patch in range(3):
        image[:, patch : patch + 2, :2] += x[:, patch].reshape(2, 2, 2)
    return image[:, None]


def binary(x, y, positive=1):
    return -(positive * y * special.log_expit(x) + (1 - y) * special.log_expit(-x))


FUNCTIONS = [
    function(
        lambda x: (
            mint.cummax(x, 1)[0],
            mint.cummin(x, 1)[0],
            mint.diff(x, dim=1),
            mint.nansum(x, 1),
            mint.median(x, 1)[0],
        ),
        lambda x: (
            np.maximum.accumulate(x, 1),
            np.minimum.accumulate(x, 1),
            np.diff(x, axis=1),
            x.sum(1),
            np.median(x, 1),
        ),
    ),
    function(
        lambda x: (*mint.var_mean(x, 1), mint.std_mean(x, 1)[0], mint.softmax_ext(x), mint.diag(x[0], 1)),
        lambda x: (x.var(1, ddof=1), x.mean(1), x.std(1, ddof=1), special.softmax(x, 0), np.diag(x[0], 1)),
    ),
    function(
        lambda x: (mint.cdist(x, x + 1, 1), mint.index_add(x, 0, Tensor([1, 0]), x, alpha=2)),
        lambda x: (abs(x[:, :, None] - x[:, None] - 1).sum(-1), x + 2 * x[::-1]),
    ),
    function(
        lambda x, y: (mint.add(x, y, alpha=2), mint.sub(x, y, alpha=3), mint.addcmul(x, y, y, value=2)),
        lambda x, y: (x + 2 * y, x - 3 * y, x + 2 * y * y),
        X,
        X,
    ),
    function(
        lambda x: (mint.sqrt(x * x), mint.softmax(x, 1), mint.arctan(x)),
        lambda x: (abs(x), special.softmax(x, 1), np.arctan(x)),
    ),
    function(
        lambda x, y: (mint.bmm(x, y), mint.dot(x[0, 0], x[1, 0])),
        lambda x, y: (x @ y, x[0, 0] @ x[1, 0]),
        X,
        Random(2, 4, 2),
    ),
    function(
        lambda b, x, y: mint.addmm(b, x[0], y, beta=2, alpha=3),
        lambda b, x, y: 2 * b + 3 * x[0] @ y,
        Random(3),
        X,
        MATRIX,
    ),
    function(
        lambda b, x: mint.baddbmm(b, x, x.swapaxes(1, 2), beta=0), lambda b, x: x @ x.swapaxes(1, 2), f32([np.nan]), X
    ),
    function(
        lambda x: (
            mint.sum(x, (0, 2), True),
            mint.mean(x, -1),
            mint.prod(x, 1),
            mint.cumsum(x, 1),
            mint.var(x),
            mint.std(x, 1, correction=0),
        ),
        lambda x: (x.sum((0, 2), keepdims=True), x.mean(-1), x.prod(1), x.cumsum(1), x.var(ddof=1), x.std(1)),
    ),
    function(
        lambda x: (mint.norm(x), mint.norm(x, 1, (1, 2)), mint.norm(x[0], "nuc")),
        lambda x: (np.linalg.norm(x), abs(x).sum((1, 2)), np.linalg.norm(x[0], "nuc")),
    ),
    function(
        lambda x: (mint.all(x > 0, 1), mint.any(x > 1, 0, True), mint.count_nonzero(x > 0, 2)),
        lambda x: ((x > 0).all(1), (x > 1).any(0)[None], (x > 0).sum(2)),
    ),
    function(
        lambda x, y: (mint.max(x), *mint.max(x, 1), mint.max(x, y), mint.amax(x, 0)),
        lambda x, y: (x.max(), x.max(1), x.argmax(1), np.maximum(x, y), x.max(0)),
        X,
        X,
    ),
    function(
        lambda x, y: (mint.min(x), *mint.min(x, dim=0, keepdim=True), mint.min(x, other=y), mint.amin(x, 2)),
        lambda x, y: (x.min(), x.min(0)[None], x.argmin(0)[None], np.minimum(x, y), x.min(2)),
        X,
        X,
    ),
    function(
        lambda x: (mint.argmax(x), mint.argmin(x, 1), mint.argsort(x, 1, True)),
        lambda x: (x.argmax(), x.argmin(1), (-x).argsort(1)),
    ),
    function(
        lambda x: (*mint.topk(x, 2, 1, False), *mint.sort(x)),
        lambda x: (np.sort(x, 1)[:, :2], x.argsort(1)[:, :2], np.sort(x), x.argsort()),
    ),
    function(
        lambda x: (mint.flatten(x), mint.flatten(x, 1), mint.ravel(x), mint.squeeze(x[:1, :1], 1), mint.clone(x)),
        lambda x: (x.ravel(), x.reshape(2, 12), x.ravel(), x[:1, 0], x),
    ),
    function(
        lambda x: (mint.permute(x, (2, 0, 1)), mint.transpose(x, 0, 2), mint.t(x[0])),
        lambda x: (x.transpose(2, 0, 1), x.T, x[0].T),
    ),
    function(
        lambda x, y: (mint.cat([x, y], dim=1), mint.stack([x, y], dim=-1)),
        lambda x, y: (np.hstack([x, y]), np.stack([x, y], -1)),
        X,
        X,
    ),
    function(
        lambda x: (*mint.split(x, 3, 2), *mint.chunk(x, 2, 1)), lambda x: (x[..., :3], x[..., 3:], x[:, :2], x[:, 2:])
    ),
    function(
        lambda x: (
            mint.narrow(x, 2, 1, 2),
            mint.select(x, 1, -1),
            mint.index_select(x, 2, Tensor([3, 0])),
            mint.repeat_interleave(x, 2, 1),
        ),
        lambda x: (x[..., 1:3], x[:, -1], x[..., [3, 0]], x.repeat(2, 1)),
    ),
    function(
        lambda x, y, i: (mint.gather(x, 2, i), mint.scatter(x, 2, i, y), mint.scatter_add(x, 2, i // 2, y)),
        lambda x, y, i: (np.take_along_axis(x, i, 2), np.take_along_axis(y, i.argsort(2), 2), added_at(x, y)),
        X,
        X,
        ORDER,
    ),
    function(
        lambda x: (*mint.meshgrid(x[0, 0], x[1, :, 0]), mint.where(x > 0, x, 2.0)),
        lambda x: (*np.meshgrid(x[0, 0], x[1, :, 0], indexing="ij"), np.where(x > 0, x, 2)),
    ),
    function(
        lambda x: (
            F.softmax(x),
            F.softmax(x[0]),
            F.log_softmax(x, -1),
            F.leaky_relu(x),
            F.hardtanh(x, -0.5),
            F.normalize(x, 1, 2),
        ),
        lambda x: (
            special.softmax(x, 0),
            special.softmax(x[0], 1),
            special.log_softmax(x, -1),
            np.maximum(x, x / 100),
            x.clip(-0.5, 1),
            x / abs(x).sum(2, keepdims=True),
        ),
    ),
    function(
        lambda x: (F.selu(x), F.mish(x), F.logsigmoid(x)),
        lambda x: (
            1.0507009874 * np.where(x > 0, x, 1.6732632424 * np.expm1(x)),
            x * np.tanh(np.logaddexp(x, 0)),
            special.log_expit(x),
        ),
    ),
    function(
        lambda x, w, y: (F.linear(x, w.T, w[0]), F.one_hot(y, 4)),
        lambda x, w, y: (x @ w + w[0], np.eye(4, dtype=int)[y]),
        X,
        MATRIX,
        LABELS,
    ),
    function(
        lambda x: (F.pad(x, (1, 2), "circular"), F.batch_norm(x, None, None)),
        lambda x: (np.pad(x, [(0, 0), (0, 0), (1, 2)], "wrap"), ref.batch_norm(x, 1, 0)),
    ),
    function(
        lambda x: (F.max_pool2d(x, 2, ceil_mode=True), F.avg_pool2d(x, 2), F.avg_pool1d(x[0], 3)),
        lambda x: (
            ref.pool(np.max, x, 2, 2, [(0, 1), (0, 0)], fill=-np.inf),
            ref.pool(np.mean, x, 2, 2),
            ref.pool(np.mean, x[0], 3, 3),
        ),
        IMAGE,
    ),
    function(
        lambda x, w: (
            F.conv2d(x[0], w, padding="same"),
            F.conv1d(x[..., 0], w[..., 0], None, 2),
            F.conv3d(x[:, :, None], w[:, :, None]),
        ),
        lambda x, w: (
            ref.conv(x[:1], w, pads=[(0, 1), (1, 1)])[0],
            ref.conv(x[..., 0], w[..., 0], 0, 2),
            ref.conv(x, w)[:, :, None],
        ),
        IMAGE,
        Random(3, 4, 2, 3),
    ),
    function(lambda x: F.fold(x.swapaxes(1, 2), (4, 3), 2, stride=(1, 2)), folded),
    function(
        lambda x, y, z: (
            F.nll_loss(x, y),
            F.smooth_l1_loss(x, z),
            F.binary_cross_entropy(x.sigmoid(), z),
            F.binary_cross_entropy_with_logits(x, z, None, "sum", z[0]),
        ),
        lambda x, y, z: (
            -x[range(4), y].mean(),
            special.huber(1, x - z).mean(),
            binary(x, z).mean(),
            binary(x, z, z[0]).sum(),
        ),
        MATRIX,
        LABELS,
        CHANCES,
    ),
]

LAYERS = [
    plain(mint.nn.Unfold(1, stride=2), lambda x: x[..., ::2, ::2].reshape(*x.shape[:2], -1)),
    plain(mint.nn.UpsamplingNearest2d(scale_factor=2.0), lambda x: x.repeat(2, 2).repeat(2, 3)),
    plain(mint.nn.ReLU(), lambda x: np.maximum(x, 0)),
    plain(mint.nn.ReLU6(), lambda x: x.clip(0, 6)),
    plain(mint.nn.SiLU(), lambda x: x * special.expit(x)),
    plain(mint.nn.ELU(0.5), lambda x: np.where(x > 0, x, np.expm1(x) / 2)),
    plain(mint.nn.GELU(), lambda x: x * special.ndtr(x)),
    plain(mint.nn.GLU(1), lambda x: x[:, :2] * special.expit(x[:, 2:])),
    plain(mint.nn.Softmax(), lambda x: special.softmax(x, 1)),
    plain(mint.nn.LogSoftmax(2), lambda x: special.log_softmax(x, 2)),
    plain(mint.nn.Dropout(0.3), lambda x: x),
    plain(mint.nn.Dropout2d(0.3), lambda x: x),
    Case(mint.nn.PReLU(4), [IMAGE], lambda p, x: np.where(x > 0, x, x * p["weight"][:, None, None])),
    Case(mint.nn.Conv1d(3, 2, 3, 2, 1), [X], lambda p, x: ref.conv(x, p["weight"], p["bias"], 2, 1)),
    Case(
        mint.nn.Conv2d(4, 6, 2, 2, (1, 2), 2, 2, False),
        [IMAGE],
        lambda p, x: ref.conv(x, p["weight"], 0, 2, [(1, 1), (2, 2)], 2, 2),
    ),
    Case(
        mint.nn.Conv2d(4, 2, (4, 3), padding="same", padding_mode="reflect"),
        [IMAGE],
        lambda p, x: ref.conv(np.pad(x, [(0, 0), (0, 0), (1, 2), (1, 1)], "reflect"), p["weight"], p["bias"]),
    ),
    Case(mint.nn.Conv3d(2, 3, 2), [IMAGE], lambda p, x: ref.conv(x[None], p["weight"], p["bias"])[0]),
    Case(
        mint.nn.ConvTranspose2d(2, 4, 3, 2, 1, 1, 2),
        [Random(1, 2, 2, 2)],
        lambda p, x: ref.conv_transposed(x, p["weight"], (4, 4), p["bias"], 2, 1, 1, 2),
    ),
    Case(
        mint.nn.ConvTranspose2d(2, 1, 3, 2),
        [Random(1, 2, 2, 2), (6, 5)],
        lambda p, x, size: ref.conv_transposed(x, p["weight"], size, p["bias"], 2),
    ),
    plain(mint.nn.MaxPool2d(3, padding=1), lambda x: ref.pool(np.max, x, 3, 3, 1, fill=-np.inf)),
    plain(mint.nn.AvgPool1d(2), lambda x: ref.pool(np.mean, x, 2, 2), X),
    plain(mint.nn.AvgPool2d(3, padding=1), lambda x: ref.pool(np.mean, x, 3, 3, 1)),
    # The weights of the cubic kernel with a = -0.75, halfway between two pixels.
    plain(
        mint.nn.Upsample((1, 1), mode="bicubic"),
        lambda x: x @ (np.array([[-3], [19], [19], [-3]]) / 32),
        Random(2, 2, 1, 4),
    ),
    Case(mint.nn.Embedding(3, 2), [LABELS], lambda p, ids: p["weight"][ids]),
    Case(
        mint.nn.BatchNorm1d(3, momentum=None),
        [X],
        lambda p, x: ref.batch_norm(x, p["weight"], p["bias"]),
        training=True,
    ),
    Case(
        mint.nn.BatchNorm2d(4, 0.1),
        [IMAGE],
        lambda p, x: ref.frozen_norm(x, p["running_mean"], p["running_var"], p["weight"], p["bias"], 0.1),
    ),
    plain(
        mint.nn.BatchNorm3d(2, affine=False, track_running_stats=False),
        lambda x: ref.batch_norm(x, 1, 0),
        Random(2, 2, 2, 2, 2),
    ),
    function(
        lambda q, k, v, seen: F.scaled_dot_product_attention(q, k, v, seen, scale=0.5, enable_gqa=True),
        lambda q, k, v, seen: (
            special.softmax(np.where(seen, q @ k.repeat(2, 1).swapaxes(2, 3) / 2, -np.inf), 3) @ v.repeat(2, 1)
        ),
        *[Random(2, 4, 3, 2), Random(2, 2, 5, 2), Random(2, 2, 5, 3), np.tri(3, 5, 1, bool)],
    ),
    function(
        lambda q, k, v: F.scaled_dot_product_attention(q, k, v, scale=0.5, enable_gqa=True),
        lambda q, k, v: special.softmax(q @ k.repeat(6, 0).swapaxes(1, 2) / 2, 2) @ v.repeat(4, 0),
        *[Random(12, 3, 2), Random(2, 4, 2), Random(3, 4, 2)],
    ),
    function(
        lambda x, bias: F.scaled_dot_product_attention(x, x, x, bias, is_causal=True),
        lambda x, bias: special.softmax(np.where(np.tri(3), x @ x.swapaxes(1, 2) / 2 + bias, -np.inf), 2) @ x,
        *[X, Random(3, 3)],
    ),
    Case(
        mint.nn.RMSNorm((5, 6), 0.1),
        [IMAGE],
        lambda p, x: x / np.sqrt((x * x).mean((2, 3), keepdims=True) + 0.1) * p["weight"],
    ),
    Case(
        mint.nn.RMSNorm(6, elementwise_affine=False),
        [IMAGE],
        lambda p, x: x / np.sqrt((x * x).mean(3, keepdims=True)),
    ),
    Case(mint.nn.LayerNorm((5, 6), 0.1, bias=False), [IMAGE], lambda p, x: ref.standard(x, (2, 3), 0.1) * p["weight"]),
    Case(mint.nn.GroupNorm(2, 4), [IMAGE], lambda p, x: ref.group_norm(x, 2, p["weight"], p["bias"])),
    plain(
        mint.nn.CrossEntropyLoss(Tensor(WEIGHT), 0, "mean", 0.1),
        lambda x, y: ref.cross_entropy(x, y, WEIGHT, 0, 0.1),
        MATRIX,
        LABELS,
    ),
    plain(mint.nn.NLLLoss(), lambda x, y: -x[range(4), y].mean(), MATRIX, LABELS),
    plain(mint.nn.MSELoss("sum"), lambda x, y: ((x - y) ** 2).sum(), X, X),
    plain(mint.nn.L1Loss(), lambda x, y: abs(x - y).mean(), X, X),
    plain(mint.nn.SmoothL1Loss("sum", 0.5), lambda x, y: special.huber(0.5, x - y).sum() * 2, X, X),
    plain(mint.nn.BCELoss(), lambda x, y: binary(special.logit(x), y).mean(), CHANCES, 1 - CHANCES),
    plain(mint.nn.BCEWithLogitsLoss(Tensor(WEIGHT)), lambda x, y: (binary(x, y) * WEIGHT).mean(), MATRIX, CHANCES),
    plain(mint.nn.KLDivLoss("sum", True), lambda x, y: (np.exp(y) * (y - x)).sum(), X, X),
    plain(mint.nn.Hardtanh(-0.5, 0.2), lambda x: x.clip(-0.5, 0.2)),
    plain(mint.nn.Threshold(0.1, 3), lambda x: np.where(x > 0.1, x, 3)),
    plain(mint.nn.ZeroPad1d((1, 2)), lambda x: np.pad(x, [(0, 0)] * 3 + [(1, 2)])),
    plain(mint.nn.ZeroPad3d(1), lambda x: np.pad(x, [(0, 0)] + [(1, 1)] * 3)),
    plain(mint.nn.AvgPool3d(2), lambda x: x[:, :, :4].reshape(2, 2, 2, 2, 2, 3, 2).mean((2, 4, 6))),
    plain(mint.nn.Fold((4, 3), 2, stride=(1, 2)), lambda x: folded(x.swapaxes(1, 2)), Random(2, 4, 3)),
    plain(
        mint.nn.AdaptiveMaxPool1d(2, True),
        lambda x: (x.reshape(2, 3, 2, 2).max(3), x.reshape(2, 3, 2, 2).argmax(3) + [0, 2]),
        X,
    ),
    plain(
        mint.nn.UpsamplingBilinear2d((5, 3)),
        lambda x: np.stack([x[..., 0], x.mean(3), x[..., 1]], 3),
        Random(1, 2, 5, 2),
    ),
    plain(
        mint.nn.CosineEmbeddingLoss(reduction="none"),
        lambda a, b, _: 1 - (a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1),
        MATRIX,
        MATRIX,
        np.ones(4, np.int64),
    ),
]
DRAWS = [
    lambda **given: mint.rand(2, 3, **given),
    lambda **given: mint.randn((2, 3), **given),
    lambda **given: mint.randint(1000, (6,), **given),
    lambda **given: mint.randperm(20, **given),
    lambda **given: mint.normal(1.0, 2.0, (6,), **given),
    lambda **given: mint.bernoulli(mint.full((40,), 0.5), **given),
    lambda **given: mint.multinomial(mint.ones(20), 6, **given),
]
RANDOM = [Case(Function(draw), [], None) for draw in DRAWS]


@pytest.mark.parametrize(("case", "verify"), each_check(FUNCTIONS + LAYERS + RANDOM), ids=label)
def test_mint(case, verify):
    verify(case)


@pytest.mark.parametrize(
    ("write", "expect"),
    [
        (F.relu_, lambda x: np.maximum(x, 0)),
        (lambda x: F.elu_(x, 0.5), lambda x: np.where(x > 0, x, 0.5 * np.expm1(x))),
        (F.inplace_silu, lambda x: x * special.expit(x)),
        (lambda x: F.hardtanh_(x, -0.1, 0.2), lambda x: x.clip(-0.1, 0.2)),
        (lambda x: F.threshold_(x, 0.1, 3), lambda x: np.where(x > 0.1, x, 3)),
        (mint.nn.Threshold(0.1, 3, inplace=True), lambda x: np.where(x > 0.1, x, 3)),
    ],
)
def test_activations_in_place_write_through_a_view(write, expect):
    def rewritten(x):
        x = x * 1
        write(x[1])
        return x

    start = CHANCES - 0.5
    for call in (rewritten, ms.jit(rewritten)):
        assert_close(call(Tensor(start)), np.stack([start[0], expect(start[1]), *start[2:]]))


def test_an_integer_tensor_cannot_hold_an_elu():
    with pytest.raises(TypeError, match="cannot hold"):
        F.elu_(Tensor([-1, 2]))


def test_other_names_of_the_same_functions():
    assert mint.conv2d is F.conv2d
    assert mint.nn.kl_div_ext is F.kl_div
    assert F.upsample is F.interpolate
    assert mint.optim.FusedAdamW is mint.optim.AdamW


def test_the_table_has_every_layer_that_nn_lacks():
    own = {name for name in mint.nn.__all__ if getattr(mint.nn, name) not in vars(nn).values()}
    assert {name for name in own if name[0].isupper()} <= set(map(str, LAYERS))


@pytest.mark.parametrize(
    ("made", "values", "dtype"),
    [
        (mint.zeros(2), [0, 0], ms.float32),
        (mint.ones((1, 2), dtype=ms.int8), [[1, 1]], ms.int8),
        (mint.full((1,), True), [True], ms.bool_),
        (mint.full((1,), 2), [2], ms.int64),
        (mint.empty_like(Tensor([1.0], ms.float16)), [0], ms.float16),
        (mint.linspace(0, 1, 3), [0, 0.5, 1], ms.float32),
        (mint.linspace(1, 50, 50, dtype=ms.int32), list(range(1, 51)), ms.int32),
        (mint.cumsum(Tensor([100, 100], ms.int8), 0), [100, 200], ms.int64),
        (mint.mean(Tensor([1, 2]), dtype=ms.float64), 1.5, ms.float64),
        (mint.topk(Tensor([1.0, 3.0]), 1)[1], [1], ms.int64),
        (mint.sort(Tensor([3.0, 1.0]))[1], [1, 0], ms.int64),
        (mint.argsort(Tensor([3.0, 1.0])), [1, 0], ms.int64),
        (mint.argmin(Tensor([3.0, 1.0])), 1, ms.int64),
        (mint.where(Tensor([False, True]))[0], [1], ms.int64),
        (F.one_hot(Tensor([1], ms.int32)), [[0, 1]], ms.int64),
    ],
)
def test_result_types(made, values, dtype):
    assert (made.tolist(), made.dtype) == (values, dtype)


def test_whole_tensor_comparisons_give_a_bool():
    x = Tensor([1.0, 1.0])
    assert [mint.equal(x, x), mint.equal(x, x[:1]), mint.allclose(x, x + 1e-6), mint.allclose(x, x + 1)] == [
        True,
        False,
    ] * 2


@pytest.mark.parametrize("shape", [(2**17,), (300, 500), (2**16, 3, 1)])
@pytest.mark.parametrize("place", [0, 255, 256, -1])
def test_equal_finds_one_difference_anywhere_in_large_tensors(shape, place):
    x = np.random.default_rng(0).standard_normal(shape).astype("f4")
    changed = x.copy()
    changed.flat[place] = np.nan
    pairs = [(x, x), (x, changed), (changed, changed)]
    assert [mint.equal(Tensor(a), Tensor(b)) for a, b in pairs] == [True, False, False]
    assert [mint.equal(Tensor(a).T, Tensor(b.T.copy())) for a, b in pairs] == [True, False, False]


@pytest.mark.parametrize("draw", DRAWS)
def test_a_generator_repeats_its_draws_and_leaves_the_global_stream_alone(draw):
    generator, before = ms.Generator().manual_seed(3), ms.get_rng_state().tolist()
    first, second = (draw(generator=generator).tolist() for _ in range(2))
    assert draw(generator=generator.manual_seed(3)).tolist() == first != second
    assert ms.get_rng_state().tolist() == before


def test_draws_have_their_distributions():
    ms.set_seed(0)
    like = mint.zeros(4000)
    for drawn, mean, deviation in [
        (mint.rand_like(like), 0.5, 12**-0.5),
        (mint.randn_like(like), 0, 1),
        (mint.normal(like + 3, 0.5), 3, 0.5),
        (mint.randint(2, 4, size=(4000,)), 2.5, 0.5),
        (mint.bernoulli(like + 0.1), 0.1, 0.3),
    ]:
        assert [drawn.asnumpy().mean(), drawn.asnumpy().std()] == pytest.approx([mean, deviation], abs=0.05)
    assert sorted(mint.multinomial(mint.ones(9), 9).tolist()) == sorted(mint.randperm(9).tolist()) == list(range(9))


@pytest.mark.parametrize(
    "kind", [mint.nn.ReLU, mint.nn.ReLU6, mint.nn.SiLU, mint.nn.ELU, mint.nn.Dropout, mint.nn.Dropout2d]
)
def test_inplace_overwrites_the_input_and_keeps_the_gradient(kind):
    x, results = Tensor(uniform(2, 4, 2, 2) * 20 - 10), []
    for inplace in (False, True):

        def forward(x, inplace=inplace):
            fresh = x * 1
            result = kind(inplace=inplace).set_train()(fresh)
            assert (result is fresh) == inplace
            return result

        ms.set_seed(0)
        results.append(ms.value_and_grad(forward)(x))
    for pair in zip(*results, strict=True):
        assert_close(*pair)


@pytest.mark.parametrize(("momentum", "shares"), [(0.25, (0.5625, 0.1875, 0.25)), (None, (0, 0.5, 0.5))])
def test_momentum_is_the_weight_of_the_new_batch(momentum, shares):
    layer, a, b = mint.nn.BatchNorm1d(3, momentum=momentum).set_train(), uniform(4, 3), uniform(5, 3)
    for x in (a, b):
        layer(Tensor(x))
    layer.set_train(False)(Tensor(a))
    assert_close(layer.running_mean, shares[1] * a.mean(0) + shares[2] * b.mean(0))
    assert_close(layer.running_var, shares[0] + shares[1] * a.var(0, ddof=1) + shares[2] * b.var(0, ddof=1))
    assert list(layer.state_dict()) == ["weight", "bias", "running_mean", "running_var", "num_batches_tracked"]
    assert layer.num_batches_tracked.item() == 2


def test_embedding_options():
    ms.set_seed(0)
    layer = mint.nn.Embedding(3, 1000, padding_idx=-1, scale_grad_by_freq=True)
    assert layer.weight.asnumpy().std(1) == pytest.approx([1, 1, 0], abs=0.1)
    assert ms.grad(layer, None, layer.weight)(Tensor([0, 0, 2]))[:, 0].tolist() == [1, 0, 0]
    given = mint.nn.Embedding(1, 2, max_norm=1.0, _weight=Tensor([[3.0, 4.0]]), _freeze=True)
    assert_close(given(Tensor([0])), [[0.6, 0.8]])
    assert given.trainable_params() == []


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: mint.max(ops.ones(2), keepdim=True), TypeError, "max: give either"),
        (lambda: mint.where(ops.ones(2) > 0, 1.0), TypeError, "both input and other"),
        (lambda: mint.dot(ops.eye(2), ops.eye(2)), ValueError, "not vectors"),
        (lambda: mint.rand(2, device="Ascend"), ValueError, "rand: the device 'Ascend'"),
        (lambda: mint.randint(5), TypeError, r"\(high, size\)"),
        (lambda: F.one_hot(Tensor([3]), 3), IndexError, "3 is outside"),
        (lambda: mint.nn.Conv2d(1, 1, 3, 2, "same"), ValueError, "Conv2d: padding='same' needs a stride of 1"),
        (lambda: mint.nn.ConvTranspose2d(1, 1, 3, padding_mode="reflect"), ValueError, "padding_mode must be"),
        (lambda: mint.nn.ConvTranspose2d(1, 1, 3, 2)(ops.ones((1, 2, 2)), (7, 5)), ValueError, r"must be \[5, 5\]"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("call", [mint.add, mint.sub, Tensor.add, Tensor.sub, Tensor.add_, Tensor.sub_])
def test_integers_take_only_an_integer_alpha(call):
    """MindSpore and PyTorch refuse the others too. A result in float32 would lose the last digit here."""
    for alpha in (1.0, 2.0, np.float32(2), 0.5):
        for other in (Tensor([1]), 1):
            with pytest.raises(TypeError, match="alpha must be an int"):
                call(Tensor([2**24 + 1]), other, alpha=alpha)
    assert abs(call(Tensor([2**24 + 1]), Tensor([1]), alpha=2).item() - (2**24 + 1)) == 2


@pytest.mark.parametrize(
    ("x", "y", "alpha"),
    [
        (np.int32([1]), np.uint8([200]), 2),
        (np.float32([1]), np.uint8([200]), -2),
        (np.float32([1]), np.float16([60000]), 2),
        (np.float64([1]), np.int32([2**24 + 1]), 0.1),
    ],
)
def test_alpha_scales_in_the_type_of_the_result(x, y, alpha):
    a, b, term = Tensor(x), Tensor(y), alpha * y.item()
    for total in (mint.add(a, b, alpha=alpha), a.add(b, alpha=alpha), mint.addcmul(a, b, b // b, value=alpha)):
        assert (total.dtype, total.item()) == (a.dtype, x.item() + term)
    assert mint.sub(a, b, alpha=alpha).item() == ops.subtract(a, b, alpha=alpha).item() == x.item() - term


def test_float_factors_that_mindspore_takes_for_integers():
    large, one = Tensor([2**24 + 1]), Tensor([1])
    assert mint.addcmul(large, one, one, value=2.0).tolist() == [2**24 + 3]
    assert ops.subtract(one, one, alpha=0.5).tolist() == [0.5]
