"""Mixed precision, callbacks and loading. They need sporo-nn."""

from __future__ import annotations

import enum
from typing import Any, NoReturn

import sporo as ms

AMP_WHITE_LIST, AMP_BLACK_LIST = ms.amp.get_white_list(), ms.amp.get_black_list()
Callback, RunContext, _Loss = ms.train.Callback, ms.train.RunContext, ms.nn.LossBase


AmpLevel = enum.Enum("AmpLevel", ["AmpO0", "AmpO1", "AmpO2", "AmpO3", "AmpAuto"])


def create_amp_strategy(*args: Any) -> NoReturn:
    """Diffusion models import it, and few call it. A cell here would not read the strategy that it is given."""
    raise NotImplementedError("create_amp_strategy is not provided; use amp.auto_mixed_precision on the network.")


def _auto_mixed_precision_rewrite(network: Any, dtype: Any, *, white_list: Any = None, black_list: Any = None) -> Any:
    return ms.amp.custom_mixed_precision(network, white_list=white_list, black_list=black_list, dtype=dtype)


def _auto_black_list(network: Any, black_list: Any, dtype: Any) -> Any:
    return _auto_mixed_precision_rewrite(network, dtype, black_list=black_list)


class _InternalCallbackParam(dict[str, Any]):
    """What a loop of the user's own gives to `RunContext`: a dict whose keys are attributes too."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"the callback's parameters have no {name!r}")
        return self[name]

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value


def _handle_loss(loss: Any) -> Any:
    """The first of several outputs, or the mean of a single one."""
    if isinstance(loss, tuple | list):
        return loss[0] if ms.is_tensor(loss[0]) else loss
    return float(loss.astype(ms.float64).mean()) if ms.is_tensor(loss) else loss


def _update_param(param: Any, new_param: Any, strict_load: bool) -> None:
    """Load one value, with the checks of `load_param_into_net`."""
    name, copy, holder = param.name, param.clone(), ms.nn.Cell()  # a holder may rename what it holds
    copy.name = name
    holder.insert_param_to_cell("value", copy)
    ms.load_param_into_net(holder, {copy.name: new_param}, strict_load)
    param.set_data(copy)


def _load_dismatch_prefix_params(net: Any, parameter_dict: Any, param_not_load: list[str], strict_load: bool) -> None:
    """Load the listed Parameters whose names are behind a prefix in the dict, and take them off the list."""
    parameters = {param.name: param for param in net.get_parameters()}
    for name in list(param_not_load):
        keys = (key for key in parameter_dict if key.endswith("." + name) and key not in parameters)
        key = min(keys, key=len, default="") if name in param_not_load else ""  # an optimizer's states are longer
        prefix = key.removesuffix(name)
        for each in [each for each in param_not_load if prefix + each in parameter_dict] if prefix else ():
            _update_param(parameters[each], parameter_dict[prefix + each], strict_load)
            param_not_load.remove(each)
