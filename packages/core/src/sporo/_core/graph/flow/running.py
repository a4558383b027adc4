"""Running branches and loops. Each is a host step that calls the Programs of its graphs, which are made at first use.

A loop's Program changes the carried values in place, and reads and writes the rows of stacks where they lie.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from sporo._core.backend.plans import Plan, plans
from sporo._core.base.settings import settings
from sporo._core.dispatch.bind import operand_of, read
from sporo._core.dispatch.layers import in_scope, outside_layers
from sporo._core.graph.flow.gradients import turn_back
from sporo._core.graph.flow.primitives import Cond, Flow, For, While, WhileGradient, giving
from sporo._core.graph.ir import Graph, Var
from sporo._core.graph.program import Program
from sporo._core.graph.recorder import Recorder
from sporo._core.primitives.elementwise import Convert, conform, full
from sporo._core.primitives.gather import Put, Take
from sporo._core.primitives.shape import reshape
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import box
from sporo._core.tensor.device_buffer import DeviceBuffer, copy_into
from sporo._core.tensor.spec import Spec
from sporo._core.tensor.value import Value, as_array
from sporo._native import Buffer

Buffers = list[Any]  # Buffers, DeviceBuffers and Python numbers
Fill = Callable[[Buffers, Buffers], None]  # (inputs, outputs)


def _allocated(spec: Spec) -> Any:
    return Buffer(spec.nbytes) if settings.gpu is None else settings.gpu.memory.allocate(spec.nbytes)


def _copy(target: Any, source: Any) -> Any:
    copy_into(target, source)
    return target


def _holds(flag: Any) -> bool:
    return bool(memoryview(flag.on_host() if type(flag) is DeviceBuffer else flag)[0])


def _zeros(spec: Spec) -> Any:
    return _copy(_allocated(spec), read(Convert(spec)(0)).buffer)


def _runner(graph: Graph, carried: int = 0) -> Callable[[Buffers], Buffers]:
    """What runs a graph whose first outputs replace its first inputs, and gives the other outputs."""
    writes = dict(zip(graph.inputs[:carried], graph.outputs, strict=False))
    program = Program(Graph(graph.inputs, graph.constants, graph.nodes, graph.outputs[carried:], writes), False)
    positions = {var: at for at, var in enumerate(graph.inputs)}
    limits = [
        (positions[node.inputs[at]], each)
        for node in graph.nodes
        for at, each in node.primitive.number_limits(*node.specs).items()
        if node.inputs[at] in positions
    ]

    def checked(buffers: Buffers) -> Buffers:
        for position, each in limits:
            if not each.below < buffers[position] < each.above:
                each.require(buffers[position])
        return program.run(buffers)

    return checked if limits else program.run


def _plans(kind: type[Flow]) -> Callable[[Callable[[Any], Fill]], None]:
    """Register a function that prepares a primitive's first run."""

    def register(prepare: Callable[[Any], Fill]) -> None:
        def planner(primitive: Flow, *specs: Spec) -> Plan:
            outputs, prepared = primitive.infer(*specs), functools.cache(functools.partial(prepare, primitive))

            def fill(*buffers: Any) -> None:
                every = [Buffer.borrow(each) if type(each) is memoryview else each for each in buffers]
                inputs, results = every[: len(specs)], every[len(specs) :]
                with outside_layers(), in_scope(""):
                    prepared()(inputs, results)

            def run(*buffers: Any) -> tuple[Any, ...]:
                results = tuple(map(_allocated, outputs))
                fill(*buffers, *results)
                return results

            return Plan(outputs, run, fill=fill)

        for back_end in ("CPU", "GPU"):
            plans(kind, kind.operand_specs, back_end)(planner)

    return register


@_plans(Cond)
def _cond(cond: Cond) -> Fill:
    runner = functools.cache(_runner)  # a branch that is never taken may not even compile

    def fill(inputs: Buffers, outputs: Buffers) -> None:
        results = runner(cond.if_true if _holds(inputs[0]) else cond.if_false)(inputs[1:])
        for output, result in zip(outputs, results, strict=True):
            _copy(output, result)

    return fill


@_plans(While)
def _while(loop: While) -> Fill:
    runner = functools.cache(functools.partial(_runner, loop.body, loop.carried))

    def fill(inputs: Buffers, outputs: Buffers) -> None:
        buffers = [*map(_copy, outputs, inputs), *inputs[loop.carried :]]
        while _holds(buffers[0]):
            runner()(buffers)

    return fill


def _with_stacks(loop: For) -> Graph:
    """One turn. Its inputs are the loop's results, its operands after the carried ones, and the turn's number."""
    body, end = loop.body, loop.carried + loop.scanned
    with Recorder() as recorder:
        results = [box(recorder.new_input(spec)) for spec in loop.infer()]
        pairs = list(zip(body.inputs, loop.operand_specs(), strict=True))[loop.carried :]
        operands = [box(recorder.new_input(var.spec if var.spec.weak else spec)) for var, spec in pairs]
        position = full((1,), box(recorder.new_input(Spec((), dtypes.int64, weak=True))), dtypes.int64)
        for at, var in enumerate(body.inputs[loop.carried : end]):
            if not var.spec.weak:
                operands[at] = conform(reshape(Take(0)(operands[at], position), var.spec.shape), var.spec)
        given = [read(each).buffer for each in (*results[: loop.carried], *operands)]
        names: dict[Var, Var] = dict(zip(body.inputs, given, strict=True))
        recorder.constants |= body.constants
        recorder.nodes += [node.renamed(names) for node in body.nodes]
        outputs = [box(recorder.abstract(names.get(var, var))) for var in body.outputs]
        for at in range(loop.carried, len(outputs)):
            outputs[at] = Put(0, False)(results[at], position, reshape(outputs[at], (1, *outputs[at].shape)))
        return recorder.graph([read(each) for each in outputs])


@_plans(For)
def _for(loop: For) -> Fill:
    count, specs = len(loop.body.outputs), loop.operand_specs()
    run, turns = _runner(_with_stacks(loop), count), range(loop.count)[:: -1 if loop.is_reversed else 1]
    numbers = [at for at in range(loop.carried, loop.carried + loop.scanned) if loop.body.inputs[at].spec.weak]

    def fill(inputs: Buffers, outputs: Buffers) -> None:
        buffers = [*map(_copy, outputs[: loop.carried], inputs), *outputs[loop.carried :], *inputs[loop.carried :], 0]
        tables = [(at + count - loop.carried, as_array(specs[at], inputs[at]).item) for at in numbers]
        for buffers[-1] in turns:
            for position, number in tables:
                buffers[position] = number(buffers[-1])
            run(buffers)

    return fill


@_plans(WhileGradient)
def _while_gradient(gradient: WhileGradient) -> Fill:
    loop = gradient.forward
    if not isinstance(loop, While):
        return functools.partial(_in_steps, gradient)
    body, carried = loop.body, loop.carried
    back = turn_back(body, carried, 0, gradient.wanted, gradient.given)
    forward = functools.cache(functools.partial(_runner, giving(body, body.outputs + back.saved), carried))
    backward = functools.cache(functools.partial(_runner, back.graph, len(back.graph.outputs)))
    targets = [*back.carried, *back.shared]

    def fill(inputs: Buffers, outputs: Buffers) -> None:
        seeds = dict(zip(gradient.given, inputs[len(body.inputs) :], strict=True))
        buffers = [_copy(_allocated(var.spec), inputs[at]) for at, var in enumerate(body.inputs[:carried])]
        buffers += inputs[carried : len(body.inputs)]
        saved = []
        while _holds(buffers[0]):
            saved.append(forward()(buffers))
        specs = [var.spec for var in back.graph.outputs]
        grads = [
            _copy(_allocated(s), seeds[at]) if at in seeds else _zeros(s) for at, s in zip(targets, specs, strict=True)
        ]
        fixed = [inputs[at] for at in back.fixed]  # type: ignore[index]
        while saved:
            backward()([*grads, *saved.pop(), *fixed])
        for output, at in zip(outputs, gradient.wanted, strict=True):
            grad = box(Value(specs[targets.index(at)], grads[targets.index(at)]))
            _copy(output, read(conform(grad, body.inputs[at].spec)).buffer)

    return fill


def _in_steps(gradient: WhileGradient, inputs: Buffers, outputs: Buffers) -> None:
    """A derivative of higher order, which a tape works out as it does in PyNative."""
    specs = gradient.operand_specs()
    values = [Value(s, x if s.weak else _copy(_allocated(s), x)) for s, x in zip(specs, inputs, strict=True)]
    for output, result in zip(outputs, gradient.in_steps(*map(operand_of, values)), strict=True):
        _copy(output, read(result).buffer)
