"""Every name that tutorials and model code use has a docstring with an example. test_docstrings.py runs those."""

import inspect
import tomllib
from operator import attrgetter
from pathlib import Path

import pytest

import sporo

FIRST_TIER = tomllib.loads(Path(__file__).with_name("first_tier.toml").read_text(encoding="utf-8"))
SET_ON_EACH_OBJECT = {"sporo.Parameter.name", "sporo.Parameter.requires_grad"}  # the class's docstring describes them


def lacks_an_example(thing):
    """Constants, such as dtypes and modes, have no docstring of their own."""
    can_have_one = inspect.isroutine(thing) or inspect.isclass(thing) or isinstance(thing, property)
    return can_have_one and ">>>" not in (thing.__doc__ or "")


@pytest.mark.parametrize("owner", FIRST_TIER)
def test_each_name_has_an_example(owner):
    paths = [path for name in FIRST_TIER[owner].split() if (path := f"{owner}.{name}") not in SET_ON_EACH_OBJECT]
    assert [path for path in paths if lacks_an_example(attrgetter(path.removeprefix("sporo."))(sporo))] == []


def test_an_example_is_not_inherited():
    class Undocumented(sporo.nn.Dense):
        pass

    assert lacks_an_example(Undocumented)
    assert not lacks_an_example(sporo.nn.Dense)
