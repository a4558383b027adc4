"""Health: what looks wrong in the picked runs."""

from typing import Any

from dash import html

from sporo_insight._runs.health import Evidence, Finding, findings, notes, unchecked
from sporo_insight._runs.run import Run
from sporo_insight._web.parts import Page, button, div, empty, no_match, run_label
from sporo_insight._web.view import Change, View

LAYERS = 12  # the rest are folded away


def render(view: View) -> Page:
    if not view.runs:
        return Page(empty("No run is picked", "Pick some in the list of runs."))
    found = sorted(((run, findings(run)) for run in view.runs if view.matches(run.name)), key=lambda each: not each[1])
    return Page(div("stack", *(_card(run, each) for run, each in found)) if found else no_match(view), runs=view.runs)


def _card(run: Run, found: list[Finding]) -> Any:
    lacking = unchecked(run)
    verdict = (
        None if found else html.Span("Nothing looks wrong" if run.is_loaded else "Reading…", className="state live")
    )
    note = html.P(f"Too little is recorded to check {', '.join(lacking)}.", className="note") if lacking else None
    listed = [_finding(run, each) for each in (*found, *notes(run))]
    return div("card", html.Header([html.H2(run_label(run)), verdict]), *listed, note)


def _finding(run: Run, finding: Finding) -> Any:
    page = finding.layer_page
    layers = [_link(run, each, Evidence(page, each), "layer") if page else html.Code(each) for each in finding.layers]
    folded = html.Details([html.Summary(f"and {len(layers) - LAYERS:,} more"), div("where", *layers[LAYERS:])])
    heading = div("where", html.H3(finding.title), html.Span(f"step {finding.step:,}"), *layers[:LAYERS])
    links = [_link(run, f"{each.page.title()} {each.search}".strip(), each, "evidence") for each in finding.evidence]
    more, evidence = folded if len(layers) > LAYERS else None, div("where", *links) if links else None
    return div(f"finding is-{finding.level}", heading, more, html.P(finding.text), evidence)


def _link(run: Run, label: str, evidence: Evidence, style: str) -> Any:
    changes: dict[str, Change] = {"page": evidence.page, "q": evidence.search or None, "show": None}
    changes |= {"runs": [run.name]} if evidence.page == "curves" else {"run": run.name}
    changes |= {"graph": None} if evidence.page == "graph" else {}
    return button(label, changes, style, title=f"Show it in {evidence.page.title()}")
