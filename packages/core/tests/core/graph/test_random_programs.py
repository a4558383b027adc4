"""Random small programs of ops, views and writes: PyNative, a replay and NumPy must agree."""

import functools

import numpy as np
import pytest
import sized_programs
from hypothesis import given, settings
from hypothesis import strategies as st
from op_table import assert_close, finite_differences, normal
from sized_programs import values_of, write

import sporo as ms
from sporo import Parameter, Tensor, ops

SIZE = 4


def maximum(a, b):
    return (ops if isinstance(a, Tensor) else np).maximum(a, b)


def sine(a):
    return (ops if isinstance(a, Tensor) else np).sin(a)


def joined(a, b):
    return (ops.cat if isinstance(a, Tensor) else np.concatenate)([a[:1], b[1:]])


# Each takes and gives square matrices, and means the same to NumPy. `* 1` copies where NumPy's overlap rules differ.
STEPS = [
    lambda a, b: a + b,
    lambda a, b: a * b * 0.5,
    lambda a, b: a - b[1],
    lambda a, b: a / (2 + b[:, :1] * b[:, :1]),
    lambda a, b: sine(a),
    lambda a, b: maximum(a, 0.3),
    lambda a, b: a @ b * 0.25,
    lambda a, b: maximum(a @ b * 0.25 + b[0], 0.01),
    lambda a, b: a - b.mean(0),
    lambda a, b: a * b.sum() * 0.1,
    lambda a, b: a[[2, 0, 0, 3]],
    joined,
    lambda a, b: a,
    lambda a, b: a.T,
    lambda a, b: a[::-1],
    lambda a, b: a[:, ::-1].T,
    lambda a, b: a[None][0],
    lambda a, b: (a * 1).reshape(2, 8).T.reshape(SIZE, SIZE) * 1,
    lambda a, b: write(a, 0, b[2] * 1),
    lambda a, b: write(a, (slice(None), slice(1, 3)), b[:, :1] * 1),
    lambda a, b: write(a, ..., b * 0.5),
    lambda a, b: write(a, ([0, 3], [1, 1]), 0.75),
    lambda a, b: write(a.T, slice(None, None, 2), a[1::2] + b[0]).T,
]
position = st.integers(0, 100)
programs = st.lists(st.tuples(st.integers(0, len(STEPS) - 1), position, position), min_size=1, max_size=14)
seeded = settings(derandomize=True, max_examples=250, deadline=None, database=None)


def run(program, *inputs):
    return values_of(STEPS, program, inputs)[-3:]


def matrices(seed):
    return [normal(SIZE, SIZE, seed=seed + each).astype(np.float32) for each in range(3)]


@seeded
@given(programs, st.sampled_from(["O0", "O1"]))
@pytest.mark.filterwarnings("error")
def test_values_and_writes(program, level):
    ms.set_context(memory_optimize_level=level)
    state = matrices(0)[0]
    weights = [Parameter(state), Parameter(state)]
    runners = [lambda x, y: run(program, weights[0], x, y), ms.jit(lambda x, y: run(program, weights[1], x, y))]
    for seed in (1, 5, 9):
        arrays = matrices(seed)[:2]
        tensors = [list(map(Tensor, arrays)) for _ in runners]
        want = run(program, state, *arrays)
        for runner, weight, inputs in zip(runners, weights, tensors, strict=True):
            assert_close([*runner(*inputs), *inputs, weight], [*want, *arrays, state], 1e-4)


@settings(seeded, max_examples=120)
@given(programs, st.sampled_from(["O0", "O1"]))
@pytest.mark.filterwarnings("error")
def test_gradients(program, level):
    def loss(*inputs):
        return sum(sine(each + offset).sum() for offset, each in enumerate(run(program, *[x * 1 for x in inputs])))

    ms.set_context(memory_optimize_level=level)
    arrays = matrices(0)
    want = [finite_differences(loss, [x.astype(np.float64) for x in arrays], each) for each in range(3)]
    forms = [
        ms.grad(loss, (0, 1, 2)),
        ms.jit(ms.grad(loss, (0, 1, 2))),
        ms.grad(ms.jit(loss), (0, 1, 2)),
        ms.jit(ms.grad(lambda *inputs: ms.recompute(loss, *inputs), (0, 1, 2))),
    ]
    for form in forms:
        for _ in range(2):
            assert_close(form(*map(Tensor, arrays)), want, 1e-3)


@settings(seeded, max_examples=60)
@given(sized_programs.programs, sized_programs.shapes, st.sampled_from(["O0", "O1"]))
@pytest.mark.filterwarnings("error")
def test_values_and_writes_at_many_sizes(program, shapes, level):
    ms.set_context(memory_optimize_level=level)
    plain = functools.partial(sized_programs.run, program)
    compiled = ms.jit(plain)
    for shape in shapes:
        compiled.cache.misses = 0
        found = []
        for function in (plain, compiled):
            inputs = list(map(Tensor, sized_programs.inputs(shape)))
            results = function(*inputs)
            before = [each.asnumpy().copy() for each in results]
            results[-1] += 1  # which shows in just the tensors that it is a view of
            found.append([*before, *results, *inputs])
        assert_close(*found, 1e-4)


@settings(seeded, max_examples=15)
@given(sized_programs.programs, sized_programs.shapes)
@pytest.mark.filterwarnings("error")
def test_gradients_at_many_sizes(program, shapes):
    def loss(x, y):
        return sum(sine(each + offset).sum() for offset, each in enumerate(sized_programs.run(program, x * 1, y * 1)))

    outside, inside = ms.jit(ms.grad(loss, (0, 1))), ms.jit(loss)
    for shape in shapes:
        outside.cache.misses = inside.cache.misses = 0
        inputs = list(map(Tensor, sized_programs.inputs(shape)))
        want = ms.grad(loss, (0, 1))(*inputs)
        assert_close(outside(*inputs), want, 1e-3)
        assert_close(ms.grad(inside, (0, 1))(*inputs), want, 1e-3)
