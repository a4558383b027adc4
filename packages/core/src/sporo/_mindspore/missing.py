"""Errors for names and packages that are not there."""

import sys
from collections.abc import Iterable

from sporo._mindspore.tables import EQUIVALENTS, HABITS, NAMESPACES

_OTHER_DEFAULTS = ("Linear", "ConvTranspose2d", "DataLoader", "TensorDataset")  # than their EQUIVALENTS have


def missing_name(owner: str, name: str, known: Iterable[str]) -> AttributeError:
    """Make the error for `owner.name`, which sporo lacks. `known` holds the names that `owner` does have."""
    if name.startswith("_"):
        return AttributeError(f"{owner} has no attribute {name!r}")
    # A name of None keeps Python from adding a guess of its own.
    return AttributeError(_Explanation(owner, name, tuple(known)), name=None)


def in_place_of(owner: str, name: str) -> str:
    """A sentence that says what to write for a habit from PyTorch, or "" if the name is not one."""
    line = HABITS.get(f"{owner.replace('mindspore', 'sporo').rpartition('.')[2]}.{name}")
    return f" In place of PyTorch's {name}, write {line}." if line else ""


def missing_package(module: str, folder: str) -> ModuleNotFoundError:
    """Make the error for a module of a package that is not installed."""
    # The siblings are named too: pip would otherwise look for them on PyPI, where they are not ours.
    folders = ["core", *["nn"] * (folder == "parallel"), folder]
    paths = " ".join(f"./packages/{each}" for each in folders)
    urls = " ".join(f'"git+URL#subdirectory=packages/{each}"' for each in folders)
    return ModuleNotFoundError(
        f"{module} is part of sporo-{folder}, which is not installed. In a checkout of sporo, run\n"
        f"    pip install {paths}\n"
        "or, with the URL of its git repository,\n"
        f"    pip install {urls}"
    )


class _Explanation:
    """An error's text, worked out only if it is shown, so that a failed `hasattr` stays cheap."""

    def __init__(self, owner: str, name: str, known: tuple[str, ...]) -> None:
        self.owner, self.name, self.known = owner, name, known

    def __str__(self) -> str:
        nearest = list(dict.fromkeys([*self._equivalent(), *self._elsewhere(), *self._close_spellings()]))[:3]
        advice = f" The nearest equivalent is {' or '.join(nearest)}." if nearest else ""
        is_pytorchs = ".mint" in self.owner or self.name in _OTHER_DEFAULTS or any(".mint." in each for each in nearest)
        if is_pytorchs and any(".mint" not in each for each in nearest):
            advice += " Outside mint, the arguments and their defaults are MindSpore's, and may differ from PyTorch's."
        return f"sporo does not provide {self.owner}.{self.name}.{in_place_of(self.owner, self.name) or advice}"

    def __repr__(self) -> str:
        return repr(str(self))

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (str(self),)

    def _equivalent(self) -> list[str]:
        return [EQUIVALENTS[self.name]] if self.name in EQUIVALENTS else []

    def _elsewhere(self) -> list[str]:
        names = sorted(
            NAMESPACES, key=lambda name: name != "sporo.nn" or not self.owner.endswith(".nn")
        )  # a layer first
        loaded = [module for module in map(sys.modules.get, names) if module is not None]
        return [f"{module.__name__}.{self.name}" for module in loaded if self.name in vars(module).get("__all__", ())]

    def _close_spellings(self) -> list[str]:
        from difflib import get_close_matches

        def plain(name: str) -> str:
            return name.replace("_", "").lower()

        candidates = [name for name in self.known if not name.startswith("_") and name != self.name]
        matches = get_close_matches(plain(self.name), {plain(name) for name in candidates}, n=2, cutoff=0.7)
        candidates.sort(key=lambda name: name.islower() != self.name.islower())  # a function for a function
        return [f"{self.owner}.{name}" for match in matches for name in candidates if plain(name) == match]
