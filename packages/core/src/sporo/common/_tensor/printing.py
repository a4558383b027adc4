"""MindSpore's `repr` of a tensor."""

from __future__ import annotations

from typing import Any

from sporo._core.tensor import dtypes
from sporo._core.tensor.dtypes import Kind, Type
from sporo._core.tensor.value import Array

EDGE = 3  # entries shown at each end of a long axis
LONG_VECTOR = 1024
ENTRIES_IN_A_LINE = 24


def describe(shape: tuple[int, ...], dtype: Type, array: Array | None) -> str:
    text = "" if array is None or not array.size else _values(array, dtype)
    separator = "\n" if len(shape) > 1 else " "
    return f"Tensor(shape={list(shape)}, dtype={dtype}, value={separator}{text})"


def _entry(value: Any, dtype: Type, is_alone: bool) -> str:
    kind = dtypes.kind_of(dtype)
    if kind is Kind.COMPLEX:
        return f"{value.real:g}{value.imag:+g}j"
    if kind is Kind.FLOAT:
        is_short = is_alone or dtype is dtypes.bfloat16
        return f"{float(value):g}" if is_short else f"{float(value): .{4 if dtype is dtypes.float16 else 8}e}"
    if kind is Kind.STRING:
        return repr(value.item())
    return f"{value!s:>5}" if kind is Kind.BOOL and not is_alone else str(value)


def _values(array: Array, dtype: Type) -> str:
    if not array.ndim:
        return _entry(array[()], dtype, is_alone=True)
    limit = LONG_VECTOR if array.ndim == 1 else 2 * EDGE
    is_cut = [size > limit for size in array.shape]
    for axis in range(array.ndim):
        if is_cut[axis]:
            array = array.take([*range(EDGE), *range(-EDGE, 0)], axis)
    entries = [_entry(value, dtype, is_alone=False) for value in array.flat]
    width = max(map(len, entries))
    padded = iter([entry.rjust(width) for entry in entries])

    def block(axis: int) -> str:
        is_last = axis == array.ndim - 1
        parts = [next(padded) if is_last else block(axis + 1) for _ in range(array.shape[axis])]
        indent = "\n" + " " * (axis + 1)
        separator, gap = (", ", " ... ") if is_last else (f",{indent}", f",{indent}...{indent}")
        if is_cut[axis]:
            return f"[{separator.join(parts[:EDGE])}{gap}{separator.join(parts[EDGE:])}]"
        count = ENTRIES_IN_A_LINE if is_last else len(parts)
        lines = [separator.join(parts[start : start + count]) for start in range(0, len(parts), count)]
        return f"[{f'{separator}{indent}'.join(lines)}]"

    return block(0)
