"""The general transforms under their MindSpore 1.x names."""

from sporo._core.extension import publish as _publish

from ._arrays import OneHot as OneHotOp
from ._compose import Compose, RandomApply, RandomChoice, RandomOrder

__all__ = ["Compose", "OneHotOp", "RandomApply", "RandomChoice", "RandomOrder"]

_publish(__name__)
