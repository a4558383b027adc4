"""CTC's recurrence, against a product of transition matrices in float64."""

import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st
from kernel_tools import normal, on_each_instruction_set, quick, seeds

from sporo import _native


def chances_after_each_step(emitted, may_skip, length):
    width = len(may_skip)
    moves = np.eye(width) + np.eye(width, k=-1) + np.eye(width, k=-2) * may_skip[:, None]
    rows = [np.eye(width)[0]]
    for step, each in enumerate(emitted):
        rows.append(moves @ rows[-1] * np.exp(each) if step < length else rows[-1])
    return np.array(rows[1:])


@quick(40)
@given(seeds, st.integers(1, 14), st.integers(0, 3), st.integers(1, 21))
@example(0, 30, 5, 37)
def test_the_variables_and_their_gradient(seed, steps, batch, width):
    rng, table = np.random.default_rng(seed), ((steps, batch, width), np.float32)
    emitted, may_skip = normal(rng, *table[0]), rng.random((batch, width)) < 0.6
    lengths, direction = rng.integers(0, steps + 1, batch), rng.standard_normal(table[0])

    def logs(emitted):
        chances = np.empty(emitted.shape)
        for at in range(batch):
            chances[:, at] = chances_after_each_step(emitted[:, at], may_skip[at], lengths[at])
        return np.log(np.where(chances.real > 0, chances, np.nan))

    expected = logs(emitted.astype(float))
    is_reached = ~np.isnan(expected)
    for alphas in on_each_instruction_set(
        lambda: _native.alignment(steps, batch, width), [emitted, may_skip, lengths], table
    ):
        np.testing.assert_allclose(alphas[is_reached], expected[is_reached], rtol=1e-5, atol=1e-5)
        assert (alphas[~is_reached] < -1e29).all()

    grad = normal(rng, *table[0]) * is_reached
    slopes = (logs(emitted + 1e-6 * direction) - logs(emitted - 1e-6 * direction)) / 2e-6
    for actual in on_each_instruction_set(
        lambda: _native.alignment_grad(steps, batch, width), [grad, alphas, may_skip, lengths], table
    ):
        terms = actual * direction
        np.testing.assert_allclose(terms.sum(), np.nansum(grad * slopes), atol=1e-5 * abs(terms).sum() + 1e-6)


def test_a_nan_spoils_what_follows_in_its_sequence():
    emitted = np.zeros((3, 2, 3), np.float32)
    emitted[1, 0, 1] = np.nan
    operands = [emitted, np.ones((2, 3), bool), np.array([3, 3])]
    for alphas in on_each_instruction_set(lambda: _native.alignment(3, 2, 3), operands, (emitted.shape, np.float32)):
        assert np.argwhere(np.isnan(alphas)).tolist() == [[1, 0, 1], [2, 0, 1], [2, 0, 2]]
