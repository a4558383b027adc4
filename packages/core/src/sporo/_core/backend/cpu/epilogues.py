"""Which kernels can finish their results, and with which steps."""

from __future__ import annotations

from typing import Any, NamedTuple

from sporo._core.backend.cpu.arithmetic import plan_matmul
from sporo._core.backend.cpu.convolution import plan_conv, plan_conv_input_grad
from sporo._core.backend.cpu.normalization import plan_normalize
from sporo._core.backend.cpu.operands import Planner
from sporo._core.backend.plans import Plan, plans, unchanged
from sporo._core.primitives.conv import Conv, ConvInputGrad
from sporo._core.primitives.finished import Epilogue, Finished, Followed, SummingMatMul
from sporo._core.primitives.matmul import MatMul, matmul
from sporo._core.primitives.normalize import BatchNorm, FixedBatchNorm, GroupNorm, RowNorm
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
def plan_finished(finished: Finished, *operands: Spec, **extras: Any) -> Kernel | Plan | None:
    planner = HEADS[type(finished.head)].planner
    return planner(finished.head, *finished.head_operands(operands), epilogue=finished.epilogue, **extras)


@plans(Followed, unchanged)
def plan_followed(followed: Followed, *operands: Spec) -> Kernel | Plan | None:
    product, sequel = followed.product, followed.sequel
    if isinstance(sequel, RowNorm):
        step = "layer_norm" if sequel.centres else "rms_norm", followed.keeps_result, sequel.eps
    else:
        step = sequel.name, followed.keeps_result, 0.0
    planner: Planner = plan_finished if isinstance(product, Finished) else plan_matmul
    return planner(product, *followed.product_operands(operands), sequel=step)


@plans(SummingMatMul, unchanged)
def plan_summing_product(_: SummingMatMul, a: Spec, b: Spec) -> Kernel | Plan | None:
    return plan_matmul(matmul, a, b, sums_rows=True)
