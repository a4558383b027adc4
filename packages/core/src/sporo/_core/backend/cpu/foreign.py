"""Plans for code from outside the engine."""

from __future__ import annotations

from sporo._core.backend.cpu.native import kernels
from sporo._core.backend.layouts import in_c_order
from sporo._core.backend.plans import plans, unchanged
from sporo._core.primitives.host import CudaStep, ForeignStep, PythonStep
from sporo._core.tensor.spec import Spec
from sporo._native import Kernel


@plans(PythonStep, unchanged)
def plan_python(step: PythonStep, *inputs: Spec) -> None:
    """It runs as a host step, and sees halves as they are."""


@plans(CudaStep, unchanged)
def refuse_gpu_code(step: CudaStep | ForeignStep, *inputs: Spec) -> None:
    raise RuntimeError(f"{step.label}: it is written for a GPU, but would run on the CPU; call set_device('GPU').")


@plans(ForeignStep, in_c_order)
def plan_foreign(step: ForeignStep, *inputs: Spec) -> Kernel:
    if step.is_for_gpu:
        refuse_gpu_code(step)
    specs = (*inputs, *step.outputs)
    return kernels.foreign(step.address, [s.dtype._name for s in specs], [s.shape for s in specs], len(inputs))
