"""Plans for reductions, scans and distances."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from math import prod

from sporo._core.backend.cpu.native import kernels
from sporo._core.backend.cpu.operands import has_kernels, in_words, rows
from sporo._core.backend.layouts import around
from sporo._core.backend.plans import Plan, expansion_plan, plan_for, plans, unchanged
from sporo._core.primitives import elementwise as E
from sporo._core.primitives import scans
from sporo._core.primitives.fused import Parts
from sporo._core.primitives.geometry import Distances, Pulls, Suppress
from sporo._core.primitives.norms import SafeSqrt, SumOf
from sporo._core.primitives.ordering import Extreme, RunningExtreme
from sporo._core.primitives.reduce import ArgReduce, Reduce, WideReduce
from sporo._core.tensor.box import Tensor
from sporo._core.tensor.spec import Spec
from sporo._native import Kernel


def _as_stored(x: Spec, axes: Sequence[int]) -> tuple[str, list[int], list[int]]:
    return x.dtype._name, x.in_memory_order(x.shape), sorted(map(x.order.index, axes))


def _placement(parts: Parts) -> tuple[Sequence[int], int, Sequence[int]] | None:
    if not parts or (part := parts[0]) is None:
        return None
    return part.spec.in_memory_order(part.spec.shape), part.offset, part.spec.in_memory_order(part.strides)


@plans(Reduce, unchanged)
@plans(WideReduce, unchanged)
def plan_reduce(reduce: Reduce | WideReduce, x: Spec, parts: Parts = ()) -> Kernel | None:
    if not has_kernels(x):
        return None
    return kernels.reduce(
        reduce.operation, *_as_stored(x, reduce.axes), isinstance(reduce, WideReduce), _placement(parts)
    )


def _centres_laid_out_alike(total: SumOf, x: Spec, *centres: Spec) -> Sequence[Spec]:
    return x, *[Spec(each.shape, each.dtype, x.order) for each in centres]


@plans(SumOf, _centres_laid_out_alike)
def plan_sum_of(total: SumOf, x: Spec, *centres: Spec, parts: Parts = ()) -> Kernel | Plan | None:
    if not has_kernels(x):
        return None
    moving = [axis for axis in x.order if x.shape[axis] != 1]
    runs = [sorted(run) for is_reduced, run in itertools.groupby(moving, total.axes.__contains__) if is_reduced]
    if not centres or len(runs) < 2:
        return kernels.sum_terms(total.term, *_as_stored(x, total.axes), bool(centres), _placement(parts))
    first = SumOf(total.term, tuple(max(runs, key=lambda run: prod([x.shape[axis] for axis in run]))), True)

    def in_two_steps(x: Tensor, centre: Tensor) -> Tensor:  # a kernel's centres are for axes that lie together
        return total.plain(first(x, E.broadcast(centre, first.plain.kept_shape(x.shape))))

    return expansion_plan(in_two_steps, (x, *centres), total.infer(x))


@plans(SafeSqrt, unchanged)
def plan_safe_sqrt(root: SafeSqrt, x: Spec) -> Plan:
    """Only the gradients differ."""
    return plan_for(E.sqrt, (x,))


@plans(ArgReduce, unchanged)
@plans(Extreme, unchanged)
def plan_arg_reduce(reduce: ArgReduce | Extreme, x: Spec, parts: Parts = ()) -> Kernel | None:
    if not has_kernels(x):
        return None
    sizes = around(x.in_memory_order(x.shape), x.order.index(reduce.axis))
    return kernels.arg_reduce(reduce.operation, x.dtype._name, *sizes, isinstance(reduce, Extreme), _placement(parts))


def _plan_scan(operation: str, reverse: bool, scan: scans.Scan | RunningExtreme, *operands: Spec) -> Kernel | None:
    x = operands[0]
    if not has_kernels(x) or any(other is not x for other in operands):
        return None
    return kernels.scan(operation, x.dtype._name, *around(x.shape, scan.axis), reverse)


for kind, operation, reverse in [
    (scans.CumSum, "sum", False),
    (scans.CumSumFromEnd, "sum", True),
    (scans.CumProd, "prod", False),
    (scans.ProductBefore, "prod_before", False),
    (scans.ProductAfter, "prod_before", True),
    (scans.CarryBack, "carry", True),
    (scans.LogCumSumExp, "logsumexp", False),
]:
    plans(kind, in_words)(functools.partial(_plan_scan, operation, reverse))


@plans(RunningExtreme, in_words)
def plan_running_extreme(scan: RunningExtreme, x: Spec) -> Kernel | None:
    return _plan_scan(scan.operation, False, scan, x)


def _pairs(a: Spec, b: Spec) -> tuple[str, int, int, int, int]:
    return a.dtype._name, prod(a.shape[:-2]), a.shape[-2], *b.shape[-2:]  # type: ignore[return-value]


@plans(Distances, rows)
def plan_distances(distances: Distances, a: Spec, b: Spec) -> Kernel:
    return kernels.distances(*_pairs(a, b), distances.order)


@plans(Pulls, rows)
def plan_pulls(pulls: Pulls, a: Spec, b: Spec, weights: Spec) -> Kernel | None:
    return kernels.pulls(*_pairs(a, b), pulls.order, pulls.transposed) if weights.dtype is a.dtype else None


@plans(Suppress, rows)
def plan_suppress(suppress: Suppress, boxes: Spec) -> Kernel:
    return kernels.suppress(boxes.dtype._name, boxes.shape[0], suppress.threshold)
