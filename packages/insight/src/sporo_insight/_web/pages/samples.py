"""Histograms, images and tensors: what one run recorded at some of its steps."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from dash import html

from sporo_insight._events import items as tags
from sporo_insight._events.items import Array, Histogram
from sporo_insight._runs.run import Record, Run
from sporo_insight._web import charts
from sporo_insight._web.charts import Json
from sporo_insight._web.parts import Page, button, card, colour, div, empty, grid, shown, switch
from sporo_insight._web.view import View, digest

RIDGES, BAND_STEPS, BINS = 20, 100, 48
CELLS = 100  # along each side of a tensor's map

Draw = Callable[[View, Page, Run, Sequence[Record]], Any]


def _page(view: View, kind: str, draw: Draw, example: str, style: str = "") -> Page:
    run = view.one_run(lambda run: run.records[kind])
    assert run is not None
    page, records = Page(None, runs=[run]), run.records[kind]
    if records:
        names = [tag.removeprefix(tags.GRADIENTS_PREFIX).removesuffix(tags.WEIGHTS_SUFFIX) for tag in records]
        firsts = {name: position for position, name in reversed(list(enumerate(names)))}
        order = [tag for _, tag in sorted(zip(names, records, strict=True), key=lambda each: firsts[each[0]])]
        page.body = grid(view, order, lambda tag: draw(view, page, run, records[tag]), style)
    else:
        page.body = empty(f"{run.name} has no {kind}s", "To record one from inside a network:", example)
    return page


def histograms(view: View) -> Page:
    page = _page(view, "histogram", _histogram, 'ops.HistogramSummary()("hidden", x)')
    page.options = [switch(view, "", "style", {"ridges": "Ridges", "bands": "Percentiles"}, **charts.unzoomed(view))]
    return page


def images(view: View) -> Page:
    return _page(view, "image", _image, 'ops.ImageSummary()("generated", images)', "wide")


def tensors(view: View) -> Page:
    return _page(view, "tensor", _tensor, 'ops.TensorSummary()("attention", weights)')


def _histogram(view: View, page: Page, run: Run, records: Sequence[Record]) -> Any:
    tag, has_bands = records[0].tag, view.text("style") == "bands"
    picks = np.unique(np.linspace(0, len(records) - 1, BAND_STEPS if has_bands else RIDGES).round().astype(int))
    loaded = [(records[index].step, records[index].load()) for index in picks]
    drawn = [(step, each) for step, each in loaded if each and each.counts.sum() and np.isfinite(each.edges).all()]
    spoiled = next((each for each in records if each.moments and each.moments.non_finite), None)
    note = (
        html.P(f"NaN or infinite values, first at step {spoiled.step:,}, are not drawn.", className="note bad")
        if spoiled
        else None
    )
    if not drawn:
        return card(tag, html.P("It has no finite values.", className="note"), note)
    if has_bands:
        return card(
            tag,
            charts.chart(view, page, tag, _bands(drawn, colour(run)), {"title": "step"}, {}, hovermode="x unified"),
            note,
        )
    rows = range(len(drawn))[:: -max(len(drawn) // 5, 1)]
    y = {"title": "step", "tickvals": [-row for row in rows], "ticktext": [f"{drawn[row][0]:,}" for row in rows]}
    return card(
        tag, charts.chart(view, page, tag, _ridges(view, drawn, colour(run)), {}, y | {"showgrid": False}), note
    )


def _shares(histogram: Histogram) -> Array:
    """The share of the values below each edge."""
    return np.append(0, np.cumsum(histogram.counts)) / histogram.counts.sum()


def _ridges(view: View, drawn: list[tuple[int, Histogram]], tint: str) -> list[Json]:
    """One hill for each step on shared bins, each scaled to its own peak, with the latest in front."""
    low, high = min(each.edges[0] for _, each in drawn), max(each.edges[-1] for _, each in drawn)
    margin = (high - low) / BINS or abs(low) or 1
    edges = np.linspace(low - margin, high + margin, BINS + 1)
    x, traces = np.concatenate([edges[:1], (edges[:-1] + edges[1:]) / 2, edges[-1:]]), []
    for row, (step, each) in enumerate(drawn):
        heights = np.diff(np.interp(edges, each.edges, _shares(each), left=0, right=1))
        y = np.pad(heights / (heights.max() or 1) * max(len(drawn) / 5, 1), 1) - row
        moments = each.moments
        mean = moments.total / (moments.size or 1)
        label = f"step {step:,}: from {moments.low:.4g} to {moments.high:.4g}, mean {mean:.4g}"
        fill = {"fill": "toself", "fillcolor": charts.faded(tint, 0.45 + 0.55 * (row + 1) / len(drawn))}
        traces.append(charts.line(x, y, charts.theme(view)["paper"], 1, name="", text=label, hoverinfo="text", **fill))
    return traces


def _bands(drawn: list[tuple[int, Histogram]], tint: str) -> list[Json]:
    steps, levels = np.array([step for step, _ in drawn]), [0, 0.05, 0.25, 0.5, 0.75, 0.95, 1]
    rows = np.array([np.interp(levels, _shares(each), each.edges) for _, each in drawn]).T
    bands = [
        charts.band(steps, rows[index], rows[-1 - index], charts.faded(tint, 0.1 * (index + 1))) for index in range(3)
    ]
    return [*bands, charts.line(steps, rows[3], tint, name="median", mode="lines+markers", marker={"size": 3})]


def _stepper(view: View, name: str, label: str, places: Sequence[int], default: int) -> tuple[int, Any]:
    """The chosen one of `places`, by position, and buttons to move. Reaching the default lets it follow a live run."""
    wanted = view.number(name, places[default])
    at = min(int(np.searchsorted(places, wanted)), len(places) - 1)

    def to(symbol: str, title: str, index: int) -> Any:
        index = min(max(index, 0), len(places) - 1)
        changes = {name: None if index == default % len(places) else str(places[index])}
        return button(symbol, changes, "action", disabled=index == at, title=f"{title} {label}")

    before, after = (
        [to("«", "First", 0), to("\u2039", "Previous", at - 1)],
        [to("\u203a", "Next", at + 1), to("»", "Last", len(places))],
    )
    return at, div("stepper", *before, html.Span(f"{label} {places[at]:,}"), *after)


def _at_step(view: View, records: Sequence[Record]) -> tuple[Record, Any]:
    at, stepper = _stepper(view, f"step.{digest(records[0].tag)}", "step", [each.step for each in records], -1)
    return records[at], stepper


def _image(view: View, page: Page, run: Run, records: Sequence[Record]) -> Any:
    record, stepper = _at_step(view, records)

    def picture(each: Record) -> Any:
        source = view.link(
            "image", run=run.name, tag=each.tag, step=each.step, version=digest(f"{each.tail.path}{each.position}")
        )
        return html.Img(src=source, alt=f"{each.tag} at step {each.step}")

    picks = [records[index] for index in np.unique(np.linspace(0, len(records) - 1, 6).round().astype(int))]
    strip = [
        button([picture(each), f"{each.step:,}"], {f"step.{digest(each.tag)}": each.step}, "thumb", each is record)
        for each in picks
    ]
    return card(
        record.tag, div("picture", picture(record)), div("strip", *strip) if picks[1:] else None, actions=[stepper]
    )


def _tensor(view: View, page: Page, run: Run, records: Sequence[Record]) -> Any:
    record, stepper = _at_step(view, records)
    array = record.load()
    if array is None or not array.size:
        return card(record.tag, html.P("It has no values.", className="note"), actions=[stepper])
    planes = np.atleast_2d(array).reshape(-1, *np.atleast_2d(array).shape[-2:])
    index, slicer = _stepper(view, f"slice.{digest(record.tag)}", "slice", range(len(planes)), 0)
    plane, finite = planes[index, :CELLS, :CELLS], array[np.isfinite(array)].astype(np.float64)
    notes = [f"{array.dtype}{list(array.shape)}"]
    notes += [f"from {finite.min():.4g} to {finite.max():.4g}, mean {finite.mean():.4g}"] if finite.size else []
    notes += [f"{array.size - finite.size:,} not finite"] * (finite.size < array.size)
    notes += [f"the first {CELLS} rows and columns"] * (plane.size < planes[0].size)
    cells, paper = plane.tolist(), charts.theme(view)["grid"]
    is_signed = bool(finite.size and finite.min() < 0)
    scale = [[0, "#f97316"], [0.5, paper], [1, "#3b82f6"]] if is_signed else [[0, paper], [1, "#3b82f6"]]
    trace: Json = {"type": "heatmap", "colorscale": scale, "hovertemplate": "[%{y}, %{x}] = %{text}<extra></extra>"}
    trace |= {"z": [[float(each) if math.isfinite(each) else None for each in row] for row in cells]}
    trace |= {"text": [list(map(shown, row)) for row in cells], "colorbar": {"thickness": 8, "outlinewidth": 0}}
    trace |= {"zmid": 0} if is_signed else {}
    if max(plane.shape) <= 10:
        trace |= {
            "texttemplate": "%{z:.3~g}",
            "xgap": 2,
            "ygap": 2,
            "textfont": {"color": charts.theme(view)["strong"]},
        }
    x, y = ({"showgrid": False, "dtick": max(size // 10, 1)} for size in plane.shape[::-1])
    chart = charts.chart(view, page, record.tag, [trace], x, y | {"range": [len(plane) - 0.5, -0.5]})
    footer = div("footer", html.P(" · ".join(notes), className="note"), slicer if len(planes) > 1 else None)
    return card(record.tag, chart, footer, actions=[stepper])
