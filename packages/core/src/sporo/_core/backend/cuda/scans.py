"""Plans for running sums and products."""

from __future__ import annotations

from sporo._core.backend.cuda.kernel import BLOCK, Function, Kernel, Site, plans_on_gpu, typed
from sporo._core.backend.cuda.launches import Address, Work
from sporo._core.backend.layouts import around, in_c_order
from sporo._core.primitives.scans import CumProd, CumSum, CumSumFromEnd, Scan
from sporo._core.tensor import dtypes
from sporo._core.tensor.spec import Spec

MANY_LINES, SHORT_LINE = 2**14, 32  # of a scan in which a thread takes each line
ENOUGH_BLOCKS = 1024  # to keep a GPU busy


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
