"""Declaring the shapes of a function's inputs, of which some sizes vary."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from sporo._core.base import check
from sporo._core.graph.jit import JitFunction
from sporo._core.graph.trace import declare_open
from sporo._core.tensor.box import Box


class Symbol:
    """A size that varies within limits, for the shape of a Tensor that describes an input.

    The size is from `min` to `max`, where a `max` of 0 is no limit. It is a positive multiple of `divisor`, plus
    `remainder`. With `unique`, all the axes that are given this one object must be equal.

    >>> length = ms.Symbol(max=8, divisor=2)
    >>> double = ms.jit(lambda x: x * 2, input_signature=Tensor(shape=[length], dtype=ms.float32))
    >>> double(ops.ones(4)).shape
    (4,)
    >>> double(ops.ones(3))
    Traceback (most recent call last):
    ValueError: <lambda>: axis 0 of input 0 has size 3, but input_signature declared Symbol(max=8, divisor=2).
    """

    def __init__(self, max: int = 0, min: int = 1, divisor: int = 1, remainder: int = 0, unique: bool = False) -> None:
        self.max, self.min = check.integer("max", max, 0), check.integer("min", min, 1)
        self.divisor = check.integer("divisor", divisor, 1)
        self.remainder = check.integer("remainder", remainder, 0, self.divisor - 1)
        self.unique = check.instance("unique", unique, bool)
        if 0 < self.max < self.min:
            raise ValueError(f"Symbol: max is {max}, which is below the min of {min}.")

    def __index__(self) -> int:
        return -1

    def _admits(self, size: int) -> bool:
        if size < max(self.min, self.divisor + self.remainder) or (self.max and size > self.max):
            return False
        return size % self.divisor == self.remainder

    def __repr__(self) -> str:
        usual = vars(Symbol())
        return f"Symbol({', '.join([f'{name}={value}' for name, value in vars(self).items() if value != usual[name]])})"


def check_declared(owner: str, by: str, inputs: Iterable[tuple[Any, Any, Any]]) -> None:
    """Each input is a name or a position, its description and its value. In a trace, sizes that may vary are opened."""
    pairs = [pair for name, declared, given in inputs for pair in _tensors_in(owner, f"input {name}", declared, given)]
    for label, declared, given in pairs:
        if declared.dtype is not given.dtype or not _fits(declared.shape, given.shape):
            raise ValueError(
                f"{owner}: {label} is {given.dtype} of shape {given.shape}, "
                f"but {by} declared {declared.dtype} of shape {declared.shape}."
            )
    declare_open([(given, at) for _, declared, given in pairs for at, size in enumerate(declared.shape) if size == -1])
    firsts: dict[Symbol, int] = {}
    for label, declared, given in pairs:
        for axis, symbol in enumerate(vars(declared).get("symbolic_shape", ())):
            if not isinstance(symbol, Symbol):
                continue
            size = given.shape[axis]
            if not symbol._admits(size):
                raise ValueError(f"{owner}: axis {axis} of {label} has size {size}, but {by} declared {symbol}.")
            if symbol.unique and firsts.setdefault(symbol, size) != size:
                problem = f"but an earlier axis with the same unique Symbol has size {firsts[symbol]}"
                raise ValueError(f"{owner}: axis {axis} of {label} has size {size}, {problem}.")


def _fits(declared: tuple[int, ...], shape: tuple[int, ...]) -> bool:
    return len(declared) == len(shape) and all(a == -1 or a == b for a, b in zip(declared, shape, strict=True))


def _tensors_in(owner: str, label: str, declared: Any, given: Any) -> Iterator[tuple[str, Any, Any]]:
    if isinstance(declared, Box) and isinstance(given, Box):
        yield label, declared, given
    elif isinstance(declared, tuple | list) and isinstance(given, tuple | list):
        for at, pair in enumerate(zip(declared, given, strict=False)):
            yield from _tensors_in(owner, f"{label}[{at}]", *pair)


def with_declared_inputs(function: Callable[..., Any], by: str, declared: Mapping[Any, Any]) -> Callable[..., Any]:
    """`function`, which first checks its inputs. They are declared by name, or by their position after any `self`."""
    names = list(inspect.signature(getattr(function, "construct", function)).parameters)
    skipped = int(names[:1] == ["self"])
    names, owner = names[skipped:], getattr(function, "__name__", type(function).__name__)
    if unknown := [key for key in declared if isinstance(key, str) and key not in names]:
        raise ValueError(f"{by}: {owner} has no argument {unknown[0]!r}; it takes {', '.join(names)}.")

    @functools.wraps(function, updated=())
    def checked(*args: Any, **kwargs: Any) -> Any:
        given: dict[Any, Any] = {**dict(zip(names, args[skipped:], strict=False)), **kwargs}
        given |= {at: given.get(name) for at, name in enumerate(names)} | dict(enumerate(args[skipped:]))
        check_declared(owner, by, [(key, description, given.get(key)) for key, description in declared.items()])
        return function(*args, **kwargs)

    return checked


def enable_dynamic(**kwargs: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """A decorator that describes arguments by name, with None for each size that varies.

    The first trace then holds for all those sizes, and a call that does not fit is a ValueError. It can stand above or
    below `jit`.

    >>> @ms.jit
    ... @ms.enable_dynamic(x=Tensor(shape=[None, 2], dtype=ms.float32))
    ... def total(x):
    ...     return x.sum(0)
    >>> total(ops.ones((3, 2))).tolist()
    [3.0, 3.0]
    """

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        if isinstance(function, JitFunction):
            return JitFunction(with_declared_inputs(function.__wrapped__, "enable_dynamic", kwargs), function.name)
        return with_declared_inputs(function, "enable_dynamic", kwargs)

    return decorate
