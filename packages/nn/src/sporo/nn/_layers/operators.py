"""The operator objects that MindSpore's layers hold, and that subclasses call from their own `construct`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


class HeldOperator:
    """Made from the layer's settings when it is read. Unlike a property, a subclass can assign its own."""

    def __init__(self, make: Callable[[Any], Any]) -> None:
        self.make = make

    def __get__(self, layer: Any, owner: type | None = None) -> Any:
        return self if layer is None else self.make(layer)
