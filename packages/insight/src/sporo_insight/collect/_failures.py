"""Why a training fails: where its first NaN begins, and which weights no gradient reaches."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple, TypeVar

from sporo import Parameter, Tensor, nn, ops
from sporo._core.extension import (
    GRADIENT,
    Cause,
    Primitive,
    Search,
    Tape,
    Value,
    current_job,
    in_scope,
    read,
    state,
    stream_states,
    tensors_in,
    worst_in,
)
from sporo.train._extension import DivergenceWatch, first_output, loss_of
from sporo_insight._events.items import Item
from sporo_insight.collect._graphs import layer_namer, source_of
from sporo_insight.collect._probes import GradientTap
from sporo_insight.collect._rehearsal import Held, held, restore, restoring, stand_in, state_of
from sporo_insight.collect._weights import optimizers_in

KEPT_BYTES = 256 << 20  # of what the steps hold, after which the state is kept anew
FEWEST_STEPS = 2  # that are held however large they are, since each new start reads a loss

Result = TypeVar("Result")


@dataclasses.dataclass(slots=True)
class _Step:
    number: int
    batch: Sequence[Any]
    held: Held  # what a replay cannot work out from the step before


class Failure(NamedTuple):
    step: int
    facts: dict[str, str]  # empty if the cause was not found
    histograms: dict[int, list[Item]]  # of that step and the one before


class _LocalSearch(Search):
    """It stops at a collective, to which the other ranks would not come."""

    def __init__(self, batch: Sequence[Any] = ()) -> None:
        super().__init__()
        self._given = [max((worst_in(read(each)) for each in tensors_in(column)), default="") for column in batch]
        self.forward_scopes: list[str] = []
        self._is_forward = True

    def apply(self, primitive: Primitive, values: Sequence[Value]) -> Any:
        if primitive.has_effect and hasattr(primitive, "group"):
            raise RuntimeError("the step needs the other ranks")
        self._is_forward &= GRADIENT not in state.scope
        if self._is_forward and not primitive.is_alias:
            self.forward_scopes.append(state.scope)
        return super().apply(primitive, values)

    def facts(self, results: Sequence[Any]) -> dict[str, str]:
        """About the first of the results that is not finite."""
        cause: Cause | None = next(filter(None, map(self.cause_of, tensors_in(results))), None)
        if cause is None:
            return {}
        for column, worst in enumerate(self._given):
            if worst and cause.operand:
                return {"layer": "the input", "event": f"column {column} of the batch holds {worst}"}
        layer = layer_namer(self.forward_scopes)(cause.scope).removesuffix("/_compiled_step")  # of an optimizer
        return {"layer": layer, "op": cause.op, "event": cause.event, "source": source_of(cause.line)}


class RecentSteps:
    """A training's state as it was when its weights were last found finite, and the batches since then.

    A rank of a job lacks the others' gradients, so it cannot repeat an update, and holds each step's weights instead.
    """

    def __init__(self, step: nn.Cell, watch: DivergenceWatch, tap: GradientTap | None) -> None:
        self._cell, self._watch, self._tap, self._steps = step, watch, tap, list[_Step]()
        self._is_alone = current_job() is None
        self._cells = [cell for _, cell in step.cells_and_names()]
        self._state = state_of(step if self._is_alone else _network_of(step))
        own = [each for optimizer in optimizers_in(step) for each in optimizer.get_parameters()]
        rates = [each for each in own if each.name.startswith("learning_rate")]
        # Callbacks and the data change the rates and the streams between steps.
        self._of_each_step = [*rates, *stream_states()] if self._is_alone else self._state
        self._modes: list[bool] = []  # an evaluation may have changed them by the time of a replay
        self._spent: list[_Step] = []  # freed one in each step, so that the next batch reuses the memory
        self._room = 0  # for more steps

    @property
    def is_full(self) -> bool:
        return self._room <= 0

    def begin(self, number: int, batch: Sequence[Any]) -> None:
        del self._spent[-1:]
        changing = [*self._of_each_step, *tensors_in(batch)]  # the network may write to its input
        if self._room > 0 and not self._watch.is_up_to_date:
            self._room -= 1
            self._steps.append(_Step(number, batch, held(changing)))
            return
        self._spent = self._steps[1:]
        self._steps = [_Step(number, batch, held([*self._state, *stream_states(), *changing]))]
        self._modes = [cell.training for cell in self._cells]
        self._room = max(KEPT_BYTES // (sum(each.nbytes for each in changing) or 1), FEWEST_STEPS) - 1

    def is_spoiled(self) -> bool:
        """Whether the next step would keep weights that are no longer finite."""
        return self.is_full and bool(self._watch.spoiled())

    def failure(self, noticed: int, histograms: Callable[[], list[Item]]) -> Failure | None:
        """The first step whose loss or new weights are not finite when it runs again. It was `noticed` at that step."""
        if self._is_alone:
            return self._rehearsed(lambda twin: self._replayed(twin, histograms))
        suspects = [step for step in self._steps if noticed - 1 <= step.number <= noticed]
        return self._rehearsed(lambda twin: self._searched(twin, suspects))

    def failure_without_scale(self) -> Failure | None:
        """For a last step that its loss scale has skipped: a NaN that no smaller scale would avoid."""
        return self._rehearsed(lambda twin: self._searched(twin, self._steps[-1:]))

    def unreached_weights(self) -> list[str] | None:
        """The trainable weights to which no path leads back from the last loss. None if that cannot be tried."""

        def names(twin: nn.Cell) -> list[str]:
            weights, step = twin.trainable_params(), self._steps[-1]
            restore(step.held)
            with _LocalSearch():
                gradients = _loss_and_gradients(twin, step.batch, weights)[1:]
            return [weight.name for weight, gradient in zip(weights, gradients, strict=True) if gradient is None]

        return self._rehearsed(names)

    def _rehearsed(self, work: Callable[[nn.Cell], Result]) -> Result | None:
        """What `work` makes of a stand-in for the step. All that it writes is put back."""
        tap, batches = self._tap, tensors_in([step.batch for step in self._steps])
        written = [*self._state, *self._of_each_step, *stream_states(), *batches, *(tap.tensors if tap else ())]
        try:
            with restoring(written), tap.as_it_is() if tap else nullcontext(), stand_in(self._cell, [tap]) as twin:
                for (_, cell), mode in zip(twin.cells_and_names(), self._modes, strict=True):
                    cell.training = mode
                return work(twin)
        except Exception:  # the user's code, on a path that training does not depend on
            return None

    def _replayed(self, twin: nn.Cell, histograms: Callable[[], list[Item]]) -> Failure | None:
        """Steps run as the training ran them, which repeats its rounding. Only the one that fails goes op by op."""
        earlier: dict[int, list[Item]] = {}
        for step in self._steps:
            restore(step.held)
            before = held([*self._state, *stream_states(), *tensors_in(step.batch)])
            if self._tap:
                self._tap.turn(True)
            is_finite = math.isfinite(loss_of(twin(*step.batch)) or 0)
            recorded = {step.number: histograms()}
            if not is_finite or self._watch.spoiled():
                restore(before)
                with _LocalSearch(step.batch) as search:
                    loss = first_output(twin(*step.batch))
                return Failure(step.number, search.facts([loss, *self._watch.spoiled()]), earlier | recorded)
            earlier = recorded
        return None

    def _searched(self, twin: nn.Cell, steps: Sequence[_Step]) -> Failure | None:
        """Each step's own loss and gradients, with no update and no loss scale."""
        for step in steps:
            restore(step.held)
            if self._watch.spoiled():  # by another rank, or by the update; the first layer to use them is not at fault
                return None
            with _LocalSearch(step.batch) as search:
                results = _loss_and_gradients(twin, step.batch, twin.trainable_params())
            if facts := search.facts(results):
                return Failure(step.number, facts, {})
        return None


def _loss_and_gradients(step: nn.Cell, batch: Sequence[Any], weights: Sequence[Parameter]) -> list[Tensor | None]:
    with in_scope(step.cls_name), Tape() as tape:
        for weight in weights:
            tape.watch(weight)
        loss = first_output(step.network(*batch))
    return [loss, *tape.gradients([(read(loss), ops.ones_like(loss))], weights)]


def _network_of(step: nn.Cell) -> nn.Cell:
    """Without the optimizer, whose state a job may have split over its ranks."""
    network = getattr(step, "network", None)
    return network if isinstance(network, nn.Cell) else nn.Identity()
