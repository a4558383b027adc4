"""SummaryRecord: summaries from a loop of one's own."""

import functools
import operator
import os
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

import numpy as np

from sporo import nn
from sporo._core.extension import FileName, current_job, replacing
from sporo_insight._events.items import Item
from sporo_insight._events.writer import EventWriter
from sporo_insight.collect._graphs import graph_items, latest_trace
from sporo_insight.collect._operators import take_operator_values
from sporo_insight.collect._samples import SAMPLES, sample_item
from sporo_insight.collect._values import KINDS, item_of, user_values


class SummaryRecord:
    """Writes values to an event file in `log_dir`. `add_value` holds them, and `record` gives them their step.

    The graph of `network` is written once it has run in graph mode. Past `max_file_size` bytes nothing more is
    written. That, or a full disk, gives one warning, or with `raise_exception` a RuntimeError.
    `export_options={"tensor_format": "npy"}` also saves each tensor as a file. `num_process` is a hint with no effect.

    >>> with ms.SummaryRecord("summary/first") as record:
    ...     record.add_value("scalar", "loss", Tensor(0.5))
    ...     record.record(step=1)
    True
    """

    def __init__(
        self,
        log_dir: FileName,
        file_prefix: str = "events",
        file_suffix: str = "_MS",
        num_process: int = 32,
        network: nn.Cell | None = None,
        max_file_size: int | None = None,
        raise_exception: bool = False,
        export_options: Mapping[str, Any] | None = None,
    ) -> None:
        call = "SummaryRecord"
        folder = checked_folder(call, "log_dir", log_dir)
        for name, part in (("file_prefix", file_prefix), ("file_suffix", file_suffix)):
            if not isinstance(part, str) or os.sep in part:
                kind = ValueError if isinstance(part, str) else TypeError
                raise kind(f"{call}: {name} must be a part of a file's name, not {part!r}.")
        if not isinstance(raise_exception, bool):
            raise TypeError(f"{call}: raise_exception must be True or False, not {raise_exception!r}.")
        checked_count(call, "num_process", num_process, 1)
        limit = None if max_file_size is None else checked_count(call, "max_file_size", max_file_size, 0)
        self._network, self._has_graph, self._is_closed = _checked_network(call, network), False, False
        self._held: dict[tuple[str, str], Item] = {}
        export = exporter(call, folder, export_options)
        self._writer = EventWriter(folder, file_prefix, file_suffix, limit, raise_exception, export)
        job = current_job()
        self._is_outranked = bool if job is None else job.claim(folder)
        take_operator_values()  # they belong to whatever ran before

    @property
    def log_dir(self) -> str:
        """The path of the event file."""
        return str(self._writer.path)

    def set_mode(self, mode: str) -> None:
        """Accept "train" or "eval". Values are recorded in both."""
        if mode not in ("train", "eval"):
            raise ValueError(f'set_mode: mode must be "train" or "eval", not {mode!r}.')

    def add_value(self, plugin: str, name: str, value: Any) -> None:
        """Hold a copy of a value until the next `record`. `plugin` says what it is:

        - "scalar", "histogram" or "tensor": a Tensor, an array or a number. "image": one of shape (N, C, H, W).
        - "text": a string.
        - "pr_curve": a tuple (labels of 0 and 1, probabilities).
        - "confusion_matrix": a tuple (labels, predicted classes), perhaps with a list of the classes' names as a third
          item; or a matrix with a row for each true class.
        - "embedding": a matrix with a row for each vector, or a tuple (matrix, labels).
        - "custom_lineage_data": a dict of strings and numbers, which the table of runs shows.
        """
        self._check_open("add_value")
        if plugin == "custom_lineage_data":
            self._held[plugin, name] = Item("facts", "lineage", user_values("add_value", value))
        elif plugin in KINDS:
            self._held[plugin, name] = item_of("add_value", plugin, name, value)
        elif plugin in SAMPLES:
            self._held[plugin, name] = sample_item(plugin, name, value)
        else:
            known = (*KINDS, *SAMPLES, "custom_lineage_data")
            raise ValueError(f"add_value: plugin must be one of {known}, not {plugin!r}.")

    def record(
        self, step: int, train_network: nn.Cell | None = None, plugin_filter: Callable[[str], bool] | None = None
    ) -> bool:
        """Write the held values and those of the summary operators, or only the kinds that `plugin_filter` accepts."""
        self._check_open("record")
        step = checked_count("record", "step", step, -(2**63))
        network = self._network if train_network is None else _checked_network("record", train_network)
        held = {(item.kind, item.tag): item for item in take_operator_values()} | self._held
        items = [item for (plugin, _), item in held.items() if plugin_filter is None or plugin_filter(plugin)]
        self._held = {}
        if self._is_outranked():
            return True
        if network is not None and not self._has_graph and (trace := latest_trace(network)):
            items += graph_items(trace)
            self._has_graph = True
        self._writer.add(step, items)
        return True

    def flush(self) -> None:
        """Wait until all that was recorded is in the file. It gets there within a second anyway."""
        self._writer.flush()

    def close(self) -> None:
        """Flush, and mark the run as ended."""
        self._is_closed = True
        self._writer.close()
        if self._is_outranked():  # a lower rank of the job records in this folder
            self._writer.path.unlink(missing_ok=True)

    def _check_open(self, call: str) -> None:
        if self._is_closed:
            raise ValueError(f"{call}: this SummaryRecord is closed.")

    def __enter__(self) -> Self:
        self._check_open("SummaryRecord")
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def checked_folder(call: str, name: str, given: Any) -> Path:
    if not isinstance(given, str | os.PathLike):
        raise TypeError(f"{call}: {name} must be a path, not {given!r}.")
    if not os.fspath(given).strip():
        raise ValueError(f"{call}: {name} is empty.")
    folder = Path(given).expanduser().absolute()
    if not next(each for each in (folder, *folder.parents) if each.exists()).is_dir():
        raise NotADirectoryError(f"{call}: {name} must be a folder, but a file is in the way of {folder}.")
    return folder


def checked_count(call: str, name: str, given: Any, minimum: int) -> int:
    if isinstance(given, bool) or not hasattr(given, "__index__"):
        raise TypeError(f"{call}: {name} must be an integer, not {given!r}.")
    if not minimum <= operator.index(given) < 2**63:
        raise ValueError(f"{call}: {name} must be at least {minimum} and fit in 64 bits, not {given}.")
    return operator.index(given)


def _checked_network(call: str, network: Any) -> nn.Cell | None:
    if network is not None and not isinstance(network, nn.Cell):
        raise TypeError(f"{call}: the network must be a Cell, not {type(network).__name__}.")
    return network


def exporter(call: str, folder: Path, options: Any) -> Callable[[int, Item], None] | None:
    if options is not None and not isinstance(options, Mapping):
        raise TypeError(f"{call}: export_options must be a dict, not {type(options).__name__}.")
    if options not in (None, {}, {"tensor_format": None}, {"tensor_format": "npy"}):
        raise ValueError(f'{call}: export_options may only be {{"tensor_format": "npy"}}, not {options}.')
    is_wanted = options and options["tensor_format"]
    return functools.partial(_save_tensor, folder / f"export_{int(time.time())}/tensor") if is_wanted else None


def _save_tensor(folder: Path, step: int, item: Item) -> None:
    if item.kind == "tensor":
        folder.mkdir(parents=True, exist_ok=True)
        with replacing(folder / f"{quote(item.tag, safe='')}_{step}.npy") as path, path.open("wb") as file:
            np.save(file, item.value)
