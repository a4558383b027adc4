"""Runs: a table of settings and results, and the same as parallel coordinates."""

import datetime
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from dash import html

from sporo_insight._events import items as tags
from sporo_insight._runs.curve import best, direction
from sporo_insight._runs.run import Run
from sporo_insight._web import charts
from sporo_insight._web.parts import Page, button, card, colour, div, facts, limited, no_match, shown, switch
from sporo_insight._web.view import View

ROWS, METRICS, AXES = 50, 6, 8
_USUAL = ("network", "optimizer", "learning_rate", "batch_size")
_INCIDENTAL = ("steps_per_epoch", "eval_data", "eval_steps", "parameters")  # these follow from other settings


class Column(NamedTuple):
    name: str
    value: Callable[[Run], Any]


def varying_settings(runs: Sequence[Run]) -> list[str]:
    names = dict.fromkeys(name for run in runs for name in run.lineage if name not in _INCIDENTAL)
    return [name for name in names if len({repr(run.lineage[name]) for run in runs if name in run.lineage}) > 1]


def render(view: View) -> Page:
    runs = [
        run for run in view.all_runs if view.matches(" ".join([run.name, _state(run), *map(str, run.lineage.values())]))
    ]
    page = Page(None, runs=view.runs)
    page.options = [
        switch(view, "Settings", "columns", {"some": "That differ", "all": "All"}),
        button("Compare picked runs →", {"page": "curves", "q": None, "show": None}, "primary"),
    ]
    if not runs:
        page.body = no_match(view)
        return page
    varying, metrics = varying_settings(view.all_runs), _metrics(view.all_runs)
    known = dict.fromkeys(name for run in view.all_runs for name in run.lineage)
    names = known if view.text("columns") == "all" else varying or [name for name in _USUAL if name in known]
    columns = [Column("run", lambda run: run.name), Column("state", _state), Column("began", _began)]
    columns += [Column("step", lambda run: run.last_step), *metrics, *map(_setting, names)]
    picked = [run for run in runs if run in view.runs]
    axes = [*map(_setting, varying_settings(picked)[: AXES - min(len(metrics), 3)]), *metrics[:3]]
    below = _coordinates(view, page, picked, axes) if len(picked) > 1 and len(axes) > 1 else None
    if len(picked) == 1 and picked[0].lineage:
        below = card(f"Lineage of {picked[0].name}", facts(picked[0].lineage))
    page.body = div("stack", *_table(view, runs, columns), below)
    return page


def _state(run: Run) -> str:
    return "reading" if not run.is_loaded else "live" if run.is_live else "ended"


def _began(run: Run) -> str:
    try:
        return f"{datetime.datetime.fromtimestamp(run.began):%Y-%m-%d %H:%M}"
    except (ValueError, OverflowError, OSError):
        return ""


def _setting(name: str) -> Column:
    return Column(name, lambda run: run.lineage.get(name))


def _metrics(runs: Sequence[Run]) -> list[Column]:
    names = {tag for run in runs for tag in run.curves}
    chosen = [tag for tag in names if direction(tag) or tag.startswith(tags.METRICS_PREFIX)] or names

    def column(tag: str) -> Column:
        name = f"{direction(tag) or 'last'} {tag.removesuffix(tags.WEIGHTS_SUFFIX)}"
        return Column(name, lambda run: best(tag, curve) if (curve := run.curves.get(tag)) else None)

    return [column(tag) for tag in sorted(chosen, key=lambda tag: (tag != tags.LOSS, tag))[:METRICS]]


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) <= sys.float_info.max


def _sorted(runs: list[Run], column: Column, is_descending: bool) -> list[Run]:
    """Numbers, then text; runs with no value stay last either way."""
    values = {run: run.began if column.name == "began" else column.value(run) for run in runs}
    numbers = sorted((run for run in runs if _is_number(values[run])), key=values.__getitem__, reverse=is_descending)
    texts = [run for run in runs if isinstance(values[run], str | bool)]
    ordered = numbers + sorted(texts, key=lambda run: str(values[run]).casefold(), reverse=is_descending)
    return ordered + [run for run in runs if run not in ordered]


def _table(view: View, runs: list[Run], columns: list[Column]) -> tuple[Any, Any]:
    key, is_descending = view.text("sort"), view.text("order") == "down"
    for column in columns:
        runs = _sorted(runs, column, is_descending) if column.name == key else runs

    def heading(name: str) -> Any:
        changes = {"sort": name, "order": "down" if name == key and not is_descending else None}
        return html.Th(button(name + (" ↓" if is_descending else " ↑") * (name == key), changes, "sort", name == key))

    def row(run: Run) -> Any:
        pick = button(
            run.name, {"toggle": run.name}, "run many", run in view.runs, css={"--run": colour(run)}, title=run.name
        )
        state = html.Span(_state(run), className=f"state {_state(run)}")
        return html.Tr([html.Td(pick), html.Td(state), *(html.Td(shown(each.value(run))) for each in columns[2:])])

    chosen, more = limited(view, runs, ROWS)
    table = html.Table([html.Thead(html.Tr([heading(each.name) for each in columns])), html.Tbody([*map(row, chosen)])])
    return div("card scrolls runs", table), more


def _heights(values: list[Any]) -> tuple[list[float], dict[float, str]]:
    """Each value's place on an axis from 0 to 1, and the axis's labels. Numbers that span decades get a log scale."""
    known = [value for value in values if value is not None and (_is_number(value) or not isinstance(value, float))]
    if known and all(map(_is_number, known)):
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
    scales, colours = list(map(_heights, values)), charts.theme(view)
    data = [
        charts.line(
            range(len(axes)), [heights[index] for heights, _ in scales], colour(run), 2, name=charts.plain(run.name)
        )
        | {"mode": "lines+markers", "text": [charts.plain(shown(each[index])) for each in values]}
        | {"hoverinfo": "text+name"}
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
    return card(
        "Picked runs, from settings to results", charts.chart(view, page, "runs", data, x, y, 300, annotations=labels)
    )
