import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from kernel_tools import normal, on_each_instruction_set, quick, run, seeds
from sequence_references import GATES, recurrence, slope_along

from sporo import _native


def operands_for(rng, cell, steps, batch, width, size, ragged=False):
    rows = GATES[cell] * size
    lengths = rng.integers(0, steps + 1, batch) if ragged else np.full(batch, steps)
    weights = [normal(rng, rows, width) / width**0.5, normal(rng, rows), normal(rng, rows, size) / size**0.5]
    states = normal(rng, batch, size), normal(rng, batch, size * (cell == "lstm"))
    return [normal(rng, steps, batch, width), *weights, normal(rng, rows), lengths, *states]


def result_shapes(cell, operands):
    (steps, batch, _), h, c, rows = operands[0].shape, *operands[-2:], len(operands[1])
    size = h.shape[1]
    output, gates, kept = ((steps, batch, each) for each in (size, rows, size * (rows > size)))
    forward = output, h.shape, c.shape, output, gates, kept
    backward = gates, (steps, batch, rows * (cell == "gru")), h.shape, c.shape
    return [[(shape, np.float32) for shape in shapes] for shapes in (forward, backward)]


@quick(40)
@given(
    seeds,
    st.sampled_from(list(GATES)),
    st.tuples(st.integers(1, 5), st.integers(1, 14), st.integers(1, 9), st.integers(1, 75)),
    st.booleans(),
    st.booleans(),
)
@example(0, "lstm", (3, 1, 5, 201), True, False)  # threads share the units
@example(0, "gru", (3, 26, 3, 131), False, True)  # two share the rows, and five the units
@example(0, "lstm", (2, 101, 2, 17), True, True)
@example(0, "tanh", (2, 3, 2, 403), False, False)  # deeper than one product
def test_both_passes_match_numpy(seed, cell, shape, reverse, ragged):
    rng = np.random.default_rng(seed)
    operands = operands_for(rng, cell, *shape, ragged)
    wide = [x.astype(float) if x.dtype == np.float32 else x for x in operands]
    forward_shapes, backward_shapes = result_shapes(cell, operands)
    expected = recurrence(cell, reverse, *wide)
    for results in on_each_instruction_set(lambda: _native.recurrence(cell, shape, reverse), operands, *forward_shapes):
        for actual, wanted in zip(results, expected, strict=False):
            np.testing.assert_allclose(actual, wanted, rtol=1e-5, atol=1e-5)

    def loss(*arrays):
        return sum((y * grad).sum() for y, grad in zip(recurrence(cell, reverse, *arrays), grads, strict=True))

    grads = [normal(rng, *y.shape) for y in expected]
    directions = {position: normal(rng, *operands[position].shape) for position in (0, 3, 6, 7)}
    slopes = {position: slope_along(loss, wide, position, direction) for position, direction in directions.items()}
    for of_input, of_hidden, of_h, of_c in on_each_instruction_set(
        lambda: _native.recurrence_grad(cell, shape, reverse), [*operands, *results[3:], *grads], *backward_shapes
    ):
        of_weight = np.tensordot(of_hidden if cell == "gru" else of_input, results[3].astype(float), [(0, 1), (0, 1)])
        for position, grad in {0: of_input @ wide[1], 3: of_weight, 6: of_h, 7: of_c}.items():
            assert (grad * directions[position]).sum() == pytest.approx(
                slopes[position], abs=2e-5 * float(np.linalg.norm(grad)) + 1e-6
            )


def both_passes(cell, shape, operands, of_output=1):
    forward_shapes, backward_shapes = result_shapes(cell, operands)
    results = run(_native.recurrence(cell, shape, False), operands, *forward_shapes)
    grads = [np.full_like(results[0], of_output), np.ones_like(results[1]), np.ones_like(results[2])]
    kernel = _native.recurrence_grad(cell, shape, False)
    return results, run(kernel, [*operands, *results[3:], *grads], *backward_shapes)


@pytest.mark.parametrize("cell", ["lstm", "gru", "tanh"])
def test_saturated_gates_have_finite_gradients(cell):
    operands = operands_for(np.random.default_rng(0), cell, 4, 3, 5, 11)
    operands[0] *= 1e30
    results, grads = both_passes(cell, (4, 3, 5, 11), operands)
    assert all(np.isfinite(x).all() for x in (*results, *grads))


@pytest.mark.parametrize("cell", GATES)
def test_a_nan_reaches_the_later_steps_of_its_own_sequence(cell):
    operands = operands_for(np.random.default_rng(0), cell, 4, 3, 5, 11)
    operands[0][2, 1, 0] = np.nan
    expected = np.zeros((4, 3, 11), bool)
    expected[2:, 1] = True
    np.testing.assert_array_equal(np.isnan(both_passes(cell, (4, 3, 5, 11), operands)[0][0]), expected)


@pytest.mark.parametrize("cell", ["lstm", "gru", "tanh"])
def test_a_fading_gradient_never_becomes_subnormal(cell):
    operands = operands_for(np.random.default_rng(0), cell, 600, 2, 3, 9)
    operands[2:5] = [0.3 * x for x in operands[2:5]]
    sizes = np.abs(both_passes(cell, (600, 2, 3, 9), operands, of_output=0)[1][0])
    assert not sizes[0].any()
    assert 2.0**-100 <= sizes[sizes > 0].min() < 1e-29


@pytest.mark.parametrize(("cell", "shape"), [("elman", (1, 1, 1, 1)), ("gru", (0, 1, 1, 1)), ("gru", (1, 1, -1, 1))])
def test_bad_arguments_are_refused(cell, shape):
    for plan in (_native.recurrence, _native.recurrence_grad):
        with pytest.raises(ValueError, match=r"cell|positive|negative"):
            plan(cell, shape, False)
