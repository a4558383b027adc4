"""What surrounds every page: the tabs, the list of runs and the notices."""

from collections.abc import Callable
from typing import Any, NamedTuple

from dash import html

from sporo_insight._runs.health import findings
from sporo_insight._runs.run import Run
from sporo_insight._web.pages import (
    classes,
    curves,
    embeddings,
    graph,
    health,
    landscape,
    profile,
    runs,
    samples,
    tensors,
    text,
)
from sporo_insight._web.parts import Page, abridged, button, colour, counted, div, empty
from sporo_insight._web.view import Change, View

NOTICES = 4
_EXAMPLE = 'collector = ms.SummaryCollector("{}/first-run")\nmodel.train(10, data, callbacks=[collector])'


class Tab(NamedTuple):
    render: Callable[[View], Page]
    search: str  # what the search box looks for
    compares: bool  # whether it shows several runs


TABS = {
    "curves": Tab(curves.render, "Filter tags", True),
    "runs": Tab(runs.render, "Search runs", True),
    "graph": Tab(graph.render, "Find an op or a Cell", False),
    "histograms": Tab(samples.histograms, "Filter tags", False),
    "images": Tab(samples.images, "Filter tags", False),
    "tensors": Tab(tensors.render, "Filter tags", False),
    "text": Tab(text.render, "Search the text", False),
    "classes": Tab(classes.render, "Filter tags", False),
    "embeddings": Tab(embeddings.render, "Find a label", False),
    "landscape": Tab(landscape.render, "Filter landscapes", True),
    "profile": Tab(profile.render, "Filter by name", False),
    "health": Tab(health.render, "Filter runs", True),
}


def render(view: View) -> tuple[dict[str, Any], Page]:
    """The content of each region of the window, and the page in its middle."""
    name = view.choice("page", TABS)
    if view.all_runs:
        page = TABS[name].render(view)
    elif view.store.has_looked:
        hint = f"Nothing under {view.store.base} holds summaries. This page fills in as soon as a run begins:"
        page = Page(empty("No runs yet", hint, _EXAMPLE.format(view.store.base)))
    else:
        page = Page(empty("Looking for runs…", str(view.store.base)))
    regions = {
        "tabs": _tabs(view, name),
        "sidebar": _sidebar(view, page, TABS[name].compares),
        "options": [each for each in page.options if each is not None],
        "notices": _notices(view, page),
        "body": page.body,
    }
    return regions, page


def named_runs(view: View, page: Page) -> dict[str, list[str]]:
    """The settings that make a link show the runs that the page shows now, whichever begin later."""
    named = {"runs": [run.name for run in view.runs]}
    return named if TABS[view.choice("page", TABS)].compares else named | {"run": [run.name for run in page.runs]}


def _tabs(view: View, current: str) -> list[Any]:
    troubles = sum(len(findings(run)) for run in view.runs)
    badges = {"health": html.Span(troubles, className="badge") if troubles else None}
    return [
        button(
            [name.title(), badges.get(name)],
            {"page": name, "q": None, "show": None},
            "tab",
            name == current,
            id=f"to-{name}",
        )
        for name in TABS
    ]


def _sidebar(view: View, page: Page, compares: bool) -> list[Any]:
    every = [run.name for run in view.all_runs]
    labels = abridged(every)

    def entry(run: Run) -> Any:
        changes: dict[str, Change] = {"toggle": run.name} if compares else {"run": run.name, "open": None, "node": None}
        style = f"run {'many' if compares else 'one'}" + " is-live" * run.is_live + " is-reading" * (not run.is_loaded)
        return button(labels[run.name], changes, style, run in page.runs, css={"--run": colour(run)}, title=run.name)

    shortcuts = [button("All", {"runs": every}, "action"), button("None", {"runs": [""]}, "action")]
    heading = html.Header(
        [html.H2(counted(len(every), "run")), div("actions", *shortcuts * (compares and bool(every)))]
    )
    folder = html.P(str(view.store.base), className="folder", title=str(view.store.base))
    return [heading, div("list", *map(entry, view.all_runs)), folder]


def _notices(view: View, page: Page) -> list[Any]:
    texts = [*view.store.notices, *(f"{run.name}: {each}" for run in page.runs for each in run.notices)]
    named = view.settings.get("runs" if TABS[view.choice("page", TABS)].compares else "run", ())
    if view.store.has_looked and (absent := [name for name in named if name and name not in view.store.runs]):
        texts.insert(0, f"The link names runs that are not here: {', '.join(absent[:3])}{', …' * (len(absent) > 3)}")
    if len(texts) > NOTICES:
        texts[NOTICES - 1 :] = [f"And {len(texts) - NOTICES + 1} more. Pick fewer runs to read them."]
    return [html.P(each, className="notice") for each in texts]
