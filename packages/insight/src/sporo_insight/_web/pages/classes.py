"""Classes: a classifier's confusion matrices and precision-recall curves."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sporo_insight._events.items import Array, Confusion
from sporo_insight._runs.run import Record, Run
from sporo_insight._web import charts
from sporo_insight._web.pages.samples import at_step
from sporo_insight._web.pages.tensors import heat_map, window
from sporo_insight._web.parts import Page, card, colour, div, empty, grid, note
from sporo_insight._web.view import View

_EXAMPLE = """record.add_value("confusion_matrix", "test", (labels, predictions))
record.add_value("pr_curve", "cat", (labels == CAT, probabilities[:, CAT]))"""


def render(view: View) -> Page:
    run = view.one_run(_recorded)
    assert run is not None
    page, recorded = Page(None, runs=[run]), _recorded(run)
    if recorded:
        tags = list(dict.fromkeys(each[0].tag for each in recorded))
        page.body = grid(
            view,
            tags,
            lambda tag: div("stack", *(_card(view, page, run, one) for one in recorded if one[0].tag == tag)),
        )
    else:
        title = f"{run.name} has no confusion matrices or precision-recall curves"
        page.body = empty(title, "To record them with a SummaryRecord:", _EXAMPLE)
    return page


def _recorded(run: Run) -> list[Sequence[Record]]:
    """TensorBoard has no message for a confusion matrix, so a tensor with such a name counts as one."""
    tensors = [records for tag, records in run.records["tensor"].items() if "confusion" in tag.lower()]
    return [*run.records["confusion_matrix"].values(), *tensors, *run.records["pr_curve"].values()]


def _card(view: View, page: Page, run: Run, records: Sequence[Record]) -> Any:
    record, steps = at_step(view, records)
    value = record.load()
    if record.kind == "tensor" and value is not None and value.ndim == 2 and len(value) == value.shape[1]:
        value = Confusion(value, list(map(str, range(len(value)))))
    if isinstance(value, Confusion) and value.names:
        content = _confusion(view, page, record.tag, value)
    elif record.kind == "pr_curve" and value is not None:
        content = _precision_and_recall(view, page, record.tag, value.astype(np.float64), colour(run))
    else:
        content = [
            note("It is not a square matrix. The Tensors page shows it." if value is not None else "It is gone.")
        ]
    return card(record.tag, *content, actions=[steps])


def _confusion(view: View, page: Page, tag: str, confusion: Confusion) -> list[Any]:
    counts, names = confusion
    rows, columns, controls = window(view, tag, counts.shape)
    totals = counts.sum(1, np.float64, keepdims=True)
    shares = (counts / np.where(totals, totals, 1))[rows, columns]
    data = heat_map(view, counts[rows, columns], shares, False, "%{customdata}: %{hovertext}, %{z:.1%} of its row")
    pairs = [[charts.plain(f"{true} taken for {said}") for said in names[columns]] for true in names[rows]]
    data = [each | {"customdata": pairs, "zmin": 0, "zmax": 1, "showscale": False} for each in data]

    def axis(title: str, labels: list[str]) -> charts.Json:
        places = range(0, len(labels), -(-len(labels) // 20))
        ticks = [charts.plain(labels[at][:16] + "…" * (len(labels[at]) > 16)) for at in places]
        return {"title": title, "showgrid": False, "tickvals": [*places], "ticktext": ticks}

    x, y = axis("predicted", names[columns]), axis("true", names[rows]) | {"autorange": "reversed"}
    chart = charts.chart(view, page, f"confusion {tag} {rows.start} {columns.start}", data, x, y, 340)
    right = f"{np.trace(counts, dtype=np.float64) / (totals.sum() or 1):.1%} lies on the diagonal."
    return [chart, note(f"{right} A cell's colour is its share of its row."), div("footer", *controls)]


def _precision_and_recall(view: View, page: Page, tag: str, table: Array, tint: str) -> list[Any]:
    is_defined = table[0] + table[1] > 0  # where nothing is called positive, there is no precision
    thresholds, precision, recall = np.linspace(0, 1, table.shape[1])[is_defined], *table[4:, is_defined]
    if not table[0].any() or not is_defined.any():
        return [note("There is no positive example, so recall is not defined.")]
    hover = "precision %{y:.3f}, recall %{x:.3f}<br>at a threshold of %{customdata:.3g}<extra></extra>"
    points = {"mode": "markers", "marker": {"size": 3, "color": tint}, "customdata": charts.packed(thresholds)}
    steps = charts.line(np.append(recall, 0), np.append(precision, precision[-1]), tint)
    steps["line"]["shape"] = "hv"  # the area under these steps is the average precision
    data = [charts.line(recall, precision, tint, name="", hovertemplate=hover, **points), steps]
    x, y = ({"title": name, "autorangeoptions": {"include": [0, 1.02]}} for name in ("recall", "precision"))
    average = -np.diff(recall, append=0) @ precision
    f1 = np.nan_to_num(2 * precision * recall / (precision + recall))
    summary = f"Average precision {average:.3f}, over {table.shape[1]:,} thresholds."
    best = f"The best F1 is {f1.max():.3f}, at {thresholds[f1.argmax()]:.3g}."
    return [charts.chart(view, page, f"pr {tag}", data, x, y, 340), note(f"{summary} {best}")]
