"""What a function's code can name, read from its bytecode."""

from __future__ import annotations

import dis
import functools
import itertools
import re
import types
from typing import NamedTuple

_GLOBAL_USES = ("LOAD_GLOBAL", "LOAD_NAME", "STORE_GLOBAL", "DELETE_GLOBAL")
_LISTS_ATTRIBUTES = {"vars", "__dict__", "asdict", "astuple"}
_CATCHES = {"CHECK_EXC_MATCH", "CHECK_EG_MATCH", "suppress"}
_BUILDS_TEXT = {"str", "format", "join", "FORMAT_VALUE", "FORMAT_SIMPLE"}


class Names(NamedTuple):
    attributes: tuple[str, ...]
    globals: tuple[str, ...]
    imports: tuple[str, ...]  # relative ones with their dots
    names_anything: bool  # it lists an object's attributes, or computes the name of one
    catches_errors: bool


def attribute_names(code: types.CodeType) -> tuple[str, ...]:
    """Texts count too, for `getattr` and `format`."""
    texts = [text for text in code.co_consts if isinstance(text, str)]
    return (*code.co_names, *filter(str.isidentifier, texts), *[name for text in texts for name in fields_in(text)])


def fields_in(text: str) -> list[str]:
    """The attributes that a template such as "{0.scale}" may read."""
    return re.findall(r"\.(\w+)", text) if "{" in text else []


@functools.lru_cache(maxsize=4096)
def names_in(code: types.CodeType) -> Names:
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    attributes, words = attribute_names(code), {*code.co_names, *[step.opname for step in steps]}
    found = attributes if "globals" in words else [step.argval for step in steps if step.opname in _GLOBAL_USES]
    # The import's level is loaded two steps before it.
    imports = [
        "." * steps[at - 2].argval + step.argval for at, step in enumerate(steps) if step.opname == "IMPORT_NAME"
    ]
    has_pattern = any(isinstance(text, str) and "%" in text for text in code.co_consts)
    computes_name = "getattr" in words and (has_pattern or not words.isdisjoint(_BUILDS_TEXT))
    names_anything = computes_name or not words.isdisjoint(_LISTS_ATTRIBUTES)
    has_bare_except = ("PUSH_EXC_INFO", "POP_TOP") in itertools.pairwise(step.opname for step in steps)
    catches_errors = has_bare_except or not words.isdisjoint(_CATCHES)
    return Names(attributes, tuple(dict.fromkeys(found)), tuple(imports), names_anything, catches_errors)
