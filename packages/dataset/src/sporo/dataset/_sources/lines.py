"""Text files, and an index of byte ranges that reads their records in any order."""

from __future__ import annotations

import array
import codecs
import contextlib
import io
import re
from collections.abc import Iterator, Sequence
from typing import Generic, TextIO, TypeVar

import numpy as np

from .._arguments import DataError
from .._engine.block import Block, Row
from .._engine.plan import Place
from .._engine.reading import Table
from .files import version_of

Span = tuple[int, int, int]  # a record's first byte, its end and its line number
MARK = "\ufeff"
LINE_END = re.compile(r"\r\n?|\n")
BYTE_ORDER_MARKS = {  # UTF-32's begin with UTF-16's, so they come first
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
COMMON_ENCODINGS = "'cp1252' (Western Windows), 'gb18030' (Chinese) or whichever it is"
NUL = "there is a NUL character here, which is no part of text. Remove it."
PACKED = (b"PK\x03\x04", b"\x1f\x8b", b"\xd0\xcf\x11\xe0")


class TextFile:
    """A file in the encoding of its byte order mark, or else in `encoding`, or else in UTF-8."""

    def __init__(self, path: str, encoding: str | None = None) -> None:
        self.path, self.version = path, version_of(path)
        with open(path, "rb") as file:
            self.head = file.read(4)
        mark = next((mark for mark in BYTE_ORDER_MARKS if self.head.startswith(mark)), b"")
        named = codecs.lookup(encoding or "utf-8").name.removesuffix("-sig")
        self.start, self.encoding = len(mark), BYTE_ORDER_MARKS.get(mark, named)

    @contextlib.contextmanager
    def opened(self) -> Iterator[TextIO]:
        with open(self.path, "rb") as raw, io.TextIOWrapper(raw, self.encoding, newline="") as file:
            raw.seek(self.start)
            try:
                yield file
            except UnicodeError as error:
                unread = len(error.object) - error.start if isinstance(error, UnicodeDecodeError) else None
                line = 1 if unread is None else self.line_at(raw.tell() - unread)
                problem = f"this is not {self.encoding.upper()} text. {self.remedy(COMMON_ENCODINGS)}"
                raise self.not_text(line, problem) from None

    def line_at(self, offset: int) -> int:
        with open(self.path, "rb") as file:
            return 1 + len(LINE_END.findall(file.read(offset).decode(self.encoding)))

    def error(self, line: int, problem: str) -> DataError:
        return DataError(f"{self.path}, line {line}: {problem}")

    def not_text(self, line: int, problem: str) -> DataError:
        """The error for a file that did not decode, with a better cause if its first bytes show one."""
        if self.head.startswith(PACKED):
            return DataError(f"{self.path} is gzipped, a ZIP archive or a workbook. Unpack it, or export it as text.")
        if order := {b"x\0x\0": "le", b"\0x\0x": "be"}.get(re.sub(rb"[^\0]", b"x", self.head)):
            remedy = self.remedy(repr(f"utf-16-{order}"))
            return self.error(1, f"the NUL bytes here are those of UTF-16 with no byte order mark. {remedy}")
        return self.error(line, problem)

    def remedy(self, encodings: str) -> str:
        return f"Pass encoding={encodings}."


class Lines:
    """One pass over a file's lines. It knows the number of the last one, and the byte offset after it."""

    def __init__(self, file: TextFile) -> None:
        self.file, self.number, self.offset = file, 0, file.start
        self.last_marked = 0  # where files were joined, a line starts with the byte order mark of the next

    def __iter__(self) -> Iterator[str]:
        encoding = self.file.encoding
        with self.file.opened() as file:
            for line in file:
                self.number += 1
                self.offset += len(line.encode(encoding))
                if "\0" in line:
                    raise self.file.not_text(self.number, NUL)
                if line[0] == MARK:
                    line, self.last_marked = line.lstrip(MARK), self.number
                yield line
            if self.offset != file.buffer.tell():
                raise DataError(f"{self.file.path}: its {encoding} lines cannot be read singly; save it as UTF-8.")


File = TypeVar("File", bound=TextFile)


class RecordTable(Table, Generic[File]):
    """Holds 24 bytes for each record, and reads the text when it is asked for."""

    call: str

    def __init__(self, files: Sequence[File]) -> None:
        self.files, spans, sizes = files, array.array("q"), []
        for file in files:
            before = len(spans)
            for span in self.scan(file):
                spans.extend(span)
            sizes.append((len(spans) - before) // 3)
        self.spans, self.file_sizes = np.frombuffer(spans, np.int64).reshape(-1, 3), sizes
        self.file_ends = np.cumsum(sizes)

    def scan(self, file: File) -> Iterator[Span]:
        raise NotImplementedError

    def parse(self, text: str, file: File, line: int) -> Row:
        raise NotImplementedError

    def __len__(self) -> int:
        return len(self.spans)

    def read(self, indices: Block, place: Place) -> Block:
        spans = self.spans[indices.columns[0]].tolist()
        numbers = np.searchsorted(self.file_ends, indices.columns[0], "right")
        texts: dict[int, str] = {}
        for number in np.unique(numbers):
            file = self.files[number]
            with open(file.path, "rb") as handle:
                if version_of(handle.fileno()) != file.version:
                    raise DataError(f"{file.path} has changed since the dataset was made; make it again.")
                for i in np.flatnonzero(numbers == number).tolist():
                    start, end, _ = spans[i]
                    handle.seek(start)
                    texts[i] = handle.read(end - start).decode(file.encoding).lstrip(MARK)

        def read_row(i: int, row: Row) -> Row:
            return self.parse(texts[i], self.files[numbers[i]], spans[i][2])

        return indices.map_rows(read_row, len(self.columns), self.call)
