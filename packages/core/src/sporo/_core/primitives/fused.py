"""The fusion IR: element-wise primitives gathered into loops that keep their intermediate values in registers."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable
from typing import Any, NamedTuple

from sporo._core.base.symbolic.shortcuts import same
from sporo._core.dispatch.primitive import Primitive
from sporo._core.dispatch.strides import reshaped_axes
from sporo._core.primitives.elementwise import Elementwise
from sporo._core.primitives.shape import Identity, Reshape, Slice, Transpose, whole_ranges
from sporo._core.tensor.spec import Spec

PLACING = Identity, Reshape, Slice, Transpose  # the steps that a Part can stand for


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


class Part(NamedTuple):
    """A slice, perhaps reshaped or transposed, as it lies in the buffer that it comes from. The numbers count items."""

    spec: Spec
    offset: int
    strides: tuple[int, ...]

    @classmethod
    def of(cls, root: Spec, steps: Iterable[Primitive]) -> Part | None:
        """What the steps take from `root`, unless that is all of it, or has no strides that go forwards."""
        spec, offset, axes = root, 0, tuple(zip(root.shape, root.strides, strict=True))
        for step in steps:
            if not isinstance(step, PLACING):
                return None
            if isinstance(step, Slice):
                pairs = zip(whole_ranges(spec.shape, step.ranges), axes, strict=True)
                offset += sum([taken.start * stride for taken, (_, stride) in pairs])
            after = reshaped_axes(axes, step.shape) if isinstance(step, Reshape) else step.axes_after(axes)
            if after is None or any(stride < 0 for _, stride in after):
                return None
            spec, axes = step.infer(spec), after
        strides = tuple([0 if same(size, 1) else stride for size, stride in axes])
        return cls(spec, offset, strides) if spec.size and not same(spec.size, root.size) else None


def as_read(operands: tuple[Spec, ...], parts: tuple[Part | None, ...]) -> tuple[Spec, ...]:
    """The Specs that a primitive sees, if it reads only a part of each operand that has one."""
    return tuple([part.spec if part else spec for spec, part in itertools.zip_longest(operands, parts)])


Parts = tuple[Part | None, ...]  # for each of the first operands, what is read of it, if not all


class OnParts(Primitive):
    """A join or a reduction that reads parts where they lie. It is made only on the CPU, and has no gradient."""

    reader: Primitive
    parts: Parts

    @property
    def name(self) -> str:
        return self.reader.name

    def infer(self, *holders: Spec) -> Any:
        return self.reader.infer(*as_read(holders, self.parts))

    def flops(self, out: Spec, *specs: Spec) -> int | None:
        return self.reader.flops(out, *as_read(specs, self.parts))


class Fused(Primitive):
    """Independent loops in one kernel. Its operands and results are theirs, loop after loop. Only passes make it."""

    loops: tuple[Loop, ...]
    parts: tuple[Part | None, ...] = ()  # on the CPU: for each operand, what its loop reads of it, if not all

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
        operands = as_read(operands, self.parts)
        results: list[Spec] = []
        for loop, positions in zip(self.loops, self.operand_ranges(), strict=True):
            specs = loop.register_specs(operands[positions.start : positions.stop])
            results += [specs[register] for register in loop.results]
        return tuple(results)

    def flops(self, out: Spec, *specs: Spec) -> int:
        total, specs = 0, as_read(specs, self.parts)
        for loop, positions in zip(self.loops, self.operand_ranges(), strict=True):
            size = loop.register_specs(specs[positions.start : positions.stop])[-1].size
            total += size * sum(isinstance(primitive, Elementwise) for primitive, _ in loop.lines)
        return total
