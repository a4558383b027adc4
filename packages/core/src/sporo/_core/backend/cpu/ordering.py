"""Plans for sorting, selection, searching and counting."""

from __future__ import annotations

from math import prod

from sporo._core.backend.cpu.native import kernels
from sporo._core.backend.cpu.operands import has_kernels, in_words, rows
from sporo._core.backend.layouts import around, in_c_order
from sporo._core.backend.plans import plans
from sporo._core.primitives.argsort import ArgSort
from sporo._core.primitives.bins import Compress, Coordinates, Histogram, Locate, Tally
from sporo._core.primitives.ordering import Median, Sorted
from sporo._core.tensor import dtypes
from sporo._core.tensor.spec import Spec
from sporo._native import Kernel


def _can_order(x: Spec, axis: int) -> bool:
    return has_kernels(x) and x.shape[axis] < 2**32


@plans(ArgSort, in_c_order)
@plans(Sorted, in_c_order)
def plan_sort(sort: ArgSort | Sorted, x: Spec) -> Kernel | None:
    if not _can_order(x, sort.axis):
        return None
    line = x.dtype._name, *around(x.shape, sort.axis)
    if isinstance(sort, ArgSort):
        return kernels.sort(*line, x.shape[sort.axis], sort.descending, False, False)
    return kernels.sort(*line, sort.count, sort.descending, True, sort.dtype is dtypes.int32)


@plans(Median, in_c_order)
def plan_median(median: Median, x: Spec) -> Kernel | None:
    if not _can_order(x, median.axis):
        return None
    return kernels.median(x.dtype._name, *around(x.shape, median.axis), median.skips_nan)


@plans(Locate, in_words)
def plan_locate(locate: Locate, sorted_rows: Spec, values: Spec) -> Kernel | None:
    if not has_kernels(values) or sorted_rows.dtype is not values.dtype:
        return None
    *batch, size = sorted_rows.shape
    return kernels.search(values.dtype._name, prod(batch), size, prod(values.shape[len(batch) :]), locate.right)


@plans(Coordinates, in_c_order)
def plan_coordinates(coordinates: Coordinates, mask: Spec) -> Kernel:
    return kernels.nonzero(mask.shape, coordinates.count)


@plans(Compress, in_c_order)
def plan_compress(compress: Compress, x: Spec, mask: Spec) -> Kernel:
    return kernels.compress(x.dtype.itemsize, x.size, compress.count)


@plans(Tally, in_c_order)
def plan_tally(tally: Tally, numbers: Spec, *weights: Spec) -> Kernel | None:
    dtype = weights[0].dtype._name if weights else None
    has_kernel = dtype in (None, "int64", "float32", "float64")
    return kernels.tally(numbers.size, tally.count, dtype) if has_kernel else None


@plans(Histogram, rows)
def plan_histogram(histogram: Histogram, x: Spec, low: Spec, high: Spec) -> Kernel:
    return kernels.histogram(x.dtype._name, x.size, histogram.count)
