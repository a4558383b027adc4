"""Numbers as people write them in tables."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal

MISSING = frozenset(["", "na", "n/a", "#n/a", "<na>", "nan", "null", "none"])
TYPOGRAPHY = str.maketrans("\u2212\u00a0\u202f\u2009\u2019", "-   '")
NUMBER = re.compile(r"\s*[-+\u2212]?(\d[\d.,'\u2019 \u00a0\u202f\u2009]*|[.,]\d+)([eE][-+]?\d+)?\s*")
POINT_OR_THOUSANDS = re.compile(r"\s*[-+\u2212]?[1-9]\d{0,2}\.\d{3}\s*")
GROUPED = {  # by threes, or as in India
    mark: re.compile(rf"[-+]?([1-9]\d{{0,2}}([{mark}]\d{{3}})+|[1-9]\d?([{mark}]\d\d)+[{mark}]\d{{3}})")
    for mark in ",. '"
}


def is_number(cell: str) -> bool:
    """In any notation."""
    return NUMBER.fullmatch(cell) is not None


def is_missing(cell: str) -> bool:
    return cell.strip().lower() in MISSING


def shows_decimal_point(cell: str) -> bool:
    """True of 1.5 and 0.125, where the point cannot separate thousands, but not of 12.000."""
    return cell.count(".") == 1 and "," not in cell and is_number(cell) and not POINT_OR_THOUSANDS.fullmatch(cell)


@dataclass(frozen=True)
class Notation:
    decimal: str = "."
    thousands: str | None = None

    def plain(self, cell: str) -> str:
        """The cell as Python would write it. Marks in the wrong places are a ValueError."""
        text = (cell if cell.isascii() else cell.translate(TYPOGRAPHY)).strip()
        if self.thousands and self.thousands in text:
            whole, _, fraction = text.partition(self.decimal)
            if not GROUPED[self.thousands].fullmatch(whole) or self.thousands in fraction:
                raise ValueError
            text = text.replace(self.thousands, "")
        if "_" in text or (self.decimal == "," and "." in text):  # Python's float() would take these
            raise ValueError
        return text if self.decimal == "." else text.replace(",", ".")

    def exact(self, cell: str, is_whole: bool) -> Decimal | None:
        """The cell's value; None if it has none in this notation, or not a whole one where that is needed."""
        try:
            value = Decimal(self.plain(cell))
        except (ValueError, ArithmeticError):
            return None
        if not value.is_finite() or (is_whole and (value.adjusted() > 20 or value != value.to_integral_value())):
            return None
        return value


NOTATIONS = [Notation(point, mark) for mark in (None, *GROUPED) for point in ".," if point != mark]


def readings(cell: str, is_whole: bool, others: Iterable[tuple[str, bool]]) -> dict[Decimal, Notation]:
    """Each value that `cell` has in a notation that also reads the file's other numbers, with the plainest such."""
    fitting = [notation for notation in NOTATIONS if notation.exact(cell, is_whole) is not None]
    for other in others if fitting else ():
        readers = [notation for notation in NOTATIONS if notation.exact(*other) is not None]
        fitting = [notation for notation in fitting if notation in readers or not readers]
    return {value: notation for notation in reversed(fitting) if (value := notation.exact(cell, is_whole)) is not None}
