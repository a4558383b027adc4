"""What an engine provides. Everything above this interface is the same for MPI and NCCL."""

from __future__ import annotations

import hashlib
import os
import pickle
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

Memory = Any  # flat and dense: a NumPy array, or for NCCL also a span of a GPU's memory
Transfers = Sequence[tuple[int, Memory]]  # each with the rank at the other end
LARGEST_TAG = 32766  # of a user's. Every MPI allows one more

_NOTE = np.dtype([("number", np.int64), ("digest", "S8"), ("text", "S240")])
_ADVICE = (
    "Every rank must build the same model, get the same number of batches, and make the same calls that communicate."
)


class CommunicationError(RuntimeError):
    """The ranks do not agree on what comes next, or one of them has not come in time."""


class Communicator(ABC):
    """Some ranks of the job, which make the same calls in the same order. A source may be its own target."""

    def __init__(self, ranks: tuple[int, ...], rank: int, timeout: float) -> None:
        self.ranks, self.size = ranks, len(ranks)  # by their numbers in the job
        self.rank, self.timeout = rank, timeout  # this one's position among them, and the seconds that it waits
        self.meetings = 0

    @abstractmethod
    def all_reduce(self, source: Memory, target: Memory, operation: str) -> None: ...

    @abstractmethod
    def all_gather(self, source: Memory, target: Memory) -> None: ...

    @abstractmethod
    def reduce_scatter(self, source: Memory, target: Memory) -> None:
        """Each rank gets its part of the sum."""

    @abstractmethod
    def broadcast(self, source: Memory, target: Memory, root: int) -> None: ...

    @abstractmethod
    def all_to_all(self, source: Memory, target: Memory) -> None: ...

    @abstractmethod
    def exchange(self, sends: Transfers, receives: Transfers, what: str) -> None:
        """Several transfers at once. They have no tags: between two ranks, they match in their order."""

    @abstractmethod
    def post(self, source: Memory, peer: int, tag: int) -> None:
        """Send. It waits at most until the peer posts to this rank or receives from it. The source may then change."""

    @abstractmethod
    def receive(self, target: Memory, peer: int, tag: int) -> None:
        """The earliest of the peer's posts with this tag."""

    @abstractmethod
    def in_background(self, work: Callable[[], None]) -> Callable[[], None]:
        """Let calls of this Communicator run beside the computation. What it returns waits for them."""

    @abstractmethod
    def subgroup(self, ranks: tuple[int, ...], timeout: float) -> Communicator:
        """Of the whole job's Communicator. Only the members call it."""

    @abstractmethod
    def close(self) -> None:
        """End the engine, after a run without errors."""

    @abstractmethod
    def abort(self, status: int) -> None:
        """Let this process end without waiting for anything."""

    @abstractmethod
    def announce(self, what: str) -> None:
        """Comes before each collective. An engine to which that costs little checks here that the ranks agree."""

    def copy(self, source: Memory, target: Memory) -> None:
        if not np.may_share_memory(source, target):
            target[...] = source

    def gather_notes(self, note: Memory, notes: Memory, what: str) -> None:
        self.all_gather(note, notes)

    def meet(self, what: str, number: int = 0) -> list[int]:
        """Wait for all ranks, check that they have come for the same purpose, and give each one's number."""
        self.meetings += 1
        text, notes = what.encode(), np.empty(self.size, _NOTE)
        note = np.array([(number, hashlib.blake2s(text, digest_size=8).digest(), text[:240])], _NOTE)
        self.gather_notes(note.view(np.uint8), notes.view(np.uint8), what)
        if len(set(notes["digest"].tolist())) > 1:
            texts = [each.decode(errors="replace") for each in notes["text"].tolist()]
            doing = "; ".join(f"{who}: {text}" for text, who in by_value(texts, self.ranks).items())
            raise CommunicationError(f"The ranks are out of step. {doing}. {_ADVICE}")
        return list(notes["number"].tolist())

    def share(self, what: str, item: Any) -> list[Any]:
        """Each rank's Python object."""
        packed = pickle.dumps(item)
        longest = max(self.meet(what, len(packed)))
        everyone = np.empty((self.size, longest), np.uint8)
        self.all_gather(np.frombuffer(packed.ljust(longest), np.uint8), everyone.reshape(-1))
        return [pickle.loads(row.data) for row in everyone]

    def patience(self, what: str, eager_seconds: float) -> Iterator[float]:
        """Yields the seconds waited each time that it is worth looking again, and raises at the deadline."""
        for waited in pauses(eager_seconds):
            if waited > self.timeout:
                raise self.is_late(what)
            yield waited

    def is_late(self, what: str) -> CommunicationError:
        return CommunicationError(
            f"Rank {self.ranks[self.rank]} has waited {self.timeout:g} s for the others in {what}. {_ADVICE} "
            "If they only need longer, raise the timeout of init() or --cluster_time_out."
        )

    def check_size(self, target: Memory, peer: int, sent: int) -> None:
        if sent != target.nbytes:
            raise CommunicationError(
                f"Rank {self.ranks[self.rank]} expected {target.nbytes} bytes from rank {self.ranks[peer]}, which "
                f"sent {sent}. The shape and the dtype must be the same at both ends."
            )

    def has_ended(self, peer: int, what: str) -> CommunicationError:
        return CommunicationError(f"Rank {peer} has ended, while rank {self.ranks[self.rank]} is in {what}. {_ADVICE}")


def pauses(eager_seconds: float) -> Iterator[float]:
    """At first it only offers the core to others, and then sleeps for a small share of the time that has passed."""
    start = time.monotonic()
    while True:
        waited = time.monotonic() - start
        if waited < eager_seconds:
            os.sched_yield()
        else:
            time.sleep(min((waited - eager_seconds) / 32, 0.005))
        yield waited


def by_value(values: Sequence[Any], ranks: Sequence[int]) -> dict[Any, str]:
    """For each value, the ranks that have it, in words."""
    holders = defaultdict(list)
    for value, rank in zip(values, ranks, strict=True):
        holders[value].append(str(rank))
    return {
        value: f"rank{'s' * (len(who) > 1)} {', '.join(who[:8])}{' and more' * (len(who) > 8)}"
        for value, who in holders.items()
    }
