"""The C++ engine's kernel factories, as planners call them. Given open sizes, one waits for their values."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from sporo import _native
from sporo._core.base.symbolic.formulas import Deferred, waits
from sporo._core.base.symbolic.numbers import Symbols

Factory = TypeVar("Factory", bound=Callable[..., Any])


def deferring(factory: Factory) -> Factory:
    @functools.wraps(factory)
    def call(*arguments: Any) -> Any:
        return Deferred(factory, arguments) if Symbols.with_sizes and waits(arguments) else factory(*arguments)

    return call  # type: ignore[return-value]


class _Factories:
    def __getattr__(self, name: str) -> Any:
        return vars(self).setdefault(name, deferring(getattr(_native, name)))


if TYPE_CHECKING:
    kernels = _native
else:
    kernels = _Factories()
