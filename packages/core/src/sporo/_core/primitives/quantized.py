"""Weights as small integers, with a scale for each block of inputs. docs/formats.md gives the layout."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from sporo._core.base import check
from sporo._core.dispatch.bind import constant
from sporo._core.dispatch.primitive import Gradients, Primitive
from sporo._core.primitives.elementwise import bit_and, bit_xor, cast, floor_divide, remainder
from sporo._core.primitives.gather import Take, WrapIndex, arange
from sporo._core.primitives.matmul import matmul
from sporo._core.primitives.shape import reshape, slice_axis, swap_last_axes
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Tensor
from sporo._core.tensor.dtypes import Type
from sporo._core.tensor.spec import Spec
from sporo._core.tensor.value import Array

BLOCK = PANEL = 32  # inputs that share a scale, and outputs that lie side by side
SHIFTS = {8: (0, 8, 16, 24), 4: (0, 8, 16, 24, 4, 12, 20, 28)}  # where a word holds its weights, by their bits


class Packing(NamedTuple):
    """How a matrix (outputs, inputs) is stored. Both axes are filled up with zeros, to whole panels and blocks."""

    bits: int
    outputs: int
    inputs: int

    @property
    def specs(self) -> tuple[Spec, Spec]:
        """Of the words and of the scales."""
        panels, blocks = -(-self.outputs // PANEL), -(-self.inputs // BLOCK)
        return Spec((panels, blocks * self.bits, PANEL), dtypes.int32), Spec((panels, blocks, PANEL), dtypes.bfloat16)

    def check(self, words: Spec, scales: Spec) -> None:
        if [(each.shape, each.dtype) for each in (words, scales)] != [(each.shape, each.dtype) for each in self.specs]:
            weight = f"a weight of shape {self[1:]} in {self.bits} bits"
            raise check.error(ValueError, f"{weight} is stored as {self.specs}, not as {(words, scales)}.")

    def packed(self, matrix: Array) -> tuple[Array, Array]:
        """The words and the scales. A few panels are done at a time, so the memory hardly exceeds theirs."""
        words, scales = (np.empty(spec.shape, dtypes.numpy_type(spec.dtype)) for spec in self.specs)
        count = max(2**18 // (PANEL * max(self.inputs, 1)), 1)
        for first in range(0, len(words), count):
            part = slice(first, first + count)
            rows = np.zeros((len(words[part]) * PANEL, scales.shape[1] * BLOCK), np.float32)
            given = matrix[first * PANEL : (first + count) * PANEL]
            rows[: len(given), : self.inputs] = given
            integers, factors = _quantized(rows.reshape(len(rows), scales.shape[1], BLOCK), self.bits)
            if self.bits == 4:
                integers = integers.reshape(-1, 2, 4)
                integers = integers[:, 0] | integers[:, 1] << 4
            for whole, values in ((words, integers.reshape(-1).view("<i4")), (scales, factors)):
                whole[part] = values.reshape(len(rows) // PANEL, PANEL, whole.shape[1]).swapaxes(1, 2)
        return words, scales

    def rows(self, words: Tensor, scales: Tensor, index: Tensor, dtype: Type) -> Tensor:
        """The rows of the matrix that a one-dimensional index names. No others are unpacked."""
        index = reshape(WrapIndex(self.outputs)(index), (index.size, 1))
        panel, lane = floor_divide(index, PANEL), remainder(index, PANEL)

        def picked(whole: Tensor) -> Tensor:
            places = (panel * whole.shape[1] + arange(whole.shape[1])) * PANEL + lane
            return reshape(Take(0)(reshape(whole, (whole.size,)), reshape(places, (places.size,))), places.shape)

        return self.unpacked(picked(words), picked(scales), dtype)

    def unpacked(self, words: Tensor, scales: Tensor, dtype: Type) -> Tensor:
        """Weights from words and scales that have a row for each output."""
        count, blocks = scales.shape
        # Masks and factors, since neither file format can shift a signed integer. With its first bit turned, the top
        # field is a signed number that needs no offset.
        shifts, signed = np.array(SHIFTS[self.bits]), bit_xor(reshape(words, (count, blocks, self.bits, 1)), -(2**31))
        fields = bit_and(signed, constant(((2**self.bits - 1) << shifts).astype(np.int32)))
        offsets = constant(2 ** (self.bits - 1) * (shifts + self.bits < 32), dtypes.float32)
        integers = cast(fields, dtypes.float32) * constant(2.0**-shifts, dtypes.float32) - offsets
        weights = cast(integers * cast(reshape(scales, (count, blocks, 1, 1)), dtypes.float32), dtype)
        return _first(reshape(weights, (count, blocks * BLOCK)), 1, self.inputs)


def _quantized(blocks: Array, bits: int) -> tuple[Array, Array]:
    """Unsigned integers, and scales. The weight of largest size sets a first scale, and least squares refine that."""
    if not np.isfinite(blocks).all():
        raise check.error(ValueError, "a weight that holds an infinity or a NaN cannot be quantized.")
    offset = 2 ** (bits - 1)

    def nearest(scales: Array) -> Array:
        integers: Array = np.rint(blocks / np.where(scales, scales, np.inf)[..., None]).clip(-offset, offset - 1)
        return integers

    highest, lowest = blocks.max(-1), blocks.min(-1)
    integers = nearest(np.where(highest > -lowest, highest, lowest) / -offset)
    shares = integers / np.maximum(np.einsum("rbi,rbi->rb", integers, integers), 1)[..., None]
    scales = np.einsum("rbi,rbi->rb", blocks, shares).astype(dtypes.numpy_type(dtypes.bfloat16))
    return (nearest(scales.astype(np.float32)) + offset).astype(np.uint8), scales


def _first(x: Tensor, axis: int, count: int) -> Tensor:
    return x if x.shape[axis] == count else slice_axis(x, axis, range(count))


class Dequantize(Primitive):
    """The whole matrix, from its words and its scales."""

    packing: Packing
    dtype: Type

    is_differentiable = False

    def infer(self, words: Spec, scales: Spec) -> Spec:
        return Spec(self.packing[1:], self.dtype)

    def decompose(self, words: Tensor, scales: Tensor) -> Tensor:
        words, scales = (reshape(swap_last_axes(x), (len(x) * PANEL, x.shape[1])) for x in (words, scales))
        return _first(self.packing.unpacked(words, scales, self.dtype), 0, self.packing.outputs)


class QuantizedMatMul(Primitive):
    """x (rows, inputs) times the transposed matrix. The CPU's kernel rounds each block of x to 8 bits first."""

    packing: Packing

    dims = "m.,.,.->m."
    reads = "12"
    factor_count = 1

    def infer(self, x: Spec, words: Spec, scales: Spec) -> Spec:
        return Spec((x.shape[0], self.packing.outputs), x.dtype)

    def decompose(self, x: Tensor, words: Tensor, scales: Tensor) -> Tensor:
        return matmul(x, swap_last_axes(Dequantize(self.packing, x.dtype)(words, scales)))

    def vjp(self, grad: Tensor, out: Tensor, x: Tensor, words: Tensor, scales: Tensor) -> Gradients:
        return matmul(grad, Dequantize(self.packing, grad.dtype)(words, scales)), None, None

    def flops(self, out: Spec, *specs: Spec) -> int:
        return 2 * out.size * self.packing.inputs
