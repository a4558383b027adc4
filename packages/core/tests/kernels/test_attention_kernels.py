import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from kernel_tools import normal, on_each_instruction_set, quick, run, seeds
from ml_dtypes import bfloat16
from sequence_references import attention_weights

from sporo import _native
from sporo._core.primitives.random import RandomUniform

STATE = np.array([12345, 7])


class Layout:
    """A dense order of an array's axes that keeps the last one last."""

    def __init__(self, rng, array):
        self.order = [*rng.permutation(array.ndim - 1), array.ndim - 1]
        self.stored = tuple(array.shape[axis] for axis in self.order), array.dtype
        self.strides = [stride // array.itemsize for stride in self.read(np.empty(*self.stored)).strides[:-1]]

    def store(self, array):
        return np.ascontiguousarray(array.transpose(self.order))

    def read(self, stored):
        return stored.transpose(np.argsort(self.order))


def random_mask(rng, kind, scores):
    shape = (*[size if rng.random() < 0.6 else 1 for size in scores[:-1]], scores[-1])
    hidden = rng.random(shape) < rng.choice([0, 0.3])
    hidden |= np.arange(scores[-1]) >= rng.integers(0, rng.integers(0, scores[-1] + 1) + 1, (*shape[:-1], 1))
    hidden = hidden[..., :: rng.choice([1, -1])].copy()
    return hidden if kind == "bool" else np.where(hidden, -np.inf, rng.choice([0, 3]) * normal(rng, *shape)).astype("f")


def both_passes(rng, query, key, value, grad, mask=None, is_causal=False, scale=0.3, dropout=0.0, blind=None):
    """The output and the three gradients, on each instruction set."""
    group = query.shape[-3] // key.shape[-3] if query.ndim > 2 else 1
    shape = query.shape[:-2], group, query.shape[-2], *key.shape[-2:], value.shape[-1]
    *layouts, out, of_out = (Layout(rng, x) for x in (query, key, value, grad, grad))
    options = None if mask is None else mask.dtype.name, 5e8, blind, is_causal, scale, dropout
    storage = query.dtype.name, key.dtype.name, [0] * 3, False
    mask = np.zeros((), bool) if mask is None else mask
    mask_strides = np.broadcast_to(mask, (*query.shape[:-1], key.shape[-2])).strides[:-1]
    strides = [*[layout.strides for layout in layouts], [each // mask.itemsize for each in mask_strides], out.strides]
    operands = [*map(Layout.store, layouts, (query, key, value)), mask, STATE]
    statistics = (*query.shape[:-1], 2), np.float32
    forward = on_each_instruction_set(
        lambda: _native.attention(shape, strides, options, storage), operands, out.stored, statistics
    )
    backward = on_each_instruction_set(
        lambda: _native.attention_grad(shape, [*strides, of_out.strides], options, storage),
        [*operands, *forward[0], of_out.store(grad)],
        *[layout.stored for layout in layouts],
    )
    return [[out.read(y), *map(Layout.read, layouts, grads)] for (y, _), grads in zip(forward, backward, strict=True)]


def expected_of(weights, query, key, value, grad, gains=1, has_slope=1):
    """What `both_passes` gives, from the weights of each of the query's heads."""
    group = query.shape[-3] // key.shape[-3] if query.ndim > 2 else 1
    shapes, (key, value) = (key.shape, value.shape), (repeated(x, group) for x in (key, value))
    of_weights = grad @ value.swapaxes(-1, -2) * gains
    of_scores = 0.3 * has_slope * weights * (of_weights - (of_weights * weights).sum(-1, keepdims=True))
    shared = of_scores.swapaxes(-1, -2) @ query, (weights * gains).swapaxes(-1, -2) @ grad
    shared = [x.reshape(-1, group, *x.shape[-2:]).sum(1).reshape(to) for x, to in zip(shared, shapes, strict=True)]
    return weights * gains @ value, of_scores @ key, *shared


def repeated(x, group):
    return x.repeat(group, -3) if group > 1 else x


def assert_all_close(found, expected, tolerance=1e-5):
    for results in found:
        for actual, wanted in zip(results, expected, strict=True):
            np.testing.assert_allclose(actual.astype(float), wanted, rtol=tolerance, atol=4 * tolerance)


@quick(120)
@given(
    seeds,
    st.lists(st.integers(1, 3), max_size=2),
    st.sampled_from([1, 1, 2, 3, 7]),
    st.tuples(st.integers(1, 4) | st.integers(1, 90), st.integers(1, 70), st.integers(1, 20), st.integers(1, 20)),
    st.sampled_from([None, "bool", "float32"]),
    st.booleans(),
    st.sampled_from([0, 0, 0, 0.3, 1]),
)
@example(0, [], 1, (300, 531, 7, 70), None, True, 0.2)  # several tiles, and several parts of a head
@example(1, [2], 2, (75, 515, 33, 5), "bool", False, 0)
@example(2, [2], 1, (75, 515, 3, 5), "float32", False, 0)
@example(3, [3], 3, (1, 700, 64, 87), None, False, 0)
@example(4, [2, 9], 1, (2, 1100, 16, 16), "float32", False, 0)
@example(5, [1], 70, (2, 9, 4, 4), "bool", True, 0)
def test_both_passes_match_numpy(seed, batch, group, sizes, kind, is_causal, dropout):
    rng, (queries, keys, width, value_width), group = np.random.default_rng(seed), sizes, group if batch else 1
    heads = [*batch[:-1], *[each * group for each in batch[-1:]]]
    shapes = (*heads, queries, width), (*batch, keys, width), (*batch, keys, value_width)
    arrays = [normal(rng, *shape) for shape in (*shapes, (*heads, queries, value_width))]
    mask = kind and random_mask(rng, kind, (*heads, queries, keys))
    query, key, *others = (x.astype(float) for x in arrays)
    weights = attention_weights(query, repeated(key, group), mask, is_causal, 0.3)
    gains = (RandomUniform(weights.shape).reference(np, STATE) < np.float32(1 - dropout)) / ((1 - dropout) or 1)
    expected = expected_of(weights, query, key, *others, gains)
    assert_all_close(both_passes(rng, *arrays, mask, is_causal, 0.3, dropout), expected)


@pytest.mark.parametrize("queries", [1, 50])
@pytest.mark.parametrize(
    ("own", "shared", "tolerance"),
    [(bfloat16, bfloat16, 1e-2), (np.float16, np.float16, 2e-3), (np.float32, bfloat16, 4e-3)],
)
def test_halves_are_read_as_they_are(queries, own, shared, tolerance):
    rng = np.random.default_rng(0)
    query, grad = (normal(rng, 4, queries, width).astype(own) for width in (39, 83))
    key, value = (normal(rng, 2, 130, width).astype(shared) for width in (39, 83))
    wide = [x.astype(float) for x in (query, key, value, grad)]
    expected = expected_of(attention_weights(wide[0], repeated(wide[1], 2), scale=0.3), *wide)
    assert_all_close(both_passes(rng, query, key, value, grad), expected, tolerance)


@pytest.mark.parametrize("queries", [2, 50])
def test_blind_queries_may_weigh_all_keys_alike(queries):
    rng = np.random.default_rng(0)
    arrays, hidden = [normal(rng, rows, 5) for rows in (queries, 600, 600, queries)], rng.random((queries, 600)) < 0.5
    hidden[1] = True
    is_blind, wide = hidden.all(1, keepdims=True), [x.astype(float) for x in arrays]
    weights = np.where(is_blind, 1 / 600, attention_weights(*wide[:2], hidden, scale=0.3))
    assert_all_close(both_passes(rng, *arrays, hidden, blind=0), expected_of(weights, *wide, has_slope=~is_blind))
    for output, *_ in both_passes(rng, *arrays, hidden, blind=np.nan):
        np.testing.assert_array_equal(np.isnan(output), is_blind.repeat(5, 1))


@pytest.mark.parametrize("queries", [1, 50])
@pytest.mark.parametrize("fill", [True, -np.inf, np.finfo(np.float32).min, -1e9])
def test_hidden_keys_have_no_influence_and_those_at_the_ends_are_not_read(queries, fill):
    rng = np.random.default_rng(0)
    query, key, value, grad = (normal(rng, rows, 5) for rows in (queries, 700, 700, queries))
    is_outside = abs(np.arange(700) - 400) > 250
    hidden = is_outside | (rng.random((queries, 700)) < 0.2) | (np.arange(700) == 300)
    expected = attention_weights(query.astype(float), key, hidden, scale=0.3) @ value
    key[is_outside] = value[is_outside] = key[300] = np.nan
    mask = hidden if fill is True else np.where(hidden, fill, 0).astype(np.float32)
    assert_all_close([results[:1] for results in both_passes(rng, query, key, value, grad, mask)], [expected])


def test_one_buffer_gives_the_bits_of_three():
    rng = np.random.default_rng(0)
    packed, grad = normal(rng, 2, 21, 3, 5), normal(rng, 2, 21, 5)
    shape, options, dense = ((2,), 1, 21, 21, 5, 5), (None, 0, None, True, 0.3, 0.2), [[105, 5]]
    three, one = ("float32", "float32", [0] * 3, False), ("float32", "float32", [0, 5, 10], True)
    apart, unused = list(packed.transpose(2, 0, 1, 3)), [np.zeros(0), STATE]
    like_results, like_grad = [(grad.shape, np.float32), ((2, 21, 2), np.float32)], (grad.shape, np.float32)
    results = run(_native.attention(shape, dense * 5, options, three), [*apart, *unused], *like_results)
    kernel = _native.attention_grad(shape, dense * 6, options, three)
    grads = run(kernel, [*apart, *unused, *results, grad], *[like_grad] * 3)
    strides = [[315, 15]] * 3 + dense * 3
    output, _ = run(_native.attention(shape, strides[:5], options, one), [packed, *unused], *like_results)
    np.testing.assert_array_equal(output, results[0])
    kernel = _native.attention_grad(shape, strides, options, one)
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
    "change",
    [{"queries": 0}, {"strides": 4}, {"batch": (2,)}, {"group": 2}, {"mask": "int8"}, {"dropout": 1.5}, {"start": -1}],
    ids=str,
)
def test_bad_arguments_are_refused(change):
    def plan(batch=(), group=1, queries=1, strides=5, mask=None, dropout=0, start=0):
        options, storage = (mask, 0, None, False, 1, dropout), ("float32", "float32", [start] * 3, False)
        return _native.attention((batch, group, queries, 1, 1, 1), [[1]] * strides, options, storage)

    plan()
    with pytest.raises(ValueError, match="attention: "):
        plan(**change)
