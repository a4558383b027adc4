"""Downloads and images, and the guards on every request. A request names a run and a tag, never a file."""

import ipaddress
import re

import flask

from sporo_insight._runs.store import Store
from sporo_insight._runs.table import csv_pieces
from sporo_insight._web.view import View

_IMAGE_TYPES = {b"\x89PNG": "image/png", b"\xff\xd8\xff": "image/jpeg", b"GIF8": "image/gif"}
_HEADERS = {
    # The browser itself then refuses any request to another host.
    "Content-Security-Policy": "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data: blob:; "
    "script-src 'self' 'unsafe-inline'; object-src 'none'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
}


def _is_local(host: str, local_name: str) -> bool:
    parts = re.fullmatch(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+))(?::\d+)?", host.lower())
    if parts is None:
        return False
    name = parts[1] or parts[2]
    try:
        return ipaddress.ip_address(name).is_loopback
    except ValueError:
        return name in ("localhost", local_name.lower())


def add_guards(server: flask.Flask, local_name: str | None) -> None:
    @server.before_request
    def refuse_foreign_hosts() -> flask.Response | None:
        """Otherwise any web page could point a name of its own at 127.0.0.1, and read the runs."""
        if local_name is None or _is_local(flask.request.headers.get("Host", ""), local_name):
            return None
        return flask.Response("This dashboard answers only at localhost.\n", 403, mimetype="text/plain")

    @server.after_request
    def add_headers(response: flask.Response) -> flask.Response:
        response.headers.update(_HEADERS)
        return response


def add_routes(server: flask.Flask, store: Store, prefix: str) -> None:
    def view() -> View:
        return View(store, flask.request.query_string.decode(errors="replace"))

    if prefix:
        server.add_url_rule("/", "root", lambda: flask.redirect(f"{prefix}/"))

    @server.get(f"{prefix}/curves.csv")
    def curves() -> flask.Response:
        asked = view()
        name = re.sub(r"[^A-Za-z0-9]+", "_", asked.text("tag"))[:80] or "curves"
        pieces = csv_pieces(asked.runs, lambda tag: tag == asked.text("tag", tag))
        return flask.Response(
            pieces, mimetype="text/csv", headers={"Content-Disposition": f"attachment; filename={name}.csv"}
        )

    @server.get(f"{prefix}/image")
    def image() -> flask.Response:
        asked = view()
        run = store.runs.get(asked.text("run"))
        records = run.records["image"].get(asked.text("tag"), ()) if run else ()
        content = next((each.load() for each in records if str(each.step) == asked.text("step")), None) or b""
        kind = next((kind for opening, kind in _IMAGE_TYPES.items() if content.startswith(opening)), None)
        return flask.Response(content, mimetype=kind) if kind else flask.abort(404)
