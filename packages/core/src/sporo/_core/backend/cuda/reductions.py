"""Plans for reductions, and the launches of a sweep, which the norms use too."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from math import prod
from typing import Any

from sporo._core.backend.cuda.kernel import BLOCK, Function, Kernel, Site, pack_for, plans_on_gpu, typed
from sporo._core.backend.cuda.launches import Address, Work
from sporo._core.backend.layouts import around
from sporo._core.primitives.elementwise import cast
from sporo._core.primitives.reduce import ArgReduce, Reduce
from sporo._core.tensor import dtypes
from sporo._core.tensor.spec import Spec

STATE_SIZE = 24  # bytes, in the largest State of any Rule
LONGEST_RUN = 256  # items that one thread adds in a row; more would let a float32 sum drift
SHORTEST_RUN = 8
ENOUGH_BLOCKS = 512  # to fill any GPU
SIDE_BY_SIDE = 64  # results that one block takes where they lie together, which is a whole line of the cache


def _power_of_two(at_least: int) -> int:
    return 1 << max(at_least - 1, 0).bit_length()


def sweep(
    function: Callable[..., Function],
    outer: int,
    size: int,
    inner: int,
    dtype: dtypes.Type | None,
    rule: Callable[..., Sequence[Any]],
) -> Kernel:
    """A kernel of `reduce.cuh`. `function` takes its macros, and `rule` makes the fields of its Rule from the operands.

    `dtype` is that of the packs that the Rule loads, if it loads any. A pack is of neighbouring results, or else, where
    `inner` is 1, of neighbouring steps.
    """
    results, is_flat = outer * inner, inner == 1
    pack = 1 if dtype is None else pack_for(dtype, size if is_flat else inner)
    groups, steps = (results, size // pack) if is_flat else (results // pack, size)
    across = 1 if is_flat else min(_power_of_two(inner // pack), max(SIDE_BY_SIDE // pack, 8), 32)
    along = min(_power_of_two(steps // SHORTEST_RUN), BLOCK // across)
    wanted = min(ENOUGH_BLOCKS * BLOCK // max(groups * along, 1), steps // (along * SHORTEST_RUN))
    splits = max(wanted, -(-steps // (along * LONGEST_RUN)), 1)
    first = function(PACK=pack, IS_FLAT=int(is_flat))

    def launched(kernel: Function, groups: int, along: int, splits: int, *arguments: Any) -> list[Work]:
        threads = min(BLOCK, max(32, _power_of_two(groups) * along))
        return kernel.on_blocks(-(-groups * along // threads) * splits, threads, *arguments)

    def bind(site: Site, *operands: Address) -> list[Work]:
        fields, sharing = rule(*operands), min(_power_of_two(splits // 2), BLOCK)
        work = launched(first, groups, along, splits, fields, (outer, size, inner, along, splits), site.scratch)
        if splits > 1:
            merging = first.beside(f"{first.name}_of_splits")
            work += launched(merging, results, sharing, 1, fields, (results, splits, 1, sharing, 1), site.scratch)
        return work

    return Kernel(bind, scratch=splits * results * STATE_SIZE if splits > 1 else 0)


def _reducing(operation: str, dtype: dtypes.Type, shape: Sequence[int], rule: Callable[..., Sequence[Any]]) -> Kernel:
    macros, (outer, size, inner) = typed(dtype) | {operation.upper(): "1"}, shape
    if operation in ("sum", "prod") and not dtype.is_floating_point:
        macros["W"] = "uint64"  # where overflow is defined
    function = functools.partial(Function.of_files, "reduce", "reduce.cuh", "reduce.cu", **macros)
    return sweep(function, outer, size, inner, dtype, rule)


@plans_on_gpu(Reduce)
def plan_reduce(reduce: Reduce, x: Spec) -> Any:
    if x.dtype.is_complex:
        return None
    moving = [axis for axis in x.order if x.shape[axis] != 1]
    runs = [list(run) for is_reduced, run in itertools.groupby(moving, reduce.axes.__contains__) if is_reduced]
    if len(runs) > 1:  # a sweep takes axes that lie together in memory
        innermost = Reduce(reduce.operation, tuple(sorted(runs[-1])), True)
        return lambda x: reduce(innermost(cast(x, dtypes.widened(x.dtype))))
    sizes = [x.shape[axis] for axis in moving]
    first, stop = (moving.index(runs[0][0]), moving.index(runs[0][-1]) + 1) if runs else (0, 0)
    no_positions = (0,) * (reduce.operation in ("max", "min"))
    shape = prod(sizes[:first]), prod(sizes[first:stop]), prod(sizes[stop:])
    return _reducing(reduce.operation, x.dtype, shape, lambda x, out: (x, out, *no_positions))


@plans_on_gpu(ArgReduce)
def plan_arg_reduce(reduce: ArgReduce, x: Spec) -> Kernel:
    shape = around(x.in_memory_order(x.shape), x.order.index(reduce.axis))
    return _reducing(reduce.operation, x.dtype, shape, lambda x, out: (x, 0, out))
