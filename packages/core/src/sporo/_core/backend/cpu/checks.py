"""The plan for a check of values, which stays in a Program."""

from __future__ import annotations

from sporo._core.backend.cpu.native import kernels
from sporo._core.backend.plans import plans
from sporo._core.primitives.host import Require
from sporo._core.tensor.spec import Spec
from sporo._native import Kernel


@plans(Require)
def plan_require(require: Require, condition: Spec) -> Kernel:
    return kernels.require(condition.size, require.message)
