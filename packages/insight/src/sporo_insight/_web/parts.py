"""The pieces that pages are made of. Users' text goes in only as text nodes and attribute values."""

import dataclasses
import json
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from dash import html

from sporo_insight._runs.run import Run
from sporo_insight._web.palette import palette
from sporo_insight._web.view import Change, View

T = TypeVar("T")
CARDS = 12


class Chart(NamedTuple):
    """The two are apart so that a new figure can be sent without the page around it."""

    component: Any
    figure: dict[str, Any]


@dataclasses.dataclass
class Page:
    body: Any
    options: list[Any] = dataclasses.field(default_factory=list)
    runs: Sequence[Run] = ()  # those that it shows
    charts: dict[str, Chart] = dataclasses.field(default_factory=dict)  # by id


def colour(run: Run) -> str:
    return palette()[run.number % len(palette())]


def shown(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, float):
        return "NaN" if math.isnan(value) else f"{value:.5g}"
    return f"{value:,}" if type(value) is int and abs(value) >= 10_000 else str(value)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def div(classes: str, *children: Any, **more: Any) -> Any:
    return html.Div([child for child in children if child is not None], className=classes, **more)


def button(label: Any, changes: Mapping[str, Change], style: str = "chip", is_on: bool = False, **more: Any) -> Any:
    """A click merges `changes` into the URL; see assets/view.js."""
    attributes: dict[str, Any] = {"data-set": json.dumps(changes), "aria-pressed": str(is_on).lower()}
    if "css" in more:
        attributes["style"] = more.pop("css")
    return html.Button(label, className=style, **attributes, **more)


def switch(view: View, label: str, name: str, options: Mapping[str, str], **also: Change) -> Any:
    """Buttons for one setting, whose first option is its default."""
    now, default = view.choice(name, options), next(iter(options))
    buttons = [
        button(text, {name: None if value == default else value, **also}, is_on=value == now)
        for value, text in options.items()
    ]
    return div("switch", html.Span(label, className="label") if label else None, div("chips", *buttons))


def run_label(run: Run) -> Any:
    return html.Span(run.name, className="run-name", style={"--run": colour(run)}, title=run.name)


def card(title: str, *children: Any, actions: Sequence[Any] = (), style: str = "") -> Any:
    heading = html.Header([html.H2(title, title=title), div("actions", *actions)])
    return html.Section([heading, *(child for child in children if child is not None)], className=f"card {style}")


def empty(title: str, text: str, code: str = "") -> Any:
    return div("empty", html.H2(title), html.P(text), html.Pre(code) if code else None)


def no_match(view: View) -> Any:
    return empty("Nothing matches", f"No name here contains “{view.text('q')}”.")


def limited(view: View, items: Sequence[T], first: int = CARDS) -> tuple[Sequence[T], Any]:
    """The items that a page starts with, and a button for more."""
    count = int(view.number("show", first, 1))
    more = button(f"Show more ({len(items) - count:,} left)", {"show": count + first}, "more")
    return items[:count], more if len(items) > count else None


def grid(view: View, tags: Sequence[str], draw: Callable[[str], Any], style: str = "") -> Any:
    """A card for each tag that the search box accepts."""
    chosen, more = limited(view, [tag for tag in tags if view.matches(tag)])
    return div("stack", div(f"grid {style}", *map(draw, chosen)), more) if chosen else no_match(view)


def facts(rows: Mapping[str, Any]) -> Any:
    return html.Dl([cell for name, value in rows.items() for cell in (html.Dt(name), html.Dd(shown(value)))])
