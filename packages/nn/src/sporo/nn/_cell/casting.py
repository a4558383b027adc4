"""Mixed precision: a layer above the tape that casts operands, so that no Cell needs code for it."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from sporo import ops
from sporo._core.dispatch.bind import read
from sporo._core.dispatch.layers import Layer, running_on, state
from sporo._core.dispatch.primitive import Primitive
from sporo._core.primitives.elementwise import Convert
from sporo._core.tensor.dtypes import Type
from sporo._core.tensor.value import Value

if TYPE_CHECKING:
    from sporo.nn._cell.cell import Cell


@dataclasses.dataclass(frozen=True)
class Precision:
    """How one cell computes."""

    dtype: Type

    def run(self, cell: Cell, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        raise NotImplementedError
