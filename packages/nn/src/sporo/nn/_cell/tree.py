"""What a Cell holds: Parameters, buffers and sub-cells, and their names."""

from __future__ import annotations

import itertools
from collections import OrderedDict
from collections.abc import Callable, Iterator, MutableMapping, ValuesView
from typing import TYPE_CHECKING, Any, Self, cast

from sporo._core.extension import UNNAMED, check, in_place_of, missing_name, packed_form
from sporo.common import Parameter, ParameterTuple, Tensor

if TYPE_CHECKING:
    from sporo.nn._cell.cell import Cell

_NOT_PROVIDED = {
    "cast_inputs", "get_func_graph_proto", "offload", "register_parameter_forward_hook", "register_saved_tensors_hooks",
    "run_construct", "set_boost", "set_broadcast_flag", "set_data_parallel", "update_cell_type",
}  # fmt: skip
_NAMES = "_names_from_cell"  # on each Parameter that a cell has held: its id, its name there and its short name
_UNHELD = (None, None, None)


class CellTree:
    """Members live in the instance's `__dict__`, where reading them is quick. The tables here list them in order."""

    _children: dict[str, Cell]
    _own: dict[str, dict[str, Parameter]]  # by attribute, then by name: a ParameterTuple brings several
    _buffer_names: dict[str, bool]  # whether each is saved
    _prefix: str  # what its Parameters' names start with
    _short_prefix: str  # what they start with in MindSpore, which leaves out the path of a cell that is changed later
    _auto_prefix: bool
    _only_holds = False  # whether it is a container that cannot be called
    _label_prefix = ""  # of such a one: its own label, which goes before those of its items

    def __new__(cls, /, *args: Any, **kwargs: Any) -> Self:
        self = super().__new__(cls)
        vars(self).update(_children={}, _own={}, _buffer_names={}, _prefix="", _short_prefix="", _auto_prefix=True)
        return self

    def __setattr__(self, name: str, value: Any) -> None:
        attributes = self.__dict__
        if isinstance(value, Parameter | ParameterTuple | CellTree):
            if attributes.get(name) is not value:
                self._register(name, value)
        elif isinstance(attributes.get(name), Parameter) and value is not None:
            if not isinstance(value, Tensor | int | float):
                raise TypeError(
                    f"{type(self).__name__}: {name} is a Parameter, so it takes a Tensor, a number or None, "
                    f"not {type(value).__name__}."
                )
            attributes[name].set_data(value)
            return
        else:
            self._forget(name)
            if isinstance(value, list | tuple):
                _name_items(name, value)
        object.__setattr__(self, name, value)

    def __delattr__(self, name: str) -> None:
        object.__delattr__(self, name)
        self._forget(name)
        self._buffer_names.pop(name, None)

    def __getattr__(self, name: str) -> Any:
        if name in _NOT_PROVIDED:
            raise missing_name("Cell", name, dir(type(self)))
        if (advice := in_place_of("Cell", name)) and not hasattr(type(self), name):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}.{advice}", name=None)
        return object.__getattribute__(self, name)  # Python's own error, or the one that a property raised

    def _register(self, name: str, value: Any) -> None:
        if isinstance(value, CellTree):
            self._own.pop(name, None)
            self._children[name] = cast("Cell", value)
            if self._auto_prefix:
                self._adopt(name, cast("Cell", value))
            return
        self._children.pop(name, None)
        if isinstance(value, ParameterTuple):
            _name_items(name, value)
            self._own[name] = by_name(name, value, [each.name for each in value])
        else:
            value.name = name if value.name == UNNAMED else value.name
            self._own[name] = {name: value}
        for key, parameter in self._own[name].items():
            if vars(parameter).get(_NAMES, _UNHELD)[0] != id(parameter):  # a tied one keeps its name, unlike a clone
                is_nested = self._prefix and self._auto_prefix
                _rename(parameter, self._prefix + key if is_nested else parameter.name, short_name(parameter))

    def _forget(self, name: str) -> None:
        self._children.pop(name, None)
        self._own.pop(name, None)

    def _adopt(self, name: str, child: Cell, short_prefix: str = "") -> None:
        self._label(name, child)
        child.update_parameters_name(f"{short_prefix}{name}.")
        if short_prefix != self._prefix:
            child._move_to(f"{self._prefix}{name}.")

    def _label(self, name: str, child: Cell) -> None:
        """Name the child's nodes in a graph. A list of cells is never called, so its items carry its name too."""
        child._compiled.name = self._label_prefix + name
        if child._only_holds and child._auto_prefix:
            vars(child)["_label_prefix"] = f"{child._compiled.name}/"
            for inner, item in child._children.items():
                child._label(inner, item)

    def _move_to(self, prefix: str) -> None:
        """Give the Parameters their whole paths, and keep their present names as the short ones."""
        for path, cell in self.cells_and_names():
            vars(cell)["_prefix"] = f"{prefix}{path}." if path else prefix
        for path, parameter in self.parameters_and_names():
            _rename(parameter, prefix + path, short_name(parameter))

    def _check_new_name(self, call: str, name: str, dots: bool = False) -> None:
        check.text("the name", name)
        if not name or ("." in name and not dots):
            raise KeyError(f"{call}: the name must not be empty or hold a dot, but is {name!r}.")
        is_member = any(name in table for table in (self._children, self._own, self._buffer_names))
        if not is_member and getattr(self, name, None) is not None:
            raise KeyError(f"{call}: {type(self).__name__} already has an attribute {name!r}.")

    def insert_child_to_cell(self, child_name: str, child_cell: Cell | None) -> None:
        """Add a sub-cell as the attribute `child_name`, or replace the one of that name. The name cannot hold a dot.

        >>> net = nn.Cell()
        >>> net.insert_child_to_cell("head", nn.Dense(2, 1))
        >>> net.head.weight.name
        'head.weight'
        """
        self._check_new_name("insert_child_to_cell", child_name)
        if not isinstance(child_cell, CellTree | None):
            raise TypeError(f"insert_child_to_cell: the child must be a Cell, not {type(child_cell).__name__}.")
        vars(self)[child_name] = child_cell
        if child_cell is None:
            self._forget(child_name)
        else:
            self._children[child_name] = child_cell
            self._label(child_name, child_cell)
            if self._auto_prefix:
                child_cell._move_to(f"{self._prefix}{child_name}.")

    def insert_param_to_cell(
        self, param_name: str, param: Parameter | None, check_name_contain_dot: bool = True
    ) -> None:
        """Add a Parameter as the attribute `param_name`, which can hold a dot only with `check_name_contain_dot=False`.

        >>> net = nn.Cell()
        >>> net.insert_param_to_cell("scale", Parameter(Tensor(2.0)))
        >>> list(net.parameters_dict())
        ['scale']
        """
        self._check_new_name("insert_param_to_cell", param_name, dots=not check_name_contain_dot)
        check.instance("param", param, Parameter | None)
        setattr(self, param_name, param)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Add a tensor as the attribute `name`, for state that belongs to the cell but is not trained, such as a mask.

        If it is `persistent`, it goes into state dicts and checkpoints.

        >>> net = nn.Cell()
        >>> net.register_buffer("mask", Tensor([1.0, 0.0]))
        >>> list(net.state_dict()), net.trainable_params()
        (['mask'], [])
        """
        self._check_new_name("register_buffer", name)
        check.instance(name, tensor, Tensor | None)
        self._forget(name)
        self._buffer_names[name], vars(self)[name] = persistent, tensor

    def cells(self) -> ValuesView[Cell]:
        """Return the cells directly below this one, in order. `cells_and_names` goes deeper.

        >>> list(nn.SequentialCell(nn.ReLU(), nn.Tanh()).cells())
        [ReLU(), Tanh()]
        """
        return self.name_cells().values()

    def name_cells(self) -> OrderedDict[str, Cell]:
        """Return the cells directly below this one by name, in order. One with two names is listed under the first.

        >>> dict(nn.SequentialCell(nn.ReLU(), nn.Tanh()).name_cells())
        {'0': ReLU(), '1': Tanh()}
        """
        first = {id(child): name for name, child in reversed(self._children.items())}
        return OrderedDict((name, child) for name, child in self._children.items() if first[id(child)] == name)

    def cells_and_names(self, cells: set[Any] | None = None, name_prefix: str = "") -> Iterator[tuple[str, Cell]]:
        """Yield (path, cell) for this cell and then for every cell below it, at any depth, and for each only once.

        This cell's own path is `name_prefix`. The cells in the set `cells` are passed over, with what is below them,
        and each cell that is yielded is added to that set.

        >>> net = nn.SequentialCell(nn.ReLU(), nn.SequentialCell(nn.Tanh()))
        >>> [path for path, cell in net.cells_and_names()]
        ['', '0', '1', '1.0']
        """
        seen = set() if cells is None else cells
        if self not in seen:
            seen.add(self)
            yield name_prefix, cast("Cell", self)
            for name, child in list(self._children.items()):
                yield from child.cells_and_names(seen, _joined(name_prefix, name))

    def _walk(self, prefix: str = "", recurse: bool = True) -> Iterator[tuple[str, Cell]]:
        return self.cells_and_names(None, prefix) if recurse else iter([(prefix, cast("Cell", self))])

    def apply(self, fn: Callable[[Cell], Any]) -> Self:
        """Call `fn` with every cell below this one and last with this one, as to set first values. Returns the cell.

        >>> def clear_bias(cell):
        ...     if isinstance(cell, nn.Dense) and cell.bias is not None:
        ...         cell.bias.set_data(ops.zeros_like(cell.bias))
        >>> nn.SequentialCell(nn.Dense(3, 2), nn.ReLU()).apply(clear_bias)[0].bias.tolist()
        [0.0, 0.0]
        """
        for child in self.cells():
            child.apply(fn)
        fn(cast("Cell", self))
        return self

    def _own_parameters(self) -> list[tuple[str, Parameter]]:
        return [pair for group in self._own.values() for pair in group.items()]

    def parameters_and_names(self, name_prefix: str = "", expand: bool = True) -> Iterator[tuple[str, Parameter]]:
        """Yield (path, Parameter) for the cell's own Parameters and then, with `expand`, for those of its sub-cells.

        A path is made of attribute names, after `name_prefix`. A Parameter that layers share is yielded once.

        >>> [(path, each.shape) for path, each in nn.SequentialCell(nn.Dense(3, 2)).parameters_and_names()]
        [('0.weight', (2, 3)), ('0.bias', (2,))]
        """
        seen = set()
        for path, cell in self._walk(name_prefix, expand):
            for name, parameter in cell._own_parameters():
                if id(parameter) not in seen:
                    seen.add(id(parameter))
                    yield _joined(path, name), parameter

    def get_parameters(self, expand: bool = True) -> Iterator[Parameter]:
        """Yield each Parameter once, whether it is trained or not. `expand=False` leaves out those of the sub-cells.

        >>> sum(parameter.size for parameter in nn.Dense(3, 2).get_parameters())
        8
        """
        return (parameter for _, parameter in self.parameters_and_names(expand=expand))

    def trainable_params(self, recurse: bool = True) -> list[Parameter]:
        """List the Parameters whose `requires_grad` is True, as an optimizer takes them.

        `recurse=False` leaves out those of the sub-cells.

        >>> net = nn.Dense(3, 2)
        >>> net.weight.requires_grad = False
        >>> [parameter.name for parameter in net.trainable_params()]
        ['bias']
        """
        return [parameter for parameter in self.get_parameters(recurse) if parameter.requires_grad]

    def untrainable_params(self, recurse: bool = True) -> list[Parameter]:
        """List the Parameters whose `requires_grad` is False, such as frozen weights and running statistics.

        `recurse=False` leaves out those of the sub-cells.

        >>> [parameter.name for parameter in nn.SequentialCell(nn.BatchNorm2d(3)).untrainable_params()]
        ['0.moving_mean', '0.moving_variance']
        """
        return [parameter for parameter in self.get_parameters(recurse) if not parameter.requires_grad]

    def parameters_dict(self, recurse: bool = True) -> OrderedDict[str, Parameter]:
        """Return an ordered dict from the `name` of each Parameter to the Parameter, whether it is trained or not.

        `recurse=False` leaves out those of the sub-cells.

        >>> nn.SequentialCell(nn.Dense(3, 2)).parameters_dict()["0.weight"].shape
        (2, 3)
        """
        return OrderedDict((parameter.name, parameter) for parameter in self.get_parameters(recurse))

    def parameters_broadcast_dict(self, recurse: bool = True) -> OrderedDict[str, Parameter] | None:
        """The Parameters that every process holds a copy of, or None if there is none."""
        named = self.parameters_dict(recurse).items()
        return OrderedDict((name, each) for name, each in named if not each.layerwise_parallel) or None

    def update_parameters_name(self, prefix: str = "", recurse: bool = True) -> None:
        """Rename each Parameter to `prefix` followed by its attribute path. `recurse=False` leaves the sub-cells alone.

        Use it to tell apart the Parameters of two networks that share one optimizer or one checkpoint.

        >>> net = nn.Dense(3, 2)
        >>> net.update_parameters_name("critic.")
        >>> list(net.parameters_dict())
        ['critic.weight', 'critic.bias']
        """
        check.text("prefix", prefix)
        for path, cell in self._walk(recurse=recurse):
            vars(cell)["_prefix"] = vars(cell)["_short_prefix"] = f"{prefix}{path}." if path else prefix
        for path, parameter in self.parameters_and_names(expand=recurse):
            _rename(parameter, prefix + path, prefix + path)

    @property
    def param_prefix(self) -> str:
        """The path that its Parameters' names start with."""
        return self._prefix.removesuffix(".")

    def update_cell_prefix(self) -> None:
        """Make the `param_prefix` of each cell below this one its path from here."""
        for path, cell in itertools.islice(self.cells_and_names(), 1, None):
            vars(cell)["_prefix"] = vars(cell)["_short_prefix"] = f"{path}."

    def init_parameters_data(self, auto_parallel_mode: bool = False) -> dict[Parameter, Parameter]:
        """Give every Parameter its first values now. Otherwise each initializer waits for the first use.

        Returns a dict that maps each Parameter to itself. `auto_parallel_mode` has no effect.

        >>> net = nn.Dense(3, 2)
        >>> net.weight.has_init  # whether an initializer is still waiting
        True
        >>> len(net.init_parameters_data()), net.weight.has_init
        (2, False)
        """
        return {each: each if packed_form(each) else each.init_data() for each in self.get_parameters()}

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """The buffers with their paths."""
        seen = set()
        for path, cell in self._walk(prefix, recurse):
            for name in cell._buffer_names:
                tensor = getattr(cell, name)
                if tensor is not None and not (remove_duplicate and id(tensor) in seen):
                    seen.add(id(tensor))
                    yield _joined(path, name), tensor

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        """The tensors given to `register_buffer`."""
        return (tensor for _, tensor in self.named_buffers(recurse=recurse))

    def get_sub_cell(self, target: str) -> Cell:
        """The cell at a dotted path."""
        cell = cast("Cell", self)
        for name in target.split(".") if target else ():
            if name not in cell._children:
                raise AttributeError(f"get_sub_cell: {type(cell).__name__} has no sub-cell {name!r}.")
            cell = cell._children[name]
        return cell

    def get_buffer(self, target: str) -> Tensor:
        """The buffer at a dotted path."""
        path, _, name = target.rpartition(".")
        cell = self.get_sub_cell(path)
        if name not in cell._buffer_names:
            raise AttributeError(f"get_buffer: {type(cell).__name__} has no buffer {name!r}.")
        return cast(Tensor, getattr(cell, name))

    # Model code reads and edits these two private tables of MindSpore's, most often to swap a layer.
    @property
    def _cells(self) -> Members:
        return Members(self, self._children)

    @property
    def _params(self) -> Members:
        return Members(self, dict(self._own_parameters()))

    def extend_repr(self) -> str:
        """Return the text that goes between the brackets when the cell is printed. Override it to show your settings.

        >>> class Shift(nn.Cell):
        ...     amount = 2
        ...     def extend_repr(self):
        ...         return f"amount={self.amount}"
        >>> Shift()
        Shift(amount=2)
        """
        return ""

    def __repr__(self) -> str:
        settings = self.extend_repr()
        if not self._children and "\n" not in settings:
            return f"{type(self).__name__}({settings})"
        lines = settings.splitlines()
        for name, child in self._children.items():
            lines += f"({name}): {child!r}".splitlines()
        return "\n  ".join([f"{type(self).__name__}(", *lines]) + "\n)"


class Members(MutableMapping[str, Any]):
    """A table of a cell's members, through which a write reaches the cell."""

    def __init__(self, cell: CellTree, table: dict[str, Any]) -> None:
        self.cell, self.table = cell, table

    def __getitem__(self, name: str) -> Any:
        return self.table[name]

    def __setitem__(self, name: str, value: Any) -> None:
        setattr(self.cell, name, value)

    def __delitem__(self, name: str) -> None:
        delattr(self.cell, name)

    def __iter__(self) -> Iterator[str]:
        return iter(list(self.table))

    def __len__(self) -> int:
        return len(self.table)


def _joined(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def _rename(parameter: Parameter, name: str, short: str) -> None:
    parameter.name, vars(parameter)[_NAMES] = name, (id(parameter), name, short)


def short_name(parameter: Parameter) -> str:
    """Its name in files of MindSpore and sporo-nn 0.1, which differs if it joined a cell that was in a network."""
    _, given, short = vars(parameter).get(_NAMES, _UNHELD)
    return short if parameter.name == given else parameter.name


def _name_items(attribute: str, items: Any) -> None:
    if items and isinstance(items[0], Parameter):
        for index, item in enumerate(items):
            if isinstance(item, Parameter) and item.name == UNNAMED:
                item.name = f"{attribute}${index}"


def by_name(attribute: str, parameters: ParameterTuple, names: list[str]) -> dict[str, Parameter]:
    """The members of a tuple. Where a name is taken, the position stands in."""
    named: dict[str, Parameter] = {}
    for index, (name, parameter) in enumerate(zip(names, parameters, strict=True)):
        if named.setdefault(name, parameter) is not parameter:
            named[f"{attribute}${index}"] = parameter
    return named
