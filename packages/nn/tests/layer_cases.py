"""Every layer of `nn`, with arguments that are not the defaults."""

import layer_references as ref
import numpy as np
from layer_tools import Case, Random, f32, uniform
from scipy import signal, special

from sporo import Tensor, nn

LINE, IMAGE, VOLUME = Random(2, 4, 7), Random(2, 4, 5, 6), Random(1, 4, 3, 4, 5)


def plain(layer, shape, formula):
    return Case(layer, [shape], lambda p, x: formula(x))


def gelu(x):
    return x * special.ndtr(x)


ACTIVATIONS = [
    plain(layer, IMAGE, formula)
    for layer, formula in [
        (nn.ReLU(), lambda x: np.maximum(x, 0)),
        (nn.ReLU6(), lambda x: x.clip(0, 6)),
        (nn.LeakyReLU(), lambda x: np.where(x > 0, x, 0.2 * x)),
        (nn.LeakyReLU(2), lambda x: np.where(x > 0, x, 2 * x)),
        (nn.ELU(0.5), lambda x: np.where(x > 0, x, 0.5 * np.expm1(x))),
        (nn.CELU(2.0), lambda x: np.where(x > 0, x, 2 * np.expm1(x / 2))),
        (nn.SeLU(), lambda x: 1.0507009874 * np.where(x > 0, x, 1.6732632424 * np.expm1(x))),
        (nn.GELU(False), gelu),
        (nn.GELU(), lambda x: x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))),
        (nn.FastGelu(), lambda x: x * special.expit(1.702 * x)),
        (nn.Sigmoid(), special.expit),
        (nn.LogSigmoid(), special.log_expit),
        (nn.SiLU(), lambda x: x * special.expit(x)),
        (nn.Mish(), lambda x: x * np.tanh(np.logaddexp(x, 0))),
        (nn.Tanh(), np.tanh),
        (nn.Tanhshrink(), lambda x: x - np.tanh(x)),
        (nn.Softsign(), lambda x: x / (1 + abs(x))),
        (nn.HSigmoid(), lambda x: (x / 6 + 0.5).clip(0, 1)),
        (nn.HSwish(), lambda x: x * (x / 6 + 0.5).clip(0, 1)),
        (nn.Hardtanh(-0.5, 2), lambda x: x.clip(-0.5, 2)),
        (nn.HShrink(0.3), lambda x: x * (abs(x) > 0.3)),
        (nn.SoftShrink(0.3), lambda x: np.sign(x) * np.maximum(abs(x) - 0.3, 0)),
        (nn.Threshold(0.1, 3), lambda x: np.where(x > 0.1, x, 3)),
        (nn.GLU(1), lambda x: x[:, :2] * special.expit(x[:, 2:])),
        (nn.Softmax(2), lambda x: special.softmax(x, 2)),
        (nn.LogSoftmax(0), lambda x: special.log_softmax(x, 0)),
        (nn.Softmin(), lambda x: special.softmax(-x, -1)),
        (nn.Softmax2d(), lambda x: special.softmax(x, 1)),
        (nn.RReLU(0.3, 0.3), lambda x: np.where(x > 0, x, 0.3 * x)),
    ]
] + [Case(nn.PReLU(4), [IMAGE], lambda p, x: np.where(x > 0, x, x * p["w"][:, None, None]))]

LINEAR = [
    Case(nn.Dense(7, 3, activation="tanh"), [LINE], lambda p, x: np.tanh(ref.dense(p, x))),
    Case(nn.Linear(7, 3, bias=False), [LINE], lambda p, x: x @ p["weight"].T),
    Case(
        nn.BiDense(7, 2, 3),
        [LINE, Random(2, 4, 2)],
        lambda p, a, b: np.einsum("nti,kij,ntj->ntk", a, p["weight"], b) + p["bias"],
    ),
    Case(nn.Conv1d(4, 6, 4, 2), [LINE], lambda p, x: ref.conv(x, p["weight"][:, :, 0], 0, 2, [(1, 2)])),
    Case(
        nn.Conv1d(4, 2, 2, 1, "pad", (3, 0), 3),
        [LINE],
        lambda p, x: ref.conv(x, p["weight"][:, :, 0], 0, 1, [(3, 0)], 3),
    ),
    Case(nn.Conv2d(4, 6, 3, 2), [IMAGE], lambda p, x: ref.conv(x, p["weight"], 0, 2, [(1, 1), (0, 1)])),
    Case(
        nn.Conv2d(4, 6, (3, 2), (2, 1), "pad", (1, 2, 0, 3), (1, 2), 2, True),
        [IMAGE],
        lambda p, x: ref.conv(x, p["weight"], p["bias"], (2, 1), [(1, 2), (0, 3)], (1, 2), 2),
    ),
    Case(nn.Conv2d(4, 4, 3, padding=2, group=4), [IMAGE], lambda p, x: ref.conv(x, p["weight"], pads=2, groups=4)),
    Case(
        nn.Conv2d(6, 3, (2, 3), pad_mode="valid", data_format="NHWC"),
        [IMAGE],
        lambda p, x: np.moveaxis(ref.conv(np.moveaxis(x, 3, 1), np.moveaxis(p["weight"], 3, 1)), 1, 3),
    ),
    Case(
        nn.Conv3d(4, 2, 2, (1, 2, 1), "valid", has_bias=True),
        [VOLUME],
        lambda p, x: ref.conv(x, p["weight"], p["bias"], (1, 2, 1)),
    ),
    Case(
        nn.Conv1dTranspose(4, 2, 5, 2),
        [LINE],
        lambda p, x: ref.conv_transposed(x, p["weight"][:, :, 0], (14,), 0, 2, 1),
    ),
    Case(
        nn.Conv1dTranspose(4, 2, 2, 3, "valid"),
        [LINE],
        lambda p, x: ref.conv_transposed(x, p["weight"][:, :, 0], (21,), 0, 3),
    ),
    Case(
        nn.Conv2dTranspose(4, 6, (3, 2), 2, "pad", (1, 2, 0, 1), 0, (1, 2), 2, True),
        [Random(1, 4, 3, 2)],
        lambda p, x: ref.conv_transposed(x, p["weight"], (4, 4), p["bias"], 2, (1, 0), (1, 2), 2),
    ),
    Case(
        nn.Conv2dTranspose(4, 2, 3, 2, "pad", 1, (0, 1)),
        [Random(1, 4, 3, 2)],
        lambda p, x: np.pad(ref.conv_transposed(x, p["weight"], (5, 3), 0, 2, 1), [(0, 0)] * 3 + [(0, 1)]),
    ),
    Case(
        nn.Conv3dTranspose(2, 2, 2, (2, 1, 1), "pad", 0, (1, 1, 2), output_padding=(1, 0, 1), has_bias=True),
        [Random(1, 2, 2, 2, 2)],
        lambda p, x: ref.conv_transposed(x, p["weight"], (5, 3, 5), p["bias"], (2, 1, 1), 0, (1, 1, 2)),
    ),
    Case(
        nn.Conv2dBnAct(4, 3, 3, has_bn=True, activation="leakyrelu", alpha=0.5),
        [IMAGE],
        lambda p, x: np.maximum(
            y := ref.batch_norm(ref.conv(x, p["conv.weight"], pads=1), p["batchnorm.gamma"], p["batchnorm.beta"]), y / 2
        ),
        training=True,
    ),
    Case(
        nn.DenseBnAct(7, 3, activation="sigmoid"),
        [Random(2, 7)],
        lambda p, x: special.expit(ref.dense(ref.below(p, "dense."), x)),
    ),
]

SHIFTS = f32(np.tile([0.9, 0.2, 0.6], (1, 4, 1)))
POOLS = [
    plain(nn.MaxPool1d(3), LINE, lambda x: ref.pool(np.max, x, 3)),
    plain(nn.MaxPool2d(3, 2, "same"), IMAGE, lambda x: ref.pool(np.max, x, 3, 2, [(1, 1), (0, 1)], fill=-np.inf)),
    plain(
        nn.MaxPool2d(2, 2, "pad", 1, 2, True, True),
        IMAGE,
        lambda x: ref.with_positions(ref.pool(np.max, x, 2, 2, [(1, 1), (1, 2)], 2, fill=-np.inf), x),
    ),
    plain(
        nn.MaxPool2d(2, 2, data_format="NHWC"),
        IMAGE,
        lambda x: np.moveaxis(ref.pool(np.max, np.moveaxis(x, 3, 1), 2, 2), 1, 3),
    ),
    plain(nn.MaxPool3d(2, (1, 2, 2)), VOLUME, lambda x: ref.pool(np.max, x, 2, (1, 2, 2))),
    plain(nn.AvgPool1d(3, 2, "pad", 1), LINE, lambda x: ref.pool(np.mean, x, 3, 2, 1)),
    plain(nn.AvgPool1d(2, 2, ceil_mode=True), LINE, lambda x: ref.pool(np.nanmean, x, 2, 2, [(0, 1)], fill=np.nan)),
    plain(nn.AvgPool2d(3, 2, "same"), IMAGE, lambda x: ref.pool(np.nanmean, x, 3, 2, [(1, 1), (0, 1)], fill=np.nan)),
    plain(nn.AvgPool2d(3, 2, "pad", 1, False, False), IMAGE, lambda x: ref.pool(np.nanmean, x, 3, 2, 1, fill=np.nan)),
    plain(nn.AvgPool2d(2, divisor_override=3), IMAGE, lambda x: ref.pool(np.sum, x, 2) / 3),
    plain(nn.AvgPool3d(2, 2, "same"), VOLUME, lambda x: ref.pool(np.mean, x, 2, 2, [(0, 1), (0, 0), (0, 1)])),
    plain(nn.AdaptiveAvgPool1d(3), LINE, lambda x: ref.adaptive(np.mean, x, (3,))),
    plain(nn.AdaptiveAvgPool2d((None, 4)), IMAGE, lambda x: ref.adaptive(np.mean, x, (5, 4))),
    plain(nn.AdaptiveAvgPool3d(2), VOLUME, lambda x: ref.adaptive(np.mean, x, (2, 2, 2))),
    plain(nn.AdaptiveMaxPool1d(4), LINE, lambda x: ref.adaptive(np.max, x, (4,))),
    plain(nn.AdaptiveMaxPool2d((3, 4), True), IMAGE, lambda x: ref.with_positions(ref.adaptive(np.max, x, (3, 4)), x)),
    plain(nn.AdaptiveMaxPool3d(2, True), VOLUME, lambda x: ref.with_positions(ref.adaptive(np.max, x, (2, 2, 2)), x)),
    plain(nn.LPPool1d(2, 3, 2), LINE, lambda x: ref.pool(np.sum, x**2, 3, 2) ** 0.5),
    plain(nn.LPPool2d(4, (2, 3)), IMAGE, lambda x: ref.pool(np.sum, x**4, (2, 3), (2, 3)) ** 0.25),
    plain(
        nn.FractionalMaxPool2d(2, (3, 4), None, True, Tensor(SHIFTS[..., :2])),
        Random(2, 4, 7, 10),
        lambda x: ref.with_positions(ref.fractional(x, 2, (3, 4), (0.2, 0.9)), x),
    ),
    plain(
        nn.FractionalMaxPool3d(2, output_ratio=0.5, _random_samples=Tensor(SHIFTS)),
        Random(1, 4, 7, 9, 6),
        lambda x: ref.fractional(x, 2, (3, 4, 3), (0.9, 0.2, 0.6)),
    ),
    Case(nn.MaxUnpool1d(2), [Random(1, 2, 2), np.int64([[[1, 2], [0, 3]]])], lambda p, x, i: ref.unpool(x, i, (4,))),
    Case(
        nn.MaxUnpool2d(3, 2, 1),
        [Random(1, 1, 2, 2), np.int32([[[[1, 2], [7, 15]]]]), (1, 1, 4, 4)],
        lambda p, x, i, _: ref.unpool(x, i, (4, 4)),
    ),
    Case(
        nn.MaxUnpool3d(2),
        [Random(1, 1, 1, 1, 2), np.int64([[[[[1, 14]]]]])],
        lambda p, x, i: ref.unpool(x, i, (2, 2, 4)),
    ),
]


def scale_and_shift(p):
    return p["gamma"], p["beta"]


def frozen(p, x, eps=1e-5):
    return ref.frozen_norm(x, p["moving_mean"], p["moving_variance"], *scale_and_shift(p), eps)


NORMS = [
    Case(nn.BatchNorm1d(4), [Random(5, 4)], lambda p, x: ref.batch_norm(x, *scale_and_shift(p)), training=True),
    Case(nn.BatchNorm1d(4, use_batch_statistics=True), [LINE], lambda p, x: ref.batch_norm(x, *scale_and_shift(p))),
    Case(nn.BatchNorm2d(4, 0.1), [IMAGE], lambda p, x: frozen(p, x, 0.1)),
    Case(nn.BatchNorm2d(4, affine=False, use_batch_statistics=False), [IMAGE], frozen, training=True),
    Case(
        nn.BatchNorm2d(6, data_format="NHWC"),
        [IMAGE],
        lambda p, x: ref.standard(x, (0, 1, 2), 1e-5) * p["gamma"] + p["beta"],
        training=True,
    ),
    Case(nn.BatchNorm3d(4), [VOLUME], lambda p, x: ref.batch_norm(x, p["bn2d.gamma"], p["bn2d.beta"]), training=True),
    Case(nn.InstanceNorm1d(4, 0.1), [LINE], lambda p, x: ref.group_norm(x, 4, *scale_and_shift(p), 0.1)),
    Case(nn.InstanceNorm2d(4), [IMAGE], lambda p, x: ref.group_norm(x, 4, *scale_and_shift(p)), training=True),
    Case(nn.InstanceNorm3d(4, affine=False), [VOLUME], lambda p, x: ref.group_norm(x, 4, *scale_and_shift(p))),
    Case(nn.GroupNorm(2, 4, 0.1), [IMAGE], lambda p, x: ref.group_norm(x, 2, *scale_and_shift(p), 0.1)),
    Case(nn.LayerNorm(7, epsilon=0.1), [LINE], lambda p, x: ref.layer_norm(p, x, 0.1)),
    Case(nn.LayerNorm((5, 6), 2, 2), [IMAGE], lambda p, x: ref.standard(x, (2, 3), 1e-7) * p["gamma"] + p["beta"]),
    Case(nn.LayerNorm((6,), 1, -1), [IMAGE], lambda p, x: ref.standard(x, (1, 2, 3), 1e-7) * p["gamma"] + p["beta"]),
    plain(nn.ClipByNorm(max_norm=2), LINE, lambda x: x * 2 / np.linalg.norm(x)),
    Case(
        nn.ClipByNorm(-1),
        [LINE, f32([2.5])],
        lambda p, x, most: x * np.minimum(most / np.linalg.norm(x, axis=-1, keepdims=True), 1),
    ),
]

IDS, WEIGHTS, FIELDS = (
    np.int32([[1, 2, 0, 4], [4, 4, 3, 0]]),
    f32([[1, 0.5, 0, 2]] * 2),
    np.int32([[0, 0, 1, 2], [2] * 4]),
)


def by_field(reduce):
    def expect(p, ids, weights, fields):
        pooled = np.zeros((2, 3, 3))
        for row, field in np.ndindex(2, 3):
            if (used := (fields[row] == field) & (weights[row] != 0)).any():
                pooled[row, field] = reduce(p["embedding_table"][ids[row, used]], weights[row, used, None])
        return pooled

    return expect


EMBEDDINGS = [
    Case(nn.Embedding(5, 3, padding_idx=4), [IDS], lambda p, ids: p["embedding_table"][ids]),
    Case(nn.EmbeddingLookup(4, 3), [IDS], lambda p, ids: np.pad(p["embedding_table"], [(0, 1), (0, 0)])[ids]),
    Case(
        nn.EmbeddingLookup(5, 3, target="DEVICE", max_norm=0.8),
        [IDS],
        lambda p, ids: (
            (rows := p["embedding_table"][ids]) * np.minimum(0.8 / np.linalg.norm(rows, axis=-1, keepdims=True), 1)
        ),
    ),
    Case(nn.MultiFieldEmbeddingLookup(5, 3, 3), [IDS, WEIGHTS, FIELDS], by_field(lambda x, w: (x * w).sum(0))),
    Case(
        nn.MultiFieldEmbeddingLookup(5, 3, 3, operator="MEAN"),
        [IDS, WEIGHTS, FIELDS],
        by_field(lambda x, w: (x * w).sum(0) / w.sum()),
    ),
    Case(
        nn.MultiFieldEmbeddingLookup(5, 3, 3, operator="MAX"),
        [IDS, WEIGHTS, FIELDS],
        by_field(lambda x, w: (x * w).max(0)),
    ),
    plain(nn.OneHot(0, 4, 2, -1), IDS, lambda ids: np.where(np.arange(4)[:, None, None] == ids, 2.0, -1.0)),
]


def padded(pairs, mode="constant", **options):
    return lambda x: np.pad(x, [(0, 0)] * (x.ndim - len(pairs)) + pairs, mode, **options)


SHAPES = [
    plain(nn.ConstantPad1d((2, -1), 1.5), LINE, lambda x: padded([(2, 0)], constant_values=1.5)(x[..., :-1])),
    plain(nn.ConstantPad2d(1, -2), IMAGE, padded([(1, 1)] * 2, constant_values=-2)),
    plain(nn.ConstantPad3d((1, 0, 0, 2, 3, 0), 4), VOLUME, padded([(3, 0), (0, 2), (1, 0)], constant_values=4)),
    plain(nn.ZeroPad2d((1, 0, 2, 3)), IMAGE, padded([(2, 3), (1, 0)])),
    plain(nn.ReflectionPad1d((3, 1)), LINE, padded([(3, 1)], "reflect")),
    plain(nn.ReflectionPad2d((1, 0, 2, 3)), IMAGE, padded([(2, 3), (1, 0)], "reflect")),
    plain(nn.ReflectionPad3d(2), VOLUME, padded([(2, 2)] * 3, "reflect")),
    plain(nn.ReplicationPad1d((9, 1)), LINE, padded([(9, 1)], "edge")),
    plain(nn.ReplicationPad2d((1, 0, 2, 3)), IMAGE, padded([(2, 3), (1, 0)], "edge")),
    plain(nn.ReplicationPad3d(1), VOLUME, padded([(1, 1)] * 3, "edge")),
    plain(nn.Pad(((1, 0), (0, 0), (2, 3))), LINE, padded([(1, 0), (0, 0), (2, 3)])),
    plain(nn.Pad(((1, 0), (0, 0), (2, 3)), "REFLECT"), LINE, padded([(1, 0), (0, 0), (2, 3)], "reflect")),
    plain(nn.Pad(((2, 0), (0, 0), (2, 3)), "SYMMETRIC"), LINE, padded([(2, 0), (0, 0), (2, 3)], "symmetric")),
    plain(nn.Identity(3, any="thing"), LINE, lambda x: x),
    plain(nn.Flatten(1, 2), IMAGE, lambda x: x.reshape(2, 20, 6)),
    plain(nn.Unflatten(-1, (2, -1)), IMAGE, lambda x: x.reshape(2, 4, 5, 2, 3)),
    plain(nn.ChannelShuffle(2), Random(1, 6, 2, 2), lambda x: x[:, [0, 3, 1, 4, 2, 5]]),
    plain(nn.PixelShuffle(2), IMAGE, lambda x: x.reshape(2, 2, 2, 5, 6).transpose(0, 3, 1, 4, 2).reshape(2, 1, 10, 12)),
    plain(
        nn.PixelUnshuffle(2),
        Random(1, 1, 4, 6),
        lambda x: np.stack([x[:, 0, i::2, j::2] for i, j in np.ndindex(2, 2)], 1),
    ),
    plain(nn.Upsample(scale_factor=(2.0, 3.0)), IMAGE, lambda x: x.repeat(2, 2).repeat(3, 3)),
    plain(
        nn.Upsample(10, mode="linear", align_corners=True),
        LINE,
        lambda x: np.apply_along_axis(lambda row: np.interp(np.linspace(0, 6, 10), range(7), row), 2, x),
    ),
    plain(
        nn.Unfold((1, 2, 3, 1), (1, 2, 1, 1), (1, 1, 2, 1), "same"),
        IMAGE,
        lambda x: (
            ref.patches(x, (2, 3), (2, 1), [(0, 1), (2, 2)], (1, 2)).transpose(0, 4, 5, 1, 2, 3).reshape(2, 24, 3, 6)
        ),
    ),
    Case(nn.Tril(), [LINE, 1], lambda p, x, k: np.tril(x, k)),
    Case(nn.Triu(), [LINE, -1], lambda p, x, k: np.triu(x, k)),
]

STEPS, STATE, STATES, LENGTHS = Random(4, 3, 2), Random(3, 5), Random(4, 3, 5), np.int32([4, 0, 2])
RECURRENT = [
    Case(nn.LSTM(2, 5), [STEPS], lambda p, x: ref.recurrent("lstm", p, x)),
    Case(
        nn.LSTM(2, 5, 2, bidirectional=True),
        [STEPS, [STATES, STATES], LENGTHS],
        lambda p, *inputs: ref.recurrent("lstm", p, *inputs, 2, 2),
    ),
    Case(
        nn.GRU(2, 5, 2, False, dropout=0.5, bidirectional=True),
        [STEPS, STATES, LENGTHS],
        lambda p, *inputs: ref.recurrent("gru", p, *inputs, 2, 2),
    ),
    Case(
        nn.GRU(2, 5, batch_first=True),
        [STEPS],
        lambda p, x: ((both := ref.recurrent("gru", p, x.swapaxes(0, 1)))[0].swapaxes(0, 1), both[1]),
    ),
    Case(nn.RNN(2, 5, 2), [STEPS, None, LENGTHS], lambda p, *inputs: ref.recurrent("tanh", p, *inputs, 2)),
    Case(
        nn.RNN(2, 5, bidirectional=True, nonlinearity="relu"),
        [STEPS],
        lambda p, x: ref.recurrent("relu", p, x, directions=2),
    ),
    Case(nn.LSTMCell(2, 5), [Random(3, 2), [STATE, STATE]], lambda p, x, hx: ref.recurrent_step("lstm", p, "", x, *hx)),
    Case(nn.GRUCell(2, 5), [Random(3, 2), STATE], lambda p, x, h: ref.recurrent_step("gru", p, "", x, h)),
    Case(
        nn.RNNCell(2, 5, False, "relu"), [Random(3, 2), STATE], lambda p, x, h: ref.recurrent_step("relu", p, "", x, h)
    ),
]

QUERIES, KEYS = Random(2, 3, 4), Random(2, 5, 4)
PADDING, HIDDEN = np.array([[0, 0, 1, 0, 1], [1] * 5], bool), uniform(3, 5) > 0.6  # the second sequence is all padding
NO_PADDING, FUTURE = ref.hiding(PADDING)[:, None, None], np.triu(np.ones((3, 3), bool), 1)


def length_first(p, q, k, v, padding, _, mask):
    mask = mask.reshape(2, 2, 3, 5) + NO_PADDING
    output, weights = ref.attention(p, 2, *[x.swapaxes(0, 1) for x in (q, k, v)], mask, zero_key=True)
    return output.swapaxes(0, 1), weights.mean(1)


def encode_and_decode(p, source, target, source_mask, *_):
    memory = ref.transformer_stack(ref.below(p, "encoder."), 2, source, None, source_mask + NO_PADDING)
    return ref.transformer_stack(
        ref.below(p, "decoder."), 1, target, memory, ref.hiding(FUTURE), ref.hiding(HIDDEN) + NO_PADDING
    )


ATTENTION = [
    Case(
        nn.MultiheadAttention(4, 2, 0.5, batch_first=True),
        [QUERIES, KEYS, KEYS, PADDING, True, HIDDEN, False],
        lambda p, q, k, v, *_: ref.attention(p, 2, q, k, v, NO_PADDING + ref.hiding(HIDDEN)),
    ),
    Case(
        nn.MultiheadAttention(4, 2, batch_first=True),
        [QUERIES, KEYS, KEYS, PADDING.astype(np.uint8), False, Random(3, 5)],
        lambda p, q, k, v, _, __, mask: ref.attention(p, 2, q, k, v, NO_PADDING + mask)[0],
    ),
    Case(
        nn.MultiheadAttention(4, 2, 0, False, True, True, 3, 6),
        [Random(3, 2, 4), Random(5, 2, 3), Random(5, 2, 6), PADDING, True, Random(4, 3, 5)],
        length_first,
    ),
    Case(
        nn.MultiheadAttention(4, 1),
        [Random(3, 4), Random(5, 4), Random(5, 4), PADDING[0]],
        lambda p, q, k, v, _: [
            each.squeeze() for each in ref.attention(p, 1, q[None], k[None], v[None], NO_PADDING[0])
        ],
    ),
    Case(
        nn.TransformerEncoderLayer(4, 2, 6, 0.2, "gelu", 0.1, True, True),
        [KEYS, None, PADDING],
        lambda p, x, *_: ref.transformer_layer(p, x, None, NO_PADDING, 0, True, gelu, 0.1),
    ),
    Case(
        nn.TransformerDecoderLayer(4, 2, 6, activation=nn.Tanh(), batch_first=True),
        [QUERIES, KEYS, FUTURE, HIDDEN, None, PADDING],
        lambda p, x, memory, *_: ref.transformer_layer(
            p, x, memory, ref.hiding(FUTURE), ref.hiding(HIDDEN) + NO_PADDING, False, np.tanh
        ),
    ),
    Case(
        nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 6), 2),
        [Random(3, 2, 4), FUTURE],
        lambda p, x, _: ref.transformer_stack(p, 2, x.swapaxes(0, 1), None, ref.hiding(FUTURE)).swapaxes(0, 1),
    ),
    Case(
        nn.TransformerDecoder(nn.TransformerDecoderLayer(4, 2, 6, batch_first=True), 1, nn.LayerNorm(4, epsilon=1e-5)),
        [KEYS, QUERIES, None, None, PADDING],
        lambda p, x, memory, *_: ref.transformer_stack(p, 1, x, memory, NO_PADDING),
    ),
    Case(
        nn.Transformer(4, 2, 2, 1, 6, batch_first=True),
        [KEYS, QUERIES, uniform(5, 5), FUTURE, HIDDEN, PADDING, None, PADDING],
        encode_and_decode,
    ),
]

RANDOM = [
    plain(nn.Dropout(0.8), LINE, lambda x: x),
    plain(nn.Dropout1d(0.3), LINE, lambda x: x),
    plain(nn.Dropout2d(0.3), IMAGE, lambda x: x),
    plain(nn.Dropout3d(0.3), VOLUME, lambda x: x),
    plain(nn.RReLU(0.1, 0.3), LINE, lambda x: np.where(x > 0, x, 0.2 * x)),
    Case(nn.FractionalMaxPool2d(2, 3), [IMAGE], None),
]


def similarity(p, x, y):
    bell = signal.windows.gaussian(3, 0.8)

    def blurred(image):
        return signal.convolve(image / 2, np.outer(bell, bell)[None, None] / bell.sum() ** 2, "valid")

    mx, my = blurred(x), blurred(y)
    variances, covariance = blurred((x * x + y * y) / 2) - mx**2 - my**2, blurred(x * y / 2) - mx * my
    return ((2 * mx * my + 0.04) * (2 * covariance + 0.09) / (mx**2 + my**2 + 0.04) / (variances + 0.09)).mean(
        (1, 2, 3)
    )


def multiscale(p, x, y):
    """With a window of one pixel no image has structure, so only the last scale's brightness counts."""
    x, y = (each.reshape(1, 2, 2, 2, 2, 2).mean((3, 5)) for each in (x, y))
    return (((2 * x * y + 1e-4) / (x * x + y * y + 1e-4)).mean((2, 3)) ** 0.7).mean(1)


MEASURES = [
    Case(nn.PSNR(2.0), [IMAGE, IMAGE], lambda p, x, y: 10 * np.log10(4 / ((x - y) ** 2).mean((1, 2, 3)))),
    Case(nn.SSIM(2.0, 3, 0.8, 0.2, 0.3), [IMAGE, IMAGE], similarity),
    plain(nn.CentralCrop(0.5), IMAGE, lambda x: x[..., 1:4, 1:5]),
    plain(nn.ReduceLogSumExp((0, 2), True), LINE, lambda x: special.logsumexp(x, (0, 2), keepdims=True)),
    Case(nn.MSSSIM(1.0, (0.3, 0.7), 1, k2=0.5), [uniform(1, 2, 4, 4), 1 - uniform(1, 2, 4, 4)], multiscale),
    plain(nn.ImageGradients(), IMAGE, lambda x: tuple(np.diff(x, 1, at, append=x.take([-1], at)) for at in (2, 3))),
    plain(nn.Norm((0, 2), True), LINE, lambda x: np.sqrt((x * x).sum((0, 2), keepdims=True))),
    plain(nn.Moments(1), LINE, lambda x: (x.mean(1), x.var(1))),
    plain(nn.L1Regularizer(0.5), LINE, lambda x: abs(x).sum() / 2),
    plain(nn.LRN(3, 2.0, 0.5, 1.0), IMAGE, lambda x: x / (2 + (x * x).sum(1, keepdims=True) / 2)),
    plain(nn.Roll((1, -2), (0, 2)), LINE, lambda x: np.roll(x, (1, -2), (0, 2))),
    Case(nn.Range(1, 8, 2), [], lambda p: np.arange(1, 8, 2)),
    plain(nn.TimeDistributed(nn.Softmax(1), 1, 0), IMAGE, lambda x: special.softmax(x, 2)),
    plain(nn.TimeDistributed(nn.Softmax(0), 0), LINE, lambda x: special.softmax(x, 1)),
    plain(nn.MatInverse(), uniform(2, 2) + f32(np.eye(2)), np.linalg.inv),
    plain(nn.MatDet(), Random(2, 3, 3), np.linalg.det),
    plain(nn.MatrixDiag(), Random(2, 3), lambda x: x[..., None] * np.eye(3)),
    plain(nn.MatrixDiagPart(), LINE, lambda x: x.diagonal(0, 1, 2)),
    Case(nn.MatrixSetDiag(), [LINE, Random(2, 4)], lambda p, x, d: np.where(np.eye(4, 7), d[..., None], x)),
    plain(nn.LGamma(), uniform(2, 3), special.gammaln),
    plain(nn.DiGamma(), uniform(2, 3), special.digamma),
    Case(nn.IGamma(), [uniform(2, 3), uniform(3)], lambda p, a, x: special.gammainc(a, x)),
    Case(nn.LBeta(), [uniform(2, 3) * 1000, uniform(3)], lambda p, x, y: special.betaln(np.float64(x), y)),
]

LAYERS = MEASURES + ACTIVATIONS + LINEAR + POOLS + NORMS + EMBEDDINGS + SHAPES + RECURRENT + ATTENTION + RANDOM
