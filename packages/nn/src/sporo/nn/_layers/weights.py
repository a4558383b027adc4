"""The first values of weights, and the adapters that change them."""

from __future__ import annotations

import math
from typing import Any

from sporo import ops
from sporo._core.extension import check
from sporo.common import Parameter, Tensor, Type
from sporo.common.initializer import Uniform, initializer

_READ_WHOLE = "_is_read_whole"


def new_parameter(name: str, init: Any, shape: tuple[int, ...], dtype: Type, trainable: bool = True) -> Parameter:
    """A Parameter from an Initializer, the name of one, a number, or a Tensor, which keeps its own dtype."""
    if isinstance(init, bool):
        raise check.error(
            TypeError, f"the initializer of {name} cannot be {init}; pass flags such as has_bias by name."
        )
    if isinstance(init, Tensor) and init.shape != shape:
        raise check.error(ValueError, f"the first value of {name} has shape {init.shape}, but needs {shape}.")
    return Parameter(initializer(init, shape, dtype), name=name, requires_grad=trainable)


def new_weight(name: str, init: Any, shape: tuple[int, ...], fan_in: int, dtype: Type) -> Parameter:
    """A Parameter from `init`, or if that is None, uniform within 1 / sqrt(fan_in)."""
    weight = new_parameter(name, Uniform(1 / math.sqrt(fan_in)) if init is None else init, shape, dtype)
    vars(weight)[_READ_WHOLE] = True
    return weight


def is_read_whole(parameter: Parameter) -> bool:
    """Whether a layer uses all of it in every call, unlike a table, of which a batch reads some rows."""
    return _READ_WHOLE in vars(parameter)


def with_adapter(y: Tensor, x: Tensor, down: Tensor, up: Tensor) -> Tensor:
    """`y` is a product of `x` and a weight. Give what it would be if `up @ down` were added to that weight."""
    return y + ops.dense(ops.dense(ops.cast(x, y.dtype), down.astype(y.dtype)), up.astype(y.dtype))
