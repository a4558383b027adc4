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
from sporo._core.extension import FileName, current_job, packed_form, peek
from sporo.train import Callback, RunContext
from sporo.train._extension import first_output, loss_of
from sporo_insight._events import items as tags
from sporo_insight._events.items import Item
from sporo_insight._events.writer import EventWriter
from sporo_insight.collect._failures import RecentSteps
from sporo_insight.collect._graphs import graph_items, pipeline_nodes, trace_for
from sporo_insight.collect._lineage import batch_size_of, chosen_rate, evaluation_facts, learning_rates, training_facts
from sporo_insight.collect._operators import take_operator_values
from sporo_insight.collect._probes import GradientTap
from sporo_insight.collect._record import checked_count, checked_folder, exporter
from sporo_insight.collect._values import copied, user_values
from sporo_insight.collect._waypoints import LandscapeOptions, Waypoints
from sporo_insight.collect._weights import frozen_weights, weight_facts

_CALL = "SummaryCollector"
_SWITCHES = ("metric", "graph", "train_lineage", "eval_lineage", "input_data", "dataset_graph")
_SETTINGS = ("histogram_regular", "collect_landscape")
SNAPSHOTS, SNAPSHOT_SECONDS = 10, 30  # tensors are recorded this many times in a run, and at least this often
IMAGES = 8
SPIKE = 10  # a loss this many times the first, or the last such, gets histograms at the next step
_OTHER_EVALUATIONS = "eval_2/"  # beside a validation, whose curves they are no part of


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
    last_histograms: int = 0  # their step
    alarm: float | None = None
    has_leapt: bool = False
    has_met_nan: bool = False
    has_skipped_nan: bool = False
    rate: float | None = None  # as the user set it
    rates: list[float] = dataclasses.field(default_factory=list)
    samples: int = 0
    timed: tuple[int, int, float, float] = (0, 0, 0.0, 0.0)  # steps, samples, wait and compute, as last recorded
    unread: list[tuple[int, Any]] = dataclasses.field(default_factory=list)  # losses, by their step
    recent: RecentSteps | None = None
    zeros: set[str] | None = dataclasses.field(default_factory=set)  # the last gradients that were, until looked into


class SummaryCollector(Callback):
    """Records a run in `summary_dir`, for `insight start` or TensorBoard.

    Curves get a point at the first step, every `collect_freq` steps and at each epoch's end. Tensors, histograms and
    input images are recorded every `collect_tensor_freq` steps: by default 10 times in a run, and at least every 30 s.
    `collect_specified_data` turns "collect_metric", "collect_graph", "collect_train_lineage", "collect_eval_lineage",
    "collect_input_data" and "collect_dataset_graph" on or off. Its "histogram_regular" is a pattern for the Parameters
    to record, which are then recorded every `collect_freq` steps. Its "collect_landscape" is a dict that says which
    weights to save for `SummaryLandscape`. Without `keep_default_action`, only what it names is recorded.
    `custom_lineage_data` is a dict of strings and numbers. The rest is as in `SummaryRecord`.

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
        landscape = (collect_specified_data or {}).get("collect_landscape")
        self._landscape = None if landscape is None else LandscapeOptions().changed(_CALL, landscape)
        self._waypoints = Waypoints(self._folder)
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
        self._validates = False
        self._first_scored: float | None = None  # the time of its first evaluation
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
        self._validates |= state.get("valid_dataset") is not None
        if "train_lineage" in self._wanted:
            self._progress.rate = chosen_rate(state, goes_on=bool(state.get("initial_epoch") or self._step))
        if _has_split_weights():
            if self._pattern is not None or self._landscape:
                raise ValueError(f"{_CALL}: the automatic parallel modes split the weights; leave out {_SETTINGS}.")
        elif self._pattern is not None:
            self._parameters = [each for each in state.network.get_parameters() if self._pattern.match(each.name)]
        elif "histograms" in self._wanted:
            frozen = [each for each in frozen_weights(state.network) if not packed_form(each)]
            self._parameters = [*state.network.trainable_params(), *frozen]
        if self._parameters and isinstance(state.optimizer, nn.Cell) and hasattr(state.optimizer, "parameters"):
            self._tap = GradientTap(state.optimizer, self._parameters)
            self._hook = state.optimizer.register_forward_pre_hook(self._tap)

    def on_train_step_begin(self, run_context: RunContext) -> None:
        state, progress = run_context.original_args(), self._progress
        if not progress.has_begun:
            self._begin(state)
        elif progress.unread and progress.recent and state.divergence_watch.is_up_to_date:
            self._look_back()  # while those steps can still run again
        step = state.cur_step_num + progress.offset
        progress.is_regular = step % self._period == 0 or not progress.has_begun
        progress.is_snapshot = step % progress.tensor_period == 0 or not progress.has_begun
        if progress.is_regular:
            progress.is_snapshot |= self._tensor_period is None and time.monotonic() > progress.snapshot_deadline
            progress.rates = learning_rates(state.optimizer)
        if progress.is_regular or progress.is_snapshot:
            take_operator_values()  # those of an evaluation, or of a branch that an earlier step took
        is_scheduled = progress.is_snapshot if self._pattern is None else progress.is_regular
        progress.has_histograms, progress.has_leapt = is_scheduled or progress.has_leapt, False
        if self._tap:
            self._tap.turn(progress.has_histograms)
        if progress.recent:
            progress.recent.begin(step, state.train_dataset_element)

    def on_train_step_end(self, run_context: RunContext) -> None:
        state, progress = run_context.original_args(), self._progress
        self._step = step = state.cur_step_num + progress.offset
        progress.samples += batch_size_of(state.train_dataset_element)
        if "metric" in self._wanted and not progress.has_met_nan:
            loss = first_output(state.net_outputs)
            progress.unread.append((step, loss.mean() if isinstance(loss, Tensor) and loss.size > 1 else loss))
        if self._landscape:
            self._waypoints.save_if_listed(self._landscape, "step", step, state.network)
        is_recorded = progress.is_regular or progress.is_snapshot
        if not (is_recorded or progress.has_histograms or (progress.recent and progress.recent.is_full)):
            return
        items = self._step_items(state) if is_recorded else []
        histograms = self._histograms(with_frozen=not progress.last_histograms) if progress.has_histograms else []
        self._look_back()  # which may record earlier steps
        self._writer.add(step, items + histograms + self._cut_off(histograms) + self._skipped(state))
        progress.last_histograms = step if histograms else progress.last_histograms

    def _on_not_finite(self, run_context: RunContext) -> None:
        state, progress = run_context.original_args(), self._progress
        if self._step != state.cur_step_num + progress.offset:  # a callback before this one has raised the error
            self.on_train_step_end(run_context)
        self._look_back()
        if not progress.has_met_nan and "metric" in self._wanted:  # a gradient, which no loss has shown yet
            self._record_nan(None)

    def on_train_epoch_end(self, run_context: RunContext) -> None:
        state = run_context.original_args()
        self._epoch = self._epochs_before + state.cur_epoch_num
        if self._landscape:
            self._waypoints.save_if_listed(self._landscape, "epoch", self._epoch, state.network)
        if self._step is not None and self._progress.has_begun and "metric" in self._wanted:
            self._look_back()
            has_point = self._step == self._progress.timed[0] + self._progress.offset
            self._writer.add(self._step, [] if has_point else self._curves(state))

    def on_train_end(self, run_context: RunContext) -> None:
        self._look_back()  # Ctrl-C ends no epoch

    def on_eval_end(self, run_context: RunContext) -> None:
        state = run_context.original_args()
        self._first_scored = self._first_scored or time.time()
        is_other = self._validates and not state.get("is_validation")
        items = [Item("facts", "lineage", evaluation_facts(state))] * ("eval_lineage" in self._wanted and not is_other)
        if self._wanted & {"metric", "eval_lineage"}:
            prefix = _OTHER_EVALUATIONS if is_other else tags.METRICS_PREFIX
            results = {"loss" if name == "eval_loss" else name: value for name, value in state.eval_results.items()}
            items += [item for name, each in (results | state.metrics).items() for item in _metric(prefix + name, each)]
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
        if first == 1 and self._first_scored:  # so that a rerun does not hide those scores with the old run's
            self._writer.add(0, [Item("facts", "scored", {"since": self._first_scored})])
        self._writer.add(first, [Item("start", "", None)])
        self._waypoints.drop_from(first, self._epochs_before + state.cur_epoch_num)
        if self._landscape:
            self._waypoints.note(self._landscape, state.batch_num)
        if {"metric", "graph"} <= self._wanted and "divergence_watch" in state and not _has_split_weights():
            progress.recent = RecentSteps(state.train_network, state.divergence_watch, self._tap)

    def _step_items(self, state: Any) -> list[Item]:
        progress = self._progress
        is_first, progress.has_begun = not progress.has_begun, True
        is_regular, is_snapshot = progress.is_regular, progress.is_snapshot
        items = self._description(state) if is_first else []
        if is_first and self._tap:
            self._tap.spare_second_trace(state.train_network, state.train_dataset_element)
        items += [each for each in take_operator_values() if (is_snapshot if each.kind == "tensor" else is_regular)]
        if is_regular and "metric" in self._wanted:
            items += self._curves(state) + _rate_items(progress.rates)
        if is_snapshot:
            progress.snapshot_deadline = time.monotonic() + SNAPSHOT_SECONDS
            items += _input_images(state.train_dataset_element) if "input_data" in self._wanted else []
        return items

    def _look_back(self) -> None:
        """Read the losses since the last look, with one wait for a GPU. A leap gets histograms at the next step."""
        progress = self._progress
        unread, progress.unread = progress.unread, []
        for step, loss in ((step, loss) for step, each in unread if (loss := loss_of(each)) is not None):
            if not math.isfinite(loss):
                return self._record_nan((step, loss))
            if progress.alarm is None or abs(loss) > progress.alarm:
                progress.alarm, progress.has_leapt = SPIKE * abs(loss), progress.alarm is not None
        if progress.recent and progress.recent.is_spoiled():
            self._record_nan(None)
        return None

    def _record_nan(self, first_loss: tuple[int, float] | None) -> None:
        """Record the first loss that is not finite at its own step, and before it what a replay finds."""
        progress, now = self._progress, self._step or 0
        recent, progress.recent, progress.has_met_nan = progress.recent, None, True
        noticed = first_loss[0] if first_loss else now
        failure = recent.failure(noticed, self._histograms) if recent else None
        step = failure.step if failure else noticed
        histograms = failure.histograms if failure and failure.histograms else {now: self._histograms()}
        for number, items in histograms.items():
            if progress.last_histograms < number and (number < now or not progress.has_histograms):
                self._writer.add(number, items)
        self._writer.add(step, [Item("facts", "first_nan", {"step": step} | (failure.facts if failure else {}))])
        if first_loss and not (first_loss[0] == now and progress.is_regular):
            self._writer.add(first_loss[0], [Item("scalar", tags.LOSS, first_loss[1])])

    def _skipped(self, state: Any) -> list[Item]:
        """A loss scale skips a step whose gradients hold NaN as it does one that overflows, so no weight shows it."""
        progress, is_scaled = self._progress, isinstance(state.train_network, nn.TrainOneStepWithLossScaleCell)
        if progress.has_skipped_nan or not (is_scaled and progress.recent and self._tap and self._tap.was_passed_by):
            return []
        failure = progress.recent.failure_without_scale()
        progress.has_skipped_nan = failure is not None
        return (
            [Item("facts", "first_nan", {"step": failure.step, "is_skipped": True} | failure.facts)] if failure else []
        )

    def _cut_off(self, histograms: list[Item]) -> list[Item]:
        """A gradient that is zero twice running may have vanished, or have no path. One more pass tells which."""
        progress = self._progress
        gradients = [each for each in histograms if each.tag.startswith(tags.GRADIENTS_PREFIX)]
        if progress.zeros is None or not gradients or not progress.recent:
            return []
        earlier, progress.zeros = progress.zeros, {each.tag for each in gradients if not each.value.any()}
        if earlier.isdisjoint(progress.zeros):
            return []
        progress.zeros, names = None, progress.recent.unreached_weights()
        return [] if names is None else [Item("facts", "cut_off", {"weights": names})]

    def _description(self, state: Any) -> list[Item]:
        items = []
        if self._wanted & {"histograms", "graph"}:
            items.append(Item("facts", "weights", weight_facts(state.train_network) | {"first_step": self._step}))
        if "train_lineage" in self._wanted:
            items.append(Item("facts", "lineage", training_facts(state, self._progress.rate) | self._user_values))
        if "dataset_graph" in self._wanted:
            items.append(Item("graph", "pipeline", pipeline_nodes(state.train_dataset)))
        if "graph" in self._wanted:
            trace = trace_for(state.train_network, state.train_dataset_element, shared=[self._tap])
            items += [Item("facts", "no_graph", {"reason": trace})] if isinstance(trace, str) else graph_items(trace)
        return items

    def _curves(self, state: Any) -> list[Item]:
        progress, points = self._progress, {tags.LOSS: loss_of(state.net_outputs)}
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

    def _histograms(self, with_frozen: bool = False) -> list[Item]:
        weights = [each for each in self._parameters if each.requires_grad or with_frozen or self._pattern]
        items = [Item("histogram", each.name + tags.WEIGHTS_SUFFIX, copied(each)) for each in weights]
        gradients = self._tap.gradients() if self._tap else {}
        return items + [Item("histogram", tags.GRADIENTS_PREFIX + name, each) for name, each in gradients.items()]


def _choices(given: Any, keeps_defaults: Any) -> tuple[set[str], re.Pattern[str] | None]:
    """What to record, and the pattern for the names of Parameters."""
    if not isinstance(keeps_defaults, bool):
        raise TypeError(f"{_CALL}: keep_default_action must be True or False, not {keeps_defaults!r}.")
    if given is not None and not isinstance(given, Mapping):
        raise TypeError(f"{_CALL}: collect_specified_data must be a dict, not {type(given).__name__}.")
    options = dict(given or {})
    pattern = options.pop("histogram_regular", None)
    options.pop("collect_landscape", None)
    known = [f"collect_{name}" for name in _SWITCHES]
    for name, value in options.items():
        if name not in known:
            raise ValueError(f"{_CALL}: collect_specified_data takes {[*known, *_SETTINGS]}, not {name!r}.")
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


def _metric(tag: str, value: Any) -> list[Item]:
    """One number is a point of a curve. An array, such as a confusion matrix, is a tensor."""
    if isinstance(value, Mapping):
        return [item for key, each in value.items() for item in _metric(f"{tag}/{key}", each)]
    try:
        array = copied(value)
    except ValueError:  # a ragged list
        array = np.array(None)
    if array.dtype.kind not in "biuf":
        name = tag.partition("/")[2]
        warnings.warn(f"{_CALL}: the metric {name!r} is not made of numbers, and is not recorded.", stacklevel=2)
        return []
    return [Item("scalar", tag, float(array.item())) if array.size == 1 else Item("tensor", tag, array)]
