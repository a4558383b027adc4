"""Inlining what the back end runs as other primitives: layout changes, widened halves and decompositions."""

from sporo._core.backend.open_plans import expansion_of
from sporo._core.dispatch.bind import operand_of, read
from sporo._core.dispatch.layers import in_scope
from sporo._core.graph.ir import Graph, Node, Var
from sporo._core.graph.recorder import Recorder


def expand(graph: Graph) -> Graph:
    names: dict[Var, Var] = {}
    nodes: list[Node] = []
    pending = graph.nodes[::-1]
    with Recorder() as recorder:
        recorder.constants.update(graph.constants)
        while pending:
            node = pending.pop()
            while any(var in names for var in node.inputs):  # an expansion's own nodes may have been expanded
                node = node.renamed(names)
            expansion = expansion_of(node.primitive, node.specs)
            if expansion is None:
                nodes.append(node)
                continue
            recorder.nodes, recorder.line = [], node.origin.line
            with in_scope(node.origin.scope):
                out = expansion(*[operand_of(recorder.abstract(var)) for var in node.inputs])
            results = [recorder.var_of(read(each)) for each in (out if type(out) is tuple else (out,))]
            names.update(zip(node.outputs, results, strict=True))
            pending += recorder.nodes[::-1]
    for var, name in reversed(names.items()):
        names[var] = names.get(name, name)
    graph = graph.with_nodes(nodes, names)
    graph.constants = recorder.constants
    return graph
