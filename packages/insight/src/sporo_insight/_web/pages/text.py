"""Text: what a run wrote down, the newest first. It is never read as Markdown or HTML."""

import itertools
from collections.abc import Sequence
from typing import Any

from dash import html

from sporo_insight._runs.run import Record, Run
from sporo_insight._web.parts import Page, button, card, div, empty, limited, no_match
from sporo_insight._web.view import View, digest

ENTRIES, CHARACTERS = 5, 20_000


def render(view: View) -> Page:
    run = view.one_run(lambda run: run.records["text"])
    assert run is not None
    if not run.records["text"]:
        example = 'record.add_value("text", "sample", tokenizer.decode(tokens))'
        return Page(empty(f"{run.name} has no text", "To record some with a SummaryRecord:", example), runs=[run])
    cards = filter(None, (_card(view, run, records) for records in run.records["text"].values()))
    chosen, more = limited(view, list(cards))
    return Page(div("stack", div("grid wide", *chosen), more) if chosen else no_match(view), runs=[run])


def _card(view: View, run: Run, records: Sequence[Record]) -> Any:
    tag = records[0].tag
    setting = f"entries.{digest(tag)}"
    count = int(view.number(setting, ENTRIES, 1, 1e9))
    loaded = ((at, records[at].load() or "") for at in reversed(range(len(records))))
    found = list(itertools.islice((each for each in loaded if view.matches(f"{tag} {each[1]}")), count + 1))

    def entry(at: int, text: str) -> Any:
        address = view.link("text", run=run.name, tag=tag, entry=at)
        whole = html.A(f"Open all {len(text):,} characters", href=address) if len(text) > CHARACTERS else None
        return div("entry", html.Span(f"step {records[at].step:,}"), html.Pre(text[:CHARACTERS], tabIndex=0), whole)

    earlier = button("Show earlier ones", {setting: 4 * count}, "more") if len(found) > count else None
    return card(tag, *itertools.starmap(entry, found[:count]), earlier) if found else None
