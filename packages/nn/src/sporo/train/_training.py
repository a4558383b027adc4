"""The loop of a Model's training: epochs, steps and the moments at which callbacks are called."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from time import perf_counter
from typing import TYPE_CHECKING, Any

from sporo._core.extension import current_job
from sporo.train._batches import Batch, Batches, check_columns
from sporo.train._callbacks.base import Callback, NotFiniteError, RunContext, first_output, tell
from sporo.train._divergence import DivergenceWatch
from sporo.train._interrupts import HeldInterrupt
from sporo.train._modes import TrainingModes

if TYPE_CHECKING:
    from sporo.train._model import Model


class Training:
    def __init__(self, model: Model, batches: Batches, callbacks: list[Callback], context: RunContext) -> None:
        self.model, self.batches, self.callbacks, self.context = model, batches, callbacks, context
        self.state, self.modes = context.original_args(), TrainingModes(model.train_network.set_train())

    def run(self, validate: Callable[[RunContext], None], valid_epochs: Sequence[int]) -> None:
        state = self.state
        with self.modes:
            self._begin()
            try:
                for number in range(state.initial_epoch + 1, state.epoch_num + 1):
                    if self._is_stopped():
                        break
                    self._epoch(number)
                    if number in valid_epochs:
                        self._check_weights()
                        validate(self.context)
                    self._tell("on_train_epoch_end")
                self._check_weights()
            except KeyboardInterrupt:
                state.is_interrupted = True
                self._tell("on_train_end")
                raise
            except NotFiniteError:
                self._tell("_on_not_finite")
                raise
            self._tell("on_train_end")

    def _tell(self, moment: str) -> None:
        tell(self.callbacks, moment, self.context)

    def _begin(self) -> None:
        self._tell("on_train_begin")  # which may load weights, and move the run to where a backup left it
        self.batches.keys = self.state.data_keys
        if (job := current_job()) is not None:
            job.begin_training(self.model.train_network, self.batches)
        self.watch = DivergenceWatch(self.batches.call, self.model.train_network)
        self.state.check_weights, self.state.divergence_watch = self.watch.check_alone, self.watch

    def _check_weights(self) -> None:
        self.watch.check()
        if (job := current_job()) is not None:
            job.check_replicas(self.model.train_network)

    def _is_stopped(self) -> bool:
        job = current_job()
        if job is not None and job.anyone("the start of an epoch", self.context.get_stop_requested()):
            self.context.request_stop()
        return self.context.get_stop_requested()

    def _epoch(self, number: int) -> None:
        """Whatever ends it, the state's counters are left at the last step that was finished."""
        state, context, modes, watch = self.state, self.context, self.modes, self.watch
        before = [callback.on_train_step_begin for callback in self.callbacks]
        after = [callback.on_train_step_end for callback in self.callbacks]
        finished = state.cur_epoch_num, state.cur_step_in_epoch, state.cur_step_num
        try:
            modes.restore()
            state.cur_epoch_num, state.metrics, state.eval_results = number, {}, {}
            state.cur_step_in_epoch = state.initial_step if number == state.initial_epoch + 1 else 0
            self._tell("on_train_epoch_begin")
            with HeldInterrupt() as interrupt:
                asked, job = perf_counter(), current_job()
                remaining = self._remaining_batches(number)
                for batch in remaining if job is None else job.in_step(self.batches.call, remaining, context):
                    state.data_seconds += perf_counter() - asked
                    state.cur_step_num += 1
                    state.cur_step_in_epoch += 1
                    state.train_dataset_element = batch
                    modes.restore()
                    for method in before:
                        method(context)
                    modes.restore()
                    interrupt.is_holding, began = True, perf_counter()
                    self._step(batch)
                    state.step_seconds += perf_counter() - began
                    finished = number, state.cur_step_in_epoch, state.cur_step_num
                    interrupt.is_holding = False
                    if interrupt.is_pending:
                        raise KeyboardInterrupt
                    watch.note(state)
                    for method in after:
                        method(context)
                    watch.check_if_due()
                    if context._stop_requested and job is None:  # the ranks of a job stop together, in `in_step`
                        break
                    asked = perf_counter()
            if context._stop_requested:
                self._tell("_on_stop")
            else:
                state.batch_num = state.cur_step_in_epoch
        except BaseException:
            state.cur_epoch_num, state.cur_step_in_epoch, state.cur_step_num = finished
            raise

    def _remaining_batches(self, number: int) -> Iterator[Batch]:
        batches, done = self.batches.epoch(number - 1), self.state.cur_step_in_epoch
        if done:
            next(itertools.islice(batches, done, done), None)
            self._tell("_on_resume")
        return batches

    def _step(self, batch: Batch) -> None:
        step, job, state = self.model.train_network, current_job(), self.state
        if not (step.training and self.model.predict_network.training):  # a callback has evaluated by hand
            step.set_train()
        check_columns(batch, step)
        outputs: Any = step(*batch) if job is None else job.call(step, batch)
        state.net_outputs, state.loss = (outputs, first_output(outputs)) if job is None else job.common_loss(outputs)
