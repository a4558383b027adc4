"""The fusion IR: element-wise primitives gathered into loops that keep their intermediate values in registers."""

from __future__ import annotations

import functools
from typing import NamedTuple

from sporo._core.dispatch.primitive import Primitive
from sporo._core.primitives.elementwise import Elementwise
from sporo._core.tensor.spec import Spec


class Loop(NamedTuple):
    """Registers number the loop's operands, and then its lines. All lines have one shape and order."""

    operand_count: int
    lines: tuple[tuple[Primitive, tuple[int, ...]], ...]
    results: tuple[int, ...]

    def register_specs(self, operands: tuple[Spec, ...]) -> tuple[Spec, ...]:
        return _register_specs(self, operands)


@functools.lru_cache(maxsize=1024)  # layers of one kind give equal loops
def _register_specs(loop: Loop, operands: tuple[Spec, ...]) -> tuple[Spec, ...]:
    specs = list(operands)
    for primitive, arguments in loop.lines:
        specs.append(primitive.infer(*[specs[register] for register in arguments]))
    return tuple(specs)


class Fused(Primitive):
    """Independent loops in one kernel. Its operands and results are theirs, loop after loop. Only passes make it."""

    loops: tuple[Loop, ...]

    is_shared = False

    @property
    def name(self) -> str:
        bodies = [" ".join(primitive.name.lower() for primitive, _ in loop.lines) for loop in self.loops]
        counts = {body: bodies.count(body) for body in dict.fromkeys(bodies)}
        return "fused " + ", ".join(f"{count} x " * (count > 1) + f"({body})" for body, count in counts.items())

    def operand_ranges(self) -> list[range]:
        ranges, start = [], 0
        for loop in self.loops:
            ranges.append(range(start, start + loop.operand_count))
            start += loop.operand_count
        return ranges

    def infer(self, *operands: Spec) -> tuple[Spec, ...]:
        results: list[Spec] = []
        for loop, positions in zip(self.loops, self.operand_ranges(), strict=True):
            specs = loop.register_specs(operands[positions.start : positions.stop])
            results += [specs[register] for register in loop.results]
        return tuple(results)

    def flops(self, out: Spec, *specs: Spec) -> int:
        total = 0
        for loop, positions in zip(self.loops, self.operand_ranges(), strict=True):
            size = loop.register_specs(specs[positions.start : positions.stop])[-1].size
            total += size * sum(isinstance(primitive, Elementwise) for primitive, _ in loop.lines)
        return total
