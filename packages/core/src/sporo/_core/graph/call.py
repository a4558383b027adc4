"""A compiled function under a tape: one entry, whose forward and backward passes are both Programs."""

from __future__ import annotations

import functools
import threading
from typing import Any

from sporo._core.autodiff.tape import GRADIENT, Tape, vjp_of
from sporo._core.backend.plans import Plan, plans, unchanged
from sporo._core.dispatch.bind import read
from sporo._core.dispatch.layers import active_layers, in_scope, outside_layers, state
from sporo._core.dispatch.primitive import Gradients, Primitive
from sporo._core.graph.ir import Graph
from sporo._core.graph.passes.dead_code import nodes_for
from sporo._core.graph.program import Program
from sporo._core.graph.recorder import Recorder, evaluate
from sporo._core.primitives.elementwise import conform
from sporo._core.tensor.box import Tensor, box
from sporo._core.tensor.spec import Spec
from sporo._core.tensor.value import Value


class Call(Primitive):
    """A graph's results, and after them whatever else its backward pass reads. `wanted` marks the tracked inputs."""

    graph: Graph
    wanted: tuple[bool, ...]

    is_shared = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._lock = threading.Lock()
        self._backward_programs: dict[tuple[bool, ...], tuple[Program, list[Spec | None]]] = {}
        with outside_layers(), in_scope(""), Recorder() as self._recorder, Tape() as self._tape:
            self._inputs = [box(self._recorder.new_input(var.spec)) for var in self.graph.inputs]
            for tensor, is_wanted in zip(self._inputs, self.wanted, strict=True):
                if is_wanted:
                    self._tape.watch(tensor)
            self._results = evaluate(self.graph, [tensor._value for tensor in self._inputs])
        self.forward = self._recorder.graph(self._results)
        self._recorder.inputs, self._recorder.nodes = [], []
        self.flows = tuple([self._tape.key(result) in self._tape.tracked for result in self._results])
        backward = self._backward_graph(self.flows)[0]
        known = {*self.forward.inputs, *self.forward.constants, *self.forward.outputs, *backward.inputs}
        known.update(var for node in backward.nodes for var in node.outputs)
        self.forward.outputs += [var for var in backward.users() if var not in known]

    def _backward_graph(self, used: tuple[bool, ...]) -> tuple[Graph, list[Spec | None]]:
        """From the gradients of the used results to those of the inputs that have one, and the Specs of those."""
        with outside_layers(), self._recorder as recorder:
            pairs = zip(self._results, used, strict=True)
            seeds = [(result, box(recorder.new_input(result.spec))) for result, is_used in pairs if is_used]
            grads = self._tape.gradients(seeds, self._inputs, keep=True)
            graph = recorder.graph([read(grad) for grad in grads if grad is not None])
        recorder.inputs, recorder.nodes = [], []
        # An alias costs nothing to make again, whereas saving it would copy it.
        results = set(self.forward.outputs)
        aliases = [node for node in self.forward.nodes if node.primitive.is_alias and results.isdisjoint(node.outputs)]
        graph.nodes = nodes_for(aliases + graph.nodes, graph.outputs)
        return graph, [None if grad is None else grad._value.spec for grad in grads]

    def infer(self, *inputs: Spec) -> tuple[Spec, ...]:
        return tuple([var.spec for var in self.forward.outputs])

    def decompose(self, *inputs: Any) -> tuple[Tensor, ...]:
        return tuple(map(box, evaluate(self.forward, [read(each) for each in inputs])))

    def vjp(self, grads: tuple[Tensor | None, ...], outs: tuple[Tensor, ...], *inputs: Any) -> Gradients:
        if state.layer.tracks(outs[0]._value) or any(not is_paused(layer) for layer in active_layers()):
            return vjp_of(self.decompose, grads, inputs, self.wanted)  # something records this pass, step by step
        used = tuple([grad is not None and flows for grad, flows in zip(grads, self.flows, strict=False)])
        with self._lock:
            if used not in self._backward_programs:
                graph, specs = self._backward_graph(used)
                graph.inputs = [*self.forward.inputs, *self.forward.outputs, *graph.inputs]
                self._backward_programs[used] = Program(graph), specs
        program, specs = self._backward_programs[used]
        seeds = [conform(g, out._value.spec) for g, out, use in zip(grads, outs, used, strict=False) if use]  # type: ignore[arg-type]
        with in_scope(state.scope.removesuffix(GRADIENT)):  # its nodes say so themselves
            buffers = iter(program.run([read(each).buffer for each in (*inputs, *outs, *seeds)]))
        return tuple([None if spec is None else box(Value(spec, next(buffers))) for spec in specs])

    @functools.cached_property
    def program(self) -> Program:
        return Program(self.forward)


def is_paused(layer: Any) -> bool:
    return isinstance(layer, Tape) and layer.is_paused


@plans(Call, unchanged)
@plans(Call, unchanged, "GPU")
def plan_call(call: Call, *specs: Spec) -> Plan:
    return Plan(call.infer(), lambda *buffers: tuple(call.program.run(list(buffers))), expansion=call.decompose)
