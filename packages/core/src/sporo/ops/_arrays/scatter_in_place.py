"""The scatter operators that write their first argument. Their time does not depend on its size."""

from __future__ import annotations

from sporo._core.tensor.box import Tensor
from sporo.ops._arrays.scatter import write_entries, write_joined
from sporo.ops._functional.primitive import Primitive

__all__ = [
    "IndexAdd", "InplaceIndexAdd", "ScatterAdd", "ScatterDiv", "ScatterMax", "ScatterMin", "ScatterMul", "ScatterNdAdd",
    "ScatterNdDiv", "ScatterNdMax", "ScatterNdMin", "ScatterNdMul", "ScatterNdSub", "ScatterNdUpdate", "ScatterSub",
    "ScatterUpdate", "index_add", "inplace_index_add", "scatter_add", "scatter_div", "scatter_max", "scatter_min",
    "scatter_mul", "scatter_nd_add", "scatter_nd_div", "scatter_nd_max", "scatter_nd_min", "scatter_nd_mul",
    "scatter_nd_sub", "scatter_update",
]  # fmt: skip


def scatter_update(input_x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    """Replace the rows that the indices name, in place. Of repeated indices, the last wins. Returns `input_x`."""
    return write_entries(input_x, 0, indices, updates, False)


def scatter_add(input_x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    """Add updates to the rows that the indices name, in place. Returns `input_x`."""
    return write_entries(input_x, 0, indices, updates, True)


class ScatterAdd(Primitive, calls=scatter_add):
    def __init__(self, use_locking: bool = False) -> None:
        self.use_locking = use_locking

    def __call__(self, input_x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
        return scatter_add(input_x, indices, updates)


class ScatterUpdate(ScatterAdd, calls=scatter_update):
    def __call__(self, input_x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
        return scatter_update(input_x, indices, updates)


class ScatterSub(ScatterAdd):
    """Subtract the updates from the rows that the indices name, in place. Returns `input_x`.

    >>> ops.ScatterSub()(Tensor([8.0, 8.0]), Tensor([1, 1]), Tensor([2.0, 4.0])).tolist()
    [8.0, 2.0]
    """

    def __call__(self, input_x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
        return write_joined(input_x, "rows", indices, updates, "sub")


def scatter_mul(input_x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    """Multiply by the updates the rows that the indices name, in place. Returns `input_x`.

    >>> ops.scatter_mul(Tensor([8.0, 8.0]), Tensor([1, 1]), Tensor([2.0, 4.0])).tolist()
    [8.0, 64.0]
    """
    return write_joined(input_x, "rows", indices, updates, "mul")


class ScatterMul(ScatterAdd, calls=scatter_mul):
    def __call__(self, input_x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
        return scatter_mul(input_x, indices, updates)


def scatter_div(input_x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    """Divide by the updates the rows that the indices name, in place. Returns `input_x`.

    >>> ops.scatter_div(Tensor([8.0, 8.0]), Tensor([1, 1]), Tensor([2.0, 4.0])).tolist()
    [8.0, 1.0]
    """
    return write_joined(input_x, "rows", indices, updates, "div")


class ScatterDiv(ScatterAdd, calls=scatter_div):
    def __call__(self, input_x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
        return scatter_div(input_x, indices, updates)


def scatter_max(input_x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    """Raise to at least their updates the rows that the indices name, in place. Returns `input_x`.

    >>> ops.scatter_max(Tensor([8.0, 8.0]), Tensor([1, 1]), Tensor([2.0, 9.0])).tolist()
    [8.0, 9.0]
    """
    return write_joined(input_x, "rows", indices, updates, "maximum")


class ScatterMax(ScatterAdd, calls=scatter_max):
    def __call__(self, input_x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
        return scatter_max(input_x, indices, updates)


def scatter_min(input_x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    """Lower to at most their updates the rows that the indices name, in place. Returns `input_x`.

    >>> ops.scatter_min(Tensor([8.0, 8.0]), Tensor([1, 1]), Tensor([2.0, 4.0])).tolist()
    [8.0, 2.0]
    """
    return write_joined(input_x, "rows", indices, updates, "minimum")


class ScatterMin(ScatterAdd, calls=scatter_min):
    def __call__(self, input_x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
        return scatter_min(input_x, indices, updates)


class ScatterNdUpdate(ScatterAdd):
    """`ops.tensor_scatter_update`, in place."""

    def __call__(self, input_x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
        return write_joined(input_x, "points", indices, updates, "put")


def scatter_nd_add(input_x: Tensor, indices: Tensor, updates: Tensor, use_locking: bool = False) -> Tensor:
    """`tensor_scatter_add`, in place. Returns `input_x`. No lock is needed, so `use_locking` has no effect.

    >>> ops.scatter_nd_add(Tensor([8.0, 8.0]), Tensor([[1], [1]]), Tensor([2.0, 4.0])).tolist()
    [8.0, 14.0]
    """
    return write_joined(input_x, "points", indices, updates, "add")


class ScatterNdAdd(ScatterAdd, calls=scatter_nd_add):
    def __call__(self, input_x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
        return scatter_nd_add(input_x, indices, updates)


def scatter_nd_sub(input_x: Tensor, indices: Tensor, updates: Tensor, use_locking: bool = False) -> Tensor:
    """`tensor_scatter_sub`, in place. Returns `input_x`. No lock is needed, so `use_locking` has no effect.

    >>> ops.scatter_nd_sub(Tensor([8.0, 8.0]), Tensor([[1], [1]]), Tensor([2.0, 4.0])).tolist()
    [8.0, 2.0]
    """
    return write_joined(input_x, "points", indices, updates, "sub")


class ScatterNdSub(ScatterAdd, calls=scatter_nd_sub):
    def __call__(self, input_x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
        return scatter_nd_sub(input_x, indices, updates)


def scatter_nd_mul(input_x: Tensor, indices: Tensor, updates: Tensor, use_locking: bool = False) -> Tensor:
    """`tensor_scatter_mul`, in place. Returns `input_x`. No lock is needed, so `use_locking` has no effect.

    >>> ops.scatter_nd_mul(Tensor([8.0, 8.0]), Tensor([[1], [1]]), Tensor([2.0, 4.0])).tolist()
    [8.0, 64.0]
    """
    return write_joined(input_x, "points", indices, updates, "mul")


class ScatterNdMul(ScatterAdd, calls=scatter_nd_mul):
    def __call__(self, input_x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
        return scatter_nd_mul(input_x, indices, updates)


def scatter_nd_div(input_x: Tensor, indices: Tensor, updates: Tensor, use_locking: bool = False) -> Tensor:
    """`tensor_scatter_div`, in place. Returns `input_x`. No lock is needed, so `use_locking` has no effect.

    >>> ops.scatter_nd_div(Tensor([8.0, 8.0]), Tensor([[1], [1]]), Tensor([2.0, 4.0])).tolist()
    [8.0, 1.0]
    """
    return write_joined(input_x, "points", indices, updates, "div")


class ScatterNdDiv(ScatterAdd, calls=scatter_nd_div):
    def __call__(self, input_x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
        return scatter_nd_div(input_x, indices, updates)


def scatter_nd_max(input_x: Tensor, indices: Tensor, updates: Tensor, use_locking: bool = False) -> Tensor:
    """`tensor_scatter_max`, in place. Returns `input_x`. No lock is needed, so `use_locking` has no effect.

    >>> ops.scatter_nd_max(Tensor([8.0, 8.0]), Tensor([[1], [1]]), Tensor([2.0, 9.0])).tolist()
    [8.0, 9.0]
    """
    return write_joined(input_x, "points", indices, updates, "maximum")


class ScatterNdMax(ScatterAdd, calls=scatter_nd_max):
    def __call__(self, input_x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
        return scatter_nd_max(input_x, indices, updates)


def scatter_nd_min(input_x: Tensor, indices: Tensor, updates: Tensor, use_locking: bool = False) -> Tensor:
    """`tensor_scatter_min`, in place. Returns `input_x`. No lock is needed, so `use_locking` has no effect.

    >>> ops.scatter_nd_min(Tensor([8.0, 8.0]), Tensor([[1], [1]]), Tensor([2.0, 4.0])).tolist()
    [8.0, 2.0]
    """
    return write_joined(input_x, "points", indices, updates, "minimum")


class ScatterNdMin(ScatterAdd, calls=scatter_nd_min):
    def __call__(self, input_x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
        return scatter_nd_min(input_x, indices, updates)


def index_add(
    x: Tensor, indices: Tensor, y: Tensor, axis: int, use_lock: bool = True, check_index_bound: bool = True
) -> Tensor:
    """Add `y` to the entries of an axis that the indices name. `x` is written, and returned.

    Indices are always checked, and no lock is needed, so the two flags have no effect.
    """
    return write_entries(x, axis, indices, y, True)


class IndexAdd(Primitive, calls=index_add):
    def __init__(self, axis: int, use_lock: bool = True, check_index_bound: bool = True) -> None:
        self.axis = axis

    def __call__(self, x: Tensor, indices: Tensor, y: Tensor) -> Tensor:
        return index_add(x, indices, y, self.axis)


def inplace_index_add(var: Tensor, indices: Tensor, updates: Tensor, axis: int) -> Tensor:
    """Add updates to the entries of an axis that the indices name. `var` is written, and returned.

    >>> ops.inplace_index_add(Tensor([[1, 2]]), Tensor([1]), Tensor([[5]]), 1).tolist()
    [[1, 7]]
    """
    return index_add(var, indices, updates, axis)


class InplaceIndexAdd(IndexAdd):
    """The same as `IndexAdd`."""
