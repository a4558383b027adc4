"""Scalar events, decoded a whole array at a time. They are nearly all of a long run's records."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sporo_insight._events.items import Array

# wall_time, step unless it is 0, and the keys and lengths of summary, its one value, and that value's tag.
_OPENING = re.compile(rb"\x09.{8}(?:\x10([\x80-\xff]{0,8}[\0-\x7f]))?\x2a([\0-\x7f])\x0a(.)\x0a(.)", re.DOTALL)
_TRIES = 12  # layouts that one size of record can have: one for each width of the step, and a few that are no scalar


class Points(NamedTuple):
    positions: Array
    steps: Array
    times: Array
    values: Array

    def select(self, which: Array | slice) -> "Points":
        return Points(*(each[which] for each in self))


def in_order(parts: list[Points]) -> Points:
    """All of them, as they were written."""
    whole = Points(*map(np.concatenate, zip(*parts, strict=True)))
    return whole.select(whole.positions.argsort(kind="stable"))


def split_scalars(
    positions: Array, rows: Array, scalar_key: int
) -> tuple[list[tuple[str, Points]], list[tuple[int, bytes]]]:
    """The points by tag among payloads of one size, and the payloads that are something else."""
    found: list[tuple[str, Points]] = []
    others: list[tuple[int, bytes]] = []
    for _ in range(_TRIES):
        if not len(rows):
            break
        first = rows[0].tobytes()
        opening = _OPENING.match(first)
        if opening and _is_one_scalar(opening, scalar_key):
            is_alike = _has_layout(rows, opening)
            alike = slice(None) if is_alike.all() else is_alike
            found += _decoded(positions[alike], rows[alike], opening)
        else:
            is_alike = rows[:, -5:][:, 0] != scalar_key if rows.size else np.ones(len(rows), bool)
            is_alike[0] = True
            others += _listed(positions[is_alike], rows[is_alike])
        positions, rows = positions[~is_alike], rows[~is_alike]
    return found, others + _listed(positions, rows)


def _listed(positions: Array, rows: Array) -> list[tuple[int, bytes]]:
    return [(at, row.tobytes()) for at, row in zip(positions.tolist(), rows, strict=True)]


def _is_one_scalar(opening: re.Match[bytes], scalar_key: int) -> bool:
    payload, tag_size = opening.string, opening[4][0]
    sizes = (opening[2][0], opening[3][0], len(payload) - opening.end())
    return sizes == (tag_size + 9, tag_size + 7, tag_size + 5) and payload[-5] == scalar_key


def _step_columns(opening: re.Match[bytes]) -> range:
    return range(*opening.span(1))


def _has_layout(rows: Array, opening: re.Match[bytes]) -> Array:
    is_alike = np.ones(len(rows), bool)
    for column in (0, *range(9, opening.end()), -5):
        difference = rows[:, column] ^ rows[0, column]
        is_alike &= difference < 0x80 if column in _step_columns(opening) else difference == 0
    return is_alike


def _decoded(positions: Array, rows: Array, opening: re.Match[bytes]) -> Iterator[tuple[str, Points]]:
    steps = np.zeros(len(rows), np.int64)
    for place, column in enumerate(_step_columns(opening)):
        steps |= (rows[:, column] & 0x7F).astype(np.int64) << (7 * place)
    points = Points(positions, steps, rows[:, 1:9].view("<f8")[:, 0].copy(), rows[:, -4:].view("<f4")[:, 0].copy())
    tags = rows[:, opening.end() : -5]
    if (tags == tags[0]).all():
        yield tags[0].tobytes().decode(errors="replace"), points
        return
    distinct, numbers = np.unique(tags.view(f"V{tags.shape[1]}")[:, 0], return_inverse=True)
    groups = np.split(numbers.argsort(kind="stable"), np.cumsum(np.bincount(numbers))[:-1])
    for tag, chosen in zip(distinct, groups, strict=True):
        yield tag.tobytes().decode(errors="replace"), points.select(chosen)
