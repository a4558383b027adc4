"""Joins and reductions that read a slice where it lies. Their planners take the `parts` as a keyword."""

from __future__ import annotations

from typing import Any

from sporo._core.backend.open_plans import plan_at_hand
from sporo._core.backend.plans import Specs, plans, rule_for, unchanged
from sporo._core.dispatch.primitive import Primitive
from sporo._core.primitives.fused import OnParts, Parts, as_read
from sporo._core.primitives.norms import SumOf
from sporo._core.primitives.ordering import Extreme
from sporo._core.primitives.reduce import ArgReduce, Reduce, WideReduce
from sporo._core.primitives.shape import Concat, Stack
from sporo._core.tensor.spec import Spec

JOINS, REDUCTIONS = (Concat, Stack), (Reduce, WideReduce, SumOf, ArgReduce, Extreme)


def readable_parts(reader: Primitive, seen: Specs, parts: Parts) -> Parts:
    """Those that a join or a reduction of operands with these Specs can read in place."""
    if not any(parts) or plan_at_hand(reader, seen).kernel is None:
        return ()
    return parts if type(reader) in JOINS else parts[:1]


@plans(OnParts, unchanged)
def plan_on_parts(reading: OnParts, *holders: Spec) -> Any:
    seen = as_read(holders, reading.parts)
    return rule_for(reading.reader, seen).planner(reading.reader, *seen, parts=reading.parts)
