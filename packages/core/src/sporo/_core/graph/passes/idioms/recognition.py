"""Giving formulas that are spelled out to the kernels that compute them whole. That changes their rounding."""

from sporo._core.dispatch.bind import operand_of, read
from sporo._core.dispatch.layers import in_scope, outside_layers
from sporo._core.dispatch.resizing import Resizing
from sporo._core.graph.ir import Graph, Node
from sporo._core.graph.passes.constant_folding import fold_constants
from sporo._core.graph.passes.dead_code import drop_dead_code
from sporo._core.graph.passes.expansion import expand
from sporo._core.graph.passes.identities import drop_identities
from sporo._core.graph.passes.idioms.attention import attention
from sporo._core.graph.passes.idioms.layers import gelu, layer_norm
from sporo._core.graph.passes.idioms.sources import Sources
from sporo._core.graph.recorder import Recorder
from sporo._core.primitives.shape import identity

IDIOMS = attention, gelu, layer_norm


def recognise_idioms(graph: Graph) -> Graph:
    """Only where nothing else uses the steps in between, as a backward pass does."""
    sources, is_changed = Sources(graph), False
    with outside_layers(), Recorder() as recorder:
        recorder.constants.update(graph.constants)
        for node in graph.nodes:
            rewrite = next(filter(None, (idiom(node, sources) for idiom in IDIOMS)), None)
            if rewrite is None:
                recorder.nodes.append(node)
                continue
            recorder.line, is_changed = node.origin.line, True
            with in_scope(node.origin.scope):
                result = rewrite.function(*[operand_of(recorder.abstract(var)) for var in rewrite.operands])
            recorder.nodes.append(Node(identity, (recorder.var_of(read(result)),), node.outputs, node.origin))
    if not is_changed:
        return graph
    graph = graph.with_nodes(recorder.nodes)
    graph.constants = recorder.constants
    graph = Resizing(lambda size: size)(drop_dead_code(graph))  # a kernel's result may lie in another order
    return drop_dead_code(fold_constants(drop_identities(expand(graph))))
