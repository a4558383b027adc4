"""The weights of a network's Dense and Embedding layers, as `add_lora` and `quantize` find and choose them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

from sporo._core.extension import check
from sporo.common import Parameter
from sporo.nn._cell import Cell
from sporo.nn._cell.fitting import some
from sporo.nn._graph_cell import GraphCell

Net = TypeVar("Net", bound=Cell)
Choice = str | Sequence[str] | Callable[[str], bool] | None


class Matrix(NamedTuple):
    path: str  # of its layer
    cell: Cell
    key: str  # among the cell's own Parameters
    input_axis: int  # 1, but 0 where a file stores the transpose
    is_table: bool
    takes_adapter: bool

    @property
    def weight(self) -> Parameter:
        return self.cell._weights[self.key] if isinstance(self.cell, GraphCell) else getattr(self.cell, self.key)

    def key_beside(self, name: str) -> str:
        """The key of a new Parameter of the same layer."""
        if not isinstance(self.cell, GraphCell):
            return name
        return name if self.key == "weight" else f"{self.key.removesuffix('.weight')}.{name}"

    def put(self, key: str, parameter: Parameter | None) -> None:
        """Give the cell a Parameter, or take one away."""
        if isinstance(self.cell, GraphCell):
            self.cell._put(key, parameter)
        elif parameter is None:
            delattr(self.cell, key)
        else:
            setattr(self.cell, key, parameter)


def matrices_of(net: Cell) -> Iterator[Matrix]:
    """A tied weight comes once for each layer that holds it."""
    for path, cell in check.instance("net", net, Cell).cells_and_names():
        if isinstance(cell, GraphCell):
            yield from _imported(path, cell)
        elif key := cell._matrix_key:
            # The class that names the weight also adds the adapter's term, which another `construct` might not.
            kind: Any = next(each for each in type(cell).__mro__ if "_matrix_key" in vars(each))
            is_table = not hasattr(kind, "_is_adapted")
            if isinstance(weight := getattr(cell, key, None), Parameter) and weight.ndim == 2:
                yield Matrix(path, cell, key, 1, is_table, not is_table and type(cell).construct is kind.construct)


def _imported(path: str, cell: GraphCell) -> Iterator[Matrix]:
    for key, uses in cell._function.matrices.items():
        if len(uses.input_axes) == 1 and cell._weights[key].dtype.is_floating_point:
            # PyTorch's exporter numbers the weights that it has transposed, but names their nodes after the layer.
            node = (uses.products + uses.lookups)[0].name.rpartition("/")[0].strip("/").replace("/", ".")
            layer = key.rpartition(".")[0] or (node if "::" in key else "") or key
            is_plain = not (uses.lookups or uses.has_others)
            yield Matrix(f"{path}.{layer}".lstrip("."), cell, key, min(uses.input_axes), bool(uses.lookups), is_plain)


def chosen(argument: str, choice: Choice, matrices: list[Matrix], kind: str) -> list[Matrix]:
    """Those whose paths the choice means. It is an error if it, or one of its names, means none."""
    tests: dict[str, Callable[[str], Any]]
    if choice is None:
        tests = {"": lambda path: True}
    elif callable(choice):
        tests = {f" that {argument} accepts": choice}
    else:
        names = [choice] if isinstance(choice, str) else choice
        if not (isinstance(names, list | tuple | set) and names and all(isinstance(name, str) for name in names)):
            raise check.error(TypeError, f"{argument} must be a name, a list of names or a function, not {choice!r}.")
        tests = {f" named {name!r}": _naming(name) for name in names}
    picked: set[int] = set()
    for description, test in tests.items():
        places = {place for place, matrix in enumerate(matrices) if test(matrix.path)}
        if not places:
            others = f" It has {some([matrix.path for matrix in matrices])}." if matrices else ""
            raise check.error(ValueError, f"the network has no {kind}{description}.{others}")
        picked |= places
    return [matrices[place] for place in sorted(picked)]


def _naming(name: str) -> Callable[[str], bool]:
    return lambda path: f".{name}." in f".{path}."
