"""The token, malformed requests, and the dashboard in a notebook."""

import copy
import re
import subprocess
import sys
import urllib.error
import urllib.request

import pytest
from insight_browser import browsing, plotted
from insight_kit import curve_rows, insight, loaded, serving, wait_for, write_run
from playwright.sync_api import expect

import sporo_insight
from sporo_insight._web import shell
from sporo_insight._web.app import create_app

DRAW = "/_dash-update-component"


@pytest.fixture
def store(tmp_path):
    write_run(tmp_path / "runs/a", [*curve_rows("secret", [1]), (1, "text", "note", "<b>secret</b>")])
    return loaded(tmp_path / "runs")


def drawing(client):
    """What a browser sends to have the page drawn."""
    (callback,) = [each for each in client.get("/_dash-dependencies").json if not each["clientside_function"]]
    outputs = [
        dict(zip(("id", "property"), each.split("."), strict=True)) for each in callback["output"][2:-2].split("...")
    ]
    view, poll = callback["inputs"]
    inputs = [view | {"value": {"query": "", "isDark": False}}, poll | {"value": 1}]
    state = [callback["state"][0] | {"value": {}}]
    return {"output": callback["output"], "outputs": outputs, "inputs": inputs, "state": state, "changedPropIds": []}


def spoiled(body):
    """Copies of a JSON value, each with one part left out or of another type."""
    yield from (None, 7, "\ud800", [[]], {"a": {}})
    for key in body if isinstance(body, dict) else range(len(body)) if isinstance(body, list) else ():
        without = copy.copy(body)
        del without[key]
        yield without
        for part in spoiled(body[key]):
            changed = copy.copy(body)
            changed[key] = part
            yield changed


def test_a_malformed_request_gets_a_4xx_and_fills_no_log(store, caplog):
    client = create_app(store).test_client()
    assert b"secret" in client.post(DRAW, json=drawing(client)).data
    assert {client.post(DRAW, json=body).status_code for body in spoiled(drawing(client))} == {200, 400, 415}
    for data in (b"", b"{", b"\xff", b"[" * 100_000):
        assert client.post(DRAW, data=data, content_type="application/json").status_code == 400
    paths = ["_dash-component-suites/none/x.js", "_dash-component-suites/dash/none.js", "assets/%00", "assets/none"]
    for path in [*paths, "image?run=a&step=x", "text?run=a&tag=note&entry=-1"]:
        assert client.get(f"/{path}").status_code in (400, 404), path
    assert caplog.records == []


def test_a_failure_in_drawing_is_still_the_servers_own(store, monkeypatch, caplog):
    client = create_app(store).test_client()
    monkeypatch.setattr(shell, "render", lambda view: 1 / 0)
    assert client.post(DRAW, json=drawing(client)).status_code == 500
    assert "ZeroDivisionError" in caplog.text


def test_every_route_needs_the_token(store):
    body, client = drawing(create_app(store).test_client()), create_app(store, "", None, "right").test_client()
    paths = ["/curves.csv", "/text?run=a&tag=note&entry=0", "/_dash-layout", "/assets/view.js", "/"]

    def statuses(**options):
        answers = [client.post(DRAW, json=body, **options), *(client.get(path, **options) for path in paths)]
        return {answer.status_code for answer in answers if not answer.close()}

    assert statuses() == statuses(headers={"Authorization": "Bearer wrong"}) == {401}
    assert {client.get(f"/?token={each}").status_code for each in ("", "wrong", "é", "righ")} == {401}
    assert statuses(headers={"Authorization": "Bearer right"}) == {200}
    assert client.get("/?page=runs&token=right").location == "?page=runs"
    assert statuses() == {200}
    assert client.get(paths[1]).mimetype == "text/plain"


def test_a_server_that_is_not_on_loopback_asks_for_a_token(store, tmp_path):
    with serving(tmp_path, store.base, "--host", "0.0.0.0") as address:
        bare, token = address.split("?token=")
        assert (len(token), address in insight(tmp_path, "status").stdout) == (48, True)
        with pytest.raises(urllib.error.HTTPError, match="401") as refusal:
            urllib.request.urlopen(f"{bare}curves.csv")
        refusal.value.close()
        request = urllib.request.Request(f"{bare}curves.csv", headers={"Authorization": f"Bearer {token}"})
        with urllib.request.urlopen(request) as answer:
            assert b"secret" in answer.read()


@pytest.mark.slow
@pytest.mark.needs("chromium")
def test_a_browser_is_asked_for_the_token_and_then_keeps_it_out_of_links(store, tmp_path):
    with (
        serving(tmp_path, store.base, "--token", "chosen") as address,
        browsing(address.replace("token=chosen", "y=log"), may_fail="401") as page,
    ):
        page.get_by_label("Token").fill("chosen")
        page.keyboard.press("Enter")
        page.wait_for_selector(".card")
        wait_for(lambda: plotted(page, "secret", "layout.yaxis.type") == "log")
        assert "chosen" not in page.url


@pytest.mark.slow
@pytest.mark.needs("chromium")
def test_a_notebook_shows_the_dashboard_in_a_frame(store, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    shown = sporo_insight.show(store.base)
    try:
        again = sporo_insight.show(store.base, height=400)
        assert again.address == shown.address
        with browsing(shown.address) as page:
            page.route(
                "**/notebook",
                lambda route: route.fulfill(body=f"{again._repr_html_()}<textarea>", content_type="text/html"),
            )
            page.goto(f"{shown.address}notebook")
            assert page.frame_locator("iframe").locator(".card h2").inner_text() == "secret"
            assert page.locator("iframe").bounding_box()["height"] == 400
            frame = page.frame_locator("iframe")
            frame.locator("#sidebar .run").focus()
            page.locator("textarea").focus()
            write_run(store.base / "b", curve_rows("secret", [2]))
            expect(frame.locator("#sidebar .run")).to_have_count(2)
            expect(page.locator("textarea")).to_be_focused()
        with pytest.raises(RuntimeError, match=r"show: cannot listen on port \d+ .* already in use"):
            sporo_insight.show(tmp_path, port=int(re.search(r":(\d+)/", shown.address)[1]))
    finally:
        shown.stop()
    assert insight(tmp_path, "status").returncode == 1


def test_a_notebooks_server_ends_with_its_kernel(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    script = "import sys, sporo_insight; print(sporo_insight.show(sys.argv[1])._repr_html_())"
    assert '<iframe src="http://127.0.0.1:' in subprocess.check_output(
        [sys.executable, "-c", script, tmp_path / "new"], text=True
    )
    assert insight(tmp_path, "status").returncode == 1
