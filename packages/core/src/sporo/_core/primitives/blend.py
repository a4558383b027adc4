"""Weighted sums of the entries of one spatial axis of images, which is how they are resized and averaged over bins."""

from __future__ import annotations

from sporo._core.dispatch.primitive import Gradients, Primitive
from sporo._core.primitives.elementwise import at_least, full, where
from sporo._core.primitives.gather import Put, Take
from sporo._core.primitives.reduce import Reduce
from sporo._core.primitives.shape import reshape
from sporo._core.tensor.box import Tensor
from sporo._core.tensor.spec import Shape, Spec

NO_PLACE = -1


class Blend(Primitive):
    """x, places, weights -> x with one entry along the axis for each row of the two tables, which are constants.

    A row lists the int64 places that the entry draws on, and their weights. If it `has_gaps`, `NO_PLACE` fills up
    the short rows.
    """

    axis: int
    has_gaps: bool

    dims = "nc.,.,.->nc."
    reads = "12"

    def infer(self, x: Spec, places: Spec, weights: Spec) -> Spec:
        return Spec(_with_sizes(x.shape, self.axis, places.shape[0]), x.dtype, x.order)

    def decompose(self, x: Tensor, places: Tensor, weights: Tensor) -> Tensor:
        taken = reshape(Take(self.axis)(x, _flat(self, places)), _with_sizes(x.shape, self.axis, *places.shape))
        return Reduce("sum", (self.axis + 1,), False)(_weighted(self, taken, places, weights))

    def vjp(self, grad: Tensor, out: Tensor, x: Tensor, places: Tensor, weights: Tensor) -> Gradients:
        return BlendGrad(self.axis, self.has_gaps, x.shape[self.axis])(grad, places, weights), None, None


class BlendGrad(Primitive):
    """Add each entry of y, times its weights, to its places on an axis of length `size`."""

    axis: int
    has_gaps: bool
    size: int

    dims = "nc.,.,.->nc."
    reads = "12"

    def infer(self, y: Spec, places: Spec, weights: Spec) -> Spec:
        return Spec(_with_sizes(y.shape, self.axis, self.size), y.dtype, y.order)

    def decompose(self, y: Tensor, places: Tensor, weights: Tensor) -> Tensor:
        terms = _weighted(self, reshape(y, _with_sizes(y.shape, self.axis, places.shape[0], 1)), places, weights)
        empty = full(_with_sizes(y.shape, self.axis, self.size), 0, terms.dtype)
        return Put(self.axis, True)(
            empty, _flat(self, places), reshape(terms, _with_sizes(y.shape, self.axis, places.size))
        )

    def vjp(self, grad: Tensor, out: Tensor, y: Tensor, places: Tensor, weights: Tensor) -> Gradients:
        return Blend(self.axis, self.has_gaps)(grad, places, weights), None, None


def _with_sizes(shape: Shape, axis: int, *sizes: int) -> Shape:
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def _flat(blend: Blend | BlendGrad, places: Tensor) -> Tensor:
    return reshape(at_least(places, 0) if blend.has_gaps else places, (places.size,))


def _weighted(blend: Blend | BlendGrad, terms: Tensor, places: Tensor, weights: Tensor) -> Tensor:
    """The tables' two axes meet those of `terms` from the blended one on."""
    shape = (*places.shape, *[1] * (terms.ndim - blend.axis - 2))
    products = terms * reshape(weights, shape)
    return where(reshape(places, shape) > NO_PLACE, products, 0) if blend.has_gaps else products
