"""Cells that hold other cells."""

from __future__ import annotations

import itertools
import operator
from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from typing import Any, Self

from sporo.nn._cell import Cell

__all__ = ["CellDict", "CellList", "SequentialCell"]


class Container(Cell):
    _prefix_when_empty = ""

    @property
    def _only_holds(self) -> bool:  # type: ignore[override]
        return type(self).construct is Cell.construct

    @property
    def _prefix_that_mindspore_drops(self) -> str:
        """MindSpore leaves a container's path out of its names if it is assigned while empty and filled later."""
        return self._prefix if self._prefix == self._prefix_when_empty else ""

    def _adopt(self, name: str, child: Cell, short_prefix: str = "") -> None:
        super()._adopt(name, child, self._short_prefix)  # MindSpore's containers do pass their path on

    def _put(self, name: str, cell: Cell) -> None:
        if not isinstance(cell, Cell):
            raise TypeError(f"{type(self).__name__}: every item must be a Cell, not {type(cell).__name__}.")
        self._check_new_name(type(self).__name__, name)
        if not self._children:
            self._prefix_when_empty = self._prefix
        setattr(self, name, cell)

    def __len__(self) -> int:
        return len(self._children)

    def __bool__(self) -> bool:
        return bool(self._children)


class _Sequence(Container):
    _last_append = (0, "")  # the length after it, and the name that it gave

    def __iter__(self) -> Iterator[Cell]:
        return iter(list(self._children.values()))

    def _name_at(self, index: int) -> str:
        names, count, index = self._children, len(self._children), operator.index(index)
        if not -count <= index < count:
            raise IndexError(f"{type(self).__name__}: index {index} is outside [{-count}, {count}).")
        before, after = index % count, ~index % count
        return next(
            itertools.islice(names, before, None) if before < after else itertools.islice(reversed(names), after, None)
        )

    def __getitem__(self, index: int | slice) -> Any:
        if not isinstance(index, slice):
            return self._children[self._name_at(index)]
        part = SequentialCell() if isinstance(self, SequentialCell) else CellList()
        for position, (name, cell) in enumerate(list(self._children.items())[index]):
            # Looking at a part must not rename the Parameters of the whole.
            name = name if isinstance(self, SequentialCell) else str(position)
            part._children[name] = vars(part)[name] = cell
        part.training = self.training
        return part

    def __setitem__(self, index: int, cell: Cell) -> None:
        self._put(self._name_at(index), cell)

    def __delitem__(self, index: int | slice) -> None:
        if index in (-1, len(self) - 1) and self._name_at(-1) == str(len(self) - 1):  # which renumbers no other
            delattr(self, self._name_at(-1))
            return
        items = list(self._children.items())
        del items[index]
        self._renumber(items)

    def _renumber(self, items: list[tuple[str, Cell]]) -> None:
        old = list(self._children.items())
        new = [(str(position) if name.isdigit() else name, cell) for position, (name, cell) in enumerate(items)]
        same = sum(1 for _ in itertools.takewhile(bool, map(operator.eq, old, new)))
        for name, _ in old[same:]:
            delattr(self, name)
        for name, cell in new[same:]:
            self._put(name, cell)

    def append(self, cell: Cell) -> Self:
        """Add a cell at the end."""
        last = next(reversed(self._children), "")
        # The name that the last append gave is the highest, if nothing has changed since.
        names = [last] if self._last_append == (len(self), last) else self._children
        name = str(max([len(self), *[int(name) + 1 for name in names if name.isdigit()]]))
        self._put(name, cell)
        self._last_append = len(self), name
        return self

    def extend(self, cells: Iterable[Cell]) -> Self:
        """Add cells at the end."""
        for cell in list(cells):
            self.append(cell)
        return self

    def insert(self, index: int, cell: Cell) -> None:
        """Add a cell before the one at `index`."""
        if self.append(cell)._name_at(-1) == str(len(self) - 1) and index >= len(self) - 1:
            return
        items = list(self._children.items())
        items.insert(index, items.pop())
        self._renumber(items)


class SequentialCell(_Sequence):
    """Cells that run one after another. Give them as arguments, as a list, or as a dict that names them.

    >>> net = nn.SequentialCell(nn.Dense(2, 4), nn.ReLU(), nn.Dense(4, 1))
    >>> net(ops.ones((3, 2))).shape
    (3, 1)
    """

    def __init__(self, *args: Any) -> None:
        super().__init__()
        cells = args[0] if len(args) == 1 and not isinstance(args[0], Cell) else args
        if isinstance(cells, Mapping):
            for name, cell in cells.items():
                self._put(name, cell)
        else:
            self.extend(cells if isinstance(cells, Iterable) else [cells])

    @property
    def cell_list(self) -> list[Cell]:
        """The cells, in order."""
        return list(self)

    @cell_list.setter
    def cell_list(self, cells: Iterable[Cell]) -> None:
        cells = list(cells)
        # Code that swaps layers ends with `cell_list = list(cells())`, which lists a repeated cell only once.
        if list(map(id, cells)) not in (list(map(id, self)), list(map(id, self.cells()))):
            names = list(self._children)
            self._renumber([(names[at] if at < len(names) else str(at), cell) for at, cell in enumerate(cells)])

    def construct(self, input_data: Any) -> Any:
        for cell in self._children.values():
            input_data = cell(input_data)
        return input_data


class CellList(_Sequence):
    """A list of cells that belong to the network, so that they are trained and saved. Those in a plain list are not.

    Give the cells as one list. It can be indexed, sliced, looped over and extended, but not called: for that, use
    `SequentialCell`. Each cell's position goes before the names of its Parameters, unless `auto_prefix` is False.

    >>> layers = nn.CellList([nn.Dense(2, 3)]).append(nn.ReLU())
    >>> len(layers), list(layers.parameters_dict())
    (2, ['0.weight', '0.bias'])
    """

    def __init__(self, *args: Iterable[Cell], auto_prefix: bool = True) -> None:
        super().__init__(auto_prefix)
        if len(args) > 1 or (args and not isinstance(args[0], Iterable | None)):
            raise TypeError("CellList: give the cells as one list.")
        self.extend(args[0] or () if args else ())

    def __iadd__(self, cells: Iterable[Cell]) -> Self:
        return self.extend(cells)

    @property
    def _mapped_members(self) -> list[Cell]:
        """What `vmap` calls, one for each entry."""
        return list(self)


class CellDict(Container):
    """A dict of cells that belong to the network, so that they are trained and saved. Those in a plain dict are not.

    Give a mapping, or a list of (name, cell) pairs. A name is a str without a dot, and cannot be that of an attribute
    such as "keys". It goes before the names of its cell's Parameters, unless `auto_prefix` is False.

    >>> heads = nn.CellDict({"age": nn.Dense(4, 1), "kind": nn.Dense(4, 3)})
    >>> heads["kind"](ops.ones((2, 4))).shape, heads["kind"].weight.name
    ((2, 3), 'kind.weight')
    """

    def __init__(self, *args: Any, auto_prefix: bool = True) -> None:
        super().__init__(auto_prefix)
        if len(args) > 1:
            raise TypeError("CellDict: give the cells as one dict or one list of pairs.")
        self.update(args[0] if args else {})

    def __getitem__(self, key: str) -> Cell:
        return self._children[key]

    def __setitem__(self, key: str, cell: Cell) -> None:
        self._put(key, cell)

    def __delitem__(self, key: str) -> None:
        self.pop(key)

    def __iter__(self) -> Iterator[str]:
        return iter(self._children)

    def __contains__(self, key: str) -> bool:
        return key in self._children

    def keys(self) -> KeysView[str]:
        """The names."""
        return self._children.keys()

    def values(self) -> ValuesView[Cell]:
        """The cells."""
        return self._children.values()

    def items(self) -> ItemsView[str, Cell]:
        """The (name, cell) pairs."""
        return self._children.items()

    def pop(self, key: str) -> Cell:
        """Remove a cell and return it."""
        cell = self[key]
        delattr(self, key)
        return cell

    def clear(self) -> None:
        """Remove every cell."""
        for key in list(self):
            delattr(self, key)

    def update(self, cells: Any) -> None:
        """Add or replace cells, from a mapping or from (name, cell) pairs."""
        for key, cell in dict(cells).items():
            self[key] = cell
