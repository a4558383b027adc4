"""Headless Chromium, for the tests that drive the real server."""

import contextlib
import re
import shutil

from insight_kit import PATIENCE
from playwright.sync_api import expect, sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
QUIET = ["gpu", "quic", "background-networking", "component-update", "sync"]
expect.set_options(timeout=PATIENCE * 1000)


@contextlib.contextmanager
def browsing(address, may_fail=None):
    """A page at the address. An error in its console, or a request to any other place, fails the test.

    `may_fail` is a pattern for the errors that the test causes on purpose.
    """
    faults = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=[f"--disable-{name}" for name in QUIET])
        page = browser.new_page(viewport={"width": 1280, "height": 800})
        page.set_default_timeout(PATIENCE * 1000)
        page.on("pageerror", faults.append)
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        own = (address.partition("?")[0], "data:", "blob:")
        page.on("request", lambda request: request.url.startswith(own) or faults.append(request.url))
        page.goto(address)
        yield page
        browser.close()
    assert [each for each in faults if not (may_fail and re.search(may_fail, str(each)))] == []


def plotted(page, title, expression):
    """The value of a JavaScript expression about a card's chart, whose traces are `data`; None until it is drawn."""
    script = f"""title => {{
        const card = [...document.querySelectorAll(".card")].find(each => each.querySelector("h2")?.title === title);
        const {{ _fullData: data, _fullLayout: layout }} = card?.querySelector(".js-plotly-plot") ?? {{}};
        return data?.length ? {expression} : null;
    }}"""
    return page.evaluate(script, title)
