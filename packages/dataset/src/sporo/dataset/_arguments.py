"""The arguments that only datasets have: columns, folders, types and hints."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from sporo._core.extension import check

PathLike = str | os.PathLike[str]
Paths = PathLike | Sequence[PathLike]
Names = str | Sequence[str]


class DataError(RuntimeError, ValueError):
    """Bad data, or a failure while processing it. MindSpore programs catch this as a RuntimeError."""


def names(call: str, name: str, value: Any) -> tuple[str, ...]:
    """One column name or several, all different."""
    found = (value,) if isinstance(value, str) else value
    if not isinstance(found, list | tuple) or not all(isinstance(item, str) for item in found):
        raise TypeError(f"{call}: {name} must be a column name or a list of them, not {value!r}.")
    if not found or len(set(found)) != len(found):
        raise ValueError(f"{call}: {name} must be one or more different column names, not {list(found)}.")
    return tuple(found)


def positions(call: str, wanted: Any, columns: Sequence[str]) -> list[int]:
    """Where each wanted column is."""
    wanted = names(call, "the columns", wanted)
    for name in wanted:
        if name not in columns:
            raise DataError(f"{call}: there is no column {name!r}; the columns are {list(columns)}.")
    return [columns.index(name) for name in wanted]


def dtype(call: str, value: Any) -> np.dtype[Any]:
    """A sporo or NumPy type, as a NumPy one."""
    import sporo

    if isinstance(value, sporo.Type):
        return np.dtype(str if value == sporo.string else sporo.dtype_to_nptype(value))
    try:
        if value is not None and np.dtype(value).kind != "O":
            return np.dtype(value)
    except TypeError:
        pass
    raise TypeError(f"{call}: {value!r} is not a data type; pass one such as sporo.float32 or numpy.float32.")


def folder(call: str, value: PathLike) -> str:
    if not os.path.isdir(path := os.fspath(value)):
        raise ValueError(f"{call}: the folder {path} does not exist or is not a folder.")
    return path


def paths(call: str, value: Any) -> list[str]:
    found = [os.fspath(path) for path in (value if isinstance(value, list | tuple) else [value])]
    if not found:
        raise ValueError(f"{call}: the list of files is empty.")
    return found


def hints(call: str, options: dict[str, Any]) -> None:
    """Check the keywords that only tune MindSpore's engine, and refuse any other."""
    for name, value in options.items():
        if name in ("cache", "callbacks", "offload", "schema"):
            if value:
                raise NotImplementedError(f"{call}: {name} is not supported; leave it out.")
        elif name == "prefetch_size":
            check.optional_integer(name, value)
        elif name != "max_rowsize":
            raise TypeError(f"{call}: unexpected keyword argument {name!r}.")
