"""Plans over the element-wise interpreter."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from sporo import _native
from sporo._core.backend.cpu.native import deferring, kernels
from sporo._core.backend.layouts import whole_copy
from sporo._core.backend.lowering import as_loop, is_fusable, lowered, promoted_for_the_reference, stored_as
from sporo._core.backend.plans import plans, unchanged
from sporo._core.base.symbolic.shortcuts import same
from sporo._core.dispatch.primitive import Primitive
from sporo._core.primitives.elementwise import Convert, Elementwise
from sporo._core.primitives.fourier import Pair
from sporo._core.primitives.fused import Fused, Part, as_read
from sporo._core.primitives.special import GammaTail
from sporo._core.tensor.spec import Spec
from sporo._native import Kernel


@plans(Fused, unchanged)
def plan_fused(fused: Fused, *operands: Spec) -> Kernel:
    loops, next_output, seen = [], len(operands), as_read(operands, fused.parts)
    parts = [part or Part(spec, 0, spec.strides) for spec, part in itertools.zip_longest(operands, fused.parts)]
    for loop, positions in zip(fused.loops, fused.operand_ranges(), strict=True):
        lowering = lowered(loop, seen[positions.start : positions.stop])
        result = lowering.specs[loop.results[0]]
        inputs = [
            (at, stored_as(seen[at]), result.in_memory_order((0,) * (result.ndim - seen[at].ndim) + parts[at].strides))
            for at in positions
        ]
        outputs = [
            (position, lowering.specs[slot].dtype._name, lowering.unrounded[slot])
            for position, slot in enumerate(loop.results, next_output)
        ]
        next_output += len(outputs)
        loops.append((result.in_memory_order(result.shape), inputs, lowering.code, outputs))
    kernel = kernels.elementwise(len(operands), loops)
    if all(same(part.offset, 0) for part in parts):
        return kernel
    sizes = [spec.nbytes for spec in fused.infer(*operands)]
    offsets = [part.offset * part.spec.dtype.itemsize for part in parts] + [0] * len(sizes)
    return _at_offsets(kernel, offsets, sizes)


@deferring
def _at_offsets(kernel: Kernel, offsets: Sequence[int], output_sizes: Sequence[int]) -> Kernel:
    code = [0, *[position for position in range(len(offsets)) for _ in range(2)]]
    return _native.Program([kernel], code, offsets).as_kernel(len(offsets) - len(output_sizes), [], list(output_sizes))


@plans(Pair, unchanged)
@plans(Elementwise, promoted_for_the_reference)
def plan_line(primitive: Primitive, *specs: Spec) -> Kernel | None:
    if not is_fusable(primitive, specs, primitive.infer(*specs)):
        return None
    return plan_fused(as_loop(primitive, len(specs)), *specs)


@plans(Convert, unchanged)
def plan_convert(convert: Convert, x: Spec) -> Kernel | None:
    if x.dtype is convert.spec.dtype and not x.weak:
        return kernels.copy(x.dtype.itemsize, 1, convert.spec.size, [whole_copy(0, x, convert.spec)])
    return plan_line(convert, x)


@plans(GammaTail, unchanged)
def plan_gamma_tail(_: GammaTail, a: Spec, x: Spec) -> Kernel:
    inputs = [(at, "float64", a.in_memory_order(spec.strides)) for at, spec in enumerate((a, x))]
    code = [("load", "float64", [0]), ("load", "float64", [1]), ("gamma_tail", "float64", [0, 1])]
    return kernels.elementwise(2, [(a.in_memory_order(a.shape), inputs, code, [(2, "float64", 2)])])
