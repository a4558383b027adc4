"""What every request has to pass, and what every answer carries."""

import hmac
import ipaddress
import re
from urllib.parse import urlencode

import flask

from sporo_insight._web.view import digest

_HEADERS = {
    # The browser itself then refuses any request to another host.
    "Content-Security-Policy": "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data: blob:; "
    "script-src 'self' 'unsafe-inline'; object-src 'none'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
}
_LOGIN = """<!DOCTYPE html>
<html lang="en">
<meta name="viewport" content="width=device-width, initial-scale=1"><meta name="color-scheme" content="light dark">
<title>Insight</title><link rel="icon" href="data:,">
<form style="max-width: 340px; margin: 20vh auto; font: 14px/1.5 system-ui, sans-serif">
<h1 style="font-size: 18px">This dashboard needs its token</h1>
<p>{{ "That was not it." if is_wrong }} <code>insight status</code> prints an address that holds the token.</p>
{% for name, value in kept %}<input type="hidden" name="{{ name }}" value="{{ value }}">{% endfor %}
<input name="token" type="password" aria-label="Token" autofocus required> <button>Open</button>
</form>
</html>"""


def add_guards(server: flask.Flask, local_name: str | None, token: str) -> None:
    if local_name is not None:
        server.before_request(lambda: _refuse_foreign_host(local_name))
    if token:
        server.before_request(lambda: _ask_for(token))

    @server.after_request
    def add_headers(response: flask.Response) -> flask.Response:
        response.headers.update(_HEADERS)
        return response


def _refuse_foreign_host(local_name: str) -> flask.Response | None:
    """Otherwise any web page could point a name of its own at 127.0.0.1, and read the runs."""
    if _is_local(flask.request.headers.get("Host", ""), local_name):
        return None
    return flask.Response("This dashboard answers only at localhost.\n", 403, mimetype="text/plain")


def _is_local(host: str, local_name: str) -> bool:
    parts = re.fullmatch(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+))(?::\d+)?", host.lower())
    if parts is None:
        return False
    name = parts[1] or parts[2]
    try:
        return ipaddress.ip_address(name).is_loopback
    except ValueError:
        return name in ("localhost", local_name.lower())


def _ask_for(token: str) -> flask.Response | None:
    """A browser trades the token in its address for a cookie, so that links to the pages do not give it away."""
    request = flask.request
    cookie = f"insight-{digest(request.host)}"  # browsers send a cookie to every port of its host
    kept = [(name, value) for name, value in request.args.items(multi=True) if name != "token"]

    def is_right(given: str) -> bool:
        return hmac.compare_digest(given.encode(errors="replace"), token.encode())

    if is_right(request.args.get("token", "").strip()):
        answer = flask.Response(status=303, headers={"Location": f"?{urlencode(kept)}"})
        answer.set_cookie(cookie, token, httponly=True, samesite="Lax")
        return answer
    if is_right(request.cookies.get(cookie, "")) or is_right(
        request.headers.get("Authorization", "").partition(" ")[2]
    ):
        return None
    page = flask.render_template_string(_LOGIN, kept=kept, is_wrong="token" in request.args)
    return flask.Response(page, 401, {"WWW-Authenticate": "Bearer"})
