"""The debug switch: every call is traced again, and must give the graph that would have been replayed."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from sporo._core.base.callsite import short_line
from sporo._core.graph.compiled import Compiled
from sporo._core.graph.guards import fingerprint
from sporo._core.graph.ir import Origin, Var
from sporo._core.graph.tracing import Outcome
from sporo._core.tensor.value import as_array


def _description(compiled: Compiled, sizes: Sequence[int]) -> Iterator[tuple[Any, Origin]]:
    graph, template = compiled.graph_at(sizes), compiled.template_at(sizes)
    names: dict[Var, Any] = {var: position for position, var in enumerate(graph.inputs)}
    for var, value in graph.constants.items():
        names[var] = var.spec, repr(value.buffer) if var.spec.weak else as_array(var.spec, value.buffer).tobytes()
    for position, node in enumerate(graph.nodes):
        yield (repr(node.primitive), [names[var] for var in node.inputs]), node.origin
        names.update({var: (position, index) for index, var in enumerate(node.outputs)})
    results = [names[var] for var in graph.results()], list(map(fingerprint, template.leaves))
    yield (results, list(map(id, compiled.captured)), [repr(steps) for _, steps in template.views]), Origin()


def check_same_graph(name: str, kept: Compiled, outcome: Outcome, sizes: Sequence[int]) -> None:
    cause = "it depends on Python state that has no guard"
    if outcome.compiled is None:
        what = outcome.obstacle.what if outcome.obstacle else "it reads a varying float"
        raise RuntimeError(f"check_graphs: {name} was compiled, but now {what}; {cause}.")
    steps = itertools.zip_longest(
        _description(kept, sizes), _description(outcome.compiled, sizes), fillvalue=(None, Origin())
    )
    for (old, old_origin), (new, origin) in steps:
        if old != new:
            line = origin.line if origin.line[0] else old_origin.line
            where = f"at {short_line(line)}" if line[0] else "in its results or in the tensors that it captures"
            raise RuntimeError(f"check_graphs: a replay of {name} would differ from Python {where}; {cause}.")
