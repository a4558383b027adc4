"""From a .mindir file to a LoadedGraph."""

from __future__ import annotations

import functools
import graphlib
import inspect
from pathlib import Path

from sporo._core.extension import dtypes
from sporo._io.exchange.interpreter import Function, LoadedGraph
from sporo._io.exchange.model import CONSTANT, Model, Step
from sporo._io.files import FormatError
from sporo._io.mindir import layers, operators, stored
from sporo._io.mindir.reading import FUNCTION, read_mindir
from sporo._io.mindir.writing import CALL

# Each takes a node's inputs by position, and by name the attributes that it lists. MindSpore has been moving settings
# from attributes to inputs, so one function serves both. The other attributes are notes of MindSpore's compiler.
OPERATORS = operators.OPERATORS | layers.OPERATORS | stored.OPERATORS


@functools.cache
def _signature(operator: str) -> inspect.Signature:
    return inspect.signature(OPERATORS[operator])


def _problem(step: Step) -> str | None:
    """Why sporo cannot run a step. If it can, the step keeps the attributes that its operator takes."""
    if step.operator not in OPERATORS or (step.operator == FUNCTION and not step.bodies()):
        return step.operator
    layout = step.attributes.get("format", step.attributes.get("data_format"))
    if isinstance(layout, str) and layout in ("NHWC", "NDHWC"):
        return f"{step.operator} in {layout}"
    signature = _signature(step.operator)
    try:
        given = signature.bind_partial(*step.inputs).arguments
        wanted = signature.parameters.keys() - given.keys()
        step.attributes = {name: value for name, value in step.attributes.items() if name in wanted}
        signature.bind(*step.inputs, **step.attributes)
    except TypeError as error:
        return f"{step.operator} ({error})"
    return None


def import_mindir(path: Path) -> LoadedGraph:
    model, is_ours = read_mindir(path)
    steps = list(model.body.all_steps())
    problems = sorted({problem for step in steps if step.operator != CONSTANT and (problem := _problem(step))})
    function = Function(str(path), model.body, __name__, model.weights)
    _check_calls_end(model)
    if problems:
        raise FormatError(f"it needs operators that sporo lacks: {', '.join(problems)}")
    whole = {name for name, array in model.weights.items() if not dtypes.as_dtype(array.dtype).is_floating_point}
    return LoadedGraph(function, model.weights, whole | (model.frozen if is_ours else _statistics(model, steps)))


def _check_calls_end(model: Model) -> None:
    """A loop goes through a Switch. Functions that call one another without one would never return."""
    callees = {}
    for body in model.body.nested():
        functions = {step.outputs[0]: each for step in body.steps for each in step.bodies()}
        callees[body] = [functions[n] for s in body.steps if s.operator == CALL for n in s.inputs[:1] if n in functions]
    try:
        graphlib.TopologicalSorter(callees).prepare()
    except graphlib.CycleError:
        raise FormatError("one of its functions calls itself without end") from None


def _statistics(model: Model, steps: list[Step]) -> set[str]:
    """MindSpore's files do not say which weights are trained. A batch norm's running statistics are not."""
    names = {name for step in steps if step.operator == "BatchNorm" for name in step.inputs[3:5]}
    for step in reversed(steps):
        if step.operator == "Load" and step.outputs[0] in names:
            names.update(step.inputs)
    return names | {name for name in model.weights if name.endswith(("moving_mean", "moving_variance"))}
