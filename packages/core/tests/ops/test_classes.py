"""Operator classes, each against its function or against NumPy."""

import inspect
import math

import numpy as np
import pytest
from op_table import Case, assert_close, between, brief_table, compiled, normal
from scipy import special, stats

import sporo as ms
from sporo import Tensor, ops


def tensor(array):
    return Tensor(array, ms.float32)


V, M, P = tensor(normal(3)), tensor(normal(2, 3)), tensor(between(0.1, 0.9, 2, 3))
IMAGE, VOLUME = tensor(normal(1, 2, 4, 4)), tensor(normal(1, 2, 3, 4, 4))
SQUARE, KERNEL = tensor(np.eye(3) * 3 + 1), tensor(normal(2, 2, 2, 2, 2))
ROWS, LABELS = Tensor([1, 0, 1]), Tensor([2, 0])
POOLED, ARGMAX = ops.max_pool2d(IMAGE, 2, return_indices=True)
POOLED_3D, ARGMAX_3D = ops.max_pool3d(VOLUME, 2, return_indices=True)
SAMPLES = tensor(between(0, 1, 1, 2, 2))
GRID, GRID_3D = tensor(between(-1, 1, 1, 2, 2, 2)), tensor(between(-1, 1, 1, 1, 2, 2, 3))
LOGS = tensor(normal(4, 1, 3)).softmax(-1).log()
SAME = [  # an operator, its inputs, and a function of them that gives the same
    (ops.Round(), (M, 1), lambda x, n: ops.round(x, decimals=n)),
    (ops.Mvlgamma(2), (P + 1,), lambda x: ops.mvlgamma(x, 2)),
    (ops.Logit(0.3), (P,), lambda x: ops.logit(x, 0.3)),
    (ops.NanToNum(1, 2, 3), (Tensor([math.nan, math.inf, -math.inf]),), lambda x: Tensor([1.0, 2, 3])),
    (ops.IsClose(0, 0.7), (M, P), lambda x, y: (x - y).abs() <= 0.7),
    (ops.EqualCount(), (ROWS, ROWS * ROWS + ROWS), lambda x, y: Tensor([1])),
    (ops.CountNonZero(), (ROWS,), lambda x: Tensor(2)),
    (ops.L2Loss(), (M,), lambda x: (x * x).sum() / 2),
    (ops.SquareSumAll(), (M, P), lambda x, y: ((x * x).sum(), (y * y).sum())),
    (ops.ReduceStd(1), (M,), lambda x: (x.std(1, 1), x.mean(1))),
    (ops.Median(axis=1, keep_dims=True), (M,), lambda x: ops.median(x, 1, True)),
    (ops.Median(True), (M,), lambda x: ops.median(x.ravel())),
    (ops.Cummax(1), (M,), lambda x: ops.cummax(x, 1)),
    (ops.Cummin(1), (M,), lambda x: ops.cummin(x, 1)),
    (ops.CumulativeLogsumexp(True), (V, 0), lambda x, _: ops.CumSum(True)(x.exp(), 0).log()),
    (ops.Histogram(2, 0, 1), (M,), lambda x: ops.histc(x, 2, 0, 1)),
    (ops.Bincount(), (Tensor([1, 5, 1]), 2, V), lambda x, n, w: ops.stack([w[0] * 0, w[0] + w[2]])),
    (ops.Bucketize([0.0, 1.0]), (ROWS,), lambda x: (x + 1).int()),
    (ops.SearchSorted(ms.int32, True), (Tensor([0, 1]), ROWS), lambda _, x: (x + 1).int()),
    (ops.Cross(), (M, P), ops.cross),
    (ops.Cdist(1), (M, P), lambda x, y: ops.cdist(x, y, 1)),
    (ops.Pdist(1), (M,), lambda x: ops.pdist(x, 1)),
    (ops.Renorm(1, 0, 0.5), (M,), lambda x: ops.renorm(x, 1, 0, 0.5)),
    (ops.Cholesky(True), (SQUARE,), lambda x: ops.cholesky(x, True)),
    (ops.CholeskyInverse(), (SQUARE,), ops.cholesky_inverse),
    (ops.CholeskySolve(), (M.T, SQUARE), ops.cholesky_solve),
    (ops.MatrixInverse(True), (SQUARE.tril(),), lambda x: x.T.inverse()),
    (ops.MatrixPower(2), (SQUARE,), lambda x: x @ x),
    (ops.LuUnpack(), (SQUARE, Tensor([2, 3, 3])), ops.lu_unpack),
    (ops.Qr(True), (M.T,), lambda x: ops.qr(x, "complete")),
    (ops.Svd(compute_uv=False), (M,), lambda x: (ops.svd(x)[0], ops.zeros(1), ops.zeros(1))),
    (ops.Eig(True), (SQUARE,), ops.eig),
    (ops.FFTWithSize(2, False, True), (M,), ops.rfft2),
    (ops.FFTWithSize(1, True, True, "ortho", True, (5,)), (ops.fft(M),), lambda x: ops.irfft(x, 5, norm="ortho")),
    (
        ops.STFT(2, 1, 2, False, True, True),
        (M, V[:2]),
        lambda x, w: ops.stft(x, 2, 1, 2, w, False, return_complex=True),
    ),
    (ops.Pack(1), ((V, V),), lambda x: ops.stack(x, 1)),
    (ops.Unpack(1), (M,), lambda x: x.unbind(1)),
    (ops.TensorShape(), (M,), lambda x: Tensor([2, 3])),
    (ops.IdentityN(), ((M, V),), tuple),
    (ops.ReverseV2([1]), (M,), ops.fliplr),
    (ops.ReverseSequence(1), (M, LABELS), lambda x, _: ops.stack([x[0, [1, 0, 2]], x[1]])),
    (ops.Meshgrid("ij"), ((V, V[:2]),), lambda x: ops.meshgrid(*x, indexing="ij")),
    (ops.Tril(1), (M,), lambda x: x.tril(1)),
    (ops.Triu(1), (M,), lambda x: x.triu(1)),
    (ops.DiagPart(), (ops.diag(M),), lambda _: M),
    (ops.FillDiagonal(1, True), (ops.zeros((4, 2)),), lambda _: tensor([[1, 0], [0, 1], [0, 0], [1, 0]])),
    (ops.MatrixDiagPartV3(), (ops.arange(4).view(2, 2), (-1, 1), 9), lambda *_: Tensor([[9, 1], [0, 3], [2, 9]])),
    (ops.MatrixDiagV3(), (Tensor([[8, 1], [0, 3]]), (0, 1), -1, -1, 9), lambda *_: Tensor([[0, 1], [9, 3]])),
    (ops.MirrorPad(), (M, ((0, 0), (2, 1))), lambda x, _: ops.pad(x, (2, 1), "reflect")),
    (ops.PadV3("edge", False), (M, (1, 0, 2, 1)), lambda x, _: ops.pad(x, (1, 2, 0, 1), "replicate")),
    (ops.ChannelShuffle(2), (IMAGE.view(1, 4, 8),), lambda x: x[:, [0, 2, 1, 3]]),
    (ops.SpaceToDepth(2), (IMAGE,), lambda x: ops.cat([x[..., i::2, j::2] for i in (0, 1) for j in (0, 1)], 1)),
    (ops.DepthToSpace(2), (ops.SpaceToDepth(2)(IMAGE),), lambda _: IMAGE),
    (
        ops.SpaceToBatchND(2, [[0, 0], [2, 0]]),
        (IMAGE,),
        lambda x: ops.cat([ops.pad(x, (2, 0))[..., i::2, j::2] for i in (0, 1) for j in (0, 1)]),
    ),
    (ops.ExtractImagePatches(2, 2, 1), (IMAGE,), ops.SpaceToDepth(2)),
    (ops.Im2Col(2, 2), (IMAGE,), lambda x: ops.unfold(x, 2, stride=2).view(1, 2, 4, 4)),
    (ops.Col2Im(2, stride=2), (ops.Im2Col(2, 2)(IMAGE), (4, 4)), lambda *_: IMAGE),
    (ops.UnravelIndex(), (Tensor([5, 1]), (2, 3)), lambda *_: Tensor([[1, 0], [2, 1]])),
    (ops.EmbeddingLookup(), (M, Tensor([5, 3, 6]), 4), lambda x, *_: ops.stack([x[1], V * 0, V * 0])),
    (ops.TensorScatterElements(1, "add"), (M, LABELS[:, None], P), lambda x, i, y: x.scatter_add(1, i, y)),
    (ops.MaskedScatter(), (M, M > 0, P), Tensor.masked_scatter),
    (ops.InplaceAdd((1, 0)), (M, P), lambda x, y: x + y.flipud()),
    (ops.InplaceSub((1, 0)), (M, P), lambda x, y: x - y.flipud()),
    (ops.InplaceUpdateV2(), (M, 1, V[None]), lambda x, _, y: ops.cat([x[:1], y])),
    (ops.IndexPut(1), (V, V, [ROWS]), lambda x, y, i: x.index_add(0, i[0], y)),
    (ops.SparseToDense(), (Tensor([[0, 1]]), Tensor([5]), (1, 2)), lambda *_: Tensor([[0, 5]])),
    (
        ops.UnsortedSegmentMax(),
        (Tensor([-math.inf]), Tensor([0]), 2),
        lambda *_: tensor([-math.inf, np.finfo("f").min]),
    ),
    (ops.FillV2(), ((2,), Tensor(3)), lambda *_: Tensor([3, 3])),
    (ops.Range(), (0, 5, 2), ops.arange),
    (ops.LogSpace(3, 2), (0, 2), lambda *_: tensor([1, 2, 4])),
    (ops.TrilIndices(2, 3), (), lambda: ops.tril_indices(2, 3).int()),
    (ops.TriuIndices(2, 3, 1), (), lambda: ops.triu_indices(2, 3, 1).int()),
    (ops.BartlettWindow(False), (5,), lambda n: ops.bartlett_window(n, False)),
    (ops.BlackmanWindow(), (5,), ops.blackman_window),
    (ops.HammingWindow(True, 0.5, 0.5), (5,), lambda n: ops.hann_window(n).float()),
    (ops.RandpermV2(3, 1), (6,), lambda n: ops.randperm(n, 3, 1)),
    (ops.Gelu(), (M,), lambda x: ops.gelu(x, "tanh")),
    (ops.Elu(2.0), (M,), lambda x: ops.elu(x, 2.0)),
    (ops.CeLU(2.0), (M,), lambda x: ops.celu(x, 2.0)),
    (ops.HShrink(0.7), (M,), lambda x: ops.hardshrink(x, 0.7)),
    (ops.SoftShrink(0.7), (M,), lambda x: ops.softshrink(x, 0.7)),
    (ops.GLU(0), (M,), lambda x: ops.glu(x, 0)),
    (ops.BatchNorm(), (M, V, V, V, P[0]), lambda x, g, b, m, v: (ops.batch_norm(x, m, v, g, b), m, v, m, v)),
    (ops.BinaryCrossEntropy("sum"), (P, P, V), lambda *x: ops.binary_cross_entropy(*x, "sum")),
    (ops.BCEWithLogitsLoss("sum"), (M, P, V, P), lambda *x: ops.binary_cross_entropy_with_logits(*x, "sum")),
    (ops.SmoothL1Loss(0.5, "sum"), (M, P), lambda *x: ops.smooth_l1_loss(*x, 0.5, "sum")),
    (ops.MultiMarginLoss(2), (M, LABELS), lambda *x: ops.multi_margin_loss(*x, 2)),
    (ops.NLLLoss("sum", 0), (M, LABELS, V), lambda x, _, w: (-x[0, 2] * w[2], w[2])),
    (ops.SparseSoftmaxCrossEntropyWithLogits(), (M, LABELS), ops.cross_entropy),
    (ops.SparseSoftmaxCrossEntropyWithLogits(True), (M, LABELS), ms.grad(ops.cross_entropy)),
    (ops.CTCLossV2(), (LOGS, Tensor([[1, 2]]), [4], [2]), lambda *x: ops.ctc_loss(*x, reduction="none")),
    (ops.Conv3D(2, 2, pad_mode="same"), (VOLUME, KERNEL), lambda *x: ops.conv3d(*x, pad_mode="same")),
    (ops.Conv3DTranspose(2, 2, 2, stride=2), (VOLUME, KERNEL), lambda *x: ops.conv3d_transpose(*x, stride=2)),
    (ops.MaxPool3D(2, 2), (VOLUME,), lambda _: POOLED_3D),
    (ops.AvgPool3D(2, 1, "pad", 1), (VOLUME,), lambda x: ops.avg_pool3d(x, 2, 1, 1)),
    (ops.AvgPool3D(2, 1, "same"), (VOLUME,), lambda x: ops.avg_pool3d(ops.pad(x, (0, 1) * 3), 2)),
    (ops.MaxPoolWithArgmaxV2(2), (IMAGE,), lambda _: (POOLED, ARGMAX)),
    (ops.MaxPool3DWithArgmax(2, 2, 0), (VOLUME,), lambda _: (POOLED_3D, ARGMAX_3D)),
    (ops.MaxUnpool2D(2, output_shape=(1, 2, 4, 4)), (POOLED, ARGMAX), lambda *x: ops.max_unpool2d(*x, 2)),
    (ops.MaxUnpool3D(2), (POOLED_3D, ARGMAX_3D), lambda *x: ops.max_unpool3d(*x, 2)),
    (ops.AdaptiveAvgPool2D(3), (IMAGE,), lambda x: ops.adaptive_avg_pool2d(x, 3)),
    (ops.AdaptiveAvgPool3D(2), (VOLUME,), lambda x: ops.adaptive_avg_pool3d(x, 2)),
    (ops.AdaptiveMaxPool2D(2), (IMAGE,), lambda _: (POOLED, ARGMAX)),
    (ops.AdaptiveMaxPool3D(), (VOLUME, (1, 2, 2)), lambda *x: ops.adaptive_max_pool3d(*x, True)),
    (
        ops.FractionalMaxPoolWithFixedKsize(2, 2),
        (IMAGE, SAMPLES),
        lambda x, s: ops.fractional_max_pool2d(x, 2, 2, None, True, s),
    ),
    (
        ops.FractionalMaxPool3DWithFixedKsize(2, 2),
        (VOLUME, ops.zeros((1, 2, 3))),
        lambda x, _: ops.max_pool3d(x, 2, (1, 2, 2), return_indices=True),
    ),
    (ops.ResizeBicubic(True), (IMAGE, (3, 5)), lambda *x: ops.interpolate(*x, mode="bicubic", align_corners=True)),
    (ops.ResizeBicubic(False, True), (IMAGE, (3, 5)), lambda *x: ops.interpolate(*x, mode="bicubic")),
    (ops.ResizeNearestNeighborV2(), (IMAGE, (3, 5)), ops.interpolate),
    (ops.ResizeLinear1D(), (IMAGE[0], (5,)), lambda *x: ops.interpolate(*x, mode="linear", align_corners=True)),
    (ops.UpsampleNearest3D(), (VOLUME, None, (2.0, 1.0, 1.5)), ops.interpolate),
    (ops.UpsampleTrilinear3D(), (VOLUME, (2, 5, 3)), lambda *x: ops.interpolate(*x, mode="trilinear")),
    (ops.AffineGrid(True), (M[None], (1, 1, 2, 3)), lambda *x: ops.affine_grid(*x, True)),
    (ops.GridSampler2D("nearest"), (IMAGE, GRID), lambda *x: ops.grid_sample(*x, "nearest")),
    (ops.GridSampler3D(), (VOLUME, GRID_3D), ops.grid_sample),
    (ops.ForiLoop(), (1, 4, lambda i, x: x * i, V), lambda *_: V * 6),
    (ops.Morph(ops.exp, None, None), (V,), ops.exp),
    (ops.PyFunc(np.exp, [ms.float32], [(3,)], [ms.float32], [(3,)]), ([V],), lambda _: (V.exp(),)),
]
WITHOUT_SETTINGS = """
    ACos Acosh Addcdiv Addcmul Angle Asin Asinh Atan Atan2 Atanh BesselI0 BesselI0e BesselI1 BesselI1e BesselJ0 BesselJ1
    BesselY0 BesselY1 BitwiseAnd BitwiseOr BitwiseXor ComplexAbs Conj Cosh Dense Diag Digamma Erfc Erfinv Expm1 FastGeLU
    FastGelu Fmax GatherV2 Gcd Geqrf Ger HSigmoid HSwish Heaviside Hypot Igamma Igammac Imag IndexFill Inv IsFinite
    IsInf IsNan Lcm LeftShift Lerp LerpScalar Lgamma LinSpace Log1p LogMatrixDeterminant LogicalXor LuSolve MaskedFill
    MaskedSelect MatrixDeterminant Mish Mod NextAfter NonZero Orgqr PReLU Polar Polygamma Rank Real RightShift Rint
    ScalarToArray ScalarToTensor SeLU Sinc Sinh Softplus Softsign StopGradient Tan TensorAdd TensorScatterAdd Trace
    TransposeExtView TransposeView Trunc TruncateMod TupleToArray Unique UnsortedSegmentSum UpdateState Xlogy Zeta
"""


def lstm(x, h, c, w):
    outputs = []
    for step in x:
        i, f, g, o = np.split(step @ w[:8].reshape(4, 2).T + h @ w[None, 8:12] + w[12:16] + w[16:], 4, -1)
        c = special.expit(f) * c + special.expit(i) * np.tanh(g)
        outputs.append(h := special.expit(o) * np.tanh(c))
    return np.concatenate(outputs), h, c


CASES = [
    Case(
        "LSTM", lambda *x: ops.LSTM(2, 1, 1, True, False, 0.0)(*x)[:3], [(2, 1, 2), (1, 1, 1), (1, 1, 1), (20,)], lstm
    ),
]
test_brief_table = brief_table(CASES)


@pytest.mark.parametrize(("operator", "inputs", "function"), SAME, ids=[row[0].name for row in SAME])
def test_class_gives_what_its_function_does(operator, inputs, function):
    got, want = operator(*inputs), function(*inputs)
    assert_close(got, want)
    assert ops.HyperMap()(ops.dtype, got) == ops.HyperMap()(ops.dtype, want)


@pytest.mark.slow
@pytest.mark.parametrize(("operator", "inputs", "function"), SAME, ids=[row[0].name for row in SAME])
def test_class_compiles(operator, inputs, function):
    assert_close(compiled(lambda: operator(*inputs)), function(*inputs))


@pytest.mark.parametrize("name", WITHOUT_SETTINGS.split())
def test_plain_class_is_the_function_of_its_name(name):
    others = {
        "ComplexAbs": "abs", "Inv": "reciprocal", "LerpScalar": "lerp", "Mod": "fmod", "TruncateMod": "fmod",
        "Rint": "round", "LeftShift": "bitwise_left_shift", "RightShift": "bitwise_right_shift",
        "HSigmoid": "hardsigmoid", "HSwish": "hardswish", "GatherV2": "gather", "LogMatrixDeterminant": "slogdet",
        "MatrixDeterminant": "det", "ScalarToArray": "scalar_to_tensor", "TransposeExtView": "swapaxes",
        "TransposeView": "transpose", "UpdateState": "depend",
    }  # fmt: skip
    functions = {each.replace("_", ""): each for each in ops.__all__ if each.islower()}
    assert getattr(ops, name)().__call__ is getattr(ops, others.get(name) or functions[name.lower()])


@pytest.mark.parametrize(
    ("draw", "law"),
    [
        (lambda n: ops.StandardLaplace()((n,)), stats.laplace()),
        (lambda n: ops.laplace((n,), 1.0, 2.0), stats.laplace(1, 2)),
        (lambda n: ops.TruncatedNormal()((n,)), stats.truncnorm(-2, 2)),
        (lambda n: ops.Cauchy([n], 1.0, 2.0)(), stats.cauchy(1, 2)),
        (lambda n: ops.LogNormalReverse(0.0, 0.5)(ops.zeros(n)), stats.lognorm(0.5)),
        (lambda n: ops.RandomShuffle()(ops.arange(10 * n) / (10 * n))[:n], stats.uniform()),
        (lambda n: ops.zeros(n).normal_(1, 2), stats.norm(1, 2)),
        (lambda n: ops.zeros(n).uniform_(1, 3, generator=ms.Generator()), stats.uniform(1, 2)),
    ],
)
def test_draws_follow_their_law(draw, law):
    ms.set_seed(0)
    assert stats.kstest(draw(2000).asnumpy(), law.cdf).pvalue > 0.01


@pytest.mark.parametrize(
    "draw",
    [
        lambda n: ops.Bernoulli()(ops.zeros(n), 0.75),
        lambda n: ops.full(n, 0.75).bernoulli(),
        lambda n: ops.UniformInt()((n,), Tensor(0), Tensor(4)) > 0,
        lambda n: ops.zeros(n).random_(0, 4) > 0,
        lambda n: ops.zeros(n, ms.int8).random_() >= 32,
        lambda n: ops.Multinomial()(tensor([1, 3]), n),
        lambda n: ops.MultinomialWithReplacement(n, True)(tensor([1, 3]), 1, 2),
        lambda n: ops.RandomCategorical()(tensor([[1, 3]]).log(), n),
        lambda n: ops.Dropout2D(0.75)(ops.ones((n, 1, 1, 2)))[1],
        lambda n: ops.Dropout3D(0.75)(ops.ones((n, 1, 1, 1, 2)))[0] * 0.75,
        lambda n: ops.RandomChoiceWithMask(n)(ops.arange(20 * n) % 2 == 0)[0] >= 5 * n,
    ],
)
def test_draws_hold_three_times_in_four(draw):
    ms.set_seed(0)
    assert_close(draw(2000).float().mean(), 0.75, 0.03)


def test_results_that_depend_on_data():
    places, is_real = ops.RandomChoiceWithMask(3)(Tensor([[False, True], [True, False]]))
    assert (sorted(places[:2].tolist()), is_real.tolist()) == ([[0, 1], [1, 0]], [True, True, False])
    boxes = tensor([[1, 0, 3, 2, 0.5], [0, 0, 2, 2, 0.9], [2, 0, 4, 2, 0.1]])  # the last only overlaps a suppressed one
    ranked, _, kept = ops.NMSWithMask(0.3)(boxes)
    assert (ranked[:, 0].tolist(), kept.tolist()) == ([0, 1, 2], [True, False, True])
    scores = ops.one_hot(Tensor([[0, 1], [0, 2], [2, 1], [0, 0]]), 3).float()
    decoded = [each.tolist() for each in ops.CTCGreedyDecoder()(scores, Tensor([4, 1]))]
    assert decoded == [[[0, 0], [0, 1], [1, 0]], [0, 0, 1], [2, 2], [[-4], [-1]]]
    assert [x.tolist() for x in ops.UniqueConsecutive(False, True)(Tensor([1, 1, 2]))] == [[1, 2], [], [2, 1]]
    assert ops.InvertPermutation()((2, 0, 1)) == (1, 2, 0)
    assert ops.WhileLoop()(lambda x: x < 5, lambda x: x * 2, Tensor(1)).item() == 8
    assert ops.Scan()(lambda total, x: (total + x, total), 0, [1, 2, 3]) == (6, [0, 1, 3])


def test_hooks_and_assertions(wrap):
    seen = []
    double, watch = ops.InsertGradientOf(lambda grad: grad * 2), ops.HookBackward(lambda grads: seen.append(len(grads)))
    assert wrap(ms.grad(lambda x: double(watch(x) * 3) + x))(Tensor(1.0)).item() == 7
    assert seen == [1]
    assert ms.grad(ops.Morph(ops.exp, None, None, lambda x, out, dout: (dout * 5,)))(Tensor(1.0)).item() == 5
    with pytest.raises(ValueError, match="Assert: .*too small"):
        wrap(lambda x: ops.Assert()(x > 2, ["too small", x]))(Tensor(1.0))


@pytest.mark.parametrize(
    ("operator", "function", "usage"),
    [(ops.Mul, ops.mul, "Mul()(input, other)"), (ops.Sort, ops.sort, "Sort(axis, descending)(x)")],
)
def test_an_operator_shares_the_text_of_its_function(operator, function, usage):
    summary, details = inspect.getdoc(function).split("\n\n", 1)
    assert operator.__doc__.startswith(f"{summary}\n\n`{usage}` is the operator form of `ops.{function.__name__}`")
    assert operator.__doc__.endswith(details)


def test_every_operator_has_a_text():
    classes = [each for name in ops.__all__ if inspect.isclass(each := getattr(ops, name))]
    assert [each.__name__ for each in classes if not each.__doc__] == []
