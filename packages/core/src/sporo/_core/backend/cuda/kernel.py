"""The form that every CUDA kernel takes, and the tools that planners build them with."""

from __future__ import annotations

import dataclasses
import functools
import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from sporo._core.backend.cuda.compiler import source_file
from sporo._core.backend.cuda.device import Device, Launch
from sporo._core.backend.plans import Plan, expansion_plan, plans, unchanged
from sporo._core.base.settings import settings
from sporo._core.dispatch.primitive import Primitive
from sporo._core.tensor import dtypes
from sporo._core.tensor.device_buffer import DeviceBuffer
from sporo._core.tensor.dtypes import Type
from sporo._core.tensor.spec import Spec

Planner = TypeVar("Planner", bound=Callable[..., Any])
BLOCK = 256  # threads
FAILURE_SIZE = 256  # bytes for a `struct Failure`, and to keep what follows it aligned

_C_NAMES = {"float16": "Half", "bfloat16": "BFloat16", "float32": "float", "float64": "double"}


class Number(NamedTuple):
    """A Python number as an operand. One that changes between replays of a graph is read from an address."""

    value: Any = 0.0
    address: int = 0


class Site(NamedTuple):
    """What a kernel is given besides its operands."""

    scratch: int
    failure: int
    ticket: int
    keep: list[Any]  # for whatever must live as long as the launches do


@dataclasses.dataclass
class Kernel:
    """`bind(site, *inputs, *outputs)` turns addresses and Numbers into launches.

    Binding may compile and allocate. A launch may only put work on its stream, so that it can be captured.
    """

    bind: Callable[..., Sequence[Launch]]
    scratch: int = 0  # bytes
    explain: Callable[[int], Exception] | None = None  # the error for a value that the kernel reports
    device: Device = dataclasses.field(default_factory=lambda: settings.gpu)

    @property
    def can_fail(self) -> bool:
        return self.explain is not None

    def into(self, *buffers: Any) -> None:
        """Run on inputs followed by outputs. A kernel that can fail is waited for."""
        device, site = self.device, Site(0, 0, 1, [])
        device.activate()
        if self.scratch or self.explain:
            memory = device.memory.allocate(FAILURE_SIZE + self.scratch)
            site = Site(memory.address + FAILURE_SIZE, memory.address, 1, [memory])
        if self.explain:
            device.zero(site.failure, FAILURE_SIZE)
        for launch in self.bind(site, *map(operand_for, buffers)):
            launch(device.stream)
        if self.explain and (failure := read_failure(device, site.failure)):
            raise self.explain(failure[1])


def operand_for(buffer: Any) -> int | Number:
    return buffer.address if type(buffer) is DeviceBuffer else Number(buffer)


def read_failure(device: Device, address: int) -> tuple[int, int] | None:
    """The ticket and the value that a kernel has reported."""
    ticket, value = struct.unpack("qq", device.download(address, 16))
    return (ticket, value) if ticket else None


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
    sizes = [spec.nbytes for spec in (outputs if type(outputs) is tuple else (outputs,))]

    def run(*inputs: Any) -> Any:
        results = tuple(map(kernel.device.memory.allocate, sizes))
        kernel.into(*inputs, *results)
        return results if type(outputs) is tuple else results[0]

    return Plan(outputs, run, kernel)


def c_type(dtype: Type | str) -> str:
    """`prelude.cuh` gives the integers NumPy's names."""
    name = dtype if isinstance(dtype, str) else dtype._name
    return _C_NAMES.get(name, name)


def typed(dtype: Type) -> dict[str, str]:
    """The macros T, for how items are stored, and W, for how they are added and compared."""
    whole = "uint64" if dtype is dtypes.uint64 else "int64"
    return {"T": c_type(dtype), "W": c_type(dtypes.widened(dtype)) if dtype.is_floating_point else whole}


class Function:
    """A kernel in some source text. It is compiled when it is first bound."""

    def __init__(self, name: str, source: str, *how: Any) -> None:
        self._device: Device = settings.gpu
        self._description = source, name, *how

    @classmethod
    def of_files(cls, name: str, *files: str, **macros: object) -> Function:
        definitions = [f"#define {macro} {value}" for macro, value in macros.items()]
        return cls(name, "\n".join([source_file("prelude.cuh"), *definitions, *map(source_file, files)]))

    @functools.cached_property
    def _loaded(self) -> Any:
        return self._device.function(*self._description)

    def on_blocks(self, blocks: int, threads: int, *arguments: Any) -> list[Launch]:
        """An int is passed as an int64 or a pointer, a float as a double, and a sequence as a struct of those."""
        if not blocks:
            return []
        return [functools.partial(self._loaded, (blocks,), (threads,), tuple(map(_argument, arguments)), 0)]

    def on_threads(self, count: int, *arguments: Any) -> list[Launch]:
        """Launch at least `count` threads."""
        return self.on_blocks(-(-count // BLOCK), min(BLOCK, -(-count // 32) * 32), *arguments)


def words(values: Sequence[Any]) -> bytes:
    """Ints and floats as 8 bytes each."""
    return struct.pack("".join(["d" if isinstance(value, float) else "q" for value in values]), *values)


def _argument(value: Any) -> Any:
    if isinstance(value, tuple | list):  # CuPy passes an array of one item by value
        return np.frombuffer(bytearray(words(value)), _struct_type(len(value)))
    return np.float64(value) if isinstance(value, float) else np.int64(value)


@functools.cache
def _struct_type(count: int) -> np.dtype[Any]:
    return np.dtype([("words", np.int64, (count,))])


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
