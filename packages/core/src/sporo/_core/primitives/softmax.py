"""Softmax and cross-entropy, over the last axis."""

from __future__ import annotations

from sporo._core.base import check
from sporo._core.dispatch.primitive import ArrayModule, Gradients, Primitive
from sporo._core.primitives.elementwise import cast, eq, exp, where
from sporo._core.primitives.gather import arange
from sporo._core.primitives.reduce import Reduce
from sporo._core.primitives.shape import reshape
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Tensor
from sporo._core.tensor.spec import Spec
from sporo._core.tensor.value import Array


class Softmax(Primitive):
    """Softmax, or its logarithm. The result is laid out like x, so to move another axis to the end copies nothing."""

    log: bool

    dims = "*.->*."
    reads = "o"
    is_fragile = True

    def infer(self, x: Spec) -> Spec:
        return _floating(x)

    def reference(self, xp: ArrayModule, x: Array) -> Array:
        if not x.size:
            return x
        shifted = x - x.max(-1, keepdims=True)  # the shift keeps exp finite
        weights = xp.exp(shifted)
        total = weights.sum(-1, keepdims=True)
        return shifted - xp.log(total) if self.log else weights / total

    def vjp(self, grad: Tensor, out: Tensor, x: Tensor) -> Gradients:
        return (SoftmaxGrad(self.log)(grad, out),)


class SoftmaxGrad(Primitive):
    """From the gradient of a Softmax's result, and that result, to the gradient of its operand."""

    log: bool

    dims = "*.,*.->*."
    writes_over = 0

    def infer(self, grad: Spec, out: Spec) -> Spec:
        shape = check.broadcast(grad.shape, out.shape)
        return out if shape == out.shape else Spec(shape, out.dtype)

    def decompose(self, grad: Tensor, out: Tensor) -> Tensor:
        terms = grad if self.log else grad * out
        total = Reduce("sum", (terms.ndim - 1,), True)(terms)
        return grad - exp(out) * total if self.log else out * (grad - total)


class CrossEntropy(Primitive):
    """The loss of each row of logits (rows, classes) for int64 labels (rows). It is 0 where the label is ignored."""

    ignore_index: int | None

    dims = "n.,n->n"
    reads = "01"
    stored_as = "CrossEntropy", "ignore_index"
    is_fragile = True

    def infer(self, logits: Spec, labels: Spec) -> Spec:
        if logits.ndim != 2 or labels.shape != logits.shape[:1]:
            shapes = f"logits of shape {logits.shape} and labels of shape {labels.shape}"
            raise check.error(ValueError, f"{shapes} are not (rows, classes) and (rows,).")
        return Spec(labels.shape, _floating(logits).dtype)

    def reference(self, xp: ArrayModule, logits: Array, labels: Array) -> Array:
        counted = labels != self.ignore_index
        bad = labels[counted & ((labels < 0) | (labels >= logits.shape[1]))]
        if bad.size:
            raise IndexError(f"label {bad[0]} is outside [0, {logits.shape[1]})")
        chosen = Softmax(True).reference(xp, logits)[xp.arange(len(labels)), labels * counted]
        return xp.where(counted, -chosen, 0)

    def vjp(self, grad: Tensor, out: Tensor, logits: Tensor, labels: Tensor) -> Gradients:
        return CrossEntropyGrad(self.ignore_index)(grad, logits, labels), None

    def suits(self, *specs: Spec) -> bool:
        return specs[1].dtype is dtypes.int64


class CrossEntropyGrad(Primitive):
    ignore_index: int | None

    dims = "n,n.,n->n."
    writes_over = 1  # the logits

    def infer(self, grad: Spec, logits: Spec, labels: Spec) -> Spec:
        return logits.in_c_order()

    def decompose(self, grad: Tensor, logits: Tensor, labels: Tensor) -> Tensor:
        column = (labels.size, 1)
        labels = reshape(labels, column)
        out = (Softmax(False)(logits) - cast(eq(labels, arange(logits.shape[1])), logits.dtype)) * reshape(grad, column)
        return out if self.ignore_index is None else where(eq(labels, self.ignore_index), 0, out)


def _floating(x: Spec) -> Spec:
    if not x.dtype.is_floating_point:
        raise check.error(TypeError, f"the logits must be floating, not {x.dtype}; convert them with astype.")
    return x
