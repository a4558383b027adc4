"""The networks that are timed."""

import itertools

import layers as L


def classifier(*widths):
    hidden = [layer for pair in itertools.pairwise(widths[:-1]) for layer in (L.Dense(*pair), L.Activation())]
    return [*hidden, L.Dense(*widths[-2:])]


def lenet():
    def block(inputs, outputs):
        return [L.Conv(inputs, outputs, 5, bias=True, padded=False), L.Activation(), L.MaxPool()]

    return [*block(1, 6), *block(6, 16), L.Flatten(), *classifier(400, 120, 84, 10)]


def unit(inputs, outputs, kernel, stride=1, activation="ReLU", **options):
    """With no activation it ends a residual branch, and starts small so that deep networks stay tame."""
    layers = [L.Conv(inputs, outputs, kernel, stride, **options), L.BatchNorm(outputs, 1.0 if activation else 0.3)]
    return [*layers, L.Activation(activation)] if activation else layers


def basic(inputs, width, stride):
    return unit(inputs, width, 3, stride) + unit(width, width, 3, activation=None), width


def bottleneck(inputs, width, stride, groups=1):
    inner = width * (2 if groups > 1 else 1)
    body = unit(inputs, inner, 1) + unit(inner, inner, 3, stride, groups=groups)
    return body + unit(inner, 4 * width, 1, activation=None), 4 * width


def resnet(stem, block, depths, classes):
    layers, channels = stem, 64
    for stage, depth in enumerate(depths):
        for index in range(depth):
            stride = 2 if stage and not index else 1
            body, outputs = block(channels, 64 << stage, stride)
            shortcut = [] if (stride, channels) == (1, outputs) else unit(channels, outputs, 1, stride, None)
            layers, channels = [*layers, L.Branches(body, shortcut), L.Activation()], outputs
    return [*layers, L.GlobalMean(), L.Dense(channels, classes)]


def resnet18():
    return resnet(unit(3, 64, 3), basic, (2, 2, 2, 2), 10)


def resnet50():
    return resnet([*unit(3, 64, 7, 2), L.MaxPool(3, 1)], bottleneck, (3, 4, 6, 3), 1000)


def resnext():
    return resnet(unit(3, 64, 3, 2), lambda *sizes: bottleneck(*sizes, groups=32), (1, 1, 1), 10)


def mobilenet():
    layers, channels = unit(3, 32, 3, 2, "ReLU6"), 32
    for factor, outputs, stride in [(1, 16, 1), (6, 24, 2), (6, 24, 1), (6, 32, 2), (6, 32, 1), (6, 64, 2), (6, 64, 1)]:
        wide = channels * factor
        body = unit(channels, wide, 1, 1, "ReLU6") + unit(wide, wide, 3, stride, "ReLU6", groups=wide)
        body += unit(wide, outputs, 1, activation=None)
        layers += [L.Branches(body, [])] if (stride, channels) == (1, outputs) else body
        channels = outputs
    return [*layers, L.GlobalMean(), L.Dense(channels, 10)]


def unet():
    bottom = [L.MaxPool(), *unit(42, 84, 3), *unit(84, 42, 3, dilation=2), L.Upsample()]
    middle = [*unit(21, 42, 3, 2), L.Branches(bottom, [], joined=True), L.ConvTranspose(84, 21), L.Activation()]
    return [*unit(3, 21, 3), L.Branches(middle, [], joined=True), *unit(42, 21, 3), L.Conv(21, 5, 1, bias=True)]


def conv1d():
    blocks = [[L.Conv(64, 64, 3, dilation=2**level, rank=1, bias=True), L.Activation()] for level in range(5)]
    return [L.Conv(9, 64, 7, rank=1), *[layer for block in blocks for layer in block], L.GlobalMean(), L.Dense(64, 10)]


def conv3d():
    sizes = [(3, 16, 1), (16, 32, 2), (32, 32, 1), (32, 64, 2)]
    body = [layer for a, b, stride in sizes for layer in (L.Conv(a, b, 3, stride, rank=3, bias=True), L.Activation())]
    return [*body, L.GlobalMean(), L.Dense(64, 10)]


def lstm():
    return [L.Recurrent("LSTM", 256, 2), L.LastStep(), L.Dense(256, 10)]


def gru():
    return [L.Embedding(20_000, 200), L.Dropout(0.2), L.Recurrent("GRU", 200, 1), L.LastStep(), L.Dense(200, 4)]


def llama():
    return [L.Decoder(4096, 576, depth=4, heads=9, shared_heads=3, hidden=1536)]


def transformer(words=2000, width=256, depth=4):
    blocks = [L.Encoder(width, width // 64, 4 * width) for _ in range(depth)]
    return [L.Embedding(words, width), *blocks, L.Dense(width, words)]
