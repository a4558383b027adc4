"""Lowering the fusion IR to typed instructions, which the CPU interprets and the CUDA back end compiles.

`_native.pyi` lists the instructions.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from sporo._core.backend.complex_parts import FORMULAS, Part
from sporo._core.dispatch.primitive import Primitive
from sporo._core.primitives.elementwise import SELECTIONS, Convert, Elementwise, Typing
from sporo._core.primitives.fourier import Pair
from sporo._core.primitives.fused import Fused, Loop
from sporo._core.tensor import dtypes
from sporo._core.tensor.dtypes import Type
from sporo._core.tensor.spec import Spec

# Truth values are 0 or 1 in any register type, so their logic is arithmetic.
_ON_BOOLS = {"add": "maximum", "bit_or": "maximum", "bit_and": "minimum", "bit_xor": "ne"}
_KEEP_HALVES = (*SELECTIONS, "neg", "abs", "copysign", "relu")  # exact, once their operands are rounded
_WIDE_INTEGERS = (dtypes.int32, dtypes.uint32, dtypes.int64)
_FULL_WIDTH = (dtypes.bool_, dtypes.int64, dtypes.float32, dtypes.float64)


def is_fusable(primitive: Primitive, specs: Sequence[Spec], result: Spec) -> bool:
    """Whether this primitive can be a line of a loop."""
    if isinstance(primitive, Pair):
        return True
    if not isinstance(primitive, Convert | Elementwise) or any(x.dtype is dtypes.uint64 for x in (*specs, result)):
        return False
    if not _has_parts(primitive, *specs, result):
        return True
    has_formula = isinstance(primitive, Convert) or primitive.name in FORMULAS
    return has_formula and not any(spec.weak and spec.dtype.is_complex for spec in specs)


def _has_parts(primitive: Primitive, *specs: Spec) -> bool:
    return primitive.name in ("real", "imag") or any(spec.dtype.is_complex for spec in specs)


def _register_type(dtype: Type) -> str:
    is_double = dtype is dtypes.float64 or dtype is dtypes.complex128
    return "int64" if dtypes.is_integer(dtype) else "float64" if is_double else "float32"


class Lowering:
    """Translates one Loop. Its registers are called slots here, and those of the instructions are registers."""

    def __init__(self, loop: Loop, operands: tuple[Spec, ...]) -> None:
        self.specs = loop.register_specs(operands)
        self.code: list[tuple[str, str, tuple[int, ...]]] = []
        self.known: dict[tuple[str, str, tuple[int, ...]], int] = {}
        self.unrounded: dict[int, int] = {}  # slot -> register, before it is narrowed to the slot's dtype
        self.exact: set[int] = set()  # slots of halves that need no rounding
        for slot, (primitive, arguments) in enumerate(loop.lines, loop.operand_count):
            if _has_parts(primitive, self.specs[slot], *[self.specs[each] for each in arguments]):
                self.unrounded[slot] = self.by_parts(primitive, arguments, self.specs[slot].dtype)
                continue
            lower = self.elementwise if isinstance(primitive, Elementwise) else self.conversion
            self.unrounded[slot] = lower(primitive, arguments)
            if primitive.name in _KEEP_HALVES and self.specs[slot].dtype in dtypes.HALVES:
                self.exact.add(slot)

    def emit(self, operation: str, kind: str, *arguments: int) -> int:
        instruction = operation, kind, arguments
        if instruction not in self.known:
            self.known[instruction] = len(self.code)
            self.code.append(instruction)
        return self.known[instruction]

    def narrowed(self, register: int, dtype: Type) -> int:
        return register if dtype in _FULL_WIDTH else self.emit(f"as_{dtype._name}", _register_type(dtype), register)

    def rounded_number(self, register: int, dtype: Type) -> int:
        """Narrowed, so that half(0.1) == 0.1, unless that would make it zero or infinite."""
        narrow = self.narrowed(register, dtype)
        is_lost = self.emit("eq", "float32", self.emit("add", "float32", narrow, narrow), narrow)
        return self.emit("where", "float32", is_lost, register, narrow)

    def fetch(self, slot: int, kind: str) -> int:
        """A register of this type with the slot's value, rounded as if it had been stored: fusing changes no bit."""
        if slot not in self.unrounded:
            return self.emit("load", kind, slot)
        register = self.unrounded[slot]
        register = register if slot in self.exact else self.narrowed(register, self.specs[slot].dtype)
        return register if self.code[register][1] == kind else self.emit("convert", kind, register)

    def type_of_truths(self, slots: tuple[int, ...]) -> str:
        """Logic stays in the type in which its operands were compared."""
        return next((self.code[self.unrounded[slot]][1] for slot in slots if slot in self.unrounded), "int64")

    def elementwise(self, primitive: Any, arguments: tuple[int, ...]) -> int:
        dtype = primitive.operand_dtype(*[self.specs[slot] for slot in arguments])
        operation = primitive.operation
        kind = self.type_of_truths(arguments) if dtype is dtypes.bool_ else _register_type(dtype)
        specs, compares = [self.specs[slot] for slot in arguments], primitive.typing is Typing.COMPARE
        if compares and kind == "float32" and all(spec.weak or spec.dtype in _WIDE_INTEGERS for spec in specs):
            kind = "float64"  # float32 would round the integers
        registers = [self.fetch(slot, kind) for slot in arguments]
        if compares and dtype in dtypes.HALVES:
            rounded = [self.rounded_number if spec.weak else self.narrowed for spec in specs]
            registers = [each(register, dtype) for each, register in zip(rounded, registers, strict=True)]
        elif operation in _KEEP_HALVES and dtype in dtypes.HALVES:
            pairs = zip(registers, specs, strict=True)
            registers = [
                each if spec.dtype in (dtype, dtypes.bool_) else self.narrowed(each, dtype) for each, spec in pairs
            ]
        return self.emit(_ON_BOOLS.get(operation, operation) if dtype is dtypes.bool_ else operation, kind, *registers)

    def parts(self, slot: int, kind: str) -> tuple[Part, Part]:
        dtype = self.specs[slot].dtype
        if not dtype.is_complex:
            real = Part(self.emit, kind, self.fetch(slot, kind))
            return real, real.zero()
        own = _register_type(dtype)
        loads = (self.emit(name, own, slot) for name in ("load", "load_imag"))
        registers = self.code[self.unrounded[slot]][2] if slot in self.unrounded else loads
        real, imag = (Part(self.emit, own, register).converted(kind) for register in registers)
        return real, imag

    def by_parts(self, primitive: Any, arguments: tuple[int, ...], result: Type) -> int:
        """A line with complex operands or a complex result, which is a "pair" of two registers."""
        if isinstance(primitive, Elementwise):
            kind = _register_type(primitive.operand_dtype(*[self.specs[slot] for slot in arguments]))
            parts = FORMULAS[primitive.operation](*[part for slot in arguments for part in self.parts(slot, kind)])
        elif isinstance(primitive, Pair):
            parts = tuple([self.parts(slot, _register_type(result))[0] for slot in arguments])
        elif result is dtypes.bool_:
            real, imag = self.parts(arguments[0], _register_type(self.specs[arguments[0]].dtype))
            parts = FORMULAS["ne"](real, imag, real.zero(), real.zero())
        else:
            parts = self.parts(arguments[0], _register_type(result))
        return parts[0].apply("pair", parts[1]).register if result.is_complex else parts[0].register

    def conversion(self, primitive: Any, arguments: tuple[int, ...]) -> int:
        if primitive.spec.dtype is not dtypes.bool_:
            return self.fetch(arguments[0], _register_type(primitive.spec.dtype))
        source = self.specs[arguments[0]].dtype
        kind = self.type_of_truths(arguments) if source is dtypes.bool_ else _register_type(source)
        return self.emit("as_bool", kind, self.fetch(arguments[0], kind))


lowered = functools.lru_cache(maxsize=1024)(Lowering)


def stored_as(spec: Spec) -> str:
    return "int64" if spec.weak and spec.dtype is dtypes.bool_ else spec.dtype._name


def promoted_for_the_reference(primitive: Elementwise, *specs: Spec) -> Sequence[Spec]:
    if is_fusable(primitive, specs, primitive.infer(*specs)):
        return specs
    conditions, dtype = int(primitive.typing is Typing.SELECT), primitive.operand_dtype(*specs)
    return [*specs[:conditions], *[spec.as_type(dtype) for spec in specs[conditions:]]]


def as_loop(primitive: Primitive, operand_count: int) -> Fused:
    """A lone primitive is a loop of one line."""
    return Fused((Loop(operand_count, ((primitive, tuple(range(operand_count))),), (operand_count,)),))
