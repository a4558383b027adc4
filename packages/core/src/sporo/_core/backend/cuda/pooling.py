"""Plans for pooling."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from math import prod

from sporo._core.backend.cuda.kernel import Function, Kernel, c_type, plans_on_gpu, typed
from sporo._core.backend.plans import widened
from sporo._core.base.settings import settings
from sporo._core.dispatch.primitive import Primitive
from sporo._core.primitives.pool import MaxPool, MaxPoolGrad, SumPool, SumPoolGrad
from sporo._core.primitives.window import Window
from sporo._core.tensor.spec import Spec


def channels_last(primitive: Primitive, *specs: Spec) -> Sequence[Spec]:
    return [spec.channels_last() for spec in specs]


def window_function(name: str, spec: Spec) -> Function:
    return Function.of_files(name, "reduce.cuh", "windows.cu", **typed(spec.dtype))


def window_fields(window: Window, x: Spec, y: Spec) -> list[int]:
    """A `struct Window`."""
    missing = 3 - len(window.kernel)
    fields = x.shape[2:], y.shape[2:], window.kernel, window.stride, window.dilation
    return [value for field in fields for value in (*[1] * missing, *field)] + [0] * missing + list(window.before)


def _pooling(name: str, out: Spec, window: list[int], *options: int) -> Kernel | None:
    if out.dtype.is_complex:
        return None
    function = window_function(name, out)
    return Kernel(lambda site, *given: function.on_threads(out.size, out.size, out.shape[1], window, *options, *given))


@plans_on_gpu(MaxPool, channels_last)
def plan_max_pool(pool: MaxPool, x: Spec) -> Kernel | None:
    y = pool.infer(x)[0]
    return _pooling("max_pool", y, window_fields(pool.window, x, y))


@plans_on_gpu(SumPool, channels_last)
def plan_sum_pool(pool: SumPool, x: Spec) -> Kernel | None:
    y = pool.infer(x)
    return _pooling("sum_pool", y, window_fields(pool.window, x, y), True)


@plans_on_gpu(SumPoolGrad, channels_last)
def plan_sum_pool_grad(pool: SumPoolGrad, y: Spec) -> Kernel | None:
    x = pool.infer(y)
    return _pooling("sum_pool", x, window_fields(pool.window, x, y), False)


@plans_on_gpu(MaxPoolGrad, lambda pool, *specs: channels_last(pool, *widened(pool, *specs)))
def plan_max_pool_grad(pool: MaxPoolGrad, y: Spec, positions: Spec) -> Kernel | None:
    if settings.deterministic or not y.dtype.is_floating_point:
        return None
    function, device = Function.of_files("unpool", "unpool.cu", T=c_type(y.dtype)), settings.gpu
    sizes, nbytes = (y.size, y.shape[1], prod(pool.size), prod(y.shape[2:])), pool.infer(y, positions).nbytes
    return Kernel(
        lambda site, *given: [
            functools.partial(device.zero, given[-1], nbytes),
            *function.on_threads(y.size, *sizes, *given),
        ]
    )
