"""Import hooks: MindSpore's deep module paths, and `mindspore` itself as another name for `sporo`."""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from sporo._mindspore.missing import missing_package
from sporo._mindspore.tables import LEGACY_PATHS, PACKAGES, PRIVATE_NAMES


class Alias:
    is_on = False  # whether this process has asked for `mindspore`


def is_private(module: str, name: str) -> bool:
    """Whether the alias is on, and gives this module a name or a submodule that sporo itself lacks."""
    is_module = name.startswith("_") and f"{module}.{name}" in PRIVATE_NAMES
    return Alias.is_on and (is_module or name in PRIVATE_NAMES.get(module, ()))


def private_name(module: str, name: str) -> Any:
    home = PRIVATE_NAMES.get(module, {}).get(name)
    return (
        getattr(import_module(f"sporo._mindspore.private.{home}"), name) if home else import_module(f"{module}.{name}")
    )


def install_legacy_paths() -> None:
    """Make the paths of `LEGACY_PATHS` importable, and explain the import of a package that is not installed."""
    if _LastResortFinder not in sys.meta_path:
        sys.meta_path.append(_LastResortFinder)


def alias_spec(name: str) -> ModuleSpec | None:
    """The spec that makes `name`, which is `mindspore` or a path below it, the very same module as sporo's."""
    target = "sporo" + name.removeprefix("mindspore")
    Alias.is_on = True
    real = find_spec(target)
    if real is None:
        return None
    spec = _spec(name, _AliasLoader(target))
    spec.origin, spec.submodule_search_locations = real.origin, real.submodule_search_locations
    return spec


class _LastResortFinder:
    """Is asked only for modules that no file provides."""

    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None = None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name in LEGACY_PATHS and find_spec(LEGACY_PATHS[name]):
            return _spec(name, _ViewLoader(LEGACY_PATHS[name]))
        if Alias.is_on and name in PRIVATE_NAMES:
            return _spec(name, _PrivateLoader(name))
        for folder, modules in PACKAGES.items():
            if name == modules[0] or (name in modules and not is_found(modules[0])):
                raise missing_package(name, folder)
        return None


def is_found(name: str) -> bool:
    try:
        return find_spec(name) is not None
    except ModuleNotFoundError:
        return False


def _spec(name: str, loader: Any) -> ModuleSpec:  # importlib.abc.Loader would slow every import of sporo
    return ModuleSpec(name, loader, is_package=True)


class _Loader:
    """Loads a module that stands for `target`."""

    def __init__(self, target: str) -> None:
        self.target = target

    def create_module(self, spec: ModuleSpec) -> None:
        return None


class _ViewLoader(_Loader):
    def exec_module(self, view: ModuleType) -> None:
        target = import_module(self.target)

        def __getattr__(name: str) -> Any:
            path = f"{view.__name__}.{name}"
            if name.startswith("__"):  # the target's __file__, for one, is not the view's
                raise AttributeError(f"module {view.__name__!r} has no attribute {name!r}")
            if is_private(view.__name__, name):
                return private_name(view.__name__, name)
            return import_module(path) if path in LEGACY_PATHS else getattr(target, name)

        public = {name: value for name, value in vars(target).items() if name in target.__all__}
        vars(view).update(public, __all__=list(public), __doc__=f"A view of `{self.target}`.", __getattr__=__getattr__)
        _protect_parent(view.__name__)


class _PrivateLoader(_Loader):
    def exec_module(self, module: ModuleType) -> None:
        vars(module).update({name: private_name(self.target, name) for name in PRIVATE_NAMES[self.target]})


class _AliasLoader(_Loader):
    def exec_module(self, placeholder: ModuleType) -> None:
        sys.modules[placeholder.__name__] = import_module(self.target)  # an import returns what it finds here
        _protect_parent(placeholder.__name__)


def _protect_parent(name: str) -> None:
    """An import ends by assigning the module to its parent. Skip that one assignment if the name is taken there."""
    parent_name, _, child = name.rpartition(".")
    parent = sys.modules.get(parent_name)
    if parent is None or vars(parent).get(child, sys.modules[name]) is sys.modules[name]:
        return

    class Protected(ModuleType):
        def __setattr__(self, attribute: str, value: Any) -> None:
            if attribute == child:
                super().__setattr__("__class__", ModuleType)
            else:
                super().__setattr__(attribute, value)

    parent.__class__ = Protected
