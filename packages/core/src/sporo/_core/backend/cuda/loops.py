"""Fused element-wise loops as CUDA C.

The source depends on the instructions, the dtypes and how each operand is walked, but on no size: a new shape seldom
needs a new kernel. A thread does one pack of items.
"""

from __future__ import annotations

import enum
import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from sporo._core.backend.cuda.compiler import source_file
from sporo._core.backend.cuda.device import Launch
from sporo._core.backend.cuda.kernel import (
    BLOCK,
    Function,
    Kernel,
    Number,
    Site,
    c_type,
    collapsed,
    plans_on_gpu,
    words,
)
from sporo._core.backend.cuda.movement import broadcast_copy
from sporo._core.backend.lowering import as_loop, is_fusable, lowered, promoted_for_the_reference, stored_as
from sporo._core.base.settings import settings
from sporo._core.dispatch.primitive import Primitive
from sporo._core.primitives.elementwise import Convert, Elementwise
from sporo._core.primitives.fused import Fused, Loop
from sporo._core.tensor.spec import Spec

PACK = 4  # items
MAX_PARAMETERS = 500  # of 8 bytes, in the 4 KB that a launch can pass
_DIVISIONS = ("floor_divide", "remainder", "fmod")


class Walk(enum.Enum):
    NUMBER = enum.auto()
    SCALAR = enum.auto()  # one item for the whole loop
    DENSE = enum.auto()  # laid out like the results
    ADJACENT = enum.auto()  # the items of a pack lie together
    REPEATED = enum.auto()  # one item for a whole pack
    SPACED = enum.auto()


class Form(NamedTuple):
    """All that the source of a loop depends on."""

    code: tuple[tuple[str, str, tuple[int, ...]], ...]
    inputs: tuple[tuple[str, Walk], ...]  # with their dtypes
    outputs: tuple[tuple[str, int], ...]  # dtypes and registers
    rank: int
    pack: int

    @property
    def divides_integers(self) -> bool:
        return any(operation in _DIVISIONS and kind == "int64" for operation, kind, _ in self.code)

    def parameters(self) -> list[tuple[str, str]]:
        """Types and names, in the order of `_Planned.arguments`."""
        found = [("int64", "count"), *[("int64", f"size{axis}") for axis in range(1, self.rank)]]
        for number, (dtype, walk) in enumerate(self.inputs):
            found.append((f"const {c_type(dtype)}*", f"in{number}"))
            if walk is Walk.NUMBER:
                found.append((c_type(dtype), f"value{number}"))
            elif walk not in (Walk.SCALAR, Walk.DENSE):
                found += [("int64", f"stride{number}_{axis}") for axis in range(self.rank)]
        found += [(f"{c_type(dtype)}*", f"out{number}") for number, (dtype, _) in enumerate(self.outputs)]
        return found + [("Failure*", "failure"), ("int64", "ticket")] * self.divides_integers


def _loop_source(name: str, form: Form) -> str:
    pack, declared = form.pack, ", ".join(map(" ".join, form.parameters()))
    lines = [f"__device__ inline void {name}(int64 thread, {declared}) {{", f"const int64 at = thread * {pack};"]
    lines += ["if (at >= count) return;", "int64 place0 = at;"]
    for axis in reversed(range(1, form.rank)):
        lines += [f"const int64 place{axis} = place0 % size{axis};", f"place0 /= size{axis};"]
    items = []
    for number, (dtype, walk) in enumerate(form.inputs):
        at = f"in{number} + " + " + ".join(f"place{axis} * stride{number}_{axis}" for axis in range(form.rank))
        load = {
            Walk.NUMBER: f"in{number} ? *in{number} : value{number}",
            Walk.SCALAR: f"*in{number}",
            Walk.DENSE: f"adjacent<{pack}>(in{number} + at)",
            Walk.ADJACENT: f"adjacent<{pack}>({at})",
            Walk.REPEATED: f"*({at})",
            Walk.SPACED: f"spaced<{pack}>({at}, stride{number}_{form.rank - 1})",
        }[walk]
        is_pack = walk in (Walk.DENSE, Walk.ADJACENT, Walk.SPACED)
        lines.append(f"const {'auto' if is_pack else c_type(dtype)} x{number} = {load};")
        items.append(f"x{number}.items[lane]" if is_pack else f"x{number}")
    lines += [f"Pack<{c_type(dtype)}, {pack}> y{number};" for number, (dtype, _) in enumerate(form.outputs)]
    lines += ["#pragma unroll", f"for (int lane = 0; lane < {pack}; ++lane) {{"]
    for register, (operation, kind, arguments) in enumerate(form.code):
        given = [items[each] if operation == "load" else f"r{each}" for each in arguments]
        cast = "to_int64" if kind == "int64" else c_type(kind)
        if operation in _DIVISIONS and kind == "int64":
            lines.append(f"if ({given[1]} == 0) report(failure, ticket, 0);")
        function = cast if operation in ("load", "convert") else f"op_{operation}"
        lines.append(f"const {c_type(kind)} r{register} = {function}({', '.join(given)});")
    for number, (dtype, register) in enumerate(form.outputs):
        lines.append(f"y{number}.items[lane] = {c_type(dtype)}(r{register});")
    lines.append("}")
    lines += [f"*(decltype(y{number})*)(out{number} + at) = y{number};" for number in range(len(form.outputs))]
    return "\n".join([*lines, "}"])


def _with_headers(*parts: str) -> str:
    return "\n".join([source_file("prelude.cuh"), source_file("operations.cuh"), *parts])


@functools.lru_cache(maxsize=1024)
def _single_source(form: Form) -> str:
    declared, names = ", ".join(map(" ".join, form.parameters())), ", ".join(name for _, name in form.parameters())
    kernel = f'extern "C" __global__ void fused({declared}) {{ loop(thread_number(), {names}); }}'
    return _with_headers(_loop_source("loop", form), kernel)


def _table_source(forms: Sequence[Form]) -> str:
    """Each block looks its loop up in a table, whose rows are (first block, form, where the arguments start)."""
    cases = []
    for number, form in enumerate(forms):
        given = [
            f"__longlong_as_double(given[{at}])" if kind == "double" else f"({kind})given[{at}]"
            for at, (kind, _) in enumerate(form.parameters())
        ]
        cases.append(f"case {number}: return loop{number}(thread, {', '.join(given)});")
    kernel = """extern "C" __global__ void fused(int64 loops, const int64* table) {
        int64 low = 0;
        for (int64 high = loops; high - low > 1;) {
          const int64 middle = (low + high) / 2;
          (table[3 * middle] <= blockIdx.x ? low : high) = middle;
        }
        const int64 thread = (blockIdx.x - table[3 * low]) * blockDim.x + threadIdx.x;
        const int64* given = table + table[3 * low + 2];
        switch (table[3 * low + 1]) {"""
    return _with_headers(*[_loop_source(f"loop{at}", form) for at, form in enumerate(forms)], kernel, *cases, "}}")


class _Planned:
    """One loop over given Specs."""

    def __init__(self, loop: Loop, operands: tuple[Spec, ...], inputs: range, outputs: range) -> None:
        lowering = lowered(loop, operands)
        result = lowering.specs[loop.results[0]]
        strides = [result.in_memory_order(spec.strides_within(result.ndim)) for spec in (result, *operands)]
        self.sizes, (dense, *self.strides) = collapsed(result.in_memory_order(result.shape), *strides)
        walks = [_walk(spec, steps, dense) for spec, steps in zip(operands, self.strides, strict=True)]
        self.form = Form(
            tuple(lowering.code),
            tuple(zip(map(stored_as, operands), walks, strict=True)),
            tuple([(lowering.specs[slot].dtype._name, lowering.unrounded[slot]) for slot in loop.results]),
            len(self.sizes),
            1 if self.sizes[-1] % PACK else PACK,
        )
        self.inputs, self.outputs, self.count = inputs, outputs, math.prod(self.sizes)
        self.threads = self.count // self.form.pack

    def arguments(self, site: Site, operands: Sequence[Any]) -> list[Any]:
        found = [self.count, *self.sizes[1:]]
        for position, (dtype, walk), strides in zip(self.inputs, self.form.inputs, self.strides, strict=True):
            operand = operands[position]
            if walk is Walk.NUMBER:
                found += [operand.address, _as_stored(operand, dtype)]
            else:
                found += [operand] if walk in (Walk.SCALAR, Walk.DENSE) else [operand, *strides]
        found += [operands[position] for position in self.outputs]
        return found + [site.failure, site.ticket] * self.form.divides_integers


def _as_stored(number: Number, dtype: str) -> Any:
    if dtype == "float64":
        return float(number.value)
    if not -(2**63) <= number.value < 2**63:
        raise OverflowError(f"the integer {number.value} does not fit in int64.")
    return int(number.value)


def _walk(spec: Spec, strides: list[int], dense: list[int]) -> Walk:
    if spec.weak:
        return Walk.NUMBER
    if strides == dense:
        return Walk.DENSE
    if not any(strides):
        return Walk.SCALAR
    return {0: Walk.REPEATED, 1: Walk.ADJACENT}.get(strides[-1], Walk.SPACED)


def _by_zero(_: int) -> Exception:
    return ZeroDivisionError("integer division or modulo by zero")


@plans_on_gpu(Fused, takes_numbers=True)
def plan_fused(fused: Fused, *operands: Spec) -> Kernel:
    ends = itertools.accumulate([len(loop.results) for loop in fused.loops], initial=len(operands))
    loops = [
        _Planned(loop, operands[inputs.start : inputs.stop], inputs, range(*outputs))
        for loop, inputs, outputs in zip(fused.loops, fused.operand_ranges(), itertools.pairwise(ends), strict=True)
    ]
    explain = _by_zero if any(loop.form.divides_integers for loop in loops) else None
    if len(loops) > 1 or len(loops[0].form.parameters()) > MAX_PARAMETERS:
        return Kernel(_from_a_table([loop for loop in loops if loop.count]), explain=explain)
    loop, function = loops[0], Function("fused", _single_source(loops[0].form))
    return Kernel(lambda site, *given: function.on_threads(loop.threads, *loop.arguments(site, given)), explain=explain)


def _from_a_table(loops: Sequence[_Planned]) -> Any:
    """One launch for any number of loops, such as the updates of all parameters."""
    device, forms = settings.gpu, {loop.form: None for loop in loops}
    numbers = [list(forms).index(loop.form) for loop in loops]
    function = Function("fused", _table_source(list(forms)))
    firsts = list(itertools.accumulate([-(-loop.threads // BLOCK) for loop in loops], initial=0))

    def bind(site: Site, *operands: Any) -> list[Launch]:
        rows: list[int] = []
        arguments: list[Any] = []
        for loop, first, number in zip(loops, firsts, numbers, strict=False):
            rows += [first, number, 3 * len(loops) + len(arguments)]
            arguments += loop.arguments(site, operands)
        site.keep.append(table := device.upload(words(rows + arguments)))
        return function.on_blocks(firsts[-1], BLOCK, len(loops), table.address)

    return bind


@plans_on_gpu(Elementwise, promoted_for_the_reference, takes_numbers=True)
def plan_line(primitive: Primitive, *specs: Spec) -> Kernel | None:
    if not is_fusable(primitive, specs, primitive.infer(*specs)):
        return None
    return plan_fused(as_loop(primitive, len(specs)), *specs)


@plans_on_gpu(Convert, takes_numbers=True)
def plan_convert(convert: Convert, x: Spec) -> Kernel | None:
    return broadcast_copy(x, convert.spec) if x.dtype is convert.spec.dtype and not x.weak else plan_line(convert, x)
