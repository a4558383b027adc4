"""What sporo-nn asks of a job of several ranks. `init` registers one with core."""

from __future__ import annotations

__role__ = "support"

import os
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from sporo import get_auto_parallel_context as option
from sporo import ops
from sporo._core.extension import (
    Pullback,
    Ranks,
    Tape,
    active_layers,
    available_cores,
    default_threads_to,
    planning_trace,
    register_job,
    state,
    tree,
)
from sporo.common import Parameter, Tensor
from sporo.communication import _collectives as C
from sporo.communication._communicator import CommunicationError, by_value
from sporo.communication._groups import World
from sporo.nn import Cell, TrainOneStepCell
from sporo.ops._extension import widened
from sporo.parallel._files import Prepare, Write, claim, remove_notes, shared_save
from sporo.parallel._mesh import Mesh
from sporo.parallel._optimizer import split_state, step_on_parts
from sporo.parallel._planning.tracing import NOT_ONE_PROGRAM, call_planned, tracing_in
from sporo.parallel._reducer import PLANNED_MODES, reduced, reduced_on_the_way, start_sums_early
from sporo.parallel._repeats import Repeats
from sporo.parallel._replicas import check_still_equal, share_statistics, start_together
from sporo.parallel._split import Splitting, at_once, local_part
from sporo.train._extension import Batch, Batches, Casting, as_tensors, batch_statistics, first_output, paused, rows_in

Call = Callable[..., Any]
Item = TypeVar("Item")
_HAS_BATCH, _STOPS = 1, 2
_EVALUATION = "Model.eval"
_START = "Model.train or Model.eval, which every rank must call (one alone may after reset_auto_parallel_context)"


def _tensors_of(cell: Cell) -> list[Tensor]:
    return [*cell.get_parameters(), *[each for each in cell.buffers() if not each._is_parameter]]


class Job:
    def __init__(self, world: World) -> None:
        self.world, self.everyone, self.rank, self.size = world, world.everyone, world.rank, world.size
        self._begun: weakref.WeakValueDictionary[int, Cell] = weakref.WeakValueDictionary()
        self._statistics: dict[int, list[Parameter]] = {}  # of the steps that have begun, by their ids
        self._has_reducer = False
        if world.engines and not world.last_rites:
            world.last_rites.append(remove_notes)
            self._share_cores()

    def _share_cores(self) -> None:
        """Ranks that may run on the same cores divide them, unless the program has chosen a thread count."""
        cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))
        here, allowed = self.world.hosts[self.rank], available_cores()
        neighbours = [theirs for host, theirs in self.everyone.share("init", (here, cores)) if host == here]
        sharers = len(neighbours) if allowed < len(cores) else sum(not cores.isdisjoint(each) for each in neighbours)
        default_threads_to(max(allowed // sharers, 1))

    @property
    def plans(self) -> bool:
        return option("parallel_mode") in PLANNED_MODES

    @property
    def sums_gradients(self) -> bool:
        return not self.plans and planning_trace() is None

    def for_engine(self) -> Ranks:
        """Core asks again whenever an option changes."""
        is_asked = option("parallel_mode") != "stand_alone" or self._has_reducer
        return Ranks(
            replica=self.rank if is_asked and not self.plans else 0,
            weight_seed=int(self.world.identity, 16) if self.world.engines else None,
            tracing=tracing_in(self.world) if self.plans and self.size > 1 else None,
            passes=(start_sums_early,),
        )

    def note_reducer(self) -> None:
        """A loop that is written by hand may be data parallel with no mode set."""
        if not self._has_reducer:
            self._has_reducer = True
            register_job(self)

    @property
    def splits_state(self) -> bool:
        return self.plans or option("enable_parallel_optimizer")

    @property
    def defers_loading(self) -> bool:
        """A rank may keep only a part of what it loads, and which part is not known before the first step."""
        return self.splits_state and option("parallel_mode") != "stand_alone"

    def _is_first_call(self, cell: Cell) -> bool:
        with at_once():
            is_first = id(cell) not in self._begun
            self._begun[id(cell)] = cell
        return is_first

    def take_step(self, step: TrainOneStepCell, call: Call, args: Any, kwargs: Any) -> Any:
        if self.plans:
            return call_planned(step, args, kwargs) if state.layer.reader is None else call(*args, **kwargs)
        if planning_trace() is not None:
            return call(*args, **kwargs)
        if self._is_first_call(step):
            if option("pipeline_stages") > 1:
                raise ValueError(f"pipeline_stages needs one of the modes {PLANNED_MODES}.")
            with at_once():
                start_together(self.everyone, _tensors_of(step))
                self._statistics[id(step)] = batch_statistics(step)
                weakref.finalize(step, self._statistics.pop, id(step), None)
            self._prepare(step.optimizer)
        result = call(*args, **kwargs)
        share_statistics(self.everyone, self._statistics[id(step)])
        return result

    def begin_training(self, step: Cell, batches: Batches) -> None:
        self._begun.pop(id(step), None)  # one rank alone may have loaded weights since
        self._agree_on_data(batches)

    def begin_evaluation(self, cell: Cell, batches: Batches) -> None:
        """The model to evaluate is rank 0's, which is the one that gets saved. Its shards repeat no row."""
        if not self.plans:
            start_together(self.everyone, _tensors_of(cell))
        may_repeat = not (self.plans or any(self.everyones(_EVALUATION, batches.is_sharded())))
        self._agree_on_data(batches, may_repeat)
        batches.is_shard_of_evaluation, self._repeats = True, Repeats(self.size, may_repeat)

    def _agree_on_data(self, batches: Batches, may_repeat: bool = False) -> None:
        """Where several ranks read the same rows, they read them in one order."""
        if may_repeat or (self.plans and option("dataset_strategy") != "data_parallel"):
            first = self.everyones("the start of a pass", batches.keys)[0]
            batches.keys = batches.keys and (first or batches.keys)

    def common_loss(self, outputs: Any) -> tuple[Any, Any]:
        """A step's outputs and its loss, which is the mean over the ranks, so that all their callbacks decide alike."""
        loss = first_output(outputs)
        if self.plans or not isinstance(loss, Tensor) or not loss.dtype.is_floating_point:
            return outputs, loss
        mean = C.all_reduce(widened(loss).mean(), self.everyone, "sum", "the loss") / self.size
        shown = loss if loss.size != 1 else mean.astype(loss.dtype).reshape(loss.shape)
        return tree.map_leaves(lambda leaf: shown if leaf is loss else leaf, outputs), mean

    def check_replicas(self, step: Cell) -> None:
        if not self.plans and isinstance(step, TrainOneStepCell) and not step._has_own_construct():
            check_still_equal(self.everyone, step.weights)

    own_part = staticmethod(local_part)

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

    def everyones(self, what: str, own: Item) -> list[Item]:
        return self.everyone.share(f"{what}, which every rank must call", own)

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

    def evaluated(self, cell: Cell, batch: Batch | None) -> tuple[Any, list[tuple[Any, int]]]:
        """This rank's outputs, and all ranks' with their numbers of rows. One that has no batch left gives None."""
        if not self.plans:
            outputs = None if batch is None else cell(*batch)
            own = batch and (outputs, rows_in(batch), self._repeats.mark(batch))
            return outputs, self._repeats.to_score(self._gathered(own))
        shapes = self.everyones(_EVALUATION, batch and [getattr(leaf, "shape", None) for leaf in tree.leaves(batch)])
        if not any(shapes):
            return None, []
        sharers = self.size // option("pipeline_stages") if option("dataset_strategy") == "data_parallel" else 1
        if batch is not None and shapes.count(shapes[0]) == self.size:
            outputs, rows = call_planned(cell, batch, {}), rows_in(batch) * sharers
        elif option("dataset_strategy") == "data_parallel":  # a plan needs equal parts, so each rank takes it whole
            parts = [tree.flatten(each) for each in self._gathered(batch if self.rank < sharers else None)]
            columns = zip(*[leaves for leaves, _ in parts], strict=True)
            whole = tree.unflatten(
                parts[0][1], (ops.cat(each) if getattr(each[0], "ndim", 0) else each[0] for each in columns)
            )
            outputs, rows = cell(*whole), rows_in(whole)
        else:
            raise CommunicationError(f"eval: the ranks' batches differ in number or in shape: {shapes}.")
        return outputs, [(outputs, rows)]

    def _gathered(self, own: Any) -> list[Any]:
        arrays = tree.map_leaves(lambda leaf: leaf.asnumpy() if isinstance(leaf, Tensor) else leaf, own)
        return [as_tensors(each) for each in self.everyones(_EVALUATION, arrays) if each is not None]

    def own_callbacks(self, callbacks: Sequence[Any]) -> list[Any]:
        """Less those that would write where a lower rank's do, unless they must hand over parts of tensors."""
        places = [callback._destination() for callback in callbacks]
        lower = self.everyone.share(_START, places)
        taken = {place for theirs in lower[: self.rank] for place in theirs} - {None}
        return [each for each, place in zip(callbacks, places, strict=True) if place not in taken]

    def shared_save(self, path: Path, values: Iterable[Any], prepare: Prepare, waits: bool) -> Write:
        return shared_save(self.world, path, values, prepare, waits)

    def claim(self, folder: Path) -> Callable[[], bool]:
        return claim(self.world, folder)
