"""Mixed precision: which cells compute in half precision, and loss scaling."""

# ruff: noqa: F401  # every name here is public

from typing import TYPE_CHECKING as _TYPE_CHECKING

from sporo._mindspore import lazy_names as _lazy_names
from sporo.amp._levels import (
    auto_mixed_precision,
    custom_fp32_cells,
    custom_mixed_precision,
    get_black_list,
    get_white_list,
)
from sporo.amp._managers import DynamicLossScaleManager, FixedLossScaleManager, LossScaleManager, build_train_network
from sporo.amp._scalers import DynamicLossScaler, LossScaler, StaticLossScaler
from sporo.amp._scalers import scaled as _grad_scale_map  # subclasses of LossScaler import these two
from sporo.amp._scalers import unscaled as _grad_unscale_map
from sporo.nn._training.loss_scaling import all_finite

__all__ = [name for name in globals() if not name.startswith("_")]

if not _TYPE_CHECKING:
    __getattr__ = _lazy_names(__name__)
