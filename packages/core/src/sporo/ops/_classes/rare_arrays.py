"""The less common operator classes that rearrange tensors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from sporo._core.base import check
from sporo._core.dispatch.bind import as_tensor, constant
from sporo._core.primitives import elementwise as E
from sporo._core.primitives.gather import CheckLabels, arange, as_index, take_along
from sporo._core.primitives.host import require
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Tensor
from sporo.ops import (
    _channels,
    _convolution,
    _diagonals,
    _joining,
    _rare_shape,
    _searching,
    _shape,
    _state,
    _transposed,
)
from sporo.ops._classes.arrays import Stack, Unstack
from sporo.ops._gather import gather
from sporo.ops._precision import converted
from sporo.ops._primitive import Primitive
from sporo.ops._rare_shape import with_axes
from sporo.ops._windows import Sizes, check_image, per_axis, window_for

__all__ = [
    "ChannelShuffle", "Col2Im", "DepthToSpace", "DiagPart", "EmbeddingLookup", "ExtractImagePatches", "FillDiagonal",
    "IdentityN", "Im2Col", "InvertPermutation", "MatrixDiagPartV3", "MatrixDiagV3", "Meshgrid", "MirrorPad", "Pack",
    "PadV3", "ReverseSequence", "ReverseV2", "SpaceToBatchND", "SpaceToDepth", "TensorShape", "Tril", "Triu",
    "UniqueConsecutive", "Unpack", "UnravelIndex",
]  # fmt: skip


class Pack(Stack):
    """An older name for `Stack`."""


class Unpack(Unstack):
    """An older name for `Unstack`."""


class TensorShape(Primitive):
    """The shape, as an int64 vector."""

    def __call__(self, input_x: Tensor) -> Tensor:
        return constant(as_tensor(input_x).shape, dtypes.int64)


class IdentityN(Primitive):
    """A copy of each of several tensors."""

    def __call__(self, x: Sequence[Tensor]) -> tuple[Tensor, ...]:
        return tuple(map(_state.identity, x))


class ReverseV2(Primitive):
    """Reverse the given axes."""

    def __init__(self, axis: Sequence[int]) -> None:
        self.axis = axis

    def __call__(self, input: Tensor) -> Tensor:
        return _shape.flip(input, self.axis)


class ReverseSequence(Primitive):
    """For each entry of `batch_dim`, reverse as many of the first entries of `seq_dim` as its length says."""

    def __init__(self, seq_dim: int, batch_dim: int = 0) -> None:
        self.seq_dim, self.batch_dim = seq_dim, batch_dim

    def __call__(self, x: Tensor, seq_lengths: Tensor) -> Tensor:
        axes, lengths = (self.batch_dim, self.seq_dim), as_index(as_tensor(seq_lengths))
        rows = _shape.movedim(with_axes(x, 2), axes, (-2, -1))
        if lengths.shape != rows.shape[-2:-1]:
            raise check.error(ValueError, f"lengths of shape {lengths.shape} do not match axis {axes[0]} of {x.shape}.")
        require((lengths >= 0) & (lengths <= rows.shape[-1]), f"each length must be in [0, {rows.shape[-1]}].")
        steps = arange(rows.shape[-1])
        places = E.where(steps < lengths[:, None], lengths[:, None] - 1 - steps, steps)
        return _shape.movedim(take_along(rows, rows.ndim - 1, E.broadcast(places, rows.shape)), (-2, -1), axes)


class Meshgrid(Primitive):
    """Calls `ops.meshgrid`."""

    def __init__(self, indexing: str = "xy") -> None:
        self.indexing = indexing

    def __call__(self, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        return _shape.meshgrid(*inputs, indexing=self.indexing)


class Tril(Primitive):
    """Calls `ops.tril`."""

    def __init__(self, diagonal: int = 0) -> None:
        self.diagonal = diagonal

    def __call__(self, x: Tensor) -> Tensor:
        return _joining.tril(x, self.diagonal)


class Triu(Tril):
    """Calls `ops.triu`."""

    def __call__(self, x: Tensor) -> Tensor:
        return _joining.triu(x, self.diagonal)


class DiagPart(Primitive):
    """The inverse of `Diag`: the diagonal of a tensor of shape (*shape, *shape)."""

    def __call__(self, input_x: Tensor) -> Tensor:
        x = with_axes(input_x, 2)
        shape = x.shape[: x.ndim // 2]
        if x.shape != shape * 2:
            raise check.error(ValueError, f"the two halves of shape {x.shape} must be equal.")
        return _diagonals.diagonal(x.reshape(math.prod(shape), math.prod(shape))).reshape(shape)


class FillDiagonal(Primitive):
    """A copy with one value where all coordinates are equal. With `wrap`, a tall matrix's diagonal starts again."""

    def __init__(self, fill_value: float, wrap: bool = False) -> None:
        self.fill_value, self.wrap = fill_value, wrap

    def __call__(self, input_x: Tensor) -> Tensor:
        x = with_axes(input_x, 2)
        if x.ndim > 2 and len(set(x.shape)) > 1:
            raise check.error(ValueError, f"beyond two axes all sizes must be equal, but the shape is {x.shape}.")
        marks = np.zeros(x.shape, bool)
        np.fill_diagonal(marks, True, self.wrap)
        return E.where(constant(marks), converted(self.fill_value, x.dtype), x)


class MatrixDiagPartV3(Primitive):
    """One diagonal k of each matrix, or those from k[1] down to k[0] as rows.

    `align` says at which end the shorter diagonals above the main one lie, and then those below.
    """

    def __init__(self, align: str = "RIGHT_LEFT") -> None:
        self.align = check.choice("align", align, ("RIGHT_LEFT", "LEFT_RIGHT", "LEFT_LEFT", "RIGHT_RIGHT"))

    def _offsets(self, k: Any) -> range:
        bounds = check.integers("k", k)
        if len(bounds) not in (1, 2) or bounds[0] > bounds[-1]:
            raise check.error(ValueError, f"k must be one offset, or a lowest and a highest, not {bounds}.")
        return range(bounds[-1], bounds[0] - 1, -1)

    def _margin(self, offset: int, spare: int) -> int:
        return spare if self.align.split("_")[offset < 0] == "RIGHT" else 0

    def __call__(self, x: Tensor, k: Any, padding_value: Any) -> Tensor:
        parts = {offset: _diagonals.diagonal(x, offset, -2, -1) for offset in self._offsets(k)}
        longest, rows = max(part.shape[-1] for part in parts.values()), []
        for offset, part in parts.items():
            margin = self._margin(offset, spare := longest - part.shape[-1])
            rows.append(_joining.pad(part, (margin, spare - margin), value=padding_value))
        return rows[0] if len(rows) == 1 else _joining.stack(rows, -2)


class MatrixDiagV3(MatrixDiagPartV3):
    """The inverse of `MatrixDiagPartV3`. A size of -1 is the least that holds the diagonals; two give a square."""

    def __call__(self, x: Tensor, k: Any, num_rows: Any, num_cols: Any, padding_value: Any) -> Tensor:  # type: ignore[override]
        offsets = self._offsets(k)
        bands = with_axes(x, 1)[..., None, :] if len(offsets) == 1 else with_axes(x, 2)
        longest, sizes = bands.shape[-1], check.integers("a size", (num_rows, num_cols), minimum=-1)
        least = longest - min(offsets[0], 0), longest + max(offsets[-1], 0)
        shape = [max(least) if sizes == (-1, -1) else m if n == -1 else n for n, m in zip(sizes, least, strict=True)]
        if bands.shape[-2] != len(offsets) or min(shape[0] - least[0], shape[1] - least[1]):
            raise check.error(ValueError, f"shape {x.shape} does not hold {len(offsets)} diagonals of {tuple(shape)}.")
        result = E.full((*bands.shape[:-2], *shape), padding_value, x.dtype)
        for row, offset in enumerate(offsets):
            count = _diagonals.diagonal(result, offset, -2, -1).shape[-1]
            part = _joining.narrow(bands[..., row, :], -1, self._margin(offset, longest - count), count)
            result = _diagonals.diagonal_scatter(result, part, offset, -2, -1)
        return result


class MirrorPad(Primitive):
    """Calls `ops.mirror_pad`."""

    def __init__(self, mode: str = "REFLECT") -> None:
        self.mode = mode

    def __call__(self, input_x: Tensor, paddings: Any) -> Tensor:
        return _rare_shape.mirror_pad(input_x, paddings, self.mode)


class PadV3(Primitive):
    """`ops.pad`, with "edge" for "replicate". Unless `paddings_contiguous`, all the amounts before come first."""

    def __init__(self, mode: str = "constant", paddings_contiguous: bool = True) -> None:
        self.mode = check.choice("mode", mode, ("constant", "reflect", "edge", "circular"))
        self.paddings_contiguous = paddings_contiguous

    def __call__(self, x: Tensor, paddings: Any, constant_value: Any = None) -> Tensor:
        amounts = check.integers("paddings", paddings)
        if not self.paddings_contiguous and not len(amounts) % 2:
            amounts = tuple(np.reshape(amounts, (2, -1)).T.ravel().tolist())
        return _joining.pad(x, amounts, "replicate" if self.mode == "edge" else self.mode, constant_value)


class ChannelShuffle(Primitive):
    """Calls `ops.channel_shuffle`."""

    def __init__(self, group: int) -> None:
        self.group = group

    def __call__(self, x: Tensor) -> Tensor:
        return _channels.channel_shuffle(x, self.group)


class DepthToSpace(Primitive):
    """Like `ops.pixel_shuffle`, but the channels are grouped by their place in the block first."""

    def __init__(self, block_size: int) -> None:
        self.block_size = check.integer("block_size", block_size, minimum=2)

    def __call__(self, x: Tensor) -> Tensor:
        return _convolution.pixel_shuffle(_channels.channel_shuffle(x, self.block_size**2), self.block_size)


class SpaceToDepth(DepthToSpace):
    """The inverse of `DepthToSpace`."""

    def __call__(self, x: Tensor) -> Tensor:
        check_image(x.shape, 2)
        return _channels.channel_shuffle(_convolution.pixel_unshuffle(x, self.block_size), x.shape[1])


class SpaceToBatchND(Primitive):
    """Pad the last axes with zeros, cut them into blocks, and make each place in a block a batch of its own."""

    def __init__(self, block_shape: Sizes, paddings: Sequence[Sequence[int]]) -> None:
        self.block_shape, self.paddings = per_axis("block_shape", block_shape, len(paddings)), paddings

    def __call__(self, input_x: Tensor) -> Tensor:
        blocks, rank = self.block_shape, len(self.block_shape)
        x = _joining.pad(with_axes(input_x, rank + 1), [amount for pair in reversed(self.paddings) for amount in pair])
        if any(size % block for size, block in zip(x.shape[-rank:], blocks, strict=True)):
            raise check.error(ValueError, f"the padded shape {x.shape} does not end in multiples of {blocks}.")
        counts = [size // block for size, block in zip(x.shape[-rank:], blocks, strict=True)]
        cut = x.reshape(*x.shape[:-rank], *[size for pair in zip(counts, blocks, strict=True) for size in pair])
        cut = _shape.movedim(cut, range(1 - 2 * rank, 0, 2), range(rank))
        return cut.reshape(len(x) * math.prod(blocks), *x.shape[1:-rank], *counts)


class Im2Col(Primitive):
    """`ops.unfold`, as (batch, channels, kernel area, patches)."""

    def __init__(self, ksizes: Sizes, strides: Sizes = 1, dilations: Sizes = 1, pads: Sizes = 0) -> None:
        self.ksizes, self.strides, self.dilations, self.pads = per_axis("ksizes", ksizes, 2), strides, dilations, pads

    def __call__(self, x: Tensor) -> Tensor:
        columns = _convolution.unfold(x, self.ksizes, self.dilations, self.pads, self.strides)
        return columns.reshape(*x.shape[:2], math.prod(self.ksizes), columns.shape[-1])


class Col2Im(Primitive):
    """`ops.fold`, for (batch, channels, kernel area, patches)."""

    def __init__(self, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1) -> None:
        self.kernel_size, self.dilation, self.padding, self.stride = kernel_size, dilation, padding, stride

    def __call__(self, x: Tensor, output_size: Any) -> Tensor:
        columns = _shape.flatten(with_axes(x, 4), start_dim=1, end_dim=2)
        return _transposed.fold(columns, output_size, self.kernel_size, self.dilation, self.padding, self.stride)


class ExtractImagePatches(Primitive):
    """Each patch of an image as channels: (batch, kernel area * channels, rows, columns)."""

    def __init__(self, ksizes: Sizes, strides: Sizes, rates: Sizes, padding: str = "VALID") -> None:
        self.ksizes, self.strides, self.rates = ksizes, strides, rates
        self.padding = check.choice("padding", padding.upper(), ("VALID", "SAME"))

    def __call__(self, input_x: Tensor) -> Tensor:
        check_image(input_x.shape, 2)
        window = window_for(input_x.shape[2:], self.ksizes, self.strides, self.padding, 0, self.rates)
        sides = window.before[0], window.after[0], window.before[1], window.after[1]
        columns = _convolution.unfold(input_x, self.ksizes, self.rates, sides, self.strides)
        columns = _channels.channel_shuffle(columns, input_x.shape[1])
        return columns.reshape(*columns.shape[:2], *window.output_size(input_x.shape))


class UniqueConsecutive(Primitive):
    """`ops.unique_consecutive`, with three results. Those that are not asked for are empty."""

    def __init__(self, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None) -> None:
        self.return_inverse, self.return_counts, self.dim = return_inverse, return_counts, dim

    def __call__(self, input: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        (values, runs, counts), empty = _searching.unique_consecutive(input, True, True, self.dim), arange(0)
        return values, runs if self.return_inverse else empty, counts if self.return_counts else empty


class InvertPermutation(Primitive):
    """For a tuple that holds each number below its length once, the position of each."""

    def __call__(self, input_x: Sequence[int]) -> tuple[int, ...]:
        numbers = check.integers("input_x", input_x)
        if sorted(numbers) != list(range(len(numbers))):
            raise check.error(ValueError, f"{numbers} is no permutation.")
        return tuple(np.argsort(numbers).tolist())


class UnravelIndex(Primitive):
    """The coordinates of flat positions in the shape `dims`, with one row for each axis."""

    def __call__(self, indices: Tensor, dims: Any) -> Tensor:
        shape, given = check.integers("dims", dims, minimum=1), as_tensor(indices)
        flat = CheckLabels(math.prod(shape))(as_index(given))
        rows = [flat // math.prod(shape[axis + 1 :]) % size for axis, size in enumerate(shape)]
        return E.cast(_joining.stack(rows), given.dtype)


class EmbeddingLookup(Primitive):
    """The rows of a table whose first row has the number `offset`. An index outside the table gives zeros."""

    def __call__(self, input_params: Tensor, input_indices: Tensor, offset: int) -> Tensor:
        table, index = with_axes(input_params, 1), as_index(as_tensor(input_indices)) - offset
        is_inside = (index >= 0) & (index < len(table))
        rows = gather(table, E.where(is_inside, index, 0), 0)
        return E.where(is_inside.reshape(index.shape + (1,) * (table.ndim - 1)), rows, False)
