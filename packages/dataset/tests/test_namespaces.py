"""What the public modules show."""

from importlib import import_module
from types import ModuleType

import pytest

MODULES = ["audio", "config", "text", "transforms", "transforms.py_transforms", "vision", "vision.py_transforms"]


@pytest.mark.parametrize("path", ["sporo.dataset", "sporo.mindrecord", *[f"sporo.dataset.{name}" for name in MODULES]])
def test_a_public_module_shows_only_what_it_exports(path):
    module = import_module(path)
    shown = {name for name, value in vars(module).items() if name[0] != "_" and not isinstance(value, ModuleType)}
    assert shown <= set(module.__all__)
