"""What `shard` needs below sporo-parallel: its strategies, and the trace that takes them."""

from typing import Any

from sporo._core.dispatch.layers import state

Strategy = tuple[tuple[int, ...], ...]  # for each tensor, the number of parts along each axis


def is_strategy(strategy: Any) -> bool:
    return isinstance(strategy, tuple) and all(
        isinstance(cuts, tuple) and all(type(cut) is int and cut > 0 for cut in cuts) for cuts in strategy
    )


def checked_strategy(name: str, strategy: Any) -> Strategy | None:
    if strategy is not None and not is_strategy(strategy):
        raise TypeError(
            f"shard: {name} must be a tuple with one tuple of positive ints for each tensor, such as "
            f"((2, 1), (1, 1)), not {strategy!r}."
        )
    return strategy


def deferring_trace() -> Any:
    """In the automatic modes, the trace that is under way."""
    trace = state.layer.reader
    return trace if trace is not None and trace.defers_data else None


def planning_trace() -> Any:
    """The trace that is under way, if it is of a whole step that the planner will share out."""
    trace = deferring_trace()
    return trace if trace is not None and trace.mesh is not None else None
