"""The examples in each package's docstrings give what they show."""

import doctest
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

PACKAGES = Path(__file__).parents[1] / "packages"
EXTRA_MODULES = {
    "nn": {"nn": "sporo.nn", "train": "sporo.train"},
    "parallel": {"nn": "sporo.nn", "communication": "sporo.communication", "parallel": "sporo.parallel"},
    "insight": {"nn": "sporo.nn"},
    "dataset": {"ds": "sporo.dataset", "vision": "sporo.dataset.vision", "transforms": "sporo.dataset.transforms"},
}


def core_names():
    sporo = import_module("sporo")
    return {"ms": sporo, "np": np, "ops": sporo.ops, "Tensor": sporo.Tensor, "Parameter": sporo.Parameter}


def modules_with_examples(folder):
    source = PACKAGES / folder / "src"
    for path in sorted(source.rglob("*.py")):
        if ">>>" in path.read_text(encoding="utf-8"):
            yield import_module(".".join(path.relative_to(source).with_suffix("").parts).removesuffix(".__init__"))


@pytest.mark.parametrize("folder", sorted(path.parent.name for path in PACKAGES.glob("*/pyproject.toml")))
def test_docstring_examples(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # examples may write files
    names = core_names() | {name: import_module(path) for name, path in EXTRA_MODULES.get(folder, {}).items()}
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    failed = [
        module.__name__
        for module in modules_with_examples(folder)
        if doctest.testmod(module, extraglobs=names, optionflags=flags, verbose=False, report=False).failed
    ]
    assert failed == []
