"""Adding up the gradients that reach each Value in a backward pass."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from sporo._core.autodiff.pieces import Gather, Pieces
from sporo._core.base.symbolic.shortcuts import same
from sporo._core.dispatch.bind import bind, read
from sporo._core.dispatch.broadcasts import unbroadcast
from sporo._core.dispatch.primitive import Primitive
from sporo._core.primitives.elementwise import add, cast, conversion_to, full
from sporo._core.primitives.reduce import sum_to_shape
from sporo._core.primitives.shape import Ranges, Slice, UpdateSlice
from sporo._core.primitives.writes import update
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Tensor, box
from sporo._core.tensor.spec import Spec
from sporo._core.tensor.value import Value


def patched(grad: Tensor, primitive: Primitive, operands: Sequence[Any]) -> Tensor:
    """`primitive(grad, *operands)` for a tensor that is the caller's own, in its buffer if nothing else holds that."""
    if getattr(grad._value.buffer, "shared", True):
        return primitive(grad, *operands)
    update(grad, primitive, *operands)
    return grad


def _padded(spec: Spec, ranges: Ranges, part: Tensor) -> Tensor:
    """The whole gradient, given that of its only slice."""
    if same(part._value.spec.shape, spec.shape):  # the slice can only reverse axes, which undoes itself
        return Slice(ranges)(part)
    return patched(bind(conversion_to(spec), 0), UpdateSlice(ranges), [unbroadcast(part)])


class Sums:
    """The gradient that each Value has gathered so far."""

    def __init__(self, has_mere_zeros: bool = False) -> None:
        self.has_mere_zeros = has_mere_zeros  # which stand for no gradient
        self.wholes: dict[Value, Tensor] = {}
        self.pieces: dict[Value, Pieces] = {}

    def add(self, value: Value, part: Tensor) -> None:
        spec = value.spec
        if part._value.spec is not spec:
            if spec.dtype is dtypes.bool_:
                return
            part = cast(sum_to_shape(part, spec.shape), spec.dtype)
        self.wholes[value] = add(self.wholes[value], part) if value in self.wholes else part

    def add_piece(self, value: Value, ranges: Ranges, part: Tensor) -> None:
        pieces = self.pieces.get(value) or self.pieces.setdefault(value, Pieces(value.spec))
        pieces.add(ranges, part)
        if pieces.is_full:
            self.get(value)

    def add_rows(self, value: Value, gather: Gather, index: Tensor, part: Tensor) -> None:
        pieces = self.pieces.get(value) or self.pieces.setdefault(value, Pieces(value.spec))
        pieces.add_rows(gather, index, part)
        if pieces.is_full:
            self.get(value)

    def move_pieces(self, value: Value, twin: Value) -> None:
        if twin is value:
            return
        pieces = self.pieces.pop(value)
        for ranges, part in pieces.parts.items():
            self.add_piece(twin, ranges, part)
        for (gather, _), pairs in pieces.rows.items():
            for index, part in pairs:
                self.add_rows(twin, gather, index, part)

    def get(self, value: Value) -> Tensor | None:
        if value in self.pieces:
            pieces = self.pieces.pop(value)
            if len(pieces.parts) == 1 and value not in self.wholes and value.spec.dtype is not dtypes.bool_:
                self.add(value, _padded(value.spec, *pieces.parts.popitem()))
            elif (joined := pieces.joined()) is not None:
                self.add(value, joined)
                pieces.parts.clear()
            if value.spec.dtype is not dtypes.bool_ and (pieces.parts or pieces.rows):
                self._add_in_place(value, pieces)
        return self.wholes.get(value)

    def _add_in_place(self, value: Value, pieces: Pieces) -> None:
        is_zero = value not in self.wholes
        if is_zero:  # in the layout that the first step has a kernel for
            whole = pieces.zeros(value.spec.shape) if pieces.parts else full(value.spec.shape, 0, value.spec.dtype)
        else:
            whole = box(read(self.wholes.pop(value)))
        for ranges, part in pieces.parts.items():
            whole = patched(whole, UpdateSlice(ranges), [part if is_zero else add(Slice(ranges)(whole), part)])
            is_zero = False
        for put, operands in pieces.puts():
            whole = patched(whole, put, operands)
        self.wholes[value] = whole

    def pop(self, value: Value) -> Tensor | None:
        if value in self.pieces:
            self.get(value)
        return self.wholes.pop(value, None)
