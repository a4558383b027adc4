"""The form that every CUDA kernel takes, and the tools that planners build them with."""

from __future__ import annotations

import dataclasses
import functools
import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from sporo._core.backend.cuda.compiler import source_file
from sporo._core.backend.cuda.device import Device
from sporo._core.backend.cuda.launches import Address, Launch, Launches, Slot, Work
from sporo._core.backend.plans import Plan, expansion_plan, plans, unchanged
from sporo._core.base.settings import settings
from sporo._core.dispatch.primitive import Primitive
from sporo._core.tensor import dtypes
from sporo._core.tensor.device_buffer import DeviceBuffer
from sporo._core.tensor.dtypes import Type
from sporo._core.tensor.spec import Spec

Planner = TypeVar("Planner", bound=Callable[..., Any])
BLOCK = 256  # threads
WIDEST = 16  # bytes that a thread loads at once
ALIGNMENT = 256  # bytes, of the parts of a workspace
FAILURE_SIZE = ALIGNMENT  # bytes for a `struct Failure`

_C_NAMES = {"float16": "Half", "bfloat16": "BFloat16", "float32": "float", "float64": "double"}


class Number(NamedTuple):
    """A Python number as an operand. One that changes between replays of a graph is read from an address."""

    value: Any
    address: Address = 0


# For each operand, None if it is a number, or else the position of the first that has the same address.
Pattern = tuple[int | None, ...]


class Site(NamedTuple):
    """What a kernel is given besides its operands."""

    scratch: Address
    failure: Address
    ticket: int | Slot


@dataclasses.dataclass
class Kernel:
    """`bind(site, *inputs, *outputs)` turns Addresses and Numbers into work. It may compile."""

    bind: Callable[..., Sequence[Work]]
    scratch: int = 0  # bytes
    explain: Callable[[int], Exception] | None = None  # the error for a value that the kernel reports
    device: Device = dataclasses.field(default_factory=lambda: settings.gpu)
    _by_pattern: dict[Pattern, Launches] = dataclasses.field(default_factory=dict)

    @property
    def can_fail(self) -> bool:
        return self.explain is not None

    def launches_for(self, pattern: Pattern) -> Launches:
        """Their values are those of a Site, then the operands, and then for each the address of its number, or 0."""
        if (launches := self._by_pattern.get(pattern)) is None:
            operands = [
                Number(Slot(3 + at), Slot(3 + len(pattern) + at)) if first is None else Slot(3 + first)
                for at, first in enumerate(pattern)
            ]
            launches = self._by_pattern[pattern] = Launches(self.bind(Site(*map(Slot, range(3))), *operands))
        return launches

    def into(self, *buffers: Any) -> None:
        """Run on inputs followed by outputs. A kernel that can fail is waited for."""
        device = self.device
        device.activate()
        pattern = tuple([at if type(each) is DeviceBuffer else None for at, each in enumerate(buffers)])
        memory = device.memory.malloc(FAILURE_SIZE + self.scratch) if self.scratch or self.explain else None
        record, scratch = (0, 0) if memory is None else (memory.ptr, memory.ptr + FAILURE_SIZE)
        if self.explain:
            device.zero(record, FAILURE_SIZE)
        self.launches_for(pattern)([scratch, record, 1, *values_of(buffers), *[0] * len(buffers)])
        if self.explain and (failure := read_failure(device, record)):
            raise self.explain(failure[1])


def values_of(buffers: Sequence[Any]) -> list[Any]:
    """What fills the Slots of these buffers and Python numbers."""
    return [each.address if type(each) is DeviceBuffer else each for each in buffers]


def read_failure(device: Device, address: int, after: Any = None) -> tuple[int, int] | None:
    """The ticket and the value that a kernel has reported."""
    ticket, value = struct.unpack("qq", device.download(address, 16, after))
    return (ticket, value) if ticket else None


def aligned(nbytes: int) -> int:
    return -(-nbytes // ALIGNMENT) * ALIGNMENT


def plans_on_gpu(
    kind: type[Primitive], operands: Callable[..., Sequence[Spec]] = unchanged, takes_numbers: bool = False
) -> Callable[[Planner], Planner]:
    """Register a function (primitive, *specs) -> a Kernel, a function of tensors to expand to, a Plan, or None."""

    def wanted(primitive: Primitive, *specs: Spec) -> Sequence[Spec]:
        return operands(primitive, *(specs if takes_numbers else [spec.as_type(spec.dtype) for spec in specs]))

    def register(planner: Planner) -> Planner:
        def plan(primitive: Primitive, *specs: Spec) -> Plan | None:
            found, outputs = planner(primitive, *specs), primitive.infer(*specs)
            if isinstance(found, Kernel):
                return kernel_plan(found, outputs)
            return expansion_plan(found, specs, outputs) if callable(found) else found

        plans(kind, wanted, "GPU")(plan)
        return planner

    return register


def kernel_plan(kernel: Kernel, outputs: Any) -> Plan:
    allocate, into = kernel.device.memory.allocate, kernel.into
    sizes = [spec.nbytes for spec in (outputs if type(outputs) is tuple else (outputs,))]

    def run(*inputs: Any) -> Any:
        into(*inputs, result := allocate(sizes[0]))
        return result

    def run_for_many(*inputs: Any) -> Any:
        into(*inputs, *(results := tuple(map(allocate, sizes))))
        return results

    return Plan(outputs, run_for_many if type(outputs) is tuple else run, kernel)


def c_type(dtype: Type | str) -> str:
    """`prelude.cuh` gives the integers NumPy's names."""
    name = dtype if isinstance(dtype, str) else dtype._name
    return _C_NAMES.get(name, name)


def typed(dtype: Type) -> dict[str, str]:
    """The macros T, for how items are stored, and W, for how they are added and compared."""
    whole = "uint64" if dtype is dtypes.uint64 else "int64"
    return {"T": c_type(dtype), "W": c_type(dtypes.widened(dtype)) if dtype.is_floating_point else whole}


def index_type(count: int) -> str:
    """The C type for counting up to this, with room for the sum of two such numbers. 32 bits divide much faster."""
    return "uint32" if count < 2**30 else "uint64"


def pack_for(dtype: Type, size: int) -> int:
    """How many items a thread takes at once along an axis of this size. Few answers make few kernels to compile."""
    return next(pack for pack in (8, 4, 1) if pack * dtype.itemsize <= WIDEST and not size % pack)


class Function:
    """A kernel in some source text. It is compiled when it is first bound."""

    def __init__(self, name: str, source: str, *how: Any) -> None:
        self._device: Device = settings.gpu
        self.name, self._source, self._how = name, source, how

    @classmethod
    def of_files(cls, name: str, *files: str, **macros: object) -> Function:
        """A file with kernels that are slow to compile leaves out all but the one that is wanted."""
        definitions = [f"#define {macro} {value}" for macro, value in {f"WANTS_{name}": 1, **macros}.items()]
        return cls(name, "\n".join([source_file("prelude.cuh"), *definitions, *map(source_file, files)]))

    @functools.cached_property
    def _loaded(self) -> Any:
        return self._device.function(self._source, self.name, *self._how)

    def beside(self, name: str) -> Function:
        """Another kernel of the same source."""
        return Function(name, self._source, *self._how)

    def on_blocks(self, blocks: int, threads: int, *arguments: Any) -> list[Work]:
        return [Launch(self._loaded, blocks, threads, arguments)] if blocks else []

    def on_threads(self, count: int, *arguments: Any) -> list[Work]:
        """Launch at least `count` threads."""
        return self.on_blocks(-(-count // BLOCK), min(BLOCK, -(-count // 32) * 32), *arguments)


def collapsed(shape: Sequence[int], *strides: Sequence[int]) -> tuple[list[int], list[list[int]]]:
    """The same walk over fewer axes, but at least one: neighbours merge where every operand allows."""
    axes: list[list[int]] = []
    for size, *steps in zip(shape, *strides, strict=True):
        if size == 1:
            continue
        if axes and all(outer == step * size for outer, step in zip(axes[-1][1:], steps, strict=True)):
            size *= axes.pop()[0]
        axes.append([size, *steps])
    sizes, *steps_by_operand = map(list, zip(*(axes or [[1, *[0] * len(strides)]]), strict=True))
    return sizes, steps_by_operand
