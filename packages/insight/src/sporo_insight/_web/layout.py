"""Placing a graph's nodes: nested by Cell, in rows from top to bottom. Only what is open is placed."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence

from sporo_insight._events.items import GraphNode

WIDTH, HEIGHT, GAP_X, GAP_Y, PADDING, TITLE, LANE = 200, 46, 16, 24, 14, 34, 14
ROW_WIDTH = 4 * (WIDTH + GAP_X)


@dataclasses.dataclass(eq=False)
class Box:
    """One node, or a Cell with its `children`. `x` and `y` are measured from its parent's corner."""

    name: str
    path: str
    members: list[int]
    children: list[Box] = dataclasses.field(default_factory=list)
    is_open: bool = False
    x: float = 0
    y: float = 0
    width: float = WIDTH
    height: float = HEIGHT
    edges: list[str] = dataclasses.field(default_factory=list)  # SVG paths between its children

    def walk(self, x: float = 0, y: float = 0) -> Iterator[tuple[Box, float, float]]:
        """Itself and all that is in view inside it, each with its corner on the page."""
        yield self, x + self.x, y + self.y
        for child in self.children if self.is_open else ():
            yield from child.walk(x + self.x, y + self.y)


def nested(nodes: Sequence[GraphNode]) -> Box:
    """The tree of Cells. A Cell with one node is shown as that node."""
    root = Box("", "", [])
    cells = {"": root}
    for position, node in enumerate(nodes):
        parent = root
        root.members.append(position)
        for name in filter(None, node.scope.split("/")):
            path = f"{parent.path}/{name}".lstrip("/")
            if path not in cells:
                cells[path] = Box(name, path, [])
                parent.children.append(cells[path])
            parent = cells[path]
            parent.members.append(position)
        parent.children.append(Box("", "", [position]))
    for cell in cells.values():
        if len(cell.members) == 1 and cell is not root:
            cell.children = []
    return root


def place(box: Box, nodes: Sequence[GraphNode], opened: Container[str], top: float = PADDING) -> None:
    """Open `box`, size it, and place its children."""
    box.is_open = True
    for child in box.children:
        if child.children and child.path in opened:
            place(child, nodes, opened, TITLE)
    owners = {member: index for index, child in enumerate(box.children) for member in child.members}
    pairs = {
        (owners[source], owners[member])
        for member in box.members
        for source in nodes[member].inputs
        if source in owners
    }
    links = sorted((first, second) for first, second in pairs if first != second)
    rows = _rows(box.children, links)
    row_of = {index: number for number, row in enumerate(rows) for index in row}
    widths = [sum(box.children[index].width + GAP_X for index in row) - GAP_X for row in rows]
    lanes = _lanes([(first, second) for first, second in links if row_of[second] - row_of[first] != 1], row_of)
    margin = PADDING + LANE * max(lanes.values(), default=0)
    box.width, y = max(widths, default=WIDTH) + 2 * margin, top
    spans = []
    for row, width in zip(rows, widths, strict=True):
        x = (box.width - width) / 2
        for child in (box.children[index] for index in row):
            child.x, child.y = x, y
            x += child.width + GAP_X
        spans.append((y, y + max(box.children[index].height for index in row)))
        y = spans[-1][1] + GAP_Y
    box.height = y - GAP_Y + PADDING
    for first, second in links:
        low, high = sorted((row_of[first], row_of[second]))
        side = (
            (box.width + max(widths[low : high + 1])) / 2 + LANE * lanes[first, second]
            if (first, second) in lanes
            else None
        )
        box.edges.append(_edge(box.children[first], box.children[second], spans[row_of[first]][1], side))


def _rows(children: list[Box], links: list[tuple[int, int]]) -> list[list[int]]:
    """Each goes below all that feed it. A link that closes a loop, as a shared Cell makes, does not count."""
    readers = defaultdict(list)
    for first, second in links:
        readers[first].append(second)
    order, seen = [], set()
    for start in range(len(children)):  # a depth-first search, whose reversed finishing order sorts the rest
        stack = [] if start in seen else [(start, iter(readers[start]))]
        seen.add(start)
        while stack:
            following = next((each for each in stack[-1][1] if each not in seen), None)
            if following is None:
                order.append(stack.pop()[0])
            else:
                seen.add(following)
                stack.append((following, iter(readers[following])))
    finish = {index: number for number, index in enumerate(order)}
    forward = {index: [each for each in readers[index] if finish[each] < finish[index]] for index in order}
    ranks = [0] * len(children)
    for index in reversed(order):
        for reader in forward[index]:
            ranks[reader] = max(ranks[reader], ranks[index] + 1)
    for index in order:  # then each sinks to just above its first reader, which shortens the links
        ranks[index] = min((ranks[reader] - 1 for reader in forward[index]), default=ranks[index])
    rows: list[list[int]] = []
    for index in sorted(range(len(children)), key=ranks.__getitem__):
        is_same_rank = bool(rows) and ranks[rows[-1][0]] == ranks[index]
        if not is_same_rank or (
            len(rows[-1]) > 1 and sum(children[each].width for each in (*rows[-1], index)) > ROW_WIDTH
        ):
            rows.append([])
        rows[-1].append(index)
    return rows


def _lanes(links: list[tuple[int, int]], row_of: dict[int, int]) -> dict[tuple[int, int], int]:
    """Links that skip rows run down the side, shorter ones nearer. Beyond a few, they share the outer lane."""
    lanes, taken = {}, defaultdict[int, set[int]](set)
    for link in sorted(links, key=lambda link: abs(row_of[link[1]] - row_of[link[0]])):
        low, high = sorted((row_of[link[0]], row_of[link[1]]))
        lanes[link] = next((lane for lane in range(1, 6) if taken[lane].isdisjoint(range(low, high))), 6)
        taken[lanes[link]].update(range(low, high))
    return lanes


def _edge(first: Box, second: Box, row_bottom: float, side: float | None) -> str:
    start, end, tip, half = first.x + first.width / 2, second.x + second.width / 2, second.y - 1, GAP_Y / 2
    path = f"M{start},{first.y + first.height}V{row_bottom}"
    if side is None:
        path += f"C{start},{row_bottom + half} {end},{tip - half - 4} {end},{tip - 4}"
    else:
        path += f"q0,8 8,8H{side - 6}q6,0 6,6V{tip - 18}q0,6 -6,6H{end + 6}q-6,0 -6,6"
    return f"{path}V{tip}m-3.5,-4.5l3.5,4.5l3.5,-4.5"
