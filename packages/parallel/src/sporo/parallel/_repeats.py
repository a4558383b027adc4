"""Counting each row once when all ranks evaluate the same data."""

from __future__ import annotations

import zlib
from typing import Any

from sporo._core.extension import tree
from sporo.common import Tensor
from sporo.communication._communicator import CommunicationError

Scored = tuple[Any, int]  # a batch's outputs, and its number of rows
_LARGEST_HOLD = 2**26  # bytes


def _tensors(nested: Any) -> list[Tensor]:
    return [leaf for leaf in tree.leaves(nested) if isinstance(leaf, Tensor)]


class Repeats:
    """Shards too can begin with equal batches, so the copies are held back until the ranks differ or the data ends."""

    def __init__(self, size: int, may_repeat: bool) -> None:
        self.size, self.may_repeat = size, may_repeat
        self.held: list[Scored] = []
        self.room = _LARGEST_HOLD

    def mark(self, batch: Any) -> list[int] | None:
        """What the ranks compare of a batch."""
        return [zlib.crc32(each.asnumpy().tobytes()) for each in _tensors(batch)] if self.may_repeat else None

    def to_score(self, everyones: list[tuple[Any, int, Any]]) -> list[Scored]:
        """Given the outputs, the rows and the mark of each rank that still has a batch."""
        scored, marks = [(outputs, rows) for outputs, rows, _ in everyones], [each[2] for each in everyones]
        if not scored:
            return []
        if marks[0] and marks.count(marks[0]) == self.size:
            self.room -= sum(each.nbytes for each in _tensors(scored[0]))
            self.held += scored[:1] if self.room >= 0 else []
            return scored[:1]
        if self.room < 0:
            raise CommunicationError(
                "eval: the ranks had the same batches for over 64 MiB of outputs, so those were counted once, but now "
                "they differ. Give all ranks the same data, or shard it with num_shards and shard_id."
            )
        held, self.held, self.may_repeat = self.held, [], False
        return held * (self.size - 1) + scored
