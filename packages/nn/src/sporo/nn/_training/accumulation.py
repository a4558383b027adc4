"""Running a network on a batch, one part at a time."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import functools
from collections import UserDict
from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from sporo import ops
from sporo._core.extension import (
    Convert,
    Entry,
    Layer,
    Primitive,
    Tape,
    Value,
    active_layers,
    as_tensor,
    check,
    dtypes,
    identity,
    read,
    recomputing,
    state,
    tree,
)
from sporo.common import Tensor
from sporo.nn._cell import Cell
from sporo.ops._extension import widened

__all__ = ["GradAccumulationCell", "MicroBatchInterleaved"]

Call = tuple[tuple[Any, ...], dict[str, Any]]  # the arguments by position and by name


class GradAccumulationCell(Cell):
    """Split a batch into `micro_size` equal parts, run the network on each, and add up the results, to save memory.

    Each tensor and array among the arguments is split along its first axis, also inside tuples, lists, dicts and
    dataclasses. The backward pass computes each part again, so it holds the activations of only one part at a time.
    Results in half precision are added up in float32, and so are their gradients. The result is a sum and not a mean.

    >>> with_loss = nn.WithLossCell(nn.Identity(), nn.L1Loss())
    >>> nn.GradAccumulationCell(with_loss, 2)(Tensor([1.0, 3.0, 5.0, 7.0]), ops.zeros(4)).item()  # means of 2 and 6
    8.0
    """

    def __init__(self, network: Cell, micro_size: int) -> None:
        super().__init__(auto_prefix=False)
        self.network, self.micro_size = network, check.integer("micro_size", micro_size, 1)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if state.layer.reader is None and _innermost_tape() is not None:  # one Program would hide the parts from it
            return self._run(*args, **kwargs)
        return super().__call__(*args, **kwargs)

    def construct(self, *inputs: Any, **named: Any) -> Any:
        parts, sums, results = self._parts(inputs, named), WideSums(), []
        wide = self._traced_wide_weights() if sums.tape is None and state.layer.reader is not None else {}
        for args, kwargs in parts:
            part = functools.partial(self.network, *args, **kwargs)
            with _Narrowing(wide) if wide else contextlib.nullcontext():
                results.append(recomputing(part))
            sums.end_part()
        return self._total(results)

    def _traced_wide_weights(self) -> dict[Value, Value]:
        """A graph may be differentiated after it is traced, when `WideSums` has no tape to tell. So it must convert."""
        weights = [each for each in self.trainable_params() if each.dtype in dtypes.HALVES]
        return {read(weight): read(widened(weight)) for weight in weights}

    def _parts(self, inputs: tuple[Any, ...], named: dict[str, Any]) -> list[Call]:
        batch = (inputs, named)
        parts = self._split(batch)
        if parts[0] is batch and self.micro_size > 1:
            raise ValueError(f"{self.cls_name}: the inputs hold no tensor or array with an axis to split.")
        return parts

    def _split(self, x: Any) -> list[Any]:
        """What holds nothing to split goes to each part as it is."""
        count = self.micro_size
        if isinstance(x, Tensor | np.ndarray):
            if x.ndim and (len(x) % count or not len(x)):
                raise ValueError(f"{self.cls_name}: a batch of shape {x.shape} has no {count} equal parts.")
            if not x.ndim:
                return [x] * count
            return list(ops.chunk(x, count) if isinstance(x, Tensor) else np.split(x, count))
        members = _members(x)
        if members is None:
            attributes = {} if callable(x) else getattr(x, "__dict__", {})
            if any(isinstance(each, Tensor | np.ndarray) and each.ndim for each in attributes.values()):
                raise TypeError(f"{self.cls_name}: cannot split a {type(x).__name__}; put its tensors in a dict.")
            return [x] * count
        split = {key: self._split(member) for key, member in members.items()}
        if all(split[key][0] is member for key, member in members.items()):
            return [x] * count
        return [_rebuilt(x, {key: parts[index] for key, parts in split.items()}) for index in range(count)]

    def _total(self, results: Sequence[Any]) -> Any:
        columns = zip(*map(tree.leaves, results), strict=True)
        totals = [None if each[0] is None else ops.addn([widened(as_tensor(x)) for x in each]) for each in columns]
        return tree.unflatten(tree.flatten(results[0])[1], iter(totals))


class MicroBatchInterleaved(GradAccumulationCell):
    """The sum of a network's results on `interleave_num` equal parts of the batch, as in `GradAccumulationCell`.

    >>> nn.MicroBatchInterleaved(nn.MSELoss(), 2)(Tensor([1.0, 1.0, 3.0, 1.0]), ops.zeros(4)).item()
    6.0
    """

    def __init__(self, network: Cell, interleave_num: int = 2) -> None:
        self.interleave_num = check.integer("interleave_num", interleave_num, 1)
        super().__init__(network, interleave_num)


def _members(container: Any) -> dict[Any, Any] | None:
    if isinstance(container, Mapping):
        return dict(container)
    if isinstance(container, tuple | list):
        return dict(enumerate(container))
    if dataclasses.is_dataclass(container) and not isinstance(container, type):
        return {field.name: getattr(container, field.name) for field in dataclasses.fields(container)}
    return vars(container) if isinstance(container, SimpleNamespace) else None


def _rebuilt(container: Any, members: dict[Any, Any]) -> Any:
    if isinstance(container, tuple | list):
        return getattr(container, "_make", type(container))(members.values())
    if isinstance(container, Mapping) and not isinstance(container, dict | UserDict):
        return members  # a copy of it might share its items
    twin: Any = copy.copy(container)
    for key, member in members.items():
        if isinstance(container, Mapping):
            twin[key] = member
        else:
            object.__setattr__(twin, key, member)  # a dataclass may be frozen
    return twin


def _innermost_tape() -> Tape | None:
    """One below a trace is left out, since it sees only the finished graph."""
    tapes = (layer for layer in active_layers() if isinstance(layer, Tape) and not layer.is_paused)
    return next((tape for tape in tapes if tape.reader is state.layer.reader), None)


class _Narrowing(Layer):
    """Has each use of a half-precision weight take it from its float32 copy."""

    def __init__(self, wide: dict[Value, Value]) -> None:
        self.wide = wide

    def apply(self, primitive: Primitive, values: Sequence[Value]) -> Any:
        below, wide = self.below, self.wide
        return below.apply(primitive, [below.apply(Convert(x.spec), (wide[x],)) if x in wide else x for x in values])


def _conversion(source: Value, result: Value) -> Entry:
    """An entry that is true to the types, since a `recompute` around the cell runs it."""
    return Convert(result.spec), (source,), result, state.scope, None


class WideSums:
    """Has a tape add up the parts' gradients of each half-precision weight in float32, and round the sum once.

    A tape adds a Value's gradients in that Value's type. So it is told that each part has used a twin of the weight,
    and that the twins came from one float32 Value, which needs no data.
    """

    def __init__(self) -> None:
        self.tape, self.wide = _innermost_tape(), {}
        if self.tape is not None:
            weights = [value for _, held in self.tape.sources.values() for value in held]
            for weight in [each for each in weights if each.spec.dtype in dtypes.HALVES]:
                self.wide[weight] = Value(weight.spec.as_type(dtypes.float32), None)
                self.tape.entries.append(_conversion(weight, self.wide[weight]))
            self.tape.tracked.update(self.wide.values())
            self.start = len(self.tape.entries)

    def end_part(self) -> None:
        if self.tape is None or not self.wide:
            return
        tape, entries = self.tape, self.tape.entries[self.start :]
        used = dict.fromkeys(value for _, inputs, *_ in entries for value in inputs if value in self.wide)
        twins = {weight: tape.below.apply(identity, (weight,)) for weight in used}
        tape.entries[self.start :] = [
            *[_conversion(self.wide[weight], twin) for weight, twin in twins.items()],
            *[(entry[0], [twins.get(each, each) for each in entry[1]], *entry[2:]) for entry in entries],
        ]
        tape.tracked.update(twins.values())
        self.start = len(tape.entries)
