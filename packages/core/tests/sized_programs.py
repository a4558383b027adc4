"""Random programs whose steps depend on the sizes of their operands. Each takes any shape of matrix, empty ones too."""

import numpy as np
from hypothesis import strategies as st
from op_table import normal

from sporo import ops


def write(target, index, value):
    target[index] = value
    return target


def padded_blocks(a, b):
    rows, columns = a.shape
    blocks = ops.pad(a, (0, -columns % 3)).reshape(rows, (columns + 2) // 3, 3)
    return (blocks - blocks.mean(2, True)).reshape(rows, 3 * blocks.shape[1])[:, :columns]


def causal(a, b):
    later = ops.arange(len(a)) > ops.arange(len(a))[:, None]
    return ops.softmax((a @ b.T * (a.shape[1] + 1) ** -0.5).masked_fill(later, -1e4)) @ b if len(a) else a


# Each takes two matrices of one shape, and gives another.
STEPS = [
    lambda a, b: a + b,
    lambda a, b: ops.sin(a * b),
    lambda a, b: a - b[:1] * 0.5,
    lambda a, b: a * b[:, -1:].cos(),
    lambda a, b: a * (len(a) % 3) - b / (a.size + 1),
    lambda a, b: a - b.sum(0) / max(len(b), 1),
    lambda a, b: a + ops.arange(a.shape[1]) / min(a.shape[1] + 1, 5),
    lambda a, b: ops.relu(a @ (b.T @ b) / (b.size + 1) + b.sum(0) * 0.1),
    lambda a, b: ops.cat([a[:2], b[2:]]),
    lambda a, b: ops.cat([a[:, a.shape[1] // 2 :], b[:, : a.shape[1] // 2]], 1),
    lambda a, b: ops.cat([a[-3:], b[:-3]]),
    lambda a, b: ops.stack([a, b], 1).reshape(2 * len(a), a.shape[1])[1::2],
    lambda a, b: ops.pad(a, (1, 2))[:, 2:-1],
    lambda a, b: ops.roll(a, 2, 1),
    lambda a, b: ops.tril(a, 1) + b.cumsum(1) * 0.1,
    lambda a, b: a[(ops.arange(len(a)) * 2) % max(len(a), 1)],
    padded_blocks,
    causal,
    lambda a, b: a if len(a) == 1 else b,
    lambda a, b: a * 2 if a.shape[1] > len(a) else a - b,
    lambda a, b: a,
    lambda a, b: a[::-1],
    lambda a, b: a.T[::-1].T,
    lambda a, b: (a.T * b.T.contiguous()).T,
    lambda a, b: a.T.reshape(a.shape),
    lambda a, b: a.reshape(a.shape[::-1]).T,
    lambda a, b: write(a, slice(None, 1), b[-1:] * 1),
    lambda a, b: write(a, (slice(None), slice(1, -1)), 0.75),
    lambda a, b: write(a.T, slice(None, None, 2), b.T[::2] * 0.5).T,
]
_position = st.integers(0, 100)
programs = st.lists(st.tuples(st.integers(0, len(STEPS) - 1), _position, _position), min_size=1, max_size=8)
_size = st.one_of(st.integers(0, 4), st.integers(2, 20))
shapes = st.lists(st.tuples(_size, _size), min_size=6, max_size=6, unique=True)


def values_of(steps, program, inputs):
    """The inputs, and then the result of each line. A line names a step, and how far back its two operands are."""
    values = list(inputs)
    for step, a, b in program:
        values.append(steps[step](values[-1 - a % len(values)], values[-1 - b % len(values)]))
    return values


def run(program, *inputs):
    return values_of(STEPS, program, inputs)[-2:]


def inputs(shape):
    return [normal(*shape, seed=seed).astype(np.float32) for seed in range(2)]
