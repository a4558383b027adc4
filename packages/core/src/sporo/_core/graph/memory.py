"""The static memory plan: where each value of an optimised graph lives while it runs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from sporo import _native
from sporo._core.backend.plans import Plan
from sporo._core.base.symbolic.shortcuts import same
from sporo._core.graph.ir import Graph, Node, Var
from sporo._core.graph.passes.own_results import storage_of
from sporo._core.primitives.fused import Fused
from sporo._core.primitives.shape import Concat

Place = tuple[int, int]  # a position in the list of buffers, and a block of that buffer


class MemoryPlan:
    """The list of buffers is the inputs, the constants, the outputs and then the arena.

    The arena is shared out in blocks, which get their offsets once the sizes are known. Block 0 is any buffer's start.

    New state goes straight into its input's buffer when the old state is no longer read and no later step can fail.
    Otherwise it waits in the arena, and `late_writes` lists it for copying at the end.
    """

    def __init__(self, graph: Graph, steps: Sequence[tuple[Node, Plan]], is_atomic: bool = True) -> None:
        self._storage = storage_of(graph)
        fixed = [*graph.inputs, *graph.constants, *map(self.storage, graph.outputs)]
        self._places: dict[Var, Place] = {var: (position, 0) for position, var in enumerate(fixed)}
        self._arena_position, self.block_sizes = len(fixed), [0]
        self.events: list[int] = []  # a block when it is taken, and its negative when it is given back
        self.late_writes: list[tuple[Var, Var]] = []

        self.appended = {
            self.place(node.outputs[0])[0] - len(graph.inputs) - len(graph.constants): self.place(node.inputs[0])[0]
            for node, _ in steps
            if self._appends_to_an_input(node, graph)
        }

        last_use = {self.storage(var): index for index, (node, _) in enumerate(steps) for var in node.inputs}
        targets = {self.storage(var): target for target, var in graph.writes.items()}
        failing = [at for at, (node, plan) in enumerate(steps) if plan.can_fail and not node.primitive.is_checked]
        last_failure = max(failing, default=-1) if is_atomic else -1
        # What a step turns into an output in place, such as the zeros under a scatter, is made in that output's buffer.
        for index, (node, _) in reversed(list(enumerate(steps))):
            for var, overwritable in zip(node.outputs, self._overwritable(node), strict=True):
                free = [old for old in overwritable if old not in self._places and old not in targets]
                donor = next((old for old in free if last_use[old] == index), None)
                if var in self._places and donor is not None:
                    self._places[donor] = self._places[var]
        self._chain_writes([node for node, _ in steps], last_failure + 1, targets, last_use)
        temporaries: set[Var] = set()  # what is in the arena now, and will leave it
        for index, (node, _) in enumerate(steps):
            for var, overwritable in zip(node.outputs, self._overwritable(node), strict=True):
                target = targets.get(var)
                if target is not None:
                    used = last_use.get(target, -1)
                    if index > last_failure and (used < index or (used == index and target in overwritable)):
                        self._places[var] = self._places[target]
                        continue
                    self.late_writes.append((target, var))
                if var not in self._places:
                    donor = next((old for old in overwritable if old in temporaries and last_use[old] == index), None)
                    self._take(var, donor)
                    temporaries.discard(donor)
                    if target is None:
                        temporaries.add(var)
            for var in (*map(self.storage, node.inputs), *node.outputs):
                if var in temporaries and last_use.get(var, index) == index:
                    temporaries.remove(var)
                    self.events.append(-self._places[var][1])

    @property
    def arena_size(self) -> int:
        return _native.lay_out(self.events, self.block_sizes)[1]

    def storage(self, var: Var) -> Var:
        return self._storage.get(var, var)

    def place(self, var: Var) -> Place:
        return self._places[self.storage(var)]

    def _appends_to_an_input(self, node: Node, graph: Graph) -> bool:
        """Whether it makes an output that can begin in an input's own buffer."""
        if not (isinstance(node.primitive, Concat) and node.outputs[0] in self._places):
            return False
        first = self.storage(node.inputs[0])
        is_input = first in self._places and self._places[first][0] < len(graph.inputs)
        return is_input and first not in graph.writes and node.primitive.appends(*node.specs)

    def _chain_writes(self, nodes: list[Node], first: int, targets: dict[Var, Var], last_use: dict[Var, int]) -> None:
        """Where each step from old state to new can write over the one before, they all use the state's buffer."""
        chains: dict[Var, list[Var]] = {target: [target] for target in targets.values()}
        for index, node in enumerate(nodes[first:] if targets else (), first):
            for var, overwritable in zip(node.outputs, self._overwritable(node), strict=True):
                donor = next((old for old in overwritable if old in chains and last_use[old] == index), None)
                if donor is None or var in self._places:
                    continue
                if var not in targets:
                    chains[var] = [*chains.pop(donor), var]
                elif targets[var] is chains[donor][0]:
                    self._places.update(dict.fromkeys(chains.pop(donor), self._places[targets[var]]))

    def _take(self, var: Var, donor: Var | None) -> None:
        if donor is None:
            self._places[var] = self._arena_position, len(self.block_sizes)
            self.events.append(len(self.block_sizes))
            self.block_sizes.append(var.spec.nbytes)
        else:
            self._places[var] = self._places[donor]

    def _overwritable(self, node: Node) -> list[list[Var]]:
        """For each output, the storage that the kernel may write it over: what is read only element for element."""
        readers = defaultdict(list)
        for position, var in enumerate(node.inputs):
            readers[self.storage(var)].append(position)
        parts = node.primitive.parts if isinstance(node.primitive, Fused) else ()
        if isinstance(node.primitive, Fused):
            loops = zip(node.primitive.loops, node.primitive.operand_ranges(), strict=True)
            in_step = [positions for loop, positions in loops for _ in loop.results]
        else:
            over = node.primitive.writes_over
            first = range(0) if over is None else range(over, over + 1)
            in_step = [first if var is node.outputs[0] else range(0) for var in node.outputs]

        def matches(position: int, out: Var, positions: range) -> bool:
            spec = node.inputs[position].spec
            is_alike = same((spec.shape, spec.order, spec.nbytes), (out.spec.shape, out.spec.order, out.spec.nbytes))
            return position in positions and is_alike and not (parts and parts[position])

        return [
            [
                storage
                for storage in dict.fromkeys(self.storage(node.inputs[position]) for position in positions)
                if all(matches(position, out, positions) for position in readers[storage])
            ]
            for out, positions in zip(node.outputs, in_step, strict=True)
        ]
