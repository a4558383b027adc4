"""From an ONNX Model to a LoadedGraph: finding each node's operator, and telling weights from constants."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

from sporo._core.extension import dtypes
from sporo._io.exchange.interpreter import Function, LoadedGraph
from sporo._io.exchange.model import CONSTANT, Model, Step
from sporo._io.files import FormatError
from sporo._io.onnx import arithmetic, arrangement, layers, resizing, sequences

# Each takes a node's inputs by position and its attributes by name, so one function serves the opsets in which a
# setting moved from one to the other. One that has a parameter `opset` or `output_count` is also given that.
OPERATORS: dict[str, Callable[..., Any]] = {
    **arithmetic.OPERATORS,
    **arrangement.OPERATORS,
    **layers.OPERATORS,
    **resizing.OPERATORS,
    **sequences.OPERATORS,
}
FIRST_OPSET, LAST_OPSET = 7, 29
# The inputs that are settings. Python reads them, so they must be constants for the model to compile.
_SETTINGS = {
    "Clip": (1, 2), "Dropout": (1, 2), "OneHot": (1, 2), "Pad": (1, 2), "Range": (0, 1, 2), "Resize": (1, 2, 3),
    "Upsample": (1,), "Pow": (1,),
}  # fmt: skip


@functools.cache
def _signature(operator: str) -> inspect.Signature:
    return inspect.signature(OPERATORS[operator])


def _problem(step: Step, opset: int) -> str | None:
    """Why sporo cannot run a step. If it can, the step gets the settings that its operator asks for."""
    if step.operator not in OPERATORS:
        return step.operator
    signature = _signature(step.operator)
    extras = {"opset": opset, "output_count": len(step.outputs)}
    for name, value in step.attributes.items():
        if name not in signature.parameters or name in extras or value is NotImplemented:
            return f"{step.operator} with {name}"
    step.attributes |= {name: value for name, value in extras.items() if name in signature.parameters}
    try:
        signature.bind(*step.inputs, **step.attributes)
    except TypeError as error:
        return f"{step.operator} ({error})"
    return None


def import_onnx(path: Path, model: Model, opset: int, is_ours: bool) -> LoadedGraph:
    steps = list(model.body.all_steps())
    if problems := sorted({problem for step in steps if (problem := _problem(step, opset))}):
        raise FormatError(f"it needs operators that sporo lacks: {', '.join(problems)}")
    if not FIRST_OPSET <= opset <= LAST_OPSET:
        raise FormatError(f"it is of opset {opset}, and sporo reads {FIRST_OPSET} to {LAST_OPSET}")
    copied = {step.outputs[0]: step.inputs[0] for step in steps if step.operator == "Identity" and step.outputs}
    if not is_ours:
        _untie(model, copied)
        _separate_constants(model, steps)
    statistics = {name for step in steps if step.operator == "BatchNormalization" for name in step.inputs[3:]}
    return LoadedGraph(
        Function(str(path), model.body, __name__, model.weights), model.weights, model.frozen | statistics
    )


def _untie(model: Model, copied: dict[str, str]) -> None:
    """PyTorch stores equal weights once, and makes the others with Identity. Each must be trained by itself."""
    inner = model.body.own_names() - {port.name for port in model.body.outputs}
    twins = {name: model.weights[old].copy() for name, old in copied.items() if old in model.weights and name in inner}
    model.weights |= twins
    model.body.steps = [step for step in model.body.steps if twins.keys().isdisjoint(step.outputs)]


def _separate_constants(model: Model, steps: list[Step]) -> None:
    """Exporters store both as initializers. A weight is floating, has an axis, and leads to no setting."""
    settings = {step.inputs[n] for step in steps for n in _SETTINGS.get(step.operator, ()) if n < len(step.inputs)}
    for step in reversed(steps):
        if step.operator not in ("Shape", "Size") and not settings.isdisjoint(filter(None, step.outputs)):
            settings.update(step.inputs)
    constants = [
        name
        for name, array in model.weights.items()
        if name in settings or not array.ndim or not dtypes.as_dtype(array.dtype).is_floating_point
    ]
    model.body.steps[:0] = [Step(CONSTANT, [], [name], {"value": model.weights.pop(name)}) for name in constants]
