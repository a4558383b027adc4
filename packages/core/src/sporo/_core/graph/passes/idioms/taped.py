"""Idioms on a tape inside a trace, so that the backward pass is that of the kernel.

The tape's entry for an idiom's last step gives way to those of its rewrite. No gradient then reaches the steps in
between, so the pass over the graph finds the same idiom, and the two rewrites merge into one.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from sporo._core.autodiff.entries import Entry, as_tuple
from sporo._core.autodiff.tape import Tape
from sporo._core.base.callsite import user_line
from sporo._core.dispatch.bind import operand_of, read
from sporo._core.dispatch.layers import in_scope
from sporo._core.dispatch.primitive import Primitive
from sporo._core.dispatch.sites import revisited
from sporo._core.graph.ir import Graph, Node, Var
from sporo._core.graph.passes.dead_code import drop_dead_code
from sporo._core.graph.passes.idioms.recognition import may_hold_idioms, rewrite_of, simplified
from sporo._core.graph.passes.idioms.sources import ANY, Rewrite, Sources
from sporo._core.graph.recorder import Recorder
from sporo._core.primitives.shape import identity
from sporo._core.tensor.value import Value


def recognise_on_tape(tape: Tape, recorder: Recorder, outlined: Mapping[Value, Var]) -> None:
    """The recorder is the active layer, and was right below the tape. `outlined` has the Var of each outline."""
    if tape.has_kernels_for_idioms or not may_hold_idioms(entry[0] for entry in tape.entries):
        return
    tape.has_kernels_for_idioms = True
    taped = _Taped(tape, recorder, outlined)
    rewrites = [taped.rewrite_of(entry) for entry in tape.entries]
    entries, tape.entries = tape.entries, []
    for entry, found in zip(entries, rewrites, strict=True):
        if found is None:
            tape.entries.append(entry)
        else:
            _record(tape, recorder, entry, *found)


def _record(tape: Tape, recorder: Recorder, old: Entry, node: Node, rewrite: Rewrite, keys: dict[Var, Value]) -> None:
    values, scope, recorder.line = {var: recorder.abstract(var) for var in rewrite.operands}, old[3], node.origin.line
    for var, key in keys.items():
        tape.entries.append((identity, [key], values[var], scope, None))
        tape.tracked.add(values[var])
    with in_scope(revisited(scope, "", user_line())), tape:
        results = rewrite.function(*[operand_of(values[var]) for var in rewrite.operands])
    for result, key in zip(as_tuple(results), as_tuple(old[2]), strict=True):
        tape.entries.append((identity, [tape.key(read(result))], key, scope, None))


class _Taped:
    """A tape's entries beside the nodes that were recorded with them."""

    def __init__(self, tape: Tape, recorder: Recorder, outlined: Mapping[Value, Var]) -> None:
        self._tape = tape
        self._entries = {key: entry for entry in tape.entries for key in as_tuple(entry[2])}
        keys = [*self._entries, *[key for entry in tape.entries for key in entry[1]]]
        own = {key: var for key in keys if type(var := outlined.get(key, key.buffer)) is Var}
        nodes = _nodes_since(recorder, {own.get(key) for key in self._entries})
        made: dict[Any, Primitive] = {var: node.primitive for node in nodes for var in node.outputs}
        # An entry that is no node of its own, as those of `recompute` are, hides how its gradient is found.
        self._recorded = {key for key, entry in self._entries.items() if made.get(own.get(key)) is entry[0]}
        graph = simplified(Graph([], recorder.constants, nodes, list(own.values()), {}))
        self._vars = dict(zip(own, graph.outputs, strict=True))
        users = graph.users()
        graph.outputs = [var for var in graph.outputs if users[var][0] == len(graph.nodes)]
        self._sources = Sources(drop_dead_code(graph), {self._vars[key] for key in own if key in tape.tracked})

    def rewrite_of(self, entry: Entry) -> tuple[Node, Rewrite, dict[Var, Value]] | None:
        key = as_tuple(entry[2])[0]
        node = self._sources.producer(self._vars[key], ANY) if key in self._recorded else None
        rewrite = rewrite_of(node, self._sources) if node and node.primitive is entry[0] else None
        keys = rewrite and self._keys_of(entry, set(rewrite.operands))
        return (node, rewrite, keys) if node and rewrite and keys else None

    def _keys_of(self, last: Entry, operands: set[Var]) -> dict[Var, Value] | None:
        """Of the tracked operands. None unless gradients flow through every step from them, and nothing looks on."""
        tape, keys, untracked = self._tape, dict[Var, Value](), list[Any]()
        pending = list(last[1])
        while pending:
            key = pending.pop()
            var, is_plain = (
                self._vars.get(key),
                key in self._recorded and key not in tape.watched and key not in tape.hooks,
            )
            earlier = self._entries[key][1] if is_plain else []
            if key not in tape.tracked:
                untracked.append(var)
            elif var in operands and not (earlier and self._vars.get(earlier[0]) is var):
                if keys.setdefault(var, key) is not key:
                    return None
            elif is_plain:
                pending += earlier
            else:
                return None
        seen = set(untracked)
        while untracked:
            if (var := untracked.pop()) in keys:
                return None
            if var not in operands and (node := self._sources.producer(var, ANY)):
                untracked += set(node.inputs) - seen
                seen.update(node.inputs)
        return keys


def _nodes_since(recorder: Recorder, wanted: set[Var | None]) -> list[Node]:
    """From the first that makes one of these Vars. A trace may have many short tapes."""
    start, left = len(recorder.nodes), wanted - {None}
    while left and start:
        start -= 1
        left.difference_update(recorder.nodes[start].outputs)
    return [node for node in recorder.nodes[start:] if not node.outputs or node.outputs[0] not in recorder.constants]
