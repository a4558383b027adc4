"""Text files in any encoding, and an index of byte ranges that reads their records in any order."""

from __future__ import annotations

import array
import codecs
from collections.abc import Iterator

import numpy as np

from .._check import DataError
from .._engine.block import Block, Row
from .._engine.plan import Place
from .._engine.reading import Table

BYTE_ORDER_MARKS = {  # UTF-32's begin with UTF-16's, so they come first
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
SIGNATURES = {b"PK\x03\x04": "a ZIP archive or an Excel workbook", b"\x1f\x8b": "gzipped", b"\xd0\xcf": "a workbook"}


class TextFile:
    """Iterates over a file's lines, and knows the number of the last one and the byte offset after it."""

    def __init__(self, path: str, encoding: str | None) -> None:
        self.path, self.line = path, 0
        with open(path, "rb") as file:
            head = file.read(4096)
        for signature, kind in SIGNATURES.items():
            if head.startswith(signature) and not encoding:
                raise DataError(f"{path} is {kind}, not text. Unpack it, or export it as CSV.")
        mark = next((mark for mark in BYTE_ORDER_MARKS if head.startswith(mark)), b"")
        self.offset, self.encoding = len(mark), BYTE_ORDER_MARKS.get(mark) or unmarked_encoding(head, encoding)

    def __iter__(self) -> Iterator[str]:
        with open(self.path, encoding=self.encoding, errors="surrogateescape", newline="") as file:
            file.seek(self.offset)
            try:
                for line in file:
                    self.offset += len(line.encode(self.encoding))  # also fails on a byte that was not decoded
                    if "\0" in line:
                        raise UnicodeError
                    self.line += 1
                    yield line
            except UnicodeError:
                raise self.error(
                    self.line + 1,
                    f"this is not {self.encoding} text. Name the file's encoding, as in encoding='cp1252' "
                    "(Western Windows) or encoding='gb18030' (Chinese).",
                ) from None

    def error(self, line: int, problem: str) -> DataError:
        return DataError(f"{self.path}, line {line}: {problem}")


def unmarked_encoding(head: bytes, given: str | None) -> str:
    """Only UTF-16 can be told without a mark: its zero bytes lie at even or at odd places."""
    name = codecs.lookup(given or "utf-8").name
    even, odd = head[::2].count(0), head[1::2].count(0)
    if name == "utf-16" or (not given and max(even, odd) > 4 * min(even, odd) + len(head) // 16):
        return "utf-16-be" if even > odd else "utf-16-le"
    return {"utf-8-sig": "utf-8", "utf-32": "utf-32-le"}.get(name, name)


class RecordTable(Table):
    """Holds 24 bytes for each record, and reads the text when it is asked for."""

    call: str

    def __init__(self, files: list[TextFile]) -> None:
        self.files, spans, sizes = files, array.array("q"), []
        for file in files:
            before = len(spans)
            for span in self.scan(file):
                spans.extend(span)
            sizes.append((len(spans) - before) // 3)
        self.spans, self.file_sizes = np.frombuffer(spans, np.int64).reshape(-1, 3), sizes
        self.file_ends = np.cumsum(sizes)

    def scan(self, file: TextFile) -> Iterator[tuple[int, int, int]]:
        """The first byte, the end and the line number of each record."""
        raise NotImplementedError

    def parse(self, text: str, file: TextFile, line: int) -> Row:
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
                for i in np.flatnonzero(numbers == number).tolist():
                    start, end, line = spans[i]
                    handle.seek(start)
                    if len(data := handle.read(end - start)) != end - start:
                        raise file.error(line, "the file has become shorter since the dataset was made.")
                    texts[i] = data.decode(file.encoding, "replace")

        def read_row(i: int, row: Row) -> Row:
            return self.parse(texts[i], self.files[numbers[i]], spans[i][2])

        return indices.map_rows(read_row, len(self.columns), self.call)
