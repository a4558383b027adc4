"""Histograms and images, and what the other pages share that show what one run recorded at some of its steps."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from dash import html

from sporo_insight._events import items as tags
from sporo_insight._events.items import Array, Histogram
from sporo_insight._runs.health import frozen_weights
from sporo_insight._runs.run import Record, Run
from sporo_insight._web import charts
from sporo_insight._web.charts import Json
from sporo_insight._web.parts import Page, button, card, colour, div, empty, grid, note, stepper, switch
from sporo_insight._web.view import View, digest

RIDGES, BAND_STEPS, BINS = 20, 100, 48

Draw = Callable[[View, Page, Run, Sequence[Record]], Any]


def page_of(view: View, kind: str, draw: Draw, example: str, style: str = "") -> Page:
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
    page = page_of(view, "histogram", _histogram, 'ops.HistogramSummary()("hidden", x)')
    page.options = [switch(view, "", "style", {"ridges": "Ridges", "bands": "Percentiles"}, **charts.unzoomed(view))]
    return page


def images(view: View) -> Page:
    return page_of(view, "image", _image, 'ops.ImageSummary()("generated", images)', "wide")


def _histogram(view: View, page: Page, run: Run, records: Sequence[Record]) -> Any:
    tag, has_bands = records[0].tag, view.text("style") == "bands"
    picks = np.unique(np.linspace(0, len(records) - 1, BAND_STEPS if has_bands else RIDGES).round().astype(int))
    loaded = [(records[index].step, records[index].load()) for index in picks]
    drawn = [(step, each) for step, each in loaded if each and each.counts.sum() and np.isfinite(each.edges).all()]
    spoiled = next((each for each in records if each.moments and each.moments.non_finite), None)
    remark = note(f"NaN or infinite values, first at step {spoiled.step:,}, are not drawn.", "bad") if spoiled else None
    is_frozen = tag.removesuffix(tags.WEIGHTS_SUFFIX) in frozen_weights(run)
    marks = [html.Span("frozen", className="state")] * is_frozen
    if not drawn:
        return card(tag, note("It has no finite values."), remark, actions=marks)
    if has_bands:
        chart = charts.chart(view, page, tag, _bands(drawn, colour(run)), {"title": "step"}, {}, hovermode="x unified")
        return card(tag, chart, remark, actions=marks)
    rows = range(len(drawn))[:: -max(len(drawn) // 5, 1)]
    y = {"title": "step", "tickvals": [-row for row in rows], "ticktext": [f"{drawn[row][0]:,}" for row in rows]}
    chart = charts.chart(view, page, tag, _ridges(view, drawn, colour(run)), {}, y | {"showgrid": False})
    return card(tag, chart, remark, actions=marks)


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


def at_step(view: View, records: Sequence[Record]) -> tuple[Record, Any]:
    at, control = stepper(view, f"step.{digest(records[0].tag)}", "step", [each.step for each in records], -1)
    return records[at], control


def _image(view: View, page: Page, run: Run, records: Sequence[Record]) -> Any:
    record, steps = at_step(view, records)

    def picture(each: Record) -> Any:
        source = view.link(
            "image", run=run.name, tag=each.tag, step=each.step, version=digest(f"{each.source.path}{each.position}")
        )
        return html.Img(src=source, alt=f"{each.tag} at step {each.step}")

    picks = [records[index] for index in np.unique(np.linspace(0, len(records) - 1, 6).round().astype(int))]
    strip = [
        button([picture(each), f"{each.step:,}"], {f"step.{digest(each.tag)}": each.step}, "thumb", each is record)
        for each in picks
    ]
    return card(
        record.tag, div("picture", picture(record)), div("strip", *strip) if picks[1:] else None, actions=[steps]
    )
