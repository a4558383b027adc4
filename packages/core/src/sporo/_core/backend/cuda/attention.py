"""Attention as its decomposition. With halves, the products run on tensor cores and all else in float32."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from sporo._core.backend.cuda.kernel import plans_on_gpu
from sporo._core.backend.cuda.products import WideMatMul
from sporo._core.dispatch.layers import Layer
from sporo._core.dispatch.primitive import Primitive
from sporo._core.primitives.attention import Attention, AttentionGrad, PackedAttention, PackedAttentionGrad
from sporo._core.primitives.elementwise import Convert
from sporo._core.primitives.matmul import MatMul
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Tensor
from sporo._core.tensor.spec import Spec
from sporo._core.tensor.value import Value


class _HalfProducts(Layer):
    """Gives every product half operands and a float32 result."""

    def __init__(self, half: dtypes.Type) -> None:
        self.half = half

    def apply(self, primitive: Primitive, values: Sequence[Value]) -> Any:
        if type(primitive) is not MatMul:
            return self.below.apply(primitive, values)
        return self.below.apply(WideMatMul(), list(map(self._narrowed, values)))

    def _narrowed(self, value: Value) -> Any:
        spec = value.spec.as_type(self.half)
        return value if value.spec is spec else self.below.apply(Convert(spec), (value,))


@plans_on_gpu(Attention)
@plans_on_gpu(AttentionGrad)
def plan_attention(primitive: Primitive, query: Spec, *others: Spec) -> Any:
    def expansion(*operands: Tensor) -> Any:
        with _HalfProducts(query.dtype):
            return primitive.decompose(*operands)

    return expansion if query.dtype in dtypes.HALVES else None


@plans_on_gpu(PackedAttention)
@plans_on_gpu(PackedAttentionGrad)
def plan_packed_attention(primitive: Primitive, *specs: Spec) -> None:
    """It decomposes into Attention, with its halves as they are."""
