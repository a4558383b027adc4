"""Mixed precision: which cells compute in half precision, and loss scaling."""

# ruff: noqa: F401  # every name here is public

from sporo._core.extension import publish as _publish
from sporo.amp._levels import auto_mixed_precision as auto_mixed_precision
from sporo.amp._levels import custom_fp32_cells as custom_fp32_cells
from sporo.amp._levels import custom_mixed_precision as custom_mixed_precision
from sporo.amp._levels import get_black_list as get_black_list
from sporo.amp._levels import get_white_list as get_white_list
from sporo.amp._managers import DynamicLossScaleManager as DynamicLossScaleManager
from sporo.amp._managers import FixedLossScaleManager as FixedLossScaleManager
from sporo.amp._managers import LossScaleManager as LossScaleManager
from sporo.amp._managers import build_train_network as build_train_network
from sporo.amp._scalers import DynamicLossScaler as DynamicLossScaler
from sporo.amp._scalers import LossScaler as LossScaler
from sporo.amp._scalers import StaticLossScaler as StaticLossScaler
from sporo.amp._scalers import scaled as _grad_scale_map
from sporo.amp._scalers import unscaled as _grad_unscale_map
from sporo.nn._training.loss_scaling import all_finite as all_finite

_publish(__name__)
