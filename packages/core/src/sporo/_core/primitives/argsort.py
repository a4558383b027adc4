"""The order of the items along an axis, which both gathers and picks by rank need. NaN counts as the largest."""

from __future__ import annotations

from sporo._core.dispatch.primitive import ArrayModule, Primitive, all_but
from sporo._core.primitives.reduce import check_comparable
from sporo._core.tensor import dtypes
from sporo._core.tensor.spec import Spec
from sporo._core.tensor.value import Array


class ArgSort(Primitive):
    """The positions that sort an axis. Stable in both directions."""

    axis: int
    descending: bool

    is_differentiable = False
    stored_as = "ArgSort", "axis", "descending"

    def infer(self, x: Spec) -> Spec:
        check_comparable(x, ())
        return Spec(x.shape, dtypes.int64)

    def reference(self, xp: ArrayModule, x: Array) -> Array:
        if not self.descending:
            return xp.argsort(x, self.axis, kind="stable")
        return x.shape[self.axis] - 1 - xp.flip(xp.argsort(xp.flip(x, self.axis), self.axis, kind="stable"), self.axis)

    def shifted(self) -> Primitive:
        return ArgSort(self.axis + 1, self.descending)

    def suits(self, *specs: Spec) -> bool:
        return self.axis < specs[0].ndim

    def split_dims(self, *specs: Spec) -> str:
        return all_but(specs[0].ndim, self.axis)
