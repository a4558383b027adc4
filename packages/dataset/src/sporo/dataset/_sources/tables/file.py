"""One CSV file: its columns, and which of its records are rows."""

from __future__ import annotations

import collections
import csv
import functools
import io
import itertools
import math
import re
from collections.abc import Iterable, Iterator, Sequence

from ..._arguments import DataError
from ..lines import LINE_END, Lines, Span, TextFile
from . import layout
from .layout import BLANK, SEPARATORS, Sample, has_numbers, has_width, is_always_spaced, used_width
from .numbers import is_number
from .options import Options

SAMPLE_LINES = 50
TRUSTED_AFTER = 10  # values with line breaks that are no swallowed rows; by then the file is known to use quotes
DECLARATION = re.compile(r'"?sep=(.)"?[,;\t]*\r?\n?', re.IGNORECASE)  # Excel's
TOTAL = re.compile(r"((grand )?totals?|sum|summe|gesamt|合计|总计|合計)\W*", re.IGNORECASE)
NO_QUOTING = "pass quoting=3 (csv.QUOTE_NONE)"
Record = tuple[list[str], Span]


def key_of(fields: Sequence[str]) -> list[str]:
    """The form in which two headers are compared."""
    return [field.strip().casefold() for field in fields[: used_width(fields)]]


class CsvFile(TextFile):
    def __init__(self, path: str, encoding: str | None, options: Options) -> None:
        super().__init__(path, encoding)
        self.options, self.skipped, self.footer_line = options, options.skip_rows, self.find_footer(options.skip_footer)
        lines = list(itertools.islice(self.body(Lines(self)), SAMPLE_LINES))
        is_whole, self.separator = len(lines) < SAMPLE_LINES, options.separator or ""
        if lines and (declared := DECLARATION.fullmatch(lines[0])):
            if self.separator not in ("", declared[1]):
                raise self.error(
                    self.skipped + 1, f"the file declares its separator: pass field_delim={declared[1]!r}."
                )
            lines, self.separator, self.skipped = lines[1:], declared[1], self.skipped + 1
        text = "".join(lines)
        present = dict.fromkeys([self.separator or ",", *(each for each in SEPARATORS if each in text)])
        self.samples = [Sample(lines, is_whole, each, options) for each in present]
        self.sample = self.choose_sample()
        self.separator, self.top_line = self.sample.separator, self.line_of(self.sample, 0)
        # A header typed as "a, b, c" shows that the spaces belong to the separator, not to the values.
        top = lines[self.sample.starts[0]] if self.sample.rows and options.has_header else ""
        self.is_spaced = self.separator in top and is_always_spaced(self.separator, top)
        self.has_quoted_header = top.startswith('"')
        self.header = [field.strip() for field in self.sample.rows[0][: self.sample.width]] if top else []
        self.columns = self.read_columns() if self.sample.rows else options.names

    def find_footer(self, count: int | None) -> int | None:
        if not count:
            return None
        lines, blank = Lines(self), BLANK + "\r\n" + "".join(SEPARATORS)
        return min(collections.deque((lines.number for line in lines if line.strip(blank)), count), default=1)

    def body(self, lines: Lines) -> Iterator[str]:
        """The lines that are not skipped. `lines` stands at the first of them."""
        rest = itertools.islice(lines, self.footer_line - 1) if self.footer_line else iter(lines)
        collections.deque(itertools.islice(rest, self.skipped), 0)
        return rest

    def line_of(self, sample: Sample, row: int) -> int:
        return self.skipped + 1 + (sample.starts[row] if sample.rows else 0)

    def choose_sample(self) -> Sample:
        options, given = self.options, self.samples[0]
        *rivals, best = layout.best_readings(self.samples)
        if self.separator:
            is_one_column = given.width == 1 and given.agreeing == len(given.rows) and not options.width
            if is_one_column and best.is_table():
                raise self.error(self.line_of(given, 0), self.separator_advice(best))
            return given
        if rivals:
            raise self.error(
                self.line_of(best, 0),
                f"both {rivals[0].separator!r} and {best.separator!r} cut the lines into even columns. "
                f"Pass field_delim={best.separator!r}, or set it to {rivals[0].separator!r} if that is the separator.",
            )
        if best.width == 1 and not options.width and any(sample.is_titled_table() for sample in self.samples):
            raise self.error(self.line_of(best, 0), f"this is no header of the columns below it.{self.title_advice()}")
        if best.width == 1 and not best.is_not_in_numbers():  # one column of numbers, with commas in them
            return Sample(best.lines, True, ";", options)
        return best

    def separator_advice(self, sample: Sample) -> str:
        return f"the fields are separated by {sample.separator!r}: pass field_delim={sample.separator!r}."

    def title_advice(self) -> str:
        for sample in self.samples:
            if count := sample.title_rows():
                line = self.line_of(sample, count)
                return f" If the table starts on line {line}, below a title, pass skip_rows={line - 1}."
        return ""

    @functools.cached_property
    def numeric(self) -> list[int]:
        """The columns that hold numbers, by their defaults or by the first rows."""
        return layout.number_columns(self.sample.rows[1:], self.options.kinds)

    def read_columns(self) -> tuple[str, ...]:
        options, (top, *below) = self.options, self.sample.rows
        if options.header is None:
            self.check_first_row(top, below)
        named = [name or f"column_{i}" for i, name in enumerate(self.header or [""] * self.sample.width)]
        columns = options.names or tuple(named)
        if len(set(columns)) != len(columns):
            advice = self.title_advice() or " To name the columns anew, pass column_names and header=True."
            raise self.error(self.top_line, f"the header {named} repeats a name.{advice}")
        if options.defaults and len(options.defaults) != len(columns):
            problem = f"there are the {len(columns)} column(s) {list(columns)}, but {len(options.defaults)} defaults."
            raise self.error(self.top_line, f"{problem} column_defaults needs one for each.{self.layout_advice()}")
        if self.header and options.names:
            self.refuse_other_order(top, options.names, self.top_line)
            if not has_width(top, len(columns)):
                raise self.wrong_width(top, columns, self.top_line)
        return columns

    def check_first_row(self, top: list[str], below: list[list[str]]) -> None:
        names = self.options.names
        if not names and layout.looks_like_data(top, below, self.numeric):
            raise self.error(
                self.top_line,
                f"{top!r:.100} looks like data, not like a header. Pass header=False or column_names; "
                "or, if it does name the columns, set header to True.",
            )
        self.refuse_other_order(top, names, self.top_line)
        is_whole_row = has_width(top, len(names))
        if names and is_whole_row and (key_of(top) == key_of(names) or layout.looks_like_header(top, below, "")):
            raise self.error(
                self.top_line,
                f"{top!r:.100} looks like a header, but column_names makes it a row. Pass header=True; "
                "or, if it is data, set header to False.",
            )

    def refuse_other_order(self, fields: list[str], names: Sequence[str], line: int) -> None:
        if key_of(fields) != key_of(names) and sorted(key_of(fields)) == sorted(key_of(names)):
            raise self.error(line, f"this header, {fields}, has the columns {list(names)} in another order.")

    def fields_of(self, lines: Iterable[str]) -> Iterator[list[str]]:
        return self.options.reader(lines, self.separator, strict=True, skipinitialspace=self.is_spaced)

    def split(self, record: str) -> list[str]:
        if '"' not in record and not self.is_spaced:
            return record.rstrip("\r\n").split(self.separator)
        # Reading it as a file gives every line break inside a value the same form.
        return next(self.fields_of(io.StringIO(record, newline=None)))

    def records(self) -> Iterator[Record]:
        """The rows of data: the records without the header, its repetitions and the blank ones."""
        lines, width = Lines(self), len(self.columns)
        body = self.body(lines)
        start, line = lines.offset, lines.number + 1
        header_line = self.top_line if self.header else 0
        suspect = {"", "\x1a", "sep=", *key_of(self.header or self.columns)}  # how the other records can start
        gaps: list[Record] = []
        unproven = TRUSTED_AFTER if self.options.quoting is None and width > 1 else 0
        try:
            for fields in self.fields_of(body):
                span = start, lines.offset, line
                if unproven and lines.number > line:
                    self.refuse_swallowed_rows(fields, line, lines.number)
                    unproven -= 1
                start, line = lines.offset, lines.number + 1
                if span[2] <= header_line:
                    continue
                if len(fields) != width or fields[0].strip().casefold() in suspect:
                    if not fields and width == 1 and self.keeps_empty_rows:  # unless only blank lines follow
                        gaps.append(([""], span))
                    if not self.is_row(fields, span[2], span[2] == lines.last_marked):
                        continue
                if gaps:
                    yield from gaps
                    gaps = []
                yield fields, span
        except csv.Error as error:
            raise self.unpaired_quotes(line, error) from None

    @functools.cached_property
    def keeps_empty_rows(self) -> bool:
        """Whether a row of empty cells is a row of missing values, and not a spreadsheet's padding."""
        numeric = [i for i, kind in enumerate(self.options.kinds) if kind != "U"]
        return bool(numeric) and all(map(self.options.takes_missing, numeric))

    def is_row(self, fields: list[str], line: int, is_marked: bool) -> bool:
        width, names = len(self.columns), self.header or self.options.names
        if not used_width(fields):
            return len(fields) == width and (self.keeps_empty_rows or fields == [""])  # [""] was written as ""
        if DECLARATION.fullmatch(self.separator.join(fields)):
            return False
        # A single word, or numbers, can equal the header by chance.
        is_one_word = width == 1 and self.options.kinds in ("", "U")
        if (is_marked or not (is_one_word or all(map(is_number, names)))) and self.options.header is not False:
            self.refuse_other_order(fields, names, line)
            if key_of(fields) == key_of(names):
                return False
        if not has_width(fields, width) or (len(fields) > width and self.may_cut_a_number(fields)):
            raise self.wrong_width(fields, self.columns, line)
        return True

    def may_cut_a_number(self, fields: list[str]) -> bool:
        """Whether the empty field too many may be the last column's, pushed out by a decimal comma."""
        kinds, rows = self.options.kinds, self.sample.rows
        if self.separator != "," or "f" not in kinds or (kinds[-1] != "U" and not self.options.takes_missing(-1)):
            return False
        is_padding = len(fields) == len(rows[0]) or (len(rows) > 2 and all(len(row) == len(fields) for row in rows[1:]))
        pairs = (f"{fields[i]},{fields[i + 1]}" for i, kind in enumerate(kinds) if kind == "f")
        return not is_padding and any(re.fullmatch(r"\s*[-+]?\d+,\d+", pair) for pair in pairs)

    def wrong_width(self, fields: list[str], columns: Sequence[str], line: int) -> DataError:
        problem = f"found {len(fields)} field(s) for the {len(columns)} column(s) {list(columns)}."
        advice = self.layout_advice()
        if not advice and len(fields) > len(columns):
            advice = f" A value that holds {self.separator!r}, such as a number with a decimal comma, needs quotes."
            if len(columns) == 1 and self.separator == ",":
                advice += " Or, as there is one column, pass field_delim=';'."
        return self.error(line, problem + advice)

    def layout_advice(self) -> str:
        better = [sample for sample in self.samples if sample.is_table() and sample.has_declared_types()]
        if better and self.sample not in better:
            return f" It seems that {self.separator_advice(better[-1])}"
        return self.title_advice()

    def refuse_swallowed_rows(self, fields: list[str], first: int, last: int) -> None:
        """Two stray quotes make one value of the rows between them, and the result is valid CSV."""
        separator, width = self.separator, len(self.columns)
        quoted = "".join(field for field in fields if "\n" in field or "\r" in field)
        is_prose = separator != "\t" and not self.is_spaced and is_always_spaced(separator, quoted)
        if is_prose or '"' in quoted:  # a writer doubled that one
            return
        rows = [line.split(separator) for line in LINE_END.split(separator.join(fields)) if line.strip()]
        are_rows = [len(row) == width and layout.could_be_row(row, self.numeric) for row in rows]
        if len(rows) > 1 and are_rows[0] and are_rows[-1] and 2 * sum(are_rows) > len(rows):
            raise self.error(
                first,
                f"a quote here and one on line {last} join lines that look like rows of their own. If the quotes are "
                f"part of the text, {NO_QUOTING}; if they enclose one value, set quoting to csv.QUOTE_MINIMAL.",
            )

    def unpaired_quotes(self, line: int, error: csv.Error) -> DataError:
        text = next(itertools.islice(Lines(self), line - 1, None))
        advice = self.layout_advice() or ' A quote inside a quoted value is written twice, as "".'
        if text.count(self.separator) == len(self.columns) - 1 and '\\"' not in text and not self.has_quoted_header:
            advice = f" If the quotes in this file are all part of the text, {NO_QUOTING}."
        return self.error(line, f"the quotes do not pair up ({error}).{advice}")

    def refuse_total(self, fields: list[str], line: int) -> None:
        """The last row must not be a spreadsheet's sum of the others."""
        if self.options.skip_footer is not None or not has_numbers(fields):
            return
        if not any(TOTAL.fullmatch(field.strip()) for field in fields):
            return
        columns = [i for i, field in enumerate(fields) if is_number(field)]
        sums, exact = dict.fromkeys(columns, 0.0), self.options.notation.exact
        for row, _ in self.records():
            for i in columns:
                sums[i] += float(exact(row[i], False) or 0)
        totals = {i: float(exact(fields[i], False) or 0) for i in columns}
        if any(total and math.isclose(sums[i], 2 * total, rel_tol=1e-4) for i, total in totals.items()):
            raise self.error(
                line, "the last row is the sum of the others. Pass skip_footer=1; or, to keep it, set skip_footer to 0."
            )
