"""Choosing how a primitive runs on given Specs. PyNative and Programs share the result."""

from __future__ import annotations

import dataclasses
import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from sporo._core.base import check
from sporo._core.dispatch.bind import operand_of
from sporo._core.dispatch.layers import outside_layers
from sporo._core.dispatch.primitive import Primitive
from sporo._core.primitives.elementwise import Convert
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Box, spec_of
from sporo._core.tensor.spec import Spec
from sporo._core.tensor.value import Value, as_array, store
from sporo._native import Kernel

Specs = tuple[Spec, ...]
Planner = TypeVar("Planner", bound="Callable[..., Kernel | Plan | None]")
MAX_PLANS = 512  # for one primitive


@dataclasses.dataclass(slots=True)
class Plan:
    """An alias, a kernel, an expansion into other primitives, or else a host step that runs the reference."""

    outputs: Any  # a Spec, or a tuple of them
    run: Callable[..., Any]  # input buffers -> a new buffer, or a tuple of them
    kernel: Kernel | None = None
    expansion: Callable[..., Any] | None = None  # tensors -> tensors

    @property
    def can_fail(self) -> bool:
        return self.kernel is None or self.kernel.can_fail


def widened(primitive: Primitive, *specs: Spec) -> Sequence[Spec]:
    return [spec.as_type(dtypes.float32) if spec.dtype in dtypes.HALVES else spec for spec in specs]


def unchanged(primitive: Primitive, *specs: Spec) -> Sequence[Spec]:
    return specs


_RULES: dict[type, tuple[Callable[..., Sequence[Spec]], Callable[..., Kernel | Plan | None]]] = {}
_PLANNED: weakref.WeakSet[Primitive] = weakref.WeakSet()


def plans(kind: type[Primitive], operands: Callable[..., Sequence[Spec]] = widened) -> Callable[[Planner], Planner]:
    """Register a function (primitive, *specs) -> a Kernel or a whole Plan, or None where it has none.

    `operands` says which Specs it wants. Others are converted first, and the result is converted back.
    """

    def register(planner: Planner) -> Planner:
        _RULES[kind] = operands, planner
        return planner

    return register


def plan_for(primitive: Primitive, specs: Specs) -> Plan:
    plan: Plan | None = primitive.plans.get(specs)
    if plan is None:
        plan = _new_plan(primitive, specs)
        if len(primitive.plans) >= MAX_PLANS:
            primitive.plans.clear()
        primitive.plans[specs] = plan
        _PLANNED.add(primitive)
    return plan


def forget_plans() -> None:
    """Plan everything again, after a change to a setting that planners read."""
    while _PLANNED:
        _PLANNED.pop().plans.clear()


def infer(primitive: Primitive, specs: Specs) -> Any:
    return (_remembered_infer if primitive.is_shared else _infer)(primitive, specs)


def _infer(primitive: Primitive, specs: Specs) -> Any:
    if any(spec.dtype is dtypes.string for spec in specs):
        raise check.error(TypeError, "a tensor of strings can only be indexed and read; use asnumpy() for the rest.")
    return primitive.infer(*specs)


_remembered_infer = functools.lru_cache(maxsize=8192)(_infer)  # a deep network repeats a few shapes


def _new_plan(primitive: Primitive, specs: Specs) -> Plan:
    outputs = infer(primitive, specs)
    operands, planner = _RULES.get(type(primitive), (unchanged if primitive.is_alias else widened, lambda *_: None))
    wanted = tuple(operands(primitive, *specs))
    if wanted != specs:
        return _expansion(lambda *inputs: primitive(*map(_converted, inputs, wanted)), specs, outputs)
    if primitive.is_alias:
        return Plan(outputs, lambda *buffers: buffers[: len(outputs)] if type(outputs) is tuple else buffers[0])
    kernel = planner(primitive, *specs)
    if isinstance(kernel, Plan):
        return kernel
    if kernel is not None:
        is_lone_tuple = type(outputs) is tuple and len(outputs) == 1
        return Plan(outputs, (lambda *buffers: (kernel(*buffers),)) if is_lone_tuple else kernel, kernel)
    if hasattr(primitive, "reference"):
        return host_plan(primitive, specs, outputs)
    return _expansion(primitive.decompose, specs, outputs)


def _converted(operand: Any, spec: Spec) -> Any:
    return operand if spec.weak or (isinstance(operand, Box) and spec_of(operand) is spec) else Convert(spec)(operand)


def _each(function: Callable[[Any, Spec], Any], results: Any, outputs: Any) -> Any:
    return tuple(map(function, results, outputs)) if type(outputs) is tuple else function(results, outputs)


def _expansion(function: Callable[..., Any], specs: Specs, outputs: Any) -> Plan:
    def expand(*inputs: Any) -> Any:
        return _each(_converted, function(*inputs), outputs)

    def run(*buffers: Any) -> Any:
        with outside_layers():
            results = expand(*map(operand_of, map(Value, specs, buffers)))
        return _each(lambda tensor, _: tensor._value.buffer, results, outputs)

    return Plan(outputs, run, expansion=expand)


def host_plan(primitive: Primitive, specs: Specs, outputs: Any) -> Plan:
    def run(*buffers: Any) -> Any:
        with np.errstate(all="ignore"), outside_layers():
            results = primitive.reference(np, *map(as_array, specs, buffers))
            return _each(lambda array, spec: store(spec, array), results, outputs)

    return Plan(outputs, run)
