"""Runs each row of the tests' tables once, and records the public calls that it makes."""

import contextlib
import functools
import importlib
import inspect
import re
import sys
import tomllib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

import sporo.mint.nn.functional
import sporo.numpy
from sporo import Tensor, mint, nn, ops

ROOT = Path(__file__).parents[3]
SPACES = {
    "ops": ops,
    "Tensor": Tensor,
    "nn": nn,
    "mint": mint,
    "mint.nn": mint.nn,
    "mint.nn.functional": mint.nn.functional,
    "numpy": sporo.numpy,
}
ARITHMETIC = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "xor"]
OPERATORS = [*ARITHMETIC, *(f"r{name}" for name in ARITHMETIC), "lshift", "rshift", "neg", "invert"]
OPERATORS += ["eq", "ne", "lt", "le", "gt", "ge"]


@dataclass(frozen=True)
class Call:
    """A call of a public name, with arrays in place of tensors. A call of a class makes a layer."""

    name: str  # such as "ops.sum", "Tensor.sum" or "nn.Dense"
    args: tuple
    kwargs: dict
    layer: "Call | None" = None  # what makes the layer that is called
    training: bool = False
    family: str = ""
    is_usual: bool = False  # it is how the op is most often called

    @property
    def target(self) -> Any:
        space, _, name = self.name.rpartition(".")
        return getattr(SPACES[space], name)

    @property
    def parameters(self) -> list[str]:
        """The name of each positional argument."""
        function = self.target.construct if self.layer else self.target
        names = [each.name for each in signature(function).values() if each.kind < each.KEYWORD_ONLY][
            bool(self.layer) :
        ]
        return [*names, *(names[-1:] or [""]) * len(self.args)][: len(self.args)]

    @property
    def named(self) -> dict[str, Any]:
        return dict(zip(self.parameters, self.args, strict=True)) | self.kwargs

    @property
    def arrays(self) -> list[np.ndarray]:
        return [each for each in leaves([self.args, self.kwargs]) if isinstance(each, np.ndarray)]

    def changed(self, change: Callable[[str, Any], Any]) -> "Call":
        """The call with `change(parameter, value)` for each argument, the layer's too."""
        args = tuple(map(change, self.parameters, self.args))
        kwargs = {name: change(name, value) for name, value in self.kwargs.items()}
        return replace(self, args=args, kwargs=kwargs, layer=self.layer and self.layer.changed(change))

    def __str__(self) -> str:
        parts = [*map(described, self.args), *(f"{name}={described(value)}" for name, value in self.kwargs.items())]
        return f"{self.layer or self.name}{'.set_train()' * self.training}({', '.join(parts)})"


@functools.cache
def signature(function: Callable) -> dict[str, inspect.Parameter]:
    try:
        return dict(inspect.signature(function).parameters)
    except ValueError:  # it is written in C++
        return {}


def described(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"{'' if value.dtype.kind == 'f' else value.dtype}<{'x'.join(map(str, value.shape))}>"
    if isinstance(value, tuple | list):
        return f"[{', '.join(map(described, value))}]"
    return type(value).__name__ if isinstance(value, nn.Cell) else repr(value)


def leaves(value: Any) -> list:
    if isinstance(value, dict):
        return leaves(list(value.values()))
    return [leaf for each in value for leaf in leaves(each)] if isinstance(value, tuple | list) else [value]


def mapped(function: Callable, kind: type, value: Any) -> Any:
    """`value` with `function` applied to each `kind` in it."""
    if isinstance(value, dict):
        return {name: mapped(function, kind, each) for name, each in value.items()}
    if isinstance(value, tuple | list):
        return (list if isinstance(value, list) else tuple)(mapped(function, kind, each) for each in value)
    return function(value) if isinstance(value, kind) else value


def public_names() -> dict[str, Any]:
    """Every function, method and class, by its full name."""
    methods = [*(name for name in dir(Tensor) if name[0] != "_"), *(f"__{name}__" for name in OPERATORS)]
    found = {
        f"{space}.{name}": getattr(owner, name, None)
        for space, owner in SPACES.items()
        for name in (methods if owner is Tensor else owner.__all__)
    }
    return {name: value for name, value in found.items() if callable(value)}


def plainest(name: str) -> str:
    """A function's or a layer's name in `ops` or `nn`, if it is there too."""
    space, _, last = name.rpartition(".")
    homes = [home for home in ("ops", "nn") if getattr(SPACES[home], last, None) is getattr(SPACES[space], last)]
    return f"{homes[0]}.{last}" if homes else name


class Recorder(contextlib.ExitStack):
    """While it is open, each call of a public name from outside sporo is added to `calls`."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[Call] = []
        self.makers: dict[int, tuple[Any, Call]] = {}  # by the id of a layer, which is kept alive
        for path, name, value in [(path, plainest(path), value) for path, value in public_names().items()]:
            space, _, last = path.rpartition(".")
            if not inspect.isclass(value):
                if not inspect.ismethod(value) and last not in ("asnumpy", "from_numpy", "from_dlpack"):
                    self.watch(SPACES[space], last, functools.partial(self.note_call, name))
            elif space in ("ops", "nn", "mint.nn") and "__call__" in dir(value) and value is not nn.Cell:
                self.watch(value, "__init__", functools.partial(self.note_layer, name))
                self.watch(value, "__call__", self.note_layer_call)

    def watch(self, owner: Any, name: str, note: Callable) -> None:
        original = getattr(owner, name)
        is_static = isinstance(inspect.getattr_static(owner, name), staticmethod)  # as some operators' calls are

        @functools.wraps(original)
        def watched(*args, **kwargs):
            caller = sys._getframe(1)
            if not caller.f_globals["__name__"].startswith("sporo") and caller.f_code is not watched.__code__:
                note(*args, **kwargs)
            return original(*args[is_static:], **kwargs)

        self.enter_context(mock.patch.object(owner, name, watched))

    def note_call(self, name: str, /, *args, **kwargs) -> None:
        self.calls.append(Call(name, *mapped(copied, Tensor, (args, kwargs))))

    def note_layer(self, name: str, layer: Any, /, *args, **kwargs) -> None:
        self.makers.setdefault(id(layer), (layer, Call(name, *mapped(copied, Tensor, (args, kwargs)))))

    def note_layer_call(self, layer: Any, /, *args, **kwargs) -> None:
        if id(layer) in self.makers:
            maker = self.makers[id(layer)][1]
            self.note_call(maker.name, *args, **kwargs)
            self.calls[-1] = replace(self.calls[-1], layer=maker, training=getattr(layer, "training", False))

    def calls_of(self, function: Callable[[], Any]) -> list[Call]:
        self.calls = []
        function()
        return self.calls


def copied(tensor: Tensor) -> np.ndarray:
    return tensor.asnumpy().copy()


def table_rows() -> Iterator[tuple[str, Callable[[], Any]]]:
    """The family of each `Case` in the tests of core's ops and of nn, and a function that runs it."""
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    sys.path += [str(ROOT / folder) for folder in settings["tool"]["pytest"]["ini_options"]["pythonpath"]]
    patterns = ["core/tests/ops/*", "core/tests/common", "core/tests/numpy", "nn/tests/nn/*", "nn/tests/mint"]
    for path in [path for pattern in patterns for path in sorted(ROOT.glob(f"packages/{pattern}/test_*.py"))]:
        if re.search(r"^test_\w+ = \w*table\(|each_check\(", path.read_text(encoding="utf-8"), re.MULTILINE):
            module = importlib.import_module(".".join(path.relative_to(ROOT).with_suffix("").parts))
            family = "numpy" if path.parent.name == "numpy" else path.stem.removeprefix("test_")
            cases = [getattr(value, "cases", value) for value in vars(module).values()]
            cases = {id(case): case for each in cases if isinstance(each, list) for case in each}
            yield from ((family, runner(case)) for case in cases.values() if type(case).__name__ == "Case")


def runner(case: Any) -> Callable[[], Any]:
    if not hasattr(case, "layer"):
        return functools.partial(case.results, *case.tensors())
    layer, inputs = case.layer.set_train(case.training), mapped(Tensor, np.ndarray, case.arguments(case.start()[2]))
    return functools.partial(layer, *inputs)
