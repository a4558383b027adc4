"""Matrices that are stored quantized, but look like floats. Products and look-ups never unpack the whole."""

from __future__ import annotations

import dataclasses
import math
from typing import Any, NoReturn

from sporo import _native
from sporo._core.base import check
from sporo._core.base.symbolic.shortcuts import same
from sporo._core.dispatch.bind import constant, peek, read
from sporo._core.dispatch.layers import outside_layers, state, unwatched
from sporo._core.dispatch.primitive import Primitive
from sporo._core.primitives.elementwise import Convert, cast
from sporo._core.primitives.gather import Take
from sporo._core.primitives.matmul import MatMul
from sporo._core.primitives.quantized import Dequantize, Packing, QuantizedMatMul
from sporo._core.primitives.shape import Identity, Reshape, StopGradient, Transpose, reshape, swap_last_axes
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Box, Frozen, Tensor, box, spec_of
from sporo._core.tensor.dtypes import Type
from sporo._core.tensor.spec import Spec
from sporo._core.tensor.value import Value
from sporo._native import Buffer

QUANTIZABLE = (dtypes.float32, *dtypes.HALVES)


@dataclasses.dataclass(frozen=True, eq=False)
class Quantized(Frozen):
    """The link of such a tensor, which is (outputs, inputs) unless it `is_transposed`. Each read unpacks it anew."""

    packing: Packing
    words: Tensor
    scales: Tensor
    is_transposed: bool = False
    is_copy: bool = False  # an op's result, which may be written like any other, and is then unpacked for good

    def tensor(self, dtype: Type) -> Tensor:
        self.packing.check(spec_of(self.words), spec_of(self.scales))
        shape = self.packing[1:]
        spec = Spec(shape[::-1], dtype, (1, 0)) if self.is_transposed else Spec(shape, dtype)
        tensor = box(Value(spec, Buffer(0)))  # with no buffer at all, it would pass for a view that is not yet read
        tensor._link = self
        return tensor

    def read(self, tensor: Box) -> Value:
        matrix = Dequantize(self.packing, spec_of(tensor).dtype)(self.words, self.scales)
        return read(swap_last_axes(matrix) if self.is_transposed else matrix)

    def view(self, primitive: Primitive, tensor: Box) -> Tensor | None:
        return None if self.is_copy and not tensor._is_parameter else self.after(primitive, tensor, is_copy=False)

    def after(self, primitive: Primitive, tensor: Box, is_copy: bool) -> Tensor | None:
        if type(primitive) not in (Identity, StopGradient, Reshape, Transpose, Convert):
            return None
        out = primitive.infer(spec_of(tensor))
        turns = isinstance(primitive, Transpose) and primitive.axes == (1, 0)
        if not (turns or same(out.shape, spec_of(tensor).shape)) or out.dtype not in QUANTIZABLE or out.device:
            return None
        return dataclasses.replace(self, is_transposed=self.is_transposed != turns, is_copy=is_copy).tensor(out.dtype)

    def write(self, tensor: Box, value: Value) -> None:
        if tensor._is_parameter or not self.is_copy:
            self.refuse(tensor, "trained or written to")
        with unwatched(), outside_layers():
            tensor._value, tensor._link = read(tensor), None
        state.layer.write(tensor, value)

    def refuse(self, tensor: Box, what: str) -> NoReturn:
        name = getattr(tensor, "name", "this weight")
        advice = "Freeze it and train adapters from nn.add_lora, or start again from the float weights"
        raise check.error(
            TypeError, f"{name} is quantized to {self.packing.bits} bits, so it cannot be {what}. {advice}."
        )


def quantized(matrix: Tensor, bits: int, is_transposed: bool = False) -> Tensor:
    """A quantized copy of a matrix (outputs, inputs), or if it `is_transposed`, of one (inputs, outputs)."""
    if matrix.ndim != 2 or matrix.dtype not in QUANTIZABLE:
        raise check.error(TypeError, f"only a matrix of float32 or halves can be quantized, not {spec_of(matrix)}.")
    rows = peek(matrix).T if is_transposed else peek(matrix)
    packing = Packing(bits, *rows.shape)
    words, scales = map(constant, packing.packed(rows))
    return Quantized(packing, words, scales, is_transposed).tensor(matrix.dtype)


def packed_form(value: Any) -> Quantized | None:
    """How a tensor is stored, if it is quantized."""
    return link if type(link := getattr(value, "_link", None)) is Quantized else None


def through_packing(primitive: Primitive, first: Any, *others: Any) -> Tensor | None:
    """`bind` asks this if an operand is quantized. None leaves the op to `bind`, which reads the whole matrix."""
    if type(link := getattr(first, "_link", None)) is Quantized:
        if isinstance(primitive, Take) and primitive.axis == 0 and not link.is_transposed:
            return link.packing.rows(link.words, link.scales, others[0], first.dtype)
        return None if others else link.after(primitive, first, is_copy=True)
    if type(primitive) is MatMul and type(link := others[0]._link) is Quantized and link.is_transposed:
        return _product(primitive, first, link, *others)
    return None


def _product(product: MatMul, x: Tensor, link: Quantized, weight: Tensor, *bias: Tensor) -> Tensor | None:
    if x.dtype not in QUANTIZABLE:
        return None
    out = product.infer(*[spec_of(each).as_type(x.dtype) for each in (x, weight, *bias)])
    rows = reshape(x, (math.prod(x.shape[:-1]), x.shape[-1]))
    result = QuantizedMatMul(link.packing)(rows, link.words, link.scales)
    return reshape(result + cast(bias[0], result.dtype) if bias else result, out.shape)


_native.connect(Quantized=Quantized, through_packing=through_packing)
