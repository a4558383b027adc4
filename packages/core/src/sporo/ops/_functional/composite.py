"""The functional tools that older MindSpore code uses in place of Python's own."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from sporo._core.tensor.box import Box
from sporo._core.tensor.dtypes import Type
from sporo.ops._functional.primitive import Primitive
from sporo.ops._sparse.tensors import COOTensor, CSRTensor, RowTensor

__all__ = [
    "HyperMap", "Map", "MultitypeFuncGraph", "Partial", "add_flags", "constexpr", "hyper_add", "partial", "tail",
    "zip_operation",
]  # fmt: skip

Function = Callable[..., Any]
_KINDS: dict[str, Callable[[Any], bool]] = {
    "Tensor": lambda value: isinstance(value, Box),
    "Number": lambda value: isinstance(value, int | float | complex),
    "Int": lambda value: isinstance(value, int) and not isinstance(value, bool),
    "Float": lambda value: isinstance(value, float),
    "Bool": lambda value: isinstance(value, bool),
    "String": lambda value: isinstance(value, str),
    "Tuple": lambda value: isinstance(value, tuple),
    "List": lambda value: isinstance(value, list),
    "Dictionary": lambda value: isinstance(value, dict),
    "Slice": lambda value: isinstance(value, slice),
    "None": lambda value: value is None,
    "TypeType": lambda value: isinstance(value, Type),
    "Function": callable,
    "RowTensor": lambda value: isinstance(value, RowTensor),
    "COOTensor": lambda value: isinstance(value, COOTensor),
    "CSRTensor": lambda value: isinstance(value, CSRTensor),
    "MapTensor": lambda value: False,  # programs register overloads for these gradients, which never arise here
}


def partial(*args: Any) -> Function:
    """The function `args[0]`, with the remaining `args` fixed as its first arguments.

    >>> ops.partial(ops.sub, 10)(Tensor([1, 2])).tolist()
    [9, 8]
    """
    return functools.partial(args[0], *args[1:])


class Partial(Primitive):
    __call__ = staticmethod(partial)


def constexpr(
    fn: Function | None = None,
    get_instance: bool = True,
    name: str | None = None,
    reuse_result: bool = True,
    check: bool = True,
) -> Any:
    """Mark a function that computes with constants. Compiled code can call any Python function, so it stays as it is.

    With `get_instance=False`, the result must be called once to get the function, as in MindSpore. The other arguments
    are for MindSpore's compiler, and have no effect here.

    >>> @ops.constexpr
    ... def doubled(shape):
    ...     return tuple(2 * size for size in shape)
    >>> ms.jit(lambda x: ops.ones(doubled(x.shape)))(ops.zeros((1, 2))).shape
    (2, 4)
    """
    if fn is None:
        return functools.partial(constexpr, get_instance=get_instance)
    return fn if get_instance else lambda: fn


class Map:
    """Apply a function to the items of tuples or lists of one length, and give a tuple of the results.

    The function goes to the constructor or comes first in the call: `Map(f)(xs, ys)` or `Map()(f, xs, ys)`. With
    `reverse`, the last items are computed first, but the results keep their order.

    >>> [total.item() for total in ops.Map(ops.add)((Tensor(1), Tensor(2)), (10, 20))]
    [11, 22]
    """

    def __init__(self, ops: Function | None = None, reverse: bool = False) -> None:
        self.ops, self.reverse = ops, reverse

    def __call__(self, *args: Any) -> Any:
        function, sequences = (args[0], args[1:]) if self.ops is None else (self.ops, args)
        return self._over(function, sequences)

    def _over(self, function: Function, sequences: tuple[Any, ...]) -> Any:
        lengths = [len(each) if isinstance(each, tuple | list) else type(each).__name__ for each in sequences]
        if len(set(lengths)) != 1 or not isinstance(lengths[0], int):
            raise ValueError(f"{type(self).__name__}: needs tuples or lists of one length, but got {lengths}.")
        step = -1 if self.reverse else 1
        return tuple([self._on(function, items) for items in list(zip(*sequences, strict=True))[::step]][::step])

    def _on(self, function: Function, items: tuple[Any, ...]) -> Any:
        return function(*items)


class HyperMap(Map):
    """Like `Map`, but it goes down into nested tuples, lists and dicts, and applies the function to their leaves.

    The result is nested in the same way, with tuples in place of lists.

    >>> ops.HyperMap()(lambda x, y: x * y, (1, [2, 3]), (10, [20, 30]))
    (10, (40, 90))
    """

    def __call__(self, *args: Any) -> Any:
        return self._on(args[0], args[1:]) if self.ops is None else self._on(self.ops, args)

    def _on(self, function: Function, items: tuple[Any, ...]) -> Any:
        if isinstance(items[0], dict):
            return {key: self._on(function, tuple([each[key] for each in items])) for key in items[0]}
        return self._over(function, items) if isinstance(items[0], tuple | list) else function(*items)


def hyper_add(x: Any, y: Any) -> Any:
    """The sums of the leaves of two nested sequences."""
    return HyperMap()(lambda a, b: a + b, x, y)


class MultitypeFuncGraph:
    """A function with overloads, which `register` adds and the kinds of the arguments choose among.

    >>> double = ops.MultitypeFuncGraph("double")
    >>> _ = double.register("Number")(lambda x: 2 * x)
    >>> ops.HyperMap()(double, (1, (2, 3)))
    (2, (4, 6))
    """

    def __init__(self, name: str, read_value: bool = False) -> None:
        self.name = name
        self.entries: list[tuple[tuple[str, ...], Function]] = []

    def register(self, *type_names: str) -> Callable[[Function], Function]:
        """A decorator for the overload that takes these kinds, such as "Tensor", "Number", "Bool" or "Function"."""
        for kind in type_names:
            if kind not in _KINDS:
                raise TypeError(f"{self.name}.register: {kind!r} is not one of {', '.join(_KINDS)}.")

        def add(function: Function) -> Function:
            self.entries.append((type_names, function))
            return function

        return add

    def __call__(self, *args: Any) -> Any:
        fitting = [
            (kinds.count("Number"), position)  # "Bool" and "Int" come before the wider "Number"
            for position, (kinds, _) in enumerate(self.entries)
            if len(kinds) == len(args) and all(_KINDS[kind](arg) for kind, arg in zip(kinds, args, strict=True))
        ]
        if fitting or len(self.entries) == 1:  # as in MindSpore, a lone overload takes anything
            return self.entries[min(fitting, default=(0, 0))[1]][1](*args)
        given, known = [type(arg).__name__ for arg in args], [kinds for kinds, _ in self.entries]
        raise TypeError(f"{self.name}: no overload takes {given}; there are overloads for {known}.")


def tail(sequence: Sequence[Any]) -> Sequence[Any]:
    """All items but the first."""
    return sequence[1:]


def zip_operation(*sequences: Iterable[Any]) -> tuple[tuple[Any, ...], ...]:
    """`zip`, as a tuple."""
    return tuple(zip(*sequences, strict=False))


def add_flags(fn: Callable[..., Any] | None = None, **flags: Any) -> Any:
    """A decorator that gives a function flags for MindSpore's compiler. A trace needs none, so it stays as it is."""
    return add_flags if fn is None else fn
