"""The passes that choose among the CUDA back end's own primitives."""

from sporo._core.backend.cuda.normalization import WideCrossEntropy, WideCrossEntropyGrad
from sporo._core.graph.ir import Graph, Node, Var
from sporo._core.graph.passes.dead_code import drop_dead_code
from sporo._core.primitives.elementwise import Convert
from sporo._core.primitives.gather import Put, Take, TrustingPut
from sporo._core.primitives.shape import Reshape
from sporo._core.primitives.softmax import CrossEntropy, CrossEntropyGrad
from sporo._core.tensor import dtypes


def _before_reshapes(var: Var, producers: dict[Var, Node]) -> Var:
    while var in producers and isinstance(producers[var].primitive, Reshape):
        var = producers[var].inputs[0]
    return var


def _changes_only_the_dtype(node: Node | None) -> bool:
    if node is None or type(node.primitive) is not Convert:
        return False
    before, after = node.inputs[0].spec, node.outputs[0].spec
    return before.is_c_order and before.as_type(after.dtype) is after


def read_half_logits(graph: Graph) -> Graph:
    """A loss of widened halves reads them as they are, and writes halves where its gradient is only narrowed again."""
    producers, users = {var: node for node in graph.nodes for var in node.outputs}, graph.users()
    replacements: dict[Node, list[Node]] = {}

    def narrowing_of(var: Var) -> Node | None:
        user = graph.nodes[users[var][0]] if len(users[var]) == 1 and users[var][0] < len(graph.nodes) else None
        if user is not None and isinstance(user.primitive, Reshape):
            return narrowing_of(user.outputs[0])
        return user if _changes_only_the_dtype(user) else None

    for node in graph.nodes:
        if type(loss := node.primitive) not in (CrossEntropy, CrossEntropyGrad):
            continue
        *grad, logits, labels = node.inputs
        widening = producers.get(_before_reshapes(logits, producers))
        if widening is None or not _changes_only_the_dtype(widening) or logits.spec.dtype is not dtypes.float32:
            continue
        if (half := widening.inputs[0].spec.dtype) not in dtypes.HALVES:
            continue
        halves, ignored = Var(logits.spec.as_type(half)), loss.ignore_index  # type: ignore[attr-defined]
        rows = Node(Reshape(logits.spec.shape), widening.inputs, (halves,), node.origin)
        if not grad:
            replacements[node] = [rows, Node(WideCrossEntropy(ignored), (halves, labels), node.outputs, node.origin)]
        elif (narrowing := narrowing_of(node.outputs[0])) and narrowing.outputs[0].spec.dtype is half:
            slopes = Var(halves.spec)
            replacements[narrowing] = [
                rows,
                Node(WideCrossEntropyGrad(ignored), (*grad, halves, labels), (slopes,), node.origin),
                Node(Reshape(narrowing.outputs[0].spec.shape), (slopes,), narrowing.outputs, node.origin),
            ]
    if not replacements:
        return graph
    return drop_dead_code(graph.with_nodes([each for node in graph.nodes for each in replacements.get(node, [node])]))


def drop_repeated_checks(graph: Graph) -> Graph:
    """An embedding's gradient trusts the index that its lookup has checked, so the backward pass cannot fail."""
    producers = {var: node for node in graph.nodes for var in node.outputs}
    checked: set[tuple[Var, int]] = set()
    nodes = []
    for node in graph.nodes:
        primitive = node.primitive
        if isinstance(primitive, Take | Put):
            index = _before_reshapes(node.inputs[1], producers), node.inputs[0].spec.shape[primitive.axis]
            if isinstance(primitive, Put) and index in checked:
                primitive = TrustingPut(primitive.axis, primitive.add)
            checked.add(index)
        nodes.append(node if primitive is node.primitive else Node(primitive, node.inputs, node.outputs, node.origin))
    return graph.with_nodes(nodes)
