import numpy as np
import pytest
import sequence_references as reference
from op_table import Case, assert_close, compiled, normal, table

import sporo as ms
from sporo import Tensor, ops
from sporo.ops._networks.attention import attention, attention_weights, self_attention
from sporo.ops._networks.recurrent import Weights, gru, lstm, rnn

HIDDEN = np.array([[0, 1, 0, 0], [1, 1, 1, 1], [0, 0, 0, 1]], bool)  # the second query is blind


def recurrent(cell, reverse=False, lengths=None, biased=True):
    rows, state_count = 2 * reference.GATES[cell], 1 + (cell == "lstm")

    def function(x, *others):
        states, weights = others[:state_count], Weights(*others[state_count:])
        layer, options = {"lstm": lstm, "gru": gru}.get(cell, rnn), {"relu": True} if cell == "relu" else {}
        output, states = layer(x, states, weights, lengths and Tensor(lengths), reverse, **options)
        return output, *states

    def expect(x, *others):
        h, c, (inner, outer, *biases) = others[0], others[state_count - 1], others[state_count:]
        first, second = biases or (0, 0)
        results = reference.recurrence(cell, reverse, x, inner, first, outer, second, np.array(lengths or [3, 3]), h, c)
        return results[: 1 + state_count]

    shapes = [(3, 2, 3), *[(2, 2)] * state_count, (rows, 3), (rows, 2), *[(rows,)] * 2 * biased]
    return Case(f"{cell} reverse={reverse} lengths={lengths} biased={biased}", function, shapes, expect)


def attending(name, inputs, **options):
    return Case(
        name,
        lambda q, k, v, *mask: attention(q, k, v, *mask, **options),
        inputs,
        lambda q, k, v, *mask: reference.attention_weights(q, k, *mask, **options) @ v,
    )


def with_fixed_draws(function):
    def seeded(*tensors):
        ms.set_seed(3)
        return function(*tensors)

    return seeded


CASES = [
    recurrent("lstm"),
    recurrent("lstm", True, [2, 0], biased=False),
    recurrent("gru"),
    recurrent("gru", True, [3, 1]),
    recurrent("tanh", lengths=[1, 3]),
    recurrent("relu", True),
    attending("attention", [(2, 2, 3, 2), (2, 2, 4, 2), (2, 2, 4, 3)]),
    attending("causal, shared keys", [(2, 3, 2), (4, 2), (1, 4, 1)], is_causal=True, scale=0.7),
    Case(
        "shared heads",
        lambda q, k, v: attention(q, k, v, is_causal=True, shares_heads=True),
        [(4, 3, 2), (2, 2, 2), (2, 2, 1)],
        lambda q, k, v: reference.attention_weights(q, k.repeat(2, 0), is_causal=True) @ v.repeat(2, 0),
    ),
    attending("Bool mask", [(2, 3, 2), (2, 4, 2), (2, 4, 2), HIDDEN]),
    attending("mask of queries", [(3, 1), (4, 1), (4, 2), HIDDEN[:, :1]]),
    attending("learned mask", [(2, 3, 2), (2, 4, 2), (2, 4, 2), (3, 4)], is_causal=True),
    Case(
        "packed",
        lambda x, mask: self_attention(x.permute(2, 0, 3, 1, 4), mask, True),
        [(2, 3, 3, 2, 2), (2, 1, 1, 3)],
        lambda x, mask: (
            reference.attention_weights(*x.transpose(2, 0, 3, 1, 4)[:2], mask, True) @ x[:, :, 2].swapaxes(1, 2)
        ),
    ),
    Case("weights", attention_weights, [(2, 3, 2), (2, 4, 2), HIDDEN], reference.attention_weights),
]

test_sequences = table(CASES)


@pytest.mark.parametrize("case", [recurrent("lstm", True, [2, 1]), recurrent("gru"), *CASES[-3:-1]], ids=str)
def test_second_derivatives_in_float32_match_float64(case):
    def penalty(*tensors):
        return sum((slope * slope).sum() for slope in case.gradients(*tensors))

    curvature = ms.grad(penalty, case.floating)
    assert_close(curvature(*case.tensors()), curvature(*case.tensors(ms.float64)), 1e-4)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_no_step_runs_on_the_host(case):
    assert ms.jit(case.gradients).prepare(*case.tensors()).program.host_step_count == 0


@pytest.mark.parametrize("dtype", [ms.float32, ms.float64])
def test_attention_drops_the_weights_that_dropout_would(dtype):
    tensors = [Tensor(normal(2, 5, 3, seed=seed), dtype) for seed in range(3)]
    fused = ms.value_and_grad(lambda q, k, v: attention(q, k, v, dropout=0.4).square().sum(), (0, 1, 2))
    composed = ms.value_and_grad(
        lambda q, k, v: (ops.dropout(attention_weights(q, k), 0.4) @ v).square().sum(), (0, 1, 2)
    )
    loss, grads = with_fixed_draws(composed)(*tensors)
    for function in (fused, ms.jit(fused)):
        actual, actual_grads = with_fixed_draws(function)(*tensors)
        assert_close([actual, *actual_grads], [loss, *grads])
        assert function(*tensors)[0].item() != pytest.approx(loss.item())


@pytest.mark.parametrize("shapes", [[(0, 3, 2)] * 3, [(3, 2), (0, 2), (0, 4)], [(0, 2), (3, 2), (3, 4)]])
def test_empty_attention_gives_zeros(shapes):
    tensors = [ops.ones(shape) for shape in shapes]
    assert_close(attention(*tensors, is_causal=True), np.zeros((*shapes[0][:-1], shapes[2][-1])))
    assert_close(ms.grad(attention, (0, 1, 2))(*tensors), [np.zeros(shape) for shape in shapes])


@pytest.mark.parametrize("dtype", [ms.float64, ms.float32, ms.bfloat16])
@pytest.mark.parametrize("queries", [1, 20])
def test_a_nan_in_a_hidden_key_has_no_influence(dtype, queries):
    query, key, value = (Tensor(normal(rows, 4, seed=at), dtype) for at, rows in enumerate((queries, 30, 30)))
    hidden = np.arange(30) % 3 == 1
    expected, key[1::3] = attention(query, key, value, Tensor(hidden)), np.nan
    for mask in (hidden, *[np.where(hidden, fill, 0) for fill in (-np.inf, -1e9, np.finfo(np.float32).min)]):
        assert_close(attention(query, key, value, Tensor(mask)), expected)


def test_pynative_reads_the_start_of_a_cache_where_it_lies():
    query, keys = Tensor(normal(4, 1, 64), ms.bfloat16), Tensor(normal(2, 9000, 64), ms.bfloat16)
    expected = attention(query, keys[:, :8000] + 0, keys[:, 1:8001] + 0, shares_heads=True)
    ms.runtime.reset_peak_memory_stats()
    before, found = ms.runtime.memory_allocated(), attention(query, keys[:, :8000], keys[:, 1:8001], shares_heads=True)
    assert ms.runtime.max_memory_allocated() - before < keys.nbytes / 10
    assert_close(found, expected, 0)


def test_attention_keeps_no_matrix_of_weights():
    def loss(x):
        return attention(x, x, x, is_causal=True, dropout=0.1).sum()

    x = ops.ones((1024, 4))
    assert ms.jit(ms.grad(loss)).prepare(x).program.arena_size < 10 * x.nbytes
    assert compiled(loss, x).item() == pytest.approx(x.size, rel=0.02)
