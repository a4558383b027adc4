"""Profile: where a run's time goes."""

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
        parts = {"in kernels": busy, "between them: data, Python, compiling": max(profile.milliseconds - busy, 0)}
        shares.append(_share("The profiled time", parts))
        below = div("grid", _ranking(view, "kernel", profile.by_kernel), _ranking(view, "layer", profile.by_layer))
    return Page(div("stack", div("grid", *shares) if shares else None, below, style={"--run": colour(run)}), runs=[run])


def _share(title: str, parts: dict[str, float]) -> Any:
    whole = sum(parts.values()) or 1
    bar = div("share", *(html.Span(style={"flexGrow": value / whole}) for value in parts.values()))
    figures = [
        div("figure", html.B(f"{value:,.2f} ms"), f"{value / whole:.0%} {name}") for name, value in parts.items()
    ]
    return card(title, div("figures", *figures), bar)


def _ranking(view: View, noun: str, totals: dict[str, Total]) -> Any:
    whole = sum(total.milliseconds for total in totals.values()) or 1
    ranked = sorted((each for each in totals.items() if view.matches(each[0])), key=lambda each: -each[1].milliseconds)
    chosen, more = limited(view, ranked, 15)

    def row(name: str, total: Total) -> Any:
        rate = f"{total.flops / total.milliseconds / 1e6:.1f}" if total.flops and total.milliseconds else ""
        width = f"{total.milliseconds / (ranked[0][1].milliseconds or 1):.1%}"
        figures = [f"{total.milliseconds:,.2f}", f"{total.milliseconds / whole:.1%}", f"{total.calls:,}", rate]
        short = name if noun == "kernel" else "/".join(name.split("/")[-3:])
        return html.Tr(
            [html.Td(short, title=name, className="ranked", style={"--width": width}), *map(html.Td, figures)]
        )

    heading = html.Thead(html.Tr([html.Th(name) for name in (noun, "ms", "share", "calls", "GFLOP/s")]))
    table = html.Table([heading, html.Tbody([row(*each) for each in chosen])], className="ranking")
    return card(f"Time by {noun}", table, more)
