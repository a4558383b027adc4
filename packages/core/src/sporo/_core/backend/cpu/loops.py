"""Plans over the element-wise interpreter."""

from __future__ import annotations

from sporo import _native
from sporo._core.backend.layouts import whole_copy
from sporo._core.backend.lowering import as_loop, is_fusable, lowered, promoted_for_the_reference, stored_as
from sporo._core.backend.plans import plans, unchanged
from sporo._core.dispatch.primitive import Primitive
from sporo._core.primitives.elementwise import Convert, Elementwise
from sporo._core.primitives.fused import Fused
from sporo._core.primitives.special import GammaTail
from sporo._core.tensor.spec import Spec


@plans(Fused, unchanged)
def plan_fused(fused: Fused, *operands: Spec) -> _native.Kernel:
    loops, next_output = [], len(operands)
    for loop, positions in zip(fused.loops, fused.operand_ranges(), strict=True):
        lowering = lowered(loop, operands[positions.start : positions.stop])
        result = lowering.specs[loop.results[0]]
        inputs = [
            (position, stored_as(spec), result.in_memory_order(spec.strides_within(result.ndim)))
            for position, spec in zip(positions, lowering.specs, strict=False)
        ]
        outputs = [
            (position, lowering.specs[slot].dtype._name, lowering.unrounded[slot])
            for position, slot in enumerate(loop.results, next_output)
        ]
        next_output += len(outputs)
        loops.append((result.in_memory_order(result.shape), inputs, lowering.code, outputs))
    return _native.elementwise(len(operands), loops)


@plans(Elementwise, promoted_for_the_reference)
def plan_line(primitive: Primitive, *specs: Spec) -> _native.Kernel | None:
    if not is_fusable(primitive, specs, primitive.infer(*specs)):
        return None
    return plan_fused(as_loop(primitive, len(specs)), *specs)


@plans(Convert, unchanged)
def plan_convert(convert: Convert, x: Spec) -> _native.Kernel | None:
    if x.dtype is convert.spec.dtype and not x.weak:
        return _native.copy(x.dtype.itemsize, 1, convert.spec.size, [whole_copy(0, x, convert.spec)])
    return plan_line(convert, x)


@plans(GammaTail, unchanged)
def plan_gamma_tail(_: GammaTail, a: Spec, x: Spec) -> _native.Kernel:
    inputs = [(at, "float64", a.in_memory_order(spec.strides)) for at, spec in enumerate((a, x))]
    code = [("load", "float64", [0]), ("load", "float64", [1]), ("gamma_tail", "float64", [0, 1])]
    return _native.elementwise(2, [(a.in_memory_order(a.shape), inputs, code, [(2, "float64", 2)])])
