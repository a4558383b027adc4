"""Cond, While and For. Each holds graphs that write nothing, and takes all that those read as operands."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable, Sequence
from typing import Any, Self

from sporo._core.autodiff.tape import or_zeros, vjp_of
from sporo._core.dispatch.bind import operand_of, peek, read
from sporo._core.dispatch.primitive import Gradients, Primitive
from sporo._core.graph.flow.gradients import TurnBack, backward_of, turn_back
from sporo._core.graph.ir import Graph, Node, Var
from sporo._core.graph.passes.dead_code import drop_dead_code
from sporo._core.graph.recorder import evaluate
from sporo._core.primitives.elementwise import conform, full
from sporo._core.primitives.shape import reshape, slice_axis, stack
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Tensor, box
from sporo._core.tensor.spec import Spec

FLAG = Spec((), dtypes.bool_)


class Flow(Primitive):
    """A primitive that holds graphs. It has several results, even if that is one or none."""

    is_shared = False
    gives_mere_zeros = True

    def fields(self) -> list[Any]:
        return [getattr(self, field.name) for field in dataclasses.fields(self)]

    def graphs(self) -> list[Graph]:
        return [each for each in self.fields() if type(each) is Graph]

    def with_graphs(self, graphs: Iterable[Graph]) -> Self:
        remaining = iter(graphs)
        return type(self)(*[next(remaining) if type(each) is Graph else each for each in self.fields()])

    @functools.cached_property
    def has_effect(self) -> bool:  # type: ignore[override]
        return any(node.primitive.has_effect for graph in self.graphs() for node in graph.nodes)

    def quiet(self) -> Self:
        """Without its effects, for a gradient that runs it again. Nothing in a body reads the result of one."""
        return self.with_graphs(map(_quiet, self.graphs())) if self.has_effect else self

    def operand_specs(self, *specs: Spec) -> Sequence[Spec]:
        """The layouts that its graphs need."""
        raise NotImplementedError

    def __repr__(self) -> str:
        described = [_described(each) if type(each) is Graph else repr(each) for each in self.fields()]
        return f"{self.name}({', '.join(described)})"


def _quiet(graph: Graph) -> Graph:
    return graph.with_nodes(
        Node(node.primitive.quiet(), node.inputs, node.outputs, node.origin)
        if isinstance(node.primitive, Flow)
        else node
        for node in graph.nodes
        if isinstance(node.primitive, Flow) or not node.primitive.has_effect
    )


def _described(graph: Graph) -> str:
    names: dict[Var, Any] = {var: at for at, var in enumerate(graph.inputs)}
    names |= {var: value.buffer if var.spec.weak else var.spec for var, value in graph.constants.items()}
    names |= {var: f"{at}:{n}" for at, node in enumerate(graph.nodes) for n, var in enumerate(node.outputs)}
    steps = [f"{node.primitive!r}{[names[var] for var in node.inputs]}" for node in graph.nodes]
    return f"{{{'; '.join(steps)} -> {[names[var] for var in graph.outputs]}}}"


def _positions(flags: Iterable[Any]) -> list[int]:
    return [at for at, flag in enumerate(flags) if flag is not None and flag is not False]


def _specs(variables: Iterable[Var]) -> tuple[Spec, ...]:
    return tuple([var.spec for var in variables])


def giving(graph: Graph, outputs: Sequence[Var]) -> Graph:
    return drop_dead_code(dataclasses.replace(graph, outputs=list(outputs)))


class Cond(Flow):
    """The results of one of two graphs. The operands are a 0-d Bool, and then the inputs of both."""

    if_true: Graph
    if_false: Graph

    def infer(self, *specs: Spec) -> tuple[Spec, ...]:
        return _specs(self.if_true.outputs)

    def operand_specs(self, *specs: Spec) -> Sequence[Spec]:
        return FLAG, *_specs(self.if_true.inputs)

    def vjp_where(self, wanted: Sequence[bool], grad: Any, out: Any, inputs: Sequence[Any]) -> Gradients:
        branches, given = self.quiet().graphs(), _positions(grad)
        backs = [backward_of(branch, _positions(wanted[1:]), given) for branch in branches]
        targets = sorted({at for back in backs for at in back.grads})
        captured = {var: value for back in backs for var, value in back.captured.items()}
        graphs = []
        for branch, back in zip(branches, backs, strict=True):
            graphs.append(back.graph(branch, branch.nodes, [back.grads.get(at, back.zeros[at]) for at in targets]))
            graphs[-1].inputs = [*branch.inputs, *back.seeds.values(), *captured]
        results = Cond(*graphs)(*inputs, *[grad[at] for at in given], *map(operand_of, captured.values()))
        found = dict(zip(targets, results, strict=True))
        return None, *map(found.get, range(len(inputs) - 1))


class For(Flow):
    """Runs a body `count` times, at least once, or from the last turn to the first if it `is_reversed`.

    The operands are the `carried` values, the `scanned` ones of which each turn gets a row, and those that all turns
    share. The body gives the next carried values, and then the rows of the other results. A row under a weak Spec is
    a Python number.
    """

    body: Graph
    count: int
    carried: int
    scanned: int
    is_reversed: bool

    def _stacked(self, variables: Iterable[Var]) -> list[Spec]:
        return [Spec((self.count, *var.spec.shape), var.spec.dtype) for var in variables]

    def infer(self, *specs: Spec) -> tuple[Spec, ...]:
        return *_specs(self.body.inputs[: self.carried]), *self._stacked(self.body.outputs[self.carried :])

    def operand_specs(self, *specs: Spec) -> Sequence[Spec]:
        inputs, end = self.body.inputs, self.carried + self.scanned
        return *_specs(inputs[: self.carried]), *self._stacked(inputs[self.carried : end]), *_specs(inputs[end:])

    def in_steps(self, *operands: Any) -> tuple[Tensor, ...]:
        """The same, one primitive at a time."""
        carried, end, results = [read(x) for x in operands[: self.carried]], self.carried + self.scanned, []
        columns = list(zip(self.body.inputs[self.carried : end], operands[self.carried : end], strict=True))
        order, shared = -1 if self.is_reversed else 1, [read(x) for x in operands[end:]]
        for at in range(self.count)[::order]:
            rows = [
                peek(x)[at].item() if var.spec.weak else reshape(slice_axis(x, 0, range(at, at + 1)), var.spec.shape)
                for var, x in columns
            ]
            outputs = evaluate(self.body, [*carried, *map(read, rows), *shared])
            carried = outputs[: self.carried]
            results.append(map(box, outputs[self.carried :]))
        return *map(box, carried), *[stack(list(column)) for column in zip(*results[::order], strict=True)]

    def _turn_back(self, wanted: Sequence[bool], given: Iterable[int]) -> TurnBack:
        return turn_back(self.quiet().body, self.carried, self.scanned, _positions(wanted), list(given))

    def _unsaved(self, back: TurnBack) -> list[Var]:
        at_hand = {*self.body.outputs[self.carried :], *self.body.inputs[self.carried :]}
        return [var for var in back.saved if var not in at_hand]

    def saving(self, wanted: Sequence[bool]) -> For:
        """With more results: all that its gradient reads, which then need not be computed again."""
        unsaved = self._unsaved(self._turn_back(wanted, range(len(self.body.outputs))))
        return self.with_graphs([giving(self.body, self.body.outputs + unsaved)])

    def vjp_where(self, wanted: Sequence[bool], grad: Any, out: Any, inputs: Sequence[Any]) -> Gradients:
        back, body, carried = self._turn_back(wanted, _positions(grad)), self.quiet().body, self.carried
        stacks = dict(zip(body.outputs[carried:], out[carried:], strict=True))
        stacks |= zip(body.inputs[carried:], inputs[carried:], strict=True)
        if unsaved := self._unsaved(back):
            again: Any = self.with_graphs([giving(body, body.outputs[:carried] + unsaved)])(*inputs)
            stacks |= zip(unsaved, again[carried:], strict=True)
        turning = or_zeros([grad[at] for at in back.carried], [out[at] for at in back.carried])
        turning += [full(inputs[at].shape, 0, inputs[at].dtype) for at in back.shared]
        rows = [*[grad[at] for at in back.stacked], *[stacks[var] for var in back.saved]]
        fixed = [inputs[each] if isinstance(each, int) else operand_of(each) for each in back.fixed]
        loop = For(back.graph, self.count, len(turning), len(rows), not self.is_reversed)
        results: Any = loop(*turning, *rows, *fixed)
        found = dict(zip((*back.carried, *back.shared, *back.scanned), results, strict=True))
        return tuple([found.get(at) if at in back.reached else None for at in range(len(inputs))])


class While(Flow):
    """Runs a body as long as a condition holds.

    The operands are the `carried` values, the first of which is the condition as a 0-d Bool, and then those that all
    turns share. The body gives the next carried values.
    """

    body: Graph
    carried: int

    def infer(self, *specs: Spec) -> tuple[Spec, ...]:
        return _specs(self.body.inputs[: self.carried])

    def operand_specs(self, *specs: Spec) -> Sequence[Spec]:
        return _specs(self.body.inputs)

    def in_steps(self, *operands: Any) -> tuple[Tensor, ...]:
        """The same, one primitive at a time."""
        carried, shared = [read(x) for x in operands[: self.carried]], [read(x) for x in operands[self.carried :]]
        while peek(box(carried[0])):
            carried = evaluate(self.body, carried + shared)
        return tuple(map(box, carried))

    def vjp_where(self, wanted: Sequence[bool], grad: Any, out: Any, inputs: Sequence[Any]) -> Gradients:
        back = turn_back(self.quiet().body, self.carried, 0, _positions(wanted), _positions(grad))
        reached = {*back.carried, *back.shared}
        return _pulled_back(self.quiet(), [each and at in reached for at, each in enumerate(wanted)], grad, inputs)


class WhileGradient(Flow):
    """The gradients of the `wanted` operands of a While or of another WhileGradient, from those of its `given` results.

    The operands are that one's, and then those gradients. What it must keep for each turn has no Spec, since the
    number of turns depends on the data, so it runs the loop again and keeps that itself.
    """

    forward: While | WhileGradient
    wanted: tuple[int, ...]
    given: tuple[int, ...]

    def infer(self, *specs: Spec) -> tuple[Spec, ...]:
        own = self.forward.operand_specs()
        return tuple([own[at] for at in self.wanted])

    def operand_specs(self, *specs: Spec) -> Sequence[Spec]:
        results = self.forward.infer()
        return *self.forward.operand_specs(), *[results[at] for at in self.given]

    def in_steps(self, *operands: Any) -> tuple[Tensor, ...]:
        inputs, seeds = operands[: -len(self.given)], dict(zip(self.given, operands[-len(self.given) :], strict=True))
        wanted = [at in self.wanted for at in range(len(inputs))]
        grads: Any = vjp_of(self.forward.in_steps, tuple(map(seeds.get, range(max(self.given) + 1))), inputs, wanted)
        found = or_zeros([grads[at] for at in self.wanted], [inputs[at] for at in self.wanted])
        return tuple(map(conform, found, self.infer()))

    def vjp_where(self, wanted: Sequence[bool], grad: Any, out: Any, inputs: Sequence[Any]) -> Gradients:
        return _pulled_back(self, wanted, grad, inputs)


def _pulled_back(forward: While | WhileGradient, wanted: Sequence[bool], grad: Any, inputs: Sequence[Any]) -> Gradients:
    targets, given = tuple(_positions(wanted)), tuple(_positions(grad))
    results: Any = WhileGradient(forward, targets, given)(*inputs, *[grad[at] for at in given]) if targets else ()
    return tuple(map(dict(zip(targets, results, strict=True)).get, range(len(inputs))))
