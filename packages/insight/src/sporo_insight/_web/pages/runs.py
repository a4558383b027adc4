"""Runs: a table of settings and results, and below it, what tells the runs apart."""

import datetime
import math
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from dash import html

from sporo_insight._events import items as tags
from sporo_insight._runs.curve import best, direction
from sporo_insight._runs.run import Run
from sporo_insight._runs.settings import FEWEST_RUNS, influences, is_number, spelled, varying_settings
from sporo_insight._web import charts
from sporo_insight._web.parts import (
    Page,
    abridged,
    button,
    card,
    colour,
    div,
    facts,
    limited,
    menu,
    no_match,
    note,
    run_label,
    shown,
    switch,
)
from sporo_insight._web.view import Change, View

ROWS, METRICS, AXES = 50, 30, 8
_USUAL = ("network", "optimizer", "learning_rate", "batch_size")


class Column(NamedTuple):
    name: str
    value: Callable[[Run], Any]
    is_descending: bool = False  # whether the order that puts the best or the newest first goes down


def render(view: View) -> Page:
    metrics, known = _metrics(view.all_runs), dict.fromkeys(name for run in view.all_runs for name in run.lineage)
    differing = varying_settings(view.all_runs) or [name for name in _USUAL if name in known]
    first_metrics, more_metrics = limited(view, metrics, METRICS, "metrics")
    columns = [Column("run", lambda run: run.name), *first_metrics]
    columns += map(_setting, known if view.text("columns") == "all" else differing)
    columns += [Column("step", lambda run: run.last_step, True), Column("state", _state), Column("began", _began, True)]
    is_searching = bool(view.text("q").strip())
    runs = [run for run in view.all_runs if not is_searching or view.matches(_row_text(run, columns))]
    columns = [each for each in columns if any(each.value(run) is not None for run in runs)]
    compared = runs if is_searching else view.runs
    label = f"Compare the {len(runs):,} found →" if is_searching else "Compare picked runs →"
    changes: dict[str, Change] = {"page": "curves", "q": None, "show": None}
    changes |= {"runs": [run.name for run in runs]} if is_searching else {}
    page = Page(None, runs=view.runs)
    page.options = [
        switch(view, "Settings", "columns", {"some": "That differ", "all": "All"}),
        more_metrics,
        button(label, changes, "primary", disabled=not compared, id="compare"),
    ]
    if not runs:
        page.body = no_match(view)
        return page
    chosen = view.choice("metric", [each.name for each in metrics] or [""])
    metric = [each for each in metrics if each.name == chosen]
    axes = [*map(_setting, varying_settings(compared)[: AXES - 1]), *metric]
    below = div(
        "grid",
        _influences(runs, metrics, metric[0]) if metric and varying_settings(runs) else None,
        _difference(view, compared) if len(compared) > 1 and any(run.lineage for run in compared) else None,
        card(f"Lineage of {compared[0].name}", facts(compared[0].lineage)) if len(compared) == 1 and known else None,
    )
    lines = _coordinates(view, page, compared, axes) if len(compared) > 1 and len(axes) > 1 else None
    page.body = div("stack", *_table(view, runs, columns), below, lines)
    return page


def _row_text(run: Run, columns: list[Column]) -> str:
    """What its row shows. A number is found with its commas and without."""
    text = " ".join(shown(column.value(run)) for column in columns)
    return f"{text} {text.replace(',', '')}"


def _state(run: Run) -> str:
    return "reading" if not run.is_loaded else "live" if run.is_live else "ended"


def _began(run: Run) -> str:
    try:
        return f"{datetime.datetime.fromtimestamp(run.began):%Y-%m-%d %H:%M}"
    except (ValueError, OverflowError, OSError):
        return ""


def _setting(name: str) -> Column:
    def value(run: Run) -> Any:
        given = run.lineage.get(name)
        return int(given) if isinstance(given, float) and given.is_integer() and abs(given) < 1e15 else given

    return Column(name, value)


def _metrics(runs: Sequence[Run]) -> list[Column]:
    """Every curve but those of the run's progress. Evaluations come first, then the others that have a best value."""
    names = {tag for run in runs for tag in run.curves}
    chosen = [tag for tag in names if tag.partition("/")[0] not in (tags.EPOCH, tags.LEARNING_RATE, "speed")]

    def column(tag: str) -> Column:
        short = tag.removesuffix(tags.WEIGHTS_SUFFIX)
        name = f"{direction(tag) or 'last'} {tag if short in names else short}"
        return Column(name, lambda run: best(tag, run.curves[tag]) if tag in run.curves else None, name[:3] == "max")

    def order(tag: str) -> tuple[bool, bool, str]:
        return not re.search(r"(?<![a-z])(eval|val|test|hparam)", tag.lower()), direction(tag) is None, tag

    return [column(tag) for tag in sorted(chosen, key=order)]


def _sorted(runs: list[Run], column: Column, is_descending: bool) -> list[Run]:
    """Numbers, then text; runs with no value stay last either way."""
    values = {run: run.began if column.name == "began" else column.value(run) for run in runs}
    numbers = sorted((run for run in runs if is_number(values[run])), key=values.__getitem__, reverse=is_descending)
    texts = [run for run in runs if isinstance(values[run], str | bool)]
    ordered = numbers + sorted(texts, key=lambda run: str(values[run]).casefold(), reverse=is_descending)
    return list(dict.fromkeys(ordered + runs))


def _table(view: View, runs: list[Run], columns: list[Column]) -> tuple[Any, Any]:
    labels = abridged([run.name for run in view.all_runs])
    key, is_descending = view.text("sort"), view.text("order") == "down"
    for column in columns:
        runs = _sorted(runs, column, is_descending) if column.name == key else runs

    def heading(column: Column) -> Any:
        name, is_key = column.name, column.name == key
        goes_down = not is_descending if is_key else column.is_descending
        label = name + (" ↓" if is_descending else " ↑") * is_key
        return html.Th(
            button(label, {"sort": name, "order": "down" if goes_down else None}, "sort", is_key, title=name)
        )

    def cell(run: Run, column: Column) -> Any:
        text = shown(column.value(run))
        return html.Td(html.Span(text, className=f"state {text}") if column.value is _state else text)

    def row(run: Run) -> Any:
        short = labels[run.name]
        name = [html.Span(run.name, className="whole"), html.Span(short, className="short")]
        look: dict[str, Any] = {"css": {"--run": colour(run)}, "title": run.name}
        pick = button(
            run.name if short == run.name else name, {"toggle": run.name}, "run many", run in view.runs, **look
        )
        return html.Tr([html.Td(pick), *(cell(run, each) for each in columns[1:])])

    chosen, more = limited(view, runs, ROWS)
    table = html.Table([html.Thead(html.Tr([*map(heading, columns)])), html.Tbody([*map(row, chosen)])])
    return div("card scrolls runs", table), more


def _influences(runs: list[Run], metrics: list[Column], metric: Column) -> Any:
    choice = menu("Metric", "metric", {each.name: each.name for each in metrics}, metric.name)
    values = {run: value for run in runs if run.lineage and (value := metric.value(run)) is not None}
    scores = np.array([*values.values()]) * (-1 if metric.name.startswith("min") else 1)
    scores[np.isnan(scores)] = -np.inf  # a run that has only NaN is the worst
    found = influences([run.lineage for run in values], scores, varying_settings([*values])) if values else []
    if len(values) < FEWEST_RUNS or not found:
        text = f"This takes {FEWEST_RUNS} runs or more that differ in this metric, and in a setting that some share."
        return card("Which settings matter", note(text), actions=[choice])

    def span(given: list[Any]) -> str:
        is_range = len(set(given)) > 1 and all(map(is_number, given))
        return f"{shown(min(given))} to {shown(max(given))}" if is_range else spelled(given[0]) or "not set"

    rows = [
        [
            html.Td(name, className="ranked", style={"--width": f"{share:.0%}", "--run": "var(--accent)"}, title=name),
            html.Td(f"{share:.0%}"),
            html.Td(span(given) if share else ""),
        ]
        for name, share, given in found
    ]
    names = ("setting", "explains", "highest at" if metric.name.startswith("last") else "best at")
    table = html.Table([html.Thead(html.Tr([*map(html.Th, names)])), html.Tbody([*map(html.Tr, rows)])])
    text = (
        f"How much of the order of these {len(values):,} runs each setting explains alone, beyond chance. Settings "
        "that were changed together get the same credit."
    )
    return card("Which settings matter", div("ranking influences", table), note(text), actions=[choice])


def _difference(view: View, compared: list[Run]) -> Any:
    runs = {run.name: run for run in view.all_runs}
    left = runs.get(view.text("left"), compared[1])
    right = runs.get(view.text("right"), compared[compared[0] is left])
    names = dict.fromkeys([*left.lineage, *right.lineage])
    pairs = {name: [spelled(run.lineage.get(name)) for run in (left, right)] for name in names}
    differing = {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}
    rows = [
        html.Tr(
            [html.Td(name), *(html.Td(each or "not set") for each in pair)], className="differs" * (name in differing)
        )
        for name, pair in (differing | pairs if view.text("columns") == "all" else differing).items()
    ]
    options = abridged(list(runs))
    sides = [
        html.Th([menu(side, side, options, run.name), run_label(run)])
        for side, run in (("left", left), ("right", right))
    ]
    table = html.Table([html.Thead(html.Tr([html.Th("setting"), *sides])), html.Tbody(rows)], className="difference")
    return card(
        "Two runs side by side", table, note(f"They agree in {len(pairs) - len(differing)} of {len(pairs)} settings.")
    )


def _heights(values: list[Any]) -> tuple[list[float], dict[float, str]]:
    """Each value's place on an axis from 0 to 1, and the axis's labels. Numbers that span decades get a log scale."""
    known = [value for value in values if value is not None and (is_number(value) or not isinstance(value, float))]
    if known and all(map(is_number, known)):
        scale: Callable[[float], float] = math.log if 0 < 50 * min(known) < max(known) else float
        low, span = scale(min(known)), scale(max(known)) - scale(min(known))
        places = {value: (scale(value) - low) / span if span else 0.5 for value in known}
    else:
        distinct = sorted(set(known), key=str)
        places = {value: index / (len(distinct) - 1) if distinct[1:] else 0.5 for index, value in enumerate(distinct)}
    labels: dict[float, str] = {}
    for value, place in sorted(places.items(), key=lambda each: -abs(each[1] - 0.5)):
        if all(abs(place - other) > 0.08 for other in labels):
            labels[place] = shown(value)[:24]
    return [places.get(value, math.nan) for value in values], labels


def _coordinates(view: View, page: Page, runs: list[Run], axes: list[Column]) -> Any:
    """Drawn with plain lines: Plotly's own kind needs WebGL, and cannot give each run its colour."""
    values = [[axis.value(run) for run in runs] for axis in axes]
    scales, colours, names = list(map(_heights, values)), charts.theme(view), abridged([run.name for run in runs])
    data = [
        charts.line(range(len(axes)), [each[index] for each, _ in scales], colour(run), 2, mode="lines+markers")
        | {"text": [charts.plain(shown(each[index])) for each in values]}
        | {"name": charts.plain(names[run.name]), "hoverinfo": "text+name"}
        for index, run in enumerate(runs)
    ]
    look = {"showarrow": False, "xanchor": "left", "xshift": 6, "bgcolor": charts.faded(colours["paper"], 0.8)}
    labels = [
        {"x": position, "y": height, "text": charts.plain(text), **look}
        for position, (_, ticks) in enumerate(scales)
        for height, text in ticks.items()
    ]
    x: charts.Json = {
        "tickvals": [*range(len(axes))],
        "ticktext": [charts.plain(axis.name) for axis in axes],
        "side": "top",
    }
    x |= {"range": [-0.3, len(axes) - 0.5], "fixedrange": True, "gridcolor": charts.faded(colours["text"], 0.5)}
    y = {"range": [-0.08, 1.08], "visible": False, "fixedrange": True}
    chart = charts.chart(view, page, "runs", data, x, y, 300, annotations=labels)
    return card("From settings to results", div("scrolls", div("", chart, style={"minWidth": 110 * len(axes)})))
