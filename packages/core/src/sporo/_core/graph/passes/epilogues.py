"""Letting a heavy kernel add its bias, normalise, add a residual and activate while the result is still in registers."""

from collections.abc import Mapping

from sporo._core.backend.cpu.epilogues import HEADS
from sporo._core.graph.ir import Graph, Node, Var
from sporo._core.primitives.conv import Conv
from sporo._core.primitives.elementwise import add, relu, relu6
from sporo._core.primitives.finished import Epilogue, Finished
from sporo._core.primitives.matmul import MatMul
from sporo._core.primitives.normalize import FixedBatchNorm
from sporo._core.tensor import dtypes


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
    is_bias = [*[1] * (len(shape) - other.spec.ndim), *other.spec.shape] == per_channel
    return (Epilogue(bias=True), (other,)) if is_bias and other.spec.dtype is dtypes.float32 else None


def _absorbing(producer: Node, node: Node) -> Node | None:
    """The producer doing the node's work too, if it can."""
    head, done, result = producer.primitive, Epilogue(), producer.outputs[0]
    if isinstance(head, Finished):
        head, done = head.head, head.epilogue
    elif isinstance(head, Conv | MatMul):
        done = Epilogue(bias=len(producer.inputs) == 3)
    if type(head) not in HEADS or result.spec.dtype is not dtypes.float32:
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


def fuse_epilogues(graph: Graph) -> Graph:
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
