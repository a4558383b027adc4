"""cuDNN's graphs of operations, through NVIDIA's front end: describing one, choosing its engine, and running it."""

from __future__ import annotations

import contextlib
import functools
import importlib
import itertools
import math
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from sporo._core.backend.cuda import libraries
from sporo._core.backend.cuda.availability import INSTALL
from sporo._core.backend.cuda.device import Device
from sporo._core.backend.cuda.kernel import aligned
from sporo._core.base.settings import settings
from sporo._core.tensor import dtypes
from sporo._core.tensor.dtypes import Type
from sporo._core.tensor.spec import Shape

# With float64, the front end's convolutions give zeros: it passes cuDNN their factor of 1 as a float32.
TYPES = {"float16": "HALF", "bfloat16": "BFLOAT16", "float32": "FLOAT"}
CANDIDATES = 10  # engines that a search times
TIMED_RUNS = 2
LARGEST_WORKSPACE = 2**29  # bytes, of an engine that a search tries
LARGEST_TENSOR = 2**31 - 1  # items


class SlowPathWarning(UserWarning):
    """cuDNN is missing or has refused some work, which runs much more slowly without it."""


class RefusedError(Exception):
    """cuDNN has no engine for a graph. The text is its reason."""


class Strided(NamedTuple):
    """A tensor as cuDNN sees it."""

    shape: Shape
    strides: Shape
    dtype: Type

    @classmethod
    def dense(cls, shape: Shape, order: Sequence[int], dtype: Type) -> Strided:
        """cuDNN tells layouts apart by the strides of axes of size 1 too."""
        strides = {axis: math.prod([shape[inner] for inner in order[at + 1 :]]) for at, axis in enumerate(order)}
        return cls(shape, tuple([strides[axis] for axis in range(len(shape))]), dtype)


class Description:
    """A graph in the making. Its tensors are numbered in the order in which `Operation.run` takes their addresses."""

    def __init__(self, cudnn: Cudnn, dtype: Type) -> None:
        self._kinds, self.tensors = cudnn.front_end.data_type, list[Strided]()
        wide = self._type(dtypes.float32)
        self.graph = cudnn.front_end.pygraph(
            io_data_type=self._type(dtype), intermediate_data_type=wide, compute_data_type=wide, handle=cudnn.handle
        )

    def _type(self, dtype: Type) -> Any:
        return getattr(self._kinds, TYPES[dtype._name])

    def operand(self, layout: Strided) -> Any:
        self.tensors.append(layout)
        return self.graph.tensor(
            dim=layout.shape, stride=layout.strides, data_type=self._type(layout.dtype), uid=len(self.tensors)
        )

    def result(self, tensor: Any, layout: Strided) -> None:
        self.tensors.append(layout)
        tensor.set_output(True).set_dim(layout.shape).set_stride(layout.strides).set_uid(len(self.tensors))
        tensor.set_data_type(self._type(layout.dtype))


class Operation(NamedTuple):
    """A graph with one of its engines."""

    cudnn: Cudnn
    graph: Any
    engine: int
    workspace: int  # bytes

    def run(self, workspace: int, *addresses_and_stream: int) -> None:
        cudnn, (*addresses, stream) = self.cudnn, addresses_and_stream
        with cudnn.lock:
            if cudnn.stream != stream:
                cudnn.front_end.set_stream(cudnn.handle, stream)
                cudnn.stream = stream
            self.graph.execute_plan_at_index(dict(enumerate(addresses, 1)), workspace, self.engine, cudnn.handle)


class Cudnn:
    """Only the lack of an engine is a RefusedError. No other failure of the library may lead to a slow path."""

    def __init__(self, device: Device) -> None:
        device.activate()
        self.device, self.front_end, self.lock = device, front_end(), threading.RLock()
        self.handle, self.stream = self.front_end.create_handle(), 0

    def compiled(self, describe: Callable[[Description], None], dtype: Type) -> Operation:
        """With the engine that cuDNN prefers. Its cache of kernels would be quicker, but gives wrong attention."""
        with self.lock:
            describe(description := Description(self, dtype))
            return next(self._engines(description.graph, ["A"], [], []))

    def fastest(self, describe: Callable[[Description], None], dtype: Type, allows_tf32: bool) -> Operation:
        """With the quickest of the first few engines that need no compiling.

        Engines round differently, so deterministic results take the first, whatever a clock would say.
        """
        unwanted = ["DOWN_CONVERT_INPUTS", *["NONDETERMINISTIC"] * settings.deterministic]
        unwanted += ["TENSOR_CORE"] * (dtype is dtypes.float32 and not allows_tf32)
        with self.lock:
            describe(description := Description(self, dtype))
            engines = self._engines(description.graph, ["A", "FALLBACK"], unwanted, ["RUNTIME_COMPILATION"])
            found = list(itertools.islice(engines, 1 if settings.deterministic else CANDIDATES))
            return self._race(found, description.tensors) if len(found) > 1 else found[0]

    def _engines(self, graph: Any, sources: list[str], numerics: list[str], habits: list[str]) -> Iterator[Operation]:
        """At least one."""
        cudnn = self.front_end
        self.device.activate()
        try:
            graph.validate()
            graph.build_operation_graph()
            graph.create_execution_plans([getattr(cudnn.heur_mode, source) for source in sources])
            graph.deselect_numeric_notes([getattr(cudnn.numerical_note, note) for note in numerics])
            graph.deselect_behavior_notes([getattr(cudnn.behavior_note, note) for note in habits])
            graph.check_support()
        except cudnn.cudnnGraphNotSupportedError as error:
            raise RefusedError(" ".join(str(error).split())) from None
        refusal = "no engine can be built"
        for engine in range(graph.get_execution_plan_count()):
            try:
                graph.build_plan_at_index(engine)
            except cudnn.cudnnGraphNotSupportedError:
                continue
            refusal = ""
            yield Operation(self, graph, engine, graph.get_workspace_size_plan_at_index(engine))
        if refusal:
            raise RefusedError(refusal)

    def _race(self, operations: list[Operation], tensors: list[Strided]) -> Operation:
        """They run on zeros. Those whose workspace the GPU cannot spare take no part."""
        device = self.device
        sizes = [aligned(math.prod(each.shape) * each.dtype.itemsize) for each in tensors]
        *offsets, total = itertools.accumulate(sizes, initial=0)
        rooms = {each.workspace for each in operations if each.workspace <= LARGEST_WORKSPACE}
        for room in sorted(rooms, reverse=True):
            with contextlib.suppress(MemoryError):
                memory = device.memory.allocate(total + room, is_apart=True)
                break
        else:
            return min(operations, key=lambda each: each.workspace)
        device.zero(memory.address, total)
        arguments = memory.address + total, *[memory.address + offset for offset in offsets], device.stream.ptr

        def duration(operation: Operation) -> float:
            operation.run(*arguments)
            return device.duration(lambda: [operation.run(*arguments) for _ in range(TIMED_RUNS)])

        return min([each for each in operations if each.workspace <= room], key=duration)


def front_end() -> Any:
    for name in ("cudart", "cudnn"):  # it looks for them among those that are loaded
        libraries.open_library(name)
    try:
        return importlib.import_module("cudnn")
    except ImportError:
        raise libraries.MissingLibraryError(f"GPU: nvidia-cudnn-frontend is not installed; {INSTALL}.") from None


@functools.cache
def cudnn_of(device: Device) -> Cudnn | None:
    try:
        return Cudnn(device)
    except libraries.MissingLibraryError as error:
        message = f"{error} Until then, convolutions and attention run without cuDNN, and much slower."
        warnings.warn(message, SlowPathWarning, stacklevel=2)
        return None


def warn_of_refusal(work: str, reason: object) -> None:
    message = f"cuDNN refuses {work}, so that runs without it, and much slower. The reason: {reason}"
    warnings.warn(message, SlowPathWarning, stacklevel=2)
