"""`fused`, for ops that pick a few entries out of a tensor."""

from __future__ import annotations

import functools
from typing import Any

from sporo._core.base.symbolic.shortcuts import below
from sporo._core.dispatch.fusing import Function, fused
from sporo._core.dispatch.layers import state
from sporo._core.tensor.box import Box

SMALL = 2**15  # bytes of a tensor that is copied or added whole in less time than Python takes to avoid that


def picking(function: Function) -> Function:
    """A compiled op gives dense gradients. So under a tape, large tensors go step by step, which keeps them as rows."""
    compiled = fused(function)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if state.layer.has_tape:
            for each in (*args, *kwargs.values()):
                if isinstance(each, Box) and below(SMALL, each._value.spec.nbytes):
                    return function(*args, **kwargs)
        return compiled(*args, **kwargs)

    return call  # type: ignore[return-value]
