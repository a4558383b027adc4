"""Checking what is to be recorded, and taking a copy of it."""

import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

from sporo import Tensor
from sporo._core.extension import peek
from sporo_insight._events.items import Array, Item, Kind

KINDS: tuple[Kind, ...] = ("scalar", "histogram", "image", "tensor")


def check_summary(call: str, kind: str, name: Any, shape: tuple[int, ...], dtype: Any) -> None:
    if not isinstance(name, str) or not name:
        raise (ValueError if name == "" else TypeError)(f"{call}: the name must be a non-empty string, not {name!r}.")
    if "complex" in str(dtype).lower():
        raise TypeError(f"{call}: {name!r} is complex; record its real and imaginary parts.")
    if kind == "scalar" and any(size != 1 for size in shape):
        raise ValueError(f"{call}: the scalar {name!r} must be one number, but has shape {shape}.")
    if kind == "image" and (len(shape) != 4 or shape[1] not in (1, 3, 4) or 0 in shape):
        raise ValueError(f"{call}: the image {name!r} must have shape (N, C, H, W) with C of 1, 3 or 4, not {shape}.")


def copied(value: Any) -> Array:
    """A copy that training cannot change, in a type that NumPy itself has."""
    array = peek(value) if isinstance(value, Tensor) else np.asarray(value)
    if array.dtype.kind == "V" and not array.dtype.names:  # bfloat16
        return array.astype(np.float32)
    return array.astype(array.dtype.newbyteorder("="))


def item_of(call: str, kind: Kind, name: str, value: Any) -> Item:
    array = copied(value)
    if array.dtype.kind not in "biufc":
        raise TypeError(f"{call}: {name!r} must be a Tensor, an array or a number, not {type(value).__name__}.")
    check_summary(call, kind, name, array.shape, array.dtype)
    return Item(kind, name, float(array.item()) if kind == "scalar" else array)


def user_values(call: str, given: Any) -> dict[str, Any]:
    if not isinstance(given, Mapping):
        raise TypeError(f"{call}: custom_lineage_data must be a dict, not {type(given).__name__}.")
    for name, value in given.items():
        if not isinstance(name, str) or not isinstance(value, str | numbers.Real | np.bool_):
            raise TypeError(f"{call}: custom_lineage_data maps names to strings and numbers, not {name!r}: {value!r}.")
    return {name: value.item() if isinstance(value, np.generic) else value for name, value in given.items()}
