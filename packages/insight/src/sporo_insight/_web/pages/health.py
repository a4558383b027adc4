"""Health: what looks wrong in the picked runs."""

from typing import Any

from dash import html

from sporo_insight._runs.health import Finding, findings, unchecked
from sporo_insight._runs.run import Run
from sporo_insight._web.parts import Page, div, empty, no_match, run_label
from sporo_insight._web.view import View

LAYERS = 6


def render(view: View) -> Page:
    if not view.runs:
        return Page(empty("No run is picked", "Pick some in the list on the left."))
    found = sorted(((run, findings(run)) for run in view.runs if view.matches(run.name)), key=lambda each: not each[1])
    return Page(div("stack", *(_card(run, each) for run, each in found)) if found else no_match(view), runs=view.runs)


def _card(run: Run, found: list[Finding]) -> Any:
    lacking = unchecked(run)
    verdict = (
        None if found else html.Span("Nothing looks wrong" if run.is_loaded else "Reading…", className="state live")
    )
    note = html.P(f"Too little is recorded to check {', '.join(lacking)}.", className="note") if lacking else None
    return div("card", html.Header([html.H2(run_label(run)), verdict]), *map(_finding, found), note)


def _finding(finding: Finding) -> Any:
    layers = [html.Code(layer) for layer in finding.layers[:LAYERS]]
    more = f"and {len(finding.layers) - LAYERS} more" if len(finding.layers) > LAYERS else None
    heading = div("where", html.H3(finding.title), html.Span(f"step {finding.step:,}"), *layers, more)
    return div(f"finding {finding.level}", heading, html.P(finding.text))
