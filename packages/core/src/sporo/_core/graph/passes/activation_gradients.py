"""Sparing the pass over memory that takes a gradient back through a ReLU."""

from collections.abc import Callable, Mapping

from sporo._core.graph.ir import Graph, Node, Var
from sporo._core.primitives.elementwise import relu6_grad, relu_grad
from sporo._core.primitives.finished import ActivatedNormalizeGrad, Epilogue, Finished
from sporo._core.primitives.normalize import NormalizeGrad
from sporo._core.primitives.pool import MaxPool, MaxPoolGrad

Producers = Mapping[Var, Node]
_ACTIVATIONS: dict[object, str] = {relu_grad: "relu", relu6_grad: "relu6"}


def _before_unpooling(node: Node, source: Node, producers: Producers) -> list[Node] | None:
    """Only a window's maximum gets a gradient, so the pooled map can mask it. That map is the smaller one."""
    if node.primitive not in _ACTIVATIONS or not isinstance(source.primitive, MaxPoolGrad):
        return None
    grad, positions = source.inputs
    pool = producers.get(positions)
    if pool is None or not isinstance(pool.primitive, MaxPool) or pool.inputs[0] is not node.inputs[1]:
        return None
    masked = Var(grad.spec)
    return [
        Node(node.primitive, (grad, pool.outputs[0]), (masked,), node.origin),
        Node(source.primitive, (masked, positions), node.outputs, source.origin),
    ]


def _inside_normalization(node: Node, source: Node, producers: Producers) -> list[Node] | None:
    """A norm's backward pass reads x anyway, and can tell from it where the activation was flat."""
    if not isinstance(node.primitive, NormalizeGrad) or source.primitive not in _ACTIVATIONS:
        return None
    (grad, activated), (_, x, mean, variance, weight) = source.inputs, node.inputs
    norm, activation, forward = node.primitive.forward, _ACTIVATIONS[source.primitive], producers.get(activated)
    if forward is None or forward.primitive is not Finished(norm, Epilogue(activation=activation)):
        return None
    if forward.inputs[:2] != (x, weight) or forward.outputs != (activated, mean, variance) or grad.spec is not x.spec:
        return None
    inputs = (grad, x, mean, variance, weight, forward.inputs[2])
    return [Node(ActivatedNormalizeGrad(norm, activation), inputs, node.outputs, node.origin)]


def _rewritten(graph: Graph, rule: Callable[[Node, Node, Producers], list[Node] | None]) -> Graph:
    """Apply a rule to each node and the source of its first input, which nothing else may use."""
    users, producers = graph.users(), {var: node for node in graph.nodes for var in node.outputs}
    replacements: dict[Node, list[Node]] = {}
    for node in graph.nodes:
        source = producers.get(node.inputs[0]) if node.inputs and len(users[node.inputs[0]]) == 1 else None
        if source is not None and source not in replacements and (nodes := rule(node, source, producers)):
            replacements[source], replacements[node] = [], nodes
    return graph.with_nodes([each for node in graph.nodes for each in replacements.get(node, [node])])


def fuse_activation_gradients(graph: Graph) -> Graph:
    return _rewritten(_rewritten(graph, _before_unpooling), _inside_normalization)
