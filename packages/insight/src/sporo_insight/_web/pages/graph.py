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
from sporo_insight._web.parts import Page, button, card, counted, div, empty, facts, switch
from sporo_insight._web.view import Change, View

KINDS = {"model": "Model", "program": "Compiled program", "pipeline": "Data pipeline"}
OPENED_MATCHES = 12


def render(view: View) -> Page:
    kind = view.choice("graph", KINDS)
    run = view.one_run(lambda run: run.records["graph"])
    assert run is not None
    options = [
        switch(view, "", "graph", KINDS, open=None, node=None),
        button("Collapse", {"open": None, "q": None}, "more"),
    ]
    nodes = _load(run.records["graph"][kind][-1]) if kind in run.records["graph"] else None
    if not nodes:
        return Page(_absent(run, kind), options, [run])
    root, chosen = nested(nodes), view.text("node")
    is_searching = bool(view.text("q").strip())
    matches = [
        at
        for at, node in enumerate(nodes)
        if is_searching and view.matches(" ".join([node.op, node.scope, *node.parameters]))
    ]
    opened = set(view.settings.get("open") or _first_opened(root, kind))
    opened |= {path for at in matches[:OPENED_MATCHES] for path in _ancestors(nodes[at].scope)}
    place(root, nodes, opened)
    placed = list(root.walk())
    boxes = [_box(nodes, box, x, y, opened, chosen, set(matches)) for box, x, y in placed[1:]]
    drawing = div("drawing", _edges(root, placed), *boxes, style={"width": root.width, "height": root.height})
    selected = next((box for box, _, _ in placed[1:] if _key(box) == chosen), root)
    found = html.P(f"Nodes that match: {len(matches):,}", className="note") if is_searching else None
    return Page(
        div("graph", div("card canvas", drawing), _details(nodes, selected, KINDS[kind], found)), options, [run]
    )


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


def _box(
    nodes: Sequence[GraphNode], box: Box, x: float, y: float, opened: set[str], chosen: str, matches: set[int]
) -> Any:
    css = {"left": x, "top": y, "width": box.width, "height": box.height}
    changes: dict[str, Change] = {"node": _key(box)}
    last, size = nodes[box.members[-1]], sum(_weights(nodes, box).values())
    if box.children:
        changes["open"] = sorted(opened ^ {box.path}) or [""]
        changes |= {"q": None} if box.is_open and matches else {}
        ops = [op for op, _ in Counter(nodes[member].op for member in box.members).most_common()]
        heavy = [
            nodes[member].op for member in box.members if nodes[member].parameters and nodes[member].op[0].isupper()
        ]
        title = f"{box.name} · {', '.join(dict.fromkeys(heavy or ops))}" if box.name.isdigit() else box.name
        style, subtitle = "cell", counted(len(box.members), "op") + f" · {counted(size, 'weight')}" * bool(size)
    else:
        title, style = f"{box.name} · {last.op}" if box.name else last.op, "op weighted" if size else "op"
        subtitle = next(iter(last.outputs), last.details.get("columns", ""))
    if box.is_open:
        return div("frame", button(title, changes, "title", _key(box) == chosen, title=box.path), style=css)
    style += " match" * (not matches.isdisjoint(box.members))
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
    if box.children:
        common = Counter(nodes[member].op for member in box.members).most_common(8)
        rows = {
            "ops": len(box.members),
            "parameters": sum(weights.values()),
            "last output": ", ".join(node.outputs[:4]),
        }
        rows["most used"] = "\n".join(f"{op[:40]} ({count})" for op, count in common)
    else:
        rows = {"cell": node.scope, **node.details, "outputs": "\n".join(node.outputs[:12])}
        rows |= {"parameters": sum(weights.values()), "weights": "\n".join(list(weights)[:12])}
        if "source" in node.details:
            rows["source"] = os.path.join(*node.details["source"].split("/")[-2:])
    title = (box.path or kind) if box.children else node.op
    hint = (
        None
        if box.path or not box.children
        else html.P("Click a Cell to open it, or a node to read it.", className="note")
    )
    return card(title, facts({name: value for name, value in rows.items() if value}), found, hint, style="details")
