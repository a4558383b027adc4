"""Model: training, evaluation and prediction in one call each."""

from __future__ import annotations

import contextlib
import itertools
import warnings
from collections.abc import Iterator, Sequence
from time import perf_counter
from typing import Any

from sporo import amp, nn
from sporo._core.base.files import FileName
from sporo._core.tensor.dtypes import Type, float16
from sporo._parallel_context import current_job, get_auto_parallel_context
from sporo.amp._managers import apply_level, step_cell
from sporo.common import Parameter
from sporo.nn import _ranges as ranges
from sporo.nn._training.steps import check_optimizer
from sporo.nn._training.wrappers import LossFunction
from sporo.train._batches import Batch, Batches, as_tensors, first_batch, steps_for
from sporo.train._callbacks.base import OLD_NAMES, Callback, RunContext, RunState
from sporo.train._exporting import export_for_inference
from sporo.train._interrupts import HeldInterrupt
from sporo.train._metrics import Loss, get_metrics
from sporo.train._modes import TrainingModes, in_eval_mode

Callbacks = Callback | Sequence[Callback] | None


class Model:
    """A network with its loss, its optimizer and its metrics. Data is a Dataset, or any iterable of batches.

    With `loss_fn`, a batch is (data, label). Without, the network takes all the columns and returns its loss, or, with
    no optimizer either, is a whole training step. `eval_network` replaces the cell that gives (loss, output, label).
    `eval_indexes` says where those three are among its outputs; without, each metric gets them all. The other arguments
    are those of `amp.build_train_network`.

    >>> net = nn.Dense(1, 1, "zeros", has_bias=False)
    >>> model = ms.Model(net, nn.MSELoss(), nn.SGD(net.trainable_params(), 0.25), metrics={"mae"})
    >>> batches = [(Tensor([[1.0]]), Tensor([[2.0]]))]
    >>> model.train(2, batches)
    >>> model.eval(batches)
    {'mae': 0.5}
    """

    def __init__(
        self,
        network: nn.Cell,
        loss_fn: LossFunction | None = None,
        optimizer: nn.Cell | None = None,
        metrics: Any = None,
        eval_network: nn.Cell | None = None,
        eval_indexes: Sequence[int] | None = None,
        amp_level: str = "O0",
        boost_level: str = "O0",
        *,
        loss_scale_manager: amp.LossScaleManager | None = None,
        cast_model_type: Type | None = None,
        keep_batchnorm_fp32: bool = True,
    ) -> None:
        if not isinstance(network, nn.Cell):
            raise TypeError(f"Model: network must be an instance of a Cell, not {network!r}.")
        if loss_fn is not None and (isinstance(loss_fn, type) or not callable(loss_fn)):
            raise TypeError(f"Model: loss_fn must be a loss such as nn.MSELoss(), or a function, not {loss_fn!r}.")
        if eval_indexes is not None and (eval_network is None or len(eval_indexes) != 3):
            raise ValueError("Model: eval_indexes must give the loss, output and label among those of an eval_network.")
        self._metric_fns = get_metrics(metrics)
        if self._metric_fns and eval_network is None and loss_fn is None:
            raise ValueError("Model: metrics need a loss_fn or an eval_network.")
        if optimizer is None and loss_scale_manager is not None:
            raise ValueError("Model: a loss_scale_manager needs an optimizer.")
        self._network, self._loss_fn, self._optimizer, self._half = network, loss_fn, optimizer, cast_model_type
        self._with_loss = network if loss_fn is None else nn.WithLossCell(network, loss_fn)
        if optimizer is not None:
            check_optimizer(self, self._with_loss, optimizer)
        apply_level(self, network, amp_level, boost_level, cast_model_type, keep_batchnorm_fp32)
        self._train_network: nn.Cell = self._with_loss
        if optimizer is not None:
            self._train_network = step_cell(self._with_loss, optimizer, loss_scale_manager)
        if eval_network is None and loss_fn is not None:
            eval_network, eval_indexes = nn.WithEvalCell(network, loss_fn), (0, 1, 2)
        self._eval_network, self._eval_indexes = eval_network, eval_indexes

    @property
    def network(self) -> nn.Cell:
        """The cell that a step differentiates: the network with its loss, if there is a `loss_fn`."""
        return self._with_loss

    @property
    def predict_network(self) -> nn.Cell:
        """The bare network."""
        return self._network

    @property
    def eval_network(self) -> nn.Cell | None:
        """The cell that `eval` calls with each batch."""
        return self._eval_network

    @property
    def train_network(self) -> nn.Cell:
        """The cell that `train` calls with each batch. It may be replaced."""
        return self._train_network

    @train_network.setter
    def train_network(self, cell: nn.Cell) -> None:
        if not isinstance(cell, nn.Cell):
            raise TypeError(f"Model: train_network must be a Cell, not {type(cell).__name__}.")
        self._train_network = cell

    @property
    def optimizer(self) -> Any:
        """The optimizer of the training step, or None."""
        return getattr(self._train_network, "optimizer", self._optimizer)

    def trainable_params(self) -> list[Parameter]:
        """The trainable Parameters of the bare network."""
        return self._network.trainable_params()

    def train(
        self,
        epoch: int,
        train_dataset: Any,
        callbacks: Callbacks = None,
        dataset_sink_mode: bool = False,
        sink_size: int = -1,
        initial_epoch: int = 0,
        *,
        amp_level: str | None = None,
    ) -> None:
        """Train from the epoch after `initial_epoch` up to number `epoch`.

        A Dataset always makes its next batch while a step runs; `dataset_sink_mode` makes any iterable do so, and lets
        `sink_size` set the steps in an epoch. `amp_level` holds from this call on.
        Ctrl-C lets the step finish (a second one does not), calls `on_train_end`, and raises KeyboardInterrupt.
        """
        batches = self._training_batches("train", epoch, train_dataset, dataset_sink_mode, sink_size, initial_epoch)
        if amp_level is not None:
            amp.auto_mixed_precision(self._network, amp_level, self._half or float16)
        self._train(epoch, initial_epoch, batches, _listed(callbacks))

    def fit(
        self,
        epoch: int,
        train_dataset: Any,
        valid_dataset: Any = None,
        valid_frequency: int | Sequence[int] = 1,
        callbacks: Callbacks = None,
        dataset_sink_mode: bool = False,
        valid_dataset_sink_mode: bool = False,
        sink_size: int = -1,
        initial_epoch: int = 0,
    ) -> None:
        """`train`, with an evaluation after every `valid_frequency` epochs, or after those in a list."""
        batches = self._training_batches("fit", epoch, train_dataset, dataset_sink_mode, sink_size, initial_epoch)
        listed = _listed(callbacks)
        _refuse_old_names(listed)
        if isinstance(valid_frequency, list | tuple | range):
            chosen: Sequence[int] = [ranges.count("fit", "valid_frequency", each) for each in valid_frequency]
        else:
            chosen = range(0, epoch + 1, ranges.count("fit", "valid_frequency", valid_frequency))
        valid = None
        if valid_dataset is not None:
            self._check_can_evaluate("fit", needs_metrics=False)
            valid = Batches("fit", valid_dataset, valid_dataset_sink_mode)
        self._train(epoch, initial_epoch, batches, listed, valid, chosen)

    def eval(self, valid_dataset: Any, callbacks: Callbacks = None, dataset_sink_mode: bool = False) -> dict[str, Any]:
        """The metrics of the network, in eval mode, over one pass of the data."""
        self._check_can_evaluate("eval", needs_metrics=True)
        with _entered(_listed(callbacks)) as listed:
            return self._evaluate(Batches("eval", valid_dataset, dataset_sink_mode), listed).metrics

    def predict(self, *predict_data: Any, backend: None = None, config: None = None) -> Any:
        """The output of the bare network in eval mode."""
        if backend is not None or config is not None:
            raise ValueError("predict: backend and config are for MindSpore Lite, and must be None.")
        network, batch, job = in_eval_mode(self._network), as_tensors(predict_data), current_job()
        return network(*batch) if job is None else job.predict(network, batch)

    def export(self, input_tensor: Any, file_name: FileName, file_format: str = "MINDIR", **kwargs: Any) -> None:
        """`sporo.export` of the bare network in eval mode, for one example or a tuple of them.

        A float64 example stands for the type of the network's weights.
        """
        export_for_inference(self._network, input_tensor, file_name, file_format, kwargs)

    def build(
        self,
        train_dataset: Any = None,
        valid_dataset: Any = None,
        sink_size: int = -1,
        epoch: int = 1,
        sink_mode: bool = True,
    ) -> None:
        """Compile the steps of graph mode now, for each dataset's first batch. No weight changes.

        One Program serves any run, so `sink_size`, `epoch` and `sink_mode` are hints with no effect.
        """
        steps_for("build", sink_mode, sink_size)
        ranges.count("build", "epoch", epoch)
        if train_dataset is None and valid_dataset is None:
            raise ValueError("build: give a train_dataset, a valid_dataset, or both.")
        if valid_dataset is not None:
            evaluator = self._check_can_evaluate("build", needs_metrics=False)
            evaluator.set_train(False).compile(*first_batch("build", valid_dataset))
        if train_dataset is not None:
            self._train_network.set_train().compile(*first_batch("build", train_dataset))

    def _training_batches(self, call: str, epochs: int, data: Any, sinks: bool, sink_size: int, first: int) -> Batches:
        if ranges.count(call, "initial_epoch", first, 0) >= ranges.count(call, "epoch", epochs):
            raise ValueError(f"{call}: epoch is the number of the last epoch, so it must exceed initial_epoch={first}.")
        if self._loss_fn is not None and self._train_network is self._with_loss:
            raise ValueError(f"{call}: this Model has no optimizer, so nothing would be trained.")
        batches = Batches(call, data, sinks, steps_for(call, sinks, sink_size))
        if sink_size != -1 and not sinks and sink_size != batches.size():
            warnings.warn(f"{call}: sink_size has no effect without dataset_sink_mode=True.", stacklevel=3)
        return batches

    def _check_can_evaluate(self, call: str, needs_metrics: bool) -> nn.Cell:
        if self._eval_network is None or (needs_metrics and not self._metric_fns):
            raise ValueError(f'{call}: give the Model a loss_fn or an eval_network, and metrics such as {{"acc"}}.')
        return self._eval_network

    def _state(self, mode: str, batches: Batches, callbacks: list[Callback], **more: Any) -> RunState:
        return RunState(
            mode=mode,
            network=self._network,
            train_network=self._train_network,
            eval_network=self._eval_network,
            optimizer=self.optimizer,
            loss_fn=self._loss_fn,
            list_callback=callbacks,
            batch_num=batches.size() if callbacks else None,  # counting may mean reading all the data
            cur_step_num=0,
            cur_step_in_epoch=0,
            net_outputs=None,
            dataset_sink_mode=batches.reads_ahead,
            parallel_mode=get_auto_parallel_context("parallel_mode"),
            device_number=get_auto_parallel_context("device_num"),
            **more,
        )

    def _train(
        self,
        epochs: int,
        first: int,
        batches: Batches,
        callbacks: list[Callback],
        valid: Batches | None = None,
        valid_epochs: Sequence[int] = (),
    ) -> None:
        state = self._state("train", batches, callbacks, train_dataset=batches.data, valid_dataset=valid and valid.data)
        state.update(epoch_num=epochs, cur_epoch_num=first, initial_epoch=first, initial_step=0, is_interrupted=False)
        state.update(data_seconds=0.0, step_seconds=0.0)
        context = RunContext(state)
        modes = TrainingModes(self._train_network.set_train())
        with modes, contextlib.closing(batches), _entered(callbacks) as callbacks:
            _tell(callbacks, "on_train_begin", context)  # which may move initial_epoch and initial_step
            try:
                for number in range(state.initial_epoch + 1, epochs + 1):
                    if _is_stopped(context):
                        break
                    modes.restore()
                    self._train_epoch(number, batches, callbacks, context, modes)
                    if valid is not None and number in valid_epochs:
                        results = self._evaluate(valid, callbacks, context)
                        state.metrics, state.eval_results = results.metrics, results.eval_results
                    _tell(callbacks, "on_train_epoch_end", context)
            except KeyboardInterrupt:
                state.is_interrupted = True
                _tell(callbacks, "on_train_end", context)
                raise
            _tell(callbacks, "on_train_end", context)

    def _train_epoch(
        self, number: int, batches: Batches, callbacks: list[Callback], context: RunContext, modes: TrainingModes
    ) -> None:
        """Whatever ends it, the state's counters are left at the last step that was finished."""
        state = context.original_args()
        before = [callback.on_train_step_begin for callback in callbacks]
        after = [callback.on_train_step_end for callback in callbacks]
        finished = state.cur_epoch_num, state.cur_step_in_epoch, state.cur_step_num
        try:
            state.cur_epoch_num, state.metrics, state.eval_results = number, {}, {}
            state.cur_step_in_epoch = state.initial_step if number == state.initial_epoch + 1 else 0
            _tell(callbacks, "on_train_epoch_begin", context)
            with HeldInterrupt() as interrupt:
                asked = perf_counter()
                remaining = itertools.islice(batches.epoch(number - 1), state.cur_step_in_epoch, None)
                job = current_job()
                for batch in remaining if job is None else job.in_step(batches.call, remaining, context):
                    state.data_seconds += perf_counter() - asked
                    state.cur_step_num += 1
                    state.cur_step_in_epoch += 1
                    state.train_dataset_element = batch
                    modes.restore()
                    for method in before:
                        method(context)
                    modes.restore()
                    interrupt.is_holding, began = True, perf_counter()
                    state.net_outputs = self._train_step(batch)
                    state.step_seconds += perf_counter() - began
                    finished = number, state.cur_step_in_epoch, state.cur_step_num
                    interrupt.is_holding = False
                    if interrupt.is_pending:
                        raise KeyboardInterrupt
                    for method in after:
                        method(context)
                    if context._stop_requested and job is None:  # the ranks of a job stop together, in `in_step`
                        return
                    asked = perf_counter()
            if not context._stop_requested:
                state.batch_num = state.cur_step_in_epoch
        except BaseException:
            state.cur_epoch_num, state.cur_step_in_epoch, state.cur_step_num = finished
            raise

    def _train_step(self, batch: Batch) -> Any:
        step = self._train_network
        if not (step.training and self._network.training):  # a callback has evaluated by hand
            step.set_train()
        if len(batch) != 2:
            _check_columns(batch, step)
        job = current_job()
        return step(*batch) if job is None else job.call(step, batch)

    def _evaluate(self, batches: Batches, callbacks: list[Callback], outer: RunContext | None = None) -> RunState:
        cell = in_eval_mode(self._check_can_evaluate("eval", needs_metrics=False))
        state = self._state("eval", batches, callbacks, valid_dataset=batches.data, is_validation=outer is not None)
        state.update(epoch_num=1, cur_epoch_num=outer.original_args().cur_epoch_num if outer else 1)
        context, metrics = RunContext(state), dict(self._metric_fns)
        if outer is not None and self._eval_indexes is not None:
            metrics.setdefault("eval_loss", Loss())
        for metric in metrics.values():
            metric.clear()
        _tell(callbacks, "on_eval_begin", context)
        _tell(callbacks, "on_eval_epoch_begin", context)
        job = current_job()

        def score(outputs: Any) -> bool:
            """Add the outputs of every rank that has any, and tell whether one had."""
            everyones = [outputs] if job is None else job.everyones_outputs(outputs)
            for each, metric in itertools.product(everyones, metrics.values()):
                metric.update(*self._inputs_of(metric, each))
            return bool(everyones)

        with contextlib.closing(batches):
            remaining, is_planned = batches.epoch(0), job is not None and job.plans
            remaining = job.in_step(batches.call, remaining, context) if job and is_planned else remaining
            for state.cur_step_num, state.eval_dataset_element in enumerate(remaining, 1):
                state.cur_step_in_epoch = state.cur_step_num
                _tell(callbacks, "on_eval_step_begin", context)
                if len(state.eval_dataset_element) != 2:
                    _check_columns(state.eval_dataset_element, cell)
                batch = state.eval_dataset_element
                state.net_outputs = cell(*batch) if job is None else job.call(cell, batch)
                score(state.net_outputs)
                _tell(callbacks, "on_eval_step_end", context)
                if context.get_stop_requested() and not is_planned:
                    break
        while job is not None and score(None):  # the others' shards may be longer
            pass
        state.eval_results = {name: metric.eval() for name, metric in metrics.items()}
        state.metrics = {name: state.eval_results[name] for name in self._metric_fns}
        _tell(callbacks, "on_eval_epoch_end", context)
        _tell(callbacks, "on_eval_end", context)
        if outer is not None and context.get_stop_requested():
            outer.request_stop()
        return state

    def _inputs_of(self, metric: Any, outputs: Any) -> Sequence[Any]:
        outputs = outputs if isinstance(outputs, tuple | list) else (outputs,)
        if self._eval_indexes is None:
            return outputs
        if max(self._eval_indexes) >= len(outputs):
            raise ValueError(f"Model: eval_indexes is {self._eval_indexes}, but there are {len(outputs)} outputs.")
        loss, *pair = (outputs[index] for index in self._eval_indexes)
        return [loss] if isinstance(metric, Loss) else pair


def _check_columns(batch: Batch, cell: nn.Cell) -> None:
    is_plain_step = type(cell) in (nn.TrainOneStepCell, nn.TrainOneStepWithLossScaleCell)
    if type(cell.network if is_plain_step else cell) in (nn.WithLossCell, nn.WithEvalCell):
        raise ValueError(
            f"Model: with a loss_fn, a batch must be (data, label), but this one has {len(batch)} columns. "
            "For other batches, give no loss_fn and a network that returns its loss."
        )


def _listed(callbacks: Callbacks) -> list[Callback]:
    listed = [] if callbacks is None else list(callbacks) if isinstance(callbacks, list | tuple) else [callbacks]
    for callback in listed:
        if not isinstance(callback, Callback):
            raise TypeError(f"Model: a callback must be an instance of Callback, not {callback!r}.")
    job = current_job()
    return listed if job is None else job.own_callbacks(listed)  # type: ignore[return-value]


def _is_stopped(context: RunContext) -> bool:
    job = current_job()
    if job is not None and job.anyone("the start of an epoch", context.get_stop_requested()):
        context.request_stop()
    return context.get_stop_requested()


def _refuse_old_names(callbacks: list[Callback]) -> None:
    for callback, name in itertools.product(callbacks, OLD_NAMES):
        if not getattr(getattr(callback, name), "__module__", "sporo.").startswith("sporo."):
            raise TypeError(
                f"fit: {type(callback).__name__}.{name} would be called for both training and evaluation. "
                f"Rename it to on_train_{name} or on_eval_{name}."
            )


@contextlib.contextmanager
def _entered(callbacks: list[Callback]) -> Iterator[list[Callback]]:
    with contextlib.ExitStack() as stack:
        entered = [stack.enter_context(callback) for callback in callbacks]
        yield [new if isinstance(new, Callback) else old for old, new in zip(callbacks, entered, strict=True)]


def _tell(callbacks: list[Callback], moment: str, context: RunContext) -> None:
    for callback in callbacks:
        getattr(callback, moment)(context)
