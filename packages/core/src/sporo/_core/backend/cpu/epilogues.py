"""Which kernels can finish their results, and with which steps."""

from __future__ import annotations

from typing import NamedTuple

from sporo._core.backend.cpu.arithmetic import plan_matmul
from sporo._core.backend.cpu.convolution import plan_conv, plan_conv_input_grad
from sporo._core.backend.cpu.normalization import plan_normalize
from sporo._core.backend.cpu.operands import Planner
from sporo._core.backend.plans import Plan, plans, unchanged
from sporo._core.primitives.conv import Conv, ConvInputGrad
from sporo._core.primitives.finished import Epilogue, Finished
from sporo._core.primitives.matmul import MatMul
from sporo._core.primitives.normalize import BatchNorm, FixedBatchNorm, GroupNorm
from sporo._core.tensor.spec import Spec
from sporo._native import Kernel


class Head(NamedTuple):
    planner: Planner
    steps: tuple[str, ...]
    channel_axis: int = 1


HEADS: dict[type, Head] = {
    Conv: Head(plan_conv, Epilogue._fields),
    ConvInputGrad: Head(plan_conv_input_grad, Epilogue._fields),
    MatMul: Head(plan_matmul, ("bias", "residual", "activation"), -1),
    **dict.fromkeys([BatchNorm, GroupNorm, FixedBatchNorm], Head(plan_normalize, ("residual", "activation"))),
}


@plans(Finished, unchanged)
def plan_finished(finished: Finished, *operands: Spec) -> Kernel | Plan | None:
    planner = HEADS[type(finished.head)].planner
    return planner(finished.head, *finished.head_operands(operands), epilogue=finished.epilogue)
