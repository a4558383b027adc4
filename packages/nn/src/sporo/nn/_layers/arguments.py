"""Checks of the tensors that layers are given. An error opens with the layer's name."""

from __future__ import annotations

from typing import Any

from sporo._core.base import check
from sporo.common import Tensor


def optional_tensor(name: str, value: Any) -> Tensor | None:
    if not isinstance(value, Tensor | None):
        raise check.error(TypeError, f"{name} must be a Tensor or None, not {value!r}.")
    return value


def check_rank(x: Tensor, *ranks: int) -> None:
    if not isinstance(x, Tensor):
        raise check.error(TypeError, f"the input must be a Tensor, not {type(x).__name__}.")
    if x.ndim not in ranks:
        wanted = " or ".join(map(str, ranks))
        raise check.error(ValueError, f"the input has shape {x.shape}, but needs {wanted} dimensions.")
