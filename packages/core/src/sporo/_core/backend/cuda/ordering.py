"""Plans for sorting and selection."""

from __future__ import annotations

import numpy as np

from sporo._core.backend.cuda.kernel import BLOCK, Function, Kernel, Site, aligned, c_type, plans_on_gpu, typed
from sporo._core.backend.cuda.launches import Address, Work
from sporo._core.backend.layouts import around, in_c_order
from sporo._core.primitives.argsort import ArgSort
from sporo._core.primitives.ordering import Sorted
from sporo._core.tensor import dtypes
from sporo._core.tensor.spec import Spec

WORDS = 2048  # that a block sorts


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
