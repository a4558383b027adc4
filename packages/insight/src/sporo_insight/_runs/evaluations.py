"""Keeping a run's evaluations apart. They may come with the same tags, and at the same step or an earlier one."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable

from sporo_insight._events.bulk import Points, in_order
from sporo_insight._events.items import EVALUATION, METRICS_PREFIX
from sporo_insight._runs.tail import Placed


def moved(tag: str) -> str:
    """An evaluation's tag in the next series. Any other tag stays."""
    series = EVALUATION.match(tag)
    return f"eval_{int(series[1] or 1) + 1}/{tag[series.end() :]}" if series else tag


class Evaluations:
    """Sorts them into the series eval/, eval_2/ and so on.

    Each joins the first series, from the one that its tags name, in which it replaces nothing. Those made during
    training, such as the validation of `fit`, never share a series with those that were made on their own.
    """

    def __init__(self) -> None:
        self._is_of_training: dict[str, bool] = {}
        self._latest: dict[object, tuple[float, int]] = {}  # where the like last went, and so what need not be tried

    def keep_only(self, tags: Iterable[str]) -> None:
        """A series that holds none of these any more is free for either kind."""
        left = {series[0] for series in map(EVALUATION.match, tags) if series}
        self._is_of_training = {series: each for series, each in self._is_of_training.items() if series in left}

    def make_room(self, new_tags: Iterable[str]) -> bool:
        """Whether these tags of a training need eval/, which evaluations on their own hold. Those are then `moved`."""
        if self._is_of_training.get(METRICS_PREFIX, True) or not any(
            tag.startswith(METRICS_PREFIX) for tag in new_tags
        ):
            return False
        self._is_of_training = {moved(series): each for series, each in self._is_of_training.items()}
        return True

    def set_apart(
        self, points: dict[str, Points], others: list[Placed], last_steps: dict[str, float], is_training: bool
    ) -> tuple[dict[str, Points], dict[int, str]]:
        """The points under their new tags, and by position, the new tag of each metric that is a tensor."""
        metrics = {tag: each for tag, each in points.items() if EVALUATION.match(tag)}
        found = [
            (position, time, step, tag, index)
            for tag, each in metrics.items()
            for index, (position, step, time) in enumerate(zip(*(column.tolist() for column in each[:3]), strict=True))
        ]
        found += [
            (position, time, step, item.tag, -1)
            for position, step, time, item in others
            if item.kind == "tensor" and EVALUATION.match(item.tag)
        ]
        self._latest.clear()  # a resume may have freed a series
        chosen, tensors = defaultdict[str, list[Points]](list), dict[int, str]()
        for (_, step, given), group in itertools.groupby(
            sorted(found), lambda each: (*each[1:3], each[3].split("/")[0])
        ):
            made = [(position, tag.partition("/")[2], index) for position, _, _, tag, index in group]
            series = self._series(given, [name for _, name, _ in made], step, last_steps, is_training)
            for position, name, index in made:
                last_steps[series + name] = step
                if index < 0:
                    tensors[position] = series + name
                else:
                    chosen[series + name].append(metrics[f"{given}/{name}"].select(slice(index, index + 1)))
        placed = {tag: in_order(parts) for tag, parts in chosen.items()}
        return {tag: each for tag, each in points.items() if tag not in metrics} | placed, tensors

    def _series(self, given: str, names: list[str], step: int, last_steps: dict[str, float], is_training: bool) -> str:
        key = (given, *names, is_training)
        earlier_step, earlier = self._latest.get(key, (-math.inf, 0))
        number = earlier + 1 if step <= earlier_step else int(given.partition("_")[2] or 1)
        while True:
            series = METRICS_PREFIX if number == 1 else f"eval_{number}/"
            is_free = all(last_steps.get(series + name, -math.inf) < step for name in names)
            if is_free and self._is_of_training.setdefault(series, is_training) == is_training:
                self._latest[key] = step, number
                return series
            number += 1
