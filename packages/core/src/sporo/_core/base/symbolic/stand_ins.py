"""Built-in functions that would pin an open size or guard on it, and what takes their place while one is traced."""

from __future__ import annotations

import builtins
import contextlib
import functools
import json
import math
import operator
import threading
import types
from collections.abc import Callable, Iterator
from typing import Any

from sporo._core.base.symbolic.numbers import Real, Symbolic, SymbolicInt, Symbols, larger, plain, smaller, usually

_len, _sqrt, _print, _lock = len, math.sqrt, print, threading.Lock()
_traced: list[Symbols] = []


def _length(items: Any, /) -> Any:
    """`len` turns whatever `__len__` gives into an int."""
    method = getattr(type(items), "__len__", None)
    if type(method) is not types.FunctionType:
        return _len(items)
    found = method(items)
    return found if type(found) in (int, SymbolicInt) else _len(items)


def _extreme(usual: Callable[..., Any], of_two: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    def extreme(*items: Any, **options: Any) -> Any:
        if options or not items:
            return usual(*items, **options)
        listed = list(items[0]) if _len(items) == 1 else items
        kinds = set(map(type, listed))
        is_open = SymbolicInt in kinds and kinds <= {int, SymbolicInt}
        return functools.reduce(of_two, listed) if is_open else usual(listed)

    return extreme


def _root(x: Any, /) -> Any:
    if isinstance(x, Symbolic) and x._symbols.is_open and usually(operator.ge, x, 0):
        return x._symbols.number(Real(operator.pow, x._expression, 0.5))
    return _sqrt(x)


def _printed(*items: Any, **options: Any) -> None:
    """Text that is only printed decides nothing."""
    before = [(symbols, dict(symbols.pinned)) for symbols in _traced]
    _print(*items, **options)
    for symbols, pinned in before:
        symbols.pinned = pinned


def _for_json(encoder: json.JSONEncoder, o: Any) -> Any:
    """The encoder is written in C, and asks this for whatever is no real number."""
    return plain(o) if isinstance(o, Symbolic) else _replaced[json.JSONEncoder, "default"](encoder, o)


_STAND_INS: dict[tuple[Any, str], Any] = {
    (json.JSONEncoder, "default"): _for_json,
    (builtins, "len"): _length,
    (builtins, "max"): _extreme(max, larger),
    (builtins, "min"): _extreme(min, smaller),
    (builtins, "print"): _printed,
    (math, "sqrt"): _root,
}
_replaced: dict[tuple[Any, str], Any] = {}


@contextlib.contextmanager
def opening(symbols: Symbols) -> Iterator[None]:
    """For the time of a trace, if it has open sizes. Other threads see the stand-ins too, and get the usual results."""
    if not symbols.facts.ranges:
        yield
        return
    with _lock:
        if not _traced:
            _replaced.update({place: getattr(*place) for place in _STAND_INS})
            _put(_STAND_INS)
        _traced.append(symbols)
        Symbols.with_sizes += 1
    symbols.is_open = True
    try:
        yield
    finally:
        symbols.is_open = False
        with _lock:
            Symbols.with_sizes -= 1
            _traced.remove(symbols)
            if not _traced:
                _put(_replaced)


def _put(functions: dict[tuple[Any, str], Any]) -> None:
    for (module, name), function in functions.items():
        setattr(module, name, function)
