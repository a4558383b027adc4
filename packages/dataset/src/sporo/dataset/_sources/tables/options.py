"""The arguments of CSVDataset that say how to read a file. None leaves a matter to the file."""

from __future__ import annotations

import csv
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from sporo._core.extension import check

from ... import _arguments as arguments
from .numbers import GROUPED, Notation

CALL = "CSVDataset"
MAX_FIELD_CHARACTERS = 2**26
QUOTINGS = (csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC, csv.QUOTE_NONE)


class Options:
    def __init__(
        self,
        field_delim: str | None,
        column_defaults: Any,
        column_names: Any,
        header: bool | None,
        skip_rows: int,
        skip_footer: int | None,
        quoting: int | None,
        decimal: str | None,
        thousands: str | None,
    ) -> None:
        if field_delim is not None and (len(check.text("field_delim", field_delim)) != 1 or field_delim in '"\r\n'):
            raise ValueError(f"{CALL}: field_delim must be one character, not a quote or newline: {field_delim!r}.")
        if isinstance(quoting, bool) or quoting not in (None, *QUOTINGS):
            raise ValueError(f"{CALL}: quoting must be csv.QUOTE_NONE or csv.QUOTE_MINIMAL, not {quoting!r}.")
        self.separator, self.quoting = field_delim, quoting
        self.defaults = [] if column_defaults is None else list(column_defaults)
        self.types = [type_of(default) for default in self.defaults]
        self.kinds = "".join(dtype.kind for dtype in self.types)
        self.names = arguments.names(CALL, "column_names", column_names) if column_names else ()
        self.header = None if header is None else check.flag("header", header)
        self.has_header = not self.names if self.header is None else self.header
        self.width = len(self.names) or len(self.defaults)  # 0 if only the file can tell
        self.skip_rows = check.integer("skip_rows", skip_rows, 0)
        self.skip_footer = check.optional_integer("skip_footer", skip_footer, 0)
        self.notation, self.has_notation = notation_of(decimal, thousands), (decimal, thousands) != (None, None)
        csv.field_size_limit(max(csv.field_size_limit(), MAX_FIELD_CHARACTERS))

    def reader(self, lines: Iterable[str], separator: str, **dialect: Any) -> Iterator[list[str]]:
        quoting: Any = csv.QUOTE_NONE if self.quoting == csv.QUOTE_NONE else csv.QUOTE_MINIMAL
        return csv.reader(lines, delimiter=separator, quoting=quoting, **dialect)

    def takes_missing(self, column: int) -> bool:
        return self.kinds[column] == "f" and bool(np.isnan(self.defaults[column]))


def type_of(default: Any) -> np.dtype[Any]:
    if isinstance(default, str):
        return np.dtype(str)
    if isinstance(default, np.integer | np.floating):
        return default.dtype
    if isinstance(default, int):
        return np.dtype(np.int32 if -(2**31) <= default < 2**31 else np.int64)
    if isinstance(default, float):
        return np.dtype(np.float32)
    raise TypeError(f"{CALL}: each of column_defaults must be an int, a float, a NumPy number or a str: {default!r}.")


def notation_of(decimal: str | None, thousands: str | None) -> Notation:
    if thousands is not None:
        thousands = check.choice("thousands", " " if str(thousands).isspace() else thousands, list(GROUPED))
    if decimal is None:
        decimal = "," if thousands == "." else "."
    if check.choice("decimal", decimal, (".", ",")) == thousands:
        raise ValueError(f"{CALL}: decimal and thousands must differ, but both are {decimal!r}.")
    return Notation(decimal, thousands)
