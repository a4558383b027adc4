"""Lowering the fusion IR to the element-wise interpreter. A lone primitive is a loop of one line."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from sporo import _native
from sporo._core.backend.cpu.movement import whole_copy
from sporo._core.backend.plans import plans, unchanged
from sporo._core.dispatch.primitive import Primitive
from sporo._core.primitives.elementwise import Convert, Elementwise, Typing
from sporo._core.primitives.fused import Fused, Loop
from sporo._core.tensor import dtypes
from sporo._core.tensor.dtypes import Type
from sporo._core.tensor.spec import Spec

# Truth values are 0 or 1 in any register type, so their logic is arithmetic.
_ON_BOOLS = {"add": "maximum", "bit_or": "maximum", "bit_and": "minimum", "bit_xor": "ne"}
_HOST_ONLY = ("real", "imag")
_FULL_WIDTH = (dtypes.bool_, dtypes.int64, dtypes.float32, dtypes.float64)


def is_fusable(primitive: Primitive, specs: Sequence[Spec], result: Spec) -> bool:
    """Whether the interpreter can run this primitive as a line of a loop."""
    if any(spec.dtype.is_complex or spec.dtype is dtypes.uint64 for spec in (*specs, result)):
        return False
    return isinstance(primitive, Convert) or (isinstance(primitive, Elementwise) and primitive.name not in _HOST_ONLY)


def _register_type(dtype: Type) -> str:
    return "int64" if dtypes.is_integer(dtype) else "float64" if dtype is dtypes.float64 else "float32"


class _Lowering:
    """Translates one Loop. Its registers are called slots here, and the interpreter's own are registers."""

    def __init__(self, loop: Loop, operands: tuple[Spec, ...]) -> None:
        self.specs = loop.register_specs(operands)
        self.code: list[tuple[str, str, tuple[int, ...]]] = []
        self.known: dict[tuple[str, str, tuple[int, ...]], int] = {}
        self.unrounded: dict[int, int] = {}  # slot -> register, before it is narrowed to the slot's dtype
        for slot, (primitive, arguments) in enumerate(loop.lines, loop.operand_count):
            lower = self.elementwise if isinstance(primitive, Elementwise) else self.conversion
            self.unrounded[slot] = lower(primitive, arguments)

    def emit(self, operation: str, kind: str, *arguments: int) -> int:
        instruction = operation, kind, arguments
        if instruction not in self.known:
            self.known[instruction] = len(self.code)
            self.code.append(instruction)
        return self.known[instruction]

    def narrowed(self, register: int, dtype: Type) -> int:
        return register if dtype in _FULL_WIDTH else self.emit(f"as_{dtype._name}", _register_type(dtype), register)

    def fetch(self, slot: int, kind: str) -> int:
        """A register of this type with the slot's value, rounded as if it had been stored: fusing changes no bit."""
        if slot not in self.unrounded:
            return self.emit("load", kind, slot)
        register = self.narrowed(self.unrounded[slot], self.specs[slot].dtype)
        return register if self.code[register][1] == kind else self.emit("convert", kind, register)

    def elementwise(self, primitive: Any, arguments: tuple[int, ...]) -> int:
        dtype = primitive.operand_dtype(*[self.specs[slot] for slot in arguments])
        operation, kind = primitive.operation, _register_type(dtype)
        registers = [self.fetch(slot, kind) for slot in arguments]
        if primitive.typing is Typing.COMPARE and dtype in dtypes.HALVES:
            registers = [self.narrowed(register, dtype) for register in registers]  # so that half(0.1) == 0.1
        return self.emit(_ON_BOOLS.get(operation, operation) if dtype is dtypes.bool_ else operation, kind, *registers)

    def conversion(self, primitive: Any, arguments: tuple[int, ...]) -> int:
        if primitive.spec.dtype is not dtypes.bool_:
            return self.fetch(arguments[0], _register_type(primitive.spec.dtype))
        kind = _register_type(self.specs[arguments[0]].dtype)
        return self.emit("as_bool", kind, self.fetch(arguments[0], kind))


_lowered = functools.lru_cache(maxsize=1024)(_Lowering)


@plans(Fused, unchanged)
def plan_fused(fused: Fused, *operands: Spec) -> _native.Kernel:
    loops, next_output = [], len(operands)
    for loop, positions in zip(fused.loops, fused.operand_ranges(), strict=True):
        lowering = _lowered(loop, operands[positions.start : positions.stop])
        result = lowering.specs[loop.results[0]]
        inputs = [
            (position, _stored_as(spec), result.in_memory_order(spec.strides_within(result.ndim)))
            for position, spec in zip(positions, lowering.specs, strict=False)
        ]
        outputs = [
            (position, lowering.specs[slot].dtype._name, lowering.unrounded[slot])
            for position, slot in enumerate(loop.results, next_output)
        ]
        next_output += len(outputs)
        loops.append((result.in_memory_order(result.shape), inputs, lowering.code, outputs))
    return _native.elementwise(len(operands), loops)


def _stored_as(spec: Spec) -> str:
    return "int64" if spec.weak and spec.dtype is dtypes.bool_ else spec.dtype._name


def _promoted_for_the_host(primitive: Elementwise, *specs: Spec) -> Sequence[Spec]:
    if is_fusable(primitive, specs, primitive.infer(*specs)):
        return specs
    conditions, dtype = int(primitive.typing is Typing.SELECT), primitive.operand_dtype(*specs)
    return [*specs[:conditions], *[spec.as_type(dtype) for spec in specs[conditions:]]]


@plans(Elementwise, _promoted_for_the_host)
def plan_line(primitive: Primitive, *specs: Spec) -> _native.Kernel | None:
    if not is_fusable(primitive, specs, primitive.infer(*specs)):
        return None
    count = len(specs)
    return plan_fused(Fused((Loop(count, ((primitive, tuple(range(count))),), (count,)),)), *specs)


@plans(Convert, unchanged)
def plan_convert(convert: Convert, x: Spec) -> _native.Kernel | None:
    if x.dtype is convert.spec.dtype and not x.weak:
        return _native.copy(x.dtype.itemsize, 1, convert.spec.size, [whole_copy(0, x, convert.spec)])
    return plan_line(convert, x)
