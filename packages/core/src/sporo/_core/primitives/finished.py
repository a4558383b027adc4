"""Heavy primitives that also do the element-wise work around them. Only passes make these."""

from __future__ import annotations

from typing import Any, NamedTuple

from sporo._core.dispatch.primitive import Primitive
from sporo._core.primitives.matmul import matmul
from sporo._core.primitives.normalize import Normalize, NormalizeGrad
from sporo._core.tensor.spec import Spec


class Epilogue(NamedTuple):
    """The steps that finish a result, in this order. Their operands follow those of the heavy primitive."""

    bias: bool = False  # one for each channel
    eps: float | None = None  # of a FixedBatchNorm, with its mean, variance, weight and bias
    residual: bool = False
    activation: str | None = None  # "relu" or "relu6"

    def steps(self) -> list[str]:
        return [name for name, step in zip(self._fields, self, strict=True) if step is not None and step is not False]

    def operand_count(self) -> int:
        return self.bias + 4 * (self.eps is not None) + self.residual


PLAIN = Epilogue()


class Finished(Primitive):
    """A primitive of float32 or halves whose first result goes through an epilogue before it is stored."""

    head: Primitive
    epilogue: Epilogue

    @property
    def name(self) -> str:
        labels = {"eps": "batch norm", "activation": self.epilogue.activation}
        return " + ".join([self.head.name, *[labels.get(step) or step for step in self.epilogue.steps()]])

    def head_operands(self, operands: tuple[Spec, ...]) -> tuple[Spec, ...]:
        return operands[: len(operands) - self.epilogue.operand_count()]

    def infer(self, *operands: Spec) -> Any:
        return self.head.infer(*self.head_operands(operands))


class Followed(Primitive):
    """A matrix product, and a sequel whose first operand is its result. The sequel's others follow the product's.

    It gives the product's result if it keeps that, and then the sequel's results.
    """

    product: Primitive
    sequel: Primitive
    operand_count: int  # the sequel's others
    keeps_result: bool

    @property
    def name(self) -> str:
        return f"{self.product.name} + {self.sequel.name}"

    def product_operands(self, operands: tuple[Spec, ...]) -> tuple[Spec, ...]:
        return operands[: len(operands) - self.operand_count]

    def infer(self, *operands: Spec) -> tuple[Spec, ...]:
        result = self.product.infer(*self.product_operands(operands))
        results = self.sequel.infer(result, *operands[-2:]) if isinstance(self.sequel, Normalize) else (result,)
        return (result, *results) if self.keeps_result else results


class SummingMatMul(Primitive):
    """a @ b of float32 matrices, and the sum of each row of `a`, which is stored transposed."""

    name = "MatMul + reduce_sum"

    def infer(self, a: Spec, b: Spec) -> tuple[Spec, Spec]:
        return matmul.infer(a, b), Spec(a.shape[:1], a.dtype)

    def flops(self, out: Spec, *specs: Spec) -> int:
        return matmul.flops(out, *specs) + specs[0].size


class ActivatedNormalizeGrad(Primitive):
    """A NormalizeGrad that starts behind the activation. It takes the bias too, to recompute the activation."""

    forward: Normalize
    activation: str

    @property
    def name(self) -> str:
        return f"{self.activation}_grad + {NormalizeGrad(self.forward).name}"

    def infer(self, *operands: Spec) -> Any:
        return NormalizeGrad(self.forward).infer(*operands[:-1])
