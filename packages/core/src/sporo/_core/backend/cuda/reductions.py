"""Plans for reductions, and the launches of a sweep, which the norms use too."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from math import prod
from typing import Any

from sporo._core.backend.cuda.device import Launch
from sporo._core.backend.cuda.kernel import BLOCK, Function, Kernel, Site, plans_on_gpu, typed
from sporo._core.backend.layouts import around
from sporo._core.primitives.elementwise import cast
from sporo._core.primitives.reduce import ArgReduce, Reduce
from sporo._core.tensor import dtypes
from sporo._core.tensor.spec import Spec

STATE_SIZE = 24  # bytes, in the largest State of any Rule
LONGEST_RUN = 256  # items that one thread adds in a row; more would let a float32 sum drift
SHORTEST_RUN = 8
ENOUGH_BLOCKS = 1024  # to fill any GPU


def _power_of_two(at_least: int) -> int:
    return 1 << max(at_least - 1, 0).bit_length()


def _sharing(size: int, inner: int) -> int:
    """The threads that share a result. Where results lie side by side, a warp goes across them."""
    return min(_power_of_two(size // SHORTEST_RUN), BLOCK // min(_power_of_two(inner), 32))


def sweep(function: Function, outer: int, size: int, inner: int, rule: Callable[..., Sequence[Any]]) -> Kernel:
    """A kernel of `reduce.cuh`. `rule` makes the fields of its Rule from the operands."""
    results, along = outer * inner, _sharing(size, inner)
    wanted = min(ENOUGH_BLOCKS * BLOCK // max(results * along, 1), size // (along * SHORTEST_RUN * 4))
    splits = max(wanted, -(-size // (along * LONGEST_RUN)), 1)

    def launched(size: int, along: int, splits: int, fields: Sequence[Any], earlier: int, partial: int) -> list[Launch]:
        threads = min(BLOCK, max(32, _power_of_two(results) * along))
        blocks = -(-results * along // threads) * splits
        return function.on_blocks(blocks, threads, fields, (outer, size, inner, along, splits), earlier, partial)

    def bind(site: Site, *operands: int) -> list[Launch]:
        fields = rule(*operands)
        merge = launched(splits, _sharing(splits, inner), 1, fields, site.scratch, 0) if splits > 1 else []
        return launched(size, along, splits, fields, 0, site.scratch) + merge

    return Kernel(bind, scratch=splits * results * STATE_SIZE if splits > 1 else 0)


def _reducing(operation: str, dtype: dtypes.Type) -> Function:
    macros = typed(dtype)
    if operation in ("sum", "prod") and not dtype.is_floating_point:
        macros["W"] = "uint64"  # where overflow is defined
    return Function.of_files("reduce", "reduce.cuh", "reduce.cu", **macros, **{operation.upper(): 1})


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
    return sweep(_reducing(reduce.operation, x.dtype), *shape, lambda x, out: (x, out, *no_positions))


@plans_on_gpu(ArgReduce)
def plan_arg_reduce(reduce: ArgReduce, x: Spec) -> Kernel:
    outer, size, inner = around(x.in_memory_order(x.shape), x.order.index(reduce.axis))
    return sweep(_reducing(reduce.operation, x.dtype), outer, size, inner, lambda x, out: (x, 0, out))
