"""Whether saved values fit the tensors that they are for. Both ways of loading ask before they copy anything."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from sporo import Type
from sporo._core.extension import in_passing, numpy_type, packed_form, peek
from sporo.common import Tensor

_NAMES_SHOWN = 5
_ROUNDING = 2**-7  # twice what rounding to bfloat16, the coarsest type, can change


def some(names: Sequence[str]) -> str:
    """The first few names, for a message."""
    more = f" and {len(names) - _NAMES_SHOWN} more" * (len(names) > _NAMES_SHOWN)
    return ", ".join(map(str, names[:_NAMES_SHOWN])) + more or "nothing"


def lost_in_conversion(name: str, source: Tensor, dtype: Type) -> str | None:
    """Say what `dtype` cannot hold, if anything. A float may be rounded; any other value must stay as it is."""
    if source.dtype is dtype or np.can_cast(numpy_type(source.dtype), numpy_type(dtype)):
        return None
    values = peek(source).reshape(-1)
    with np.errstate(all="ignore"):
        if values.dtype.kind == "c":
            if not dtype.is_complex and values.imag.any():
                return f"{name} holds complex numbers, which {dtype} cannot hold"
            values = np.concatenate([values.real, values.imag])
        if values.dtype.kind in "iub" or not (dtype.is_floating_point or dtype.is_complex):
            lost = values[values.astype(numpy_type(dtype)) != values]
        else:  # small elements may vanish beside the largest, which must survive
            largest = np.abs(values[np.isfinite(values)]).max(initial=0, keepdims=True).astype(np.float64)
            rounded = largest.astype(numpy_type(dtype)).real.astype(np.float64)
            lost = largest[np.abs(rounded - largest) > largest * _ROUNDING]
    return f"{name} holds a value of size {abs(float(lost[0])):g}, which {dtype} cannot hold" if lost.size else None


def lost_in_loading(name: str, source: Tensor, target: Tensor) -> str | None:
    """Say what the target cannot hold, if anything."""
    source = in_passing(source)
    if packed_form(target) and not packed_form(source) and not np.isfinite(peek(source)).all():
        return f"{name} holds an infinity or a NaN, which a quantized weight cannot hold"
    return lost_in_conversion(name, source, target.dtype)


def disagreements(targets: Mapping[str, Tensor], sources: Mapping[str, Tensor]) -> list[str]:
    """Say which keys of one tied tensor bring different values."""
    first_keys: dict[int, str] = {}
    problems = []
    for key, target in targets.items():
        first = first_keys.setdefault(id(target), key)
        if sources[first] is not sources[key]:
            one, other = (peek(in_passing(sources[each]).astype(target.dtype)).reshape(-1) for each in (first, key))
            if not np.array_equal(one, other, equal_nan=True):
                problems.append(
                    f"{first} and {key} are one tied tensor, but their values differ; leave one of them out"
                )
    return problems
