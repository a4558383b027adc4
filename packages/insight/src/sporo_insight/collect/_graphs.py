"""A network's trace, its Program and its data pipeline, as the nodes that the dashboard draws."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from sporo import Parameter, nn
from sporo._core.extension import GRADIENT, Compiled, Graph, Node, Spec, Var, drop_identities
from sporo_insight._events.items import GraphNode, Item
from sporo_insight.collect._rehearsal import stand_in
from sporo_insight.collect._weights import frozen_weights

_UPDATE = "update"


@dataclasses.dataclass
class Trace:
    graph: Graph
    captured: dict[Var, Any]  # tensors
    optimized: Graph | None  # with its fused kernels, if it runs as a Program
    frozen: set[int]  # the ids of such weights
    classes: dict[str, str]  # of the Cells, by their scope


def _trace_of(cell: nn.Cell, compiled: Compiled, is_program: bool, sizes: Sequence[int] = ()) -> Trace:
    """At the given values of its open sizes, or else at those that it was traced with."""
    sizes = sizes or compiled.variables.sizes
    graph = compiled.graph_at(sizes)
    inputs = graph.inputs[: len(graph.inputs) - len(compiled.number_recipes)]
    captured = dict(zip(inputs[len(inputs) - len(compiled.captured) :], compiled.captured, strict=True))
    optimized = compiled.program_at(sizes).graph if is_program else None
    return Trace(graph, captured, optimized, set(map(id, frozen_weights(cell))), dict(_classes(cell, "")))


def _classes(cell: nn.Cell, outer: str) -> Iterator[tuple[str, str]]:
    scope = f"{outer}/{cell._compiled.name}".lstrip("/")
    yield scope, cell.cls_name
    for child in cell.cells():
        yield from _classes(child, outer if cell._only_holds else scope)


def latest_trace(cell: nn.Cell) -> Trace | None:
    kept = [compiled for entries in cell._compiled.cache.entries.values() for compiled in entries]
    compiled = max(kept, key=lambda each: each.last_used, default=None)
    return None if compiled is None else _trace_of(cell, compiled, is_program=True)


def trace_for(cell: nn.Cell, batch: Sequence[Any], shared: Sequence[Any]) -> Trace | str:
    """The trace that this call replays, or else a new one, of a stand-in, or else the reason why there is none."""
    cache = cell._compiled.cache
    if compiled := cache.find(arguments := cache.arguments((cell, *batch), {})):
        return _trace_of(cell, compiled, is_program=True, sizes=arguments.sizes)
    if cache.stays_eager:
        return cache.stays_eager.what
    try:
        with stand_in(cell, shared) as twin:
            found = twin._compiled.prepare(twin, *batch)
    except Exception as error:  # the user's code, on a path that training does not depend on
        return f"{type(error).__name__}: {error}"
    return _trace_of(cell, found, is_program=False) if isinstance(found, Compiled) else found.what


def needed_for(graph: Graph, results: Iterable[Var]) -> list[Node]:
    needed, kept = set(results), []
    for node in reversed(graph.nodes):
        if not needed.isdisjoint(node.outputs):
            needed.update(node.inputs)
            kept.append(node)
    return kept[::-1]


def graph_items(trace: Trace) -> list[Item]:
    """The forward pass, and the whole Program. Each value is a function, which leaves the work to the writer."""
    items = [Item("graph", "model", functools.partial(_model_nodes, trace))]
    return items + [Item("graph", "program", functools.partial(_program_nodes, trace))] * (trace.optimized is not None)


def _model_nodes(trace: Trace) -> list[GraphNode]:
    graph = drop_identities(trace.graph)
    nodes = needed_for(graph, graph.outputs[:1])

    def is_hidden(node: Node) -> bool:
        return node.primitive.name == "Transpose" and node.inputs[0] in trace.captured

    return _drawn(trace, nodes, lambda node: "", is_hidden)


def _program_nodes(trace: Trace) -> list[GraphNode]:
    assert trace.optimized is not None
    nodes, forward = trace.optimized.nodes, set(needed_for(trace.optimized, trace.optimized.outputs[:1]))
    has_backward = any(GRADIENT in node.origin.scope for node in nodes)

    def part_of(node: Node) -> str:
        if not has_backward:
            return ""
        return "backward" if GRADIENT in node.origin.scope else "forward" if node in forward else _UPDATE

    return _drawn(trace, nodes, part_of, is_hidden=lambda node: node.primitive.is_alias)


def _common(first: list[str], second: list[str]) -> list[str]:
    return [name for name, _ in itertools.takewhile(lambda pair: pair[0] == pair[1], zip(first, second, strict=False))]


def layer_namer(forward_scopes: Iterable[str]) -> Callable[[str], str]:
    """Gives a scope's Cell path, less the wrappers that the whole forward pass is in."""
    paths = [scope.split("/") for scope in set(forward_scopes)]
    shared = functools.reduce(_common, [path for path in paths if len(path) > 1] or [[]])

    def layer_of(scope: str) -> str:
        path = scope.replace(GRADIENT, "").split("/")
        return "/".join(path[len(_common(shared, path)) :])

    return layer_of


def _classes_along(trace: Trace, scope: str, layer: str) -> str:
    """The class of each Cell in the path `layer`, with which `scope` ends."""
    scopes = list(itertools.accumulate(scope.replace(GRADIENT, "").split("/"), "{}/{}".format))
    return "/".join(trace.classes.get(each, "") for each in scopes[-layer.count("/") - 1 :]) if layer else ""


def _shown(spec: Spec) -> str:
    return f"{str(spec.dtype).lower()}{list(spec.shape)}"


def _drawn(
    trace: Trace, nodes: Sequence[Node], part_of: Callable[[Node], str], is_hidden: Callable[[Node], bool]
) -> list[GraphNode]:
    """Weights are not nodes: each is listed on the nodes that read it."""
    given = [var for var in trace.graph.inputs if var not in trace.captured and not var.spec.weak]
    drawn = [GraphNode("Input", outputs=[_shown(var.spec)]) for var in given]
    sources: dict[Var, int | Parameter] = {var: position for position, var in enumerate(given)}
    captured = {var: each for var, each in trace.captured.items() if isinstance(each, Parameter)}
    sources |= {var: each for var, each in captured.items() if each.requires_grad or id(each) in trace.frozen}
    forward = needed_for(trace.graph, trace.graph.outputs[:1])
    layer_of = layer_namer(node.origin.scope for node in forward if not node.primitive.is_alias)
    for node in nodes:
        if is_hidden(node):
            sources |= {
                new: sources[old] for old, new in zip(node.inputs, node.outputs, strict=False) if old in sources
            }
            continue
        read = [sources[var] for var in node.inputs if var in sources]
        details = {"inputs": ", ".join(_shown(var.spec) for var in node.inputs), "settings": _settings(node)}
        weights, part = [each for each in read if isinstance(each, Parameter)], part_of(node)
        layer = "" if part == _UPDATE else layer_of(node.origin.scope)
        details |= {"source": source_of(node.origin.line), "classes": _classes_along(trace, node.origin.scope, layer)}
        details["frozen"] = "\n".join(each.name for each in weights if id(each) in trace.frozen)
        drawn.append(
            GraphNode(
                node.primitive.name,
                f"{part}/{layer}".strip("/"),
                [each for each in read if isinstance(each, int)],
                [_shown(var.spec) for var in node.outputs],
                {each.name: each.size for each in weights},
                {name: text for name, text in details.items() if text},
            )
        )
        sources |= dict.fromkeys(node.outputs, len(drawn) - 1)
    return drawn


def _settings(node: Node) -> str:
    if not node.primitive.name.isidentifier():  # a fused kernel, whose name says it all
        return ""
    return repr(node.primitive).partition("(")[2].removesuffix(")")[:300]


def source_of(line: tuple[str, int]) -> str:
    return "{}:{}".format(*line) if line[0] else ""


def pipeline_nodes(data: Any) -> list[GraphNode]:
    """The steps of a Dataset. Any other iterable is one step."""
    nodes: list[GraphNode] = []

    def add(step: Any) -> int:
        inputs = [add(each) for each in step.inputs]
        nodes.append(GraphNode(step.name, inputs=inputs, details=step.settings))
        return len(nodes) - 1

    if not hasattr(data, "_describe"):
        return [GraphNode(type(data).__name__)]
    add(data._describe())
    return nodes
