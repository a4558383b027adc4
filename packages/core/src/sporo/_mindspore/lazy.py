"""What makes a module public: its `__all__`, and names that are imported on first use."""

import contextlib
import pkgutil
import sys
from collections.abc import Callable, Iterator
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from sporo._mindspore.finders import is_found, is_private, private_name
from sporo._mindspore.missing import missing_name
from sporo._mindspore.tables import LAZY_NAMES, PACKAGES


def publish(module_name: str) -> None:
    """Give a module its `__getattr__` and `__dir__`, and an `__all__` of the names so far unless it has one.

    A type checker must not see these: it takes a `__getattr__` to mean that every misspelt name exists.
    """
    namespace = vars(sys.modules[module_name])
    namespace.setdefault("__all__", [name for name, value in namespace.items() if _is_public(name, value)])
    namespace.update(__getattr__=_lazy_names(module_name), __dir__=lambda: _listing(module_name))


def _is_public(name: str, value: Any) -> bool:
    return not name.startswith("_") and not (isinstance(value, ModuleType) and "._" in value.__name__)


def _listing(module_name: str) -> list[str]:
    """It imports nothing, and leaves out the names of packages that are missing."""
    namespace = vars(sys.modules[module_name])
    missing = tuple([name for modules in PACKAGES.values() if not is_found(modules[0]) for name in modules])
    lazy = [name for name, home in LAZY_NAMES.get(module_name, {}).items() if not home.startswith(missing)]
    return sorted({*namespace, *lazy, *[each.name for each in pkgutil.iter_modules(namespace.get("__path__", []))]})


@contextlib.contextmanager
def unprofiled() -> Iterator[None]:
    """Switch off a profile hook that is written in Python, as that of a trace is."""
    hook = sys.getprofile()
    if not callable(hook):
        yield
        return
    sys.setprofile(None)
    try:
        yield
    finally:
        sys.setprofile(hook)


def _lazy_names(module_name: str) -> Callable[[str], Any]:
    """Make the `__getattr__` of a module. It serves submodules and the module's rows of `LAZY_NAMES`."""
    homes = LAZY_NAMES.get(module_name, {})

    def __getattr__(name: str) -> Any:
        if is_private(module_name, name):
            with unprofiled():
                return private_name(module_name, name)
        if name.startswith("_"):  # tools probe for these all the time
            raise AttributeError(f"module {module_name!r} has no attribute {name!r}")
        namespace = vars(sys.modules[module_name])
        with unprofiled():  # to a trace, an import would look like an effect of the user's function
            if name in homes and find_spec(homes[name]):
                home = import_module(homes[name])
                if hasattr(home, name):
                    return namespace.setdefault(name, getattr(home, name))
            if "__path__" in namespace and name.isidentifier() and find_spec(f"{module_name}.{name}"):
                return import_module(f"{module_name}.{name}")
            error = missing_name(module_name, name, [*namespace.get("__all__", namespace), *homes])
        if sys._getframe(1).f_code.co_name == "_handle_fromlist":
            # `from module import name` would replace an AttributeError's text with its own.
            raise ImportError(str(error), name=module_name)
        raise error

    return __getattr__
