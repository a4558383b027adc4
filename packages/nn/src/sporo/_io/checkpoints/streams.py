"""The states of the random streams, as a checkpoint keeps them."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from sporo._core.extension import (
    RandomStream,
    assign,
    default_stream,
    generator_streams,
    restart_seeded_streams,
    seeded_streams,
    settings,
    stream_for,
)
from sporo.common import Tensor, int64


def saved_streams() -> tuple[Any, str]:
    """The default stream's seed and count of draws, and as JSON all the rest."""
    others = {
        "rank": settings.ranks.replica,
        "seeded": [[seed, *stream.state.tolist()] for seed, stream in list(seeded_streams.items())],
        "generators": [[stream.label, *stream.state.tolist()] for stream in list(generator_streams.values())],
    }
    return tuple(default_stream.state.tolist()), json.dumps(others, separators=(",", ":"))


def restore_streams(default: Sequence[int], others: str) -> None:
    """Go on from `saved_streams`. A Generator is known by its seed, and among several of one seed by its age."""
    saved = json.loads(others or "{}")
    # Data-parallel ranks all make as many draws, but may have seeds of their own, which another's file does not hold.
    keeps_seeds = bool(settings.ranks.replica) and settings.ranks.replica != saved.get("rank")
    _restore(default_stream, default, keeps_seeds)
    if not saved:
        return
    restart_seeded_streams()
    for seed, *state in saved["seeded"]:
        _restore(stream_for(seed), state, keeps_seeds)
    by_seed = defaultdict(list)
    for seed, *state in saved["generators"]:
        by_seed[seed].append(state)
    for stream in reversed(list(generator_streams.values())):
        if by_seed[stream.label]:
            _restore(stream, by_seed[stream.label].pop(), keeps_seeds=False)


def _restore(stream: RandomStream, state: Sequence[int], keeps_seeds: bool) -> None:
    seed, draws = state
    assign(stream.state, Tensor([stream.state.tolist()[0] if keeps_seeds else seed, draws], int64))
