"""Embeddings: vectors as points in a plane. The search box finds them by their labels."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from dash import html

from sporo_insight._events.items import Array, Embedding
from sporo_insight._runs.projection import nearest, principal_plane
from sporo_insight._runs.run import Record, Run
from sporo_insight._web import charts
from sporo_insight._web.charts import Json
from sporo_insight._web.pages.samples import at_step
from sporo_insight._web.palette import palette
from sporo_insight._web.parts import Page, button, card, colour, counted, div, empty, menu, note
from sporo_insight._web.view import View

POINTS, MATCHES, NAMED, CLASSES, NEIGHBOURS = 4000, 1000, 12, 20, 10


class _Projected(NamedTuple):
    vectors: Array  # the finite ones
    labels: list[str]
    classes: Array | None  # the first column of labels that has few enough values for each to get a colour
    places: Array
    shares: Array
    left_out: int


def render(view: View) -> Page:
    run = view.one_run(lambda run: run.records["embedding"])
    assert run is not None
    page, recorded = Page(None, runs=[run]), run.records["embedding"]
    if recorded:
        tag = view.choice("embedding", recorded)
        page.options = [menu("Embedding", "embedding", {each: each for each in recorded}, tag)] * (len(recorded) > 1)
        page.body = _body(view, page, run, recorded[tag])
    else:
        example = 'record.add_value("embedding", "words", (table, vocabulary))'
        page.body = empty(f"{run.name} has no embeddings", "To record one with a SummaryRecord:", example)
    return page


@functools.lru_cache(2)
def _projected(record: Record) -> _Projected | str:
    embedding = record.load()
    if not isinstance(embedding, Embedding):
        return embedding or "Its file has changed."
    kept = np.flatnonzero(np.isfinite(embedding.vectors).all(1))
    vectors = embedding.vectors[kept]
    if not vectors.size:
        return "It has no finite vectors."
    columns = [[column[at] for at in kept] for column in embedding.labels.values()]
    classes = next((np.array(each, object) for each in columns if len(set(each)) <= min(CLASSES, len(each) - 1)), None)
    labels = list(map(" · ".join, zip(*columns, strict=True))) if columns else [f"row {at}" for at in kept]
    return _Projected(vectors, labels, classes, *principal_plane(vectors), len(embedding.vectors) - len(kept))


def _body(view: View, page: Page, run: Run, records: Sequence[Record]) -> Any:
    record, steps = at_step(view, records)
    found = _projected(record)
    if isinstance(found, str):
        return card(record.tag, note(found, "bad"), actions=[steps])
    query, name = view.text("q").strip().lower(), f"embedding {record.tag} {record.step}"
    matches = [at for at, label in enumerate(found.labels) if view.matches(label)] if query else []
    matches.sort(key=lambda at: (found.labels[at].strip().lower() != query, len(found.labels[at])))
    drawn, within = _drawn(found.places, charts.zoom_of(view, name))
    data = _cloud(found, drawn, colour(run), 0.2 if query else 0.75)
    if matches:
        marked, ink = np.array(matches[:MATCHES]), charts.theme(view)["strong"]
        words = {"mode": "markers+text", "textposition": "top center", "textfont": {"color": ink}}
        data.append(_points(found, marked, "matches", {"size": 8, "color": ink}) | ({} if matches[NAMED:] else words))
    x, y = ({"title": f"component {at}: {each:.0%} of the variance"} for at, each in enumerate(found.shares, 1))
    chart = charts.chart(view, page, name, data, x, y, 520, hovermode="closest", showlegend=found.classes is not None)
    notes = [f"{counted(len(found.vectors), 'vector')} of {counted(found.vectors.shape[1], 'number')}."]
    notes += [f"{len(drawn):,} are drawn; zoom in for more."] * (len(drawn) < within)
    notes += [f"{found.left_out:,} more hold NaN or infinity, and are left out."] * bool(found.left_out)
    notes += [f"Labels that match: {len(matches):,}."] * bool(query)
    notes += [f"The first {MATCHES:,} are marked."] * (len(matches) > MATCHES)
    picture = card(record.tag, chart, note(" ".join(notes)), actions=[steps])
    return div("beside", picture, _neighbours(found, matches))


def _drawn(places: Array, zoom: Sequence[list[float] | None]) -> tuple[Array, int]:
    """A sample of the points that are in view, and how many those are."""
    is_within = np.ones(len(places), bool)
    for along, limits in zip(places.T, zoom, strict=True):
        if limits:
            is_within &= (min(limits) <= along) & (along <= max(limits))
    order = np.random.default_rng(0).permutation(len(places))
    return np.sort(order[is_within[order]][:POINTS]), int(is_within.sum())


def _points(found: _Projected, chosen: Array, name: str, marker: Json) -> Json:
    x, y = map(charts.packed, found.places[chosen].T)
    labels = {"text": [charts.plain(found.labels[at][:200]) for at in chosen], "hoverinfo": "text"}
    return {"type": "scatter", "mode": "markers", "x": x, "y": y, "name": charts.plain(name), "marker": marker} | labels


def _cloud(found: _Projected, drawn: Array, tint: str, opacity: float) -> list[Json]:
    if found.classes is None:
        return [_points(found, drawn, "", {"size": 5, "color": tint, "opacity": opacity})]
    return [
        _points(found, drawn[found.classes[drawn] == name], name[:40], {"size": 5, "color": each, "opacity": opacity})
        for name, each in zip(sorted(set(found.classes)), palette(), strict=False)
    ]


def _neighbours(found: _Projected, matches: list[int]) -> Any:
    if not matches:
        return card("Nearest", note("Search for a label, to see where it lies and which vectors are most like it."))
    rows = [
        html.Tr([html.Td(button(found.labels[at][:200], {"q": found.labels[at][:200]}, "sort")), html.Td(f"{cos:.3f}")])
        for at, cos in nearest(found.vectors, matches[0], NEIGHBOURS)
    ]
    heading = html.Thead(html.Tr([html.Th("label"), html.Th("cosine, in all dimensions")]))
    table = html.Table([heading, html.Tbody(rows)], className="ranking wraps")
    return card(f"Nearest to {found.labels[matches[0]][:200]}", table)
