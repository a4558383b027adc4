"""Choosing one value for each variable, so that a sum of costs over single variables and pairs is least."""

from __future__ import annotations

import heapq
import math
from collections.abc import Sequence

import numpy as np

from sporo._core.extension import Array

LARGEST_TABLE = 1 << 14
Table = tuple[tuple[int, ...], Array]  # some variables in rising order, and a cost for each choice of their values


def cheapest_choices(own_costs: Sequence[Array], pair_costs: Sequence[tuple[int, int, Array]]) -> list[int]:
    """Dynamic programming that eliminates one variable at a time, the least entangled first.

    It is exact unless a table would exceed LARGEST_TABLE. Then that variable is minimised in each part separately.
    """
    sizes = [len(costs) for costs in own_costs]
    tables: list[dict[int, Table]] = [{} for _ in sizes]  # for each variable, those that hold it, by their id
    neighbours: list[set[int]] = [set() for _ in sizes]

    def add(variables: tuple[int, ...], costs: Array) -> None:
        free = tuple([variable for variable in variables if sizes[variable] > 1])
        table = free, costs.reshape([sizes[variable] for variable in free])
        for variable in free:
            tables[variable][id(table)] = table
            neighbours[variable].update(free)

    for variable, costs in enumerate(own_costs):
        add((variable,), costs)
    for first, second, costs in pair_costs:
        add(*(((first, second), costs) if first < second else ((second, first), costs.T)))

    def width(variable: int) -> float:
        return sum(math.log(sizes[each]) for each in neighbours[variable])

    queue = [(width(variable), variable) for variable, size in enumerate(sizes) if size > 1]
    heapq.heapify(queue)
    eliminated: dict[int, list[Table]] = {}
    while queue:
        known_width, variable = heapq.heappop(queue)
        if variable in eliminated or abs(known_width - width(variable)) > 1e-9:
            continue
        eliminated[variable] = held = list(tables[variable].values())
        for table in held:
            for each in table[0]:
                del tables[each][id(table)]
        for variables, costs in _joined(held, sizes):
            at = variables.index(variable)
            add(variables[:at] + variables[at + 1 :], costs.min(at))
        for each in neighbours[variable] - {variable}:
            neighbours[each].discard(variable)
            heapq.heappush(queue, (width(each), each))

    choices = [0] * len(sizes)
    for variable, held in reversed(eliminated.items()):
        rows = [costs[tuple([slice(None) if v == variable else choices[v] for v in over])] for over, costs in held]
        choices[variable] = int(np.argmin(sum(rows)))
    return choices


def _joined(tables: list[Table], sizes: Sequence[int]) -> list[Table]:
    """Their sum, as few tables as LARGEST_TABLE allows."""
    groups: list[tuple[set[int], list[Table]]] = []
    for table in sorted(tables, key=lambda each: -each[1].size):
        for variables, members in groups:
            if math.prod(sizes[each] for each in variables.union(table[0])) <= LARGEST_TABLE:
                variables.update(table[0])
                members.append(table)
                break
        else:
            groups.append((set(table[0]), [table]))
    sums = []
    for variables, members in groups:
        order = tuple(sorted(variables))
        aligned = [costs.reshape([sizes[each] if each in over else 1 for each in order]) for over, costs in members]
        sums.append((order, np.asarray(sum(aligned[1:], aligned[0]))))
    return sums
