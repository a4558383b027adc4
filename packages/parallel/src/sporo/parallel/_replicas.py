"""Making sure that the ranks start from one model, and keep it."""

from __future__ import annotations

import dataclasses
import itertools
import math
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from sporo import ops
from sporo._core.extension import assign, deferred_data, packed_form, peek, spec_of
from sporo.common import Parameter, float64, jit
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


def check_same_batch(group: Group, tensors: Sequence[Any], readers: int) -> None:
    """Among the first `readers` ranks. The batches of later pipeline stages give only shapes."""
    own = tuple([zlib.crc32(peek(each).tobytes()) for each in tensors])
    if len(set(group.share("the comparison of the batches", own)[:readers])) > 1:
        raise CommunicationError(
            "With full_batch, every rank must be given the same batch, but these differ. Do not shard the data, and "
            "give all ranks one seed."
        )


def _origin(tensor: Any) -> tuple[str, Any]:
    """How a tensor that has no data yet will get it, and its random key."""
    if (deferred := deferred_data(tensor)) is not None:
        return f"{deferred.dtype} with the checksum {deferred.checksum}", None
    recipe = streaming_recipe(tensor)
    return ("", None) if recipe is None else (f"{type(recipe.init).__name__}{vars(recipe.init)}", recipe.key)


def made_equal(group: Group, tensors: Sequence[Any]) -> Iterator[Any]:
    """Each tensor in turn, once it has the first rank's data. So a caller may shrink it before the next is made.

    One with no data yet needs only the first rank's random key, or nothing if all ranks have loaded the same values.
    """
    everyone = group.share("the comparison of the first values", [_origin(each) for each in tensors])
    for tensor, row in zip(tensors, zip(*everyone, strict=True), strict=True):
        if row[0][0] and len({rule for rule, _ in row}) == 1:
            if (recipe := streaming_recipe(tensor)) is not None:
                recipe.key = row[0][1]
        elif form := packed_form(tensor):
            words, scales = (C.broadcast(each, group, 0, "the first values") for each in (form.words, form.scales))
            tensor.assign_value(dataclasses.replace(form, words=words, scales=scales).tensor(tensor.dtype))
        elif link_of(tensor) is None:
            assign(tensor, C.broadcast(tensor, group, 0, "the first values"))
        yield tensor


def _replicated(tensors: Iterable[Any]) -> list[Any]:
    return [each for each in tensors if not getattr(each, "layerwise_parallel", False)]


def start_together(group: Group, tensors: Iterable[Any]) -> None:
    """Give every rank the first rank's values."""
    with at_once():
        shared = _replicated(tensors)
        check_same_model(group, shared)
        list(made_equal(group, shared))


def share_statistics(group: Group, statistics: Iterable[Parameter]) -> None:
    """Keep the running statistics equal. Their mean over the ranks is the running mean of all ranks' batches."""
    if shared := _replicated(statistics):
        _to_their_mean(group, shared)


@jit
def _to_their_mean(group: Group, tensors: list[Parameter]) -> None:
    flat = ops.cat([each.astype(float64).reshape(-1) for each in tensors])  # in which equal values keep their bits
    mean = C.all_reduce(flat, group, "sum", "the batch statistics") / group.size
    for tensor, part in zip(tensors, ops.split(mean, [each.size for each in tensors]), strict=True):
        assign(tensor, part.reshape(tensor.shape))


def check_still_equal(group: Group, weights: Iterable[Parameter]) -> None:
    """By each one's sum and norm, with room for hosts that round differently."""
    shared = [each for each in _replicated(weights) if link_of(each) is None]
    moments = [[each.float().sum(), ops.norm(each.float())] for each in shared]
    own = np.array([[float(number) for number in pair] for pair in moments]).reshape(-1, 2)
    found = np.array(group.share("the comparison of the weights", own))
    for weight, (sums, norms) in zip(shared, found.transpose(1, 2, 0), strict=True):
        room = 1e-5 * norms.max()
        if np.ptp(norms) > room or np.ptp(sums) > room * math.sqrt(weight.size):
            raise CommunicationError(
                f"The ranks no longer hold the same {weight.name}. Something has changed the weights or the learning "
                "rate on some ranks only, such as a callback that the others do not have."
            )
