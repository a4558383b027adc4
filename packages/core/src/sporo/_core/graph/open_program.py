"""A graph with open sizes, made ready to run at any of them."""

from __future__ import annotations

import functools
from collections import OrderedDict
from collections.abc import Sequence

from sporo._core.base.symbolic.numbers import Symbols, at_hand, parts_of
from sporo._core.base.symbolic.polynomials import Integer, Polynomial, variables_in
from sporo._core.base.symbolic.variants import Variants
from sporo._core.dispatch.resizing import Resizing, symbols_in
from sporo._core.graph.ir import Graph
from sporo._core.graph.program import Program
from sporo._core.graph.schedule import OpenSchedule

MAX_SIZES = 128  # that one graph remembers. To make a Program again takes a fraction of a millisecond


class OpenProgram:
    """`symbols` are those of the graph. It is only asked for sizes that meet the guards which they have now.

    A Program is kept once its sizes have come a second time. So a decoder, whose every length is new, holds only one.
    """

    def __init__(self, graph: Graph, symbols: Symbols) -> None:
        self._graph, self._symbols = graph, symbols
        self._schedules = Variants(functools.partial(_schedule, graph, symbols), symbols.facts)
        self._programs: OrderedDict[tuple[int, ...], Program | None] = OrderedDict()
        self._newest: dict[tuple[int, ...], Program] = {}
        # An int that is only an operand, such as the number of a step, is an input. Its values share a Program.
        parts = {part for each in symbols_in(graph) if each._symbols is symbols for part in parts_of(each._expression)}
        self._shaping = sorted(
            {index for part in parts if isinstance(part, Polynomial) for index in variables_in(part)}
        )

    def at(self, sizes: Sequence[int]) -> Program:
        key = tuple([sizes[index] for index in self._shaping])
        if (program := self._programs.get(key)) is not None:
            return program
        if (program := self._newest.get(key)) is None:
            layout = self._schedules.at(sizes).layout_at(sizes) or self._schedules.new(sizes).layout_at(sizes)
            program = Program(layout or self.graph_at(sizes))
            self._newest = {key: program}
        self._programs[key] = program if key in self._programs else None
        if len(self._programs) > MAX_SIZES:
            self._programs.popitem(last=False)
        return program

    def graph_at(self, sizes: Sequence[int]) -> Graph:
        graph: Graph = Resizing.to_values(self._symbols, sizes)(self._graph)
        return graph


def _schedule(graph: Graph, source: Symbols, symbols: Symbols) -> OpenSchedule:
    for size in map(symbols.number, _open_lengths(graph, source)):
        # Kernels are chosen with the sizes at hand. An axis of 0 or 1 would not be typical, so it gets its own variant.
        _ = size == at_hand(size) if at_hand(size) <= 1 else size >= 1
    return OpenSchedule(Resizing.to_symbols(source, symbols)(graph), symbols)


def _open_lengths(graph: Graph, source: Symbols) -> list[Integer]:
    specs = dict.fromkeys([var.spec for var in (*graph.inputs, *[var for node in graph.nodes for var in node.outputs])])
    sizes = symbols_in([spec.shape for spec in specs if spec.is_open])
    return list(dict.fromkeys([size._expression for size in sizes if size._symbols is source]))
