"""Formulas that are spelled out get their kernels, and near misses do not. Either way the result is PyNative's."""

import math

import numpy as np
import pytest
from op_table import assert_close, normal

import sporo as ms
from sporo import Tensor, ops

pytestmark = pytest.mark.filterwarnings("error")


def floats(*shape, seed=0):
    return Tensor(normal(*shape, seed=seed), ms.float32)


def kernels(function, *inputs):
    compiled = ms.jit(function)
    assert_close(compiled(*inputs), function(*inputs), 2e-5)
    return " ".join(node.primitive.name for node, _ in compiled.prepare(*inputs).program.steps)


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
    "added": lambda scores, hidden: scores / 8**0.5 + hidden * -10.0,
    "added first": lambda scores, hidden: ops.where(hidden, -math.inf, 0.0) + scores * 0.3,
    "one for each key": lambda scores, hidden: scores + hidden[1, 0, 0].float(),
    "one for each query": lambda scores, hidden: scores.masked_fill(hidden[..., :1], -1e9),
    "infinite": lambda scores, hidden: (scores * 0.3).masked_fill(hidden, -math.inf),
    "huge": lambda scores, hidden: scores.masked_fill(hidden, float(np.finfo(np.float32).min)),
    "shown": lambda scores, hidden: ops.where(~hidden, scores, Tensor(-1e9)),
}
OTHER_MASKS = {
    "a mild fill": lambda scores, hidden: scores.masked_fill(hidden, -3.0),
    "scaled afterwards": lambda scores, hidden: (scores + hidden.float()) * 0.5,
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


def test_weights_that_are_needed_anyway_are_not_computed_twice():
    function = attention(MASKS["added"])
    assert "Attention" not in kernels(ms.grad(lambda *inputs: function(*inputs).sin().sum(), (0, 1, 2)), *heads())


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


def test_a_long_chain_of_products_compiles():
    def decayed(x):
        for _ in range(1500):
            x = x * 0.999
        return x

    assert ms.jit(decayed)(ops.ones(1)).item() == pytest.approx(0.999**1500, rel=1e-4)
