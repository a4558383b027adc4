"""Convolution, pooling, normalization, resampling and losses, against loops and formulas in NumPy."""

import numpy as np
from op_table import Case, assert_close, between, normal, table
from PIL import Image
from scipy import ndimage, special

import sporo as ms
from sporo import Tensor, ops

IMAGE, LOGITS = (2, 2, 5, 4), (4, 3)
LABELS, WEIGHTS = np.int32([2, 0, 1, 2]), np.array([0.5, 2.0, 1.0])
CHANCES = special.softmax(normal(4, 3), 1)


def windows(x, kernel, stride=1, padding=0, dilation=1, fill=0.0):
    """(batch, channels, *output size, *kernel). `padding` is one amount or a pair for each axis."""
    rank = len(kernel)
    x = np.pad(x, [(0, 0), (0, 0), *np.broadcast_to(padding, (rank, 2))], constant_values=fill)
    strides, dilations = np.broadcast_to(stride, rank), np.broadcast_to(dilation, rank)
    reach = [(k - 1) * d + 1 for k, d in zip(kernel, dilations, strict=True)]
    found = np.lib.stride_tricks.sliding_window_view(x, reach, range(2, rank + 2))
    return found[:, :, *[slice(None, None, step) for step in (*strides, *dilations)]]


def convolved(x, weight, groups=1, **options):
    rank = weight.ndim - 2
    pairs = zip(np.split(windows(x, weight.shape[2:], **options), groups, 1), np.split(weight, groups), strict=True)
    parts = [np.tensordot(a, b, ([1, *range(-rank, 0)], range(1, rank + 2))) for a, b in pairs]
    return np.moveaxis(np.concatenate(parts, -1), -1, 1)


def transposed(y, weight, shape, **options):
    """By the definition: the adjoint of the convolution."""
    units = np.eye(np.prod(shape)).reshape(-1, *shape)
    return np.array([(convolved(unit, weight, **options) * y).sum() for unit in units]).reshape(shape)


def binned(x, size, reduce):
    rows, columns = (
        [slice(i * n // m, -(-(i + 1) * n // m)) for i in range(m)] for n, m in zip(x.shape[2:], size, strict=True)
    )
    return np.array([[reduce(x[..., r, c], (2, 3)) for c in columns] for r in rows]).transpose(2, 3, 0, 1)


def standard(x, axes, eps=1e-5):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + eps)


def sampled(x, rows, columns, order=1, mode="nearest"):
    points = np.broadcast_arrays(rows, columns)
    return np.array([[ndimage.map_coordinates(plane, points, order=order, mode=mode) for plane in each] for each in x])


def centres(size, count):
    return (np.arange(count) + 0.5) * size / count - 0.5


def bicubic(x, size):
    """Pillow's kernel is MindSpore's: Keys' with a = -0.5, and no weight outside the image."""
    planes = [Image.fromarray(plane.astype(np.float32)) for plane in x.reshape(-1, *x.shape[2:])]
    return np.reshape([plane.resize(size[::-1], Image.BICUBIC) for plane in planes], (*x.shape[:2], *size))


def grid_case(padding, align, scipy_mode):
    def expect(x, grid):
        pairs = zip((grid[0, ..., 1], grid[0, ..., 0]), x.shape[2:], strict=True)
        points = [(g + 1) * (n - 1) / 2 if align else ((g + 1) * n - 1) / 2 for g, n in pairs]
        return sampled(x, *points, mode=scipy_mode)

    inputs = [(1, 2, 3, 4), between(-1.4, 1.4, 1, 2, 3, 2)]
    return Case(
        f"grid_sample {padding}", lambda x, g: ops.grid_sample(x, g, "bilinear", padding, align), inputs, expect
    )


def label_losses(x, labels):
    return -special.log_softmax(x, 1)[np.arange(len(x)), labels]


def bce(p, y, positive=1.0):
    return -(positive * y * np.log(p) + (1 - y) * np.log1p(-p))


CONVOLUTIONS = [
    Case(
        "conv2d",
        lambda x, w, b: ops.conv2d(x, w, b, (2, 1), "pad", (1, 0, 2, 1), (1, 2)),
        [IMAGE, (3, 2, 3, 2), (3,)],
        lambda x, w, b: convolved(x, w, stride=(2, 1), padding=[(1, 0), (2, 1)], dilation=(1, 2)) + b[:, None, None],
    ),
    Case(
        "conv2d same in groups",
        lambda x, w: ops.conv2d(x, w, stride=2, pad_mode="same", groups=2),
        [IMAGE, (4, 1, 3, 3)],
        lambda x, w: convolved(x, w, 2, stride=2, padding=[(1, 1), (0, 1)]),
    ),
    Case("conv1d", lambda x, w: ops.conv1d(x, w, stride=2), [(2, 2, 7), (3, 2, 3)], lambda *x: convolved(*x, stride=2)),
    Case("conv3d", ops.conv3d, [(1, 2, 3, 3, 2), (2, 2, 2, 2, 1)], convolved),
    Case(
        "Conv2D NHWC",
        ops.Conv2D(3, 2, data_format="NHWC"),
        [(1, 3, 4, 2), (3, 2, 2, 2)],
        lambda x, w: np.moveaxis(convolved(np.moveaxis(x, 3, 1), np.moveaxis(w, 3, 1)), 1, 3),
    ),
    Case(
        "Conv2DTranspose",
        lambda y, w: ops.Conv2DTranspose(3, 2, stride=2)(y, w, (1, 2, 5, 4)),
        [(1, 3, 2, 2), (3, 2, 2, 2)],
        lambda y, w: transposed(y, w, (1, 2, 5, 4), stride=2),
    ),
    Case(
        "unfold",
        lambda x: ops.unfold(x, 2, 2, 1, (2, 1)),
        [IMAGE],
        lambda x: windows(x, (2, 2), (2, 1), 1, 2).transpose(0, 1, 4, 5, 2, 3).reshape(2, 8, -1),
    ),
    Case(
        "pixel_shuffle",
        lambda x: ops.pixel_shuffle(x, 2),
        [(8, 2, 1)],
        lambda x: np.fromfunction(lambda c, i, j: x[c * 4 + i % 2 * 2 + j % 2, i // 2, j // 2], (2, 4, 2), dtype=int),
    ),
    Case("pixel_unshuffle", lambda x: ops.pixel_unshuffle(ops.pixel_shuffle(x, 2), 2), [(1, 4, 2, 3)], np.copy),
]
POOLS = [
    Case("max_pool2d", lambda x: ops.max_pool2d(x, 2), [IMAGE], lambda x: windows(x, (2, 2), 2).max((4, 5))),
    Case(
        "max_pool2d ceil",
        lambda x: ops.max_pool2d(x, 2, 2, 1, 2, ceil_mode=True),
        [IMAGE],
        lambda x: windows(x, (2, 2), 2, [(1, 1), (1, 2)], 2, -np.inf).max((4, 5)),
    ),
    Case(
        "max_pool2d positions",
        lambda x: ops.max_pool2d(x, (5, 4), return_indices=True),
        [IMAGE],
        lambda x: (x.max((2, 3), keepdims=True), x.reshape(2, 2, 1, -1).argmax(3, keepdims=True)),
    ),
    Case("avg_pool2d", lambda x: ops.avg_pool2d(x, 3, 2, 1), [IMAGE], lambda x: windows(x, (3, 3), 2, 1).mean((4, 5))),
    Case(
        "avg_pool2d divisor",
        lambda x: ops.avg_pool2d(x, 2, divisor_override=3),
        [IMAGE],
        lambda x: windows(x, (2, 2)).sum((4, 5)) / 3,
    ),
    Case(
        "AvgPool same",
        ops.AvgPool(2, 2, "same"),
        [IMAGE],
        lambda x: np.nanmean(windows(x, (2, 2), 2, [(0, 1), (0, 0)], fill=np.nan), (4, 5)),
    ),
    Case(
        "avg_pool1d",
        lambda x: ops.avg_pool1d(x, 3, 2, 1, True, False),
        [(1, 2, 6)],
        lambda x: np.nanmean(windows(x, (3,), 2, [(1, 2)], fill=np.nan), 3),
    ),
    *[
        Case(f"{f.__name__} {size}", lambda x, f=f, s=size: f(x, s), [IMAGE], lambda x, r=r, s=size: binned(x, s, r))
        for f, r in ((ops.adaptive_avg_pool2d, np.mean), (ops.adaptive_max_pool2d, np.max))
        for size in ((1, 1), (5, 2), (3, 3))
    ],
]
NORMS = [
    Case(
        "batch_norm training",
        lambda x, w, b: ops.batch_norm(x, None, None, w, b, True, eps=0.01),
        [(3, 2, 2, 2), (2,), (2,)],
        lambda x, w, b: standard(x, (0, 2, 3), 0.01) * w[:, None, None] + b[:, None, None],
    ),
    Case(
        "batch_norm",
        ops.batch_norm,
        [LOGITS, (3,), WEIGHTS, (3,), (3,)],
        lambda x, mean, var, w, b: (x - mean) / np.sqrt(var + 1e-5) * w + b,
    ),
    Case(
        "layer_norm",
        lambda x, w, b: ops.layer_norm(x, (2, 3), w, b),
        [(2, 2, 3), (2, 3), (2, 3)],
        lambda x, w, b: standard(x, (1, 2)) * w + b,
    ),
    Case(
        "group_norm",
        lambda x, w: ops.group_norm(x, 2, w),
        [(2, 4, 3), (4,)],
        lambda x, w: standard(x.reshape(2, 2, 6), 2).reshape(2, 4, 3) * w[:, None],
    ),
]
RESAMPLING = [
    Case("nearest", lambda x: ops.interpolate(x, scale_factor=2.0), [IMAGE], lambda x: x.repeat(2, 2).repeat(2, 3)),
    Case("nearest to", lambda x: ops.interpolate(x, 3), [(1, 2, 5)], lambda x: x[..., [0, 1, 3]]),
    Case("nearest-exact", lambda x: ops.interpolate(x, 3, mode="nearest-exact"), [(1, 2, 5)], lambda x: x[..., ::2]),
    Case("area", lambda x: ops.interpolate(x, (2, 3), mode="area"), [IMAGE], lambda x: binned(x, (2, 3), np.mean)),
    Case(
        "bilinear",
        lambda x: ops.interpolate(x, (3, 7), mode="bilinear"),
        [IMAGE],
        lambda x: sampled(x, centres(5, 3)[:, None], centres(4, 7)),
    ),
    Case(
        "bilinear corners",
        lambda x: ops.interpolate(x, (3, 7), mode="bilinear", align_corners=True),
        [IMAGE],
        lambda x: sampled(x, np.linspace(0, 4, 3)[:, None], np.linspace(0, 3, 7)),
    ),
    Case("bicubic", lambda x: ops.interpolate(x, (8, 7), mode="bicubic"), [IMAGE], lambda x: bicubic(x, (8, 7))),
    Case(
        "bicubic corners",
        lambda x: ops.interpolate(x, (1, 7), mode="bicubic", align_corners=True)[..., 3],
        [IMAGE],
        lambda x: x[:, :, :1] @ np.array([-3, 19, 19, -3]) / 32,
    ),
    Case(
        "ResizeBilinearV2",
        lambda x: ops.ResizeBilinearV2()(x, (2, 8)),
        [IMAGE],
        lambda x: sampled(x, np.array([[0], [2.5]]), np.arange(8) / 2),
    ),
    Case("ResizeNearestNeighbor", ops.ResizeNearestNeighbor((2, 3)), [IMAGE], lambda x: x[:, :, [0, 2]][..., :3]),
    grid_case("zeros", False, "grid-constant"),
    grid_case("border", False, "nearest"),
    grid_case("reflection", True, "mirror"),
]
LOSSES = [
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
test_table = table(CONVOLUTIONS + POOLS + NORMS + RESAMPLING + LOSSES)


def test_batch_norm_moves_its_statistics(wrap):
    x, mean, variance = normal(5, 2), ops.zeros(2), ops.ones(2)
    step = wrap(lambda x: ops.batch_norm(x, mean, variance, None, None, True, 0.25))
    for _ in range(2):
        step(Tensor(x, ms.float32))
    assert_close([mean, variance], [x.mean(0) * (1 - 0.75**2), 0.75**2 + x.var(0, ddof=1) * (1 - 0.75**2)])


def test_a_batch_of_ignored_labels_has_no_loss_and_no_gradient():
    loss, slope = ms.value_and_grad(ops.cross_entropy)(Tensor([[np.nan, 1.0], [2.0, 3.0]]), Tensor([-100, -100]))
    assert (loss.item(), slope.tolist()) == (0, [[0, 0], [0, 0]])


def test_nan_passes_through_pools():
    x = ops.zeros((1, 1, 2, 4))
    x[0, 0, 1, 0] = np.nan
    for pooled in (ops.max_pool2d(x, 2), ops.avg_pool2d(x, 2, 2), ops.adaptive_max_pool2d(x, (1, 3))[..., ::2]):
        assert np.isnan(pooled).tolist() == [[[[True, False]]]]
