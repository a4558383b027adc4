"""CSVDataset, and the turning of cells into values."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ... import _arguments as arguments
from ..._arguments import DataError
from ..._engine.block import Block, Row
from ..._engine.plan import Place
from ..._samplers import RangeShardSampler, Shuffle, choose_sampler
from ..file_dataset import FileDataset
from ..files import find_files
from ..lines import RecordTable, Span
from .file import CsvFile, key_of
from .numbers import POINT_OR_THOUSANDS, Notation, is_missing, is_number, readings, shows_decimal_point
from .options import CALL, Options

INT32_DIGITS = 9  # so many always fit
ADVICE_ROWS = 2000  # how far an error looks for the file's way of writing numbers


@functools.cache
def range_of(dtype: np.dtype[Any]) -> tuple[float, float]:
    if dtype.kind == "f":
        return float(np.finfo(dtype).min), float(np.finfo(dtype).max)
    return np.iinfo(dtype).min, np.iinfo(dtype).max


def integers_in_doubt(file: CsvFile, columns: list[int]) -> set[int]:
    """The columns in which no number, such as 0.000, shows that a point is decimal."""
    doubted = set(columns)
    for fields, _ in file.records():
        if not (doubted := {i for i in doubted if not shows_decimal_point(fields[i])}):
            break
    return doubted


def floats_in_doubt(file: CsvFile, columns: list[int]) -> set[int]:
    """The columns where there is cause to think that a point separates thousands, if no number shows otherwise.

    Cause is the semicolon, which goes with decimal commas; or 12.000 beside 950, as what pads one would pad both.
    """
    bare, padded = set(), set()
    for fields, _ in file.records():
        for i in columns:
            if shows_decimal_point(cell := fields[i].strip(" +-")):
                return set()
            if cell.isdecimal():
                bare.add(i)
            elif cell.endswith("0"):
                padded.add(i)
    return set(columns) if file.separator == ";" else bare & padded


class CsvTable(RecordTable[CsvFile]):
    call = CALL

    def __init__(self, files: list[CsvFile], options: Options) -> None:
        first = next((file for file in files if file.columns), None)
        if first is None:
            raise DataError(f"{files[0].path} has no header. Pass column_names if that is as it should be.")
        self.options, self.columns = options, first.columns
        headed = [file for file in files if file.header]
        for file in headed:
            if key_of(file.header) != key_of(headed[0].header):
                problem = f"the header is {file.header}, but that of the first file is {headed[0].header}."
                raise file.error(file.top_line, problem)
        self.types = list(options.types) or [np.dtype(str)] * len(self.columns)
        self.doubted: dict[tuple[CsvFile, bool], set[int]] = {}  # of each file's float columns, and of its others
        super().__init__(files)

    def scan(self, file: CsvFile) -> Iterator[Span]:
        may_widen = [isinstance(default, int) for default in self.options.defaults]
        has_integers, record = any(may_widen), None
        for record in file.records():
            if has_integers and max(map(len, itertools.compress(record[0], may_widen))) > INT32_DIGITS:
                self.widen(record[0], may_widen)
                has_integers = any(may_widen)
            yield record[1]
        if record:
            file.refuse_total(record[0], record[1][2])

    def widen(self, fields: list[str], may_widen: list[bool]) -> None:
        """A column of Python ints is int32, unless one of its values needs int64."""
        for i in itertools.compress(range(len(fields)), may_widen):
            if len(cell := fields[i]) > INT32_DIGITS:
                value = int(cell[:30]) if cell.isdecimal() else self.options.notation.exact(cell, True) or 0
                if not -(2**31) <= value < 2**31:
                    self.types[i], may_widen[i] = np.dtype(np.int64), False

    def read(self, indices: Block, place: Place) -> Block:
        block = super().read(indices, place)  # with Python's numbers, which are cheaper to convert together
        typed = zip(block.columns, self.types, strict=True)
        return replace(block, columns=[cells if dtype.kind == "U" else cells.astype(dtype) for cells, dtype in typed])

    def parse(self, text: str, file: CsvFile, line: int) -> Row:
        row: list[Any] = []
        for column, (cell, dtype) in enumerate(zip(file.split(text), self.types, strict=False)):
            try:
                row.append(np.array(cell) if dtype.kind == "U" else self.number(cell, column, file))
            except ValueError:
                if not (is_missing(cell) and self.options.takes_missing(column)):
                    raise file.error(line, self.explain(cell, column, file)) from None
                row.append(math.nan)
        return tuple(row)

    def number(self, cell: str, column: int, file: CsvFile) -> float:
        text, dtype = self.options.notation.plain(cell), self.types[column]
        if text[-4:-3] == "." and self.doubts_point(text, column, file):
            raise ValueError
        if dtype.kind == "f":
            value = float(text)
        elif text.lstrip("-").isdecimal():
            value = int(text)
        elif (exact := self.options.notation.exact(cell, is_whole=True)) is not None:  # such as 12.0 or 1e3
            value = int(exact)
        else:
            raise ValueError
        low, high = range_of(dtype)
        if (value < low or value > high) and "inf" not in text.lower():
            raise ValueError
        return value

    def doubts_point(self, text: str, column: int, file: CsvFile) -> bool:
        """Whether this may be 12.000 for twelve thousand."""
        if self.options.has_notation:
            return False
        if (key := (file, self.types[column].kind == "f")) not in self.doubted:
            find = floats_in_doubt if key[1] else integers_in_doubt
            columns = [i for i, dtype in enumerate(self.types) if dtype.kind in ("f" if key[1] else "iu")]
            self.doubted[key] = find(file, columns)
        return column in self.doubted[key] and POINT_OR_THOUSANDS.fullmatch(text) is not None

    def explain(self, cell: str, column: int, file: CsvFile) -> str:
        dtype, found = self.types[column], f"column {self.columns[column]!r} holds {cell!r:.60}"
        is_whole = dtype.kind != "f"
        if is_missing(cell):
            return f"{found}, a missing value. To read those as NaN, give the column float('nan') in column_defaults."
        if values := self.other_readings(cell, column, file):
            # The likelier comes first: thousands, unless it is a fraction's comma in a file that avoids that separator.
            likely, *rest = sorted(values, key=abs, reverse=is_whole or "," not in cell or file.separator == ",")
            advice = f"If that means {likely}, pass {self.arguments(values[likely], '{}={!r}')}"
            others = (f"; if {value}, set {self.arguments(values[value], '{} to {!r}')}" for value in rest)
            return f"{found}. {advice}{''.join(others)}."
        problem, value = f"{found}, which cannot be read as {dtype}.", self.options.notation.exact(cell, False)
        if value is None and is_number(cell):
            return f"{problem} No one choice of decimal and thousands marks reads all the numbers in the file."
        if value is None:
            return f"{problem} To read the column as text, give it '' in column_defaults."
        if not is_whole or value != value.to_integral_value():
            return f"{problem} Give the column {'0.0' if is_whole else 'numpy.float64(0)'} in column_defaults."
        fitting = (
            f"numpy.{kind}(0)" for kind in ("int64", "uint64") if np.iinfo(kind).min <= value <= np.iinfo(kind).max
        )
        return f"{problem} Give the column {next(fitting, repr(''))} in column_defaults."

    def other_readings(self, cell: str, column: int, file: CsvFile) -> dict[Any, Notation]:
        """The values that the cell would have under other options, if its marks are what is wrong."""
        is_whole = [dtype.kind != "f" for dtype in self.types]
        is_doubted = self.doubts_point(cell, column, file) if "." in cell else False
        if not is_doubted and self.options.notation.exact(cell, is_whole[column]) is not None:
            return {}
        numeric = [i for i, dtype in enumerate(self.types) if dtype.kind != "U"]
        rows = (fields for fields, _ in itertools.islice(file.records(), ADVICE_ROWS))
        marked = ((row[i], is_whole[i]) for row in rows for i in numeric if not row[i].isdecimal())
        return readings(cell, is_whole[column], itertools.islice(marked, 10 * ADVICE_ROWS))

    def arguments(self, notation: Notation, form: str) -> str:
        """The fewest arguments that select this notation, in addition to those given."""
        given = self.options.notation if self.options.has_notation else None
        changes: dict[str, str | None] = {}
        if notation.thousands or (given and given.thousands):
            changes["thousands"] = notation.thousands
        if given or not changes or notation.decimal != ("," if notation.thousands == "." else "."):
            changes["decimal"] = notation.decimal
        return " and ".join(form.format(*change) for change in changes.items())


class CSVDataset(FileDataset):
    """The rows of CSV files, with one column for each of theirs.

    `dataset_files` is a path, a glob pattern or a list of them, read in the order of their paths. Every column is text
    unless `column_defaults` gives its type by an example: 0 for int32 (or int64 if a value needs it), 0.0 for float32,
    a NumPy number for that number's type, and "" for text. If the example is NaN, empty cells and NA are read as NaN;
    otherwise a missing number is an error.

    A file that could be read in two ways is an error that says which of these arguments to pass:

    - `field_delim` is the separator. A comma, semicolon, tab or bar is recognised without it.
    - `column_names` names the columns in place of the first row, and `header` says whether the file has such a row.
    - `skip_rows` and `skip_footer` are the numbers of lines to drop from the top and the bottom of each file.
    - `decimal` and `thousands` are the marks in numbers, as in 1.234,5.
    - `quoting=csv.QUOTE_NONE` makes quotes ordinary characters.
    - `encoding` is that of a file which has no byte order mark and is not UTF-8.

    The rows are shuffled unless `shuffle=False`, and `num_samples` limits their number. `num_shards` and `shard_id`
    give each process of a job its own share.

    >>> from pathlib import Path
    >>> _ = Path("prices.csv").write_text("fruit;price\\napple;1,5\\n")
    >>> [price.item() for _, price in ds.CSVDataset("prices.csv", column_defaults=["", 0.0], decimal=",")]
    [1.5]
    """

    def __init__(
        self,
        dataset_files: arguments.Paths,
        field_delim: str | None = None,
        column_defaults: Sequence[int | float | str | np.number[Any]] | None = None,
        column_names: Sequence[str] | None = None,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | Shuffle = Shuffle.GLOBAL,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: None = None,
        *,
        encoding: str | None = None,
        header: bool | None = None,
        skip_rows: int = 0,
        skip_footer: int | None = None,
        quoting: int | None = None,
        decimal: str | None = None,
        thousands: str | None = None,
        **kwargs: Any,
    ) -> None:
        sampler = choose_sampler(CALL, None, num_samples, shuffle, num_shards, shard_id, RangeShardSampler)
        options = Options(
            field_delim, column_defaults, column_names, header, skip_rows, skip_footer, quoting, decimal, thousands
        )
        files = [CsvFile(path, encoding, options) for path in sorted(find_files(CALL, dataset_files))]
        super().__init__(CsvTable(files, options), sampler, num_parallel_workers, {"cache": cache, **kwargs})
