"""The fused primitives and the passes that fold work into heavy kernels, through the public ops."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kernel_tools import quick, seeds
from op_table import Case, assert_close, between, compiled, normal, table

import sporo as ms
from sporo import Tensor, ops
from sporo._core.backend.cpu.convolution import winograd_tile
from sporo._core.primitives.conv import ConvInputGrad
from sporo._core.primitives.window import Window

SAME = Window((3, 3), (1, 1), (1, 1), (1, 1), (1, 1))


def channels_last(x):
    return ops.movedim(ops.movedim(x, 1, -1).contiguous(), -1, 1)


def standardized(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


def affine(x, weight, bias):
    shape = (-1,) + (1,) * (x.ndim - 2)
    return x * weight.reshape(shape) + bias.reshape(shape)


def batch_norm(x, weight, bias):
    return ops.batch_norm(x, None, None, weight, bias, training=True)


def expected_batch_norm(x, weight, bias):
    return affine(standardized(x, (0, *range(2, x.ndim))), weight, bias)


def expected_group_norm(x, weight, bias):
    return affine(standardized(x.reshape(len(x), 2, -1), 2).reshape(x.shape), weight, bias)


IMAGES = [(2, 4, 3, 2), (4,), (4,)]
test_norms = table(
    [
        Case("batch", batch_norm, IMAGES, expected_batch_norm),
        Case("batch of rows", batch_norm, [(5, 4), (4,), (4,)], expected_batch_norm),
        Case("batch, channels last", lambda x, *rest: batch_norm(channels_last(x), *rest), IMAGES, expected_batch_norm),
        Case(
            "batch and relu6",
            lambda x, weight, bias: ops.relu6(batch_norm(x, 5 * weight, bias)),
            IMAGES,
            lambda x, weight, bias: np.clip(expected_batch_norm(x, 5 * weight, bias), 0, 6),
        ),
        Case(
            "fixed batch",
            lambda x, weight, bias, mean, variance: ops.batch_norm(channels_last(x), mean, variance, weight, bias),
            [*IMAGES, (4,), between(0.5, 2, 4)],
            lambda x, weight, bias, mean, variance: affine(
                x - mean[:, None, None], weight / np.sqrt(variance + 1e-5), bias
            ),
        ),
        Case("group", lambda x, *rest: ops.group_norm(x, 2, *rest), IMAGES, expected_group_norm),
        Case(
            "group, channels last, and relu",
            lambda x, *rest: ops.relu(ops.group_norm(channels_last(x), 2, *rest)),
            IMAGES,
            lambda *arrays: np.maximum(expected_group_norm(*arrays), 0),
        ),
        Case(
            "layer",
            lambda x, weight, bias: ops.layer_norm(x, weight.shape, weight, bias),
            [(2, 2, 3, 2), (3, 2), (3, 2)],
            lambda x, weight, bias: standardized(x, (2, 3)) * weight + bias,
        ),
        Case("layer of one row", lambda x: ops.layer_norm(x, 5), [(5,)], lambda x: standardized(x, 0)),
    ]
)


@pytest.mark.parametrize("shape", [(0, 4, 3), (2, 4, 0)])
@pytest.mark.parametrize(
    "norm", [batch_norm, lambda x, *rest: ops.group_norm(x, 2, *rest), lambda x, *_: ops.layer_norm(x, x.shape[-1])]
)
def test_an_empty_input_gives_an_empty_result(norm, shape):
    def function(*tensors):
        return ms.value_and_grad(lambda *given: ops.relu(norm(*given)).sum(), (0, 2))(*tensors)

    for run in (function, ms.jit(function)):
        total, (of_x, of_bias) = run(ops.ones(shape), ops.ones(4), ops.ones(4))
        assert (total.item(), of_x.shape, of_bias.tolist()) == (0, shape, [0] * 4)


def tensors(*shapes, seed=0):
    return [Tensor(normal(*shape, seed=seed + at), ms.float32) for at, shape in enumerate(shapes)]


def kernels_of(function, *inputs):
    """The Program's steps, once it has given the same bits as PyNative."""
    assert_close(compiled(function, *inputs), function(*inputs), 0)
    return [node.primitive.name for node, _ in ms.jit(function).prepare(*inputs).program.steps]


def conv(x, weight, bias=None, **options):
    return ops.conv2d(x, weight, bias, pad_mode="same", **options)


@pytest.mark.parametrize("channels, groups", [(5, 1), (19, 19), (24, 1)], ids=["direct", "depthwise", "Winograd"])
def test_an_inference_block_is_one_kernel(channels, groups):
    def block(x, weight, bias, mean, scale):
        return ops.relu6(x + ops.batch_norm(conv(x, weight, bias, groups=groups), mean, variance, scale, bias))

    x, *others = tensors((4, channels, 15, 15), (channels, channels // groups, 3, 3), *3 * [(channels,)])
    variance = Tensor(between(0.5, 2, channels), ms.float32)
    assert kernels_of(block, channels_last(x), *others) == ["Conv + bias + batch norm + residual + relu6"]


def test_products_and_transposed_convolutions_take_a_bias_from_an_addition():
    dense = kernels_of(lambda x, w, b: ops.relu(x + (x @ w + b)), *tensors((2, 7, 9), (9, 9), (1, 9)))
    assert dense == ["MatMul + bias + residual + relu"]
    x, weight, bias = tensors((2, 3, 5, 5), (3, 5, 3, 3), (5, 1, 1))
    transposed = ConvInputGrad(SAME, 1, (5, 5))
    assert kernels_of(lambda x, b: transposed(x, weight) + b, channels_last(x), bias) == ["ConvInputGrad + bias"]
    assert "ConvInputGrad" in kernels_of(lambda x, b: transposed(x, weight) + b.reshape(5), channels_last(x), bias)


def test_a_training_block_folds_its_activations():
    def loss(x, first, second, weight, bias):
        hidden = ops.relu(batch_norm(conv(x, first), weight, bias))
        y = ops.relu(batch_norm(conv(hidden, second), weight, bias) + x)
        return (y * y).sum()

    x, *others = tensors((2, 5, 6, 6), (5, 5, 3, 3), (5, 5, 3, 3), (5,), (5,))
    names = kernels_of(lambda *given: ms.grad(loss, (0, 1, 2, 3, 4))(*given), channels_last(x), *others)
    wanted = {
        "BatchNorm + relu",
        "BatchNorm + residual + relu",
        "relu_grad + BatchNormGrad",
        "ConvInputGrad + residual",
    }
    assert wanted <= set(names)


def test_a_pooled_activation_is_differentiated_on_the_small_map():
    def gradient(x):
        return ms.grad(lambda x: ops.max_pool2d(ops.relu(x), 3, 2, 1).sin().sum())(x)

    assert kernels_of(gradient, channels_last(*tensors((2, 3, 7, 7))))[-1] == "MaxPoolGrad"


def test_running_statistics_move_when_the_norm_takes_an_epilogue():
    (x, residual), mean, variance = tensors((6, 3), (6, 3)), ms.Parameter(ops.zeros(3)), ms.Parameter(ops.ones(3))

    @ms.jit
    def step(x):
        return ops.relu(ops.batch_norm(x, mean, variance, None, None, True, 0.5) + residual * mean)

    data = x.asnumpy().astype(float)
    assert_close(step(x), np.maximum(standardized(data, 0) + residual.asnumpy() * data.mean(0) / 2, 0))
    assert_close([mean, variance], [data.mean(0) / 2, (1 + data.var(0, ddof=1)) / 2])


STEPS = [
    lambda x, other, weight, row: conv(x, weight),
    lambda x, other, weight, row: conv(x, weight, row),
    lambda x, other, weight, row: x @ weight.sum((2, 3)),
    lambda x, other, weight, row: batch_norm(x, row, 1 - row),
    lambda x, other, weight, row: ops.batch_norm(x, row, row * row + 1, row, row),
    lambda x, other, weight, row: ops.group_norm(x, 2, row, row),
    lambda x, other, weight, row: x + row,
    lambda x, other, weight, row: ops.bias_add(x, row),
    lambda x, other, weight, row: x + other,
    lambda x, other, weight, row: other + x,
    lambda x, other, weight, row: ops.relu(x),
    lambda x, other, weight, row: ops.relu(x),
    lambda x, other, weight, row: ops.relu6(x),
    lambda x, other, weight, row: ops.max_pool2d(x, 3, 1, 1),
]


@quick(80)
@given(seeds, st.integers(2, 9), st.booleans())
def test_random_networks_give_the_same_bits_in_both_modes(seed, length, is_channels_last):
    rng = np.random.default_rng(seed)
    earlier = [rng.integers(count, size=2).tolist() for count in range(1, length + 2)]
    lines = [(rng.choice(STEPS), -1 if rng.random() < 0.8 else source, other) for source, other in earlier[:-1]]

    def network(x, weight, row):
        values = [x]
        for step, source, other in lines:
            values.append(step(values[source], values[other], weight, row))
        return values[-1].sin().sum(), values[earlier[-1][0]] * 1

    def both(*inputs):
        results, gradients = ms.value_and_grad(network, (0, 1, 2), has_aux=True)(*inputs)
        return *results, *gradients

    x, weight, row = tensors((2, 4, 4, 4), (4, 4, 3, 3), (4,), seed=seed)
    for function in (network, both):
        kernels_of(function, channels_last(x) if is_channels_last else x, weight, row)


@pytest.mark.parametrize(
    "batch, channels, size, tile", [(32, 64, 32, 4), (1, 256, 14, 4), (32, 256, 2, 0), (32, 3, 32, 0), (1, 8, 5, 0)]
)
def test_winograd_is_chosen_where_it_pays(batch, channels, size, tile):
    shape = batch, channels, size, size
    assert winograd_tile(SAME, 1, shape, shape) == tile
    assert winograd_tile(SAME._replace(stride=(2, 1)), 1, shape, shape) == winograd_tile(SAME, 2, shape, shape) == 0


def test_switching_winograd_off_reaches_plans_and_programs():
    """Sums of small integers are exact in the direct method only."""

    def passes(x, weight):
        return ops.relu(conv(x, weight)), *ms.grad(lambda x, w: (conv(x, w) * fixed).sum(), (0, 1))(x, weight)

    x, weight, fixed = (each.round() for each in tensors((4, 32, 16, 16), (32, 32, 3, 3), (4, 32, 16, 16)))
    jitted = ms.jit(passes)
    results = {}
    try:
        for winograd in (True, False, True):
            ms.set_context(winograd=winograd)
            results[winograd] = [each.asnumpy() for each in passes(x, weight)]
            assert_close(jitted(x, weight), results[winograd], 0)
            assert all((each == each.round()).all() != winograd for each in results[winograd])
    finally:
        ms.set_context(winograd=True)
    assert_close(results[True], results[False])
