"""Profile: where a run's time goes."""

import re
from typing import Any

from dash import html

from sporo_insight._runs.health import data_wait
from sporo_insight._runs.profile import Total, profile_of
from sporo_insight._web.parts import Page, card, colour, div, empty, limited
from sporo_insight._web.view import View

_EXAMPLE = "with ms.Profiler(output_path=summary_dir):\n    model.train(1, data.take(20))"


def render(view: View) -> Page:
    run = view.one_run(lambda run: run.trace_time)
    assert run is not None
    shares, below = [], empty(f"{run.name} has no profile", "To see its time by kernel and by layer:", _EXAMPLE)
    if times := data_wait(run):
        shares.append(_share("An average step", {"computing": times[1], "waiting for data": times[0]}))
    profile = profile_of(run) if run.trace_time else None
    if isinstance(profile, str):
        below = empty("The profile cannot be shown", profile)
    elif profile is not None:
        busy = sum(total.milliseconds for total in profile.by_kernel.values())
        python = sum(total.milliseconds for total in profile.in_python.values())
        parts = {"in kernels": busy, "in Cells' Python": python} if python else {"in kernels": busy}
        parts["elsewhere, as for data"] = max(profile.milliseconds - busy - python, 0)
        shares.append(_share("The profiled time", parts))
        rankings = [
            _ranking(view, "Time by kernel", "kernel", profile.by_kernel),
            _ranking(view, "Time by layer", "layer", profile.by_layer),
            _ranking(view, "Time in Python", "layer", profile.in_python) if python else None,
        ]
        below = div("grid wide", *rankings)
    return Page(div("stack", div("grid", *shares) if shares else None, below, style={"--run": colour(run)}), runs=[run])


def _share(title: str, parts: dict[str, float]) -> Any:
    whole = sum(parts.values()) or 1
    bar = div("share", *(html.Span(style={"flexGrow": value / whole}) for value in parts.values()))
    figures = [
        div("figure", html.B(f"{value:,.2f} ms"), f"{value / whole:.0%} {name}") for name, value in parts.items()
    ]
    return card(title, div("figures", *figures), bar)


def _ranking(view: View, title: str, noun: str, totals: dict[str, Total]) -> Any:
    whole = sum(total.milliseconds for total in totals.values()) or 1
    ranked = sorted((each for each in totals.items() if view.matches(each[0])), key=lambda each: -each[1].milliseconds)
    chosen, more = limited(view, ranked, 10)

    has_rates = any(total.flops for total in totals.values())

    def row(name: str, total: Total) -> Any:
        rate = f"{total.flops / total.milliseconds / 1e6:.1f}" if total.flops and total.milliseconds else ""
        width = f"{total.milliseconds / (ranked[0][1].milliseconds or 1):.1%}"
        figures = [f"{total.milliseconds:,.2f}", f"{total.milliseconds / whole:.1%}", f"{total.calls:,}"]
        label, style = (_path(name), "path") if noun == "layer" else (name, "kernel")
        first = html.Td(label, title=name, className=f"ranked {style}", style={"--width": width})
        return html.Tr([first, *map(html.Td, figures + [rate] * has_rates)])

    heading = html.Tr([html.Th(name) for name in [noun, "ms", "share", "calls"] + ["GFLOP/s"] * has_rates])
    table = html.Table([html.Thead(heading), html.Tbody([row(*each) for each in chosen])], className="ranking")
    return card(title, table, more)


def _path(name: str) -> list[Any]:
    """All of it, free to wrap after each slash."""
    return [part for each in re.split("(?<=/)", name) for part in (each, html.Wbr())]
