"""Every way to split a primitive gives, on simulated ranks, what the primitive gives whole."""

import importlib
import pkgutil

import numpy as np
import pytest

import sporo as ms
from sporo import nn, ops
from sporo._core import primitives
from sporo._core.dispatch.bind import operand_of, read
from sporo._core.dispatch.layers import Layer
from sporo._core.dispatch.primitive import Primitive
from sporo._core.primitives import fourier, gather, host, linalg, move
from sporo._core.primitives.quantized_tensors import quantized
from sporo._core.tensor.box import box
from sporo.nn._cell.narrowed import Recalled
from sporo.ops._networks.attention import attention
from sporo.parallel._planning import rules
from sporo.parallel._planning.moves import PARTIAL, WHOLE, Hint, Replace
from sporo.parallel._planning.vocabulary import AddRows, Summarize, TakeRows

RNG = np.random.default_rng(0)
SIDES = 2


def random(*shape):
    return ms.Tensor(RNG.normal(size=shape), ms.float32)


def ids(limit, *shape):
    return ms.Tensor(RNG.integers(0, limit, shape))


def written(x):
    x = x.copy()
    x[:, 1:3] = x[0, :2] * 2
    x[ids(4, 6)] = random(6, 6, 2)
    return x


def with_matrices(x):
    positive = ops.stop_gradient(x @ x.swapaxes(1, 2) + ops.eye(2))
    for kind in (linalg.Cofactors, linalg.LogDeterminant, linalg.Cholesky, linalg.Orthogonalize, linalg.Eigen):
        kind()(positive)
    linalg.PseudoInverse()(positive, ops.full((1, 1), 1e-6))
    linalg.Truncated()(positive, ops.full((1, 1), 1e-6), ops.zeros((1, 1)))
    linalg.LeastSquares()(positive, positive)
    linalg.Triangular(True)(positive.tril(), positive)
    linalg.LowerInverse()(positive.tril())
    linalg.SingularVectors()(positive)
    linalg.Eigenvalues()(positive)
    fourier.Fourier(False)(positive.astype(ms.complex64))
    fourier.Pair()(positive, positive[..., :1])
    fourier.HermitianFourier(True, positive.shape[-1])(fourier.RealFourier(False)(positive))
    linalg.Reflected(2)(linalg.Reflections()(positive)[0], positive[..., :1, :])
    return linalg.Determinant()(linalg.Solve()(positive, x))


MASK = ms.Tensor(RNG.random((2, 1, 6, 6)) < 0.3)
# Each is run with its gradient, and every primitive that they apply is then checked.
PROGRAMS = {
    "arithmetic": (lambda x: ops.where(x > 0, -x / random(6, 1), x * random(4, 1, 2) - x).half().float(), (4, 6, 2)),
    "special": (lambda x: ops.igamma(x * x, x * x + 1), (4, 2)),
    "shapes": (lambda x: ops.cat([x.reshape(2, 12, 2).permute(2, 0, 1)[:, :, ::2], x.reshape(2, 2, 12)], 2), (4, 6, 2)),
    "reductions": (lambda x: x.sum(1) + x.amax((0, 1)) + x.prod(1) + x.argmax(1) + (x > 0).any(1), (4, 6, 2)),
    "scans": (lambda x: ops.sort(x.cumsum(1), 0)[0] + ops.stop_gradient(x) + x.argsort(), (4, 6, 2)),
    "more scans": (lambda x: ops.logcumsumexp(x.cumprod(1), 0), (4, 6, 2)),
    "writes": (written, (4, 6, 2)),
    "gathers": (lambda x: ops.gather(x, ids(6, 8), 1).sum() + ops.embedding(ids(4, 2, 2), x[:, :, 0]).sum(), (4, 6, 2)),
    "elements": (lambda x: ops.scatter(x, 1, ids(6, 4, 2, 2), x.gather(1, ids(6, 4, 4, 2))), (4, 6, 2)),
    "borders": (lambda x: ops.pad(ops.pad(x, (1, 1), "reflect"), (0, 0, 2, 0), value=3), (4, 6, 2)),
    "products": (lambda x: nn.Dense(6, 4)(x @ random(2, 1, 2, 6)), (4, 6, 2)),
    "quantized": (lambda x: ops.dense(x, quantized(random(4, 6), 8)), (4, 6)),
    "convolution": (nn.Conv2d(4, 6, 3, has_bias=True), (2, 4, 4, 4)),
    "grouped": (nn.Conv2d(4, 8, 3, group=2, has_bias=True), (2, 4, 4, 4)),
    "pools": (lambda x: nn.MaxPool2d(2, 2)(x) + nn.AvgPool2d(2, 2)(x), (2, 4, 4, 4)),
    "bins": (lambda x: ops.interpolate(ops.adaptive_max_pool2d(x, 3), 5, mode="bilinear"), (2, 4, 4, 4)),
    "fractions": (lambda x: ops.fractional_max_pool2d(x, 2, 2), (2, 4, 4, 4)),
    "samples": (lambda x: ops.grid_sample(x, x[..., :2] / 2), (2, 4, 4, 4)),
    "alignments": (lambda x: ops.ctc_loss(x, ids(3, 2, 2) + 1, (4, 3), (2, 1))[0], (4, 2, 4)),
    "norms": (nn.SequentialCell(nn.BatchNorm2d(4), nn.GroupNorm(2, 4), nn.LayerNorm((4,))), (2, 4, 4, 4)),
    "softmax": (lambda x: ops.softmax(x) + ops.cross_entropy(x, ids(6, 4), reduction="none")[:, None], (4, 6)),
    "attention": (lambda x: attention(x, x * 2, x + 1, MASK) + attention(x, x, x, random(6), True), (2, 4, 6, 2)),
    "shared heads": (lambda x: sum(attention(x, x[:, :n], x[:, -n:], shares_heads=True) for n in (1, 2)), (2, 4, 6, 2)),
    "rms norm": (lambda x: ops.rms_norm(x, x[0, 0])[0], (2, 4, 6)),
    "encoder": (nn.TransformerEncoderLayer(8, 2, 8, 0.0, batch_first=True), (2, 4, 8)),
    "recurrence": (lambda x: nn.LSTM(4, 2)(x)[0] + nn.GRU(4, 2)(x)[0], (4, 2, 4)),
    "singular": (linalg.SingularValues(), (4, 2, 2)),
    "matrices": (with_matrices, (4, 2, 2)),
    "recomputed": (lambda x: ms.recompute(ops.tanh, x), (4, 2)),
    "checks": (lambda x: (host.require(x == x, ""), gather.WrapIndex(4)(ids(4, 2, 2)), move.Move(None)(x))[2], (4, 2)),
    "searches": (lambda x: x * ops.searchsorted(ops.sort(x)[0], x), (4, 2)),
}


class Listing(Layer):
    def __init__(self):
        self.applied = []

    def apply(self, primitive, values):
        self.applied.append((primitive, list(values)))
        return self.below.apply(primitive, values)


def applications(name):
    function, shape = PROGRAMS[name]
    weights = function.trainable_params() if isinstance(function, nn.Cell) else []
    with Listing() as listing:
        listing.can_compile = False
        ms.grad(lambda x: (function(x) ** 2).sum(), 0, weights)(random(*shape))
    return listing.applied


def shares(value, placement):
    if placement == WHOLE:
        return [operand_of(value)] * SIDES
    whole = box(value).asnumpy()
    if placement != PARTIAL:
        return list(map(ms.Tensor, np.split(whole, SIDES, placement)))
    noise = RNG.integers(-2, 3, whole.shape).astype(whole.dtype)
    return [ms.Tensor(whole - noise), ms.Tensor(noise)]


def as_tuple(out):
    return out if isinstance(out, tuple) else (out,)


def checked_options(primitive, values):
    expected = as_tuple(primitive(*map(operand_of, values)))
    operands, results = tuple(value.spec for value in values), tuple(read(each).spec for each in expected)
    options = [
        *rules.splitting_options(primitive, operands, results),
        *rules.linear_options(primitive, operands, results),
    ]
    options = [option for option in options if rules.divides(option, operands + results, SIDES)]
    for option in options:
        local = rules.on_one_side(primitive, option, operands, results, SIDES)
        ranks = [as_tuple(local(*own)) for own in zip(*map(shares, values, option.inputs), strict=True)]
        for whole, placement, *parts in zip(expected, option.outputs, *ranks, strict=True):
            parts = [part.asnumpy() for part in parts]
            found = sum(parts) if placement == PARTIAL else np.concatenate(parts, placement)
            tolerance = 1e-2 if ms.float16 in {spec.dtype for spec in operands} else 1e-4
            scale = max(1, np.abs(found.astype(complex)[np.isfinite(found)]).max(initial=0))
            np.testing.assert_allclose(found, whole.asnumpy(), 0, tolerance * scale, err_msg=f"{primitive} {option}")
    return options


def with_subclasses(kind):
    return {kind}.union(*map(with_subclasses, kind.__subclasses__()))


def test_every_rule_on_simulated_ranks():
    for module in pkgutil.iter_modules(primitives.__path__):
        importlib.import_module(f"{primitives.__name__}.{module.name}")
    split = {
        type(primitive)
        for name in PROGRAMS
        for primitive, values in applications(name)
        if any(option.splits for option in checked_options(primitive, values))
    }
    ours = {kind for kind in with_subclasses(Primitive) if kind.__module__.startswith("sporo.")}
    ours -= {kind for kind in ours if ".backend." in kind.__module__ or kind.is_checked}  # made after planning
    with_rules = {kind for kind in ours if kind.dims or kind.split_dims is not Primitive.split_dims}
    assert with_rules - split == {
        Hint,
        Replace,
        TakeRows,
        AddRows,
        Summarize,
        Recalled,  # never in a trace
        primitives.shape._Ranged,
        primitives.scans.Scan,
        primitives.normalize.RowNorm,
    }  # the jobs check the planner's own


def test_a_wrong_rule_is_caught(monkeypatch):
    monkeypatch.setattr(primitives.softmax.Softmax, "dims", "*->*")
    with pytest.raises(AssertionError, match="Softmax"):
        checked_options(primitives.softmax.Softmax(False), [read(random(4, 6))])
