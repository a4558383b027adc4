"""A network's trace, its Program and its data pipeline, as the nodes that the dashboard draws."""

import copy
import dataclasses
import functools
import itertools
import random
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from sporo import Parameter, nn
from sporo._core.extension import Compiled, Graph, Node, Spec, Var, drop_identities
from sporo_insight._events.items import GraphNode, Item

_GRADIENT = " (gradient)"


@dataclasses.dataclass
class Trace:
    graph: Graph
    captured: dict[Var, Any]  # tensors
    optimized: Graph | None  # with its fused kernels, if it runs as a Program


def _trace_of(compiled: Compiled, is_program: bool, sizes: Sequence[int] = ()) -> Trace:
    """At the given values of its open sizes, or else at those that it was traced with."""
    sizes = sizes or compiled.variables.sizes
    graph = compiled.graph_at(sizes)
    inputs = graph.inputs[: len(graph.inputs) - len(compiled.number_recipes)]
    captured = dict(zip(inputs[len(inputs) - len(compiled.captured) :], compiled.captured, strict=True))
    return Trace(graph, captured, compiled.program_at(sizes).graph if is_program else None)


def latest_trace(cell: nn.Cell) -> Trace | None:
    kept = [compiled for entries in cell._compiled.cache.entries.values() for compiled in entries]
    compiled = max(kept, key=lambda each: each.last_used, default=None)
    return None if compiled is None else _trace_of(compiled, is_program=True)


def trace_for(cell: nn.Cell, batch: Sequence[Any], shared: Sequence[Any]) -> Trace | str:
    """The trace that this call replays, or else a new one, or else the reason why there is none.

    Tracing runs `construct`, so a new one is of a copy of the cell, and leaves the random streams as they were.
    It changes no tensor, so the copy has the cell's own Parameters, and whatever else is `shared`.
    """
    cache = cell._compiled.cache
    if compiled := cache.find(arguments := cache.arguments((cell, *batch), {})):
        return _trace_of(compiled, is_program=True, sizes=arguments.sizes)
    if cache.stays_eager:
        return cache.stays_eager.what
    streams = random.getstate(), np.random.get_state()
    try:
        twin = copy.deepcopy(cell, {id(each): each for each in (*cell.get_parameters(), *shared)})
        found = twin._compiled.prepare(twin, *batch)
    except Exception as error:  # the user's code, on a path that training does not depend on
        return f"{type(error).__name__}: {error}"
    finally:
        random.setstate(streams[0])
        np.random.set_state(streams[1])
    return _trace_of(found, is_program=False) if isinstance(found, Compiled) else found.what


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

    return _drawn(trace, nodes, layer_namer(nodes), is_hidden)


def _program_nodes(trace: Trace) -> list[GraphNode]:
    assert trace.optimized is not None
    nodes, layer_of = trace.optimized.nodes, layer_namer(needed_for(trace.graph, trace.graph.outputs[:1]))
    forward = set(needed_for(trace.optimized, trace.optimized.outputs[:1]))
    has_backward = any(node.origin.scope.endswith(_GRADIENT) for node in nodes)

    def scope_of(node: Node) -> str:
        if not has_backward:
            return layer_of(node)
        if node.origin.scope.endswith(_GRADIENT):
            return f"backward/{layer_of(node)}".rstrip("/")
        return f"forward/{layer_of(node)}".rstrip("/") if node in forward else "update"

    return _drawn(trace, nodes, scope_of, is_hidden=lambda node: node.primitive.is_alias)


def _common(first: list[str], second: list[str]) -> list[str]:
    return [name for name, _ in itertools.takewhile(lambda pair: pair[0] == pair[1], zip(first, second, strict=False))]


def layer_namer(nodes: Sequence[Node]) -> Callable[[Node], str]:
    """Gives a node's Cell path, less the wrappers that all of `nodes` are in."""
    paths = [node.origin.scope.split("/") for node in nodes if not node.primitive.is_alias]
    shared = functools.reduce(_common, [path for path in paths if len(path) > 1] or [[]])

    def layer_of(node: Node) -> str:
        path = node.origin.scope.removesuffix(_GRADIENT).split("/")
        return "/".join(path[len(_common(shared, path)) :])

    return layer_of


def _shown(spec: Spec) -> str:
    return f"{str(spec.dtype).lower()}{list(spec.shape)}"


def _drawn(
    trace: Trace, nodes: Sequence[Node], scope_of: Callable[[Node], str], is_hidden: Callable[[Node], bool]
) -> list[GraphNode]:
    """Weights are not nodes: each is listed on the nodes that read it."""
    given = [var for var in trace.graph.inputs if var not in trace.captured and not var.spec.weak]
    drawn = [GraphNode("Input", outputs=[_shown(var.spec)]) for var in given]
    sources: dict[Var, int | Parameter] = {var: position for position, var in enumerate(given)}
    sources |= {var: each for var, each in trace.captured.items() if isinstance(each, Parameter) and each.requires_grad}
    for node in nodes:
        if is_hidden(node):
            sources |= {
                new: sources[old] for old, new in zip(node.inputs, node.outputs, strict=False) if old in sources
            }
            continue
        read = [sources[var] for var in node.inputs if var in sources]
        details = {"inputs": ", ".join(_shown(var.spec) for var in node.inputs), "settings": _settings(node)}
        details["source"] = source_of(node)
        drawn.append(
            GraphNode(
                node.primitive.name,
                scope_of(node),
                [each for each in read if isinstance(each, int)],
                [_shown(var.spec) for var in node.outputs],
                {each.name: each.size for each in read if isinstance(each, Parameter)},
                {name: text for name, text in details.items() if text},
            )
        )
        sources |= dict.fromkeys(node.outputs, len(drawn) - 1)
    return drawn


def _settings(node: Node) -> str:
    if not node.primitive.name.isidentifier():  # a fused kernel, whose name says it all
        return ""
    return repr(node.primitive).partition("(")[2].removesuffix(")")[:300]


def source_of(node: Node) -> str:
    return "{}:{}".format(*node.origin.line) if node.origin.line[0] else ""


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
