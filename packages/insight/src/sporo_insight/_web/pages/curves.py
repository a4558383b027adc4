"""Curves: the scalars of several runs, overlaid."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from dash import html

from sporo_insight._events import items as tags
from sporo_insight._events.items import Array
from sporo_insight._runs.curve import Curve, direction, mean_and_spread, smoothed, thinned, visible
from sporo_insight._runs.run import Run
from sporo_insight._runs.settings import repeats, spelled, varying_settings
from sporo_insight._web import charts
from sporo_insight._web.charts import Json
from sporo_insight._web.parts import Page, abridged, card, colour, empty, grid, menu, note, shown, switch
from sporo_insight._web.view import View

AXES = {"step": "Step", "epoch": "Epoch", "time": "Time"}
BUCKETS, POINTS_A_CHART, FEW_POINTS = 400, 24_000, 30


def render(view: View) -> Page:
    page = Page(None, runs=view.runs)
    settings = {f"{name} " if name == "name" else name: name for name in varying_settings(view.runs) if name}
    groupings = {"": "Off", "name": "Repeats, by name"} | settings
    grouping = view.choice("group", groupings)
    page.options = [
        switch(view, "", "x", AXES, **charts.unzoomed(view)),
        switch(view, "", "y", {"linear": "Linear", "log": "Log"}, **charts.unzoomed(view, "y")),
        switch(view, "Smooth", "smooth", {"0": "Off", "0.6": "0.6", "0.9": "0.9", "0.99": "0.99"}),
        menu("Group", "group", groupings, grouping) if len(view.runs) > 1 else None,
    ]
    groups = repeats(view.runs) if grouping == "name" else _groups(view.runs, settings.get(grouping))
    if grouping == "name" and len(groups) == len(view.runs):
        page.options.append(note("None of these repeats another, as lr_0.1_seed1 and lr_0.1_seed2 would."))
    names = {tag for run in view.runs for tag in run.curves}
    if names:
        page.body = grid(
            view, sorted(names - {tags.EPOCH} or names, key=_order), lambda tag: _card(view, page, tag, groups)
        )
    elif not view.runs:
        page.body = empty("No run is picked", "Pick some in the list of runs.")
    elif all(run.is_loaded for run in view.runs):
        page.body = empty("No curves yet", "They appear here as soon as one of these runs records a scalar.")
    else:
        page.body = empty("Reading the runs…", "The newest come first.")
    return page


def _order(tag: str) -> tuple[bool, bool, bool, str]:
    return (
        "loss" not in tag.lower() or bool(tags.EVALUATION.match(tag)) or tag.startswith(tags.RESULTS_PREFIX),
        direction(tag) is None,
        "speed/" in tag,
        tag,
    )


def _groups(runs: Sequence[Run], setting: str | None) -> dict[str, list[Run]]:
    groups = defaultdict(list)
    for run in runs:
        groups[f"{setting} = {spelled(run.lineage[setting])}" if setting in run.lineage else run.name].append(run)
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
    labels = abridged(list(groups))
    for name, runs in groups.items():
        lines = []
        for run in runs:
            if (curve := run.curves.get(tag)) is not None:
                places = _places(run, curve, axis)
                lines += [] if places is None else [(places, curve.values)]
                unplaced += places is None
                hidden += is_log and int((curve.values <= 0).sum())
        if lines:
            data += _traces(labels[name], colour(runs[-1]), lines, weight, zoom, buckets)
    x = {"title": {"step": "step", "epoch": "epoch", "time": "seconds since the run began"}[axis]}
    y: Json = {"type": "log" if is_log else "linear", "hoverformat": ".6~g", "exponentformat": "e" if is_log else "B"}
    y["minorloglabels"] = "complete"
    y |= _span_if_constant([run.curves[tag] for run in view.runs if tag in run.curves], is_log)
    has_legend = len(groups) < len(view.runs)
    marks = {"overlaying": "y", "range": [0, 1], "visible": False, "fixedrange": True}
    hover = "x unified" if len(groups) <= 10 else "closest"
    chart = charts.chart(view, page, tag, data, x, y, yaxis2=marks, hovermode=hover, showlegend=has_legend)
    notes = [f"Runs that record no epoch are left out ({unplaced})."] * bool(unplaced)
    notes += ["Values of zero or less have no place on a log scale."] * bool(hidden)
    notes += ["Crosses mark NaN and infinite values."] * any("yaxis" in trace for trace in data)
    notes += ["A line is dotted where only some of its runs reach."] * any("dash" in each["line"] for each in data)
    if (series := tags.EVALUATION.match(tag)) and series[1]:
        notes.append(f"These evaluations are kept apart from those under {tags.METRICS_PREFIX}.")
    download = view.link("curves.csv", tag=tag, runs=[run.name for run in view.runs])
    picture: dict[str, Any] = {"data-png": tag}
    actions = [html.A("CSV", href=download, className="action"), html.Button("PNG", className="action", **picture)]
    return card(tag, chart, note(" ".join(notes)) if notes else None, actions=actions)


def _span_if_constant(curves: list[Curve], is_log: bool) -> Json:
    """A tenth to either side of the value. Plotly would put 0.001 on an axis from -1 to 1."""
    levels = {end for curve in curves for end in curve.extremes or ()}
    if len(levels) != 1 or not (level := levels.pop()) or (is_log and level < 0):
        return {}
    return {"range": sorted(math.log10(each) if is_log else each for each in (0.9 * level, 1.1 * level))}


def _traces(
    name: str, tint: str, lines: list[tuple[Array, Array]], weight: float, zoom: list[float] | None, buckets: int
) -> Iterator[Json]:
    def drawn(x: Array, y: Array) -> Array:
        span = visible(x, min(zoom), max(zoom)) if zoom else slice(0, None)
        return span.start + thinned(y[span], buckets)

    def gapped(values: Array) -> Array:
        return np.where(np.isfinite(values), values, np.nan)

    counts = None
    if len(lines) > 1:
        x, y, spread, counts = mean_and_spread([(x, smoothed(y, weight) if weight else y) for x, y in lines])
        turns = np.flatnonzero(np.diff(counts))  # where a run begins or ends
        kept = drawn(x, y)
        kept = np.union1d(kept, [at for at in (*turns, *turns + 1) if kept[0] <= at <= kept[-1]]).astype(int)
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
    if counts is None:
        yield charts.line(x, gapped(y), tint, name=charts.plain(name), **dots)
    else:
        yield from (trace | dots for trace in _means(name, tint, x, gapped(y), counts[kept], len(lines)))
    if not is_finite.all():
        marks = {"mode": "markers", "marker": {"symbol": "x", "size": 8, "color": tint}, "yaxis": "y2"}
        labels = {"text": list(map(shown, y[~is_finite].tolist())), "hoverinfo": "text+name", "showlegend": False}
        yield charts.line(
            x[~is_finite], np.full((~is_finite).sum(), 0.97), tint, name=charts.plain(name), **marks, **labels
        )


def _means(name: str, tint: str, x: Array, y: Array, counts: Array, size: int) -> Iterator[Json]:
    """A group's line. It is dotted where not all of its runs reach, and there says how many do."""
    is_full = counts == size
    if is_full.any():
        yield charts.line(x, np.where(is_full, y, np.nan), tint, name=charts.plain(f"{name} (mean of {size})"))
    if not is_full.all():
        is_dotted = np.convolve(~is_full, [1, 1, 1])[1:-1] > 0  # with its neighbours, so that the lines meet
        texts = [f"{count:.0f} of its {size} runs" for count in counts]
        hover = {"text": texts, "hovertemplate": "%{y}, from %{text}", "showlegend": not is_full.any()}
        trace = charts.line(x, np.where(is_dotted, y, np.nan), tint, name=charts.plain(name), **hover)
        trace["line"]["dash"] = "dot"
        yield trace
