"""The weights that a collector saves for loss landscapes, and the options that are saved with them."""

import dataclasses
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import sporo
from sporo import nn
from sporo._core.extension import replacing
from sporo_insight.collect._record import checked_count

_PARTS = ("train", "result")
_SIZES = range(3, 257)


@dataclasses.dataclass(frozen=True)
class LandscapeOptions:
    """The keys of `collect_landscape`."""

    landscape_size: int = 40
    unit: str = "step"
    num_samples: int = 2048
    create_landscape: Mapping[str, bool] = dataclasses.field(default_factory=dict)
    intervals: Sequence[Sequence[int]] = (tuple(range(1, 10)), tuple(range(10, 20)))

    def changed(self, call: str, given: Any) -> Self:
        if not isinstance(given, Mapping):
            raise TypeError(f"{call}: collect_landscape must be a dict, not {type(given).__name__}.")
        if unknown := [name for name in given if name not in vars(self)]:
            raise ValueError(f"{call}: collect_landscape takes {list(vars(self))}, not {unknown[0]!r}.")
        new = dataclasses.replace(self, **given)
        if (size := checked_count(call, "landscape_size", new.landscape_size, 0)) not in _SIZES:
            raise ValueError(f"{call}: landscape_size must be from {_SIZES[0]} to {_SIZES[-1]}, not {size}.")
        if new.unit not in ("step", "epoch"):
            raise ValueError(f'{call}: unit must be "step" or "epoch", not {new.unit!r}.')
        parts = new.create_landscape
        if not isinstance(parts, Mapping) or not all(key in _PARTS and type(parts[key]) is bool for key in parts):
            raise ValueError(f"{call}: create_landscape maps {_PARTS} to True or False, but is {parts!r}.")
        samples = checked_count(call, "num_samples", new.num_samples, 1)
        return type(self)(size, new.unit, samples, {**self.create_landscape, **parts}, _intervals(call, new.intervals))


def _intervals(call: str, given: Any) -> list[list[int]]:
    listed: Any = list | tuple | range
    if not isinstance(given, listed) or not all(isinstance(each, listed) for each in given):
        raise TypeError(f"{call}: intervals must be a list of lists, such as [[1, 2, 3]], not {given!r}.")
    intervals = [sorted({checked_count(call, "an item of intervals", at, 1) for at in each}) for each in given]
    if min(map(len, intervals), default=0) < 3:
        raise ValueError(f"{call}: each of the intervals needs three different steps or epochs, but they are {given}.")
    return intervals


class Waypoints:
    """The files in a run's `ckpt_dir`. It touches none but its own."""

    def __init__(self, summary_dir: Path) -> None:
        self.folder = summary_dir / "ckpt_dir"
        self._notes = self.folder / "landscape.json"

    def path(self, unit: str, number: int) -> Path:
        return self.folder / f"landscape_{unit}_{number}.ckpt"

    def saved(self, unit: str) -> list[int]:
        found = (re.fullmatch(rf"landscape_{unit}_([1-9]\d*)\.ckpt", path.name) for path in self.folder.glob("*.ckpt"))
        return sorted(int(each[1]) for each in found if each)

    def drop_from(self, step: int, epoch: int) -> None:
        """Those of an earlier attempt are no part of this one."""
        for unit, first in (("step", step), ("epoch", epoch)):
            for number in self.saved(unit):
                if number >= first:
                    self.path(unit, number).unlink()

    def note(self, options: LandscapeOptions, steps_per_epoch: int | None) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        with replacing(self._notes) as path:
            path.write_text(json.dumps({"options": vars(options), "steps_per_epoch": steps_per_epoch}), "utf-8")

    def noted(self, call: str) -> tuple[LandscapeOptions, int | None]:
        if not self._notes.is_file():
            raise FileNotFoundError(
                f"{call}: {self.folder} holds no weights for a landscape. Train with a SummaryCollector whose "
                'collect_specified_data has "collect_landscape".'
            )
        notes = json.loads(self._notes.read_text("utf-8"))
        return LandscapeOptions().changed(call, notes["options"]), notes["steps_per_epoch"]

    def save_if_listed(self, options: LandscapeOptions, unit: str, number: int, network: nn.Cell) -> None:
        if unit == options.unit and any(number in interval for interval in options.intervals):
            sporo.save_checkpoint({each.name: each for each in network.get_parameters()}, self.path(unit, number))

    def remove(self) -> None:
        self.drop_from(1, 1)
        self._notes.unlink(missing_ok=True)
        if self.folder.is_dir() and not any(self.folder.iterdir()):
            self.folder.rmdir()
