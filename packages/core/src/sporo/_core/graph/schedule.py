"""From a graph to its Layout: optimising it, planning its steps and its memory. With open sizes, most is done once."""

from __future__ import annotations

import array
from collections.abc import Hashable, Sequence
from typing import Any

from sporo import _native
from sporo._core.backend.open_plans import OpenPlan, plan_at_hand
from sporo._core.backend.plans import Plan
from sporo._core.base.collector import collector_paused
from sporo._core.base.settings import settings
from sporo._core.base.symbolic.formulas import Deferred, as_function
from sporo._core.base.symbolic.numbers import Symbols
from sporo._core.dispatch.resizing import Resizing, symbols_in
from sporo._core.graph.ir import Graph, Node, Origin
from sporo._core.graph.layout import Layout, Outline
from sporo._core.graph.memory import MemoryPlan
from sporo._core.graph.passes.pipeline import optimize
from sporo._core.primitives.elementwise import Convert
from sporo._core.primitives.fused import Fused
from sporo._core.tensor.device_buffer import resident
from sporo._core.tensor.spec import Spec


class Schedule:
    @collector_paused()  # passes make many objects and no cycles, so collections would only cost time
    def __init__(self, graph: Graph, is_atomic: bool = True, is_exact: bool = True) -> None:
        self._outputs = [var.spec.as_type(var.spec.dtype) for var in graph.outputs]
        graph = optimize(graph, is_exact)
        # Steps that are alike, as those of repeated layers are, are of one kind and share a plan.
        self._numbers: dict[Hashable, int] = {}
        self._firsts: list[Node] = []
        self._plans: list[Plan] = []
        nodes = [node for node in graph.nodes if not node.primitive.is_alias]
        kinds = list(map(self._kind_of, nodes))
        steps = [(node, self._plans[kind]) for node, kind in zip(nodes, kinds, strict=True)]
        memory = MemoryPlan(graph, steps, is_atomic)
        copies = [Node(Convert(var.spec), (var,), (target,), Origin()) for target, var in memory.late_writes]
        nodes, kinds = nodes + copies, [*kinds, *map(self._kind_of, copies)]

        code, starts = array.array("q"), [0]
        for node, kind in zip(nodes, kinds, strict=True):
            code.extend([kind, *[each for var in (*node.inputs, *node.outputs) for each in memory.place(var)]])
            starts.append(len(code))
        written = frozenset([position for position, var in enumerate(graph.inputs) if var in graph.writes])
        self._outline = Outline(graph, nodes, kinds, memoryview(code), starts, written, memory.appended, {})
        self._events, self._block_sizes = array.array("q", memory.events), memory.block_sizes
        self._constants = [resident(value.buffer, settings.gpu) for value in graph.constants.values()]

    def _kind_of(self, node: Node) -> int:
        primitive = node.primitive
        key = (primitive.loops, primitive.parts) if isinstance(primitive, Fused) else primitive, node.specs
        kind = self._numbers.setdefault(key, len(self._firsts))
        if kind == len(self._firsts):
            self._firsts.append(node)
            self._plans.append(plan_at_hand(primitive, node.specs))
        return kind

    def layout(self) -> Layout:
        return self._layout(self._plans, self._block_sizes, self._constants, self._outputs, None)

    def _layout(
        self, plans: Sequence[Plan], block_sizes: Sequence[int], constants: Any, outputs: Any, resize: Resizing | None
    ) -> Layout:
        offsets, arena_size = _native.lay_out(self._events, block_sizes)
        return Layout(self._outline, plans, offsets, arena_size, constants, outputs, resize)


class OpenSchedule(Schedule):
    """It is made while `symbols`, which are those of the graph, are open. They gather the guards that it needs."""

    def __init__(self, graph: Graph, symbols: Symbols) -> None:
        super().__init__(graph, is_exact=False)
        self._symbols = symbols
        self._open_plans = {
            kind: OpenPlan(node.primitive, node.specs, symbols)
            for kind, node in enumerate(self._firsts)
            if any(spec.is_open for spec in node.specs) or symbols_in(node.primitive)
        }
        specs = {
            spec: Deferred(Spec, (spec.shape, spec.dtype, spec.order, False, spec.device)) if spec.is_open else spec
            for spec in self._outputs
        }
        sized = self._block_sizes, self._constants, [specs[spec] for spec in self._outputs]
        self._sized = as_function(sized, len(symbols.values))

    def layout_at(self, sizes: Sequence[int]) -> Layout | None:
        """None for sizes at which some step's results would lie in another order."""
        plans = self._plans.copy()
        for kind, open_plan in self._open_plans.items():
            if (plan := open_plan.at(sizes)) is None:
                return None
            plans[kind] = plan
        block_sizes, constants, outputs = self._sized(*sizes)
        return self._layout(plans, block_sizes, constants, outputs, Resizing.to_values(self._symbols, sizes))
