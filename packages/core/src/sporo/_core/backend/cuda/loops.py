"""Fused element-wise loops as CUDA C.

The source depends on the instructions, the dtypes and how each operand is walked, but on no size: a new shape seldom
needs a new kernel. A thread does one pack of items.
"""

from __future__ import annotations

import enum
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from sporo._core.backend.cuda.compiler import source_file
from sporo._core.backend.cuda.kernel import (
    BLOCK,
    Function,
    Kernel,
    Number,
    Site,
    c_type,
    collapsed,
    index_type,
    plans_on_gpu,
)
from sporo._core.backend.cuda.launches import Slot, Work
from sporo._core.backend.cuda.movement import broadcast_copy
from sporo._core.backend.lowering import as_loop, is_fusable, lowered, promoted_for_the_reference, stored_as
from sporo._core.dispatch.primitive import Primitive
from sporo._core.primitives.elementwise import Convert, Elementwise
from sporo._core.primitives.fourier import Pair
from sporo._core.primitives.fused import Fused, Loop
from sporo._core.tensor import dtypes
from sporo._core.tensor.spec import Spec

MAX_PARAMETERS = 500  # of 8 bytes, in the 4 KB that a launch can pass
_DIVISIONS = ("floor_divide", "remainder", "fmod")


class Walk(enum.Enum):
    NUMBER = enum.auto()
    SCALAR = enum.auto()  # one item for the whole loop
    DENSE = enum.auto()  # laid out like the results
    ADJACENT = enum.auto()  # the items of a pack lie together
    REPEATED = enum.auto()  # one item for a whole pack
    SPACED = enum.auto()


_IN_PACKS = Walk.DENSE, Walk.ADJACENT, Walk.SPACED


class Form(NamedTuple):
    """All that the source of a loop depends on."""

    code: tuple[tuple[str, str, tuple[int, ...]], ...]
    inputs: tuple[tuple[str, Walk], ...]  # with their dtypes
    outputs: tuple[tuple[str, int], ...]  # dtypes and registers
    rank: int
    pack: int
    index_type: str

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


def _loads(form: Form) -> list[str]:
    lines, pack = [], form.pack
    for number, (_, walk) in enumerate(form.inputs):
        at = f"in{number} + ({' + '.join(f'place{axis} * Index(stride{number}_{axis})' for axis in range(form.rank))})"
        load = {
            Walk.NUMBER: f"in{number} ? *in{number} : value{number}",
            Walk.SCALAR: f"*in{number}",
            Walk.DENSE: f"adjacent<{pack}>(in{number} + at)",
            Walk.ADJACENT: f"adjacent<{pack}>({at})",
            Walk.REPEATED: f"*({at})",
            Walk.SPACED: f"spaced<{pack}>({at}, stride{number}_{form.rank - 1})",
        }[walk]
        lines.append(f"const auto x{number} = {load};")
    return lines


def _arithmetic(form: Form) -> list[str]:
    """The lines that make one lane of each result."""
    items = [f"x{number}" + ".items[lane]" * (walk in _IN_PACKS) for number, (_, walk) in enumerate(form.inputs)]
    lines = []
    for register, (operation, kind, arguments) in enumerate(form.code):
        if operation == "pair":
            lines.append(f"const Complex<{c_type(kind)}> r{register} = {{r{arguments[0]}, r{arguments[1]}}};")
            continue
        given = [items[each] if operation in ("load", "load_imag") else f"r{each}" for each in arguments]
        if operation.startswith("load") and form.inputs[arguments[0]][0].startswith("complex"):
            given[0] += ".real" if operation == "load" else ".imag"
        cast = "to_int64" if kind == "int64" else c_type(kind)
        if operation in _DIVISIONS and kind == "int64":
            lines.append(f"if ({given[1]} == 0) report(failure, ticket, 0);")
        function = cast if operation in ("load", "load_imag", "convert") else f"op_{operation}"
        lines.append(f"const {c_type(kind)} r{register} = {function}({', '.join(given)});")
    results = enumerate(form.outputs)
    return lines + [f"y{number}.items[lane] = {c_type(dtype)}(r{register});" for number, (dtype, register) in results]


def _loop_source(name: str, form: Form) -> str:
    pack, declared = form.pack, ", ".join(map(" ".join, form.parameters()))
    lines = [f"__device__ inline void {name}(int64 thread, {declared}) {{", f"typedef {form.index_type} Index;"]
    lines += [f"const Index at = thread * {pack};", "if (at >= Index(count)) return;", "Index place0 = at;"]
    for axis in reversed(range(1, form.rank)):
        lines += [f"const Index place{axis} = place0 % Index(size{axis});", f"place0 /= Index(size{axis});"]
    lines += [*_loads(form), *[f"Pack<{c_type(dtype)}, {pack}> y{at};" for at, (dtype, _) in enumerate(form.outputs)]]
    lines += ["#pragma unroll", f"for (int lane = 0; lane < {pack}; ++lane) {{", *_arithmetic(form), "}"]
    return "\n".join([*lines, *[f"store(out{at} + at, y{at});" for at in range(len(form.outputs))], "}"])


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
    kernel = f"struct Table {{ int64 words[{MAX_PARAMETERS}]; }};"
    kernel += """extern "C" __global__ void fused(int64 loops, const IN_PLACE Table whole) {
        const int64* table = whole.words;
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
        self.inputs, self.outputs, self.count = inputs, outputs, math.prod(self.sizes)
        results = [lowering.specs[slot] for slot in loop.results]
        streams = [*results, *[spec for spec, walk in zip(operands, walks, strict=True) if walk in _IN_PACKS]]
        packs = (8, 4, 1) if any(spec.dtype in dtypes.HALVES for spec in streams) else (4, 1)
        self.form = Form(
            tuple(lowering.code),
            tuple(zip(map(stored_as, operands), walks, strict=True)),
            tuple([(lowering.specs[slot].dtype._name, lowering.unrounded[slot]) for slot in loop.results]),
            len(self.sizes),
            next(pack for pack in packs if not self.sizes[-1] % pack),
            index_type(self.count),
        )
        self.threads, self.parameter_count = self.count // self.form.pack, len(self.form.parameters())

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
    if isinstance(number.value, Slot):
        return Slot(number.value.position, is_float=dtype == "float64")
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
    binders = list(map(_binder, _launchable([loop for loop in loops if loop.count])))
    return Kernel(lambda site, *given: [each for bind in binders for each in bind(site, given)], explain=explain)


def _launchable(loops: Sequence[_Planned]) -> list[list[_Planned]]:
    """Groups whose arguments fit one launch, with a row of the table for each loop."""
    groups: list[list[_Planned]] = []
    room = 0
    for loop in loops:
        if (room := room - 3 - loop.parameter_count) < 0:
            groups.append([])
            room = MAX_PARAMETERS - 3 - loop.parameter_count
        groups[-1].append(loop)
    return groups


def _binder(loops: Sequence[_Planned]) -> Callable[[Site, Sequence[Any]], list[Work]]:
    """One launch for some loops, such as the updates of many parameters."""
    if len(loops) == 1:
        loop, single = loops[0], Function("fused", _single_source(loops[0].form))
        return lambda site, operands: single.on_threads(loop.threads, *loop.arguments(site, operands))
    forms = sorted({loop.form for loop in loops}, key=repr)
    function = Function("fused", _table_source(forms))
    firsts = list(itertools.accumulate([-(-loop.threads // BLOCK) for loop in loops], initial=0))

    def bind(site: Site, operands: Sequence[Any]) -> list[Work]:
        rows: list[int] = []
        arguments: list[Any] = []
        for loop, first in zip(loops, firsts, strict=False):
            rows += [first, forms.index(loop.form), 3 * len(loops) + len(arguments)]
            arguments += loop.arguments(site, operands)
        table = [*rows, *arguments, *[0] * MAX_PARAMETERS][:MAX_PARAMETERS]
        return function.on_blocks(firsts[-1], BLOCK, len(loops), table)

    return bind


@plans_on_gpu(Pair)
@plans_on_gpu(Elementwise, promoted_for_the_reference, takes_numbers=True)
def plan_line(primitive: Primitive, *specs: Spec) -> Kernel | None:
    if not is_fusable(primitive, specs, primitive.infer(*specs)):
        return None
    return plan_fused(as_loop(primitive, len(specs)), *specs)


@plans_on_gpu(Convert, takes_numbers=True)
def plan_convert(convert: Convert, x: Spec) -> Kernel | None:
    return broadcast_copy(x, convert.spec) if x.dtype is convert.spec.dtype and not x.weak else plan_line(convert, x)
