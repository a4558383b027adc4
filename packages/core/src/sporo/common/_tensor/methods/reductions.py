"""Tensor methods that reduce, accumulate or sort along axes."""

from __future__ import annotations

from typing import Any

import numpy as np

from sporo import ops
from sporo._core.base import check
from sporo._core.dispatch.fusing import fused
from sporo._core.primitives.reduce import sum_to_shape
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Box, Tensor
from sporo._core.tensor.dtypes import Type
from sporo._core.tensor.extremes import Extremes
from sporo.common._tensor.methods.arguments import UNSET, either, sizes_of
from sporo.ops._arrays.searching import distinct
from sporo.ops._math.reductions import Axes, mean_in, with_synonyms


def _extreme(self: Tensor, largest: bool, dim: Any, keep: bool, options: dict[str, Any]) -> Any:
    values_only, with_indices = (ops.amax, ops.max) if largest else (ops.amin, ops.min)
    if not options and (dim is None or type(dim) is int):
        return values_only(self, None, keep) if dim is None else Extremes(*with_indices(self, dim, keep))
    gives_indices = options.pop("return_indices", isinstance(dim, int | np.integer) and set(options) <= {"keepdim"})
    limits = {name: options.pop(name) for name in ("initial", "where") if name in options}
    found = (with_indices if gives_indices else values_only)(self, *with_synonyms(dim, keep, options), **limits)  # type: ignore[arg-type]
    return Extremes(*found) if gives_indices else found


def _spread_arguments(axis: Axes, ddof: int, keep: bool, options: dict[str, Any]) -> tuple[Axes, int, bool]:
    if not {"dim", "correction", "keepdim"}.isdisjoint(options):
        ddof = options.pop("correction", ddof or 1)
    axis, keep = with_synonyms(axis, keep, options)
    return axis, ddof, keep


class ReductionMethods(Box):
    nanquantile = ops.nanquantile
    quantile = ops.quantile
    amax = ops.amax
    amin = ops.amin
    aminmax = ops.aminmax
    bincount = ops.bincount
    cov = ops.cov
    cummax = ops.cummax
    cummin = ops.cummin
    cumprod = ops.cumprod
    diff = ops.diff
    histc = ops.histc
    logcumsumexp = ops.logcumsumexp
    logsumexp = ops.logsumexp
    msort = ops.msort
    nanmean = ops.nanmean
    nanmedian = ops.nanmedian
    norm = ops.norm
    renorm = ops.renorm
    topk = ops.topk
    unique_consecutive = ops.unique_consecutive

    def sum(
        self: Tensor, dim: Axes = None, *rest: Any, dtype: Type | None = None, initial: Any = None, **synonyms: Any
    ) -> Tensor:
        """The sum along one axis or several, by default of all elements.

        The arguments are PyTorch's, `(dim, keepdim, *, dtype)`, or NumPy's, `(axis, dtype, keepdims, initial)`.
        `keepdim` keeps the axes, with size 1, and `initial` is added to each sum. Without a dtype, integers and bools
        give int64.

        >>> x = Tensor([[1, 2], [3, 4]])
        >>> x.sum().item(), x.sum(0).tolist(), x.sum(axis=1, keepdims=True).tolist()
        (10, [4, 6], [[3], [7]])
        """
        if not rest or isinstance(rest[0], bool):
            (keep,) = rest or (False,)
        else:
            defaults: tuple[Any, ...] = dtype, False, initial
            dtype, keep, initial = rest + defaults[len(rest) :]
        if synonyms:
            dim, keep = with_synonyms(dim, keep, synonyms)
        total = ops.sum(self, dim, keep, dtype=dtype)
        return total if initial is None else ops.cast(total + initial, total.dtype)

    def nansum(
        self: Tensor, dim: Axes = None, keepdim: bool = False, *, dtype: Type | None = None, **synonyms: Any
    ) -> Tensor:
        """The sum, leaving out NaN."""
        return ops.nansum(self, *with_synonyms(dim, keepdim, synonyms), dtype=dtype)

    @fused
    def sum_to_size(self: Tensor, *size: Any) -> Tensor:
        """Sum over the axes along which a tensor of this size would have to broadcast."""
        shape = check.shape(sizes_of(size), "size")
        if check.broadcast(shape, self.shape) != self.shape:
            raise check.error(ValueError, f"size {shape} does not broadcast to {self.shape}.")
        return sum_to_shape(self, shape)

    def mean(
        self: Tensor, dim: Axes = None, keepdim: bool = False, *, dtype: Type | None = None, **synonyms: Any
    ) -> Tensor:
        """The mean along one axis or several, by default of all elements. `keepdim` keeps the axes, with size 1.

        It is computed in `dtype`, or else in this tensor's, so the mean of integers is cut towards zero. `axis` and
        `keep_dims` are other names for the arguments.

        >>> Tensor([[1.0, 2.0], [3.0, 6.0]]).mean(axis=1).tolist()
        [1.5, 4.5]
        """
        return mean_in(self, *with_synonyms(dim, keepdim, synonyms), dtype)

    def median(self: Tensor, axis: Any = None, keepdims: bool = False, **synonyms: Any) -> tuple[Tensor, Tensor]:
        """The middle values along an axis, by default the last, and their positions."""
        axis, keepdims = with_synonyms(axis, keepdims, synonyms)
        return ops.median(self, -1 if axis is None else axis, keepdims)

    def prod(
        self: Tensor, dim: Axes = None, keepdim: bool = False, dtype: Type | None = None, **synonyms: Any
    ) -> Tensor:
        """The product along one axis or several, by default of all elements. `keepdim` keeps the axes, with size 1.

        Without a dtype, integers and bools give int64. `axis` and `keep_dims` are other names for the arguments.

        >>> Tensor([[1, 2], [3, 4]]).prod(1).tolist()
        [2, 12]
        """
        return ops.prod(self, *with_synonyms(dim, keepdim, synonyms), dtype)

    def all(self: Tensor, axis: Axes = None, keep_dims: bool = False, **synonyms: Any) -> Tensor:
        """Whether every element is non-zero, along one axis or several, by default over the whole tensor.

        `keep_dims` keeps the axes, with size 1. `dim` and `keepdim` are other names for the arguments.

        >>> Tensor([[1, 0], [2, 3]]).all(1).tolist()
        [False, True]
        """
        return ops.all(self, *with_synonyms(axis, keep_dims, synonyms))

    def any(self: Tensor, axis: Axes = None, keep_dims: bool = False, **synonyms: Any) -> Tensor:
        """Whether some element is non-zero, along one axis or several, by default over the whole tensor.

        `keep_dims` keeps the axes, with size 1. `dim` and `keepdim` are other names for the arguments.

        >>> Tensor([[0, 0], [0, 3]]).any(1).tolist()
        [False, True]
        """
        return ops.any(self, *with_synonyms(axis, keep_dims, synonyms))

    def count_nonzero(
        self: Tensor, axis: Axes = None, keep_dims: bool = False, dtype: Type | None = None, **synonyms: Any
    ) -> Tensor:
        """The number of non-zero values: int32, but int64 in the form `(dim=)`."""
        natural = dtypes.int64 if "dim" in synonyms else dtypes.int32
        return ops.count_nonzero(self, *with_synonyms(axis, keep_dims, synonyms), dtype or natural)

    def max(self: Tensor, dim: Axes = None, keepdim: bool = False, **options: Any) -> Any:
        """The largest element, or the largest values along an axis.

        With one axis given by position or as `dim`, the result is a pair of the values and their positions, as in
        PyTorch. Used as a tensor, the pair stands for the values. With NumPy's keywords (`axis`, `keepdims`, `initial`,
        `where`), the result is only the values, unless `return_indices=True`.

        >>> x = Tensor([[1, 5], [3, 2]])
        >>> x.max().item(), x.max(axis=1).tolist(), [each.tolist() for each in x.max(1)]
        (5, [5, 3], [[5, 3], [1, 0]])
        """
        return _extreme(self, True, dim, keepdim, options)

    def min(self: Tensor, dim: Axes = None, keepdim: bool = False, **options: Any) -> Any:
        """The smallest element, or the smallest values along an axis.

        With one axis given by position or as `dim`, the result is a pair of the values and their positions, as in
        PyTorch. Used as a tensor, the pair stands for the values. With NumPy's keywords (`axis`, `keepdims`, `initial`,
        `where`), the result is only the values, unless `return_indices=True`.

        >>> x = Tensor([[1, 5], [3, 2]])
        >>> x.min().item(), x.min(axis=1).tolist(), [each.tolist() for each in x.min(1)]
        (1, [1, 2], [[1, 2], [0, 1]])
        """
        return _extreme(self, False, dim, keepdim, options)

    def argmax(self: Tensor, axis: int | None = None, keepdims: bool = False, **synonyms: Any) -> Tensor:
        """The int64 position of the first largest value along an axis, or by default in the flattened tensor.

        `keepdims` keeps the axis, with size 1. `dim` and `keepdim` are other names for the arguments.

        >>> Tensor([[1, 5, 5], [3, 2, 0]]).argmax(1).tolist()
        [1, 0]
        """
        return ops.argmax(self, *with_synonyms(axis, keepdims, synonyms))  # type: ignore[arg-type]

    def argmin(self: Tensor, axis: int | None = None, keepdims: bool = False, **synonyms: Any) -> Tensor:
        """The int32 position of the first smallest value along an axis, or by default in the flattened tensor.

        `keepdims` keeps the axis, with size 1. `dim` and `keepdim` are other names for the arguments.

        >>> Tensor([[1, 1, 5], [3, 2, 0]]).argmin(1).tolist()
        [0, 2]
        """
        return ops.argmin(self, *with_synonyms(axis, keepdims, synonyms))  # type: ignore[arg-type]

    def argmax_with_value(self: Tensor, axis: int | None = 0, keep_dims: bool = False) -> tuple[Tensor, Tensor]:
        """The largest values along an axis, and their positions. With no axis, both are 0-d."""
        return ops.max(self, axis, keep_dims and axis is not None)

    def argmin_with_value(self: Tensor, axis: int | None = 0, keep_dims: bool = False) -> tuple[Tensor, Tensor]:
        """The smallest values along an axis, and their positions. With no axis, both are 0-d."""
        return ops.min(self, axis, keep_dims and axis is not None)

    def var(self: Tensor, axis: Axes = None, ddof: int = 0, keepdims: bool = False, **options: Any) -> Tensor:
        """The variance along one axis or several, by default of all elements.

        The divisor is N - `ddof`, which by default is N, as in NumPy. With any of PyTorch's keywords (`dim`,
        `correction`, `keepdim`), it is N - `correction`, which by default is N - 1.

        >>> x = Tensor([1.0, 3.0])
        >>> x.var(axis=0).item(), x.var(dim=0).item()
        (1.0, 2.0)
        """
        return ops.var(self, *_spread_arguments(axis, ddof, keepdims, options))

    def std(self: Tensor, axis: Axes = None, ddof: int = 0, keepdims: bool = False, **options: Any) -> Tensor:
        """The standard deviation along one axis or several, by default of all elements.

        The divisor is N - `ddof`, which by default is N, as in NumPy. With any of PyTorch's keywords (`dim`,
        `correction`, `keepdim`), it is N - `correction`, which by default is N - 1.

        >>> Tensor([1.0, 5.0]).std().item(), Tensor([1.0, 3.0, 5.0]).std(dim=0).item()
        (2.0, 2.0)
        """
        return ops.std(self, *_spread_arguments(axis, ddof, keepdims, options))

    def cumsum(self: Tensor, axis: int | None = UNSET, dtype: Type | None = None, *, dim: int = UNSET) -> Tensor:
        """The running sum along an axis, or by default over the flattened tensor. `dim` is another name for `axis`.

        `dtype` is the type to compute in. Without it, bools and integers of under 32 bits give int32.

        >>> Tensor([[1, 2], [3, 4]]).cumsum(1).tolist()
        [[1, 3], [3, 7]]
        """
        axis = either("axis", axis, dim, None)
        return ops.cumsum(ops.ravel(self) if axis is None else self, axis or 0, dtype)

    def softmax(self: Tensor, axis: int = UNSET, dtype: Type | None = None, *, dim: int = UNSET) -> Tensor:
        """Turn the scores along an axis into probabilities that add up to 1: `exp(x) / sum(exp(x))`.

        The axis must be given, by position or as `axis` or `dim`. `dtype` converts the tensor first.

        >>> Tensor([[3.0, 3.0], [0.0, -np.inf]]).softmax(-1).tolist()
        [[0.5, 0.5], [1.0, 0.0]]
        """
        return ops.softmax(self, either("axis", axis, dim), dtype=dtype)

    def sort(
        self: Tensor, dim: int = UNSET, descending: bool = False, stable: bool = False, *, axis: int = UNSET
    ) -> Any:
        """The values sorted along an axis, by default the last, and the position that each came from, as a pair.

        Equal values keep their order, whatever `stable` says. `axis` is another name for `dim`.

        >>> values, positions = Tensor([30, 10, 20]).sort()
        >>> values.tolist(), positions.tolist()
        ([10, 20, 30], [1, 2, 0])
        """
        return ops.sort(self, either("dim", dim, axis, -1), descending)

    def argsort(
        self: Tensor, axis: int = UNSET, descending: bool = False, stable: bool = False, *, dim: int = UNSET
    ) -> Tensor:
        """The int32 positions that would sort an axis, by default the last.

        Equal values keep their order, whatever `stable` says. `dim` is another name for `axis`.

        >>> Tensor([30, 10, 20]).argsort(descending=True).tolist()
        [0, 2, 1]
        """
        return ops.argsort(self, either("axis", axis, dim, -1), descending)

    def unique(
        self: Tensor,
        sorted: bool = True,
        return_inverse: bool = False,
        return_counts: bool = False,
        dim: int | None = None,
    ) -> Any:
        """The distinct elements, or entries of `dim`, always sorted.

        If asked, it also gives each one's place among them, and the counts. Their number depends on data, so it leaves
        a graph.
        """
        return distinct(self, dim, True, return_inverse, return_counts)

    def ptp(self: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
        """The largest value less the smallest, along an axis or over all.

        >>> Tensor([4, 9, 2]).ptp().item()
        7
        """
        return ops.amax(self, axis, keepdims) - ops.amin(self, axis, keepdims)
