"""Plans for pools, and for the weighted sums that resize and sample images."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

import numpy as np

from sporo._core.backend.cpu.native import kernels
from sporo._core.backend.cpu.operands import (
    around_in_memory,
    float32_only,
    float32_or_halves,
    geometry,
    has_kernels,
    images,
    in_words,
)
from sporo._core.backend.layouts import in_c_order
from sporo._core.backend.plans import Plan, expansion_plan, plans, unchanged, widened
from sporo._core.dispatch.bind import constant
from sporo._core.primitives.blend import Blend, BlendGrad
from sporo._core.primitives.pool import BinMaxima, MaxPool, MaxPoolGrad, SumPool, SumPoolGrad, at_positions
from sporo._core.primitives.sample import Sample, SampleGrad, SampleSlopes
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Tensor
from sporo._core.tensor.spec import Spec
from sporo._native import Kernel


def _max_pool_operands(pool: MaxPool, x: Spec) -> Sequence[Spec]:
    return images(1, unchanged)(pool, x) if dtypes.widened(x.dtype) is dtypes.float32 else [x]


@plans(MaxPool, _max_pool_operands)
def plan_max_pool(pool: MaxPool, x: Spec) -> Kernel | Plan | None:
    """Only float32 and halves have vector loops. The other dtypes take their windows as bins."""
    window, size = pool.window, pool.window.output_size(x.shape)
    if dtypes.widened(x.dtype) is dtypes.float32:
        return kernels.max_pool(x.shape[0], x.shape[1], geometry(window, x.shape[2:], size), x.dtype._name)
    if not has_kernels(x):
        return None
    bounds = []
    for n, count, kernel, stride, dilation, before, _ in zip(x.shape[2:], size, *window, strict=True):
        starts = np.arange(count) * stride - before
        taps = np.minimum(kernel - 1, (n - 1 - starts) // dilation)
        bounds.append(np.stack([np.maximum(starts, starts % dilation), starts + taps * dilation], 1))

    def pooled(images: Tensor) -> tuple[Tensor, Tensor]:
        positions = BinMaxima(window.kernel, window.dilation, False)(images, *map(constant, bounds))
        return at_positions(images, positions), positions

    return expansion_plan(pooled, (x,), pool.infer(x))


def _bin_operands(bins: BinMaxima, x: Spec, *bounds: Spec) -> Sequence[Spec]:
    return [*(in_words(bins, x) if has_kernels(x) else [x]), *in_c_order(bins, *bounds)]


@plans(BinMaxima, _bin_operands)
def plan_bin_maxima(bins: BinMaxima, x: Spec, *bounds: Spec) -> Kernel | None:
    if not has_kernels(x):
        return None
    maps, counts = prod(x.shape[:2]), [each.shape[-2] for each in bounds]
    return kernels.bin_maxima(x.dtype._name, maps, x.shape[2:], counts, bins.widths, bins.steps, bins.per_map)


@plans(MaxPoolGrad, images(2, unchanged))
@float32_or_halves
def plan_max_pool_grad(pool: MaxPoolGrad, y: Spec, positions: Spec) -> Kernel:
    return kernels.max_pool_grad(y.shape[0], y.shape[1], prod(pool.size), prod(y.shape[2:]), y.dtype._name)


@plans(SumPool, images(1, unchanged))
@float32_or_halves
def plan_sum_pool(pool: SumPool, x: Spec) -> Kernel:
    window = geometry(pool.window, x.shape[2:], pool.window.output_size(x.shape))
    return kernels.sum_pool(x.shape[0], x.shape[1], window, x.dtype._name)


@plans(SumPoolGrad, images(1, unchanged))
@float32_or_halves
def plan_sum_pool_grad(pool: SumPoolGrad, y: Spec) -> Kernel:
    return kernels.sum_pool_grad(y.shape[0], y.shape[1], geometry(pool.window, pool.size, y.shape[2:]), y.dtype._name)


def _blend_operands(blend: Blend | BlendGrad, x: Spec, *tables: Spec) -> Sequence[Spec]:
    return widened(blend, x, *in_c_order(blend, *tables))


@plans(Blend, _blend_operands)
@plans(BlendGrad, _blend_operands)
@float32_only
def plan_blend(blend: Blend | BlendGrad, x: Spec, places: Spec, weights: Spec) -> Kernel:
    (outer, size, inner), (count, taps) = around_in_memory(x, blend.axis), places.shape
    if isinstance(blend, BlendGrad):
        return kernels.blend(outer, blend.size, inner, count, taps, True)
    return kernels.blend(outer, size, inner, count, taps, False)


_SAMPLERS = {Sample: kernels.sample, SampleGrad: kernels.sample_grad, SampleSlopes: kernels.sample_slopes}


@plans(Sample, images(1))
@plans(SampleGrad, images(1))
@plans(SampleSlopes, images(2))
@float32_only
def plan_sample(sample: Sample | SampleGrad | SampleSlopes, image: Spec, *others: Spec) -> Kernel | None:
    if not 0 < prod(sample.size) <= 2**30:
        return None
    return _SAMPLERS[type(sample)](image.shape[0], image.shape[1], sample.size, prod(others[-1].shape[1:]))
