"""Working out, during a trace, what a condition will be in the call at hand. Nothing is written or recorded."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

from sporo._core.dispatch.bind import read
from sporo._core.dispatch.layers import outside_layers, state, unwatched
from sporo._core.graph.flow.body import Body, recording
from sporo._core.graph.recorder import run_nodes
from sporo._core.tensor.box import Box
from sporo._core.tensor.value import Value, as_array


def foreseen(condition: Box) -> bool | None:
    """None if that would take an effect, or if the call may never get here or may fail before."""
    recorder, value = recording(state.layer.reader), read(condition)
    with unwatched(), outside_layers(), contextlib.suppress(Exception):  # the replay will raise it
        return next((bool(as_array(each.spec, each.buffer)) for each in _computed(recorder, [value]) or ()), None)
    return None


def _computed(recorder: Any, wanted: Sequence[Value]) -> list[Value] | None:
    """In a loop's body, they are the values of its first turn."""
    variables = list(map(recorder.var_of, wanted))
    if type(recorder) is not Body:
        return recorder.preview.values_of(recorder, variables) if recorder.may_run else None
    needed, nodes = set(variables), []
    for node in reversed(recorder.nodes):
        if not needed.isdisjoint(node.outputs):
            needed.update(node.inputs)
            nodes.append(node)
    if not recorder.is_real or any(node.primitive.has_effect for node in nodes):
        return None
    sources = {var: source for var, source in recorder.sources.items() if var in needed}
    if (outside := _computed(recorder.outer, list(sources.values()))) is None:
        return None
    values = recorder.constants | dict(zip(sources, outside, strict=True))
    run_nodes(nodes[::-1], values, variables)
    return [values[var] for var in variables]
