"""What the user is looking at. All of it is in the URL, so a link or a reload shows the same."""

import contextlib
import hashlib
import math
from collections.abc import Callable, Iterable
from urllib.parse import parse_qs, urlencode

from sporo_insight._runs.run import Run
from sporo_insight._runs.store import Store

DEFAULT_RUNS = 8
Change = str | int | list[str] | None  # None removes a setting


def digest(text: str) -> str:
    return hashlib.blake2b(text.encode(errors="replace"), digest_size=5).hexdigest()


class View:
    """A setting that makes no sense counts as absent, since links outlive runs."""

    def __init__(self, store: Store, query: str, is_dark: bool = False, prefix: str = "") -> None:
        self.store, self.is_dark, self.prefix = store, is_dark, prefix
        self.settings = parse_qs(query.removeprefix("?"), keep_blank_values=True)
        self.all_runs = list(store.runs.values())
        picked = self.settings.get("runs")
        self.runs = self.all_runs[:DEFAULT_RUNS]
        if picked is not None:
            self.runs = [run for run in self.all_runs if run.name in picked]

    def text(self, name: str, default: str = "") -> str:
        return self.settings.get(name, [default])[-1]

    def choice(self, name: str, options: Iterable[str]) -> str:
        """The first option is the default."""
        options = list(options)
        return self.text(name) if self.text(name) in options else options[0]

    def number(self, name: str, default: float, low: float = -math.inf, high: float = math.inf) -> float:
        with contextlib.suppress(ValueError):
            if low <= (given := float(self.text(name))) <= high and math.isfinite(given):
                return given
        return default

    def matches(self, text: str) -> bool:
        """Whether the search box accepts it: every word must occur, and `|` parts alternatives."""
        options = [option.split() for option in self.text("q").lower().split("|") if option.strip()]
        return not options or any(all(word in text.lower() for word in words) for words in options)

    def one_run(self, has_content: Callable[[Run], object]) -> Run | None:
        """The run of a page that shows one: the chosen one, or else the newest that has something to show."""
        named = [run for run in self.all_runs if run.name == self.text("run")]
        return next(iter(named or [*filter(has_content, self.runs + self.all_runs), *self.all_runs]), None)

    def link(self, route: str, **query: str | int | list[str]) -> str:
        return f"{self.prefix}/{route}?{urlencode(query, doseq=True, errors='surrogateescape')}"
