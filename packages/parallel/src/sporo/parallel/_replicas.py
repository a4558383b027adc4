"""Making sure that the ranks start from one model."""

from __future__ import annotations

import itertools
import warnings
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from sporo._core.base.settings import settings
from sporo._core.dispatch.bind import peek
from sporo._core.primitives.writes import assign
from sporo._core.tensor.box import spec_of
from sporo.communication import _collectives as C
from sporo.communication._communicator import CommunicationError, by_value
from sporo.communication._groups import Group
from sporo.parallel._split import at_once, link_of, streaming_recipe


def check_same_model(group: Group, tensors: Sequence[Any]) -> None:
    own = [(repr(spec_of(each)), getattr(each, "name", "a tensor")) for each in tensors]
    for row in itertools.zip_longest(*group.share("the comparison of the models", own)):
        if len({each and each[0] for each in row}) > 1:
            words = [f"{each[1]}, {each[0]}" if each else "no more Parameters" for each in row]
            found = "; ".join(f"{who}: {text}" for text, who in by_value(words, group.ranks).items())
            raise CommunicationError(f"The ranks have different models. They first differ at {found}.")


def _origin(tensor: Any) -> tuple[str, Any]:
    """How a tensor that has no data yet will get it, and its random key."""
    recipe = streaming_recipe(tensor)
    return ("", None) if recipe is None else (f"{type(recipe.init).__name__}{vars(recipe.init)}", recipe.key)


def _share_recipes(group: Group, tensors: Sequence[Any], may_rekey: bool) -> list[bool]:
    """Whether each is sure to be the same everywhere. One with no data yet needs only the first rank's key."""
    everyone = group.share("the comparison of the first values", [_origin(each) for each in tensors])
    found = []
    for tensor, row in zip(tensors, zip(*everyone, strict=True), strict=True):
        recipe = streaming_recipe(tensor)
        is_same = recipe is not None and len({(rule, may_rekey or key) for rule, key in row}) == 1
        if recipe is not None and is_same:
            recipe.key = row[0][1]
        found.append(is_same or link_of(tensor) is not None)
    return found


def made_equal(group: Group, tensors: Sequence[Any]) -> Iterator[Any]:
    """Each tensor in turn, once it has the first rank's data. So a caller may shrink it before the next is made."""
    for tensor, is_same in zip(tensors, _share_recipes(group, tensors, True), strict=True):
        if not is_same:
            assign(tensor, C.broadcast(tensor, group, 0, "the first values"))
        yield tensor


def start_together(group: Group, parameters: Sequence[Any], broadcasts: bool) -> None:
    """Without `broadcasts`, weights that nothing has seeded still start equal, and any others that differ are named."""
    with at_once():
        shared = [each for each in parameters if not each.layerwise_parallel]
        check_same_model(group, shared)
        if broadcasts:
            list(made_equal(group, shared))
            return
        is_unseeded = not any(group.meet("the comparison of the seeds", settings.seed is not None))
        pairs = zip(shared, _share_recipes(group, shared, is_unseeded), strict=True)
        doubtful = [each for each, is_same in pairs if not is_same]
        sums = [zlib.crc32(np.ascontiguousarray(peek(each)).reshape(-1).view(np.uint8).data) for each in doubtful]
        rows = zip(doubtful, *group.share("the comparison of the weights", sums), strict=True)
        if names := [each.name for each, *found in rows if len(set(found)) > 1]:
            warnings.warn(
                f"The ranks start with different values of {names[0]} and {len(names) - 1} other Parameters, and will "
                "keep them apart. Set parameter_broadcast=True, or give every rank the same seed.",
                stacklevel=5,
            )
