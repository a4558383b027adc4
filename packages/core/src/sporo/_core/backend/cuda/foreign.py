"""Plans for code from outside the engine."""

from __future__ import annotations

import ctypes
from typing import Any

from sporo._core.backend.cpu.foreign import plan_foreign
from sporo._core.backend.cuda.kernel import Function, Kernel, plans_on_gpu
from sporo._core.backend.layouts import in_c_order
from sporo._core.backend.plans import Plan, host_plan
from sporo._core.base.settings import settings
from sporo._core.primitives.host import CudaStep, ForeignStep, PythonStep
from sporo._core.tensor.device_buffer import resident
from sporo._core.tensor.spec import Spec

_OPERATOR = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int, *[ctypes.c_void_p] * 6)


def on_the_host(outputs: Any, run: Any) -> Plan:
    """A step that takes its operands to the CPU, and brings its results back."""
    device = settings.gpu

    def with_copies(*buffers: Any) -> Any:
        results = run(*[resident(buffer, None) for buffer in buffers])
        uploaded = tuple(map(device.upload, results if type(results) is tuple else (results,)))
        return uploaded if type(outputs) is tuple else uploaded[0]

    return Plan(outputs, with_copies)


@plans_on_gpu(PythonStep)
def plan_python(step: PythonStep, *inputs: Spec) -> Plan:
    return on_the_host(step.outputs, host_plan(step, inputs, step.outputs).run)


@plans_on_gpu(ForeignStep, in_c_order)
def plan_compiled_function(step: ForeignStep, *inputs: Spec) -> Plan:
    """A function in a library with GPU code gets device pointers and the stream. It may wait, so it is not captured."""
    if not step.is_for_gpu:
        return on_the_host(step.outputs, plan_foreign(step, *inputs))
    device, specs = settings.gpu, (*inputs, *step.outputs)
    ranks = (ctypes.c_int * len(specs))(*[spec.ndim for spec in specs])
    shapes = [(ctypes.c_int64 * spec.ndim)(*spec.shape) for spec in specs]
    names = (ctypes.c_char_p * len(specs))(*[spec.dtype._name.encode() for spec in specs])

    def pointers(addresses: list[int]) -> Any:
        return (ctypes.c_void_p * len(addresses))(*addresses)

    def run(*buffers: Any) -> Any:
        results = tuple([device.memory.allocate(spec.nbytes) for spec in step.outputs])
        data, sizes = (
            pointers([each.address for each in buffers + results]),
            pointers(list(map(ctypes.addressof, shapes))),
        )
        if status := _OPERATOR(step.address)(len(specs), data, ranks, sizes, names, device.stream.ptr, None):
            raise RuntimeError(f"{step.label}: the function returned {status}.")
        return results

    return Plan(step.outputs, run, stays_on_gpu=True)


@plans_on_gpu(CudaStep, in_c_order)
def plan_cuda_source(step: CudaStep, *inputs: Spec) -> Kernel:
    from cuda import pathfinder

    headers = pathfinder.find_nvidia_header_directory("cudart")  # for cuda_fp16.h
    function, count = (
        Function(step.label, step.source, step.path, (f"-I{headers}",) * bool(headers)),
        step.outputs[0].size,
    )
    return Kernel(lambda site, *given: function.on_threads(count, *given, count))
