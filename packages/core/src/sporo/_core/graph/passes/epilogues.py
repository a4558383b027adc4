"""Letting a heavy kernel do the element-wise work that follows it, while the result is still in registers."""

from collections.abc import Mapping

from sporo._core.backend.cpu.epilogues import HEADS
from sporo._core.base.symbolic.shortcuts import same
from sporo._core.graph.ir import Graph, Node, Var
from sporo._core.primitives.conv import Conv
from sporo._core.primitives.elementwise import add, relu, relu6
from sporo._core.primitives.finished import Epilogue, Finished
from sporo._core.primitives.matmul import MatMul
from sporo._core.primitives.normalize import FixedBatchNorm
from sporo._core.primitives.shape import Reshape
from sporo._core.tensor import dtypes
from sporo._core.tensor.spec import Spec


def _as_step(node: Node, result: Var, channel_axis: int) -> tuple[Epilogue, tuple[Var, ...]] | None:
    """A node that reads `result`, as an epilogue of one step and its operands."""
    if node.primitive in (relu, relu6):
        return Epilogue(activation=node.primitive.name), ()
    if isinstance(node.primitive, FixedBatchNorm) and node.inputs[0] is result:
        return Epilogue(eps=node.primitive.eps), node.inputs[1:]
    if node.primitive is not add:
        return None
    other, shape = node.inputs[node.inputs[0] is result], result.spec.shape
    if other.spec is result.spec:
        return Epilogue(residual=True), (other,)
    per_channel = [size if axis == channel_axis % len(shape) else 1 for axis, size in enumerate(shape)]
    # A kernel adds its bias before it rounds to a half, and a separate sum comes after that.
    is_bias = same([*[1] * (len(shape) - other.spec.ndim), *other.spec.shape], per_channel)
    return (
        (Epilogue(bias=True), (other,)) if is_bias and other.spec.dtype is dtypes.float32 is result.spec.dtype else None
    )


def _absorbing(producer: Node, node: Node) -> Node | None:
    """The producer doing the node's work too, if it can."""
    head, done, result = producer.primitive, Epilogue(), producer.outputs[0]
    if isinstance(head, Finished):
        done, head = head.epilogue, head.head
    elif isinstance(head, Conv | MatMul):
        done = Epilogue(bias=len(producer.inputs) == 3)
    if type(head) not in HEADS or dtypes.widened(result.spec.dtype) is not dtypes.float32:
        return None
    found = _as_step(node, result, HEADS[type(head)].channel_axis)
    if found is None or node.outputs[0].spec is not result.spec:
        return None
    (step,), order = found[0].steps(), Epilogue._fields
    if step not in HEADS[type(head)].steps or any(order.index(each) >= order.index(step) for each in done.steps()):
        return None
    finished = Finished(head, done._replace(**{step: getattr(found[0], step)}))
    return Node(finished, producer.inputs + found[1], node.outputs + producer.outputs[1:], producer.origin)


def _place(merged: Node, earliest: int, latest: int, positions: Mapping[Var, int]) -> int | None:
    """Where the merged node can run. One with several results stays put, as the others may be read in between."""
    if len(merged.outputs) == 1:
        return latest
    return earliest if all(positions.get(var, -1) < earliest for var in merged.inputs) else None


def _before_reshape(node: Node, shaped: Var, reshape: Node) -> list[Node] | None:
    """The node's work on a product's own rows, and then the reshape that gives them their leading axes."""
    rows, found = reshape.inputs[0], _as_step(node, shaped, -1)
    is_plain = rows.spec.is_c_order and shaped.spec.is_c_order and same(rows.spec.shape[-1:], shaped.spec.shape[-1:])
    if not is_plain or found is None or found[0].eps is not None or node.outputs[0].spec is not shaped.spec:
        return None
    if not all(var.spec.is_c_order for var in found[1]):
        return None
    shape = rows.spec.shape if found[0].residual else rows.spec.shape[-1:]
    others = [Node(Reshape(shape), (var,), (Var(Spec(shape, var.spec.dtype)),), node.origin) for var in found[1]]
    step = Node(node.primitive, (rows, *[other.outputs[0] for other in others]), (Var(rows.spec),), node.origin)
    return [*others, step, Node(reshape.primitive, step.outputs, node.outputs, reshape.origin)]


def _with_late_reshapes(graph: Graph) -> Graph:
    """A dense layer multiplies all its rows at once and reshapes the result, which would hide the product."""
    users = graph.users()
    products: set[Var] = set()
    reshapes: dict[Var, Node] = {}  # of products
    nodes: dict[Node, None] = {}
    for node in graph.nodes:
        shaped = next((var for var in node.inputs if var in reshapes and len(users[var]) == 1), None)
        if shaped is not None and (moved := _before_reshape(node, shaped, reshapes[shaped])):
            del nodes[reshapes[shaped]]
            nodes.update(dict.fromkeys(moved))
            reshapes[node.outputs[0]] = moved[-1]
            continue
        nodes[node] = None
        if isinstance(node.primitive, MatMul) and len(users[node.outputs[0]]) == 1:
            products.add(node.outputs[0])
        elif isinstance(node.primitive, Reshape) and node.inputs[0] in products:
            reshapes[node.outputs[0]] = node
    return graph.with_nodes(nodes)


def fuse_epilogues(graph: Graph) -> Graph:
    graph = _with_late_reshapes(graph)
    users = graph.users()
    nodes: dict[int, Node] = {}
    positions: dict[Var, int] = {}  # of each Var's producer
    for position, node in enumerate(graph.nodes):
        place, placed = position, node
        # The latest producer comes first, so that the others need not wait for it.
        for source, var in sorted([(positions[v], v) for v in node.inputs if v in positions], key=lambda x: -x[0]):
            is_only_use = len(users[var]) == 1 and var is nodes[source].outputs[0]
            merged = _absorbing(nodes[source], node) if is_only_use else None
            if merged is not None and (target := _place(merged, source, position, positions)) is not None:
                del nodes[source]
                place, placed = target, merged
                break
        nodes[place] = placed
        positions.update(dict.fromkeys(placed.outputs, place))
    return graph.with_nodes([nodes[position] for position in sorted(nodes)])
