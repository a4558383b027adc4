"""Landscape: the loss on a plane through the weights, with the path that training took."""

from typing import Any, NamedTuple

import numpy as np

from sporo_insight._events.items import Array
from sporo_insight._runs.run import Run
from sporo_insight._web import charts
from sporo_insight._web.charts import Json
from sporo_insight._web.parts import Page, card, div, empty, limited, no_match, note, switch
from sporo_insight._web.view import View

PREFIX, HEIGHT, CARDS = "landscape/", 420, 6  # a browser draws only a few 3-D charts at once
FORMS, SCALES = {"contour": "Contour", "surface": "3-D"}, {"linear": "Linear", "log": "Log"}
_PATH_COLOUR = "#ff4d4d"
_EXAMPLE = (
    'chosen = {"collect_landscape": {"unit": "epoch", "intervals": [[1, 2, 3, 4]]}}\n'
    "model.train(4, data, callbacks=[ms.SummaryCollector(folder, collect_specified_data=chosen)])\n"
    "ms.SummaryLandscape(folder).gen_landscapes_with_multi_process(\n"
    '    lambda: (model, net, data, {"Loss": train.Loss()})\n)'
)


class _Landscape(NamedTuple):
    x: Array
    y: Array
    z: Array
    path: Array  # a row for each waypoint: x, y, the loss there, and the loss of the weights themselves
    labels: list[str]
    axes: list[str]
    caption: str


def render(view: View) -> Page:
    found = [(run, tag) for run in view.runs for tag in run.facts if tag.startswith(PREFIX)]
    if not found:
        return Page(empty("No picked run has a loss landscape", "To make one:", _EXAMPLE), runs=view.runs)
    page = Page(None, [switch(view, "", "form", FORMS), switch(view, "Loss", "height", SCALES)], view.runs)
    chosen, more = limited(view, [each for each in found if view.matches(_title(*each))], CARDS)
    page.body = div("stack", div("grid", *(_card(view, page, *each) for each in chosen)), more)
    page.body = page.body if chosen else no_match(view)
    return page


def _title(run: Run, tag: str) -> str:
    return f"{run.name} · {tag.removeprefix(PREFIX)}"


def _read(facts: dict[str, Any]) -> _Landscape:
    x, y, z, path = (np.array(facts[name], np.float64) for name in ("x", "y", "z", "path"))
    labels = [f"{facts['unit']} {number}" for number in facts["numbers"]]
    if facts["shares"]:
        axes = [f"direction {number}: {share:.1%} of the path" for number, share in enumerate(facts["shares"], 1)]
        caption = "On the plane that is closest to the training path"
    else:
        axes, caption = (
            ["random direction 1", "random direction 2"],
            "Along two random directions from the last weights",
        )
    caption = f"{caption}, for {facts['samples']:,} samples. The loss ends at {path[-1][3]:.4g}."
    return _Landscape(x, y, z.reshape(len(y), len(x)), path.reshape(len(labels), 4), labels, axes, caption)


def _card(view: View, page: Page, run: Run, tag: str) -> Any:
    title, form = _title(run, tag), view.choice("form", FORMS)
    try:
        landscape = _read(run.facts[tag])
    except (KeyError, IndexError, TypeError, ValueError):
        return card(title, note("This landscape is damaged.", "bad"))
    wants_log = view.choice("height", SCALES) == "log"
    is_log = wants_log and not (landscape.z <= 0).any()
    caption = landscape.caption + " It is not positive everywhere, so its scale stays linear." * (
        wants_log and not is_log
    )
    x, y = ({"title": each, "showgrid": False} for each in landscape.axes)
    more: Json = {"uirevision": title, "height": HEIGHT}
    if form == "surface":
        x, y, more["margin"] = {"visible": False}, {"visible": False}, dict.fromkeys("lrtb", 0)
        more["scene"] = _scene(view, landscape, is_log)
        more["height"] = f"min({HEIGHT}px, 80cqw)"  # a scene is as large as its height allows, and is cut at the sides
    chart = charts.chart(view, page, f"{title} {form}", _traces(landscape, form, is_log), x, y, **more)
    return card(title, div("", chart, style={"containerType": "inline-size"}), note(caption))


def _traces(landscape: _Landscape, form: str, is_log: bool) -> list[Json]:
    def height(losses: Array) -> Any:
        heights = np.log10(losses) if is_log else losses
        return np.where(np.isfinite(heights), heights, None).tolist()  # type: ignore[call-overload]

    name = "log₁₀ loss" if is_log else "loss"
    ground: Json = {"type": form, "x": landscape.x.tolist(), "y": landscape.y.tolist(), "z": height(landscape.z)}
    ground |= {"colorscale": "Viridis", "hovertemplate": f"{name} %{{z:.4g}}<extra></extra>"}
    ground["colorbar"] = {"title": {"text": name}, "thickness": 10, "outlinewidth": 0, "len": 0.9}
    xs, ys, on_plane, own = landscape.path.T
    path: Json = {"type": "scatter", "mode": "lines+markers+text", "x": xs.tolist(), "y": ys.tolist()}
    labels = list(map(charts.plain, landscape.labels))
    path["text"] = [label if at in (0, len(labels) - 1) else "" for at, label in enumerate(labels)]
    path["hovertext"] = [
        f"{label}: loss {loss:.4g}, on this plane {shown:.4g}"
        for label, loss, shown in zip(labels, own, on_plane, strict=True)
    ]
    path |= {"hoverinfo": "text", "textposition": "top center", "line": {"color": _PATH_COLOUR, "width": 2}}
    path["marker"] = {
        "color": _PATH_COLOUR,
        "size": [6] * (len(labels) - 1) + [11],
        "line": {"color": "#fff", "width": 1},
    }
    if form == "contour":
        ground |= {"ncontours": 24, "line": {"width": 0.5, "color": "rgba(255,255,255,0.35)"}}
        return [ground, path | {"textfont": {"color": "#fff", "shadow": "auto"}}]
    in_space = {
        "type": "scatter3d",
        "mode": "lines+markers",
        "z": height(on_plane),
        "line": {"color": _PATH_COLOUR, "width": 5},
    }
    return [ground | {"opacity": 0.85, "showscale": False}, path | in_space]


def _scene(view: View, landscape: _Landscape, is_log: bool) -> Json:
    titles = [*(each.partition(":")[0] for each in landscape.axes), "log₁₀ loss" if is_log else "loss"]
    style = {"showbackground": False, "gridcolor": "#3a4456" if view.is_dark else "#d5dae3", "zeroline": False}
    axes = {f"{name}axis": style | {"title": {"text": title}} for name, title in zip("xyz", titles, strict=True)}
    camera = {"eye": {"x": 1.5, "y": -1.5, "z": 1.1}, "center": {"z": -0.15}}
    return axes | {"aspectmode": "manual", "aspectratio": {"x": 1, "y": 1, "z": 0.65}, "camera": camera}
