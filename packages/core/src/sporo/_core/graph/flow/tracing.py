"""Branches and loops over Python functions. Under a trace each becomes one primitive if it can, or else runs as Python.

`users_code` lists the functions that may have side effects. The engine's own need no watching.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from sporo._core.base import tree
from sporo._core.base.symbolic.shortcuts import same
from sporo._core.base.symbolic.spans import span
from sporo._core.dispatch.bind import constant, read
from sporo._core.dispatch.layers import running_on, state
from sporo._core.graph.flow import running  # noqa: F401  (it registers the plans)
from sporo._core.graph.flow.body import Body, Unfit, base_layer, entered, recording, trace_for_bodies
from sporo._core.graph.flow.foresight import foreseen
from sporo._core.graph.flow.primitives import FLAG, Cond, For, While
from sporo._core.graph.flow.round import (
    ATTEMPTS,
    Items,
    Ran,
    Round,
    Step,
    applied,
    can_be_kept,
    is_alike,
    is_tensor,
    trace_round,
    write_back,
)
from sporo._core.graph.flow.rows import rows_of
from sporo._core.graph.flow.turns import Steps, fits_a_tensor, table_of
from sporo._core.graph.ir import Graph, Node, Origin, Var
from sporo._core.graph.signature import is_input
from sporo._core.primitives.elementwise import Convert, cast
from sporo._core.primitives.shape import reshape, slice_axis, stack
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Box, Tensor, box, spec_of
from sporo._core.tensor.value import Value


def _is_traced(condition: Any) -> bool:
    return is_tensor(condition) and trace_for_bodies() is not None and spec_of(condition).size == 1


def is_unknown(condition: Any) -> bool:
    """Whether a Cond or a While can take it, and Python could not read it without leaving the graph."""
    return _is_traced(condition) and not recording(state.layer.reader).is_known(read(condition).buffer)


def _flag(condition: Any) -> Tensor:
    """A 0-d Bool of its own."""
    if not is_tensor(condition) or spec_of(condition).size != 1:
        return constant(bool(condition))
    return box(read(reshape(cast(condition, dtypes.bool_), ())))


def cond(condition: Any, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
    """What one of two functions gives. Both are traced, so they must be the engine's own."""
    if is_unknown(condition):
        flag, bodies = read(_flag(condition)), (Body(), Body())
        try:
            sides = list(map(_branch, bodies, (if_true, if_false)))
        except Unfit as unfit:
            if unfit.body not in bodies:
                raise
        else:
            (ones, structure, _), (others, other_structure, _) = sides
            if structure == other_structure and all(map(is_alike, ones, others)):
                return tree.unflatten(structure, iter(_joined(flag, bodies, sides)))
    return if_true() if condition else if_false()


def _branch(body: Body, function: Callable[[], Any]) -> tuple[list[Any], tree.Structure, dict[int, Value]]:
    with entered(body):
        leaves, structure = tree.flatten(function())
        values = {at: read(leaf) for at, leaf in enumerate(leaves) if is_tensor(leaf)}
        if not can_be_kept(body, list(values.values())):
            body.give_up()
    return leaves, structure, values


def _joined(flag: Value, bodies: Sequence[Body], sides: Sequence[Any]) -> list[Any]:
    """Apply the Cond, make its writes, and give the leaves of its result."""
    leaves = sides[0][0]
    differing = [at for at in sides[0][2] if leaves[at] is not sides[1][0][at]]
    written = {key: (body, slot) for body in bodies for key, slot in body.slots.items() if slot.is_written}
    closed = []
    for body, (_, _, values) in zip(bodies, sides, strict=True):
        news = [
            body.slots[key].value if key in body.slots else each.sources[slot.var]
            for key, (each, slot) in written.items()
        ]
        closed.append(body.closed([], [*[values[at] for at in differing], *news]))
    inputs = {operand: Var(operand.spec) for _, operands in closed for operand in operands}
    graphs = []
    for graph, operands in closed:
        names = dict(zip(graph.inputs, map(inputs.__getitem__, operands), strict=True))
        graphs.append(graph.with_nodes([node.renamed(names) for node in graph.nodes], names))
        graphs[-1].inputs = list(inputs.values())
    _conform_outputs(graphs[1], graphs[0])
    results = applied(Cond(*graphs), [flag, *inputs])
    for at, value in zip(differing, results, strict=False):
        leaves[at] = box(value)
    write_back([slot for _, slot in written.values()], results[len(differing) :])
    return leaves


def _conform_outputs(graph: Graph, like: Graph) -> None:
    for at, (var, wanted) in enumerate(zip(graph.outputs, like.outputs, strict=True)):
        if var.spec is not wanted.spec:
            graph.outputs[at] = Var(wanted.spec)
            graph.nodes.append(Node(Convert(wanted.spec), (var,), (graph.outputs[at],), Origin()))


class _Unrolling:
    """Counts the turns that run as Python and add nodes to a trace. With too many, the call leaves the graph."""

    def __init__(self) -> None:
        self.trace, self.turns, self.size = trace_for_bodies(), 0, -1

    def note_turn(self) -> None:
        if self.trace is None or self.trace.exit:
            return
        recorder = recording(state.layer.reader)
        self.turns, self.size = self.turns + (len(recorder.nodes) != self.size), len(recorder.nodes)
        if self.turns > (most := self.trace.most_unrolled):
            recorder.leave(f"a loop has more than {most} turns, and they differ in shapes or in what Python does")


def while_loop(
    condition: Callable[[Any], Any], function: Callable[[Any], Any], carry: Any, users_code: Sequence[Any] = ()
) -> Any:
    def step(carry: Any, _: None) -> tuple[Any, Tensor]:
        carry = function(carry)
        return carry, _flag(condition(carry))

    holds, unrolling = condition(carry), _Unrolling()
    for turn in itertools.count():
        if turn < ATTEMPTS and _is_traced(holds) and (is_unknown(holds) or holds):
            flag = _flag(holds)
            is_real = bool(users_code) and (not is_unknown(flag) or foreseen(flag) is True)
            try:
                outcome = trace_round(step, carry, Items(), is_real, users_code)
            except Exception:
                bool(flag)
                raise
            if isinstance(outcome, Round):
                leading = [Var(FLAG), *[slot.var for slot in outcome.carried]]
                graph, shared = outcome.body.closed(leading, outcome.result_values + outcome.outputs)
                results = applied(While(graph, len(leading)), [read(flag), *outcome.starts(), *shared])
                return outcome.finish(results[1:])
            if outcome is not None:
                bool(flag)  # what follows holds only for calls in which that turn runs
                carry, holds = outcome
                continue
        if not holds:
            break
        unrolling.note_turn()
        carry = function(carry)
        holds = condition(carry)
    return carry


def for_loop(step: Step, carry: Any, items: Any, users_code: Sequence[Any] = ()) -> tuple[Any, Iterable[Any]]:
    """`items` is a tensor, a sequence or Steps. The results of the turns are made only if they are read."""
    results: list[Any] = []
    unrolling = _Unrolling()
    if unrolling.trace is not None:
        items = items if isinstance(items, Box | Steps) else list(items)
        count = items.length if type(items) is Steps else len(items)
        for done in range(ATTEMPTS):
            if count <= done:
                return carry, results
            if trace_for_bodies() is None or same(count, done + 1):
                break
            given = _items_from(items, done)
            outcome = given and trace_round(step, carry, given, bool(users_code), users_code)
            if isinstance(outcome, Round):
                carry, later = _for(outcome, count - done)
                return carry, itertools.chain(results, later)
            if not isinstance(outcome, Ran):
                outcome = Ran(*step(carry, items.start + done * items.step if type(items) is Steps else items[done]))
            carry = outcome.carry
            results.append(outcome.result)
    if type(items) is Steps:
        items = range(items.start, items.start + items.step * items.length, items.step)
    for item in itertools.islice(items, len(results), None):
        unrolling.note_turn()
        carry, result = step(carry, item)
        results.append(result)
    return carry, results


def _items_from(items: Any, done: int) -> Items | None:
    """None if no one graph can take them all."""
    if isinstance(items, Box):
        rows: Any = items
        return (
            Items(rows[done], [slice_axis(rows, 0, span(done, len(rows))) if done else rows])
            if is_tensor(rows)
            else None
        )
    if type(items) is Steps:
        steps = Steps(int(items.start) + done * items.step, items.step, items.length - done)
        return Items(steps.start, [steps]) if fits_a_tensor(steps) else None
    flat, structures = zip(*map(tree.flatten, items[done:]), strict=True)
    if any(each != structures[0] for each in structures):
        return None
    columns: list[Any] = []
    for first, *rest in zip(*flat, strict=True):
        if all(each is first for each in rest):
            columns.append(None)
        elif all(is_input(each) and is_alike(each, first) for each in (first, *rest)) or fits_a_tensor([first, *rest]):
            columns.append([first, *rest])
        else:
            return None
    return Items(items[done], columns)


def _for(turn: Round, count: int) -> tuple[Any, Iterator[Any]]:
    body, carried = turn.body, len(turn.carried)
    leading = [*[slot.var for slot in turn.carried], *turn.scanned, *body.turns]
    graph, shared = body.closed(leading, turn.outputs + turn.result_values)
    users = graph.users()
    graph.inputs = [var for at, var in enumerate(graph.inputs) if at < carried or var in users]
    with running_on(layer := base_layer()):
        stacks = [read(stack(x) if type(x) is list else x) for var, x in turn.scanned.items() if var in users]
        stacks += [read(table_of(number)) for var, number in body.turns.items() if var in users]
    loop, operands = For(graph, count, carried, len(stacks), False), [*turn.starts(), *stacks, *shared]
    if layer.has_tape and type(body.outer) is not Body and any(wanted := list(map(layer.tracks, operands))):
        loop = loop.saving(wanted)
    results = applied(loop, operands)
    return turn.finish(results[:carried]), rows_of(turn.result, results[carried : len(graph.outputs)], count)
