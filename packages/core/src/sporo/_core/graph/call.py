"""A graph as a primitive. Under a tape it is one entry, whose forward and backward passes are both Programs."""

from __future__ import annotations

import functools
import string
import threading
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from sporo._core.autodiff.entries import as_tuple
from sporo._core.autodiff.tape import InnerTape, Tape, vjp_of
from sporo._core.backend import EAGER
from sporo._core.backend.plans import Plan, plans, unchanged
from sporo._core.dispatch.bind import read
from sporo._core.dispatch.broadcasts import unbroadcast
from sporo._core.dispatch.layers import active_layers, in_scope, outside_layers, state
from sporo._core.dispatch.primitive import Gradients, Primitive
from sporo._core.dispatch.sites import GRADIENT
from sporo._core.graph.ir import Graph
from sporo._core.graph.passes.dead_code import nodes_for
from sporo._core.graph.passes.idioms.recognition import recognise_idioms
from sporo._core.graph.program import Program
from sporo._core.graph.recorder import Recorder, evaluate
from sporo._core.primitives.elementwise import Convert
from sporo._core.primitives.fused import Fused
from sporo._core.tensor.box import box
from sporo._core.tensor.spec import Spec


class Subgraph(Primitive):
    """A graph as one primitive. With a `label` it is a composed op, which runs as one kernel of that name."""

    graph: Graph
    label: str

    is_shared = False

    @property
    def name(self) -> str:
        return self.label or type(self).__name__

    def results(self, items: Iterable[Any]) -> Any:
        """A tuple, except for a composed op's only result, which is quicker to handle bare."""
        return next(iter(items)) if self.label and len(self.graph.outputs) == 1 else tuple(items)

    def infer(self, *inputs: Spec) -> Any:
        return self.results([var.spec for var in self.graph.outputs])

    def decompose(self, *inputs: Any) -> Any:
        return self.results(map(box, evaluate(self.graph, [read(each) for each in inputs])))

    @functools.cached_property
    def program(self) -> Program:
        return Program(self.graph)

    @functools.cached_property
    def is_one_loop(self) -> bool:
        """Whether it is a loop that cannot fail and reads its inputs as they are, and so may write over one."""
        nodes, steps = self.program.graph.nodes, self.program.steps
        is_loop = len(nodes) == len(steps) == 1 and isinstance(loop := nodes[0].primitive, Fused) and not loop.parts
        return is_loop and type(self) is Subgraph and not steps[0][1].can_fail


class Backward(NamedTuple):
    run: Subgraph
    operands: list[int]  # their positions among the inputs, the outputs and the gradients of the forward pass
    targets: list[int]  # the inputs that its results belong to


class Call(Subgraph):
    """A graph's results, and after them whatever else its backward pass reads. `wanted` marks the tracked inputs."""

    wanted: tuple[bool, ...]

    def __post_init__(self) -> None:
        super().__post_init__()
        self._lock = threading.Lock()
        self._backwards: dict[tuple[Spec | None, ...], Backward] = {}  # by the Specs of the results' gradients
        with outside_layers(), in_scope(""), Recorder() as self._recorder, InnerTape() as self._tape:
            self._inputs = [box(self._recorder.new_input(var.spec)) for var in self.graph.inputs]
            for tensor, is_wanted in zip(self._inputs, self.wanted, strict=True):
                if is_wanted:
                    self._tape.watch(tensor)
            self._results = evaluate(self.graph, [tensor._value for tensor in self._inputs])
        self.graph = forward = self._recorder.graph(self._results)
        self._recorder.inputs, self._recorder.nodes = [], []
        self.flows = [self._tape.key(result) in self._tape.tracked for result in self._results]
        self.is_differentiable = any(self.flows)  # type: ignore[misc]
        self.gives_mere_zeros = any(node.primitive.gives_mere_zeros for node in forward.nodes)  # type: ignore[misc]
        backward = self._backward_graph([result.spec for result in self._results])[0]
        known = {*forward.inputs, *forward.constants, *forward.outputs, *backward.inputs}
        known.update(var for node in backward.nodes for var in node.outputs)
        users = backward.users()
        saved = [var for var in users if var not in known]
        forward.outputs += saved
        # Saved values have no gradients of their own, so a second derivative then starts again from all the inputs.
        self._saves = bool(saved)
        if len(forward.inputs) <= len(string.digits):
            marks = [str(at) for at, var in enumerate(forward.inputs) if saved or var in users]
            marks += ["l" if at else "o" for at, var in enumerate(forward.outputs) if var in users]
            self.reads = "".join(marks)  # type: ignore[misc]

    def _backward_graph(self, specs: Sequence[Spec | None]) -> tuple[Graph, list[int]]:
        """From the gradients of the results to those of the inputs that have one, and the positions of those."""
        with outside_layers(), self._recorder as recorder:
            rows = zip(self._results, specs, self.flows, strict=True)
            given = [(result, box(recorder.new_input(spec)), flows) for result, spec, flows in rows if spec]
            seeds = [
                (value, seed if seed.shape == value.spec.shape else Convert(value.spec)(seed))
                for value, seed, flows in given
                if flows
            ]
            grads = self._tape.gradients(seeds, self._inputs, True)
            graph = recorder.graph([read(grad) for grad in grads if grad is not None])
        recorder.inputs, recorder.nodes = [], []
        results = set(self.graph.outputs[: len(self._results)])
        remade = [
            node for node in self.graph.nodes if self._remakes(node.primitive) and results.isdisjoint(node.outputs)
        ]
        graph.nodes = nodes_for(remade + graph.nodes, graph.outputs)
        return graph, [at for at, grad in enumerate(grads) if grad is not None]

    def _remakes(self, primitive: Primitive) -> bool:
        """To save an alias would copy it. A composed op also makes cheap values again, inside its backward loops."""
        return primitive.is_alias or (primitive.is_cheap and bool(self.label))

    def _backward(self, specs: tuple[Spec | None, ...]) -> Backward:
        with self._lock:
            graph, targets = self._backward_graph(specs)
        offered, users = [*self.graph.inputs, *self.graph.outputs, *graph.inputs], graph.users()
        operands = sorted({var: at for at, var in enumerate(offered) if var in users}.values())
        graph.inputs = [offered[at] for at in operands]
        return Backward(Subgraph(graph, self.label and f"{self.label}_grad"), operands, targets)

    def vjp(self, grad: Any, out: Any, *inputs: Any) -> Gradients:
        specs: tuple[Spec | None, ...] = ()
        offered, is_tuple = [*inputs], type(grad) is tuple
        if is_tuple:
            grad = grad[: len(self._results)]
        offered += out if is_tuple else (out,)
        for each in grad if is_tuple else (grad,):
            if each is not None:
                offered.append(unbroadcast(each) if self.label else each)
            specs += (None if each is None else offered[-1]._value.spec,)
        layer = state.layer
        is_seen = layer is not EAGER and (
            not all(map(is_paused, active_layers())) or any(layer.tracks(read(each)) for each in offered)
        )  # something records this pass, step by step
        if is_seen and self._saves:
            return vjp_of(self.decompose, grad, inputs, self.wanted)
        run, operands, targets = self._backwards.get(specs) or self._backwards.setdefault(specs, self._backward(specs))
        backward, given = run.decompose if is_seen else run, map(offered.__getitem__, operands)
        if self.label:
            results = backward(*given)
        else:
            with in_scope(state.scope.removesuffix(GRADIENT)):  # its nodes say so themselves
                results = backward(*given)
        grads: list[Any] = [None] * len(inputs)
        for at, result in enumerate(as_tuple(results)):
            grads[targets[at]] = result
        return tuple(grads)


def call_of(graph: Graph, wanted: tuple[bool, ...]) -> Call:
    """For the graph of a compiled function, whose idioms get their kernels in both passes."""
    pure = Graph(graph.inputs, graph.constants, graph.nodes, graph.results(), {})
    return Call(recognise_idioms(pure, wanted), "", wanted)


def is_paused(layer: Any) -> bool:
    return isinstance(layer, Tape) and layer.is_paused


@plans(Subgraph, unchanged)
@plans(Subgraph, unchanged, "GPU")
@plans(Call, unchanged)
@plans(Call, unchanged, "GPU")
def plan_subgraph(subgraph: Subgraph, *specs: Spec) -> Plan:
    program = Program(subgraph.graph) if subgraph.label else None  # otherwise a Program may only want the expansion

    def run(*buffers: Any) -> Any:
        return subgraph.results((program or subgraph.program).run(list(buffers)))

    if program and (kernel := program.as_kernel()):
        return Plan(subgraph.infer(), kernel, kernel, in_steps=run)
    return Plan(subgraph.infer(), run, expansion=subgraph.decompose)
