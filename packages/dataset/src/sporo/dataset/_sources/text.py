"""CSV and plain text files."""

from __future__ import annotations

import csv
import io
import itertools
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from .. import _check as check
from .._check import DataError
from .._engine.block import Row
from .._samplers import RangeShardSampler, Shuffle, choose_sampler
from .files import FileDataset, find_files
from .lines import RecordTable, TextFile

MAX_FIELD_CHARACTERS = 2**26
SEPARATORS = (",", ";", "\t", "|")
FLOAT32_MAX = float(np.finfo(np.float32).max)
TITLE_LINES = 20  # further down, a row of another width is no sign of a title


class LineTable(RecordTable):
    call, columns = "TextFileDataset", ("text",)

    def scan(self, file: TextFile) -> Iterator[tuple[int, int, int]]:
        start = file.offset
        for line in file:
            if line.rstrip("\r\n\x1a"):  # \x1a ends a DOS file
                yield start, file.offset, file.line
            start = file.offset

    def parse(self, text: str, file: TextFile, line: int) -> Row:
        return (np.array(text.rstrip("\r\n")),)


class TextFileDataset(FileDataset):
    """The lines of text files, in the column `text`. Empty lines are left out. Shuffled by default."""

    def __init__(
        self,
        dataset_files: check.Paths,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | Shuffle = Shuffle.GLOBAL,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: None = None,
        *,
        encoding: str | None = None,
        **kwargs: Any,
    ) -> None:
        sampler = choose_sampler(LineTable.call, None, num_samples, shuffle, num_shards, shard_id, RangeShardSampler)
        table = LineTable([TextFile(path, encoding) for path in sorted(find_files(LineTable.call, dataset_files))])
        super().__init__(table, sampler, num_parallel_workers, {"cache": cache, **kwargs})


def used_width(fields: Sequence[str]) -> int:
    """The number of fields without the empty ones at the end, which spreadsheets add."""
    width = len(fields)
    while width and not fields[width - 1].strip("\x1a \t\xa0"):
        width -= 1
    return width


class CsvTable(RecordTable):
    call = "CSVDataset"

    def __init__(
        self, files: list[TextFile], separator: str, defaults: Any, names: Any, skip_rows: int, decimal: str
    ) -> None:
        if not isinstance(separator, str) or len(separator) != 1 or separator in '"\r\n':
            raise ValueError(f"CSVDataset: field_delim must be one character, not a quote or newline: {separator!r}.")
        if decimal not in (".", ","):
            raise ValueError(f"CSVDataset: decimal must be '.' or ',', not {decimal!r}.")
        if not all(isinstance(default, int | float | str) for default in defaults or ()):
            raise TypeError(f"CSVDataset: each of column_defaults must be an int, a float or a str, not {defaults}.")
        self.separator, self.decimal, self.defaults = separator, decimal, defaults
        self.skip_rows = check.integer(self.call, "skip_rows", skip_rows)
        self.has_header, self.columns = not names, check.names(self.call, "column_names", names) if names else ()
        self.spaced: set[TextFile] = set()
        csv.field_size_limit(max(csv.field_size_limit(), MAX_FIELD_CHARACTERS))
        super().__init__(files)
        if not self.columns:
            raise DataError(f"{files[0].path} has no header. Pass column_names if that is as it should be.")
        if defaults and len(defaults) != len(self.columns):
            raise DataError(
                f"{files[0].path} has the {len(self.columns)} column(s) {list(self.columns)}, "
                f"but column_defaults has {len(defaults)}."
            )

    def reader(self, lines: Iterable[str], file: TextFile) -> Iterator[list[str]]:
        return csv.reader(lines, delimiter=self.separator, strict=True, skipinitialspace=file in self.spaced)

    def records(self, file: TextFile) -> Iterator[tuple[list[str], tuple[int, int, int]]]:
        """The fields and the span of each record that is not blank."""
        lines = iter(file)
        for _ in itertools.islice(lines, self.skip_rows):
            pass
        start, line = file.offset, file.line + 1
        top = next(lines, "")
        # A header typed as "a, b, c" shows that the spaces belong to the separator, not to the values.
        if self.has_header and 0 < top.count(self.separator + " ") == top.count(self.separator):
            self.spaced.add(file)
        try:
            for fields in self.reader(itertools.chain([top], lines), file):
                is_excel_hint = line == 1 and self.separator.join(fields) == f"sep={self.separator}"
                if used_width(fields) and not is_excel_hint:
                    yield fields, (start, file.offset, line)
                start, line = file.offset, file.line + 1
        except csv.Error as error:
            raise file.error(
                line,
                f"the quotes do not pair up ({error}). If the separator is not {self.separator!r}, pass field_delim.",
            ) from None

    def scan(self, file: TextFile) -> Iterator[tuple[int, int, int]]:
        records, first = self.records(file), True
        if self.has_header and (header := next(records, None)):
            self.read_header(header[0][: used_width(header[0])], file, header[1][2])
        for fields, span in records:
            width = len(self.columns)
            if len(fields) != width and not used_width(fields) <= width < len(fields):
                raise file.error(span[2], self.explain_width(fields, span[2], first))
            if first and self.has_header and width == 1:
                self.refuse_other_separator(self.columns[0], fields[0], file, span[2])
            first = False
            yield span

    def read_header(self, fields: list[str], file: TextFile, line: int) -> None:
        names = tuple(field.strip() or f"column_{i}" for i, field in enumerate(fields))
        if len(set(names)) != len(names):
            raise file.error(line, f"the header {list(names)} repeats a name. Pass column_names and skip_rows={line}.")
        if self.columns and names != self.columns:
            raise file.error(line, f"the header is {list(names)}, but that of the first file is {list(self.columns)}.")
        self.columns = names

    def refuse_other_separator(self, header: str, text: str, file: TextFile, line: int) -> None:
        if other := self.other_separator(header, text):
            raise file.error(line, f"the fields seem to be separated by {other!r}. Pass field_delim={other!r}.")

    def other_separator(self, *texts: str) -> str | None:
        others = (other for other in SEPARATORS if other != self.separator)
        return next((other for other in others if all(other in text for text in texts)), None)

    def explain_width(self, fields: list[str], line: int, first: bool) -> str:
        problem = f"found {len(fields)} field(s) for the {len(self.columns)} column(s) {list(self.columns)}."
        text = self.separator.join(fields)
        if other := self.other_separator(text, *(["".join(self.columns)] if self.has_header else [])):
            return f"{problem} They seem to be separated by {other!r}: pass field_delim={other!r}."
        if first or (line <= TITLE_LINES and len(fields) > len(self.columns)):
            problem += f" If a title stands above the header, pass skip_rows={line - self.has_header}."
        if len(fields) > len(self.columns):
            problem += f" A value that holds {self.separator!r}, such as a number with a decimal comma, needs quotes."
        return problem

    def parse(self, text: str, file: TextFile, line: int) -> Row:
        # Reading it as a file gives every line break inside a value the same form.
        fields = next(self.reader(io.StringIO(text, newline=None), file))
        row = []
        for name, field, default in zip(self.columns, fields, self.defaults or itertools.repeat(""), strict=False):
            try:
                row.append(np.array(field) if isinstance(default, str) else self.number(field, default))
            except ValueError:
                raise file.error(line, self.explain_number(name, field, default)) from None
        return tuple(row)

    def number(self, field: str, default: float) -> Any:
        if "_" in field or (self.decimal == "," and "." in field):  # Python's float() would take these
            raise ValueError
        value = float(field.replace(self.decimal, ".").replace("\u2212", "-"))
        if isinstance(default, float) and not FLOAT32_MAX < abs(value) < math.inf:
            return np.array(value, np.float32)
        if isinstance(default, int) and value.is_integer() and -(2**31) <= value < 2**31:
            return np.array(value, np.int32)
        raise ValueError

    def explain_number(self, name: str, field: str, default: float) -> str:
        problem = (
            f"column {name!r} holds {field!r}, which is not {'an int32' if isinstance(default, int) else 'a float32'}."
        )
        if self.decimal == "." and re.fullmatch(r"\s*[-+]?\d*,\d+([eE][-+]?\d+)?\s*", field):
            return f"{problem} If the comma is a decimal mark, pass decimal=','."
        if field.strip() == name:
            return f"{problem} It looks like a header: leave out column_names, or pass skip_rows."
        return f"{problem} To read the column as text, give it '' in column_defaults."


class CSVDataset(FileDataset):
    """The rows of CSV files. Shuffled by default.

    The first row names the columns, unless `column_names` does. `column_defaults` gives each column's type by example:
    0 for int32, 0.0 for float32, "" for text (the default). `skip_rows` lines are dropped from the top of each file.
    """

    def __init__(
        self,
        dataset_files: check.Paths,
        field_delim: str = ",",
        column_defaults: Sequence[int | float | str] | None = None,
        column_names: Sequence[str] | None = None,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | Shuffle = Shuffle.GLOBAL,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: None = None,
        *,
        encoding: str | None = None,
        skip_rows: int = 0,
        decimal: str = ".",
        **kwargs: Any,
    ) -> None:
        sampler = choose_sampler(CsvTable.call, None, num_samples, shuffle, num_shards, shard_id, RangeShardSampler)
        files = [TextFile(path, encoding) for path in sorted(find_files(CsvTable.call, dataset_files))]
        table = CsvTable(files, field_delim, column_defaults, column_names, skip_rows, decimal)
        super().__init__(table, sampler, num_parallel_workers, {"cache": cache, **kwargs})
