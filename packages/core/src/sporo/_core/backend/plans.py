"""Choosing how a primitive runs on given Specs. PyNative and Programs share the result."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from sporo._core.base import check
from sporo._core.base.settings import settings
from sporo._core.base.symbolic.numbers import Symbols, plain
from sporo._core.base.symbolic.shortcuts import when_large
from sporo._core.dispatch.bind import operand_of
from sporo._core.dispatch.fusing import Fusing
from sporo._core.dispatch.layers import outside_layers
from sporo._core.dispatch.primitive import Primitive
from sporo._core.dispatch.resizing import Resizing
from sporo._core.primitives.elementwise import Convert
from sporo._core.primitives.move import Move
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Box, spec_of
from sporo._core.tensor.limits import Limits
from sporo._core.tensor.spec import Spec
from sporo._core.tensor.value import Array, Value, as_array
from sporo._native import Buffer, Kernel

Specs = tuple[Spec, ...]
Planner = TypeVar("Planner", bound="Callable[..., Kernel | Plan | None]")
MAX_PLANS = 512  # for one primitive
RUNS_BEFORE_COMPILING = 50  # of an expansion, whose Python has by then taken about as long as compiling will
LARGE = 2**12  # bytes of operands, which halve those runs on a GPU


@dataclasses.dataclass(slots=True)
class Plan:
    """An alias, a kernel, an expansion into other primitives, or else a step of Python that runs the reference."""

    outputs: Any  # a Spec, or a tuple of them
    run: Callable[..., Any]  # input buffers -> a new buffer, or a tuple of them
    kernel: Any = None  # the C++ engine's, or the CUDA back end's
    expansion: Callable[..., Any] | None = None  # tensors -> tensors
    into: Callable[..., None] | None = None  # of a step with no kernel that cannot fail: inputs, then outputs to fill
    fill: Callable[..., None] | None = None  # the same for a host step, which can
    in_steps: Callable[..., Any] | None = None  # of a kernel that is made of others: runs them so that each is timed
    stays_on_gpu: bool = False  # of a step with no kernel
    decomposes: bool = False  # whether the expansion is the primitive's own decomposition

    @property
    def is_host_step(self) -> bool:
        return self.kernel is None and not self.stays_on_gpu

    @property
    def can_fail(self) -> bool:
        return self.into is None if self.kernel is None else self.kernel.can_fail


def widened(primitive: Primitive, *specs: Spec) -> Sequence[Spec]:
    return [spec.as_type(dtypes.float32) if spec.dtype in dtypes.HALVES else spec for spec in specs]


def unchanged(primitive: Primitive, *specs: Spec) -> Sequence[Spec]:
    return specs


class Rule(NamedTuple):
    operands: Callable[..., Sequence[Spec]]
    planner: Callable[..., Kernel | Plan | None] = lambda *_: None


_RULES: dict[tuple[str, type], Rule] = {}
_PLANNED: weakref.WeakSet[Primitive] = weakref.WeakSet()


def plans(
    kind: type[Primitive], operands: Callable[..., Sequence[Spec]] = widened, back_end: str = "CPU"
) -> Callable[[Planner], Planner]:
    """Register a function (primitive, *specs) -> a Kernel or a whole Plan, or None where it has none.

    `operands` says which Specs it wants. Others are converted first, and the result is converted back.
    """

    def register(planner: Planner) -> Planner:
        _RULES[back_end, kind] = Rule(operands, planner)
        return planner

    return register


def plan_for(primitive: Primitive, specs: Specs) -> Plan:
    plan: Plan | None = primitive.plans.get(specs)
    if plan is None:
        plan = _new_plan(*Resizing(plain)((primitive, specs))) if Symbols.with_sizes else _new_plan(primitive, specs)
        if limits := primitive.number_limits(*specs):
            plan = dataclasses.replace(plan, run=functools.partial(_run_if_numbers_fit, plan.run, limits))
        if len(primitive.plans) >= MAX_PLANS:
            primitive.plans.clear()
        primitive.plans[specs] = plan
        _PLANNED.add(primitive)
    return plan


def _run_if_numbers_fit(run: Callable[..., Any], limits: dict[int, Limits], *buffers: Any) -> Any:
    for position, each in limits.items():
        if not each.below < buffers[position].real < each.above:
            each.require(buffers[position])
    return run(*buffers)


def forget_plans() -> None:
    """Plan everything again, after a change to a setting that planners read."""
    _remembered_infer.cache_clear()
    while _PLANNED:
        _PLANNED.pop().plans.clear()


def infer(primitive: Primitive, specs: Specs) -> Any:
    return (_remembered_infer if primitive.is_shared else _infer)(primitive, specs)


def _infer(primitive: Primitive, specs: Specs) -> Any:
    if any(spec.dtype is dtypes.string for spec in specs):
        raise check.error(TypeError, "a tensor of strings can only be indexed and read; use asnumpy() for the rest.")
    outputs = primitive.infer(*[spec.on(None) for spec in specs])
    placed = (*specs, outputs) if type(primitive) is Convert and outputs.device else specs
    if type(primitive) is Move or not any(spec.device for spec in placed):
        return outputs
    device = _common_device(placed)
    if device not in ("CPU", settings.target) and not primitive.is_alias:
        problem = f"the tensor is on {device}, but ops run on {settings.target}"
        raise check.error(ValueError, f"{problem}; bring it back with move_to, or choose its device with set_device.")
    return _each(lambda _, spec: spec.on(None if device == settings.target else device), outputs, outputs)


def _common_device(specs: Specs) -> str:
    first, *others = dict.fromkeys([spec.device or settings.target for spec in specs if not spec.weak])
    if others:
        advice = f"ops run on {settings.target}, so bring them all there with move_to({settings.target!r})"
        raise check.error(ValueError, f"the operands are on {first} and {others[0]}; {advice}.")
    return first


_remembered_infer = functools.lru_cache(maxsize=8192)(_infer)  # a deep network repeats a few shapes


def _gpu_for(primitive: Primitive, specs: Specs) -> Any:
    """None where it runs on the CPU."""
    if settings.gpu is None:
        return None
    outputs = infer(primitive, specs)
    is_parked = any(spec.device == "CPU" for spec in (*specs, *(outputs if type(outputs) is tuple else [outputs])))
    return None if is_parked else settings.gpu


def rule_for(primitive: Primitive, specs: Specs) -> Rule:
    rule = _RULES.get(("CPU" if _gpu_for(primitive, specs) is None else "GPU", type(primitive)))
    return rule or Rule(unchanged if primitive.is_alias else widened)


def conversion_plan(primitive: Primitive, specs: Specs) -> Plan | None:
    """The plan that first converts the operands, unless they are as the back end wants them."""
    given = tuple([spec.on(None) for spec in specs])
    wanted = tuple(rule_for(primitive, specs).operands(primitive, *given))
    if wanted == given:
        return None
    return expansion_plan(lambda *inputs: primitive(*map(_converted, inputs, wanted)), specs, infer(primitive, specs))


def _new_plan(primitive: Primitive, specs: Specs) -> Plan:
    outputs = infer(primitive, specs)
    if converting := conversion_plan(primitive, specs):
        return converting
    if primitive.is_alias:
        return Plan(outputs, (lambda *buffers: buffers) if type(outputs) is tuple else lambda buffer, *_: buffer)
    kernel = rule_for(primitive, specs).planner(primitive, *[spec.on(None) for spec in specs])
    if isinstance(kernel, Plan):
        return kernel
    if kernel is not None:
        is_lone_tuple = type(outputs) is tuple and len(outputs) == 1
        return Plan(outputs, (lambda *buffers: (kernel(*buffers),)) if is_lone_tuple else kernel, kernel)
    if hasattr(primitive, "reference"):
        gpu = _gpu_for(primitive, specs)
        return (host_plan if gpu is None else gpu.reference_plan)(primitive, specs, outputs)
    plan = expansion_plan(primitive.decompose, specs, outputs)
    plan.decomposes = True
    return plan


def _converted(operand: Any, spec: Spec) -> Any:
    is_ready = spec.weak or (isinstance(operand, Box) and spec_of(operand).on(spec.device) is spec)
    return operand if is_ready else Convert(spec)(operand)


def _each(function: Callable[[Any, Spec], Any], results: Any, outputs: Any) -> Any:
    return tuple(map(function, results, outputs)) if type(outputs) is tuple else function(results, outputs)


def expansion_plan(function: Callable[..., Any], specs: Specs, outputs: Any) -> Plan:
    """The plan that runs a function of tensors, and converts its results to the outputs' Specs."""

    def expand(*inputs: Any) -> Any:
        return _each(_converted, function(*inputs), outputs)

    def run(*buffers: Any) -> Any:
        with outside_layers():
            results = expand(*map(operand_of, map(Value, specs, buffers)))
        return _each(lambda tensor, _: tensor._value.buffer, results, outputs)

    def run_until_compiled(*buffers: Any) -> Any:
        if next(runs) == due and (kernel := Fusing.as_kernel(expand, specs)):
            plan.run, plan.in_steps = kernel, run
        return run(*buffers)

    # On a GPU each step costs a launch and a trip through memory, so large operands are worth compiling for at once.
    due = RUNS_BEFORE_COMPILING if settings.gpu is None else RUNS_BEFORE_COMPILING * LARGE // (LARGE + _nbytes(specs))
    runs, plan = itertools.count(), Plan(outputs, run_until_compiled, expansion=expand)
    return plan


def _nbytes(specs: Specs) -> int:
    return sum([when_large(spec.nbytes) for spec in specs])


def host_plan(primitive: Primitive, specs: Specs, outputs: Any) -> Plan:
    count, has_many = len(specs), type(outputs) is tuple

    @np.errstate(all="ignore")
    def compute(*arrays: Array) -> None:
        results = primitive.reference(np, *arrays[:count])
        for out, result in zip(arrays[count:], results if has_many else (results,), strict=False):
            np.copyto(out, result, "unsafe")

    return plan_on_arrays(compute, specs, outputs)


def plan_on_arrays(compute: Callable[..., None], specs: Specs, outputs: Any) -> Plan:
    """The host step that calls a function with NumPy's views of the inputs, and then of the outputs to fill."""
    has_many = type(outputs) is tuple
    every = (*specs, *outputs) if has_many else (*specs, outputs)
    sizes = [spec.nbytes for spec in every[len(specs) :]]

    def fill(*buffers: Any) -> None:
        compute(*map(as_array, every, buffers))

    def run(*buffers: Any) -> Any:
        results = tuple(map(Buffer, sizes))
        fill(*buffers, *results)
        return results if has_many else results[0]

    return Plan(outputs, run, fill=fill)
