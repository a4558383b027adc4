"""Tensor methods for copies, devices and the layout in memory."""

from __future__ import annotations

from typing import Any

from sporo import ops
from sporo._core.backend.devices import place_named
from sporo._core.base import check
from sporo._core.dispatch.bind import constant, peek
from sporo._core.dispatch.strides import is_dense
from sporo._core.dispatch.views import axes_of, unshared
from sporo._core.primitives.elementwise import Convert
from sporo._core.primitives.move import moved
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Box, Tensor, spec_of


def placed(x: Tensor, device: Any) -> Tensor:
    """`x` on the device that a user names. None names no change."""
    return x if device is None else moved(x, place_named(device))


class StorageMethods(Box):
    detach = ops.stop_gradient
    value = ops.identity
    is_meta = False

    @property
    def data(self: Tensor) -> Tensor:
        """A view with no gradient. Assigning to it writes the tensor."""
        return ops.stop_gradient(self)

    @data.setter
    def data(self: Tensor, value: Tensor) -> None:
        self.assign_value(value)

    @property
    def strides(self: Tensor) -> tuple[int, ...]:
        """The bytes between neighbours in memory, for each axis."""
        return tuple([step * self.itemsize for step in self.stride()])

    def copy(self: Tensor) -> Tensor:
        """A copy, through which gradients pass. A later write to one does not change the other.

        >>> x = Tensor([1, 2])
        >>> kept = x.copy()
        >>> x[0] = 9
        >>> kept.tolist()
        [1, 2]
        """
        return constant(peek(self)) if self.dtype is dtypes.string else ops.identity(self)

    clone = copy

    def move_to(self: Tensor, to: str, blocking: bool = True) -> Tensor:
        """A copy on "CPU" or "GPU".

        One that is away from the device that ops run on stays there until it is moved back. A copy is always
        complete before anything reads it, so `blocking` changes nothing.
        """
        result = placed(self, str(to))
        return StorageMethods.copy(self) if result is self else result

    def contiguous(self: Tensor) -> Tensor:
        """This tensor if its elements lie in memory row by row with no gaps, or else a copy in which they do.

        Ops take any layout, so no result depends on this call.

        >>> x = ops.ones((2, 3)).T
        >>> x.is_contiguous(), x.contiguous().is_contiguous()
        (False, True)
        """
        if spec_of(self).is_c_order and is_dense(axes_of(self)):
            return self
        return unshared(self, Convert(spec_of(self).in_c_order())(self), is_dense)

    def is_contiguous(self: Tensor) -> bool:
        """Whether the tensor is stored in C order, and is no view that skips or reorders elements of its root."""
        if spec_of(self).is_c_order and is_dense(axes_of(self)):
            return True
        unshared(self, None, is_dense)
        return False

    def is_shared(self: Tensor) -> bool:
        """False: no tensor lies in memory that processes share."""
        return False

    def stride(self: Tensor, dim: int | None = None) -> Any:
        """The elements between neighbours in memory: a list with one number for each axis, or that of one axis."""
        steps = list(spec_of(self).strides)
        return steps if dim is None else steps[check.axis(dim, self.ndim)]

    def storage_offset(self: Tensor) -> int:
        """0: a slice has memory of its own."""
        return 0

    def requires_grad_(self: Tensor, requires_grad: bool = True) -> Tensor:
        """Set `requires_grad`, and return this tensor."""
        self.requires_grad = requires_grad
        return self
