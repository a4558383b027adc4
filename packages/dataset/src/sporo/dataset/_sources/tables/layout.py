"""What the first lines of a table show: its separator, a title above it, and whether a row is a header or data."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence

from .numbers import is_missing, is_number
from .options import Options

SEPARATORS = (",", ";", "\t", "|")
BLANK = "\x1a \t\xa0"  # \x1a ends a DOS file
YEAR = re.compile(r"\s*(19|20)\d\d\s*")
WORD = re.compile(r"^(?!\W*inf(inity)?\W*$).*[^\W\d]", re.IGNORECASE)  # not a stand-in for a number, such as ? or -inf
Rows = Sequence[list[str]]


def used_width(fields: Sequence[str]) -> int:
    """The number of fields without the empty ones at the end, which spreadsheets add."""
    width = len(fields)
    while width and not fields[width - 1].strip(BLANK):
        width -= 1
    return width


def has_width(fields: Sequence[str], width: int) -> bool:
    return len(fields) == width or used_width(fields) <= width < len(fields)


def is_always_spaced(separator: str, text: str) -> bool:
    return text.count(separator) == text.count(separator + " ")


def has_numbers(fields: Sequence[str]) -> bool:
    return any(map(is_number, fields))


def number_columns(rows: Rows, kinds: str) -> list[int]:
    """The columns that are declared to hold numbers, or hold nothing else in these rows."""
    seen = [
        i
        for i, cells in enumerate(zip(*rows, strict=False))
        if kinds[i : i + 1] in ("", "U") and all(is_number(x) or is_missing(x) for x in cells) and has_numbers(cells)
    ]
    return sorted([*seen, *(i for i, kind in enumerate(kinds) if kind != "U")])


def could_be_row(fields: Sequence[str], numeric: Sequence[int]) -> bool:
    return all(is_number(fields[i]) or is_missing(fields[i]) for i in numeric if i < len(fields))


def looks_like_data(top: list[str], below: Rows, numeric: Sequence[int]) -> bool:
    """Whether a would-be header has numbers wherever the rows have them."""
    numeric = [i for i in numeric if i < len(top)] if numeric or below else range(len(top))
    cells = [top[i].strip() for i in numeric if top[i].strip()]
    if not has_numbers(cells) or not could_be_row(top, numeric):
        return False
    under = [row[i].strip() for row in below for i in numeric if i < len(row)]
    is_counted = len(cells) > 2 and cells == [str(i) for i in range(len(cells))]  # as pandas names columns
    if is_counted and any("." in cell for cell in under):
        return False
    is_years = len(cells) > 1 and all(map(YEAR.fullmatch, cells)) and cells == sorted(set(cells))
    return not (is_years and under and not any(map(YEAR.fullmatch, under)))


def looks_like_header(top: list[str], below: Rows, kinds: str) -> bool:
    """Whether a would-be row has no number, and words wherever the others have numbers."""
    numeric = [i for i in number_columns(below, kinds) if i < len(top)]
    words = [top[i] for i in numeric if WORD.search(top[i]) and not is_missing(top[i])]
    return len(below) > 1 and 0 < len(words) == len(numeric) and not has_numbers(top)


class Sample:
    """The top of a file, cut into fields by one separator. It has the rows that are not blank, and their lines."""

    def __init__(self, lines: Sequence[str], is_whole: bool, separator: str, options: Options) -> None:
        self.lines, self.separator, self.options = lines, separator, options
        self.rows: list[list[str]] = []
        self.starts: list[int] = []  # counted from 0
        reader, start = options.reader(lines, separator, skipinitialspace=separator != " "), 0
        for fields in reader:
            if used_width(fields):
                self.rows.append(fields)
                self.starts.append(start)
            start = reader.line_num  # type: ignore[attr-defined]
        if not is_whole and len(self.rows) > 1:  # the last may be cut inside its quotes
            del self.rows[-1]
        self.width = self.width_of(self.rows[0]) if self.rows else 0
        self.agreeing = sum(has_width(row, self.width) for row in self.rows)

    def width_of(self, top: list[str]) -> int:
        return len(self.options.names) or (
            used_width(top) if self.options.has_header else self.options.width or len(top)
        )

    def is_table(self) -> bool:
        return self.width > 1 and self.agreeing == len(self.rows)

    def is_in_most_lines(self) -> bool:
        return 2 * sum(self.separator in line for line in self.lines) > sum(not line.isspace() for line in self.lines)

    def has_declared_types(self) -> bool:
        numeric = number_columns([], self.options.kinds)
        rows = self.rows[self.options.has_header :]
        return self.options.width in (0, self.width) and all(could_be_row(row, numeric) for row in rows)

    def pairs_its_quotes(self) -> bool:
        return not any(cell.count('"') % 2 for row in self.rows for cell in row)

    def is_no_punctuation(self) -> bool:
        """A comma may be either; a semicolon or bar that is always followed by a space is part of the text."""
        return self.separator in ",\t" or not is_always_spaced(self.separator, "".join(self.lines))

    def is_not_in_numbers(self) -> bool:
        return self.separator not in (self.options.notation.decimal, self.options.notation.thousands)

    def title_rows(self) -> int:
        """How many narrower rows stand above a table; 0 if it does not look that way."""
        for count, top in enumerate(self.rows):
            above, below, width = self.rows[:count], self.rows[count + 1 :], self.width_of(top)
            if not count or used_width(top) != width or not all(has_width(row, width) for row in below[:-1] or below):
                continue
            widest = max(map(used_width, above))
            if not self.options.has_header:
                is_title = not has_numbers(list(itertools.chain(*above)))
            else:
                numeric = number_columns(below, "")
                is_header = bool(below) and not looks_like_data(top, below, numeric)
                is_prose = is_always_spaced(self.separator, "".join(self.lines))
                is_title = is_header and ((widest == 1 and not is_prose) or bool(numeric))
            return count if is_title and widest < width else 0
        return 0

    def is_titled_table(self) -> bool:
        """Whether there is more to show a title than separators, which one column of text may hold too."""
        count = self.title_rows()
        return count > 0 and (self.starts[count] > count or bool(number_columns(self.rows[count + 1 :], "")))


def best_readings(samples: Sequence[Sample]) -> Sequence[Sample]:
    """The samples that the file supports best. Several leave the separator in doubt. The first given is the comma's."""
    tables = [sample for sample in samples if sample.is_table()]
    for test in (
        Sample.pairs_its_quotes,
        Sample.has_declared_types,
        Sample.is_not_in_numbers,
        Sample.is_no_punctuation,
    ):
        tables = (list(filter(test, tables)) or tables) if len(tables) > 1 else tables
    # A ragged file is an error by any separator, and the likeliest makes for the truest message.
    ragged = [sample for sample in samples if sample.width > 1 and sample.is_in_most_lines()]
    return tables or [max(ragged, key=lambda sample: sample.agreeing, default=samples[0])]
