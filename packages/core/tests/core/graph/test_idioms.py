"""Formulas that are spelled out get their kernels, and near misses do not. Either way the result is PyNative's."""

import math

import numpy as np
import pytest
from op_table import assert_close, normal

import sporo as ms
from sporo import Tensor, ops
from sporo._core.tensor.box import spec_of
from sporo.ops._networks.attention import attention as named_attention

pytestmark = pytest.mark.filterwarnings("error")


def floats(*shape, seed=0):
    return Tensor(normal(*shape, seed=seed), ms.float32)


def steps_of(compiled, *inputs):
    return [node.primitive.name for node, _ in compiled.prepare(*inputs).program.steps]


def kernels(function, *inputs, tolerance=2e-5):
    compiled = ms.jit(function)
    assert_close(compiled(*inputs), function(*inputs), tolerance)
    return " ".join(steps_of(compiled, *inputs))


def with_gradients(function, count):
    def both(*inputs):
        out, pullback = ms.vjp(lambda *leading: function(*leading, *inputs[count:]), *inputs[:count])
        return out, *pullback(floats(*out.shape, seed=9).to(out.dtype))

    return both


def trained_kernels(function, count, *inputs, tolerance=5e-5):
    """Of a compiled step. A compiled function under a tape must give the same gradients."""
    step = with_gradients(function, count)
    assert_close(with_gradients(ms.jit(function), count)(*inputs), step(*inputs), tolerance)
    return kernels(step, *inputs, tolerance=tolerance).split()


def attention(masked):
    def function(query, key, value, hidden):
        query, key, value = (each.swapaxes(1, 2) for each in (query, key, value))
        weights = ops.softmax(masked(query @ key.swapaxes(2, 3), hidden))
        return (weights @ value).swapaxes(1, 2).reshape(len(query), query.shape[2], -1)

    return function


def heads(queries=40, keys=35):
    hidden = np.random.default_rng(0).random((2, 1, queries, keys)) < 0.3
    hidden[0, 0, :1] = True  # a query that sees no key
    return floats(2, queries, 3, 8), floats(2, keys, 3, 8, seed=1), floats(2, keys, 3, 5), Tensor(hidden)


MASKS = {
    "none": lambda scores, hidden: scores,
    "scaled twice": lambda scores, hidden: 3 * scores / -8,
    "scaled by a tensor": lambda scores, hidden: (scores / hidden[1:].float().mean()[None]).masked_fill(hidden, -1e9),
    "added": lambda scores, hidden: scores / 8**0.5 + hidden * -10.0,
    "added first": lambda scores, hidden: ops.where(hidden, -math.inf, 0.0) + scores * 0.3,
    "one for each key": lambda scores, hidden: scores + hidden[1, 0, 0].float(),
    "one for each query": lambda scores, hidden: scores.masked_fill(hidden[..., :1], -1e9),
    "infinite": lambda scores, hidden: (scores * 0.3).masked_fill(hidden, -math.inf),
    "huge": lambda scores, hidden: scores.masked_fill(hidden, float(np.finfo(np.float32).min)),
    "shown": lambda scores, hidden: ops.where(~hidden, scores, Tensor(-1e9)),
    "filled from a tensor": lambda scores, hidden: ops.where(hidden, ops.full_like(scores, -1e9), scores),
    "scaled afterwards": lambda scores, hidden: (scores + hidden.float()) * 0.5,
    "filled and then scaled": lambda scores, hidden: scores.masked_fill(hidden, -1e9) / 8,
    "filled twice": lambda scores, hidden: scores.masked_fill(hidden, -1e9).masked_fill(hidden[0, 0, -1:], -1e9),
    "filled and added": lambda scores, hidden: scores.masked_fill(hidden[1], -math.inf) + hidden * -3.0,
    "swamped and added": lambda scores, hidden: scores.masked_fill(hidden, -3e38) + hidden[1] * -3.0,
}
OTHER_MASKS = {
    "a mild fill": lambda scores, hidden: scores.masked_fill(hidden, -3.0),
    "filled and then scaled by a tensor": lambda scores, hidden: (
        scores.masked_fill(hidden, -1e9) * hidden.float().mean()
    ),
    "negated": lambda scores, hidden: scores.masked_fill(hidden, -1e9) * -1,
    "capped": lambda scores, hidden: scores.tanh(),
    "used twice": lambda scores, hidden: scores + scores,
}


@pytest.mark.parametrize("name", MASKS | OTHER_MASKS)
def test_attention(name):
    found = kernels(attention((MASKS | OTHER_MASKS)[name]), *heads())
    assert ("Attention" in found, "Softmax" in found) == (name in MASKS, name in OTHER_MASKS)


@pytest.mark.parametrize("name", ["added", "infinite", "huge"])
def test_attention_at_open_sizes(name):
    function = attention(MASKS[name])
    compiled = ms.jit(function)
    for sizes in [(5, 6), (40, 35), (1, 300), (3, 1), (4, 0), (77, 2)]:
        assert_close(compiled(*heads(*sizes)), function(*heads(*sizes)), 2e-5)
    assert "Attention" in compiled.explain(*heads(9, 9))


@pytest.mark.parametrize("name", ["none", "added", "huge", "filled twice", "swamped and added"])
def test_attention_in_training(name):
    found = trained_kernels(attention(MASKS[name]), 3, *heads())
    is_fused = name != "swamped and added"  # a blind query would have gradients through the fill
    assert [found.count(each) for each in ("Attention", "AttentionGrad", "Softmax")] == [
        is_fused,
        is_fused,
        not is_fused,
    ]


def test_training_at_open_sizes():
    def loss(*inputs):
        return attention(MASKS["huge"])(*inputs).sin().sum()

    slopes = ms.grad(loss, (0, 1, 2))
    compiled, under_tape = ms.jit(slopes), ms.grad(ms.jit(loss), (0, 1, 2))
    for sizes in [(5, 6), (40, 35), (1, 300), (77, 2)]:
        assert_close(compiled(*heads(*sizes)) + under_tape(*heads(*sizes)), slopes(*heads(*sizes)) * 2, 5e-5)
    assert "AttentionGrad" in compiled.explain(*heads(9, 9))


def plain(query, key, value, between=lambda weights: weights):
    return between(ops.softmax(query @ key.swapaxes(-1, -2) / 3)) @ value


def broadcast(x):
    return x[:, :, None].broadcast_to((2, 2, 3, *x.shape[2:])).reshape(2, 6, *x.shape[2:])


def by_einsum(query, key, value):
    scores = ops.einsum("bhqd,bhkd->bhqk", query * 0.3, broadcast(key))
    return ops.einsum("bhqk,bhkd->bqhd", ops.softmax(scores + floats(6, 1, 35)), broadcast(value))


def by_groups(query, key, value):
    scores = ops.einsum("bqhgd,bhkd->bhgqk", query.swapaxes(1, 2).reshape(2, -1, 2, 3, 8), key)
    return ops.einsum("bhgqk,bhkd->bqhgd", ops.softmax(scores + floats(query.shape[2], 35)), value)


def as_one_batch(query, key, value):
    key, value = (broadcast(x).reshape(12, 35, 8) for x in (key, value))
    scores = ops.bmm(query.reshape(12, -1, 8), key.swapaxes(1, 2)).reshape(2, 6, -1, 35) + floats(2, 1, 1, 35)
    return ops.bmm(ops.softmax(scores.reshape(12, -1, 35)), value)


def repeating(repeat):
    return lambda query, key, value: plain(query, repeat(key), repeat(value))


def tiled_with_a_bias(query, key, value):
    key, value = (ops.tile(x, (1, 3, 1, 1)) for x in (key, value))
    return ops.softmax(query @ (key.swapaxes(2, 3) * 0.5) + floats(6, 1, 35)) @ value


SHARINGS = {
    "broadcast": repeating(broadcast),
    "interleaved": repeating(lambda x: x.repeat_interleave(3, 1)),
    "before the heads move": repeating(lambda x: x.swapaxes(1, 2).repeat_interleave(3, 2).swapaxes(1, 2)),
    "tiled on a new axis": repeating(lambda x: ops.tile(x[:, :, None], (1, 1, 3, 1, 1)).reshape(2, 6, 35, 8)),
    "tiled": tiled_with_a_bias,
    "one head": repeating(lambda x: x[:, :1]),
    "one head, broadcast": repeating(lambda x: x[:, :1].broadcast_to((2, 6, 35, 8))),
    "groups": lambda query, key, value: plain(query.reshape(2, 2, 3, -1, 8), key[:, :, None], value[:, :, None]),
    "einsum": by_einsum,
    "einsum of groups": by_groups,
    "one batch": as_one_batch,
    "by name": lambda query, key, value: named_attention(query, broadcast(key), broadcast(value), is_causal=True),
}


def shared(queries, dtype=ms.float32):
    return [floats(2, *sizes, 8, seed=at).to(dtype) for at, sizes in enumerate([(6, queries), (2, 35), (2, 35)])]


@pytest.mark.parametrize("name", SHARINGS)
def test_shared_heads_are_not_repeated(name):
    for function, inputs in [(SHARINGS[name], shared(1)), (with_gradients(SHARINGS[name], 3), shared(7))]:
        compiled = ms.jit(function)
        assert_close(compiled(*inputs), function(*inputs), 5e-5)
        steps = [node for node, _ in compiled.prepare(*inputs).program.steps if "Attention" in node.primitive.name]
        assert len(steps) == 1 + (function is not SHARINGS[name])
        assert all(spec.size <= inputs[1].size for node in steps for spec in node.specs[1:3])


@pytest.mark.parametrize(
    "function",
    [
        lambda query, key, value: plain(query, broadcast(key), ops.tile(value, (1, 3, 1, 1))),
        lambda query, key, value: plain(query, broadcast(key), 2 * broadcast(value)),
        lambda query, key, value: plain(query[:, :2], key.repeat_interleave(2, 2), value.repeat_interleave(2, 2)),
        lambda query, key, value: plain(query[:, :2], key[:1], value[:1]),
        lambda query, key, value: plain(query[:1, :2], key, value),
        lambda query, key, value: plain(query[:1, :2], key[:1], value),
        lambda query, key, value: plain(query[:, :2], key, value, lambda weights: weights.swapaxes(0, 1)),
        lambda query, key, value: plain(query[:, :2], key, value, lambda weights: weights * 2),
        lambda query, key, value: plain(query[:, :2], key, value, ops.stop_gradient),
        lambda query, key, value: plain(key, ops.stop_gradient(key), key),
        lambda query, key, value: plain(key, key, key),
        lambda query, key, value: plain(query[0, 0], key[0, 0], value[0, 0]),
        lambda query, key, value: ops.softmax(key @ key.swapaxes(2, 3) + value[..., :1].swapaxes(2, 3)) @ value,
    ],
)
def test_odd_attention_keeps_its_values_and_gradients(function):
    trained_kernels(function, 3, *shared(7))


@pytest.mark.parametrize("count", [2, 3])
def test_repeated_heads_that_a_reshape_moves_to_other_examples(count):
    def function(query, key):
        key = key.repeat_interleave(2, 2).swapaxes(1, 2).reshape(2, count, 40, 8)
        return named_attention(query, key, key)

    trained_kernels(function, 2, floats(2, count, 40, 8), floats(1, 40, count, 8, seed=1))


def test_a_scale_that_is_learned_or_varies():
    def function(scale, x):
        return ops.softmax(scale * (x @ x.T)) @ x

    assert "AttentionGrad" in trained_kernels(function, 2, Tensor(0.3), floats(40, 8))
    compiled = ms.jit(ms.grad(function, 1))
    for scale in (0.1, 0.2, 0.3):
        assert_close(compiled(scale, floats(40, 8)), ms.grad(function, 1)(scale, floats(40, 8)), 5e-5)
    assert "AttentionGrad" in steps_of(compiled, 0.4, floats(40, 8))


def test_weights_that_are_needed_anyway_are_not_computed_twice():
    def function(query, key, value):
        weights = ops.softmax(query @ key.swapaxes(2, 3))
        return weights @ value + weights[..., :8]

    assert "Attention" not in trained_kernels(function, 3, *[floats(1, 2, 40, 8, seed=seed) for seed in range(3)])


def test_a_hook_on_the_weights_sees_their_gradient():
    def hooked(weights):
        weights.register_hook(lambda grad: grad * 2)
        return weights

    kernels(with_gradients(lambda *heads: plain(*heads, hooked), 3), *[floats(40, 8, seed=seed) for seed in range(3)])


@pytest.mark.parametrize("p", [0.0, 0.3])
def test_dropout_drops_the_same_weights(p):
    step = with_gradients(lambda q, k, v: plain(q, broadcast(k), broadcast(v), lambda x: ops.dropout(x, p)), 3)
    results, compiled = [], ms.jit(step)
    for function in (step, compiled):
        ms.set_seed(1)
        results.append(function(*shared(7)))
    assert_close(*results, 5e-5)
    assert "AttentionGrad" in steps_of(compiled, *shared(7))


@pytest.mark.parametrize("dtype", [ms.bfloat16, ms.float16])
@pytest.mark.parametrize("queries", [1, 40])
def test_attention_of_halves_reads_a_cache_where_it_lies(dtype, queries):
    def function(query, keys, values, length):
        key, value = (broadcast(x[:, :, :length]) for x in (keys, values))
        scores = query @ key.swapaxes(2, 3) * 0.3 + ops.zeros((queries, length), query.dtype)
        return ops.softmax(scores, -1, dtype=ms.float32).to(query.dtype) @ value

    inputs, compiled = shared(queries, dtype), ms.jit(function)
    for length in (33, 34, 1, 35, 0, 20):
        assert_close(compiled(*inputs, length), function(*[x.float() for x in inputs], length).to(dtype), 1e-2)
    steps = [node for node, _ in compiled.prepare(*inputs, 20).program.steps]
    assert [node.specs[1:3] for node in steps if node.outputs[0].spec.ndim == 4] == [(spec_of(inputs[1]),) * 2]


@pytest.mark.parametrize("name", ["added first", "infinite", "huge"])
@pytest.mark.parametrize("queries", [2, 40])
def test_a_nan_in_a_hidden_key_has_no_influence(name, queries):
    query, key, value, hidden = heads(queries)
    hidden[..., 7], function = True, attention(MASKS[name])
    expected, key[:, 7] = function(query, key, value, hidden), math.nan
    assert_close(ms.jit(function)(query, key, value, hidden), expected, 2e-5)


def ahead(queries, keys, by=0):
    return ops.arange(keys) > ops.arange(queries)[:, None] + by


def upper(*shape, by=1, fill=-math.inf):
    return ops.triu(ops.full(shape, fill, dtype=ms.float32), by)


CAUSAL = {
    "compared": lambda scores, *sizes: scores.masked_fill(ahead(*sizes), -math.inf),
    "not ahead": lambda scores, t, s: ops.where(ops.arange(s) < ops.arange(1, t + 1)[:, None], scores, -1e9),
    "tril": lambda scores, *sizes: scores.masked_fill(ops.tril(ops.ones(sizes)) == 0, -1e9),
    "triu": lambda scores, *sizes: scores + upper(*sizes),
    "twice": lambda scores, *sizes: scores + (upper(*sizes, fill=-3e38) * ahead(*sizes))[None, None],
}
NOT_CAUSAL = {
    "one later": lambda scores, *sizes: scores.masked_fill(ahead(*sizes, 1), -math.inf),
    "one earlier": lambda scores, *sizes: scores + upper(*sizes, by=0, fill=-1e9),
    "turned round": lambda scores, *sizes: scores.masked_fill(~ahead(*sizes), -1e9),
    "mild": lambda scores, *sizes: scores + upper(*sizes, fill=-2.0),
    "one row": lambda scores, t, s: scores.masked_fill(ahead(1, s), -math.inf),
    "every other": lambda scores, t, s: scores.masked_fill(ops.arange(s) > 2 * ops.arange(t)[:, None], -1e9),
    "padded": lambda scores, t, s: scores.masked_fill(ahead(t, s) | (ops.arange(s) == 3), -1e9),
}


def stores_a_mask(compiled, *inputs):
    steps = [node for node, _ in compiled.prepare(*inputs).program.steps if "Attention" in node.primitive.name]
    assert steps
    return any(node.specs[3].ndim for node in steps)


@pytest.mark.parametrize("name", CAUSAL | NOT_CAUSAL)
def test_a_causal_mask_is_never_made(name):
    function = attention(lambda scores, _: (CAUSAL | NOT_CAUSAL)[name](scores, *scores.shape[2:]))
    trained_kernels(function, 3, *heads(35, 40))
    assert stores_a_mask(ms.jit(with_gradients(function, 3)), *heads(35, 40)) == (name in NOT_CAUSAL)


@pytest.mark.parametrize("name", ["compared", "not ahead", "tril", "one later"])
def test_a_causal_mask_at_open_sizes(name):
    function = attention(lambda scores, _: (CAUSAL | NOT_CAUSAL)[name](scores, *scores.shape[2:]))
    compiled = ms.jit(function)
    for sizes in [(40, 35), (5, 6), (1, 300), (3, 1), (77, 2)]:
        assert_close(compiled(*heads(*sizes)), function(*heads(*sizes)), 2e-5)
    assert name == "tril" or stores_a_mask(compiled, *heads(9, 9)) == (name in NOT_CAUSAL)


@pytest.mark.parametrize("is_named", [True, False])
@pytest.mark.parametrize("compiles_step", [True, False])
def test_attention_over_4096_tokens_with_its_gradients_adds_under_160_mebibytes(is_named, compiles_step):
    def loss(query, key, value):
        if is_named:
            return named_attention(query, key, value, is_causal=True).sum()
        mask = ops.triu(ops.full((4096, 4096), -math.inf, dtype=ms.float32), 1)
        return (ops.softmax(query @ key.swapaxes(2, 3) / 8 + mask) @ value).sum()

    inputs = [ops.ones((1, 9, 4096, 64)) * scale for scale in (0.1, 0.2, 0.3)]
    slopes = ms.jit(ms.grad(loss, (0, 1, 2))) if compiles_step else ms.grad(ms.jit(loss), (0, 1, 2))
    ms.runtime.reset_peak_memory_stats()
    before, of_value = ms.runtime.memory_allocated(), slopes(*inputs)[2]
    assert ms.runtime.max_memory_allocated() - before < 160 * 2**20
    assert_close(of_value[0, 0, :, 0], np.cumsum(1 / np.arange(4096, 0, -1))[::-1].astype(np.float32), 1e-4)


def mean_square(x):
    return (x * x).mean(-1, True)


def in_float32(x, weight):
    wide = x.float()
    return weight * (wide * ops.rsqrt(wide.pow(2).mean(-1, True) + 1e-2)).to(x.dtype)


RMS_NORMS = {
    "in float32": in_float32,
    "cast last": lambda x, weight: (x.float() * ops.rsqrt(mean_square(x.float()) + 0.1) * (1 + weight)).to(x.dtype),
    "divided": lambda x, weight: x / ops.sqrt(0.1 + (x**2).mean(-1, True)) * weight[None],
    "weight first": lambda x, weight: weight * x * (1 / ops.sqrt(mean_square(x) + 0.1)),
    "by a power": lambda x, weight: x * (mean_square(x) + 0.1) ** -0.5 * weight,
    "bare": lambda x, weight: x / mean_square(x).sqrt() + weight,
    "a weight for each row": lambda x, weight: x * mean_square(x).rsqrt() * weight[:, None],
}
OTHER_NORMS = {
    "eps outside": lambda x, weight: x / (mean_square(x).sqrt() + 0.1) * weight,
    "multiplied": lambda x, weight: x * mean_square(x).sqrt() * weight,
    "a sum": lambda x, weight: x * (x * x).sum(-1, keepdim=True).rsqrt() * weight,
    "of columns": lambda x, weight: x * (x * x).mean(0, True).rsqrt() * weight,
    "of another": lambda x, weight: x * mean_square(x.T).rsqrt() * weight,
    "inverse": lambda x, weight: weight / x * mean_square(x).rsqrt(),
}


@pytest.mark.parametrize("name", RMS_NORMS | OTHER_NORMS)
def test_rms_norm(name):
    function, inputs = (RMS_NORMS | OTHER_NORMS)[name], [floats(6, 6), floats(6, seed=1)]
    found = trained_kernels(function, 2, *inputs)
    assert found.count("RMSNorm") == found.count("RMSNormGrad") == (name in RMS_NORMS)


@pytest.mark.parametrize("name", ["in float32", "cast last", "divided"])
def test_rms_norm_reads_and_writes_halves(name):
    inputs = floats(300, 600).bfloat16(), floats(600, seed=1).bfloat16()
    compiled = ms.jit(RMS_NORMS[name])
    assert_close(compiled(*inputs), RMS_NORMS[name](*[x.float() for x in inputs]).bfloat16(), 1e-2)
    assert compiled.prepare(*inputs).program.arena_size < inputs[0].nbytes / 10


def test_a_norm_whose_statistic_passes_no_gradient():
    def twice(x, weight):
        return ms.grad(lambda own: (own * mean_square(x).rsqrt() * weight).sin().sum())(x)

    kernels(twice, floats(6, 6), floats(6))
    trained_kernels(
        lambda x, weight: x * ops.stop_gradient(mean_square(x)).rsqrt() * weight, 2, floats(6, 6), floats(6)
    )


def test_second_derivatives():
    def loss(x):
        return plain(*[in_float32(x, floats(8))] * 3).sin().sum()

    kernels(ms.grad(lambda x: ms.grad(loss)(x).square().sum()), floats(40, 8), tolerance=2e-4)


def test_recomputed_blocks():
    def function(x):
        return ms.recompute(lambda x: plain(*[in_float32(x, floats(8))] * 3), x) * x

    assert "Softmax" not in trained_kernels(function, 1, floats(40, 8))


@pytest.mark.parametrize(
    ("function", "kernel"),
    [
        (lambda x: x * x.sigmoid(), "silu"),
        (lambda x: x[:1] * x.sigmoid(), "sigmoid"),
        (lambda x: 0.5 * x * (1 + ops.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))), "gelu_tanh"),
        (lambda x: 0.5 * x * (1 + ops.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * (x * x * x)))), "gelu_tanh"),
        (lambda x: 0.5 * x * (1 + ops.tanh(math.sqrt(2 / math.pi) * (x + 0.05 * x**3))), "tanh"),
    ],
)
def test_the_gate_of_an_mlp(function, kernel):
    found = trained_kernels(lambda gate, up: function(gate) * up, 2, floats(4, 50) * 3, floats(4, 50, seed=1))
    assert {each.strip("(),") for each in found} & {"silu", "sigmoid", "gelu_tanh", "tanh"} == {kernel}


def test_a_gated_mlp_does_not_keep_its_activation():
    def mlp(x, gate, up, down):
        return (ops.silu(x @ gate) * (x @ up)) @ down

    inputs = floats(256, 4), floats(4, 512), floats(4, 512, seed=1), floats(512, 4)
    loops = [name for name in steps_of(ms.jit(with_gradients(mlp, 4)), *inputs) if "silu" in name]
    assert " ".join(loops).replace("silu_grad", "").count("silu") == 2
    trained_kernels(mlp, 4, *inputs)


@pytest.mark.parametrize(
    ("function", "is_gelu"),
    [
        (lambda x: x * (ops.erf(x / Tensor(2**0.5)) + 1) * 0.5, True),
        (lambda x: 0.5 * x * (1 + ops.erf(x * 0.5**0.5)), True),
        (lambda x: (1 + ops.erf(x / math.sqrt(2))) / 2 * x, True),
        (lambda x: x * (1 + ops.erf(x / 1.41)) / 2, False),
        (lambda x: x * (2 + ops.erf(x / math.sqrt(2))) / 2, False),
        (lambda x: x * (1 + ops.erf(x / math.sqrt(2))), False),
        (lambda x: x[0] * (1 + ops.erf(x / math.sqrt(2))) / 2, False),
    ],
)
def test_gelu(function, is_gelu):
    assert ("gelu" in kernels(function, floats(4, 50) * 3)) == is_gelu


@pytest.mark.parametrize(
    ("square", "axis", "count", "is_norm"),
    [
        (lambda x: x**2, -1, 6, True),
        (lambda x: x ** Tensor(2.0), -1, 6, True),
        (lambda x: x**4, -1, 6, False),
        (ops.square, 0, 6, False),
        (ops.square, -1, 5, False),
    ],
)
def test_layer_norm(square, axis, count, is_norm):
    def function(x, weight, bias):
        centred = x - x.mean(axis, True)
        return bias + centred / ops.sqrt(square(centred).sum(axis, keepdim=True) / count + 1e-3) * weight

    assert ("LayerNorm" in kernels(function, floats(6, 6).T + 3, floats(6), floats(6, seed=1))) == is_norm


def random_model(seed):
    """A block that mixes the spellings, with its inputs."""
    rng = np.random.default_rng(seed)
    sharing, norm = (table[rng.choice(list(table))] for table in (SHARINGS, RMS_NORMS | OTHER_NORMS))
    masks = [(MASKS | OTHER_MASKS)[name] for name in rng.choice(list(MASKS | OTHER_MASKS), rng.integers(1, 3))]
    queries, cut = int(rng.choice([1, 3, 8])), rng.integers(0, 6)
    hidden = Tensor((rng.random((2, 1, queries, 35)) < 0.3) & (np.arange(35) > 0))

    def function(*heads):
        query, key, value = (ops.stop_gradient(x) if at == cut else x for at, x in enumerate(heads))
        if seed % 2:
            return sharing(query * norm(value[0, 0, :8], key[0, 0, 0]).mean(0), key, value)
        scores = query @ broadcast(key).swapaxes(2, 3)
        for masked in masks:
            scores = masked(scores, hidden)
        return ops.softmax(scores) @ broadcast(value)

    return function, shared(queries)


@pytest.mark.parametrize("seed", [*range(8), *[pytest.param(seed, marks=pytest.mark.slow) for seed in range(8, 200)]])
def test_mixed_spellings_keep_their_values_and_gradients(seed):
    function, inputs = random_model(seed)
    trained_kernels(function, 3, *inputs, tolerance=2e-4)


def test_a_long_chain_of_products_compiles():
    def decayed(x):
        for _ in range(1500):
            x = x * 0.999
        return x

    assert ms.jit(decayed)(ops.ones(1)).item() == pytest.approx(0.999**1500, rel=1e-4)
