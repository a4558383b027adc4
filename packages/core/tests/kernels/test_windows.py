"""Convolution and pooling, against a table of the input pixel under each tap of each window."""

from functools import partial
from math import prod

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from kernel_tools import (
    FLOATS,
    PLAIN,
    assert_same,
    assert_sums_close,
    normal,
    on_each_instruction_set,
    quick,
    random_epilogue,
    rounded_epilogue,
    run,
    seeds,
    small_integers,
)

from sporo import _native


@st.composite
def windows(draw):
    rank = draw(st.integers(1, 3))
    axes = []
    for _ in range(rank):
        size, kernel = draw(st.integers(1, (40, 12, 6)[rank - 1])), draw(st.integers(1, 5 if rank < 3 else 3))
        stride, dilation = draw(st.sampled_from([1, 1, 2, 3, 4])), draw(st.sampled_from([1, 1, 2, 3]))
        before, after = draw(st.integers(0, 4)), draw(st.integers(0, 4))
        output = max((size + before + after - (kernel - 1) * dilation - 1) // stride + 1, 1)
        axes.append((size, output, kernel, stride, dilation, before))
    return tuple(zip(*axes, strict=True))


def square(size, kernel, stride=1, padding=0):
    return tuple(
        (value, value) for value in (size, (size + 2 * padding - kernel) // stride + 1, kernel, stride, 1, padding)
    )


def tap_table(window):
    """(output pixel, tap) -> the flat input pixel, or -1 for padding."""
    size, output, kernel, stride, dilation, before = (np.array(part)[:, None, None] for part in window)
    pixels, taps = (np.indices(shape.ravel()).reshape(len(size), -1) for shape in (output, kernel))
    position = pixels[:, :, None] * stride + taps[:, None, :] * dilation - before
    flat = np.zeros(position.shape[1:], int)
    for axis, extent in enumerate(window[0]):
        flat = flat * extent + position[axis]
    return np.where(((position >= 0) & (position < size)).all(0), flat, -1)


def unfold(x, table, padding):
    """(batch, input pixel, channel) -> (batch, output pixel, tap, channel)"""
    return np.pad(x.astype(float), [(0, 0), (0, 1), (0, 0)], constant_values=padding)[:, table]


def fold(patches, table, pixels):
    total = np.zeros((len(patches), pixels + 1, patches.shape[-1]))
    for tap in range(table.shape[1]):
        total[:, table[:, tap]] += patches[:, :, tap]  # only the padding repeats
    return total[:, :-1]


channel_counts = st.sampled_from([1, 2, 3, 6, 8, 17, 35])


@quick(120)
@given(
    seeds, windows(), st.integers(1, 3), channel_counts, channel_counts, st.sampled_from([1, 1, 2, 3]), st.booleans()
)
@example(0, square(14, 5), 12, 6, 16, 1, True)
@example(0, square(5, 3, padding=1), 2, 133, 150, 1, True)
@example(0, square(6, 1), 3, 200, 130, 1, True)
@example(0, square(7, 3, stride=2, padding=1), 2, 150, 290, 1, True)
@example(0, square(6, 1, stride=2), 3, 200, 70, 2, False)
@example(0, square(50, 3, stride=2, padding=1), 2, 3, 9, 1, False)
@example(0, ((2500,), (2500,), (3,), (1,), (1,), (1,)), 1, 2, 5, 1, False)
@example(0, ((9,), (3,), (2,), (2,), (1,), (-2,)), 1, 2, 5, 1, False)
@example(0, square(4, 3), 0, 2, 3, 1, True)
@example(0, square(4, 3), 2, 0, 3, 1, True)
@example(0, square(4, 3), 2, 3, 0, 1, True)
@example(0, square(0, 1, padding=1), 2, 3, 2, 1, True)
@example(0, square(2, 3), 2, 3, 2, 1, True)
def test_convolution(seed, window, batch, inputs, outputs, groups, finishes):
    check_convolution(seed, window, batch, inputs, outputs, groups, finishes, 0, assert_sums_close)


@quick(60)
@given(seeds, windows(), st.integers(1, 3), st.sampled_from([2, 3, 8, 17, 24, 35, 70]), st.booleans())
@example(0, square(40, 3, padding=1), 5, 19, True)
@example(0, square(9, 7, padding=3), 2, 32, True)
def test_depthwise_convolution(seed, window, batch, channels, finishes):
    check_convolution(seed, window, batch, 1, 1, channels, finishes, 0, assert_sums_close)


@quick(60)
@given(seeds, windows(), st.integers(1, 3), st.integers(1, 6), st.booleans())
@example(0, square(50, 4, stride=2, padding=1), 2, 3, False)
def test_convolution_with_a_narrow_target(seed, window, batch, few, is_output):
    check_convolution(
        seed, window, batch, *(12 * few + 1, few)[:: 1 if is_output else -1], 1, True, 0, assert_sums_close
    )


@quick(60)
@given(seeds, windows(), st.integers(1, 3), channel_counts, channel_counts, st.sampled_from([1, 1, 2, 3]))
def test_convolution_of_integers_is_exact_and_wraps(seed, window, batch, inputs, outputs, groups):
    rng, table, pixels = np.random.default_rng(seed), tap_table(window), prod(window[0])
    shapes = (
        (batch, pixels, groups * inputs),
        (batch, len(table), groups, outputs),
        (groups, outputs, inputs, table.shape[1]),
    )
    x, grad, weight = (rng.integers(-(2**20), 2**20, shape, np.int32) for shape in shapes)  # float64 holds their sums
    patches = unfold(x, table, 0).reshape(batch, *table.shape, groups, inputs)
    y = np.einsum("nptgc,goct->npgo", patches, weight, optimize=True)
    patch_grads = np.einsum("npgo,goct->nptgc", grad.astype(float), weight, optimize=True)
    x_grad = fold(patch_grads.reshape(batch, *table.shape, groups * inputs), table, pixels)
    arguments = batch, groups * inputs, groups * outputs, groups, window, 0, PLAIN, "int32"
    for plan, source, sums in [(_native.conv, x, y), (_native.conv_input_grad, grad, x_grad)]:
        for actual in on_each_instruction_set(partial(plan, *arguments), [source, weight], (sums.shape, np.int32)):
            assert_same(actual, sums.astype(np.int64).astype(np.int32))


@st.composite
def wide_windows(draw):
    axes = []
    for sizes in [(1, 40), (24, 60)][draw(st.integers(0, 1)) :]:
        size, kernel, dilation = draw(st.integers(*sizes)), draw(st.integers(1, 5)), draw(st.sampled_from([1, 1, 2, 3]))
        before, after = draw(st.integers(-2, 4)), draw(st.integers(0, 4))
        axes.append((size, max(size + before + after - (kernel - 1) * dilation, 1), kernel, 1, dilation, before))
    return tuple(zip(*axes, strict=True))


@quick(100)
@given(seeds, wide_windows(), st.integers(1, 3), st.integers(1, 15), st.booleans())
@example(0, square(32, 5), 9, 6, False)
@example(1, ((3, 1100), (3, 1100), (3, 3), (1, 1), (1, 1), (1, 1)), 2, 3, False)
def test_convolution_of_one_channel_into_a_few(seed, window, batch, outputs, finishes):
    check_convolution(seed, window, batch, 1, outputs, 1, finishes, 0, assert_sums_close)


@st.composite
def winograd_windows(draw):
    axes = []
    for _ in range(2):
        size, dilation = draw(st.integers(1, 19)), draw(st.sampled_from([1, 1, 1, 2, 3]))
        before, after = draw(st.integers(-1, 7)), draw(st.integers(0, 3))
        axes.append((size, max(size + before + after - 2 * dilation, 1), 3, 1, dilation, before))
    return tuple(zip(*axes, strict=True))


def assert_close_to_the_largest(actual, expected, terms):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=2e-5 * max(terms**0.5, np.abs(expected).max(initial=0)))


@pytest.mark.parametrize("tile", [2, 4])
@quick(50)
@given(seeds, winograd_windows(), st.integers(1, 3), channel_counts, channel_counts, st.booleans())
@example(0, square(7, 3, padding=1), 2, 275, 150, True)
@example(0, square(22, 3, padding=1), 4, 20, 147, True)
@example(0, square(30, 3, padding=1), 3, 140, 19, False)
@example(0, square(45, 3), 20, 3, 5, True)
@example(0, square(4, 3), 0, 2, 3, True)
def test_winograd_convolution(tile, seed, window, batch, inputs, outputs, finishes):
    check_convolution(seed, window, batch, inputs, outputs, 1, finishes, tile, assert_close_to_the_largest)


@pytest.mark.parametrize(
    "groups, window, tile", [(1, square(8, 3), 3), (2, square(8, 3), 4), (1, square(8, 5), 4), (1, square(8, 3, 2), 2)]
)
def test_winograd_is_refused_where_it_does_not_apply(groups, window, tile):
    with pytest.raises(ValueError, match="Winograd"):
        _native.conv_weight_grad(1, 4, 4, groups, window, tile)


@pytest.mark.parametrize("tile", [0, 2, 4])
def test_nan_reaches_its_windows_and_no_further(tile):
    x = np.ones((2, 16, 16, 4), np.float32)
    x[0, 7, 5, 1] = np.nan
    expected = np.full(x.shape, 6, np.float32)
    expected[0, 6:9, 4:7] = np.nan
    for y in on_each_instruction_set(
        lambda: _native.conv(2, 4, 4, 1, square(16, 3, padding=1), tile, (False, None, False, "relu6")),
        [x, np.ones((4, 4, 9), np.float32)],
        (x.shape, np.float32),
    ):
        assert_same(y, expected)


def three_passes(window, x, weight, grad):
    """The result and both gradients, in float64. Padding is skipped, not multiplied."""
    table, (x, weight, grad) = tap_table(window), (each.astype(float) for each in (x, weight, grad))
    y, x_grad, weight_grad = np.zeros(grad.shape), np.zeros(x.shape), np.zeros(weight.shape)
    for tap in range(9):
        outputs = np.flatnonzero(table[:, tap] >= 0)
        inputs = table[outputs, tap]
        y[:, outputs] += np.einsum("npc,kc->npk", x[:, inputs], weight[:, :, tap])
        x_grad[:, inputs] += np.einsum("npk,kc->npc", grad[:, outputs], weight[:, :, tap])
        weight_grad[:, :, tap] = np.einsum("npk,npc->kc", grad[:, outputs], x[:, inputs])
    return y, x_grad, weight_grad


@pytest.mark.parametrize("tile", [2, 4])
@pytest.mark.parametrize("odd", [1e4, -1e5, 1e7, 1e20, -3e38, np.inf, np.nan])
@pytest.mark.parametrize("operand", range(3), ids=["image", "weight", "gradient"])
@quick(8)
@given(seeds, st.sampled_from([(7, 1), (12, 1), (10, 0)]), st.sampled_from([(8, 8), (19, 40)]), st.booleans())
def test_an_outlier_spoils_no_result_that_does_not_depend_on_it(tile, odd, operand, seed, geometry, channels, sparse):
    rng, window, (inputs, outputs) = np.random.default_rng(seed), square(geometry[0], 3, padding=geometry[1]), channels
    shapes = (2, prod(window[0]), inputs), (outputs, inputs, 9), (2, prod(window[1]), outputs)
    x, weight, grad = operands = [normal(rng, *shape) for shape in shapes]
    x *= x > 0 if sparse else 1
    grad *= rng.random(grad.shape) < (0.5 if sparse else 1)
    typical = [each.std() for each in three_passes(window, *operands)]
    for _ in range(rng.integers(1, 4)):
        place = [rng.choice([0, size - 1, rng.integers(size)]) for size in shapes[operand]]
        operands[operand][tuple(place[: rng.integers(2, 4)])] = odd
    tame = [np.where(abs(each) < 1e3, each, 0) for each in operands]
    with np.errstate(all="ignore"):
        expected, without = three_passes(window, *operands), three_passes(window, *tame)
    passes = [(_native.conv, x, weight), (_native.conv_input_grad, grad, weight), (_native.conv_weight_grad, grad, x)]
    for (factory, *pair), right, tamed, scale in zip(passes, expected, without, typical, strict=True):
        plan = partial(
            factory, 2, inputs, outputs, 1, window, tile, *[PLAIN] * (factory is not _native.conv_weight_grad)
        )
        is_clear = right == tamed
        for actual in on_each_instruction_set(plan, pair, (right.shape, np.float32)):
            np.testing.assert_allclose(actual[is_clear], right[is_clear], rtol=0, atol=3e-4 * scale)
            assert not np.isfinite(actual[~np.isfinite(right)]).any()


@pytest.mark.parametrize("channels, groups, tile", [(2, 1, 0), (2, 2, 0), (2, 1, 2), (2, 1, 4)])
def test_a_weight_gradient_does_not_drift(channels, groups, tile):
    kernel = _native.conv_weight_grad(4, channels, channels, groups, square(502, 3), tile)
    inputs = [np.full(4 * 500**2 * channels, 0.7, np.float32), np.ones(4 * 502**2 * channels, np.float32)]
    actual = run(kernel, inputs, (9 * channels**2 // groups, np.float32))
    np.testing.assert_allclose(actual, 0.7 * 4 * 500**2, rtol=1e-5)


def check_convolution(seed, window, batch, inputs, outputs, groups, finishes, tile, assert_close):
    rng, table = np.random.default_rng(seed), tap_table(window)
    pixels, (output_pixels, taps) = prod(window[0]), table.shape
    x, grad = normal(rng, batch, pixels, groups * inputs), normal(rng, batch, output_pixels, groups * outputs)
    weight = normal(rng, groups, outputs, inputs, taps)
    patches = unfold(x, table, 0).reshape(batch, output_pixels, taps, groups, inputs)
    grouped_grad = grad.astype(float).reshape(batch, output_pixels, groups, outputs)
    shapes = batch, groups * inputs, groups * outputs, groups, window, tile

    y = np.einsum("nptgc,goct->npgo", patches, weight.astype(float), optimize=True).reshape(grad.shape)
    patch_grads = np.einsum("npgo,goct->nptgc", grouped_grad, weight.astype(float), optimize=True)
    x_grad = fold(patch_grads.reshape(batch, output_pixels, taps, groups * inputs), table, pixels)
    for plan, source, sums, terms in [(_native.conv, x, y, inputs), (_native.conv_input_grad, grad, x_grad, outputs)]:
        steps, operands, expected = random_epilogue(rng, sums, finishes)
        for actual in on_each_instruction_set(
            partial(plan, *shapes, steps), [source, weight, *operands], (sums.shape, np.float32)
        ):
            assert_close(actual, expected, taps * terms)

    weight_grad = np.einsum("npgo,nptgc->goct", grouped_grad, patches, optimize=True)
    for actual in on_each_instruction_set(
        lambda: _native.conv_weight_grad(*shapes), [grad, x], (weight.shape, np.float32)
    ):
        assert_close(actual, weight_grad, batch * output_pixels)


halves = st.sampled_from(["float16", "bfloat16"])


def passes_on_integers(rng, kind, window, batch, inputs, outputs, groups):
    """For each pass: its factory, its two operands and its exact sums."""
    table, pixels = tap_table(window), prod(window[0])
    x, grad = (
        small_integers(rng, kind, batch, *each) for each in [(pixels, groups * inputs), (len(table), groups * outputs)]
    )
    weight = small_integers(rng, kind, groups, outputs, inputs, table.shape[1])
    patches = unfold(x, table, 0).reshape(batch, *table.shape, groups, inputs)
    grouped_grad = grad.astype(float).reshape(batch, len(table), groups, outputs)
    y = np.einsum("nptgc,goct->npgo", patches, weight.astype(float), optimize=True).reshape(grad.shape)
    patch_grads = np.einsum("npgo,goct->nptgc", grouped_grad, weight.astype(float), optimize=True)
    x_grad = fold(patch_grads.reshape(batch, *table.shape, groups * inputs), table, pixels)
    weight_grad = np.einsum("npgo,nptgc->goct", grouped_grad, patches, optimize=True)
    return (
        (_native.conv, [x, weight], y),
        (_native.conv_input_grad, [grad, weight], x_grad),
        (_native.conv_weight_grad, [grad, x], weight_grad),
    )


@quick(150)
@given(
    seeds,
    halves,
    st.booleans(),
    windows() | wide_windows(),
    st.integers(1, 3),
    channel_counts,
    channel_counts,
    st.sampled_from([1, 1, 2, 3, 21]),
)
@example(0, "float16", True, square(9, 1), 3, 200, 130, 1)
@example(0, "bfloat16", True, square(9, 1), 3, 33, 130, 1)
@example(0, "bfloat16", True, square(7, 3, stride=2, padding=1), 5, 150, 290, 1)
@example(0, "float16", True, square(50, 3, padding=1), 3, 3, 9, 1)
@example(0, "float16", True, square(14, 5), 4, 6, 73, 1)
@example(0, "float16", True, square(26, 4, stride=2, padding=3), 16, 51, 70, 1)
@example(0, "bfloat16", True, ((700,), (690,), (3,), (1,), (7,), (2,)), 3, 200, 65, 1)
@example(0, "float16", True, ((4, 5, 6), (4, 7, 5), (3, 2, 3), (1, 1, 1), (1, 2, 1), (1, 3, -1)), 2, 101, 99, 1)
@example(0, "float16", True, square(4, 3), 0, 2, 3, 1)
@example(0, "bfloat16", True, square(4, 3), 2, 0, 3, 1)
def test_convolution_of_halves_rounds_as_separate_kernels_would(
    seed, dtype, is_coarse, window, batch, inputs, outputs, groups
):
    rng, kind = np.random.default_rng(seed), FLOATS[dtype]
    inputs, outputs = (1, 1) if groups > 3 else (inputs, outputs)
    sizes = batch, groups * inputs, groups * outputs, groups, window, 0
    for factory, pair, sums in passes_on_integers(rng, kind, window, batch, inputs, outputs, groups):
        steps, operands, expected = [], [], sums.astype(kind)
        if factory is not _native.conv_weight_grad:
            *steps, operands, expected = rounded_epilogue(rng, sums, kind)
        plan = partial(factory, *sizes, *steps, dtype, is_coarse)
        for actual in on_each_instruction_set(plan, [*pair, *operands], (sums.shape, kind)):
            # The planar method starts its sums from the bias.
            slack = float(inputs == 1 or outputs == 1) * 2.0**-7
            np.testing.assert_allclose(actual.astype(float), expected.astype(float), slack, slack / 100)


@quick(40)
@given(
    seeds,
    halves,
    st.sampled_from([2, 4]),
    winograd_windows(),
    st.integers(1, 3),
    channel_counts,
    channel_counts,
    st.booleans(),
)
@example(0, "float16", 4, square(7, 3, padding=1), 2, 275, 150, False)
@example(0, "bfloat16", 4, square(22, 3, padding=1), 4, 20, 147, True)
def test_winograd_convolution_of_halves_is_that_of_floats_rounded(
    seed, dtype, tile, window, batch, inputs, outputs, has_outlier
):
    rng, kind = np.random.default_rng(seed), FLOATS[dtype]
    for factory, pair, sums in passes_on_integers(rng, kind, window, batch, inputs, outputs, 1):
        pair[0].flat[0] = 6e4 if has_outlier else 1
        plan = partial(
            factory, batch, inputs, outputs, 1, window, tile, *[PLAIN] * (factory is not _native.conv_weight_grad)
        )
        wide = on_each_instruction_set(plan, [each.astype(np.float32) for each in pair], (sums.shape, np.float32))
        for actual, expected in zip(
            on_each_instruction_set(partial(plan, dtype), pair, (sums.shape, kind)), wide, strict=True
        ):
            with np.errstate(over="ignore"):
                assert_same(actual, expected.astype(kind))


@quick(60)
@given(seeds, halves, windows(), st.integers(0, 3), channel_counts | st.just(70))
@example(0, "float16", square(40, 3, stride=2, padding=1), 1, 30)
def test_pools_of_halves_are_those_of_floats_rounded(seed, dtype, window, batch, channels):
    rng, kind, (pixels, pooled) = np.random.default_rng(seed), FLOATS[dtype], map(prod, window[:2])
    x, y = (normal(rng, batch, size, channels).astype(kind) for size in (pixels, pooled))
    _, positions = run(
        _native.max_pool(batch, channels, window), [x.astype(np.float32)], (y.shape, np.float32), (y.shape, np.int32)
    )
    for plan, source, indices, results in [
        (partial(_native.max_pool, batch, channels, window), x, [], [y, positions]),
        (partial(_native.max_pool_grad, batch, channels, pixels, pooled), y, [positions], [x]),
        (partial(_native.sum_pool, batch, channels, window), x, [], [y]),
        (partial(_native.sum_pool_grad, batch, channels, window), y, [], [x]),
    ]:
        layouts = [(each.shape, each.dtype) for each in results]
        wide = run(plan(), [source.astype(np.float32), *indices], (results[0].shape, np.float32), *layouts[1:])
        for actual in on_each_instruction_set(partial(plan, dtype), [source, *indices], *layouts):
            for found, expected in zip(*[each if len(results) > 1 else [each] for each in (actual, wide)], strict=True):
                assert_same(found, expected.astype(found.dtype))


@quick(100)
@given(seeds, windows(), st.integers(0, 3), channel_counts)
@example(0, square(28, 2, stride=2), 8, 6)
@example(0, square(30, 3, stride=2, padding=1), 1, 150)
@example(0, square(4, 2), 2, 0)
def test_max_pool(seed, window, batch, channels):
    rng, table, pixels = np.random.default_rng(seed), tap_table(window), prod(window[0])
    x = rng.choice(
        np.array([-np.inf, -2, 1, 3, np.nan], np.float32), (batch, pixels, channels), p=[0.4, 0.3, 0.2, 0.08, 0.02]
    )
    ranks = unfold(np.nan_to_num(x, nan=9, neginf=-9), table, -10)
    positions = table[np.arange(len(table))[:, None], ranks.argmax(2)].astype(np.int32)
    y = unfold(x, table, -np.inf).max(2).astype(np.float32)
    for actual, actual_positions in on_each_instruction_set(
        lambda: _native.max_pool(batch, channels, window), [x], (y.shape, np.float32), (y.shape, np.int32)
    ):
        assert_same(actual, y)
        assert_same(actual_positions, positions)

    grad, x_grad = normal(rng, *y.shape), np.zeros((batch, pixels + 1, channels))
    np.add.at(x_grad, (np.arange(batch)[:, None, None], positions, np.arange(channels)), grad)
    actual = run(_native.max_pool_grad(batch, channels, pixels, len(table)), [grad, positions], (x.shape, np.float32))
    assert_sums_close(actual, x_grad[:, :-1], table.shape[1])


def test_max_pool_grad_checks_positions():
    with pytest.raises(IndexError, match=r"position 4 is outside \[0, 4\)"):
        run(_native.max_pool_grad(1, 1, 4, 2), [np.ones(2, np.float32), np.array([4, -7], np.int32)], (4, np.float32))


@quick(80)
@given(seeds, windows(), st.integers(0, 3), channel_counts)
@example(0, square(20, 7, padding=3), 2, 19)
@example(0, square(60, 60, stride=60), 2, 3)
def test_sum_pool(seed, window, batch, channels):
    rng, table, pixels = np.random.default_rng(seed), tap_table(window), prod(window[0])
    x, grad = normal(rng, batch, pixels, channels), normal(rng, batch, len(table), channels)
    y, x_grad = unfold(x, table, 0).sum(2), fold(np.repeat(grad[:, :, None], table.shape[1], 2), table, pixels)
    for plan, given_, expected in [(_native.sum_pool, x, y), (_native.sum_pool_grad, grad, x_grad)]:
        for actual in on_each_instruction_set(
            lambda plan=plan: plan(batch, channels, window), [given_], (expected.shape, np.float32)
        ):
            assert_sums_close(actual, expected, table.shape[1])


def test_a_large_window_does_not_drift():
    actual = run(_native.sum_pool(1, 1, square(700, 700)), [np.full(700**2, 0.7, np.float32)], (1, np.float32))
    np.testing.assert_allclose(actual, 0.7 * 700**2, rtol=1e-6)
