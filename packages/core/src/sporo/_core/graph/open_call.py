"""A graph with open sizes as one entry of a tape. It is differentiated once, and each call gets a light copy."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any

from sporo._core.autodiff.tape import vjp_of
from sporo._core.backend.plans import plans, unchanged
from sporo._core.base.symbolic.numbers import Symbols
from sporo._core.base.symbolic.stand_ins import opening
from sporo._core.base.symbolic.variants import Variants, guards_since
from sporo._core.dispatch.bind import read
from sporo._core.dispatch.primitive import Gradients
from sporo._core.dispatch.resizing import Resizing
from sporo._core.graph.call import Backward, Call, Subgraph, call_of, plan_subgraph
from sporo._core.graph.ir import Graph
from sporo._core.graph.open_program import OpenProgram
from sporo._core.graph.program import Program
from sporo._core.graph.recorder import evaluate
from sporo._core.tensor.box import box
from sporo._core.tensor.spec import Spec


class OpenCalls:
    def __init__(self, graph: Graph, source: Symbols, wanted: tuple[bool, ...]) -> None:
        self._variants = Variants(functools.partial(_Differentiated, graph, source, wanted), source.facts)

    def at(self, sizes: Sequence[int]) -> Call:
        made = self._variants.at(sizes)
        return SizedCall(made.call.graph, "", made.call.wanted, made.forward, sizes, made)


class _Differentiated:
    """The forward pass, and a backward pass for each way in which the gradients of the results arrive."""

    def __init__(self, graph: Graph, source: Symbols, wanted: tuple[bool, ...], symbols: Symbols) -> None:
        self.call = call_of(Resizing.to_symbols(source, symbols)(graph), wanted)
        self.forward, self._symbols, self._facts = OpenProgram(self.call.graph, symbols), symbols, symbols.facts
        self._backwards: dict[Any, tuple[Backward, OpenProgram, Callable[..., bool]]] = {}
        self._lock = threading.Lock()

    def backward(self, specs: Sequence[Spec | None], sizes: Sequence[int]) -> Backward | None:
        """None if its rules have compared sizes in a way that the forward pass did not, and these sizes differ."""
        key = tuple([(spec.dtype, spec.order) if spec else None for spec in specs])
        with self._lock:
            if key not in self._backwards:
                with opening(self._symbols):
                    shapes = [var.spec.shape for var in self.call.graph.outputs]
                    given = [Spec(shape, *kind) if kind else None for shape, kind in zip(shapes, key, strict=False)]
                    backward = self.call._backward(tuple(given))
                holds = guards_since(self._facts, self._symbols)
                self._backwards[key] = backward, OpenProgram(backward.run.graph, self._symbols), holds
        backward, program, holds = self._backwards[key]
        return backward._replace(run=Sized(backward.run.graph, "", program, sizes)) if holds(*sizes) else None


class _AtSizes:
    """Of a Subgraph whose `graph` has open sizes."""

    programs: OpenProgram
    sizes: Sequence[int]

    @property
    def program(self) -> Program:
        return self.programs.at(self.sizes)

    def infer(self, *inputs: Spec) -> Any:
        return tuple(self.program.output_specs)

    def decompose(self, *inputs: Any) -> Any:
        return tuple(map(box, evaluate(self.programs.graph_at(self.sizes), [read(each) for each in inputs])))


class Sized(_AtSizes, Subgraph):
    programs: OpenProgram
    sizes: Sequence[int]


class _NoBackwardError(Exception):
    pass


class SizedCall(_AtSizes, Call):
    programs: OpenProgram
    sizes: Sequence[int]
    made: _Differentiated

    def __post_init__(self) -> None:
        vars(self).update(vars(self.made.call), plans={}, _backwards={}, reads=None)

    def _backward(self, specs: tuple[Spec | None, ...]) -> Backward:
        if (backward := self.made.backward(specs, self.sizes)) is None:
            raise _NoBackwardError
        return backward

    def vjp(self, grad: Any, out: Any, *inputs: Any) -> Gradients:
        try:
            return super().vjp(grad, out, *inputs)
        except _NoBackwardError:
            return vjp_of(self.decompose, grad[: len(self._results)], inputs, self.wanted)


for kind in (Sized, SizedCall):
    for back_end in ("CPU", "GPU"):
        plans(kind, unchanged, back_end)(plan_subgraph)
