"""Attention for inference, routing to experts, and losses over alignments, against plain NumPy."""

import itertools

import numpy as np
import pytest
from op_table import Case, assert_close, brief_table, finite_differences, normal
from scipy import special

from sporo import Tensor, bool_, ops

QUERY, KEY, VALUE, SHIFT = normal(2, 4, 3, 2), normal(2, 2, 5, 2), normal(2, 2, 5, 2, seed=1), normal(1, 4, 3, 5)
QUERIES, KEYS, MASK = np.array([3, 2]), np.array([4, 5]), normal(2, 3, 5) > 1
EXPERTS = np.array([[2, 0], [1, 2], [0, 1]])


def attention(query, hidden, shift=0.0):
    key, value = KEY.repeat(2, 1), VALUE.repeat(2, 1)
    weights = np.exp(0.5 * query @ key.swapaxes(2, 3) + shift) * ~hidden
    return weights / np.maximum(weights.sum(3, keepdims=True), 1e-300) @ value


@pytest.mark.parametrize("mode", range(5))
def test_prompt_attention_hides_padding_and_what_its_mode_says(mode, wrap):
    i, j, (queries, keys) = np.arange(3)[:, None], np.arange(5), np.reshape([QUERIES, KEYS], (2, 2, 1, 1, 1))
    lag = i + keys - queries - j
    by_mode = [MASK[:, None] | (j > i) | (j < i - 1), MASK[:, None], j > i, lag < 0, (lag < 0) | (lag > 1)][mode]
    mask = Tensor(MASK) if mode < 2 else ops.ones((2048, 2048), bool_).triu(1)
    options = {"num_heads": 4, "scale_value": 0.5, "input_layout": "BNSD", "num_key_value_heads": 2, "pre_tokens": 1}

    def call(query, key, value, *others):
        return ops.prompt_flash_attention(query, key, value, mask, *others, sparse_mode=mode, **options)

    got = wrap(call)(*map(Tensor, (QUERY, KEY, VALUE, QUERIES, KEYS, SHIFT)))
    assert_close(got, attention(QUERY, by_mode | (i >= queries) | (j >= keys), SHIFT))


def test_incremental_attention_in_the_layout_with_merged_heads():
    def merged(x):
        return x.swapaxes(1, 2).reshape(2, x.shape[2], -1)

    query, key, value = (Tensor(merged(x)) for x in (QUERY[:, :, :1], KEY, VALUE))
    options = {"num_heads": 4, "scale_value": 0.5, "num_key_value_heads": 2}
    got = ops.incre_flash_attention(query, [key], [value], Tensor(MASK[:, 0]), Tensor(KEYS), **options)
    hidden = MASK[:, None, :1] | (np.arange(5) >= KEYS.reshape(2, 1, 1, 1))
    assert_close(got, merged(attention(QUERY[:, :, :1], hidden)))
    with pytest.raises(ValueError, match="quant_scale2 must be None"):
        ops.incre_flash_attention(query, [key], [value], quant_scale2=ops.ones(1), **options)
    with pytest.raises(ValueError, match="does not have 4 heads"):
        ops.incre_flash_attention(query, [key], [value], num_heads=4)


@pytest.mark.parametrize(("kind", "factor"), [(0, 1), (1, 0.5)])
def test_fusion_attention_adds_its_shift_before_or_after_scaling(kind, factor):
    got = ops.speed_fusion_attention(
        *map(Tensor, (QUERY, KEY, VALUE)), 4, "BNSD", pse=Tensor(SHIFT), scale=0.5, pse_type=kind
    )
    assert_close(got[0], attention(QUERY, np.False_, SHIFT * factor))


def through_experts(tokens, experts, probs):
    """Each expert multiplies by its number plus 1. The last copy finds no room."""
    copies, places = ops.moe_token_permute(tokens, experts, 5)
    return ops.moe_token_unpermute(copies * Tensor([[1], [1], [2], [2], [3]]), places, probs)


CASES = [
    Case(
        "moe_token_permute",
        through_experts,
        [(3, 2), EXPERTS, (3, 2)],
        lambda x, _, probs: x * (probs * [[3, 1], [2, 0], [1, 2]]).sum(1, keepdims=True),
    ),
]
test_routing = brief_table(CASES)


@pytest.mark.parametrize("size", [1, 2, 3, 9])
def test_no_ngram_may_come_twice(size):
    tokens = np.random.default_rng(0).integers(0, 3, (4, 2, 8))
    got = ops.NoRepeatNGram(size)(Tensor(tokens), ops.zeros((4, 2, 3))).asnumpy() < 0
    for place in np.ndindex(got.shape):
        row = [*tokens[place[:2]], place[2]]
        assert got[place] == any(row[at : at + size] == row[-size:] for at in range(len(row) - size))


def test_ctc_without_merging_counts_each_step_that_is_no_blank(wrap):
    x, targets, steps = normal(4, 3, 3), [[0, 0], [1], []], [4, 3, 2]
    given = Tensor([[0, 0], [0, 1], [1, 0]]), Tensor([0, 0, 1]), Tensor(steps)
    chances, loss = special.softmax(x, 2), ops.CTCLoss(ctc_merge_repeated=False)

    def total(at):
        paths = itertools.product(range(3), repeat=steps[at])
        fitting = [path for path in paths if [label for label in path if label != 2] == targets[at]]
        return sum(chances[range(steps[at]), at, path].prod() for path in fitting)

    losses, slope = wrap(lambda x: loss(x, *given))(Tensor(x))
    assert_close(losses, -np.log([total(at) for at in range(3)]))
    assert_close(slope, finite_differences(lambda x: loss(x, *given)[0].sum(), [x], 0))


def test_the_transducer_adds_up_every_path(wrap):
    x, labels, steps, counts = normal(2, 3, 3, 3), [[1, 2], [2, 9]], [3, 2], [2, 1]
    chances, given = special.softmax(x, 3), [Tensor(each) for each in (labels, steps, counts)]

    def onward(at, step, done):
        if step == steps[at]:
            return float(done == counts[at])
        here = chances[at, step, done]
        by_label = here[labels[at][done]] * onward(at, step, done + 1) if done < counts[at] else 0
        return here[0] * onward(at, step + 1, done) + by_label

    costs, slope = wrap(lambda x: ops.RNNTLoss()(x, *given))(Tensor(x))
    assert_close(costs, -np.log([onward(0, 0, 0), onward(1, 0, 0)]))
    assert_close(slope, finite_differences(lambda x: ops.RNNTLoss()(x, *given)[0].sum(), [x], 0))
