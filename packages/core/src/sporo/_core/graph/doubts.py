"""Copies that PyNative would not make at some sizes.

With open sizes, a reshape is a view only if it is one at every size. But where an axis is 1, say, PyNative has a view
of a transposed tensor too. Only a write can tell the two apart, so most such copies need no guard.
"""

from __future__ import annotations

import dataclasses
import weakref

from sporo._core.base.symbolic.formulas import Deferred
from sporo._core.tensor.box import Box


@dataclasses.dataclass
class _Family:
    """Tensors that were copied from one another. A copy of a copy may be a view of the first, so they go together."""

    members: weakref.WeakValueDictionary[int, Box]
    has_outsider: bool  # an argument or a captured tensor, which the caller can see and write
    are_views: list[Deferred] = dataclasses.field(default_factory=list)


class Doubts:
    def __init__(self) -> None:
        self.that_matter: dict[Deferred, None] = {}  # the trace is wrong for sizes at which one gives a true value
        self._families: dict[int, _Family] = {}  # by the id of each member

    def add(self, root: Box, is_outsider: bool, copy: Box | None, is_view: Deferred) -> None:
        """Without a copy, the function has been told the answer itself."""
        if copy is None:
            self.that_matter[is_view] = None
            return
        family = self._family_of(root) or _Family(weakref.WeakValueDictionary({id(root): root}), is_outsider)
        family.members[id(copy)] = copy
        family.are_views.append(is_view)
        self._families[id(root)] = self._families[id(copy)] = family

    def note_exposed(self, root: Box) -> None:
        """It is written to, or returned to a caller who may do so. That matters if anyone can still see another."""
        family = self._family_of(root)
        if family is not None and (len(family.members) > 1 or family.has_outsider):
            self.that_matter |= dict.fromkeys(family.are_views)

    def _family_of(self, root: Box) -> _Family | None:
        family = self._families.get(id(root))
        return family if family is not None and id(root) in family.members else None  # its id may be a dead one's
