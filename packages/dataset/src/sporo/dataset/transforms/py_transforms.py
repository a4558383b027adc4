"""The general transforms under their MindSpore 1.x names."""

from typing import TYPE_CHECKING as _TYPE_CHECKING

from sporo._mindspore import lazy_names as _lazy_names

from ._arrays import OneHot as OneHotOp
from ._compose import Compose, RandomApply, RandomChoice, RandomOrder

__all__ = ["Compose", "OneHotOp", "RandomApply", "RandomChoice", "RandomOrder"]

if not _TYPE_CHECKING:
    __getattr__ = _lazy_names(__name__)
