"""The pieces that pages are made of. Users' text goes in only as text nodes and attribute values."""

import bisect
import dataclasses
import json
import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from dash import html

from sporo_insight._runs.run import Run
from sporo_insight._web.palette import palette
from sporo_insight._web.view import Change, View

T = TypeVar("T")
CARDS = 12
LONG_NAME = 32
MENU_ENTRIES = 1000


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


def menu(label: str, name: str, options: Mapping[str, str], chosen: str) -> Any:
    """A list to choose a setting from. The option "" removes it. assets/view.js fills the list, which may be long."""
    data = {"data-name": name, "data-chosen": chosen, "data-options": json.dumps([*options.items()])}
    attributes: dict[str, Any] = {**data, "aria-label": label}
    return html.Label([html.Span(label, className="label"), html.Select(**attributes)], className="switch")


def stepper(view: View, name: str, label: str, places: Sequence[int], default: int = 0) -> tuple[int, Any]:
    """The chosen one of `places`, by position, and controls to move. Reaching the default lets it follow a live run."""
    at = min(bisect.bisect_left(places, view.number(name, places[default])), len(places) - 1)

    def setting(index: int) -> str:
        return "" if index == default % len(places) else str(places[index])

    def to(symbol: str, title: str, index: int) -> Any:
        index = min(max(index, 0), len(places) - 1)
        return button(symbol, {name: setting(index) or None}, "action", disabled=index == at, title=f"{title} {label}")

    listed = sorted({*range(0, len(places), -(-len(places) // MENU_ENTRIES)), at, len(places) - 1})
    choice = menu(label, name, {setting(index): f"{places[index]:,}" for index in listed}, setting(at))
    return at, div("stepper", to("\u2039", "Previous", at - 1), choice, to("\u203a", "Next", at + 1))


def abridged(names: Sequence[str]) -> dict[str, str]:
    """Short labels. Long names lose the words that all of them begin and end with, and keep what differs."""
    words = {name: re.split(r"(?<=[-_/, ])", name) for name in names if len(name) > LONG_NAME}

    def shared(lists: list[list[str]]) -> int:
        return next((at for at, column in enumerate(zip(*lists, strict=False)) if len(set(column)) > 1), 0)

    first = max(shared([*words.values()]) - 1, 0)  # the word before a value often says what it is
    last = shared([each[first:][::-1] for each in words.values()])
    short = {name: "…" * bool(first) + "".join(each[first : len(each) - last]) for name, each in words.items()}
    return {name: short[name].rstrip("-_/, ") + "…" * bool(last) if name in short else name for name in names}


def run_label(run: Run) -> Any:
    return html.Span(run.name, className="run-name", style={"--run": colour(run)}, title=run.name)


def card(title: str, *children: Any, actions: Sequence[Any] = (), style: str = "") -> Any:
    heading = html.Header([html.H2(title, title=title), div("actions", *actions)])
    return html.Section([heading, *(child for child in children if child is not None)], className=f"card {style}")


def note(text: str, style: str = "") -> Any:
    return html.P(text, className=f"note {style}".strip())


def empty(title: str, text: str, code: str = "") -> Any:
    return div("empty", html.H2(title), html.P(text), html.Pre(code) if code else None)


def no_match(view: View) -> Any:
    return empty("Nothing matches", f"Nothing here contains “{view.text('q')}”.")


def limited(view: View, items: Sequence[T], first: int = CARDS, noun: str = "") -> tuple[Sequence[T], Any]:
    """The items that a page starts with, and a button for more. A second list on the page needs a `noun`."""
    count = int(view.number(noun or "show", first, 1))
    label = f"Show more {noun}".strip()
    more = button(f"{label} ({len(items) - count:,} left)", {noun or "show": count + first}, "more", title=label)
    return items[:count], more if len(items) > count else None


def grid(view: View, tags: Sequence[str], draw: Callable[[str], Any], style: str = "") -> Any:
    """A card for each tag that the search box accepts."""
    chosen, more = limited(view, [tag for tag in tags if view.matches(tag)])
    return div("stack", div(f"grid {style}", *map(draw, chosen)), more) if chosen else no_match(view)


def facts(rows: Mapping[str, Any]) -> Any:
    return html.Dl([cell for name, value in rows.items() for cell in (html.Dt(name), html.Dd(shown(value)))])
