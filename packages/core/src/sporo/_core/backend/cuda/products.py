"""Plans for matrix products."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from math import prod
from typing import Any

from sporo._core.backend.cuda.cublas import TYPES, Gemm, Matrices, cublas_of
from sporo._core.backend.cuda.kernel import Function, Kernel, c_type, collapsed, plans_on_gpu
from sporo._core.backend.cuda.launches import Call
from sporo._core.backend.layouts import in_c_order
from sporo._core.base import check
from sporo._core.base.settings import settings
from sporo._core.primitives.elementwise import add, full
from sporo._core.primitives.matmul import MatMul
from sporo._core.primitives.quantized import PANEL, QuantizedMatMul
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Tensor
from sporo._core.tensor.spec import Shape, Spec

LARGEST_SIZE = 2**31 - 1  # cuBLAS counts in ints
FEW_ROWS, WARPS = 8, 16  # that the kernel for quantized weights takes, and has in a block


class WideMatMul(MatMul):
    """A product of halves whose sums are kept in float32."""

    def infer(self, a: Spec, b: Spec, *bias: Spec) -> Spec:
        return super().infer(a, b, *bias).as_type(dtypes.widened(a.dtype))


def _matrices(spec: Spec, batch: Shape) -> Matrices | None:
    """How cuBLAS can read an operand where it lies, if it can."""
    *leading, row_stride, column_stride = spec.strides_within(len(batch) + 2)
    sizes, (strides,) = collapsed(batch, leading)
    if len(sizes) > 1:
        return None
    if column_stride <= 1:
        return Matrices(False, row_stride or spec.shape[-1], strides[0])
    return Matrices(True, column_stride, strides[0]) if row_stride <= 1 else None


def _operands(matmul: MatMul, a: Spec, b: Spec, *bias: Spec) -> Sequence[Spec]:
    batch = matmul.infer(a, b).shape[:-2]

    def readable(spec: Spec) -> Spec:
        options = (spec, spec.in_c_order()) if spec.dtype._name in TYPES else ()
        whole = Spec((*batch, *spec.shape[-2:]), spec.dtype)
        return next((option for option in options if _matrices(option, batch)), whole)

    return [readable(a), readable(b), *bias]


@plans_on_gpu(MatMul, _operands)
@plans_on_gpu(WideMatMul, _operands)
def plan_matmul(matmul: MatMul, a: Spec, b: Spec, *bias: Spec) -> Any:
    out = matmul.infer(a, b)
    if bias and not (a.size and b.size and a.dtype.is_floating_point):
        return functools.partial(_plus_bias, matmul)
    if not (a.size and b.size):
        return lambda a, b: full(out.shape, 0, out.dtype)
    batch, (m, k), n = out.shape[:-2], a.shape[-2:], b.shape[-1]
    if a.dtype._name not in TYPES:
        function = Function.of_files("product", "product.cu", T=c_type(a.dtype))
        return Kernel(lambda site, *given: function.on_threads(out.size, out.size, m, k, n, *given))
    left: Any = _matrices(a, batch)
    right: Any = _matrices(b, batch)
    count, device = prod(batch), settings.gpu
    if not right.stride and not left.is_transposed and left.stride == m * left.leading:
        count, m = 1, count * m  # all rows meet one matrix, so they are one product
    if max(count, m, k, n, left.leading, right.leading) > LARGEST_SIZE:
        raise check.error(ValueError, f"shapes {a.shape} and {b.shape} have an axis too long for cuBLAS; split it.")
    gemm = Gemm(count, m, k, n, left, right, a.dtype._name, out.dtype._name, settings.matmul_allows_tf32, bool(bias))
    if (product := cublas_of(device).product(gemm)) is not None:
        multiply = product.multiply_and_add if bias else product.multiply
        return Kernel(lambda site, *given: [Call(multiply, (*given, site.scratch))], product.workspace)
    if bias:
        return functools.partial(_plus_bias, matmul)
    raise check.error(ValueError, f"cuBLAS cannot multiply shapes {a.shape} and {b.shape}; split them.")


@plans_on_gpu(QuantizedMatMul, in_c_order)
def plan_quantized_product(product: QuantizedMatMul, x: Spec, *others: Spec) -> Kernel | None:
    """Many rows are worth unpacking the whole matrix for, so that cuBLAS can multiply them."""
    if x.shape[0] > FEW_ROWS:
        return None
    (bits, n, k), rows = product.packing, x.shape[0]
    function = Function.of_files("quantized_product", "quantized.cu", T=c_type(x.dtype), BITS=bits, WARPS=WARPS)
    return Kernel(lambda site, *given: function.on_blocks(rows * -(-n // PANEL), 32 * WARPS, rows, k, n, *given))


def _plus_bias(matmul: MatMul, a: Tensor, b: Tensor, bias: Tensor) -> Tensor:
    return add(matmul(a, b), bias)
