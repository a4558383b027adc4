import numpy as np
import pytest
from op_table import Case, assert_close, brief_table, compiled, normal
from sequence_references import attention_weights

import sporo as ms
from sporo import Tensor, ops

QUERY, KEY, VALUE = normal(2, 4, 3, 2), normal(2, 2, 5, 2), normal(2, 2, 5, 2, seed=1)  # as BNSD
HIDDEN = normal(2, 1, 3, 5) > 0.5
TRIANGLE = np.triu(np.ones((2048, 2048), np.uint8), 1)
AHEAD = np.arange(5) - np.arange(3)[:, None]  # of each key from each query
LAYOUTS = {
    "BNSD": lambda x: x,
    "BSND": lambda x: x.swapaxes(1, 2),
    "BSH": lambda x: x.swapaxes(1, 2).reshape(2, x.shape[2], -1),
    "SBH": lambda x: x.transpose(2, 0, 1, 3).reshape(x.shape[2], 2, -1),
}


def attended(query, key, value, mask=None, scale=1.0):
    return attention_weights(query, key.repeat(2, -3), mask, scale=scale) @ value.repeat(2, -3)


def tensors(*arrays):
    return [Tensor(np.ascontiguousarray(x), ms.float32) for x in arrays]


def turned(x, cos, sin, first, second):
    out = np.empty_like(x)
    out[..., first] = x[..., first] * cos[..., first] - x[..., second] * sin[..., first]
    out[..., second] = x[..., second] * cos[..., second] + x[..., first] * sin[..., second]
    return out


CASES = [
    Case(
        "flash_attention_score",
        lambda q, k, v: ops.flash_attention_score(q, k, v, 2, input_layout="BNSD"),
        [(1, 2, 3, 2), (1, 1, 2, 2), (1, 1, 2, 2)],
        attended,
    ),
    Case(
        "rotary halves",
        ops.rotary_position_embedding,
        [(2, 3, 4), (3, 4), (3, 4)],
        lambda *given: turned(*given, [0, 1], [2, 3]),
    ),
    Case(
        "rotary neighbours",
        lambda *given: ops.rotary_position_embedding(*given, 1),
        [(2, 3, 4), (3, 4), (3, 4)],
        lambda *given: turned(*given, [0, 2], [1, 3]),
    ),
]
test_brief_table = brief_table(CASES)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(layout):
    def function(*heads):
        return ops.flash_attention_score(*heads, 4, scalar_value=0.5, input_layout=layout)

    heads = tensors(*map(LAYOUTS[layout], (QUERY, KEY, VALUE)))
    assert_close(
        [function(*heads), compiled(function, *heads)], [LAYOUTS[layout](attended(QUERY, KEY, VALUE, None, 0.5))] * 2
    )


@pytest.mark.parametrize(
    ("mask", "options", "hidden"),
    [
        (None, {"pre_tokens": 0}, None),
        (HIDDEN, {}, HIDDEN),
        (HIDDEN, {"pre_tokens": 1, "next_tokens": 2}, HIDDEN | (AHEAD < -1) | (AHEAD > 2)),
        (HIDDEN.astype(np.uint8), {"sparse_mode": 1, "next_tokens": 0}, HIDDEN),
        (TRIANGLE, {"sparse_mode": 2}, AHEAD > 0),
        (TRIANGLE, {"sparse_mode": 3}, AHEAD > 2),
        (TRIANGLE, {"sparse_mode": 4, "pre_tokens": 1, "next_tokens": 0}, (AHEAD < 1) | (AHEAD > 2)),
        (HIDDEN, {"sparse_mode": 5, "prefix": [2, 4]}, HIDDEN | (AHEAD > 2) & (np.arange(5) >= [[[[2]]], [[[4]]]])),
    ],
)
def test_sparse_modes(mask, options, hidden):
    heads, shift, mask = tensors(QUERY, KEY, VALUE), normal(1, 4, 3, 5), mask if mask is None else Tensor(mask)
    found = ops.flash_attention_score(*heads, 4, attn_mask=mask, input_layout="BNSD", **options)
    assert_close(found, attended(QUERY, KEY, VALUE, hidden))
    found = ops.flash_attention_score(*heads, 4, *tensors(shift), attn_mask=mask, input_layout="BNSD", **options)
    assert_close(found, attended(QUERY, KEY, VALUE, shift if hidden is None else np.where(hidden, -np.inf, shift)))


def test_sequences_that_lie_end_to_end():
    query, key, value = (x[0].swapaxes(0, 1) for x in (QUERY, KEY, VALUE))
    operator = ops.FlashAttentionScore(4, input_layout="TND", sparse_mode=3)
    largest, _, _, output = operator(
        *tensors(query, key, value), attn_mask=Tensor(TRIANGLE), actual_seq_qlen=[2, 3], actual_seq_kvlen=Tensor([3, 5])
    )
    hidden = np.array([[0, 0, 1, 1, 1], [0, 0, 0, 1, 1], [1, 1, 1, 0, 0]], bool)
    assert_close(output, attended(QUERY[0], KEY[0], VALUE[0], hidden).swapaxes(0, 1))
    assert largest.shape == (3, 4, 8)


def test_the_operator_gives_the_statistics_of_the_softmax():
    largest, total, _, output = ops.FlashAttentionScore(4, input_layout="BNSD")(*tensors(QUERY, KEY, VALUE))
    scores = QUERY @ KEY.repeat(2, 1).swapaxes(2, 3)
    expected = scores.max(3, keepdims=True), np.exp(scores - scores.max(3, keepdims=True)).sum(3, keepdims=True)
    assert_close([largest, total, output], [*[x.repeat(8, 3) for x in expected], attended(QUERY, KEY, VALUE)])


def test_keep_prob_drops_weights():
    ms.set_seed(0)
    found = ops.flash_attention_score(
        ops.ones((1, 4000, 1)), ops.ones((1, 1, 1)), ops.ones((1, 1, 1)), 1, keep_prob=0.8
    )
    assert set(np.unique(found)) == {0, 1.25}
    assert found.mean().item() == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"head_num": 3}, "does not have head_num=3"),
        ({"input_layout": "BSH"}, "do not all have the axes BSH"),
        ({"drop_mask": Tensor(TRIANGLE)}, "drop_mask and padding_mask must be None"),
        ({"sparse_mode": 2}, "needs an attn_mask"),
        ({"sparse_mode": 2, "attn_mask": Tensor(HIDDEN)}, r"needs an attn_mask of \(2048, 2048\)"),
        ({"sparse_mode": 6}, "sparse_mode"),
        ({"prefix": [1, 1]}, "takes a prefix"),
        ({"actual_seq_qlen": [3]}, "only for the layout TND"),
        ({"inner_precise": 1}, "inner_precise"),
        ({"real_shift": ops.ones((1, 4, 1024, 5))}, "1024"),
    ],
)
def test_what_is_not_honoured_is_refused(options, words):
    with pytest.raises(ValueError, match=words):
        ops.flash_attention_score(*tensors(QUERY, KEY, VALUE), **{"head_num": 4, "input_layout": "BNSD"} | options)
