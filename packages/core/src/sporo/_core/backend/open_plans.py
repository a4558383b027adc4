"""Planning a primitive whose operands have open sizes. The planners are those of `plans.py`, run on symbols."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from sporo._core.backend.plans import Plan, Specs, conversion_plan, expansion_plan, infer, plan_for, rule_for
from sporo._core.base.settings import settings
from sporo._core.base.symbolic.formulas import Deferred, as_function
from sporo._core.base.symbolic.numbers import Symbols, at_hand
from sporo._core.base.symbolic.variants import Variants
from sporo._core.dispatch.primitive import Primitive
from sporo._core.dispatch.resizing import Resizing
from sporo._native import Kernel


def _at_hand(primitive: Primitive, specs: Specs) -> tuple[Primitive, Specs]:
    if not Symbols.with_sizes:
        return primitive, specs
    return (_remembered_values if primitive.is_shared else _values)(primitive, specs)


def _values(primitive: Primitive, specs: Specs) -> Any:
    resize = Resizing(at_hand)
    return resize(primitive), resize(specs)


_remembered_values = functools.lru_cache(maxsize=1024)(_values)


def plan_at_hand(primitive: Primitive, specs: Specs) -> Plan:
    """For a question whose answer is the same at all sizes, such as whether it can fail. It pins none."""
    return plan_for(*_at_hand(primitive, specs))


def expansion_of(primitive: Primitive, specs: Specs) -> Callable[..., Any] | None:
    """The function that a Program inlines for it.

    With open sizes that is only a conversion of the operands or the decomposition, which are right at every size.
    """
    sample = _at_hand(primitive, specs)
    if sample == (primitive, specs):
        return plan_for(primitive, specs).expansion
    if converting := conversion_plan(primitive, specs):
        return converting.expansion
    if plan_for(*sample).decomposes:
        return expansion_plan(primitive.decompose, specs, infer(primitive, specs)).expansion
    return None


class OpenPlan:
    """Gives a step's Plan for each size. A kernel of the CPU takes only its factory's time, and no planner's."""

    def __init__(self, primitive: Primitive, specs: Specs, symbols: Symbols) -> None:
        self._step, self._symbols = (primitive, specs, infer(primitive, specs)), symbols
        self._recipes = Variants(self._recipe, symbols.facts) if settings.gpu is None else None

    def at(self, sizes: Sequence[int]) -> Plan | None:
        """None if its results would not lie as the Program expects, since an axis of size 1 can stand anywhere."""
        if self._recipes is not None and (recipe := self._recipes.at(sizes)) is not None:
            kernel = recipe(*sizes)
            return Plan(None, kernel, kernel)
        primitive, specs, outputs = Resizing.to_values(self._symbols, sizes)(self._step)
        plan = plan_for(primitive, specs)
        return plan if plan.outputs == outputs else None

    def _recipe(self, symbols: Symbols) -> Callable[..., Kernel] | None:
        primitive, specs, outputs = Resizing.to_symbols(self._symbols, symbols)(self._step)
        is_ready = infer(primitive, specs) == outputs and not conversion_plan(primitive, specs)
        kernel = rule_for(primitive, specs).planner(primitive, *[spec.on(None) for spec in specs]) if is_ready else None
        if symbols.pinned:  # the planner needs the numbers, so it runs for each size
            self._recipes = None
            return None
        return as_function(kernel, len(symbols.values)) if isinstance(kernel, Deferred | Kernel) else None
