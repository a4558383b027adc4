"""Plans for sorting, selection and running results."""

from __future__ import annotations

import numpy as np

from sporo._core.backend.cuda.kernel import BLOCK, Function, Kernel, Site, aligned, c_type, plans_on_gpu, typed
from sporo._core.backend.cuda.launches import Address, Work
from sporo._core.backend.layouts import around, in_c_order
from sporo._core.primitives.argsort import ArgSort
from sporo._core.primitives.ordering import Sorted
from sporo._core.primitives.scans import CumProd, CumSum, CumSumFromEnd, Scan
from sporo._core.tensor import dtypes
from sporo._core.tensor.spec import Spec

WORDS = 2048  # that a block sorts
MANY_LINES, SHORT_LINE = 2**14, 32  # of a scan in which a thread takes each line
ENOUGH_BLOCKS = 1024  # to keep a GPU busy


@plans_on_gpu(ArgSort, in_c_order)
@plans_on_gpu(Sorted, in_c_order)
def plan_sort(sort: ArgSort | Sorted, x: Spec) -> Kernel | None:
    """Each round keeps the first items of each segment of a line. CuPy sorts long lines whole, and 64-bit items."""
    outer, size, inner = around(x.shape, sort.axis)
    kept, kind = (sort.count, sort.dtype) if isinstance(sort, Sorted) else (size, dtypes.int64)
    if x.dtype.itemsize > 4 or not x.size * kept or size >= 2**32 or (size > WORDS and kept > WORDS // 4):
        return None
    lowest = np.iinfo(dtypes.numpy_type(x.dtype)).min if dtypes.is_integer(x.dtype) else 0
    macros = {**typed(x.dtype), "LOWEST": f"({lowest}ll)", "POSITION": c_type(kind), "WORDS": WORDS}
    function, lines, counts = Function.of_files("sort_segments", "ordering.cu", **macros), outer * inner, [size]
    while counts[-1] > WORDS:
        counts.append(-(-counts[-1] // WORDS) * kept)
    room = aligned(8 * lines * counts[1]) if counts[1:] else 0  # the rounds take turns at two of these

    def bind(site: Site, source: Address, *outputs: Address) -> list[Work]:
        between = [0, *[site.scratch + turn % 2 * room for turn in range(len(counts) - 1)], 0]
        work = []
        for turn, count in enumerate(counts):
            width = min(1 << (count - 1).bit_length(), WORDS)
            blocks = -(-lines * -(-count // width) * width // WORDS)
            shape = lines, size, inner, int(sort.descending), count, width, kept
            work += function.on_blocks(blocks, 2 * BLOCK, shape, source, *between[turn : turn + 2], *(0, *outputs)[-2:])
        return work

    return Kernel(bind, scratch=2 * room)


@plans_on_gpu(CumSum, in_c_order)
@plans_on_gpu(CumSumFromEnd, in_c_order)
@plans_on_gpu(CumProd, in_c_order)
def plan_scan(scan: Scan, x: Spec) -> Kernel | None:
    if x.dtype.is_complex or x.dtype is dtypes.bool_ or not x.size:
        return None
    outer, size, inner = around(x.shape, scan.axis)
    rule = {"JOIN": "*", "EMPTY": 1} if isinstance(scan, CumProd) else {"JOIN": "+", "EMPTY": 0}
    total = "double" if x.dtype.is_floating_point else "uint64"
    by_threads = Function.of_files("scan_lines", "scans.cu", **typed(x.dtype), **rule, TOTAL=total)
    count = outer * inner
    lines = count, size, inner, int(isinstance(scan, CumSumFromEnd))
    if size <= SHORT_LINE or (count >= MANY_LINES and inner >= 32):
        return Kernel(lambda site, *given: by_threads.on_threads(count, lines, *given))
    by_blocks, threads = by_threads.beside("scan_splits"), min(BLOCK, -(-size // 32) * 32)
    splits = max(min(ENOUGH_BLOCKS // count, size // (8 * BLOCK), threads), 1)
    shape = lines, splits, -(-size // splits)

    def bind(site: Site, source: Address, out: Address) -> list[Work]:
        targets = (0, out) if splits > 1 else (out,)
        return [
            each
            for to in targets
            for each in by_blocks.on_blocks(count * splits, threads, *shape, source, site.scratch, to)
        ]

    return Kernel(bind, scratch=8 * count * splits if splits > 1 else 0)
