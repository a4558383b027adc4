"""Tensor methods that overwrite their tensor, and return it. Their names end in an underscore."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from sporo import _native, ops
from sporo._core.base import check, tree
from sporo._core.base.callsite import known_as
from sporo._core.dispatch.fusing import fused, overwrites
from sporo._core.primitives import elementwise as E
from sporo._core.primitives import writes
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Box, Tensor
from sporo._core.tensor.limits import require_fit
from sporo.common._tensor.methods.arguments import UNSET, either
from sporo.common._tensor.methods.arithmetic import ArithmeticMethods
from sporo.ops._arrays.diagonals import diagonal_entries
from sporo.ops._arrays.indexing import write_at
from sporo.ops._arrays.random import draw_bernoulli, draw_integers, draw_normal, draw_uniform, stream_of
from sporo.ops._arrays.scatter import (
    masked_scatter,
    spread_over_entries,
    write_elements,
    write_entries,
    write_joined,
)
from sporo.ops._math.arithmetic import scaled
from sporo.ops._math.rounding import FLOAT_FORMATS


def become(self: Tensor, result: Tensor) -> Tensor:
    if result._value.spec is self._value.spec:
        pass
    elif result.shape != self.shape:
        raise check.error(
            ValueError, f"the result has shape {result.shape}, which a tensor of {self.shape} cannot hold."
        )
    elif dtypes.kind_of(result.dtype) > dtypes.kind_of(self.dtype):
        raise check.error(TypeError, f"the result is {result.dtype}, which a tensor of {self.dtype} cannot hold.")
    writes.adopt(self, result)
    return self


def _fitting(self: Tensor, operand: Any) -> Any:
    """A list of integers counts as int64, so the result would wrap on its way back into a narrower tensor."""
    if type(operand) in (list, tuple) and dtypes.is_integer(self.dtype):
        require_fit(self.dtype, *tree.leaves(operand))
    return operand


def _combine(self: Tensor, primitive: E.Elementwise, other: Any) -> Tensor:
    """Where the result is sure to fit, it can go straight into the tensor's buffer."""
    spec = self._value.spec
    if (
        other._value.spec is spec
        if isinstance(other, Box)
        else type(other) in (int, float) and spec.dtype.is_floating_point
    ):
        writes.update(self, primitive, other)
        return self
    return become(self, primitive(self, _fitting(self, other)))


def in_place(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """The method that overwrites its tensor with the function's result."""

    compiled = fused(function)

    def method(self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if overwrites(compiled, (self, *args), kwargs):
            return self
        for operand in (*args, *kwargs.values()) if kwargs else args:
            if type(operand) in (list, tuple):
                _fitting(self, operand)
        return become(self, compiled(self, *args, **kwargs))

    return known_as(f"{function.__name__}_", f"`{function.__name__}`, in place.", method)


def _step(self: Tensor, primitive: E.Elementwise) -> Tensor:
    """`_combine` with no other operand."""
    dtype = self._value.spec.dtype
    if not (dtype.is_floating_point or (primitive is E.sign and dtypes.is_integer(dtype))):
        return become(self, primitive(self))
    writes.update(self, primitive)
    return self


@fused
def _drawn_like(x: Tensor, kind: str, first: Any, second: Any, generator: Any) -> Tensor:
    """What `normal_`, `uniform_` and `random_` write. The two numbers are the parameters of the distribution."""
    stream = stream_of(generator)
    if kind == "integers":
        return draw_integers(stream, first, second, x.shape, x.dtype)
    return (draw_normal if kind == "normal" else draw_uniform)(stream, x.shape, x.dtype, first, second)


@fused
def _exponential_like(x: Tensor, rate: float, generator: Any) -> Tensor:
    shares = draw_uniform(stream_of(generator), x.shape, dtypes.widened(x.dtype))
    least = max(2.0**-25 / rate, 2.0**-24 * (x.dtype is dtypes.float16))  # never 0, since samplers divide by it
    return E.cast(E.maximum(-E.log1p(-shares) / rate, least), x.dtype)


_div = in_place(ops.div)


class InPlaceMethods(Box):
    addmm_ = in_place(ops.addmm)
    clamp_ = in_place(ops.clamp)
    erfinv_ = in_place(ops.erfinv)
    floor_divide_ = in_place(ops.floor_divide)
    masked_fill_ = in_place(ops.masked_fill)
    masked_scatter_ = in_place(masked_scatter)
    remainder_ = in_place(ArithmeticMethods.remainder)

    def exp_(self: Tensor) -> Tensor:
        """`exp`, in place."""
        return _step(self, E.exp)

    def floor_(self: Tensor) -> Tensor:
        """`floor`, in place."""
        return self if dtypes.is_integer(self._value.spec.dtype) else _step(self, E.floor)

    def log_(self: Tensor) -> Tensor:
        """`log`, in place."""
        return _step(self, E.log)

    def sigmoid_(self: Tensor) -> Tensor:
        """`sigmoid`, in place."""
        return _step(self, E.sigmoid)

    def sign_(self: Tensor) -> Tensor:
        """`sign`, in place."""
        return _step(self, E.sign)

    def add_(self: Tensor, other: Any, *, alpha: float = 1) -> Tensor:
        """Add `alpha * other` to this tensor in place, and return it.

        `other` must broadcast to this tensor's shape. The dtype stays, so an integer tensor takes no floats.

        >>> x = Tensor([1, 2])
        >>> _ = x.add_(1, alpha=10)
        >>> x.tolist()
        [11, 12]
        """
        return _combine(self, E.add, scaled(other, alpha, self))

    def sub_(self: Tensor, other: Any, *, alpha: float = 1) -> Tensor:
        """Subtract `alpha * other` from this tensor in place, and return it.

        `other` must broadcast to this tensor's shape. The dtype stays, so an integer tensor takes no floats.

        >>> x = Tensor([1.0, 2.0])
        >>> _ = x.sub_(Tensor([2.0, 8.0]), alpha=0.5)
        >>> x.tolist()
        [0.0, -2.0]
        """
        return _combine(self, E.sub, scaled(other, alpha, self))

    def mul_(self: Tensor, other: Any) -> Tensor:
        """Multiply this tensor by `other` in place, and return it.

        `other` must broadcast to this tensor's shape. The dtype stays, so an integer tensor takes no floats.

        >>> x = Tensor([1, 2])
        >>> _ = x.mul_(3)
        >>> x.tolist()
        [3, 6]
        """
        return _combine(self, E.mul, other)

    def div_(self: Tensor, other: Any, *, rounding_mode: str | None = None) -> Tensor:
        """Divide this tensor by `other` in place, and return it.

        `rounding_mode` is as in `ops.div`. An integer tensor needs one, since it cannot hold a fraction.

        >>> x = Tensor([1.0, 3.0])
        >>> _ = x.div_(2)
        >>> x.tolist()
        [0.5, 1.5]
        """
        return _div(self, other, rounding_mode=rounding_mode)

    def copy_(self: Tensor, src: Any, non_blocking: bool = False) -> Tensor:
        """Overwrite every element with `src`, and return this tensor.

        `src` is broadcast to this tensor's shape and converted to its dtype. `non_blocking` changes nothing.

        >>> x = ops.zeros((2, 2))
        >>> _ = x.copy_(Tensor([1, 2]))
        >>> x.tolist()
        [[1.0, 2.0], [1.0, 2.0]]
        """
        writes.assign(self, src)
        return self

    def fill_(self: Tensor, value: Any) -> Tensor:
        """Set every element to `value`, and return this tensor. Filling a view writes to the tensor that it shows.

        >>> x = Tensor([1, 2, 3])
        >>> _ = x[1:].fill_(7)
        >>> x.tolist()
        [1, 7, 7]
        """
        if type(value) in (int, float):
            writes.fill(self, value)
        else:
            writes.assign(self, ops.fill(self.dtype, (), value))
        return self

    def zero_(self: Tensor) -> Tensor:
        """Set every element to zero, and return this tensor.

        >>> x = Tensor([1, 2])
        >>> _ = x.zero_()
        >>> x.tolist()
        [0, 0]
        """
        if not _native.try_clear(self):
            writes.fill(self, 0)
        return self

    def scatter_(
        self: Tensor, dim: int, index: Tensor, src: Any = UNSET, *, value: Any = UNSET, reduce: str | None = None
    ) -> Tensor:
        """`scatter`, in place. With `reduce`, the values are joined to the old ones: by "add" or by "multiply"."""
        reduction = check.choice("reduce", reduce, (None, "add", "multiply")) or "none"
        write_elements(self, dim, index, either("src", src, value), reduction)
        return self

    def scatter_add_(self: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
        """Add each element of `src` at the place along `dim` that `index` names, in place. Repeated places add up.

        >>> ops.zeros(2).scatter_add_(0, Tensor([1, 1]), Tensor([2.0, 3.0])).tolist()
        [0.0, 5.0]
        """
        write_elements(self, dim, index, src, "add")
        return self

    def index_add_(self: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: float = 1) -> Tensor:
        """Add `alpha` times entry i of `source` along `dim` to entry `index[i]`, in place. Repeated entries add up.

        >>> ops.zeros((2, 2)).index_add_(0, Tensor([1]), Tensor([[2.0, 3.0]])).tolist()
        [[0.0, 0.0], [2.0, 3.0]]
        """
        return ops.index_add(self, index, scaled(source, alpha, self), dim)

    def normal_(self: Tensor, mean: float = 0, std: float = 1, *, generator: Any = None) -> Tensor:
        """Fill with normal numbers."""
        if std < 0:
            raise check.error(ValueError, f"std must not be negative, but is {std}.")
        return become(self, _drawn_like(self, "normal", mean, std, generator))

    def uniform_(self: Tensor, from_: float = 0, to: float = 1, *, generator: Any = None) -> Tensor:
        """Fill with uniform numbers in [from_, to)."""
        if from_ > to:
            raise check.error(ValueError, f"the range [{from_}, {to}) is empty.")
        return become(self, _drawn_like(self, "uniform", from_, to, generator))

    def random_(self: Tensor, from_: int = 0, to: int | None = None, *, generator: Any = None) -> Tensor:
        """Fill with uniform integers in [from_, to). By default, they reach as far as the dtype holds every integer."""
        if to is None and self.dtype.is_floating_point:
            to = 2 ** (FLOAT_FORMATS[self.dtype][0] + 1) + 1
        elif to is None:
            to = 2 if self.dtype is dtypes.bool_ else min(2 ** (8 * self.itemsize - self.dtype.is_signed), 2**63 - 1)
        low, high = check.integer("from_", from_), check.integer("to", to)
        return become(self, _drawn_like(self, "integers", low, high, generator))

    def tanh_(self: Tensor) -> Tensor:
        """`tanh`, in place.

        >>> Tensor([0.0, 100.0]).tanh_().tolist()
        [0.0, 1.0]
        """
        return _step(self, E.tanh)

    def bernoulli_(self: Tensor, p: float | Tensor = 0.5, *, generator: Any = None) -> Tensor:
        """Fill with ones with probability `p`, a number or a tensor that broadcasts, and with zeros otherwise.

        >>> ops.zeros(2).bernoulli_(Tensor([1.0, 0.0])).tolist()
        [1.0, 0.0]
        """
        return become(self, draw_bernoulli(stream_of(generator), self, p))

    def exponential_(self: Tensor, lambd: float = 1, *, generator: Any = None) -> Tensor:
        """Fill with positive numbers of the density lambd * exp(-lambd * x).

        >>> round(ops.zeros(10000).exponential_(2).mean().item(), 1)
        0.5
        """
        return become(self, _exponential_like(self, check.positive("lambd", lambd), generator))

    def fill_diagonal_(self: Tensor, fill_value: float, wrap: bool = False) -> Tensor:
        """`fill_diagonal`, in place.

        >>> ops.zeros((2, 2)).fill_diagonal_(7).tolist()
        [[7.0, 0.0], [0.0, 7.0]]
        """
        return write_joined(self, "elements", *diagonal_entries(self, fill_value, wrap), "put")

    def index_copy_(self: Tensor, dim: int, index: Tensor, tensor: Tensor) -> Tensor:
        """Overwrite entry `index[i]` along `dim` with entry i of `tensor`. Of repeated indices, the last wins.

        >>> ops.zeros((2, 2)).index_copy_(1, Tensor([1]), Tensor([[5.0], [6.0]])).tolist()
        [[0.0, 5.0], [0.0, 6.0]]
        """
        return write_entries(self, dim, index, tensor, adds=False)

    def index_fill_(self: Tensor, dim: int, index: Tensor, value: Any) -> Tensor:
        """Set the entries along `dim` that `index` names to one value.

        >>> ops.zeros((2, 2)).index_fill_(0, Tensor([1]), 7).tolist()
        [[0.0, 0.0], [7.0, 7.0]]
        """
        return write_entries(self, dim, index, spread_over_entries(self, dim, index, value), adds=False)

    def index_put_(self: Tensor, indices: Sequence[Any], values: Tensor, accumulate: bool = False) -> Tensor:
        """`self[tuple(indices)] = values`. With `accumulate` they are added, once for each time that a place is named.

        >>> ops.zeros(2).index_put_([Tensor([1, 1])], Tensor(2.0), accumulate=True).tolist()
        [0.0, 4.0]
        """
        if accumulate:
            write_at(self, tuple(indices), values, adds=True)
        else:
            self[tuple(indices)] = values
        return self

    def put_(self: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
        """Write the elements of `source`, or with `accumulate` add them, at these positions of the flat tensor.

        >>> ops.zeros((2, 2)).put_(Tensor([1, -1]), Tensor([5.0, 6.0])).tolist()
        [[0.0, 5.0], [0.0, 6.0]]
        """
        return write_joined(self, "elements", ops.ravel(index), ops.ravel(source), "add" if accumulate else "put")
