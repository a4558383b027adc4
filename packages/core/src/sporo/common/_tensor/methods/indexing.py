"""Tensor methods that read and put elements at given positions."""

from __future__ import annotations

from typing import Any

import numpy as np

from sporo import ops
from sporo._core.base import check
from sporo._core.base.symbolic.shortcuts import same
from sporo._core.dispatch.bind import as_tensor
from sporo._core.dispatch.picking import picking
from sporo._core.dispatch.views import viewing
from sporo._core.primitives.gather import CheckLabels, as_index
from sporo._core.tensor.box import Box, Tensor
from sporo.common._tensor.methods.arguments import UNSET, either, shares_text
from sporo.ops._arrays import scatter as scatter_ops
from sporo.ops._arrays import sorting
from sporo.ops._arrays.scatter import put_entries
from sporo.ops._math.arithmetic import scaled
from sporo.ops._math.precision import promoted


class IndexingMethods(Box):
    argwhere = ops.argwhere
    diagonal_scatter = ops.diagonal_scatter
    gather_elements = ops.gather_elements
    gather_nd = ops.gather_nd
    index_fill = ops.index_fill
    index_put = scatter_ops.index_put
    inplace_update = ops.inplace_update
    kthvalue = sorting.kthvalue
    masked_scatter = scatter_ops.masked_scatter
    masked_select = ops.masked_select
    nonzero = ops.nonzero
    scatter_div = ops.tensor_scatter_div
    scatter_max = ops.tensor_scatter_max
    scatter_min = ops.tensor_scatter_min
    scatter_mul = ops.tensor_scatter_mul
    scatter_sub = ops.tensor_scatter_sub
    select_scatter = ops.select_scatter
    slice_scatter = ops.slice_scatter
    top_k = ops.top_k
    unique_with_pad = ops.unique_with_pad
    unsorted_segment_max = ops.unsorted_segment_max
    unsorted_segment_min = ops.unsorted_segment_min
    unsorted_segment_prod = ops.unsorted_segment_prod

    def gather(self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        """Pick elements by index, in one of two forms.

        `gather(dim, index)` picks one element for each index, as `ops.gather_elements` does. `gather(input_indices,
        axis, batch_dims=0)` picks whole entries of an axis, as `ops.gather` does.

        >>> x = Tensor([[1, 2], [3, 4]])
        >>> x.gather(1, Tensor([[1], [0]])).tolist()
        [[2], [3]]
        >>> x.gather(Tensor([1, 0]), 1).tolist()
        [[2, 1], [4, 3]]
        """
        is_elementwise = isinstance(args[0], int | np.integer) if args else "dim" in kwargs
        return ops.gather_elements(self, *args, **kwargs) if is_elementwise else ops.gather(self, *args, **kwargs)

    def index_select(self: Tensor, axis: int = UNSET, index: Tensor = UNSET, *, dim: int = UNSET) -> Tensor:
        """Pick the entries of an axis that the vector `index` names. `dim` is another name for `axis`.

        >>> Tensor([[1, 2, 3], [4, 5, 6]]).index_select(1, Tensor([2, 0])).tolist()
        [[3, 1], [6, 4]]
        """
        return ops.index_select(self, either("axis", axis, dim), either("index", index, UNSET))

    @viewing
    def select(self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        """`select(dim, index)` is a view of one entry of an axis; `select(condition, y)` is `where`."""

        def entry(dim: int, index: int) -> Tensor:
            return ops.squeeze(ops.narrow(self, dim, index, 1), dim)

        has_condition = isinstance(args[0], Box) if args else "condition" in kwargs
        return self.where(*args, **kwargs) if has_condition else entry(*args, **kwargs)

    @picking
    def take(
        self: Tensor, indices: Any = UNSET, axis: int | None = None, mode: str = "clip", *, index: Any = UNSET
    ) -> Tensor:
        """The entries of an axis, or of the flat tensor, that the indices name. A negative one counts from the end.

        One outside the axis is brought to its nearer end ("clip"), is taken round ("wrap"), or is an error ("raise").
        """
        x, places = ops.ravel(self) if axis is None else self, as_index(as_tensor(either("indices", indices, index)))
        size = (x.shape or (0,))[check.axis(axis or 0, x.ndim)]
        if check.choice("mode", mode, ("clip", "wrap", "raise")) != "raise" and not same(size, 0):
            places = places % size if mode == "wrap" else ops.clamp(places, -size, size - 1)
        return ops.gather(x, places, axis or 0)

    def scatter(
        self: Tensor, dim: int = UNSET, index: Tensor = UNSET, src: Any = UNSET, *, axis: int = UNSET
    ) -> Tensor:
        """A copy with `src` written at the places that `gather(dim, index)` would read.

        `src` is a number, or a tensor at least as large as `index`. `axis` is another name for `dim`.

        >>> Tensor([[0, 0], [0, 0]]).scatter(1, Tensor([[1], [0]]), 7).tolist()
        [[0, 7], [7, 0]]
        """
        return ops.scatter(self, either("dim", dim, axis), either("index", index, UNSET), either("src", src, UNSET))

    def scatter_add(self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        """A copy with values added: `(dim, index, src)` as in `scatter`, or `(indices, updates)` by coordinates."""

        def along(dim: int, index: Tensor, src: Tensor) -> Tensor:
            return ops.tensor_scatter_elements(self, index, src, dim, "add")

        has_dim = isinstance(args[0], int | np.integer) if args else "dim" in kwargs
        return along(*args, **kwargs) if has_dim else ops.tensor_scatter_add(self, *args, **kwargs)

    def index_add(self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        """`index_add(dim, index, source, alpha=1)` gives a copy; `index_add(indices, y, axis)` is `ops.index_add`."""

        def added(dim: int, index: Tensor, source: Tensor, *, alpha: float = 1) -> Tensor:
            return put_entries(self, dim, index, scaled(source, alpha, self), adds=True)

        has_dim = isinstance(args[0], int | np.integer) if args else "dim" in kwargs
        return added(*args, **kwargs) if has_dim else ops.index_add(self, *args, **kwargs)

    @shares_text(ops.searchsorted)
    def searchsorted(self: Tensor, v: Any, side: str = "left", sorter: Tensor | None = None) -> Tensor:
        """The int32 places at which the values `v` would go into this sorted tensor."""
        return ops.searchsorted(self, v, out_int32=True, side=side, sorter=sorter)

    def choose(self: Tensor, choices: Any, mode: str = "clip") -> Tensor:
        """For each of these indices, the element at its own place in the choice that it names. All shapes broadcast.

        An index outside the choices is brought to the nearer end ("clip"), taken round ("wrap"), or an error ("raise").

        >>> Tensor([1, 0]).choose([[1, 2], [10, 20]]).tolist()
        [10, 2]
        """
        options, places = promoted(*choices), as_index(self)
        shape = check.broadcast(self.shape, *[each.shape for each in options])
        if check.choice("mode", mode, ("clip", "wrap", "raise")) != "raise":
            places = places % len(options) if mode == "wrap" else ops.clamp(places, 0, len(options) - 1)
        places = ops.broadcast_to(CheckLabels(len(options))(places), (1, *shape))
        return ops.gather_elements(ops.stack([ops.broadcast_to(each, shape) for each in options]), 0, places)[0]

    def itemset(self: Tensor, *args: Any) -> Tensor:
        """A copy with one element set: `itemset(place, value)`, or `itemset(value)` if there is only one.

        The place is a position in the flat tensor, or a tuple of coordinates.

        >>> Tensor([[1, 2], [3, 4]]).itemset(2, 9).tolist()
        [[1, 2], [9, 4]]
        """
        if len(args) != 2 and (len(args), self.size) != (1, 1):
            raise check.error(ValueError, "give a place and a value; only a tensor of one element needs no place.")
        place = check.integers("the place", args[0] if len(args) == 2 else 0)
        if len(place) not in (1, self.ndim):
            raise check.error(ValueError, f"the place {place} does not name one element of shape {self.shape}.")
        result = (ops.ravel(self) if len(place) == 1 else self).copy()
        result[place] = args[-1]
        return result.reshape(self.shape)
