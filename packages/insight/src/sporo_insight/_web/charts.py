"""Plotly figures, as plain dicts: checking them through `plotly.graph_objects` would take longer than all the rest."""

import base64
import html
from typing import Any

import numpy as np
from dash import dcc

from sporo_insight._web.parts import Chart, Page
from sporo_insight._web.view import View, digest

Json = dict[str, Any]
_FONT = "Inter, system-ui, -apple-system, 'Segoe UI', sans-serif"
_LIGHT = {"paper": "#ffffff", "text": "#5b6577", "grid": "#edf0f4", "strong": "#1a2233"}
_DARK = {"paper": "#171c26", "text": "#97a1b3", "grid": "#252c3a", "strong": "#e6eaf2"}


def plain(text: str) -> str:
    """Plotly reads tags and entities in text."""
    return html.escape(text, quote=False)


def packed(values: Any) -> Json:
    """Numbers as bytes, which keeps NaN and is quicker than a list both to write and to read."""
    return {"dtype": "f8", "bdata": base64.b64encode(np.asarray(values, "<f8").tobytes()).decode()}


def faded(colour: str, opacity: float) -> str:
    return f"rgba({int(colour[1:3], 16)},{int(colour[3:5], 16)},{int(colour[5:], 16)},{opacity:.2f})"


def line(x: Any, y: Any, colour: str, width: float = 1.6, /, **more: Any) -> Json:
    """Unless it is given a name, it is only a backdrop: not in the legend, and not under the pointer."""
    trace = {"type": "scatter", "mode": "lines", "x": packed(x), "y": packed(y)}
    backdrop = {} if "name" in more else {"hoverinfo": "skip", "showlegend": False}
    return trace | {"line": {"color": colour, "width": width}} | backdrop | more


def band(x: Any, low: Any, high: Any, fill: str) -> Json:
    return line(np.append(x, x[::-1]), np.append(low, high[::-1]), fill, 0, fill="toself", fillcolor=fill)


def theme(view: View) -> dict[str, str]:
    return _DARK if view.is_dark else _LIGHT


def zoom_of(view: View, name: str) -> tuple[list[float] | None, list[float] | None]:
    """The range of each axis that the user has zoomed to."""

    def limits(axis: str) -> list[float] | None:
        try:
            low, high = map(float, view.text(f"zoom.{digest(name)}.{axis}").split(","))
        except ValueError:
            return None
        return [low, high] if np.isfinite([low, high]).all() and low != high else None

    return limits("x"), limits("y")


def unzoomed(view: View, axes: str = "xy") -> dict[str, None]:
    return dict.fromkeys(name for name in view.settings if name.startswith("zoom.") and name[-1] in axes)


def chart(
    view: View, page: Page, name: str, data: list[Json], x: Json, y: Json, height: int | str = 280, **more: Any
) -> Any:
    """An empty chart for the page's body. Its figure goes into `page.charts`, to be sent whenever it changes."""
    colours = theme(view)

    def axis(given: Json, limits: list[float] | None) -> Json:
        common = {"gridcolor": colours["grid"], "zeroline": False, "automargin": True, "exponentformat": "e"}
        title = {"title": {"text": plain(given.get("title", "")), "standoff": 6}}
        span = {"range": limits, "autorange": False} if limits else {}
        return common | {"autorange": "range" not in given} | given | title | span

    layout = {
        "paper_bgcolor": colours["paper"],
        "plot_bgcolor": colours["paper"],
        "font": {"family": _FONT, "size": 11, "color": colours["text"]},
        "margin": {"l": 44, "r": 14, "t": 10, "b": 34},
        "showlegend": False,
        "legend": {"orientation": "h", "y": 1, "yanchor": "bottom", "itemclick": False, "itemdoubleclick": False},
        "hoverlabel": {"bgcolor": colours["paper"], "font": {"color": colours["strong"]}, "namelength": -1},
        "xaxis": axis(x, zoom_of(view, name)[0]),
        "yaxis": axis(y, zoom_of(view, name)[1]),
    }
    config: Any = {"displayModeBar": False, "showSendToCloud": False, "showTips": False, "doubleClick": "autosize"}
    component = dcc.Graph(id={"chart": digest(name)}, config=config, responsive=True, style={"height": height})
    page.charts[digest(name)] = Chart(component, {"data": data, "layout": layout | more})
    return component
