"""SummaryLandscape: the loss on a plane through the space of the weights."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import sporo
from sporo import Parameter, Tensor, nn, train
from sporo._core.extension import FileName, tensors_in, tree
from sporo.train._extension import Batch, Batches, BatchNormBase, first_output, rows_in
from sporo_insight._events.items import Array, Item
from sporo_insight._events.writer import EventWriter
from sporo_insight.collect._record import checked_count, checked_folder
from sporo_insight.collect._rehearsal import restoring, state_of
from sporo_insight.collect._values import copied
from sporo_insight.collect._waypoints import LandscapeOptions, Waypoints
from sporo_insight.collect._weights import optimizers_in

_CALL = "gen_landscapes_with_multi_process"
MARGIN = 0.2  # of a path's extent, on each side of it


class _Plane(NamedTuple):
    directions: Array  # two rows, each as long as all the weights
    path: Array  # for each waypoint, its two coordinates. The last is the origin
    limits: Array  # the lowest and the highest of each coordinate
    shares: list[float]  # of the path's spread, along each direction


class SummaryLandscape:
    """Draws the loss around the weights that a `SummaryCollector` with "collect_landscape" has saved in `summary_dir`.

    The dashboard's Landscape page shows the result.

    >>> def make():
    ...     net = nn.Dense(1, 1)
    ...     return ms.Model(net, nn.MSELoss(), nn.SGD(net.trainable_params())), net, data, {"Loss": train.Loss()}
    >>> data, options = [(Tensor([[1.0], [2.0]]), Tensor([[2.0], [1.0]]))], {"intervals": [[1, 2, 3]]}
    >>> collector = ms.SummaryCollector("summary/hills", collect_specified_data={"collect_landscape": options})
    >>> make()[0].train(3, data, callbacks=[collector])
    >>> ms.SummaryLandscape("summary/hills").gen_landscapes_with_multi_process(make, {"landscape_size": 5})
    """

    def __init__(self, summary_dir: FileName) -> None:
        self._folder = checked_folder("SummaryLandscape", "summary_dir", summary_dir)
        self._waypoints = Waypoints(self._folder)

    def clean_ckpt(self) -> None:
        """Delete the saved weights. The landscapes that were made from them stay."""
        self._waypoints.remove()

    def gen_landscapes_with_multi_process(
        self,
        callback_fn: Callable[[], tuple[Any, nn.Cell, Any, Any]],
        collect_landscape: Mapping[str, Any] | None = None,
        device_ids: Sequence[int] | None = None,
        output: FileName | None = None,
    ) -> None:
        """Write a landscape for each interval, and one around the last weights, to the folder `output` or the run's.

        `callback_fn()` returns a Model, its network, the data, and metrics such as {"Loss": train.Loss()}, which get
        each batch's loss. `collect_landscape` changes options that the collector was given. `device_ids` is a hint with
        no effect: the work is done in this process, on its device and all its threads.
        """
        options, steps_per_epoch = self._options(collect_landscape)
        for each in device_ids or ():
            checked_count(_CALL, "an item of device_ids", each, 0)
        folder = self._folder if output is None else checked_folder(_CALL, "output", output)
        jobs = self._jobs(options)
        loss = _LossOfWeights(callback_fn(), options.num_samples)
        with contextlib.closing(EventWriter(folder, suffix="_MS", is_strict=True)) as writer, loss.undisturbed():
            for numbers in jobs:
                waypoints = np.stack([loss.load(self._waypoints.path(options.unit, each)) for each in numbers])
                plane = _principal_plane(waypoints) if len(numbers) > 1 else _random_plane(waypoints[0], loss.weights)
                step = numbers[-1] * (1 if options.unit == "step" else steps_per_epoch or 0)
                facts = {"step": step, "unit": options.unit, "numbers": numbers, "samples": loss.samples}
                facts |= _survey(loss, waypoints, plane, options.landscape_size)
                name = "-".join(map(str, dict.fromkeys([numbers[0], numbers[-1]])))
                writer.add(step, [Item("facts", f"landscape/{options.unit} {name}", facts)])

    def _options(self, changes: Any) -> tuple[LandscapeOptions, int | None]:
        recorded, steps_per_epoch = self._waypoints.noted(_CALL)
        options = recorded if changes is None else recorded.changed(_CALL, changes)
        if options.unit != recorded.unit:
            raise ValueError(f"{_CALL}: the weights were saved by {recorded.unit}, so unit cannot be {options.unit!r}.")
        return options, steps_per_epoch

    def _jobs(self, options: LandscapeOptions) -> list[list[int]]:
        """For each landscape, the numbers of its waypoints."""
        jobs = [list(each) for each in options.intervals] * options.create_landscape.get("train", True)
        jobs += [[max(map(max, options.intervals))]] * options.create_landscape.get("result", True)
        saved = self._waypoints.saved(options.unit)
        if missing := sorted(set().union(*jobs) - set(saved)):
            raise ValueError(f"{_CALL}: no weights were saved at {options.unit} {missing}, but only at {saved}.")
        return jobs


class _LossOfWeights:
    """The loss on a fixed sample of the data, as a function of all the trainable weights in one vector."""

    def __init__(self, given: Any, samples: int) -> None:
        if not (isinstance(given, tuple | list) and len(given) == 4 and isinstance(given[0], train.Model)):
            raise TypeError(f"{_CALL}: callback_fn must return (model, network, data, metrics).")
        model, self._network, data, metrics = given
        self._cell, self.weights = model.network, self._network.trainable_params()
        if optimizers_in(self._cell) or not set(map(id, self.weights)) <= set(map(id, self._cell.get_parameters())):
            raise ValueError(f"{_CALL}: the Model must compute the loss of the network, and not be given a whole step.")
        named = nn.get_metrics(metrics)
        losses: list[train.Metric] = [each for each in named.values() if isinstance(each, train.Loss)] or list(
            named.values()
        )
        if len(losses) != 1:
            raise ValueError(f"{_CALL}: the metrics must hold one train.Loss(), but are {list(named)}.")
        self._metric, self._batches = losses[0], _sample(data, samples)
        self.samples = sum(map(rows_in, self._batches))

    @contextlib.contextmanager
    def undisturbed(self) -> Iterator[None]:
        """No dropout, and batch norms go by the batch: their running statistics fit only the weights as they were."""
        modes = [(cell, cell.training) for _, cell in self._cell.cells_and_names()]
        try:
            with restoring(state_of(self._cell)):
                for cell, _ in modes:
                    cell.training = isinstance(cell, BatchNormBase)
                yield
        finally:
            for cell, mode in modes:
                cell.training = mode

    def load(self, path: Path) -> Array:
        """Give the network those weights, frozen ones too, and return the trainable ones."""
        saved = sporo.load_checkpoint(path)
        if missing := [each.name for each in self._network.get_parameters() if each.name not in saved]:
            raise ValueError(f"{_CALL}: {path} is of another network; it lacks {missing[0]}.")
        sporo.load_param_into_net(self._network, saved, strict_load=True)
        vector = np.concatenate([copied(each).ravel() for each in self.weights]).astype(np.float64)
        if not np.isfinite(vector).all():
            raise ValueError(f"{_CALL}: the weights in {path} hold NaN or infinity. Choose earlier intervals.")
        return vector

    def __call__(self, vector: Array) -> float:
        for weight, part in zip(self.weights, _parts(vector, self.weights), strict=True):
            weight.set_data(Tensor(part, weight.dtype))
        self._metric.clear()
        for batch in self._batches:
            with restoring(tensors_in(batch)):  # the network may write to its input
                self._metric.update(first_output(self._cell(*batch)))
        return float(self._metric.eval())


def _parts(vector: Array, weights: Sequence[Parameter]) -> list[Array]:
    parts = np.split(vector, np.cumsum([each.size for each in weights[:-1]], dtype=int))
    return [part.reshape(weight.shape) for part, weight in zip(parts, weights, strict=True)]


def _sample(data: Any, samples: int) -> list[Batch]:
    """The first batches, up to so many rows. All are of one size, so that each row counts alike."""
    with contextlib.closing(Batches(_CALL, data)) as batches:
        first = next(remaining := batches.epoch(0))
        if (rows := rows_in(first)) > samples:
            return [tree.map_leaves(lambda x: x[:samples] if getattr(x, "shape", ())[:1] == (rows,) else x, first)]
        return [first, *itertools.islice((each for each in remaining if rows_in(each) == rows), samples // rows - 1)]


def _principal_plane(waypoints: Array) -> _Plane:
    """The plane through the last waypoint that comes closest to the others. Its axes measure true distance."""
    offsets = waypoints - waypoints[-1]
    _, spreads, directions = np.linalg.svd(offsets, full_matrices=False)
    if len(spreads) < 2 or not spreads[0]:
        raise ValueError(f"{_CALL}: a landscape needs at least two weights, which must move within the interval.")
    path = offsets @ directions[:2].T
    low, high = path.min(0), path.max(0)
    margins = MARGIN * np.maximum(high - low, 0.1 * (high - low).max())  # a straight path has no width
    shares = spreads[:2] ** 2 / (spreads**2).sum()
    return _Plane(directions[:2], path, np.stack([low - margins, high + margins], 1), shares.tolist())


def _random_plane(center: Array, weights: Sequence[Parameter]) -> _Plane:
    """Each filter of a direction has the length of that filter of the weights, so that their scale does not matter."""
    directions = np.random.default_rng(0).normal(size=(2, len(center)))
    for direction in directions:
        for part, weight in zip(_parts(direction, weights), _parts(center, weights), strict=True):
            axes = tuple(range(part.ndim > 1, part.ndim))
            part *= np.sqrt((weight**2).sum(axes, keepdims=True) / (part**2).sum(axes, keepdims=True))
    return _Plane(directions, np.zeros((1, 2)), np.array([[-1.0, 1.0]] * 2), [])


def _survey(loss: _LossOfWeights, waypoints: Array, plane: _Plane, size: int) -> dict[str, Any]:
    def loss_at(x: float, y: float) -> float:
        return loss(waypoints[-1] + np.array([x, y]) @ plane.directions)

    xs, ys = (np.linspace(low, high, size).tolist() for low, high in plane.limits)
    path = [[x, y, loss_at(x, y), loss(own)] for (x, y), own in zip(plane.path.tolist(), waypoints, strict=True)]
    return {"x": xs, "y": ys, "z": [[loss_at(x, y) for x in xs] for y in ys], "path": path, "shares": plane.shares}
