"""Model: training, evaluation and prediction in one call each."""

from __future__ import annotations

import contextlib
import itertools
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

from sporo import Type, amp, float16, get_auto_parallel_context, nn
from sporo._core.extension import FileName, check, current_job, is_built_in
from sporo._io.models import export_for_inference
from sporo.amp._managers import apply_level, step_cell
from sporo.common import Parameter
from sporo.nn._training.steps import check_optimizer
from sporo.nn._training.wrappers import LossFunction
from sporo.train._batches import Batches, as_tensors, first_batch, is_dataset, steps_for
from sporo.train._callbacks.base import OLD_NAMES, Callback, NotFiniteError, RunContext, RunState, tell
from sporo.train._evaluation import Evaluation
from sporo.train._metrics import Loss, get_metrics
from sporo.train._modes import in_eval_mode
from sporo.train._prediction import input_count, predictions
from sporo.train._training import Training

Callbacks = Callback | Sequence[Callback] | None


class Model:
    """A network with its loss, its optimizer and its metrics, which trains, evaluates or predicts in one call each.

    Data is a Dataset, or any iterable of batches. What a training step does depends on what you give:

    - With `loss_fn` and `optimizer`, a batch is (data, label), and the step descends `loss_fn(network(data), label)`.
    - With only `optimizer`, the network takes all the columns of a batch and returns its own loss.
    - With neither, the network is the whole step, as an `nn.TrainOneStepCell` is.

    `metrics` is a set of names such as {"acc"}, or a dict from names of your choice to `train.Metric` objects.
    `eval_network` replaces the cell that maps a batch to (loss, output, label). `eval_indexes` gives the positions of
    those three among its outputs; without it, each metric gets all the outputs.

    `amp_level` turns on mixed precision, as `amp.auto_mixed_precision` describes, and `cast_model_type` picks float16
    or bfloat16 for it. A `loss_scale_manager` scales the loss so that small gradients survive float16. `boost_level`
    must be "O0", and `keep_batchnorm_fp32` has no effect, because those statistics are always float32.

    >>> net = nn.Dense(1, 1, "zeros", has_bias=False)
    >>> model = ms.Model(net, nn.MSELoss(), nn.SGD(net.trainable_params(), 0.25), metrics={"mae"})
    >>> batches = [(Tensor([[1.0]]), Tensor([[2.0]]))]
    >>> model.train(2, batches)  # each step halves the distance from the weight to 2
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
            check_optimizer(self._with_loss, optimizer)
        apply_level(network, amp_level, boost_level, cast_model_type, keep_batchnorm_fp32)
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
        """The network as it was given, without its loss. Save or export this one to use the trained weights.

        >>> net = nn.Dense(2, 1)
        >>> ms.Model(net, nn.MSELoss()).predict_network is net
        True
        """
        return self._network

    @property
    def eval_network(self) -> nn.Cell | None:
        """The cell that `eval` calls with each batch, or None if the Model has neither that nor a `loss_fn`.

        Unless you gave your own, it maps (data, label) to (loss, output, label).

        >>> cell = ms.Model(nn.Identity(), nn.L1Loss()).eval_network
        >>> assert cell is not None
        >>> [each.item() for each in cell(Tensor([3.0]), Tensor([1.0]))]
        [2.0, 3.0, 1.0]
        """
        return self._eval_network

    @property
    def train_network(self) -> nn.Cell:
        """The cell that `train` calls with each batch to take one step. Assign to it to use a step of your own.

        It holds the optimizer too, so a checkpoint of it has all that is needed to go on training.

        >>> net = nn.Dense(1, 1, "zeros", has_bias=False)
        >>> model = ms.Model(net, nn.MSELoss(), nn.SGD(net.trainable_params(), 0.25))
        >>> model.train_network(Tensor([[1.0]]), Tensor([[2.0]])).item()  # the loss before the step
        4.0
        >>> net.weight.item()
        1.0
        """
        return self._train_network

    @train_network.setter
    def train_network(self, cell: nn.Cell) -> None:
        self._train_network = check.instance("train_network", cell, nn.Cell)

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
        """Train the network, with one pass over `train_dataset` in each epoch. The network is left in training mode.

        `epoch` is the number of the last epoch, and `initial_epoch` the number that are done already: `train(5, data,
        initial_epoch=3)` runs epochs 4 and 5. `callbacks` is a `train.Callback` or a list of them. `amp_level` sets the
        level of mixed precision from this call on.

        A Dataset always prepares its next batch while a step runs. `dataset_sink_mode=True` does that for any iterable,
        and then `sink_size` may set the number of steps in an epoch.

        Weights that become NaN or infinite are a ValueError that names the step. Ctrl-C lets the step finish, calls
        `on_train_end`, and raises KeyboardInterrupt; a second Ctrl-C does not wait.

        >>> net = nn.Dense(1, 1, "zeros", has_bias=False)
        >>> model = ms.Model(net, nn.MSELoss(), nn.SGD(net.trainable_params(), 0.25))
        >>> model.train(2, [(Tensor([[1.0]]), Tensor([[2.0]]))], callbacks=train.LossMonitor())
        epoch: 1 step: 1, loss is 4.0
        epoch: 2 step: 1, loss is 1.0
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
        """Train as `train` does, and evaluate on `valid_dataset` between the epochs.

        `valid_frequency` is the number of epochs from one evaluation to the next, or a list of the epochs that end in
        one. The results go to the callbacks: `train.History` keeps them, and `train.EarlyStopping` acts on them.
        `valid_dataset_sink_mode` is `dataset_sink_mode` for the evaluation. The other arguments are those of `train`.

        >>> net = nn.Dense(1, 1, "zeros", has_bias=False)
        >>> model = ms.Model(net, nn.MSELoss(), nn.SGD(net.trainable_params(), 0.25), metrics={"mae"})
        >>> batches, history = [(Tensor([[1.0]]), Tensor([[2.0]]))], train.History()
        >>> model.fit(3, batches, batches, callbacks=history)
        >>> history.history["mae"]
        [1.0, 0.5, 0.25]
        """
        batches = self._training_batches("fit", epoch, train_dataset, dataset_sink_mode, sink_size, initial_epoch)
        listed = _listed(callbacks)
        _refuse_old_names(listed)
        if isinstance(valid_frequency, list | tuple | range):
            chosen: Sequence[int] = [check.integer("valid_frequency", each, 1) for each in valid_frequency]
        else:
            chosen = range(0, epoch + 1, check.integer("valid_frequency", valid_frequency, 1))
        valid = None
        if valid_dataset is not None:
            self._check_can_evaluate("fit", needs_metrics=False)
            valid = Batches("fit", valid_dataset, valid_dataset_sink_mode)
        self._train(epoch, initial_epoch, batches, listed, valid, chosen)

    def eval(self, valid_dataset: Any, callbacks: Callbacks = None, dataset_sink_mode: bool = False) -> dict[str, Any]:
        """Run the network over all of `valid_dataset`, and return a dict with the value of each of the Model's metrics.

        The network is put in eval mode, and stays in it. `callbacks` and `dataset_sink_mode` are as for `train`.

        >>> model = ms.Model(nn.Identity(), nn.CrossEntropyLoss(), metrics={"acc"})
        >>> scores, labels = Tensor([[0.1, 0.9], [0.8, 0.2]]), Tensor([1, 1])
        >>> model.eval([(scores, labels)])
        {'acc': 0.5}
        """
        self._check_can_evaluate("eval", needs_metrics=True)
        with _entered(_listed(callbacks)) as listed:
            return self._evaluate(Batches("eval", valid_dataset, dataset_sink_mode), listed).metrics

    def predict(self, *predict_data: Any, backend: None = None, config: None = None) -> Any:
        """Return the network's output for one batch, given as one tensor or NumPy array for each of its inputs.

        Given a batched Dataset with no shuffle, or an iterator of batches, it returns the outputs for all rows, joined
        along the first axis. A label is left out: that is the second of two columns if there is a `loss_fn`, and
        otherwise any column after those that `construct` takes. A list is one input, so for batches pass `iter(list)`.

        The network is put in eval mode, and stays in it. `backend` and `config` are for MindSpore Lite, and must be
        None.

        >>> model = ms.Model(nn.Dense(2, 1, "ones", "zeros"))
        >>> model.predict(Tensor([[1.0, 2.0]])).tolist()
        [[3.0]]
        >>> model.predict(iter([Tensor([[1.0, 2.0]]), Tensor([[3.0, 4.0]])])).tolist()
        [[3.0], [7.0]]
        """
        if backend is not None or config is not None:
            raise ValueError("predict: backend and config are for MindSpore Lite, and must be None.")
        network, job = in_eval_mode(self._network), current_job()

        def output(batch: Sequence[Any]) -> Any:
            return network(*batch) if job is None else job.predict(network, batch)

        if len(predict_data) != 1 or not (is_dataset(data := predict_data[0]) or isinstance(data, Iterator)):
            return output(as_tensors(predict_data))
        columns, has_loss = data.get_col_names() if hasattr(data, "get_col_names") else [], self._loss_fn is not None
        count = input_count(network, [] if has_loss and len(columns) == 2 else columns)
        return predictions(lambda batch: output(batch[: 1 if has_loss and len(batch) == 2 else count]), data)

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
        """Compile the training and evaluation steps now, so that the first step in graph mode does not have to.

        It reads the first batch of each dataset that is given, for its shapes, and changes no weight. A compiled step
        serves a run of any length, so `sink_size`, `epoch` and `sink_mode` have no effect.

        >>> net = nn.Dense(1, 1, "zeros", has_bias=False)
        >>> model = ms.Model(net, nn.MSELoss(), nn.SGD(net.trainable_params()))
        >>> model.build([(Tensor([[1.0]]), Tensor([[2.0]]))])
        >>> net.weight.item()
        0.0
        """
        steps_for(sink_mode, sink_size)
        check.integer("epoch", epoch, 1)
        if train_dataset is None and valid_dataset is None:
            raise ValueError("build: give a train_dataset, a valid_dataset, or both.")
        if valid_dataset is not None:
            evaluator = self._check_can_evaluate("build", needs_metrics=False)
            evaluator.set_train(False).compile(*first_batch("build", valid_dataset))
        if train_dataset is not None:
            self._train_network.set_train().compile(*first_batch("build", train_dataset))

    def _training_batches(self, call: str, epochs: int, data: Any, sinks: bool, sink_size: int, first: int) -> Batches:
        if check.integer("initial_epoch", first, 0) >= check.integer("epoch", epochs, 1):
            raise ValueError(f"{call}: epoch is the number of the last epoch, so it must exceed initial_epoch={first}.")
        if self._loss_fn is not None and self._train_network is self._with_loss:
            raise ValueError(f"{call}: this Model has no optimizer, so nothing would be trained.")
        batches = Batches(call, data, sinks, steps_for(sinks, sink_size), first)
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
            metric_fns=self._metric_fns,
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
        state.update(data_seconds=0.0, step_seconds=0.0, loss=None, data_keys=batches.keys)
        state.steps_before = first * (state.batch_num or 0)
        with contextlib.closing(batches), _entered(callbacks) as callbacks:

            def validate(context: RunContext) -> None:
                results = self._evaluate(valid, callbacks, context)  # type: ignore[arg-type]
                state.metrics, state.eval_results = results.metrics, results.eval_results

            Training(self, batches, callbacks, RunContext(state)).run(validate, valid_epochs if valid else ())

    def _evaluate(self, batches: Batches, callbacks: list[Callback], outer: RunContext | None = None) -> RunState:
        cell = in_eval_mode(self._check_can_evaluate("eval", needs_metrics=False))
        state = self._state("eval", batches, callbacks, valid_dataset=batches.data, is_validation=outer is not None)
        state.update(epoch_num=1, cur_epoch_num=outer.original_args().cur_epoch_num if outer else 1)
        context, metrics = RunContext(state), dict(self._metric_fns)
        if outer is not None and self._eval_indexes is not None:
            metrics.setdefault("eval_loss", Loss())
        evaluation = Evaluation(cell, self._eval_indexes, metrics, self._loss_fn)
        tell(callbacks, "on_eval_begin", context)
        tell(callbacks, "on_eval_epoch_begin", context)
        if (job := current_job()) is not None:
            job.begin_evaluation(cell, batches)
        with contextlib.closing(batches):
            state.eval_results = evaluation.run(batches.epoch(0), callbacks, context)
        state.metrics = {name: state.eval_results[name] for name in self._metric_fns}
        tell(callbacks, "on_eval_epoch_end", context)
        tell(callbacks, "on_eval_end", context)
        if outer is not None and context.get_stop_requested():
            outer.request_stop()
        return state


def _listed(callbacks: Callbacks) -> list[Callback]:
    listed: list[Any] = (
        [] if callbacks is None else list(callbacks) if isinstance(callbacks, list | tuple) else [callbacks]
    )
    for callback in listed:
        if not isinstance(callback, Callback):
            raise TypeError(f"Model: a callback must be an instance of Callback, not {callback!r}.")
    listed, job = sorted(listed, key=lambda callback: callback._turn), current_job()
    return listed if job is None else job.own_callbacks(listed)


def _refuse_old_names(callbacks: list[Callback]) -> None:
    for callback, name in itertools.product(callbacks, OLD_NAMES):
        if callable(method := getattr(callback, name)) and not is_built_in(method):
            raise TypeError(
                f"fit: {type(callback).__name__}.{name} would be called for both training and evaluation. "
                f"Rename it to on_train_{name} or on_eval_{name}."
            )


@contextlib.contextmanager
def _entered(callbacks: list[Callback]) -> Iterator[list[Callback]]:
    try:
        with contextlib.ExitStack() as stack:
            entered = [stack.enter_context(callback) for callback in callbacks]
            yield [new if isinstance(new, Callback) else old for old, new in zip(callbacks, entered, strict=True)]
    except NotFiniteError as error:
        if error.is_on_every_rank and (job := current_job()) is not None:
            job.everyones("the end of a run", None)  # the first rank to fail would end one that is still recording
        raise
