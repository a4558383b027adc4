"""What the sources of nested records share: which fields become columns, and what stands for a null."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from .. import _arguments as arguments
from .._arguments import DataError

Field = tuple[str, ...]  # the keys that lead to a value through nested records; lists on the way take no key
UNEVEN = "its inner lists differ in length, so they make no array. Leave it out of columns_list"


def choose_fields(call: str, fields: Iterable[Field], wanted: arguments.Names | None) -> dict[str, Field]:
    """Each column's field. A column's name is its keys with dots between, and a record's name stands for all in it."""
    fields = list(fields)
    if wanted is None:
        chosen = fields
    else:
        chosen = []
        for name in arguments.names(call, "columns_list", wanted):
            inside = [each for each in fields if any(".".join(each[: i + 1]) == name for i in range(len(each)))]
            if not inside:
                raise DataError(f"{call}: there is no column {name!r}; the columns are {list(map('.'.join, fields))}.")
            chosen += inside
    return dict(zip(arguments.names(call, "the columns", list(map(".".join, chosen))), chosen, strict=True))


def fills_for(call: str, given: Mapping[str, Any] | None, types: Mapping[str, np.dtype[Any] | None]) -> dict[str, Any]:
    """The checked `fill_values`. A column's type is None if it holds nothing but nulls."""
    for name, value in (given or {}).items():
        arguments.positions(call, name, list(types))
        kind, dtype = np.array(value).dtype.kind, types[name]
        if np.ndim(value) or kind not in "biufUS" or not (dtype is None or fits(value, kind, dtype)):
            raise ValueError(f"{call}: fill_values has {value!r} for column {name!r}, which holds {dtype}.")
    return dict(given or {})


def fits(value: Any, kind: str, dtype: np.dtype[Any]) -> bool:
    if dtype.kind in "iu":
        return kind in "iu" and np.iinfo(dtype).min <= value <= np.iinfo(dtype).max
    return kind in ("iuf" if dtype.kind == "f" else dtype.kind)


def null_problem(name: str) -> str:
    return f"it has a null or no value. Pass fill_values={{{name!r}: ...}}, or leave it out of columns_list"
