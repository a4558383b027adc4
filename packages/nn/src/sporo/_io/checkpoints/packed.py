"""Quantized weights in a checkpoint. Each is three entries: its words, its scales, and a text that describes them."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any

from sporo._core.extension import QUANTIZABLE, Packing, Quantized, as_dtype, box, numpy_type, packed_form, read
from sporo._io.files import FormatError
from sporo.common import Parameter, Tensor

VERSION = 2  # of the format, for a file that has such a weight
_PART = re.compile(r":(words|scales|packing)\Z")


def whole_name(key: str) -> str:
    """The name of the weight that an entry is a part of. Any other entry's is its own."""
    return _PART.sub("", key)


def in_parts(values: Mapping[str, Any]) -> tuple[dict[str, Any], int]:
    """The entries to write, and the first version of the format that can hold them."""
    if not any(map(packed_form, values.values())):
        return dict(values), 1
    entries = {}
    for name, value in values.items():
        if not isinstance(name, str) or whole_name(name) != name:
            raise ValueError(f"save_checkpoint: beside quantized weights, a value cannot be named {name!r}.")
        if (form := packed_form(value)) is None:
            entries[name] = value
        else:
            facts = form.packing._asdict() | {"transposed": form.is_transposed, "dtype": numpy_type(value.dtype).name}
            entries |= {
                f"{name}:words": form.words,
                f"{name}:scales": form.scales,
                f"{name}:packing": json.dumps(facts),
            }
    return entries, VERSION


def joined(entries: Mapping[str, Any]) -> dict[str, Any]:
    """The reverse of `in_parts`, from loaded Parameters and strings."""
    wholes = {whole_name(key) for key in entries if whole_name(key) != key}
    names = dict.fromkeys(map(whole_name, entries))
    return {name: _weight(name, entries) if name in wholes else entries[name] for name in names}


def _weight(name: str, entries: Mapping[str, Any]) -> Parameter:
    try:
        facts, parts = (
            json.loads(entries[f"{name}:packing"]),
            [entries[f"{name}:{each}"] for each in ("words", "scales")],
        )
        packing, dtype = Packing(*[facts[field] for field in Packing._fields]), as_dtype(facts["dtype"])
        is_sound = all(type(size) is int and size >= 0 for size in packing) and type(facts["transposed"]) is bool
        if is_sound and packing.bits in (4, 8) and dtype in QUANTIZABLE and all(isinstance(x, Tensor) for x in parts):
            words, scales = (box(read(each)) for each in parts)
            return Parameter(Quantized(packing, words, scales, facts["transposed"]).tensor(dtype), name, False)
    except (KeyError, TypeError, ValueError, OverflowError, RecursionError):
        pass
    raise FormatError(f"the parts of the quantized weight '{name}' are missing or do not fit together")
