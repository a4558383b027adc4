"""Plans for products with a sparse matrix."""

from __future__ import annotations

from collections.abc import Sequence

from sporo._core.backend.cpu.native import kernels
from sporo._core.backend.plans import plans
from sporo._core.dispatch.primitive import Primitive
from sporo._core.primitives.sparse import SampledProduct, SparseProduct
from sporo._core.tensor import dtypes
from sporo._core.tensor.spec import Spec
from sporo._native import Kernel


def _widened_rows(primitive: Primitive, *specs: Spec) -> Sequence[Spec]:
    return [Spec(spec.shape, dtypes.widened(spec.dtype)) for spec in specs]


@plans(SparseProduct, _widened_rows)
def plan_sparse_product(product: SparseProduct, rows: Spec, columns: Spec, values: Spec, dense: Spec) -> Kernel | None:
    if dense.dtype is not dtypes.float32:
        return None
    return kernels.sparse_product(rows.size, product.height, dense.shape[0], dense.shape[1], product.are_rows_sorted)


@plans(SampledProduct, _widened_rows)
def plan_sampled_product(product: SampledProduct, rows: Spec, columns: Spec, left: Spec, right: Spec) -> Kernel | None:
    return kernels.sampled_product(rows.size, left.shape[0], *right.shape) if left.dtype is dtypes.float32 else None
