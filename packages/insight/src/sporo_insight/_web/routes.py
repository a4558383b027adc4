"""Downloads, images and whole texts. A request names a run and a tag, never a file."""

import re

import flask

from sporo_insight._runs.store import Store
from sporo_insight._runs.table import csv_pieces
from sporo_insight._web.view import View

_IMAGE_TYPES = {b"\x89PNG": "image/png", b"\xff\xd8\xff": "image/jpeg", b"GIF8": "image/gif"}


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

    @server.get(f"{prefix}/text")
    def text() -> flask.Response:
        asked = view()
        run = store.runs.get(asked.text("run"))
        records = run.records["text"].get(asked.text("tag"), ()) if run else ()
        content = next((each.load() for at, each in enumerate(records) if str(at) == asked.text("entry")), None)
        return flask.abort(404) if content is None else flask.Response(content, mimetype="text/plain")

    @server.get(f"{prefix}/image")
    def image() -> flask.Response:
        asked = view()
        run = store.runs.get(asked.text("run"))
        records = run.records["image"].get(asked.text("tag"), ()) if run else ()
        content = next((each.load() for each in records if str(each.step) == asked.text("step")), None) or b""
        kind = next((kind for opening, kind in _IMAGE_TYPES.items() if content.startswith(opening)), None)
        return flask.Response(content, mimetype=kind) if kind else flask.abort(404)
