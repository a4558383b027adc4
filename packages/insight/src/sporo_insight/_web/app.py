"""The Dash app. One callback draws the whole window from the URL, and sends only the parts that have changed."""

import json
from typing import Any

import dash
import flask
import numpy as np
from dash import ALL, ClientsideFunction, Input, Output, State, dcc, html, no_update
from werkzeug.exceptions import BadRequest, HTTPException

from sporo_insight._runs.store import Store
from sporo_insight._web import shell
from sporo_insight._web.guards import add_guards
from sporo_insight._web.parts import div, empty
from sporo_insight._web.routes import add_routes
from sporo_insight._web.view import View, digest

POLL_MILLISECONDS = 700
_REGIONS = ("tabs", "sidebar", "options", "notices", "body")
# The search box is outside Dash's layout, so that no redraw can take the focus or a keystroke. Dash would
# fetch Plotly only once a chart is on the page; named here, it is parsed while the rest loads.
_INDEX = """<!DOCTYPE html>
<html lang="en">
<head>
{%metas%}<title>{%title%}</title><link rel="icon" href="PREFIX/assets/icon.svg">{%css%}
<script defer src="PREFIX/_dash-component-suites/plotly/package_data/plotly.min.js"></script>
</head>
<body>
<input id="search" type="search" aria-label="Search" autocomplete="off" spellcheck="false" data-hints='HINTS'>
<p id="offline" role="alert" hidden>
<b>The server is not answering.</b> This page shows what it last had, and keeps trying.
</p>
{%app_entry%}
<footer>{%config%}{%scripts%}{%renderer%}</footer>
</body>
</html>"""


def create_app(store: Store, prefix: str = "", local_name: str | None = "localhost", token: str = "") -> flask.Flask:
    """With a `local_name`, it answers only requests that are addressed to that name or to this machine's loopback.

    With a `token`, it answers only those that bring it.
    """
    server: Any = flask.Flask(__name__, static_folder=None)
    add_guards(server, local_name, token)
    hints = json.dumps({name: tab.search for name, tab in shell.TABS.items()})
    app = dash.Dash(
        __name__,
        server=server,
        url_base_pathname=f"{prefix}/",
        title="Insight",
        update_title="",
        index_string=_INDEX.replace("HINTS", hints).replace("PREFIX", prefix),
        suppress_callback_exceptions=True,
        add_log_handler=False,
    )
    app.layout = _layout()
    add_routes(server, store, prefix)

    @app.callback(
        [*(Output(name, "children") for name in _REGIONS), Output("figures", "data"), Output("sent", "data")],
        [Input("view", "data"), Input("poll", "n_intervals"), State("sent", "data")],
        running=[(Output("poll", "disabled"), True, False)],  # or a slow answer would be dropped for the next, for ever
    )
    def draw(place: Any, _: int, sent: Any) -> list[Any]:
        if place is None:
            return [no_update] * (len(_REGIONS) + 2)
        query, is_dark, sent = place["query"].encode(errors="replace").decode(), bool(place["isDark"]), dict(sent)
        flask.g.is_drawing = True
        answer = _update(store, prefix, query, is_dark, sent)
        flask.g.is_drawing = False
        return answer

    @server.errorhandler(Exception)
    def blame(error: Exception) -> HTTPException:
        """Dash's routes trust a request, and fail on a malformed one. Only a failure in drawing is the server's own."""
        if isinstance(error, HTTPException):
            return error
        if flask.request.path.startswith(f"{prefix}/_dash-") and not flask.g.get("is_drawing"):
            return BadRequest()
        raise error

    app.clientside_callback(ClientsideFunction("insight", "read"), Output("view", "data"), Input("sent", "id"))
    app.clientside_callback(ClientsideFunction("insight", "fill"), Input("figures", "data"))
    app.clientside_callback(ClientsideFunction("insight", "zoom"), Input({"chart": ALL}, "relayoutData"))
    return server


def _layout() -> Any:
    brand = div("brand", html.B("Insight"), html.Span("sporo"))
    theme = html.Button("◐", id="theme", className="action", title="Switch between light and dark")
    drawer = html.Button("☰ Runs", id="drawer", className="more")
    main = [div("", id="options"), div("", id="notices"), div("", empty("Loading…", ""), id="body")]
    return div(
        "window",
        html.Header([brand, drawer, html.Nav(id="tabs"), theme], className="top"),
        html.Aside(id="sidebar"),
        html.Main(main),
        *(dcc.Store(name) for name in ("view", "figures")),
        dcc.Store("sent", data={}),
        dcc.Interval("poll", interval=POLL_MILLISECONDS),
    )


def _fingerprint(content: Any) -> str:
    return digest(json.dumps(content, default=lambda component: component.to_plotly_json()))


def _update(store: Store, prefix: str, query: str, is_dark: bool, sent: dict[str, Any]) -> list[Any]:
    """`sent` holds a fingerprint of everything that this browser has."""
    moment = [query, is_dark, store.revision, store.identity]
    if sent.get("moment") == moment:
        return [no_update] * (len(_REGIONS) + 2)
    view = View(store, query, is_dark, prefix)
    with np.errstate(all="ignore"):  # a diverged run holds the largest numbers there are
        regions, page = shell.render(view)
    figures = {name: chart.figure for name, chart in page.charts.items()}
    now = {name: _fingerprint(content) for name, content in (regions | figures).items()}
    is_new = {name: sent.get(name) != fingerprint for name, fingerprint in now.items()}
    changed = {name: figure for name, figure in figures.items() if is_new[name] and not is_new["body"]}
    for chart in page.charts.values() if is_new["body"] else ():
        chart.component.figure = chart.figure
    extras = {"figures": changed, "named": shell.named_runs(view, page), "query": query}
    return [*(regions[name] if is_new[name] else no_update for name in _REGIONS), extras, now | {"moment": moment}]
