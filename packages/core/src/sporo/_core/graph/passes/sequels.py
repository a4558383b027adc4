"""Letting a matrix product do work that reads its result or its operand, while that is still in the cache."""

from collections.abc import Mapping

from sporo._core.base.symbolic.shortcuts import same
from sporo._core.graph.ir import Graph, Node, Var
from sporo._core.primitives.elementwise import Convert, Elementwise
from sporo._core.primitives.finished import Finished, Followed, SummingMatMul
from sporo._core.primitives.matmul import MatMul
from sporo._core.primitives.normalize import RowNorm
from sporo._core.primitives.reduce import Reduce
from sporo._core.primitives.shape import Reshape, Transpose
from sporo._core.tensor import dtypes
from sporo._core.tensor.spec import Spec

_ACTIVATIONS = ("gelu", "gelu_tanh", "gelu_grad", "gelu_tanh_grad")


def _is_product(node: Node) -> bool:
    head = node.primitive.head if isinstance(node.primitive, Finished) else node.primitive
    return type(head) is MatMul and dtypes.widened(node.outputs[0].spec.dtype) is dtypes.float32


def _is_sequel(node: Node, readers: list[Node]) -> bool:
    """An activation that a loop reads runs in that loop."""
    if isinstance(node.primitive, RowNorm):
        return node.inputs[0].spec.is_c_order
    if not isinstance(node.primitive, Elementwise) or node.primitive.name not in _ACTIVATIONS:
        return False
    out = node.outputs[0].spec
    is_read_by_loop = any(isinstance(reader.primitive, Elementwise | Convert) for reader in readers)
    return out.is_c_order and all(spec is out for spec in node.specs) and not is_read_by_loop


def _followed(product: Node, sequel: Node, keeps_result: bool) -> list[Node]:
    """The sequel's results have the product's leading axes, and are reshaped afterwards."""
    primitive = Followed(product.primitive, sequel.primitive, len(sequel.inputs) - 1, keeps_result)
    inputs = product.inputs + sequel.inputs[1:]
    results = [Var(spec) for spec in primitive.infer(*[var.spec for var in inputs])[keeps_result:]]
    merged = Node(primitive, inputs, (*product.outputs[:keeps_result], *results), product.origin)
    pairs = zip(results, sequel.outputs, strict=True)
    return [merged, *[Node(Reshape(out.spec.shape), (result,), (out,), sequel.origin) for result, out in pairs]]


def _path_from_product(var: Var, graph: Graph, positions: Mapping[Var, int]) -> list[int]:
    """The positions of the product that gives `var`, and of any reshape of its rows in between."""
    if (position := positions.get(var)) is None:
        return []
    node = graph.nodes[position]
    if _is_product(node):
        return [position]
    if isinstance(node.primitive, Reshape) and same(node.inputs[0].spec.shape[-1:], var.spec.shape[-1:]):
        earlier = _path_from_product(node.inputs[0], graph, positions)
        return earlier and [*earlier, position]
    return []


def fuse_sequels(graph: Graph) -> Graph:
    """GELU, its gradient, or a layer norm. If nothing else reads the product, they write over it."""
    users, nodes = graph.users(), graph.nodes
    positions = {var: position for position, node in enumerate(nodes) for var in node.outputs}
    replacements: dict[int, list[Node]] = {}
    for position, node in enumerate(nodes):
        readers = [nodes[at] for var in node.outputs for at in users[var] if at < len(nodes)]
        path = _path_from_product(node.inputs[0], graph, positions) if _is_sequel(node, readers) else []
        if not path or path[0] in replacements:
            continue
        product = nodes[path[0]]
        is_next = all(between.primitive.is_alias for between in nodes[path[0] + 1 : position])
        if all(len(users[nodes[at].outputs[0]]) == 1 for at in path):
            replacements |= {at: [] for at in path} | {position: _followed(product, node, keeps_result=False)}
        elif is_next and all(positions.get(var, -1) < path[0] for var in node.inputs[1:]):
            replacements |= {path[0]: _followed(product, node, keeps_result=True), position: []}
    return graph.with_nodes([each for at, node in enumerate(nodes) for each in replacements.get(at, [node])])


def _is_matrix(spec: Spec) -> bool:
    return spec.ndim == 2 and spec.dtype is dtypes.float32 and bool(spec.size)


def fuse_bias_gradients(graph: Graph) -> Graph:
    """A weight's gradient packs the very gradients whose sum is that of the bias."""
    users, producers = graph.users(), {var: node for node in graph.nodes for var in node.outputs}
    sums = {node.inputs[0]: node for node in graph.nodes if node.primitive is Reduce("sum", (0,), False)}
    replacements: dict[Node, list[Node]] = {}
    for position, node in enumerate(graph.nodes):
        turn = producers.get(node.inputs[0]) if node.primitive is MatMul() and len(node.inputs) == 2 else None
        if turn is None or turn.primitive is not Transpose((1, 0)) or not all(map(_is_matrix, node.specs)):
            continue
        total = sums.get(turn.inputs[0]) if turn.inputs[0].spec.is_c_order else None
        if total is not None and total not in replacements and users[total.outputs[0]][0] > position:
            replacements[total] = []
            replacements[node] = [Node(SummingMatMul(), node.inputs, node.outputs + total.outputs, node.origin)]
    return graph.with_nodes([each for node in graph.nodes for each in replacements.get(node, [node])])
