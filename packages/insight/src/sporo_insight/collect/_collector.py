"""SummaryCollector: the callback that records a run."""

import dataclasses
import math
import re
import time
import warnings
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from sporo import Parameter, Tensor, nn
from sporo._core.extension import FileName, Value, current_job, packed_form, peek, read
from sporo.train import Callback, RunContext
from sporo.train._extension import loss_of
from sporo_insight._events import items as tags
from sporo_insight._events.items import Item
from sporo_insight._events.writer import EventWriter
from sporo_insight.collect._graphs import Trace, graph_items, pipeline_nodes, trace_for
from sporo_insight.collect._lineage import batch_size_of, evaluation_facts, learning_rates, training_facts
from sporo_insight.collect._operators import take_operator_values
from sporo_insight.collect._probes import GradientTap, find_origin
from sporo_insight.collect._record import checked_count, checked_folder, exporter
from sporo_insight.collect._values import copied, user_values

_CALL = "SummaryCollector"
_SWITCHES = ("metric", "graph", "train_lineage", "eval_lineage", "input_data", "dataset_graph")
SNAPSHOTS, SNAPSHOT_SECONDS = 10, 30  # tensors are recorded this many times in a run, and at least this often
IMAGES = 8
SPIKE = 10  # a loss this many times the first, or the last such, gets histograms at the next step
WATCHED_STEPS = 20  # after such a leap, the weights of every step are kept in case the next gives NaN


@dataclasses.dataclass
class _Progress:
    """The state of one call of `train`."""

    offset: int = 0  # from the Model's count of steps to the run's
    has_begun: bool = False
    is_regular: bool = False
    is_snapshot: bool = False
    has_histograms: bool = False
    tensor_period: int = 1
    snapshot_deadline: float = 0.0
    alarm: float = math.inf
    has_met_nan: bool = False
    leap_step: float = -math.inf
    rates: list[float] = dataclasses.field(default_factory=list)
    tap_calls: int = 0
    samples: int = 0
    timed: tuple[int, int, float, float] = (0, 0, 0.0, 0.0)  # steps, samples, wait and compute, as last recorded
    previous_batch: Any = None
    trace: Trace | None = None
    finite_weights: dict[int, Value] = dataclasses.field(default_factory=dict)


class SummaryCollector(Callback):
    """Records a run in `summary_dir`, for `insight start` or TensorBoard.

    Curves get a point at the first step, every `collect_freq` steps and at each epoch's end. Tensors, histograms and
    input images are recorded every `collect_tensor_freq` steps: by default 10 times in a run, and at least every 30 s.
    `collect_specified_data` turns "collect_metric", "collect_graph", "collect_train_lineage", "collect_eval_lineage",
    "collect_input_data" and "collect_dataset_graph" on or off. Its "histogram_regular" is a pattern for the Parameters
    to record, which are then recorded every `collect_freq` steps. Without `keep_default_action`, only what it names is
    recorded. `custom_lineage_data` is a dict of strings and numbers. The rest is as in `SummaryRecord`.

    >>> net = nn.Dense(1, 1)
    >>> model = ms.Model(net, nn.MSELoss(), nn.SGD(net.trainable_params()))
    >>> model.train(2, [(Tensor([[1.0]]), Tensor([[2.0]]))], callbacks=[ms.SummaryCollector("summary/first")])
    """

    def __init__(
        self,
        summary_dir: FileName,
        collect_freq: int = 10,
        num_process: int = 32,
        collect_specified_data: Mapping[str, Any] | None = None,
        keep_default_action: bool = True,
        custom_lineage_data: Mapping[str, Any] | None = None,
        collect_tensor_freq: int | None = None,
        max_file_size: int | None = None,
        export_options: Mapping[str, Any] | None = None,
    ) -> None:
        self._folder = checked_folder(_CALL, "summary_dir", summary_dir)
        self._period = checked_count(_CALL, "collect_freq", collect_freq, 1)
        checked_count(_CALL, "num_process", num_process, 1)
        self._wanted, self._pattern = _choices(collect_specified_data, keep_default_action)
        self._user_values = user_values(_CALL, {} if custom_lineage_data is None else custom_lineage_data)
        self._tensor_period = (
            None if collect_tensor_freq is None else checked_count(_CALL, "collect_tensor_freq", collect_tensor_freq, 1)
        )
        self._max_size = None if max_file_size is None else checked_count(_CALL, "max_file_size", max_file_size, 0)
        self._export = exporter(_CALL, self._folder, export_options)
        self._step: int | None = None  # the last step of training, counted over the whole run
        self._epochs_before, self._epoch = 0, 0
        self._progress, self._parameters = _Progress(), list[Parameter]()
        self._tap: GradientTap | None = None
        self._hook: Any = None
        self._depth = 0  # a callback may evaluate, with this collector, in the middle of training

    def _destination(self) -> Any:
        return "summaries", str(self._folder.resolve())

    def __enter__(self) -> Self:
        if not self._depth:
            self._writer = EventWriter(self._folder, suffix="_MS", max_size=self._max_size, also=self._export)
            if self._user_values:
                self._writer.add(0, [Item("facts", "lineage", self._user_values)])
        self._depth += 1
        return self

    def __exit__(self, *exception: object) -> None:
        self._depth -= 1
        if self._depth:
            return
        if self._hook is not None:
            self._hook.remove()
        self._hook, self._tap, self._progress, self._parameters = None, None, _Progress(), []
        self._writer.close()

    def on_train_begin(self, run_context: RunContext) -> None:
        state = run_context.original_args()
        if sum(isinstance(each, SummaryCollector) for each in state.list_callback) > 1:
            raise ValueError(f"{_CALL}: one run takes one collector, but the callbacks hold several.")
        if _has_split_weights():
            if self._pattern is not None:
                raise ValueError(f"{_CALL}: the automatic parallel modes have no histograms; leave out the pattern.")
        elif self._pattern is not None:
            self._parameters = [each for each in state.network.get_parameters() if self._pattern.match(each.name)]
        elif "histograms" in self._wanted:
            self._parameters = state.network.trainable_params()
        if self._parameters and isinstance(state.optimizer, nn.Cell) and hasattr(state.optimizer, "parameters"):
            self._tap = GradientTap(state.optimizer, self._parameters)
            self._hook = state.optimizer.register_forward_pre_hook(self._tap)

    def on_train_step_begin(self, run_context: RunContext) -> None:
        state, progress = run_context.original_args(), self._progress
        if not progress.has_begun:
            self._begin(state)
        step = state.cur_step_num + progress.offset
        progress.is_regular = step % self._period == 0 or not progress.has_begun
        progress.is_snapshot = step % progress.tensor_period == 0 or not progress.has_begun
        if progress.is_regular:
            progress.is_snapshot |= self._tensor_period is None and time.monotonic() > progress.snapshot_deadline
            progress.rates = learning_rates(state.optimizer)
        if progress.is_regular or progress.is_snapshot:
            take_operator_values()  # those of an evaluation, or of a branch that an earlier step took
        is_scheduled = progress.is_snapshot if self._pattern is None else progress.is_regular
        progress.has_histograms = is_scheduled or step == progress.leap_step + 1
        if self._tap:
            self._tap.is_on = progress.has_histograms
            progress.tap_calls = int(self._tap.calls) if progress.has_histograms else 0

    def on_train_step_end(self, run_context: RunContext) -> None:
        state, progress = run_context.original_args(), self._progress
        self._step = step = state.cur_step_num + progress.offset
        progress.samples += batch_size_of(state.train_dataset_element)
        loss = loss_of(state.net_outputs) if "metric" in self._wanted else None
        if progress.is_regular or progress.is_snapshot:
            self._record_step(state, step, loss)
        if progress.has_histograms:
            self._writer.add(step, self._histograms())
        if loss is not None and not abs(loss) <= progress.alarm and not progress.has_met_nan:
            self._record_trouble(state, step, loss)
        if step <= progress.leap_step + WATCHED_STEPS and not progress.has_met_nan:
            self._keep_weights(state)
        progress.previous_batch = state.train_dataset_element

    def _on_not_finite(self, run_context: RunContext) -> None:
        state, progress = run_context.original_args(), self._progress
        if self._step != state.cur_step_num + progress.offset:  # a callback before this one has raised the error
            self.on_train_step_end(run_context)
        if not progress.has_met_nan and "metric" in self._wanted:  # a gradient, which no loss has shown yet
            self._record_nan(state, state.cur_step_num + progress.offset, [])

    def on_train_epoch_end(self, run_context: RunContext) -> None:
        state = run_context.original_args()
        self._epoch = self._epochs_before + state.cur_epoch_num
        if self._step is not None and self._progress.has_begun and "metric" in self._wanted:
            has_point = self._step == self._progress.timed[0] + self._progress.offset
            curves = [] if has_point else self._curves(state, loss_of(state.net_outputs))
            self._writer.add(self._step, curves)

    def on_eval_end(self, run_context: RunContext) -> None:
        state = run_context.original_args()
        items = [Item("facts", "lineage", evaluation_facts(state))] * ("eval_lineage" in self._wanted)
        if self._wanted & {"metric", "eval_lineage"}:
            results = {"loss" if name == "eval_loss" else name: value for name, value in state.eval_results.items()}
            items += [item for name, value in (results | state.metrics).items() for item in _metric(name, value)]
        self._writer.add(_updates_so_far(state.optimizer) if self._step is None else self._step, items)

    def _begin(self, state: Any) -> None:
        """Number the steps so that a resumed run, or a further call with this collector, goes on where it was."""
        progress, epochs_done = self._progress, state.cur_epoch_num - 1
        if not epochs_done and state.cur_step_in_epoch == 1:
            first, self._epochs_before = (self._step or 0) + 1, self._epoch
        elif state.batch_num is None:
            first = _updates_so_far(state.optimizer) + 1
        else:
            first = (self._epochs_before + epochs_done) * state.batch_num + state.cur_step_in_epoch
        progress.offset = first - state.cur_step_num
        periods = (state.batch_num or 0) * (state.epoch_num - epochs_done) / (SNAPSHOTS * self._period)
        progress.tensor_period = self._tensor_period or self._period * (math.ceil(periods) or SNAPSHOTS)
        self._writer.add(first, [Item("start", "", None)])
        self._keep_weights(state)

    def _record_step(self, state: Any, step: int, loss: float | None) -> None:
        progress = self._progress
        is_first, progress.has_begun = not progress.has_begun, True
        is_regular, is_snapshot = progress.is_regular, progress.is_snapshot
        items = self._description(state) if is_first else []
        if is_first and self._tap:
            self._tap.spare_second_trace(state.train_network, state.train_dataset_element)
        items += [each for each in take_operator_values() if (is_snapshot if each.kind == "tensor" else is_regular)]
        if is_regular and "metric" in self._wanted:
            items += self._curves(state, loss) + _rate_items(progress.rates)
        if is_snapshot:
            progress.snapshot_deadline = time.monotonic() + SNAPSHOT_SECONDS
            items += _input_images(state.train_dataset_element) if "input_data" in self._wanted else []
            if loss is not None and math.isfinite(loss):
                progress.alarm = SPIKE * abs(loss) if is_first else progress.alarm
                self._keep_weights(state)
            elif is_first:
                progress.alarm = 0
        self._writer.add(step, items)

    def _record_trouble(self, state: Any, step: int, loss: float) -> None:
        """A loss that leaps is watched. The first that is not finite is recorded at once, with what led to it."""
        progress = self._progress
        if math.isfinite(loss):
            progress.alarm, progress.leap_step = SPIKE * abs(loss), step
            return
        self._record_nan(state, step, [Item("scalar", tags.LOSS, loss)])

    def _record_nan(self, state: Any, step: int, items: list[Item]) -> None:
        progress = self._progress
        progress.has_met_nan = True
        items = [*items, Item("facts", "first_nan", {"step": step} | self._origin(state))]
        self._writer.add(step, items if progress.has_histograms else items + self._histograms())

    def _keep_weights(self, state: Any) -> None:
        """Hold the weights while they are finite. The next step then writes to a copy."""
        if {"metric", "graph"} <= self._wanted and not _has_split_weights():
            weights = [each for each in state.network.get_parameters() if not packed_form(each)]
            if all(np.isfinite(peek(each)).all() for each in weights):
                self._progress.finite_weights = {id(each): read(each) for each in weights}

    def _origin(self, state: Any) -> dict[str, str]:
        """A bad gradient shows in the loss a step later, so the batch before is tried too."""
        progress = self._progress
        for batch in (state.train_dataset_element, progress.previous_batch):
            if progress.trace is None or batch is None:
                break
            if origin := find_origin(progress.trace, batch, progress.finite_weights, self._tap):
                return origin
        return {}

    def _description(self, state: Any) -> list[Item]:
        items = []
        if "train_lineage" in self._wanted:
            items.append(Item("facts", "lineage", training_facts(state, self._progress.rates) | self._user_values))
        if "dataset_graph" in self._wanted:
            items.append(Item("graph", "pipeline", pipeline_nodes(state.train_dataset)))
        if "graph" in self._wanted:
            trace = trace_for(state.train_network, state.train_dataset_element, shared=[self._tap])
            if isinstance(trace, str):
                items.append(Item("facts", "no_graph", {"reason": trace}))
            else:
                self._progress.trace = trace
                items += graph_items(trace)
        return items

    def _curves(self, state: Any, loss: float | None) -> list[Item]:
        progress, points = self._progress, {tags.LOSS: loss}
        if state.batch_num:
            points[tags.EPOCH] = (
                self._epochs_before + state.cur_epoch_num - 1 + state.cur_step_in_epoch / state.batch_num
            )
        now = (state.cur_step_num, progress.samples, state.data_seconds, state.step_seconds)
        steps, samples, waited, computed = (new - old for new, old in zip(now, progress.timed, strict=True))
        if progress.timed[0] and steps:  # the first step compiles and starts the workers, which says nothing of speed
            points[tags.THROUGHPUT] = samples / (waited + computed)
            points[tags.DATA_WAIT], points[tags.COMPUTE] = 1e3 * waited / steps, 1e3 * computed / steps
        progress.timed = now
        return [Item("scalar", tag, value) for tag, value in points.items() if value is not None]

    def _histograms(self) -> list[Item]:
        items = [Item("histogram", each.name + tags.WEIGHTS_SUFFIX, copied(each)) for each in self._parameters]
        tap = self._tap
        gradients = tap.gradients() if tap and tap.is_on and int(tap.calls) > self._progress.tap_calls else {}
        return items + [Item("histogram", tags.GRADIENTS_PREFIX + name, each) for name, each in gradients.items()]


def _choices(given: Any, keeps_defaults: Any) -> tuple[set[str], re.Pattern[str] | None]:
    """What to record, and the pattern for the names of Parameters."""
    if not isinstance(keeps_defaults, bool):
        raise TypeError(f"{_CALL}: keep_default_action must be True or False, not {keeps_defaults!r}.")
    if given is not None and not isinstance(given, Mapping):
        raise TypeError(f"{_CALL}: collect_specified_data must be a dict, not {type(given).__name__}.")
    options = dict(given or {})
    pattern = options.pop("histogram_regular", None)
    if options.pop("collect_landscape", None) is not None:
        raise ValueError(f"{_CALL}: sporo does not record loss landscapes; leave out collect_landscape.")
    known = [f"collect_{name}" for name in _SWITCHES]
    for name, value in options.items():
        if name not in known:
            raise ValueError(f"{_CALL}: collect_specified_data takes {[*known, 'histogram_regular']}, not {name!r}.")
        if not isinstance(value, bool):
            raise TypeError(f"{_CALL}: {name} must be True or False, not {value!r}.")
    if pattern is not None and not isinstance(pattern, str):
        raise TypeError(f"{_CALL}: histogram_regular must be a string, not {pattern!r}.")
    wanted = {name for name in (*_SWITCHES, "histograms") if options.get(f"collect_{name}", keeps_defaults)}
    try:
        return wanted, None if pattern is None else re.compile(pattern)
    except re.error as error:
        raise ValueError(f"{_CALL}: histogram_regular {pattern!r} is not a regular expression: {error}.") from None


def _has_split_weights() -> bool:
    """Reading one would take all the ranks."""
    return (job := current_job()) is not None and job.plans


def _updates_so_far(optimizer: Any) -> int:
    counter = getattr(optimizer, "global_step", None)
    return int(counter.item()) if isinstance(counter, Tensor) else 0


def _rate_items(rates: list[float]) -> list[Item]:
    suffixes = [f"/group_{number}" for number in range(len(rates))] if len(rates) > 1 else [""] * len(rates)
    return [Item("scalar", tags.LEARNING_RATE + suffix, rate) for suffix, rate in zip(suffixes, rates, strict=True)]


def _input_images(batch: Any) -> list[Item]:
    """The first column, if it is shaped as images are."""
    if not batch or not isinstance(batch[0], Tensor) or batch[0].ndim != 4 or not batch[0].size:
        return []
    images = peek(batch[0])[:IMAGES]
    if images.shape[1] not in (1, 3):
        images = images.transpose(0, 3, 1, 2)
    is_image = images.shape[1] in (1, 3) and images.dtype.kind != "c"
    return [Item("image", tags.INPUT_IMAGES, copied(images))] if is_image else []


def _metric(name: str, value: Any) -> list[Item]:
    """One number is a point of a curve. An array, such as a confusion matrix, is a tensor."""
    if isinstance(value, Mapping):
        return [item for key, each in value.items() for item in _metric(f"{name}/{key}", each)]
    try:
        array = copied(value)
    except ValueError:  # a ragged list
        array = np.array(None)
    if array.dtype.kind not in "biuf":
        warnings.warn(f"{_CALL}: the metric {name!r} is not made of numbers, and is not recorded.", stacklevel=2)
        return []
    tag = tags.METRICS_PREFIX + name
    return [Item("scalar", tag, float(array.item())) if array.size == 1 else Item("tensor", tag, array)]
