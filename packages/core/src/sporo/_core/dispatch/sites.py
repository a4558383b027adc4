"""The user's line behind a primitive. It travels with the scope, which a tape keeps, and so reaches gradients."""

from __future__ import annotations

from sporo._core.base.callsite import user_line
from sporo._core.dispatch.layers import state

Line = tuple[str, int]
GRADIENT = " (gradient)"  # ends the scope of a backward step


class Site(str):
    """A scope, and the line that was last noted in it."""

    line: Line
    caller: Line | None = None  # of a backward pass: the line that asked for it, which `line` stands in for


def noted_line() -> Line:
    """The line of the primitive that is being applied. A rule of the user's own, such as a `bprop`, has its own."""
    scope, line = state.scope, user_line()
    if type(scope) is Site and scope.caller is not None:
        return scope.line if line == scope.caller else line
    if type(scope) is not Site or scope.line != line:
        state.scope = site = Site(scope)
        site.line = line
    return line


def revisited(scope: str, suffix: str, caller: Line) -> str:
    """The scope for work that is done later for a forward step. `caller` is the user's line at that time."""
    if type(scope) is not Site:
        return scope and scope + suffix
    site = Site(scope + suffix)
    site.line, site.caller = scope.line, caller
    return site
