import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from kernel_tools import on_each_instruction_set, quick, run

from sporo import _native

WORD = 2**32


def philox(counter, key):
    (a, b, c, d), (low, high) = counter, key
    for _ in range(10):
        left, right = 0xD2511F53 * a, 0xCD9E8D57 * c
        a, b, c, d = right // WORD ^ b ^ low, right % WORD, left // WORD ^ d ^ high, left % WORD
        low, high = (low + 0x9E3779B9) % WORD, (high + 0xBB67AE85) % WORD
    return [a, b, c, d]


# The known answers that Random123 publishes for Philox4x32-10.
@pytest.mark.parametrize(
    "counter, key, answer",
    [
        ([0] * 4, [0] * 2, [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]),
        ([0xFFFFFFFF] * 4, [0xFFFFFFFF] * 2, [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]),
        (
            [0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344],
            [0xA4093822, 0x299F31D0],
            [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1],
        ),
    ],
)
def test_the_reference_gives_the_known_answers(counter, key, answer):
    assert philox(counter, key) == answer


@quick(30)
@given(st.integers(0, 2**64 - 1), st.integers(0, 2**64 - 1), st.integers(0, 300))
@example(0, 0, 4)
@example(2**64 - 1, 2**63 + 5, 20_003)
def test_the_kernel_matches_the_reference(seed, draw, count):
    key = seed % WORD, seed // WORD
    words = [word for i in range(count // 4 + 1) for word in philox((i, 0, draw % WORD, draw // WORD), key)]
    state = np.array([seed, draw], np.uint64)
    for actual in on_each_instruction_set(lambda: _native.random_uniform(count), [state], (count, np.float32)):
        assert actual.tolist() == [(word >> 8) / 2**24 for word in words[:count]]


@quick(30)
@given(st.integers(-(2**63), 0), st.integers(1, 2**63), st.integers(0, 30))
@example(0, 2**63, 5_003)
@example(-5, 7, 1025)
@example(0, 1, 3)
def test_integers_are_remainders_of_63_bits(low, span, count):
    states = [np.array([9, draw], np.uint64) for draw in range(3)]
    high, middle, last = (run(_native.random_uniform(count), [each], (count, np.float32)).tolist() for each in states)
    bits = [
        int(a * 2**24) << 39 | int(b * 2**24) << 15 | int(c * 2**15) for a, b, c in zip(high, middle, last, strict=True)
    ]
    for actual in on_each_instruction_set(lambda: _native.random_integers(count, low, span), states, (count, np.int64)):
        assert actual.tolist() == [low + each % span for each in bits]
