"""Graph: the model by Cell, its compiled Program, and its data pipeline."""

import functools
import os
from collections import Counter
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

from dash import html

from sporo_insight._events.items import GraphNode
from sporo_insight._runs.run import Record, Run
from sporo_insight._web.layout import Box, nested, place
from sporo_insight._web.parts import Page, button, card, counted, div, empty, facts
from sporo_insight._web.view import Change, View

KINDS = {"model": "Model", "program": "Compiled program", "pipeline": "Data pipeline"}
OPENED_MATCHES = 12
_PASSES = ("forward/", "backward/")  # a Program has its Cells under these


def render(view: View) -> Page:
    kind = view.choice("graph", KINDS)
    run = view.one_run(lambda run: run.records["graph"])
    assert run is not None
    nodes = _nodes(run, kind)
    root, chosen = nested(nodes), view.text(_own("node", kind))
    options = [
        div("switch", div("chips", *(_switch(view, run, kind, other) for other in KINDS))),
        button("Collapse", {_own("open", kind): None, "q": None}, "more"),
    ]
    if not nodes:
        return Page(_absent(run, kind), options, [run])
    is_searching = bool(view.text("q").strip())
    matches = [at for at, node in enumerate(nodes) if is_searching and view.matches(_searched(node))]
    opened = _opened(view, root, kind)
    opened |= {path for at in matches[:OPENED_MATCHES] for path in _ancestors(nodes[at].scope)}
    place(root, nodes, opened)
    placed = list(root.walk())
    boxes = [_box(nodes, kind, box, x, y, opened, chosen, set(matches)) for box, x, y in placed[1:]]
    drawing = div("drawing", _edges(root, placed), *boxes, style={"width": root.width, "height": root.height})
    selected = next((box for box, _, _ in placed[1:] if _key(box) == chosen), root)
    found = html.P(f"Nodes that match: {len(matches):,}", className="note") if is_searching else None
    place_of: dict[str, Any] = {"data-place": f"{kind} {run.name}"}  # for assets/graph.js
    canvas = div("card canvas", drawing, **place_of)
    return Page(div("graph", canvas, _details(nodes, selected, KINDS[kind], found)), options, [run])


def _own(setting: str, kind: str) -> str:
    """Each view has its own open Cells and chosen node."""
    return setting if kind == "model" else f"{setting}.{kind}"


def _opened(view: View, root: Box, kind: str) -> set[str]:
    return set(view.settings.get(_own("open", kind)) or _first_opened(root, kind))


def _switch(view: View, run: Run, kind: str, other: str) -> Any:
    """The other view is as it was left, except that it goes to the layer that has been chosen since."""
    changes: dict[str, Change] = {"graph": None if other == "model" else other}
    layer, nodes = _chosen_layer(view, run, kind), _nodes(run, other) if {kind, other} == {"model", "program"} else []
    if nodes and layer and layer != _chosen_layer(view, run, other):
        inside = [at for at, node in enumerate(nodes) if f"{_layer(node.scope, other)}/".startswith(f"{layer}/")]
        if inside:
            root, paths = nested(nodes), _ancestors(nodes[inside[0]].scope)
            path = next(each for each in paths if _layer(each, other) == layer)
            is_cell = sum(f"{node.scope}/".startswith(f"{path}/") for node in nodes) > 1
            changes[_own("open", other)] = sorted(_opened(view, root, other) | set(paths[: paths.index(path)])) or [""]
            changes[_own("node", other)] = f"{path}/" if is_cell else str(inside[0])
    return button(KINDS[other], changes, is_on=other == kind)


def _chosen_layer(view: View, run: Run, kind: str) -> str:
    chosen = view.text(_own("node", kind))
    scopes = {str(at): node.scope for at, node in enumerate(_nodes(run, kind))} if chosen.isdigit() else {}
    return _layer(scopes.get(chosen, chosen).rstrip("/"), kind)


def _layer(scope: str, kind: str) -> str:
    return scope.partition("/")[2] if kind == "program" and f"{scope}/".startswith(_PASSES) else scope


def _searched(node: GraphNode) -> str:
    frozen = "frozen" * ("frozen" in node.details)
    return " ".join([node.op, node.scope, node.details.get("classes", ""), frozen, *node.parameters])


def _nodes(run: Run, kind: str) -> list[GraphNode]:
    return (_load(run.records["graph"][kind][-1]) if kind in run.records["graph"] else None) or []


@functools.lru_cache(8)
def _load(record: Record) -> list[GraphNode] | None:
    return record.load()


def _absent(run: Run, kind: str) -> Any:
    if kind != "pipeline" and "no_graph" in run.facts:
        return empty(
            f"The network of {run.name} could not be traced", f"The reason: {run.facts['no_graph'].get('reason')}."
        )
    if kind == "program":
        code = "ms.set_context(mode=ms.GRAPH_MODE)"
        return empty(f"{run.name} has no compiled program", "A step becomes one Program in sporo's graph mode:", code)
    return empty(f"{run.name} has no {KINDS[kind].lower()} to draw", "SummaryCollector records it at the first step.")


def _first_opened(root: Box, kind: str) -> list[str]:
    """The Cell with the most Cells inside, which is the network itself, and any that only wrap it."""
    paths, box = list[str](), root
    while cells := [child for child in box.children if child.children]:
        if paths and len(box.children) > 1:
            break
        box = max(cells, key=lambda cell: sum(bool(child.name) for child in cell.children))
        box = cells[0] if kind == "program" else box
        paths.append(box.path)
    return paths


def _ancestors(scope: str) -> list[str]:
    parts = list(filter(None, scope.split("/")))
    return ["/".join(parts[:length]) for length in range(1, len(parts) + 1)]


def _key(box: Box) -> str:
    return f"{box.path}/" if box.children else str(box.members[0])


def _weights(nodes: Sequence[GraphNode], box: Box) -> dict[str, int]:
    return {name: size for member in box.members for name, size in nodes[member].parameters.items()}


def _frozen(nodes: Sequence[GraphNode], box: Box) -> dict[str, int]:
    names = {name for member in box.members for name in nodes[member].details.get("frozen", "").split("\n")}
    return {name: size for name, size in _weights(nodes, box).items() if name in names}


def _class_of(nodes: Sequence[GraphNode], box: Box) -> str:
    """A node names the classes of the last Cells in its scope."""
    node = nodes[box.members[0]]
    paths, classes = _ancestors(node.scope), node.details.get("classes", "").split("/")
    return dict(zip(reversed(paths), reversed(classes), strict=False)).get(box.path, "")


def _box(
    nodes: Sequence[GraphNode],
    kind: str,
    box: Box,
    x: float,
    y: float,
    opened: set[str],
    chosen: str,
    matches: set[int],
) -> Any:
    css = {"left": x, "top": y, "width": box.width, "height": box.height}
    changes: dict[str, Change] = {_own("node", kind): _key(box)}
    last, size = nodes[box.members[-1]], sum(_weights(nodes, box).values())
    if box.children:
        changes[_own("open", kind)] = sorted(opened ^ {box.path}) or [""]
        changes |= {"q": None} if box.is_open and matches else {}
        ops = [op for op, _ in Counter(nodes[member].op for member in box.members).most_common()]
        heavy = [
            nodes[member].op for member in box.members if nodes[member].parameters and nodes[member].op[0].isupper()
        ]
        what = _class_of(nodes, box) or (", ".join(dict.fromkeys(heavy or ops)) if box.name.isdigit() else "")
        title = " · ".join(dict.fromkeys(filter(None, [box.name, what])))
        style, subtitle = "cell", counted(len(box.members), "op") + f" · {counted(size, 'weight')}" * bool(size)
    else:
        title, style = f"{box.name} · {last.op}" if box.name else last.op, "op weighted" if size else "op"
        subtitle = next(iter(last.outputs), last.details.get("columns", ""))
    if box.is_open:
        return div("frame", button(title, changes, "title", _key(box) == chosen, title=box.path), style=css)
    style += " match" * (not matches.isdisjoint(box.members))
    if frozen := sum(_frozen(nodes, box).values()):
        style += " frozen" * (frozen == size)
        subtitle = f"{'frozen' if frozen == size else 'partly frozen'} · {subtitle}"
    label = [html.B(title), html.Small(subtitle)]
    return button(label, changes, f"node {style}", _key(box) == chosen, css=css, title=box.path or last.op)


def _edges(root: Box, placed: list[tuple[Box, float, float]]) -> Any:
    """Dash has no SVG elements, so the edges are one picture, made only of numbers."""
    paths = "".join(
        f'<path transform="translate({x},{y})" d="{"".join(box.edges)}"/>' for box, x, y in placed if box.edges
    )
    size = f'width="{root.width}" height="{root.height}"'
    svg = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} fill="none" stroke="#8b96aa" stroke-width="1.2">{paths}</svg>'
    )
    return html.Img(src=f"data:image/svg+xml,{quote(svg)}", alt="", className="edges")


def _details(nodes: Sequence[GraphNode], box: Box, kind: str, found: Any) -> Any:
    weights, node = _weights(nodes, box), nodes[box.members[-1]]
    frozen = _frozen(nodes, box)
    counts = {"parameters": sum(weights.values()), "of them frozen": sum(frozen.values())}
    if box.children:
        common = Counter(nodes[member].op for member in box.members).most_common(8)
        rows = {"class": _class_of(nodes, box), "ops": len(box.members), **counts}
        rows["last output"] = ", ".join(node.outputs[:4])
        rows["most used"] = "\n".join(f"{op[:40]} ({count})" for op, count in common)
    else:
        own = {name: text for name, text in node.details.items() if name not in ("classes", "frozen")}
        rows = {"cell": node.scope, "class": node.details.get("classes", "").rpartition("/")[2], **own}
        rows |= {"outputs": "\n".join(node.outputs[:12]), **counts}
        rows["weights"] = "\n".join(name + " (frozen)" * (name in frozen) for name in list(weights)[:12])
        if "source" in node.details:
            rows["source"] = os.path.join(*node.details["source"].split("/")[-2:])
    title = (box.path or kind) if box.children else node.op
    hint = (
        None
        if box.path or not box.children
        else html.P("Click a Cell to open it, or a node to read it.", className="note")
    )
    return card(title, facts({name: value for name, value in rows.items() if value}), found, hint, style="details")
