"""Einstein summation, as transposes, sums and batched matrix products."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Collection, Sequence

from sporo._core.base import check
from sporo._core.base.symbolic.shortcuts import among, same
from sporo._core.base.symbolic.spans import span
from sporo._core.dispatch.bind import as_tensor
from sporo._core.dispatch.fusing import fused
from sporo._core.primitives.elementwise import cast
from sporo._core.primitives.matmul import matmul
from sporo._core.primitives.reduce import Reduce
from sporo._core.primitives.shape import Transpose, reshape, slice_axis
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Tensor
from sporo.ops._functional.primitive import Primitive
from sporo.ops._math.products import grouped

__all__ = ["Einsum", "einsum"]

Labels = list[str]  # a letter, or for an axis of the ellipsis its distance from the last such axis
_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


def _labels(equation: str, term: str, ndim: int | None, ellipsis_rank: int = 0) -> Labels:
    match = _TERM.fullmatch(term)
    spare = ellipsis_rank if ndim is None or not match else ndim - len(match[1] + match[3])
    if not match or spare < 0 or (spare and not match[2] and ndim is not None):
        wanted = "letters and at most one ..." + ("" if ndim is None else f", for {ndim} axes")
        raise check.error(ValueError, f"{term!r} in {equation!r} must be {wanted}.")
    return [*match[1], *[str(distance) for distance in range(spare if match[2] else 0, 0, -1)], *match[3]]


def _parsed(equation: str, tensors: list[Tensor]) -> tuple[list[Labels], Labels]:
    inputs, arrow, result = equation.replace(" ", "").partition("->")
    if len(inputs.split(",")) != len(tensors):
        raise check.error(ValueError, f"{equation!r} has {len(inputs.split(','))} terms for {len(tensors)} operands.")
    terms = [_labels(equation, term, x.ndim) for term, x in zip(inputs.split(","), tensors, strict=True)]
    counts = Counter(label for term in terms for label in term)
    if not arrow:
        result = "..." + "".join(sorted(label for label, count in counts.items() if count == 1 and label.isalpha()))
    output = _labels(equation, result, None, sum(label.isdigit() for label in counts))
    if len(set(output)) < len(output) or not set(output) <= set(counts):
        raise check.error(ValueError, f"each letter of the result of {equation!r} must stand once, and in an operand.")
    return terms, output


def _sizes(equation: str, terms: list[Labels], tensors: list[Tensor]) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for labels, x in zip(terms, tensors, strict=True):
        for label, size in zip(labels, x.shape, strict=True):
            earlier = sizes.get(label, 1)
            if size != x.shape[labels.index(label)] or not (among(1, (size, earlier)) or size == earlier):
                shapes = " and ".join(str(each.shape) for each in tensors)
                raise check.error(ValueError, f"shapes {shapes} give one axis of {equation!r} two sizes.")
            sizes[label] = size if same(earlier, 1) else earlier
    return sizes


def _without_repeats(x: Tensor, labels: Labels) -> tuple[Tensor, Labels]:
    """Take the diagonal wherever a label stands twice."""
    for label in dict.fromkeys(labels):
        while labels.count(label) > 1:
            pair = [axis for axis, each in enumerate(labels) if each == label][:2]
            others, size = [axis for axis in range(x.ndim) if axis not in pair], x.shape[pair[0]]
            x = slice_axis(grouped(x, pair, *[[axis] for axis in others]), 0, span(0, size * size, size + 1))
            labels = [label, *[labels[axis] for axis in others]]
    return x, labels


def _summed(x: Tensor, labels: Labels, kept: Collection[str]) -> tuple[Tensor, Labels]:
    axes = tuple([axis for axis, label in enumerate(labels) if label not in kept])
    return Reduce("sum", axes, False)(x) if axes else x, [label for label in labels if label in kept]


def _product(first: tuple[Tensor, Labels], second: tuple[Tensor, Labels], kept: set[str]) -> tuple[Tensor, Labels]:
    (a, of_a), (b, of_b) = _summed(*first, {*kept, *second[1]}), _summed(*second, {*kept, *first[1]})
    batch, inner = ([label for label in of_a if label in of_b and (label in kept) == keep] for keep in (True, False))
    rows, columns = [label for label in of_a if label not in of_b], [label for label in of_b if label not in of_a]
    left = grouped(a, *[list(map(of_a.index, group)) for group in (batch, rows, inner)])
    right = grouped(b, *[list(map(of_b.index, group)) for group in (batch, inner, columns)])
    sizes, labels = dict(zip(of_a + of_b, a.shape + b.shape, strict=True)), batch + rows + columns
    return reshape(matmul(left, right) if inner else left * right, tuple([sizes[label] for label in labels])), labels


def _without_broadcasts(x: Tensor, labels: Labels, sizes: dict[str, int]) -> tuple[Tensor, Labels]:
    """An operand does not depend on an axis along which it is broadcast."""
    own = [label for label, size in zip(labels, x.shape, strict=True) if same(sizes[label], 1) or not same(size, 1)]
    return reshape(x, tuple([sizes[label] for label in own])), own


def _next_pair(terms: list[Labels], output: Labels) -> tuple[int, int, set[str]]:
    """The two terms whose product has the fewest axes, and the labels that it must keep."""
    choices = []
    for first, second in itertools.combinations(range(len(terms)), 2):
        needed = set(output).union(*[term for at, term in enumerate(terms) if at not in (first, second)])
        choices.append((first, second, needed & {*terms[first], *terms[second]}))
    return min(choices, key=lambda choice: len(choice[2]))


@fused
def einsum(equation: str, *operands: Tensor) -> Tensor:
    """Multiply operands along the axes that share a letter, and sum over letters that the result lacks, as NumPy does.

    >>> ops.einsum("ij,j->i", Tensor([[1, 2], [3, 4]]), Tensor([1, 1])).tolist()
    [3, 7]
    """
    given = operands[0] if len(operands) == 1 and isinstance(operands[0], tuple | list) else operands
    tensors = [as_tensor(each) for each in given]
    terms, output = _parsed(equation, tensors)
    sizes = _sizes(equation, terms, tensors)
    dtype = dtypes.promote_all([x.dtype for x in tensors])
    wide = dtypes.int64 if dtype is dtypes.bool_ else dtype
    factors = [
        _without_repeats(*_without_broadcasts(cast(x, wide), labels, sizes))
        for x, labels in zip(tensors, terms, strict=True)
    ]
    while len(factors) > 1:
        first, second, kept = _next_pair([labels for _, labels in factors], output)
        factors[first] = _product(factors[first], factors.pop(second), kept)
    x, labels = _summed(*factors[0], output)
    return cast(Transpose(tuple(map(labels.index, output)))(x), dtype)


class Einsum(Primitive, calls=einsum):
    def __init__(self, equation: str) -> None:
        self.equation = check.text("equation", equation)

    def __call__(self, x: Sequence[Tensor]) -> Tensor:
        return einsum(self.equation, *x)
