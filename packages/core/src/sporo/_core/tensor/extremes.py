"""The result of `x.max(1)`, which MindSpore's programs read in two ways."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NamedTuple


class _Pair(NamedTuple):
    values: Any
    indices: Any


class Extremes(_Pair):
    """The pair (values, indices). Where it is used as a tensor, it stands for the values.

    MindSpore gives the pair in PyNative and only the values in a graph, and programs rely on each.
    """

    __slots__ = ()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # NumPy and copy must see a tuple
            raise AttributeError(name)
        return getattr(self.values, name)

    __hash__ = tuple.__hash__

    def __bool__(self) -> bool:
        return bool(self.values)


def _on_values(function: Callable[..., Any], name: str, is_reflected: bool = False) -> None:
    def method(self: Extremes, *others: Any) -> Any:
        if others and type(others[0]) is tuple:  # as in `x.max(1) + (label,)`
            operands: tuple[Any, ...] = tuple(self), *others
        else:
            operands = tuple(each.values if type(each) is Extremes else each for each in (self, *others))
        return function(*(operands[::-1] if is_reflected else operands))

    setattr(Extremes, f"__{name}__", method)


for _name in "add sub mul truediv floordiv mod pow matmul and or xor".split():  # noqa: SIM905
    _on_values(getattr(operator, f"__{_name}__"), _name)
    _on_values(getattr(operator, f"__{_name}__"), f"r{_name}", is_reflected=True)
for _name in "lt le gt ge eq ne neg abs invert".split():  # noqa: SIM905
    _on_values(getattr(operator, _name), _name)
_on_values(float, "float")
_on_values(int, "int")
