"""Giving formulas that are spelled out to the kernels that compute them whole. That changes their rounding."""

from collections.abc import Callable, Iterable, Sequence

from sporo._core.autodiff.entries import as_tuple
from sporo._core.base.settings import settings
from sporo._core.dispatch.bind import operand_of, read
from sporo._core.dispatch.layers import in_scope, outside_layers
from sporo._core.dispatch.primitive import Primitive
from sporo._core.dispatch.resizing import Resizing
from sporo._core.graph.ir import Graph, Node, Var
from sporo._core.graph.passes.common_subexpressions import merge_common_subexpressions
from sporo._core.graph.passes.dead_code import drop_dead_code
from sporo._core.graph.passes.identities import drop_identities
from sporo._core.graph.passes.idioms.activations import gelu, silu
from sporo._core.graph.passes.idioms.attention import attention, shared_heads
from sporo._core.graph.passes.idioms.causal import causal_mask
from sporo._core.graph.passes.idioms.norms import layer_norm, rms_norm
from sporo._core.graph.passes.idioms.sources import Rewrite, Sources
from sporo._core.graph.recorder import Recorder
from sporo._core.primitives import elementwise as E
from sporo._core.primitives.attention import Attention
from sporo._core.primitives.shape import identity
from sporo._core.primitives.softmax import Softmax

Idiom = Callable[[Node, Sources], Rewrite | None]
IDIOMS = attention, shared_heads, gelu, silu, layer_norm, rms_norm
_SIGNS = {Softmax(False), E.erf, E.tanh, E.sigmoid, E.sqrt, E.rsqrt, E.power}


def may_hold_idioms(primitives: Iterable[Primitive]) -> bool:
    """A quick test, which most graphs fail. On a GPU, fused loops take the place of idioms."""
    return settings.gpu is None and any(each in _SIGNS or type(each) is Attention for each in primitives)


def simplified(graph: Graph) -> Graph:
    """With one name for each value. Its gradients stay the same."""
    return merge_common_subexpressions(drop_identities(graph, keeps_gradients=True))


def rewrite_of(node: Node, sources: Sources, idioms: Sequence[Idiom] = IDIOMS) -> Rewrite | None:
    return next(filter(None, (idiom(node, sources) for idiom in idioms)), None)


def recognise_idioms(graph: Graph, wanted: Sequence[bool] = ()) -> Graph:
    """Only where nothing else uses the steps in between, so before a graph is differentiated by its `wanted` inputs."""
    if not may_hold_idioms(node.primitive for node in graph.nodes):
        return graph
    graph = _rewritten(graph, wanted, IDIOMS)
    has_masks = any(type(node.primitive) is Attention and node.specs[3].ndim for node in graph.nodes)
    return _rewritten(graph, wanted, [causal_mask]) if has_masks else graph


def _rewritten(graph: Graph, wanted: Sequence[bool], idioms: Sequence[Idiom]) -> Graph:
    simple, is_changed = drop_dead_code(simplified(graph)), False
    sources = Sources(simple, _descendants(simple, wanted))
    with outside_layers(), Recorder() as recorder:
        recorder.include(simple.constants)
        for node in simple.nodes:
            if (rewrite := rewrite_of(node, sources, idioms)) is None:
                recorder.nodes.append(node)
                continue
            recorder.line, is_changed = node.origin.line, True
            with in_scope(node.origin.scope):
                results = rewrite.function(*[operand_of(recorder.abstract(var)) for var in rewrite.operands])
            for result, var in zip(as_tuple(results), node.outputs, strict=True):
                recorder.nodes.append(Node(identity, (recorder.var_of(read(result)),), (var,), node.origin))
    if not is_changed:
        return graph
    graph = simple.with_nodes(recorder.nodes)
    graph.constants = recorder.constants
    return simplified(Resizing(lambda size: size)(drop_dead_code(graph)))  # a kernel's result may lie in another order


def _descendants(graph: Graph, wanted: Sequence[bool]) -> set[Var]:
    found = {var for var, is_wanted in zip(graph.inputs, wanted, strict=False) if is_wanted}
    for node in graph.nodes if found else ():
        if node.primitive.is_differentiable and not found.isdisjoint(node.inputs):
            found.update(node.outputs)
    return found
