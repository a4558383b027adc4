"""A module-level `__getattr__` and `__dir__` for names that are imported on first use."""

import sys
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from sporo._mindspore.finders import is_found
from sporo._mindspore.missing import missing_name
from sporo._mindspore.tables import LAZY_NAMES, PACKAGES


def lazy_dir(module_name: str) -> Callable[[], list[str]]:
    """Make the `__dir__` of a module. It imports nothing, and leaves out the names of packages that are missing."""

    def __dir__() -> list[str]:
        missing = tuple([name for modules in PACKAGES.values() if not is_found(modules[0]) for name in modules])
        homes = {name.removeprefix(f"{module_name}."): name for modules in PACKAGES.values() for name in modules}
        homes = {name: home for name, home in homes.items() if name != home} | LAZY_NAMES[module_name]
        return sorted(
            {*vars(sys.modules[module_name]), *[name for name in homes if not homes[name].startswith(missing)]}
        )

    return __dir__


def lazy_names(module_name: str) -> Callable[[str], Any]:
    """Make the `__getattr__` of a module. It serves submodules and the module's rows of `LAZY_NAMES`."""
    homes = LAZY_NAMES.get(module_name, {})

    def __getattr__(name: str) -> Any:
        if name.startswith("_"):  # tools probe for these all the time
            raise AttributeError(f"module {module_name!r} has no attribute {name!r}")
        namespace = vars(sys.modules[module_name])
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
