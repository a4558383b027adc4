"""Files with a JSON object on each line."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from .. import _arguments as arguments
from .._arguments import DataError
from .._engine.block import Row
from .._samplers import RangeShardSampler, Shuffle, choose_sampler
from .file_dataset import FileDataset
from .files import find_files
from .lines import Lines, RecordTable, Span, TextFile
from .nested import UNEVEN, Field, choose_fields, fills_for, null_problem

MAX_DEPTH = 30  # of records and lists inside each other
MAX_FIELDS = 100_000
KINDS = {bool: "true or false", int: "a number", float: "a number", str: "text", dict: "an object"}


class Seen:
    """What a field holds anywhere in the files: each type and depth in lists, with the first line that has it."""

    def __init__(self) -> None:
        self.values: dict[tuple[type, int], tuple[TextFile, int]] = {}
        self.list_depth = 0

    def layout(self, name: str) -> tuple[np.dtype[Any] | None, int]:
        """The type of the column's arrays, if any value shows it, and their number of axes."""
        if not self.values:
            return None, self.list_depth
        (first, depth), (file, line) = next(iter(self.values.items()))
        for (kind, levels), (other_file, other_line) in self.values.items():
            if (here := "a list of " * levels + KINDS[kind]) != (there := "a list of " * depth + KINDS[first]):
                problem = f"column {name!r} holds {here}, but {there} in {file.path}, line {line}."
                raise other_file.error(other_line, f"{problem} Mend it, or leave it out of columns_list.")
        if self.list_depth > depth:
            raise file.error(line, f"column {name!r} holds {KINDS[first]} here, where other lines have a list.")
        return np.dtype({bool: bool, str: str}.get(first, "f8" if (float, depth) in self.values else "i8")), depth


class JsonTable(RecordTable[TextFile]):
    def __init__(
        self, call: str, files: list[TextFile], wanted: arguments.Names | None, fill_values: Mapping[str, Any] | None
    ) -> None:
        self.call = call
        self.seen: dict[Field, Seen] = {}
        super().__init__(files)
        # An object has no column of its own, unless some line has another kind of value in its place.
        leaves = [key for key, seen in self.seen.items() if {kind for kind, _ in seen.values} != {dict}]
        if not leaves:
            raise DataError(f"{call}: there is no value in {', '.join(file.path for file in files)}.")
        self.fields = choose_fields(call, leaves, wanted)
        self.columns = tuple(self.fields)
        self.layouts = {name: self.seen[key].layout(name) for name, key in self.fields.items()}
        self.fills = fills_for(call, fill_values, {name: dtype for name, (dtype, _) in self.layouts.items()})

    def scan(self, file: TextFile) -> Iterator[Span]:
        lines = Lines(file)
        start = lines.offset
        for line in lines:
            if text := line.strip(" \t\r\n\x1a"):
                try:
                    if not isinstance(record := json.loads(text), dict):
                        raise ValueError(f"it holds {text:.40}")
                    for key, value in record.items():
                        self.note((key,), [value], 0, (file, lines.number))
                except (ValueError, RecursionError) as error:
                    cause = (
                        f"{error.msg}: character {error.pos + 1}" if isinstance(error, json.JSONDecodeError) else error
                    )
                    raise file.error(lines.number, f"expected one whole JSON object on each line ({cause}).") from None
                yield start, lines.offset, lines.number
            start = lines.offset

    def note(self, field: Field, values: list[Any], depth: int, where: tuple[TextFile, int]) -> None:
        if (seen := self.seen.get(field)) is None:
            seen = self.seen[field] = Seen()
        if len(field) + depth > MAX_DEPTH or len(self.seen) > MAX_FIELDS:
            raise ValueError(f"objects may be {MAX_DEPTH} levels deep, and have {MAX_FIELDS} different keys")
        for kind in dict.fromkeys(map(type, values)):
            if kind is list:
                seen.list_depth = max(seen.list_depth, depth + 1)
                self.note(field, [item for each in values if type(each) is list for item in each], depth + 1, where)
            elif kind in KINDS:
                seen.values.setdefault((kind, depth), where)
            if kind is dict:
                for key, value in (item for each in values if type(each) is dict for item in each.items()):
                    self.note((*field, key), [value], depth, where)

    def pick(self, value: Any, keys: Field, depth: int, name: str) -> Any:
        """The value at `keys`, in the `depth` lists that lead to it, with its nulls filled."""
        if value is None:
            if name not in self.fills:
                raise DataError(null_problem(name))
            return [] if depth else self.fills[name]
        if type(value) is list:
            is_plain = depth == 1 and not keys and None not in value
            return value if is_plain else [self.pick(each, keys, depth - 1, name) for each in value]
        return self.pick(value.get(keys[0]) if type(value) is dict else None, keys[1:], depth, name) if keys else value

    def parse(self, text: str, file: TextFile, line: int) -> Row:
        record, row = json.loads(text.strip(" \t\r\n\x1a")), []
        for name, keys in self.fields.items():
            dtype, depth = self.layouts[name]
            try:
                cell = np.array(self.pick(record, keys, depth, name), dtype)
            except (ValueError, OverflowError) as error:
                problem = {DataError: error, OverflowError: f"a number does not fit in {dtype}"}.get(
                    type(error), UNEVEN
                )
                raise file.error(line, f"column {name!r}: {problem}.") from None
            row.append(cell.reshape(cell.shape + (0,) * (depth - cell.ndim)))
        return tuple(row)


class JSONLinesDataset(FileDataset):
    """The lines of JSON Lines files, each of which is an object, with a column for each key.

    `dataset_files` is a path, a glob pattern or a list of them, read in the order of their paths. `columns_list` picks
    and orders the columns. A key inside another object gives a column such as "answer.text", and lists give arrays.
    A column is bool, text, int64, or float64 if any of its numbers has a fraction or an exponent.

    A null or a missing key is an error, unless the dict `fill_values` has a value for its column. A null list is then
    empty. `encoding` is that of a file which has no byte order mark and is not UTF-8.

    The rows are shuffled unless `shuffle=False`, and `num_samples` limits their number. `num_shards` and `shard_id`
    give each process of a job its own share.

    >>> from pathlib import Path
    >>> _ = Path("rows.jsonl").write_text('{"ids": [1, 2], "label": 0}\\n{"ids": [3]}\\n')
    >>> data = ds.JSONLinesDataset("rows.jsonl", shuffle=False, fill_values={"label": -1})
    >>> [(ids.tolist(), label.item()) for ids, label in data]
    [([1, 2], 0), ([3], -1)]
    """

    def __init__(
        self,
        dataset_files: arguments.Paths,
        columns_list: Sequence[str] | None = None,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | Shuffle = Shuffle.GLOBAL,
        num_shards: int | None = None,
        shard_id: int | None = None,
        *,
        fill_values: Mapping[str, Any] | None = None,
        encoding: str | None = None,
    ) -> None:
        call = type(self).__name__
        sampler = choose_sampler(call, None, num_samples, shuffle, num_shards, shard_id, RangeShardSampler)
        files = [TextFile(path, encoding) for path in sorted(find_files(call, dataset_files))]
        super().__init__(JsonTable(call, files, columns_list, fill_values), sampler, num_parallel_workers, {})
