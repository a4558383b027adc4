"""Tensors: a window on one plane of each, as a map of colours."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sporo_insight._events.items import Array
from sporo_insight._runs.run import Record, Run
from sporo_insight._web import charts
from sporo_insight._web.charts import Json
from sporo_insight._web.pages.samples import at_step, page_of
from sporo_insight._web.parts import Page, card, div, note, stepper
from sporo_insight._web.view import View, digest

CELLS = 100  # along each side of the window
LABELLED = 10  # a map with no longer side has its numbers written in it


def render(view: View) -> Page:
    return page_of(view, "tensor", _card, 'ops.TensorSummary()("attention", weights)')


def _card(view: View, page: Page, run: Run, records: Sequence[Record]) -> Any:
    record, steps = at_step(view, records)
    array = record.load()
    if array is None or not array.size:
        return card(record.tag, note("It has no values."), actions=[steps])
    planes, index, controls = np.atleast_2d(array), [], []
    for axis, size in enumerate(planes.shape[:-2]):
        at, control = stepper(view, f"axis{axis}.{digest(record.tag)}", f"axis {axis}:", range(size))
        index.append(at)
        controls += [control] * (size > 1)
    rows, columns, more = window(view, record.tag, planes.shape[-2:])
    finite = array[np.isfinite(array)]
    notes = [f"{array.dtype}{list(array.shape)}"]
    if finite.size:
        low, high = (_short(each) for each in (finite.min(), finite.max()))
        notes.append(f"from {low} to {high}, mean {finite.mean(dtype=np.float64):.4g}")
    notes += [f"{array.size - finite.size:,} NaN or infinite, in magenta"] * (finite.size < array.size)
    place = "".join(f"{at}, " for at in index) + "%{y}, " * (array.ndim > 1) + "%{x}" * (array.ndim > 0)
    plane = planes[tuple(index)][rows, columns]
    data = heat_map(view, plane, plane, bool(finite.size and finite.min() < 0), f"[{place}] = %{{hovertext}}")
    data = [each | {"x0": columns.start, "y0": rows.start} for each in data]
    x, y = ({"showgrid": False, "tickformat": "d", "dtick": -(-size // 10)} for size in plane.shape[::-1])
    name = f"{record.tag} {rows.start} {columns.start}"  # each window has a zoom of its own
    chart = charts.chart(view, page, name, data, x, y | {"autorange": "reversed"})
    return card(record.tag, chart, note(" · ".join(notes)), div("footer", *controls, *more), actions=[steps])


def window(view: View, tag: str, shape: Sequence[int]) -> tuple[slice, slice, list[Any]]:
    """The rows and the columns that are in view, and the controls that move them."""
    spans, controls = [], []
    for name, size in zip(("rows", "columns"), shape, strict=True):
        at, control = stepper(view, f"{name}.{digest(tag)}", f"{name} from", range(0, size, CELLS))
        spans.append(slice(at * CELLS, (at + 1) * CELLS))
        controls += [control] * (size > CELLS)
    return spans[0], spans[1], controls


def _short(value: np.generic) -> str:
    """Whole numbers keep all their digits, whatever their type."""
    number = value.item()
    if not isinstance(number, float):
        return str(number)
    return f"{number:.0f}" if number.is_integer() and abs(number) < 1e7 else f"{number:.3g}".replace("nan", "NaN")


def heat_map(view: View, values: Array, shades: Array, is_signed: bool, hover: str) -> list[Json]:
    """Cells that show `values`, and take their colour from `shades`. Those that are not finite are magenta."""
    colours, is_finite = charts.theme(view), np.isfinite(shades)
    common: Json = {"type": "heatmap", "hovertemplate": f"{hover}<extra></extra>", "hoverongaps": False}
    common["hovertext"] = [[str(each).replace("nan", "NaN") for each in row] for row in values]

    def layer(is_drawn: Array, z: Array, scale: list[str], **more: Any) -> Json:
        stops = [[at / (len(scale) - 1), each] for at, each in enumerate(scale)]
        trace = common | {"z": np.ma.masked_array(z, ~is_drawn, np.float64).tolist(), **more}
        if max(values.shape) <= LABELLED:
            text = np.where(is_drawn, [list(map(_short, row)) for row in values], "").tolist()
            trace |= {"text": text, "texttemplate": "%{text}", "textfont": {"color": colours["strong"]}}
            trace |= {"xgap": 2, "ygap": 2}
        return trace | {"colorscale": stops}

    scale = ["#f97316"] * is_signed + [colours["grid"], "#3b82f6"]
    bar = {"thickness": 8, "outlinewidth": 0}
    data = [layer(is_finite, shades, scale, colorbar=bar, **({"zmid": 0} if is_signed else {}))] * bool(is_finite.any())
    return data if is_finite.all() else [*data, layer(~is_finite, ~is_finite, ["#d946ef"] * 2, showscale=False)]
