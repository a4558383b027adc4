"""Whose code is whose, which decides what a trace guards and what an error names."""

import sys
import types

import pytest

import sporo as ms
from sporo import ops
from sporo._core.base.library import Role, is_built_in, role_of


@pytest.mark.parametrize(
    ("thing", "role"),
    [
        (type(ms.jit(abs)), Role.ENGINE),
        (ms.Tensor, Role.TENSORS),
        (ops.relu, Role.FUNCTIONS),
        (ms.get_context, Role.OPTIONS),
        (ms.get_auto_parallel_context, Role.OPTIONS),
        (ms.Profiler, Role.SUPPORT),
        (types.SimpleNamespace, Role.FOREIGN),
        (pytest.raises, Role.USERS),
    ],
)
def test_roles(thing, role):
    assert role_of(thing.__module__) is role
    assert is_built_in(thing) == (role not in (Role.FOREIGN, Role.USERS))


def test_a_new_module_is_watched_wherever_its_name_sorts():
    assert role_of("sporo._new.place") is Role.OBJECTS


def test_a_users_module_with_the_name_of_a_standard_one_is_theirs(monkeypatch):
    monkeypatch.setitem(sys.modules, "wave", types.SimpleNamespace(__file__=__file__))
    assert role_of("wave") is Role.USERS
