"""The operators that only sporo has: primitives that MindSpore lacks, stored with their fields.

A node `Sporo.NAME` takes a tuple of the fields, and then the operands. A primitive's `stored_as` gives both.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

from sporo._core.extension import (
    OPERATIONS,
    Box,
    Convert,
    Elementwise,
    Primitive,
    Window,
    as_tensor,
    assign,
    check,
    map_leaves,
    recurrent,
    spec_of,
)
from sporo.common import Tensor

PREFIX = "Sporo."
WRITE = f"{PREFIX}Write"


def _window(parts: Any) -> Window:
    window = Window(*[check.integers("a window", each, int(position < 3)) for position, each in enumerate(parts)])
    if len(set(map(len, window))) > 1 or not 1 <= len(window.kernel) <= 3:
        raise ValueError(f"{window} is no window over 1 to 3 axes.")
    return window


# How each field is read. Primitives trust their callers, so whatever a kernel relies on is checked here.
_FIELDS: dict[str, Callable[[Any], Any]] = {
    "add": bool,
    "axis": lambda value: check.integer("axis", value, minimum=0),
    "cell": lambda value: check.choice("cell", value, recurrent.GATE_COUNTS),
    "descending": bool,
    "groups": lambda value: check.integer("groups", value, minimum=1),
    "ignore_index": lambda value: None if value is None else check.integer("ignore_index", value),
    "is_inverse": bool,
    "message": str,
    "ranges": lambda spans: tuple([range(*check.integers("a range", span)) for span in spans]),
    "reverse": bool,
    "shape": check.shape,
    "size": check.shape,
    "window": _window,
}


def stored_kinds(base: type[Primitive] = Primitive) -> Iterator[type[Primitive]]:
    """Importing `sporo.ops` has defined them all."""
    for kind in base.__subclasses__():
        yield from [kind] if kind.stored_as else stored_kinds(kind)


def _applied(kind: type[Primitive], fields: Any, *operands: Any) -> Any:
    primitive = kind(*[_FIELDS[name](value) for name, value in zip(kind.stored_as[1:], fields, strict=True)])
    tensors = list(map(as_tensor, operands))
    if not primitive.suits(*map(spec_of, tensors)):
        raise ValueError(f"{primitive} does not suit the operands {list(map(spec_of, tensors))}.")
    return primitive(*tensors)


def _elementwise(primitive: Elementwise, fields: Any, *operands: Any) -> Tensor:
    count = len(primitive.derivatives) or (
        1 if primitive.operation in ("sign", "floor", "ceil", "trunc", "round") else 2
    )
    if len(operands) != count:
        raise TypeError(f"{primitive} takes {count} operands, not {len(operands)}.")
    return primitive(*map(as_tensor, operands))


def _write(result: Any, targets: Any, values: Any) -> Any:
    """Give weights their new values, after the call's result has been computed from the old ones."""
    result, values = map_leaves(lambda x: Convert(spec_of(x))(x) if isinstance(x, Box) else x, (result, values))
    for target, value in zip(targets, values, strict=True):
        assign(target, value)
    return result


OPERATORS: dict[str, Callable[..., Any]] = {
    **{PREFIX + kind.stored_as[0]: functools.partial(_applied, kind) for kind in stored_kinds()},
    **{PREFIX + name: functools.partial(_elementwise, primitive) for name, primitive in OPERATIONS.items()},
    WRITE: _write,
}
