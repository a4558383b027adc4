"""Choosing the sizes at which a network with dynamic inputs is traced."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence

from sporo._core.extension import Shape
from sporo._io.exchange.tracing import ExportError

Axis = tuple[int, int]  # an input's position, and one of its axes
# The network is traced at each size of the first ladder that it takes. Large, uneven sizes come first: strides shrink
# small ones to a constant 1, and even ones hide rounding. The later ladders are for networks with a longest input, or
# a divisor. Their lengths are prime, and so long that two different rules do not agree on all of one by chance.
_MULTIPLES = (3, 5, 7, 11, 6, 13, 10)
LADDERS = (
    (37, 102, 67, 156, 229, 86, 123, 200, 49, 178, 143, 92, 209),
    (17, 22, 43, 29, 52, 38, 59, 40, 19, 26, 47, 33, 60),
    (9, 14, 11, 15, 6, 13, 10, 7, 12, 5, 16),
    (3, 5, 2, 7, 4, 8, 6),
    *[tuple([unit * count for count in _MULTIPLES]) for unit in (2, 8, 32)],
    (237, 302, 267, 356, 429, 286, 323, 400, 249, 378, 343, 292, 409),
)
FAR = 32 * 129  # beyond the usual limits of a sequence, and a multiple of the ladders' units
_FEW_AXES = 8


def sampled_shapes(shapes: Sequence[Shape], trace: Callable[[list[Shape]], object]) -> list[list[Shape]]:
    """The inputs' shapes in each trace, with sizes in place of -1. `trace` raises if the network refuses them."""
    axes = [(position, axis) for position, shape in enumerate(shapes) for axis, size in enumerate(shape) if size < 0]
    if not axes:
        return [list(shapes)]
    failures: list[tuple[list[Shape], Exception]] = []

    def filled(sizes: dict[Axis, int]) -> list[Shape]:
        return [tuple([sizes.get((n, axis), size) for axis, size in enumerate(each)]) for n, each in enumerate(shapes)]

    def takes(sizes: dict[Axis, int]) -> bool:
        try:
            trace(filled(sizes))
        except ExportError:
            raise
        except Exception as error:
            failures.append((filled(sizes), error))
            return False
        return True

    for ladder in LADDERS:
        if not all(takes(dict.fromkeys(axes, size)) for size in (max(ladder), min(ladder))):
            continue
        groups = _groups(axes, ladder, takes)
        samples = [
            {axis: _rung(ladder, sample, number) for number, group in enumerate(groups) for axis in group}
            for sample in range(len(ladder))
        ]
        if all(map(takes, samples)):
            return list(map(filled, samples))
    tried, error = failures[0]
    raise ValueError(
        f"export: the network takes none of the sizes that were tried for the dynamic axes of {list(shapes)}. Give "
        f"those axes a size, or lift the limit. For {tried}, it raised {type(error).__name__}: {error}"
    ) from error


def far_shapes(samples: Sequence[Sequence[Shape]]) -> Iterator[list[Shape]]:
    """The first sample, with each group of dynamic axes in turn made far longer."""
    histories = [list(zip(*shapes, strict=True)) for shapes in zip(*samples, strict=True)]  # by input and axis
    for group in dict.fromkeys([sizes for axes in histories for sizes in axes if len(set(sizes)) > 1]):
        yield [tuple([FAR if sizes == group else sizes[0] for sizes in axes]) for axes in histories]


def _rung(ladder: Sequence[int], sample: int, group: int) -> int:
    """No two groups have the same size in every trace."""
    turns, start = divmod(group, len(ladder))
    return ladder[(start + sample * (1 + turns % (len(ladder) - 1))) % len(ladder)]


def _groups(axes: list[Axis], ladder: Sequence[int], takes: Callable[[dict[Axis, int]], bool]) -> list[Sequence[Axis]]:
    """The sets of axes that must be equal, such as the batch axes of two inputs: the smallest that can vary alone."""
    groups: list[Sequence[Axis]] = []
    left = list(axes)
    for part in _parts(axes):
        if set(part) < set(left) and all(
            takes(dict.fromkeys(axes, others) | dict.fromkeys(part, own))
            for own, others in itertools.permutations(ladder[:2])
        ):
            groups.append(part)
            left = [axis for axis in left if axis not in part]
    return sorted([*groups, left])  # type: ignore[type-var]


def _parts(axes: list[Axis]) -> Iterator[list[Axis]]:
    for count in range(1, len(axes) // 2 + 1) if len(axes) <= _FEW_AXES else (1,):
        yield from map(list, itertools.combinations(axes, count))
    for number in sorted({axis for _, axis in axes}):
        yield [each for each in axes if each[1] == number]
