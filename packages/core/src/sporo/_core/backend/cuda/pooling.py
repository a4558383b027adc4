"""Plans for pooling."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from sporo._core.backend.cuda.kernel import Function, Kernel, index_type, pack_for, plans_on_gpu, typed
from sporo._core.dispatch.primitive import Primitive
from sporo._core.primitives.pool import MaxPool, MaxPoolGrad, SumPool, SumPoolGrad
from sporo._core.primitives.window import Window
from sporo._core.tensor.spec import Spec


def channels_last(primitive: Primitive, *specs: Spec) -> Sequence[Spec]:
    return [spec.channels_last() for spec in specs]


def window_function(name: str, spec: Spec, **macros: object) -> Function:
    defaults = {"PACK": 1, "IS_FLAT": 1, "Index": "int64"}
    return Function.of_files(name, "reduce.cuh", "windows.cu", **typed(spec.dtype), **defaults | macros)


def window_fields(window: Window, x: Spec, y: Spec) -> list[int]:
    """A `struct Window`."""
    missing = 3 - len(window.kernel)
    fields = x.shape[2:], y.shape[2:], window.kernel, window.stride, window.dilation
    return [value for field in fields for value in (*[1] * missing, *field)] + [0] * missing + list(window.before)


def _pooling(name: str, window: Window, x: Spec, y: Spec, out: Spec, arguments: Any) -> Kernel | None:
    """`arguments` makes the kernel's last ones from the operands."""
    if out.dtype.is_complex:
        return None
    padded = [
        size + before + after + step for size, _, step, _, before, after in zip(x.shape[2:], *window, strict=True)
    ]
    pack, index = pack_for(out.dtype, out.shape[1]), index_type(max(x.size, y.size, *padded)).removeprefix("u")
    function, sizes = window_function(name, out, PACK=pack, Index=index), (out.size, out.shape[1])
    fields = window_fields(window, x, y)
    return Kernel(lambda site, *given: function.on_threads(out.size // pack, *sizes, fields, *arguments(*given)))


@plans_on_gpu(MaxPool, channels_last)
def plan_max_pool(pool: MaxPool, x: Spec) -> Kernel | None:
    y = pool.infer(x)[0]
    return _pooling("max_pool", pool.window, x, y, y, lambda *given: given)


@plans_on_gpu(SumPool, channels_last)
def plan_sum_pool(pool: SumPool, x: Spec) -> Kernel | None:
    y = pool.infer(x)
    return _pooling("sum_pool", pool.window, x, y, y, lambda x, y: (True, x, 0, y))


@plans_on_gpu(SumPoolGrad, channels_last)
def plan_sum_pool_grad(pool: SumPoolGrad, y: Spec) -> Kernel | None:
    x = pool.infer(y)
    return _pooling("sum_pool", pool.window, x, y, x, lambda y, x: (False, y, 0, x))


@plans_on_gpu(MaxPoolGrad, channels_last)
def plan_max_pool_grad(pool: MaxPoolGrad, y: Spec, positions: Spec) -> Kernel | None:
    x = pool.infer(y, positions)
    return _pooling("sum_pool", pool.window, x, y, x, lambda *given: (False, *given))
