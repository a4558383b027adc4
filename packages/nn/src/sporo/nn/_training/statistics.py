"""Taking back what a forward pass did to a network's state, when its step is skipped."""

from __future__ import annotations

from typing import Any

from sporo import ops
from sporo._core.extension import Value, box, packed_form, read, spec_of, state, unwatched
from sporo.common import Tensor
from sporo.nn._cell import Cell


class Statistics:
    """The buffers and untrained Parameters of a network, such as a batch norm's averages, as they are now."""

    def __init__(self, network: Any) -> None:
        self.kept: list[tuple[Cell, str, Tensor, Value]] = []
        with unwatched():  # a trace needs no guards on this walk: the forward pass has its own on all that it changes
            for _, cell in network.cells_and_names() if isinstance(network, Cell) else ():
                held = [(name, each) for name, each in cell._own_parameters() if not each.requires_grad]
                held = [(name, each) for name, each in held if not packed_form(each)]  # which never changes
                held += [(name, getattr(cell, name)) for name in cell._buffer_names]
                self.kept += [(cell, name, each, read(each)) for name, each in held if isinstance(each, Tensor)]

    def restore_if(self, condition: Tensor) -> None:
        """In a graph, each one that has changed chooses its old or new value."""
        if state.layer.reader is None and not condition:
            return
        for cell, name, tensor, before in self.kept:
            now = tensor if tensor._is_parameter else getattr(cell, name)  # a buffer may have been replaced
            if isinstance(now, Tensor) and read(now) is not before and spec_of(now).shape == before.spec.shape:
                chosen = ops.where(condition, box(before), now)
                ops.assign(tensor, chosen) if now is tensor else setattr(cell, name, chosen)
