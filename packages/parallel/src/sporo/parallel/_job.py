"""What sporo-nn asks of a job of several ranks. `init` registers one with core."""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from sporo import _context, _native
from sporo._core.autodiff.pullback import Pullback
from sporo._core.autodiff.tape import Tape
from sporo._core.base import tree
from sporo._core.dispatch.layers import active_layers, state
from sporo._core.dispatch.sharding import planning_trace
from sporo._parallel_context import get_auto_parallel_context as option
from sporo.common import Parameter, Tensor
from sporo.common._initializers import _Keys
from sporo.communication import _collectives as C
from sporo.communication._communicator import CommunicationError, by_value
from sporo.communication._groups import World
from sporo.nn import Cell, TrainOneStepCell
from sporo.nn._cell.casting import Casting, paused
from sporo.parallel._files import Write, claim, remove_notes, shared_save
from sporo.parallel._mesh import Mesh
from sporo.parallel._optimizer import split_state, step_on_parts
from sporo.parallel._planning.tracing import NOT_ONE_PROGRAM, call_planned, tracing_in
from sporo.parallel._reducer import PLANNED_MODES, reduced, reduced_on_the_way
from sporo.parallel._replicas import start_together
from sporo.parallel._split import Splitting, at_once
from sporo.train._batches import as_tensors

Call = Callable[..., Any]
Item = TypeVar("Item")
_HAS_BATCH, _STOPS = 1, 2
_START = "Model.train or Model.eval, which every rank must call (one alone may after reset_auto_parallel_context)"


class Job:
    def __init__(self, world: World) -> None:
        self.world, self.everyone, self.rank, self.size = world, world.everyone, world.rank, world.size
        self._begun: weakref.WeakValueDictionary[int, Cell] = weakref.WeakValueDictionary()
        if world.engines and not world.last_rites:
            world.last_rites.append(remove_notes)
            self._share_cores()
            _Keys.shared_seed = int(world.identity, 16)

    def _share_cores(self) -> None:
        """Ranks that may run on the same cores divide them, unless the program has chosen a thread count."""
        cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))
        here, allowed = self.world.hosts[self.rank], _native.available_cores()
        neighbours = [theirs for host, theirs in self.everyone.share("init", (here, cores)) if host == here]
        sharers = len(neighbours) if allowed < len(cores) else sum(not cores.isdisjoint(each) for each in neighbours)
        if _context._options["runtime_num_threads"] is None:
            _context.set_context(runtime_num_threads=max(allowed // sharers, 1))

    @property
    def plans(self) -> bool:
        return option("parallel_mode") in PLANNED_MODES

    @property
    def sums_gradients(self) -> bool:
        return not self.plans and planning_trace() is None

    @property
    def replica(self) -> int:
        return self.rank if option("parallel_mode") in ("data_parallel", "hybrid_parallel") else 0

    @property
    def splits_state(self) -> bool:
        return self.plans or option("enable_parallel_optimizer")

    @property
    def tracing(self) -> Call | None:
        return tracing_in(self.world) if self.plans and self.size > 1 else None

    def _is_first_call(self, cell: Cell) -> bool:
        with at_once():
            is_first = id(cell) not in self._begun
            self._begun[id(cell)] = cell
        return is_first

    def take_step(self, step: TrainOneStepCell, call: Call, args: Any, kwargs: Any) -> Any:
        if self.plans:
            return call_planned(step, args, kwargs) if state.layer.reader is None else call(*args, **kwargs)
        if planning_trace() is None and self._is_first_call(step):
            if option("pipeline_stages") > 1:
                raise ValueError(f"pipeline_stages needs one of the modes {PLANNED_MODES}.")
            start_together(self.everyone, list(step.get_parameters()), option("parameter_broadcast"))
            self._prepare(step.optimizer)
        return call(*args, **kwargs)

    def _prepare(self, optimizer: Cell) -> None:
        if option("enable_parallel_optimizer") and self._is_first_call(optimizer):
            with at_once():
                split_state(optimizer, Mesh((self.size,), 1, self.rank, self.world))

    def update(self, optimizer: Cell, call: Call, args: Any, kwargs: Any) -> Any:
        """A call of an optimizer outside a plan."""
        if self.plans:
            raise RuntimeError(f"{optimizer.cls_name}: {NOT_ONE_PROGRAM}")
        if not option("enable_parallel_optimizer") or any(isinstance(layer, Splitting) for layer in active_layers()):
            return call(*args, **kwargs)
        self._prepare(optimizer)
        with paused(Tape, Casting):
            return step_on_parts.__get__(optimizer)(*args, **kwargs)

    def _divisor(self) -> int:
        return self.size if option("gradients_mean") else 1

    def reduced(self, weights: Sequence[Parameter], gradients: Sequence[Tensor]) -> Sequence[Tensor]:
        return reduced(self.everyone, weights, gradients, self._divisor())

    def reduced_on_the_way(self, pullback: Pullback, seeds: Sequence[Tensor], network: Any) -> Sequence[Tensor]:
        return reduced_on_the_way(self.everyone, pullback, seeds, network, self._divisor())

    def on_any_rank(self, overflow: Tensor) -> Tensor:
        return C.all_reduce(overflow, self.everyone, "max", "the overflow of the loss scale")

    def anyone(self, what: str, holds: bool) -> bool:
        return any(self.everyone.meet(what, holds))

    def of_first_rank(self, what: str, own: Item) -> Item:
        first: Item = self.everyone.share(f"{what}, which every rank must call", own)[0]
        return first

    def call(self, cell: Cell, batch: Sequence[Any]) -> Any:
        return call_planned(cell, batch, {}) if self.plans else cell(*batch)

    def predict(self, cell: Cell, batch: Sequence[Any]) -> Any:
        """Ranks with inputs of their own cannot share the work, and gather the weights."""
        return self.call(cell, batch) if option("full_batch") else cell(*batch)

    def in_step(self, call: str, batches: Iterable[Any], context: Any) -> Iterator[Any]:
        """The batches, for as long as every rank has one and none has asked to stop."""
        remaining, count = iter(batches), 0
        while True:
            stops = context.get_stop_requested()
            batch = None if stops else next(remaining, None)
            flags = self.everyone.meet(f"a step of Model.{call}", _STOPS * stops + _HAS_BATCH * (batch is not None))
            if any(flag & _STOPS for flag in flags):
                context.request_stop()
                return
            if not any(flags):
                return
            if not all(flags):
                who = by_value(flags, self.everyone.ranks)
                raise CommunicationError(
                    f"{call}: the ranks have unequal numbers of batches. After {count}, the data of {who[0]} has run "
                    f"out, but not that of {who[_HAS_BATCH]}. Shard it with num_shards and shard_id, which give every "
                    "rank as many rows."
                )
            count += 1
            yield batch

    def everyones_outputs(self, outputs: Any) -> list[Any]:
        """What each rank's evaluation has just given. A rank that has finished gives None, until all have."""
        if self.plans:
            return [] if outputs is None else [outputs]
        own = tree.map_leaves(lambda leaf: leaf.asnumpy() if isinstance(leaf, Tensor) else leaf, outputs)
        everyone = self.everyone.share("Model.eval, which every rank must call", own)
        return [as_tensors(each) for each in everyone if each is not None]

    def own_callbacks(self, callbacks: Sequence[Any]) -> list[Any]:
        """Less those that would write where a lower rank's do, unless they must hand over parts of tensors."""
        places = [callback._destination() for callback in callbacks]
        lower = self.everyone.share(_START, places)
        taken = {place for theirs in lower[: self.rank] for place in theirs} - {None}
        return [each for each, place in zip(callbacks, places, strict=True) if place not in taken]

    def shared_save(self, path: Path, values: Iterable[Any], prepare: Callable[[], Write], waits: bool) -> Write:
        return shared_save(self.world, path, values, prepare, waits)

    def claim(self, folder: Path) -> Callable[[], bool]:
        return claim(self.world, folder)
