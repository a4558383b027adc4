"""What has been worked out for the arguments that a function has had before."""

from typing import Any


class BySignature:
    """`_native` makes the keys. This is no plain dict, since a trace guards those that a closure holds."""

    __slots__ = ("known", "limit")

    def __init__(self, limit: int) -> None:
        self.known: dict[Any, Any] = {}
        self.limit = limit

    def remember(self, key: Any, entry: Any) -> None:
        if len(self.known) >= self.limit:
            self.known.clear()
        self.known[key] = entry
