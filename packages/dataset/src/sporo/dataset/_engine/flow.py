"""Steps that choose, reorder or combine rows without looking inside them."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from .. import _arguments as arguments
from .._arguments import DataError
from .block import Array, Block, Cursor, cells, failure, ragged, same_layout
from .draws import mix, within
from .plan import TASK_ROWS, Node, Pass, Stage, run_once

SHUFFLE_STEP = 256  # the most rows that leave a shuffle buffer at once
INTERLEAVE_STEP = 32


class Columns(Node):
    """Picks, reorders or renames columns."""

    def __init__(self, child: Node, positions: Sequence[int], names: Sequence[str]) -> None:
        super().__init__([child], names)
        self.positions, self.salt = positions, child.salt

    def blocks(self, lap: Pass) -> Iterator[Block]:
        return (block.select(self.positions) for block in self.child.blocks(lap))

    def size(self) -> int:
        return self.child.size()


class Window(Node):
    """Skips `skip` rows, then takes `take` (None for all)."""

    def __init__(self, child: Node, skip: int, take: int | None) -> None:
        super().__init__([child])
        self.skip, self.stop = skip, None if take is None else skip + take

    def blocks(self, lap: Pass) -> Iterator[Block]:
        seen = 0
        for block in self.child.blocks(lap):
            if piece := block[max(self.skip - seen, 0) : None if self.stop is None else self.stop - seen]:
                yield piece
            seen += len(block)
            if self.stop is not None and seen >= self.stop:
                return

    def size(self) -> int:
        if self.stop is not None and any(node.may_be_endless for node in self.walk()):
            return super().size()
        total = self.child.size()
        return max(min(total, total if self.stop is None else self.stop) - self.skip, 0)


class Repeat(Node):
    def __init__(self, child: Node, count: int) -> None:
        super().__init__([child])
        self.count, self.may_be_endless = count, count == -1

    def blocks(self, lap: Pass) -> Iterator[Block]:
        for number in itertools.count() if self.count == -1 else range(self.count):
            empty = True
            for block in self.child.blocks(lap.repetition(number)):
                empty = False
                yield block
            if empty:
                return

    def size(self) -> int:
        return self.child.size() * abs(self.count)  # an endless repeat reports one round, as in MindSpore


class Shuffle(Node):
    """Keeps a buffer full and draws from it. The step is fixed, so the order does not depend on the block sizes."""

    reorders = True

    def __init__(self, child: Node, buffer_size: int) -> None:
        super().__init__([child])
        self.buffer_size = buffer_size

    def blocks(self, lap: Pass) -> Iterator[Block]:
        generator, cursor = shuffling(self, lap), Cursor(self.child.blocks(lap))
        step = min(max(self.buffer_size // 4, 1), SHUFFLE_STEP)
        if (buffer := cursor.read(self.buffer_size)) is None:
            return
        drawn = []
        while incoming := cursor.read(step):
            slots = generator.choice(len(buffer), len(incoming), replace=False)
            drawn.append(buffer[slots])
            overwrite(buffer, slots, incoming)
            if len(cursor.rest or ()) < step or len(drawn) * step >= TASK_ROWS:  # later steps like large blocks
                yield Block.join(drawn)
                drawn = []
        order = generator.permutation(len(buffer))
        for start in range(0, len(order), SHUFFLE_STEP):
            yield buffer[order[start : start + SHUFFLE_STEP]]

    def size(self) -> int:
        return self.child.size()


def shuffling(node: Node, lap: Pass) -> np.random.Generator:
    """It depends on the shuffles before `node` and on no other step, so that zipped datasets stay aligned."""
    return np.random.default_rng(mix(lap.order, sum(isinstance(each, Shuffle | Interleave) for each in node.walk())))


def shuffled(node: Node, buffer_size: int) -> Node:
    """Shuffle before built-in stages, not after: the buffer then holds indices instead of decoded images."""
    if not isinstance(node, Stage) or node.placement.kind != "native":
        return Shuffle(node, buffer_size)
    stage = copy.copy(node)
    stage.children = (shuffled(node.child, buffer_size),)
    return stage


def overwrite(buffer: Block, slots: Array, incoming: Block) -> None:
    for i, new in enumerate(incoming.columns):
        if not same_layout(buffer.columns[i], new):
            new = ragged(cells(new))
            if not same_layout(buffer.columns[i], new):
                buffer.columns[i] = ragged([cell.copy() for cell in cells(buffer.columns[i])])
        buffer.columns[i][slots] = new
    if buffer.origins is not None and incoming.origins is not None:
        buffer.origins[slots] = incoming.origins
    else:
        buffer.origins = None


class Part(Node):
    """The rows at fixed positions. The input's shuffling is frozen, so the parts of a split never share a row.

    With no `key`, the shuffling changes each epoch, but alike in every process of a job.
    """

    def __init__(self, child: Node, positions: Array, key: int | None = None) -> None:
        super().__init__([child])
        self.positions, self.key = np.sort(positions), key

    def blocks(self, lap: Pass) -> Iterator[Block]:
        seen, key = 0, lap.shared if self.key is None else self.key
        for block in self.child.blocks(replace(lap, order=key, shared=key)):
            first, last = np.searchsorted(self.positions, [seen, seen + len(block)])
            if first < last:
                yield block[self.positions[first:last] - seen]
            if last == len(self.positions):
                return
            seen += len(block)

    def size(self) -> int:
        return len(self.positions)


class Concat(Node):
    def __init__(self, children: Sequence[Node]) -> None:
        super().__init__(children)
        for child in children:
            if sorted(child.columns) != sorted(self.columns):
                raise DataError(f"concat: the columns differ: {list(self.columns)} and {list(child.columns)}.")

    def child_blocks(self, number: int, lap: Pass) -> Iterator[Block]:
        positions = arguments.positions("concat", self.columns, self.children[number].columns)
        return (block.select(positions) for block in self.children[number].blocks(lap.repetition(number)))

    def blocks(self, lap: Pass) -> Iterator[Block]:
        for number in range(len(self.children)):
            yield from self.child_blocks(number, lap)

    def size(self) -> int:
        return sum(child.size() for child in self.children)


class Interleave(Concat):
    """A full shuffle of a concatenation: each input is shuffled, and their rows are merged in a random order."""

    def __init__(self, children: Sequence[Node]) -> None:
        super().__init__([shuffled(child, max(child.size(), 1)) for child in children])
        self.sizes = [child.size() for child in children]

    def blocks(self, lap: Pass) -> Iterator[Block]:
        generator, left = shuffling(self, lap), np.array(self.sizes)
        cursors = [Cursor(self.child_blocks(number, lap)) for number in range(len(left))]
        while left.any():
            counts = generator.multivariate_hypergeometric(left, min(left.sum(), INTERLEAVE_STEP))
            left -= counts
            if pieces := [piece for cursor, n in zip(cursors, counts, strict=True) if (piece := cursor.read(n))]:
                yield Block.join(pieces)[generator.permutation(sum(map(len, pieces)))]
        for cursor in cursors:  # a random filter may give more rows than it did when they were counted
            while piece := cursor.read_some(INTERLEAVE_STEP):
                yield piece


class Zip(Node):
    def __init__(self, children: Sequence[Node]) -> None:
        columns = [name for child in children for name in child.columns]
        if len(set(columns)) != len(columns):
            raise DataError(f"zip: the columns {columns} repeat a name; rename one first.")
        super().__init__(children, columns)

    def blocks(self, lap: Pass) -> Iterator[Block]:
        cursors = [Cursor(child.blocks(lap.branch(number))) for number, child in enumerate(self.children)]
        while count := min(cursor.available() for cursor in cursors):
            pieces = [piece for cursor in cursors if (piece := cursor.read_some(count))]
            origins = [piece.origins for piece in pieces if piece.origins is not None]
            columns = [column for piece in pieces for column in piece.columns]
            yield Block(columns, origins[0] if len(origins) == 1 else None)

    def size(self) -> int:
        finite = [child for child in self.children if not any(node.may_be_endless for node in child.walk())]
        if finite and len(finite) < len(self.children):
            return super().size()
        return min(child.size() for child in self.children)


class FlatMap(Node):
    """Turns each row into a dataset and reads those one after another."""

    calls_user_code = True

    def __init__(self, child: Node, expand: Callable[[list[Array]], Node]) -> None:
        first = next(run_once(child), None)
        if first is None:
            raise DataError("flat_map: the dataset has no rows.")
        super().__init__([child], expand(list(next(first.rows()))).columns)
        self.expand = expand

    def blocks(self, lap: Pass) -> Iterator[Block]:
        scope = lap.scope_of(self)
        for number, row in enumerate(row for block in self.child.blocks(lap) for row in block.rows()):
            try:
                with within(scope):
                    inner = self.expand(list(row))
            except Exception as error:
                raise failure("flat_map", error) from error
            positions = arguments.positions("flat_map", self.columns, inner.columns)
            yield from (block.select(positions) for block in run_once(inner, lap.repetition(number)))
