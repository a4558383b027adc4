"""Plans for Fourier transforms. The kernel takes lines that are short or many, and the rest are left to NumPy."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from sporo import _native
from sporo._core.backend.cpu.native import kernels
from sporo._core.backend.cpu.operands import around_in_memory
from sporo._core.backend.layouts import whole_copy
from sporo._core.backend.plans import Plan, plan_on_arrays, plans
from sporo._core.dispatch.primitive import Primitive
from sporo._core.primitives.elementwise import real
from sporo._core.primitives.fourier import Fourier, HermitianFourier, RealFourier, SideBySide
from sporo._core.tensor.spec import Spec
from sporo._core.tensor.value import Array
from sporo._native import Kernel

SHORT, LONGEST, POINTS_PER_LINE = 512, 4096, 256  # a long line needs others beside it to fill the kernel's vectors
AWKWARD_FACTORS = range(18, 98)  # too large for a quick pass over a long line, and too small for Bluestein's method
BLOCK, BLOCKS_PER_THREAD = 2**15, 4  # points that stay in the cache, and the work that pays for a thread's start
FEWEST_LINES = 8  # of a block, to fill NumPy's vectors; with as many, the kernel wins at any factor


@plans(SideBySide)
def plan_side_by_side(parts: SideBySide, x: Spec) -> Kernel:
    return kernels.copy(x.dtype.itemsize, 1, x.size, [whole_copy(0, x, x)])


def _suits_kernel(length: int, lines: int) -> bool:
    if not 0 < length <= min(max(SHORT, lines * POINTS_PER_LINE), LONGEST):
        return False
    rest, factor = length, 1  # it ends as the largest prime factor
    while rest > 1:
        factor = next(each for each in range(max(factor, 2), rest + 1) if rest % each == 0)
        rest //= factor
    return length <= SHORT or lines >= FEWEST_LINES or factor not in AWKWARD_FACTORS


@plans(Fourier)
@plans(RealFourier)
@plans(HermitianFourier)
def plan_fourier(fourier: Fourier | RealFourier | HermitianFourier, x: Spec) -> Kernel | Plan:
    out = fourier.infer(x)
    outer, length, inner = around_in_memory(x if out.dtype.is_complex else out, x.ndim - 1)
    if not _suits_kernel(length, max(outer, inner)):
        return _in_blocks(fourier, x, out, (outer, inner), length)
    sides = isinstance(fourier, RealFourier), isinstance(fourier, HermitianFourier)
    return kernels.fourier(real.infer(out).dtype._name, outer, length, inner, fourier.is_inverse, *sides)


def _in_blocks(fourier: Primitive, x: Spec, out: Spec, around: tuple[int, int], length: int) -> Plan:
    """The reference on some lines at a time. NumPy lets go of the GIL, so threads can share the blocks."""
    (outer, inner), lines = around, max(BLOCK // max(length, 1), FEWEST_LINES)
    rows = max(lines // max(inner, 1), 1)
    blocks = [np.s_[i : i + rows, j : j + lines] for i in range(0, outer, rows) for j in range(0, inner, lines)]

    def as_lines(array: Array, spec: Spec) -> Array:
        return array.transpose(spec.order).reshape(outer, spec.shape[-1], inner).swapaxes(1, 2)

    def compute(given: Array, result: Array) -> None:
        source, target = as_lines(given, x), as_lines(result, out)

        @np.errstate(all="ignore")
        def transform(share: Sequence[tuple[slice, slice]]) -> None:
            for block in share:
                target[block] = fourier.reference(np, source[block])

        threads = min(_native.thread_count(), len(blocks) // BLOCKS_PER_THREAD)
        if threads < 2:
            transform(blocks)
            return
        with ThreadPoolExecutor(threads - 1) as pool:
            others = pool.map(transform, [blocks[at::threads] for at in range(1, threads)])
            transform(blocks[::threads])
            list(others)

    return plan_on_arrays(compute, (x,), out)
