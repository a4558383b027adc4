import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from kernel_tools import normal, on_each_instruction_set, quick, run, seeds
from sequence_references import attention_weights

from sporo import _native
from sporo._core.primitives.random import RandomUniform

STATE = np.array([12345, 7])


class Layout:
    """A dense order of an array's axes that keeps the last one last."""

    def __init__(self, rng, shape):
        self.order = [*rng.permutation(len(shape) - 1), len(shape) - 1]
        self.stored = tuple(shape[axis] for axis in self.order), np.float32
        self.strides = [stride // 4 for stride in self.read(np.empty(*self.stored)).strides[:-1]]

    def store(self, array):
        return np.ascontiguousarray(array.transpose(self.order))

    def read(self, stored):
        return stored.transpose(np.argsort(self.order))


def random_mask(rng, kind, scores):
    shape = (*[size if rng.random() < 0.6 else 1 for size in scores[:-1]], scores[-1])
    hidden = rng.random(shape) < rng.choice([0, 0.3])
    hidden |= np.arange(scores[-1]) >= rng.integers(0, rng.integers(0, scores[-1] + 1) + 1, (*shape[:-1], 1))
    hidden = hidden[..., :: rng.choice([1, -1])].copy()
    return hidden if kind == "bool" else np.where(hidden, -np.inf, 3 * normal(rng, *shape))


def both_passes(rng, query, key, value, grad, mask=None, is_causal=False, scale=0.3, dropout=0.0):
    """The output and the three gradients, on each instruction set."""
    shape = query.shape[:-2], query.shape[-2], key.shape[-2], query.shape[-1], value.shape[-1]
    *layouts, out, of_out = (Layout(rng, x.shape) for x in (query, key, value, grad, grad))
    options = None if mask is None else mask.dtype.name, is_causal, scale, dropout
    mask = np.zeros((), bool) if mask is None else mask
    mask_strides = np.broadcast_to(mask, (*query.shape[:-1], key.shape[-2])).strides[:-1]
    strides = [*[layout.strides for layout in layouts], [each // mask.itemsize for each in mask_strides], out.strides]
    operands = [*map(Layout.store, layouts, (query, key, value)), mask, STATE]
    statistics = (*query.shape[:-1], 2), np.float32
    forward = on_each_instruction_set(
        lambda: _native.attention(shape, strides, options), operands, out.stored, statistics
    )
    backward = on_each_instruction_set(
        lambda: _native.attention_grad(shape, [*strides, of_out.strides], options),
        [*operands, *forward[0], of_out.store(grad)],
        *[layout.stored for layout in layouts],
    )
    return [[out.read(y), *map(Layout.read, layouts, grads)] for (y, _), grads in zip(forward, backward, strict=True)]


@quick(80)
@given(
    seeds,
    st.lists(st.integers(1, 3), max_size=2),
    st.tuples(st.integers(1, 90), st.integers(1, 70), st.integers(1, 20), st.integers(1, 20)),
    st.sampled_from([None, "bool", "float32"]),
    st.booleans(),
    st.sampled_from([0, 0, 0.3, 1]),
)
@example(0, [], (300, 531, 7, 70), None, True, 0.2)  # several tiles, and too few heads for the threads
@example(1, [2], (75, 515, 33, 5), "bool", False, 0)
@example(2, [2], (75, 515, 3, 5), "float32", False, 0)
@example(3, [3], (1, 700, 16, 16), None, False, 0)
def test_both_passes_match_numpy(seed, batch, sizes, kind, is_causal, dropout):
    rng, (queries, keys, width, value_width) = np.random.default_rng(seed), sizes
    shapes = (queries, width), (keys, width), (keys, value_width), (queries, value_width)
    arrays = [normal(rng, *batch, *shape) for shape in shapes]
    mask = kind and random_mask(rng, kind, (*batch, queries, keys))
    query, key, value, grad = (x.astype(float) for x in arrays)
    weights = attention_weights(query, key, mask, is_causal, 0.3)
    gains = (RandomUniform(weights.shape).reference(np, STATE) < np.float32(1 - dropout)) / ((1 - dropout) or 1)
    of_weights = grad @ value.swapaxes(-1, -2) * gains
    of_scores = 0.3 * weights * (of_weights - (of_weights * weights).sum(-1, keepdims=True))
    of_key, of_value = of_scores.swapaxes(-1, -2) @ query, (weights * gains).swapaxes(-1, -2) @ grad
    expected = weights * gains @ value, of_scores @ key, of_key, of_value
    for results in both_passes(rng, *arrays, mask, is_causal, 0.3, dropout):
        for actual, wanted in zip(results, expected, strict=True):
            np.testing.assert_allclose(actual, wanted, rtol=1e-5, atol=3e-5)


def test_one_buffer_gives_the_bits_of_three():
    rng = np.random.default_rng(0)
    packed, grad = normal(rng, 2, 21, 3, 5), normal(rng, 2, 21, 5)
    shape, options, dense = ((2,), 21, 21, 5, 5), (None, True, 0.3, 0.2), [[105, 5]]
    apart, unused = list(packed.transpose(2, 0, 1, 3)), [np.zeros(0), STATE]
    like_results, like_grad = [(grad.shape, np.float32), ((2, 21, 2), np.float32)], (grad.shape, np.float32)
    results = run(_native.attention(shape, dense * 5, options), [*apart, *unused], *like_results)
    grads = run(_native.attention_grad(shape, dense * 6, options), [*apart, *unused, *results, grad], *[like_grad] * 3)
    strides = [[315, 15]] * 3 + dense * 3
    output, _ = run(_native.attention(shape, strides[:5], options, 5), [packed, *unused], *like_results)
    np.testing.assert_array_equal(output, results[0])
    kernel = _native.attention_grad(shape, strides, options, 5)
    of_packed = run(kernel, [packed, *unused, *results, grad], (packed.shape, np.float32))
    np.testing.assert_array_equal(of_packed, np.stack(grads, 2))


@pytest.mark.parametrize("keys", [5, 600])
def test_huge_scores_and_masks_stay_finite(keys):
    rng = np.random.default_rng(0)
    query, key, value, grad = (normal(rng, rows, 4) for rows in (3, keys, keys, 3))
    for output, *grads in both_passes(rng, query, key, value, grad, scale=1e6):
        np.testing.assert_allclose(output, value[(query @ key.T).argmax(1)], rtol=1e-6)
        assert all(np.isfinite(x).all() for x in grads)
    lowest = np.full((1, keys), np.finfo(np.float32).min)  # it swamps the scores, but hides nothing
    for output, _, _, of_value in both_passes(rng, query, key, value, grad, lowest):
        np.testing.assert_allclose(output, np.tile(value.mean(0), (3, 1)), atol=1e-6)
        np.testing.assert_allclose(of_value, np.tile(grad.sum(0) / keys, (keys, 1)), atol=1e-6)


@pytest.mark.parametrize("position", [0, 7, 299, 599])
def test_a_nan_key_reaches_the_queries_that_see_it(position):
    rng = np.random.default_rng(0)
    query, key, value, grad = (normal(rng, 600, 3) for _ in range(4))
    key[position, 1] = np.nan
    for output, *_ in both_passes(rng, query, key, value, grad, is_causal=True):
        np.testing.assert_array_equal(np.isnan(output).all(1), np.arange(600) >= position)
        assert np.isfinite(output[:position]).all()


@pytest.mark.parametrize("count", [0, 1, 7, 1024, 9001])
def test_a_random_mask_follows_the_uniform_numbers(count):
    numbers = run(_native.random_uniform(count), [STATE], (count, np.float32))
    for mask in on_each_instruction_set(lambda: _native.random_mask(count, 0.7), [STATE], (count, bool)):
        np.testing.assert_array_equal(mask, numbers < np.float32(0.7))


@pytest.mark.parametrize(
    ("shape", "strides", "options"),
    [
        (((), 0, 1, 1, 1), [[1]] * 5, (None, False, 1, 0)),
        (((), 1, 1, 1, 1), [[1]] * 4, (None, False, 1, 0)),
        (((2,), 1, 1, 1, 1), [[1]] * 5, (None, False, 1, 0)),
        (((), 1, 1, 1, 1), [[1]] * 5, ("int8", False, 1, 0)),
        (((), 1, 1, 1, 1), [[1]] * 5, (None, False, 1, 1.5)),
    ],
)
def test_bad_arguments_are_refused(shape, strides, options):
    with pytest.raises(ValueError, match="attention: "):
        _native.attention(shape, strides, options)
