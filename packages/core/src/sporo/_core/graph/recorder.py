"""Writing primitives into a Graph in place of running them, and running a Graph's nodes through the layers again."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

from sporo._core.backend.plans import infer
from sporo._core.base import check
from sporo._core.base.symbolic.numbers import Symbolic
from sporo._core.dispatch.layers import Layer, in_scope, nested_scope, state
from sporo._core.dispatch.primitive import Primitive
from sporo._core.dispatch.resizing import Resizing, resized
from sporo._core.graph.ir import Graph, Node, Origin, Var
from sporo._core.primitives.elementwise import Convert
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Box
from sporo._core.tensor.spec import Spec
from sporo._core.tensor.value import Value
from sporo._native import Buffer

SMALL_CONSTANT = 256  # bytes; equal ones share a Var, so that what is computed from them is merged too


def _key_of(constant: Value) -> Any:
    spec, data = constant.spec, constant.buffer
    if spec.weak:
        return spec, data._expression if isinstance(data, Symbolic) else repr(data)
    is_small = spec.nbytes <= SMALL_CONSTANT and type(data) is Buffer and not data.shared
    return spec, bytes(data) if is_small else id(data)


class Recorder(Layer):
    """Runs only the `infer` rules. Its Values have a Var where the buffer would be."""

    can_compile = False

    def __init__(self) -> None:
        self.inputs: list[Var] = []
        self.constants: dict[Var, Value] = {}
        self.nodes: list[Node] = []
        self.line = Origin().line
        self._constant_vars: dict[Any, Var] = {}

    def abstract(self, var: Var) -> Value:
        return Value(var.spec, var)

    def new_input(self, spec: Spec) -> Value:
        self.inputs.append(Var(spec))
        return self.abstract(self.inputs[-1])

    def var_of(self, value: Value) -> Var:
        spec, data = value.spec, value.buffer
        if type(data) is Var:
            return data
        if spec.weak and type(data) is int and not -(2**63) <= data < 2**63:
            raise check.error(OverflowError, f"the integer {data} does not fit in int64.")
        key = _key_of(value)
        if key not in self._constant_vars:
            var = self._constant_vars[key] = Var(spec)
            self.constants[var] = Value(spec, data)
        return self._constant_vars[key]

    def include(self, constants: dict[Var, Value]) -> None:
        """Go on from a graph, whose Vars then stand for equal constants too."""
        self.constants.update(constants)
        for var, value in constants.items():
            self._constant_vars.setdefault(_key_of(value), var)

    def apply(self, primitive: Primitive, values: Sequence[Value]) -> Any:
        specs = tuple([value.spec for value in values])
        inferred = infer(primitive, specs)
        outputs = tuple(map(Var, inferred)) if type(inferred) is tuple else (Var(inferred),)
        origin = Origin(self.line, str(state.scope))
        self.nodes.append(Node(primitive, tuple(map(self.var_of, values)), outputs, origin))
        return tuple(map(self.abstract, outputs)) if type(inferred) is tuple else self.abstract(outputs[0])

    def constant(self, value: Value) -> Value:
        return value if value.spec.dtype is dtypes.string else self.abstract(self.var_of(value))

    def write(self, tensor: Box, value: Value) -> None:
        tensor._value, tensor._link = value, None

    def graph(self, outputs: Sequence[Value], writes: dict[Var, Var] | None = None) -> Graph:
        return Graph(self.inputs, self.constants, self.nodes, list(map(self.var_of, outputs)), writes or {})


def run_nodes(nodes: Sequence[Node], values: dict[Var, Value], keep: Collection[Var]) -> None:
    """Apply the nodes on the active layers, adding to `values`. Of the new ones, only those in `keep` stay."""
    apply = state.layer.apply
    uses = Counter(var for node in nodes for var in node.inputs)
    given = set(values)
    for node in nodes:
        with in_scope(nested_scope(node.origin.scope)):
            out = apply(node.primitive, [values[var] for var in node.inputs])
        values.update(zip(node.outputs, out if type(out) is tuple else (out,), strict=True))
        uses.subtract(node.inputs)
        for var in (*node.inputs, *node.outputs):
            if not uses[var] and var not in keep and var not in given:
                values.pop(var, None)


def evaluate(graph: Graph, inputs: Sequence[Value]) -> list[Value]:
    """The graph's results, computed one primitive at a time, in view of any tape."""
    values = {**graph.constants, **dict(zip(graph.inputs, inputs, strict=True))}
    run_nodes(graph.nodes, values, set(graph.results()))
    return [values[var] for var in graph.results()]


@resized.register
def _resized_graph(graph: Graph, resize: Resizing) -> Graph:
    """Specs are inferred again, since the order that a rule picks may depend on which sizes are 1.

    The inputs and the results keep theirs.
    """
    names = {var: Var(resize(var.spec)) for var in graph.inputs}
    constants, nodes = {}, []
    for var, value in graph.constants.items():
        names[var] = Var(resize(value.spec))
        constants[names[var]] = Value(names[var].spec, resize(value.buffer))

    def added(primitive: Primitive, inputs: tuple[Var, ...], origin: Origin) -> tuple[Var, ...]:
        inferred = infer(primitive, tuple([var.spec for var in inputs]))
        outputs = tuple(map(Var, inferred)) if type(inferred) is tuple else (Var(inferred),)
        nodes.append(Node(primitive, inputs, outputs, origin))
        return outputs

    def result(var: Var) -> Var:
        spec = resize(var.spec)
        return names[var] if names[var].spec.order == spec.order else added(Convert(spec), (names[var],), Origin())[0]

    for node in graph.nodes:
        outputs = added(resize(node.primitive), tuple([names[var] for var in node.inputs]), node.origin)
        names.update(zip(node.outputs, outputs, strict=True))
    writes = {names[target]: result(var) for target, var in graph.writes.items()}
    results = list(map(result, graph.outputs))
    return Graph([names[var] for var in graph.inputs], constants, nodes, results, writes)
