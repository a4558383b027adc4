"""Curves: the scalars of several runs, overlaid."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from dash import html

from sporo_insight._events import items as tags
from sporo_insight._events.items import Array
from sporo_insight._runs.curve import Curve, direction, mean_and_spread, smoothed, thinned, visible
from sporo_insight._runs.run import Run
from sporo_insight._web import charts
from sporo_insight._web.charts import Json
from sporo_insight._web.pages.runs import varying_settings
from sporo_insight._web.parts import Page, card, colour, empty, grid, shown, switch
from sporo_insight._web.view import View

AXES = {"step": "Step", "epoch": "Epoch", "time": "Time"}
BUCKETS, POINTS_A_CHART, FEW_POINTS = 400, 24_000, 30
_REPEAT = re.compile(r"[-_./ ]*(seed|run|trial|fold|rank)?[-_= ]?\d+$|(?<=.)[-_](\d{8}-\d{6})$")


def render(view: View) -> Page:
    page, cleared = Page(None, runs=view.runs), charts.unzoomed(view)
    groupings = {"": "Off", "name": "name"} | {name: name for name in varying_settings(view.runs)[:4] if name != "seed"}
    page.options = [
        switch(view, "", "x", AXES, **cleared),
        switch(view, "", "y", {"linear": "Linear", "log": "Log"}, **cleared),
        switch(view, "Smooth", "smooth", {"0": "Off", "0.6": "0.6", "0.9": "0.9", "0.99": "0.99"}),
        switch(view, "Group", "group", groupings) if len(view.runs) > 1 else None,
    ]
    names = {tag for run in view.runs for tag in run.curves}
    if names:
        groups = _groups(view.runs, view.choice("group", groupings))
        page.body = grid(
            view, sorted(names - {tags.EPOCH} or names, key=_order), lambda tag: _card(view, page, tag, groups)
        )
    elif not view.runs:
        page.body = empty("No run is picked", "Pick some in the list on the left.")
    elif all(run.is_loaded for run in view.runs):
        page.body = empty("No curves yet", "They appear here as soon as one of these runs records a scalar.")
    else:
        page.body = empty("Reading the runs…", "The newest come first.")
    return page


def _order(tag: str) -> tuple[bool, bool, bool, str]:
    return (
        "loss" not in tag.lower() or tag.startswith(tags.METRICS_PREFIX),
        direction(tag) is None,
        "speed/" in tag,
        tag,
    )


def _groups(runs: Sequence[Run], by: str) -> dict[str, list[Run]]:
    """By name, runs that differ only in a final number, such as a seed, go together."""
    groups = defaultdict(list)
    for run in runs:
        if by == "name":
            groups[_REPEAT.sub("", run.name) or run.name].append(run)
        else:
            groups[f"{by} = {shown(run.lineage[by])}" if by in run.lineage else run.name].append(run)
    return groups


def _places(run: Run, curve: Curve, axis: str) -> Array | None:
    """Where each point lies along the axis."""
    if axis == "step":
        return curve.steps
    if axis == "time":
        return curve.times - min(each.times[0] for each in run.curves.values())
    epochs = run.curves.get(tags.EPOCH)
    return None if epochs is None else np.interp(curve.steps, epochs.steps, epochs.values)


def _card(view: View, page: Page, tag: str, groups: dict[str, list[Run]]) -> Any:
    axis, is_log = view.choice("x", AXES), view.text("y") == "log"
    weight, zoom = view.number("smooth", 0, 0, 0.999), charts.zoom_of(view, tag)[0]
    buckets = int(np.clip(POINTS_A_CHART // (2 * len(groups) * (1 + bool(weight))), 100, BUCKETS))
    data, unplaced, hidden = list[Json](), 0, 0
    for name, runs in groups.items():
        lines = []
        for run in runs:
            if (curve := run.curves.get(tag)) is not None:
                places = _places(run, curve, axis)
                lines += [] if places is None else [(places, curve.values)]
                unplaced += places is None
                hidden += is_log and int((curve.values <= 0).sum())
        if lines:
            is_sparse = all(len(x) < FEW_POINTS for x, _ in lines)  # smoothing would only move them
            data += _traces(name, colour(runs[-1]), lines, 0 if is_sparse else weight, zoom, buckets)
    x = {"title": {"step": "step", "epoch": "epoch", "time": "seconds since the run began"}[axis]}
    y = {"type": "log" if is_log else "linear", "hoverformat": ".6~g", "exponentformat": "e" if is_log else "B"}
    y["minorloglabels"] = "complete"
    has_legend = len(groups) < len(view.runs)
    marks = {"overlaying": "y", "range": [0, 1], "visible": False, "fixedrange": True}
    hover = "x unified" if len(groups) <= 10 else "closest"
    chart = charts.chart(view, page, tag, data, x, y, yaxis2=marks, hovermode=hover, showlegend=has_legend)
    notes = [f"Runs that record no epoch are left out ({unplaced})."] * bool(unplaced)
    notes += ["Values of zero or less have no place on a log scale."] * bool(hidden)
    notes += ["Crosses mark NaN and infinite values."] * any("yaxis" in trace for trace in data)
    download = view.link("curves.csv", tag=tag, runs=[run.name for run in view.runs])
    picture: dict[str, Any] = {"data-png": tag}
    actions = [html.A("CSV", href=download, className="action"), html.Button("PNG", className="action", **picture)]
    return card(tag, chart, html.P(" ".join(notes), className="note") if notes else None, actions=actions)


def _traces(
    name: str, tint: str, lines: list[tuple[Array, Array]], weight: float, zoom: list[float] | None, buckets: int
) -> Iterator[Json]:
    def drawn(x: Array, y: Array) -> Array:
        span = visible(x, min(zoom), max(zoom)) if zoom else slice(0, None)
        return span.start + thinned(y[span], buckets)

    def gapped(values: Array) -> Array:
        return np.where(np.isfinite(values), values, np.nan)

    if len(lines) > 1:
        x, y, spread = mean_and_spread([(x, smoothed(y, weight) if weight else y) for x, y in lines])
        name, kept = f"{name} (mean of {len(lines)})", drawn(x, y)
        whole = kept[np.isfinite(y[kept])]
        yield charts.band(x[whole], (y - spread)[whole], (y + spread)[whole], charts.faded(tint, 0.18))
    else:
        x, y = lines[0]
        kept = drawn(x, y)
        if weight:
            yield charts.line(x[kept], gapped(y[kept]), charts.faded(tint, 0.22), 1)
            y = smoothed(y, weight)
            kept = drawn(x, y)
    x, y = x[kept], y[kept]
    is_finite = np.isfinite(y)
    dots = {"mode": "lines+markers", "marker": {"size": 5, "color": tint}} if is_finite.sum() < FEW_POINTS else {}
    yield charts.line(x, gapped(y), tint, name=charts.plain(name), **dots)
    if not is_finite.all():
        marks = {"mode": "markers", "marker": {"symbol": "x", "size": 8, "color": tint}, "yaxis": "y2"}
        labels = {"text": list(map(shown, y[~is_finite].tolist())), "hoverinfo": "text+name", "showlegend": False}
        yield charts.line(
            x[~is_finite], np.full((~is_finite).sum(), 0.97), tint, name=charts.plain(name), **marks, **labels
        )
